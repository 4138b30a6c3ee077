//! `boardrig profile`: times, names, and two cells side by side.

use crate::planted::{self, TIMED, conv};
use serde_json::Value;

fn layer<'a>(profile: &'a Value, name: &str) -> &'a Value {
    let found = profile["layers"].as_array().unwrap().iter().find(|layer| layer["name"] == name);
    found.unwrap_or_else(|| panic!("no layer {name} in {profile:#}"))
}

#[test]
fn two_cells_are_timed_under_the_users_names_and_nothing_is_stored() {
    let both = "\n---\n{kind: benchmark, name: both, extends: b, matrix: {precision: [fp32, int8]}}";
    let rig = planted::project("--depth 4 --weights 2 --decoy 1 --samples 16", "onnxruntime", &[TIMED, both].concat());
    let profile = rig.json(&["profile", "both[precision=int8]", "both[precision=fp32]"], 0).json();
    for (cell, precision) in [(&profile, "int8"), (&profile["beside"], "fp32")] {
        for block in 0..4 {
            let one = layer(cell, &conv(block));
            assert_eq!([&one["op"], &one["device"], &one["precision"]], ["Conv", "CPU", precision], "{one:#}");
            assert!(one["ms"].as_f64().unwrap() > 0.0 && one["estimated"] == false, "{one:#}");
            assert_eq!(one["fused"][0], format!("/block{block}/Relu"), "{one:#}");
            assert_eq!(one["error"].is_f64(), precision == "int8", "{one:#}");
        }
        let mut names = cell["layers"].as_array().unwrap().iter().map(|layer| layer["name"].as_str().unwrap());
        assert!(names.all(|name| name.starts_with("/block") || name.starts_with("/head")), "{cell:#}");
    }
    // The vendor's own figure blames the decoy.
    let [plant, decoy] =
        [2, 1].map(|block| layer(&profile, &conv(block))["figures"]["SNR dB so far"].as_f64().unwrap());
    assert!(decoy < plant && profile["layers"][0]["name"] == conv(2), "{profile:#}");
    for block in [0, 2, 3] {
        let alone = layer(&profile, &conv(block))["figures"]["SNR dB alone"].as_f64().unwrap();
        assert!(alone > 40.0, "what the Relu of block {block} cuts off is counted as noise: {alone}");
    }
    let [real, simulated] = [&profile["output_error"], &profile["analysed"]["error"]].map(|one| one.as_f64().unwrap());
    assert!((0.7..1.4).contains(&(simulated / real)), "{profile:#}");
    assert!(profile["changes"].as_array().unwrap().iter().any(|change| change["name"] == conv(3)), "{profile:#}");
    let page = rig.read(profile["reports"][0].as_str().unwrap());
    assert_eq!((page.matches("Time, ms</text>").count(), page.matches("What changed most").count()), (2, 1));
    assert_eq!(rig.json(&["results"], 0).json()["runs"], serde_json::json!([]));
}

#[test]
fn a_board_that_fails_to_trace_fails_the_command_and_leaves_the_errors() {
    let broken = "\n---\n{kind: backend, name: broken, extends: onnxruntime, analyse: null, trace: {run: 'exit 9'}}";
    let rig = planted::project("--depth 3 --weights 1 --samples 8", "broken", &[TIMED, broken].concat());
    let profile = rig.json(&["profile", "b"], 1).says("status 9").json();
    assert!(profile["layers"][0]["name"] == conv(1) && profile["layers"][0]["ms"].is_null(), "{profile:#}");
}

#[test]
#[ignore = "slow"]
fn openvino_ncnn_and_litert_time_the_users_layers() {
    let float = "\n---\n{kind: benchmark, name: float, extends: b, matrix: {precision: [fp32]}}";
    let rig = planted::project("--depth 4", "openvino, ncnn, litert", &[TIMED, float].concat());
    for backend in ["openvino", "ncnn", "litert"] {
        let profile = rig.json(&["profile", &format!("float[backend={backend}]")], 0).json();
        for block in 0..4 {
            assert!(layer(&profile, &conv(block))["ms"].is_f64(), "{profile:#}");
        }
    }
}
