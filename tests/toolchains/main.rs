//! Toolchains, against the real pip, micromamba, Docker, Podman and registry.
//!
//! Ordinary tests use the machine's engine. One that stops an engine, fills its disk or hides files from it starts its
//! own, which takes root.

#[path = "../support/mod.rs"]
mod support;

mod archives;
mod catalog;
mod conda;
mod dockerfiles;
mod endings;
mod engines;
mod fixtures;
mod host;
mod python;
mod registry;
mod steps;
mod tls;

use std::process::Command;
use support::{Outcome, Rig, Running, sh, wait_until};

/// The step and the toolchain that `recipes` defines.
const STEP: &str = "step/it";
const TOOLCHAIN: &str = "toolchain/tools";

/// A toolchain, and a step in it whose script's output is kept in `result`.
fn recipes(toolchain: &str, script: &str, settings: &str) -> String {
    let script = script.replace('\n', "\n  ");
    format!(
        "kind: toolchain\nname: tools\n{toolchain}\n---\n\
         kind: step\nname: it\ntoolchain: tools\nrun: |\n  exec 3>&1 >{{{{ out }}}}/result\n  {script}\n{settings}\n"
    )
}

fn rig(toolchain: &str, script: &str, settings: &str) -> Rig {
    Rig::new(&recipes(toolchain, script, settings))
}

#[track_caller]
fn run(rig: &Rig, exit: i32) -> Outcome {
    rig.json(&["run", STEP], exit)
}

/// Runs the step, and returns what its script printed.
#[track_caller]
fn result(rig: &Rig) -> String {
    run(rig, 0);
    rig.read("out/it/result").trim().to_owned()
}

/// Starts the step, and waits until its script has done `echo started >&3`.
#[track_caller]
fn start(rig: &Rig) -> Running {
    let log = rig.path(".boardrig/logs/step/it.log");
    let _ = std::fs::remove_file(&log);
    let mut running = rig.start(&["run", STEP, "--json"]);
    wait_until("the script has started", || {
        assert!(running.child.try_wait().unwrap().is_none(), "{}", running.stderr());
        std::fs::read_to_string(&log).is_ok_and(|log| log.contains("started"))
    });
    running
}

/// Leaves the recipes and the lock, as a fresh clone on another machine has them.
fn go_cold(rig: &Rig) {
    sh(rig.dir.path(), "rm -rf cache project/.boardrig project/out");
}

#[track_caller]
fn output(command: &mut Command) -> String {
    let done = command.output().unwrap_or_else(|cause| panic!("{command:?}: {cause}"));
    assert!(done.status.success(), "{command:?}: {}", String::from_utf8_lossy(&done.stderr));
    String::from_utf8(done.stdout).unwrap().trim().to_owned()
}

/// A word that no other test has.
fn unique() -> String {
    format!("t{:012x}", fastrand::u64(..1 << 48))
}

/// Expects the text in no file of the project or the cache.
#[track_caller]
fn assert_not_stored(rig: &Rig, text: &str) {
    let files = [rig.root(), rig.outside("cache")].into_iter().flat_map(walkdir::WalkDir::new).flatten();
    for file in files.filter(|file| file.file_type().is_file()) {
        let content = std::fs::read(file.path()).unwrap();
        assert!(!String::from_utf8_lossy(&content).contains(text), "{} has {text}", file.path().display());
    }
}

/// Archives the step, lets `forget` take away what its toolchain came from, and rebuilds it with an empty cache.
#[track_caller]
fn rebuilt_from_archive(rig: &Rig, forget: impl FnOnce()) -> String {
    rig.json(&["archive", STEP, "--no-binary", "--output", "../a.tar"], 0);
    sh(rig.dir.path(), "rm -rf cache project; mkdir project; tar xf a.tar -C project --strip-components=1");
    forget();
    rig.json(&["rebuild"], 0);
    rig.read("out/it/result").trim().to_owned()
}
