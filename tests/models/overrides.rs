//! The option `nodes`, and the keys of a variant that hold for every backend.

use crate::planted::{self, MODEL, SIMULATED};
use crate::{Find, ends, passes, value};

#[test]
fn a_pattern_raises_its_nodes_and_one_that_is_undone_or_matches_nothing_fails() {
    let unguarded = "
---
{kind: benchmark, name: undone, extends: b, backends: [unguarded], matrix: {variant: [high]}}
---
kind: backend
name: unguarded
extends: onnxruntime
convert:
  run: |
    cp -RL {{ inputs.scripts }} scripts
    chmod -R u+w scripts
    echo 'def insert(*_): pass' > scripts/guards.py
    sh {{ inputs.tools }}/copy_model.sh {{ inputs.model }} source
    python scripts/convert.py source {{ out }} int8 static MinMax {{ inputs.calibration }}";
    let rig = planted::project("--depth 5 --weights 2 --samples 16", "onnxruntime", &[SIMULATED, unguarded].concat());
    let variants = "variants:
  high: {nodes: {'*2/Conv': {precision: HIGH}}}
  lowered: {onnxruntime: {nodes: {'/block*': {precision: fp32}, '/block2/*': {precision: int8}}}}
  nothing: {onnxruntime: {nodes: {'*/conv': {precision: fp32}}}}
";
    rig.write("recipes/model.yaml", [MODEL, variants].concat());
    let run = rig.json(&["run", "b", "undone"], 1);
    let high = run.find("benchmark/b variant=high");
    passes(&high);
    assert!((90.0..100.0).contains(&value(&high, "quantised_pct")), "{high:#}");
    ends(&run.find("benchmark/b variant=lowered"), "measured", "output_cosine is");
    ends(&run.find("model/planted variant=nothing !stage"), "failed", "no node named `*/conv`");
    ends(&run.find("model/planted backend=unguarded !stage"), "failed", "`/block2/Conv` did not take effect");
}

#[test]
fn a_mistake_in_a_variant_is_named_before_anything_runs() {
    let rig = planted::project("", "onnxruntime", "");
    for (variant, why) in [
        ("{onnxruntime: {nodes: {a: {precison: fp32}}}}", "did you mean `precision`?"),
        ("{onnxruntime: {nodes: {a: {precision: int16}}}}", "it has int8, fp32"),
        ("{onnxruntime: {nodes: {a: {on: CPU}}}}", "has no `on` for a node"),
        ("{onnxruntime: {nodes: {a: fp32}}}", "a node's settings are a map"),
        ("{nodes: [a]}", "`nodes` is a map"),
        ("{nodes: {a: {}}}", "this node has no setting"),
        ("{only: {precision: int9}, onnxruntime: {}}", "did you mean `int8`?"),
        ("{only: {model: plantd}}", "did you mean `planted`?"),
        ("{only: {precison: int8}}", "cannot be limited by `precison`"),
        ("{calibration: {dataset: scored}}", "unknown key `dataset`"),
    ] {
        rig.write("recipes/model.yaml", format!("{MODEL}variants: {{mine: {variant}}}"));
        rig.json(&["run", "b"], 2).says(why);
    }
}

#[test]
fn a_limited_variant_keeps_its_axis_and_leaves_other_cells_and_models_alone() {
    let more = "\n---\n{kind: model, name: child, extends: planted}\n---\n{kind: benchmark, name: both, extends: b, models: [planted, child]}";
    let rig = planted::project("", "onnxruntime", &[SIMULATED, more].concat());
    let model = MODEL.replace("{dataset: calibration}", "{dataset: calibration, count: '{{ matrix.n }}'}");
    let variant = "{only: {model: planted, precision: int8, n: 16}, calibration: {count: 32}, onnxruntime: {}}";
    rig.write("recipes/model.yaml", format!("{model}matrix: {{n: [8, 16]}}\nvariants: {{tuned: {variant}}}"));
    let plan = rig.json(&["plan", "both"], 0);
    for cell in ["planted n=8 !variant", "planted n=16 variant=tuned", "child n=8 !variant", "child n=16 !variant"] {
        plan.find(&format!("benchmark/both model={cell}"));
    }
    let tasks = plan.tasks();
    assert_eq!(tasks.iter().filter(|task| task["id"].as_str().unwrap().starts_with("benchmark/")).count(), 4);
    plan.find("model/planted stage=calibration count=32");
}

#[test]
fn nodes_that_share_weights_or_have_a_star_or_no_name_are_raised_one_by_one() {
    let renaming = "
---
kind: step
name: renamed
toolchain: onnxruntime
inputs: {model: 'planting:model.onnx', script: ./files/renamed.py}
run: python {{ inputs.script }} {{ inputs.model }} {{ out }}/model.onnx";
    let rig = planted::project("--depth 5 --samples 8", "onnxruntime", &[SIMULATED, renaming].concat());
    let script = "import onnx, sys
model = onnx.load(sys.argv[1])
convs = [node for node in model.graph.node if node.op_type == 'Conv']
convs[0].name, convs[1].name, convs[2].name, convs[3].name = 'a*', 'ab', '', convs[2].output[0]
convs[4].input[1] = convs[1].input[1]
onnx.save(model, sys.argv[2])";
    rig.write("recipes/files/renamed.py", script);
    let options =
        "options: {onnxruntime: {nodes: {'a*': {precision: fp32}, /block2/Conv_output_0.unnamed: {precision: fp32}}}}";
    rig.write("recipes/model.yaml", MODEL.replace("planting:", "renamed:") + options);
    let profile = rig.json(&["profile", "b"], 0).json();
    let convs = profile["layers"].as_array().unwrap().iter().filter(|layer| layer["op"] == "Conv");
    let precisions =
        serde_json::Value::from_iter(convs.map(|layer| (layer["name"].as_str().unwrap(), layer["precision"].clone())));
    let wanted = serde_json::json!({
        "a*": "fp32", "ab": "int8", "/block2/Conv_output_0.unnamed": "fp32", "/block2/Conv_output_0": "int8", "/block4/Conv": "int8",
    });
    assert_eq!(precisions, wanted);
    assert!(profile["output_error"].is_f64(), "the simulator takes the shared weights\n{profile:#}");
}
