//! Power switches and serial consoles.

use crate::servers::{Port, Server};
use crate::start_on_board;
use crate::support::{Rig, Running, wait_for_file, wait_until};
use std::io::{Read, Write};
use std::net::TcpListener;
use std::process::{Command, Stdio};

const LOCAL: &str = "kind: board\nname: b\nlocal: {}\n";
const SWITCH: &str =
    "power: {command: {on: echo $BOARD on >>switched, off: echo $BOARD off >>switched}, off_for: 10ms}\n";

#[test]
fn commands_switch_the_power_of_a_board_that_is_down() {
    let (server, port) = (Server::openssh(), Port::reserve());
    let rig = Rig::new(&format!("{}{SWITCH}", server.board_at("b", port.number)));
    rig.run(&["boards", "power", "b", "cycle"]).exits(0);
    rig.run(&["boards", "power", "off", "b"]).exits(0);
    assert_eq!(rig.read("recipes/switched"), "b off\nb on\nb off\n");
    rig.run(&["boards", "power", "b", "reset"]).exits(2).says("on, off, cycle");
    rig.run(&["boards", "power", "local", "on"]).exits(2).says("has no power switch");
    rig.recipes(&format!("{LOCAL}power: {{command: {{on: 'echo no such outlet >&2; exit 3', off: 'true'}}}}\n"));
    rig.run(&["boards", "power", "b", "on"]).exits(4).says("cannot switch b on").says("no such outlet");
}

#[test]
fn a_held_board_is_switched_off_only_by_force() {
    let server = Server::openssh();
    let rig = Rig::new(&format!("{}{SWITCH}", server.board("b")));
    let _holder = start_on_board(&rig, "sleep 600");
    wait_until("the board is in use", || server.runs("sleep 600"));
    rig.run(&["boards", "power", "b", "cycle"]).exits(4).says("is held by");
    assert!(!rig.path("recipes/switched").exists());
    rig.run(&["boards", "power", "b", "off", "--force"]).exits(0);
    assert_eq!(rig.read("recipes/switched"), "b off\n");
}

#[test]
fn ctrl_c_during_a_cycle_leaves_the_power_on() {
    let rig = Rig::new(&format!("{LOCAL}{}", SWITCH.replace("10ms", "10m")));
    let running = rig.start(&["boards", "power", "b", "cycle"]);
    wait_for_file(&rig.path("recipes/switched"));
    running.signal("INT");
    running.wait().exits(130);
    assert_eq!(rig.read("recipes/switched"), "b off\nb on\n");
}

#[test]
fn http_requests_switch_the_power_and_only_success_counts() {
    let plug = tiny_http::Server::http("127.0.0.1:0").unwrap();
    let at = plug.server_addr();
    let mut rig = Rig::new(&format!(
        "{LOCAL}power:\n  off_for: 10ms\n  http:\n    off: http://{at}/relay/0?turn=off\n    \
         on: {{url: 'http://{at}/rpc', body: '{{\"on\": true}}'}}\n    headers: {{Authorization: {{env: TOKEN}}}}\n"
    ));
    rig.set_env("TOKEN", "Bearer s3cret");
    let answer = |status: u16| {
        let mut request = plug.recv().unwrap();
        let mut seen = format!("{} {} ", request.method(), request.url());
        request.as_reader().read_to_string(&mut seen).unwrap();
        assert!(request.headers().iter().any(|header| header.value == "Bearer s3cret"));
        let login = tiny_http::Header::from_bytes("Location", "/login").unwrap();
        request.respond(tiny_http::Response::empty(status).with_header(login)).unwrap();
        seen
    };
    let running = rig.start(&["boards", "power", "b", "cycle"]);
    assert_eq!([answer(200), answer(204)], ["GET /relay/0?turn=off ", "POST /rpc {\"on\": true}"]);
    running.wait().exits(0);
    for status in [401, 302] {
        let running = rig.start(&["boards", "power", "b", "on"]);
        answer(status);
        running.wait().exits(4).says(&format!("the switch answered {status}"));
    }
    rig.recipes(&format!("{LOCAL}power: {{http: {{on: plug/on, off: 'http://{at}/'}}}}\n"));
    rig.run(&["boards", "power", "b", "on"]).exits(2).says("this is not an HTTP address");
}

#[test]
fn a_console_carries_bytes_both_ways_over_tcp_and_a_serial_device() {
    for is_device in [false, true] {
        let board = TcpListener::bind("127.0.0.1:0").unwrap();
        let (rig, at) = (Rig::new(LOCAL), board.local_addr().unwrap());
        let _adapter = is_device.then(|| {
            let mut socat = Command::new("socat");
            socat.args([format!("PTY,link={}", rig.outside("tty").display()), format!("TCP:{at}")]);
            let running = Running::new(socat);
            wait_for_file(&rig.outside("tty"));
            running
        });
        let place = if is_device { "device: '@TMP@/tty', baud: 1500000".to_owned() } else { format!("tcp: '{at}'") };
        rig.recipes(&format!("{LOCAL}console: {{{place}}}\n"));
        let mut command = rig.command(&["boards", "console", "b"]);
        command.stdin(Stdio::piped());
        let mut running = Running::new(command);
        let (mut line, mut keys) = (board.accept().unwrap().0, running.child.stdin.take().unwrap());
        wait_until("it is attached", || running.stderr().contains("Ctrl-]"));
        if is_device {
            rig.run(&["boards", "console", "b"]).exits(4).says("another program is using it");
        }
        line.write_all(b"U-Boot\r\n=> ").unwrap();
        keys.write_all(b"boot\n").unwrap();
        let mut typed = [0; 5];
        line.read_exact(&mut typed).unwrap();
        assert_eq!(&typed, b"boot\n");
        let screen = format!("/proc/{}/fd/1", running.child.id());
        wait_until("the prompt shows", || std::fs::read(&screen).unwrap() == b"U-Boot\r\n=> ");
        keys.write_all(b"\x1d").unwrap();
        running.wait().exits(0);
    }
}
