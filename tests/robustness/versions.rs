//! `format-1/` is a project as boardrig 0.1.0 wrote it, and `d00e1e8/` one that the release of that commit wrote, both
//! with made-up figures. Every later version must open them, so they are never changed: a new release gets a folder of
//! its own.

use crate::support::Rig;
use crate::{format_1, stored_project};
use serde_json::{Value, json};

/// Expects all that `old` has. A later version may add keys.
#[track_caller]
fn assert_keeps(new: &Value, old: &Value) {
    match (new, old) {
        (_, Value::Object(keys)) => keys.iter().for_each(|(key, old)| assert_keeps(&new[key], old)),
        (Value::Array(new), Value::Array(old)) if new.len() == old.len() => {
            new.iter().zip(old).for_each(|(new, old)| assert_keeps(new, old))
        }
        _ => assert_eq!(new, old),
    }
}

fn document(rig: &Rig, file: &str) -> Value {
    serde_json::from_str(&rig.read(file)).unwrap()
}

#[test]
fn the_database_and_the_export_hold_the_same_three_runs() {
    let rig = format_1();
    let runs = document(&rig, "history.json")["runs"].take();
    assert_eq!(runs.as_array().unwrap().len(), 3);
    for from_export in [false, true] {
        if from_export {
            std::fs::remove_dir_all(rig.path(".boardrig")).unwrap();
            rig.json(&["results", "import", "history.json"], 0);
        }
        assert_keeps(&rig.json(&["results"], 0).json()["runs"], &runs);
        rig.run(&["results"]).exits(0).says("2 of 2");
        rig.json(&["report"], 0);
        let html = rig.read("out/reports/latest/report.html");
        assert!(html.contains("runtime 1.24.5 → 1.25.0") && html.contains("over 2 runs"));
    }
}

#[test]
fn the_baseline_still_judges() {
    let rig = format_1();
    let shown = rig.json(&["baseline", "show", "main"], 0).json();
    assert_keeps(&shown["cells"], &document(&rig, "baselines/main.json")["cells"]);
    let id = "benchmark/spin[board=lab-sbc,ms=10]";
    assert_eq!(rig.json(&["run"], 0).task(id)["metrics"]["latency_ms"]["verdict"], "unchanged");
    rig.recipes(&rig.read("recipes/main.yaml").replace("{{ matrix.ms }}.5", "31"));
    assert_eq!(rig.json(&["run"], 3).task(id)["metrics"]["latency_ms"]["change"]["from"], 10.25);
}

#[test]
fn the_lock_still_pins() {
    let rig = format_1();
    let lock = rig.read("boardrig.lock");
    rig.write("recipes/files/weights.bin", "other weights\n");
    rig.json(&["run", "--locked", "convert"], 1).says("1b465fa6b6bcbc06");
    rig.write("recipes/files/weights.bin", "weights\n");
    assert_eq!(rig.json(&["run", "--locked", "convert"], 0).json()["lock_changes"], json!([]));
    assert_eq!(rig.read("boardrig.lock"), lock);
}

#[test]
fn all_that_the_last_release_stored_opens_whole_and_can_be_renewed() {
    let rig = stored_project("d00e1e8");
    let runs = document(&rig, "history.json")["runs"].take();
    assert_eq!(runs.as_array().unwrap().len(), 4);
    assert_keeps(&rig.json(&["results"], 0).json()["runs"], &runs);
    rig.json(&["report"], 0);
    assert!(rig.read("out/reports/latest/report.md").contains("Failed: 2 results regressed"));
    std::fs::remove_dir_all(rig.path(".boardrig")).unwrap();
    rig.json(&["results", "import", "history.json"], 0);
    assert_keeps(&rig.json(&["results"], 0).json()["runs"], &runs);
    assert_keeps(
        &rig.json(&["baseline", "show", "main"], 0).json()["cells"],
        &document(&rig, "baselines/main.json")["cells"],
    );

    let (lock, recipes) = (rig.read("boardrig.lock"), rig.read("recipes/main.yaml"));
    rig.json(&["run", "--locked"], 0);
    assert_eq!(rig.read("boardrig.lock"), lock);
    rig.run(&["baseline", "set", "main", "--last", "5"]).exits(0).says("it regressed");
    assert_eq!(document(&rig, "baselines/main.json")["format"], 2);
    rig.recipes(&recipes.replace("{{ matrix.ms }}", "{{ matrix.ms + 4 }}"));
    rig.json(&["run", "--locked"], 3);
}

#[test]
fn a_database_of_format_1_becomes_format_2_and_keeps_its_runs_beside_new_ones() {
    let rig = format_1();
    let database = rusqlite::Connection::open(rig.path(".boardrig/results.db")).unwrap();
    let format = || database.pragma_query_value(None, "user_version", |row| row.get::<_, u32>(0)).unwrap();
    assert_eq!(format(), 1);
    rig.recipes(&rig.read("recipes/main.yaml").replace("{{ matrix.ms }}.5", "31"));
    rig.json(&["run"], 3);
    assert_eq!(format(), 2);

    let mut runs = rig.json(&["results"], 0).json()["runs"].take();
    let new = runs.as_array_mut().unwrap().pop().unwrap();
    assert_keeps(&runs, &document(&rig, "history.json")["runs"]);
    let query = "SELECT document FROM measurements WHERE run = ?1 ORDER BY id";
    let stored: String = database.query_row(query, [new["run"]["id"].as_str()], |row| row.get(0)).unwrap();
    assert!(stored.contains(r#"{"regressed":{"metric":"latency_ms","value":20.5,"#), "{stored}");
    assert!(!stored.contains("failed_gates"), "{stored}");
    let sentence = new["measurements"][0]["failed_gates"][0].as_str().unwrap();
    assert!(sentence.starts_with("regressed: latency_ms +100% (10.25 ms → 20.50 ms, gate 5%): "), "{sentence}");
}

#[test]
fn each_sentence_of_format_1_keeps_its_meaning() {
    let change = json!({"from": 10.0, "text": "+20%", "gate": "5%", "reason": "noisy"});
    let latency = json!({"value": 12.0, "unit": "ms", "verdict": "inconclusive", "change": change});
    let own_verdict = "inconclusive: latency_ms +20% (10 ms → 12 ms, gate 5%): noisy; sdk 1 → 2";
    let cell = json!({
        "id": "benchmark/spin", "benchmark": "spin", "status": "measured", "metrics": {"latency_ms": latency},
        "unmet": ["too big"], "failed_gates": [own_verdict, "a gate"], "unjudged": ["no telling"],
        "causes": ["sdk 1 → 2"], "notes": ["a remark"], "attempts": 3, "first_attempt": {"latency_ms": 13.0},
    });
    let runs = json!([{"run": {"id": "old", "exit": 3}, "measurements": [cell]}]);
    let mut export = json!({"format": 1, "runs": runs}).to_string();
    // The second time, what is imported is this version's export of the first.
    for _ in 0..2 {
        let rig = Rig::new("");
        rig.write("history.json", &export);
        rig.json(&["results", "import", "history.json"], 0);
        let exported = rig.json(&["results"], 0).json();
        assert_keeps(&exported["runs"], &runs);
        assert_eq!(exported["runs"][0]["measurements"][0]["metrics"]["latency_ms"]["role"], "latency");
        rig.json(&["report"], 0);
        let report = rig.read("out/reports/latest/report.md");
        assert!(report.contains("Failed: 2 checks not met, 2 results inconclusive"), "{report}");
        let expected = [
            "- **unmet** spin — too big",
            "- **inconclusive** spin — latency_ms +20% (10 ms → 12 ms, gate 5%): noisy; sdk 1 → 2",
            "- **gate** spin — a gate",
            "- **inconclusive** spin — no telling",
            "- **note** spin — a remark",
        ];
        assert_eq!(Vec::from_iter(report.lines().filter(|line| line.starts_with("- "))), expected);
        export = exported.to_string();
    }
}

#[test]
fn a_newer_format_is_refused_and_left_as_it_is() {
    let newer = json!({"format": 99, "runs": {"in": "another shape"}, "cells": 7, "pins": []}).to_string();
    for (file, commands) in [
        ("boardrig.yaml", &["check", "run"][..]),
        ("boardrig.lock", &["check", "run", "lock --update", "gc --downloads"]),
        ("baselines/main.json", &["check", "run", "run --accept", "baseline set main", "compare main", "gc"]),
        ("history.json", &["results import history.json"]),
        (".boardrig/results.db", &["results", "run", "report", "results import history.json"]),
    ] {
        let rig = format_1();
        if file.ends_with(".db") {
            rusqlite::Connection::open(rig.path(file)).unwrap().pragma_update(None, "user_version", 99).unwrap();
        } else {
            rig.write(file, &newer);
        }
        let before = std::fs::read(rig.path(file)).unwrap();
        for command in commands {
            rig.run(&Vec::from_iter(command.split(' '))).exits(2).says(file).says("upgrade");
            assert!(std::fs::read(rig.path(file)).unwrap() == before, "`{command}` changed {file}");
        }
    }
}
