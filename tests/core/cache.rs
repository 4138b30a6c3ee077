//! The ways in which a build cache serves a stale or wrong result.

use crate::support::{Rig, wait_for_file};
use crate::{PAUSE, sha256, step};
use std::fs::{self, File};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::time::{Duration, SystemTime};

fn copier() -> Rig {
    Rig::new(&step("copy", "inputs: {src: ./files/src}", "cp -RP {{ inputs.src }} {{ out }}/o"))
}

fn status(rig: &Rig) -> String {
    rig.json(&["run"], 0).status("step/copy")
}

fn set_modified(rig: &Rig, path: &str, time: SystemTime) {
    File::options().write(true).open(rig.path(path)).unwrap().set_modified(time).unwrap();
}

#[test]
fn content_counts_and_timestamps_do_not() {
    let rig = copier();
    let long_ago = SystemTime::UNIX_EPOCH + Duration::from_secs(1000);
    rig.write("recipes/files/src", "AAAA");
    set_modified(&rig, "recipes/files/src", long_ago);
    // Long enough for its digest to be remembered.
    std::thread::sleep(Duration::from_millis(100));
    assert_eq!([status(&rig), status(&rig)], ["built", "cached"]);
    rig.write("recipes/files/src", "BBBB");
    set_modified(&rig, "recipes/files/src", long_ago);
    assert_eq!((status(&rig), rig.read("out/copy/o")), ("built".into(), "BBBB".into()));
    set_modified(&rig, "recipes/files/src", SystemTime::now());
    assert_eq!(status(&rig), "cached");
}

#[test]
fn the_executable_bit_is_part_of_the_key_and_is_restored() {
    let rig = copier();
    let is_executable = || rig.path("out/copy/o").metadata().unwrap().permissions().mode() & 0o100 != 0;
    rig.write("recipes/files/src", "#!/bin/sh\n");
    assert_eq!((status(&rig), is_executable()), ("built".into(), false));
    fs::set_permissions(rig.path("recipes/files/src"), fs::Permissions::from_mode(0o755)).unwrap();
    assert_eq!((status(&rig), is_executable()), ("built".into(), true));
    fs::remove_dir_all(rig.path("out")).unwrap();
    assert_eq!((status(&rig), is_executable()), ("cached".into(), true));
}

#[test]
fn an_input_edited_during_the_build_does_not_poison_the_cache() {
    let rig = Rig::new(&step(
        "copy",
        "inputs: {src: ./files/src}",
        &format!("{PAUSE}\ncp {{{{ inputs.src }}}} {{{{ out }}}}/o"),
    ));
    rig.write("recipes/files/src", "original");
    let running = rig.start(&["run"]);
    wait_for_file(&rig.outside("started"));
    rig.write("recipes/files/src", "modified");
    fs::write(rig.outside("go"), "").unwrap();
    running.wait().exits(0);
    rig.write("recipes/files/src", "original");
    assert_eq!((status(&rig), rig.read("out/copy/o")), ("cached".into(), "original".into()));
    rig.write("recipes/files/src", "modified");
    assert_eq!((status(&rig), rig.read("out/copy/o")), ("built".into(), "modified".into()));
}

#[test]
fn a_script_that_exits_zero_without_its_output_fails_every_time() {
    let rig = Rig::new(&step("crash", "", "echo ran >> @TMP@/count"));
    for _ in 0..2 {
        rig.write("out/crash/o", "from last week");
        assert!(rig.json(&["run"], 1).field("step/crash", "error").contains("output o is missing"));
        assert!(!rig.path("out/crash/o").exists());
    }
    assert_eq!(fs::read_to_string(rig.outside("count")).unwrap(), "ran\nran\n");
}

#[test]
fn each_meaningful_change_reruns_and_says_why() {
    let tools =
        "---\nkind: toolchain\nname: a\nhost: {tools: [cat]}\n---\nkind: toolchain\nname: b\nhost: {tools: [tr]}\n";
    let base = "kind: step\nname: s\ntoolchain: a\nshell: sh\ninputs: {src: ./files/one}\nparams: {p: 1}\nenv: {E: 1}\n\
                parse: {fail_on: [boom]}\nrun: echo {{ params.p }} > {{ out }}/o; touch {{ out }}/extra\noutputs: [o]\n";
    let rig = Rig::new(&format!("{base}{tools}"));
    rig.write("recipes/files/one", "1");
    rig.write("recipes/files/two", "2");
    rig.json(&["run"], 0);
    for (from, to, reason) in [
        ("echo", "echo x", "script changed"),
        ("{p: 1}", "{p: 2}", "param p changed"),
        ("{E: 1}", "{E: 2}", "env E changed"),
        ("{E: 1}", "{E: 1, F: 1}", "env F added"),
        ("files/one", "files/two", "input src changed"),
        ("[o]", "[o, extra]", "outputs changed"),
        ("toolchain: a", "toolchain: b", "toolchain changed"),
        ("shell: sh", "shell: bash", "shell changed"),
        ("[boom]", "[bang]", "parser changed"),
    ] {
        rig.recipes(&format!("{}{tools}", base.replace(from, to)));
        let said = rig.json(&["run"], 0).field("step/s", "reason");
        assert!(said.contains(reason), "{from} to {to}: {said}");
        rig.recipes(&format!("{base}{tools}"));
        assert_eq!(rig.json(&["run"], 0).status("step/s"), "cached");
    }
    let reversed: String = base.lines().rev().map(|line| format!("# a comment\n{line}\n")).collect();
    rig.recipes(&format!("description: new\ntimeout: 1h\n{reversed}{tools}"));
    assert_eq!(rig.json(&["run"], 0).status("step/s"), "cached");
}

#[test]
fn changes_behind_a_link_are_seen() {
    let rig = copier();
    let point_at = |target: &str| {
        let _ = fs::remove_file(rig.path("recipes/files/src"));
        symlink(target, rig.path("recipes/files/src")).unwrap();
    };
    rig.write("recipes/files/v1", "one");
    rig.write("recipes/files/v2", "two");
    point_at("v1");
    assert_eq!(status(&rig), "built");
    rig.write("recipes/files/v1", "uno");
    assert_eq!((status(&rig), rig.read("out/copy/o")), ("built".into(), "uno".into()));
    point_at("v2");
    assert_eq!((status(&rig), rig.read("out/copy/o")), ("built".into(), "two".into()));
    point_at("gone");
    rig.run(&["run"]).exits(2).says("./files/src").says("gone");
}

#[test]
fn a_file_behind_a_link_that_stays_builds_again() {
    let linker =
        step("linker", "", "ln -s @TMP@/host-file {{ out }}/link; touch {{ out }}/o").replace("outputs: [o]\n", "");
    let rig = Rig::new(&(linker + &step("copy", "inputs: {src: linker}", "cp {{ inputs.src }}/link {{ out }}/o")));
    fs::write(rig.outside("host-file"), "one").unwrap();
    assert_eq!(status(&rig), "built");
    assert_eq!(status(&rig), "cached");
    fs::write(rig.outside("host-file"), "two").unwrap();
    assert_eq!(rig.json(&["run", "copy"], 0).field("step/copy", "reason"), "file behind src/link changed");
    assert_eq!(rig.read("out/copy/o"), "two");
}

#[test]
fn an_upgraded_program_builds_again_however_the_script_comes_to_it() {
    let own = "---\nkind: toolchain\nname: own\nhost: {tools: [cat]}\npath: [../../sdk]\n";
    let steps = [
        step("direct", "", "npucc > {{ out }}/o"),
        step("variable", "env: {CC: npucc}", "timeout 60 $CC > {{ out }}/o"),
        step("absolute", "", "@TMP@/bin/npucc > {{ out }}/o"),
        step("wrapped", "", "wrapper > {{ out }}/o"),
        step("input", "inputs: {s: ./files/build.sh}", "sh {{ inputs.s }} > {{ out }}/o"),
        step("unlisted", "toolchain: own", "sdkcc > {{ out }}/o"),
    ];
    let mut rig = Rig::new(&(steps.concat() + own + &step("other", "", "touch {{ out }}/o")));
    rig.set_env("PATH", format!("{}:/usr/bin:/bin", rig.outside("bin").display()));
    rig.write("recipes/files/build.sh", "npucc");
    rig.sh("cd ..; mkdir bin sdk; printf '#!/bin/sh\\nexec npucc' > bin/wrapper; ln -s ../bin/npucc sdk/sdkcc");
    for version in ["1", "2"] {
        rig.sh(&format!("printf '#!/bin/sh\\necho {version}' > ../bin/npucc; chmod +x ../bin/*"));
        assert_eq!(rig.json(&["plan"], 0).field("step/unlisted", "action"), "build");
        let run = rig.json(&["run"], 0);
        assert_eq!(rig.sh("cat out/*/o"), [version; 6].join("\n"));
        assert_eq!(run.status("step/other") == "cached", version == "2");
        assert_eq!(
            (&run.task("step/direct")["flags"][0], &run.task("step/unlisted")["flags"][0]),
            (&"unpinned".into(), &().into())
        );
        assert!(rig.json(&["plan"], 0).tasks().iter().all(|task| task["action"] == "cached"));
    }
}

#[test]
fn an_unchanged_output_stops_a_rebuild_from_spreading() {
    let count = step("count", "inputs: {src: ./files/src}", "wc -c < {{ inputs.src }} > {{ out }}/o");
    let rig = Rig::new(&(count + &step("after", "inputs: {n: 'count:o'}", "cp {{ inputs.n }} {{ out }}/o")));
    rig.write("recipes/files/src", "AAAA");
    rig.json(&["run"], 0);
    rig.write("recipes/files/src", "BBBB");
    let second = rig.json(&["run"], 0);
    assert_eq!([second.status("step/count"), second.status("step/after")], ["built", "cached"]);
}

#[test]
fn edited_outputs_are_restored_and_damaged_blobs_rebuilt() {
    let rig = copier();
    rig.write("recipes/files/src", "sound");
    status(&rig);
    rig.write("out/copy/o", "scrap");
    assert_eq!((status(&rig), rig.read("out/copy/o")), ("cached".into(), "sound".into()));
    let blob = rig.path(&format!(".boardrig/store/blobs/{}", sha256("sound")));
    fs::set_permissions(&blob, fs::Permissions::from_mode(0o644)).unwrap();
    fs::write(&blob, "scrap").unwrap();
    assert!(rig.json(&["run"], 0).field("step/copy", "reason").contains("damaged"));
    assert_eq!(fs::read_to_string(blob).unwrap(), "sound");
}

#[test]
fn the_cache_moves_with_the_project() {
    let rig = copier();
    rig.write("recipes/files/src", "x");
    status(&rig);
    fs::rename(rig.root(), rig.outside("moved away")).unwrap();
    fs::create_dir(rig.root()).unwrap();
    assert_eq!(rig.json(&["-C", "../moved away", "run"], 0).status("step/copy"), "cached");
}

#[test]
fn cache_false_always_runs() {
    let rig = Rig::new(&step("copy", "cache: false", "echo ran >> @TMP@/count; cp @TMP@/count {{ out }}/o"));
    assert_eq!([status(&rig), status(&rig)], ["built", "built"]);
    assert_eq!(rig.read("out/copy/o"), "ran\nran\n");
}
