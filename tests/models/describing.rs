//! Models that their files describe: inputs, types, batches, weight files and precision.

use crate::support::Rig;
use crate::{Find, board, ends, passes, value, with_cache};

const MADE: &str = "
{kind: step, name: made, toolchain: onnxruntime, inputs: {script: ./files/described.py}, run: 'python {{ inputs.script }} {{ out }}'}
---
{kind: dataset, name: spectra, format: npy, samples: 'made:spectrum.npy', labels: 'made:spectrum-labels.npy'}
---
{kind: dataset, name: ids, format: npy, samples: 'made:ids.npy', labels: 'made:ids-labels.npy'}
---
{kind: benchmark, name: scored, backends: [onnxruntime], simulate: true, models: [spectrum]}
---
{kind: model, name: spectrum, onnx: 'made:spectrum.onnx', accuracy: {dataset: spectra}}
";

fn project(recipes: &str) -> Rig {
    let rig = with_cache(Rig::new(recipes));
    rig.write("recipes/made.yaml", MADE);
    rig.write("recipes/files/described.py", include_str!("files/described.py"));
    rig
}

#[test]
fn inputs_of_any_type_number_and_batch_are_fed_as_the_file_says() {
    let rig = project(&format!(
        "{}{{kind: board-type, name: pc}}
---
{{kind: dataset, name: text, format: npz, samples: 'made:text.npz', labels: 'made:text-labels.npy'}}
---
{{kind: dataset, name: frames, format: npy, samples: 'made:camera.npy', labels: 'made:camera-labels.npy'}}
---
{{kind: model, name: text, onnx: 'made:text.onnx', accuracy: {{dataset: text}}}}
---
{{kind: model, name: filled, onnx: 'made:text.onnx', input: {{name: mask, fill: 1}}, accuracy: {{dataset: ids}}}}
---
{{kind: model, name: camera, onnx: 'made:camera.onnx', accuracy: {{dataset: frames}}}}
---
{{kind: benchmark, name: all, models: [text, filled, camera, spectrum], boards: [desk], backends: [onnxruntime], invocations: 1}}",
        board("desk", "pc")
    ));
    let run = rig.json(&["run", "all"], 0);
    for model in ["text", "filled", "camera", "spectrum"] {
        let cell = run.find(&format!("benchmark/all model={model}"));
        passes(&cell);
        assert!(value(&cell, "latency_ms") > 0.0 && value(&cell, "top1") == 1.0, "{cell:#}");
        assert_eq!(cell["metrics"]["top1"]["n"], 30);
    }
    rig.run(&["results", "--format", "json"]).exits(0).says("ids 1x6, mask 1x6").says("4x5x6x3");
}

#[test]
fn what_neither_file_nor_recipe_settles_stops_the_run_with_the_line_to_add() {
    let cases = [
        ("open", "onnx: 'made:text.onnx'", "input ids has a dynamic size: [batch, tokens]"),
        ("unnamed", "onnx: 'made:text.onnx', input: {shape: [1, 4]}", "has 2 inputs, and this one has no `name`"),
        ("misnamed", "onnx: 'made:text.onnx', input: {name: idx, shape: [1, 4]}", "has no input `idx`"),
        ("scaled", "onnx: 'made:camera.onnx', input: {std: [255]}", "is uint8, so it takes no `mean` or `std`"),
        ("words", "onnx: 'made:words.onnx'", "input x has the type string"),
        ("output", "onnx: 'made:camera.onnx', outputs: {z: classes}", "has no output `z`"),
        ("claim", "onnx: 'made:camera.onnx', precision: int8", "the model's file is fp32, not int8"),
        ("pointer", "onnx: ./files/pointer.onnx", "only a Git LFS pointer"),
        ("tflite", "files: {tflite: 'made:camera.onnx'}", "not TensorFlow Lite, or is cut short"),
        ("gguf", "files: {gguf: 'made:camera.onnx'}", "not GGUF, or is cut short"),
    ];
    let models = cases.map(|(name, keys, _)| format!("{{kind: model, name: {name}, {keys}}}\n---\n"));
    let rig = project(&format!(
        "{}{{kind: dataset, name: large, format: npy, samples: 'made:ids-too-large.npy'}}
---
{{kind: model, name: large, onnx: 'made:text.onnx', input: {{name: mask, fill: 1}}, accuracy: {{dataset: large}}}}
---
{{kind: model, name: rounded, extends: spectrum, input: {{mean: [1]}}}}",
        models.concat()
    ));
    rig.write("recipes/files/pointer.onnx", "version https://git-lfs.github.com/spec/v1\n");
    let files = cases.map(|(name, ..)| format!("model/{name}[stage=file]"));
    let samples = ["model/large[dataset=large,stage=samples]", "model/rounded[dataset=spectra,stage=samples]"];
    let run = rig.json(&[&["run"], &files.each_ref().map(String::as_str)[..], &samples].concat(), 1);
    let run = run.says("input: [{name: \"ids\", shape: [1, TOKENS]}]");
    for ((_, _, cause), id) in cases.iter().zip(&files) {
        ends(&run.task(id), "failed", cause);
    }
    ends(&run.task(samples[0]), "failed", "input ids indexes a table of 50 rows");
    ends(&run.task(samples[1]), "failed", "`color: none`");
}

#[test]
fn weights_beside_the_model_are_part_of_it() {
    let rig = project(
        "{kind: model, name: built, extends: spectrum, onnx: 'made:apart/net.onnx'}
---
{kind: model, name: own, extends: spectrum, onnx: ./files/net.onnx}
---
{kind: benchmark, name: all, extends: scored, models: [built, own]}",
    );
    rig.write("recipes/files/net.onnx", "");
    rig.json(&["run", "made"], 0);
    rig.sh("cat out/made/apart/net.onnx > recipes/files/net.onnx");
    let file = "model/own[stage=file]";
    ends(&rig.json(&["run", file], 1).task(file), "failed", "keeps weights in `w.bin`, which is not beside it");
    rig.sh("head -c 100 out/made/apart/w.bin > recipes/files/w.bin");
    ends(&rig.json(&["run", file], 1).task(file), "failed", "`w.bin` has 100 bytes");
    for (folder, top1) in [("apart", 1.0), ("apart-wrong", 0.0)] {
        rig.sh(&format!("cat out/made/{folder}/w.bin > recipes/files/w.bin"));
        let run = rig.json(&["run", "all"], 0);
        assert_eq!(value(&run.find("benchmark/all model=built"), "top1"), 1.0);
        assert_eq!(value(&run.find("benchmark/all model=own"), "top1"), top1);
    }
}

#[test]
fn a_quantised_file_is_never_shown_as_another_precision() {
    let rig = project(
        "{kind: model, name: own, extends: spectrum, onnx: ./files/net.onnx}
---
{kind: model, name: unknown, extends: spectrum, onnx: 'made:quantised.onnx'}
---
{kind: model, name: stated, extends: unknown, precision: int8-dynamic}
---
{kind: benchmark, name: all, extends: scored, models: [own, unknown, stated], backends: [onnxruntime, ncnn]}
---
{kind: benchmark, name: wide, extends: scored, models: [own], matrix: {precision: [fp32]}}",
    );
    rig.write("recipes/files/net.onnx", "");
    rig.json(&["run", "made"], 0);
    rig.sh("cat out/made/quantised.onnx > recipes/files/net.onnx");
    let run = rig.json(&["run", "all[backend=onnxruntime]"], 0);
    for model in ["own", "stated"] {
        passes(&run.find(&format!("benchmark/all model={model} precision=int8-dynamic")));
    }
    ends(&run.find("benchmark/all model=unknown"), "unsupported", "give the model `precision: int8-dynamic`");
    rig.json(&["run", "all[backend=ncnn,model=own]"], 2).says("already quantised, to int8-dynamic");
    rig.json(&["run", "wide"], 2).says("it has no fp32 form");
}

#[test]
#[ignore = "slow"]
fn the_backend_tests_of_the_onnx_package_give_the_outputs_of_onnx_runtime() {
    let rig = with_cache(Rig::new(
        "{kind: step, name: cases, toolchain: onnxruntime, inputs: {script: ./files/conformance.py}, run: 'python {{ inputs.script }} write {{ out }}'}
---
kind: step
name: compare
toolchain: onnxruntime
inputs: {script: ./files/conformance.py, cases: cases, run: ./files/run.json}
run: python {{ inputs.script }} compare {{ inputs.cases }} {{ inputs.run }} @TMP@/project > {{ out }}/counts",
    ));
    rig.write("recipes/files/conformance.py", include_str!("files/conformance.py"));
    rig.write("recipes/files/run.json", "");
    rig.json(&["run", "cases"], 0);
    rig.sh("cp -R out/cases recipes/files");
    rig.write("recipes/cases.yaml", rig.read("out/cases/recipes.yaml"));
    // A few cases are refused, so the run itself fails.
    rig.write("recipes/files/run.json", rig.run(&["run", "conformance", "--json"]).stdout);
    rig.json(&["run", "compare"], 0);
    let counts = rig.read("out/compare/counts");
    println!("{counts}");
    let last: Vec<usize> = counts.lines().last().unwrap().split(' ').filter_map(|word| word.parse().ok()).collect();
    let [same, different, all] = last[..] else { panic!("{counts}") };
    assert!(all > 1000 && different == 0 && same * 100 >= all * 95, "{counts}");
}
