//! The catalog's commands and configurations for programs that need a board or a licence, against `files/stub.py`.

use crate::support::Rig;
use crate::{Find, board, passes, project, value};
use std::os::unix::fs::{PermissionsExt, symlink};

const STUBS: &str = "hb_mapper hrt_model_exec pulsar2 axcl_run_model benchmark_model hailortcli rknn_benchmark \
                     benchncnn petalinux-create petalinux-config petalinux-build petalinux-package petalinux-util";

fn with_stubs(recipes: &str) -> Rig {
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
fn stand_in(board_type: &str, changes: &str) -> String {
    let bare = "arch: null, devices: null, settings: null, sensors: null";
    format!("{{kind: board-type, name: {board_type}, extends: {board_type}, {bare}, {changes}}}\n---\n")
        + &board(&format!("{board_type}-01"), board_type)
}

fn backend(name: &str, changes: &str) -> String {
    format!("{{kind: backend, name: {name}, extends: {name}, {changes}}}\n---\n")
}

#[test]
#[ignore = "slow"]
fn samples_reach_each_vendors_programs_in_their_format_and_the_outputs_come_back() {
    let rig = with_stubs(
        &[
            &stand_in("rdk-x5", "probes: {system: null, boost: null}"),
            &stand_in("m4c-hat", "probes: null"),
            &backend("hb-mapper", "toolchain: onnxruntime"),
            &backend("pulsar2", "toolchain: onnxruntime, params: {program: axcl_run_model}"),
            "kind: model
name: tuned
extends: hues
accuracy: {count: 12}
options:
  hb-mapper: {nodes: {/hue/Conv: {on: bpu, type: int16}}}
  pulsar2: {nodes: {/hue/Conv: {type: U16}}, cores: 1}
---
{kind: benchmark, name: boards, models: [tuned], boards: [rdk-x5, m4c-hat], invocations: 1, require: [subgraphs == 1]}
---
{kind: benchmark, name: simulators, models: [tuned], boards: [m4c-hat], simulate: true}",
        ]
        .concat(),
    );
    let run =
        rig.json(&["run", "boards", "simulators", "model/tuned[backend=hb-mapper]", "model/tuned[backend=pulsar2]"], 0);
    for cell in ["boards board=rdk-x5", "boards board=m4c-hat", "simulators board=m4c-hat"] {
        let cell = run.find(&format!("benchmark/{cell}"));
        passes(&cell);
        assert!(value(&cell, "top1") == 1.0 && value(&cell, "output_cosine") > 0.9999, "{cell:#}");
    }
    assert_eq!(value(&run.find("benchmark/boards board=rdk-x5"), "latency_ms"), 1.5);
    assert_eq!(value(&run.find("benchmark/boards board=m4c-hat"), "latency_ms"), 2.5);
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
fn timing_backends_run_the_vendors_programs_and_say_that_they_check_nothing() {
    let rig = with_stubs(
        &[
            &stand_in("hailo-8", "backends: [hailo, tflite, benchncnn], probes: {driver: null, firmware: null}"),
            &stand_in("rk3588", "probes: {runtime: echo 2.5.0, driver: null}"),
            &backend("rknn", "toolchain: host, timing_only: true, convert: {run: 'touch {{ out }}/model.rknn'}"),
            "{kind: model, name: given, extends: hues, files: {tflite: 'made:hues.onnx', hef: 'made:hues.onnx'}}
---
{kind: benchmark, name: all, models: [given], boards: [hailo-8, rk3588], invocations: 1}",
        ]
        .concat(),
    );
    let run = rig.json(&["run", "all"], 0);
    for (backend, latency) in [("tflite", 4.5), ("hailo", 5.5), ("rknn", 6.5), ("benchncnn", 7.5)] {
        let cell = run.find(&format!("benchmark/all backend={backend}"));
        assert_eq!(value(&cell, "latency_ms"), latency);
        assert_eq!(cell["metrics"]["top1"].is_null(), backend != "benchncnn");
    }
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
