use crate::*;

#[test]
fn history_moves_to_a_throwaway_runner_unchanged() {
    let (first, second) = (project(""), project(""));
    accept(&first);
    night(&first, 0);
    let file = first.outside("history.json.gz");
    let file = file.to_str().unwrap();
    first.json(&["results", "export", file], 0);
    assert_eq!(second.json(&["results", "import", file], 0).json()["added"].as_array().unwrap().len(), 2);
    assert_eq!(second.json(&["results", "import", file], 0).json()["added"], json!([]));
    assert_eq!(second.json(&["results"], 0).stdout, first.json(&["results"], 0).stdout);
    second.json(&["report"], 0);
    assert_eq!(report(&second, "html"), report(&first, "html"));
}

#[test]
fn a_damaged_export_imports_nothing() {
    let whole = imported(vec![vec![cell("net", "alder", 5.0)]; 2]).read("history.json");
    let rig = Rig::new("");
    let cases = [
        (whole[..whole.len() - 40].to_owned(), "is not an export"),
        (whole.replace("\"format\":1", "\"format\":2"), "upgrade"),
        (whole.replace("night-001", "../../elsewhere"), "is not a run's id"),
        ("[".repeat(100_000), "is not an export"),
    ];
    for (content, said) in cases {
        rig.write("history.json", content);
        rig.json(&["results", "import", "history.json"], 2).says(said);
        assert_eq!(rig.json(&["results"], 0).json()["runs"], json!([]));
    }
}

#[test]
fn a_step_too_small_for_the_gate_shows_in_the_history_with_its_cause() {
    let rig = imported((0..40).map(|night| {
        let (level, version) = if night < 25 { (10.0, "1.2.8") } else { (10.3, "1.2.9") };
        let mut cell = cell("net", "alder", level + 0.01 * f64::from(night % 3));
        cell["pins"] = json!({"toolchain/sdk": version});
        vec![cell]
    }));
    has(&report(&rig, "html"), "2026-01-26</time> <b>+3.0%</b> toolchain sdk 1.2.8 → 1.2.9");
    let compared = rig.json(&["compare", "night-000", "night-039"], 0).json();
    assert_eq!(compared["cells"][0]["causes"], json!(["toolchain sdk 1.2.8 → 1.2.9"]));
    rig.json(&["report", "night-020"], 0);
    has(&rig.read("out/reports/night-020/report.html"), "None has a change point");
    rig.json(&["report", "night"], 2).says("fits more than one run");
}

#[test]
fn the_command_in_the_report_measures_that_cell_again() {
    let rig = Rig::new(
        "kind: benchmark\nname: spin\nboards: [local]\ninvocations: 1\nmatrix: {text: [\"it's\", b]}\nrun: 'true'",
    );
    rig.json(&["run", "spin"], 0);
    let html = report(&rig, "html");
    let command = html.rsplit("<pre>boardrig ").next().unwrap().split("</pre>").next().unwrap().replace("&#39;", "'");
    let mut shell = std::process::Command::new("sh");
    shell.args(["-c", &format!("'{}' {command} --json", support::BINARY)]).current_dir(rig.root());
    shell.env("XDG_CACHE_HOME", rig.outside("cache")).env("HOME", rig.outside("home"));
    let tasks = support::Running::new(shell).wait().exits(0).tasks();
    assert!(tasks.len() == 1 && tasks[0]["id"].as_str().unwrap().contains("it's"), "{tasks:?}");
}

#[test]
fn two_tables_of_one_name_do_not_replace_each_other_unnoticed_and_tsv_has_tabs() {
    let rig = Rig::new("");
    rig.write("a/vendor.csv", "board,latency_ms\nalder,5\n");
    rig.write("b/vendor.csv", "board,latency_ms\nbirch,6\n");
    rig.run(&["results", "import", "a/vendor.csv", "b/vendor.csv"]).exits(2).says("different names");
    rig.run(&["results", "export", "all.tsv"]).exits(0);
    has(&rig.read("all.tsv"), "\talder\t");
    rig.run(&["results", "import", "b/vendor.csv"]).exits(0).says("in place of the earlier import");
}
