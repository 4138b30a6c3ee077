//! Axes and parameters reach the stages that read them, and label no cell that does not.

use crate::{Find, board, project, value};

/// A backend whose "latency" is the sum of what reached its conversion.
const ADDER: &str = "
kind: backend
name: adder
precisions: [fp32, int8]
calibrated: [int8]
timing_only: true
params: {extra: 0, level: '{{ matrix.level | default(0) }}'}
convert:
  run: echo {{ model.input.width + params.level + params.extra }} > {{ out }}/sum
time:
  run: echo took $(cat {{ inputs.converted }}/sum)
  parse: {metrics: {latency_ms: {regex: 'took (\\d+)'}}}
---
kind: backend
name: plain
extends: adder
convert: {run: 'echo 1 > {{ out }}/sum'}
---
kind: model
name: sized
extends: hues
onnx: made:dynamic-size.onnx
matrix: {size: [10, 20]}
input: {shape: [1, 3, '{{ matrix.size }}', '{{ matrix.size }}']}
---
{kind: board-type, name: pc}
---
";

#[test]
fn a_conversion_gets_the_axes_and_parameters_that_it_reads() {
    let rig = project(&format!(
        "{}{ADDER}kind: benchmark
name: b
models: [sized]
boards: [desk]
backends: [adder, plain]
matrix: {{level: [1, 2]}}
params: {{extra: '{{{{ 100 * matrix.level }}}}'}}
invocations: 1
---
{{kind: benchmark, name: other, extends: b, backends: [adder], matrix: {{size: [30], level: [0]}}}}",
        board("desk", "pc")
    ));
    let run = rig.json(&["run", "b", "other"], 0);
    for (cell, sum) in [("size=10 level=1", 111.0), ("size=10 level=2", 212.0), ("size=20 level=2", 222.0)] {
        assert_eq!(value(&run.find(&format!("benchmark/b backend=adder {cell}")), "latency_ms"), sum);
    }
    assert_eq!(value(&run.find("benchmark/other"), "latency_ms"), 30.0);
    // One cell for each size, and none for a level that this backend never sees.
    run.find("benchmark/b backend=plain size=20 !level");
    let id = "model/sized[backend=adder,level=5,precision=fp32,size=20]";
    let task = rig.json(&["run", id], 0).task(id);
    assert_eq!(rig.read(task["outputs"]["sum"]["path"].as_str().unwrap()), "25\n");
}

#[test]
fn an_axis_or_a_parameter_that_nothing_reads_is_an_error() {
    let rig = project(
        "{kind: model, name: idle, extends: hues, matrix: {tokens: [1, 2]}}
---
{kind: benchmark, name: axis, models: [hues], matrix: {size: [64, 512], threads: [1, 2]}}
---
{kind: benchmark, name: parameter, models: [hues], params: {run: 5}}",
    );
    let check = rig.run(&["check"]).exits(2).says("nothing reads the axis `tokens` of model/idle");
    let check = check.says("nothing reads the axis `size`").says("reads the parameter `run`").says("`runs`");
    assert!(!check.stderr.contains("`threads`"), "{}", check.stderr);
}

#[test]
fn every_calibration_count_is_scored_on_the_same_held_out_samples() {
    let rig = project(
        "{kind: model, name: m, extends: hues, matrix: {count: [12, 24]}, calibration: {dataset: test, count: '{{ matrix.count }}'}}
---
{kind: benchmark, name: b, models: [m], backends: [onnxruntime], matrix: {precision: [fp32, int8]}, simulate: true}",
    );
    let run = rig.json(&["run", "b"], 0);
    for cell in ["precision=fp32 !count", "count=12", "count=24"] {
        assert_eq!(run.find(&format!("benchmark/b {cell}"))["metrics"]["top1"]["n"], 36);
    }
    for count in [12, 24] {
        run.find(&format!("model/m stage=calibration count={count}"));
    }
}
