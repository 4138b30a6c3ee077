//! Datasets in the layouts of other tools: YOLO, Pascal VOC, Roboflow's COCO, split folders and .npz.

use crate::datasets::prepare;
use crate::support::Rig;
use crate::{Find, ends, passes, project, value};
use serde_json::Value;

const LAYOUTS: &str = "
kind: step
name: laid
toolchain: onnxruntime
inputs: {script: ./files/layouts.py, made: made}
run: python {{ inputs.script }} {{ inputs.made }} {{ out }}
";

fn with_layouts() -> Rig {
    let rig = project("");
    rig.write("recipes/layouts.yaml", LAYOUTS);
    rig.write("recipes/files/layouts.py", include_str!("files/layouts.py"));
    rig
}

/// A dataset that does not say which labels it has.
fn folder(name: &str) -> String {
    format!("format: images, samples: 'laid:{name}'")
}

fn archive(name: &str) -> String {
    format!("format: npy, samples: 'laid:{name}.npz'")
}

fn written(rig: &Rig, task: &Value, file: &str) -> Value {
    let path = task["outputs"][file]["path"].as_str().unwrap_or_else(|| panic!("no {file} in {task:#}"));
    serde_json::from_str(&rig.read(path)).unwrap()
}

#[track_caller]
fn same_file(task: &Value, other: &Value, file: &str) {
    assert!(task["outputs"][file]["sha256"].is_string(), "no {file} in {task:#}");
    assert_eq!(task["outputs"][file]["sha256"], other["outputs"][file]["sha256"], "{file} of {}", task["id"]);
}

/// A box's sample, its place among the model's classes, its pixels, and whether it is ignored.
type Labelled = (usize, usize, [f64; 4], bool);

fn boxes(truth: &Value) -> Vec<Labelled> {
    let place = |list: &str, id: &Value| truth[list].as_array().unwrap().iter().position(|one| one["id"] == *id);
    let mut found = Vec::new();
    for one in truth["annotations"].as_array().unwrap() {
        let image = place("images", &one["image_id"]).unwrap();
        let class = place("categories", &one["category_id"]).unwrap();
        found.push((image, class, serde_json::from_value(one["bbox"].clone()).unwrap(), one["iscrowd"] == 1));
    }
    found
}

/// What the first scenes show.
fn squares(count: usize) -> Vec<Labelled> {
    let square = |index: usize| [index % 4 * 16, index / 4 % 2 * 16, 16, 16].map(|pixels| pixels as f64);
    (0..count).map(|index| (index, index % 2, square(index), false)).collect()
}

#[test]
fn every_layout_of_boxes_gives_the_same_pixels_and_boxes() {
    let rig = with_layouts();
    let colours = ", classes: 'laid:colours.txt'";
    // With the number of classes where the dataset tells it, and what its note must say.
    let cases = [
        (folder("bare"), None, ""),
        (folder("apart/photos") + ", labels: 'laid:apart/boxes'", None, ""),
        (folder("polygons"), Some(3), ""),
        (folder("predicted"), None, "a sixth column"),
        (folder("renumbered") + colours, Some(2), ""),
        (folder("pose"), Some(2), ""),
        (folder("ultralytics"), None, "split `val` is scored: 12 of the 36"),
        (folder("roboflow"), Some(2), "split `holdout/images`"),
        (folder("darknet"), Some(2), "split `valid.txt`"),
        (folder("voc"), Some(2), ""),
        (folder("voc-from-0"), Some(2), ""),
        (folder("voc-colours") + colours, Some(2), ""),
        (folder("devkit"), Some(3), "split `test.txt`"),
        (folder("coco"), Some(3), "valid/_annotations.coco.json"),
        (folder("cvat"), Some(2), ""),
    ];
    let tasks = prepare(&rig, &cases.clone().map(|(keys, ..)| keys), "stage=samples", 0);
    for (task, (keys, classes, note)) in tasks.iter().zip(cases) {
        same_file(task, &tasks[0], "samples.npy");
        let truth = written(&rig, task, "truth.json");
        assert_eq!(boxes(&truth), squares(12), "{keys}");
        assert_eq!(truth["categories"].as_array().unwrap().len(), classes.unwrap_or(2), "{keys}");
        assert_eq!(truth["open_categories"] == true, classes.is_none(), "{keys}");
        let summary = written(&rig, task, "summary.json");
        assert_eq!(summary["class_count"], Value::from(classes), "{keys}");
        let notes = summary["notes"].to_string();
        assert!(notes.contains(note) && note.is_empty() == (notes == "[]"), "{keys}: {notes}");
    }
}

#[test]
fn labels_beside_the_folder_of_images_are_found() {
    let rig = with_layouts();
    rig.json(&["run", "laid"], 0);
    rig.sh("cp -R out/laid/ultralytics out/laid/roboflow recipes/files");
    let datasets = ["ultralytics/images/val", "roboflow/holdout/images"];
    let datasets = datasets.map(|folder| format!("format: images, samples: ./files/{folder}"));
    for task in prepare(&rig, &datasets, "stage=samples", 0) {
        assert_eq!(boxes(&written(&rig, &task, "truth.json")), squares(12));
    }
}

#[test]
fn lists_among_the_images_go_before_the_names_of_their_folders() {
    let rig = project("");
    let pixel = |shade: u8| [&b"P6 1 1 255\n"[..], &[shade, 9, 200]].concat();
    for folder in ["listed", "unheaded", "ordered"] {
        for (shade, file) in [(10, "a/0.ppm"), (20, "a/1.pnm"), (30, "b/2.ppm"), (40, "b/3.ppm")] {
            rig.write(&format!("recipes/files/{folder}/{file}"), pixel(shade));
        }
    }
    let rows = "a/0.ppm,0\na/1.pnm,1\nb/2.ppm,0\nb/3.ppm,1\n";
    rig.write("recipes/files/listed/labels.csv", format!("file,label\n{rows}"));
    rig.write("recipes/files/unheaded/labels.csv", rows);
    rig.write("recipes/files/ordered/labels.txt", "b\r\na\r\n");
    let datasets = ["listed", "ordered", "unheaded"].map(|name| format!("format: images, samples: ./files/{name}"));
    let tasks = prepare(&rig, &datasets, "stage=samples", 1);
    for (task, expected) in tasks.iter().zip([[0, 1, 0, 1], [1, 0, 1, 0]]) {
        let file = std::fs::read(rig.path(task["outputs"]["labels.npy"]["path"].as_str().unwrap())).unwrap();
        assert_eq!(Vec::from_iter(file[file.len() - 32..].iter().copied().step_by(8)), expected, "{task:#}");
    }
    ends(&tasks[2], "failed", "its labels seem to be in labels.csv");
}

#[test]
fn backgrounds_difficult_objects_and_a_listed_parent_keep_their_meaning() {
    let rig = with_layouts();
    let datasets = [folder("background"), folder("difficult"), folder("coco") + ", classes: 'laid:with-parent.txt'"];
    let tasks = prepare(&rig, &datasets, "stage=samples", 0);
    let [background, difficult, parent] = [0, 1, 2].map(|at| written(&rig, &tasks[at], "truth.json"));
    assert_eq!(background["images"].as_array().unwrap().len(), 12);
    assert_eq!(boxes(&background), squares(10));
    assert!(written(&rig, &tasks[0], "summary.json")["notes"].to_string().contains("no object: 11.png"));

    let mut expected = squares(11);
    expected[10].3 = true;
    assert_eq!(difficult["images"].as_array().unwrap().len(), 11);
    assert_eq!(boxes(&difficult), expected);
    assert!(written(&rig, &tasks[1], "summary.json")["notes"].to_string().contains("left out: 11.png"));

    let mut expected = squares(12);
    expected.iter_mut().for_each(|labelled| labelled.1 += 1);
    assert_eq!(boxes(&parent), expected);
}

#[test]
fn every_layout_of_classes_gives_the_same_samples_and_labels() {
    let rig = with_layouts();
    let mut datasets = vec!["format: npy, samples: 'made:test.npy', labels: 'made:labels.npy'".to_owned()];
    datasets.extend(["stray", "splits", "headed", "vehicles"].map(folder));
    datasets.extend(["named", "one-hot", "keras", "words"].map(archive));
    let tasks = prepare(&rig, &datasets, "stage=samples", 0);
    for task in &tasks {
        same_file(task, &tasks[0], "samples.npy");
        same_file(task, &tasks[0], "labels.npy");
    }
    assert!(written(&rig, &tasks[1], "summary.json")["notes"].to_string().contains("left out: wrapper/preview.png"));
}

#[test]
fn the_training_split_calibrates_and_all_of_the_held_out_one_is_scored() {
    let rig = with_layouts();
    let mut datasets = vec!["format: npy, samples: 'made:train.npy'".to_owned(), archive("keras")];
    datasets.extend(["splits", "ultralytics", "devkit", "coco"].map(folder));
    let tasks = prepare(&rig, &datasets, "count=12,stage=calibration", 0);
    for task in &tasks {
        same_file(task, &tasks[0], "samples.npy");
    }
    let tasks = prepare(&rig, &[folder("ultralytics"), folder("bare")], "skip=8,stage=samples", 0);
    let counts = [0, 1].map(|at| written(&rig, &tasks[at], "preprocess.json")["count"].clone());
    assert_eq!(counts, [12, 4]);
}

#[test]
fn an_alphabetical_order_that_the_float_model_contradicts_stops_the_run() {
    let rig = with_layouts();
    rig.recipes(
        "{kind: dataset, name: apples, format: voc, samples: 'laid:voc'}
---
{kind: dataset, name: colours, format: voc, samples: 'laid:voc-colours'}
---
kind: model
name: m
onnx: made:detector.onnx
matrix: {names: [apples, colours]}
input: {resize: letterbox, std: [255]}
outputs: {output0: {kind: boxes, head: yolov8}}
accuracy: {dataset: '{{ matrix.names }}'}
---
{kind: benchmark, name: b, models: [m], backends: [onnxruntime], simulate: true}",
    );
    let run = rig.json(&["run", "b"], 1);
    assert!(value(&run.find("benchmark/b names=apples"), "map") > 0.999);
    ends(&run.find("benchmark/b names=colours"), "failed", "finds 6 of 6 objects of class 0 as class 1");
}

#[test]
fn a_model_that_is_always_right_scores_1_in_each_format_even_with_more_classes_than_the_labels_use() {
    let rig = with_layouts();
    let benchmark = |name: &str, model: &str, metric: &str| {
        format!(
            "---\n{{kind: benchmark, name: {name}, models: [{model}], backends: [onnxruntime], simulate: true, \
             accuracy: {{dataset: {name}, metric: {metric}}}}}\n"
        )
    };
    let recipes = "
{kind: model, name: three, onnx: 'laid:three.onnx', input: {resize: letterbox, std: [255]}, outputs: {output0: {kind: boxes, head: yolov8}}}
---
{kind: model, name: difference, onnx: 'laid:difference.onnx'}
---
{kind: dataset, name: unnamed, format: yolo, samples: 'laid:bare/images', labels: 'laid:bare/labels'}
---
{kind: dataset, name: named, format: voc, samples: 'laid:voc-colours', classes: 'laid:polygons/classes.txt'}
---
{kind: dataset, name: found, format: images, samples: 'laid:coco'}
---
{kind: dataset, name: two, format: npz, samples: 'laid:two.npz'}
";
    let cases = [
        ("unnamed", "three", "map"),
        ("named", "three", "map"),
        ("found", "three", "map"),
        ("two", "difference", "top1"),
    ];
    rig.recipes(&(recipes.to_owned() + &cases.map(|(name, model, metric)| benchmark(name, model, metric)).concat()));
    let run = rig.json(&["run", "benchmark/unnamed", "benchmark/named", "benchmark/found", "benchmark/two"], 0);
    for (name, _, metric) in cases {
        let cell = run.find(&format!("benchmark/{name}"));
        passes(&cell);
        assert!(value(&cell, metric) > 0.9999, "{cell:#}");
    }
    run.says("only the images of valid/_annotations.coco.json are scored");
}

#[test]
#[ignore = "slow"]
fn labels_that_cannot_be_used_stop_the_run_with_their_cause() {
    let rig = with_layouts();
    let cases = [
        (folder("bad/pixels"), "0.txt, line 1: 16 is no share of the image's size"),
        (folder("bad/caption"), "`a red square` is not a YOLO label"),
        (folder("bad/class"), "line 2: there is no class 2"),
        (folder("bad/keypoints"), "`kpt_shape`"),
        (folder("bad/no-box"), "have no box"),
        (folder("bad/yaml"), "has 2 `names`, and `nc` is 3"),
        (folder("bad/huge"), "larger than 8 MiB"),
        (folder("bad/entities"), "declares XML entities"),
        (folder("bad/cut"), "0.xml is not a Pascal VOC file"),
        (folder("bad/resized"), "drawn on an image of (128, 64)"),
        (folder("bad/labelme"), "labels seem to be in 0.json"),
        (folder("bad/table"), "labels seem to be in boxes.csv"),
        (folder("bad/masks"), "images and their masks"),
        (folder("bad/nested"), "hold folders such as `cat`"),
        (folder("bad/unlabelled-test"), "split `test` has no labels"),
        (folder("voc") + ", classes: 'laid:colours.txt'", "`apple` is not in the dataset's `classes`"),
        (folder("bare/images") + ", classes: 'laid:colours.txt'", "no labels were found"),
        (folder("darknet/obj") + ", labels: 'laid:bare/labels'", "no file of its `labels` is named as an image"),
        ("format: yolo, samples: 'laid:bare/images'".to_owned(), "holds both images/ and labels/"),
        ("format: voc, samples: 'laid:bare'".to_owned(), "no image has a label file, such as 00.xml"),
        ("format: npz, samples: 'made:test.npy'".to_owned(), "is not an .npz file"),
        (archive("bad/pickle"), "holds Python objects"),
        (archive("bad/lengths"), "`image` has 60, `other` has 5"),
        (archive("bad/soft"), "are not one-hot"),
        (archive("bad/cut"), "not a whole .npz file"),
        (archive("bad/hollow"), "is not a whole array"),
    ];
    let tasks = prepare(&rig, &cases.clone().map(|(keys, _)| keys), "stage=samples", 1);
    tasks.iter().zip(cases).for_each(|(task, (_, cause))| ends(task, "failed", cause));
}
