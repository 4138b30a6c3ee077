//! Which board takes which cell.

use crate::support::wait_for_file;
use crate::*;
use std::collections::BTreeSet;

/// Prints the name of the board that a script runs on.
const BOARD: &str = "basename ${PWD%/boardrig-scratch*}";

fn boards_used(run: &support::Outcome) -> BTreeSet<String> {
    run.tasks().iter().filter_map(|task| task["board"].as_str().map(str::to_owned)).collect()
}

#[test]
fn the_boards_of_a_type_work_at_the_same_time() {
    let run = "run: touch @TMP@/at-{{ matrix.n }}; until [ $(ls @TMP@/at-* | wc -l) = 3 ]; do sleep 0.05; done";
    let rig = Rig::new(
        &(boards("", &["x", "y", "z"]) + &benchmark(&format!("matrix: {{n: [1, 2, 3]}}\n{run}\ntimeout: 60s"))),
    );
    assert_eq!(boards_used(&rig.json(&["run"], 0)).len(), 3);
}

#[test]
fn a_board_that_is_stuck_on_one_cell_holds_up_no_other() {
    let run = "run: |\n  touch @TMP@/at-{{ matrix.n }}\n  until [ {{ matrix.n }} != 1 ] || [ $(ls @TMP@/at-* | wc -l) = 6 ]; do sleep 0.05; done";
    let lines = format!("matrix: {{n: [1, 2, 3, 4, 5, 6]}}\n{run}\ninvocations: 3\ntimeout: 60s");
    Rig::new(&(boards("", &["x", "y"]) + &benchmark(&lines))).json(&["run"], 0);
}

#[test]
fn the_cell_that_took_longest_starts_first_the_next_time() {
    let run = "run: |\n  echo {{ matrix.n }} >>@TMP@/order\n  [ {{ matrix.n }} != 6 ] || [ -e @TMP@/again ] || sleep 6";
    let rig = Rig::new(
        &(boards("", &["x", "y"]) + &benchmark(&format!("matrix: {{n: [1, 2, 3, 4, 5, 6]}}\n{run}\ninvocations: 1"))),
    );
    rig.json(&["run"], 0);
    put(&rig, "again", "");
    // Now no cell ends before the last one has begun.
    rig.recipes(
        &rig.read("recipes/main.yaml")
            .replace("  [ {{", "  until grep -q 6 @TMP@/order; do sleep 0.05; done\n  [ {{")
            .replace("invocations", "timeout: 60s\ninvocations"),
    );
    put(&rig, "order", "");
    rig.json(&["run"], 0);
}

#[test]
fn labels_narrow_the_boards() {
    let recipes =
        boards("", &["x", "y"]) + "labels: [fan]\n" + &benchmark("labels: [fan]\nmatrix: {n: [1, 2, 3]}\nrun: 'true'");
    let rig = Rig::new(&recipes);
    assert_eq!(boards_used(&rig.json(&["run"], 0)), ["y".to_owned()].into());
    assert!(!rig.outside("x").exists());
}

#[test]
fn work_that_one_board_is_unfit_for_moves_to_a_sibling() {
    let lines = "matrix: {n: [1, 2, 3]}\nrun: 'true'";
    let rig = Rig::new(&(boards("setup: test {{ board.name }} = y", &["x", "y"]) + &benchmark(lines)));
    let run = rig.json(&["run"], 0).says("board x takes no more work in this run");
    assert_eq!(boards_used(&run), ["y".to_owned()].into());
}

#[test]
fn the_board_of_the_baseline_is_preferred() {
    let pipeline = "---\nkind: pipeline\nname: p\ntargets: [b]\nbaseline: main\ngates: {latency_ms: {regression: 5%}}";
    let rig =
        Rig::new(&(boards("", &["x", "y", "z"]) + &benchmark(&format!("run: echo took 5 ms\n{TOOK}")) + pipeline));
    rig.json(&["run", "p", "--board", "y", "--accept"], 0);
    let task = rig.json(&["run", "p"], 0).task(CELL);
    assert_eq!([&task["board"], &task["metrics"]["latency_ms"]["verdict"]], ["y", "unchanged"]);
}

#[test]
fn a_held_board_is_passed_over_waited_for_or_given_up() {
    let hold = format!(
        "---\nkind: benchmark\nname: hold\nboards: [x]\ninvocations: 1\nrun: |\n  {BOARD} >@TMP@/held\n  until [ -e @TMP@/free ]; do sleep 0.05; done\n"
    );
    let rig = Rig::new(&(boards("", &["x", "y"]) + &benchmark("run: 'true'") + &hold));
    // Another project, with the same boards.
    let other = Rig::new(&rig.read("recipes/main.yaml"));
    let holder = other.start(&["run", "hold"]);
    wait_for_file(&rig.outside("held"));
    assert_eq!(rig.json(&["run", "b"], 0).field(CELL, "board"), "y");
    let refused = rig.json(&["run", "b", "--board", "x", "--wait", "1s"], 4).says("board x is held by");
    assert_says(&refused.task(CELL)["error"], &format!("pid {}", holder.child.id()));

    let waiter = rig.start(&["run", "b", "--board", "x", "--json"]);
    support::wait_until("it waits", || waiter.stderr().contains("waiting for board x"));
    put(&rig, "free", "");
    assert_eq!(waiter.wait().exits(0).field(CELL, "board"), "x");
    holder.wait().exits(0);
    assert_eq!(words(&rig, "held"), ["x"]);
}
