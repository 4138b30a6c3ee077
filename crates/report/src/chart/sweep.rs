//! Cost and accuracy along a numeric axis, one above the other. `view::sweep` chooses the data.

use super::*;

/// As many curves as differ in colour or in the shape of their marks.
pub const MAX_CURVES: usize = 2 * SERIES.len();
const LEFT: i32 = 54;
const PANEL: i32 = 150;

/// The cells that differ only along the axis.
#[derive(Default)]
pub struct Curve {
    pub label: String,
    /// Both are sorted along the axis.
    pub costs: Vec<Reading>,
    pub scores: Vec<Reading>,
}

/// One cell's figure, at its value of the axis.
pub struct Reading {
    pub at: f64,
    pub value: f64,
    pub interval: Option<(f64, f64)>,
    /// One that is not is drawn hollow, and no line goes through it.
    pub is_ranked: bool,
}

/// What the chart's axes stand for.
pub struct Titles<'a> {
    pub along: &'a str,
    pub cost: &'a str,
    pub score: Option<&'a ScoreAxis>,
}

/// The costs, the scores below them if there are any, and a legend.
pub fn draw(subject: &str, titles: &Titles, curves: &[Curve]) -> Chart {
    let bottom = if titles.score.is_some() { 2 * PANEL } else { PANEL + 40 };
    let legend_top = bottom + 50;
    let named = if curves.iter().all(|curve| curve.label.is_empty()) { &[] } else { curves };
    Chart::draw("sweep", subject, legend_top + LEGEND_ROW * named.len().div_ceil(2) as i32 - 4, |canvas| {
        let costs = || curves.iter().flat_map(|curve| &curve.costs);
        let x = along_axis(canvas, costs().map(|reading| reading.at).collect(), bottom);
        let hollow = if costs().all(|reading| reading.is_ranked) { "" } else { "; hollow: not ranked" };
        canvas.text(&format!("{}{hollow}", x.title(titles.along)), (WIDTH / 2, bottom + 30), HPos::Center, MUTED);

        let y = Scale::of_costs(costs().flat_map(ends), (if titles.score.is_some() { PANEL } else { bottom }, 28));
        canvas.text(&y.title(titles.cost), (LEFT, 12), HPos::Left, INK);
        canvas.rows(&y, LEFT, tick);
        for (index, curve) in curves.iter().enumerate() {
            draw_curve(canvas, index, &curve.costs, &x, &y);
        }
        if let Some(score) = titles.score {
            let values = curves.iter().flat_map(|curve| &curve.scores).flat_map(ends);
            let y = Scale::around(values, 0.02, (bottom, PANEL + 36));
            canvas.text(&score.title, (LEFT, PANEL + 22), HPos::Left, INK);
            canvas.rows(&y, LEFT, |value| score.tick(value));
            for (index, curve) in curves.iter().enumerate() {
                draw_curve(canvas, index, &curve.scores, &x, &y);
            }
        }
        for (index, curve) in named.iter().enumerate() {
            draw_mark(canvas, index, canvas.legend_entry(index, &curve.label, legend_top), true);
        }
    })
}

fn ends(reading: &Reading) -> [f64; 2] {
    reading.interval.map_or([reading.value; 2], <[f64; 2]>::from)
}

/// Draws the horizontal axis, with a label at each of its values that has room. Sizes that double get equal steps.
fn along_axis(canvas: &Canvas, mut values: Vec<f64>, bottom: i32) -> Scale {
    values.sort_by(f64::total_cmp);
    values.dedup();
    let (low, high) = bounds(values.iter().copied());
    let logarithmic = low > 0.0 && high / low >= 8.0 && values.len() > 2;
    let x = Scale { logarithmic, ..Scale::new(low, high, (LEFT + 16, RIGHT - 16)) };
    let mut free_from = 0;
    for value in values {
        let text = tick(value);
        canvas.line([(x.at(value), bottom), (x.at(value), bottom + 4)], MUTED);
        if x.at(value) - width(&text) / 2 >= free_from {
            canvas.text(&text, (x.at(value), bottom + 14), HPos::Center, MUTED);
            free_from = x.at(value) + width(&text) / 2 + 6;
        }
    }
    x
}

fn draw_curve(canvas: &Canvas, index: usize, readings: &[Reading], x: &Scale, y: &Scale) {
    let colour = SERIES[index % SERIES.len()];
    let ranked = readings.iter().filter(|reading| reading.is_ranked);
    canvas.line(Vec::from_iter(ranked.map(|one| (x.at(one.at), y.at(one.value)))), colour.stroke_width(2));
    for reading in readings {
        canvas.line(ends(reading).map(|end| (x.at(reading.at), y.at(end))), colour.mix(0.6));
        draw_mark(canvas, index, (x.at(reading.at), y.at(reading.value)), reading.is_ranked);
    }
}

/// Curves of one colour have different shapes, and so do neighbours.
fn draw_mark(canvas: &Canvas, index: usize, (x, y): Point, is_filled: bool) {
    let colour = SERIES[index % SERIES.len()];
    let mut corners = match (index + index / SERIES.len()) % 4 {
        0 => return canvas.dots(&[(x, y)], 4, if is_filled { colour.filled() } else { colour.into() }),
        1 => vec![(x - 4, y - 4), (x + 4, y - 4), (x + 4, y + 4), (x - 4, y + 4)],
        2 => vec![(x, y - 5), (x + 5, y + 4), (x - 5, y + 4)],
        _ => vec![(x, y - 5), (x + 5, y), (x, y + 5), (x - 5, y)],
    };
    if is_filled {
        canvas.area(corners, colour);
    } else {
        corners.push(corners[0]);
        canvas.line(corners, colour);
    }
}
