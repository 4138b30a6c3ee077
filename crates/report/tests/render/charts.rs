//! Charts are well-formed SVG with everything inside the picture, whatever the data.

use super::*;
use boardrig_results::{Quantity, Series};

impl Lab {
    /// The texts in all charts of one kind, after checking that each chart can be drawn.
    #[track_caller]
    pub fn chart_texts(&self, kind: &str) -> Vec<String> {
        let mut texts = Vec::new();
        for file in self.latest().join("report-charts").read_dir().unwrap() {
            let file = file.unwrap();
            if file.file_name().to_str().unwrap().starts_with(kind) {
                let svg = std::fs::read_to_string(file.path()).unwrap();
                let document = roxmltree::Document::parse(&svg).unwrap();
                check_bounds(&document);
                let labels = document.descendants().filter(|node| node.has_tag_name("text"));
                texts.extend(labels.filter_map(|node| node.text()).map(str::to_owned));
            }
        }
        texts
    }

    #[track_caller]
    fn chart_has(&self, kind: &str, wanted: &str) {
        let texts = self.chart_texts(kind);
        assert!(texts.iter().any(|text| text == wanted), "`{wanted}` is not among {texts:?}");
    }
}

/// Every position is a whole number within the picture.
#[track_caller]
fn check_bounds(chart: &roxmltree::Document) {
    let size = ["width", "height"].map(|side| chart.root_element().attribute(side).unwrap().parse::<u32>().unwrap());
    for attribute in chart.descendants().flat_map(|node| node.attributes()) {
        let limits = match attribute.name() {
            "x" | "cx" => &size[..1],
            "y" | "cy" => &size[1..],
            "points" => &size[..],
            _ => continue,
        };
        for (number, limit) in attribute.value().split_terminator([' ', ',']).zip(limits.iter().cycle()) {
            assert!(number.parse::<u32>().is_ok_and(|at| at <= *limit), "{attribute:?} is outside {size:?}");
        }
    }
}

fn with_sensor(mut cell: Measurement, points: &[(f64, f64)]) -> Measurement {
    let series = Series { name: "soc".to_owned(), quantity: Quantity::Temperature, points: points.to_vec() };
    cell.conditions.telemetry.push(series);
    cell
}

/// Stores a night for each latency, and renders the last.
fn history(latencies: &[f64], readings: &[(f64, f64)]) -> Lab {
    let lab = Lab::with_templates(&[]);
    let (last, earlier) = latencies.split_last().unwrap();
    for (day, latency) in (0..).zip(earlier) {
        lab.db.replace(&night(day, 0), &[cell("alder", *latency)]).unwrap();
    }
    lab.render(&night(earlier.len() as i64, 0), &[with_sensor(cell("alder", *last), readings)]).unwrap();
    lab
}

#[test]
fn flat_data_still_has_a_scale() {
    for (level, figure) in [(0.0, "0 µs"), (40.0, "40 ms")] {
        let lab = history(&[level; 3], &[(0.0, level), (5.0, level)]);
        lab.chart_has("history", "3 runs");
        lab.chart_has("history", &level.to_string());
        lab.chart_has("thermal", &level.to_string());
        lab.chart_has("comparison", figure);
    }
}

#[test]
fn no_data_gives_no_chart() {
    let empty = with_sensor(Measurement { metrics: Default::default(), ..cell("alder", 1.0) }, &[]);
    for cells in [Vec::new(), vec![empty]] {
        let lab = rendered(&night(0, 0), &cells);
        assert_eq!(lab.latest().join("report-charts").read_dir().unwrap().count(), 0);
        has(&lab.read("report.html"), "Nothing was timed in this run.");
    }
}

/// The database holds only finite numbers, but the ranges and ratios of these are infinite or not a number.
#[test]
fn numbers_that_overflow_are_drawn_inside_the_picture() {
    let lab = history(&[1e-308, -1.7e308, 1.7e308], &[(0.0, f64::MIN), (f64::MAX, f64::MAX)]);
    lab.chart_has("history", "3 runs");
    lab.chart_has("thermal", "soc");
    lab.chart_has("comparison", "Latency (ms), lower is better");

    let mut skewed = cell("alder", 1e300);
    skewed.metrics[0].value = 1e-300;
    rendered(&night(0, 0), &[skewed]).chart_has("distribution", "30 samples");
}

#[test]
fn the_axis_suits_the_values() {
    let far_apart = rendered(&night(0, 0), &[cell("alder", 1.0), cell("birch", 100.0)]);
    far_apart.chart_has("comparison", "Latency (ms), lower is better, log scale");
    let brief = rendered(&night(0, 0), &[cell("alder", 0.02), cell("birch", 0.04)]);
    brief.chart_has("comparison", "Latency (µs), lower is better");
    brief.chart_has("comparison", "30");
}
