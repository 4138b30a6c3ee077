//! The backend `openvino`, with the real runtime and quantiser.

use crate::litert::{catalog_models_run_over_ssh, with_runtime_models};
use crate::{Find, board, ends, value};

#[test]
fn no_pinned_toolchain_has_openvinos_telemetry() {
    let lock = include_str!("../../boardrig.lock");
    assert!(lock.contains("toolchain/openvino:") && lock.contains("toolchain/nncf:"));
    assert!(!lock.contains("telemetry"));
}

#[test]
#[ignore = "slow"]
fn conversions_keep_inputs_outputs_and_a_merged_heads_scores_and_load_no_telemetry() {
    let rig = with_runtime_models(
        "{kind: backend, name: openvino, extends: openvino, env: {PYTHONPATH: '{{ inputs.tools }}:@TMP@/site'}}
---
{kind: step, name: plain-import, toolchain: openvino, env: {PYTHONPATH: '@TMP@/site'}, run: python -c 'import openvino'}
---
kind: benchmark
name: b
models: [cube, tokens, camera, detector]
backends: [openvino]
matrix: {precision: [fp32, int8]}
simulate: true
---
{kind: benchmark, name: given, models: [quantised], backends: [openvino], simulate: true}",
    );
    // It stands in for the package that a board's own Python may have, and only notes that it was asked for.
    let stand_in = "open(__file__ + '.imported', 'w').close()\nraise ImportError";
    std::fs::create_dir(rig.outside("site")).unwrap();
    std::fs::write(rig.outside("site/openvino_telemetry.py"), stand_in).unwrap();

    let run = rig.json(&["run", "b", "given"], 0);
    for model in ["cube", "tokens", "camera", "detector"] {
        // bfloat16 would give about 0.003 in place of fp32, and an overflow 0.14 for `tokens` in int8.
        for (precision, most_error) in [("fp32", 1e-4), ("int8", 0.1)] {
            let cell = run.find(&format!("benchmark/b model={model} precision={precision}"));
            assert!(value(&cell, "output_error") < most_error, "{cell:#}");
            assert!(precision == "fp32" || value(&cell, "quantised_pct") == 100.0, "{cell:#}");
            assert!(model != "detector" || value(&cell, "map") > 0.99, "{cell:#}");
        }
    }
    let given = run.find("benchmark/given precision=int8");
    assert!(value(&given, "output_error") < 0.01 && value(&given, "quantised_pct") == 100.0, "{given:#}");

    let imported = rig.outside("site/openvino_telemetry.py.imported");
    assert!(!imported.exists());
    rig.json(&["run", "plain-import"], 0);
    assert!(imported.exists(), "OpenVINO no longer looks for its telemetry under this name");
}

#[test]
#[ignore = "slow"]
fn an_unknown_operator_and_more_threads_than_openvino_grants_are_named() {
    let rig = with_runtime_models(&format!(
        "{{kind: board-type, name: pc, sensors: {{}}}}\n---\n{}\
         kind: benchmark\nname: b\nmodels: [rare, tokens]\nboards: [desk]\nbackends: [openvino]\n\
         matrix: {{threads: [4096]}}\ninvocations: 1",
        board("desk", "pc")
    ));
    let run = rig.json(&["run", "b"], 1);
    ends(&run.find("model/rare backend=openvino !stage"), "failed", "Det-13");
    ends(&run.find("benchmark/b model=tokens"), "failed", "`threads` is 4096, and OpenVINO uses");
}

#[test]
#[ignore = "slow"]
fn the_catalogs_models_run_over_ssh_on_the_runtime_that_is_sent() {
    catalog_models_run_over_ssh("openvino");
}
