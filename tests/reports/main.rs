//! Baselines, verdicts, stored results and reports, through the real binary.

#[path = "../support/mod.rs"]
mod support;

mod baselines;
mod browser;
mod chores;
mod comparison;
mod formats;
mod gates;
mod history;
mod latest;
mod nightly;
mod published;
mod verdicts;

use serde_json::{Value, json};
use support::{Outcome, Rig};

const SPIN: &str = "benchmark/spin[board=local]";

/// The pipeline `nightly` with these further keys, over a benchmark that prints what `prints` was last given.
fn project(pipeline: &str) -> Rig {
    let rig = Rig::new(&recipes(pipeline));
    prints(&rig, "took 10 ms");
    rig
}

fn recipes(pipeline: &str) -> String {
    format!(
        "kind: benchmark
name: spin
boards: [local]
invocations: 3
run: echo >> @TMP@/invocations; . @TMP@/script
parse:
  metrics:
    latency_ms: {{regex: 'took (\\S+) ms', optional: true}}
    fps: {{regex: '(\\S+) fps', optional: true}}
---
kind: pipeline
name: nightly
targets: [spin]
baseline: main
{pipeline}
"
    )
}

fn prints(rig: &Rig, text: &str) {
    script(rig, &format!("echo '{text}'"));
}

/// What the benchmark does from now on. `$n` counts its invocations from 1.
fn script(rig: &Rig, text: &str) {
    let counter = rig.outside("invocations");
    std::fs::write(&counter, "").unwrap();
    std::fs::write(rig.outside("script"), format!("n=$(wc -l < {})\n{text}\n", counter.display())).unwrap();
}

fn invocations(rig: &Rig) -> usize {
    std::fs::read(rig.outside("invocations")).unwrap().len()
}

#[track_caller]
fn accept(rig: &Rig) -> Outcome {
    rig.json(&["run", "nightly", "--accept"], 0)
}

#[track_caller]
fn night(rig: &Rig, exit: i32) -> Outcome {
    rig.json(&["run", "nightly"], exit)
}

#[track_caller]
fn report(rig: &Rig, extension: &str) -> String {
    rig.read(&format!("out/reports/latest/report.{extension}"))
}

/// A made-up result as an export holds it, with ten invocations spread by 2% around this latency.
fn cell(model: &str, board: &str, latency: f64) -> Value {
    let invocations = (0..10).map(|at| {
        let centre = latency * (0.99 + 0.002 * f64::from(at));
        json!({"start": at, "end": at + 1, "samples": [centre * 0.99, centre, centre * 1.03]})
    });
    json!({
        "id": format!("benchmark/race[board={board},model={model}]"), "benchmark": "race", "board": board,
        "axes": {"board": board, "model": model}, "status": "measured",
        "metrics": {"latency_ms": {
            "value": latency, "low": latency * 0.992, "high": latency * 1.006, "n": 10, "unit": "ms", "better": "lower",
            "scope": "inference", "invocations": Vec::from_iter(invocations),
        }},
    })
}

/// A project whose history is these nights, with the reports of the last one rendered.
#[track_caller]
fn imported(nights: impl IntoIterator<Item = Vec<Value>>) -> Rig {
    let run = |(day, cells): (i64, Vec<Value>)| {
        let time = jiff::Timestamp::from_second(1_767_225_600 + day * 86_400).unwrap();
        json!({"run": {"id": format!("night-{day:03}"), "started": time, "finished": time, "exit": 0}, "measurements": cells})
    };
    let rig = Rig::new("");
    rig.write("history.json", json!({"format": 1, "runs": Vec::from_iter((0..).zip(nights).map(run))}).to_string());
    rig.json(&["results", "import", "history.json"], 0);
    rig.json(&["report"], 0);
    rig
}

#[track_caller]
fn has(text: &str, wanted: &str) {
    assert!(text.contains(wanted), "`{wanted}` is missing from:\n{}", &text[text.find("<body").unwrap_or(0)..]);
}
