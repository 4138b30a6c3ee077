//! The native runner: its core against NumPy, and the real runtimes against their Python packages.

use crate::litert::{with_runtime_models, with_tflite_files};
use crate::support::{Rig, conda_forge, sh};
use crate::{Find, board, ends, passes, project, value, with_cache};
use std::path::Path;

const FILES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/recipes/runner/files");

/// The step `NAME-sanitized`: the runner for a runtime's file, under the address and undefined-behaviour sanitizers.
fn sanitized(name: &str, runtime: &str) -> String {
    format!(
        "kind: step
name: {name}-sanitized
inputs: {{core: {FILES}/core, runtime: {runtime}}}
run: >-
  cc -std=gnu11 -g -O1 -Wall -Wextra -Werror -D_GNU_SOURCE -fsanitize=address,undefined,float-cast-overflow
  -fno-sanitize-recover=all -I {{{{ inputs.core }}}} {{{{ inputs.core }}}}/*.c {{{{ inputs.runtime }}}} -ldl -lm -o {{{{ out }}}}/runner
---
"
    )
}

/// A project whose step `core` runs `runner_core.py` on this command, with these inputs.
fn checking_the_core(recipes: &str, inputs: &str, command: &str) -> Rig {
    let rig = with_cache(Rig::new(&format!(
        "{recipes}kind: step
name: core
toolchain: onnxruntime
inputs: {{tools: model-tools, script: ./files/runner_core.py, {inputs}}}
env: {{PYTHONPATH: '{{{{ inputs.tools }}}}'}}
run: python {{{{ inputs.script }}}} {command}"
    )));
    rig.write("recipes/files/echo.c", include_str!("files/echo.c"));
    rig.write("recipes/files/runner_core.py", include_str!("files/runner_core.py"));
    rig
}

#[test]
fn the_core_converts_as_numpy_does_and_refuses_bad_input_under_sanitizers() {
    let recipes = sanitized("echo", "./files/echo.c");
    checking_the_core(&recipes, "runner: echo-sanitized:runner", "{{ inputs.runner }}").json(&["run", "core"], 0);
}

#[test]
#[ignore = "slow"]
fn the_core_does_the_same_on_every_architecture_and_needs_only_an_old_glibc() {
    for (arch, qemu, newest) in
        [("x86_64", "x86_64", 17), ("aarch64", "aarch64", 17), ("armv7l", "arm", 17), ("riscv64", "riscv64", 27)]
    {
        let rig = checking_the_core(
            "{kind: step, name: echo-runner, extends: onnxruntime-runner, inputs: {runtime: ./files/echo.c}}\n---\n",
            &format!("runner: 'echo-runner[arch={arch}]:runner', libc: libc-{arch}"),
            &format!(
                "qemu-{qemu}-static {{{{ inputs.libc }}}}/ld-* --library-path {{{{ inputs.libc }}}} {{{{ inputs.runner }}}}"
            ),
        );
        let runner = format!("echo-runner[arch={arch}]");
        rig.json(&["run", "core", &runner], 0);
        let versions = rig.sh(&format!("readelf -V out/echo-runner/arch={arch}/runner | grep -o 'GLIBC_2\\.[0-9]*'"));
        let minor = versions.lines().map(|version| version["GLIBC_2.".len()..].parse::<u32>().unwrap()).max();
        assert!(minor.unwrap() <= newest, "{arch}: {versions}");
        rig.json(&["verify", &runner], 0);
    }
}

/// Makes a backend's `infer` use the sanitized runner, and then fail unless the Python package gives the same bytes.
fn beside_python(backend: &str) -> String {
    let runner = sanitized(backend, &format!("{FILES}/runtimes/{backend}.c"));
    format!(
        "{runner}{{kind: board-type, name: pc, sensors: {{}}}}
---
{}kind: backend
name: {backend}
extends: {backend}
infer:
  inputs: {{runner: {backend}-sanitized}}
  run: |
    sh {{{{ inputs.scripts }}}}/start.sh infer {{{{ inputs.converted }}}} {{{{ inputs.samples }}}} {{{{ out }}}} | tee said
    mkdir python
    sh {{{{ inputs.tools }}}}/python.sh {{{{ inputs.scripts }}}}/run_{backend}.py \\
      infer {{{{ inputs.converted }}}} {{{{ inputs.samples }}}} python
    diff -r python {{{{ out }}}}
    # Only the native runner says this as it infers.
    grep -q '^load: ' said
---
",
        board("desk", "pc"),
    )
}

#[test]
#[ignore = "slow"]
fn onnx_runtime_gives_the_bytes_of_its_python_package() {
    let rig = with_runtime_models(&format!(
        "{}{{kind: benchmark, name: b, models: [cube, tokens, camera, detector, quantised], boards: [desk],
           backends: [onnxruntime], invocations: 1, params: {{runs: 1}}}}",
        beside_python("onnxruntime")
    ));
    let run = rig.json(&["run", "b"], 0);
    for model in ["cube", "tokens", "camera", "detector", "quantised"] {
        let cell = run.find(&format!("benchmark/b model={model}"));
        passes(&cell);
        assert_eq!(value(&cell, "output_error"), 0.0);
    }
}

#[test]
#[ignore = "slow"]
fn litert_gives_the_bytes_of_its_python_package() {
    let rig = with_tflite_files(&format!(
        "{}{{kind: benchmark, name: b, models: [alone, float], boards: [desk], backends: [litert], invocations: 1}}\n---\n\
         {{kind: benchmark, name: mapped, extends: b, models: [twins], matrix: {{variant: [right]}}}}",
        beside_python("litert")
    ));
    let run = rig.json(&["run", "b", "mapped"], 0);
    for cell in ["benchmark/b model=alone", "benchmark/b model=float", "benchmark/mapped"] {
        assert_eq!(value(&run.find(cell), "top1"), 1.0);
    }
}

#[test]
#[ignore = "slow"]
fn litert_gives_those_bytes_for_conversions_from_onnx() {
    let rig = with_runtime_models(&format!(
        "{}{{kind: benchmark, name: b, models: [cube, tokens, camera, detector], boards: [desk], backends: [litert],
           invocations: 1, params: {{runs: 1}}, matrix: {{precision: [fp32, int8]}}}}",
        beside_python("litert")
    ));
    let run = rig.json(&["run", "b"], 0);
    assert_eq!(run.tasks().iter().filter(|task| task["status"] == "measured").count(), 8);
}

#[test]
fn a_file_that_the_c_api_of_litert_cannot_take_runs_in_python_or_says_so() {
    let rig = with_tflite_files(&format!(
        "{{kind: board-type, name: pc, sensors: {{}}}}\n---\n{}\
         {{kind: model, name: where, files: {{tflite: 'tflite-files:where.tflite'}}}}\n---\n\
         {{kind: benchmark, name: b, models: [where], boards: [desk], backends: [litert], invocations: 1}}\n---\n\
         {{kind: benchmark, name: native, extends: b, params: {{library: '@TMP@/libLiteRt.so'}}}}",
        board("desk", "pc")
    ));
    passes(&rig.json(&["run", "b", "litert-runtime"], 0).find("benchmark/b"));
    rig.sh("cp out/litert-runtime/packages/ai_edge_litert/libLiteRt.so ..");
    ends(&rig.json(&["run", "native"], 1).find("benchmark/native"), "failed", "litert_python: python3");
}

#[test]
fn the_runtime_for_aarch64_gives_the_float_answer_on_the_libc_that_is_sent() {
    let rig = project(
        "kind: backend
name: emulated
extends: onnxruntime
simulate:
  inputs: {runner: 'onnxruntime-runner[arch=aarch64]:runner', library: onnxruntime-aarch64, libc: libc-aarch64}
  run: |
    # The runtime crashes on the description of an x86 processor.
    mkdir -p board/proc
    for cpu in $(seq 0 $(($(nproc --all) - 1))); do
      printf 'processor : %s\\nCPU implementer : 0x41\\nCPU architecture: 8\\nCPU variant : 0x0\\nCPU part : 0xd08\\nCPU revision : 3\\n\\n' $cpu
    done > board/proc/cpuinfo
    qemu-aarch64-static -cpu cortex-a72 -L $PWD/board {{ inputs.libc }}/ld-* --library-path {{ inputs.libc }} {{ inputs.runner }} \\
      infer {{ inputs.converted }}/model.onnx {{ inputs.samples }} {{ out }} --library {{ inputs.library }}/libonnxruntime.so*
---
{kind: benchmark, name: b, models: [hues], backends: [emulated], simulate: true, matrix: {precision: [fp32, int8]}}",
    );
    let run = rig.json(&["run", "b"], 0);
    for (precision, most_error) in [("fp32", 1e-5), ("int8", 0.05)] {
        let cell = run.find(&format!("benchmark/b precision={precision}"));
        assert!(value(&cell, "top1") == 1.0 && value(&cell, "output_error") < most_error, "{cell:#}");
    }
}

#[test]
fn a_runner_that_cannot_start_says_what_the_board_or_its_type_lacks() {
    let rig = project(&format!(
        "{{kind: board-type, name: pc, sensors: {{}}}}\n---\n{}\
         {{kind: benchmark, name: absent, models: [hues], boards: [desk], backends: [onnxruntime], invocations: 1,
           params: {{library: /absent/libonnxruntime.so}}}}\n---\n\
         {{kind: benchmark, name: other, extends: absent, params: {{library: libm.so.6}}}}\n---\n\
         {{kind: benchmark, name: foreign, extends: absent, inputs: {{runner: 'onnxruntime-runner[arch=riscv64]'}}}}",
        board("desk", "pc")
    ));
    let run = rig.json(&["run", "absent", "other", "foreign"], 1);
    ends(&run.find("benchmark/absent"), "failed", "does not load: /absent/libonnxruntime.so");
    ends(&run.find("benchmark/other"), "failed", "libm.so.6 has no function OrtGetApiBase");
    ends(&run.find("benchmark/foreign"), "failed", "give the board a type with `arch: x86_64`");
}

#[test]
#[ignore = "slow"]
fn each_call_of_onnx_runtime_has_the_place_that_its_header_gives() {
    let include = conda_forge(&["onnxruntime-cpp"]).with_file_name("include/onnxruntime/core/session");
    let folder = tempfile::tempdir().unwrap();
    let ours = std::fs::read_to_string(Path::new(FILES).join("runtimes/onnxruntime.c")).unwrap();
    let calls = &ours[ours.find("#define CALLS").unwrap()..ours.find("#define FIELD").unwrap()];
    assert!(calls.contains("X(9, Status, Run,"));
    let program = format!(
        "#include <stddef.h>\n#include <onnxruntime_c_api.h>\n{calls}\n\
         #define HOLDS(place, result, name, parameters) _Static_assert(offsetof(OrtApi, name) == place * sizeof(void *), #name);\n\
         CALLS(HOLDS)\n"
    );
    std::fs::write(folder.path().join("places.c"), program).unwrap();
    sh(folder.path(), &format!("cc -c -I '{}' places.c", include.display()));
}

#[test]
fn a_boards_own_library_is_never_passed_over_in_silence() {
    let rig = project("");
    let recipes = format!(
        "{}{{kind: benchmark, name: b, models: [hues], boards: [desk], backends: [onnxruntime], invocations: 1}}\n---\n",
        board("desk", "pc")
    );
    rig.recipes(&format!("{recipes}{{kind: board-type, name: pc, params: {{onnxruntime_libary: /absent.so}}}}"));
    rig.run(&["check"]).exits(2).says("did you mean `onnxruntime_library`?");
    let params = "{python: python3, ncnn_python: python3, onnxruntime_library: /absent.so}";
    rig.recipes(&format!("{recipes}{{kind: board-type, name: pc, sensors: {{}}, params: {params}}}"));
    ends(&rig.json(&["run", "b"], 1).find("benchmark/b"), "failed", "does not load: /absent.so");
}

#[test]
fn a_type_that_names_a_python_has_its_package_timed_and_the_result_says_so() {
    let rig = project(&format!(
        "{{kind: board-type, name: pc, sensors: {{}}, params: {{python: '@TMP@/python'}}}}\n---\n{}\
         {{kind: step, name: which, toolchain: onnxruntime, run: 'command -v python > {{{{ out }}}}/path'}}\n---\n\
         {{kind: benchmark, name: b, models: [hues], boards: [desk], backends: [onnxruntime], invocations: 1,
           matrix: {{precision: [int8]}}}}",
        board("desk", "pc")
    ));
    ends(&rig.json(&["run", "b", "which"], 1).find("benchmark/b"), "failed", "the board has no `");
    rig.sh(r#"printf '#!/bin/sh\nexec %s "$@"\n' "$(cat out/which/path)" > ../python; chmod +x ../python"#);
    let run = rig.json(&["run", "b"], 0);
    assert_eq!(value(&run.find("benchmark/b"), "top1"), 1.0);
    assert!(rig.read("out/reports/latest/report.json").contains(r#""Python""#));
    assert!(run.tasks().iter().all(|task| task["id"] != "toolchain/zig"));
}
