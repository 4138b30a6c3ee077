//! The backend `llama-cpp`, with the real llama.cpp on SmolLM2-135M-Instruct.

use crate::servers::{Options, Server};
use crate::support::{Outcome, Rig};
use crate::{Find, board, ends, passes, value, with_cache};
use serde_json::Value;

const PROSE: &str = include_str!("../../recipes/backends/files/float-gguf/prose.txt");

/// The model `smol` in f16, and the step `made` that also writes it quantised, and converted wrongly.
const SMOL: &str = "
kind: source
name: smollm2
huggingface: HuggingFaceTB/SmolLM2-135M-Instruct
files: [config.json, tokenizer.json, model.safetensors]
---
kind: step
name: made
toolchain: llama-cpp
inputs: {script: ./files/smollm2_gguf.py, weights: smollm2}
run: |
  python {{ inputs.script }} {{ inputs.weights }} {{ out }}/f16.gguf
  python {{ inputs.script }} {{ inputs.weights }} {{ out }}/ruined.gguf --ruined
  llama-quantize {{ out }}/f16.gguf {{ out }}/q4_0.gguf q4_0
---
{kind: model, name: smol, files: {gguf: 'made:f16.gguf'}}
---
{kind: model, name: quantised, files: {gguf: 'made:q4_0.gguf'}, precision: q4_0}
";

fn project(recipes: &str) -> Rig {
    let rig = with_cache(Rig::new(recipes));
    rig.write("recipes/smol.yaml", SMOL);
    rig.write("recipes/files/smollm2_gguf.py", include_str!("files/smollm2_gguf.py"));
    rig
}

/// A benchmark of `llama-cpp` with one invocation. It ends in `---`.
fn benchmark(name: &str, keys: &str) -> String {
    format!("{{kind: benchmark, name: {name}, backends: [llama-cpp], invocations: 1, {keys}}}\n---\n")
}

/// A benchmark's cell, with its `facts` and `notes` from the report.
fn reported(rig: &Rig, run: &Outcome, words: &str) -> Value {
    let mut cell = run.find(&format!("benchmark/{words}"));
    let report: Value = serde_json::from_str(&rig.read("out/reports/latest/report.json")).unwrap();
    let stored =
        report["runs"][0]["measurements"].as_array().unwrap().iter().find(|one| one["id"] == cell["id"]).unwrap();
    for key in ["facts", "notes"] {
        cell[key] = stored[key].clone();
    }
    cell
}

fn fact<'a>(cell: &'a Value, name: &str) -> &'a str {
    cell["facts"][name].as_str().unwrap_or_else(|| panic!("no {name} in {cell:#}"))
}

fn notes(cell: &Value, words: &str) -> bool {
    cell["notes"].to_string().contains(words)
}

#[test]
#[ignore = "slow"]
fn each_quantisation_is_timed_and_scored_against_the_unquantised_model() {
    let types = "models: [smol], boards: [here], matrix: {precision: [f16, q4_k_m, q4_0], prompt_tokens: [40]}";
    let rig = project(
        &[
            "{kind: board-type, name: plain}\n---\n".to_owned(),
            board("here", "plain"),
            benchmark("types", &format!("{types}, params: {{generated_tokens: 4}}")),
            benchmark("given", "models: [quantised], boards: [here], matrix: {threads: [2]}"),
            benchmark("again", "models: [quantised], simulate: true, matrix: {precision: [q4_0, q8_0]}"),
        ]
        .concat(),
    );
    let run = rig.json(&["run", "types", "given", "again"], 0);
    let [f16, q4_k_m, q4_0] =
        ["f16", "q4_k_m", "q4_0"].map(|one| reported(&rig, &run, &format!("types precision={one}")));
    for cell in [&f16, &q4_k_m, &q4_0] {
        passes(cell);
        assert_eq!((fact(cell, "prompt_tokens"), fact(cell, "generated_tokens")), ("40", "4"));
        assert!((value(cell, "ttft_ms") * value(cell, "prefill_tps") / 40e3 - 1.0).abs() < 1e-3, "{cell:#}");
        assert!((value(cell, "latency_ms") * value(cell, "decode_tps") / 1e3 - 1.0).abs() < 1e-3, "{cell:#}");
        assert!(value(cell, "load_ms") > 0.0 && value(cell, "threads") == 1.0);
        // Every weight is read, so it is resident.
        let weights_mib = value(cell, "model_bytes") / 1_048_576.0;
        assert!((weights_mib..weights_mib + 200.0).contains(&value(cell, "peak_rss_mib")), "{cell:#}");
        assert!(fact(cell, "system_info").contains("n_threads = 1 "));
        assert!((24.0..27.0).contains(&value(cell, "float_perplexity")), "{cell:#}");
    }
    assert!(value(&f16, "kl_divergence") < 1e-3 && value(&f16, "top_token_agreement") > 0.98, "{f16:#}");
    assert!(value(&f16, "bits_per_weight") == 16.0 && !notes(&f16, "fell back"));
    assert!((0.03..0.07).contains(&value(&q4_k_m, "kl_divergence")), "{q4_k_m:#}");
    assert!(value(&q4_k_m, "bits_per_weight") == 6.17 && notes(&q4_k_m, "180 of 272 tensors fell back"));
    assert!(value(&q4_0, "quantised_pct") > 99.9 && !notes(&q4_0, "already quantised"));
    // llama-perplexity printed 0.198 ± 0.007 and 77.2 ± 1.9 %.
    for (name, expected, error) in [("kl_divergence", 0.198, 0.007), ("top_token_agreement", 0.772, 0.019)] {
        let score = &q4_0["metrics"][name];
        let width = score["high"].as_f64().unwrap() - score["low"].as_f64().unwrap();
        assert!((value(&q4_0, name) - expected).abs() < error && (3.5..4.3).contains(&(width / error)), "{score:#}");
        assert_eq!((&score["n"], &score["scope"]), (&508.into(), &"built-in text".into()));
    }

    for cell in ["given precision=q4_0", "again precision=q4_0"].map(|cell| reported(&rig, &run, cell)) {
        passes(&cell);
        assert!(notes(&cell, "already quantised") && cell["metrics"]["kl_divergence"].is_null(), "{cell:#}");
        assert!((value(&cell, "perplexity") / value(&q4_0, "perplexity") - 1.0).abs() < 0.01, "{cell:#}");
    }
    assert_eq!(value(&run.find("benchmark/given"), "threads"), 2.0);
    assert_eq!(run.find("benchmark/again precision=q8_0")["status"], "unsupported");
}

#[test]
#[ignore = "slow"]
fn a_ruined_file_fails_a_default_gate() {
    let rig = project(
        "kind: backend
name: ruining
extends: llama-cpp
convert:
  inputs: {wrong: 'made:ruined.gguf'}
  run: python {{ inputs.scripts }}/convert.py {{ inputs.wrong }} {{ out }}/model.gguf
---
{kind: model, name: ruined, files: {gguf: 'made:ruined.gguf'}}
---
{kind: benchmark, name: converted, models: [smol], backends: [ruining], simulate: true}
---
{kind: benchmark, name: given, models: [ruined], backends: [llama-cpp], simulate: true}",
    );
    let run = rig.json(&["run", "converted", "given"], 3);
    ends(&run.find("benchmark/converted"), "measured", "kl_divergence");
    ends(&run.find("benchmark/converted"), "measured", "top_token_agreement");
    // It agrees with itself.
    ends(&run.find("benchmark/given"), "measured", "perplexity");
}

#[test]
#[ignore = "slow"]
fn a_text_gives_the_same_score_however_it_was_saved_or_is_refused_with_the_cause() {
    let windows = format!("\u{feff}{}", PROSE.replace('\n', "\r\n"));
    let texts: [(&str, Vec<u8>, u32); 7] = [
        ("plain", PROSE.into(), 2),
        ("windows", windows.clone().into(), 2),
        ("wide", windows.encode_utf16().flat_map(u16::to_le_bytes).collect(), 2),
        ("short", "Too few words.".into(), 1),
        ("outrun", PROSE.into(), 5),
        ("latin", b"caf\xe9".into(), 1),
        ("empty", "\n".into(), 1),
    ];
    let rig = project("");
    let mut recipes = String::new();
    for (name, text, count) in &texts {
        rig.write(&format!("recipes/files/{name}.txt"), text);
        recipes += &format!(
            "{{kind: dataset, name: {name}-text, format: text, samples: ./files/{name}.txt}}\n---\n\
             {{kind: benchmark, name: {name}, models: [smol], backends: [llama-cpp], simulate: true, \
             matrix: {{precision: [q4_0]}}, accuracy: {{dataset: {name}-text, count: {count}, metric: kl_divergence}}}}\n---\n"
        );
    }
    rig.recipes(&recipes);
    let run = rig.json(&[&["run"], &texts.each_ref().map(|(name, ..)| *name)[..]].concat(), 1);
    let plain = run.find("benchmark/plain");
    passes(&plain);
    let score = &plain["metrics"]["kl_divergence"];
    assert_eq!((&score["n"], &score["scope"]), (&254.into(), &"plain-text".into()));
    for name in ["windows", "wide"] {
        assert_eq!(value(&run.find(&format!("benchmark/{name}")), "kl_divergence"), value(&plain, "kl_divergence"));
    }
    ends(&run.find("dataset=short-text stage=float"), "failed", "too short: it has 4 tokens, and scoring needs 512");
    ends(&run.find("dataset=outrun-text stage=float"), "failed", "`count: 5` needs 1280");
    ends(&run.find("dataset=latin-text stage=samples"), "failed", "latin.txt is not text in UTF-8");
    ends(&run.find("dataset=empty-text stage=samples"), "failed", "it has no text");
}

#[test]
#[ignore = "slow"]
fn a_board_runs_the_programs_that_were_sent_or_its_own() {
    let short = "models: [quantised], accuracy: {count: 1}";
    let rig = project("");
    let own = rig.outside("own");
    rig.recipes(
        &[
            format!("{{kind: board-type, name: built, params: {{llama_cpp: {}}}}}\n---\n", own.display()),
            "{kind: board-type, name: bare, params: {llama_cpp: /nowhere}}\n---\n".to_owned(),
            board("built-01", "built"),
            board("bare-01", "bare"),
            benchmark("sent", &format!("{short}, boards: [remote]")),
            benchmark("own", &format!("{short}, boards: [built]")),
            benchmark("wrong", &format!("{short}, boards: [bare, foreign]")),
            benchmark("list", &format!("{short}, boards: [remote], params: {{prompt_tokens: '8,16'}}")),
        ]
        .concat(),
    );
    let server = Server::with(Options { login: "export PATH=/usr/bin:/bin".to_owned(), ..Default::default() });
    rig.write("boards/remote.yaml", server.board("remote"));
    let uname = rig.outside("arm/uname");
    rig.sh(&format!(
        "mkdir {0}; printf '#!/bin/sh\\n/bin/uname \"$@\" | sed s/x86_64/aarch64/\\n' >{1}; chmod +x {1}",
        rig.outside("arm").display(),
        uname.display()
    ));
    let login = format!("export PATH={}:/usr/bin:/bin", rig.outside("arm").display());
    let foreign = Server::with(Options { login, ..Default::default() });
    rig.write("boards/foreign.yaml", foreign.board("foreign"));

    let sent = rig.json(&["run", "sent"], 0).find("benchmark/sent");
    passes(&sent);
    assert!(value(&sent, "decode_tps") > 0.0 && sent["metrics"]["perplexity"]["n"] == 127, "{sent:#}");

    // The toolchain's programs stand for a build on the board. They differ from those that are sent by using MKL.
    rig.write(
        "recipes/prefix.yaml",
        "{kind: step, name: prefix, toolchain: llama-cpp, run: 'printf %s \"$LLAMA_PREFIX\" >{{ out }}/path'}",
    );
    rig.run(&["run", "prefix"]).exits(0);
    std::os::unix::fs::symlink(rig.read("out/prefix/path") + "/bin", &own).unwrap();
    let run = rig.json(&["run", "own"], 0);
    assert!(run.tasks().iter().all(|task| task["id"] != "step/llama-cpp-runtime"));
    passes(&run.find("benchmark/own"));
    assert!((value(&run.find("benchmark/own"), "perplexity") / value(&sent, "perplexity") - 1.0).abs() < 0.01);

    let run = rig.json(&["run", "wrong", "list"], 1);
    assert!(run.tasks().iter().any(|task| task["id"] == "step/llama-cpp-runtime"));
    for cell in ["wrong board=bare", "wrong board=foreign", "list"] {
        assert_eq!(run.find(&format!("benchmark/{cell}"))["status"], "failed");
    }
    run.says("/nowhere, which has no llama-bench")
        .says("is for x86_64, and this board is aarch64")
        .says("`prompt_tokens` is a whole number");
}
