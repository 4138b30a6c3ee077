//! The vendors' real compilers and simulators.

use crate::support::{Rig, need_engine};
use crate::{Find, ends, passes, project, value, with_cache};

#[test]
#[ignore = "slow"]
fn one_benchmark_scores_the_fashion_cnn_under_five_toolchains() {
    let rig = with_cache(Rig::new(""));
    let run = rig.json(&["run", "npu-accuracy"], 0);
    for backend in ["hb-mapper", "nncase", "rknn", "ncnn", "onnxruntime"] {
        let cell = run.find(&format!("benchmark/npu-accuracy backend={backend}"));
        passes(&cell);
        assert!(value(&cell, "top1") > 0.85 && cell["metrics"]["top1"]["n"] == 200, "{cell:#}");
        assert!((0.999..0.999_999).contains(&value(&cell, "output_cosine")), "{cell:#}");
        if matches!(backend, "hb-mapper" | "rknn") {
            assert_eq!((value(&cell, "subgraphs"), value(&cell, "cpu_ops")), (1.0, 1.0));
        }
    }
    assert!(!run.stderr.contains("split the model"), "a trailing Reshape splits nothing\n{}", run.stderr);
}

#[test]
#[ignore = "slow"]
fn hb_mapper_leaves_the_softmax_on_the_cpu_unless_told_by_its_right_name() {
    let rig = with_cache(Rig::new(
        "{kind: model, name: misspelt, extends: attention-block, variants: null, options: {hb-mapper: {nodes: {/attn/softmax: {on: BPU, type: int16}}}}}",
    ));
    let run = rig.json(&["run", "softmax-fallback"], 3).says("split the model into 2 subgraphs");
    ends(
        &run.find("benchmark/softmax-fallback variant=stock"),
        "measured",
        "subgraphs is 2; on the CPU: /attn/Softmax",
    );
    passes(&run.find("benchmark/softmax-fallback variant=softmax-on-bpu"));
    let run = rig.json(&["run", "model/misspelt[backend=hb-mapper]"], 1).says("`/attn/Softmax`");
    ends(&run.find("model/misspelt backend=hb-mapper"), "failed", "no node named `/attn/softmax`");
    assert!(!run.stderr.contains("building model/misspelt[backend"), "{}", run.stderr);
}

#[test]
#[ignore = "slow"]
fn what_nncase_and_rknn_quietly_leave_on_the_cpu_is_caught() {
    let rig = project(
        "{kind: backend, name: unchecked, extends: nncase, accepts: null}
---
{kind: dataset, name: planes, format: npy, samples: 'made:channels-first.npy'}
---
# An image's preprocessing is compiled in, and fixes the shape.
{kind: model, name: dynamic, extends: hues, onnx: 'made:dynamic-batch.onnx', input: {color: none},
 calibration: {dataset: planes}, accuracy: {dataset: planes}}
---
{kind: model, name: hardmax, extends: hues, onnx: 'made:hardmax.onnx'}
---
{kind: benchmark, name: shapes, models: [dynamic], backends: [nncase, unchecked], simulate: true}
---
{kind: benchmark, name: operator, models: [hardmax], backends: [rknn], simulate: true, require: [cpu_ops == 0]}
---
{kind: benchmark, name: colour, models: [hues], backends: [nncase, rknn], simulate: true, accuracy: {budget: 12}}",
    );
    let run = rig.json(&["run", "shapes", "operator", "colour"], 1);
    ends(&run.find("benchmark/shapes backend=nncase"), "unsupported", "only static shapes");
    ends(&run.find("model/dynamic backend=unchecked !stage"), "failed", "has no KPU code");
    ends(&run.find("benchmark/operator"), "measured", "Hardmax");
    for backend in ["nncase", "rknn"] {
        assert!(value(&run.find(&format!("benchmark/colour backend={backend}")), "output_cosine") > 0.999);
    }
}

#[test]
#[ignore = "slow"]
fn ncnn_is_cross_built_and_times_and_scores_on_the_emulated_imx6ul() {
    need_engine();
    let rig = with_cache(Rig::new(
        "{kind: benchmark, name: here, extends: imx6ul-emulated, boards: [local], backends: [ncnn], simulate: true}",
    ));
    let run = rig.json(&["run", "imx6ul-emulated", "here"], 0);
    for precision in ["fp32", "int8"] {
        let [cell, here] =
            ["imx6ul-emulated", "here"].map(|name| run.find(&format!("benchmark/{name} precision={precision}")));
        passes(&cell);
        assert!(cell["flags"].as_array().unwrap().contains(&"emulated".into()), "{cell:#}");
        for metric in ["latency_ms", "load_ms", "peak_rss_mib", "threads", "normalise_ms"] {
            assert!(value(&cell, metric) > 0.0, "{cell:#}");
        }
        assert!(cell["metrics"]["preprocess_ms"].is_null(), "it decodes no image\n{cell:#}");
        assert!(value(&cell, "top1") > 0.85 && cell["metrics"]["top1"]["n"] == 500, "{cell:#}");
        assert_eq!(value(&cell, "output_cosine") > 0.999_999, precision == "fp32", "{cell:#}");
        // ARM's kernels compute what this machine's do.
        assert!((value(&cell, "output_cosine") - value(&here, "output_cosine")).abs() < 1e-5, "{cell:#}\n{here:#}");
    }
}
