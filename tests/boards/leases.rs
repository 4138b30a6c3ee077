//! One user of a board at a time, whatever happens to the holder.

use crate::servers::{BOTH, Cable, Daemon, Options, Server};
use crate::support::{Rig, Running, wait_for_file, wait_until};
use crate::{on_board, start_on_board};
use std::fs;
use std::path::Path;

/// Holds the board until `NAME.go` appears in the folder, with `NAME.in` there meanwhile.
fn hold(rig: &Rig, dir: &Path, name: &str) -> Running {
    let at = dir.join(name).display().to_string();
    start_on_board(rig, &format!("touch {at}.in; until [ -e {at}.go ]; do sleep 0.1; done; rm {at}.in"))
}

fn held(rig: &Rig, dir: &Path, name: &str) -> Running {
    let running = hold(rig, dir, name);
    wait_for_file(&dir.join(format!("{name}.in")));
    running
}

fn let_go(dir: &Path, name: &str) {
    fs::write(dir.join(format!("{name}.go")), "").unwrap();
}

fn status(rig: &Rig) -> serde_json::Value {
    rig.json(&["boards", "list", "--status"], 0).json()["boards"][0].clone()
}

#[test]
fn a_waiter_names_the_holder_and_gives_up_in_time() {
    let server = Server::openssh();
    let (first, second, dir) = (Rig::new(&server.board("b")), Rig::new(&server.board("b")), server.dir.path());
    assert_eq!(status(&second)["status"], "free");
    let holder = held(&first, dir, "a");
    let pid = format!("pid {}", holder.child.id());
    second.run(&["boards", "shell", "b", "--wait", "1s", "true"]).exits(4).says("board b is held by").says(&pid);
    assert!(status(&second)["detail"].as_str().unwrap().contains(&pid));
    let waiter = start_on_board(&second, "echo mine");
    wait_until("it says for whom it waits", || waiter.stderr().contains(&pid));
    let_go(dir, "a");
    holder.wait().exits(0);
    assert_eq!(waiter.wait().exits(0).stdout, "mine\n");
}

#[test]
fn projects_with_other_work_folders_and_accounts_still_take_turns() {
    let server = Server::dropbear();
    let first = Rig::new(&server.board("b"));
    let second = Rig::new(&crate::board_with(&server, "user: lab, key: {file: @SERVER@/key}"));
    let _holder = held(&first, server.dir.path(), "a");
    second.run(&["boards", "shell", "b", "--wait", "0s", "true"]).exits(4).says("is held by");
    second.run(&["boards", "release", "b"]).exits(4).says("only the holder's account");
}

#[test]
fn a_crowd_never_overlaps() {
    let server = Server::openssh();
    let cache = tempfile::tempdir().unwrap();
    for recipe in [server.board("b"), "kind: board\nname: b\nlocal: {}\n".to_owned()] {
        let mut rigs: Vec<Rig> = (0..6).map(|_| Rig::new(&recipe)).collect();
        rigs.iter_mut().for_each(|rig| rig.set_env("XDG_CACHE_HOME", cache.path().display()));
        let script = format!("mkdir {0} && sleep 0.2 && rmdir {0}", server.path("inside").display());
        let all: Vec<Running> = rigs.iter().map(|rig| start_on_board(rig, &script)).collect();
        all.into_iter().for_each(|running| drop(running.wait().exits(0)));
    }
}

/// Starts two waiters, does something to the holder, and expects them to get the board one after the other.
fn succession(daemon: Daemon, signal: &str) {
    let server = Server::of(daemon);
    let (rig, dir) = (Rig::new(&server.board("b")), server.dir.path());
    let holder = held(&rig, dir, "old");
    let mut waiters: Vec<_> = ["x", "y"].map(|name| (name, hold(&rig, dir, name))).into();
    wait_until("both wait", || waiters.iter().all(|(_, waiter)| waiter.stderr().contains("waiting for board b")));
    holder.signal(signal);
    let is_in = |name: &str| dir.join(format!("{name}.in")).exists();
    wait_until("one gets the board", || is_in("x") || is_in("y"));
    waiters.sort_by_key(|(name, _)| is_in(name));
    let ((winner_name, winner), (loser_name, loser)) = (waiters.pop().unwrap(), waiters.pop().unwrap());
    assert!(!server.processes().iter().any(|(_, line)| line.contains("old.go")), "the old command still runs");
    if signal == "STOP" {
        holder.signal("CONT");
        holder.wait().exits(4).says("board b was lost");
    }
    let winner_pid = format!("pid {}", winner.child.id());
    wait_until("the other waits for the winner", || loser.stderr().contains(&winner_pid));
    assert!(status(&rig)["detail"].as_str().unwrap().contains(&winner_pid));
    assert!(!is_in(loser_name));
    [winner_name, loser_name].iter().for_each(|name| let_go(dir, name));
    winner.wait().exits(0);
    loser.wait().exits(0);
}

#[test]
fn a_killed_holders_board_goes_to_exactly_one_waiter() {
    BOTH.into_iter().for_each(|daemon| succession(daemon, "KILL"));
}

#[test]
fn a_paused_holder_loses_the_board_and_cannot_disturb_the_next() {
    std::thread::scope(|scope| {
        BOTH.into_iter().for_each(|daemon| drop(scope.spawn(move || succession(daemon, "STOP"))))
    });
}

#[test]
fn behind_a_dead_cable_the_holder_gives_up_and_the_board_frees_and_restores_itself() {
    let server = Server::dropbear();
    let (cable, dir) = (Cable::to(server.port), server.dir.path());
    let (far, near) = (Rig::new(&server.board_at("b", cable.port)), Rig::new(&server.board("b")));
    let holder = held(&far, dir, "a");
    let undo = server.workdir("b").join("boardrig-undo.sh");
    fs::write(&undo, format!("echo restored >{}/state\n", dir.display())).unwrap();
    cable.freeze();
    let next = start_on_board(&near, &format!("cat {}/state", dir.display()));
    holder.wait().exits(4).says("board b was lost: it was silent");
    assert_eq!(next.wait().exits(0).stdout, "restored\n");
    assert!(!undo.exists());
}

#[test]
fn a_lease_does_not_survive_a_power_cut_and_release_restores_what_it_changed() {
    let mut server = Server::openssh();
    let rig = Rig::new(&server.board("b"));
    let holder = held(&rig, server.dir.path(), "a");
    let state = server.path("state");
    fs::write(server.workdir("b").join("boardrig-undo.sh"), format!("touch {}\n", state.display())).unwrap();
    server.stop();
    holder.wait().exits(4);
    server.start();
    assert!(!state.exists());
    rig.run(&["boards", "release", "b"]).exits(0).says("b: nobody held it");
    assert!(state.exists());
    assert_eq!(fs::read_dir(server.workdir("b")).unwrap().count(), 0);
}

#[test]
fn release_ends_a_live_lease_and_stops_its_command() {
    let server = Server::openssh();
    let rig = Rig::new(&server.board("b"));
    let holder = held(&rig, server.dir.path(), "a");
    let released = rig.json(&["boards", "release", "b"], 0).json();
    assert!(released["boards"][0]["released"].as_str().unwrap().contains(&format!("pid {}", holder.child.id())));
    assert!(!server.processes().iter().any(|(_, line)| line.contains("a.go")));
    holder.wait().exits(4).says("its lease ended");
}

#[test]
fn an_unfit_work_folder_is_named_with_its_cause_and_setting() {
    let boot =
        "mkdir work-ro work-noexec; mount -t tmpfs -o ro none work-ro; mount -t tmpfs -o noexec none work-noexec";
    let server = Server::with(Options { boot: boot.to_owned(), ..Options::default() });
    for (name, cause) in [("ro", "cannot be written (Read-only file system)"), ("noexec", "cannot run programs")] {
        let rig = Rig::new(&server.board(name).replace(&format!("name: {name}"), "name: b"));
        on_board(&rig, "true").exits(4).says(server.workdir(name).to_str().unwrap()).says(cause).says("`workdir`");
    }
}

#[test]
fn a_full_disk_can_still_be_leased_to_clear_it() {
    let boot = "mkdir work-b; mount -t tmpfs -o size=64k none work-b; cat /dev/zero >work-b/filler || :";
    let server = Server::with(Options { boot: boot.to_owned(), ..Options::default() });
    on_board(&Rig::new(&server.board("b")), &format!("rm {}/filler", server.workdir("b").display())).exits(0);
}
