//! Every kind of output gets its own scores, and labels are used or refused.

use crate::support::{Outcome, Rig};
use crate::{Find, ends, passes, value, with_cache};

const MADE: &str = "
kind: step
name: made
toolchain: onnxruntime
inputs: {script: ./files/output_kinds.py}
run: python {{ inputs.script }} {{ out }}
---
{kind: dataset, name: rows, format: npy, samples: 'made:rows.npy'}
---
{kind: dataset, name: numbered, extends: rows, labels: 'made:classes.npy'}
---
{kind: dataset, name: named, extends: numbered, classes: ./files/six.txt}
---
{kind: dataset, name: unrelated, extends: named, labels: 'made:unrelated.npy'}
---
{kind: dataset, name: from-six, extends: rows, labels: 'made:from-six.npy'}
---
{kind: dataset, name: yes-or-no, extends: rows, labels: 'made:is-first.npy'}
---
{kind: dataset, name: scenes, format: images, samples: 'made:scenes'}
---
{kind: dataset, name: two, format: coco, samples: 'made:scenes', labels: 'made:two.json'}
---
{kind: dataset, name: three, extends: two, labels: 'made:three.json'}
---
kind: backend
name: damaging
extends: onnxruntime
precisions: [fp32]
calibrated: []
simulate:
  inputs: {damage: ./files/damage.py}
  run: python {{ inputs.damage }} {{ inputs.model }} {{ inputs.samples }} {{ out }} {{ model.name }}
";

/// Runs the float model, and does to its outputs what the model's name begins with.
const DAMAGE: &str = "
import sys, numpy as np, onnxruntime
from interchange import Samples, write_outputs
model, folder, out, name = sys.argv[1:]
damages = {
    'sound': lambda y: y,
    'scaled': lambda y: y * 40,
    'faded': lambda y: -100 + (y + 100) / 10,
    'stepped': lambda y: np.round(y / 2.5) * 2.5,
    'background': lambda y: y * 0,
}
damage = damages.get(name.split('-')[0], damages['sound'])
session = onnxruntime.InferenceSession(model)
write_outputs(out, ([damage(y) for y in session.run(None, feed)] for feed in Samples(folder).feeds()))
";

/// A model: its name, its file, its dataset or none, and its `outputs`.
type Case<'a> = (&'a str, &'a str, &'a str, &'a str);

/// Scores all of these in one benchmark, which has the keys `more`.
fn run(cases: &[Case], more: &str, exit: i32) -> Outcome {
    let mut recipes = MADE.to_owned();
    for (name, file, dataset, outputs) in cases {
        let is_image = ["scenes", "two", "three"].contains(dataset) || name.ends_with("image");
        let input = if is_image { "input: {name: x, std: [255]}\n" } else { "" };
        let accuracy = if dataset.is_empty() { String::new() } else { format!("accuracy: {{dataset: {dataset}}}\n") };
        recipes += &format!("---\nkind: model\nname: {name}\nonnx: made:{file}.onnx\n{input}{accuracy}");
        recipes += &format!("outputs: {{{outputs}}}\n");
    }
    let names = Vec::from_iter(cases.iter().map(|case| case.0)).join(", ");
    recipes +=
        &format!("---\n{{kind: benchmark, name: b, models: [{names}], backends: [damaging], simulate: true, {more}}}");
    let rig = with_cache(Rig::new(&recipes));
    rig.write("recipes/files/output_kinds.py", include_str!("files/output_kinds.py"));
    rig.write("recipes/files/damage.py", DAMAGE);
    rig.write("recipes/files/six.txt", "a\nb\nc\nd\ne\nf\n");
    rig.json(&["run", "b"], exit)
}

fn cell(run: &Outcome, model: &str) -> serde_json::Value {
    run.find(&format!("benchmark/b model={model}"))
}

#[track_caller]
fn is_perfect(run: &Outcome, model: &str, metrics: &[&str]) {
    let cell = cell(run, model);
    passes(&cell);
    assert!(value(&cell, "output_error") < 1e-5, "{cell:#}");
    assert!(metrics.iter().all(|metric| value(&cell, metric) > 0.9999), "{cell:#}");
}

#[track_caller]
fn is_refused(run: &Outcome, model: &str, cause: &str, help: &str) {
    let cell = cell(run, model);
    ends(&cell, "failed", cause);
    assert!(cell.to_string().contains(help), "no `{help}` in {cell:#}");
}

#[test]
fn each_kind_of_output_gets_its_scores_and_damage_that_a_cosine_hides_fails() {
    let cases = [
        ("sound-batch", "batch", "numbered", ""),
        ("sound-topk", "topk", "numbered", ""),
        ("sound-shifted", "background-first", "named", ""),
        ("sound-odd", "odd", "rows", ""),
        ("sound-v5", "v5", "two", ""),
        ("two-heads", "two-heads", "numbered", ""),
        ("scaled", "plain", "", ""),
        ("stepped", "v8", "two", ""),
    ];
    let run = run(&cases, "", 1);
    for model in ["sound-batch", "sound-topk", "sound-shifted"] {
        is_perfect(&run, model, &["top1", "top5", "agreement"]);
        assert_eq!(cell(&run, model)["metrics"]["top1"]["n"], 42);
    }
    is_perfect(&run, "sound-odd", &["output_cosine"]);
    is_perfect(&run, "sound-v5", &["map", "agreement", "box_iou"]);
    is_refused(&run, "two-heads", "`other` and `y` could each be the classes", "`outputs: {y: classes}`");
    ends(&cell(&run, "scaled"), "measured", "for `y` on random inputs");
    for unmet in ["output_error is 1 for the detections' scores", "agreement is 0", "map_loss is 1"] {
        ends(&cell(&run, "stepped"), "measured", unmet);
    }
    assert!(["scaled", "stepped"].iter().all(|model| value(&cell(&run, model), "output_cosine") > 0.99));
}

#[test]
#[ignore = "slow"]
fn labels_find_their_output_or_stop_the_run_with_the_line_to_add() {
    let right = [
        ("argmax", "argmax", "numbered", ""),
        ("features", "features", "numbered", ""),
        ("last", "background-last", "named", ""),
        ("told-first", "background-first", "numbered", "y: {kind: classes, background: first}"),
        ("told-head", "two-heads", "numbered", "y: classes"),
        ("yes-no", "yes-no", "yes-or-no", ""),
        ("twelve", "twelve", "from-six", ""),
    ];
    let refused = [
        ("numbered-first", "background-first", "numbered", ""),
        ("guessing", "background-first", "unrelated", ""),
        ("wide", "wide", "named", ""),
        ("embedding", "embedding", "numbered", ""),
        ("misstated", "plain", "rows", "y: class-numbers"),
        ("sequence", "sequence", "rows", ""),
        ("by-name", "by-name", "from-six", ""),
    ];
    let outcome = run(&[right, refused].concat(), "", 1);
    for (model, ..) in right {
        is_perfect(&outcome, model, &["top1", "agreement"]);
    }
    let first = "`outputs: {y: {kind: classes, background: first}}`";
    is_refused(&outcome, "numbered-first", "mostly gives the class after the label", first);
    is_refused(&outcome, "guessing", "they have 6 names, and output `y` has 7 classes", first);
    is_refused(&outcome, "wide", "they have 6 names, and output `y` has 9 classes", "the dataset's `classes`");
    is_refused(&outcome, "by-name", "in the order of names, as in 0, 1, 10, 2", "the dataset's `classes`");
    is_refused(&outcome, "embedding", "no output gives a class", "accuracy: {metric: output_error}");
    outcome.says("stated as class-numbers, but it holds fractions").says("output list has the type sequence");
    let excused = run(&refused[3..4], "accuracy: {metric: output_error}", 0).says("the labels cannot be used");
    assert!(excused.find("benchmark/b")["metrics"]["agreement"].is_null());
}

#[test]
#[ignore = "slow"]
fn every_head_finds_every_object_and_one_that_does_not_fit_the_labels_is_refused() {
    let heads = ["v8", "v8-batch", "v8-last", "v8-normalised", "v8-corners", "v8-split", "end-to-end"];
    let others = [
        ("with-nms", "with-nms", "two", ""),
        ("told", "v8-last", "scenes", "z: {kind: boxes, head: yolov8}"),
        ("parent", "v5", "three", ""),
        ("too-few", "v8", "three", ""),
        ("pose", "pose", "two", ""),
        ("stepped-unlabelled", "v8", "scenes", ""),
        ("stepped-pose", "pose", "scenes", ""),
        ("stepped-image", "v8", "", ""),
    ];
    let run = run(&[&heads.map(|head| (head, head, "two", ""))[..], &others].concat(), "", 1);
    for head in heads {
        is_perfect(&run, head, &["map", "map50", "float_map", "agreement", "box_iou"]);
        assert_eq!(cell(&run, head)["metrics"]["map"]["n"], 14);
    }
    // Its own threshold drops the four dimmest objects.
    is_perfect(&run, "with-nms", &["agreement"]);
    assert!((0.6..0.8).contains(&value(&cell(&run, "with-nms"), "map")));
    is_perfect(&run, "told", &["agreement", "box_iou"]);
    is_refused(&run, "parent", "a YOLOv5 head, with objectness, of 2 classes", "check the dataset's categories");
    is_refused(&run, "too-few", "a YOLOv8 head of 2 classes", "the dataset's `classes`");
    is_refused(&run, "pose", "are no YOLOv5, YOLOv8, YOLO11 or end-to-end head", "a `score` of its own");
    ends(&cell(&run, "stepped-unlabelled"), "measured", "agreement is 0");
    for model in ["stepped-pose", "stepped-image"] {
        is_refused(&run, model, "its scores is all zeros", "it detects nothing");
    }
}

#[test]
#[ignore = "slow"]
fn outputs_without_labels_are_judged_by_their_kind() {
    let sound = [
        ("softmax", "softmax", "rows", ""),
        ("embedding", "embedding", "rows", ""),
        ("masked", "masked", "rows", ""),
        ("odd-batch", "odd-batch", "rows", ""),
        ("mask", "mask", "scenes", ""),
        ("told-mask", "mask-logits", "scenes", "y: mask"),
    ];
    let damaged = [
        ("faded", "offset", "rows", ""),
        ("stepped-units", "units", "rows", ""),
        ("background-only", "mask-numbers", "scenes", ""),
    ];
    let run = run(&[&sound[..], &damaged].concat(), "require: [output_error <= 0.2]", 3);
    for (model, ..) in sound {
        is_perfect(&run, model, &["output_cosine"]);
        let metrics = &cell(&run, model)["metrics"];
        assert_eq!(metrics["agreement"].is_object(), ["softmax", "mask", "told-mask"].contains(&model), "{model}");
        assert_eq!(metrics["mask_iou"].is_object(), model.ends_with("mask"), "{model}");
    }
    ends(&cell(&run, "faded"), "measured", "output_error is");
    assert!(value(&cell(&run, "faded"), "output_cosine") > 0.999);
    ends(&cell(&run, "stepped-units"), "measured", "for the small values in `y`");
    ends(&cell(&run, "background-only"), "measured", "mask_iou is 0.32");
}
