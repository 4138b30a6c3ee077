//! A result holds only while the programs that its script runs are the same, or says that this is not known.

use crate::step;
use crate::support::Rig;

/// A step in a pinned toolchain. `on/` is on its PATH, and `off/` is not.
fn rig(script: &str, input: &str, content: &[u8]) -> Rig {
    let keys = format!("toolchain: tools\ninputs: {{s: ./files/{input}}}\nenv: {{PREFIX: x-, KIT: @TMP@/off}}");
    let toolchain = "kind: toolchain\nname: tools\nhost: {tools: [make]}\n";
    let mut rig = Rig::new(&(toolchain.to_owned() + &step("s", &keys, &format!("{script} > {{{{ out }}}}/o"))));
    rig.write(&format!("recipes/files/{input}"), content);
    rig.set_env("PATH", format!("{}:/usr/bin:/bin", rig.outside("on").display()));
    rig
}

/// Installs that version of each program, and returns what the step then gives and whether it is unpinned.
fn run_with(rig: &Rig, version: u32) -> (String, bool) {
    rig.sh(&format!("cd ..; mkdir -p on off; echo 'echo {version}' | tee on/x-cc > off/pack; chmod +x on/* off/*"));
    let task = rig.json(&["run", "s"], 0).task("step/s");
    (rig.read("out/s/o").trim().to_owned(), task["flags"].to_string().contains("unpinned"))
}

#[test]
fn a_program_is_found_however_it_is_named() {
    let cases: [(&str, &str, &[u8]); 9] = [
        ("sh {{ inputs.s }}", "compile", b"#!/bin/sh\nx-cc"),
        ("sh {{ inputs.s }}", "old.sh", b"x-cc # \xfc"),
        ("make -sf {{ inputs.s }}", "makefile", b"CC = $(PREFIX)cc\nall:\n\t$(CC);\n"),
        ("make -f {{ inputs.s }}", "GNUmakefile", b"all:\n\t@x-cc;\n"),
        ("${PREFIX}cc", "none", b""),
        ("\"$KIT\"/pack", "none", b""),
        ("tool=${OTHER:-$KIT}/pack; timeout 9 \"$tool\"", "none", b""),
        ("export PATH=\"$KIT:$PATH\"; pack", "none", b""),
        ("PATH=$PATH:$KIT sh {{ inputs.s }}", "run.sh", b"pack"),
    ];
    for (script, input, content) in cases {
        let rig = rig(script, input, content);
        assert_eq!([run_with(&rig, 1), run_with(&rig, 2)], [("1".into(), false), ("2".into(), false)], "{script}");
    }
}

#[test]
fn a_program_that_the_toolchain_names_in_a_variable_is_found() {
    let toolchain = "kind: toolchain\nname: tools\nhost: {tools: [make]}\nenv: {PACK: @TMP@/off/pack}\n";
    for script in ["$PACK", "sh -c '$PACK'"] {
        let rig =
            Rig::new(&(toolchain.to_owned() + &step("s", "toolchain: tools", &format!("{script} > {{{{ out }}}}/o"))));
        assert_eq!([run_with(&rig, 1), run_with(&rig, 2)], [("1".into(), false), ("2".into(), false)], "{script}");
        assert_eq!(rig.json(&["plan", "s"], 0).field("step/s", "action"), "cached");
    }
}

#[test]
fn a_program_is_found_whatever_its_folder_is_called() {
    let folder = "@TMP@/o'neil's sdk (v=1,2)";
    let scripts = [
        r#""$CC""#.to_owned(),
        r#""$SDK/my bin/cc""#.to_owned(),
        r#"bin="$SDK/my bin"; "$bin"/cc"#.to_owned(),
        r#"PATH="$SDK/my bin:$PATH"; cc"#.to_owned(),
        r#"cd "$SDK"; cd my\ bin; ./cc"#.to_owned(),
        r"{{ params.sdk }}/my\ bin/cc".to_owned(),
        format!(r#""{folder}/my bin/cc""#),
        format!(r#"tool="{folder}/my bin"; "$tool/cc""#),
    ];
    let toolchain = "kind: toolchain\nname: tools\nhost: {tools: [make]}\n";
    let keys = format!(
        r#"toolchain: tools
params: {{sdk: "{folder}"}}
env: {{SDK: "{folder}"}}"#
    );
    for script in scripts {
        let env = if script.contains("$CC") { format!("env: {{CC: \"{folder}/my bin/cc\"}}\n") } else { String::new() };
        let rig = Rig::new(&(toolchain.to_owned() + &env + &step("s", &keys, &format!("{script} > {{{{ out }}}}/o"))));
        for version in ["1", "2"] {
            rig.sh(&format!(
                r#"cd ..; bin="o'neil's sdk (v=1,2)/my bin"; mkdir -p "$bin"
                echo 'echo {version}' > "$bin/cc"; chmod +x "$bin/cc""#
            ));
            let task = rig.json(&["run", "s"], 0).task("step/s");
            assert_eq!(rig.read("out/s/o").trim(), version, "{script}");
            assert!(!task["flags"].to_string().contains("unpinned"), "{script}");
        }
    }
}

#[test]
fn a_command_whose_name_cannot_be_known_is_unpinned() {
    for script in [
        "$(echo x)-cc",
        "for p in x; do $p-cc; done",
        "PATH=$(echo $KIT):$PATH; pack",
        "sh {{ inputs.s }}",
        "true;. /dev/null; x-cc",
        "`echo x`-cc",
        "cd $(echo $KIT); ./pack",
        "cd $(echo $KIT)/..; cd off; ./pack",
        "cd $KIT; . ./pack",
        "cd @TMP@/of?; ./pack",
        "@TMP@/of*/pack",
        "@TMP@/of[a-z]/pack",
    ] {
        assert_eq!(run_with(&rig(script, "run.sh", b"p=`echo x`; $p-cc"), 1), ("1".into(), true), "{script}");
    }
}

#[test]
fn a_computed_folder_or_a_pattern_that_names_no_program_of_this_machine_stays_pinned() {
    for script in [
        "mkdir d; cd $(echo d); x-cc",
        "mkdir d; cd $(echo d); $KIT/pack",
        "mkdir d-1; cp {{ inputs.s }} d-1; cd d-*; . ./run.sh",
        "ls $KIT/* > list; x-cc",
    ] {
        let rig = rig(script, "run.sh", b"x-cc");
        for version in [1, 2] {
            assert_eq!(run_with(&rig, version), (version.to_string(), false), "{script}");
        }
    }
}
