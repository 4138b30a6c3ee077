//! Files as editors and spreadsheets save them give the same result, or a message with the cause.

use crate::format_1;
use boardrig_results::published;

/// Each cell's board and latency, or the error.
fn latencies(csv: &str) -> String {
    let cells = published::read("file", csv).map(|published::Published { cells, .. }| {
        let shown = cells.iter().map(|cell| format!("{} {}", cell.axes["board"], cell.metrics["latency_ms"].value));
        Vec::from_iter(shown).join(", ")
    });
    cells.unwrap_or_else(|error| error.message)
}

#[test]
fn a_mark_in_a_published_figure_is_never_guessed() {
    for (rows, expected) in [
        ("board,latency_ms\na,1.250", "a 1.25"),
        ("board;latency_ms\na;1,250", "a 1.25"),
        ("board;latency_ms\na;1.250\nb;4.5", "a 1.25, b 4.5"),
        ("board\tlatency_ms\na\t1,250\nb\t4,5", "a 1.25, b 4.5"),
        ("board,latency_ms\na,\"1,250.5\"\nb,1\u{a0}250\nc,\"0,125\"", "a 1250.5, b 1250, c 0.125"),
        ("board;latency_ms\na;1.250,5 ms\nb;1.250.000", "a 1250.5, b 1250000"),
        ("board;latency_ms\na;1.250", "file, line 2: `1.250` could be read in two ways"),
        ("board;latency_ms\na;4.5\nb;1,250", "file, line 3: `1,250` could be read in two ways"),
        ("board\tlatency_ms\na\t1.250\nb\t4,5", "file, line 2: `1.250` could be read in two ways"),
        ("board,latency_ms\na,12 5", "file, line 2: `12 5` is not a number"),
    ] {
        assert_eq!(latencies(rows), expected, "{rows}");
    }
}

#[test]
fn another_case_or_a_remark_does_not_split_a_published_cell() {
    let csv = "board,metric,value,Remarks\nAlder X5,fps,9,checked\nALDER\u{a0}x5,latency_ms,4,\n";
    assert_eq!(latencies(csv), "Alder X5 4");
}

#[test]
fn a_project_that_windows_has_saved_gives_the_same_verdicts() {
    let rig = format_1();
    for file in ["boardrig.yaml", "boardrig.lock", "recipes/main.yaml", "baselines/main.json", "history.json"] {
        rig.write(file, format!("\u{feff}{}\r\n", rig.read(file).replace('\n', "\r\n")));
    }
    assert_eq!(rig.json(&["results", "import", "history.json"], 0).json()["known"].as_array().unwrap().len(), 3);
    let run = rig.json(&["run"], 0);
    assert_eq!(run.task("benchmark/spin[board=lab-sbc,ms=20]")["metrics"]["latency_ms"]["verdict"], "unchanged");
    assert_eq!(run.json()["lock_changes"], serde_json::json!([]));
}

#[test]
fn an_exported_figure_without_its_value_is_not_zero() {
    let rig = format_1();
    rig.write("history.json", rig.read("history.json").replacen("\"value\"", "\"Value\"", 1));
    rig.json(&["results", "import", "history.json"], 2).says("missing field `value`");
}

#[test]
fn json_names_a_path_that_is_not_utf8() {
    let rig = format_1();
    rig.write("card.img", [7; 4096]);
    let script = format!(
        r#"name=$(printf 'caf\351'); cp card.img "$name.img"
        for command in "init ../$name" "results export $name.json" "flash card.img --to $name.img --yes"; do
            '{}' --json $command | grep -c 'caf�'
        done"#,
        env!("CARGO_BIN_EXE_boardrig")
    );
    assert_eq!(rig.sh(&script), "1\n1\n1");
}
