//! Which commit: branches that are followed, paired runs, and bisection, on real git repositories.

#[path = "../support/mod.rs"]
mod support;

#[path = "../support/servers.rs"]
mod servers;

mod against;
mod bisect;
mod compiled;
mod follow;
mod pins;

use serde_json::Value;
use std::path::{Path, PathBuf};
use support::{Outcome, Rig, sh};

const SPIN: &str = "benchmark/spin[board=local]";
const GIT: &str = "git() { command git -c user.name=Nobody -c user.email=nobody@example.com \"$@\"; }";

/// The source `app`, a step that fails where that has a file `broken`, and a benchmark that prints its `cost`.
const RECIPES: &str = "kind: source
name: app
git: ../../app
revision: main
follow: true
---
kind: step
name: program
inputs: {app: app}
run: |
  test ! -e {{ inputs.app }}/broken
  cat {{ inputs.app }}/cost* | awk '{ sum += $1 } END { print sum }' > {{ out }}/cost
---
kind: benchmark
name: spin
inputs: {cost: 'program:cost'}
invocations: 3
run: |
  cat {{ inputs.cost }} >> @TMP@/turns
  . @TMP@/board
  echo took $(($(cat {{ inputs.cost }}) * speed)) us
parse: {metrics: {latency_ms: {regex: 'took ([0-9]+) us', unit: us}}}
---
kind: pipeline
name: nightly
targets: [spin]
baseline: main
";

/// A git repository beside the project.
struct Repository(PathBuf);

impl Repository {
    fn new(dir: &Path) -> Repository {
        sh(dir, "git init -q -b main");
        Repository(dir.to_owned())
    }

    #[track_caller]
    fn git(&self, script: &str) -> String {
        sh(&self.0, &format!("{GIT}; {script}"))
    }

    /// Runs the script, commits the result, and returns the commit.
    #[track_caller]
    fn commit(&self, subject: &str, script: &str) -> String {
        let subject = boardrig_core::text::shell_word(subject);
        self.git(&format!("{script}; git add -A; git commit -q --allow-empty -m {subject}; git rev-parse HEAD"))
    }

    /// Commits that change nothing that is measured.
    fn idle(&self, count: usize) -> String {
        for _ in 0..count {
            self.commit("Edit the notes", "echo >> notes-$(git branch --show-current)");
        }
        self.git("git rev-parse HEAD")
    }
}

/// A project with these recipes, and `app` at a cost of 100.
fn project(recipes: &str) -> (Rig, Repository) {
    let rig = Rig::new(recipes);
    board_does(&rig, "speed=100");
    let app = Repository::new(&rig.outside("app"));
    app.commit("Start", "echo 100 > cost");
    (rig, app)
}

/// What the board runs in each invocation. It sets `speed`.
fn board_does(rig: &Rig, script: &str) {
    std::fs::write(rig.outside("board"), script).unwrap();
}

/// The cost that each invocation had since this was last called.
fn turns(rig: &Rig) -> Vec<u32> {
    let text = std::fs::read_to_string(rig.outside("turns")).unwrap_or_default();
    std::fs::write(rig.outside("turns"), "").unwrap();
    text.lines().map(|line| line.parse().unwrap()).collect()
}

#[track_caller]
fn latency(outcome: &Outcome) -> Value {
    outcome.task(SPIN)["metrics"]["latency_ms"].clone()
}

#[track_caller]
fn report(rig: &Rig, extension: &str) -> String {
    rig.read(&format!("out/reports/latest/report.{extension}"))
}

#[track_caller]
fn has(text: &str, wanted: &str) {
    assert!(text.contains(wanted), "`{wanted}` is missing from:\n{}", &text[text.find("<body").unwrap_or(0)..]);
}

/// Every file of the project that is the user's, with its digest.
fn users_files(rig: &Rig) -> String {
    rig.sh("find . -type f ! -path './.boardrig/*' ! -path './out/*' | sort | xargs sha256sum")
}
