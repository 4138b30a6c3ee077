//! Charts, drawn by plotters as SVG. `comparison`, `network`, `sweep` and `time` lay them out, on this file's `Canvas` and `Scale`.
//!
//! All are equally narrow, so that their text can be read on a phone. Colours are Okabe and Ito's, and never the only
//! difference between two things; the page's style sheet swaps them by value for the dark theme.

pub mod comparison;
pub mod network;
pub mod sweep;
pub mod time;

use super::template::printable;
use boardrig_core::{Digest, text};
use plotters::coord::Shift;
use plotters::coord::ranged1d::Ranged;
use plotters::coord::types::RangedCoordf64;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};
use serde::Serialize;

const WIDTH: i32 = 480;
/// Where every plot ends.
const RIGHT: i32 = WIDTH - 18;
const INK: RGBColor = RGBColor(0x1b, 0x24, 0x30);
const MUTED: RGBColor = RGBColor(0x5b, 0x66, 0x73);
const GRID: RGBColor = RGBColor(0xe3, 0xe7, 0xec);
const BLUE: RGBColor = RGBColor(0x00, 0x72, 0xb2);
const RED: RGBColor = RGBColor(0xc2, 0x4e, 0x00);
const SERIES: [RGBColor; 4] =
    [BLUE, RGBColor(0xe6, 0x9f, 0x00), RGBColor(0x00, 0x9e, 0x73), RGBColor(0xcc, 0x79, 0xa7)];
/// How many series differ in colour.
pub const COLOURS: usize = SERIES.len();
const LEGEND_ROW: i32 = 17;
/// A generous width of one character; no font is at hand to measure with.
const CHARACTER_WIDTH: f64 = 6.4;

/// A finished drawing, with the text that stands for it and the name of its own file.
#[derive(Clone, Serialize)]
pub struct Chart {
    pub title: String,
    pub file: String,
    pub svg: String,
}

/// How a score is written along an axis.
pub struct ScoreAxis {
    pub title: String,
    pub is_percent: bool,
    pub is_lower_better: bool,
}

impl ScoreAxis {
    /// What the score's values are multiplied by.
    pub fn scale(&self) -> f64 {
        if self.is_percent { 100.0 } else { 1.0 }
    }

    /// The scale has room above the best score, where a share or a likeness has no values.
    fn tick(&self, value: f64) -> String {
        if value > self.scale() * 1.00001 && !self.is_lower_better {
            return String::new();
        }
        format!("{}{}", tick(value), if self.is_percent { "%" } else { "" })
    }
}

type Point = (i32, i32);

struct Canvas<'a>(DrawingArea<SVGBackend<'a>, Shift>);

impl Chart {
    /// `kind` and `subject` together must be unique in a report.
    fn draw(kind: &str, subject: &str, height: i32, paint: impl FnOnce(&Canvas)) -> Chart {
        let mut svg = String::new();
        let canvas = Canvas(SVGBackend::with_string(&mut svg, (WIDTH as u32, height as u32)).into_drawing_area());
        canvas.rectangle((0, 0), (WIDTH, height), WHITE.filled());
        paint(&canvas);
        drop(canvas);
        // A year of history has hundreds of charts, so what every element repeats is said once, or left to the default.
        let defaults = [r#" opacity="1""#, r#" stroke-width="1""#, r#" stroke="none""#, r#" text-anchor="start""#];
        let font = [r#" font-family="sans-serif""#, r#" font-size="12""#];
        for repeated in defaults.into_iter().chain(font).chain(["\n"]) {
            svg = svg.replace(repeated, "");
        }
        let root = r#"<svg font-family="system-ui, sans-serif" font-size="12" stroke-linejoin="round" "#;
        let svg = svg.replacen("<svg ", root, 1);
        let words = Vec::from_iter(subject.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()));
        let slug: String = words.join("-").chars().take(80).collect();
        let file = format!("{kind}-{slug}-{}.svg", &Digest::of(subject).short()[..6]);
        Chart { title: format!("{kind} of {subject}"), file, svg }
    }
}

/// Drawing into a string cannot fail.
impl Canvas<'_> {
    fn line(&self, points: impl Into<Vec<Point>>, style: impl Into<ShapeStyle>) {
        let _ = self.0.draw(&PathElement::new(points, style));
    }

    fn rectangle(&self, from: Point, to: Point, style: impl Into<ShapeStyle>) {
        let _ = self.0.draw(&Rectangle::new([from, to], style));
    }

    fn area(&self, points: Vec<Point>, colour: RGBColor) {
        let _ = self.0.draw(&Polygon::new(points, colour.filled()));
    }

    fn dots(&self, places: &[Point], radius: i32, style: ShapeStyle) {
        for at in places {
            let _ = self.0.draw(&Circle::new(*at, radius, style));
        }
    }

    fn text(&self, text: &str, at: Point, side: HPos, colour: RGBColor) {
        // plotters divides sizes by 1.24.
        let style = ("sans-serif", 12.0 * 1.24).into_font().color(&colour).pos(Pos::new(side, VPos::Center));
        let _ = self.0.draw(&Text::new(printable(text).replace('\n', " "), at, style));
    }

    /// The title of the horizontal axis, at the foot of the chart.
    fn footer(&self, text: &str) {
        self.text(text, (WIDTH / 2, self.0.dim_in_pixel().1 as i32 - 12), HPos::Center, MUTED);
    }

    /// Writes one name of a legend in two columns, and returns the place for its mark.
    fn legend_entry(&self, index: usize, name: &str, top: i32) -> Point {
        let left = 20 + (index % 2) as i32 * (WIDTH / 2 - 10);
        let middle = top + LEGEND_ROW * (index / 2) as i32;
        self.text(&fitted(name, WIDTH / 2 - 34), (left + 10, middle), HPos::Left, INK);
        (left, middle)
    }

    /// Vertical grid lines from `top` to `bottom`, with their labels below.
    fn columns(&self, scale: &Scale, (top, bottom): Point, label: impl Fn(f64) -> String) {
        for tick in scale.ticks(6) {
            self.line([(scale.at(tick), top), (scale.at(tick), bottom)], GRID);
            self.text(&label(tick), (scale.at(tick), bottom + 11), HPos::Center, MUTED);
        }
    }

    /// Horizontal grid lines from `left` on, with their labels before them.
    fn rows(&self, scale: &Scale, left: i32, label: impl Fn(f64) -> String) {
        let few = scale.ticks(4);
        let ticks = if few.len() > 1 { few } else { scale.ticks(7) };
        let crowded = ticks.get(1).is_some_and(|second| scale.at(ticks[0]) - scale.at(*second) < 16);
        for tick in ticks.into_iter().step_by(1 + usize::from(crowded)) {
            self.line([(left, scale.at(tick)), (RIGHT, scale.at(tick))], GRID);
            self.text(&label(tick), (left - 6, scale.at(tick)), HPos::Right, MUTED);
        }
    }
}

/// Values to pixels along one axis.
struct Scale {
    low: f64,
    high: f64,
    pixels: Point,
    logarithmic: bool,
}

impl Scale {
    /// plotters never returns from an infinite range, so the bounds are made finite and distinct.
    fn new(low: f64, high: f64, pixels: Point) -> Scale {
        let [low, high] = [low, high].map(|bound| if bound.is_nan() { 0.0 } else { bound.clamp(-1e18, 1e18) });
        Scale { low, high: high.max(low + (low.abs() * 1e-3).max(1e-9)), pixels, logarithmic: false }
    }

    /// Holds all the values with some room, and spans at least `least` of their size, so that no jitter looks large.
    fn around(values: impl IntoIterator<Item = f64>, least: f64, pixels: Point) -> Scale {
        let (low, high) = bounds(values);
        let missing = high.abs() * least - (high - low);
        let room = if high == 0.0 && low == 0.0 { 1.0 } else { ((high - low) * 0.1).max(missing / 2.0).max(0.0) };
        Scale::new(if low >= 0.0 { (low - room).max(0.0) } else { low - room }, high + room, pixels)
    }

    /// From zero, or logarithmic where one slow board would otherwise squash all the others.
    fn of_costs(values: impl IntoIterator<Item = f64>, pixels: Point) -> Scale {
        let (low, high) = bounds(values);
        if low > 0.0 && high / low > 20.0 {
            return Scale { logarithmic: true, ..Scale::new(low / 1.5, high * 1.5, pixels) };
        }
        Scale::new(low.min(0.0), high.max(0.0) * 1.05, pixels)
    }

    fn title(&self, quantity: &str) -> String {
        format!("{quantity}{}", if self.logarithmic { ", log scale" } else { "" })
    }

    fn at(&self, value: f64) -> i32 {
        let values = [self.low, value.max(self.low), self.high];
        let [low, value, high] = if self.logarithmic { values.map(f64::ln) } else { values };
        let share = ((value - low) / (high - low)).clamp(0.0, 1.0);
        self.pixels.0 + (share * f64::from(self.pixels.1 - self.pixels.0)).round() as i32
    }

    fn ticks(&self, most: usize) -> Vec<f64> {
        if !self.logarithmic {
            return RangedCoordf64::from(self.low..self.high).key_points(most);
        }
        let steps: &[f64] = if self.high / self.low > 300.0 { &[1.0] } else { &[1.0, 2.0, 5.0] };
        let all = (-9..12).flat_map(|power| steps.iter().map(move |step| step * 10f64.powi(power)));
        all.filter(|tick| (self.low..=self.high).contains(tick)).collect()
    }
}

fn bounds(values: impl IntoIterator<Item = f64>) -> (f64, f64) {
    values.into_iter().fold((f64::INFINITY, f64::NEG_INFINITY), |(low, high), value| (low.min(value), high.max(value)))
}

/// A tick's label, without the zeros and the rounding error at its end.
fn tick(value: f64) -> String {
    match value.abs() {
        ..1e-10 => "0".to_owned(),
        1e9.. => format!("{}G", tick(value / 1e9)),
        1e6.. => format!("{}M", tick(value / 1e6)),
        _ => text::number(value).parse().unwrap_or(value).to_string(),
    }
}

/// The text, with its middle left out if it is wider than this.
fn fitted(text: &str, pixels: i32) -> String {
    let all: Vec<char> = text.chars().collect();
    let most = (f64::from(pixels) / CHARACTER_WIDTH).max(4.0) as usize;
    if all.len() <= most {
        return text.to_owned();
    }
    all[..most / 2].iter().chain(&['…']).chain(&all[all.len() + 1 - most / 2..]).collect()
}

fn width(text: &str) -> i32 {
    (text.chars().count() as f64 * CHARACTER_WIDTH) as i32
}
