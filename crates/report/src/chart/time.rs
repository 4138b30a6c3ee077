//! Charts along time: the sensors during one measurement, and one figure over many runs.

use super::*;
use boardrig_results::judge::change_points::Step;
use boardrig_results::{Measurement, Metric, Quantity};

const LEFT: i32 = 50;
const RIGHT: i32 = WIDTH - 18;

/// At most about `most` points, keeping each stretch's lowest and highest so that no spike is lost.
fn thinned(points: &[(f64, f64)], most: usize) -> Vec<(f64, f64)> {
    let extremes = |stretch: &[(f64, f64)]| {
        let by_value = |a: &&(f64, f64), b: &&(f64, f64)| a.1.total_cmp(&b.1);
        let mut both: Vec<_> =
            stretch.iter().min_by(by_value).into_iter().chain(stretch.iter().max_by(by_value)).copied().collect();
        both.sort_by(|a, b| a.0.total_cmp(&b.0));
        both.dedup();
        both
    };
    points.chunks((2 * points.len()).div_ceil(most).max(1)).flat_map(extremes).collect()
}

/// Temperature, clock, power and the compared metric, one above the other. `None` without any such reading.
pub fn thermal(cell: &Measurement, metric: Option<(&String, &Metric)>) -> Option<Chart> {
    const PANEL: i32 = 88;
    type Line<'a> = (&'a str, Vec<(f64, f64)>);
    let mut panels: Vec<(String, Vec<Line>)> = Vec::new();
    for (quantity, title) in [(Quantity::Temperature, "°C"), (Quantity::Clock, "MHz"), (Quantity::Power, "W")] {
        let mut all: Vec<_> =
            cell.conditions.telemetry.iter().filter(|one| one.quantity == quantity && !one.points.is_empty()).collect();
        let peak = |points: &[(f64, f64)]| bounds(points.iter().map(|point| point.1)).1;
        all.sort_by(|a, b| peak(&b.points).total_cmp(&peak(&a.points)));
        let lines: Vec<Line> =
            all.iter().take(SERIES.len()).map(|one| (one.name.as_str(), thinned(&one.points, 100))).collect();
        let title = if all.len() > lines.len() {
            format!("{title}, highest {} of {}", lines.len(), all.len())
        } else {
            title.to_owned()
        };
        panels.extend((!lines.is_empty()).then_some((title, lines)));
    }
    if panels.is_empty() && cell.conditions.throttled.is_empty() {
        return None;
    }
    let sensors = panels.len();
    if let Some((name, metric)) = metric.filter(|(_, metric)| !metric.invocations.is_empty()) {
        let median = |one: &boardrig_results::Invocation| {
            Some((one.start.midpoint(one.end), boardrig_results::metrics::stats::median(&one.samples)?))
        };
        let points: Vec<_> = metric.invocations.iter().filter_map(median).collect();
        panels.push((format!("{}, by invocation", crate::view::axis(name, metric)), vec![("", thinned(&points, 100))]));
    }
    let bottom = PANEL * panels.len() as i32;
    Some(Chart::draw("thermal", cell.name(), bottom + 42, |canvas| {
        let times = panels.iter().flat_map(|(_, lines)| lines).flat_map(|(_, points)| points).map(|point| point.0);
        let (start, end) = bounds(times.chain(cell.conditions.throttled.iter().map(|span| span.1)).chain([0.0]));
        let x = Scale::new(start, end * 1.01, (LEFT, RIGHT));
        canvas.columns(&x, (bottom, bottom + 4), tick);
        let shade = if cell.conditions.throttled.is_empty() { "" } else { "; shaded while throttled" };
        canvas.text(&format!("seconds{shade}"), (WIDTH / 2, bottom + 30), HPos::Center, MUTED);
        let mut spans: Vec<Point> =
            cell.conditions.throttled.iter().map(|(from, to)| (x.at(*from), x.at(*to).max(x.at(*from) + 2))).collect();
        spans.dedup_by(|next, span| {
            (span.0..=span.1).contains(&next.0) && {
                span.1 = span.1.max(next.1);
                true
            }
        });
        for (index, (title, lines)) in panels.iter().enumerate() {
            let (top, floor) = (PANEL * index as i32 + 26, PANEL * (index as i32 + 1));
            let y = Scale::around(lines.iter().flat_map(|(_, points)| points).map(|point| point.1), 0.1, (floor, top));
            spans.iter().for_each(|(from, to)| canvas.rectangle((*from, top), (*to, floor), RED.mix(0.2).filled()));
            canvas.rows(&y, (LEFT, RIGHT), tick);
            canvas.text(title, (LEFT, top - 11), HPos::Left, INK);
            let (mut legend, room) = (RIGHT, (RIGHT - LEFT - width(title)) / lines.len() as i32 - 26);
            for ((name, points), colour) in lines.iter().zip(SERIES).rev() {
                let places: Vec<Point> = points.iter().map(|(time, value)| (x.at(*time), y.at(*value))).collect();
                if places.len() == 1 || index == sensors && places.len() <= 20 {
                    places.iter().for_each(|place| canvas.dot(*place, 3, colour.filled()));
                }
                canvas.line(places, colour.stroke_width(if index < sensors { 2 } else { 1 }));
                if index < sensors {
                    let name = fitted(name, room);
                    legend -= width(&name) + 24;
                    canvas.line([(legend + 6, top - 11), (legend + 18, top - 11)], colour.stroke_width(3));
                    canvas.text(&name, (legend + 22, top - 11), HPos::Left, MUTED);
                }
            }
        }
    }))
}

/// `dates` are the first run's and the last's; `pins` are the runs in which something pinned changed.
pub fn history(subject: &str, unit: &str, values: &[f64], dates: [&str; 2], steps: &[Step], pins: &[usize]) -> Chart {
    let (top, bottom) = (26, 116);
    Chart::draw("history", subject, bottom + 30, |canvas| {
        let x = Scale::new(0.0, (values.len() - 1) as f64, (LEFT + 4, RIGHT - 4));
        let y = Scale::around(values.iter().copied(), 0.1, (bottom, top));
        canvas.rows(&y, (LEFT, RIGHT), tick);
        canvas.text(unit, (LEFT, 12), HPos::Left, INK);
        canvas.text(dates[0], (LEFT, bottom + 20), HPos::Left, MUTED);
        canvas.text(&text::count(values.len(), "run"), ((LEFT + RIGHT) / 2, bottom + 20), HPos::Center, MUTED);
        canvas.text(dates[1], (RIGHT, bottom + 20), HPos::Right, MUTED);
        let points: Vec<(f64, f64)> = values.iter().enumerate().map(|(at, value)| (at as f64, *value)).collect();
        let places: Vec<Point> = thinned(&points, 260).iter().map(|(at, value)| (x.at(*at), y.at(*value))).collect();
        let dotted = if places.len() <= 15 { &places[..] } else { &[(x.at(x.high), y.at(values[values.len() - 1]))] };
        dotted.iter().for_each(|place| canvas.dot(*place, 3, BLUE.filled()));
        canvas.line(places, BLUE);
        if let (Some(first), Some(last)) = (steps.first(), steps.last()) {
            let risers = steps
                .iter()
                .flat_map(|step| [step.from, step.to].map(|level| (x.at(step.index as f64 - 0.5), y.at(level))));
            let stairs =
                [(x.at(0.0), y.at(first.from))].into_iter().chain(risers).chain([(x.at(x.high), y.at(last.to))]);
            canvas.line(stairs.collect::<Vec<_>>(), RED.stroke_width(2));
        }
        let mut marks: Vec<i32> = pins.iter().map(|at| x.at(*at as f64)).collect();
        marks.dedup_by(|next, mark| *next - *mark < 8);
        if !marks.is_empty() {
            let teeth = marks.iter().flat_map(|at| [(at - 4, bottom + 9), (*at, bottom + 2), (at + 4, bottom + 9)]);
            canvas.area(teeth.collect(), MUTED);
            canvas.text("▲ pins or facts changed", (RIGHT, 12), HPos::Right, MUTED);
        }
    })
}
