//! Who is ranked, in what order, and who is said to win.

use super::*;
use boardrig_results::Flag;
use boardrig_results::metrics::definitions::{FPS, TOP1};

const ROWS: &str = "{% for row in groups[0].rows %}{{ row.board }}:{{ row.rank or row.mark }}\
    {{ '=' if row.tied }}{{ row.timing }}{{ '*' if row.on_front }} {% endfor %}";

/// Checks the rows in order, each as its board and its rank or mark, then `=` for a tie, the letter of its timing, and
/// `*` on the Pareto front. Returns the Markdown report.
#[track_caller]
fn ranks(cells: &[Measurement], expected: &str) -> String {
    let lab = Lab::with_templates(&[("rows.txt", ROWS)]);
    lab.render(&night(0, 0), cells).unwrap();
    assert_eq!(lab.read("rows.txt").trim(), expected);
    lab.read("report.md")
}

#[test]
fn the_lowest_latency_wins() {
    let report = ranks(&[cell("alder", 30.0), cell("birch", 10.0), cell("cedar", 20.0)], "birch:1 cedar:2 alder:3");
    has(&report, "birch is fastest at 10 ms, 2.00× the speed of cedar.");
}

#[test]
fn the_highest_rate_wins() {
    let mut cells = [cell("alder", 10.0), cell("birch", 30.0)];
    for cell in &mut cells {
        cell.metrics = [FPS.entry(cell.metrics[0].clone())].into();
    }
    ranks(&cells, "birch:1 alder:2");
}

#[test]
fn cells_within_noise_are_tied() {
    let report = ranks(&[cell("alder", 10.02), cell("birch", 10.0), cell("cedar", 20.0)], "birch:1= alder:1= cedar:3");
    has(&report, "birch and alder are tied for fastest, within noise.");
}

#[test]
fn an_invalid_or_emulated_cell_never_wins() {
    let hot = Measurement { status: Status::Invalid, flags: [Flag::Throttled].into(), ..cell("alder", 1.0) };
    let emulated = Measurement { flags: [Flag::Emulated].into(), ..cell("birch", 2.0) };
    ranks(&[hot, emulated, cell("cedar", 20.0), cell("elm", 10.0)], "elm:1 cedar:2 birch:emulated alder:throttled");
}

#[test]
fn cells_timed_differently_are_ranked_apart() {
    let mut cells = [cell("alder", 20.0), cell("birch", 10.0), cell("cedar", 2.0), cell("elm", 1.0)];
    for cell in &mut cells[2..] {
        cell.metrics[0].statistic = Some("min".to_owned());
    }
    has(&ranks(&cells, "birch:1A alder:2A elm:1B cedar:2B"), "Not timed alike, so ranked apart: (A) single runs;");
}

#[test]
fn a_winner_is_told_with_what_it_loses_in_accuracy() {
    let mut cells = [cell("alder", 10.0), cell("birch", 20.0), cell("cedar", 30.0)];
    for (cell, value) in cells.iter_mut().zip([0.4, 0.7, 0.6]) {
        let score = Metric { value, low: Some(value - 0.01), high: Some(value + 0.01), n: 500, ..Metric::default() };
        cell.metrics.extend([TOP1.entry(score)]);
    }
    has(&ranks(&cells, "alder:1* birch:2* cedar:3"), "Top-1: 40.0% on 500 samples; birch is more accurate, at 70.0%.");
}
