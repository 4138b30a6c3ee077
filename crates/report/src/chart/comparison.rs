//! Charts that set cells side by side: values with intervals, distributions, and accuracy against speed.

use super::*;

const ROW: i32 = 38;
const LEFT: i32 = 14;
const RIGHT: i32 = WIDTH - 18;

pub struct Bar {
    pub label: String,
    pub value: f64,
    pub interval: Option<(f64, f64)>,
    pub text: String,
    /// The set that it is ranked in. Without one it is drawn hollow.
    pub set: Option<usize>,
}

fn paint(set: Option<usize>) -> ShapeStyle {
    set.map_or(MUTED.stroke_width(1), |set| SERIES[set % SERIES.len()].filled())
}

/// One of several charts that share the scale of `all`.
pub fn bars(subject: &str, (caption, axis): (Option<&str>, &str), bars: &[Bar], all: &[Bar]) -> Chart {
    let start = if caption.is_some() { 28 } else { 4 };
    let bottom = start + 2 + ROW * bars.len() as i32;
    Chart::draw("comparison", subject, bottom + 42, |canvas| {
        if let Some(caption) = caption {
            canvas.text(&fitted(caption, RIGHT - LEFT), (LEFT, 12), HPos::Left, BLUE);
            canvas.line([(LEFT, 23), (RIGHT, 23)], GRID);
        }
        let ends = all.iter().flat_map(|bar| [bar.value, bar.interval.map_or(bar.value, |(_, high)| high)]);
        let x = Scale::of_costs(ends, (LEFT, RIGHT));
        canvas.line([(LEFT, bottom), (RIGHT, bottom)], GRID);
        canvas.columns(&x, (bottom - 4, bottom + 3), tick);
        canvas.text(&x.title(axis), (WIDTH / 2, bottom + 30), HPos::Center, MUTED);
        for (bar, top) in bars.iter().zip((start..).step_by(ROW as usize)) {
            canvas.text(&fitted(&bar.label, RIGHT - LEFT - width(&bar.text) - 12), (LEFT, top + 8), HPos::Left, INK);
            canvas.text(&bar.text, (RIGHT, top + 8), HPos::Right, INK);
            let (zero, end) = (x.at(0.0), x.at(bar.value));
            // A bar's length would mean nothing on a logarithmic scale.
            if x.logarithmic {
                canvas.line([(LEFT, top + 24), (RIGHT, top + 24)], GRID);
                canvas.dot((end, top + 24), 6, paint(bar.set));
            } else {
                let (from, to) = (zero.min(end), zero.max(end));
                canvas.rectangle((from, top + 18), (to.max(from + 2), top + 30), paint(bar.set));
            }
            if let Some((low, high)) = bar.interval.map(|(low, high)| (x.at(low), x.at(high))) {
                let (up, middle, down) = (top + 20, top + 24, top + 28);
                canvas.line([(low, up), (low, down), (low, middle), (high, middle), (high, up), (high, down)], INK);
            }
        }
    })
}

/// Each cell's sorted samples as a histogram round its own median, so that slow and fast cells share an axis.
pub fn distributions(subject: &str, cells: &[(String, f64, Vec<f64>)]) -> Chart {
    const BINS: usize = 56;
    const HEIGHT: i32 = 50;
    let bottom = 4 + HEIGHT * cells.len() as i32;
    Chart::draw("distribution", subject, bottom + 42, |canvas| {
        let away = |sample: f64, median: f64| (sample / median - 1.0) * 100.0;
        let ends = cells.iter().flat_map(|(_, median, sorted)| {
            [sorted.len() / 100, sorted.len() - 1 - sorted.len() / 100].map(|at| away(sorted[at], *median))
        });
        let (low, high) = bounds(ends.chain([-2.0, 2.0]));
        let x = Scale::new(low.max(-100.0) * 1.08, high.min(200.0) * 1.08, (LEFT + 6, RIGHT - 6));
        canvas.columns(&x, (bottom - 2, bottom + 3), |value| {
            format!("{}{}%", if value > 1e-9 { "+" } else { "" }, tick(value))
        });
        canvas.text(
            "distance from each cell's median; the end bars hold all beyond",
            (WIDTH / 2, bottom + 30),
            HPos::Center,
            MUTED,
        );
        let step = (x.high - x.low) / BINS as f64;
        for ((label, median, sorted), top) in cells.iter().zip((2..).step_by(HEIGHT as usize)) {
            let (floor, samples) = (top + HEIGHT - 4, text::count(sorted.len(), "sample"));
            canvas.text(&fitted(label, RIGHT - LEFT - width(&samples) - 12), (LEFT, top + 8), HPos::Left, INK);
            canvas.text(&samples, (RIGHT, top + 8), HPos::Right, MUTED);
            let mut counts = [0usize; BINS];
            sorted
                .iter()
                .for_each(|sample| counts[(((away(*sample, *median) - x.low) / step) as usize).min(BINS - 1)] += 1);
            let most = counts.into_iter().max().unwrap_or(1);
            let mut outline = vec![(x.at(x.low), floor)];
            for (bin, count) in counts.into_iter().enumerate().filter(|(_, count)| *count > 0) {
                let [from, to] = [bin, bin + 1].map(|edge| x.at(x.low + step * edge as f64));
                let peak = floor - (24 * count / most).max(2) as i32;
                outline.extend([(from, floor), (from, peak), (to - 1, peak), (to - 1, floor)]);
            }
            canvas.line([(LEFT, floor), (RIGHT, floor)], GRID);
            canvas.area(outline, BLUE);
            canvas.line([(x.at(0.0), floor - 25), (x.at(0.0), floor + 2)], INK);
        }
    })
}

pub struct Tradeoff {
    pub label: String,
    pub cost: f64,
    /// In percent.
    pub score: f64,
    pub interval: Option<(f64, f64)>,
    pub set: Option<usize>,
    /// The front that it is on: its set, and whether its score is simulated.
    pub front: Option<(usize, bool)>,
}

pub fn pareto(subject: &str, (cost, score): (&str, &str), points: &[Tradeoff]) -> Chart {
    let (top, bottom, left) = (30, 214, 50);
    Chart::draw("pareto", subject, bottom + 42, |canvas| {
        let x = Scale::of_costs(points.iter().map(|point| point.cost), (left, RIGHT));
        let scores =
            points.iter().flat_map(|point| <[f64; 2]>::from(point.interval.unwrap_or((point.score, point.score))));
        let y = Scale::around(scores, 0.02, (bottom, top));
        canvas.columns(&x, (top, bottom), tick);
        canvas.rows(
            &y,
            (left, RIGHT),
            |value| if value > 100.001 { String::new() } else { format!("{}%", tick(value)) },
        );
        canvas.text(&fitted(score, RIGHT - LEFT), (LEFT, 12), HPos::Left, INK);
        canvas.text(&x.title(cost), (WIDTH / 2, bottom + 30), HPos::Center, MUTED);
        let place = |point: &Tradeoff| (x.at(point.cost), y.at(point.score));
        for key in points.iter().filter_map(|point| point.front).collect::<std::collections::BTreeSet<_>>() {
            let mut front: Vec<Point> = points.iter().filter(|point| point.front == Some(key)).map(place).collect();
            front.sort_unstable();
            // Cells that are on the front by a tie would make its line go down again.
            front.dedup_by(|slower, faster| slower.1 >= faster.1);
            canvas.line(front, MUTED.mix(0.4).stroke_width(2));
        }
        let mut taken: Vec<(Point, Point)> =
            points.iter().map(place).map(|(x, y)| ((x - 5, y - 5), (x + 5, y + 5))).collect();
        for point in points {
            let at = place(point);
            if let Some((low, high)) = point.interval {
                canvas.line([(at.0, y.at(low)), (at.0, y.at(high))], MUTED.mix(0.6));
            }
            canvas.dot(at, 4, paint(point.set));
            if point.front.is_some() {
                canvas.dot(at, 7, INK);
            }
        }
        // Labels go where there is room, those of the front first. The table names every point.
        for point in points
            .iter()
            .filter(|point| point.front.is_some())
            .chain(points.iter().filter(|point| point.front.is_none()))
        {
            let (at, label) = (place(point), fitted(&point.label, 220));
            let spots = [0, -17, 17, -32, 32, 47, 62]
                .into_iter()
                .flat_map(|lift| [12, -12 - width(&label)].map(|side| (at.0 + side, at.1 + lift)));
            let free = spots.map(|(x, y)| ((x, y - 7), (x + width(&label), y + 7))).find(|(from, to)| {
                let apart = |(a, b): &(Point, Point)| to.0 <= a.0 || b.0 <= from.0 || to.1 <= a.1 || b.1 <= from.1;
                // A label level with its point must not read as that of the next one.
                let near =
                    |(x, y): Point| (x, y) != at && y.abs_diff(at.1) < 8 && (from.0 - 30..to.0 + 30).contains(&x);
                let is_clear = from.1 + 7 != at.1
                    || !points.iter().map(place).filter(|other| (other.0 > at.0) == (from.0 > at.0)).any(near);
                is_clear
                    && from.0 > left
                    && to.0 < WIDTH
                    && from.1 > top - 9
                    && to.1 < bottom
                    && taken.iter().all(apart)
            });
            if let Some((from, to)) = free {
                let (edge, side) = if from.0 > at.0 { (from.0, HPos::Left) } else { (to.0, HPos::Right) };
                if from.1 + 7 != at.1 {
                    let (side, rise) = ((edge - at.0).signum(), (from.1 + 7 - at.1).signum());
                    canvas.line([(at.0 + 3 * side, at.1 + 5 * rise), (edge - 2 * side, from.1 + 7)], MUTED);
                }
                canvas.text(&label, (edge, from.1 + 7), side, if point.front.is_some() { INK } else { MUTED });
                taken.push((from, to));
            }
        }
    })
}
