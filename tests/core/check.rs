//! Mistakes in recipes.

use crate::step;
use crate::support::Rig;

#[test]
fn every_error_is_reported_at_once_with_its_place_and_a_suggestion() {
    let rig = Rig::new("kind: step\nname: first\ntimeuot: 1m\nparams: {level: 1}\nrun: echo {{ params.levle }}\n");
    rig.write("pipelines/p.yaml", "kind: pipeline\nname: p\ntargets: [frist]\n---\nkind: stepp\nname: x\n");
    rig.write("boards/b.yml", "kind: step\nname: second\nrun: a\nrun: b\ntimeout: 10\ninputs: {f: ./files/dta.txt}\n");
    rig.write("boards/files/data.txt", "");
    rig.write("boards/files/not-a-recipe.yaml", "[unclosed");
    let check = rig.json(&["check"], 2);
    let expected = [
        ("boards/b.yml", 4, 1, "run", ""),
        ("boards/b.yml", 5, 10, "10", ""),
        ("boards/b.yml", 6, 13, "dta.txt", "`data.txt`"),
        ("pipelines/p.yaml", 3, 11, "frist", "`first`"),
        ("pipelines/p.yaml", 5, 7, "stepp", "`step`"),
        ("recipes/main.yaml", 3, 1, "timeuot", "`timeout`"),
        ("recipes/main.yaml", 5, 14, "params.levle", "`level`"),
    ];
    let errors = check.json()["errors"].as_array().unwrap().clone();
    assert_eq!(errors.len(), expected.len(), "{}", check.stderr);
    for (error, (file, line, column, word, help)) in errors.iter().zip(expected) {
        assert_eq!((&error["file"], &error["line"], &error["column"]), (&file.into(), &line.into(), &column.into()));
        assert!(error["snippet"].as_str().unwrap().contains(word), "{error}");
        assert!(error["help"].as_str().is_some_and(|said| said.contains(help)), "{error}");
        assert!(check.stderr.contains(&format!("{file}:{line}:{column}")));
    }
}

#[test]
fn a_cycle_names_its_members() {
    let link = |name: &str, next: &str| step(name, &format!("inputs: {{i: {next}}}"), "true");
    let inputs = [link("a", "b"), link("b", "c"), link("c", "a"), link("outside", "a")].concat();
    Rig::new(&inputs).run(&["check"]).exits(2).says("step/a → step/b → step/c → step/a");
    let extends = step("a", "extends: b", "true") + &step("b", "extends: a", "true");
    Rig::new(&extends).run(&["check"]).exits(2).says("step/a → step/b → step/a");
    let pipelines = "{kind: pipeline, name: a, targets: [b]}\n---\n{kind: pipeline, name: b, targets: [a]}";
    Rig::new(pipelines).run(&["check"]).exits(2).says("pipeline/a → pipeline/b → pipeline/a");
}

#[test]
fn nothing_runs_when_something_is_wrong() {
    let good = step("good", "matrix: {n: [1]}", "touch @TMP@/ran {{ out }}/o");
    let rig = Rig::new(&good);
    for (args, cause) in [
        (["run", "good", "godo"], "did you mean `good`"),
        (["run", "good", "good[n=2]"], "`n` has no value `2`"),
        (["run", "good", "good[n=1"], "good[n=1"),
        (["run", "good", "--jobs=0"], "--jobs"),
        (["run", "good", "--board=nowhere"], "nowhere"),
    ] {
        assert_eq!(rig.json(&args, 2).says(cause).json()["exit"], 2);
    }
    rig.recipes(&(good + &step("bad", "", "echo {{ nothing }}")));
    rig.json(&["run"], 2).says("`nothing` is undefined");
    assert!(!rig.outside("ran").exists());
}

#[test]
fn an_output_cannot_leave_its_folder() {
    for output in ["../x", "/etc/passwd", "a/../../x"] {
        let rig = Rig::new(&format!("kind: step\nname: s\nrun: 'true'\noutputs: ['{output}']\n"));
        rig.run(&["check"]).exits(2).says("not inside the output folder");
    }
}

#[test]
fn the_catalog_has_no_errors() {
    Rig::empty().run(&["-C", env!("CARGO_MANIFEST_DIR"), "check"]).exits(0).says("No errors");
}

#[test]
fn what_a_benchmark_of_models_would_ignore_or_trip_over_later_is_refused() {
    let rig = Rig::new(
        "{kind: benchmark, name: b, models: [resnet18], parse: {fail_on: [FATAL]}}
---
{kind: backend, name: mine, extends: ncnn, needs: {runtime: '>=banana'}}",
    );
    rig.run(&["check"]).exits(2).says("`parse` or `models`, not both").says("`>=banana` is not a range");
}
