//! Boards as they come out of the box: every check here runs on each of their shells, with no other program in reach.

use crate::adb::Phone;
use crate::commands::FAMILY;
use crate::servers::{Daemon, Options, Server};
use crate::support::{Rig, wait_until};
use crate::transfers::{awkward_files, echo, tree};
use crate::userland::Userland;
use crate::{board_with, noise, on_board, start_on_board};
use serde_json::json;
use std::fs;

/// The board `b`, which states no work folder.
enum Board {
    Dropbear(Server),
    Android(Phone),
}

impl Board {
    fn dropbear(userland: Userland) -> Board {
        let options = Options { daemon: Daemon::Dropbear, boot: userland.boot(), ..Options::default() };
        Board::Dropbear(Server::with(options))
    }

    /// A project with the board, whose recipe goes on with `more`. There `@DIR@` is a folder on the board.
    fn rig(&self, more: &str) -> Rig {
        let more = more.replace("@DIR@", &self.folder());
        match self {
            Board::Dropbear(server) => {
                let recipe = board_with(server, "user: lab, key: {file: @SERVER@/key}");
                Rig::new(&(recipe.replace("workdir: ~/work\n", "") + &more))
            }
            Board::Android(phone) => phone.rig(&(phone.board("b") + &more)),
        }
    }

    /// A folder that the board's account can write.
    fn folder(&self) -> String {
        match self {
            Board::Dropbear(server) => server.path("lab").display().to_string(),
            Board::Android(_) => "/data/local/tmp".to_owned(),
        }
    }

    /// toybox's `env` and `setsid` become the tool that they start, and keep their own command lines.
    fn runs(&self, command: &str) -> bool {
        let processes = match self {
            Board::Dropbear(server) => server.processes(),
            Board::Android(phone) => phone.processes(),
        };
        processes.iter().any(|(_, line)| line.trim_start_matches("env -i ").trim_start_matches("setsid ") == command)
    }

    /// How many of the processes of `FAMILY` there are.
    fn family(&self) -> usize {
        (601..=605).filter(|seconds| self.runs(&format!("sleep {seconds}"))).count()
    }
}

macro_rules! on_each_board {
    ($($check:ident),* $(,)?) => {
        on_each_board!(@ yocto, Board::dropbear(Userland::Yocto), $($check)*);
        on_each_board!(@ yocto_2016, Board::dropbear(Userland::Yocto2016), $($check)*);
        on_each_board!(@ toybox, Board::dropbear(Userland::Toybox), $($check)*);
        on_each_board!(@ adb, Board::Android(Phone::new()), $($check)*);
        on_each_board!(@ legacy_adb, Board::Android(Phone::legacy()), $($check)*);
    };
    (@ $name:ident, $board:expr, $($check:ident)*) => {
        mod $name {
            use super::*;
            $(#[test]
            fn $check() {
                super::$check(&$board);
            })*
        }
    };
}

on_each_board!(
    commands_give_their_status_and_their_bytes,
    all_that_a_command_started_is_killed_and_the_lease_passes_on,
    awkward_files_make_the_round_trip_and_a_changed_copy_is_replaced,
    a_step_fails_with_any_part_of_its_script,
    a_step_runs_again_when_a_program_behind_its_wrapper_changes,
    a_benchmark_is_measured_with_settings_and_sensors,
    the_board_passes_boards_check,
);

#[test]
fn the_stand_ins_lack_what_the_real_boards_lack() {
    let tries = [
        ("command", "command true"),
        ("setsid", "setsid true"),
        ("fractions", "sleep 0.01"),
        ("xargs-0", "xargs -0 true"),
        ("head-c", "head -c 1"),
        ("awk", "awk 1"),
        ("64-bits", "[ $((1 << 31)) = 2147483648 ]"),
        ("bash", "bash -c :"),
    ];
    let script: String =
        tries.map(|(name, line)| format!("if ({line}) </dev/null 2>/dev/null; then echo {name}; fi\n")).concat();
    for (userland, has) in [
        (Userland::Yocto, "command setsid fractions awk 64-bits"),
        // Its arithmetic is that of the processor, which here has 64 bits.
        (Userland::Yocto2016, "awk 64-bits"),
        (Userland::Toybox, "command setsid fractions xargs-0 head-c"),
    ] {
        let board = Board::dropbear(userland);
        assert_eq!(on_board(&board.rig(""), &script).exits(0).stdout.trim().replace('\n', " "), has, "{userland:?}");
    }
}

fn commands_give_their_status_and_their_bytes(board: &Board) {
    let rig = board.rig("");
    let outcome = on_board(&rig, "printf out; cat >&2 <<END\nerr\nEND\nexit 3").exits(3);
    assert_eq!(outcome.stdout, "out");
    assert!(outcome.stderr.ends_with("err\n"), "{}", outcome.stderr);
    let words = rig.run(&["boards", "shell", "b", "--", "printf", "[%s]", "a b'c", "$HOME", ""]).exits(0);
    assert_eq!(words.stdout, "[a b'c][$HOME][]");
    on_board(&rig, "kill -KILL $$; exit 0").exits(137);
    on_board(&rig, "kill -KILL $PPID").exits(4).says("ended before the command did");

    let input = noise(3 << 20, 1);
    fs::write(rig.outside("input"), &input).unwrap();
    let mut command = rig.command(&["boards", "shell", "b", "seq 300000 >&2; cat"]);
    let output = command.stdin(fs::File::open(rig.outside("input")).unwrap()).output().unwrap();
    assert!(output.status.success() && output.stderr.ends_with(b"\n300000\n"));
    assert!(output.stdout == input, "{} bytes came back", output.stdout.len());
}

fn all_that_a_command_started_is_killed_and_the_lease_passes_on(board: &Board) {
    let rig = board.rig("");
    // `env` starts a program just as `setsid` does, for the board that has none.
    let has_setsid = on_board(&rig, "type setsid").code == Some(0);
    let family = if has_setsid { FAMILY.to_owned() } else { FAMILY.replace("setsid", "env") };
    // With no session of its own, an orphan without an environment cannot be told from any other process.
    let family = if has_setsid { family } else { family.replace("(env -i sleep 604 &);", "env -i sleep 604 &") };

    let running = rig.start(&["boards", "shell", "b", "--no-lease", &family]);
    wait_until("all have started", || board.family() == 5);
    running.signal("INT");
    running.wait().exits(130);
    assert_eq!(board.family(), 0);

    let other = board.rig("");
    for ending in ["kill", "release"] {
        let holder = start_on_board(&rig, &family);
        wait_until("all have started", || board.family() == 5);
        let pid = format!("pid {}", holder.child.id());
        other.run(&["boards", "shell", "b", "--wait", "0s", "true"]).exits(4).says("is held by").says(&pid);
        if ending == "kill" {
            holder.signal("KILL");
        } else {
            other.run(&["boards", "release", "b"]).exits(0).says(&pid);
            holder.wait().exits(4).says("its lease ended");
        }
        assert_eq!(on_board(&other, "echo next").exits(0).stdout, "next\n");
        assert_eq!(board.family(), 0, "after a {ending}");
    }
}

fn awkward_files_make_the_round_trip_and_a_changed_copy_is_replaced(board: &Board) {
    let rig = board.rig(&echo(""));
    awkward_files(&rig);
    let round_trip = || {
        rig.json(&["run", "echo"], 0);
        assert_eq!(tree(&rig, "out/echo/data"), tree(&rig, "recipes/files/data"));
    };
    round_trip();
    let copy = format!("$(find {} -path '*/boardrig-inputs/*' -name empty)", board.folder());
    let stamp = || on_board(&rig, &format!("stat -c '%i %z' {copy}")).exits(0).stdout;
    let first = stamp();
    round_trip();
    assert_eq!(stamp(), first, "it was sent again");
    on_board(&rig, &format!("echo damage >{copy}")).exits(0);
    round_trip();
}

fn a_step_fails_with_any_part_of_its_script(board: &Board) {
    let long = format!("{}true", ": padding\n".repeat(15_000));
    let cases = [
        ("yes | head -n 1; echo a | cat & wait", None),
        ("sleep 600 & kill -KILL $!; wait", None),
        ("(exit 3) & wait $! || [ $? = 3 ]", None),
        ("(sleep 1; :) &", None),
        ("sh -c '(sleep 1; :) &'", None),
        (&long, None),
        ("(exit 3) | cat", Some("exited with status 3")),
        ("(exit 4) & true & wait", Some("exited with status 4")),
        ("trap 'echo bye' EXIT; (exit 5) &", Some("exited with status 5")),
        ("sh -c 'tail -f /dev/null &'", Some("a background process (tail) was still running")),
        ("sh -c 'env -i tail -n 1 -f /dev/null &'", Some("a background process (tail) was still running")),
        (
            "apart=setsid; type setsid || apart=env; ($apart tail -f /dev/null >{{ out }}/log &); sleep 1",
            Some("was still running"),
        ),
    ];
    let mut steps = String::new();
    for (at, (script, _)) in cases.iter().enumerate() {
        let run = json!(format!("touch {{{{ out }}}}/done\n{script}"));
        steps += &format!("---\nkind: step\nname: s{at}\nboard: b\noutputs: [done]\nrun: {run}\n");
    }
    let rig = board.rig(&steps);
    let run = rig.json(&["run"], 1);
    for (at, (script, error)) in cases.iter().enumerate() {
        let task = run.task(&format!("step/s{at}"));
        assert_eq!(task["status"], if error.is_some() { "failed" } else { "built" }, "{script:.60}: {task}");
        assert!(task["error"].to_string().contains(error.unwrap_or("null")), "{script:.60}: {task}");
    }
    assert!(!board.runs("tail -f /dev/null"));
    // With neither a tag nor a session of its own, a process may be someone else's, and is left alone.
    let has_setsid = on_board(&rig, "type setsid").code == Some(0);
    assert_eq!(board.runs("tail -n 1 -f /dev/null"), !has_setsid);
}

#[test]
fn without_setsid_a_leftover_fails_its_own_step_although_process_ids_start_again() {
    let boot = Userland::Yocto2016.boot();
    let server = Server::with(Options { daemon: Daemon::Dropbear, boot, own_process_ids: true, ..Options::default() });
    let go_on_from = |id: u32| format!("echo {id} >/proc/sys/kernel/ns_last_pid");
    let leave = "sh -c 'env -i tail -f /dev/null &'";
    let step = |name: &str, script: &str| {
        format!("---\nkind: step\nname: {name}\nboard: b\noutputs: [o]\nrun: |\n  touch {{{{ out }}}}/o\n  {script}\n")
    };
    let board = board_with(&server, "user: root, key: {file: @SERVER@/key}").replace("workdir: ~/work\n", "");

    // Whichever comes first leaves a process with an id above those of the other.
    let once = format!("if mkdir /var/tmp/first; then {}; {leave}; {}; fi", go_on_from(30_000), go_on_from(20_000));
    let run = Rig::new(&[board.clone(), step("a", &once), step("b", &once)].concat()).json(&["run"], 1);
    let mut statuses = ["step/a", "step/b"].map(|id| run.task(id)["status"].as_str().unwrap().to_owned());
    statuses.sort();
    assert_eq!(statuses, ["built", "failed"]);

    for (id, environment) in [(10_000, ""), (300, "A=1")] {
        let script = format!("{}; sh -c 'env -i {environment} tail -f /dev/null &'", go_on_from(id));
        Rig::new(&[board.clone(), step("lower", &script)].concat()).run(&["run"]).exits(1).says("process (tail)");
    }
}

fn a_step_runs_again_when_a_program_behind_its_wrapper_changes(board: &Board) {
    let rig = board.rig("---\nkind: step\nname: s\nboard: b\noutputs: [o]\nrun: '@DIR@/wrapper >{{ out }}/o'\n");
    let folder = board.folder();
    let install = |name: &str, line: &str| {
        on_board(&rig, &format!("cd {folder}; printf '#!/bin/sh\\n%s\\n' '{line}' >{name}; chmod +x {name}")).exits(0);
    };
    install("wrapper", &format!("{folder}/tool"));
    install("tool", "echo one");
    assert_eq!(rig.json(&["run"], 0).status("step/s"), "built");
    assert_eq!(rig.json(&["run"], 0).status("step/s"), "cached");
    install("tool", "echo two");
    rig.json(&["run"], 0);
    assert_eq!(rig.read("out/s/o"), "two\n");
}

const MEASURING: &str = "type: sbc
---
kind: board-type
name: sbc
sysfs: @DIR@/sys
settings: {@DIR@/gov*: performance}
sensors: {rail: {run: echo 1500, unit: mW}}
probes: {runtime: echo 1.2}
sample_every: 50ms
devices: [/dev/null]
setup: touch @DIR@/up
teardown: rm @DIR@/up
---
kind: benchmark
name: work
boards: [b]
inputs: {tool: ./files/tool.sh}
needs: {runtime: '1.2'}
thermal: {start_below: 55C, limit: 85C}
setup: sleep 600 &
teardown: touch @DIR@/torn
run: sh {{ inputs.tool }} @DIR@ | cat
parse: {metrics: {latency_ms: {regex: 'took ([0-9.]+) ms'}}}
invocations: 3
";

fn a_benchmark_is_measured_with_settings_and_sensors(board: &Board) {
    let rig = board.rig(MEASURING);
    let folder = board.folder();
    let zone = "sys/class/thermal/thermal_zone0";
    on_board(&rig, &format!("cd {folder}; mkdir -p {zone}; echo 47000 >{zone}/temp; echo ondemand >governor")).exits(0);
    let tool = "set -e; test -e $1/up; grep -q performance $1/governor; usleep 400000; echo took 7 ms";
    rig.write("recipes/files/tool.sh", tool);
    rig.json(&["run"], 0);
    let export = rig.run(&["results", "export", "--last", "1", "--format", "json"]).exits(0).json();
    let cell = &export["runs"][0]["measurements"][0];
    assert_eq!((&cell["status"], &cell["metrics"]["latency_ms"]["value"]), (&json!("measured"), &json!(7.0)));
    assert_eq!(cell["facts"]["arch"], std::env::consts::ARCH);
    let mut levels = Vec::new();
    for quantity in ["power", "temperature"] {
        let all = cell["telemetry"].as_array().unwrap();
        let series = all.iter().find(|series| series["quantity"] == quantity).expect(quantity);
        let points = series["points"].as_array().unwrap();
        assert!(points.len() > 4 && points.iter().all(|point| point[1] == points[0][1]), "{series}");
        levels.push(points[0][1].as_f64().unwrap());
    }
    assert_eq!(levels, [1.5, 47.0]);
    let after = on_board(&rig, &format!("cd {folder}; cat governor; ls torn; test ! -e up")).exits(0);
    assert_eq!(after.stdout, "ondemand\ntorn\n");
    assert!(!board.runs("sleep 600") && !board.runs("sleep 2000000000"));
}

fn the_board_passes_boards_check(board: &Board) {
    let rig = board.rig(
        "type: t\n---\n{kind: board-type, name: t, backends: [n], settings: {'@DIR@/governor': performance}, fixed_clocks: true}
---\n{kind: backend, name: n, precisions: [int8], check: {run: echo found}}",
    );
    on_board(&rig, &format!("echo ondemand >{}/governor", board.folder())).exits(0);
    let checks = rig.json(&["boards", "check", "b", "--no-inference"], 0);
    checks.says("ondemand → performance and back").says("arrived intact").says(r#""seen": "found""#);
}
