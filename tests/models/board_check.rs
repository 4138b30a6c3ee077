//! The inference of `boards check`.

use crate::board_checks::Checks;
use crate::support::Rig;
use crate::{board, project};
use boardrig_engine::plan::Planner;
use boardrig_recipe::{Backend, BoardType, Kind, Project, Typed};

/// Backends that stand in for a board's runtime, each by writing these outputs for the tiny model's 16 samples.
const STAND_INS: &str = "
kind: backend
name: stand-in
precisions: [fp32]
convert: {run: 'cp {{ inputs.model }} {{ out }}'}
time: {run: echo took 1, parse: {metrics: {latency_ms: {regex: 'took (.+)'}}}}
---
kind: backend
name: zeros
extends: stand-in
infer: {run: 'head -c 512 /dev/zero >{{ out }}/output0.f32'}
---
kind: backend
name: crashing
extends: stand-in
infer: {run: 'echo no such ioctl; exit 1'}
---
{kind: backend, name: timing, extends: stand-in, timing_only: true}
---
{kind: backend, name: compiled, extends: timing, takes: hef}
---
{kind: backend, name: licensed, extends: zeros, toolchain: compiler}
---
{kind: source, name: sdk, supplied: {file: sdk.tar, from: the vendor}}
---
{kind: toolchain, name: compiler, container: {archive: sdk}}
---
{kind: backend, name: absent, extends: zeros, check: {run: 'false'}}
---
";

fn lab(backends: &str, more: &str) -> Rig {
    let board_type = format!("{{kind: board-type, name: sbc, backends: [{backends}], sensors: {{}}}}\n---\n");
    project(&format!("{STAND_INS}{board_type}{}{more}", board("one", "sbc")))
}

fn check(rig: &Rig, more: &[&str]) -> Checks {
    Checks::of(&rig.run(&[&["boards", "check", "one", "--json"], more].concat()))
}

#[test]
fn a_board_whose_type_lists_no_backend_infers_on_onnx_runtime_and_keeps_nothing() {
    let rig = lab("", "{kind: backend, name: everywhere, extends: absent, portable: true}");
    let checks = check(&rig, &[]);
    checks.expect("inference onnxruntime", "ok", "board-check-onnx in fp32 gives the float answer");
    // A benchmark that names no backends gets these too.
    checks.expect("runtime ncnn", "ok", "ncnn").expect("runtime everywhere", "warning", "list `backends:`");
    assert!(checks.names("failed").is_empty() && checks.names("not-checked").is_empty(), "{:#?}", checks.0);
    assert_eq!(rig.sh("ls; ls -A ../one; find .boardrig -name 'results.db*'"), "boardrig.yaml\nrecipes");
}

#[test]
fn each_backend_is_judged_by_itself_and_wrong_outputs_fail() {
    // The float answers, each given for the sample before.
    let shifted = "kind: backend\nname: shifted\nextends: stand-in
convert:
  toolchain: onnxruntime
  inputs: {float: 'model/board-check-onnx[stage=simulate,backend=onnxruntime,dataset=board-check-samples]'}
  run: cp {{ inputs.float }}/output0.f32 {{ out }}
infer:
  run: '{ tail -c +33 {{ inputs.converted }}/output0.f32; head -c 32 {{ inputs.converted }}/output0.f32; } >{{ out }}/output0.f32'
---
kind: backend\nname: exact\nextends: shifted\ninfer: {run: 'cp {{ inputs.converted }}/output0.f32 {{ out }}'}
---
{kind: backend, name: int8, extends: onnxruntime, precisions: [int8]}";
    let rig = lab("exact, shifted, zeros, crashing, timing, compiled, licensed, absent, int8", shifted);
    let checks = check(&rig, &[]);
    checks.expect("inference exact", "ok", "output_error 0").expect("inference int8", "ok", "in int8");
    checks.expect("inference shifted", "failed", "output_error").expect("inference zeros", "failed", "");
    checks.expect("inference crashing", "failed", "no such ioctl").expect("inference timing", "warning", "only times");
    checks.expect("inference compiled", "not-checked", "files: {hef: PATH}");
    checks.expect("inference licensed", "not-checked", "you need to supply sdk.tar");
    checks.expect("runtime absent", "failed", "").expect("inference absent", "not-checked", "`runtime absent`");
}

#[test]
fn a_backend_that_converts_nothing_gets_a_model_of_the_project() {
    let models =
        "{kind: model, name: first, files: {hef: ./files/net.hef}}\n---\n{kind: model, name: second, extends: first}";
    let rig = lab("compiled", models);
    rig.write("recipes/files/net.hef", "compiled");
    check(&rig, &[]).expect("inference compiled", "warning", "first in");
    check(&rig, &["--model", "second"]).expect("inference compiled", "warning", "second in");
    rig.run(&["boards", "check", "one", "--model", "hues"]).exits(2).says("no backend of board one would run");
}

#[test]
#[ignore = "slow"]
fn the_catalogs_compilers_take_the_tiny_model_and_keep_its_answers() {
    let rig = project(
        "{kind: benchmark, name: b, models: [board-check-onnx], simulate: true, require: [top1 == 1, output_error <= 0.15],
          backends: [ncnn, openvino, litert, nncase, rknn, hb-mapper], matrix: {precision: [int8]}}
---
{kind: benchmark, name: converted, extends: b, models: [board-check-tflite], backends: [litert]}",
    );
    let run = rig.json(&["run", "b", "converted"], 0);
    let cells = run.tasks().into_iter().filter(|task| task["status"] == "measured");
    assert_eq!(cells.count(), 7, "{}", run.stderr);
}

/// Nothing else renders a `check` stage, and most of these backends have no board here.
#[test]
fn the_catalogs_checks_and_the_tiny_model_can_be_planned_for_every_board_type() {
    let mut errors = Vec::new();
    let root = tempfile::tempdir().unwrap();
    let catalog = Project::of_catalog(root.path().to_owned(), &mut errors).unwrap();
    let mut planned = 0;
    for recipe in catalog.of_kind(Kind::BoardType) {
        let recipes = format!(
            "{{kind: board, name: one, type: {}, local: {{}}}}\n---\n{{kind: benchmark, name: b, boards: [one], models: [board-check-onnx]}}",
            recipe.name.value
        );
        let project = Project::made_up(root.path().to_owned(), None, recipes, &mut errors).unwrap();
        let mut planner = Planner::new(&project, &[]);
        for name in &BoardType::of(recipe).unwrap().backends {
            let backend = project.get(Kind::Backend, name).unwrap();
            if Backend::of(backend).unwrap().check.is_some() {
                planner.backend_check(backend, "one");
                planned += 1;
            }
            planner.targets(&[format!("b[backend={}]", name.value)]);
        }
        planner.finish(&mut errors);
        assert!(errors.is_empty(), "{}: {errors:#?}", recipe.id());
    }
    assert!(planned >= 3, "{planned}");
}
