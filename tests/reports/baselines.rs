use crate::*;

#[test]
fn a_missing_or_damaged_baseline_stops_the_run_before_anything_runs() {
    let rig = project("");
    night(&rig, 2).says("there is no baseline `main`").says("--accept");
    rig.json(&["run", "spin", "--accept"], 2).says("baseline");
    for (content, said) in [("<<<<<<< HEAD", "is not a baseline"), (r#"{"format": 9}"#, "upgrade")] {
        rig.write("baselines/main.json", content);
        night(&rig, 2).says(said);
        rig.json(&["run", "nightly", "--accept"], 2);
        rig.json(&["check"], 2).says(said);
        assert_eq!(rig.read("baselines/main.json"), content);
    }
    assert_eq!(invocations(&rig), 0);
}

#[test]
fn a_baseline_is_diffable_and_needs_no_history() {
    let rig = project("");
    accept(&rig);
    let text = rig.read("baselines/main.json");
    has(&text, "\": [10.0, 10.0, 10.0]\n");
    assert!(!text.contains(rig.dir.path().to_str().unwrap()), "{text}");
    std::fs::remove_dir_all(rig.path(".boardrig")).unwrap();
    rig.write("baselines/main.json", format!("\u{feff}{}", text.replace('\n', "\r\n")));
    prints(&rig, "took 12 ms");
    night(&rig, 3);
    accept(&rig);
    night(&rig, 0);
    rig.run(&["baseline", "show", "main"]).exits(0).says("12 ms");
    assert_eq!(rig.json(&["baseline"], 0).json()["baselines"][0]["cells"], 1);
}

#[test]
fn a_failed_night_does_not_take_a_cells_baseline_away() {
    let rig = project("");
    let two = recipes("").replace("invocations: 3", "invocations: 2\nmatrix: {n: [1, 2]}\nenv: {N: '{{ matrix.n }}'}");
    rig.recipes(&two);
    accept(&rig);
    script(&rig, "[ $N = 1 ]; echo took 30 ms");
    rig.json(&["run", "nightly", "--accept"], 1).says("kept the earlier baseline of benchmark/spin[board=local,n=2]");
    let set = rig.json(&["baseline", "set", "main"], 0).json();
    assert_eq!(set["refused"][0]["id"], "benchmark/spin[board=local,n=2]");
    prints(&rig, "took 30 ms");
    let verdicts = night(&rig, 3).tasks().into_iter().map(|task| task["metrics"]["latency_ms"]["verdict"].clone());
    assert_eq!(Vec::from_iter(verdicts), ["unchanged", "regressed"]);
}

#[test]
fn part_of_a_baseline_can_be_run_and_accepted_without_losing_the_rest() {
    let rig = project("");
    let others = "---\nkind: board\nname: a\nlocal: {}\n---\nkind: board\nname: b\nlocal: {}
---\nkind: pipeline\nname: quick\ntargets: ['spin[board=a]']\nbaseline: main
---\nkind: benchmark\nname: aside\nboards: [a]\ninvocations: 1\nrun: 'true'\n";
    rig.recipes(&(recipes("").replace("[local]", "[a, b]") + others));
    rig.json(&["run", "nightly", "aside", "--accept"], 0);
    for part in [&["run", "quick"][..], &["run", "nightly", "--board", "a"]] {
        rig.json(part, 0);
        rig.json(&[part, &["--accept"]].concat(), 0);
        assert_eq!(rig.json(&["baseline"], 0).json()["baselines"][0]["cells"], 2);
    }
    night(&rig, 0);
}

fn value(rig: &Rig) -> String {
    rig.run(&["baseline", "show", "main"]).exits(0).stdout
}

#[test]
fn accepting_says_what_it_replaces() {
    let rig = project("");
    prints(&rig, "took 25 ms at 40 fps");
    accept(&rig);
    prints(&rig, "took 32 ms");
    let accepted = accept(&rig).says("latency_ms 25 ms → 32 ms (+28%)").says("fps 40 fps → not measured");
    assert_eq!(accepted.task(SPIN)["metrics"]["latency_ms"]["change"]["text"], "+28%");
}

#[test]
fn a_regression_enters_the_baseline_only_when_its_run_is_named() {
    let rig = project("");
    accept(&rig);
    night(&rig, 0);
    prints(&rig, "took 13 ms");
    night(&rig, 3);
    rig.json(&["run", "spin"], 0);
    let slow = night(&rig, 3).json()["run"].as_str().unwrap().to_owned();
    let renewed = rig.json(&["baseline", "set", "main", "--last", "5"], 0).json();
    assert_eq!(renewed["refused"].as_array().unwrap().len(), 3, "{renewed}");
    rig.json(&["baseline", "set", "main"], 3).says("it regressed");
    has(&value(&rig), "10 ms");
    rig.run(&["baseline", "set", "main", "--run", &slow]).exits(0).says("10 ms → 13 ms (+30%)");
    night(&rig, 0);
}

#[test]
fn renewing_after_bad_nights_keeps_the_drift_that_was_measured() {
    for (bad_night, exit) in [("echo took 11.2 ms", 3), ("exit 1", 1)] {
        let rig = project("");
        accept(&rig);
        for _ in 0..4 {
            night(&rig, 0);
        }
        rig.json(&["baseline", "set", "main", "--last", "5"], 0);
        let before = rig.read("baselines/main.json");
        script(&rig, bad_night);
        for _ in 0..4 {
            night(&rig, exit);
        }
        rig.json(&["baseline", "set", "main", "--last", "5"], 0);
        assert_eq!(rig.read("baselines/main.json"), before);

        prints(&rig, "took 10.1 ms");
        night(&rig, 0);
        rig.run(&["baseline", "set", "main"]).exits(0).says("from 5 runs");
        prints(&rig, "took 11.2 ms");
        night(&rig, 3);

        prints(&rig, "took 5 ms");
        night(&rig, 0);
        rig.run(&["baseline", "set", "main"]).exits(0).says("from 1 run:").says("10 ms → 5 ms");
    }
}

#[test]
fn renewing_does_not_undo_an_accepted_change() {
    let rig = project("");
    accept(&rig);
    night(&rig, 0);
    night(&rig, 0);
    prints(&rig, "took 15 ms");
    accept(&rig);
    night(&rig, 0);
    rig.run(&["baseline", "set", "main", "--last", "5"]).exits(0).says("before the baseline's last change");
    has(&value(&rig), "15 ms");
}

#[test]
fn one_odd_night_does_not_blind_a_baseline() {
    let rig = project("");
    for time in [10.1, 17.0, 9.9, 10.0, 10.05] {
        prints(&rig, &format!("took {time} ms"));
        rig.json(&["run", "spin"], 0);
    }
    rig.run(&["baseline", "set", "main", "--last", "5"]).exits(0).says("latency_ms is 17 ms against 10.03 ms");
    night(&rig, 0);
    prints(&rig, "took 11.5 ms");
    night(&rig, 3);
}

#[test]
fn a_partial_run_keeps_the_other_cells_and_the_other_boards_of_a_type() {
    let rig = project("");
    let board = |name: &str| format!("---\n{{kind: board, name: {name}, type: sbc, local: {{}}}}\n");
    let farm = recipes("").replace("[local]", "[sbc, local]") + "---\n{kind: board-type, name: sbc}\n";
    rig.recipes(&(farm + &board("a") + &board("b")));
    rig.json(&["run", "nightly", "--accept", "--board", "a,local"], 0);
    rig.json(&["run", "nightly", "--board", "b"], 4).says("another board");
    rig.json(&["baseline", "set", "main"], 0);
    prints(&rig, "took 20 ms");
    for board in ["a", "b", "local"] {
        rig.json(&["run", "nightly", "--board", board], 3);
    }
}

#[test]
fn nothing_that_would_weaken_a_gate_is_taken_unasked() {
    let rig = project("");
    let usual = "yes 'took 10 ms' | head -n 10; echo 100 fps";
    script(&rig, usual);
    accept(&rig);
    let before = rig.read("baselines/main.json");
    for (night, said) in [
        (usual.replace("; echo 100 fps", ""), "fps was not measured"),
        (usual.replace("-n 10", "-n 4"), "samples in an invocation 10 → 4"),
        (usual.replace("-n 10", "-n 8; echo took 90 ms; echo took 90 ms"), "slowest tenth"),
        (usual.replace("10 ms", "0.01 ms"), "implausible"),
        (usual.replace("10 ms", "11.1 ms"), "10 ms → 11.10 ms"),
    ] {
        script(&rig, &night);
        rig.json(&["run", "spin"], 0);
        rig.json(&["baseline", "set", "main"], 3).says(said);
        assert_eq!(rig.read("baselines/main.json"), before);
    }
}

#[test]
fn the_runs_after_a_speed_up_are_the_baseline_even_if_they_are_fewer() {
    let rig = imported([18.0, 18.1, 17.9, 12.0, 12.1].map(|latency| vec![cell("net", "alder", latency)]));
    rig.json(&["baseline", "set", "main", "--last", "5"], 0);
    let compared = rig.json(&["compare", "main", "night-000"], 0).json();
    assert_eq!(compared["cells"][0]["metrics"]["latency_ms"]["verdict"], "regressed");
    rig.run(&["baseline", "set", "two", "--run", "night-002", "--run", "night-003"]).exits(0).says("too noisy");
}
