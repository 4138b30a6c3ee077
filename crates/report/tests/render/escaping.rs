//! Names and error messages come from users and their tools. In every format they stay text.

use super::*;

const ODD: &str = "=<b>\"x\" & 'y'</b>, [a](b) | @c";

/// A run with the odd text as a board's name and as a build's error, rendered also through this template.
fn odd_run(output: &str, source: &str) -> Lab {
    let lab = Lab::with_templates(&[(output, source)]);
    let run = Run { failures: [("step/convert".to_owned(), format!("{ODD}\u{1b}"))].into(), ..night(0, 1) };
    lab.render(&run, &[cell(ODD, 10.0), cell("birch", 20.0)]).unwrap();
    lab
}

#[test]
fn in_html() {
    let lab = odd_run("own.html", "{{ groups[0].rows[0].board }}");
    let escaped = "=&lt;b&gt;&quot;x&quot; &amp; &#39;y&#39;&lt;/b&gt;, [a](b) | @c";
    assert_eq!(lab.read("own.html"), escaped);
    let report = lab.read("report.html");
    has(&report, escaped);
    assert!(!report.contains("=<b>") && !report.contains('\u{1b}'));
}

#[test]
fn in_xml() {
    let lab = odd_run("own.xml", r#"<a name="{{ groups[0].rows[0].board }}"/>"#);
    let own = lab.read("own.xml");
    assert_eq!(roxmltree::Document::parse(&own).unwrap().root_element().attribute("name"), Some(ODD));
    let junit = lab.read("report.junit.xml");
    let junit = roxmltree::Document::parse(&junit).unwrap();
    let failure = junit.descendants().find(|node| node.has_tag_name("failure")).unwrap();
    assert_eq!(failure.text().unwrap(), format!("{ODD}\u{fffd}"));
    assert!(lab.chart_texts("comparison").contains(&ODD.to_owned()));
}

#[test]
fn in_markdown() {
    let lab = odd_run("own.md", r#"{{ "top_1 _a_\n*b*" }}"#);
    assert_eq!(lab.read("own.md"), r"top_1 \_a\_ \*b\*");
    let report = lab.read("report.md");
    has(&report, r#"| =&lt;b&gt;"x" &amp; 'y'&lt;/b&gt;, \[a\](b) \| @&#8203;c |"#);
    assert!(!report.contains("<b>") && !report.contains("[a]"));
}

#[test]
fn in_csv() {
    let lab = odd_run("own.csv", "{{ groups[0].rows[0].board }},{{ -1.5 }}\n");
    let inert = format!("'{ODD}");
    let own = fields(&lab.read("own.csv"));
    assert_eq!(own, [inert.as_str(), "-1.5"]);
    let report = fields(&lab.read("report.csv"));
    assert!(report.contains(&inert) && !report.iter().any(|field| field.starts_with('=')), "{report:?}");
}

/// Every field of a table, whose rows must be equally long.
fn fields(table: &str) -> Vec<String> {
    let mut all = Vec::new();
    for row in csv::ReaderBuilder::new().has_headers(false).from_reader(table.as_bytes()).records() {
        all.extend(row.unwrap().iter().map(str::to_owned));
    }
    all
}

#[test]
fn in_json_and_in_an_alert() {
    let lab = odd_run("own.json", "{{ groups[0].rows[0].board }}");
    assert_eq!(serde_json::from_str::<String>(&lab.read("own.json")).unwrap(), ODD);
    let alert = boardrig_report::alert(&lab.db.run(None).unwrap(), &[]);
    has(alert["text"].as_str().unwrap(), "step/convert: =&lt;b&gt;\"x\" &amp; 'y'&lt;/b&gt;");
}

#[test]
fn in_a_profile() {
    let folder = tempfile::tempdir().unwrap();
    let layer = serde_json::json!({"name": ODD, "op": ODD, "fused": [ODD], "ms": 1, "figures": {ODD: 1}});
    let mut profile =
        boardrig_results::layers::Profile { cell: "benchmark/b[x=../<b>]".to_owned(), ..Default::default() };
    profile.add(serde_json::from_value(serde_json::json!({"layers": [layer], "notes": [ODD]})).unwrap());
    let path = boardrig_report::profile::write(folder.path(), &[profile.clone(), profile]).unwrap();
    assert_eq!(path, PathBuf::from("out/reports/profile/b-..__b_.html"));
    let page = std::fs::read_to_string(folder.path().join(path)).unwrap();
    has(&page, "=&lt;b&gt;&quot;x&quot; &amp;");
    assert!(!page.contains("=<b>") && !page.contains("/<b>"));
}
