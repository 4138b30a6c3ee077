//! Models through each backend's recipe and its runner, to their scores.

use super::{AXCL, HAILO, RKNN, Vendor, X5};
use crate::board_checks::Checks;
use crate::stacks::backend;
use crate::support::{Outcome, Rig};
use crate::{Find, ends, passes, value};
use serde_json::Value;

const MODELS: &str = "
{kind: step, name: maps, toolchain: onnxruntime, inputs: {script: ./files/maps.py}, run: 'python {{ inputs.script }} {{ out }}'}
---
{kind: dataset, name: pictures, format: npy, samples: 'maps:pictures.npy'}
---
{kind: dataset, name: features, format: npy, samples: 'maps:features.npy'}
---
kind: model
name: colour
onnx: maps:colour.onnx
input: {mean: [110, 128, 140], std: [50, 64, 72]}
calibration: {dataset: pictures, count: 24}
accuracy: {dataset: pictures}
---
{kind: model, name: grey, extends: colour, onnx: 'maps:grey.onnx', input: {mean: [110], std: [50]}}
---
kind: model
name: no-image
onnx: maps:colour.onnx
input: {color: none}
calibration: {dataset: features, count: 24}
accuracy: {dataset: features}
---
";

fn project(vendor: &Vendor, recipes: &[&str]) -> Rig {
    let runner = vendor.sanitized_runner(&format!("{}-runner", vendor.name));
    vendor.project(&[&runner, MODELS, &recipes.concat()].concat())
}

fn benchmark(name: &str, keys: &str) -> String {
    format!("{{kind: benchmark, name: {name}, invocations: 1, {keys}}}\n---\n")
}

/// A cell whose outputs are the float model's, but for this much rounding.
#[track_caller]
fn scored(run: &Outcome, words: &str, rounding: f64) -> Value {
    let cell = run.find(&format!("benchmark/{words}"));
    passes(&cell);
    assert!(value(&cell, "output_error") < rounding, "{cell:#}");
    assert_eq!(cell["metrics"]["latency_ms"]["scope"], "inference", "{cell:#}");
    assert!(value(&cell, "load_ms") > 0.0);
    cell
}

/// Expects `boards check` to find the library of this backend.
#[track_caller]
fn finds_runtime(rig: &Rig, board: &str, backend: &str, version: &str) {
    let outcome = rig.run(&["boards", "check", board, "--no-inference", "--json"]);
    Checks::of(&outcome).expect(&format!("runtime {backend}"), "ok", version);
}

#[test]
#[ignore = "slow"]
fn the_x5_takes_nv12_grey_and_floats_and_its_padding_and_scales_are_undone() {
    let rig = project(
        &X5,
        &[
            &X5.board("rdk-x5", "{system: null, boost: null}"),
            &backend("hb-mapper", "toolchain: onnxruntime"),
            &benchmark("usual", "models: [colour, grey, no-image], boards: [rdk-x5], require: [subgraphs == 1]"),
            &benchmark("floats", "models: [colour], boards: [rdk-x5], params: {input: featuremap, runs: 7}"),
        ],
    );
    let run = rig.json(&["run", "usual", "floats"], 0);
    scored(&run, "usual model=colour", 0.02);
    for cell in ["usual model=grey", "usual model=no-image", "floats"] {
        scored(&run, cell, 0.002);
    }
    finds_runtime(&rig, "rdk-x5-01", "hb-mapper", "libdnn 1.24.5");
}

#[test]
#[ignore = "slow"]
fn the_rk3588_takes_pixels_or_floats_with_the_channels_last_on_the_cores_that_are_asked_for() {
    let convert = "echo cores {{ params.cores }} {{ ['mean', model.input.mean, 'std', model.input.std] | join(\" \") \
                   if model.input.color != 'none' else [] }} > {{ out }}/model.rknn; mkdir {{ out }}/simulator; \
                   echo '{\"/head/Conv\": [\"/head/Conv\"]}' > {{ out }}/simulator/nodes.json";
    let rig = project(
        &RKNN,
        &[
            &RKNN.board("rk3588", "{runtime: echo 2.5.0, driver: null}"),
            &backend(
                "rknn",
                &format!(
                    "toolchain: host, convert: {{run: {convert:?}, parse: null}}, analyse: null, simulate: null, read_trace: {{toolchain: onnxruntime}}"
                ),
            ),
            &benchmark("usual", "models: [colour, no-image], boards: [rk3588]"),
            &benchmark("masks", "models: [colour], boards: [rk3588], matrix: {cores: [7, 5]}"),
        ],
    );
    let run = rig.json(&["run", "usual", "masks"], 1);
    for cell in ["usual model=colour", "usual model=no-image", "masks cores=7"] {
        scored(&run, cell, 1e-5);
    }
    ends(&run.find("benchmark/masks cores=5"), "failed", "`cores` is a mask");
    let profile = rig.json(&["profile", "usual[model=colour]"], 0).json();
    let conv = profile["layers"].as_array().unwrap().iter().find(|layer| layer["name"] == "/head/Conv").unwrap();
    assert!(conv["ms"] == 0.25 && conv["device"] == "NPU", "{profile:#}");
    finds_runtime(&rig, "rk3588-01", "rknn", "librknnrt 2.5.0");
}

#[test]
#[ignore = "slow"]
fn axcl_binds_tensors_whatever_their_names_and_gives_outputs_in_the_models_order() {
    let rig = project(
        &AXCL,
        &[
            &AXCL.board("m4c-hat", "null"),
            &backend("pulsar2", "toolchain: onnxruntime"),
            &benchmark("usual", "models: [colour, no-image], boards: [m4c-hat]"),
        ],
    );
    let run = rig.json(&["run", "usual"], 0);
    scored(&run, "usual model=colour", 1e-5);
    scored(&run, "usual model=no-image", 1e-5);
    finds_runtime(&rig, "m4c-hat-01", "pulsar2", "AXCL 3.6.2");
}

const NORMALISING: &str = "mean 110 128 140 std 50 64 72";

/// A Hailo-8, and a model for each name, base and text of a HEF.
fn hailo(models: &[[&str; 3]], benchmarks: &str) -> Rig {
    let mut recipes = HAILO.board("hailo-8", "{driver: null, firmware: null}");
    for [name, keys, _] in models {
        recipes += &format!("{{kind: model, name: {name}, files: {{hef: ./files/{name}.hef}}, {keys}}}\n---\n");
    }
    let rig = project(&HAILO, &[&recipes, benchmarks]);
    for [name, _, hef] in models {
        rig.write(&format!("recipes/files/{name}.hef"), hef);
    }
    rig
}

#[test]
#[ignore = "slow"]
fn hailo_is_scored_whether_or_not_the_hef_normalises_and_its_times_say_what_they_include() {
    let rig = hailo(
        &[
            ["pixels", "extends: colour", NORMALISING],
            ["normalised", "extends: colour", "plain"],
            ["values", "extends: no-image", "plain"],
            ["square", "extends: colour, onnx: 'maps:square.onnx'", &format!("square {NORMALISING}")],
            ["wrong", "extends: colour", "mean 0 0 0 std 255 255 255"],
        ],
        &(benchmark("usual", "models: [pixels], boards: [hailo-8]")
            + &benchmark(
                "short",
                "models: [normalised, values, square, wrong], boards: [hailo-8], params: {seconds: 0}",
            )),
    );
    let run = rig.json(&["run", "usual", "short"], 3);
    let cell = scored(&run, "usual", 1e-5);
    assert_eq!(value(&cell, "latency_ms"), 5.25);
    assert_eq!(cell["metrics"]["with_copies_ms"]["scope"], "inference with copies");
    assert_eq!(value(&cell, "fps"), 180.0);
    assert!(scored(&run, "short model=square", 1e-5)["metrics"]["fps"].is_null());
    scored(&run, "short model=normalised", 0.02);
    scored(&run, "short model=values", 0.02);
    assert!(run.find("benchmark/short model=wrong")["unmet"].to_string().contains("output_error"));
    finds_runtime(&rig, "hailo-8-01", "hailo", "HailoRT 4.20.0");
}

#[test]
#[ignore = "slow"]
fn a_hef_that_cannot_be_compared_is_refused_and_is_timed_as_a_model_of_its_own() {
    let rig = hailo(
        &[
            ["nms", "extends: colour", "nms"],
            ["cut", "extends: colour", "cut"],
            ["camera", "extends: colour", "nv12"],
            ["smaller", "extends: colour", "square"],
            ["alone", "input: {name: images, shape: [1, 3, 640, 640]}", "nms nv12"],
        ],
        &benchmark("all", "models: [nms, cut, camera, smaller, alone], boards: [hailo-8], params: {seconds: 15}"),
    );
    let run = rig.json(&["run", "all"], 1);
    for (model, cause) in [
        ("nms", "holds the boxes of Hailo's NMS"),
        ("cut", "has an output of 6, and the HEF's are 6x10x12, 1x1x12, 6x10x12"),
        ("camera", "such as NV12"),
        ("smaller", "the HEF takes 6x6x3, and the float model 1x6x10x3"),
    ] {
        ends(&run.find(&format!("benchmark/all model={model}")), "failed", cause);
    }
    let alone = run.find("benchmark/all model=alone");
    passes(&alone);
    assert!(value(&alone, "latency_ms") == 5.25 && alone["metrics"]["output_error"].is_null(), "{alone:#}");
    assert!(rig.read("../bin/calls").contains("--time-to-run 15"));
    rig.write("recipes/timing.yaml", "{kind: backend, name: hailo, extends: hailo, timing_only: true}");
    assert_eq!(value(&rig.json(&["run", "all[model=nms]"], 0).find("benchmark/all"), "latency_ms"), 5.25);
}
