use crate::{Find, board, ends, passes, project, value};

#[test]
fn scores_come_with_their_count_and_interval_on_held_out_samples() {
    let rig = project(
        "{kind: model, name: one-set, extends: hues, calibration: {dataset: test, count: 24}}
---
{kind: dataset, name: copy, extends: test}
---
{kind: model, name: leaky, extends: hues, calibration: {dataset: copy, count: 24}}
---
{kind: dataset, name: shifted, extends: test, labels: 'made:shifted-labels.npy'}
---
{kind: model, name: mislabelled, extends: hues, accuracy: {dataset: shifted}}
---
{kind: model, name: no-data, extends: hues, accuracy: null}
---
{kind: benchmark, name: all, models: [hues, one-set, leaky, mislabelled, no-data], backends: [onnxruntime], matrix: {precision: [int8]}, simulate: true}
---
{kind: benchmark, name: brief, extends: all, models: [hues], accuracy: {budget: 12, metric: top5}}",
    );
    let run = rig.json(&["run", "all", "brief"], 0);
    let run = run.says("24 of the 60 scored samples also calibrated the model").says("does no better than guessing");
    let cell = run.find("benchmark/all model=hues");
    assert_eq!((value(&cell, "top1"), value(&cell, "float_top1"), value(&cell, "top1_loss")), (1.0, 1.0, 0.0));
    assert!(cell["flags"].as_array().unwrap().contains(&"simulated".into()) && cell["metrics"]["latency_ms"].is_null());
    for metric in ["top1", "top5", "agreement", "output_cosine", "top1_loss"] {
        let score = &cell["metrics"][metric];
        assert!(score["n"] == 60 && score["low"].as_f64().unwrap() < score["high"].as_f64().unwrap(), "{score}");
    }
    assert_eq!(run.find("benchmark/all model=one-set")["metrics"]["top1"]["n"], 36);
    assert_eq!(run.find("benchmark/brief")["metrics"]["top5"]["n"], 12);
    assert_eq!(value(&run.find("benchmark/all model=mislabelled"), "top1"), 0.0);
    assert!(value(&run.find("benchmark/all model=no-data"), "output_cosine") > 0.9);
}

#[test]
#[ignore = "slow"]
fn an_input_that_is_no_image_is_scored_and_its_calibration_scale_is_checked() {
    let rig = project(
        "{kind: dataset, name: vectors, format: npy, samples: 'made:vectors.npy', labels: 'made:labels.npy'}
---
{kind: dataset, name: large, format: npy, samples: 'made:vectors-too-large.npy'}
---
kind: model
name: sound
onnx: made:vectors.onnx
input: {name: image, shape: [1, 3]}
calibration: {dataset: vectors, count: 30}
accuracy: {dataset: vectors}
---
{kind: model, name: mis-scaled, extends: sound, calibration: {dataset: large}}
---
{kind: benchmark, name: all, models: [sound, mis-scaled], matrix: {precision: [int8]}, simulate: true}",
    );
    let run = rig.json(&["run", "all"], 1);
    for backend in ["onnxruntime", "ncnn"] {
        assert_eq!(value(&run.find(&format!("benchmark/all model=sound backend={backend}")), "top1"), 1.0);
        let cell = run.find(&format!("benchmark/all model=mis-scaled backend={backend}"));
        ends(&cell, "failed", "the calibration samples are mis-scaled");
    }
}

#[test]
#[ignore = "slow"]
fn a_detector_is_scored_in_the_pixels_of_the_original_images() {
    let rig = project(
        "{kind: dataset, name: scenes, format: coco, samples: 'made:scenes', labels: 'made:instances.json'}
---
{kind: dataset, name: reordered, extends: scenes, classes: ./files/classes.txt}
---
kind: model
name: letterboxed
onnx: made:detector.onnx
input: {name: image, shape: [1, 3, 32, 32], resize: letterbox, std: [255]}
accuracy: {dataset: scenes}
---
{kind: model, name: bgr, extends: letterboxed, input: {color: bgr}}
---
{kind: model, name: swapped, extends: letterboxed, accuracy: {dataset: reordered}}
---
{kind: benchmark, name: all, models: [letterboxed, bgr, swapped], backends: [onnxruntime], simulate: true, accuracy: {metric: map}}",
    );
    rig.write("recipes/files/classes.txt", "green\nred\n");
    let run = rig.json(&["run", "all"], 0);
    let cell = run.find("benchmark/all model=letterboxed");
    assert!(["map", "map50", "float_map"].iter().all(|metric| value(&cell, metric) > 0.999), "{cell:#}");
    assert_eq!(cell["metrics"]["map"]["n"], 12);
    assert!(value(&run.find("benchmark/all model=bgr"), "map") < 0.6);
    assert!(value(&run.find("benchmark/all model=swapped"), "map") < 0.1);
}

#[test]
#[ignore = "slow"]
fn a_models_own_step_scores_the_outputs_of_a_board_and_of_a_simulator() {
    let rig = project(&format!(
        "{}{{kind: board-type, name: pc, backends: [onnxruntime]}}
---
kind: model
name: scored
extends: hues
score:
  toolchain: onnxruntime
  inputs: {{tools: model-tools, script: ./files/reds.py}}
  env: {{PYTHONPATH: '{{{{ inputs.tools }}}}'}}
  run: python {{{{ inputs.script }}}} {{{{ inputs.outputs }}}} {{{{ inputs.float }}}}
  parse: {{metrics: {{reds: {{regex: 'reds (\\d+)', better: higher}}}}}}
---
{{kind: benchmark, name: real, models: [scored], boards: [pc], invocations: 1, require: [reds == 10], accuracy: {{metric: reds}}}}
---
{{kind: benchmark, name: simulated, extends: real, simulate: true, require: [reds > 10]}}",
        board("desk", "pc")
    ));
    let script =
        "import sys, interchange\nprint('reds', (interchange.read_outputs(*sys.argv[1:])[0].argmax(1) == 4).sum())";
    rig.write("recipes/files/reds.py", script);
    let run = rig.json(&["run", "real", "simulated"], 3);
    passes(&run.find("benchmark/real"));
    ends(&run.find("benchmark/simulated"), "measured", "reds is 10");
}

/// Notes each `infer`'s mode, and fails `time` or the model's own `score` if the other is running.
const MODED: &str = "
kind: model
name: scored
extends: hues
score:
  inputs: {script: ./files/score.sh}
  run: sh {{ inputs.script }} {{ inputs.outputs }} @TMP@
  parse: {metrics: {mode: {regex: 'mode (\\d+)'}, top1: {regex: 'top1 ([0-9.]+)'}}}
  require: [top1 > 0.5]
---
kind: backend
name: moded
extends: onnxruntime
time:
  run: mkdir @TMP@/busy; sleep 0.3; rmdir @TMP@/busy; echo took 5 ms
  parse: {metrics: {latency_ms: {regex: 'took (\\d+) ms'}}}
  warmup: 0
infer:
  params: {mode: 0}
  run: |
    sh {{ inputs.scripts }}/start.sh infer {{ inputs.converted }} {{ inputs.samples }} {{ out }}
    echo {{ params.mode }} > {{ out }}/mode
---
{kind: board-type, name: pc, backends: [moded]}
---
kind: benchmark
name: b
models: [scored]
boards: [pc]
matrix: {stage: [1, 2, 3]}
params: {mode: '{{ matrix.stage }}'}
inputs: {own: 'model/scored'}
invocations: 3
---
{kind: pipeline, name: nightly, targets: [b], baseline: main, gates: {own_top1: {regression: 1pp}}}
";

#[test]
fn each_cell_is_scored_in_the_mode_that_was_timed_and_never_while_this_machine_is_timed() {
    let rig = project(&(board("desk", "pc") + MODED));
    // The step's `require` is about each value that it prints, also under the name of a built-in score.
    let script = "set -e; mkdir $2/busy; sleep 1; rmdir $2/busy; echo mode $(cat $1/mode)
        echo top1 0.9; echo top1 0.9; [ $(cat $1/mode) != 3 ] || echo top1 0.2";
    rig.write("recipes/files/score.sh", script);
    rig.json(&["check"], 0);
    let run = rig.json(&["run", "b", "--jobs", "1"], 3);
    for stage in [1, 2] {
        let cell = run.find(&format!("benchmark/b stage={stage}"));
        passes(&cell);
        assert_eq!(value(&cell, "mode"), f64::from(stage));
        assert_eq!(value(&cell, "own_top1"), 0.9);
        assert!(cell["metrics"]["top1"]["low"].is_number(), "the built-in score is the one with an interval");
    }
    ends(&run.find("benchmark/b stage=3"), "measured", "top1 is 0.2");
}

#[test]
fn resuming_keeps_a_models_own_score_only_while_the_programs_behind_it_are_the_same() {
    let recipes = "
kind: model
name: scored
extends: hues
score: {run: '@TMP@/tool', parse: {metrics: {iou: {regex: 'iou ([0-9]+)'}}}}
---
{kind: benchmark, name: b, models: [scored], backends: [onnxruntime], simulate: true}
---
{kind: board-type, name: pc}
---
{kind: benchmark, name: stuck, boards: [desk], run: 'sleep 600'}";
    let rig = project(&(board("desk", "pc") + recipes));
    for (iou, is_kept) in [(7, true), (1, false)] {
        rig.sh("printf '#!/bin/sh\\necho iou 7' > ../tool; chmod +x ../tool");
        let mut cell = serde_json::Value::Null;
        for resume in [&[][..], &["--resume"]] {
            let running = rig.start(&[&["run", "b", "stuck", "--json"], resume].concat());
            crate::support::wait_until("the cell is scored", || running.stderr().contains("measured benchmark/b"));
            running.signal("INT");
            cell = running.wait().exits(130).find("benchmark/b");
            rig.sh(&format!("sed -i 's/iou 7/iou {iou}/' ../tool"));
        }
        assert_eq!((value(&cell, "iou"), cell["reason"].is_string()), (f64::from(iou), is_kept), "{cell:#}");
    }
}
