//! What a morning's reader does: single cells of a baseline, boards that are out, known failures and new cells.

use crate::*;

/// Each size prints what its own file says.
fn sizes(pipeline: &str) -> String {
    format!(
        "kind: benchmark
name: spin
matrix: {{size: [1, 2]}}
invocations: 3
run: . @TMP@/size-{{{{ matrix.size }}}}
parse: {{metrics: {{latency_ms: {{regex: 'took (\\S+) ms'}}}}}}
---
kind: pipeline
name: nightly
targets: [spin]
baseline: main
{pipeline}
"
    )
}

fn size_does(rig: &Rig, size: u32, script: &str) {
    std::fs::write(rig.outside(&format!("size-{size}")), script).unwrap();
}

fn started(pipeline: &str) -> Rig {
    let rig = Rig::new(&sizes(pipeline));
    size_does(&rig, 1, "echo took 10 ms");
    size_does(&rig, 2, "echo took 20 ms");
    accept(&rig);
    rig
}

const ONE: &str = "benchmark/spin[board=local,size=1]";
const TWO: &str = "benchmark/spin[board=local,size=2]";

#[test]
fn one_cell_is_accepted_or_dropped_and_the_reason_outlives_renewals() {
    let rig = started("");
    size_does(&rig, 1, "echo took 15 ms");
    size_does(&rig, 2, "echo took 30 ms");
    night(&rig, 3);
    rig.json(&["baseline", "accept", "main", "spin[size=1]"], 2).says("--reason");
    rig.json(&["baseline", "accept", "main", "spin[size=1]", "--reason", " "], 2).says("say why");
    rig.json(&["baseline", "accept", "main", "spin[size=1]", "spin[size=9]", "--reason", "x"], 2).says("has no cell");
    rig.run(&["baseline", "accept", "main", "spin[size=1]", "--reason", "bounds checks"])
        .exits(0)
        .says("10 ms → 15 ms (+50%)");
    let run = night(&rig, 3);
    assert_eq!(
        [ONE, TWO].map(|id| run.task(id)["metrics"]["latency_ms"]["verdict"].clone()),
        ["unchanged", "regressed"]
    );

    rig.json(&["baseline", "drop", "main", "spin[size=2]", "--reason", "the model is retired"], 0);
    assert_eq!(night(&rig, 0).task(TWO)["metrics"]["latency_ms"]["verdict"], "new");
    rig.run(&["baseline", "set", "main", "--last", "4"]).exits(0).says("from before the cell was dropped");
    assert_eq!(night(&rig, 0).task(TWO)["metrics"]["latency_ms"]["change"]["from"], 30.0);
    rig.write("recipes/other.yaml", "{kind: benchmark, name: other, invocations: 1, run: 'true'}");
    rig.json(&["run", "other"], 0);
    rig.json(&["baseline", "accept", "main", "other", "--reason", "x"], 2).says("no pipeline with baseline `main`");
    accept(&rig);
    rig.run(&["baseline", "show", "main"])
        .exits(0)
        .says("(+50%): bounds checks")
        .says(&format!("dropped {TWO}: the model is retired"));
}

#[test]
fn a_cell_without_a_valid_result_is_not_accepted_and_neither_is_an_older_one_in_its_place() {
    let rig = started("");
    let before = rig.read("baselines/main.json");
    size_does(&rig, 1, "exit 1");
    night(&rig, 1);
    rig.json(&["baseline", "accept", "main", "spin", "--reason", "x"], 4).says("cannot be a baseline");
    assert_eq!(rig.read("baselines/main.json"), before);
}

#[test]
fn fail_on_new_fails_a_cell_that_the_baseline_lacks() {
    let rig = started("fail_on: [new]");
    night(&rig, 0);
    size_does(&rig, 3, "echo took 30 ms");
    rig.recipes(&sizes("fail_on: [new]").replace("[1, 2]", "[1, 2, 3]"));
    night(&rig, 3).says("fails on what is new");
    rig.json(&["baseline", "accept", "main", "spin[size=3]", "--reason", "a new size"], 0);
    night(&rig, 0);
}

fn known(until: &str) -> String {
    format!("known_failures: [{{cells: 'spin[size=1]', until: {until}, reason: the vendor has ticket 12}}]")
}

#[test]
fn a_known_failure_is_in_every_report_and_excuses_no_other_cell() {
    let rig = started(&known("2999-01-01"));
    night(&rig, 0);
    has(&report(&rig, "html"), "did not fail");
    for failure in ["echo took 99 ms", "exit 1"] {
        size_does(&rig, 1, failure);
        rig.run(&["run", "nightly"]).exits(0).says("with 1 known failure").says("the vendor has ticket 12");
        for format in ["html", "md", "junit.xml", "csv", "json"] {
            has(&report(&rig, format), "known to fail until 2999-01-01: the vendor has ticket 12");
        }
        has(&report(&rig, "junit.xml"), "failures=\"0\" errors=\"0\" skipped=\"1\"");
    }
    size_does(&rig, 2, "echo took 99 ms");
    night(&rig, 3);
    has(&report(&rig, "md"), "Failed: 1 result regressed; 1 known failure");
}

#[test]
fn a_known_failure_counts_again_after_its_day_and_must_name_a_cell() {
    let rig = started("");
    size_does(&rig, 1, "echo took 99 ms");
    rig.recipes(&sizes(&known("2020-01-01")));
    night(&rig, 3);
    has(&report(&rig, "html"), "known to fail until 2020-01-01, and counts again");
    rig.recipes(&sizes(&known("2999-01-01").replace("size=1", "size=7")));
    rig.json(&["check"], 2).says("matches no cell");
    rig.recipes(&sizes(&known("01/02/2999")));
    rig.json(&["check"], 2).says("is not a date");
}

#[test]
fn a_known_failure_excuses_no_pipeline_beside_its_own() {
    let rig = started(&known("2999-01-01"));
    let others = "{kind: pipeline, name: release, targets: [spin], baseline: main}\n---\n{kind: pipeline, name: all, targets: [nightly]}";
    rig.write("pipelines/others.yaml", others);
    size_does(&rig, 1, "echo took 99 ms");
    rig.json(&["run", "all"], 0);
    rig.json(&["run", "all", "release"], 3);
}

#[test]
fn a_build_is_excused_only_if_every_cell_that_needs_it_is() {
    let recipes = |cells: &str| {
        let step =
            "{kind: step, name: build, matrix: {size: [1, 2]}, run: 'test {{ matrix.size }} = 2; touch {{ out }}/o'}";
        let pipeline = known("2999-01-01").replace("spin[size=1]", cells);
        format!("{step}\n---\n{}", sizes(&pipeline).replace("invocations: 3", "invocations: 3\ninputs: {built: build}"))
    };
    let rig = started("");
    rig.recipes(&recipes("spin[size=1]"));
    let run = rig.json(&["run", "nightly", "--fail-fast", "--jobs", "1"], 0);
    assert_eq!([run.status("step/build[size=1]"), run.status(TWO)], ["failed", "measured"]);
    rig.recipes(&recipes("spin[size=2]"));
    night(&rig, 1);
}

#[test]
fn a_disabled_board_takes_no_work_and_its_reason_is_shown() {
    let rig = Rig::new(
        "{kind: board-type, name: sbc}
---
{kind: board, name: one, type: sbc, local: {}, workdir: '@TMP@/one'}
---
{kind: board, name: two, type: sbc, local: {}, workdir: '@TMP@/two'}
---
{kind: benchmark, name: any, boards: [sbc], matrix: {n: [1, 2, 3]}, invocations: 1, run: 'true'}
---
{kind: benchmark, name: own, boards: [one], invocations: 1, run: 'true'}",
    );
    rig.json(&["boards", "disable", "three", "--reason", "x"], 2);
    rig.json(&["boards", "disable", "one", "--reason", "its fan is broken"], 0);
    rig.run(&["boards"]).exits(0).says("board one is out of the farm since").says("its fan is broken");
    assert!(rig.json(&["run", "any"], 0).tasks().iter().all(|task| task["board"] == "two"));
    has(&report(&rig, "md"), "its fan is broken");
    has(&rig.json(&["run", "own"], 4).field("benchmark/own[board=one]", "error"), "its fan is broken");
    assert!(!rig.outside("one").exists());
    rig.run(&["boards", "enable", "one"]).exits(0).says("back in the farm");
    rig.json(&["run", "own"], 0);
    assert!(rig.outside("one").exists() && !rig.path("boards/disabled.json").exists());
}

fn until_verdict(benchmark: &str) -> Rig {
    let rig = project("");
    rig.recipes(&recipes("").replace("invocations: 3", &format!("invocations: {{until: verdict}}\n{benchmark}")));
    accept(&rig);
    assert_eq!(invocations(&rig), 10);
    rig
}

#[test]
fn until_verdict_stops_a_sure_cell_early_and_goes_on_with_a_doubtful_one() {
    let rig = until_verdict("");
    for (printed, exit, expected) in [
        ("echo took 10 ms", 0, 4),
        ("echo took 20 ms", 3, 8),
        ("echo took $((n == 2 ? 18 : 10)) ms", 0, 10),
        ("echo took $((n % 2 ? 9 : 11)) ms", 0, 10),
    ] {
        script(&rig, printed);
        night(&rig, exit);
        assert_eq!(invocations(&rig), expected, "{printed}");
    }
    prints(&rig, "took 10 ms");
    rig.json(&["run", "spin"], 0);
    assert_eq!(invocations(&rig), 10, "without a baseline there is no verdict to be sure of");
}

#[test]
fn until_verdict_does_not_stop_near_a_requirement() {
    let rig = until_verdict("require: [latency_ms < 10.05]");
    script(&rig, "echo took 10.$((n < 3 ? 0 : 1)) ms");
    night(&rig, 3);
    assert_eq!(invocations(&rig), 10);
}
