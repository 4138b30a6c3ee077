//! adb as a transport, with the real adb and adbd. What every board must do is in `stock`.

use crate::adb::{Network, Phone, ROOT};
use crate::support::{Rig, Running, sh, wait_until};
use crate::{on_board, start_on_board};
use std::fs;
use std::io::Write;
use std::process::Stdio;

fn rig_in(network: &Network, adb: &str) -> Rig {
    let mut rig = Rig::new(&format!("kind: board\nname: b\nadb: {adb}\n"));
    network.admit(&mut rig);
    rig
}

#[test]
fn a_device_is_connected_listed_and_given_a_folder_in_data() {
    let phone = Phone::new();
    let rig = phone.rig(&phone.board("b"));
    let listed = rig.json(&["boards", "list", "--status"], 0).json()["boards"][0].clone();
    assert_eq!([&listed["address"], &listed["status"]], ["adb:127.0.0.1:5555", "free"]);
    let seen = on_board(&rig, "id -un; umask; ls -d /data/local/tmp/boardrig/boardrig-scratch; ls /tmp /var").exits(1);
    assert_eq!(seen.stdout, "shell\n022\n/data/local/tmp/boardrig/boardrig-scratch\n");

    let other = phone.rig(&(phone.board("b") + "workdir: /data/local/tmp/other\n"));
    let _holder = start_on_board(&rig, "sleep 600");
    wait_until("the board is held", || phone.runs("sleep 600"));
    other.run(&["boards", "shell", "b", "--wait", "0s", "true"]).exits(4).says("is held by");
}

#[test]
fn a_person_gets_a_terminal() {
    assert_gives_a_terminal(&Phone::new());
    assert_gives_a_terminal(&Phone::legacy());
}

fn assert_gives_a_terminal(phone: &Phone) {
    let rig = phone.rig(&phone.board("b"));
    let mut command = phone.network.command("socat");
    command.args(["-", &format!("EXEC:{} boards shell b,pty", crate::support::BINARY)]);
    command.envs(rig.command(&[]).get_envs().filter_map(|(name, value)| Some((name, value?))));
    command.current_dir(rig.root()).stdin(Stdio::piped()).stdout(fs::File::create(rig.outside("shown")).unwrap());
    let mut socat = command.spawn().unwrap();
    wait_until("the shell prompts", || rig.read("../shown").contains("$ "));
    writeln!(socat.stdin.as_ref().unwrap(), "test -t 0 && echo on a $(echo terminal)").unwrap();
    wait_until("the shell answers", || rig.read("../shown").contains("on a terminal"));
    writeln!(socat.stdin.as_ref().unwrap(), "sleep 600 &").unwrap();
    wait_until("the job runs", || phone.runs("sleep 600"));
    // mksh warns of the job at the first.
    writeln!(socat.stdin.as_ref().unwrap(), "exit\nexit").unwrap();
    wait_until("the job does not keep the terminal", || socat.try_wait().unwrap().is_some());
}

#[test]
fn a_legacy_adbd_gives_commands_pipes_that_carry_any_byte() {
    let board = Phone::legacy();
    let rig = board.rig(&board.board("b"));
    on_board(&rig, "! test -t 0 && ! test -t 1 && ! test -t 2 && ! (true </dev/tty)").exits(0);
    assert!(!board.network.adb(&["features"]).exits(0).stdout.contains("shell_v2"));

    // Each key of a terminal at the start and the end of the input, and in a line that is longer than a terminal's.
    let runs_of_each: Vec<u8> = (0..=u8::MAX).flat_map(|byte| [byte; 5000]).collect();
    for input in [&runs_of_each[..], b"", b"\x04", b"\x16", b"\n", b"\0", b"\n~.\r\n\x03\x13\x7f\x04"] {
        fs::write(rig.outside("input"), input).unwrap();
        let mut command = rig.command(&["boards", "shell", "b", "cat >/data/local/tmp/got; cat /data/local/tmp/got"]);
        let output = command.stdin(fs::File::open(rig.outside("input")).unwrap()).output().unwrap();
        assert!(output.status.success() && output.stdout == input, "{} of {} bytes", output.stdout.len(), input.len());
    }
}

#[test]
fn a_legacy_adbd_keeps_no_shell_of_a_boardrig_that_was_killed() {
    let board = Phone::legacy();
    let rig = board.rig(&board.board("b"));
    let at_first = board.processes().len();
    let holder = start_on_board(&rig, "sleep 600");
    wait_until("the command runs", || board.runs("sleep 600"));
    holder.signal("KILL");
    wait_until("only adbd is left", || board.processes().len() == at_first);
}

#[test]
fn a_legacy_adbd_names_the_tool_that_it_lacks() {
    let board = Phone::legacy();
    fs::remove_file(board.path("/system/bin/stty")).unwrap();
    on_board(&board.rig(&board.board("b")), "true").exits(4).says("has no `stty`");
}

#[test]
fn the_only_device_needs_no_serial_and_several_do() {
    let network = Network::new();
    let rig = rig_in(&network, "{}");
    on_board(&rig, "true").exits(4).says("adb has no device");
    let phones = [5601, 5602].map(|port| Phone::on(network.clone(), port));
    network.adb(&["connect", &phones[0].serial]).says("connected");
    on_board(&rig, "touch /data/local/tmp/here").exits(0);
    assert!(phones[0].path("/data/local/tmp/here").exists());
    network.adb(&["connect", &phones[1].serial]).says("connected");
    on_board(&rig, "true").exits(4).says("several devices: 127.0.0.1:5601, 127.0.0.1:5602");
    on_board(&rig_in(&network, "{serial: R5CT1}"), "true").exits(4).says("no device R5CT1, only 127.0.0.1:5601");
    on_board(&rig_in(&network, "{serial: '127.0.0.1:5603'}"), "true").exits(4).says("Connection refused");
}

/// An emulator is listed as one on USB is, under a serial that is no address.
#[test]
fn a_serial_that_is_no_address_is_used_as_it_is() {
    let phone = Phone::new();
    phone.network.adb(&["connect", "emu:5554,5555"]).says("Connected to emulator");
    assert_eq!(on_board(&rig_in(&phone.network, "{serial: emulator-5554}"), "id -un").exits(0).stdout, "shell\n");
}

#[test]
fn a_device_that_cannot_give_a_shell_says_why() {
    let cases = [("locked", "has not authorized this machine"), ("mute", "adb lists device 127.0.0.1:5601 as offline")];
    std::thread::scope(|scope| {
        for (mood, message) in cases {
            scope.spawn(move || {
                let network = Network::new();
                let mut device = network.command("python3");
                device.args(["-c", include_str!("unready_adbd.py"), "5601", mood]);
                let _device = Running::new(device);
                wait_until("it listens", || network.has_listener(5601));
                on_board(&rig_in(&network, "{serial: '127.0.0.1:5601'}"), "true").exits(4).says(message);
            });
        }
    });
}

#[test]
fn a_missing_adb_and_a_wrong_serial_are_named() {
    let mut rig = Rig::new("kind: board\nname: b\nadb: {}\n");
    rig.set_env("PATH", rig.outside("home").display());
    on_board(&rig, "true").exits(4).says("`adb` is not installed");
    rig.recipes("kind: board\nname: b\nadb: {serial: ''}\n");
    rig.run(&["check"]).exits(2).says("cannot be a device's serial");
}

#[test]
fn the_server_that_the_environment_names_is_used_and_outlives_the_run() {
    let phone = Phone::new();
    let step = "---\nkind: step\nname: s\nboard: b\ncache: false\noutputs: [o]\nrun: touch {{ out }}/o\n";
    for (variable, value, port) in [("ANDROID_ADB_SERVER_PORT", "5101", 5101), ("ADB_SERVER_SOCKET", "tcp:5102", 5102)]
    {
        let mut rig = phone.rig(&(phone.board("b") + step));
        rig.set_env(variable, value);
        rig.json(&["run"], 0);
        assert!(phone.network.has_listener(port) && !phone.network.has_listener(5037), "{variable}");
    }
}

#[test]
fn sudo_takes_an_adbd_that_is_root() {
    let mut phone = Phone::new();
    let rig = phone.rig(&(phone.board("b") + "sudo: true\n"));
    on_board(&rig, "true").exits(4).says("adb -s 127.0.0.1:5555 root");
    phone.stop();
    phone.uid = ROOT;
    phone.start();
    assert_eq!(on_board(&rig, "id -u").exits(0).stdout, "0\n");

    // Root has made the usual folder, and the next boot's adbd may not write there.
    phone.stop();
    phone.uid = crate::adb::SHELL;
    phone.start();
    on_board(&phone.rig(&phone.board("b")), "test -d /data/local/tmp/boardrig-2000/boardrig-scratch").exits(0);
}

#[test]
fn a_device_that_restarts_is_connected_again_put_back_and_measured_afresh() {
    let mut phone = Phone::new();
    sh(&phone.path("/data/local/tmp"), "echo ondemand >governor; chown 2000 governor");
    let recipes = "type: phone\n---\nkind: board-type\nname: phone\nsettings: {/data/local/tmp/governor: performance}\n---\n\
                   kind: benchmark\nname: work\nboards: [b]\ninvocations: 1\n\
                   run: if mkdir /data/local/tmp/first; then echo took 1 ms; sleep 600; else echo took 7 ms; fi\n\
                   parse: {metrics: {latency_ms: {regex: 'took ([0-9.]+) ms'}}}\n";
    let rig = phone.rig(&(phone.board("b") + recipes));
    let running = rig.start(&["run", "--json"]);
    wait_until("the first invocation runs", || phone.runs("sleep 600"));
    phone.stop();
    wait_until("the board is lost", || running.stderr().contains("board b was lost"));
    phone.start();
    assert_eq!(running.wait().exits(0).task("benchmark/work[board=b]")["metrics"]["latency_ms"]["value"], 7.0);
    assert_eq!(fs::read_to_string(phone.path("/data/local/tmp/governor")).unwrap(), "ondemand\n");
}

#[test]
fn probe_prints_a_recipe_that_works() {
    let phone = Phone::new();
    let rig = phone.rig("");
    for address in ["adb:127.0.0.1:5555", "adb:"] {
        rig.recipes("");
        let recipe = rig.run(&["boards", "probe", address, "--name", "b"]).exits(0).stdout;
        assert_eq!(recipe.contains("serial"), address != "adb:", "{recipe}");
        rig.recipes(&recipe);
        rig.run(&["boards", "probe", "b"]).exits(0).says(std::env::consts::ARCH);
    }
    rig.run(&["boards", "probe", "adb:", "-l", "root"]).exits(2).says("none of the options for SSH");
}

#[test]
fn bench_takes_a_device_for_its_board() {
    let network = Network::new();
    let mut rig = Rig::empty();
    network.admit(&mut rig);
    rig.write("model.tflite", include_bytes!("../robustness/fuzz/int8.tflite"));
    for (address, message) in [("adb:", "adb has no device\n"), ("adb:R5CT1", "adb has no device R5CT1")] {
        rig.run(&["bench", "model.tflite", "--board", address]).exits(4).says(message);
    }
}
