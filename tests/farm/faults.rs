//! Boards behind real SSH servers, which hang, restart and fill up.

use crate::lab::{Board, project};
use crate::servers::{BOTH, BusyBox, Daemon, Options, Port, Server};
use crate::support::{wait_for_file, wait_until};
use crate::*;
use serde_json::json;

/// The first invocation anywhere hangs, having said where it is.
fn hangs_once() -> String {
    let run = "run: |\n  if mkdir @TMP@/first 2>/dev/null; then echo half way; seq 999; cp /mnt/name @TMP@/hung; sleep 600; fi\n  echo took 5 ms";
    format!("{run}\n{TOOK}\ninvocations: 3")
}

fn unreachable(name: &str, port: &Port) -> String {
    format!(
        "---\nkind: board\nname: {name}\nssh: {{host: 127.0.0.1, port: {}, user: root, password: {{env: HOME}}}}\n",
        port.number
    )
}

#[test]
fn good_empty_and_unreachable_are_three_statuses_in_json_and_junit() {
    let (board, port) = (Board::new("x", Daemon::OpenSsh), Port::reserve());
    let cell = |name: &str, board: &str, run: &str| {
        format!("---\nkind: benchmark\nname: {name}\nboards: [{board}]\nrun: {run}\n{TOOK}\n")
    };
    let recipes = [
        lab::BOARD_TYPE,
        &board.recipe(""),
        &unreachable("gone", &port),
        &cell("good", "x", "echo took 5 ms"),
        &cell("empty", "x", "'true'"),
        &cell("far", "gone", "echo took 5 ms"),
    ];
    let rig = Rig::new(&recipes.concat());
    let run = rig.json(&["run"], 1);
    let ids = ["benchmark/good[board=x]", "benchmark/empty[board=x]", "benchmark/far[board=gone]"];
    assert_eq!(ids.map(|id| run.status(id)), ["measured", "failed", "lab-error"]);
    assert_eq!(stored(&rig, ids[0])["metrics"]["latency_ms"]["value"], 5.0);
    let junit = report(&rig, ".xml");
    let junit = roxmltree::Document::parse(&junit).unwrap();
    let cases = junit.descendants().filter(|node| node.has_tag_name("testcase"));
    let mut verdicts: Vec<_> = cases
        .map(|case| case.children().map(|child| child.tag_name().name()).find(|tag| ["failure", "error"].contains(tag)))
        .collect();
    verdicts.sort();
    assert_eq!(verdicts, [None, Some("error"), Some("failure")]);
    rig.json(&["run", "good", "far"], 4);
}

#[test]
fn the_whole_protocol_works_on_a_board_with_only_busybox() {
    let board = BusyBox::start("");
    board.inside("mkdir -p /s/class/thermal/thermal_zone0 /g/ondemand; echo 47000 >/s/class/thermal/thermal_zone0/temp; echo ondemand >/g/governor; echo 63 >/g/ondemand/up");
    let board_type = "kind: board-type\nname: sbc\nsysfs: /s\nsettings: {/g/gov*: performance}\nprobes: {runtime: echo 1.2}\nsample_every: 50ms\n\
        devices: [/dev/null]\nsetup: touch /up\nteardown: rm /up\n---\n";
    let lines = format!(
        "inputs: {{tool: ./files/tool.sh}}\nrun: sh {{{{ inputs.tool }}}}\n{TOOK}\nwarmup: 1\ninvocations: 3\nneeds: {{runtime: '1.2'}}\n\
         thermal: {{start_below: 55C, limit: 85C}}\nsetup: sleep 600 &\nteardown: touch /torn\n\
         ---\nkind: step\nname: s\nboard: sbc\ninputs: {{tool: ./files/tool.sh}}\nrun: cp {{{{ inputs.tool }}}} {{{{ out }}}}/o\noutputs: [o]"
    );
    let rig = Rig::new(&format!("{board_type}{}type: sbc\n{}", board.board("one", "/var/tmp/w"), benchmark(&lines)));
    rig.write("recipes/files/tool.sh", "set -e; test -e /up; grep -q performance /g/governor; echo 95 >/g/ondemand/up; sleep 0.5; printf 'took %s ms\\n' 800 7");
    assert_eq!(rig.json(&["run"], 0).status("step/s"), "built");
    let cell = stored(&rig, CELL);
    assert_eq!([&cell["metrics"]["latency_ms"]["value"], &cell["metrics"]["cold_start_ms"]["value"]], [7.0, 800.0]);
    let temperatures = cell["telemetry"][0]["points"].as_array().unwrap();
    assert!(temperatures.len() > 4 && temperatures.iter().all(|point| point[1] == 47.0), "{temperatures:?}");
    assert_eq!(
        board.inside("cat /g/governor /g/ondemand/up; ls /torn; test ! -e /up; ps | grep -c 'sleep [6]00' || :"),
        "ondemand\n63\n/torn\n0"
    );
}

#[test]
fn login_noise_changes_no_fact_and_no_metric() {
    for daemon in BOTH {
        let [quiet, noisy] = ["", "printf 'took 1 ms'; printf 'took 2 ms' >&2"].map(|login| {
            let server = Server::with(Options { daemon, login: login.to_owned(), ..Options::default() });
            let board = format!(
                "kind: board-type\nname: sbc\nprobes: {{runtime: echo 1.2}}\n---\n{}type: sbc\n",
                server.board("x")
            );
            let rig = Rig::new(&(board + &benchmark(&format!("run: echo took 5 ms\n{TOOK}"))));
            rig.json(&["run"], 0);
            let cell = stored(&rig, CELL);
            (cell["facts"].clone(), cell["metrics"]["latency_ms"]["invocations"][0]["samples"].clone())
        });
        assert_eq!(quiet.1, json!([5.0]));
        assert_eq!(quiet, noisy);
    }
}

#[test]
fn a_board_that_goes_silent_is_lost_with_its_log_kept_while_others_continue() {
    let (x, y) = (Board::new("x", Daemon::Dropbear), Board::new("y", Daemon::OpenSsh));
    let other = format!(
        "---\nkind: benchmark\nname: other\nboards: [y]\nrun: until [ -e @TMP@/cut ]; do sleep 0.1; done; echo took 5 ms\n{TOOK}"
    );
    let rig = project(&[x.recipe("boot_timeout: 1ms"), y.recipe("")], &format!("{}\n{other}", hangs_once()));
    rig.recipes(&rig.read("recipes/main.yaml").replace("boards: [sbc]", "boards: [x]"));
    let run = rig.start(&["run", "--json"]);
    wait_until("the output has arrived", || rig.run(&["logs", "b[board=x]"]).stdout.contains("half way"));
    x.cable.freeze();
    put(&rig, "cut", "");
    wait_until("the board is lost", || run.stderr().contains("board x was lost"));
    x.server().stop();
    x.cable.thaw();
    let run = run.wait().exits(4);
    assert_eq!([run.status("benchmark/b[board=x]"), run.status("benchmark/other[board=y]")], ["lab-error", "measured"]);
    assert_says(&run.task("benchmark/b[board=x]")["error"], "board x was lost: it was silent");
    rig.run(&["logs", "b[board=x]"]).says("half way");
}

#[test]
fn a_dead_board_is_power_cycled_and_measured_afresh() {
    for daemon in BOTH {
        let x = Board::new("x", daemon);
        let rig = project(&[x.recipe(&x.power())], &hangs_once());
        let run = rig.start(&["run", "--json"]);
        wait_for_file(&rig.outside("hung"));
        x.server().stop();
        assert_eq!(run.wait().exits(0).task(CELL)["metrics"]["latency_ms"]["n"], 3);
        assert_eq!(words(&rig, "power"), ["x-off", "x-on"]);
        assert_says(&stored(&rig, CELL)["notes"], "the board has rebooted since");
        x.assert_clean();
    }
}

#[test]
fn the_work_of_a_lost_board_moves_to_a_sibling() {
    let (x, y) = (Board::new("x", Daemon::OpenSsh), Board::new("y", Daemon::Dropbear));
    let rig = project(&[x.recipe("boot_timeout: 1s"), y.recipe("")], &hangs_once());
    let run = rig.start(&["run", "--json"]);
    wait_for_file(&rig.outside("hung"));
    x.server().stop();
    assert_eq!(run.wait().exits(0).says("board x may still have this run's settings").field(CELL, "board"), "y");
    assert_says(&stored(&rig, CELL)["notes"], "board x was lost");

    // The next run that could use the board goes back to it, even if it has no work for it.
    x.server().start();
    rig.recipes(&format!(
        "{}{}{}{}",
        lab::BOARD_TYPE,
        y.recipe("").replace("name: y", "name: a"),
        x.recipe(""),
        benchmark("run: 'true'")
    ));
    assert_eq!(rig.json(&["run"], 0).field(CELL, "board"), "a");
    x.assert_clean();
}

#[test]
fn a_broken_connection_needs_no_power_cycle() {
    let x = Board::new("x", Daemon::Dropbear);
    let rig = project(&[x.recipe(&x.power())], &hangs_once());
    let run = rig.start(&["run"]);
    wait_for_file(&rig.outside("hung"));
    x.cable.cut();
    run.wait().exits(0);
    assert_eq!(get(&rig, "power"), "");
    x.assert_clean();
}

#[test]
fn a_board_that_refuses_the_login_is_not_power_cycled() {
    let x = Board::new("x", Daemon::OpenSsh);
    let rig = project(&[x.recipe(&x.power())], "run: 'true'");
    rig.json(&["run"], 0);
    x.server().change_host_key();
    rig.json(&["run"], 4).says("host key");
    assert_eq!(get(&rig, "power"), "");
}

/// Reboots the board whenever a script on it asks for that, until the run ends.
fn run_with_reboots(rig: &Rig, board: &Board) -> support::Outcome {
    let mut run = rig.start(&["run", "--json"]);
    wait_until("the run ends", || {
        if fs::remove_file(rig.outside("crash")).is_ok() {
            board.reboot();
        }
        run.child.try_wait().unwrap().is_some()
    });
    run.wait()
}

#[test]
fn a_cell_that_always_crashes_the_board_is_given_up_alone() {
    let x = Board::new("x", Daemon::Dropbear);
    let run = "run: if [ {{ matrix.n }} = 2 ]; then echo >>@TMP@/crashes x; touch @TMP@/crash; sleep 600; fi";
    let rig = project(&[x.recipe("")], &format!("matrix: {{n: [1, 2, 3]}}\n{run}\ninvocations: 2"));
    let run = run_with_reboots(&rig, &x).exits(4).says("tried 3 times");
    assert_eq!(
        [1, 2, 3].map(|n| run.status(&format!("benchmark/b[board=sbc,n={n}]"))),
        ["measured", "lab-error", "measured"]
    );
    assert_eq!(words(&rig, "crashes").len(), 3);
    x.assert_clean();
}

#[test]
fn a_board_that_fails_again_and_again_is_taken_out() {
    let (x, y) = (Board::new("x", Daemon::Dropbear), Board::new("y", Daemon::Dropbear));
    let run = "run: |\n  if [ $(cat /mnt/name) = x ]; then echo >>@TMP@/crashes x; touch @TMP@/crash; sleep 600; fi\n  \
        until [ $(wc -l <@TMP@/crashes) -ge 3 ]; do sleep 0.1; done";
    let rig =
        project(&[x.recipe(""), y.recipe("")], &format!("matrix: {{n: [1, 2, 3, 4, 5, 6]}}\n{run}\ninvocations: 1"));
    put(&rig, "crashes", "");
    let run = run_with_reboots(&rig, &x).exits(0).says("board x was lost 3 times in a row");
    assert!(run.tasks().iter().all(|task| task["board"] == "y"));
    assert_eq!(words(&rig, "crashes").len(), 3);
    x.assert_clean();
}

#[test]
fn a_script_that_fails_on_a_full_disk_is_not_to_blame() {
    let x = Board::with_small_disk("x", Daemon::OpenSsh);
    let rig = project(
        &[x.recipe("")],
        "run: touch @TMP@/began; until [ -e @TMP@/full ]; do sleep 0.05; done; head -c 99999 /dev/zero >result",
    );
    let run = rig.start(&["run", "--json"]);
    wait_for_file(&rig.outside("began"));
    x.fill_disk();
    put(&rig, "full", "");
    assert_eq!(run.wait().exits(4).says("is full").status(CELL), "lab-error");
    x.assert_clean();
}

#[test]
fn a_step_whose_board_is_lost_runs_again() {
    let x = Board::new("x", Daemon::Dropbear);
    let step = "---\nkind: step\nname: s\nboard: sbc\noutputs: [o]\n\
        run: echo line >>{{ out }}/o; if mkdir @TMP@/first; then touch @TMP@/crash; sleep 600; fi";
    let rig = Rig::new(&format!("{}{}{step}", lab::BOARD_TYPE, x.recipe("")));
    let task = run_with_reboots(&rig, &x).exits(0).task("step/s");
    assert_eq!(rig.read(task["outputs"]["o"]["path"].as_str().unwrap()), "line\n");
}
