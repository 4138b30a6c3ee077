//! The K230's backends: `nncase` on a stand-in `nncaseruntime`, and the native runner on nncase's real simulator.

use crate::stand_ins::{install, install_python, without_hardware};
use crate::support::Rig;
use crate::{Find, ends, passes, project, value};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// A K230 whose probe prints this version, and a compiler that writes an empty file.
fn with_python_runtime(version: &str) -> Rig {
    let board = without_hardware("k230", &format!("probes: {{runtime: echo {version}}}"));
    let recipes = "kind: backend
name: nncase
extends: nncase
toolchain: host
env: {PYTHONPATH: '{{ inputs.tools }}:@TMP@/site', KPU_LOG: '@TMP@/kpu.log'}
convert: {run: 'touch {{ out }}/model.kmodel'}
---
{kind: benchmark, name: b, models: [hues], boards: [k230], invocations: 1, accuracy: {count: 6}, params: {runs: 9}}";
    let mut rig = project(&(board + recipes));
    install_python(&mut rig);
    install(&rig, "python3", &rig.read("../bin/python-with-onnx"));
    rig.write("../site/nncaseruntime.py", include_str!("files/stub_nncaseruntime.py"));
    rig
}

#[test]
fn the_python_runner_times_only_the_run_call() {
    let rig = with_python_runtime("2.11.0");
    let cell = rig.json(&["run", "b"], 0).find("benchmark/b");
    passes(&cell);
    assert!(value(&cell, "top1") == 1.0 && value(&cell, "output_error") < 1e-4, "{cell:#}");
    let log = rig.read("../kpu.log");
    assert!(log.contains(&format!("copy in\n{}", "run\n".repeat(12))), "nothing is copied between timed runs\n{log}");
}

#[test]
#[ignore = "slow"]
fn a_k230_with_another_version_of_nncase_is_refused() {
    let rig = with_python_runtime("2.9.0");
    ends(&rig.json(&["run", "b"], 4).find("benchmark/b"), "lab-error", "runtime 2.9.0");
}

/// The runner for the simulator's library, a model with a tuple of outputs, and a step that compares with Python.
const SIMULATED: &str = "
{kind: step, name: simulator-runner, extends: onnxruntime-runner, matrix: {arch: [x86_64]}, inputs: {runtime: ./files/nncase.c}}
---
kind: step
name: sanitized-runner
toolchain: host
inputs: {runtime: ./files/nncase.c}
run: |
  gcc -std=gnu11 -g -O1 -D_GNU_SOURCE -Wall -Wextra -Werror -fsanitize=address,undefined -fno-sanitize-recover=all \\
    -I @CORE@ @CORE@/*.c -x c {{ inputs.runtime }} -Wl,--no-as-needed -lstdc++ -ldl -lm -o {{ out }}/runner
---
{kind: step, name: written, toolchain: onnxruntime, inputs: {script: ./files/heads.py}, run: 'python {{ inputs.script }} {{ out }}/model.onnx'}
---
{kind: model, name: heads, extends: hues, onnx: 'written:model.onnx'}
---
{kind: step, name: site, toolchain: nncase, run: \"python3 -c 'import _nncase, os; print(os.path.dirname(_nncase.__file__))' > {{ out }}/path\"}
---
kind: step
name: compared
toolchain: nncase
matrix: {network: [hues, heads]}
inputs:
  tools: model-tools
  site: site:path
  plain: simulator-runner[arch=x86_64]
  sanitized: sanitized-runner
  converted: model/{{ matrix.network }}[backend=nncase,precision=int8]
  samples: model/{{ matrix.network }}[stage=samples,dataset=test,count=4]
  python: model/{{ matrix.network }}[stage=simulate,backend=nncase,precision=int8,dataset=test,count=4]
run: |
  mkdir packed
  python3 -B {{ inputs.tools }}/pack.py {{ inputs.samples }} packed --for-runner --as uint8
  # AddressSanitizer's dlopen does not look beside the library for its plug-in.
  export LD_LIBRARY_PATH=$(cat {{ inputs.site }})
  for runner in {{ inputs.plain }}/runner {{ inputs.sanitized }}/runner; do
    rm -rf outputs && mkdir outputs
    $runner infer {{ inputs.converted }}/model.kmodel packed outputs
    diff -r {{ inputs.python }} outputs
    $runner time {{ inputs.converted }}/model.kmodel packed --runs 2 --warmup 0
    echo not a model > damaged
    if $runner infer damaged packed outputs 2> {{ out }}/damaged; then exit 1; fi
  done
  cp outputs/lengths.txt {{ out }}
";

#[test]
#[ignore = "slow"]
fn the_native_runner_gives_the_bytes_of_nncases_python_simulator() {
    let rig = project("");
    rig.write("recipes/simulated.yaml", SIMULATED.replace("@CORE@", &format!("{ROOT}/recipes/runner/files/core")));
    rig.write("recipes/files/nncase.c", include_str!("../../recipes/runner/files/runtimes/nncase.c"));
    rig.write("recipes/files/heads.py", include_str!("files/k230_heads.py"));
    rig.run(&["run", "compared", "site"]).exits(0);
    assert_eq!(rig.read("out/compared/network=hues/lengths.txt"), "6\n".repeat(4));
    assert_eq!(rig.read("out/compared/network=heads/lengths.txt"), "5 180\n".repeat(4));
    assert!(rig.read("out/compared/network=hues/damaged").contains("error: the model did not load"));

    let site = rig.read("out/site/path");
    let stage = format!(
        "{{inputs: {{runner: 'simulator-runner[arch=x86_64]'}}, env: {{LD_LIBRARY_PATH: {0}, PATH: '{0}:/usr/bin:/bin'}}}}",
        site.trim()
    );
    let board = without_hardware("k230", "backends: [nncase-native], probes: {runtime: echo none}");
    rig.recipes(&format!(
        "{board}{{kind: backend, name: nncase-native, extends: nncase-native, time: {stage}, infer: {stage}}}
---
{{kind: benchmark, name: b, models: [hues], boards: [k230], invocations: 1, accuracy: {{count: 6}}, params: {{runs: 2}}}}"
    ));
    let cell = rig.json(&["run", "b"], 0).find("benchmark/b");
    passes(&cell);
    assert!(value(&cell, "top1") == 1.0 && value(&cell, "latency_ms") > 0.0, "{cell:#}");
}

#[test]
#[ignore = "slow"]
fn the_k230s_runner_links_statically_and_hands_the_kpu_flushed_shared_memory() {
    let recipes = "kind: step
name: sdk
toolchain: zig
inputs: {script: ./files/sdk.sh, header: ./files/stub.h}
env: {ZIG_CACHE: '@KEPT@/zig-k230'}
run: sh {{ inputs.script }} {{ inputs.header }} {{ out }}
---
kind: step
name: echoed
toolchain: onnxruntime
inputs: {tools: model-tools, runner: k230-runner, samples: 'model/hues[stage=samples,dataset=test,count=3]'}
run: |
  mkdir packed
  python -B {{ inputs.tools }}/pack.py {{ inputs.samples }} packed --for-runner --as uint8
  qemu-riscv64-static {{ inputs.runner }}/runner infer packed/tensors.txt packed {{ out }} > {{ out }}/log
  cp packed/input0.bin {{ out }}";
    let mut rig = project(&recipes.replace("@KEPT@", crate::support::kept_dir().to_str().unwrap()));
    rig.write("recipes/files/sdk.sh", include_str!("files/k230_sdk.sh"));
    rig.write("recipes/files/stub.h", include_str!("files/stub_nncase.h"));
    rig.run(&["run", "sdk"]).exits(0);
    rig.sh("mkdir supplied && tar -chf supplied/k230-nncase-runtime.tar -C out/sdk/usr include lib");
    rig.set_env("PATH", format!("{}:{}", rig.path("out/sdk/bin").display(), std::env::var("PATH").unwrap()));
    rig.run(&["run", "echoed"]).exits(0);
    assert!(rig.read("out/echoed/log").contains("runtime: nncase 2.11.0"));
    let given = std::fs::read(rig.path("out/echoed/input0.bin")).unwrap();
    let wanted: Vec<u8> = given.iter().flat_map(|&pixel| f32::from(pixel).to_le_bytes()).collect();
    assert_eq!(given.len(), 3 * 3 * 8 * 8);
    assert_eq!(std::fs::read(rig.path("out/echoed/output0.f32")).unwrap(), wanted);

    rig.write("recipes/older.yaml", "{kind: step, name: k230-runner, extends: k230-runner, params: {version: '2.1'}}");
    rig.run(&["run", "k230-runner"]).exits(1).says("the SDK has nncase 2.11.0, and models are compiled with 2.1;");
}
