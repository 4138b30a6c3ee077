//! The backend `litert`, with the real runtime, converter and quantiser.

use crate::support::Rig;
use crate::{Find, board, ends, passes, value, with_cache};

/// The files of `tflite_models.py`, each alone and some beside their ONNX twin.
const TFLITE: &str = "
kind: step
name: tflite-files
toolchain: litert
inputs: {script: ./files/tflite_models.py}
run: python {{ inputs.script }} {{ out }}
---
kind: model
name: alone
files: {tflite: 'tflite-files:int8.tflite'}
precision: int8
input: {layout: nhwc, std: [255]}
outputs: {Identity: classes, Identity_1: values}
accuracy: {dataset: colours}
---
{kind: model, name: edgetpu, extends: alone, files: {tflite: 'tflite-files:edgetpu.tflite'}}
---
kind: model
name: float
extends: alone
files: {tflite: 'tflite-files:float.tflite'}
precision: fp32
calibration: {dataset: colours, count: 24}
---
kind: model
name: twins
onnx: onnx-files:twin.onnx
files: {tflite: ./files/int8.tflite}
input: {layout: nchw, std: [255]}
outputs: {scores: classes, map: values}
accuracy: {dataset: colours}
variants:
  unstated: {litert: {tensors: {image: {channels_last: true}}}}
  right: {litert: {tensors: {image: {channels_last: true}, map: {channels_last: true}}}}
  wrong: {litert: {tensors: {image: {channels_last: true}, map: {channels_last: false}}}}
  misspelt: {litert: {tensors: {imgae: {channels_last: true}}}}
---
";

/// A project with the models of `runtime_models.yaml`, and these recipes.
pub fn with_runtime_models(recipes: &str) -> Rig {
    let rig = with_cache(Rig::new(recipes));
    rig.write("recipes/runtime_models.yaml", include_str!("files/runtime_models.yaml"));
    rig.write("recipes/files/runtime_models.py", include_str!("files/runtime_models.py"));
    rig
}

pub fn with_tflite_files(recipes: &str) -> Rig {
    let rig = with_runtime_models(&format!("{TFLITE}{recipes}"));
    rig.write("recipes/files/tflite_models.py", include_str!("files/tflite_models.py"));
    // A file that is in the project names its own precision.
    rig.write("recipes/files/int8.tflite", "");
    rig.json(&["run", "tflite-files"], 0);
    rig.sh("cp -L out/tflite-files/int8.tflite recipes/files/int8.tflite");
    rig
}

#[test]
fn a_tflite_file_is_timed_and_scored_alone_or_against_its_onnx_twin() {
    let rig = with_tflite_files(&format!(
        "{{kind: board-type, name: pc, sensors: {{}}}}\n---\n{}\
         {{kind: benchmark, name: timed, models: [alone], boards: [desk], backends: [litert], invocations: 1}}\n---\n\
         {{kind: benchmark, name: scored, models: [twins, edgetpu], backends: [litert], simulate: true}}",
        board("desk", "pc")
    ));
    let run = rig.json(&["run", "timed", "scored"], 1);

    let alone = run.find("benchmark/timed precision=int8");
    passes(&alone);
    assert_eq!(value(&alone, "top1"), 1.0);
    assert_eq!(value(&alone, "quantised_pct"), 100.0);
    assert_eq!(value(&alone, "model_bytes"), rig.path("recipes/files/int8.tflite").metadata().unwrap().len() as f64);
    assert!(value(&alone, "latency_ms") > 0.0);

    // ONNX Runtime is the reference here, so this also checks the scales and zero points at both ends.
    let right = run.find("benchmark/scored variant=right precision=int8");
    passes(&right);
    assert!(value(&right, "top1") == 1.0 && value(&right, "output_error") < 0.05, "{right:#}");
    assert!(run.find("benchmark/scored variant=wrong")["unmet"].to_string().contains("output_error"));
    let conversion = |variant: &str| run.find(&format!("model/twins variant={variant} !stage"));
    ends(&conversion("unstated"), "failed", r#"options: {litert: {tensors: {\"map\": {channels_last: true}}}}"#);
    ends(&conversion("misspelt"), "failed", "names `imgae`, and the ONNX file has image, map, scores");
    ends(&run.find("model/edgetpu backend=litert !stage"), "failed", "edgetpu-custom-op");

    let ids = Vec::from_iter(run.tasks().iter().map(|task| task["id"].to_string())).join(" ");
    assert!(ids.contains("toolchain/litert") && !ids.contains("onnx2tf") && !ids.contains("quantizer"), "{ids}");
}

#[test]
#[ignore = "slow"]
fn a_float_tflite_file_without_a_signature_is_quantised_without_the_converter() {
    let rig = with_tflite_files(
        "kind: benchmark\nname: b\nmodels: [float]\nbackends: [litert]\nsimulate: true\n\
         matrix: {precision: [fp32, int8, int8-dynamic]}",
    );
    let run = rig.json(&["run", "b"], 0);
    for precision in ["fp32", "int8", "int8-dynamic"] {
        let cell = run.find(&format!("benchmark/b precision={precision}"));
        assert!(value(&cell, "top1") == 1.0 && value(&cell, "output_error") < 0.05, "{cell:#}");
        assert_eq!(cell["metrics"]["quantised_pct"]["value"] == 100.0, precision != "fp32", "{cell:#}");
    }
    assert!(run.tasks().iter().all(|task| task["id"] != "toolchain/onnx2tf"));
}

/// Python loads this at its start. It notes that it did, and stops any use of the network.
const NO_NETWORK: &str = "
import os, sys
open(os.path.dirname(__file__) + '/loaded', 'w').close()
def refuse(event, arguments):
    if event in ('socket.connect', 'socket.getaddrinfo', 'socket.gethostbyname', 'socket.sendto'):
        os._exit(99)
sys.addaudithook(refuse)
";

#[test]
#[ignore = "slow"]
fn conversions_from_onnx_keep_layouts_orders_and_a_merged_heads_scores_and_use_no_network() {
    let rig = with_runtime_models(
        "{kind: backend, name: litert, extends: litert, env: {PYTHONPATH: '{{ inputs.tools }}:@TMP@/site'}}
---
kind: benchmark
name: b
models: [cube, tokens, camera, detector]
backends: [litert]
matrix: {precision: [fp32, int8, int8-dynamic]}
simulate: true
---
{kind: benchmark, name: refused, models: [rare], backends: [litert], simulate: true}
---
{kind: benchmark, name: given, models: [quantised], backends: [litert], matrix: {precision: [int8]}, simulate: true}",
    );
    std::fs::create_dir(rig.outside("site")).unwrap();
    std::fs::write(rig.outside("site/sitecustomize.py"), NO_NETWORK).unwrap();
    let run = rig.json(&["run", "b"], 0);
    assert!(rig.outside("site/loaded").exists());
    for model in ["cube", "tokens", "camera", "detector"] {
        for (precision, most_error) in [("fp32", 1e-4), ("int8", 0.15), ("int8-dynamic", 0.05)] {
            let cell = run.find(&format!("benchmark/b model={model} precision={precision}"));
            assert!(value(&cell, "output_error") < most_error, "{cell:#}");
            assert!(precision == "fp32" || value(&cell, "quantised_pct") == 100.0, "{cell:#}");
            assert!(model != "detector" || value(&cell, "map") > 0.99, "{cell:#}");
        }
    }
    let run = rig.json(&["run", "refused"], 1);
    ends(&run.find("model/rare backend=litert precision=fp32 !stage"), "failed", "ONNX_DET");
    // onnx2tf would turn its weights back into floats.
    rig.json(&["run", "given"], 2).says("already quantised, to int8, and backend litert converts floats");
}

#[test]
#[ignore = "slow"]
fn the_catalogs_models_run_over_ssh_on_the_runtime_that_is_sent() {
    catalog_models_run_over_ssh("litert");
}

/// Times and scores the catalog's two networks in fp32 and int8, on a board that has only Python.
pub fn catalog_models_run_over_ssh(backend: &str) {
    let server = crate::servers::Server::openssh();
    let rig = with_cache(Rig::new(&format!(
        "{}\n---\nkind: benchmark\nname: b\nmodels: [fashion-cnn, resnet18]\nboards: [far]\nbackends: [{backend}]\n\
         matrix: {{precision: [fp32, int8]}}\nparams: {{runs: 4}}\ninvocations: 1",
        server.board("far")
    )));
    let run = rig.json(&["run", "b"], 0);
    for model in ["fashion-cnn", "resnet18"] {
        for (precision, least_cosine) in [("fp32", 0.999_999), ("int8", 0.99)] {
            let cell = run.find(&format!("benchmark/b model={model} precision={precision}"));
            passes(&cell);
            assert!(value(&cell, "output_cosine") > least_cosine && value(&cell, "end_to_end_ms") > 0.0, "{cell:#}");
            assert!(precision == "fp32" || value(&cell, "quantised_pct") > 99.0, "{cell:#}");
            assert!(model != "fashion-cnn" || value(&cell, "top1") > 0.87, "{cell:#}");
        }
    }
}
