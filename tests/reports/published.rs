//! A table of published figures is read right, or refused with its line.

use crate::support::Rig;
use boardrig_results::published;

/// Each cell's axes and figures, or the error.
fn read(table: &str) -> String {
    let cells = match published::read("file", table) {
        Ok(published) => published.cells,
        Err(error) => return error.message,
    };
    let mut shown = Vec::new();
    for cell in cells {
        shown.extend(cell.axes.iter().map(|(axis, value)| format!("{axis}={value}")));
        shown.extend(cell.metrics.iter().map(|(name, metric)| format!("{name}:{}", metric.value)));
    }
    shown.join(" ")
}

#[track_caller]
fn is_refused(table: &str, line: usize, cause: &str) {
    let found = read(table);
    assert!(found.starts_with(&format!("file, line {line}: ")) && found.contains(cause), "{table}\n{found}");
}

#[test]
fn the_usual_titles_of_figures_are_known() {
    for (title, field, expected) in [
        ("Top-1 acc", "75%", "top1:0.75"),
        ("Top 5 Accuracy (%)", "50", "top5:0.5"),
        ("Acc@1", "0.75", "top1:0.75"),
        ("mAP50-95", "0.25", "map:0.25"),
        ("mAP@0.5:0.95", "0.25", "map:0.25"),
        ("mAPval 50-95 (%)", "25", "map:0.25"),
        ("mAP@0.5", "0.5", "map50:0.5"),
        ("Latency in us", "1500", "latency_ms:1.5"),
        ("Latency/s", "2", "latency_ms:2000"),
        ("Images/s", "90", "images_per_s:90"),
        ("FPS/W", "40", "fps_per_w:40"),
    ] {
        assert_eq!(read(&format!("board,{title}\na,{field}")), format!("board=a {expected}"), "{title}");
    }
}

#[test]
fn figures_under_an_unknown_title_never_become_an_axis() {
    for (title, field) in [("Accuracy", "75"), ("Throughput", "240"), ("Cosine", "0.99"), ("Hit rate", "80%")] {
        is_refused(&format!("board,fps,{title}\na,9,\nb,9,{field}"), 3, &format!("`{title}` ({field})"));
    }
    let settings = "board,threads,SDK version,power mode,Sparsity (axis),fps\na,4,2.10,15W,0.5,9";
    assert_eq!(read(settings), "board=a power_mode=15W sdk_version=2.10 sparsity=0.5 threads=4 fps:9");
}

#[test]
fn spellings_of_one_name_are_one_cell() {
    let table = "board,threads,metric,value\nRe\u{301}.,4.0,fps,9\nRé,4,top1,0.5\nＲé,4,map,0.25";
    assert_eq!(read(table), "board=Ré threads=4 fps:9 top1:0.5 map:0.25");
}

#[test]
fn an_open_quote_never_swallows_rows() {
    for rest in ["b,2,blog\nc,3,paper", "b,2,\"blog\"\nc,3,paper", "b,2,blog\"\nc,3,paper", ""] {
        is_refused(&format!("board,fps,source\r\n\r\na,1,\"zoo, v2\r\n{rest}"), 3, "quote");
    }
    let sound = "board,source,fps\na,\"zoo,\nsecond \"\"edition\"\"\",1\nb, \"blog, old\",2\nc,7\" panel,3";
    assert_eq!(read(sound), "board=a fps:1 board=b fps:2 board=c fps:3");
    is_refused(&format!("{sound}\n\nd,,many"), 7, "`many` is not a number");
}

#[test]
fn a_unit_column_counts_or_is_refused() {
    assert_eq!(read("board,latency,top1,Units\na,1500,0.5,us"), "board=a latency_ms:1.5 top1:0.5");
    assert_eq!(
        read("board,latency_ms,top1,unit\na,2,50,%\nb,3,,MS"),
        "board=a latency_ms:2 top1:0.5 board=b latency_ms:3"
    );
    is_refused("board,latency_ms,unit\na,4,ms\nb,1500,us", 3, "unit is `us`");
    is_refused("board,latency_ms,unit\na,90,fps", 2, "`fps` is not a unit of any figure");
    is_refused("board,metric,value,unit\na,latency,3 ms,us", 2, "disagrees");
}

#[test]
fn a_row_that_sums_up_the_others_is_no_board() {
    for summary in ["Total,,3", "TOTAL (2 boards),,3", ",Average:,1.5", "Grand total,net,3"] {
        let table = format!("board,model,fps\na,net,1\nTotal Compute,net,2\n{summary}\n");
        assert_eq!(read(&table), "board=a model=net fps:1 board=Total Compute model=net fps:2", "{summary}");
    }
    is_refused("board,model,fps\na,net,1\na,Average,1", 3, "summary");
    is_refused("board,stage,latency_ms\na,decode,1\na,total,4", 3, "summary");
    assert_eq!(read("board,stage (axis),latency_ms\na,total,4"), "board=a stage=total latency_ms:4");
}

#[test]
fn a_subtotal_is_left_out_or_refused() {
    for summary in
        ["Pi 5 Total", "Pi 5 Average", "Total Pi 5", "Pi 5 Ergebnis", "Gesamtergebnis", "Total général", "総計"]
    {
        assert_eq!(
            read(&format!("board,model,fps\nPi 5,net,1\n{summary},,1")),
            "board=Pi 5 model=net fps:1",
            "{summary}"
        );
    }
    is_refused("board,fps\nPi 5,1\nPi 5 Total,1", 3, "summary");
    is_refused("board,model,fps\na,net,1\na,net Total,1", 3, "summary");
    assert_eq!(read("board,mode,fps\nPi,max,1\nPi Max,max,2"), "board=Pi mode=max fps:1 board=Pi Max mode=max fps:2");
}

#[test]
fn a_spreadsheets_error_is_named_and_a_quoted_line_break_is_read() {
    is_refused("board,fps\na,#N/A", 2, "`#N/A` is not a number");
    assert_eq!(read("board,model,fps\n\"Pi\n4\",net,1"), "board=Pi 4 model=net fps:1");
}

#[test]
fn a_number_that_was_split_or_cannot_be_is_refused() {
    is_refused("board,latency_ms,source\na,4,25,\n", 2, "`4,25` may be one number");
    is_refused("board,fps\na,-1", 2, "cannot be `-1`");
}

#[test]
fn a_table_reads_the_same_however_it_was_saved() {
    for table in [
        "board,fps\ra,1.5\rb,2\r",
        "Board,all of ours\n\nBOARD,FPS\na,1.5\n,\nBOARD,FPS\nb,2",
        "| Board | FPS |\n|:--|--:|\n| a | 1.5 |\n| b | 2 |",
        "sep=;\nboard;fps\na;1,5\nb;2",
    ] {
        assert_eq!(read(table), "board=a fps:1.5 board=b fps:2", "{table}");
    }
    let rig = Rig::new("");
    let unicode_text = "\u{feff}board\tLatency (µs)\r\na\t1500\r\nTotal\t1500\r\n";
    rig.write("vendor.tsv", unicode_text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    rig.run(&["results", "import", "vendor.tsv"]).exits(0).says("added 1 cell").says("left out line 3");
    let stored = rig.json(&["results", "published-vendor"], 0).json();
    assert_eq!(stored["runs"][0]["measurements"][0]["metrics"]["latency_ms"]["value"], 1.5);
}
