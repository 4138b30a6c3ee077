use crate::support::Rig;
use crate::{Find, ends, project, value};
use serde_json::Value;

const NAMES: [&str; 6] = ["blue", "cyan", "green", "magenta", "red", "yellow"];

/// The rows of a list of the 60 test images.
fn rows(row: impl Fn(&str, usize) -> String) -> String {
    (0..60).map(|index| row(&format!("{index:02} a.png"), index % 6)).collect()
}

/// Prepares each dataset for the model `hues`, and gives their tasks in order.
pub fn prepare(rig: &Rig, datasets: &[String], stage: &str, exit: i32) -> Vec<Value> {
    let recipes = datasets.iter().enumerate().map(|(n, keys)| format!("{{kind: dataset, name: d{n}, {keys}}}\n---\n"));
    rig.recipes(&recipes.collect::<String>());
    let targets: Vec<_> = (0..datasets.len()).map(|n| format!("model/hues[dataset=d{n},{stage}]")).collect();
    let arguments: Vec<_> = ["run"].into_iter().chain(targets.iter().map(String::as_str)).collect();
    let run = rig.json(&arguments, exit);
    (0..datasets.len()).map(|n| run.find(&format!("model/hues dataset=d{n}"))).collect()
}

fn listed(rig: &Rig, name: &str, content: impl AsRef<[u8]>) -> String {
    rig.write(&format!("recipes/files/{name}"), content);
    format!("format: csv, samples: 'made:flat', labels: ./files/{name}")
}

#[test]
fn every_format_and_every_way_to_save_a_list_gives_the_same_samples() {
    let rig = project("");
    rig.write("recipes/files/classes.txt", format!("\u{feff}{} things\r\n\r\n", NAMES.join(" things\r\n")));
    let datasets = [
        "format: npy, samples: 'made:test.npy', labels: 'made:labels.npy'".to_owned(),
        "format: npy, samples: 'made:channels-first.npy', labels: 'made:labels.npy'".to_owned(),
        "format: idx, samples: 'made:test.idx', labels: 'made:labels.idx'".to_owned(),
        "format: images, samples: 'made:folders'".to_owned(),
        "format: images, samples: 'made:folders', classes: ./files/classes.txt".to_owned(),
        listed(&rig, "plain.csv", rows(|file, class| format!("{file},{class}\n"))),
        listed(&rig, "pandas.csv", rows(|file, class| format!("{file},{class}.0\n"))),
        listed(&rig, "spaces.txt", rows(|file, class| format!("{file} {class}\n"))),
        listed(&rig, "names.tsv", rows(|file, class| format!("\"{file}\"\t{}\n\n", NAMES[class].to_uppercase()))),
        listed(
            &rig,
            "excel.csv",
            "\u{feff}Hues, 2026;;\r\n;;\r\nLabel;Note;FILE\r\n".to_owned()
                + &rows(|file, class| format!("{class};a, b;{file}\r\n;;\r\n")),
        ),
    ];
    let tasks = prepare(&rig, &datasets, "count=20,stage=samples", 0);
    for task in &tasks {
        for file in ["samples.npy", "labels.npy"] {
            assert!(task["outputs"][file]["sha256"].is_string());
            assert_eq!(
                task["outputs"][file]["sha256"], tasks[0]["outputs"][file]["sha256"],
                "{file} of {}",
                task["id"]
            );
        }
    }
}

#[test]
fn names_of_only_some_of_the_classes_are_not_numbered_by_guessing() {
    let rig = project("");
    let some = rows(|file, class| if class != 1 { format!("{file},{}\n", NAMES[class]) } else { String::new() });
    rig.write("recipes/files/classes.txt", NAMES.join("\n"));
    rig.recipes(&format!(
        "{{kind: dataset, name: some, {}}}
---
{{kind: dataset, name: listed, extends: some, classes: ./files/classes.txt}}
---
{{kind: benchmark, name: bare, models: [hues], backends: [onnxruntime], simulate: true, accuracy: {{dataset: some}}}}
---
{{kind: benchmark, name: told, extends: bare, accuracy: {{dataset: listed}}}}",
        listed(&rig, "some.csv", some)
    ));
    let run = rig.json(&["run", "bare", "told"], 1);
    ends(&run.find("benchmark/bare"), "failed", "they have 5 names, and output `scores` has 6 classes");
    assert_eq!(value(&run.find("benchmark/told"), "top1"), 1.0);
}

#[test]
#[ignore = "slow"]
fn a_damaged_dataset_is_refused_with_its_cause() {
    let rig = project("");
    rig.write("recipes/files/broken/a.jpg", "not a picture");
    let classes = |name: &str, content: &str| {
        rig.write(&format!("recipes/files/{name}"), content);
        format!("{}, classes: ./files/{name}", listed(&rig, "birds.csv", "00 a.png,crane\n"))
    };
    let coco = |name: &str, annotation: &str| {
        let listed = r#""images": [{"id": 1, "file_name": "0.png"}], "categories": [{"id": 1}]"#;
        let json = format!(r#"{{{listed}, "annotations": [{{"category_id": 1, {annotation}}}]}}"#);
        rig.write(&format!("recipes/files/{name}"), json);
        format!("format: coco, samples: 'made:scenes', labels: ./files/{name}")
    };
    let cases = [
        (classes("none.txt", "\n"), "lists no class"),
        (classes("twice.txt", "crane\nstork\ncrane\n"), "fits classes 0 and 2"),
        (coco("stray.json", r#""image_id": 2, "bbox": [0, 0, 4, 4]"#), "image_id 2, which is not listed"),
        (coco("null.json", r#""image_id": 1, "bbox": [null, 0, 4, 4]"#), "is not [left, top, width, height]"),
        (listed(&rig, "typo.csv", "00 a.png,cat\n01 a.png,cat.\n"), "may be one class"),
        (listed(&rig, "order.csv", "00 a.png,ant\n01 a.png,Zebra\n"), "list the `classes` in order"),
        (listed(&rig, "first.csv", "00 a.png,\n01 a.png,1\n"), "line 1: a file name and a label are needed"),
        (listed(&rig, "missing.csv", "00 a.png,1\ngone.png,2\n"), "line 2: there is no `gone.png`"),
        (listed(&rig, "unlabelled.csv", "00 a.png,1\n01 a.png,\n"), "line 2: a file name and a label are needed"),
        (listed(&rig, "wide.csv", "00 a.png,1,2\n"), "more than two columns"),
        (listed(&rig, "mixed.csv", "00 a.png,1\n01 a.png,cat\n"), "mix class numbers with names"),
        (listed(&rig, "empty.csv", ""), "has no row"),
        (listed(&rig, "utf16.csv", b"\xff\xfea\0"), "not UTF-8"),
        ("format: images, samples: ./files/broken".to_owned(), "a.jpg is damaged"),
        ("format: idx, samples: 'made:test.npy'".to_owned(), "not an IDX file"),
        ("format: npy, samples: 'made:test.idx'".to_owned(), "not a whole .npy file"),
        ("format: npy, samples: 'made:one.npy', labels: 'made:labels.npy'".to_owned(), "there are 1 samples"),
        ("format: coco, samples: 'made:scenes', labels: ./files/wide.csv".to_owned(), "not a COCO instances file"),
    ];
    let tasks = prepare(&rig, &cases.clone().map(|(keys, _)| keys), "stage=samples", 1);
    tasks.iter().zip(cases).for_each(|(task, (_, cause))| ends(task, "failed", cause));
}

#[test]
fn too_few_constant_or_mis_scaled_calibration_samples_are_refused() {
    let rig = project("");
    let cases = [
        ("black", "60 of 60 samples are constant"),
        ("one", "at least 8 different samples, and got 1"),
        ("too-large", "mis-scaled"),
        ("too-small", "mis-scaled"),
    ];
    let datasets = cases.map(|(name, _)| format!("format: npy, samples: 'made:{name}.npy'"));
    let tasks = prepare(&rig, &datasets, "stage=calibration", 1);
    tasks.iter().zip(cases).for_each(|(task, (_, cause))| ends(task, "failed", cause));
    rig.write("recipes/files/none/notes.txt", "");
    let tasks = prepare(&rig, &["format: images, samples: ./files/none".to_owned()], "stage=calibration", 1);
    ends(&tasks[0], "failed", "has no images");
}

#[test]
fn fifteen_calibration_images_where_200_were_asked_for_stop_the_conversion_and_a_swapped_one_reruns_it() {
    let recipes = |count| {
        format!(
            "{{kind: dataset, name: mine, format: images, samples: ./files/photos}}
---
{{kind: model, name: m, extends: hues, calibration: {{dataset: mine, count: {count}}}}}"
        )
    };
    let rig = project(&recipes(200));
    let photo = |shade: u8| [&b"P6 2 1 255\n"[..], &[shade, 9, 200, 40, shade, 7]].concat();
    (0..15).for_each(|index| rig.write(&format!("recipes/files/photos/{index}.ppm"), photo(index * 16)));
    let id = "model/m[backend=onnxruntime,precision=int8]";
    let run = rig.json(&["run", id], 1);
    ends(&run.find("stage=calibration"), "failed", "dataset mine: it has 15 samples, and 200 were asked for");
    assert_eq!(run.status(id), "skipped");
    rig.recipes(&recipes(15));
    assert_eq!(rig.json(&["run", id], 0).status(id), "built");
    assert_eq!(rig.json(&["run", id], 0).status(id), "cached");
    rig.write("recipes/files/photos/3.ppm", photo(255));
    assert!(rig.json(&["run", id], 0).field(id, "reason").contains("calibration"));
}

#[test]
fn out_loses_a_models_removed_variant_and_nothing_else() {
    let recipes = |variants: &str| {
        format!(
            "{{kind: model, name: m, extends: hues, variants: {variants}}}\n---\n{{kind: step, name: other, run: 'true'}}"
        )
    };
    let rig = project(&recipes("{a: {}, b: {}}"));
    rig.json(&["run", "model/m[backend=onnxruntime,precision=int8]"], 0);
    let listing = || rig.sh("find out -type f | sort").lines().map(str::to_owned).collect::<Vec<_>>();
    let (gone, kept): (Vec<_>, Vec<_>) = listing().into_iter().partition(|path| path.contains("variant=b"));
    assert!(gone.iter().any(|path| path.starts_with("out/m/")) && kept.iter().any(|path| path.contains("stage=")));
    rig.recipes(&recipes("{a: {}}"));
    rig.json(&["run", "other"], 0);
    assert_eq!(listing(), kept);
}
