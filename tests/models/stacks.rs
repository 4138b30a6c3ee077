//! The catalog's commands and configurations for programs that need a board or a licence, against `files/stub.py`.

use crate::support::Rig;
use crate::{Find, board, ends, passes, project, value};
use std::os::unix::fs::{PermissionsExt, symlink};

const STUBS: &str = "hb_mapper hrt_model_exec pulsar2 benchmark_model hailortcli benchncnn \
                     petalinux-create petalinux-config petalinux-build petalinux-package petalinux-util";

pub fn with_stubs(recipes: &str) -> Rig {
    let mut rig = project(recipes);
    let (folder, stub) = (rig.outside("bin"), rig.outside("bin/stub.py"));
    std::fs::create_dir(&folder).unwrap();
    std::fs::write(&stub, include_str!("files/stub.py").replacen("/usr/bin/env python3", "/usr/bin/python3 -S", 1))
        .unwrap();
    std::fs::set_permissions(&stub, PermissionsExt::from_mode(0o755)).unwrap();
    STUBS.split_whitespace().for_each(|name| symlink(&stub, folder.join(name)).unwrap());
    rig.set_env("PATH", format!("{}:{}", folder.display(), std::env::var("PATH").unwrap()));
    rig
}

/// A catalog type on this machine, without its hardware.
pub fn stand_in(board_type: &str, changes: &str) -> String {
    let bare = "arch: null, devices: null, settings: null, sensors: null";
    format!("{{kind: board-type, name: {board_type}, extends: {board_type}, {bare}, {changes}}}\n---\n")
        + &board(&format!("{board_type}-01"), board_type)
}

pub fn backend(name: &str, changes: &str) -> String {
    format!("{{kind: backend, name: {name}, extends: {name}, {changes}}}\n---\n")
}

#[test]
#[ignore = "slow"]
fn options_reach_each_vendors_compiler_and_samples_reach_its_simulator() {
    let rig = with_stubs(
        &[
            &backend("hb-mapper", "toolchain: onnxruntime"),
            &backend("pulsar2", "toolchain: onnxruntime"),
            "kind: model
name: tuned
extends: hues
accuracy: {count: 12}
options:
  hb-mapper: {nodes: {/hue/Conv: {on: bpu, type: int16}}}
  pulsar2: {nodes: {/hue/Conv: {type: U16}}, cores: 1}
---
{kind: benchmark, name: simulator, models: [tuned], boards: [m4c-hat], simulate: true, require: [subgraphs == 1]}",
        ]
        .concat(),
    );
    let run = rig.json(&["run", "simulator", "model/tuned[backend=hb-mapper]", "model/tuned[backend=pulsar2]"], 0);
    let cell = run.find("benchmark/simulator");
    passes(&cell);
    assert!(value(&cell, "top1") == 1.0 && value(&cell, "output_cosine") > 0.9999, "{cell:#}");
    let output = |backend: &str, file: &str| {
        rig.read(run.find(&format!("model/tuned backend={backend} !stage"))["outputs"][file]["path"].as_str().unwrap())
    };
    let config = output("hb-mapper", "model.bin");
    assert!(config.contains("\"/hue/Conv\":\n      \"ON\": \"BPU\"\n      InputType: \"int16\""), "{config}");
    let config: serde_json::Value = serde_json::from_str(&output("pulsar2", "config.json")).unwrap();
    assert_eq!(config["npu_mode"], "NPU1");
    assert_eq!(config["quant"]["layer_configs"], serde_json::json!([{"layer_name": "/hue/Conv", "data_type": "U16"}]));
}

#[test]
#[ignore = "slow"]
fn pulsar2_takes_a_portable_precision_and_its_table_is_shown() {
    let rig = with_stubs(
        &[
            &backend("pulsar2", "toolchain: onnxruntime"),
            "kind: step
name: with-gemm
toolchain: onnxruntime
inputs: {model: 'made:hues.onnx'}
run: |
  python - {{ inputs.model }} {{ out }}/model.onnx <<'END'
  import numpy, onnx, sys
  model = onnx.load(sys.argv[1])
  model.graph.node[-1].output[0] = 'flat'
  model.graph.node.append(onnx.helper.make_node('Gemm', ['flat', 'same'], ['scores'], '/Gemm'))
  model.graph.initializer.append(onnx.numpy_helper.from_array(numpy.eye(6, dtype='f'), 'same'))
  onnx.save(model, sys.argv[2])
  END
---
kind: model
name: raised
extends: hues
onnx: with-gemm:model.onnx
accuracy: {count: 12}
variants:
  conv: {nodes: {/hue/Conv: {precision: high}}}
  all: {nodes: {'*': {precision: high}}}
---
{kind: benchmark, name: b, models: [raised], boards: [m4c-hat], simulate: true}",
        ]
        .concat(),
    );
    let profile = rig.json(&["profile", "b[variant=conv]"], 0).json();
    let conv = profile["layers"].as_array().unwrap().iter().find(|layer| layer["name"] == "/hue/Conv").unwrap();
    assert!(conv["precision"] == "int16" && conv["figures"]["cosine alone"] == 0.999, "{profile:#}");
    rig.json(&["run", "b[variant=all]"], 1).says("`/Gemm` did not take effect");
}

#[test]
#[ignore = "slow"]
fn timing_backends_run_the_vendors_programs_and_say_that_they_check_nothing() {
    let rig = with_stubs(
        &[
            &stand_in("raspberry-pi-5", "backends: [tflite, benchncnn], probes: null"),
            "{kind: model, name: given, extends: hues, files: {tflite: 'made:hues.onnx'}}
---
{kind: benchmark, name: all, models: [given], boards: [raspberry-pi-5], invocations: 1}",
        ]
        .concat(),
    );
    let run = rig.json(&["run", "all"], 0);
    for (backend, latency) in [("tflite", 4.5), ("benchncnn", 7.5)] {
        let cell = run.find(&format!("benchmark/all backend={backend}"));
        assert_eq!(value(&cell, "latency_ms"), latency);
        assert_eq!(cell["metrics"]["top1"].is_null(), backend != "benchncnn");
    }
    rig.run(&["results", "--format", "json"]).exits(0).says("nothing checked that the outputs are right");
}

#[test]
fn a_backend_may_only_time_a_model_that_has_no_reference() {
    let rig = project(&format!(
        "{}{{kind: board-type, name: chip, backends: [given]}}
---
kind: backend
name: given
precisions: [as-given]
takes: hef
times_without_reference: true
convert: {{run: 'cp {{{{ inputs.model }}}} {{{{ out }}}}'}}
time: {{run: 'echo run: inference 2.5 ms', parse: model-runner}}
infer: {{run: 'echo error: it was asked for outputs', parse: model-runner-failure}}
---
{{kind: model, name: alone, files: {{hef: ./files/fixtures.py}}}}
---
{{kind: model, name: both, extends: hues, files: {{hef: ./files/fixtures.py}}}}
---
{{kind: benchmark, name: timed, models: [alone, both], boards: [chip], invocations: 1}}
---
{{kind: benchmark, name: scored, models: [alone], boards: [chip], accuracy: {{metric: output_error}}}}",
        board("chip-01", "chip")
    ));
    let run = rig.json(&["run", "timed", "scored"], 2);
    assert_eq!(value(&run.find("benchmark/timed model=alone"), "latency_ms"), 2.5);
    ends(&run.find("benchmark/timed model=both"), "failed", "it was asked for outputs");
    assert!(run.find("benchmark/scored").to_string().contains("has no `onnx` to be scored against"));
    rig.run(&["results", "--format", "json"]).exits(0).says("nothing checked that the outputs are right");
}

#[test]
fn petalinux_gets_the_hardware_the_module_and_the_device_tree_and_opens_no_menu() {
    let rig = with_stubs("{kind: step, name: pynq-z1-boot, extends: pynq-z1-boot, inputs: {modules: ./files/modules}}");
    rig.write("supplied/pynq-z1.xsa", "hardware");
    rig.write("recipes/files/modules/blink/blink.c", "int blink;");
    rig.json(&["run", "pynq-z1-boot"], 0);
    let boot = rig.read("out/pynq-z1-boot/BOOT.BIN");
    assert!(["int blink;", "generic-uio", "CONFIG_SUBSYSTEM_ROOTFS_EXT4=y"].iter().all(|part| boot.contains(part)));
}
