use crate::servers::{Options, Server};
use crate::support::Rig;
use crate::{passes, value, with_cache};
use serde_json::Value;

#[test]
fn the_quickstart_runs_here_and_then_over_ssh_without_rebuilding() {
    let rig = with_cache(Rig::empty());
    rig.run(&["init"]).exits(0);
    let cells = |tasks: Vec<Value>| -> Vec<Value> {
        tasks.into_iter().filter(|task| task["id"].as_str().unwrap().starts_with("benchmark/")).collect()
    };
    let first = rig.json(&["run", "quickstart", "--wait", "30m"], 0);
    let here = cells(first.tasks());
    assert_eq!(here.len(), 8);
    for cell in &here {
        passes(cell);
        let id = cell["id"].as_str().unwrap();
        assert!(value(cell, "latency_ms") > 0.0 && value(cell, "preprocess_ms") > 0.0);
        assert!(value(cell, "agreement") > 0.8, "{cell:#}");
        // An int8 model that matches the float one exactly was not quantised.
        assert_eq!(value(cell, "output_cosine") > 0.999_999, id.contains("fp32"), "{cell:#}");
        if id.contains("fashion-cnn") {
            assert!((0.87..0.9).contains(&value(cell, "top1")), "{cell:#}");
            assert_eq!(cell["metrics"]["top1"]["n"], 10_000);
        }
    }
    let report = rig.read(&format!("out/reports/{}/report.html", first.json()["run"].as_str().unwrap()));
    assert!(report.contains("fashion-cnn") && report.contains("Zalando"));

    // The runtime that is sent fits the Python that built it, so the board gets this machine's PATH.
    let login = format!("export PATH='{}'", std::env::var("PATH").unwrap());
    let server = Server::with(Options { login, ..Default::default() });
    rig.write("boards/remote.yaml", server.board("remote"));
    rig.write("recipes/runtimes.yaml", "kind: benchmark\nname: cpu-runtimes\nextends: cpu-runtimes\ninvocations: 2\n");
    let second = rig.json(&["run", "quickstart", "--board", "remote", "--offline"], 0);
    assert!(second.tasks().iter().all(|task| task["status"] != "built"), "{}", second.stderr);
    let there = cells(second.tasks());
    assert_eq!(there.len(), 8);
    for cell in &there {
        assert_eq!((&cell["status"], &cell["board"]), (&"measured".into(), &"remote".into()));
        let id = cell["id"].as_str().unwrap().replace("remote", "local");
        assert_eq!(value(cell, "output_cosine"), value(&first.task(&id), "output_cosine"));
    }
}
