//! Commands on a board: their status, their output, and their end.

use crate::servers::{BOTH, BusyBox, Cable, Daemon, Options, Server};
use crate::support::{Rig, wait_for_file, wait_until};
use crate::{noise, on_board, start_on_board};
use std::fs;
use std::time::Duration;

/// Runs a check on the local board, OpenSSH and dropbear.
fn everywhere(check: impl Fn(&Rig)) {
    check(&Rig::new("kind: board\nname: b\nlocal: {}\n"));
    for daemon in BOTH {
        let server = Server::of(daemon);
        check(&Rig::new(&server.board("b")));
    }
}

#[test]
fn status_and_both_streams_arrive_exactly() {
    everywhere(|rig| {
        let outcome = on_board(rig, "printf out; printf 'no newline' >&2; exit 3").exits(3);
        assert_eq!(outcome.stdout, "out");
        assert!(outcome.stderr.ends_with("no newline"), "{}", outcome.stderr);
        let words = rig.run(&["boards", "shell", "b", "--", "printf", "[%s]", "a b'c", "$HOME", ""]).exits(0);
        assert_eq!(words.stdout, "[a b'c][$HOME][]");
    });
}

#[test]
fn a_command_that_dies_of_a_signal_never_passes() {
    everywhere(|rig| {
        for (signal, status) in [("KILL", 137), ("SEGV", 139), ("BUS", 135), ("INT", 130)] {
            on_board(rig, &format!("ulimit -c 0; kill -{signal} $$; exit 0")).exits(status);
        }
        on_board(rig, "kill -KILL $PPID").exits(4).says("ended before the command did");
    });
}

/// Dropbear then closes the new channel, and would give up the connection at the first byte that the login prints.
#[test]
fn a_command_starts_although_another_ends_while_its_channel_opens() {
    let login = "echo welcome; touch ~/logged-in".to_owned();
    let server = Server::with(Options { daemon: Daemon::Dropbear, login, ..Options::default() });
    let cable = Cable::with_delay(server.port, Duration::from_millis(60));
    let rig = Rig::new(&server.board_at("b", cable.port));
    let mut running = start_on_board(&rig, "echo fine");
    wait_until("the first login starts", || {
        server.signal_end_of_command();
        server.path("root/logged-in").exists() || running.child.try_wait().unwrap().is_some()
    });
    assert_eq!(running.wait().exits(0).stdout, "fine\n");
    assert_eq!(cable.connections(), 1, "{}", server.log());
}

#[test]
fn megabytes_in_all_three_streams_at_once_do_not_stall() {
    let input = noise(5 << 20, 1);
    everywhere(|rig| {
        fs::write(rig.outside("input"), &input).unwrap();
        let mut command = rig.command(&["boards", "shell", "b", "head -c 4000000 /dev/zero >&2; cat"]);
        let output = command.stdin(fs::File::open(rig.outside("input")).unwrap()).output().unwrap();
        assert!(output.status.success());
        assert!(output.stdout == input, "{} bytes came back", output.stdout.len());
        assert_eq!(output.stderr.iter().filter(|byte| **byte == 0).count(), 4_000_000);
    });
}

#[test]
fn input_that_a_command_leaves_unread_is_never_run() {
    everywhere(|rig| {
        let trap = rig.outside("ran");
        fs::write(rig.outside("input"), format!("touch {}\n", trap.display()).repeat(20_000)).unwrap();
        let mut command = rig.command(&["boards", "shell", "b", "true"]);
        assert!(command.stdin(fs::File::open(rig.outside("input")).unwrap()).status().unwrap().success());
        assert!(!trap.exists());
    });
}

#[test]
fn a_long_script_runs() {
    let server = Server::dropbear();
    let rig = Rig::new(&server.board("b"));
    assert_eq!(on_board(&rig, &format!("{}echo end", ": padding\n".repeat(9_000))).exits(0).stdout, "end\n");
}

#[test]
fn what_a_login_prints_reaches_neither_stream() {
    for daemon in BOTH {
        let login = "printf 'Wi-Fi is blocked by rfkill.\\n%s\\nlatency: 1 ms' \"$*\"; printf 'warning' >&2".to_owned();
        let server = Server::with(Options { daemon, login, ..Options::default() });
        let rig = Rig::new(&server.board("b"));
        let outcome = rig.json(&["boards", "shell", "b", "printf %s \"$HOME\""], 0).json();
        assert_eq!(outcome["stdout"], server.path("root").to_str().unwrap());
        assert_eq!(outcome["stderr"], "");
    }
}

/// Descendants that hide in every usual way: in the background, orphaned, in a new session, with no environment.
pub const FAMILY: &str = "trap '' TERM HUP; sleep 601 & (sleep 602 &); (setsid sleep 603 &); (env -i sleep 604 &); \
                      env -i setsid sleep 605 & wait";

fn family(server: &Server) -> usize {
    (601..=605).filter(|seconds| server.runs(&format!("sleep {seconds}"))).count()
}

#[test]
fn a_timeout_kills_every_descendant() {
    for daemon in BOTH {
        let server = Server::of(daemon);
        let rig = Rig::new(&server.board("b"));
        // Without a lease, whose end would kill them too.
        let running = rig.start(&["boards", "shell", "b", "--no-lease", "--timeout", "4s", FAMILY]);
        wait_until("all have started", || family(&server) == 5);
        running.wait().exits(1).says("timed out after 4s");
        assert_eq!(family(&server), 0);
    }
}

#[test]
fn nothing_outlives_an_interrupted_or_killed_boardrig() {
    for (daemon, signal) in BOTH.into_iter().flat_map(|daemon| [(daemon, "INT"), (daemon, "KILL")]) {
        let server = Server::of(daemon);
        let rig = Rig::new(&server.board("b"));
        let running = start_on_board(&rig, FAMILY);
        wait_until("all have started", || family(&server) == 5);
        running.signal(signal);
        assert_eq!(running.wait().code, (signal == "INT").then_some(130));
        let seen = on_board(&rig, "echo next").exits(0);
        assert_eq!((seen.stdout.as_str(), family(&server)), ("next\n", 0), "{daemon:?} {signal}");
        wait_until("only the server is left", || server.processes().len() == 1);
    }
}

#[test]
fn a_daemon_without_an_environment_ends_with_its_benchmark_and_with_a_killed_boardrig() {
    for daemon in BOTH {
        let server = Server::of(daemon);
        let rig_for = |run: &str| {
            Rig::new(&format!(
                "{}---\nkind: benchmark\nname: w\nboards: [b]\ninvocations: 1\nsetup: (env -i sleep 601 &); wait\nrun: {run}\n",
                server.board("b")
            ))
        };
        rig_for("sleep 1").json(&["run"], 0);
        assert!(!server.runs("sleep 601"), "{daemon:?}");

        let rig = rig_for("sleep 602");
        let running = rig.start(&["run"]);
        wait_until("both have started", || family(&server) == 2);
        running.signal("KILL");
        wait_until("only the server is left", || server.processes().len() == 1);
    }
}

#[test]
fn a_board_with_only_busybox_runs_and_stops_commands() {
    let board = BusyBox::start("");
    let rig = Rig::new(&board.board("b", "/var/tmp/boardrig"));
    assert_eq!(on_board(&rig, "command -v bash python3 scp; echo ok; exit 7").exits(7).stdout, "ok\n");
    let sleepers = || board.inside("ps | grep -c 'sleep 60[1-5]$' || :");
    let running = start_on_board(&rig, FAMILY);
    wait_until("all have started", || sleepers() == "5");
    running.signal("KILL");
    on_board(&rig, "true").exits(0);
    assert_eq!(sleepers(), "0");
}

#[test]
fn a_connection_that_closes_is_a_lost_board_and_never_a_success() {
    for daemon in BOTH {
        let server = Server::of(daemon);
        let cable = Cable::to(server.port);
        let rig = Rig::new(&server.board_at("b", cable.port));
        let running = start_on_board(&rig, &format!("touch {}; sleep 600", rig.outside("started").display()));
        wait_for_file(&rig.outside("started"));
        cable.cut();
        running.wait().exits(4).says("board b was lost: the SSH server or the network ended the connection");
        assert_eq!(cable.connections(), 1);
    }
}
