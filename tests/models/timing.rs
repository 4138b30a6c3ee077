//! What the harness measures beside the inference, and how often it runs.

use crate::support::Rig;
use crate::{Find, board, ends, passes, project, value};
use serde_json::Value;

/// The stored result of a benchmark's one cell, which has the samples and facts.
fn stored(rig: &Rig, benchmark: &str) -> Value {
    let report: Value = serde_json::from_str(&rig.read("out/reports/latest/report.json")).unwrap();
    let cells = report["runs"][0]["measurements"].as_array().unwrap();
    cells.iter().find(|cell| cell["benchmark"] == benchmark).unwrap_or_else(|| panic!("{:#}", cells[0])).clone()
}

#[test]
fn a_cell_times_as_many_runs_as_asked_and_whole_passes_from_an_encoded_frame() {
    let rig = project(&format!(
        "{}{{kind: board-type, name: pc}}
---
kind: step
name: photos
toolchain: onnxruntime
run: python -c \"import sys, PIL.Image; PIL.Image.new('RGB', (64, 48), 'red').save(sys.argv[1])\" {{{{ out }}}}/red.png
---
{{kind: dataset, name: photos, format: images, samples: step/photos}}
---
{{kind: model, name: classifier, extends: hues, outputs: {{scores: classes}}}}
---
{{kind: benchmark, name: counted, models: [classifier], boards: [desk], backends: [onnxruntime], invocations: 1, params: {{runs: 250}}}}
---
{{kind: benchmark, name: own-frame, extends: counted, backends: [ncnn], warmup: 7, params: {{runs: 2}},
  matrix: {{threads: [2]}}, accuracy: {{dataset: photos}}}}
---
{{kind: step, name: bare, extends: onnxruntime-runtime, run: 'python {{{{ inputs.tools }}}}/bundle.py {{{{ out }}}} numpy onnxruntime'}}
---
{{kind: benchmark, name: no-pillow, extends: counted, inputs: {{runtime: bare}}}}
---
{{kind: benchmark, name: none, extends: counted, params: {{runs: 0}}}}",
        board("desk", "pc")
    ));
    let run = rig.json(&["run", "counted", "own-frame", "no-pillow", "none"], 1);
    ends(&run.find("benchmark/none"), "failed", "`runs` is a whole number from 1");
    assert_eq!(stored(&rig, "counted")["facts"]["timed_by"], "the native runner");
    assert_eq!(stored(&rig, "own-frame")["facts"]["timed_by"], "Python");
    for (name, warmup, runs, threads, frame) in
        [("counted", 3, 250, 1.0, "1920x1080 JPEG"), ("own-frame", 7, 2, 2.0, "64x48 PNG")]
    {
        passes(&run.find(&format!("benchmark/{name}")));
        let cell = stored(&rig, name);
        let invocation = &cell["metrics"]["latency_ms"]["invocations"][0];
        assert_eq!(invocation["warmup"].as_array().unwrap().len(), warmup);
        assert_eq!(invocation["samples"].as_array().unwrap().len(), runs);
        assert!(cell["facts"]["frame"].as_str().unwrap().starts_with(frame), "{cell:#}");
        assert_eq!(value(&cell, "threads"), threads);
        for metric in ["load_ms", "peak_rss_mib", "threads", "preprocess_ms", "postprocess_ms", "end_to_end_ms"] {
            assert!(value(&cell, metric) > 0.0 && cell["metrics"][metric]["companion"] == true, "{metric}\n{cell:#}");
        }
        assert!(value(&cell, "end_to_end_ms") > value(&cell, "preprocess_ms"), "{cell:#}");
    }
    let bare = stored(&rig, "no-pillow");
    assert!(value(&bare, "normalise_ms") > 0.0 && value(&bare, "postprocess_ms") > 0.0);
    assert!(bare["metrics"]["preprocess_ms"].is_null() && bare["metrics"]["end_to_end_ms"].is_null(), "{bare:#}");
    assert_eq!(bare["facts"]["frame"], "none: the board's Python has no Pillow");
}
