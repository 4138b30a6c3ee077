//! Steps, matrices and references.

use crate::support::Rig;
use crate::{sha256, step};

const UPPER: &str = r#"
kind: step
name: upper
toolchain: host                 # the default
matrix: {lang: [en, de]}
inputs: {text: "./files/{{ matrix.lang }}.txt"}
params: {suffix: "!"}
env: {MODE: loud}
run: |
  tr a-z A-Z < {{ inputs.text }} > {{ out }}/upper.txt
  echo {{ params.suffix }} >> {{ out }}/upper.txt
outputs: [upper.txt]
timeout: 10m
"#;

fn upper(more: &str) -> Rig {
    let rig = Rig::new(&format!("{UPPER}{more}"));
    rig.write("recipes/files/en.txt", "hello\n");
    rig.write("recipes/files/de.txt", "hallo\n");
    rig
}

#[test]
fn a_step_is_built_then_cached_then_rebuilt_for_a_stated_reason() {
    let rig = upper("");
    let first = rig.json(&["run", "upper"], 0);
    assert_eq!((&first.json()["format"], &first.json()["exit"]), (&1.into(), &0.into()));
    let task = first.task("step/upper[lang=en]");
    assert_eq!(task["status"], "built");
    assert_eq!(task["outputs"]["upper.txt"]["path"], "out/upper/lang=en/upper.txt");
    assert_eq!(task["outputs"]["upper.txt"]["sha256"], sha256("HELLO\n!\n"));
    assert_eq!(rig.read("out/upper/lang=de/upper.txt"), "HALLO\n!\n");
    assert!(rig.json(&["run", "upper"], 0).tasks().iter().all(|task| task["status"] == "cached"));

    rig.write("recipes/files/en.txt", "bye\n");
    assert_eq!(rig.json(&["plan"], 0).field("step/upper[lang=en]", "reason"), "input text changed");
    assert_eq!(rig.read("out/upper/lang=en/upper.txt"), "HELLO\n!\n", "`plan` builds nothing");
    let third = rig.json(&["run"], 0);
    assert_eq!(third.field("step/upper[lang=en]", "reason"), "input text changed");
    assert_eq!(third.status("step/upper[lang=de]"), "cached");
    assert_eq!(rig.read("out/upper/lang=en/upper.txt"), "BYE\n!\n");
}

#[test]
fn an_id_is_a_target_whatever_its_values_hold() {
    let matrix = r#"matrix: {z: ["a/b", "a,b=c]", "..", "é ü", "50%", "x:y"], a: [1]}"#;
    let rig = Rig::new(&step("odd", matrix, "echo {{ matrix.z }} > {{ out }}/o"));
    let mut contents = Vec::new();
    for task in rig.json(&["run"], 0).tasks() {
        let id = task["id"].as_str().unwrap();
        assert!(id.starts_with("step/odd[a=1,z="), "{id}");
        let alone = rig.json(&["run", id], 0).tasks();
        assert_eq!((alone.len(), &alone[0]["id"]), (1, &task["id"]));
        contents.push(rig.read(alone[0]["outputs"]["o"]["path"].as_str().unwrap()));
    }
    assert_eq!(contents.concat(), "a/b\na,b=c]\n..\né ü\n50%\nx:y\n");
}

#[test]
fn references_bind_shared_axes_and_gather_the_others() {
    let each = step("each", "matrix: {lang: [en, de]}\ninputs: {u: upper}", "cp {{ inputs.u }}/upper.txt {{ out }}/o");
    let all = step("all", "inputs: {u: 'upper:upper.txt'}", "cat {{ inputs.u }} > {{ out }}/o");
    let one = step("one", "inputs: {u: 'step/upper[lang=de]:upper.txt'}", "cat {{ inputs.u }} > {{ out }}/o");
    let rig = upper(&format!("{each}{all}{one}"));
    rig.json(&["run", "each", "all", "one"], 0);
    assert_eq!(rig.read("out/each/lang=de/o"), "HALLO\n!\n");
    assert_eq!(rig.read("out/all/o"), "HELLO\n!\nHALLO\n!\n");
    assert_eq!(rig.read("out/one/o"), "HALLO\n!\n");
    assert!(!rig.path("out/upper").exists(), "only targets are exported");
}

#[test]
fn exclude_removes_cells_and_include_appends_them() {
    let matrix = "matrix: {a: [1, 2], b: [x, y], exclude: [{a: 2, b: y}], include: [{a: 9, b: z}]}";
    let rig = Rig::new(&step("m", matrix, "touch {{ out }}/o"));
    let ids: Vec<_> = rig.json(&["plan"], 0).tasks().iter().map(|task| task["id"].clone()).collect();
    assert_eq!(ids, ["step/m[a=1,b=x]", "step/m[a=1,b=y]", "step/m[a=2,b=x]", "step/m[a=9,b=z]"]);
}

#[test]
fn extends_merges_maps_replaces_lists_and_deletes_nulls() {
    let keys = "matrix: {n: [1, 2]}\nenv: {A: a, B: b, C: c}\ninputs: {f: ./files/f}";
    let rig = Rig::new(&step("base", keys, "echo $A $B ${C-unset} {{ matrix.n }} $(cat {{ inputs.f }}) > {{ out }}/o"));
    rig.write("recipes/files/f", "beside-base");
    rig.write(
        "images/deep/child.yml",
        "kind: step\nname: child\nextends: base\nmatrix: {n: [3]}\nenv: {B: x, C: null}\n",
    );
    assert_eq!(rig.json(&["run", "child"], 0).tasks().len(), 1);
    assert_eq!(rig.read("out/child/n=3/o"), "a x unset 3 beside-base\n");
}

#[test]
fn a_template_is_rendered_into_the_working_folder() {
    let keys = "params: {level: 3}\ntemplates: {conf/c.yaml: ./files/c.j2}";
    let rig = Rig::new(&step("t", keys, "cp conf/c.yaml {{ out }}/o"));
    rig.write("recipes/files/c.j2", "level: {{ params.level }}\n");
    rig.json(&["run"], 0);
    assert_eq!(rig.read("out/t/o"), "level: 3\n");
    rig.write("recipes/files/c.j2", "depth: {{ params.level }}\n");
    assert_eq!(rig.json(&["run"], 0).field("step/t", "reason"), "template conf/c.yaml changed");
}

#[test]
fn require_is_checked_again_on_a_cache_hit() {
    let recipe = |require: &str| {
        let keys = format!("parse: {{metrics: {{subgraphs: {{regex: 'subgraphs: (\\d+)'}}}}}}\nrequire: ['{require}']");
        step("c", &keys, "echo subgraphs: 2; touch {{ out }}/o") + &step("after", "inputs: {c: c}", "touch {{ out }}/o")
    };
    let rig = Rig::new(&recipe("subgraphs <= 2"));
    assert_eq!(rig.json(&["run"], 0).task("step/c")["metrics"]["subgraphs"]["value"], 2.0);
    rig.recipes(&recipe("subgraphs == 1"));
    let unmet = rig.json(&["run"], 3).says("subgraphs is 2");
    assert_eq!((unmet.status("step/c"), unmet.status("step/after")), ("cached".into(), "skipped".into()));
    rig.recipes(&recipe("subgrafs == 2"));
    rig.json(&["run"], 3).says("there is no metric subgrafs");
}

#[test]
fn a_failure_pattern_fails_a_script_that_exits_zero() {
    let rig = Rig::new(&step(
        "c",
        "parse: {fail_on: ['^FATAL']}",
        r"printf '\033[31mFATAL\033[0m no NPU\n' >&2; touch {{ out }}/o",
    ));
    for _ in 0..2 {
        assert!(rig.json(&["run"], 1).field("step/c", "error").contains("FATAL no NPU"));
    }
}

#[test]
fn a_failed_target_leaves_no_older_output() {
    let rig = Rig::new(&step("s", "", "echo good > {{ out }}/o"));
    rig.json(&["run"], 0);
    rig.recipes(&step("s", "", "echo half > {{ out }}/o; exit 7"));
    rig.json(&["run"], 1).says("exited with status 7");
    assert!(!rig.path("out/s/o").exists());
}

#[test]
fn recipes_saved_on_windows_give_the_same_result() {
    let rig = upper("");
    rig.json(&["run"], 0);
    rig.write("recipes/main.yaml", format!("\u{feff}{}", UPPER.replace('\n', "\r\n")));
    rig.write("boardrig.yaml", "\u{feff}format: 1\r\n");
    assert_eq!(rig.json(&["run"], 0).status("step/upper[lang=en]"), "cached");
}

#[test]
fn an_undeclared_output_that_links_to_an_input_fails_the_step() {
    let rig = Rig::new("{kind: step, name: s, inputs: {f: ./main.yaml}, run: 'ln -s {{ inputs.f }} {{ out }}/copy'}");
    rig.json(&["run"], 1).says("output copy is a link");
}
