//! Mistakes in recipes, and input beyond the limits.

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
        (["run", "good", "good[n=2]"], "n"),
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
fn input_beyond_the_limits_is_refused() {
    let aliases: String =
        (1..12).map(|n| format!("  a{n}: &a{n} [{}]\n", vec![format!("*a{}", n - 1); 9].join(", "))).collect();
    let axes: Vec<String> = (0..9).map(|axis| format!("x{axis}: {:?}", Vec::from_iter(0..10))).collect();
    for (keys, cause) in [
        (format!("params:\n  a0: &a0 x\n{aliases}"), "values"),
        (format!("params: {{p: {}{}}}", "[".repeat(100_000), "]".repeat(100_000)), "error"),
        (format!("matrix: {{{}}}", axes.join(", ")), "more than 100000 cells"),
        (
            "env: {E: '{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}'}".into(),
            "loops too long",
        ),
        (format!("# {}", "x".repeat(17 << 20)), "at most 16 MiB"),
    ] {
        let check = Rig::new(&step("s", &keys, "true")).run(&["check"]).exits(2).says(cause);
        assert!(check.stderr.len() < 10_000);
    }
}

#[test]
fn an_output_cannot_leave_its_folder() {
    for output in ["../x", "/etc/passwd", "a/../../x"] {
        let rig = Rig::new(&format!("kind: step\nname: s\nrun: 'true'\noutputs: ['{output}']\n"));
        rig.run(&["check"]).exits(2).says("not inside the output folder");
    }
}

#[test]
fn a_newer_format_is_refused() {
    let rig = Rig::new("");
    rig.write("boardrig.lock", "format: 99\n");
    rig.run(&["check"]).exits(2).says("upgrade boardrig");
    rig.write("boardrig.yaml", "format: 2\n");
    rig.run(&["run"]).exits(2).says("project format 1, not 2");
}

#[test]
fn mangled_recipes_never_panic() {
    let sound = step(
        "a",
        "matrix: {n: [1, é]}\nparams: {p: &x [1, {k: v}], q: *x}\ntimeout: 1m",
        "echo {{ params.p[0] }} $(ls) 'é'",
    ) + &step("b", "extends: a\ninputs: {i: 'a[n=1]:o'}\nrequire: [x > 1]", "cat <<E\n${#x}\nE");
    let pieces = [
        "{", "}", "[", "]", ":", "\n", "\t", " ", "'", "\"", "{{", "{%", "*", "&", "!", "é", "\0", "\r", "-", "?", "|",
    ];
    let (rig, mut random) = (Rig::new(&sound), fastrand::Rng::with_seed(1));
    rig.run(&["check"]).exits(0);
    for _ in 0..80 {
        let mut text = sound.clone();
        for _ in 0..3 {
            let start = text.floor_char_boundary(random.usize(..text.len()));
            let end = text.floor_char_boundary(start + random.usize(..4));
            text.replace_range(start..end, random.choice(pieces).unwrap());
        }
        rig.recipes(&text);
        let check = rig.run(&["check"]);
        assert!(matches!(check.code, Some(0 | 2)), "{text}\n{}", check.stderr);
    }
}

#[test]
fn the_catalog_has_no_errors() {
    Rig::empty().run(&["-C", env!("CARGO_MANIFEST_DIR"), "check"]).exits(0).says("No errors");
}
