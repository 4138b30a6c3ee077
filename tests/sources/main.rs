//! Sources and the lock, against servers and repositories that each test makes on this machine.

#[path = "../support/mod.rs"]
mod support;

mod archives;
mod catalog;
mod debian;
mod downloads;
mod git;
mod hub;
mod lock;
mod pypi;
mod recipes;
mod release;
mod server;
mod supplied;
mod tls;

use sha2::Digest;
use std::path::{Path, PathBuf};
use support::{Outcome, Rig, sh};

/// The source that `rig` defines.
const ID: &str = "source/it";

fn recipe(settings: &str) -> String {
    format!("kind: source\nname: it\n{settings}\n")
}

/// A project with one source.
fn rig(settings: &str) -> Rig {
    let mut rig = Rig::new(&recipe(settings));
    rig.set_env("NO_PROXY", "127.0.0.1,127.0.0.2");
    rig.set_env("no_proxy", "127.0.0.1,127.0.0.2");
    rig
}

#[track_caller]
fn fetch(rig: &Rig, exit: i32) -> Outcome {
    rig.json(&["run", ID], exit)
}

/// Fetches the source, and returns the folder of its outputs.
#[track_caller]
fn outputs(rig: &Rig) -> PathBuf {
    fetch(rig, 0);
    rig.path("out/it")
}

#[track_caller]
fn output(rig: &Rig, name: &str) -> String {
    std::fs::read_to_string(outputs(rig).join(name)).unwrap_or_else(|cause| panic!("{name}: {cause}"))
}

#[track_caller]
fn names(dir: &Path) -> Vec<String> {
    let mut names: Vec<String> =
        dir.read_dir().unwrap().map(|file| file.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

/// Leaves the recipes and the lock, as a fresh clone on another machine has them.
fn go_cold(rig: &Rig) {
    sh(rig.dir.path(), "rm -rf cache project/.boardrig project/out");
}

fn sha256(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(sha2::Sha256::digest(bytes.as_ref()))
}

/// Expects the secret in no output, and in no file that boardrig wrote.
#[track_caller]
fn assert_hidden(rig: &Rig, outcome: &Outcome, secret: &str) {
    assert!(!outcome.stdout.contains(secret) && !outcome.stderr.contains(secret), "{outcome:?}");
    let files = [rig.root(), rig.outside("cache")].into_iter().flat_map(walkdir::WalkDir::new).flatten();
    for file in files.filter(|file| file.file_type().is_file()) {
        let content = std::fs::read(file.path()).unwrap();
        assert!(!String::from_utf8_lossy(&content).contains(secret), "{} has the secret", file.path().display());
    }
}
