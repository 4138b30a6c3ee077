//! Steps that run on a board.

use crate::*;

fn step(lines: &str) -> Rig {
    let rig = Rig::new(&format!(
        "{}---\nkind: step\nname: s\nboard: sbc\n{lines}\n",
        boards("settings: {@TMP@/mode: fast}", &["one"])
    ));
    put(&rig, "mode", "slow");
    rig
}

#[test]
fn a_step_runs_on_a_board_and_its_outputs_are_cached() {
    let run = "run: |\n  pwd >@TMP@/where\n  mkdir {{ out }}/d\n  tr a-z A-Z <{{ inputs.text }} >{{ out }}/d/upper.txt\n  cat @TMP@/mode >>{{ out }}/d/upper.txt";
    let rig = step(&format!("inputs: {{text: ./files/a.txt}}\n{run}\noutputs: [d/upper.txt]"));
    rig.write("recipes/files/a.txt", "hello ");
    let task = rig.json(&["run"], 0).task("step/s");
    assert_eq!(rig.read(task["outputs"]["d/upper.txt"]["path"].as_str().unwrap()), "HELLO slow");
    assert!(get(&rig, "where").starts_with(rig.outside("one").to_str().unwrap()));
    assert_eq!(rig.json(&["run"], 0).status("step/s"), "cached");
}

#[test]
fn a_step_works_on_copies_of_its_inputs() {
    let rig = step(
        "matrix: {n: [1, 2]}\ninputs: {text: ./files/a.txt}\nrun: cp {{ inputs.text }} {{ out }}/o; echo {{ matrix.n }} >{{ inputs.text }}\noutputs: [o]",
    );
    rig.write("recipes/files/a.txt", "hello");
    for task in rig.json(&["run"], 0).tasks() {
        assert_eq!(rig.read(task["outputs"]["o"]["path"].as_str().unwrap()), "hello");
    }
}

#[test]
fn a_failing_step_fails_and_an_unfit_board_is_the_labs_error() {
    step("run: echo no luck; exit 5\noutputs: [o]").json(&["run"], 1).says("exited with status 5").says("no luck");
    let rig = step("run: touch {{ out }}/o\noutputs: [o]");
    rig.recipes(&rig.read("recipes/main.yaml").replace("name: sbc\n", "name: sbc\narch: riscv64\n"));
    assert_eq!(rig.json(&["run"], 4).status("step/s"), "lab-error");
}
