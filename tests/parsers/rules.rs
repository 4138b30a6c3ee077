use crate::holds;
use crate::support::{Outcome, Rig};
use serde_json::json;

/// Reads a log with a parser of this body.
pub fn parse(body: &str, log: impl AsRef<[u8]>) -> Outcome {
    let rig = Rig::new(&format!("kind: parser\nname: mine\n{body}\n"));
    rig.write("tool.log", log);
    rig.run(&["parse", "mine", "tool.log", "--json"])
}

const TOOK: &str = "metrics: {latency_ms: {regex: 'took ([0-9.]+) ms'}}";

#[test]
fn several_matches_are_taken_as_the_rule_says() {
    let takes = ["each", "first", "last", "min", "max", "sum", "mean", "any", "count", "distinct"];
    let rules: String = takes.iter().map(|take| format!("\n  {take}: {{regex: 'n=(\\d+)', take: {take}}}")).collect();
    let found = parse(&format!("metrics:{rules}"), "n=3 n=9 n=0 n=3 n=5").exits(0).json();
    let expected = json!({"each": [3, 9, 0, 3, 5], "first": 3, "last": 5, "min": 0, "max": 9, "sum": 20, "mean": 4,
        "any": true, "count": 5, "distinct": 4});
    assert!(holds(&found, &expected, 0.0), "{found}");
}

#[test]
fn a_number_that_could_be_misread_is_an_error() {
    for number in ["12,5", "NaN", "-inf", "1.2e+06", "1.2.3"] {
        let found = parse(TOOK, format!("took 7 ms\ntook {number} ms\n")).exits(1).json();
        assert!(found["latency_ms"].is_null() && found["error"].as_str().unwrap().contains(number), "{found}");
    }
    let grouped = "metrics: {cycles: {regex: 'cycles ([0-9,]+)', thousands: true}}";
    assert_eq!(parse(grouped, "cycles 1,234,567").exits(0).json()["cycles"], 1_234_567);
    parse(grouped, "cycles 12,5").exits(1).says("ambiguous");
    parse("metrics: {n: {regex: 'n=(\\S+)', value: x * 2}}", "n=12,5").exits(1).says("ambiguous");
}

#[test]
fn a_log_of_another_tool_fails_and_an_excerpt_warns() {
    parse(TOOK, "hello").exits(1).says("no metric latency_ms");
    parse(TOOK, [0xff, 0xfe, b't', 0]).exits(2).says("UTF-16");
    let two = "metrics: {a: {regex: 'a=(\\d)'}, b: {regex: 'b=(\\d)'}}";
    let found = parse(two, b"\x00\xc3\x28 a=1").exits(0).says("would fail: no metric b").json();
    assert!(holds(&found, &json!({"a": 1, "missing": ["b"], "failed": null}), 0.0), "{found}");
}

#[test]
fn failures_add_up_under_extends_and_the_earliest_is_named() {
    let body = "extends: benchncnn\nfailures: {the fan stopped: '^FAN'}";
    parse(body, "FAN 0 rpm\nSegmentation fault\n").exits(1).says("the fan stopped: FAN 0 rpm");
    parse(body, "Segmentation fault\nFAN 0 rpm\n").exits(1).says("the program crashed");
}

#[test]
fn mistakes_in_a_parser_are_refused_with_their_place() {
    for (rule, said) in [
        ("{unit: ms}", "has no `regex`"),
        ("{regex: 'took'}", "captures nothing"),
        ("{regex: '(a'}", "invalid regex"),
        ("{same_as: maen}", "did you mean `mean`?"),
        ("{same_as: mean, regex: '(a)'}", "repeats another metric"),
        ("{regex: '(a)', value: 'x +'}", "invalid expression"),
        ("{regex: '(?<total>a)', value: totl}", "did you mean `total`?"),
        ("{regex: '(a)', take: meen}", "did you mean `mean`?"),
        ("{regex: '(a)'}\n  run_ms: {regex: '(a)', unit: micros}", "`micros` cannot be converted"),
    ] {
        parse(&format!("metrics:\n  mean: {{regex: '(1)'}}\n  other: {rule}"), "1")
            .exits(2)
            .says(said)
            .says("main.yaml:");
    }
    Rig::empty().run(&["parse", "trtexc", "/dev/null"]).exits(2).says("did you mean `trtexec`?");
    Rig::empty().run(&["parse", "trtexec", "absent.log"]).exits(2).says("cannot read absent.log");
}

#[test]
fn another_metrics_matches_can_be_counted() {
    let rules =
        "metrics: {n: {regex: 'n=(\\d+)'}, all: {same_as: n, take: count}, kinds: {same_as: n, take: distinct}}";
    let found = parse(rules, "n=7 n=9 n=7").exits(0).json();
    assert!(holds(&found, &json!({"all": 3, "kinds": 2}), 0.0), "{found}");
}

#[test]
fn an_error_quotes_a_line_with_its_secret_masked_and_none_that_fails_only_by_its_secret() {
    for (parse, line, message) in [
        ("{failures: {'login: refused': '^denied'}}", "denied $PIN today", "login: refused: denied *** today"),
        ("{failures: {'login: refused': '4,7'}}", "sent $PIN today", "login: refused: ***"),
        ("{failures: {'login: refused': '4,7', 'login: late': today}}", "sent $PIN today", "login: refused: ***"),
        ("{metrics: {n: {regex: 'n=([0-9]+)'}}}", "n=1,5 by $PIN", "not a finite number in: n=1,5 by ***"),
        ("{metrics: {n: {regex: 'n=([0-9]+)'}}}", "n=$PIN", "not a finite number in: ***"),
    ] {
        let mut rig = Rig::new(&format!("kind: step\nname: s\nsecrets: [PIN]\nparse: {parse}\nrun: echo {line}\n"));
        rig.set_env("PIN", "4,711");
        let error = rig.json(&["run"], 1).field("step/s", "error");
        assert!(error.ends_with(message), "{error}");
    }
}
