//! The files that a report makes, and the `latest` link.

use super::*;

#[test]
fn every_format_has_the_figures() {
    let lab = Lab::with_templates(&[]);
    let paths = lab.render(&night(0, 0), &[cell("alder", 12.5), cell("birch", 25.0)]).unwrap();
    let extensions = ["html", "md", "junit.xml", "csv", "json"];
    assert_eq!(paths, extensions.map(|end| PathBuf::from(format!("out/reports/night-000/report.{end}"))));
    has(&lab.read("report.html"), "12.50 ms");
    has(&lab.read("report.md"), "| alder | alder | measured | latency_ms | 12.50 ms |");
    has(&lab.read("report.junit.xml"), "<system-out>latency_ms: 12.50 ms</system-out>");

    let table = lab.read("report.csv");
    let mut table = csv::Reader::from_reader(table.as_bytes());
    let column = table.headers().unwrap().iter().position(|title| title == "value").unwrap();
    let values = Vec::from_iter(table.records().map(|row| row.unwrap()[column].parse::<f64>().unwrap()));
    assert_eq!(values, [12.5, 25.0]);

    let export: serde_json::Value = serde_json::from_str(&lab.read("report.json")).unwrap();
    assert_eq!(export["runs"][0]["measurements"][1]["metrics"]["latency_ms"]["value"], 25.0);
}

#[test]
fn latest_stays_with_the_newest_run() {
    let lab = rendered(&night(1, 0), &[cell("alder", 10.0)]);
    lab.render(&night(0, 0), &[cell("alder", 10.0)]).unwrap();
    assert_eq!(lab.latest().read_link().unwrap(), PathBuf::from("night-001"));
    boardrig_report::latest::withdraw(lab.folder.path());
    assert!(!lab.latest().is_symlink());
}

#[test]
fn a_template_that_fails_is_an_error_and_leaves_the_html_report() {
    let lab = Lab::with_templates(&[("own.txt", "{{ no_such_name }}")]);
    let error = lab.render(&night(0, 0), &[cell("alder", 10.0)]).unwrap_err();
    has(&error.message, "cannot render own.txt");
    has(&error.help.unwrap(), "debug()");
    has(&lab.read("report.html"), "Passed: 1 cell measured");
}

#[test]
fn a_template_can_extend_the_built_in_report() {
    let source = r#"{% extends "report.html" %}{% block before %}<p>{{ cells[0].main.text }}!</p>{% endblock %}"#;
    let lab = Lab::with_templates(&[("own.html", source)]);
    lab.render(&night(0, 0), &[cell("alder", 10.0)]).unwrap();
    has(&lab.read("own.html"), "<p>10 ms!</p>");
    has(&lab.read("own.html"), "Passed: 1 cell measured");
}
