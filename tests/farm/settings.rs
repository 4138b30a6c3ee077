//! Settings are applied for measuring, and put back however the run ends.

use crate::support::{wait_for_file, wait_until};
use crate::*;

const SETTINGS: &str = "settings:\n  @TMP@/cpufreq/policy*/scaling_governor: performance\n  @TMP@/hugepages: never\n\
    teardown: echo down >>@TMP@/log";

const ORIGINAL: [(&str, &str); 3] = [
    ("cpufreq/policy0/scaling_governor", "ondemand\n"),
    ("cpufreq/policy4/scaling_governor", "schedutil\n"),
    ("cpufreq/policy0/ondemand/up_threshold", "63\n"),
];

/// The script also does what the kernel does on a change of governor: it resets a tunable.
fn tuned(ending: &str) -> Rig {
    let run = "cat @TMP@/cpufreq/*/scaling_governor @TMP@/hugepages >@TMP@/seen; echo 95 >@TMP@/cpufreq/policy0/ondemand/up_threshold";
    let rig = rig(SETTINGS, &format!("run: {run}; touch @TMP@/began; {ending}\ninvocations: 1"));
    ORIGINAL.iter().for_each(|(path, value)| put(&rig, path, value));
    put(&rig, "hugepages", "always [madvise] never\n");
    rig
}

fn is_restored(rig: &Rig) -> bool {
    ORIGINAL.iter().all(|(path, value)| get(rig, path) == *value)
        && get(rig, "hugepages") == "madvise"
        && words(rig, "log") == ["down"]
}

#[test]
fn each_policy_gets_its_own_values_back_after_success_and_failure() {
    for exit in [0, 1] {
        let rig = tuned(&format!("exit {exit}"));
        rig.json(&["run"], exit);
        assert_eq!(words(&rig, "seen"), ["performance", "performance", "never"]);
        assert!(is_restored(&rig));
        let fact = format!("setting.{}", rig.outside("cpufreq/policy4/scaling_governor").display());
        assert_eq!(stored(&rig, CELL)["facts"][fact], "performance");
    }
}

#[test]
fn settings_are_back_when_an_interrupted_run_exits() {
    let rig = tuned("sleep 600");
    let run = rig.start(&["run", "--json"]);
    wait_for_file(&rig.outside("began"));
    run.signal("INT");
    assert_eq!(run.wait().exits(130).status(CELL), "cancelled");
    assert!(is_restored(&rig));
}

#[test]
fn the_board_restores_its_settings_by_itself_when_boardrig_is_killed() {
    let rig = tuned("sleep 600");
    let run = rig.start(&["run"]);
    wait_for_file(&rig.outside("began"));
    run.signal("KILL");
    wait_until("the settings are back", || is_restored(&rig));
}

#[test]
fn after_a_power_cut_the_next_run_restores_the_settings_first() {
    // What a power cut leaves: the changed files and the journal, with nothing running.
    let rig = tuned(
        "mkdir @TMP@/cut; cp -a @TMP@/cpufreq @TMP@/hugepages @TMP@/cut; mkdir @TMP@/cut/one; cp @TMP@/one/*undo* @TMP@/cut/one",
    );
    rig.json(&["run"], 0);
    assert!(
        std::process::Command::new("cp")
            .arg("-a")
            .arg(rig.outside("cut/."))
            .arg(rig.dir.path())
            .status()
            .unwrap()
            .success()
    );
    put(&rig, "log", "");
    assert!(!is_restored(&rig));
    rig.recipes(&(boards("", &["one"]) + &benchmark("run: cat @TMP@/cpufreq/*/scaling_governor >@TMP@/seen")));
    rig.json(&["run"], 0).says("restored board one");
    assert_eq!(words(&rig, "seen"), ["ondemand", "schedutil"]);
    assert!(is_restored(&rig));
}

#[test]
fn a_setting_that_is_missing_or_does_not_hold_stops_the_measurement() {
    for (path, cause) in [("@TMP@/none/*", "has no readable"), ("/dev/null", "reads `` after `on` was written")] {
        let rig = rig(&format!("settings: {{@TMP@/mode: fast, {path}: 'on'}}"), "run: touch @TMP@/ran");
        put(&rig, "mode", "slow");
        assert_eq!(rig.json(&["run"], 4).says(cause).status(CELL), "lab-error");
        assert!(get(&rig, "mode") == "slow" && !rig.outside("ran").exists());
    }
}

#[test]
fn a_cells_setup_may_change_a_setting_and_the_next_cell_starts_from_the_types() {
    let lines = "matrix: {n: [1, 2]}\nsetup: test {{ matrix.n }} = 2 || echo eco >@TMP@/mode\nrun: cat @TMP@/mode >>@TMP@/seen\ninvocations: 1";
    let rig = rig("settings: {@TMP@/mode: fast}", lines);
    put(&rig, "mode", "slow");
    rig.json(&["run"], 0);
    assert_eq!((words(&rig, "seen").join(" "), get(&rig, "mode")), ("eco fast".to_owned(), "slow".to_owned()));
    assert_says(&stored(&rig, "benchmark/b[board=sbc,n=1]")["facts"], "\"eco\"");
}

#[test]
fn a_change_that_the_next_cell_undoes_still_spoils_the_cell_that_had_it() {
    let run = "run: if mkdir @TMP@/first; then echo eco >@TMP@/mode; fi";
    let rig = rig("settings: {@TMP@/mode: fast}", &format!("matrix: {{n: [1, 2]}}\n{run}"));
    put(&rig, "mode", "slow");
    let run = rig.json(&["run"], 4);
    assert_eq!([1, 2].map(|n| run.status(&format!("benchmark/b[board=sbc,n={n}]"))), ["invalid", "measured"]);
}

#[test]
fn a_setting_that_changes_while_measuring_makes_the_result_invalid() {
    let rig = rig("settings: {@TMP@/mode: fast}", "run: echo eco >@TMP@/mode");
    put(&rig, "mode", "it's slow\n");
    assert_eq!(rig.json(&["run"], 4).says("changed from `fast` to `eco`").status(CELL), "invalid");
    assert_eq!(get(&rig, "mode"), "it's slow\n");
}

#[test]
fn an_optional_setting_is_written_where_its_file_is_and_is_a_fact_either_way() {
    let settings = "settings:\n  @TMP@/cpu*/disable: {value: 1, optional: true}\n  \
        @TMP@/npu: {value: fast, fallback: @TMP@/devfreq0, optional: true}";
    let rig = rig(settings, "run: cat @TMP@/cpu*/disable @TMP@/npu @TMP@/devfreq0 >@TMP@/seen || true\ninvocations: 1");
    rig.json(&["run"], 0);
    assert_eq!([fact(&rig, "cpu*/disable"), fact(&rig, "npu")], ["not applied", "not applied"]);
    assert!(!rig.outside("npu").exists() && !rig.outside("devfreq0").exists());

    put(&rig, "cpu0/disable", "0\n");
    put(&rig, "cpu1/disable", "0\n");
    put(&rig, "devfreq0", "slow\n");
    rig.json(&["run"], 0);
    assert_eq!(words(&rig, "seen"), ["1", "1", "fast"]);
    assert_eq!([fact(&rig, "cpu*/disable"), fact(&rig, "devfreq0")], ["1", "fast"]);
    assert_eq!(fact(&rig, "npu"), format!("fast in {}", rig.outside("devfreq0").display()));
    assert_eq!([get(&rig, "cpu1/disable"), get(&rig, "devfreq0")], ["0\n", "slow\n"]);

    put(&rig, "npu", "slow\n");
    rig.json(&["run"], 0);
    assert_eq!(words(&rig, "seen"), ["1", "1", "fast", "slow"]);
    assert_eq!([fact(&rig, "npu"), fact(&rig, "devfreq0")], ["fast".into(), Value::Null]);
}

#[test]
fn a_later_path_wins_and_a_fallback_may_share_a_file_only_if_it_agrees() {
    let overridden =
        rig("settings: {@TMP@/mod*: fast, @TMP@/mode: eco}", "run: grep -qx eco @TMP@/mode\ninvocations: 1");
    put(&overridden, "mode", "slow");
    overridden.json(&["run"], 0);
    for (value, exit) in [("eco", 4), ("fast", 0)] {
        let settings = format!("settings: {{@TMP@/mode: fast, @TMP@/none: {{value: {value}, fallback: @TMP@/mode}}}}");
        let rig = rig(&settings, "run: touch @TMP@/ran\ninvocations: 1");
        put(&rig, "mode", "slow");
        let run = rig.json(&["run"], exit);
        assert_eq!((rig.outside("ran").exists(), get(&rig, "mode").as_str()), (exit == 0, "slow"));
        if exit != 0 {
            run.says("different values: `fast` from");
        }
    }
}

/// What the latest result says of the setting with this path beside the project.
fn fact(rig: &Rig, path: &str) -> Value {
    stored(rig, CELL)["facts"][format!("setting.{}", rig.outside(path).display())].clone()
}

#[test]
fn only_a_missing_file_excuses_a_setting_and_only_an_optional_one() {
    rig("settings: {/dev/null: {value: 'on', optional: true}}", "run: 'true'").json(&["run"], 4).says("after `on`");
    rig("settings: {/none: {value: 'on', fallback: /nor}}", "run: 'true'").json(&["run"], 4).says("no readable /none");
    rig("settings: {/none: {value: 'on', fallback: nor}}", "run: 'true'").json(&["run"], 2).says("not an absolute");
}

/// Runs a benchmark on a board of a catalog type, with `sys/` in the place of `/sys`.
fn run_with_sysfs(board_type: &str, files: &[(&str, &str)], script: &str) -> Rig {
    support::need_root();
    let rig = rig(&format!("extends: {board_type}\narch: null"), &format!("run: {script}\ninvocations: 1"));
    files.iter().for_each(|(path, text)| put(&rig, &format!("sys/{path}"), text));
    let run = rig.command(&["run"]);
    let mut command = std::process::Command::new("unshare");
    command.args(["--mount", "sh", "-ec", "mount --bind ../sys /sys; exec \"$0\" run"]).arg(run.get_program());
    command.envs(run.get_envs().filter_map(|(name, value)| Some((name, value?)))).current_dir(rig.root());
    support::Running::new(command).wait().exits(0);
    for (path, text) in files {
        assert_eq!(get(&rig, &format!("sys/{path}")), *text, "{path}");
    }
    rig
}

#[test]
fn an_imx6ul_is_tuned_under_linux_4_1() {
    let governor = "devices/system/cpu/cpu0/cpufreq/scaling_governor";
    run_with_sysfs("imx6ul", &[(governor, "ondemand\n")], &format!("grep -x performance /sys/{governor}"));
}

#[test]
fn an_rk3588_has_its_npu_memory_and_idle_states_fixed() {
    let files = [
        ("devices/system/cpu/cpufreq/policy4/scaling_governor", "schedutil\n"),
        ("class/devfreq/devfreq0/governor", "rknpu_ondemand\n"),
        ("class/devfreq/dmc/governor", "dmc_ondemand\n"),
        ("devices/system/cpu/cpu7/cpuidle/state1/disable", "0\n"),
        ("module/rknpu/version", "0.9.8\n"),
    ];
    let paths = files.map(|(path, _)| format!("/sys/{path}")).join(" ");
    let rig = run_with_sysfs("rk3588", &files, &format!("cat {paths} >@TMP@/seen"));
    assert_eq!(words(&rig, "seen"), ["performance", "performance", "performance", "1", "0.9.8"]);
    assert_eq!(stored(&rig, CELL)["facts"]["probe.driver"], "RKNPU driver: v0.9.8");
}
