//! Results that other programs, a capped clock or a steady decline have spoilt; and power from any kind of monitor.

use crate::*;
use serde_json::json;

/// Keeps every CPU busy twice over, from the start of the lease, for as long as `@TMP@/hog` exists.
const HOGS: &str = "setup: |
  for _ in $(seq $((2 * $(grep -c '^cpu[0-9]' /proc/stat)))); do
    sh -c 'while :; do if [ -e @TMP@/hog ]; then :; else sleep 0.1; fi; done' &
  done";
const SPIN: &str = "i=0; while [ $i -lt 150000 ]; do i=$((i + 1)); done";
const RISING: &str = "40 41 43 42 45 47 48 50 53 55";
const POLICY: &str = "sys/devices/system/cpu/cpufreq/policy0";

/// Runs without one of the variables that let the other tests share this machine.
fn run_without(variable: &str, rig: &Rig, exit: i32) -> Value {
    let mut command = rig.command(&["run", "--json"]);
    command.env_remove(variable);
    support::Running::new(command).wait().exits(exit).task(CELL)
}

fn watching_load(rig: &Rig, exit: i32) -> Value {
    run_without("BOARDRIG_MAX_IDLE_LOAD", rig, exit)
}

fn watching_decline(lines: &str, exit: i32) -> Value {
    run_without("BOARDRIG_ALLOW_UNSTEADY", &rig("", lines), exit)
}

#[test]
fn a_board_that_stays_busy_even_with_niced_programs_gives_an_invalid_result() {
    // They do not give way to a command in another session, where the kernel has autogroups.
    let niced = HOGS.replace("sh -c", "nice -n 19 sh -c");
    let rig = rig(&niced, "run: 'true'\ninvocations: 2");
    put(&rig, "hog", "");
    let task = watching_load(&rig, 4);
    assert_eq!((&task["status"], &task["flags"]), (&json!("invalid"), &json!(["busy"])));
    assert_says(&task["error"], "in 2 of 2 invocations");
}

#[test]
fn load_that_begins_under_the_measurement_is_seen() {
    let rig = rig(HOGS, &format!("run: touch @TMP@/hog; {SPIN}\ninvocations: 3"));
    assert_eq!(watching_load(&rig, 4)["flags"], json!(["busy"]));
}

#[test]
fn load_that_is_meant_can_be_allowed() {
    let rig = rig(&format!("{HOGS}\nmax_idle_load: 100%"), "run: 'true'\ninvocations: 2");
    put(&rig, "hog", "");
    assert_eq!(watching_load(&rig, 0)["status"], "measured");
}

fn counting(times: &str, more: &str) -> String {
    format!("run: echo >>count; set -- {times}; shift $(($(wc -l <count) - 1)); echo took $1 ms\n{TOOK}\n{more}")
}

#[test]
fn times_that_rise_steadily_are_invalid_and_the_same_in_another_order_are_not() {
    let task = watching_decline(&counting(RISING, ""), 4);
    assert_eq!(task["flags"], json!(["unsteady"]));
    assert_says(&task["error"], "latency_ms went from 41 in the first third to 53 in the last");
    watching_decline(&counting("47 40 53 42 50 41 55 45 48 43", ""), 0);
    watching_decline(&counting(RISING, "thermal: {allow_throttling: true}"), 0);
    let falling_rate = "run: seq 90 -1 40\nparse: {metrics: {fps: {regex: '(.+)'}}}\ninvocations: 1";
    assert_eq!(watching_decline(falling_rate, 4)["flags"], json!(["unsteady"]));
}

#[test]
fn a_shared_machine_can_allow_a_decline_and_the_result_says_so() {
    let mut rig = rig("", &counting(RISING, ""));
    rig.set_env("BOARDRIG_ALLOW_UNSTEADY", "0");
    rig.json(&["run"], 4);
    rig.set_env("BOARDRIG_ALLOW_UNSTEADY", "1");
    rig.json(&["run"], 0);
    assert_says(&stored(&rig, CELL)["notes"], "to 53 in the last, which BOARDRIG_ALLOW_UNSTEADY allows");
}

/// A CPU that can do 2000 MHz, and is limited to this many.
fn limited(board_type: &str, lines: &str, megahertz: u32) -> Rig {
    let rig = rig(board_type, &format!("{lines}\ninvocations: 2"));
    put(&rig, &format!("{POLICY}/scaling_available_frequencies"), "800000 1400000 2000000 \n");
    put(&rig, &format!("{POLICY}/cpuinfo_max_freq"), "2300000\n");
    put(&rig, &format!("{POLICY}/scaling_max_freq"), &format!("{megahertz}000\n"));
    rig
}

#[test]
fn a_clock_limit_is_throttling_unless_a_recipe_set_it() {
    limited("", "run: 'true'", 2000).json(&["run"], 0);
    let capped = limited("", "run: 'true'", 800).json(&["run"], 4).says("capped at 800 of 2000 MHz");
    assert_eq!(capped.task(CELL)["flags"], json!(["throttled"]));
    let lower = format!("echo 1400000 >@TMP@/{POLICY}/scaling_max_freq");
    limited(&format!("settings: {{'@TMP@/{POLICY}/scaling_max_freq': 800000}}"), "run: 'true'", 2000).json(&["run"], 0);
    let two_clusters =
        limited(&format!("settings: {{'@TMP@/{POLICY}/scaling_max_freq': 800000}}"), "run: 'true'", 2000);
    put(&two_clusters, "sys/devices/system/cpu/cpufreq/policy4/cpuinfo_max_freq", "2400000");
    put(&two_clusters, "sys/devices/system/cpu/cpufreq/policy4/scaling_max_freq", "800000");
    two_clusters.json(&["run"], 4).says("cpu4 was capped");
    limited("", &format!("setup: {lower}\nrun: 'true'"), 2000).json(&["run"], 0);
    let power_mode = limited("capped_clocks: true", "run: 'true'", 1400);
    power_mode.json(&["run"], 0);
    assert_eq!(stored(&power_mode, CELL)["facts"]["setting.clock limit of cpu0"], "1400 MHz");
    limited("capped_clocks: true", &format!("run: {lower}"), 2000).json(&["run"], 4).says("fell from 2000 to 1400 MHz");
}

#[test]
fn clocks_and_their_limits_are_found_where_linux_4_1_has_them() {
    let rig = rig("", "run: 'true'\ninvocations: 1");
    let cpus = "sys/devices/system/cpu";
    for (file, khz) in [("cpuinfo_max_freq", "528000"), ("scaling_max_freq", "396000"), ("scaling_cur_freq", "396000")]
    {
        put(&rig, &format!("{cpus}/cpu0/cpufreq/{file}"), khz);
    }
    put(&rig, &format!("{cpus}/cpu1/online"), "1");
    std::os::unix::fs::symlink("../cpu0/cpufreq", rig.outside(&format!("{cpus}/cpu1/cpufreq"))).unwrap();
    rig.json(&["run"], 4).says("limit of cpu0 was capped at 396 of 528 MHz");
    let cell = stored(&rig, CELL);
    let clocks = cell["telemetry"].as_array().unwrap().iter().filter(|series| series["quantity"] == "clock");
    assert_eq!(Vec::from_iter(clocks.map(|series| series["name"].clone())), ["cpu0"]);
}

#[test]
fn a_jetsons_over_current_events_are_throttling_where_they_cut_the_clocks() {
    let chip = "sys/class/hwmon/hwmon3";
    for (alarm, exit) in [("oc1", 0), ("oc3", 4)] {
        let rig = rig("", &format!("run: echo 8 >@TMP@/{chip}/{alarm}_event_cnt\ninvocations: 1"));
        put(&rig, &format!("{chip}/name"), "soctherm_oc");
        for (alarm, throttles) in [("oc1", "0"), ("oc3", "1")] {
            put(&rig, &format!("{chip}/{alarm}_event_cnt"), "7");
            put(&rig, &format!("{chip}/{alarm}_throt_en"), throttles);
        }
        let run = rig.json(&["run"], exit);
        if exit == 4 {
            run.says("sensor over-current oc3 reported throttling");
        }
    }
}

#[test]
fn a_raspberry_pi_5_without_vcgencmd_still_shows_heat_and_a_weak_supply() {
    let here =
        "extends: raspberry-pi-5\narch: null\nsettings: null\nprobes: null\nsensors: {heat-limit: {file: @TMP@/temp}}";
    let mut rig = rig(here, "run: 'true'\ninvocations: 1");
    stub(&mut rig, "vcgencmd", "echo \"Can't open device file: /dev/vcio\"; exit 255");
    put(&rig, "sys/class/hwmon/hwmon2/name", "rpi_volt");
    for (temp, alarm, flags) in [("79900\n", "0", json!([])), ("82600\n", "1", json!(["throttled", "undervoltage"]))] {
        put(&rig, "temp", temp);
        put(&rig, "sys/class/hwmon/hwmon2/in0_lcrit_alarm", alarm);
        assert_eq!(rig.run(&["run", "--json"]).task(CELL)["flags"], flags);
    }
}

#[test]
fn throttling_that_only_the_benchmarks_output_tells_of_counts() {
    let parse = "parse: {metrics: {latency_ms: {regex: 'took (.+) ms'}, throttled_now: {regex: 'hot=(.)', take: any}}}";
    rig("", &format!("run: echo took 5 ms; echo hot=0\n{parse}")).json(&["run"], 0);
    let task = rig("", &format!("run: echo took 5 ms; echo hot=1\n{parse}")).json(&["run"], 4).task(CELL);
    assert_eq!(task["flags"], json!(["throttled"]));
}

#[test]
fn every_board_type_of_the_catalog_sees_a_cooling_device() {
    for name in ["rdk-x5", "jetson-orin", "k230", "raspberry-pi-5", "m4c-hat", "hailo-8", "pynq-z1", "rk3588", "imx6ul"]
    {
        let state = "sys/class/thermal/cooling_device0/cur_state";
        let here = format!("extends: {name}\narch: null\ndevices: []\nsettings: null\nprobes: null");
        let rig = rig(&here, &format!("run: echo 1 >@TMP@/{state}\ninvocations: 1"));
        put(&rig, "sys/class/thermal/cooling_device0/type", "devfreq-npu");
        put(&rig, state, "0");
        assert_eq!(rig.json(&["run"], 4).task(CELL)["flags"], json!(["throttled"]), "{name}");
    }
}

#[test]
fn a_stated_sensor_replaces_the_discovered_one_of_its_file() {
    let rig = rig("sensors: {soc: {file: '@TMP@/sys/class/thermal/*0/temp', unit: C}}", "run: 'true'\ninvocations: 1");
    put(&rig, "sys/class/thermal/thermal_zone0/temp", "51");
    put(&rig, "sys/class/thermal/thermal_zone1/temp", "47000");
    rig.json(&["run"], 0);
    let cell = stored(&rig, CELL);
    let temperatures =
        cell["telemetry"].as_array().unwrap().iter().filter(|series| series["quantity"] == "temperature");
    assert_eq!(Vec::from_iter(temperatures.map(|series| series["name"].clone())), ["soc", "thermal_zone1"]);
}

/// Each file is `PATH=TEXT`, below `sys/`.
#[track_caller]
fn watts(files: &[&str]) -> Value {
    let rig = rig("", "run: 'true'\ninvocations: 1");
    for (path, text) in files.iter().filter_map(|file| file.split_once('=')) {
        put(&rig, &format!("sys/{}", path.replace("HW", "class/hwmon/hwmon")), text);
    }
    rig.json(&["run"], 0).task(CELL)["metrics"]["power_w"]["value"].clone()
}

#[test]
fn power_is_that_of_the_rail_that_feeds_the_board() {
    let soc =
        ["HW0/name=ina3221", "HW0/in1_input=5000", "HW0/curr1_input=400", "HW0/in2_input=4000", "HW0/curr2_input=1500"];
    assert_eq!(watts(&[&soc[..], &["HW0/in1_label=VDD_SOC", "HW0/in2_label=VDD_IN"]].concat()), 6.0);
    let agx = ["HW0/in1_label=VDD_GPU_SOC", "HW0/in2_label=VDD_CPU_CV", "HW0/in3_label=VIN_SYS_5V0"];
    assert_eq!(watts(&[&soc[..], &agx, &["HW0/in3_input=5000", "HW0/curr3_input=700"]].concat()), 11.5);
    assert_eq!(watts(&["HW0/name=meter", "HW0/power1_average=3500000"]), 3.5);
    let nano =
        ["bus/iio/devices/iio:device0/rail_name_0=POM_5V_IN", "bus/iio/devices/iio:device0/in_power0_input=2750"];
    assert_eq!(watts(&nano), 2.75);
}

#[test]
fn a_raspberry_pi_5_adds_up_its_rails() {
    let here = "extends: raspberry-pi-5\narch: null\nsettings: null\nprobes: null";
    let mut rig = rig(here, "run: 'true'\ninvocations: 1");
    let rails = "  VDD_CORE_A current(7)=2.50000000A\n 3V3_SYS_A current(1)=0.25000000A\n  VDD_CORE_V volt(15)=0.80000000V\n 3V3_SYS_V volt(9)=3.00000000V\n EXT5V_V volt(24)=5.10000000V";
    stub(&mut rig, "vcgencmd", &format!("if [ $1 = pmic_read_adc ]; then echo '{rails}'; else echo throttled=0x0; fi"));
    assert_eq!(rig.json(&["run"], 0).task(CELL)["metrics"]["power_w"]["value"], 2.75);
}

#[test]
fn resuming_keeps_a_cell_only_while_the_board_is_as_it_was() {
    let hangs = "---\nkind: benchmark\nname: later\nboards: [sbc]\ninvocations: 1
run: if [ -e @TMP@/hang ]; then touch @TMP@/hung; sleep 600; fi";
    for (probes, version, runs, flags) in [
        ("probes: {runtime: cat @TMP@/version}", "1", 1, json!([])),
        ("probes: {runtime: cat @TMP@/version}", "2", 2, json!([])),
        ("", "2", 1, json!(["unpinned"])),
    ] {
        let rig = rig(probes, &format!("run: echo x >>@TMP@/runs\ninvocations: 1\n{hangs}"));
        put(&rig, "version", "1");
        put(&rig, "hang", "");
        let running = rig.start(&["run"]);
        support::wait_for_file(&rig.outside("hung"));
        running.signal("INT");
        running.wait().exits(130);
        fs::remove_file(rig.outside("hang")).unwrap();
        put(&rig, "version", version);
        let resumed = rig.json(&["run", "--resume"], 0).task(CELL);
        assert_eq!((words(&rig, "runs").len(), &resumed["flags"]), (runs, &flags), "{probes} {version}");
    }
}
