//! Bisection over what is not a commit: toolchains, files and recipes.

use crate::*;

/// The latency adds up a toolchain's variable, a model file, a folder, a download and a pinned git source.
fn recipes(sdk: u32, download: &str) -> String {
    format!(
        "{{kind: toolchain, name: sdk, host: {{}}, env: {{COST: '{sdk}'}}}}
---
{{kind: source, name: app, git: ../../app, revision: main}}
---
{{kind: source, name: blob, url: 'file://@TMP@/{download}', filename: blob}}
---
kind: step
name: program
toolchain: sdk
inputs: {{app: 'app:cost', blob: 'blob:blob', model: ./files/model, calibration: ./files/calibration}}
run: |
  head -qn1 {{{{ inputs.app }}}} {{{{ inputs.blob }}}} {{{{ inputs.model }}}} {{{{ inputs.calibration }}}}/* > parts
  echo $(($(paste -sd+ parts) + COST)) > {{{{ out }}}}/cost
---
kind: benchmark
name: spin
inputs: {{cost: 'program:cost'}}
invocations: 3
run: echo took $(cat {{{{ inputs.cost }}}}) ms
parse: {{metrics: {{latency_ms: {{regex: 'took ([0-9]+) ms'}}}}}}
---
{{kind: pipeline, name: nightly, targets: [spin], baseline: main}}"
    )
}

fn started() -> (Rig, Repository) {
    let (rig, app) = project(&recipes(10, "one"));
    sh(rig.dir.path(), "echo 10 > one");
    rig.write("recipes/files/model", "10\n");
    rig.write("recipes/files/calibration/a", "10\n");
    rig.json(&["run", "nightly", "--accept"], 0);
    (rig, app)
}

/// Changes all five pins, of which only this one costs more.
fn change_all(rig: &Rig, app: &Repository, guilty: &str) {
    let cost = |pin: &str, usual: u32| if pin == guilty { usual + 70 } else { usual };
    rig.recipes(&recipes(cost("toolchain/sdk", 11), "two"));
    sh(rig.dir.path(), &format!("printf '{}\\nnew' > two", cost("source/blob", 10)));
    rig.write("recipes/files/model", format!("{}\nnew", cost("./recipes/files/model", 10)));
    rig.write("recipes/files/calibration/b", format!("{}\n", cost("./recipes/files/calibration", 0)));
    app.commit("Change", &format!("printf '{}\\nnew' > cost", cost("source/app", 100)));
    app.idle(2);
    rig.json(&["lock", "--update", "app"], 0);
    rig.json(&["run", "nightly"], 3);
}

#[test]
fn the_one_guilty_pin_is_found_among_five_that_changed() {
    for guilty in ["toolchain/sdk", "source/blob", "./recipes/files/model", "./recipes/files/calibration", "source/app"]
    {
        let (rig, app) = started();
        change_all(&rig, &app, guilty);
        let before = users_files(&rig);
        let found = rig.json(&["bisect", "spin"], 0).json();
        assert_eq!(found["culprits"].as_array().unwrap().len(), 1, "{found}");
        assert_eq!(found["culprit"]["pin"], guilty, "{found}");
        assert_eq!(found["culprit"]["subject"].as_str(), (guilty == "source/app").then_some("Change"));
        assert_eq!(users_files(&rig), before);
    }
}

#[test]
fn a_fresh_runner_finds_the_baselines_versions_in_the_projects_history() {
    let (rig, app) = started();
    rig.write(".gitignore", "/out/\n/.boardrig/\n");
    let repository = Repository::new(&rig.root());
    repository.commit("Start", "rm -rf .boardrig");
    change_all(&rig, &app, "./recipes/files/model");
    repository.commit("Upgrade", ":");
    assert_eq!(rig.json(&["bisect", "spin"], 0).json()["culprit"]["pin"], "./recipes/files/model");
}

#[test]
fn a_version_that_cannot_be_had_is_an_error_and_gc_keeps_those_of_the_baseline() {
    let (rig, app) = started();
    change_all(&rig, &app, "toolchain/sdk");
    let kept = || rig.sh("ls .boardrig/kept/versions | wc -l").parse::<u32>().unwrap();
    let all = kept();
    rig.json(&["gc", "--max-size", "0"], 0);
    assert!(kept() < all);
    assert_eq!(rig.json(&["bisect", "spin"], 0).json()["culprit"]["pin"], "toolchain/sdk");

    sh(rig.dir.path(), "rm -rf one cache");
    rig.json(&["bisect", "spin"], 1).says("the good end cannot be measured: source/blob");
    rig.sh("rm -r .boardrig/kept");
    rig.json(&["bisect", "spin"], 2).says("./recipes/files/model").says("can no longer be had");
}

#[test]
fn a_program_of_this_machine_that_cannot_be_put_back_is_not_taken_for_the_board() {
    let (mut rig, _app) = project(
        "{kind: toolchain, name: cc, host: {tools: [my-cc]}}
---
{kind: step, name: program, toolchain: cc, run: 'my-cc > {{ out }}/cost'}
---
kind: benchmark
name: spin
inputs: {cost: 'program:cost'}
invocations: 3
run: echo took $(cat {{ inputs.cost }}) ms
parse: {metrics: {latency_ms: {regex: 'took ([0-9]+) ms'}}}
---
{kind: pipeline, name: nightly, targets: [spin], baseline: main}",
    );
    rig.set_env("PATH", format!("{}:{}", rig.outside("bin").display(), std::env::var("PATH").unwrap()));
    let install =
        |cost: u32| sh(&rig.outside("bin"), &format!("printf '#!/bin/sh\\necho {cost}' > my-cc; chmod +x my-cc"));
    install(10);
    rig.json(&["run", "nightly", "--accept"], 0);
    install(200);
    rig.json(&["run", "nightly"], 3);
    let found = rig.json(&["bisect", "spin"], 4).says("could not be put back: toolchain cc").json();
    assert_eq!(found["culprit"], Value::Null);
}
