//! The catalog's parsers, each on logs in its tool's format.
//!
//! `logs.txt` holds short logs with made-up figures. Each follows a line `>>> PARSER EXPECTED`. Real logs belong to their
//! publishers, so they are not here. `BOARDRIG_TOOL_LOGS` adds a folder of them to the cases.

use crate::holds;
use crate::support::Rig;
use serde_json::Value;
use std::fs;
use std::path::Path;

struct Case {
    parser: String,
    log: Vec<u8>,
    expected: Value,
}

fn own_cases() -> Vec<Case> {
    let mut cases = Vec::new();
    for case in include_str!("logs.txt").split(">>> ").skip(1) {
        let (head, log) = case.split_once('\n').unwrap();
        let (parser, expected) = head.split_once(' ').unwrap();
        cases.push(Case { parser: parser.into(), log: log.into(), expected: serde_json::from_str(expected).unwrap() });
    }
    assert!(!cases.is_empty());
    cases
}

/// Each `PARSER/N.log` of the folder, whose values are under `expect` in `N.json`.
fn cases_in(folder: &Path) -> Vec<Case> {
    let mut cases = Vec::new();
    for path in walkdir::WalkDir::new(folder).into_iter().map(|entry| entry.unwrap().into_path()) {
        if path.extension().is_some_and(|extension| extension == "log") {
            let parser = path.parent().unwrap().file_name().unwrap().to_str().unwrap().to_owned();
            let mut about: Value = serde_json::from_slice(&fs::read(path.with_extension("json")).unwrap()).unwrap();
            cases.push(Case { parser, log: fs::read(&path).unwrap(), expected: about["expect"].take() });
        }
    }
    assert!(!cases.is_empty(), "{} has no logs", folder.display());
    cases
}

#[track_caller]
fn check(rig: &Rig, Case { parser, log, expected }: &Case) {
    rig.write("tool.log", log);
    let failed = expected["failed"] == true;
    let found = rig.json(&["parse", parser, "tool.log"], i32::from(failed)).json();
    let tolerance = if parser == "k230-thermal" { 0.01 } else { 0.0 };
    assert!(holds(&found, expected, tolerance), "{parser} read {found:#}, and not {expected}");
    assert_eq!(found["error"].is_string(), failed, "{parser}: {found}");
}

#[test]
fn every_parser_reads_its_tools_format_without_a_project() {
    let mut cases = own_cases();
    for file in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/recipes/parsers")).unwrap() {
        let text = fs::read_to_string(file.unwrap().path()).unwrap();
        for recipe in text.split("\n---\n") {
            let name = recipe.lines().find_map(|line| line.strip_prefix("name: ")).expect("a line with the name");
            assert!(cases.iter().any(|case| case.parser == name), "logs.txt has no log for {name}");
        }
    }
    if let Some(folder) = std::env::var_os("BOARDRIG_TOOL_LOGS") {
        cases.extend(cases_in(folder.as_ref()));
    }
    let rig = Rig::empty();
    for case in &cases {
        check(&rig, case);
    }
}

#[test]
#[ignore = "slow"]
fn a_log_saved_from_a_serial_console_reads_the_same() {
    let rig = Rig::empty();
    for case in own_cases() {
        let text = String::from_utf8(case.log).unwrap();
        let lines: String = text.lines().map(|line| format!("\x1b[32m{line}\x1b[0m\r\n")).collect();
        check(&rig, &Case { log: format!("\u{feff}{lines}").into(), ..case });
    }
}

/// The catalog is not checked as it loads, so its parsers are checked here as a project's own.
#[test]
fn the_catalogs_parsers_pass_the_checks_on_users_parsers() {
    let rig = Rig::new("");
    let listing = rig.json(&["parse"], 0).json();
    let parsers = listing["parsers"].as_array().unwrap();
    assert!(parsers.iter().any(|parser| parser["name"] == "trtexec"), "{listing}");
    for parser in parsers {
        let name = parser["name"].as_str().unwrap();
        rig.recipes(&format!("kind: parser\nname: mine\nextends: {name}\n"));
        let outcome = rig.run(&["parse", "mine", "/dev/null"]);
        assert!(matches!(outcome.code, Some(0 | 1)), "{name}: {}", outcome.stderr);
    }
}
