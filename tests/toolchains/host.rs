use crate::{STEP, recipes, result, rig, run, sh};

#[test]
fn a_named_program_is_keyed_by_its_content_and_not_its_place() {
    let mut rig = rig("host: {tools: [convert-it]}", "convert-it", "");
    run(&rig, 1).says("needs the program convert-it");
    sh(&rig.outside("a"), "printf '#!/bin/sh\\necho one' > convert-it; chmod +x convert-it; cp -r . ../b");
    rig.set_env("PATH", format!("{}:/usr/bin:/bin", rig.outside("a").display()));
    assert_eq!(result(&rig), "one");
    rig.set_env("PATH", format!("{}:/usr/bin:/bin", rig.outside("b").display()));
    assert_eq!(run(&rig, 0).status(STEP), "cached");
    sh(&rig.outside("b"), "cp -p convert-it old; sed s/one/two/ old > convert-it; touch -r old convert-it");
    assert!(run(&rig, 0).field(STEP, "reason").contains("toolchain changed"));
    assert_eq!(result(&rig), "two");
}

#[test]
fn a_toolchains_folders_and_variables_apply_and_are_keyed() {
    let toolchain = "host: {tools: [tool]}\npath: [./files]\nenv: {MODE: one}";
    let rig = rig(toolchain, "tool", "");
    sh(&rig.path("recipes/files"), "printf '#!/bin/sh\\necho $MODE' > tool; chmod +x tool");
    assert_eq!(result(&rig), "one");
    rig.recipes(&recipes(&toolchain.replace("one", "two"), "tool", ""));
    assert_eq!(result(&rig), "two");
}
