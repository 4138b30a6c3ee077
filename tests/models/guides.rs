//! The guides, followed from an empty folder and an empty cache, without root.

use crate::guide::Guide;
use crate::support::{Outcome, Rig};
use crate::{Find, passes, planted, project, value};

/// Runs a benchmark that the guide has written, for its figures.
fn again(rig: &Rig, benchmark: &str) -> Outcome {
    rig.without_root(&format!("boardrig run {benchmark} --locked --json")).wait().exits(0)
}

#[test]
#[ignore = "slow"]
fn own_model_compares_three_backends() {
    let (made, rig) = (project(""), Rig::empty());
    made.json(&["run", "made"], 0);
    let copy = "mkdir \"$0\" && cp -RL dynamic-batch.onnx \"$0/model.onnx\" && cp -RL folders \"$0/photos\"";
    let mut sh = std::process::Command::new("sh");
    sh.args(["-c", copy]).arg(rig.outside("home/parts")).current_dir(made.path("out/made"));
    assert!(sh.status().unwrap().success());

    let guide = Guide::open("own-model").with("224, 224", "8, 8").with("count: 16", "count: 24");
    let timed = guide.follow(&rig, "Time it").says("bench-reports/").stdout;
    let ranked = regex::Regex::new(r"(?m)^\d=? +(onnxruntime|ncnn|openvino) +fp32 +[\d.]+ \[").unwrap();
    assert_eq!(ranked.find_iter(&timed).count(), 3, "{timed}");
    let scored = guide.follow(&rig, "Try int8").says("--resize crop --mean").stdout;
    assert_eq!(scored.lines().filter(|line| line.contains("100.00% [")).count(), 6, "{scored}");
    guide.follow(&rig, "State what you require");
    let table = guide.follow(&rig, "Tune it").says("meets its conditions as it is").says("report.html").stdout;
    let scored = regex::Regex::new(r"100\.00% \[9\d\.\d\d%, 100\.00%\] .* 36 +measured").unwrap();
    assert_eq!(scored.find_iter(&table).count(), 2, "{table}");
    guide.follow(&rig, "Try an NPU's compiler").says("input image is dynamic: [batch, 3, 8, 8]");
    guide.follow(&rig, "Fix a dynamic shape");
    let run = again(&rig, "three");
    for backend in ["onnxruntime", "openvino", "nncase"] {
        let cell = run.find(&format!("benchmark/three backend={backend}"));
        passes(&cell);
        assert!(value(&cell, "top1") == 1.0 && cell["metrics"]["top1"]["n"] == 30, "{cell:#}");
    }
}

#[test]
#[ignore = "slow"]
fn add_a_board_times_and_scores_a_stack_that_replaces_the_catalogs() {
    let rig = Rig::empty();
    let guide = Guide::open("add-a-board").with("/opt/openvino", rig.outside("openvino").to_str().unwrap());
    guide.follow(&rig, "Run the vendor's tools by hand");
    guide.follow(&rig, "Read its output").says("0.02346");
    guide.follow(&rig, "Convert, time and infer");
    let table = guide.follow(&rig, "Describe the board").says("2026.4.1").stdout;
    let row = regex::Regex::new(r"fashion-cnn +desk +openvino +fp32 +[\d.]+ \[.* 8[78]\.\d\d% .* 10000 +measured");
    assert!(row.unwrap().is_match(&table), "{table}");
    guide.follow(&rig, "Check the board").says("devices: CPU").says("gives the float answer").says("desk is ready");
}

#[test]
#[ignore = "slow"]
fn int8_goes_from_the_failed_run_to_the_saved_variant() {
    let made = planted::project("--depth 10 --seed 1 --weights 6 --decoy 2 --samples 200", "onnxruntime", "");
    made.json(&["run", "planting"], 0);
    let rig = Rig::empty();
    made.sh(&format!("cp -RL out/planting '{}'", rig.outside("home/net").display()));

    let guide = Guide::open("int8");
    guide.follow(&rig, "The run fails").says("output_cosine is 0.");
    let profile = guide.follow(&rig, "Find the layer").stdout;
    assert!(
        regex::Regex::new(r"(?m)^worst error .*\n/block6/Conv .* weights").unwrap().is_match(&profile),
        "{profile}"
    );
    guide.follow(&rig, "Search for a fix").says("Met after 5 conversions: /block6/Conv in fp32.");
    guide.follow(&rig, "Run it again");
    passes(&again(&rig, "quantised").find("benchmark/quantised precision=int8 variant=tuned"));
}
