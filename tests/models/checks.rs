//! What is refused before a converter runs.

use crate::{Find, ends, passes, project};

/// A backend that leaves a mark for each model that it is given.
const PICKY: &str = "
kind: backend
name: picky
extends: onnxruntime
accepts: {max_opset: 11, max_ir: 9, static_shapes: true}
options: {nodes: {}}
convert:
  run: |
    touch @TMP@/converted-{{ model.name }}
    cp {{ inputs.model }} {{ out }}/model.onnx
---
";

#[test]
#[ignore = "slow"]
fn a_model_that_a_backend_cannot_take_is_unsupported_with_the_reason() {
    let cases = [
        ("opset13", "takes opsets up to 11, and the model has opset 13"),
        ("ir10", "takes IR versions up to 9, and the model has IR version 10"),
        ("dynamic-batch", "input image is dynamic: [batch, 3, 8, 8]"),
        ("dynamic-size", "input image is dynamic: [1, 3, H, ?]"),
    ];
    let models =
        cases.map(|(name, _)| format!("{{kind: model, name: {name}, extends: hues, onnx: 'made:{name}.onnx'}}\n---\n"));
    let rig = project(&format!(
        "{PICKY}{}{{kind: benchmark, name: all, models: [hues, {}], backends: [picky, onnxruntime, hailo], simulate: true}}
---
{{kind: pipeline, name: strict, targets: [all], fail_on: [unsupported]}}",
        models.concat(),
        cases.map(|(name, _)| name).join(", ")
    ));
    let run = rig.json(&["run", "all"], 0);
    for (name, reason) in cases {
        ends(&run.find(&format!("benchmark/all model={name} backend=picky")), "unsupported", reason);
        passes(&run.find(&format!("benchmark/all model={name} backend=onnxruntime")));
        assert!(!rig.outside(&format!("converted-{name}")).exists());
    }
    ends(&run.find("benchmark/all model=hues backend=hailo"), "unsupported", "needs `files.hef`");
    assert!(rig.outside("converted-hues").exists());
    rig.json(&["run", "strict"], 3);
}

#[test]
fn a_model_that_contradicts_its_recipe_fails_before_converting() {
    let cases = [
        ("node", "options: {picky: {nodes: {/hue/conv: {precision: high}}}}", "no node named `/hue/conv`"),
        ("input", "input: {name: images}", "input is named `image`, not `images`"),
        ("shape", "input: {shape: [1, 3, 16, 16]}", "has the shape [1, 3, 8, 8], not [1, 3, 16, 16]"),
        ("cut", "onnx: 'made:truncated.onnx'", "not ONNX, or is cut short"),
        ("other", "onnx: 'made:instances.json'", "not ONNX, or is cut short"),
        ("folder", "onnx: made", "must be one file"),
    ];
    let models =
        cases.map(|(name, change, _)| format!("{{kind: model, name: {name}, extends: hues, {change}}}\n---\n"));
    let rig = project(&format!("{PICKY}{}", models.concat()));
    let targets = cases.map(|(name, ..)| format!("model/{name}[backend=picky,precision=fp32]"));
    let run = rig.json(&[&["run"], &targets.each_ref().map(String::as_str)[..]].concat(), 1).says("`/hue/Conv`");
    for ((name, _, cause), id) in cases.iter().zip(&targets) {
        let failed = if *name == "node" { id.clone() } else { format!("model/{name}[stage=file]") };
        ends(&run.task(&failed), "failed", cause);
        assert!(!rig.outside(&format!("converted-{name}")).exists());
    }
}

#[test]
fn check_names_mistakes_in_models_and_their_benchmarks() {
    let rig = project(
        "{kind: model, name: option, extends: hues, options: {onnxruntime: {metod: Entropy}}}
---
{kind: model, name: torch, extends: hues, input: {mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}}
---
{kind: model, name: colour, extends: hues, input: {color: gray}}
---
{kind: model, name: huge, extends: hues, input: {shape: [1, 3, 4000000000, 4000000000]}}
---
{kind: model, name: overlap, extends: hues, calibration: {dataset: test, count: null}}
---
{kind: dataset, name: boxes, format: coco, samples: 'made:scenes'}
---
{kind: benchmark, name: same, models: [overlap], simulate: true}
---
{kind: benchmark, name: metric, models: [hues], accuracy: {metric: map}}",
    );
    rig.run(&["check"])
        .exits(2)
        .says("backend onnxruntime has no option `metod`")
        .says("`method`")
        .says("multiply `mean` and `std` by 255")
        .says("does not fit an input with 3 channels")
        .says("an input has at most")
        .says("calibration takes all of the dataset that the model is scored on")
        .says("dataset `boxes` has no `labels`")
        .says("this dataset cannot give `map`");
}

#[test]
fn a_step_that_needs_an_unsupported_conversion_is_unsupported_too() {
    let rig = crate::support::Rig::new(
        "{kind: model, name: bare, onnx: ./main.yaml, input: {name: x, shape: [1, 3, 8, 8]}}
---
{kind: step, name: pack, inputs: {model: 'model/bare[backend=hailo]'}, run: 'true'}
---
{kind: pipeline, name: strict, targets: [pack], fail_on: [unsupported]}",
    );
    ends(&rig.json(&["run", "strict"], 3).task("step/pack"), "unsupported", "needs `files.hef`");
}

#[test]
fn a_benchmark_whose_every_cell_is_unsupported_does_not_pass() {
    let racing = |precisions: &str| {
        format!(
            "{}{{kind: board-type, name: any}}\n---\nkind: benchmark\nname: race\nmodels: [hues]\nboards: [here]
backends: [onnxruntime]\nmatrix: {{precision: [{precisions}]}}\ninvocations: 1\n",
            crate::board("here", "any")
        )
    };
    let rig = crate::project(&racing("itn8, fp64"));
    rig.json(&["run", "race"], 2).says("benchmark/race measured nothing").says("itn8");
    assert!(!rig.read("out/reports/latest/report.md").contains("Passed"));
    rig.recipes(&racing("itn8, fp32, int8"));
    rig.json(&["run", "race"], 0);
    let compared = rig.json(&["compare", "latest:race[precision=fp32]", "latest:race[precision=int8]"], 0).json();
    let reason = compared["cells"][0]["metrics"]["top1"]["reason"].as_str().unwrap_or_default();
    assert!(reason.starts_with("on the same "), "{compared}");
}
