//! Charts that set cells side by side: values with intervals, distributions, and accuracy against speed.
//! `view::group_charts` chooses their data.

use super::*;

const ROW: i32 = 38;
const LEFT: i32 = 14;
/// The edges of the Pareto chart's plot.
const PLOT_LEFT: i32 = 50;
const PLOT_TOP: i32 = 30;
const PLOT_BOTTOM: i32 = 214;

/// One cell's value.
pub struct Bar {
    pub label: String,
    pub value: f64,
    pub interval: Option<(f64, f64)>,
    pub text: String,
    /// An index into the palette. Without one it is drawn hollow, as a cell that is not ranked.
    pub colour: Option<usize>,
}

fn paint(colour: Option<usize>) -> ShapeStyle {
    colour.map_or(MUTED.stroke_width(1), |index| SERIES[index % SERIES.len()].filled())
}

/// One of several charts that share the scale of `all`.
pub fn bars(subject: &str, caption: Option<&str>, axis: &str, bars: &[Bar], all: &[Bar]) -> Chart {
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
        canvas.footer(&x.title(axis));
        for (bar, top) in bars.iter().zip((start..).step_by(ROW as usize)) {
            canvas.text(&fitted(&bar.label, RIGHT - LEFT - width(&bar.text) - 12), (LEFT, top + 8), HPos::Left, INK);
            canvas.text(&bar.text, (RIGHT, top + 8), HPos::Right, INK);
            let y = top + 24;
            // A bar's length would mean nothing on a logarithmic scale.
            if x.logarithmic {
                canvas.line([(LEFT, y), (RIGHT, y)], GRID);
                canvas.dots(&[(x.at(bar.value), y)], 6, paint(bar.colour));
            } else {
                let from = x.at(bar.value).min(x.at(0.0));
                let to = x.at(bar.value).max(x.at(0.0)).max(from + 2);
                canvas.rectangle((from, y - 6), (to, y + 6), paint(bar.colour));
            }
            if let Some((low, high)) = bar.interval.map(|(low, high)| (x.at(low), x.at(high))) {
                canvas.line([(low, y - 4), (low, y + 4), (low, y), (high, y), (high, y - 4), (high, y + 4)], INK);
            }
        }
    })
}

/// One cell's samples.
pub struct Distribution {
    pub label: String,
    /// Each sample's distance from the cell's median, in percent. Sorted, and not empty.
    pub offsets: Vec<f64>,
}

/// Each cell's samples as a histogram round its own median, so that slow and fast cells share an axis.
pub fn distributions(subject: &str, cells: &[Distribution]) -> Chart {
    const BINS: usize = 56;
    const HEIGHT: i32 = 50;
    let bottom = 4 + HEIGHT * cells.len() as i32;
    Chart::draw("distribution", subject, bottom + 42, |canvas| {
        // The axis leaves out the last hundredth at each end.
        let all = cells.iter().map(|cell| &cell.offsets);
        let ends = all.flat_map(|sorted| [sorted[sorted.len() / 100], sorted[sorted.len() - 1 - sorted.len() / 100]]);
        let (low, high) = bounds(ends.chain([-2.0, 2.0]));
        let x = Scale::new(low.max(-100.0) * 1.08, high.min(200.0) * 1.08, (LEFT + 6, RIGHT - 6));
        canvas.columns(&x, (bottom - 2, bottom + 3), |at| format!("{}{}%", if at > 1e-9 { "+" } else { "" }, tick(at)));
        canvas.footer("distance from each cell's median; the end bars hold all beyond");
        let step = (x.high - x.low) / BINS as f64;
        for (cell, top) in cells.iter().zip((2..).step_by(HEIGHT as usize)) {
            let floor = top + HEIGHT - 4;
            let samples = text::count(cell.offsets.len(), "sample");
            canvas.text(&fitted(&cell.label, RIGHT - LEFT - width(&samples) - 12), (LEFT, top + 8), HPos::Left, INK);
            canvas.text(&samples, (RIGHT, top + 8), HPos::Right, MUTED);
            let mut counts = [0usize; BINS];
            for offset in &cell.offsets {
                counts[(((offset - x.low) / step) as usize).min(BINS - 1)] += 1;
            }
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

/// One cell's cost and accuracy.
pub struct Tradeoff {
    pub label: String,
    pub cost: f64,
    pub score: f64,
    pub interval: Option<(f64, f64)>,
    /// As for a `Bar`.
    pub colour: Option<usize>,
    /// The front that it is on: its set, and whether its score is simulated.
    pub front: Option<(usize, bool)>,
}

/// The horizontal axis of a Pareto chart.
pub struct Cost<'a> {
    pub title: &'a str,
    pub is_higher_better: bool,
}

/// Accuracy against cost, with a line along each Pareto front. The `legend` names the colours.
pub fn pareto(subject: &str, cost: &Cost, score: &ScoreAxis, points: &[Tradeoff], legend: &[&str]) -> Chart {
    let legend_top = PLOT_BOTTOM + 50;
    let height = legend_top - 8 + LEGEND_ROW * legend.len().div_ceil(2) as i32;
    Chart::draw("pareto", subject, height, |canvas| {
        let x = Scale::of_costs(points.iter().map(|point| point.cost), (PLOT_LEFT, RIGHT));
        let intervals = points.iter().map(|point| point.interval.unwrap_or((point.score, point.score)));
        let y = Scale::around(intervals.flat_map(<[f64; 2]>::from), 0.02, (PLOT_BOTTOM, PLOT_TOP));
        canvas.columns(&x, (PLOT_TOP, PLOT_BOTTOM), tick);
        canvas.rows(&y, PLOT_LEFT, |value| score.tick(value));
        canvas.text(&fitted(&score.title, RIGHT - LEFT), (LEFT, 12), HPos::Left, INK);
        canvas.text(&x.title(cost.title), (WIDTH / 2, PLOT_BOTTOM + 30), HPos::Center, MUTED);
        for (index, name) in legend.iter().enumerate() {
            canvas.dots(&[canvas.legend_entry(index, name, legend_top)], 4, paint(Some(index)));
        }
        let mut placed = Vec::from_iter(points.iter().map(|point| (point, (x.at(point.cost), y.at(point.score)))));
        for key in points.iter().filter_map(|point| point.front).collect::<std::collections::BTreeSet<_>>() {
            let mut front = Vec::from_iter(placed.iter().filter(|one| one.0.front == Some(key)).map(|(_, at)| *at));
            front.sort_unstable();
            // Cells that are on the front by a tie would make its line turn back.
            if cost.is_higher_better {
                front.reverse();
            }
            front.dedup_by(|slower, faster| (slower.1 >= faster.1) != score.is_lower_better);
            canvas.line(front, MUTED.mix(0.4).stroke_width(2));
        }
        for &(point, at) in &placed {
            if let Some((low, high)) = point.interval {
                canvas.line([(at.0, y.at(low)), (at.0, y.at(high))], MUTED.mix(0.6));
            }
            canvas.dots(&[at], 4, paint(point.colour));
            if point.front.is_some() {
                canvas.dots(&[at], 7, INK.into());
            }
        }
        placed.sort_by_key(|(point, _)| point.front.is_none());
        label_points(canvas, &placed);
    })
}

/// Labels the points in turn, each in the first free spot beside it. One with no room goes without: the table names it.
fn label_points(canvas: &Canvas, placed: &[(&Tradeoff, Point)]) {
    let mut taken = Vec::from_iter(placed.iter().map(|(_, (x, y))| ((x - 5, y - 5), (x + 5, y + 5))));
    for &(point, (x, y)) in placed.iter().filter(|(point, _)| !point.label.is_empty()) {
        let label = fitted(&point.label, 220);
        // A side of 1 is to the right, and a positive shift is down.
        for (side, shift) in [0, -17, 17, -32, 32, 47, 62].into_iter().flat_map(|shift| [(1, shift), (-1, shift)]) {
            let edge = x + 12 * side;
            let from = (if side > 0 { edge } else { edge - width(&label) }, y + shift - 7);
            let to = (from.0 + width(&label), y + shift + 7);
            let is_inside = from.0 > PLOT_LEFT && to.0 < WIDTH && from.1 > PLOT_TOP - 9 && to.1 < PLOT_BOTTOM;
            let is_free = taken.iter().all(|(a, b)| to.0 <= a.0 || b.0 <= from.0 || to.1 <= a.1 || b.1 <= from.1);
            // A label level with its point must not read as that of the next one.
            let mut level = placed.iter().map(|(_, at)| *at).filter(|at| *at != (x, y) && at.1.abs_diff(y) < 8);
            let has_neighbour = level.any(|at| (at.0 > x) == (side > 0) && (from.0 - 30..to.0 + 30).contains(&at.0));
            if is_inside && is_free && (shift != 0 || !has_neighbour) {
                if shift != 0 {
                    canvas.line([(x + 3 * side, y + 5 * i32::signum(shift)), (edge - 2 * side, y + shift)], MUTED);
                }
                let anchor = if side > 0 { HPos::Left } else { HPos::Right };
                canvas.text(&label, (edge, y + shift), anchor, if point.front.is_some() { INK } else { MUTED });
                taken.push((from, to));
                break;
            }
        }
    }
}
