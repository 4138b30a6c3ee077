//! Secrets count for the cache, change no number, and are kept nowhere.

use crate::support::{Outcome, Rig, Running};
use crate::{sha256, step};

/// Expects the text in nothing that the run printed or kept.
#[track_caller]
fn assert_nowhere(rig: &Rig, printed: &Outcome, text: &str) {
    assert!(!format!("{printed:?}").contains(text), "{printed:?}");
    assert_eq!(rig.sh(&format!("grep -rlF '{text}' .boardrig out || true")), "");
}

#[test]
fn a_changed_secret_builds_again() {
    let keys = "secrets: {KEY: {file: ../../key}}";
    let rig = Rig::new(&step("sign", keys, "echo ${#KEY} > {{ out }}/o"));
    for (key, reason) in [("a1", "not built before"), ("a1", ""), ("a1", ""), ("a1", ""), ("b22", "secret KEY changed")]
    {
        if !reason.is_empty() {
            std::fs::write(rig.outside("key"), key).unwrap();
        }
        assert_eq!(rig.json(&["run"], 0).field("step/sign", "reason"), reason);
        assert_eq!(rig.read("out/sign/o"), format!("{}\n", key.len()));
    }
    std::fs::remove_file(rig.outside("key")).unwrap();
    rig.json(&["run"], 1).says("cannot read ../../key");
}

#[test]
fn a_copy_of_the_project_cannot_confirm_a_guess() {
    let mut rig = Rig::new(&step("sign", "secrets: [PIN]", "touch {{ out }}/o"));
    rig.set_env("XDG_STATE_HOME", rig.outside("mine").display());
    rig.set_env("PIN", "4711");
    rig.json(&["run"], 0);
    let key = || rig.sh("grep invocationId out/provenance/step/sign.intoto.json");
    let first = key();
    assert_eq!(rig.sh("stat -c %a ../mine/boardrig/*"), "600");
    let guess = |pin: &str| {
        let mut command = rig.command(&["plan", "--json"]);
        command.env("PIN", pin).env("XDG_STATE_HOME", rig.outside("theirs"));
        Running::new(command).wait().exits(0).stdout
    };
    assert_eq!(guess("4711"), guess("0000"));
    assert!(rig.command(&["run"]).env("PIN", "0000").output().unwrap().status.success());
    assert_eq!(key(), first);
}

#[test]
fn a_parser_reads_the_number_that_was_printed() {
    let keys = "secrets: [PIN]\nparse: {metrics: {size: {regex: 'size (\\d+)'}}, facts: {pin: 'pin (.+)'}}\nrun: echo size 74711; echo pin x$PIN";
    let mut rig =
        Rig::new(&format!("kind: step\nname: s\n{keys}\n---\nkind: benchmark\nname: b\ninvocations: 2\n{keys}\n"));
    rig.set_env("PIN", "4711");
    let run = rig.json(&["run"], 0);
    let sizes: Vec<_> = run.tasks().iter().map(|task| task["metrics"]["size"]["value"].as_f64()).collect();
    assert_eq!(sizes, [Some(74711.0); 2]);
    assert_nowhere(&rig, &run, "x4711");
}

#[test]
fn no_part_of_a_secret_is_left_where_a_line_is_cut_or_traced() {
    // The parser's error quotes 300 characters, which end five into the secret.
    let cut = "parse: {fail_on: ['^FATAL']}\nrun: printf 'FATAL%290s%s\\n' '' \"$TOKEN\"";
    let traced = "shell: bash\nrun: set -x; test \"$TOKEN\" = right";
    for (kind, keys) in [("step", cut), ("benchmark", cut), ("step", traced), ("benchmark", traced)] {
        let mut rig = Rig::new(&format!("kind: {kind}\nname: it\nsecrets: [TOKEN]\n{keys}\n"));
        rig.set_env("TOKEN", "zqxjv'zqxjv'zqxjv");
        let run = rig.json(&["run"], 1).says("***");
        assert_nowhere(&rig, &run, "zqxjv");
    }
}

#[test]
fn provenance_and_the_store_hold_digests_in_place_of_text() {
    let keys = "params: {psk: wifi-password}\nenv: {LOGIN: login-password}";
    let image = "---\nkind: image\nname: card\npartitions:\n- {name: root, filesystem: ext4, size: 4MiB, files: [{to: /psk, text: card-password}]}\n";
    let rig = Rig::new(&(step("s", keys, ": {{ params.psk }}; touch {{ out }}/o") + image));
    rig.json(&["run"], 0);
    let statement: serde_json::Value = serde_json::from_str(&rig.read("out/provenance/step/s.intoto.json")).unwrap();
    let parameters = &statement["predicate"]["buildDefinition"]["externalParameters"];
    assert_eq!(parameters["env LOGIN"]["sha256"], sha256("login-password"));
    assert_eq!(parameters["param psk"]["sha256"], sha256("wifi-password"));
    assert_eq!(rig.sh("grep -rle -password out .boardrig --exclude-dir=blobs"), "out/card/card.img");
}

#[test]
fn a_group_cannot_cut_a_piece_out_of_a_secret() {
    let metrics = r"metrics: {size: {regex: 'size (\d+)'}}";
    let run = "run: echo size 1; echo key ab$KEY; echo key other";
    for kind in ["step", "benchmark"] {
        let parse =
            format!(r"parse: {{{metrics}, facts: {{head: 'key (\w+)', tail: '!(\w+)'}}, names: {{all: 'key (\w+)'}}}}");
        let mut rig = Rig::new(&format!("kind: {kind}\nname: it\nsecrets: [KEY]\n{parse}\n{run}\n"));
        rig.set_env("KEY", "zqxjv!vjxqz");
        let passed = rig.json(&["run"], 0);
        assert_nowhere(&rig, &passed, "zqxjv");
        assert_nowhere(&rig, &passed, "vjxqz");
        assert_ne!(rig.sh(r#"grep -rlF '"ab***"' .boardrig"#), "");
        let parse = format!(r"parse: {{{metrics}, result: 'key (\w+)'}}");
        rig.recipes(&format!("kind: {kind}\nname: it\nsecrets: [KEY]\n{parse}\n{run}\n"));
        assert_nowhere(&rig, &rig.json(&["run"], 1).says("of ab***"), "zqxjv");
    }
}
