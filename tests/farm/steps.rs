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

#[test]
fn a_cached_step_holds_only_while_the_board_gives_the_same_answers() {
    let step = "---\nkind: step\nname: s\nboard: sbc\nrun: (cat @TMP@/runtime; @TMP@/tool) >{{ out }}/o\n";
    let rig = Rig::new(&(boards("probes: {runtime: cat @TMP@/runtime}", &["one"]) + step));
    for (runtime, tool, reason) in [
        ("8", "a", "not built before"),
        ("8", "a", ""),
        ("10", "a", "probe runtime changed"),
        ("10", "b", "tool changed"),
    ] {
        put(&rig, "runtime", runtime);
        rig.sh(&format!("printf '#!/bin/sh\\nprintf {tool}' >../tool; chmod +x ../tool"));
        let run = rig.json(&["run"], 0);
        assert!(
            run.field("step/s", "reason").ends_with(reason) && (run.status("step/s") == "cached") == reason.is_empty()
        );
        assert_eq!(
            (rig.read("out/s/o"), &run.task("step/s")["flags"]),
            (format!("{runtime}{tool}"), &serde_json::json!([]))
        );
    }
    assert_eq!(rig.json(&["plan"], 0).field("step/s", "reason"), "if board sbc has changed");
    rig.recipes(&format!("kind: board-type\nname: sbc\n{step}"));
    let task = rig.json(&["run"], 0).task("step/s");
    assert_eq!((&task["status"], &task["flags"][0]), (&"cached".into(), &"unpinned".into()));
}

#[test]
fn a_board_without_probes_gives_an_unpinned_result_whose_private_files_stay_so() {
    let rig = step("run: echo a >{{ out }}/open; umask 077; echo b >{{ out }}/key");
    assert_eq!(rig.json(&["run"], 0).task("step/s")["flags"][0], "unpinned");
    assert_eq!(rig.sh("stat -c %a out/s/open out/s/key"), "644\n600");
}

#[test]
fn nothing_fails_unseen_in_a_pipe_or_a_job_on_a_board() {
    for (script, said) in [
        ("(echo took 1 ms; exit 3) | cat", "exited with status 3"),
        ("echo took 1 ms; (exit 4) & wait", "a background job exited with status 4"),
        ("echo took 1 ms; sh -c 'tail -f /dev/null &'", "a background process (tail) was still running"),
    ] {
        step(&format!("run: {script}")).json(&["run"], 1).says(said);
        rig("", &format!("run: {script}\n{TOOK}")).json(&["run"], 1).says(said);
    }
    rig("", "setup: false | cat\nrun: 'true'").json(&["run"], 1).says("setup");
    rig("", &format!("setup: tail -f /dev/null | cat &\nrun: yes took 1 ms | head -n 1\n{TOOK}")).json(&["run"], 0);
}

#[test]
fn a_daemon_fails_a_step_only_if_it_works_on_the_outputs() {
    for writer in ["timeout 60 tail -f /dev/null >{{ out }}/o", "env -i setsid tail -F {{ out }}/o"] {
        step(&format!("run: touch {{{{ out }}}}/o; ({writer} &); sleep 1")).json(&["run"], 1).says("was still running");
    }
    step("run: touch {{ out }}/o; (setsid tail -f /dev/null &); sleep 1").json(&["run"], 0);
}

#[test]
fn a_step_follows_the_programs_behind_wrappers_and_input_scripts() {
    for run in ["$TOOLS/wrapper", "sh {{ inputs.script }}"] {
        let rig =
            step(&format!("env: {{TOOLS: @TMP@}}\ninputs: {{script: ./files/build}}\nrun: {run} >{{{{ out }}}}/o"));
        rig.sh(r#"mkdir recipes/files; printf '#!/bin/sh\n%s\n' "$(dirname $PWD)/tool" | tee recipes/files/build >../wrapper"#);
        for version in ["1", "2"] {
            rig.sh(&format!("echo 'echo {version}' >../tool; chmod +x ../tool ../wrapper"));
            rig.json(&["run"], 0);
            assert_eq!(rig.read("out/s/o").trim(), version, "{run}");
        }
    }
}

#[test]
fn a_step_follows_a_program_with_a_blank_in_its_path() {
    let rig = step("env: {TOOL: @TMP@/my tool}\nrun: |\n  \"$TOOL\" >{{ out }}/o");
    for version in ["1", "2"] {
        rig.sh(&format!("echo 'echo {version}' >'../my tool'; chmod +x '../my tool'"));
        rig.json(&["run"], 0);
        assert_eq!(rig.read("out/s/o").trim(), version);
    }
}

#[test]
fn a_step_cannot_write_through_a_link_and_is_unpinned_by_one() {
    let maker = "---\nkind: step\nname: maker\ntoolchain: ln\nrun: ln -s @TMP@/mine {{ out }}/link\n---\nkind: toolchain\nname: ln\nhost: {tools: [ln]}";
    let script = "cp {{ inputs.made }}/link {{ out }}/o; echo ruined >{{ inputs.made }}/link";
    let rig = step(&format!("inputs: {{made: maker}}\nrun: {script}\n{maker}"));
    rig.recipes(&rig.read("recipes/main.yaml").replacen("name: sbc\n", "name: sbc\nprobes: {runtime: echo 1}\n", 1));
    rig.sh("mkdir ../mine");
    rig.json(&["run", "s"], 1).says("made/link is a link to a folder");
    rig.sh("rmdir ../mine; echo mine >../mine");
    assert_eq!(rig.json(&["run", "s"], 0).task("step/s")["flags"], serde_json::json!(["unpinned"]));
    assert_eq!(rig.sh("cat out/s/o ../mine"), "mine\nmine");
}
