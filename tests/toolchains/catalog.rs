//! The catalog's own recipes in containers.

use crate::sh;
use crate::support::Rig;

#[test]
fn the_cross_compiled_program_verifies_and_runs_on_armhf_and_one_with_the_time_does_not_verify() {
    let dated = "kind: step\nname: dated\ntoolchain: armhf-gcc\nrun: |\n  echo \"long built = $(date +%s);\" > stamp.c\n  \
                 $CC -c stamp.c -o {{ out }}/stamp.o\n";
    let rig = Rig::new(dated);
    rig.json(&["verify", "armhf-matmul"], 0);
    rig.json(&["run", "armhf-matmul", "--locked", "--offline"], 0);
    let program = sh(&rig.path("out/armhf-matmul"), "file matmul; qemu-arm-static matmul 8 2");
    assert!(program.contains("ARM, EABI5") && program.contains("checksum"), "{program}");
    assert!(rig.json(&["verify", "dated"], 3).field("step/dated", "error").contains("stamp.o"));
}
