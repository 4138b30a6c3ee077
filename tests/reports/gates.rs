use crate::support::{Rig, wait_for_file};
use crate::*;

fn verdict(outcome: &Outcome, metric: &str) -> Value {
    outcome.task(SPIN)["metrics"][metric]["verdict"].clone()
}

/// Twenty cells over five nights make a hundred comparisons.
#[test]
#[ignore = "slow"]
fn noise_between_runs_raises_no_alarm_and_a_slowdown_fails_is_stored_and_leaves_the_baseline_alone() {
    let cells = Vec::from_iter(0..20);
    let rig = Rig::new(&format!(
        "kind: benchmark\nname: spin\nboards: [local]\ninvocations: 2\nmatrix: {{n: {cells:?}}}
run: cat @TMP@/level-{{{{ matrix.n }}}}
parse: {{metrics: {{latency_ms: {{regex: '(.+)'}}}}}}
---\nkind: pipeline\nname: nightly\ntargets: [spin]\nbaseline: main\n"
    ));
    let mut random = fastrand::Rng::with_seed(3);
    let mut drift = |slowed: f64| {
        for n in &cells {
            let normal = (0..12).map(|_| random.f64()).sum::<f64>() - 6.0;
            let level = 10.0 * (1.0 + 0.03 * normal) * if *n == 7 { slowed } else { 1.0 };
            std::fs::write(rig.outside(&format!("level-{n}")), level.to_string()).unwrap();
        }
    };
    for _ in 0..5 {
        drift(1.0);
        rig.json(&["run", "spin"], 0);
    }
    rig.json(&["baseline", "set", "main", "--last", "5"], 0);
    let baseline = rig.read("baselines/main.json");
    let mut beyond_the_gate = 0;
    for _ in 0..5 {
        drift(1.0);
        for task in night(&rig, 0).tasks() {
            let latency = &task["metrics"]["latency_ms"];
            let baseline = latency["change"]["from"].as_f64().unwrap();
            beyond_the_gate += usize::from(latency["value"].as_f64().unwrap() > baseline * 1.05);
        }
    }
    assert!(beyond_the_gate > 2, "a fixed threshold would not have cried wolf either");
    drift(1.2);
    let slow = night(&rig, 3);
    let failed = slow.tasks().into_iter().filter(|task| task["metrics"]["latency_ms"]["verdict"] == "regressed");
    assert_eq!(Vec::from_iter(failed.map(|task| task["id"].clone())), ["benchmark/spin[board=local,n=7]"]);
    has(&rig.run(&["results", "latest", "--format", "csv"]).stdout, ",regressed,");
    assert_eq!(rig.read("baselines/main.json"), baseline);
}

#[test]
fn a_loss_of_throughput_regresses_and_a_gain_does_not() {
    let rig = project("gates: {fps: {regression: 5%}}");
    prints(&rig, "100 fps");
    assert_eq!(verdict(&accept(&rig), "fps"), "new");
    prints(&rig, "50 fps");
    let lost = night(&rig, 3).says("fps -50% (100 fps → 50 fps, gate 5%)");
    assert_eq!(
        (verdict(&lost, "fps"), lost.status(SPIN).as_str(), invocations(&rig)),
        (json!("regressed"), "measured", 6)
    );
    has(&report(&rig, "junit.xml"), "<failure type=\"regressed\"");
    has(&report(&rig, "html"), "Failed: 1 result regressed<");
    rig.run(&["run", "nightly"]).exits(3).says("regressed (-50%)");
    for (printed, expected) in [("200 fps", "improved"), ("95 fps", "unchanged")] {
        prints(&rig, printed);
        assert_eq!((verdict(&night(&rig, 0), "fps"), invocations(&rig)), (json!(expected), 3));
    }
}

#[test]
fn a_change_of_unit_is_converted() {
    let rig = project("");
    let timed_in = |unit: &str| {
        let rule = format!("time: {{regex: 'took (\\S+)', unit: {unit}}}");
        rig.recipes(&recipes("").replace("latency_ms: {regex: 'took (\\S+) ms', optional: true}", &rule));
    };
    timed_in("ms");
    prints(&rig, "took 1");
    accept(&rig);
    timed_in("us");
    prints(&rig, "took 900");
    let time = &night(&rig, 0).task(SPIN)["metrics"]["time"];
    assert_eq!((&time["verdict"], &time["change"]["from"]), (&json!("improved"), &json!(1000.0)));
}

#[test]
fn a_metric_or_cell_that_vanishes_and_a_gate_on_nothing_all_fail() {
    let rig = project("");
    prints(&rig, "took 10 ms at 100 fps");
    accept(&rig);
    prints(&rig, "took 10 ms");
    night(&rig, 3).says("fps is in baseline `main`, and was not measured");
    prints(&rig, "took 10 ms at 100 fps");
    rig.recipes(&recipes("gates: {power_w: {regression: 5%}}"));
    night(&rig, 3).says("the gate on power_w matches no metric");
    rig.recipes(&recipes("").replace("invocations: 3", "invocations: 3\nmatrix: {n: [1]}"));
    let gone = night(&rig, 3).says("benchmark/spin[board=local] is in baseline `main`, and vanished");
    assert_eq!(gone.task("benchmark/spin[board=local,n=1]")["metrics"]["fps"]["verdict"], "new");
    has(&report(&rig, "junit.xml"), "failures=\"1\"");
    rig.recipes(&format!("{}---\nkind: step\nname: idle\nrun: 'true'\n", recipes("").replace("[spin]", "[idle]")));
    night(&rig, 3).says("vanished");
}

#[test]
fn a_suspect_that_a_second_attempt_clears_passes() {
    let rig = project("");
    accept(&rig);
    script(&rig, "if [ $n -le 3 ]; then echo took 20 ms; else echo took 10 ms; fi");
    assert_eq!((verdict(&night(&rig, 0), "latency_ms"), invocations(&rig)), (json!("unchanged"), 6));
    has(&report(&rig, "html"), "the first attempt gave latency_ms 20 ms");
}

#[test]
fn a_suspect_is_kept_when_its_second_attempt_is_interrupted_and_judged_on_resuming() {
    let rig = project("");
    accept(&rig);
    let waiting = rig.outside("waiting");
    script(&rig, &format!("if [ $n -eq 4 ]; then touch {}; sleep 600; fi; echo took 20 ms", waiting.display()));
    let running = rig.start(&["run", "nightly", "--json"]);
    wait_for_file(&waiting);
    running.signal("INT");
    assert_eq!(verdict(&running.wait().exits(130), "latency_ms"), "inconclusive");
    has(&report(&rig, "csv"), ",latency_ms,20,");
    assert_eq!(verdict(&rig.json(&["run", "nightly", "--resume"], 3), "latency_ms"), "regressed");
}

#[test]
fn a_gate_can_be_absolute_and_differ_by_cell() {
    let gates = "gates: {latency_ms: {regression: 1ms, cells: {'spin[n=2]': 50%, 'spin[n=3]': off}}}";
    let rig = project("");
    rig.recipes(&recipes(gates).replace("invocations: 3", "invocations: 2\nmatrix: {n: [1, 2, 3]}"));
    accept(&rig);
    prints(&rig, "took 12 ms");
    let verdicts = night(&rig, 3).tasks().into_iter().map(|task| task["metrics"]["latency_ms"]["verdict"].clone());
    assert_eq!(Vec::from_iter(verdicts), [json!("regressed"), json!("unchanged"), Value::Null]);
}

#[test]
fn an_implausible_speed_up_is_invalid_rather_than_celebrated() {
    let rig = project("");
    prints(&rig, "took 450 ms");
    accept(&rig);
    prints(&rig, "took 0.001 ms");
    let outcome = night(&rig, 4);
    assert_eq!((outcome.status(SPIN).as_str(), &outcome.task(SPIN)["flags"]), ("invalid", &json!(["implausible"])));
    assert!(verdict(&outcome, "latency_ms").is_null());
    rig.run(&["baseline", "set", "main"]).exits(4).says("implausible");
    has(&report(&rig, "junit.xml"), "<error type=\"invalid\"");
}

#[test]
fn a_regression_names_what_changed() {
    let rig = project("");
    let with_board = recipes("").replace("boards: [local]", "boards: [sbc]\ninputs: {model: ./files/model.bin}");
    rig.recipes(&format!(
        "{with_board}---\nkind: board-type\nname: sbc\nprobes: {{driver: cat @TMP@/driver}}
---\nkind: board\nname: sbc-01\ntype: sbc\nlocal: {{}}\n"
    ));
    let set_up = |driver: &str, model: &str| {
        std::fs::write(rig.outside("driver"), driver).unwrap();
        rig.write("recipes/files/model.bin", model);
    };
    set_up("1.2.8", "old");
    accept(&rig);
    set_up("1.2.9", "new");
    prints(&rig, "took 14.1 ms");
    let error = night(&rig, 3).field("benchmark/spin[board=sbc]", "error");
    for said in [&error, &report(&rig, "html"), &rig.run(&["compare", "main", "latest"]).exits(0).stdout] {
        for part in ["+41%", "driver 1.2.8 → 1.2.9", "input model sha256:"] {
            has(said, part);
        }
    }
}

#[test]
fn the_baselines_board_is_preferred_and_another_board_gives_no_verdict() {
    let board = |name: &str| format!("---\nkind: board\nname: {name}\ntype: sbc\nlocal: {{}}\n");
    let common = format!("{}---\nkind: board-type\nname: sbc\n", recipes("").replace("[local]", "[sbc]"));
    let rig = project("");
    rig.recipes(&(common.clone() + &board("c")));
    accept(&rig);
    rig.recipes(&(common.clone() + &board("a") + &board("b") + &board("c")));
    assert_eq!(night(&rig, 0).tasks()[0]["board"], "c");
    rig.recipes(&(common + &board("a")));
    prints(&rig, "took 20 ms");
    let task = &night(&rig, 4).says("another board").says("--accept").tasks()[0];
    assert_eq!(
        (&task["metrics"]["latency_ms"]["verdict"], &task["causes"][0]),
        (&json!("inconclusive"), &json!("board c → a"))
    );
}

#[test]
fn a_tools_extremes_are_gated_only_when_named() {
    let rig = project("");
    let with_parser = |gates: &str| {
        let text = recipes(gates);
        let (start, end) = (text.find("parse:").unwrap(), text.find("---").unwrap());
        rig.recipes(&format!("{}parse: ax-run-model\n{}", &text[..start], &text[end..]));
    };
    with_parser("");
    prints(&rig, "min = 9 ms max = 11 ms avg = 10 ms");
    accept(&rig);
    prints(&rig, "min = 9 ms max = 30 ms avg = 10 ms");
    assert_eq!(verdict(&night(&rig, 0), "latency_ms"), "unchanged");
    with_parser("gates: {max_ms: {regression: 5%}}");
    assert_eq!(verdict(&night(&rig, 3), "max_ms"), "regressed");
}

#[test]
fn less_work_per_second_is_a_regression() {
    let rig = project("");
    rig.recipes(&recipes("").replace("    fps:", "    tokens_per_s:"));
    prints(&rig, "at 100 fps");
    accept(&rig);
    prints(&rig, "at 50 fps");
    assert_eq!(verdict(&night(&rig, 3), "tokens_per_s"), "regressed");
}

#[test]
fn choosing_a_board_hides_neither_a_misspelt_gate_nor_that_nothing_is_measured() {
    let rig = project("");
    accept(&rig);
    let more = "---\n{kind: board, name: other, local: {}}\n---\n{kind: step, name: idle, run: 'true'}\n";
    rig.recipes(&(recipes("gates: {latncy_ms: {regression: 5%}}") + more));
    for board in ["local", "other"] {
        rig.json(&["run", "nightly", "--board", board], 3).says("did you mean `latency_ms`?");
    }
    rig.recipes(&(recipes("").replace("[local]", "[other]").replace("[spin]", "[spin, idle]") + more));
    rig.json(&["run", "nightly", "--board", "local"], 2).says("nothing that was asked for runs on local");
}
