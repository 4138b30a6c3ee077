//! Inputs on their way to a board, the cache there, and outputs on their way back.

use crate::noise;
use crate::servers::{BOTH, BusyBox, Cable, Options, Server};
use crate::support::{Outcome, Rig, sh, wait_until};
use std::fs;

/// A step that returns its input, and then runs `then`.
pub fn echo(then: &str) -> String {
    format!(
        "---\nkind: step\nname: echo\nboard: b\ncache: false\ninputs: {{data: ./files/data}}\noutputs: [data]\n\
         run: |\n  cp -a {{{{ inputs.data }}}} {{{{ out }}}}/data\n  {then}\n"
    )
}

fn run(rig: &Rig, exit: i32) -> Outcome {
    rig.json(&["run", "echo"], exit)
}

/// Names, modes, link targets and content.
pub fn tree(rig: &Rig, folder: &str) -> String {
    sh(
        &rig.path(folder),
        "find . -mindepth 1 -printf '%p %y %l\\n' | sort; find . -type f -perm -100 | sort; find . -type f -exec sha256sum {} + | sort",
    )
}

pub fn awkward_files(rig: &Rig) {
    let long = format!("{}/{}", "d".repeat(120), "n".repeat(200));
    for (seed, name) in
        ["a b'c", "-rf", "$(reboot)", "back\\slash", "new\nline", "größe \"*\"", &long].iter().enumerate()
    {
        rig.write(&format!("recipes/files/data/{name}"), noise(3000, seed as u64));
    }
    rig.write("recipes/files/data/empty", "");
    rig.write("recipes/files/data/sub/big 'one'", noise(5 << 20, 9));
    sh(&rig.path("recipes/files/data"), "chmod +x a\\ b* sub/big*; mkdir hollow; ln -s empty link");
}

#[test]
fn awkward_files_make_the_round_trip_to_a_board_with_only_busybox() {
    let board = BusyBox::start("");
    let rig = Rig::new(&(board.board("b", "/var/tmp/it's here") + &echo("")));
    awkward_files(&rig);
    run(&rig, 0);
    assert_eq!(tree(&rig, "out/echo/data"), tree(&rig, "recipes/files/data"));
    let stamp = || board.inside("stat -c '%i %z' /var/tmp/it*/boardrig-inputs/*/empty");
    let first = stamp();
    run(&rig, 0);
    assert_eq!(stamp(), first, "it was sent again");
}

#[test]
fn a_noisy_login_changes_no_byte_and_a_second_run_sends_nothing() {
    for daemon in BOTH {
        let server = Server::with(Options { daemon, login: "printf 'latency: 1 ms'".to_owned(), ..Options::default() });
        let cable = Cable::to(server.port);
        let rig = Rig::new(&(server.board_at("b", cable.port) + &echo("")));
        awkward_files(&rig);
        run(&rig, 0);
        assert_eq!(tree(&rig, "out/echo/data"), tree(&rig, "recipes/files/data"));
        let first = cable.sent();
        assert!(first > 5 << 20 && cable.connections() == 1);
        run(&rig, 0);
        assert!(cable.sent() - first < 200_000, "{} bytes", cable.sent() - first);
    }
}

#[test]
fn a_damaged_copy_on_the_board_is_never_used() {
    let server = Server::openssh();
    let rig = Rig::new(&(server.board("b") + &echo("")));
    rig.write("recipes/files/data", "AAAA");
    run(&rig, 0);
    for damage in ["printf BBBB >data; touch -d 2020-01-01T00:00Z data", ": >data", "rm data", "mv data other"] {
        sh(&server.workdir("b"), &format!("cd boardrig-inputs/*/; {damage}"));
        run(&rig, 0);
        assert_eq!(rig.read("out/echo/data"), "AAAA", "after {damage}");
    }
}

#[test]
fn bytes_that_change_on_the_way_are_noticed_in_both_directions() {
    let boot = "mkdir -p bin";
    let login = "PATH=${0%/*}/bin:$PATH";
    let server = Server::with(Options { boot: boot.to_owned(), login: login.to_owned(), ..Options::default() });
    let rig = Rig::new(&(server.board("b") + &echo("")));
    rig.write("recipes/files/data", "QQQQ");
    let faulty =
        |body: &str| sh(&server.path("bin"), &format!("printf '#!/bin/sh\\n%s\\n' '{body}' >tar; chmod +x tar"));
    faulty("sed s/QQQQ/QZQQ/ | /bin/tar \"$@\"");
    run(&rig, 4).says("arrived damaged");
    assert_eq!(sh(&server.workdir("b"), "ls boardrig-inputs"), "");
    faulty("/bin/tar \"$@\" | sed s/QQQQ/QZQQ/");
    run(&rig, 4).says("damaged on their way");
    assert!(!rig.path("out/echo/data").exists());
}

#[test]
fn an_upload_that_is_cut_off_leaves_nothing_that_is_used() {
    let server = Server::dropbear();
    let cable = Cable::to(server.port);
    let rig = Rig::new(&(server.board_at("b", cable.port) + &echo("")));
    let content = noise(24 << 20, 1);
    rig.write("recipes/files/data", &content);
    let running = rig.start(&["run", "echo"]);
    wait_until("the upload is under way", || cable.sent() > 1 << 20);
    cable.freeze();
    running.signal("KILL");
    cable.cut();
    cable.thaw();
    run(&rig, 0);
    assert!(fs::read(rig.path("out/echo/data")).unwrap() == content);
    assert!(!sh(&server.workdir("b"), "ls boardrig-inputs").contains(".part"));
}

#[test]
fn the_cache_drops_what_was_used_longest_ago() {
    let server = Server::openssh();
    let rig = Rig::new(&(server.board("b") + "cache_size: 250KiB\n" + &echo("")));
    let use_input = |letter: &str, size: usize, exit: i32| {
        rig.write("recipes/files/data", letter.repeat(size));
        run(&rig, exit)
    };
    ["a", "b", "a", "c"].iter().for_each(|letter| drop(use_input(letter, 100_000, 0)));
    assert_eq!(sh(&server.workdir("b"), "cut -c1 boardrig-inputs/*/data | sort | xargs"), "a c");
    use_input("d", 300_000, 4).says("`cache_size` is 250.0 KiB");
}

#[test]
fn a_small_disk_is_cleared_of_old_inputs_or_refused_before_the_upload() {
    let boot = "mkdir work-b; mount -t tmpfs -o size=3m none work-b".to_owned();
    let server = Server::with(Options { boot, ..Options::default() });
    let cable = Cable::to(server.port);
    let benchmark = "---\nkind: benchmark\nname: echo\nboards: [b]\ninputs: {data: ./files/data}\ninvocations: 1\n\
                     run: wc -c <{{ inputs.data }}\nparse: {metrics: {bytes: {regex: '([0-9]+)'}}}\n";
    let rig = Rig::new(&(server.board_at("b", cable.port) + benchmark));
    rig.write("recipes/files/data", noise(4 << 20, 0));
    run(&rig, 4).says(server.workdir("b").to_str().unwrap()).says("an input needs 4.0 MiB").says("`workdir`");
    assert!(cable.sent() < 500_000);
    for seed in 1..3 {
        rig.write("recipes/files/data", noise(2 << 20, seed));
        assert_eq!(run(&rig, 0).tasks()[0]["metrics"]["bytes"]["value"], f64::from(2 << 20));
    }
}

#[test]
fn a_disk_that_fills_up_during_an_upload_is_named_and_left_clean() {
    // There are bytes enough, so the upload starts, but too few inodes.
    let boot = "mkdir work-b; mount -t tmpfs -o size=100m,nr_inodes=12 none work-b".to_owned();
    let server = Server::with(Options { boot, ..Options::default() });
    let rig = Rig::new(&(server.board("b") + &echo("")));
    for number in 0..12 {
        rig.write(&format!("recipes/files/data/{number}"), vec![number; 4 << 20]);
    }
    run(&rig, 4).says("is out of space: it filled up during an upload").says("`workdir`");
    let listing = format!("ls {}/boardrig-inputs", server.workdir("b").display());
    assert_eq!(crate::on_board(&rig, &listing).exits(0).stdout, "");
}

#[test]
fn an_input_that_one_cell_damages_is_whole_for_the_next_benchmark() {
    let server = Server::openssh();
    let benchmark = |name: &str, more: &str, run: &str| {
        format!(
            "---\nkind: benchmark\nname: {name}\nboards: [b]\ninputs: {{data: ./files/data}}\ninvocations: 1\n{more}\n\
             run: {run}\nparse: {{metrics: {{value: {{regex: '([0-9]+)'}}}}}}\n"
        )
    };
    let vandal = benchmark(
        "vandal",
        "matrix: {n: [1, 2, 3]}\nsetup: 'true'",
        "cat {{ inputs.data }}; echo 9 >{{ inputs.data }}",
    );
    let rig = Rig::new(&(server.board("b") + &vandal));
    rig.write("recipes/files/data", "1\n");
    let values: Vec<_> =
        rig.json(&["run", "vandal"], 0).tasks().iter().map(|task| task["metrics"]["value"]["value"].as_f64()).collect();
    assert_eq!(values, [Some(1.0); 3]);
    assert_eq!(rig.read("recipes/files/data"), "1\n");
}
