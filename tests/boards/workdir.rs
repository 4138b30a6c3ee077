//! The work folder that a board gets when its recipe states none.

use crate::servers::{Daemon, Options, Server};
use crate::support::{Rig, wait_until};
use crate::transfers::echo;
use crate::{board_with, on_board, start_on_board};

const ON_DISK: &str = "mkdir -m 1777 disk; mount --bind disk /var/tmp";
const IN_RAM: &str = "mount -t tmpfs none /var/tmp";
/// Prints the path of the work folder that it runs in.
const BENCHMARK: &str =
    "---\nkind: benchmark\nname: work\nboards: [b]\ninvocations: 1\nrun: echo in ${PWD%/boardrig-scratch/*} now\n";

fn server(boot: &str) -> Server {
    Server::with(Options { daemon: Daemon::Dropbear, boot: boot.to_owned(), ..Options::default() })
}

fn recipe(server: &Server, user: &str, more: &str) -> String {
    board_with(server, &format!("user: {user}, key: {{file: @SERVER@/key}}")).replace("workdir: ~/work\n", more)
}

/// Expects a benchmark to run in this folder, and returns its result's notes.
#[track_caller]
fn notes_in(folder: &str, recipe: &str) -> String {
    let rig = Rig::new(&format!("{recipe}{BENCHMARK}"));
    rig.json(&["run"], 0);
    rig.run(&["logs", "work[board=b]"]).says(&format!("in {folder} now"));
    let export = rig.run(&["results", "export", "--last", "1", "--format", "json"]).exits(0).json();
    export["runs"][0]["measurements"][0]["notes"].to_string()
}

#[test]
fn it_is_var_tmp_where_that_is_on_storage_and_each_account_can_use_the_board() {
    let server = server(ON_DISK);
    assert!(!notes_in("/var/tmp/boardrig", &recipe(&server, "root", "")).contains("in RAM"));
    notes_in("/var/tmp/boardrig-4242", &recipe(&server, "lab", ""));
}

#[test]
fn it_is_a_home_folder_where_var_tmp_is_ram_or_runs_no_programs() {
    for boot in [IN_RAM, &format!("{ON_DISK}; mount -o remount,bind,noexec /var/tmp")] {
        let server = server(boot);
        let sudo = format!("sudo: {{password: {{file: {}}}}}\n", server.path("password").display());
        for (user, more, home) in [("lab", "", "lab"), ("lab", &sudo, "root")] {
            let folder = server.path(home).join(".boardrig-work");
            assert!(!notes_in(folder.to_str().unwrap(), &recipe(&server, user, more)).contains("in RAM"));
        }
    }
}

#[test]
fn ram_serves_with_a_note_where_it_is_stated_or_nothing_else_will_do() {
    let stated = server(IN_RAM);
    let notes = notes_in("/var/tmp/mine", &recipe(&stated, "root", "workdir: /var/tmp/mine\n"));
    assert!(notes.contains("/var/tmp/mine is in RAM, so inputs take memory from the benchmark"), "{notes}");

    // The server's folder, with the homes in it, is below /tmp.
    let read_only = server(&format!("{IN_RAM}; mount --bind /tmp /tmp; mount -o remount,bind,ro /tmp"));
    let notes = notes_in("/var/tmp/boardrig", &recipe(&read_only, "lab", ""));
    assert!(notes.contains("/var/tmp/boardrig is in RAM"), "{notes}");
    Rig::new(&recipe(&read_only, "lab", "")).run(&["boards", "probe", "b"]).exits(0).says("is in RAM");
}

#[test]
fn old_inputs_are_not_hoarded_in_ram() {
    for (boot, is_kept) in [(ON_DISK, true), (IN_RAM, false)] {
        let server = server(boot);
        let rig = Rig::new(&(recipe(&server, "root", "workdir: /var/tmp/mine\n") + &echo("")));
        rig.write("recipes/files/data", "new");
        // An entry's name has its size.
        let old = format!("/var/tmp/mine/boardrig-inputs/{:032}-100000000", 0);
        on_board(&rig, &format!("mkdir -p {old}")).exits(0);
        rig.json(&["run", "echo"], 0);
        on_board(&rig, &format!("test -d {old}")).exits(i32::from(!is_kept));
    }
}

/// Within one project, where the claim by the server's port does not count.
#[test]
fn those_who_got_different_folders_take_turns() {
    let server = server(IN_RAM);
    let root = recipe(&server, "root", "");
    let lab = recipe(&server, "lab", "");
    let stated = recipe(&server, "root", "workdir: /var/tmp/boardrig\n");
    let rig = Rig::new("");
    for (first, second) in [(&root, &lab), (&lab, &root), (&root, &stated), (&stated, &lab)] {
        rig.recipes(first);
        let holder = start_on_board(&rig, "sleep 600");
        wait_until("the board is held", || server.runs("sleep 600"));
        rig.recipes(second);
        let pid = format!("pid {}", holder.child.id());
        rig.run(&["boards", "shell", "b", "--wait", "0s", "true"]).exits(4).says("is held by").says(&pid);
        holder.signal("INT");
        holder.wait().exits(130);
        on_board(&rig, "true").exits(0);
    }
}
