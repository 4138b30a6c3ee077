//! Speed against accuracy: the front across models, the chart along a numeric axis, and which score is shown.

use super::*;
use boardrig_results::metrics::definitions::{AGREEMENT, FLOAT_MAP, MAP, MAP_LOSS, MetricDef, OUTPUT_COSINE, TOP1};
use boardrig_results::{Finding, Flag, Unmet};

const FRONTS: &str = "{% for front in fronts %}{{ front.rows|map(attribute='label')|join(', ') }}\
    {% for one in front.left_out %}; {{ one.label }}: {{ one.reason }}{% endfor %}{% endfor %}";

/// A cell with these axes, written as `model=a size=224`.
fn model_cell(axes: &str, latency: f64, scores: &[(MetricDef, f64)]) -> Measurement {
    let mut cell = Measurement { id: format!("benchmark/race[{axes}]"), ..cell("alder", latency) };
    let pairs = axes.split(' ').filter_map(|pair| pair.split_once('='));
    cell.axes.extend(pairs.map(|(axis, value)| (axis.to_owned(), value.to_owned())));
    cell.conditions.facts.extend(cell.axes.get("size").map(|size| ("input".to_owned(), format!("1x3x{size}x{size}"))));
    for &(definition, value) in scores {
        let (low, high) = (Some(value - 0.001), Some(value + 0.001));
        let score = Metric { value, low, high, n: 500, scope: Some("photos".to_owned()), ..Metric::default() };
        cell.metrics.extend([definition.entry(score)]);
    }
    cell
}

fn fronts(cells: &[Measurement]) -> (Lab, String) {
    let lab = Lab::with_templates(&[("fronts.txt", FRONTS)]);
    lab.render(&night(0, 0), cells).unwrap();
    let fronts = lab.read("fronts.txt");
    (lab, fronts)
}

#[test]
fn the_front_spans_models_and_sizes() {
    let (lab, found) = fronts(&[
        model_cell("model=small size=160", 2.0, &[(TOP1, 0.60)]),
        model_cell("model=small size=320", 8.0, &[(TOP1, 0.66)]),
        model_cell("model=large size=160", 6.0, &[(TOP1, 0.70)]),
        model_cell("model=large size=320", 24.0, &[(TOP1, 0.78)]),
    ]);
    assert_eq!(found, "small · size=160, large · size=160, large · size=320");
    has(&lab.read("report.md"), "- large · size=160: 6 ms, 70.00%");
    has(&lab.read("report.html"), "The Pareto front has 3 of 4 cells");
    let texts = lab.chart_texts("pareto-all-models");
    assert!(["small", "large", "3"].iter().all(|wanted| texts.iter().any(|text| text == wanted)), "{texts:?}");
}

#[test]
fn a_cell_that_is_not_ranked_stays_off_the_front_however_good() {
    let mut cells = Vec::from_iter(('a'..='f').map(|name| model_cell(&format!("model={name}"), 1.0, &[(TOP1, 0.99)])));
    cells[0].flags.insert(Flag::Throttled);
    cells[1].judgement.findings.push(Finding::Unmet(Unmet::default()));
    cells[2].flags.insert(Flag::Emulated);
    cells[3].metrics[0].flag = Some(Flag::Estimated);
    cells[4].metrics[1].flag = Some(Flag::Simulated);
    cells[5].metrics[1].scope = Some("easy".to_owned());
    cells.extend([model_cell("model=x", 5.0, &[(TOP1, 0.6)]), model_cell("model=y", 9.0, &[(TOP1, 0.7)])]);
    let reasons = "a: throttled; b: unmet requirement; c: emulated; d: estimated; e: simulated score";
    assert_eq!(fronts(&cells).1, format!("x, y; {reasons}; f: scored on 500 samples of easy"));
}

#[test]
fn standings_rank_models_against_each_other_whatever_their_inputs() {
    let mut cells = [model_cell("model=a", 9.0, &[]), model_cell("model=b", 3.0, &[])];
    cells[0].conditions.facts.insert("input".to_owned(), "1x128".to_owned());
    let standings = boardrig_report::standings(&Vec::from_iter(&cells));
    let ranks = Vec::from_iter(standings.iter().map(|standing| (&standing.id, standing.rank)));
    assert_eq!(ranks, [(&cells[1].id, Some(1)), (&cells[0].id, Some(2))]);
}

#[test]
fn a_clear_loss_of_map_is_said_although_the_scores_overlap() {
    let mut cells = [("int8", 5.0, 0.02), ("fp32", 9.0, 0.0)].map(|(precision, latency, loss)| {
        let scores = [(MAP, 0.4 - loss), (FLOAT_MAP, 0.4), (MAP_LOSS, loss)];
        model_cell(&format!("model=m precision={precision}"), latency, &scores)
    });
    for cell in &mut cells {
        cell.metrics[1].low = Some(0.3);
        cell.metrics[1].high = Some(0.5);
    }
    has(&rendered(&night(0, 0), &cells).read("report.md"), "fp32 is more accurate, at 40.0%");
}

#[test]
fn agreeing_with_its_own_float_form_does_not_put_one_model_above_another() {
    let cells = [model_cell("model=a", 1.0, &[(AGREEMENT, 0.99)]), model_cell("model=b", 2.0, &[(AGREEMENT, 0.9)])];
    assert_eq!(fronts(&cells).1, "");
}

#[test]
fn a_numeric_axis_has_one_chart_with_latency_and_score() {
    let mut cells = Vec::new();
    for (backend, speed) in [("ncnn", 1.0), ("onnxruntime", 2.0)] {
        for size in [96.0, 160.0, 1024.0] {
            let axes = format!("model=m backend={backend} size={size}");
            cells.push(model_cell(&axes, size / speed, &[(TOP1, 0.5 + size / 4000.0)]));
        }
    }
    let lab = rendered(&night(0, 0), &cells);
    let texts = lab.chart_texts("sweep");
    for wanted in ["96", "160", "1024", "size, log scale", "Top-1", "ncnn", "onnxruntime"] {
        assert_eq!(texts.iter().filter(|text| *text == wanted).count(), 1, "`{wanted}` in {texts:?}");
    }
    assert!(texts.iter().any(|text| text.starts_with("Latency (ms)")), "{texts:?}");
    assert!(lab.chart_texts("comparison").is_empty());
    assert!(!lab.read("report.md").contains("Not timed alike"));
}

#[test]
fn the_summary_shows_each_cells_worst_score() {
    let mut gated = model_cell("model=c", 1.0, &[(OUTPUT_COSINE, 0.94), (AGREEMENT, 0.9)]);
    gated.judgement.findings.push(Finding::Unmet(Unmet { metric: OUTPUT_COSINE.name.to_owned(), ..Unmet::default() }));
    let cells = [
        model_cell("model=a", 1.0, &[(OUTPUT_COSINE, 0.998), (AGREEMENT, 0.85), (TOP1, 0.7)]),
        model_cell("model=b", 1.0, &[(OUTPUT_COSINE, 0.96), (AGREEMENT, 0.99)]),
        gated,
    ];
    let summary = rendered(&night(0, 0), &cells).read("report.md");
    has(&summary, "| Verdict | Scores |\n|---|---|---|---|--:|--:|--:|---|---|\n");
    for scores in ["top1 70.00%, agreement 85.00%", "output_cosine 0.96000", "output_cosine 0.94000"] {
        has(&summary, &format!("| {scores} |\n"));
    }
    let shown = boardrig_report::scores::worst_of_each(&Vec::from_iter(&cells));
    assert_eq!(shown, ["output_cosine", "agreement"]);
}
