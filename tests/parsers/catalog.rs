//! `logs.txt` holds short logs in each tool's format, with made-up figures. Each follows a line `>>> PARSER EXPECTED`.

use crate::holds;
use crate::support::Rig;
use serde_json::Value;
use std::collections::BTreeSet;
use std::path::Path;

fn cases() -> impl Iterator<Item = (&'static str, Value, &'static str)> {
    include_str!("logs.txt").split(">>> ").skip(1).map(|case| {
        let (head, log) = case.split_once('\n').unwrap();
        let (parser, expected) = head.split_once(' ').unwrap();
        (parser, serde_json::from_str(expected).unwrap(), log)
    })
}

#[track_caller]
fn check(rig: &Rig, parser: &str, log: &Path, expected: &Value) {
    let failed = expected["failed"] == true;
    let found = rig.json(&["parse", parser, log.to_str().unwrap()], i32::from(failed)).json();
    let tolerance = if parser == "k230-thermal" { 0.01 } else { 0.0 };
    assert!(holds(&found, expected, tolerance), "{parser} read {found:#}, and not {expected}");
    assert_eq!(found["error"].is_string(), failed, "{parser}: {found}");
}

#[test]
fn every_parser_reads_its_tools_format_without_a_project() {
    let rig = Rig::empty();
    for (parser, expected, log) in cases() {
        rig.write("tool.log", log);
        check(&rig, parser, &rig.path("tool.log"), &expected);
    }
    let tested: BTreeSet<&str> = cases().map(|(parser, ..)| parser).collect();
    let vendors = concat!(env!("CARGO_MANIFEST_DIR"), "/recipes/parsers");
    for file in std::fs::read_dir(vendors).unwrap() {
        let text = std::fs::read_to_string(file.unwrap().path()).unwrap();
        for name in text.lines().filter_map(|line| line.strip_prefix("name: ")) {
            assert!(tested.contains(name), "logs.txt has no log for {name}");
        }
    }
}

#[test]
#[ignore = "slow"]
fn a_log_saved_from_a_serial_console_reads_the_same() {
    let rig = Rig::empty();
    for (parser, expected, log) in cases() {
        let lines: String = log.lines().map(|line| format!("\x1b[32m{line}\x1b[0m\r\n")).collect();
        rig.write("tool.log", format!("\u{feff}{lines}"));
        check(&rig, parser, &rig.path("tool.log"), &expected);
    }
}

/// The catalog is not checked as it loads, so its parsers are checked here as a project's own.
#[test]
fn the_catalogs_parsers_pass_the_checks_on_users_parsers() {
    let rig = Rig::new("");
    let listing = rig.json(&["parse"], 0).json();
    for parser in listing["parsers"].as_array().unwrap() {
        let name = parser["name"].as_str().unwrap();
        rig.recipes(&format!("kind: parser\nname: mine\nextends: {name}\n"));
        let outcome = rig.run(&["parse", "mine", "/dev/null"]);
        assert!(matches!(outcome.code, Some(0 | 1)), "{name}: {}", outcome.stderr);
    }
}

/// Real logs belong to their publishers. `BOARDRIG_TOOL_LOGS` names a folder of `PARSER/N.log`, each beside an `N.json`
/// whose `expect` has the values.
#[test]
fn a_folder_of_real_logs_reads_as_expected() {
    let Some(folder) = std::env::var_os("BOARDRIG_TOOL_LOGS") else {
        let skipped = b"skipped a_folder_of_real_logs_reads_as_expected: BOARDRIG_TOOL_LOGS is not set\n";
        // Written past the harness, which hides what a passing test prints.
        return std::io::Write::write_all(&mut std::io::stderr(), skipped).unwrap();
    };
    let (rig, mut count) = (Rig::empty(), 0);
    for log in walkdir::WalkDir::new(folder).into_iter().map(|entry| entry.unwrap().into_path()) {
        if log.extension().is_some_and(|extension| extension == "log") {
            let about: Value = serde_json::from_slice(&std::fs::read(log.with_extension("json")).unwrap()).unwrap();
            check(&rig, log.parent().unwrap().file_name().unwrap().to_str().unwrap(), &log, &about["expect"]);
            count += 1;
        }
    }
    assert!(count > 0, "the folder has no logs");
}
