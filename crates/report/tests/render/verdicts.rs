//! What went wrong is said in every format, and a run that did not pass never looks green.

use super::*;
use boardrig_results::{Change, Finding, Flag, Verdict};

/// Checks the headline for people and in the alert, and what CI reads from the JUnit report.
#[track_caller]
fn says(run: &Run, cells: &[Measurement], headline: &str, problems: &[&str]) -> Lab {
    let lab = rendered(run, cells);
    has(&lab.read("report.html"), headline);
    has(&lab.read("report.md"), &format!("— {headline}\n"));
    assert_eq!(lab.read("report.md").contains('✅'), problems.is_empty());
    has(boardrig_report::alert(run, cells)["text"].as_str().unwrap(), headline);
    assert_eq!(lab.junit_problems(), problems);
    lab
}

/// A cell that went from 10 ms to 15 ms.
fn judged(verdict: Verdict) -> Measurement {
    let mut cell = cell("alder", 15.0);
    cell.metrics[0].verdict = Some(verdict);
    cell.metrics[0].change = Some(Change { from: 10.0, text: "+50%".to_owned(), ..Change::default() });
    cell
}

#[test]
fn a_pass_has_no_problem() {
    says(&night(0, 0), &[judged(Verdict::Unchanged)], "Passed: no regression in 1 cell", &[]);
}

#[test]
fn a_regression_is_one_failure_with_its_size() {
    let mut slower = judged(Verdict::Regressed);
    slower.judgement.findings.push(Finding::Regressed(slower.movement(LATENCY.name).unwrap()));
    let lab = says(&night(0, 3), &[slower, cell("birch", 9.0)], "Failed: 1 result regressed", &["failure regressed"]);
    has(&lab.read("report.junit.xml"), "+50%");
}

#[test]
fn an_open_verdict_is_a_failure_only_where_the_pipeline_says_so() {
    let expected = [(false, 4, "Incomplete", "error inconclusive"), (true, 3, "Failed", "failure inconclusive")];
    for (fails, exit, start, problem) in expected {
        let mut open = judged(Verdict::Inconclusive);
        open.judgement.findings.push(Finding::Inconclusive { movement: open.movement(LATENCY.name).unwrap(), fails });
        says(&night(0, exit), &[open], &format!("{start}: 1 result inconclusive"), &[problem]);
    }
}

#[test]
fn an_invalid_cell_is_the_labs_error() {
    let hot = Measurement { status: Status::Invalid, flags: [Flag::Throttled].into(), ..cell("alder", 10.0) };
    let lab = says(&night(0, 4), &[hot], "Incomplete: 1 result invalid", &["error invalid"]);
    has(&lab.read("report.md"), "**invalid** race — throttled");
}

#[test]
fn an_unjudged_run_says_why() {
    let run = Run { unjudged: vec!["the baseline is empty".to_owned()], ..night(0, 4) };
    let lab = says(&run, &[cell("alder", 10.0)], "Incomplete: 1 target not judged", &["error unjudged"]);
    has(&lab.read("report.html"), "the baseline is empty");
}

#[test]
fn a_failed_build_counts_whatever_the_exit_code() {
    let run = Run { failures: [("step/convert".to_owned(), "it crashed".to_owned())].into(), ..night(0, 0) };
    says(&run, &[cell("alder", 10.0)], "Failed: 1 task failed", &["failure failed"]);
}

#[test]
fn a_run_with_no_cell_to_blame_is_still_not_green() {
    let cells = [cell("alder", 10.0)];
    says(&night(0, 1), &cells, "Failed", &["failure run"]);
    says(&night(0, 130), &cells, "Interrupted", &["error run"]);
    says(&Run { finished: None, exit: None, ..night(0, 0) }, &cells, "Unfinished", &["error run"]);
    let skipped = Measurement { status: Status::Skipped, ..cell("alder", 10.0) };
    says(&night(0, 4), &[skipped], "Incomplete", &["skipped -", "error run"]);
}
