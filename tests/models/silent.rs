//! Tools that exit 0 after going wrong.

use crate::support::wait_for_file;
use crate::{Find, board, ends, passes, project, value};

/// ONNX Runtime behind a converter that first prints the file `NAME.log`.
fn printing(name: &str, parse: &str) -> String {
    format!(
        "kind: backend
name: {name}
extends: onnxruntime
expect: [npu_ops >= 1]
convert:
  inputs: {{log: ./files/{name}.log}}
  run: cat {{{{ inputs.log }}}}; cp {{{{ inputs.model }}}} {{{{ out }}}}/model.onnx
  parse: {parse}
---
"
    )
}

#[test]
fn placement_is_gated_and_a_split_graph_warns() {
    let parse = "{metrics: {npu_ops: {regex: 'npu (\\d+)', optional: true}, cpu_ops: {regex: 'cpu (\\d+)', optional: true}, \
                 subgraphs: {regex: 'parts (\\d+)', optional: true}}, facts: {cpu_op_names: 'left: (.*)'}}";
    let logs = [
        ("none", "npu 0 cpu 69 parts 0\nleft: all of them"),
        ("trailing", "npu 68 cpu 1 parts 1\nleft: /out (Reshape)"),
        ("split", "npu 68 cpu 1 parts 2\nleft: /attn/Softmax (Softmax)"),
        ("mute", "done"),
    ];
    let rig = project(&format!(
        "{}{{kind: benchmark, name: open, models: [hues], backends: [none, trailing, split, mute], simulate: true}}
---
{{kind: benchmark, name: gated, extends: open, require: [subgraphs == 1, cpu_ops <= 1]}}",
        logs.map(|(name, _)| printing(name, parse)).concat()
    ));
    logs.iter().for_each(|(name, log)| rig.write(&format!("recipes/files/{name}.log"), log));
    let run = rig.json(&["run", "open", "gated"], 3).says("split the model into 2 subgraphs: /attn/Softmax");
    assert!(!run.stderr.contains("Reshape"), "{}", run.stderr);
    ends(&run.find("benchmark/open backend=none"), "measured", "npu_ops is 0; on the CPU: all of them");
    for cell in ["open backend=trailing", "open backend=split", "open backend=mute", "gated backend=trailing"] {
        passes(&run.find(&format!("benchmark/{cell}")));
    }
    ends(&run.find("benchmark/gated backend=split"), "measured", "subgraphs is 2; on the CPU: /attn/Softmax");
    ends(&run.find("benchmark/gated backend=mute"), "measured", "there is no metric subgraphs");
}

#[test]
fn a_converter_that_complains_and_exits_0_fails_and_is_not_cached() {
    let rig = project(&format!(
        "{}{{kind: model, name: hardmax, extends: hues, onnx: 'made:hardmax.onnx'}}
---
{{kind: model, name: custom, extends: hues, onnx: 'made:custom.onnx'}}",
        printing("stub", "{fail_on: [not supported yet]}")
    ));
    rig.write("recipes/files/stub.log", "Shape not supported yet!\n");
    let cases = [
        ("model/hues[backend=stub,precision=fp32]", "Shape not supported yet!"),
        ("model/hardmax[backend=ncnn,precision=fp32]", "Hardmax"),
    ];
    for _ in 0..2 {
        let custom = "model/custom[backend=ncnn,precision=fp32]";
        let run = rig.json(&[&["run", custom], &cases.map(|(id, _)| id)[..]].concat(), 1);
        ends(&run.task(custom), "unsupported", "node /Magic is acme.Magic");
        cases.iter().for_each(|(id, cause)| ends(&run.task(id), "failed", cause));
    }
}

#[test]
fn a_calibration_that_swallows_ctrl_c_is_not_cached() {
    let rig = project(
        "kind: backend
name: stubborn
extends: onnxruntime
convert:
  run: |
    cp {{ inputs.model }} {{ out }}/model.onnx
    trap 'exit 0' INT TERM
    [ ! -e @TMP@/started ] || exit 0
    touch @TMP@/started
    while :; do sleep 0.05 || :; done",
    );
    let id = "model/hues[backend=stubborn,precision=int8]";
    rig.json(&["run", "made"], 0);
    let running = rig.start(&["run", id, "--json"]);
    wait_for_file(&rig.outside("started"));
    running.signal("INT");
    assert_eq!(running.wait().exits(130).status(id), "cancelled");
    assert_eq!(rig.json(&["run", id], 0).status(id), "built");
}

const FAULTY: &str = "
import sys, numpy as np, onnxruntime
from interchange import Samples, write_outputs
fault, model, folder, out = sys.argv[1:]
samples, session = Samples(folder), onnxruntime.InferenceSession(model + '/model.onnx')
given = {'swapped': [s[:, ::-1] for s in samples], 'few': list(samples)[:-1], 'stale': [samples[0]] * len(samples)}
outputs = [session.run(None, {'image': samples.input.normalised(s)})[0] for s in given.get(fault, samples)]
if fault != 'nothing':
    write_outputs(out, ([output * {'zeros': 0, 'nan': np.nan, 'larger': 1.15}.get(fault, 1)] for output in outputs))
";

#[test]
fn a_fast_board_with_wrong_outputs_fails_without_any_condition_being_stated() {
    let rig = project(&format!(
        "{}{{kind: board-type, name: sbc, backends: [faulty]}}
---
kind: backend
name: faulty
extends: onnxruntime
time: {{run: 'echo run: inference 0.5 ms', warmup: 0}}
infer:
  inputs: {{faulty: ./files/faulty.py}}
  run: sh {{{{ inputs.tools }}}}/python.sh {{{{ inputs.faulty }}}} {{{{ matrix.fault }}}} {{{{ inputs.converted }}}} {{{{ inputs.samples }}}} {{{{ out }}}}
---
{{kind: benchmark, name: all, models: [hues], boards: [sbc], invocations: 1, matrix: {{fault: [sound, swapped, zeros, few, stale, nan, nothing, larger]}}}}
---
{{kind: benchmark, name: lenient, extends: all, matrix: {{fault: [swapped]}}, require: [output_cosine > 0, output_error < 9, agreement > 0, top1_loss <= 99%]}}",
        board("sbc-01", "sbc")
    ));
    rig.write("recipes/files/faulty.py", FAULTY);
    let run = rig.json(&["run", "all", "lenient"], 1);
    let cell = |fault: &str| run.find(&format!("benchmark/all fault={fault}"));
    passes(&cell("sound"));
    passes(&run.find("benchmark/lenient"));
    for metric in ["output_cosine", "output_error", "agreement", "top1_loss"] {
        ends(&cell("swapped"), "measured", &format!("{metric} is"));
    }
    assert_eq!(value(&cell("swapped"), "latency_ms"), 0.5);
    // An int8 conversion may be this far off, and one in fp32 may not.
    assert!(value(&cell("larger"), "output_error") < 0.4);
    ends(&cell("larger"), "measured", "output_error is");
    ends(&cell("zeros"), "failed", "output 0 is all zeros for all 60 samples");
    ends(&cell("stale"), "failed", "output 0 is the same for all 60 samples");
    ends(&cell("few"), "failed", "output 0 has 354 values, and the float model's 360");
    ends(&cell("nan"), "failed", "NaN");
    ends(&cell("nothing"), "failed", "the model gave 0 outputs");
    rig.json(&["run", "all[fault=swapped]"], 3);
}

#[test]
fn a_timing_loop_that_computes_nothing_is_implausible() {
    let rig = project(&format!(
        "{}{{kind: board-type, name: sbc, backends: [timed]}}
---
{{kind: backend, name: timed, extends: onnxruntime, infer: null, time: {{inputs: null, env: null, run: cat @TMP@/time, warmup: 0}}}}
---
{{kind: benchmark, name: all, models: [hues], boards: [sbc], invocations: 6}}
---
{{kind: pipeline, name: nightly, targets: [all], baseline: main}}",
        board("sbc-01", "sbc")
    ));
    std::fs::write(rig.outside("time"), "run: inference 450 ms\n").unwrap();
    rig.json(&["run", "nightly", "--accept"], 0);
    std::fs::write(rig.outside("time"), "run: inference 0.001 ms\n").unwrap();
    let cell = rig.json(&["run", "nightly"], 4).find("benchmark/all");
    assert!(cell["status"] == "invalid" && cell["flags"].as_array().unwrap().contains(&"implausible".into()));
}

#[test]
fn a_loss_of_twice_the_default_fails_on_few_samples_and_one_that_may_be_chance_passes() {
    let rig = project(
        "kind: backend
name: lossy
extends: onnxruntime
simulate:
  inputs: {script: ./files/lossy.py}
  run: python {{ inputs.script }} {{ inputs.converted }} {{ inputs.samples }} {{ out }} {{ matrix.lost }}
---
{kind: benchmark, name: b, models: [hues], backends: [lossy], simulate: true, matrix: {lost: [2, 6]}, require: [output_error < 9, output_cosine > 0]}",
    );
    let script = "import sys, onnxruntime
from interchange import Samples, write_outputs
model, folder, out, lost = sys.argv[1:]
session = onnxruntime.InferenceSession(model + '/model.onnx')
outputs = [session.run(None, feed)[0] for feed in Samples(folder).feeds()]
write_outputs(out, ([-output if index < int(lost) else output] for index, output in enumerate(outputs)))";
    rig.write("recipes/files/lossy.py", script);
    let run = rig.json(&["run", "b"], 3);
    passes(&run.find("benchmark/b lost=2"));
    ends(&run.find("benchmark/b lost=6"), "measured", "top1_loss is");
}
