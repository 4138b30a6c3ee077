//! The backend `tensorrt`, against a `trtexec` that follows each version's source and computes with ONNX Runtime.

use crate::stand_ins::{install, install_python, install_script, without_hardware};
use crate::support::Rig;
use crate::{Find, ends, passes, project, value};
use std::process::Command;

const AWKWARD: &str = "kind: step
name: written
toolchain: onnxruntime
inputs: {script: ./files/tensorrt_model.py}
run: python {{ inputs.script }} {{ out }}
---
{kind: dataset, name: awkward, format: npz, samples: 'written:data.npz'}
---
{kind: model, name: awkward, onnx: 'written:model.onnx', accuracy: {dataset: awkward}}
---
{kind: benchmark, name: b, models: [awkward], boards: [jetson-orin], invocations: 1}";

/// `release` is what the probe prints, and `version` what `trtexec` does.
fn jetson(release: &str, version: u32) -> Rig {
    let probes = format!("probes: {{tensorrt: echo {release}, system: null, power-mode: null}}");
    let backend = "{kind: backend, name: tensorrt, extends: tensorrt, params: {program: '@TMP@/bin/trtexec'}}\n---\n";
    let mut rig = project(&[&without_hardware("jetson-orin", &probes), backend, AWKWARD].concat());
    rig.write("recipes/files/tensorrt_model.py", include_str!("files/tensorrt_model.py"));
    install_python(&mut rig);
    install_script(&rig, "trtexec", "stub_trtexec.py", &format!("TRTEXEC_VERSION={version}"));
    rig
}

fn times_and_scores(rig: &Rig) {
    let cell = rig.json(&["run", "b"], 0).find("benchmark/b");
    passes(&cell);
    assert!(value(&cell, "output_error") < 1e-4 && cell["metrics"]["output_error"]["n"] == 3, "{cell:#}");
    assert_eq!(value(&cell, "latency_ms"), 3.0, "the median of single runs, without the copies");
    assert_eq!(cell["metrics"]["latency_ms"]["scope"], "inference");
    assert_eq!(value(&cell, "compute_ms"), 3.5);
}

#[test]
fn tensorrt_8_5_is_timed_without_copies_and_scored() {
    times_and_scores(&jetson("8.5.2-1+cuda11.4", 8502));
}

#[test]
#[ignore = "slow"]
fn tensorrt_10_is_timed_without_copies_and_scored() {
    times_and_scores(&jetson("10.3.0.30-1+cuda12.5", 100300));
}

#[test]
#[ignore = "slow"]
fn tensorrt_8_6_is_scored_and_an_input_that_it_makes_up_fails() {
    let rig = jetson("8.6.2.3-1+cuda12.2", 8602);
    times_and_scores(&rig);
    rig.write("recipes/few.yaml", "{kind: benchmark, name: few, extends: b, accuracy: {budget: 2}}");
    assert_eq!(rig.json(&["run", "few"], 0).find("benchmark/few")["metrics"]["output_error"]["n"], 2);
    install_script(&rig, "real", "stub_trtexec.py", "TRTEXEC_VERSION=8602");
    let without_inputs =
        "#!/bin/sh\nfor word; do shift; case $word in --loadInputs=*) ;; *) set -- \"$@\" \"$word\" ;; esac; done";
    install(&rig, "trtexec", &format!("{without_inputs}\nexec {} \"$@\"\n", rig.outside("bin/real").display()));
    ends(&rig.json(&["run", "b"], 1).find("benchmark/b"), "failed", "no input of that name");
}

/// What `outputs.awk` makes of one exported list of values, or what it says.
fn decoded(values: &str) -> Result<Vec<f32>, String> {
    let rig = Rig::empty();
    rig.write("names", "y\n");
    rig.write("export", format!("[\n  {{ \"name\" : \"y\"\n  , \"values\" : [ {values} ]\n  }}\n]\n"));
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/recipes/backends/files/tensorrt/outputs.awk");
    let mut awk = Command::new("awk");
    awk.args(["-f", script, "names", "export"]).current_dir(rig.root()).env("OUT", ".").env("LC_ALL", "C");
    let output = awk.output().unwrap();
    if !output.status.success() {
        return Err(String::from_utf8_lossy(&output.stdout).into_owned());
    }
    let bytes = std::fs::read(rig.path("output0.f32")).unwrap();
    Ok(bytes.chunks(4).map(|four| f32::from_le_bytes(four.try_into().unwrap())).collect())
}

#[test]
fn exported_numbers_become_the_nearest_float32() {
    let mut texts: Vec<String> = "0 -0 1 -2.5 0.1 255 1.4013e-45 1.17549e-38 3.40282e+38 inf -inf 0.999999 -2147483648"
        .split(' ')
        .map(str::to_owned)
        .collect();
    for exponent in -44..38 {
        texts.push(format!("{}e{exponent:+03}", 1.23457 + f64::from(exponent + 44) / 16.0));
    }
    let values = decoded(&texts.join(", ")).unwrap();
    assert_eq!(values.len(), texts.len());
    for (text, value) in texts.iter().zip(values) {
        assert_eq!(value.to_bits(), text.parse::<f32>().unwrap().to_bits(), "{text}");
    }
    assert!(decoded("nan, -nan").unwrap().iter().map(|value| value.is_nan()).eq([true, true]));
    assert_eq!(decoded(""), Ok(Vec::new()));
    assert!(decoded("a, b").unwrap_err().contains("uint8 as characters"));
}
