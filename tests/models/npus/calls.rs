//! Each runner by itself: on aarch64, and with each of its library's calls failing.

use super::{AXCL, HAILO, RKNN, Vendor, X5};
use crate::support::{Outcome, Rig, Running};
use std::collections::BTreeSet;
use std::process::Command;

const IN_ORDER: [&str; 2] = ["--set", "outputs=scores\n/head/map.1\nnegated"];

/// A vendor's runners, a model, and two samples of pixels.
struct Bench {
    rig: Rig,
    settings: &'static [&'static str],
}

impl Bench {
    fn new(vendor: &Vendor, model: &str, shape: &[usize], settings: &'static [&'static str]) -> Bench {
        let Vendor { name, library, .. } = vendor;
        let rig = vendor.project(&format!(
            "{}kind: step
name: arm
toolchain: zig
inputs: {{stub: ./files/stub, headers: {name}-headers, runner: '{name}-runner[arch=aarch64]', libc: libc-aarch64}}
run: |
  zig cc -target aarch64-linux-gnu.2.17 -rtlib=none -O2 -ffp-contract=off -shared -isystem {{{{ inputs.headers }}}} \\
    {{{{ inputs.stub }}}}/stub.c -lm -o {{{{ out }}}}/{library}
  cp -L {{{{ inputs.runner }}}}/runner {{{{ inputs.libc }}}}/* {{{{ out }}}}
---
kind: step
name: here
inputs: {{runner: 'sanitized[arch=x86_64]'}}
run: cp {{{{ inputs.runner }}}}/runner {{{{ out }}}}",
            vendor.sanitized_runner("sanitized")
        ));
        rig.json(&["run", "arm", "here"], 0);
        rig.write("model", model);
        let sizes: Vec<String> = shape.iter().map(usize::to_string).collect();
        rig.write("tensors.txt", format!("2 1\npixels 0 - 0 uint8 {} {} image\n", shape.len(), sizes.join(" ")));
        let count = 2 * shape.iter().product::<usize>();
        rig.write("pixels", (0..count).map(|place| (place * 37 % 251) as u8).collect::<Vec<u8>>());
        rig.write("outputs.json", r#"{"outputs": [{"shape": [6]}, {"shape": [6, 6, 10]}, {"shape": [6, 6, 10]}]}"#);
        Bench { rig, settings }
    }

    /// Runs a command that ends in a runner, into the folder `results`.
    fn start(&self, runner: &[&str], action: &str, env: &[(&str, &str)]) -> Outcome {
        self.rig.sh("rm -rf results && mkdir results");
        let mut command = Command::new(runner[0]);
        command.args(&runner[1..]).args([action, "model", ".", "results", "--runs", "2"]).args(self.settings);
        command.current_dir(self.rig.root()).env("LD_LIBRARY_PATH", "out/stub").envs(env.iter().copied());
        Running::new(command).wait()
    }

    fn run(&self, action: &str, env: &[(&str, &str)]) -> Outcome {
        self.start(&[self.rig.path("out/here/runner").to_str().unwrap()], action, env)
    }

    fn results(&self) -> String {
        assert_eq!(self.rig.read("results/lengths.txt"), "6 360 360\n6 360 360\n");
        self.rig.sh("sha256sum results/*.f32")
    }

    fn gives_the_same_on_aarch64(&self) {
        self.run("infer", &[]).exits(0);
        let here = self.results();
        let emulated = "qemu-aarch64-static out/arm/ld-linux-aarch64.so.1 --library-path out/arm out/arm/runner";
        self.start(&emulated.split(' ').collect::<Vec<_>>(), "infer", &[]).exits(0);
        assert_eq!(self.results(), here);
    }

    /// `last` gives the accelerator back. `harmless` are the calls whose failure changes no result.
    fn names_each_call_that_fails(&self, last: &str, harmless: &[&str]) {
        self.run("time", &[("STUB_CALLS", "calls")]).exits(0);
        let calls = self.rig.read("calls");
        assert_eq!(calls.lines().last(), Some(last));
        for call in calls.lines().collect::<BTreeSet<_>>() {
            let outcome = self.run("time", &[("STUB_FAIL", call)]);
            if harmless.contains(&call) {
                outcome.exits(0);
            } else {
                outcome.exits(1).says(&format!("error: {call} failed"));
            }
        }
    }
}

#[test]
#[ignore = "slow"]
fn the_x5s_runner() {
    let model = "input_type_rt: nv12 input_type_train: rgb norm_type: data_mean_and_scale \
                 mean_value: 120 128 136 scale_value: 0.02 0.01 0.02";
    let bench = Bench::new(&X5, model, &[9, 10], &IN_ORDER);
    bench.gives_the_same_on_aarch64();
    bench.names_each_call_that_fails("hbDNNRelease", &[]);
    bench.run("time", &[("STUB_VERSION", "1.23.10")]).exits(0);
    bench.run("time", &[("STUB_VERSION", "1.25.0")]).exits(1).says("built with the headers of 1.23");
    let fewer = Bench { settings: &["--set", "outputs=scores"], ..bench };
    fewer.run("infer", &[]).exits(1).says("the compiled model has 3 outputs, and the float model has 1");
}

#[test]
#[ignore = "slow"]
fn rockchips_runner() {
    let bench = Bench::new(&RKNN, "plain", &[1, 3, 6, 10], &IN_ORDER);
    bench.gives_the_same_on_aarch64();
    bench.names_each_call_that_fails("rknn_destroy", &["rknn_set_core_mask"]);
    bench.run("time", &[]).exits(0).says("runtime: librknnrt 2.5.0");
    let three = Bench { settings: &["--set", "cores=7"], ..bench };
    three.run("time", &[("STUB_FAIL", "rknn_set_core_mask")]).exits(1).says("rknn_set_core_mask failed");
}

#[test]
#[ignore = "slow"]
fn axeras_runner() {
    let model =
        r#""src_dtype": "U8" "src_layout": "NHWC" "src_format": "RGB" calibration_mean 1 2 3 calibration_std 4 5 6"#;
    let bench = Bench::new(&AXCL, model, &[1, 6, 10, 3], &IN_ORDER);
    bench.gives_the_same_on_aarch64();
    bench.names_each_call_that_fails("axclFinalize", &[]);
    bench.run("time", &[("STUB_NO_CARD", "1")]).exits(1).says("AXCL finds no card");
    bench.rig.write("model", "for floats");
    bench.run("time", &[]).exits(1).says("the model takes 720 bytes, and a sample has 180");
}

#[test]
#[ignore = "slow"]
fn hailos_runner() {
    let bench = Bench::new(&HAILO, "plain", &[1, 6, 10, 3], &["--set", "mean=128", "--set", "std=64"]);
    bench.gives_the_same_on_aarch64();
    bench.names_each_call_that_fails("hailo_release_vdevice", &[]);
    // Three to warm up, and two.
    assert_eq!(bench.run("time", &[]).exits(0).stdout.matches("chip: 5.25").count(), 5);
    bench.run("time", &[("STUB_VERSION", "5.2")]).exits(1).says("knows the structures of HailoRT 4");
}
