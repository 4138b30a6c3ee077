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
        ("{precision: int9, onnxruntime: {}}", "did you mean `int8`?"),
        ("{calibration: {dataset: scored}}", "unknown key `dataset`"),
    ] {
        rig.write("recipes/model.yaml", format!("{MODEL}variants: {{mine: {variant}}}"));
        rig.json(&["run", "b"], 2).says(why);
    }
}
