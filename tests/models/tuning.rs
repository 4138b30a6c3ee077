//! `boardrig tune`, from the search to the saved variant. `planted` has what it must find with each vendor.

use crate::planted::{self, MODEL, SIMULATED, TIMED, conv, nodes};
use crate::support::Rig;
use crate::{Find, passes, value, with_cache};
use serde_json::{Value, json};

fn cached(tuned: &Value) -> Vec<bool> {
    tuned["trials"].as_array().unwrap().iter().map(|trial| trial["cached"] == true).collect()
}

#[test]
fn a_search_goes_on_from_its_budget_is_timed_in_turns_and_saves_a_variant_that_passes() {
    let rig = planted::project("--depth 7 --seed 3 --weights 4 --decoy 2", "onnxruntime", TIMED);
    let short = rig.json(&["tune", "b", "--budget", "2", "--save"], 3).says("trial 2 method Percentile").json();
    assert_eq!([&short["met"], &short["conversions"], &short["saved"]], [&json!(false), &json!(2), &Value::Null]);
    assert_eq!((cached(&short), rig.read("recipes/model.yaml")), (vec![false, false], MODEL.to_owned()));

    let tuned = rig.json(&["tune", "b", "--save"], 0).json();
    assert_eq!(tuned["variant"], json!({"nodes": {conv(4): {"precision": "fp32"}}}));
    let mut were_cached = cached(&tuned);
    were_cached.sort();
    assert_eq!(were_cached, [false, false, false, true, true]);
    let [original, winner] = [0, 1].map(|place| &tuned["finals"][place]);
    assert!(original["met"] == false && winner["met"] == true && winner["time_ratio"].is_f64(), "{tuned:#}");
    let samples = [&tuned["trials"][0], &tuned["held_out"][1], winner].map(|one| &one["metrics"]["output_cosine"]["n"]);
    assert_eq!(samples, [32, 32, 64]);
    assert!(rig.read(tuned["reports"][0].as_str().unwrap()).contains("Latency, ms</text>"));
    assert!(!rig.path(".boardrig/results.db").exists() && !rig.path("out/provenance").exists());

    assert!(rig.read("recipes/model.yaml").strip_prefix(MODEL).unwrap().starts_with("variants:\n  tuned:\n"));
    let recipes = rig.read("recipes/main.yaml").replace("precision: [int8]", "precision: [fp32, int8]");
    rig.write("recipes/main.yaml", recipes);
    let run = rig.json(&["run", "b"], 0);
    passes(&run.find("benchmark/b precision=fp32 !variant"));
    assert_eq!(run.find("model/planted variant=tuned !stage")["status"], "cached");
    let cell = run.find("benchmark/b precision=int8 variant=tuned");
    assert_eq!(value(&cell, "output_cosine"), value(winner, "output_cosine"));
    assert!(rig.path(".boardrig/results.db").exists() && rig.path("out/provenance").exists());
}

#[test]
fn a_variant_that_only_suits_the_searched_samples_is_not_met() {
    let spoils_the_held_out_half = "
---
kind: backend
name: few
extends: onnxruntime
tuning: {calibration: [], arithmetic: []}
simulate:
  run: |
    python {{ inputs.scripts }}/simulate.py infer {{ inputs.converted }} {{ inputs.samples }} {{ out }}
    python -c '
    import numpy, sys
    if numpy.load(sys.argv[1] + \"/samples.npy\")[0].sum() != int(open(sys.argv[3]).read()):
        path = sys.argv[2] + \"/output0.f32\"
        numpy.fromfile(path, \"f4\")[::-1].tofile(path)' {{ inputs.samples }} {{ out }} {{ inputs.searched }}
  inputs: {searched: 'searched:sum'}
---
kind: step
name: searched
toolchain: onnxruntime
inputs: {samples: 'model/planted[stage=samples,dataset=scored,half=1]'}
run: python -c 'import numpy, sys; print(numpy.load(sys.argv[1] + \"/samples.npy\")[0].sum())' {{ inputs.samples }} > {{ out }}/sum
";
    let rig = planted::project("--depth 3 --weights 1", "few", &[SIMULATED, spoils_the_held_out_half].concat());
    let tuned = rig.json(&["tune", "b", "--budget", "2", "--save"], 3).json();
    assert!(tuned["met"] == false && tuned["trials"][1]["met"] == true, "{tuned:#}");
    assert_eq!((nodes(&tuned["variant"]), &tuned["held_out"][1]["met"]), ([conv(1)].into(), &json!(false)));
    assert_eq!(rig.read("recipes/model.yaml"), MODEL);
}

#[test]
fn what_cannot_be_tuned_is_refused_before_anything_is_converted() {
    let more = "---
{kind: benchmark, name: all, extends: b, backends: [ncnn, onnxruntime], matrix: {precision: [fp32, int8]}}
---
{kind: benchmark, name: script, run: 'true'}
---
{kind: benchmark, name: misspelt, extends: b, require: [output_eror < 0.1]}
---
{kind: benchmark, name: untimed, extends: b, simulate: true, require: [latency_ms < 1]}
---
{kind: benchmark, name: boardless, extends: b, boards: [absent]}";
    let rig = planted::project("", "onnxruntime", more);
    for (cell, why) in [
        ("all[backend=ncnn,precision=int8]", "backend ncnn has no knobs to tune"),
        ("all[backend=onnxruntime,precision=fp32]", "this cell quantises nothing"),
        ("all[precision=int8]", "means 2 cells"),
        ("all[precision=int4]", "`precision` has no value `int4`"),
        ("script", "is not a benchmark of models"),
        ("planted", "`planted` is a model"),
        ("misspelt", "did you mean `output_error`?"),
        ("untimed", "a condition on time needs a board"),
    ] {
        rig.json(&["tune", cell], 2).says(why);
    }
    rig.json(&["tune", "boardless"], 4).says("pass `--simulate`");
    assert!(!rig.path(".boardrig/states").exists());
}

#[test]
#[ignore = "slow"]
fn more_calibration_samples_are_tried_before_any_layer() {
    let only_nodes =
        "\n---\n{kind: backend, name: few, extends: onnxruntime, tuning: {calibration: [], arithmetic: []}}";
    let rig = planted::project("--depth 3", "few", &[SIMULATED, only_nodes].concat());
    // The first eight are dark, so that their ranges clip every other sample.
    let darken = "\n  python -c 'import numpy, sys; all = numpy.load(sys.argv[1]); all[:8] //= 4; numpy.save(sys.argv[1], all)' \
                  {{ out }}/calibration.npy\n---\n{kind: dataset, name: calibration";
    let recipes = rig.read("recipes/main.yaml").replace("run: python", "run: |\n  python");
    rig.write("recipes/main.yaml", recipes.replace("\n---\n{kind: dataset, name: calibration", darken));
    rig.write("recipes/model.yaml", MODEL.replace("{dataset: calibration}", "{dataset: calibration, count: 8}"));
    let tuned = rig.json(&["tune", "b", "--save"], 0).json();
    assert_eq!(
        [&tuned["calibration_count"], &tuned["variant"], &tuned["conversions"]],
        [&json!(32), &json!({}), &json!(2)]
    );
    passes(&rig.json(&["run", "b"], 0).find("benchmark/b variant=tuned"));
}

#[test]
#[ignore = "slow"]
fn the_softmax_is_moved_to_the_bpu_with_no_hint() {
    let rig = with_cache(Rig::new(""));
    let cell = "softmax-fallback[variant=stock]";
    rig.run(&["profile", cell]).exits(0).says("/attn/Softmax (Softmax, splits the model)").says("ms, estimated");
    let tuned = rig.json(&["tune", cell, "--save"], 0).json();
    assert_eq!(nodes(&tuned["variant"]), ["/attn/Softmax".to_owned()].into());
    assert_eq!(tuned["saved"], json!({"variant": "tuned", "file": "recipes/attention-block.yaml"}));
    let run = rig.json(&["run", "softmax-fallback"], 3);
    assert_eq!(value(&run.find("benchmark/softmax-fallback variant=stock"), "subgraphs"), 2.0);
    let moved = run.find("benchmark/softmax-fallback variant=tuned");
    passes(&moved);
    assert_eq!(value(&moved, "subgraphs"), 1.0);
}

#[test]
#[ignore = "slow"]
fn dinov2_is_brought_to_a_cosine_of_99() {
    let rig = with_cache(Rig::new(include_str!("files/dinov2.yaml")));
    rig.write("recipes/files/dinov2.py", include_str!("files/dinov2.py"));
    let tuned = rig.json(&["tune", "embed"], 0).json();
    let finals = tuned["finals"].as_array().unwrap();
    assert!(value(&finals[0], "output_cosine") < 0.97, "{tuned:#}");
    let winner = finals.iter().find(|one| one["variant"] == tuned["variant"]).unwrap();
    assert!(value(winner, "output_cosine") >= 0.99 && value(winner, "quantised_pct") >= 50.0, "{tuned:#}");
}
