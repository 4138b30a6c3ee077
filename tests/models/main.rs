//! Models, datasets and backends. All tests share one user cache, so each toolchain is installed once.

#[path = "../support/adb.rs"]
mod adb;
#[path = "../support/checks.rs"]
mod board_checks;
#[path = "../support/guide.rs"]
mod guide;
#[path = "../support/servers.rs"]
mod servers;
#[path = "../support/mod.rs"]
mod support;
#[path = "../support/userland.rs"]
mod userland;

mod accuracy;
mod axes;
mod bare_board;
mod bench;
mod benchncnn;
mod bisecting;
mod board_check;
mod checks;
mod conversions;
mod datasets;
mod describing;
mod guides;
mod k230;
mod layouts;
mod litert;
mod llama;
mod npus;
mod openvino;
mod outputs;
mod overrides;
mod planted;
mod profiles;
mod quickstart;
mod runner;
mod silent;
mod stacks;
mod stand_ins;
mod telemetry;
mod tensil;
mod tensorrt;
mod timing;
mod tuning;
mod vendors;

use serde_json::Value;
use support::{Outcome, Rig};

/// The model `hues`, its data, and the step `made` that writes them and their broken relatives.
const HUES: &str = "
kind: step
name: made
toolchain: onnxruntime
inputs: {script: ./files/fixtures.py}
run: python {{ inputs.script }} {{ out }}
---
{kind: dataset, name: train, format: npy, samples: 'made:train.npy'}
---
{kind: dataset, name: test, format: npy, samples: 'made:test.npy', labels: 'made:labels.npy'}
---
kind: model
name: hues
onnx: made:hues.onnx
input: {name: image, shape: [1, 3, 8, 8], mean: [128], std: [64]}
calibration: {dataset: train, count: 24}
accuracy: {dataset: test}
";

fn with_cache(mut rig: Rig) -> Rig {
    rig.set_env("XDG_CACHE_HOME", support::kept_dir().join("models-cache").display());
    rig
}

/// A project with `HUES` and these recipes.
fn project(recipes: &str) -> Rig {
    let rig = with_cache(Rig::new(recipes));
    rig.write("recipes/hues.yaml", HUES);
    rig.write("recipes/files/fixtures.py", include_str!("files/fixtures.py"));
    rig
}

/// A board on this machine, which shares no lease with other tests. It ends in `---`.
fn board(name: &str, board_type: &str) -> String {
    format!("{{kind: board, name: {name}, type: {board_type}, local: {{}}, workdir: '@TMP@/{name}'}}\n---\n")
}

trait Find {
    /// The one task whose id holds all of these words.
    fn find(&self, words: &str) -> Value;
}

impl Find for Outcome {
    #[track_caller]
    fn find(&self, words: &str) -> Value {
        let fits = |task: &Value| {
            let parts: Vec<_> = task["id"].as_str().unwrap().split(['[', ',', ']']).collect();
            words.split(' ').all(|word| {
                word.strip_prefix('!')
                    .map_or(parts.contains(&word), |axis| !parts.iter().any(|part| part.starts_with(axis)))
            })
        };
        let mut found: Vec<_> = self.tasks().into_iter().filter(fits).collect();
        assert_eq!(found.len(), 1, "tasks with `{words}`\n{}", self.stderr);
        found.remove(0)
    }
}

#[track_caller]
fn value(task: &Value, metric: &str) -> f64 {
    task["metrics"][metric]["value"].as_f64().unwrap_or_else(|| panic!("no {metric} in {task:#}"))
}

/// Expects this status, and this text in the task's error or unmet conditions.
#[track_caller]
fn ends(task: &Value, status: &str, cause: &str) {
    assert_eq!(task["status"], status, "{task:#}");
    assert!(format!("{} {}", task["error"], task["unmet"]).contains(cause), "no `{cause}` in {task:#}");
}

#[track_caller]
fn passes(task: &Value) {
    assert_eq!(task["status"], "measured", "{task:#}");
    assert!(task["error"].is_null() && task["unmet"].as_array().is_none_or(Vec::is_empty), "{task:#}");
}
