//! The catalog's own recipes in containers.

use crate::fixtures::Image;
use crate::sh;
use crate::support::{Rig, need_engine};

#[test]
#[ignore = "slow"]
fn the_cross_compiled_program_verifies_and_runs_on_armhf_and_one_with_the_time_does_not_verify() {
    need_engine();
    let dated = "kind: step\nname: dated\ntoolchain: armhf-gcc\nrun: |\n  echo \"long built = $(date +%s);\" > stamp.c\n  \
                 $CC -c stamp.c -o {{ out }}/stamp.o\n";
    let rig = Rig::new(dated);
    rig.json(&["verify", "armhf-matmul"], 0);
    rig.json(&["run", "armhf-matmul", "--locked", "--offline"], 0);
    let program = sh(&rig.path("out/armhf-matmul"), "file matmul; qemu-arm-static matmul 8 2");
    assert!(program.contains("ARM, EABI5") && program.contains("checksum"), "{program}");
    assert!(rig.json(&["verify", "dated"], 3).field("step/dated", "error").contains("stamp.o"));
}

#[test]
#[ignore = "slow"]
fn the_quickstart_converts_in_containers() {
    let image = Image::python();
    let moved = |name| format!("kind: toolchain\nname: {name}\nextends: {name}\n{}\n", image.toolchain(""));
    let rig = Rig::new(&["onnxruntime", "ncnn"].map(moved).join("---\n"));
    // The pipeline requires each conversion to agree with its float model. Timings may be invalid on a busy machine.
    let outcome = rig.run(&["run", "quickstart", "--json"]);
    let tasks = outcome.tasks();
    let cells: Vec<_> = tasks.iter().filter(|task| task["id"].as_str().unwrap().starts_with("benchmark/")).collect();
    assert!(cells.len() == 8 && matches!(outcome.code, Some(0 | 4)), "{outcome:?}");
    assert!(cells.iter().all(|cell| cell["metrics"]["output_cosine"]["value"].as_f64() >= Some(0.99)), "{outcome:?}");
    let statements = sh(&rig.path("out/provenance"), &format!("grep -rl 'image {}' .", image.name));
    assert!(statements.lines().filter(|name| name.contains("precision=int8")).count() >= 4, "{statements}");
}
