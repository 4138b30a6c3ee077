//! `boards probe`, `list` and the interactive shell.

use crate::on_board;
use crate::servers::{BOTH, BusyBox, Options, Port, Server};
use crate::support::{BINARY, Rig, Running, sh, wait_until};
use std::io::Write;
use std::process::{Command, Stdio};

#[test]
fn a_new_host_gets_a_recipe_that_works_as_printed() {
    let board = BusyBox::start("");
    let rig = Rig::empty();
    let key = board.dir.path().join("key");
    let target = format!("root@127.0.0.1:{}", board.port);
    let printed = rig.run(&["boards", "probe", &target, "-i", key.to_str().unwrap(), "--name", "b"]).exits(0).stdout;
    assert!(printed.contains(&format!("\narch: {}\n", board.inside("uname -m"))), "{printed}");
    rig.write("boardrig.yaml", "format: 1\n");
    rig.write("boards/b.yaml", &printed);
    assert_eq!(on_board(&rig, "echo in").exits(0).stdout, "in\n");
    rig.run(&["boards", "probe", "b"]).exits(0).says(&format!("kernel: {}", board.inside("uname -r")));
}

#[test]
fn a_new_host_is_matched_to_the_type_whose_devices_it_has() {
    let server = Server::openssh();
    let kind = |name: &str, device: &str| {
        format!("kind: board-type\nname: {name}\ndevices: [{}]\n", server.path(device).display())
    };
    let rig = Rig::new(&format!("{}---\n{}", kind("with-npu", "key.pub"), kind("other", "absent")));
    let (port, key) = (server.port.to_string(), server.key());
    let found =
        rig.json(&["boards", "probe", "127.0.0.1", "-p", &port, "-l", "lab", "-i", key.to_str().unwrap()], 0).json();
    assert!(found["recipe"].as_str().unwrap().contains("name: board-127-0-0-1\ntype: with-npu\n"), "{found}");
}

#[test]
fn facts_are_those_of_a_quiet_board_and_one_that_is_down_hides_no_other() {
    let noisy = Server::with(Options { login: "printf 'latency: 1 ms'".to_owned(), ..Options::default() });
    let (quiet, port) = (Server::openssh(), Port::reserve());
    let typed = "type: t\n---\n";
    let rig = Rig::new(&format!(
        "{}{typed}{}{typed}{}{typed}kind: board-type\nname: t\nprobes: {{runtime: printf 1.2}}\n",
        quiet.board_at("down", port.number),
        noisy.board("noisy"),
        quiet.board("quiet"),
    ));
    let found = rig.json(&["boards", "probe"], 4).json();
    let board =
        |name: &str| found["boards"].as_array().unwrap().iter().find(|board| board["name"] == name).unwrap().clone();
    assert!(board("down")["error"].as_str().unwrap().contains("Connection refused"));
    assert_eq!(board("noisy")["facts"], board("quiet")["facts"]);
    assert_eq!(board("noisy")["probes"]["runtime"], "1.2");

    let listed = rig.run(&["boards"]).exits(0).stdout;
    assert!(listed.contains(&format!("root@127.0.0.1:{}", noisy.port)) && listed.contains("local"), "{listed}");
    rig.run(&["boards", "list", "--status"]).exits(0).says("unreachable: 127.0.0.1").says("free");
    rig.run(&["boards", "shell", "qiuet", "true"]).exits(2).says("did you mean `quiet`?");
}

#[test]
fn the_interactive_shell_has_a_terminal_and_holds_the_lease() {
    for daemon in BOTH {
        let server = Server::of(daemon);
        let rig = Rig::new(&server.board("b"));
        let mut script = Command::new("script");
        script.args(["-qec", &format!("stty rows 31 cols 97; {BINARY} boards shell b"), "/dev/null"]);
        script.current_dir(rig.root()).env("HOME", rig.outside("home")).stdin(Stdio::piped());
        let mut running = Running::new(script);
        let mut keys = running.child.stdin.take().unwrap();
        wait_until("the login shell runs", || server.runs("/bin/sh -l"));
        writeln!(keys, "stty size >size; sleep 600 &\nsleep 601").unwrap();
        wait_until("the command runs", || server.runs("sleep 601"));
        rig.run(&["boards", "list", "--status"]).exits(0).says("run boards shell");
        keys.write_all(b"\x03").unwrap();
        wait_until("Ctrl-C has reached the board", || !server.runs("sleep 601"));
        writeln!(keys, "exit").unwrap();
        running.wait().exits(0);
        assert_eq!(sh(server.dir.path(), "cat root/size"), "31 97");
        assert!(!server.runs("sleep 600"));
    }
}
