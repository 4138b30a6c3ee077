//! A board that prints a good figure and then dies gives no result. QEMU's and labgrid's turns are in their own areas.

use crate::adb::Phone;
use crate::servers::{BOTH, Server};
use crate::support::{Outcome, Rig, Running, wait_until};

const CELL: &str = "benchmark/work[board=b]";
/// A log holds back its last bytes, which may be the start of a secret.
const HANG: &str = "seq 999; sleep 600";

/// The end of a board's recipe, and a benchmark whose script goes on with `then`.
fn benchmark(then: &str) -> String {
    format!(
        "boot_timeout: 1ms\n---\nkind: benchmark\nname: work\nboards: [b]\ninvocations: 1\nrun: echo took 5 ms; {then}\n\
         parse: {{metrics: {{latency_ms: {{regex: 'took ([0-9.]+) ms'}}}}}}\n"
    )
}

/// Runs the benchmark, and has the board vanish once the figure is here.
fn run_until(rig: &Rig, vanish: impl FnOnce(&Running)) -> Outcome {
    let running = rig.start(&["run", "--json"]);
    wait_until("the figure has arrived", || rig.run(&["logs", "work[board=b]"]).stdout.contains("took 5 ms"));
    vanish(&running);
    running.wait()
}

#[track_caller]
fn assert_lab_error(outcome: Outcome, cause: &str) {
    let cell = outcome.exits(4).task(CELL);
    assert_eq!(cell["status"], "lab-error");
    assert!(cell["metrics"]["latency_ms"].is_null() && cell["error"].to_string().contains(cause), "{cell}");
}

#[test]
fn a_board_that_stays_is_measured() {
    let rig = Rig::new(&format!("kind: board\nname: b\nlocal: {{}}\n{}", benchmark("true")));
    assert_eq!(rig.json(&["run"], 0).task(CELL)["metrics"]["latency_ms"]["value"], 5.0);
}

#[test]
fn over_ssh_it_is_a_lab_error() {
    for daemon in BOTH {
        let mut server = Server::of(daemon);
        let rig = Rig::new(&(server.board("b") + &benchmark(HANG)));
        assert_lab_error(run_until(&rig, |_| server.stop()), "board b was lost");
    }
}

#[test]
fn over_adb_it_is_a_lab_error_although_adb_exits_with_0() {
    for mut phone in [Phone::new(), Phone::legacy()] {
        let rig = phone.rig(&(phone.board("b") + &benchmark(HANG)));
        assert_lab_error(run_until(&rig, |_| phone.stop()), "board b was lost: adb ");
    }
}

#[test]
fn over_adb_a_device_that_hangs_is_a_lab_error() {
    let mut phone = Phone::new();
    let rig = phone.rig(&(phone.board("b") + &benchmark(HANG)));
    let outcome = run_until(&rig, |running| {
        phone.freeze();
        wait_until("the board is lost", || running.stderr().contains("board b was lost"));
        phone.stop();
    });
    assert_lab_error(outcome, "board b was lost: it was silent");
}

#[test]
fn on_this_machine_a_killed_shell_is_a_lab_error() {
    let local =
        |then: &str| Rig::new(&format!("kind: board\nname: b\nlocal: {{}}\nworkdir: @TMP@/b\n{}", benchmark(then)));
    assert_lab_error(local("kill -KILL $PPID").run(&["run", "--json"]), "shell ended before the command did");
    // The process that holds the lease has its id in the name of its claim.
    let holder = "$(basename @TMP@/b/boardrig-lease.*.held | cut -d. -f4)";
    let outcome = local(&format!("kill -KILL {holder}; sleep 600")).run(&["run", "--json"]);
    assert_lab_error(outcome, "board b was lost: the shell that held its lease was killed");
}
