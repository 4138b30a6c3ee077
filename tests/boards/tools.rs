//! A board whose tools are missing or do not work: the error names the tool, and not the hardware.

use crate::on_board;
use crate::servers::{Daemon, Options, Server};
use crate::support::{Rig, sh};
use crate::transfers::echo;
use crate::userland::Userland;

fn yocto() -> Server {
    Server::with(Options { daemon: Daemon::Dropbear, boot: Userland::Yocto2016.boot(), ..Options::default() })
}

#[test]
fn every_missing_tool_is_named() {
    let server = yocto();
    let rig = Rig::new(&server.board("b"));
    sh(&server.path("bin"), "rm cat sed sha256sum");
    on_board(&rig, "true").exits(4).says("board b has no `cat`, `sed`, `sha256sum`\n");
    sh(&server.path("bin"), "rm env");
    on_board(&rig, "true").exits(4).says("env: not found");
}

#[test]
fn the_required_tools_are_enough() {
    let server = yocto();
    let needed = boardrig_board::REQUIRED_TOOLS.join("|");
    sh(
        &server.path("bin"),
        &format!("for tool in *; do case $tool in busybox|sh|{needed}) ;; *) rm $tool ;; esac; done"),
    );
    let benchmark = "---\nkind: benchmark\nname: work\nboards: [b]\ninputs: {data: ./files/data}\ninvocations: 2\n\
                     setup: sleep 600 &\nteardown: ':'\nrun: cat {{ inputs.data }}\nparse: {metrics: {n: {regex: '([0-9]+)'}}}\n";
    let rig = Rig::new(&(server.board("b") + &echo("") + benchmark));
    rig.write("recipes/files/data", "7");
    assert_eq!(rig.json(&["run"], 0).task("benchmark/work[board=b]")["metrics"]["n"]["value"], 7.0);
    assert_eq!(rig.read("out/echo/data"), "7");
    assert!(!server.runs("sleep 600"));
}

#[test]
fn a_tool_that_does_not_work_is_not_taken_for_damage() {
    let server = yocto();
    let rig = Rig::new(&(server.board("b") + &echo("")));
    rig.write("recipes/files/data", "AAAA");
    for (tool, body, message) in [
        ("find", "echo find: unrecognized: -exec >&2; exit 1", "find: unrecognized: -exec"),
        ("sha256sum", "echo sha256sum: applet not found >&2; exit 127", "sha256sum: applet not found"),
        ("sha256sum", "exit 0", "gave 0 digests for 1 file"),
        ("ls", "echo ls: invalid option -- n >&2; exit 1", "ls: invalid option -- n"),
        ("sort", "echo sort: out of order >&2; exit 2", "sort: out of order"),
    ] {
        sh(&server.path("bin"), &format!("rm {tool}; printf '#!/bin/sh\\n%s\\n' '{body}' >{tool}; chmod +x {tool}"));
        let outcome = rig.json(&["run", "echo"], 4).says(message);
        assert!(!outcome.stdout.contains("damaged"), "{}", outcome.stdout);
        sh(&server.path("bin"), &format!("ln -sf busybox {tool}"));
    }
    rig.json(&["run", "echo"], 0);
}
