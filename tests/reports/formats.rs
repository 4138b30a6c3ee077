use crate::*;

pub const TAG: &str = "</title></svg><script>window.hacked=1</script><img src=x onerror=hacked=1>&amp;\"'|*]]>";

/// A run in which everything that a user or a board can name is hostile.
pub fn hostile() -> Rig {
    let rig = Rig::new("");
    rig.recipes(&format!(
        "kind: benchmark\nname: spin\ndescription: {tag}\nboards: [local]\ninvocations: 2
matrix: {{name: ['<script>', '=1+1', '@all']}}
env: {{TAG: {tag}, NAME: '{{{{ matrix.name }}}}'}}
run: if [ \"$NAME\" = @all ]; then printf 'FATAL\\001 %s\\n' \"$TAG\"; fi; echo \"took 1 by $TAG\"
parse:
  metrics: {{'=2+2<b>': {{regex: 'took (\\d)', unit: '<i>', scope: {tag}, better: lower}}}}
  facts: {{maker: 'by (.+)'}}
  fail_on: [FATAL]
---\nkind: report\nname: default\nextends: default\ntitle: {tag}
templates: {{own.html: ./files/own.j2, own.csv: ./files/own.j2, own.md: ./files/own.j2}}\n",
        tag = json!(TAG)
    ));
    rig.write("recipes/files/own.j2", "{% for cell in cells %}{{ cell.axes.name }},{{ title }}\n{% endfor %}");
    rig.json(&["run", "spin"], 1);
    rig
}

#[test]
fn hostile_names_stay_text_in_every_format() {
    let rig = hostile();
    let file = |name: &str| rig.read(&format!("out/reports/latest/{name}"));
    for (name, scripts) in [("report.html", 1), ("own.html", 0), ("report.md", 0), ("own.md", 0)] {
        let text = file(name);
        assert!(
            text.matches("<script").count() == scripts && !text.contains("<img") && !text.contains("2+2<b>"),
            "{name}"
        );
        has(&text, "&lt;script&gt;");
    }
    let markdown = file("report.md");
    let columns =
        markdown.lines().filter(|line| line.starts_with('|')).map(|line| line.replace("\\|", "").matches('|').count());
    assert_eq!(Vec::from_iter(columns), [9; 5]);
    assert!(!markdown.contains("@all"));

    let charts = std::fs::read_dir(rig.path("out/reports/latest/report-charts")).unwrap();
    let mut documents = Vec::from_iter(charts.map(|chart| std::fs::read_to_string(chart.unwrap().path()).unwrap()));
    assert!(documents.iter().any(|svg| svg.contains("&lt;script&gt;")));
    documents.push(file("report.junit.xml"));
    for text in &documents {
        let xml = roxmltree::Document::parse(text).unwrap();
        assert!(!xml.descendants().any(|node| ["script", "img", "b", "i"].contains(&node.tag_name().name())), "{text}");
    }
    let junit = roxmltree::Document::parse(documents.last().unwrap()).unwrap();
    assert_eq!(junit.root_element().attribute("name"), Some(TAG));

    for text in [file("report.csv"), file("own.csv"), rig.run(&["results", "--format", "csv"]).stdout] {
        let rows = csv::ReaderBuilder::new().has_headers(false).from_reader(text.as_bytes()).into_records();
        let fields: Vec<String> = rows.flat_map(|row| Vec::from_iter(row.unwrap().iter().map(str::to_owned))).collect();
        assert!(
            fields.contains(&"'=1+1".to_owned()) && !fields.iter().any(|field| field.starts_with(['=', '@'])),
            "{text}"
        );
    }
    let export: Value = serde_json::from_str(&file("report.json")).unwrap();
    assert!(export["runs"][0]["measurements"].as_array().unwrap().iter().any(|cell| cell["facts"]["maker"] == TAG));
}

#[test]
fn an_axis_named_like_one_of_our_columns_gets_a_column_of_its_own() {
    let rig = Rig::new(
        "kind: benchmark\nname: spin\nboards: [local]\ninvocations: 1\nrun: 'true'
matrix: {stage: [decode], status: [warm], axis_status: [cold], unit: [npu]}\n",
    );
    rig.run(&["run", "spin"]).exits(0).says("axis_axis_status");
    let text = report(&rig, "csv");
    let mut table = csv::Reader::from_reader(text.as_bytes());
    let header = table.headers().unwrap().clone();
    let row = table.records().next().unwrap().unwrap();
    for (column, value) in [
        ("stage", "decode"),
        ("status", "measured"),
        ("axis_status", "cold"),
        ("axis_axis_status", "warm"),
        ("unit", "ms"),
        ("axis_unit", "npu"),
    ] {
        let found = header.iter().zip(&row).filter(|(title, _)| *title == column).map(|(_, field)| field);
        assert_eq!(Vec::from_iter(found), [value], "{column}");
    }
}

#[test]
fn junit_tells_the_works_failures_from_the_labs() {
    let rig = Rig::new(
        "kind: board-type\nname: absent
---\nkind: step\nname: broken\nrun: 'false'
---\nkind: benchmark\nname: good\nboards: [local, absent]\ninvocations: 1\nrun: 'true'
---\nkind: benchmark\nname: silent\nboards: [local]\nrun: 'true'\nparse: {metrics: {n: {regex: '(1)'}}}
---\nkind: benchmark\nname: waiting\nboards: [local]\ninputs: {tool: broken}\nrun: 'true'\n",
    );
    rig.json(&["run", "good", "silent", "waiting"], 1);
    let text = report(&rig, "junit.xml");
    let xml = roxmltree::Document::parse(&text).unwrap();
    let outcome = |id: &str| {
        let case = xml.descendants().find(|node| node.attribute("name") == Some(id)).unwrap();
        case.first_element_child().unwrap().tag_name().name()
    };
    assert_eq!(outcome("benchmark/good[board=local]"), "system-out");
    assert_eq!(outcome("benchmark/good[board=absent]"), "error");
    assert_eq!(outcome("benchmark/silent[board=local]"), "failure");
    assert_eq!(outcome("benchmark/waiting[board=local]"), "skipped");
    assert_eq!(outcome("step/broken"), "failure");
}

#[test]
fn a_board_without_sensors_says_so_and_a_throttled_span_is_shaded() {
    let mut hot = cell("net", "birch", 9.0);
    hot["telemetry"] = json!([{"name": "soc", "quantity": "temperature", "points": [[0, 61.5], [9, 88.5]]}]);
    (hot["throttled"], hot["flags"], hot["status"]) = (json!([[6, 9]]), json!(["throttled"]), json!("invalid"));
    let html = report(&imported([vec![cell("net", "alder", 5.0), hot]]), "html");
    for said in ["No temperature sensors on alder:", "88.5 °C", "shaded while throttled"] {
        has(&html, said);
    }
    assert!(!html.contains(">0 °C") && !html.contains(">0.0 °C"));
}

#[test]
fn a_percentile_appears_only_with_samples_enough() {
    let rig = Rig::new(
        "kind: benchmark\nname: spin\nboards: [local]\ninvocations: 1\nwarmup: 1\nmatrix: {n: [63, 64, 661, 662]}
run: echo 800; seq {{ matrix.n }} -1 1\nparse: {metrics: {latency_ms: {regex: '(.+)'}}}
---\nkind: report\nname: default\nformats: [html]\ntemplates: {tails.txt: ./files/tails.j2}\n",
    );
    let line = "{{ cell.samples.p90 is not none }} {{ cell.samples.p99 }} {{ cell.samples.cold }}";
    rig.write("recipes/files/tails.j2", format!("{{% for cell in cells %}}{line};{{% endfor %}}"));
    rig.json(&["run", "spin"], 0);
    let tails = rig.read("out/reports/latest/tails.txt").to_lowercase();
    assert_eq!(tails, "false  800.0;true  800.0;true  800.0;true 662.0 800.0;");
}

#[test]
fn a_users_template_can_extend_the_report_and_a_broken_one_loses_nothing() {
    let rig = project(
        "reports: [ours]\n---\nkind: report\nname: ours\nformats: [csv]\ntemplates: {lab.html: ../reports/lab.j2}",
    );
    rig.write(
        "reports/lab.j2",
        "{% extends 'report.html' %}{% block after %}<p>{{ cells[0].main.text }} in our lab</p>{% endblock %}",
    );
    accept(&rig);
    has(&rig.read("out/reports/latest/lab.html"), "<p>10 ms in our lab</p>");
    rig.write("reports/lab.j2", "{{ no_such_name }}");
    night(&rig, 1).says("cannot render lab.html");
    has(&report(&rig, "html"), "10 ms");
    rig.write("reports/lab.j2", "{% for %}");
    rig.json(&["check"], 2).says("cannot render lab.html");
}
