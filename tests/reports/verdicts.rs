//! What cannot be judged does not pass, and what a median hides is judged too.

use crate::*;

fn latency(outcome: &Outcome) -> Value {
    outcome.task(SPIN)["metrics"]["latency_ms"].clone()
}

fn with_invocations(count: usize, pipeline: &str) -> Rig {
    let rig = project("");
    rig.recipes(&recipes(pipeline).replace("invocations: 3", &format!("invocations: {count}")));
    rig
}

/// Each invocation prints the next of these times, round and round.
fn cycles(rig: &Rig, times: &str) {
    script(rig, &format!("set -- {times}; shift $(((n - 1) % $#)); echo took $1 ms"));
}

#[test]
fn one_run_allows_for_drift_and_says_so() {
    let rig = project("");
    accept(&rig);
    prints(&rig, "took 10.8 ms");
    let drifted = rig.run(&["run", "nightly"]).exits(0);
    drifted.says("latency_ms +8.0% (10 ms → 10.80 ms, gate 5%): within the drift that a baseline of one run assumes");
    has(&report(&rig, "md"), "within the drift");
    prints(&rig, "took 11.6 ms");
    assert_eq!(latency(&night(&rig, 3))["verdict"], "regressed");
}

#[test]
fn five_steady_runs_narrow_the_drift() {
    let rig = project("");
    for _ in 0..5 {
        rig.json(&["run", "spin"], 0);
    }
    rig.json(&["baseline", "set", "main", "--last", "5"], 0);
    prints(&rig, "took 10.9 ms");
    night(&rig, 3);
}

#[test]
fn no_drift_excuses_a_lower_score() {
    let rig = project("");
    let scored = recipes("gates: {top1: {regression: 1pp}}");
    rig.recipes(&scored.replace("fps: {regex: '(\\S+) fps'", "top1: {better: higher, regex: 'top1 (\\S+)'"));
    prints(&rig, "top1 0.80");
    accept(&rig);
    prints(&rig, "top1 0.78");
    night(&rig, 3);
}

#[test]
fn two_invocations_are_measured_until_a_doubling_is_clear() {
    let rig = with_invocations(2, "");
    cycles(&rig, "8 8.7");
    accept(&rig);
    night(&rig, 0);
    cycles(&rig, "16 17.4");
    let slow = night(&rig, 3);
    assert_eq!(latency(&slow)["n"], json!(invocations(&rig) - 2), "all attempts but the first are stored");
    assert!(slow.task(SPIN)["attempts"].as_u64() > Some(2));
}

#[test]
fn noise_that_could_hide_a_regression_exits_4_after_five_attempts() {
    let rig = project("");
    cycles(&rig, "5 10 15");
    accept(&rig);
    cycles(&rig, "5 10 15");
    let noisy = night(&rig, 4);
    assert_eq!((&latency(&noisy)["verdict"], invocations(&rig)), (&json!("inconclusive"), 15));
    has(&noisy.field(SPIN, "error"), "could hide a regression");
    has(&noisy.field(SPIN, "help"), "raise `invocations`");
    has(&report(&rig, "html"), "Incomplete: 1 result inconclusive");
    has(&report(&rig, "junit.xml"), "<error type=\"inconclusive\"");
    rig.run(&["run", "nightly"]).exits(4).says("Not judged");
    rig.recipes(&recipes("fail_on: [inconclusive]"));
    night(&rig, 3).says("inconclusive: latency_ms");
}

#[test]
fn a_median_that_jumps_between_two_speeds_is_no_regression_but_both_slowing_is() {
    let rig = with_invocations(10, "");
    cycles(&rig, "20 26.1 20.1 20.2 26 20.1 26.2 20 26.1 20.2");
    accept(&rig);
    has(&report(&rig, "md"), "two speeds");
    cycles(&rig, "26 26.1 20.1 26.2 20 20.1 26.2 26 26.1 20.2");
    let jumped = latency(&night(&rig, 0));
    assert_eq!((&jumped["verdict"], &jumped["change"]["text"]), (&json!("unchanged"), &json!("+29%")));
    cycles(&rig, "24 31.3 24.1 24.2 31.2 24.1 31.4 24 31.3 24.2");
    night(&rig, 3);
}

#[test]
fn a_worse_tail_regresses_although_the_median_stands() {
    let rig = project("");
    let frames = |slow: u32| {
        script(&rig, &format!("yes 'took 4 ms' | head -n {}; yes 'took 60 ms' | head -n {slow}", 50 - slow))
    };
    frames(0);
    accept(&rig);
    night(&rig, 0);
    frames(2);
    let stalled = night(&rig, 3).says("the slowest tenth of the samples went from 4");
    assert_eq!(latency(&stalled)["change"]["text"], "0%");
    let compared = rig.json(&["compare", "main", "latest"], 0).json();
    assert_eq!(compared["cells"][0]["metrics"]["latency_ms"]["verdict"], "regressed");
    accept(&rig).says("slowest tenth 4 ms → 26.40 ms");
}

#[test]
fn invocations_that_stall_do_not_pass() {
    let rig = with_invocations(10, "");
    accept(&rig);
    cycles(&rig, "10 10 90 10 10");
    night(&rig, 4).says("8 of 40 invocations stalled, against 0 of 10 before");
}

#[test]
fn fewer_samples_are_not_comparable_unless_the_work_got_that_much_slower() {
    let rig = project("");
    let samples = |count: u32, time: f64| script(&rig, &format!("yes 'took {time} ms' | head -n {count}"));
    samples(40, 10.0);
    accept(&rig);
    samples(25, 10.0);
    night(&rig, 4).says("not comparable: samples in an invocation 40 → 25");
    samples(38, 10.4);
    night(&rig, 0);
    samples(20, 20.0);
    night(&rig, 3);
}

#[test]
fn a_baseline_that_judges_nothing_does_not_pass() {
    let rig = project("");
    rig.write("baselines/main.json", r#"{"format": 1, "cells": {}}"#);
    night(&rig, 4).says("nothing was judged").says("--accept");
    has(&report(&rig, "junit.xml"), "errors=\"1\"");
    rig.recipes(&recipes("").replace("latency_ms:", "points:"));
    rig.json(&["run", "nightly", "--accept"], 4).says("no metric says which way is better");
}

#[test]
fn a_metrics_name_does_not_exempt_it_from_the_default_gate() {
    let rig = project("");
    let parsed_as = |rule: &str| {
        rig.recipes(&recipes("").replace("fps: {regex: '(\\S+) fps'", &format!("{rule}, regex: 'then (\\S+)'")));
        prints(&rig, "took 10 ms then 3");
        accept(&rig);
        prints(&rig, "took 10 ms then 9");
    };
    for rule in ["postprocess_ms: {scope: mine", "cold_start_ms: {scope: mine", "decode_ms: {statistic: mean"] {
        parsed_as(rule);
        night(&rig, 3);
    }
    for rule in ["load_ms: {companion: true", "worst_ms: {statistic: max"] {
        parsed_as(rule);
        night(&rig, 0);
    }
}

#[test]
fn a_gate_on_the_wrong_scale_fails_before_it_is_needed() {
    let rig = project("");
    for (gate, printed, said) in [
        ("2", "0.76", "write `2pp` or `2%`"),
        ("0.5", "0.76", "write `0.5pp`"),
        ("100%", "0.76", "can never fail"),
        ("1pp", "76", "give the metric `unit: '%'`"),
    ] {
        let scored = recipes(&format!("gates: {{hits: {{regression: {gate}}}}}"));
        rig.recipes(&scored.replace("fps: {regex: '(\\S+) fps'", "hits: {better: higher, regex: 'hits (\\S+)'"));
        prints(&rig, &format!("hits {printed}"));
        rig.json(&["run", "nightly", "--accept"], 3).says(said);
    }
}

#[test]
fn a_requirement_on_the_wrong_scale_is_not_met() {
    for (metric, printed, condition, exit) in [
        ("top1", "45", "top1 >= 70%", 3),
        ("top1", "45", "top1 >= 0.7", 3),
        ("top1_pct", "45", "top1_pct >= 0.7", 3),
        ("top1_loss", "0.4", "top1_loss <= 2", 3),
        ("top1", "0.75", "top1 >= 70%", 0),
        ("top1", "75", "top1 >= 70", 0),
        ("top1_pct", "75", "top1_pct >= 70%", 0),
        ("speedup", "1.4", "speedup >= 0.9", 0),
    ] {
        let step =
            format!("run: echo {printed}\nparse: {{metrics: {{{metric}: {{regex: '(.+)'}}}}}}\nrequire: [{condition}]");
        Rig::new(&format!("kind: step\nname: score\n{step}\n")).json(&["run"], exit);
    }
}

#[test]
fn check_refuses_a_gate_that_nothing_can_reach() {
    let rig = project("gates: {latency_ms: {regression: 5%}, power_w: {regression: 5%}}");
    rig.json(&["check"], 0);
    for (gates, said) in [
        ("{latncy_ms: {regression: 5%}}", "did you mean `latency_ms`?"),
        ("{wall_ms: {regression: 5%}}", "no benchmark of pipeline/nightly gives the metric wall_ms"),
        ("{sustained_fps: {regression: 5%}}", "gives the metric sustained_fps"),
        ("{fps: {regression: 5%, cells: {'spin[n=1]': 9%}}}", "matches no cell"),
    ] {
        rig.recipes(&recipes(&format!("gates: {gates}")));
        rig.json(&["check"], 2).says(said);
        rig.json(&["run", "nightly", "--accept"], 2).says(said);
    }
    assert_eq!(invocations(&rig), 0);
}

#[test]
fn the_reports_command_judges_its_cell_again() {
    let rig = project("");
    rig.recipes(&recipes("").replace("invocations: 3", "invocations: 3\nmatrix: {n: [1, 2]}"));
    accept(&rig);
    prints(&rig, "took 15 ms");
    night(&rig, 3);
    let cell = "benchmark/spin[board=local,n=2]";
    has(&report(&rig, "html").replace("&#39;", ""), &format!("run --locked nightly --only {cell}<"));
    let again = rig.json(&["run", "--locked", "nightly", "--only", cell], 3);
    assert_eq!((again.tasks().len(), &again.json()["errors"]), (1, &json!([])));
    rig.json(&["run", "nightly", "--only", "spin[n=3]"], 2).says("picks no cell");
}

#[test]
fn compare_calls_nothing_unchanged_that_it_cannot_tell() {
    let rig = with_invocations(2, "");
    let verdict_after = |times: &str| {
        cycles(&rig, times);
        rig.json(&["run", "spin"], 0);
        let compared = rig.run(&["compare", "previous", "latest", "--json"]).json();
        compared["cells"][0]["metrics"]["latency_ms"]["verdict"].clone()
    };
    verdict_after("7 7.1");
    assert_eq!(verdict_after("7.1 7.05"), "unchanged");
    assert_eq!(verdict_after("13 17"), "inconclusive");
}

#[test]
fn cells_that_took_turns_are_compared_round_by_round() {
    let rig = Rig::new(
        "kind: benchmark\nname: spin\nboards: [local]\nmatrix: {variant: [a, b, c]}
run: |
  echo >>count; round=$(wc -l <count)
  case {{ matrix.variant }} in a) cost=100 ;; b) cost=$((99 + round % 3)) ;; c) cost=$((130 + round % 2)) ;; esac
  echo took $((cost * (1 + round * 7 % 4))) ms
parse: {metrics: {latency_ms: {regex: 'took (\\S+) ms'}}}
",
    );
    rig.json(&["run"], 0);
    has(&report(&rig, "md"), "are tied for fastest");
    let against_a = |variant: &str| {
        let compared = rig.json(&["compare", "latest:spin[variant=a]", &format!("latest:spin[variant={variant}]")], 0);
        compared.json()["cells"][0]["metrics"]["latency_ms"].clone()
    };
    assert_eq!(against_a("b")["verdict"], "unchanged");
    assert_eq!(
        (&against_a("c")["verdict"], &against_a("c")["reason"]),
        (&json!("regressed"), &json!("+30% round by round"))
    );
    rig.json(&["run", "spin", "--only", "spin[variant=a]", "--only", "spin[variant=c]"], 0);
    has(&report(&rig, "md"), "1.30× the speed of c, round by round");
}

#[test]
fn accuracy_is_compared_on_the_same_samples() {
    // Of 400 samples, both get 280 right. The slower one also gets 16 more.
    let scored = |board: &str, latency: f64, right: usize, samples: &str| {
        let share = right as f64 / 400.0;
        let bits = "ff".repeat(right / 8) + &"00".repeat(50 - right / 8);
        let mut cell = cell("net", board, latency);
        cell["metrics"]["top1"] = json!({
            "value": share, "low": share - 0.045, "high": share + 0.045, "n": 400, "better": "higher",
            "hits": {"samples": samples, "right": bits},
        });
        cell
    };
    let same = imported([vec![scored("alder", 5.0, 280, "x"), scored("birch", 9.0, 296, "x")]]);
    has(&report(&same, "md"), "birch is more accurate, at 74.0%");
    let others = imported([vec![scored("alder", 5.0, 280, "x"), scored("birch", 9.0, 296, "y")]]);
    has(&report(&others, "md"), "none is clearly more accurate");
}

#[test]
fn a_costly_shift_towards_the_slower_of_two_speeds_does_not_pass() {
    let rig = with_invocations(10, "");
    cycles(&rig, "10 40 10.1 10.2 40.1 10 10.1 40.2 10.2 10");
    accept(&rig);
    cycles(&rig, "40 10 40.1 40.2 10.1 40 40.1 10.2 40.2 40");
    night(&rig, 4);
}

#[test]
fn a_require_holds_a_steady_count_in_every_invocation_and_a_time_at_its_median() {
    let rig = with_invocations(10, "");
    let counted = "    errors: {regex: '(\\d+) errors', better: lower}\n    fps:";
    let recipes = rig.read("recipes/main.yaml").replace("    fps:", counted);
    rig.recipes(&recipes.replace("invocations: 10", "invocations: 10\nrequire: [errors == 0, latency_ms < 12]"));
    script(&rig, "echo took $((n % 5 == 0 ? 14 : 10)) ms, 0 errors");
    rig.json(&["run", "spin"], 0);
    script(&rig, "echo took 10 ms, $((n % 5 == 0 ? 999 : 0)) errors");
    rig.json(&["run", "spin"], 3).says("`errors == 0` is not met: errors is 999");
}

#[test]
fn a_minority_of_bad_invocations_does_not_pass() {
    let rig = with_invocations(10, "");
    let counted = "    errors: {regex: '(\\d+) errors', better: lower}\n    fps:";
    rig.recipes(&rig.read("recipes/main.yaml").replace("    fps:", counted));
    let usual = "yes 'took 10 ms' | head -n 20; echo 0 errors at 100 fps";
    script(&rig, usual);
    accept(&rig);
    for (every, action, exit, said) in [
        (10, "yes 'took 10 ms' | head -n 20; echo 7 errors at 100 fps", 3, "1 of 10 invocations were beyond the gate"),
        (3, "yes 'took 10 ms' | head -n 20; echo 1 errors at 100 fps", 3, "of 10 invocations were beyond the gate"),
        (10, "yes 'took 900 ms' | head -n 20; echo 0 errors at 100 fps", 4, "4 of 40 invocations stalled"),
        (3, "yes 'took 0 ms' | head -n 20; echo 0 errors at 100 fps", 4, "which no real work gives"),
        (3, "yes 'took 0.01 ms' | head -n 20; echo 0 errors at 100 fps", 4, "implausible"),
        (3, "echo took 10 ms; echo 0 errors at 100 fps", 4, "samples in an invocation 20 → 1 in 3 of 10"),
        (2, "yes 'took 10 ms' | head -n 20; echo 0 errors", 4, "only 5 invocations gave it"),
    ] {
        script(&rig, &format!("if [ $((n % {every})) = 0 ]; then {action}; else {usual}; fi"));
        night(&rig, exit).says(said);
    }
    script(
        &rig,
        &format!("if [ $n = 4 ]; then yes 'took 900 ms' | head -n 20; echo 0 errors at 100 fps; else {usual}; fi"),
    );
    night(&rig, 0);
}

#[test]
fn a_rate_within_a_wide_gate_has_not_stalled() {
    let rig = project("gates: {fps: {regression: 50%}}");
    prints(&rig, "100 fps");
    accept(&rig);
    prints(&rig, "55 fps");
    night(&rig, 0);
}

#[test]
fn a_winner_with_a_far_worse_tail_is_named_as_such() {
    let mut jerky = cell("net", "alder", 5.0);
    for invocation in jerky["metrics"]["latency_ms"]["invocations"].as_array_mut().unwrap() {
        invocation["samples"][2] = 80.into();
    }
    let rig = imported([vec![jerky, cell("net", "birch", 6.0)]]);
    has(&report(&rig, "md"), "The slowest tenth of the samples of alder is at 80 ms");
}
