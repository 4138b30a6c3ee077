//! `bisect` and `run --against` on a model that is really converted and scored.

use crate::support::{Rig, sh};
use crate::{Find, HUES, project};

const NIGHTLY: &str = "
{kind: source, name: zoo, git: ../../zoo, revision: main, follow: true}
---
kind: benchmark
name: b
models: [hues]
backends: [onnxruntime]
matrix: {precision: [int8]}
invocations: 1
---
kind: pipeline
name: nightly
targets: [b]
baseline: main
gates: {top1: {regression: 2pp}, model_bytes: {regression: 5%}}
";

/// Rewrites `hues.onnx`: with two large layers that undo each other, and with its classes swapped.
const EDIT: &str = "
import sys, numpy, onnx
from onnx import helper, numpy_helper
model = onnx.load(sys.argv[1])
graph = model.graph
name = graph.output[0].name
classes = graph.output[0].type.tensor_type.shape.dim[1].dim_value
for change in sys.argv[3:]:
    next(node for node in graph.node if name in node.output).output[0] = change
    if change == 'swap':
        graph.initializer.append(numpy_helper.from_array(numpy.roll(numpy.arange(classes), 1), 'order'))
        graph.node.append(helper.make_node('Gather', [change, 'order'], [name], axis=1))
    else:
        wide = numpy.eye(classes, 2000, dtype='f4')
        graph.initializer.extend([numpy_helper.from_array(wide, 'there'), numpy_helper.from_array(wide.T, 'back')])
        graph.node.append(helper.make_node('MatMul', [change, 'there'], ['wide']))
        graph.node.append(helper.make_node('MatMul', ['wide', 'back'], [name]))
onnx.save(model, sys.argv[2])
";

fn commit(rig: &Rig, subject: &str, model: &str) -> String {
    let git = "git -c user.name=Nobody -c user.email=nobody@example.com";
    let copy = format!("cp ../project/out/edited/{model}.onnx model.onnx; echo {subject} >> notes");
    sh(
        &rig.outside("zoo"),
        &format!("git init -qb main; {copy}; git add .; {git} commit -qm {subject}; git rev-parse HEAD"),
    )
}

#[test]
fn accuracy_and_size_are_each_traced_to_their_own_commit() {
    let rig = project(NIGHTLY);
    rig.write("recipes/hues.yaml", HUES.replace("onnx: made:hues.onnx", "onnx: zoo:model.onnx"));
    rig.write("recipes/files/edit.py", EDIT);
    rig.write(
        "recipes/edited.yaml",
        "kind: step
name: edited
toolchain: onnxruntime
inputs: {script: ./files/edit.py, model: 'made:hues.onnx'}
run: |
  python {{ inputs.script }} {{ inputs.model }} {{ out }}/plain.onnx
  python {{ inputs.script }} {{ inputs.model }} {{ out }}/large.onnx pad
  python {{ inputs.script }} {{ inputs.model }} {{ out }}/wrong.onnx pad swap",
    );
    rig.json(&["run", "edited"], 0);
    commit(&rig, "Start", "plain");
    rig.json(&["run", "nightly", "--accept"], 0);
    commit(&rig, "Note", "plain");
    let large = commit(&rig, "Pad", "large");
    commit(&rig, "Note", "large");
    let wrong = commit(&rig, "Swap", "wrong");
    commit(&rig, "Note", "wrong");
    rig.json(&["run", "nightly"], 3);

    for (metric, commit) in [("top1", wrong), ("model_bytes", large)] {
        let found = rig.json(&["bisect", "b", "--metric", metric], 0).json();
        assert_eq!(
            (&found["culprit"]["to"], found["culprits"].as_array().unwrap().len()),
            (&commit.into(), 1),
            "{found}"
        );
    }
    let metrics = &rig.json(&["run", "nightly", "--against", "zoo=main~2"], 3).find("benchmark/b")["metrics"];
    assert_eq!([&metrics["top1"]["verdict"], &metrics["model_bytes"]["verdict"]], ["regressed", "unchanged"]);
}
