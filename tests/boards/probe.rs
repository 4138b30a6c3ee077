//! `boards probe`, `list` and the interactive shell.

use crate::on_board;
use crate::servers::{BOTH, BusyBox, Options, Port, Server};
use crate::support::{BINARY, Rig, Running, sh, wait_until};
use std::fs;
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
fn a_new_host_of_another_architecture_than_the_stated_type_fails_with_its_recipe() {
    let server = Server::openssh();
    let arch = std::env::consts::ARCH;
    let rig = Rig::new(&format!(
        "{{kind: board-type, name: foreign, arch: sparc}}\n---\n{{kind: board-type, name: native, arch: {arch}}}"
    ));
    let (target, key) = (format!("lab@127.0.0.1:{}", server.port), server.key());
    let probe = ["boards", "probe", &target, "-i", key.to_str().unwrap(), "--type"];
    let refused = rig.run(&[&probe[..], &["foreign"]].concat()).exits(4);
    assert!(refused.stdout.contains("\ntype: foreign\n"), "{}", refused.stdout);
    refused.says(&format!("has arch {arch}, but its type foreign has sparc"));
    rig.run(&[&probe[..], &["native"]].concat()).exits(0);
}

/// An aarch64 board whose `/sys` and `/dev` are those folders of the server's.
fn single_board_computer() -> Server {
    let boot = "mkdir -p bin dev sys/firmware/devicetree/base; printf '#!/bin/sh\\necho 6.6.0 aarch64' >bin/uname
        chmod -R a+rx bin; mount --bind bin /usr/local/bin; mount --bind sys /sys
        for node in null urandom zero; do touch dev/$node; mount --bind /dev/$node dev/$node; done; mount --rbind dev /dev";
    Server::with(Options { boot: boot.to_owned(), ..Options::default() })
}

/// The recipe that is printed for the server's account `lab`.
fn recipe_for(server: &Server, rig: &Rig) -> String {
    let target = format!("lab@127.0.0.1:{}", server.port);
    rig.run(&["boards", "probe", &target, "-i", server.key().to_str().unwrap(), "--name", "b"]).exits(0).stdout
}

#[test]
fn the_catalogs_types_are_known_by_their_device_trees_and_devices() {
    let server = single_board_computer();
    let pi = "raspberrypi,5-model-b\0brcm,bcm2712\0";
    let tree = server.path("sys/firmware/devicetree/base/compatible");
    for (compatible, devices, board_type) in [
        ("xunlong,orangepi-5\0rockchip,rk3588s\0", "", "rk3588"),
        ("nvidia,p3767-0005\0nvidia,tegra234\0", "", "jetson-orin"),
        (pi, "", "raspberry-pi-5"),
        (pi, "hailo0", "hailo-8"),
        (pi, "axcl_host", "m4c-hat"),
        (pi, "hailo0 axcl_host", "b-type"),
        ("raspberrypi,4-model-b\0brcm,bcm2711\0", "hailo0", "b-type"),
    ] {
        fs::write(&tree, compatible).unwrap();
        sh(&server.path("dev"), &format!("rm -f hailo0 axcl_host; for node in {devices}; do touch $node; done"));
        let recipe = recipe_for(&server, &Rig::empty());
        assert!(recipe.contains(&format!("\ntype: {board_type}\n")), "{recipe}");
        assert_eq!(recipe.contains("kind: board-type"), board_type == "b-type", "{recipe}");
    }
    fs::write(&tree, "rockchip,rk3588\0").unwrap();
    let recipe = recipe_for(&server, &Rig::new("{kind: board-type, name: ours, extends: rk3588}"));
    assert!(recipe.contains("\ntype: ours\n") && recipe.contains("fits these known types"), "{recipe}");
}

#[test]
fn an_account_that_may_not_write_the_settings_is_told_of_sudo() {
    let server = Server::openssh();
    let governor = server.path("governor");
    fs::write(&governor, "ondemand\n").unwrap();
    let path = governor.display();
    let rig =
        Rig::new(&format!("{{kind: board-type, name: sbc, devices: [{path}], settings: {{{path}: performance}}}}"));
    let recipe = recipe_for(&server, &rig);
    assert!(recipe.contains("add `sudo: {password:") && !recipe.contains("\nsudo: true"), "{recipe}");
    rig.write("boards/b.yaml", recipe);
    rig.run(&["boards", "probe", "b"]).exits(4).says(&format!("may not write {path}"));
    // A run writes nothing to a file that has the value.
    fs::write(&governor, "performance\n").unwrap();
    rig.run(&["boards", "probe", "b"]).exits(0).says("settings need root");

    fs::write(&governor, "ondemand\n").unwrap();
    fs::write(server.path("sudoers"), "Defaults !fqdn\nlab ALL=(ALL) NOPASSWD: ALL\n").unwrap();
    let recipe = recipe_for(&server, &rig);
    assert!(recipe.contains("\nsudo: true"), "{recipe}");
    rig.write("boards/b.yaml", recipe);
    assert!(!rig.run(&["boards", "probe", "b"]).exits(0).stdout.contains("settings need root"));
    assert_eq!(fs::read_to_string(&governor).unwrap(), "ondemand\n");
}

#[test]
fn a_known_board_that_a_run_would_refuse_fails_with_every_reason() {
    let board = "{kind: board, name: b, type: sbc, local: {}, workdir: @TMP@/work}\n---\nkind: board-type\nname: sbc\n\
        devices: [@TMP@/npu]\nsettings: {@TMP@/mode: fast}\nbackends: [hb-mapper]\nprobes: {runtime: cat @TMP@/npu}\n";
    let rig = Rig::new(board);
    let found = rig.json(&["boards", "probe", "b"], 4).json();
    for reason in ["/npu;", "has no readable", "backend hb-mapper needs runtime"] {
        assert!(found["boards"][0]["error"].as_str().unwrap().contains(reason), "{found}");
    }
    rig.recipes(&format!("{board}setup: modprobe npu"));
    rig.run(&["boards", "probe", "b"]).exits(0);
    rig.recipes(board);
    rig.sh("echo 1.24.5 >../npu; echo slow >../mode");
    rig.run(&["boards", "probe", "b"]).exits(0);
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
