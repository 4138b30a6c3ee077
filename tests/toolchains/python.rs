//! Python environments, from an index that each test writes.

use crate::fixtures::{Image, busybox};
use crate::support::Rig;
use crate::{STEP, TOOLCHAIN, go_cold, recipes, result, run, sh};

const SHOW: &str = "python -c 'import app, base; print(app.TEXT, base.TEXT)'; app";

/// Writes a wheel whose module has `TEXT`, and whose command prints it.
fn publish(rig: &Rig, name: &str, version: &str, text: &str, requires: &str) {
    let script = format!(
        r#"rm -rf ../wheel; mkdir -p ../wheel/{name}-{version}.dist-info; cd ../wheel
        printf 'TEXT = "{text}"\ndef main(): print("command", TEXT)\n' > {name}.py; cd *-info
        printf 'Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{requires}' > METADATA
        printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n' > WHEEL
        printf '[console_scripts]\n{name} = {name}:main\n' > entry_points.txt; : > RECORD; cd ..
        python3 -m zipfile -c ../index/{name}-{version}-py3-none-any.whl *"#
    );
    sh(&rig.outside("index"), &script);
}

fn rig(toolchain: &str, script: &str) -> Rig {
    let mut rig = crate::rig(toolchain, script, "");
    publish(&rig, "app", "1.0", "app1", r"Requires-Dist: base\n");
    publish(&rig, "base", "1.10", "base1", "");
    for (name, value) in [("PIP_CONFIG_FILE", "/dev/null"), ("PIP_NO_INDEX", "1")] {
        rig.set_env(name, value);
    }
    rig.set_env("PIP_FIND_LINKS", rig.outside("index").display());
    rig
}

#[test]
fn every_package_is_pinned_by_hash_and_moves_only_on_request() {
    let rig = rig("python: {packages: [app]}", SHOW);
    assert_eq!(result(&rig), "app1 base1\ncommand app1");
    let lock = rig.read("boardrig.lock");
    for wheel in sh(&rig.outside("index"), "sha256sum *").lines() {
        assert!(lock.contains(&wheel[..64]) && !lock.contains(rig.dir.path().to_str().unwrap()), "{lock}");
    }
    assert_eq!(rig.json(&["run", STEP, "--offline", "--locked"], 0).status(TOOLCHAIN), "cached");

    publish(&rig, "base", "2.0", "base2", "");
    go_cold(&rig);
    rig.json(&["run", STEP, "--offline"], 4);
    assert!(result(&rig).starts_with("app1 base1"));
    rig.run(&["lock", "--update", "tools"]).exits(0).says("1.10 → 2.0");
    assert!(result(&rig).starts_with("app1 base2"));
}

#[test]
fn a_package_that_changes_between_two_cold_builds_is_refused_and_the_rerun_is_right() {
    let rig = rig("python: {packages: [base]}", "base");
    rig.run(&["lock"]).exits(0);
    sh(rig.dir.path(), "cp -r index good");
    publish(&rig, "base", "1.10", "swapped", "");
    go_cold(&rig);
    run(&rig, 1).says("differs from its pin").says("lock --update");
    sh(rig.dir.path(), "cp good/* index");
    assert_eq!(result(&rig), "command base1");
}

#[test]
fn a_vendors_wheel_installs_and_the_machines_packages_stay_out() {
    let toolchain = "python: {wheels: [./files], no_deps: [app]}\nenv: {SITE: \"{{ site_packages }}\"}";
    let rig = rig(toolchain, "cd $SITE; ls *.py; python -c 'import pip' 2>/dev/null || echo alone");
    publish(&rig, "vendor", "3", "vendor", "");
    sh(&rig.path("recipes/files"), "mv ../../../index/vendor* .");
    assert_eq!(result(&rig), "app.py\nvendor.py\nalone");
}

#[test]
fn a_missing_package_or_interpreter_is_named() {
    let rig = rig("python: {packages: [app==9]}", "true");
    assert!(run(&rig, 1).field(TOOLCHAIN, "error").contains("app==9"));
    rig.recipes(&recipes("python: {version: \"3.99\"}", "true", ""));
    let offline = rig.run(&["run", crate::STEP, "--offline"]);
    assert_ne!(offline.says("PATH has no Python 3.99").code, Some(0));
    rig.recipes(&recipes(&format!("{}\npython: {{packages: [app]}}", busybox("")), "true", ""));
    run(&rig, 1).says("the image has no Python");
}

#[test]
#[ignore = "slow"]
fn an_environment_is_installed_in_a_container_and_keeps_none_of_the_machines_settings() {
    let image = Image::python();
    let script = format!("{SHOW}; echo ${{PIP_FIND_LINKS:-none}}; ls /sys/class/net | grep eth || echo offline");
    let rig = rig(&format!("{}\npython: {{packages: [app]}}", image.toolchain("")), &script);
    assert_eq!(result(&rig), "app1 base1\ncommand app1\nnone\noffline");
    let again = rig.json(&["run", STEP, "--offline", "--locked"], 0);
    assert_eq!([again.status(TOOLCHAIN), again.status(STEP)], ["cached", "cached"]);
}

#[test]
fn an_archive_holds_the_wheels() {
    let rig = rig("python: {packages: [app]}", SHOW);
    let result = crate::rebuilt_from_archive(&rig, || drop(sh(&rig.outside("index"), "rm *.whl")));
    assert_eq!(result, "app1 base1\ncommand app1");
}
