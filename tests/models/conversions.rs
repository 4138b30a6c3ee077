//! What ONNX Runtime and ncnn make of a model, and whether they say so.

use crate::support::Rig;
use crate::{Find, board, ends, passes, value, with_cache};

const MADE: &str = "
{kind: step, name: made, toolchain: onnxruntime, inputs: {script: ./files/converted.py}, run: 'python {{ inputs.script }} {{ out }}'}
---
{kind: dataset, name: images, format: npy, samples: 'made:images.npy'}
---
kind: model
name: mixer
onnx: made:mixer.onnx
input: {mean: [128], std: [64]}
outputs: {y: values}
calibration: {dataset: images, count: 16}
accuracy: {dataset: images}
";

fn project(recipes: &str) -> Rig {
    let rig = with_cache(Rig::new(recipes));
    rig.write("recipes/made.yaml", MADE);
    rig.write("recipes/files/converted.py", include_str!("files/converted.py"));
    rig
}

/// A step that runs this Python with these inputs as its arguments. It ends in `---`.
fn check(inputs: &[&str], script: &str) -> String {
    let mut named = String::new();
    let mut arguments = String::new();
    for (index, input) in inputs.iter().enumerate() {
        named += &format!("\n  input{index}: '{input}'");
        arguments += &format!(" {{{{ inputs.input{index} }}}}");
    }
    let run = format!("python -{arguments} <<'END'{script}\nEND").replace('\n', "\n  ");
    format!("kind: step\nname: check\ntoolchain: onnxruntime\ninputs:{named}\nrun: |\n  {run}\n---\n")
}

#[test]
fn each_precision_shrinks_the_weights_of_a_model_that_keeps_them_in_a_second_file() {
    let rig = project(&format!(
        "{}{{kind: board-type, name: pc}}
---
{{kind: benchmark, name: all, models: [mixer], boards: [desk], invocations: 1, params: {{runs: 1}},
  matrix: {{precision: [fp32, fp16, int8, int8-dynamic]}}}}",
        board("desk", "pc")
    ));
    let run = rig.json(&["run", "all"], 0);
    let cell =
        |backend: &str, precision: &str| run.find(&format!("benchmark/all backend={backend} precision={precision}"));
    let float_bytes = value(&cell("onnxruntime", "fp32"), "model_bytes");
    for (backend, precision) in [("onnxruntime", "int8"), ("onnxruntime", "int8-dynamic"), ("ncnn", "int8")] {
        let cell = cell(backend, precision);
        passes(&cell);
        assert_eq!(value(&cell, "quantised_pct"), 100.0);
        assert!(value(&cell, "model_bytes") < 0.35 * float_bytes, "{cell:#}");
        assert!((0.999..0.999_999).contains(&value(&cell, "output_cosine")), "{cell:#}");
    }
    let half = cell("onnxruntime", "fp16");
    assert!((0.5..0.55).contains(&(value(&half, "model_bytes") / float_bytes)), "{half:#}");
    passes(&half);
    passes(&cell("ncnn", "fp32"));
    let results = rig.run(&["results", "--format", "json"]).exits(0).says("-bit weights");
    if cfg!(target_arch = "x86_64") {
        results.says("fp32 in convolutions and dense layers");
    }
}

#[test]
fn an_int8_model_that_is_mostly_float_fails_and_names_the_layer() {
    let rig = project(
        "{kind: model, name: recurrent, extends: mixer, onnx: 'made:recurrent.onnx'}
---
{kind: model, name: upsampling, extends: mixer, onnx: 'made:upsampling.onnx'}
---
{kind: benchmark, name: gru, models: [recurrent], backends: [onnxruntime], simulate: true, matrix: {precision: [int8]}}
---
{kind: benchmark, name: deconvolution, extends: gru, models: [upsampling], backends: [ncnn]}",
    );
    let run = rig.json(&["run", "gru", "deconvolution"], 3);
    // The convolution has 96 weights: of 4,704, and of 384.
    for (name, share, layer) in
        [("gru", 2.0, "left in float: memory (GRU),"), ("deconvolution", 25.0, "(Deconvolution)")]
    {
        let cell = run.find(&format!("benchmark/{name}"));
        ends(&cell, "measured", layer);
        assert!((value(&cell, "quantised_pct") - share).abs() < 0.2, "{cell:#}");
    }
}

#[test]
fn a_merged_head_keeps_its_scores_and_only_the_second_file_has_7_bits() {
    let script = "
import numpy as np, onnx, onnxruntime, sys
_, original, int8 = sys.argv
feed = {'x': np.random.RandomState(1).uniform(-2, 2, (1, 3, 16, 16)).astype('f')}
def scores(path): return onnxruntime.InferenceSession(path).run(None, feed)[0][0, 4:]
def largest(path): return max(abs(onnx.numpy_helper.to_array(t)).max() for t in onnx.load(path).graph.initializer if len(t.dims) == 4)
narrow = int8 + '/alternative/7-bit.onnx'
assert abs(scores(narrow) - scores(original)).max() < 0.05
assert (largest(int8 + '/model.onnx'), largest(narrow)) == (127, 64)";
    let int8 = "model/detector[backend=onnxruntime,precision=int8]";
    let inputs = &["made:detector.onnx", int8];
    let rig = project(&format!(
        "{}{{kind: model, name: detector, extends: mixer, onnx: 'made:detector.onnx'}}",
        check(inputs, script)
    ));
    rig.json(&["run", "check"], 0);
}

#[test]
fn only_x86_without_vnni_gets_the_weights_of_7_bits() {
    let rig = Rig::empty();
    rig.write("converted/alternative/7-bit.onnx", "");
    rig.write("runner.sh", "echo $2");
    let start = concat!(env!("CARGO_MANIFEST_DIR"), "/recipes/backends/files/onnxruntime/start.sh");
    for (flags, file) in [
        ("sse2 avx2 avx512f", "alternative/7-bit.onnx"),
        ("sse2 avx2 avx_vnni", "model.onnx"),
        ("sse2 avx512_vnni", "model.onnx"),
        ("fp asimd", "model.onnx"),
    ] {
        rig.write("cpuinfo", format!("flags : {flags}\n"));
        let said = rig.sh(&format!("TOOLS=. CPUINFO=cpuinfo sh {start} time converted"));
        assert!(said.starts_with("arithmetic: ") && said.ends_with(&format!("\nconverted/{file}")), "{flags}: {said}");
    }
}

#[test]
fn entropy_and_percentile_cut_off_an_outlier_that_minmax_keeps() {
    let script = "
import onnx, sys
def step(folder): return next(onnx.numpy_helper.to_array(t) for t in onnx.load(folder + '/model.onnx').graph.initializer if t.name == 'x_scale')
whole, entropy, percentile = map(step, sys.argv[1:])
assert whole > 80 / 255
assert entropy < whole / 2 and percentile < whole / 2";
    let converted = |method: &str| format!("model/dense[backend=onnxruntime,precision=int8,variant={method}]");
    let inputs = ["MinMax", "Entropy", "Percentile"].map(converted);
    let rig = project(&format!(
        "{}{{kind: dataset, name: outlier, format: npy, samples: 'made:outlier.npy'}}
---
kind: model
name: dense
onnx: made:dense.onnx
calibration: {{dataset: outlier}}
variants:
  MinMax: {{}}
  Entropy: {{onnxruntime: {{method: Entropy}}}}
  Percentile: {{onnxruntime: {{method: Percentile}}}}
  KL: {{onnxruntime: {{method: KL}}}}",
        check(&inputs.each_ref().map(String::as_str), script)
    ));
    let run = rig.json(&["run", "check", &converted("KL")], 1);
    assert_eq!(run.status("step/check"), "built", "{}", run.stderr);
    ends(&run.task(&converted("KL")), "failed", "one of MinMax, Entropy, Percentile, not `KL`");
}

#[test]
fn ncnn_takes_a_batch_of_integer_inputs_and_names_the_node_that_it_cannot_feed() {
    let rig = project(
        "{kind: dataset, name: pairs, format: npz, samples: 'made:pair.npz'}
---
{kind: model, name: pair, onnx: 'made:pair.onnx', outputs: {y: values}, calibration: {dataset: pairs, count: 16}, accuracy: {dataset: pairs}}
---
{kind: model, name: counting, onnx: 'made:counting.onnx'}
---
{kind: benchmark, name: all, models: [pair], simulate: true, matrix: {precision: [fp32, int8]}}",
    );
    let counting = "model/counting[backend=ncnn,precision=fp32]";
    let run = rig.json(&["run", "all", counting], 1);
    for backend in ["ncnn", "onnxruntime"] {
        for (precision, least) in [("fp32", 0.999_999), ("int8", 0.99)] {
            let cell = run.find(&format!("benchmark/all backend={backend} precision={precision}"));
            passes(&cell);
            assert!(value(&cell, "output_cosine") > least, "{cell:#}");
        }
    }
    ends(&run.task(counting), "failed", "Mod `wrap` takes the int64 input `ids`");
}
