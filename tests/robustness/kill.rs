//! `kill -9` at seeded moments of runs that pin, build, measure, accept and report, and of `gc`.

use crate::support::{Rig, Running};
use boardrig_core::Digest;
use boardrig_lock::{Lockfile, Policy};
use boardrig_results::{Baseline, Database};
use std::collections::BTreeSet;
use std::time::Instant;

const RUN: &[&str] = &["run", "nightly", "--accept", "--json"];
const GC: &[&str] = &["gc", "--max-size", "0B", "--downloads"];

/// Gives every task new work, and moves two pins.
fn change(rig: &Rig, night: usize) {
    let source = |name: &str| {
        rig.write(&format!("recipes/files/{name}-{night}"), format!("{name} {night}\n"));
        format!(
            "kind: source\nname: {name}\nurl: file://@TMP@/project/recipes/files/{name}-{night}\nfilename: text\n---\n"
        )
    };
    rig.recipes(&format!(
        "{}{}kind: step
name: part
matrix: {{n: [1, 2, 3, 4, 5, 6]}}
inputs: {{a: 'a:text', b: 'b:text'}}
run: seq {{{{ matrix.n }}}}000 | cat {{{{ inputs.a }}}} {{{{ inputs.b }}}} - > {{{{ out }}}}/text
---
kind: step
name: whole
inputs: {{parts: 'part:text'}}
run: cat {{{{ inputs.parts }}}} > {{{{ out }}}}/text
---
kind: benchmark
name: count
boards: [local]
matrix: {{n: [1, 2]}}
inputs: {{text: 'whole:text'}}
invocations: 1
run: wc -l < {{{{ inputs.text }}}}
parse: {{metrics: {{lines: {{regex: '([0-9]+)', better: lower}}}}}}
---
{{kind: report, name: default, sections: [results], history: 1}}
---
{{kind: pipeline, name: nightly, targets: [part, whole, count], baseline: main}}",
        source("a"),
        source("b"),
    ));
}

/// Whatever is there is whole, and no finished run is lost.
fn assert_sound(rig: &Rig, finished: &BTreeSet<String>) {
    let (mut blobs, mut databases) = (0, 0);
    for file in [rig.path(".boardrig"), rig.outside("cache")].into_iter().flat_map(walkdir::WalkDir::new).flatten() {
        let name = file.file_name().to_str().unwrap();
        if let (Ok(named), true) = (name.parse::<Digest>(), file.path().parent().unwrap().ends_with("blobs")) {
            assert_eq!(Digest::of(std::fs::read(file.path()).unwrap()), named);
            blobs += 1;
        } else if name.ends_with(".db") {
            // On a copy, so that recovery is left to boardrig.
            let copy = tempfile::tempdir().unwrap();
            for name in [name.to_owned(), format!("{name}-wal")] {
                let _ = std::fs::copy(file.path().with_file_name(&name), copy.path().join(name));
            }
            let connection = rusqlite::Connection::open(copy.path().join(name)).unwrap();
            let verdict: String = connection.query_row("PRAGMA integrity_check", [], |row| row.get(0)).unwrap();
            assert_eq!(verdict, "ok", "{name}");
            databases += 1;
            if name == "results.db" {
                let results = Database::open(copy.path()).unwrap();
                for run in results.runs().unwrap() {
                    let cells = results.measurements(&run.id).unwrap().len();
                    assert_eq!(cells, results.summaries(&run.id).unwrap().len());
                    assert!(run.exit.is_none() || cells == 2);
                }
                finished.iter().for_each(|id| assert_eq!(results.run(Some(id)).unwrap().exit, Some(0)));
            }
        }
    }
    assert!(blobs > 0 && databases == 2, "{blobs} blobs and {databases} databases");
    assert_eq!(Lockfile::open(&rig.root(), Policy::default()).unwrap().digests().len(), 2);
    assert_eq!(Baseline::require(&rig.root(), "main").unwrap().cells.len(), 2);
}

/// Runs to the end, checks every output and its provenance, and returns the run's id.
fn finish(rig: &Rig, night: usize) -> String {
    let run = rig.run(RUN).exits(0);
    let part =
        |n: usize| format!("a {night}\nb {night}\n{}", String::from_iter((1..=n * 1000).map(|at| format!("{at}\n"))));
    let mut expected = Vec::from_iter((1..=6).map(|n| (format!("step/part[n={n}]"), part(n))));
    expected.push(("step/whole".to_owned(), (1..=6).map(part).collect()));
    for (id, text) in expected {
        assert!(rig.read(run.task(&id)["outputs"]["text"]["path"].as_str().unwrap()) == text, "{id}, night {night}");
        let statement: serde_json::Value = serde_json::from_str(&rig.read(&run.field(&id, "provenance"))).unwrap();
        assert_eq!(statement["subject"][0]["digest"]["sha256"], Digest::of(text).to_string(), "{id}, night {night}");
    }
    assert_eq!(run.task("benchmark/count[board=local,n=1]")["metrics"]["lines"]["value"], 21_012.0);
    run.json()["run"].as_str().unwrap().to_owned()
}

/// A moment is a seeded share of the time that the command last took. One that comes too late does not count.
fn kill(moments: usize) {
    let (rig, mut random) = (Rig::new(""), fastrand::Rng::with_seed(9));
    let (mut finished, mut killed, mut lengths) = (BTreeSet::new(), 0, [Default::default(); 2]);
    let mut night = 0;
    while killed < moments {
        night += 1;
        change(&rig, night);
        // Every tenth night is undisturbed, to follow the machine's speed.
        if night % 10 == 1 {
            let start = Instant::now();
            finished.insert(finish(&rig, night));
            lengths[0] = start.elapsed();
            rig.run(GC).exits(0);
            lengths[1] = start.elapsed() - lengths[0];
            continue;
        }
        for (args, length) in [RUN, GC].into_iter().zip(lengths).take(1 + usize::from(random.u8(..5) == 0)) {
            let mut running = Running::new(rig.command(args));
            std::thread::sleep(length.mul_f64(random.f64()));
            running.child.kill().unwrap();
            let outcome = running.wait();
            assert!(matches!(outcome.code, None | Some(0)), "night {night}: {}", outcome.stderr);
            killed += usize::from(outcome.code.is_none());
            assert_sound(&rig, &finished);
        }
        if random.bool() || killed >= moments {
            finished.insert(finish(&rig, night));
        }
    }
    assert_sound(&rig, &finished);
    println!("{killed} kills in {night} nights");
}

#[test]
fn at_a_few_moments() {
    kill(5);
}

#[test]
#[ignore = "slow"]
fn at_200_moments() {
    kill(200);
}

#[test]
fn provenance_that_a_killed_run_left_cut_short_or_stale_is_written_again() {
    let (rig, path) = (Rig::new(""), "out/provenance/step/whole.intoto.json");
    change(&rig, 1);
    finish(&rig, 1);
    let stale = rig.read(path);
    change(&rig, 2);
    finish(&rig, 2);
    let whole = rig.read(path);
    for left in [&stale, &whole[..whole.len() - 9]] {
        rig.write(path, left);
        finish(&rig, 2);
    }
}
