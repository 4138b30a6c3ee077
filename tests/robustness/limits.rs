//! Input that is built to be huge is refused or bounded, under a cap on memory and processor time.

use crate::support::Rig;
use crate::{capped, format_1};

fn step(name: &str, keys: &str) -> String {
    format!("---\nkind: step\nname: {name}\nrun: 'true'\n{keys}\n")
}

/// Eleven levels of nine aliases each, as entries of a map at this indentation.
fn aliases(indent: &str) -> String {
    let level = |n: usize| format!("{indent}a{n}: &a{n} [{}]\n", vec![format!("*a{}", n - 1); 9].join(", "));
    format!("{indent}a0: &a0 x\n{}", String::from_iter((1..12).map(level)))
}

fn matrix(axes: usize, values: usize) -> String {
    let axes = Vec::from_iter((0..axes).map(|axis| format!("x{axis}: {:?}", Vec::from_iter(0..values))));
    format!("matrix: {{{}}}", axes.join(", "))
}

#[track_caller]
fn refused(rig: &Rig, args: &[&str], exit: i32, cause: &str) {
    let outcome = capped(rig, &[args, &["--json"]].concat()).exits(exit).says(cause);
    assert!(outcome.stdout.len() + outcome.stderr.len() < 300_000, "{cause}");
}

#[test]
#[ignore = "slow"]
fn recipes() {
    let template = |text: &str| step("s", &format!("env: {{E: '{text}'}}"));
    let long = format!("  long: [{}]", "v".repeat(1 << 20));
    for (recipes, cause) in [
        (step("s", &format!("params:\n{}", aliases("  "))), "more than 2000000 values"),
        (step("s", &format!("params: {{p: {}{}}}", "[".repeat(100_000), "]".repeat(100_000))), "recursion limit"),
        (step("s", &format!("params:\n  p:\n    {}x", "- ".repeat(100_000))), "more than 64 levels"),
        ((0..70).map(|n| step(&format!("s{n}"), &format!("extends: s{}", n + 1))).collect(), "more than 64 recipes"),
        (step("s", &matrix(9, 10)), "more than 100000 cells"),
        (step("s", &matrix(20_000, 1)), "more than 32 axes"),
        (step("s", &format!("matrix:\n  n: {:?}\n{long}", Vec::from_iter(0..10_000))), "more than 64 MiB of text"),
        ((0..1000).map(|n| step(&format!("s{n}"), &matrix(5, 10))).collect(), "more than 500000 cells in all"),
        (template("{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}"), "loops too long"),
        (template("{{ [\"x\" * 1000000] * 10000 }}"), "too much text"),
        (template("{{ ([\"x\" * 1000000] * 10000) | join }}"), "too much text"),
        (template("{{ range(10000) | join(\"x\" * 1000000) }}"), "too much text"),
        (template("{{ [[[1] * 1000] * 1000] * 1000 }}"), "too much text"),
        (template("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}"), "recursion"),
        (step("s", &"cache: true\n".repeat(200_000)), "only the first 100 errors"),
        (step("s", &format!("# {}", "x".repeat(17 << 20))), "at most 16 MiB"),
    ] {
        refused(&Rig::new(&recipes), &["check"], 2, cause);
    }
}

#[test]
#[ignore = "slow"]
fn two_matrices_that_would_give_a_hundred_million_inputs() {
    let values = Vec::from_iter(0..10_000);
    let recipes = step("a", &format!("matrix: {{m: {values:?}}}"))
        + &step("b", &format!("matrix: {{n: {values:?}}}\ninputs: {{all: a}}"));
    refused(&Rig::new(&recipes), &["check"], 2, "gather more than 1000000 cells");
}

#[test]
fn locks_baselines_and_imports() {
    let deep = "[".repeat(1_000_000);
    let pin = format!("format: 1\npins:\n  source/a:\n    spec: {}\n    pin:\n", "a".repeat(64));
    for (file, content, args, cause) in [
        ("boardrig.lock", format!("{pin}{}", aliases("      ")), &["check"][..], "boardrig.lock is malformed"),
        ("boardrig.lock", format!("{pin}      {deep}"), &["check"], "boardrig.lock is malformed"),
        ("baselines/main.json", format!("{{\"format\": 1, \"cells\": {deep}"), &["check"], "is not a baseline"),
        ("new.json", format!("{{\"other\": {deep}"), &["results", "import", "new.json"], "is not an export"),
        ("new.csv", "board,fps\n".repeat(2_000_000), &["results", "import", "new.csv"], "is over 16 MiB"),
    ] {
        let rig = format_1();
        rig.write(file, content);
        refused(&rig, args, 2, cause);
    }
}

/// More than the cap on memory, in a step and on a board.
#[test]
#[ignore = "slow"]
fn endless_output_ends_with_the_timeout_and_leaves_a_bounded_log() {
    const PARSE: &str = "parse: {metrics: {latency_ms: {regex: 'took (\\S+) ms'}}}";
    for (kind, keys) in [("step", ""), ("benchmark", "boards: [local]")] {
        for (script, timeout, cause) in [
            ("yes took 1 ms", "2s", "timed out after 2s"),
            ("head -c 600M /dev/zero; echo took 1 ms", "1h", "over 32 MiB"),
        ] {
            let rig =
                Rig::new(&format!("kind: {kind}\nname: loud\n{keys}\n{PARSE}\nrun: {script}\ntimeout: {timeout}"));
            refused(&rig, &["run"], 1, cause);
            let logs = walkdir::WalkDir::new(rig.path(".boardrig/logs")).into_iter().flatten();
            let size: u64 = logs.map(|log| log.metadata().unwrap().len()).sum();
            assert!((1 << 20..33 << 20).contains(&size), "{kind} left {size} bytes of logs");
        }
    }
}

#[test]
#[ignore = "slow"]
fn a_cell_keeps_at_most_five_million_samples() {
    let names = String::from_iter((0..99).map(|n| format!(", m{n}: {{same_as: first}}")));
    let rig = Rig::new(&format!(
        "kind: benchmark\nname: loud\nboards: [local]\ninvocations: 100000\nrun: seq 10000
parse: {{metrics: {{first: {{regex: '^([0-9]+)$'}}{names}}}}}"
    ));
    refused(&rig, &["run"], 1, "invocation 6: the cell has more than 5000000 samples");
}

#[test]
fn archives() {
    let source = "kind: source\nname: it\nsupplied: {file: a.tar, from: here, path: ./files/a.tar}\nunpack: true";
    let image = "kind: image\nname: it
partitions: [{name: root, filesystem: ext4, size: 8MiB, files: [{from: ./files/a.tar, to: /, unpack: true}]}]";
    let renamed = |to: &str| format!("echo x >f; tar -cPf a.tar --transform 's|f|{to}|' f");
    for (recipe, script, cause) in [
        (source, renamed("../../../../escaped"), "would escape its folder"),
        (image, renamed("../../../../escaped"), "leaves the archive"),
        (source, renamed(&format!("{}f", "a/".repeat(50_000))), "longer than 4095 bytes"),
        (image, "truncate -s 1T f; tar -cSf a.tar --format=posix f; rm f".to_owned(), "more than 64 GiB of holes"),
        (image, "truncate -s 1T f; tar -cSf a.tar --format=gnu f; rm f".to_owned(), "more than 64 GiB of holes"),
    ] {
        let rig = Rig::new(recipe);
        rig.sh(&format!("mkdir recipes/files; cd recipes/files; {script}"));
        refused(&rig, &["run"], 1, cause);
        assert_eq!(rig.sh("find .. -name escaped"), "");
    }
}
