//! Charts along time: the sensors during one measurement, and one figure over many runs.
//! Long series are thinned, which keeps a report small.

use super::*;
use boardrig_results::judge::change_points::Step;
use boardrig_results::metrics::stats;
use boardrig_results::{Measurement, Metric, Quantity};

const LEFT: i32 = 50;

/// At most about `most` points, keeping each stretch's lowest and highest so that no spike is lost.
fn thinned(points: &[(f64, f64)], most: usize) -> Vec<(f64, f64)> {
    let mut kept = Vec::new();
    for stretch in points.chunks((2 * points.len()).div_ceil(most).max(1)) {
        let lowest = stretch.iter().min_by(|a, b| a.1.total_cmp(&b.1));
        let highest = stretch.iter().max_by(|a, b| a.1.total_cmp(&b.1));
        let mut both = Vec::from_iter(lowest.into_iter().chain(highest).copied());
        both.sort_by(|a, b| a.0.total_cmp(&b.0));
        both.dedup();
        kept.extend(both);
    }
    kept
}

/// One plot of the thermal chart: its title, and its lines by name.
type Panel<'a> = (String, Vec<(&'a str, Vec<(f64, f64)>)>);

/// The sensors of one quantity that read highest, if the cell has any.
fn sensor_panel<'a>(cell: &'a Measurement, quantity: Quantity, unit: &str) -> Option<Panel<'a>> {
    let sensors = cell.conditions.telemetry.iter().filter(|one| one.quantity == quantity && !one.points.is_empty());
    let mut by_peak = Vec::from_iter(sensors.map(|one| (bounds(one.points.iter().map(|point| point.1)).1, one)));
    by_peak.sort_by(|a, b| b.0.total_cmp(&a.0));
    let lines = by_peak.iter().take(SERIES.len()).map(|(_, one)| (one.name.as_str(), thinned(&one.points, 100)));
    match by_peak.len() {
        0 => None,
        all if all > SERIES.len() => Some((format!("{unit}, highest {} of {all}", SERIES.len()), lines.collect())),
        _ => Some((unit.to_owned(), lines.collect())),
    }
}

/// Temperature, clock, power and the compared metric, one above the other. `None` without any such reading.
pub fn thermal(cell: &Measurement, metric: Option<(&String, &Metric)>) -> Option<Chart> {
    const PANEL: i32 = 88;
    let throttled = &cell.conditions.throttled;
    let quantities = [(Quantity::Temperature, "°C"), (Quantity::Clock, "MHz"), (Quantity::Power, "W")];
    let mut panels = Vec::from_iter(quantities.iter().filter_map(|(what, unit)| sensor_panel(cell, *what, unit)));
    if panels.is_empty() && throttled.is_empty() {
        return None;
    }
    let sensors = panels.len();
    if let Some((name, metric)) = metric.filter(|(_, metric)| !metric.invocations.is_empty()) {
        let invocations = metric.invocations.iter();
        let medians = invocations.filter_map(|one| Some((one.start.midpoint(one.end), stats::median(&one.samples)?)));
        let title = format!("{}, by invocation", crate::view::axis_title(name, metric));
        panels.push((title, vec![("", thinned(&Vec::from_iter(medians), 100))]));
    }
    let bottom = PANEL * panels.len() as i32;
    Some(Chart::draw("thermal", cell.name(), bottom + 42, |canvas| {
        let times = panels.iter().flat_map(|(_, lines)| lines).flat_map(|(_, points)| points).map(|point| point.0);
        let (start, end) = bounds(times.chain(throttled.iter().map(|span| span.1)).chain([0.0]));
        let x = Scale::new(start, end * 1.01, (LEFT, RIGHT));
        canvas.columns(&x, (bottom, bottom + 4), tick);
        canvas.footer(if throttled.is_empty() { "seconds" } else { "seconds; shaded while throttled" });
        // Spans that touch are merged, since two shades on one another would be darker.
        let mut spans: Vec<Point> = Vec::new();
        for (from, to) in throttled.iter().map(|(from, to)| (x.at(*from), x.at(*to).max(x.at(*from) + 2))) {
            match spans.last_mut() {
                Some(last) if (last.0..=last.1).contains(&from) => last.1 = last.1.max(to),
                _ => spans.push((from, to)),
            }
        }
        for (index, (title, lines)) in panels.iter().enumerate() {
            let top = PANEL * index as i32 + 26;
            let floor = PANEL * (index as i32 + 1);
            let y = Scale::around(lines.iter().flat_map(|(_, points)| points).map(|point| point.1), 0.1, (floor, top));
            for &(from, to) in &spans {
                canvas.rectangle((from, top), (to, floor), RED.mix(0.2).filled());
            }
            canvas.rows(&y, LEFT, tick);
            canvas.text(title, (LEFT, top - 11), HPos::Left, INK);
            let mut legend = RIGHT;
            for ((name, points), colour) in lines.iter().zip(SERIES).rev() {
                let places: Vec<Point> = points.iter().map(|(time, value)| (x.at(*time), y.at(*value))).collect();
                if places.len() == 1 || index == sensors && places.len() <= 20 {
                    canvas.dots(&places, 3, colour.filled());
                }
                canvas.line(places, colour.stroke_width(if index < sensors { 2 } else { 1 }));
                if index < sensors {
                    let name = fitted(name, (RIGHT - LEFT - width(title)) / lines.len() as i32 - 26);
                    legend -= width(&name) + 24;
                    canvas.line([(legend + 6, top - 11), (legend + 18, top - 11)], colour.stroke_width(3));
                    canvas.text(&name, (legend + 22, top - 11), HPos::Left, MUTED);
                }
            }
        }
    }))
}

/// One figure over the runs, with a stair at each change point.
/// `dates` are the first run's and the last's; `pins` are the runs in which something pinned changed.
pub fn history(subject: &str, unit: &str, values: &[f64], dates: &[String], steps: &[Step], pins: &[usize]) -> Chart {
    let bottom = 116;
    Chart::draw("history", subject, bottom + 30, |canvas| {
        let x = Scale::new(0.0, (values.len() - 1) as f64, (LEFT + 4, RIGHT - 4));
        let y = Scale::around(values.iter().copied(), 0.1, (bottom, 26));
        canvas.rows(&y, LEFT, tick);
        canvas.text(unit, (LEFT, 12), HPos::Left, INK);
        canvas.text(&dates[0], (LEFT, bottom + 20), HPos::Left, MUTED);
        canvas.text(&text::count(values.len(), "run"), ((LEFT + RIGHT) / 2, bottom + 20), HPos::Center, MUTED);
        canvas.text(&dates[1], (RIGHT, bottom + 20), HPos::Right, MUTED);
        let points: Vec<(f64, f64)> = values.iter().enumerate().map(|(at, value)| (at as f64, *value)).collect();
        let places: Vec<Point> = thinned(&points, 260).iter().map(|(at, value)| (x.at(*at), y.at(*value))).collect();
        let dotted = if places.len() <= 15 { &places[..] } else { &[(x.at(x.high), y.at(values[values.len() - 1]))] };
        canvas.dots(dotted, 3, BLUE.filled());
        canvas.line(places, BLUE);
        if let (Some(first), Some(last)) = (steps.first(), steps.last()) {
            let mut stairs = vec![(x.at(0.0), y.at(first.from))];
            for step in steps {
                stairs.extend([step.from, step.to].map(|level| (x.at(step.index as f64 - 0.5), y.at(level))));
            }
            stairs.push((x.at(x.high), y.at(last.to)));
            canvas.line(stairs, RED.stroke_width(2));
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
