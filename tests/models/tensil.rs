//! The backend `tensil`, against stand-ins that keep the habits of Tensil's compiler and driver.

use crate::stand_ins::{install_python, install_script, without_hardware};
use crate::support::Rig;
use crate::{Find, ends, passes, project, value};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// A PYNQ-Z1 whose design is 4 wide, unlike the driver's own `pynqz1`.
fn pynq(recipes: &str) -> Rig {
    let board = without_hardware(
        "pynq-z1",
        "probes: null, params: {python: '@TMP@/bin/python-with-onnx', bitstream: '@TMP@/design.bit', driver: '@TMP@/driver'}",
    );
    let backend = "{kind: backend, name: tensil, extends: tensil, toolchain: onnxruntime, \
                   inputs: {architecture: ./files/narrow.tarch}, env: {TCU_LOG: '@TMP@/tcu.log'}}\n---\n";
    let mut rig = project(&format!("{board}{backend}{recipes}"));
    rig.write("recipes/files/narrow.tarch", r#"{"data_type": "FP16BP8", "array_size": 4}"#);
    rig.write("../design.bit", "");
    rig.write("../driver/stub_tensil.py", include_str!("files/stub_tensil.py"));
    for module in ["pynq.py", "tcu_pynq/driver.py", "tcu_pynq/model.py"] {
        rig.write(&format!("../driver/{module}"), include_str!("files/stub_tcu_pynq.py"));
    }
    install_python(&mut rig);
    install_script(&rig, "tensil", "stub_tensil.py", "");
    rig
}

#[test]
fn the_rewritten_model_computes_the_same_in_tensils_order_or_is_refused() {
    let rig = project(&format!(
        "kind: step
name: rewrites
toolchain: onnxruntime
env: {{PYTHONPATH: '{ROOT}/recipes/backends/files/tensil:{ROOT}/recipes/backends/files/tools'}}
run: python -B '{ROOT}/tests/models/files/tensil_rewrites.py' > {{{{ out }}}}/log"
    ));
    rig.run(&["run", "rewrites"]).exits(0);
    assert!(rig.read("out/rewrites/log").ends_with("28 rewritten, 19 refused\n"));
}

#[test]
fn only_the_accelerators_run_is_timed_on_the_models_own_architecture() {
    let rig = pynq(
        "{kind: benchmark, name: b, models: [hues], boards: [pynq-z1], invocations: 1, accuracy: {count: 6}, params: {runs: 9}}",
    );
    let cell = rig.json(&["run", "b"], 0).find("benchmark/b");
    passes(&cell);
    assert!(value(&cell, "top1") == 1.0 && value(&cell, "output_error") < 0.01, "{cell:#}");
    assert_eq!(cell["metrics"]["latency_ms"]["scope"], "inference");
    let log = rig.read("../tcu.log");
    assert!(log.contains(&format!("write\n{}", "run\n".repeat(10))), "nothing is copied between timed runs\n{log}");
}

#[test]
#[ignore = "slow"]
fn the_catalogs_models_are_scored_on_tensil_and_what_it_lacks_is_named() {
    let rig = pynq(
        "{kind: benchmark, name: board, extends: pynq-z1-models, invocations: 1}
---
{kind: benchmark, name: emulated, models: [fashion-cnn, resnet18], boards: [pynq-z1], simulate: true, accuracy: {budget: 4}}
---
{kind: model, name: hardmax, extends: hues, onnx: 'made:hardmax.onnx'}",
    );
    let run = rig.json(&["run", "board", "emulated"], 0);
    assert!(value(&run.find("benchmark/board"), "top1") > 0.85);
    for model in ["fashion-cnn", "resnet18"] {
        let cell = run.find(&format!("benchmark/emulated model={model}"));
        assert!(value(&cell, "output_error") < 0.001, "{cell:#}");
    }
    let run = rig.json(&["run", "model/hardmax[backend=tensil]"], 1);
    ends(&run.find("model/hardmax backend=tensil"), "failed", "the Hardmax node /Hardmax");
    rig.write("recipes/files/narrow.tarch", r#"{"data_type": "FP32BP16", "array_size": 4}"#);
    let run = rig.json(&["run", "model/hues[backend=tensil]"], 1);
    ends(&run.find("model/hues backend=tensil"), "failed", "driver has only FP16BP8");
}

#[test]
#[ignore = "slow"]
fn the_tiny_model_of_boards_check_keeps_its_answers_in_fixed_point() {
    let checked = pynq("").run(&["boards", "check", "pynq-z1-01", "--json"]);
    crate::board_checks::Checks::of(&checked).expect("inference tensil", "ok", "agreement 1");
}
