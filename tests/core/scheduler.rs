//! Parallel work, failures, interruptions, and runs that share a project.

use crate::support::{Rig, is_alive, wait_for_file, wait_until};
use crate::{PAUSE, step};
use std::fs;

/// Fails if another cell is running at the same time.
const ALONE: &str = "mkdir @TMP@/busy; sleep 0.2; rmdir @TMP@/busy; touch {{ out }}/o";

#[test]
fn independent_steps_run_at_the_same_time() {
    let meet = "touch @TMP@/here{{ matrix.n }}; until [ $(ls @TMP@/here* | wc -l) = 3 ]; do sleep 0.02; done; touch {{ out }}/o";
    Rig::new(&step("meet", "matrix: {n: [1, 2, 3]}\ntimeout: 2m", meet)).json(&["run", "--jobs", "3"], 0);
}

#[test]
fn jobs_and_cpus_bound_what_runs_at_once() {
    Rig::new(&step("s", "matrix: {n: [1, 2, 3]}", ALONE)).json(&["run", "--jobs", "1"], 0);
    Rig::new(&step("s", "matrix: {n: [1, 2, 3]}\nresources: {cpus: 2}", ALONE)).json(&["run", "--jobs", "3"], 0);
}

#[test]
fn no_more_starts_than_the_memory_holds() {
    let needing =
        |bytes: u64| Rig::new(&step("s", &format!("matrix: {{n: [1, 2, 3]}}\nresources: {{memory: {bytes}B}}"), ALONE));
    let memory = Rig::empty().json(&["doctor"], 0).json()["memory_bytes"].as_u64().unwrap();
    needing(memory / 10 * 6).json(&["run", "--jobs", "3"], 0);
    needing(memory * 2).json(&["run"], 1).says("of memory, and this machine has");
}

#[test]
fn a_failure_skips_only_what_depends_on_it() {
    let recipes = [
        step("bad", "", "echo the cause >&2; exit 3"),
        step("child", "inputs: {b: bad}", "touch {{ out }}/o"),
        step("grandchild", "inputs: {c: child}", "touch {{ out }}/o"),
        step("other", "", "touch {{ out }}/o"),
    ];
    let rig = Rig::new(&recipes.concat());
    let run = rig.json(&["run", "--jobs", "1"], 1);
    let statuses = ["bad", "child", "grandchild", "other"].map(|name| run.status(&format!("step/{name}")));
    assert_eq!(statuses, ["failed", "skipped", "skipped", "built"]);
    assert!(run.field("step/grandchild", "error").contains("step/bad"));
    assert!(run.stderr.contains("the cause"));
    assert_eq!(rig.run(&["logs", "bad"]).exits(0).stdout, "the cause\n");
}

#[test]
fn fail_fast_cancels_the_rest() {
    let rig = Rig::new(
        &(step("bad", "", "until [ -e @TMP@/started ]; do sleep 0.02; done; false") + &step("slow", "", PAUSE)),
    );
    assert_eq!(rig.json(&["run", "--fail-fast", "--jobs", "2"], 1).status("step/slow"), "cancelled");
}

fn interruptible() -> Rig {
    let script = format!(
        "trap '' INT TERM; echo half > {{{{ out }}}}/o; setsid sleep 600 & echo $! > @TMP@/pid\n{PAUSE}\nkill -9 $!; echo whole > {{{{ out }}}}/o"
    );
    Rig::new(&(step("quick", "", "touch {{ out }}/o") + &step("slow", "inputs: {q: quick}", &script)))
}

fn assert_only_the_finished_step_was_kept(rig: &Rig) {
    assert!(!rig.path("out/slow/o").exists());
    fs::write(rig.outside("go"), "").unwrap();
    let rerun = rig.json(&["run"], 0);
    assert_eq!([rerun.status("step/quick"), rerun.status("step/slow")], ["cached", "built"]);
    assert_eq!(rig.read("out/slow/o"), "whole\n");
    assert_eq!(rig.path(".boardrig/tmp").read_dir().unwrap().count(), 0);
}

#[test]
fn an_interruption_stops_every_child_and_keeps_what_had_finished() {
    for signal in ["INT", "TERM", "HUP"] {
        let rig = interruptible();
        let running = rig.start(&["run", "--json"]);
        wait_for_file(&rig.outside("started"));
        running.signal(signal);
        let run = running.wait().exits(130);
        assert_eq!([run.status("step/quick"), run.status("step/slow")], ["built", "cancelled"]);
        wait_until("the daemon has gone", || !is_alive(&rig.outside("pid")));
        assert_only_the_finished_step_was_kept(&rig);
    }
}

#[test]
fn a_killed_run_leaves_nothing_half_done() {
    let rig = interruptible();
    let running = rig.start(&["run"]);
    wait_for_file(&rig.outside("started"));
    running.signal("KILL");
    running.wait();
    assert_only_the_finished_step_was_kept(&rig);
}

#[test]
fn runs_that_share_a_project_build_each_step_once() {
    let script = "echo {{ matrix.n }} >> @TMP@/count; sleep 0.02; echo {{ matrix.n }} > {{ out }}/o";
    let each = step("each", &format!("matrix: {{n: {:?}}}", Vec::from_iter(0..20)), script);
    let rig = Rig::new(&(each + &step("all", "inputs: {e: 'each:o'}", "cat {{ inputs.e }} > {{ out }}/o")));
    let runs: Vec<_> = (0..4).map(|_| rig.start(&["run", "--json"])).collect();
    let outcomes: Vec<_> = runs.into_iter().map(|run| run.wait().exits(0)).collect();
    let built = outcomes.iter().flat_map(|run| run.tasks()).filter(|task| task["status"] == "built").count();
    assert_eq!((built, fs::read_to_string(rig.outside("count")).unwrap().lines().count()), (21, 20));
    assert_eq!(rig.read("out/all/o"), (0..20).map(|n| format!("{n}\n")).collect::<String>());
}

#[test]
#[ignore = "slow"]
fn kills_at_seeded_moments_never_corrupt_the_store() {
    let mut random = fastrand::Rng::with_seed(7);
    let each = |round: u32| {
        let keys = format!("matrix: {{n: {:?}}}\nparams: {{round: {round}}}", Vec::from_iter(0..30));
        step("each", &keys, "seq {{ matrix.n }} 2000 > {{ out }}/o; echo {{ params.round }} >> {{ out }}/o")
    };
    let rig = Rig::new("");
    for round in 0..12 {
        rig.recipes(&each(round));
        let mut running = rig.start(&["run"]);
        let lines = random.usize(1..50);
        wait_until("it is under way", || {
            running.stderr().lines().count() >= lines || running.child.try_wait().unwrap().is_some()
        });
        drop(running);
        rig.json(&["run"], 0);
        for n in 0..30 {
            let expected: String = (n..=2000).chain([round]).map(|line| format!("{line}\n")).collect();
            assert!(rig.read(&format!("out/each/n={n}/o")) == expected, "round {round}, cell {n}");
        }
    }
}
