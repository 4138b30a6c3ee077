//! Runs that follow each other at once, too soon for a changed file to have a stamp. `changes` has those that wait.

use crate::support::Rig;
use std::process::Command;

const RECIPES: &str = "
kind: step
name: first
inputs: {text: ./files/text, folder: ./files/folder, far: ../current/text}
templates: {config: ../templates/config.j2}
run: cat {{ inputs.text }} {{ inputs.folder }}/* {{ inputs.far }} config > {{ out }}/all
---
kind: step
name: second
inputs: {all: 'first:all'}
run: wc -c < {{ inputs.all }} > {{ out }}/size
";

fn does_nothing(rig: &Rig) -> bool {
    rig.json(&["run"], 0).tasks().iter().all(|task| task["status"] == "cached")
}

fn settled() -> Rig {
    let rig = Rig::new(RECIPES);
    for path in ["recipes/files/text", "recipes/files/folder/a", "templates/config.j2", "v1/text"] {
        rig.write(path, "A");
    }
    rig.write("v2/text", "B");
    std::os::unix::fs::symlink("v1", rig.path("current")).unwrap();
    assert!(!does_nothing(&rig) && does_nothing(&rig));
    rig
}

#[test]
fn every_change_to_what_a_run_reads_is_seen() {
    let rig = settled();
    for (change, check) in [
        ("cp -p recipes/files/text old; printf B > recipes/files/text; touch -r old recipes/files/text", "BAAA"),
        ("printf C > recipes/files/folder/b", "BACAA"),
        ("rm recipes/files/folder/a", "BCAA"),
        ("ln -sfn v2 current", "BCBA"),
        ("printf D > templates/config.j2", "BCBD"),
        ("sed -i 's/ config >/ config config >/' recipes/main.yaml", "BCBDD"),
        ("printf 12345 > out/first/all", "BCBDD"),
        ("rm -r out/first", "BCBDD"),
        ("touch out/first/stray", "BCBDD"),
        ("rm -r out/provenance", "BCBDD"),
        ("rm -r .boardrig/store/blobs", "BCBDD"),
        ("echo '{kind: step, name: third, run: \"touch {{ out }}/x\"}' > recipes/new.yaml", "BCBDD"),
    ] {
        assert!(Command::new("sh").args(["-ec", change]).current_dir(rig.root()).status().unwrap().success());
        rig.json(&["run"], 0);
        assert_eq!(rig.read("out/first/all"), check, "{change}");
        assert!(rig.path("out/provenance/step/first.intoto.json").exists() && !rig.path("out/first/stray").exists());
        assert!(does_nothing(&rig), "{change}");
    }
    assert!(rig.path("out/third/x").exists());
    rig.write("boardrig.lock", "{");
    rig.json(&["run"], 2);
}

#[test]
fn each_run_has_an_id_of_its_own_and_only_its_own_targets() {
    let rig = settled();
    let [one, other] = [(); 2].map(|()| rig.json(&["run"], 0));
    assert_ne!(one.json()["run"], other.json()["run"]);
    assert_eq!(one.task("step/second")["outputs"], other.task("step/second")["outputs"]);
    assert_eq!(rig.json(&["run", "first"], 0).tasks().len(), 1);
    for _ in 0..2 {
        assert!(rig.run(&["run"]).exits(0).stdout.ends_with("s: 2 cached\n"));
    }
}
