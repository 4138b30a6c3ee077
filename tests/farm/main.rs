//! Measuring on boards: the protocol, the sensors, and a farm that survives its boards.
//!
//! Boards are real shells: local ones, and sshd and dropbear on loopback. Their sensors and settings are plain files.

#[path = "../support/mod.rs"]
mod support;

#[path = "../support/servers.rs"]
mod servers;

mod chaos;
mod check;
#[path = "../support/checks.rs"]
mod checks;
mod faults;
#[path = "../support/guide.rs"]
mod guide;
mod lab;
mod nightly;
mod preflight;
mod protocol;
mod scheduling;
mod sensors;
mod settings;
mod steps;
mod validity;

use serde_json::Value;
use std::fs;
use support::Rig;

/// The id of the one cell of `benchmark`.
const CELL: &str = "benchmark/b[board=sbc]";

const TOOK: &str = "parse: {metrics: {latency_ms: {regex: 'took ([0-9.]+) ms'}}}";

/// The type `sbc` with these lines, whose sysfs is `@TMP@/sys`, and a local board of it for each name.
fn boards(board_type: &str, names: &[&str]) -> String {
    let board =
        |name: &&str| format!("---\nkind: board\nname: {name}\ntype: sbc\nlocal: {{}}\nworkdir: @TMP@/{name}\n");
    format!(
        "kind: board-type\nname: sbc\nsysfs: @TMP@/sys\n{board_type}\n{}",
        names.iter().map(board).collect::<String>()
    )
}

/// The benchmark `b` on any board of the type `sbc`.
fn benchmark(lines: &str) -> String {
    format!("---\nkind: benchmark\nname: b\nboards: [sbc]\n{lines}\n")
}

/// One board, `one`, and one benchmark.
fn rig(board_type: &str, lines: &str) -> Rig {
    Rig::new(&(boards(board_type, &["one"]) + &benchmark(lines)))
}

/// Writes a file beside the project.
fn put(rig: &Rig, name: &str, content: &str) {
    let path = rig.outside(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, content).unwrap();
}

/// Reads a file beside the project; a missing one is empty.
fn get(rig: &Rig, name: &str) -> String {
    fs::read_to_string(rig.outside(name)).unwrap_or_default()
}

fn words(rig: &Rig, name: &str) -> Vec<String> {
    get(rig, name).split_whitespace().map(str::to_owned).collect()
}

/// Puts a program in front of `PATH`.
fn stub(rig: &mut Rig, name: &str, script: &str) {
    use std::os::unix::fs::PermissionsExt;
    let script = format!("#!/bin/sh\n{script}\n").replace("@TMP@", rig.dir.path().to_str().unwrap());
    put(rig, &format!("bin/{name}"), &script);
    fs::set_permissions(rig.outside("bin").join(name), fs::Permissions::from_mode(0o755)).unwrap();
    rig.set_env("PATH", format!("{}:{}", rig.outside("bin").display(), std::env::var("PATH").unwrap()));
}

/// All that is stored of the latest run's cells.
fn stored_cells(rig: &Rig) -> Vec<Value> {
    let export = rig.run(&["results", "export", "--last", "1", "--format", "json"]).exits(0).json();
    export["runs"][0]["measurements"].as_array().cloned().unwrap_or_default()
}

#[track_caller]
fn stored(rig: &Rig, id: &str) -> Value {
    stored_cells(rig).into_iter().find(|cell| cell["id"] == id).unwrap_or_else(|| panic!("{id} is not stored"))
}

/// Expects the text anywhere in a value.
#[track_caller]
fn assert_says(value: &Value, text: &str) {
    assert!(value.to_string().contains(text), "`{text}` is not in {value}");
}

/// The content of the latest report file with this ending.
fn report(rig: &Rig, ending: &str) -> String {
    let files = walkdir::WalkDir::new(rig.path("out")).follow_links(true).sort_by_file_name().into_iter().flatten();
    let file = files.filter(|file| file.path().to_string_lossy().ends_with(ending)).last();
    fs::read_to_string(file.unwrap_or_else(|| panic!("no {ending} report")).path()).unwrap()
}
