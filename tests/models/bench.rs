//! `boardrig bench`: model files measured with no recipes.

use crate::servers::{Options, Server};
use crate::support::{Outcome, Rig};
use crate::{Find, ends, passes, project, value, with_cache};
use serde_json::Value;
use std::path::Path;

/// Boards with made-up backends, which take no time. `sound` runs the float model, `slow` does so more slowly,
/// `broken` cannot convert, and `ruinous` converts and gives nonsense.
const LAB: &str = r#"
kind: backend
name: sound
precisions: [fp32, int8]
calibrated: [int8]
toolchain: onnxruntime
inputs: {tools: model-tools, script: ./files/answers.py}
env: {PYTHONPATH: "{{ inputs.tools }}"}
params: {ms: 1, sign: 1}
convert: {run: "cp -L {{ inputs.model }} {{ out }}/model.onnx"}
simulate: {run: "python {{ inputs.script }} {{ params.sign }} infer {{ inputs.converted }} {{ inputs.samples }} {{ out }}"}
time:
  run: "echo took {{ params.ms * model.input.height }}"
  parse: {metrics: {latency_ms: {regex: 'took (\d+)'}}}
---
{kind: backend, name: slow, extends: sound, params: {ms: 2}}
---
{kind: backend, name: ruinous, extends: sound, params: {sign: -1}}
---
{kind: backend, name: broken, extends: sound, convert: {run: "echo no such layer: Pool >&2; exit 1"}}
---
{kind: board-type, name: mixed, backends: [broken, slow, sound]}
---
{kind: board, name: desk, type: mixed, local: {}, workdir: '@TMP@/desk'}
---
{kind: board-type, name: risky, backends: [ruinous, sound]}
---
{kind: board, name: shelf, type: risky, local: {}, workdir: '@TMP@/shelf'}
---
{kind: board-type, name: useless, backends: [broken]}
---
{kind: board, name: bin, type: useless, local: {}, workdir: '@TMP@/bin'}
"#;

const ANSWERS: &str = "
import sys, harness, onnxruntime
sign = float(sys.argv.pop(1))
def load(arguments, *inputs):
    session = onnxruntime.InferenceSession(f'{arguments.model}/model.onnx')
    return lambda image: [sign * session.run(None, {'image': image})[0]]
harness.main(load)
";

/// A project with `LAB`, and the test models and data in `parts/`.
fn lab() -> Rig {
    let rig = project(LAB);
    rig.write("recipes/files/answers.py", ANSWERS);
    rig.json(&["run", "made"], 0);
    rig.sh("cp -RL out/made parts && chmod -R u+w parts && rm -r out");
    rig
}

/// A folder that is no project, with the same `parts/`.
pub fn folder() -> Rig {
    let rig = with_cache(Rig::empty());
    lab().sh(&format!("cp -R parts '{}'", rig.root().display()));
    rig
}

pub fn bench(rig: &Rig, line: &str) -> Outcome {
    rig.run(&Vec::from_iter(["bench"].into_iter().chain(line.split(' '))))
}

/// The ids of the cells that were measured.
fn measured(run: &Outcome) -> Vec<Value> {
    run.tasks().into_iter().filter(|task| task["status"] == "measured").map(|task| task["id"].clone()).collect()
}

#[test]
fn files_of_any_name_are_measured_in_a_plain_folder_and_saved_as_a_project() {
    let rig = folder();
    let odd = "it's {{ \"é\" }} #1/model.onnx";
    for path in [odd, "b/model.onnx"] {
        rig.write(path, std::fs::read(rig.path("parts/hues.onnx")).unwrap());
    }
    rig.sh("mv parts/folders '{% photos' && rm -r parts");
    rig.write("recipes/bench.yaml", "# mine\n");
    let asked = ["bench", odd, "b/model.onnx", "--backend", "onnxruntime", "--data", "{% photos", "--save"];
    let run = rig.json(&asked, 0);
    for model in ["it-s-é-1-model", "b-model"] {
        let cell = run.find(&format!("benchmark/bench model={model}"));
        assert!(value(&cell, "latency_ms") > 0.0 && value(&cell, "top1") == 1.0, "{cell:#}");
    }
    let report = std::fs::read_to_string(run.json()["reports"][0].as_str().unwrap()).unwrap();
    assert!(report.contains("Across models and sizes") && report.contains("--resize crop --mean 123.675,"));
    assert_eq!(run.json()["saved"], serde_json::json!(["recipes/bench-2.yaml", "boardrig.yaml", "boardrig.lock"]));
    assert_eq!(rig.read("recipes/bench.yaml"), "# mine\n");
    assert_eq!(rig.sh("ls -A | wc -l"), "7", "{}", rig.sh("ls -A"));

    rig.sh("cp -R . ../moved && rm -r ./*");
    let planned = rig.json(&["-C", "../moved", "plan"], 0);
    let cells = planned.tasks().into_iter().filter(|task| task["action"] == "measure").map(|task| task["id"].clone());
    assert_eq!(Vec::from_iter(cells), measured(&run));
    rig.json(&["-C", "../moved", "lock", "--locked"], 0);
}

#[test]
fn a_projects_boards_are_used_and_only_a_backend_that_was_picked_may_fail_to_convert() {
    let rig = lab();
    let listing = "find . -path ./bench-reports -prune -o -type f -exec cksum {} + | sort";
    let before = rig.sh(listing);
    let line = "parts/dynamic-size.onnx --board desk --shape image=1x3x8x8 --shape image=1x3x16x16";
    let first = bench(&rig, line).exits(0).says("size=16]: about 32 ms so far");
    let table = first.says("broken cannot convert it").says("no such layer: Pool").stdout;
    let rows = regex::Regex::new(r"(?m)^(\d) +(\w+) +fp32 +(\d+) +(\d+) ").unwrap();
    let rows = Vec::from_iter(rows.captures_iter(&table).map(|row| row.extract::<4>().1.join(" ")));
    assert_eq!(rows, ["1 sound 8 8", "2 slow 8 16", "1 sound 16 16", "2 slow 16 32"], "{table}");
    assert_eq!(rig.sh(listing), before);
    assert!(rig.sh("ls bench-reports/*/report-charts").contains("sweep-dynamic-size-along-size"));
    rig.run(&["logs", "model/dynamic-size[backend=broken,precision=fp32,size=8]"]).exits(0).says("no such layer");

    let again = bench(&rig, &format!("{line} --json --save")).exits(0);
    assert!(again.tasks().iter().all(|task| task["status"] != "built"), "{}", again.stderr);
    assert_eq!(measured(&rig.json(&["run", "bench"], 0)), measured(&again));

    bench(&rig, "parts/hues.onnx --board desk --backend sound,broken").exits(1);
    bench(&rig, "parts/hues.onnx --board bin").exits(1).says("nothing was measured for board bin, model hues");
    let ruined = bench(&rig, "parts/hues.onnx --board shelf --json").exits(3);
    passes(&ruined.find("benchmark/bench backend=sound"));
    ends(&ruined.find("benchmark/bench backend=ruinous"), "measured", "output_");
}

#[test]
fn what_cannot_be_measured_is_refused_before_any_board_is_asked() {
    let rig = folder();
    let server = Server::openssh();
    rig.sh("echo words > parts/text.txt && echo words > parts/net.pt && echo words > parts/net.tflite");
    for (line, exit, cause) in [
        ("parts/absent.onnx", 2, "cannot open parts/absent.onnx"),
        ("parts/net.pt", 2, ".onnx, .tflite, .gguf"),
        ("parts/hues.onnx parts/truncated.onnx", 1, "parts/truncated.onnx: the model's file is not ONNX"),
        ("parts/net.tflite", 1, "is not TensorFlow Lite"),
        ("hf:lab/net", 2, "hf:OWNER/REPO/FILE"),
        ("parts/hues.onnx --shape imag=1x3x8x8", 2, "did you mean `image`"),
        ("parts/hues.onnx --shape image=1x3x9x9", 2, "has the shape [1, 3, 8, 8], not 1x3x9x9"),
        ("parts/hues.onnx --backend onxruntime", 2, "did you mean `onnxruntime`"),
        ("parts/hues.onnx --data parts/text.txt", 2, "cannot feed model hues"),
        ("parts/vectors.onnx --std 255", 2, "no model takes one"),
    ] {
        bench(&rig, &format!("{line} --board root@127.0.0.1:{}", server.port)).exits(exit).says(cause);
    }
    assert!(!server.log().contains("root"), "{}", server.log());
    bench(&rig, "parts/hues.onnx --precision fp32,int8").exits(2).says("add `--data PATH`");
    bench(&rig, "parts/hues.onnx --precision fp32,in8").exits(2).says("for precision in8");
    bench(&rig, "parts/hues.onnx --precision int8 --data parts/one.npy").exits(2).says("too few to calibrate");
    assert_eq!(rig.sh("ls -A"), "parts");
}

/// Lets `alias` stand for the server, as the user's SSH configuration would.
pub fn name_in_ssh_config(rig: &Rig, alias: &str, port: u16, key: &Path) {
    let login = format!("Host *\nUser root\nIdentityFile {}\n", key.display());
    rig.write("../home/.ssh/config", format!("Host {alias}\nHostName 127.0.0.1\nPort {port}\n{login}"));
}

#[test]
fn a_host_without_the_runtime_is_told_what_to_install_and_its_key_is_remembered() {
    let rig = folder();
    let boot =
        "mkdir -p bin; printf '#!/bin/sh\\n[ \"$1\" = -V ] && echo Python 3.6.9\\n' >bin/python3; chmod 755 bin/*";
    let login = "PATH=$(dirname \"$0\")/bin:$PATH";
    let mut server = Server::with(Options { boot: boot.to_owned(), login: login.to_owned(), ..Options::default() });
    let alias = format!("sbc-{}", fastrand::u64(..));
    name_in_ssh_config(&rig, &alias, server.port, &server.key());
    let line = format!("parts/hues.onnx --board {alias} --backend ncnn");
    bench(&rig, &line).exits(4).says("trusting the host key").says("Python 3.6").says("pip install numpy pillow ncnn");
    server.change_host_key();
    bench(&rig, &line).exits(4).says(&format!("boardrig boards trust {alias}"));
    rig.run(&["boards", "trust", &alias]).exits(0);
    bench(&rig, &line).exits(4).says("cannot run ncnn");
}

#[test]
#[ignore = "slow"]
fn a_new_host_runs_int8_calibrated_on_samples_that_are_not_scored() {
    let rig = folder();
    let server = Server::openssh();
    let alias = format!("sbc-{}", fastrand::u64(..));
    name_in_ssh_config(&rig, &alias, server.port, &server.key());
    let board = format!("root@{alias}:{}", server.port);
    let line = "parts/hues.onnx --data parts/folders --precision fp32,int8 --mean 128 --std 64 --resize stretch";
    let run = bench(&rig, &format!("{line} --board {board} --json --save")).exits(0);
    assert_eq!(run.json()["notes"], serde_json::json!([]));
    assert_eq!(measured(&run).len(), 6, "{}", run.stderr);
    for id in measured(&run) {
        let cell = run.task(id.as_str().unwrap());
        assert!(value(&cell, "top1") == 1.0 && cell["metrics"]["top1"]["n"] == 40, "{cell:#}");
        assert_eq!(cell["board"], format!("{alias}-{}", server.port));
    }
    let again = rig.json(&["run", "--locked"], 0);
    assert_eq!(measured(&again), measured(&run));
    assert!(!again.stderr.contains("trusting"), "{}", again.stderr);
}

#[test]
#[ignore = "slow"]
fn a_text_model_from_the_hub_gets_a_usual_length_and_says_so() {
    let rig = with_cache(Rig::empty());
    let run = bench(&rig, "hf:Xenova/all-MiniLM-L6-v2/onnx/model.onnx --json").exits(0);
    assert!(run.json()["notes"][0].as_str().unwrap().contains("`--shape input_ids=1x128`"), "{}", run.stdout);
    for backend in ["onnxruntime", "openvino"] {
        let cell = run.find(&format!("benchmark/bench model=all-MiniLM-L6-v2 backend={backend}"));
        assert!(value(&cell, "latency_ms") > 0.0 && value(&cell, "output_cosine") > 0.999, "{cell:#}");
    }
    assert_eq!(rig.sh("ls -A"), "bench-reports");
}
