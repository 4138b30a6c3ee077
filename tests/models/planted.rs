//! Networks in which int8 ruins known layers: `profile` must find those, and `tune` cure them, for every vendor.

use crate::support::Rig;
use crate::{board, with_cache};
use serde_json::Value;
use std::collections::BTreeSet;

/// The keys of a benchmark that is timed on this machine, and of one that has no board.
pub const TIMED: &str = "boards: [desk]\ninvocations: 3";
pub const SIMULATED: &str = "boards: [absent]\nsimulate: true";

/// A project with the model `planted`, which `planted.py` makes from these arguments, and its benchmark `b`. `more` are
/// further keys of that benchmark, and further recipes.
pub fn project(arguments: &str, backend: &str, more: &str) -> Rig {
    let rig = with_cache(Rig::new(&format!(
        "{}{{kind: board-type, name: pc}}
---
{{kind: board-type, name: absent}}
---
kind: step
name: planting
toolchain: onnxruntime
inputs: {{script: ./files/planted.py}}
run: python {{{{ inputs.script }}}} {{{{ out }}}} {arguments}
---
{{kind: dataset, name: calibration, format: npy, samples: 'planting:calibration.npy'}}
---
{{kind: dataset, name: scored, format: npy, samples: 'planting:samples.npy'}}
---
kind: benchmark
name: b
models: [planted]
backends: [{backend}]
matrix: {{precision: [int8]}}
require: [output_cosine >= 0.99]
{more}",
        board("desk", "pc")
    )));
    rig.write("recipes/files/planted.py", include_str!("files/planted.py"));
    rig.write("recipes/model.yaml", MODEL);
    rig
}

pub const MODEL: &str = "# The network under test.
kind: model
name: planted
onnx: planting:model.onnx   # from the step
input: {std: [255]}
calibration: {dataset: calibration}
accuracy: {dataset: scored}
";

pub fn conv(block: usize) -> String {
    format!("/block{block}/Conv")
}

/// The nodes that a variant's options name.
pub fn nodes(variant: &Value) -> BTreeSet<String> {
    variant["nodes"].as_object().into_iter().flatten().map(|(name, _)| name.clone()).collect()
}

/// Faults at these blocks of a network so deep. One in the activations also ruins the next block's weights.
struct Plant<'a> {
    depth: usize,
    seed: u32,
    weights: &'a [usize],
    activation: &'a [usize],
    decoy: usize,
}

const IN_WEIGHTS: Plant = Plant { depth: 9, seed: 11, weights: &[2], activation: &[], decoy: 6 };
const IN_ACTIVATIONS: Plant = Plant { depth: 10, seed: 12, weights: &[], activation: &[5], decoy: 1 };
const TWO_IN_A_DEEP_ONE: Plant = Plant { depth: 20, seed: 13, weights: &[4, 17], activation: &[], decoy: 9 };

#[track_caller]
fn is_found_and_cured(plant: &Plant, backend: &str) {
    let &Plant { depth, seed, weights, activation, decoy } = plant;
    let mut arguments = format!("--depth {depth} --seed {seed} --decoy {decoy} --samples 40");
    for (flag, blocks) in [("weights", weights), ("activation", activation)].iter().filter(|(_, all)| !all.is_empty()) {
        arguments += &format!(" --{flag} {}", Vec::from_iter(blocks.iter().map(usize::to_string)).join(" "));
    }
    let mut keys = SIMULATED.to_owned();
    match backend {
        // NNCF gives every channel at least a hundredth of the layer's range, so a larger decoy is a real fault there.
        "openvino" => arguments += " --decoy-factor 100",
        // These images have a colour in each pixel, which NV12 would lose.
        "hb-mapper" => keys += "\nparams: {input: featuremap}",
        _ => {}
    }
    let rig = project(&arguments, backend, &keys);
    if backend == "openvino" {
        // Its weights have 7 bits, with which the deep network stays below 0.99 even without a fault.
        rig.write("recipes/main.yaml", rig.read("recipes/main.yaml").replace("0.99", "0.95"));
    }
    let after_activations = activation.iter().map(|block| block + 1);
    let planted = BTreeSet::from_iter(weights.iter().chain(activation).copied().chain(after_activations).map(conv));

    let profile = rig.json(&["profile", "b"], 0).json();
    let layers = profile["layers"].as_array().unwrap();
    let worst = layers[..planted.len()].iter().map(|layer| layer["name"].as_str().unwrap().to_owned());
    assert_eq!(BTreeSet::from_iter(worst), planted, "{profile:#}");
    let of_decoy = layers.iter().find(|layer| layer["name"] == conv(decoy)).unwrap();
    assert!(of_decoy["error"].as_f64().unwrap() < layers[0]["error"].as_f64().unwrap() / 5.0, "{profile:#}");

    let tuned = rig.json(&["tune", "b"], 0).json();
    let raised = nodes(&tuned["variant"]);
    // Some vendors' calibrations cure an activation, and with others one of its two sides is enough.
    assert!(weights.iter().all(|block| raised.contains(&conv(*block))) && raised.is_subset(&planted), "{tuned:#}");
    assert!(tuned["met"] == true && (backend != "onnxruntime" || raised == planted), "{tuned:#}");
    let allowed = (weights.len() + activation.len()) as f64 * ((depth as f64 + 1.0).log2() + 5.0);
    assert!(tuned["conversions"].as_f64().unwrap() <= allowed, "{tuned:#}");
}

#[test]
fn onnxruntime_has_a_fault_in_its_activations_cured() {
    is_found_and_cured(&IN_ACTIVATIONS, "onnxruntime");
}

#[test]
fn onnxruntime_has_two_faults_in_a_deep_network_cured() {
    is_found_and_cured(&TWO_IN_A_DEEP_ONE, "onnxruntime");
}

fn every_plant_is_found_and_cured(backend: &str) {
    for plant in [IN_WEIGHTS, IN_ACTIVATIONS, TWO_IN_A_DEEP_ONE] {
        is_found_and_cured(&plant, backend);
    }
}

#[test]
#[ignore = "slow"]
fn openvino_has_every_plant_cured() {
    every_plant_is_found_and_cured("openvino");
}

#[test]
#[ignore = "slow"]
fn rknn_has_every_plant_cured() {
    every_plant_is_found_and_cured("rknn");
}

#[test]
#[ignore = "slow"]
fn nncase_has_every_plant_cured() {
    every_plant_is_found_and_cured("nncase");
}

#[test]
#[ignore = "slow"]
fn hb_mapper_has_every_plant_cured() {
    every_plant_is_found_and_cured("hb-mapper");
}
