//! `init`, `show`, `logs`, `doctor`, and what all commands share.

use crate::step;
use crate::support::Rig;

#[test]
fn a_new_project_runs_as_it_is() {
    let rig = Rig::empty();
    rig.run(&["check"]).exits(2).says("boardrig init");
    rig.run(&["init", "my lab"]).exits(0);
    rig.run(&["-C", "my lab/recipes", "check"]).exits(0);
    let first = rig.run(&["-C", "my lab", "run"]).exits(0).says("wall_ms");
    let report = first.stdout.lines().last().unwrap().strip_prefix("Report: ").unwrap().split(" (").next().unwrap();
    assert!(rig.read(report).contains("<svg"));
    let second = rig.json(&["-C", "my lab", "run", "nightly"], 0);
    assert!(second.tasks().iter().all(|task| task["status"] == "cached" || task["status"] == "measured"));
}

#[test]
fn init_overwrites_nothing() {
    let rig = Rig::empty();
    rig.write(".gitignore", "mine");
    rig.write("boards/farm.yaml", "# mine\n");
    rig.run(&["init"]).exits(0).says("kept your boards/farm.yaml");
    assert_eq!([rig.read(".gitignore"), rig.read("boards/farm.yaml")], ["mine\n/out/\n/.boardrig/\n", "# mine\n"]);
    rig.run(&["init"]).exits(2).says("a project already");
    assert_eq!(rig.json(&["init", "--ci", "gitlab"], 0).json()["written"], serde_json::json!([".gitlab-ci.yml"]));
}

#[test]
fn show_prints_the_expanded_recipe_and_its_scripts() {
    let child = "---\nkind: step\nname: child\nextends: base\nparams: {version: 1.10}\n";
    let rig = Rig::new(
        &(step("base", "matrix: {n: [1, 2]}\nparams: {who: a b}", "echo {{ params.who }} {{ matrix.n }}") + child),
    );
    let shown = rig.json(&["show", "child[n=2]"], 0).json();
    assert_eq!(shown["recipe"]["params"], serde_json::json!({"who": "a b", "version": "1.10"}));
    assert_eq!(shown["tasks"].as_array().unwrap().len(), 1);
    assert_eq!(shown["tasks"][0]["run"], "echo 'a b' '2'\n");
    rig.run(&["show", "child"]).exits(0).says("step/child[n=1]");
    rig.run(&["show"]).exits(0).says("step/base").says("board/local");
    rig.run(&["show", "chlid"]).exits(2).says("`child`");
}

#[test]
fn logs_outlive_a_cache_hit() {
    let rig = Rig::new(&step("s", "matrix: {n: [1, 2]}", "echo out {{ matrix.n }}; echo err >&2; touch {{ out }}/o"));
    rig.run(&["logs", "s"]).exits(2).says("no log");
    rig.json(&["run"], 0);
    rig.json(&["run"], 0);
    assert_eq!(rig.run(&["logs", "step/s[n=2]"]).exits(0).stdout, "out 2\nerr\n");
    assert_eq!(rig.json(&["logs", "s"], 0).json()["logs"][0]["text"], "out 1\nerr\n");
}

#[test]
fn doctor_fails_only_for_what_the_project_needs() {
    let mut rig = Rig::new("");
    rig.set_env("DOCKER_HOST", format!("unix://{}", rig.outside("none.sock").display()));
    rig.run(&["doctor"]).exits(0).says("unused   containers");
    rig.recipes("kind: toolchain\nname: t\ncontainer: {image: 'sdk:1'}\n");
    rig.run(&["doctor"]).exits(4).says("missing  containers");
    rig.recipes("kind: toolchain\nname: t\nhost: {tools: [no-such-compiler]}\n");
    rig.run(&["doctor"]).exits(4).says("`no-such-compiler` is not on PATH");
}

#[test]
fn without_a_terminal_progress_is_plain_lines_on_stderr() {
    let run = Rig::new(&step("s", "", "touch {{ out }}/o")).run(&["run"]).exits(0);
    assert!(run.stderr.contains("building step/s: not built before\n") && !run.stdout.contains("building"));
    assert!(run.stdout.starts_with("out/s/o\n"));
    assert!(!format!("{}{}", run.stdout, run.stderr).contains(['\x1b', '\r']));
}

#[test]
fn bash_accepts_the_completions() {
    let rig = Rig::empty();
    let script = rig.run(&["completions", "bash"]).exits(0).stdout;
    let complete =
        "COMP_WORDS=(boardrig run --fail); COMP_CWORD=2; _boardrig boardrig --fail run; echo ${COMPREPLY[@]}";
    rig.write("try.bash", format!("{script}\n{complete}\n"));
    assert_eq!(std::process::Command::new("bash").arg(rig.path("try.bash")).output().unwrap().stdout, b"--fail-fast\n");
}
