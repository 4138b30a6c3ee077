//! Telemetry, and results that know when they are invalid.

use crate::*;
use serde_json::json;

const SOC: &str = "sensors: {soc: {file: @TMP@/temp, unit: millicelsius}}";

fn quick(more: &str) -> String {
    format!("run: echo took 5 ms\n{TOOK}\ninvocations: 2\n{more}")
}

/// Four invocations, of which the third also runs `action`.
fn third(action: &str, more: &str) -> String {
    format!(
        "run: |\n  echo >>count\n  if [ $(wc -l <count) = 3 ]; then {action}; fi\n  echo took 5 ms\n{TOOK}\ninvocations: 4\n{more}"
    )
}

/// The first reading of each series of a quantity.
fn readings(cell: &Value, quantity: &str) -> Vec<(String, f64)> {
    let series = cell["telemetry"].as_array().unwrap().iter().filter(|series| series["quantity"] == quantity);
    series
        .map(|series| (series["name"].as_str().unwrap().to_owned(), series["points"][0][1].as_f64().unwrap()))
        .collect()
}

#[test]
fn odd_thermal_zones_are_read_rightly_or_left_out() {
    let rig = rig("", &quick("thermal: {limit: 85C}"));
    for (zone, text) in ["45000\n", "65\n", "-256000\n", "0\n"].iter().enumerate() {
        put(&rig, &format!("sys/class/thermal/thermal_zone{zone}/temp"), text);
    }
    put(&rig, "sys/class/thermal/thermal_zone0/type", "cpu-thermal\n");
    put(&rig, "sys/class/thermal/thermal_zone4/temp/unreadable", "");
    put(&rig, "sys/class/thermal/thermal_zone5/type", "blocking");
    let fifo = rig.outside("sys/class/thermal/thermal_zone5/temp");
    assert!(std::process::Command::new("mkfifo").arg(fifo).status().unwrap().success());
    put(&rig, "sys/devices/system/cpu/cpufreq/policy4/scaling_cur_freq", "1800000\n");
    put(&rig, "sys/class/devfreq/3a000000.bpu/cur_freq", "1000000000\n");
    rig.json(&["run"], 0);
    let cell = stored(&rig, CELL);
    assert_eq!(readings(&cell, "temperature"), [("cpu-thermal".to_owned(), 45.0), ("thermal_zone1".to_owned(), 65.0)]);
    assert_eq!(readings(&cell, "clock"), [("cpu4".to_owned(), 1800.0), ("3a000000.bpu".to_owned(), 1000.0)]);
    assert!(readings(&cell, "memory")[0].1 > 0.0);
    for note in [
        "thermal_zone1 seems to report degrees",
        "-256000",
        "thermal_zone3 did not",
        "thermal_zone4 did not",
        "blocking did not",
    ] {
        assert_says(&cell["notes"], note);
    }
}

#[test]
fn a_machine_without_sensors_says_so_and_passes_no_thermal_limit() {
    let rig = rig("", &quick(""));
    rig.json(&["run"], 0);
    assert_eq!(readings(&stored(&rig, CELL), "temperature"), []);
    let html = report(&rig, ".html");
    assert!(html.contains("No temperature sensors on one") && !html.contains("0 °C"));

    for thermal in ["thermal: {limit: 85C}", "thermal: {start_below: 55C}"] {
        let run = crate::rig("", &quick(thermal)).json(&["run"], 4).says("gave no temperature before measuring");
        assert_eq!(run.status(CELL), "lab-error");
    }
}

#[test]
fn a_limit_does_not_pass_once_its_sensor_is_gone() {
    let rig = rig(
        "sensors: {soc: {file: @TMP@/temp, unit: millicelsius}, case: {run: echo 30, unit: C}}\nsample_every: 1h",
        &third("rm @TMP@/temp", "thermal: {limit: 85C}"),
    );
    put(&rig, "temp", "40000");
    rig.json(&["run"], 4).says("gave no temperature in invocation 3");
}

#[test]
fn a_reading_that_is_tried_again_counts_against_the_limit() {
    let rig = rig(
        "sensors: {soc: {run: 'cat @TMP@/temp || { echo 99 >@TMP@/temp; false; }', unit: C}}\nsample_every: 1h",
        "run: rm @TMP@/temp\ninvocations: 1\nthermal: {limit: 85C}",
    );
    put(&rig, "temp", "40");
    assert_eq!(rig.json(&["run"], 4).task(CELL)["flags"][0], "overheated");
}

#[test]
fn a_sensor_that_hangs_is_dropped_and_the_others_are_read() {
    let rig = rig("sensors: {stuck: {run: sleep 600, unit: C}, soc: {file: @TMP@/te*p, unit: C}}", &quick(""));
    put(&rig, "temp", "41.5");
    rig.json(&["run"], 0);
    let cell = stored(&rig, CELL);
    assert_eq!(readings(&cell, "temperature"), [("soc".to_owned(), 41.5)]);
    assert_says(&cell["notes"], "sensor stuck hung");
}

#[test]
fn overheating_within_an_invocation_makes_the_result_invalid() {
    // The sensor itself ends the heat, so only a reading in the middle of the invocation can have seen it.
    let sensors = "sensors: {soc: {run: 'if rm @TMP@/hot; then echo 91; else echo 50; fi 2>/dev/null', unit: C}}\nsample_every: 50ms";
    let rig = rig(
        sensors,
        &third("touch @TMP@/hot; while [ -e @TMP@/hot ]; do sleep 0.05; done; sleep 2", "thermal: {limit: 85C}"),
    );
    let task = rig.json(&["run"], 4).task(CELL);
    assert_eq!((&task["status"], &task["flags"]), (&json!("invalid"), &json!(["overheated"])));
    assert_says(&task["error"], "soc was at 91 °C in invocation 3, over the limit of 85 °C");
    assert_eq!(task["metrics"]["latency_ms"]["n"], 3);
}

#[test]
fn a_script_that_fails_on_an_overheated_board_is_not_to_blame() {
    let rig = rig(SOC, &third("echo 99000 >@TMP@/temp; exit 1", "thermal: {limit: 85C}"));
    put(&rig, "temp", "40000");
    assert_eq!(rig.json(&["run"], 4).says("exited with status 1").status(CELL), "invalid");
}

#[test]
fn a_hot_board_is_waited_for() {
    let sensors = "sensors: {soc: {run: 'echo >>@TMP@/looks; [ $(wc -l <@TMP@/looks) -lt 5 ] || echo 50000 >@TMP@/temp; cat @TMP@/temp', unit: millicelsius}}\nsample_every: 1h";
    let rig = rig(sensors, "run: cat @TMP@/temp >>@TMP@/seen\ninvocations: 1\nthermal: {start_below: 55C}");
    put(&rig, "temp", "70000\n");
    rig.json(&["run"], 0);
    assert_eq!(words(&rig, "seen"), ["50000"]);
    assert_says(&stored(&rig, CELL)["notes"], "for the board to cool down");
}

#[test]
fn a_board_that_never_cools_down_is_not_measured() {
    let rig = rig(SOC, "matrix: {n: [1, 2]}\nrun: touch @TMP@/ran\nthermal: {start_below: 55C, wait: 1s}");
    put(&rig, "temp", "70000\n");
    let run = rig.json(&["run"], 4).says("did not cool down below 55 °C in 1s: soc is at 70 °C");
    assert!(run.tasks().iter().all(|task| task["status"] == "lab-error"));
    assert!(!rig.outside("ran").exists());
}

/// A Raspberry Pi whose clock file shows full speed, whatever its firmware says.
fn pi(bits: &str, lines: &str) -> Rig {
    let mut rig = rig(
        "",
        &format!(
            "{lines}\n---\nkind: pipeline\nname: p\ntargets: [b]\nbaseline: main\ngates: {{latency_ms: {{regression: 5%}}}}"
        ),
    );
    stub(&mut rig, "vcgencmd", "echo throttled=$(cat @TMP@/bits)");
    put(&rig, "sys/devices/system/cpu/cpufreq/policy0/scaling_cur_freq", "2400000\n");
    put(&rig, "bits", bits);
    rig
}

#[test]
fn firmware_throttling_is_neither_a_regression_nor_a_baseline() {
    let run = "run: |\n  if [ -e @TMP@/weak ]; then echo 0x50005 >@TMP@/bits; echo took 50 ms; else echo took 5 ms; fi";
    let rig = pi("0x0", &format!("{run}\n{TOOK}"));
    rig.json(&["run", "p", "--accept"], 0);
    put(&rig, "weak", "");
    let task = rig.json(&["run", "p"], 4).task(CELL);
    assert_eq!((&task["status"], &task["flags"]), (&json!("invalid"), &json!(["throttled", "undervoltage"])));
    assert_ne!(task["metrics"]["latency_ms"]["verdict"], "regressed");
    assert_eq!(readings(&stored(&rig, CELL), "clock"), [("cpu0".to_owned(), 2400.0)]);
    rig.run(&["baseline", "set", "other"]).exits(4).says("invalid");
}

#[test]
fn firmware_bits_from_before_the_run_are_told_from_new_ones() {
    let rig = pi("0x50000", &quick(""));
    assert_eq!(rig.json(&["run", "b"], 0).task(CELL)["flags"], json!([]));
    assert_says(&stored(&rig, CELL)["notes"], "remembers under-voltage from before");

    // The condition is over by the time of the next reading, and only its sticky bit shows it.
    let rig = pi("0x10000", &third("echo 0x50000 >@TMP@/new; mv @TMP@/new @TMP@/bits", ""));
    assert_eq!(rig.json(&["run", "b"], 4).says("throttling in invocation 3").task(CELL)["flags"], json!(["throttled"]));
}

#[test]
fn the_catalogs_firmware_parser_tells_the_same() {
    let sensors = "sensors: {fw: {run: 'echo throttled=$(cat @TMP@/bits)', parse: vcgencmd}}";
    for (bits, flags) in
        [("0x10000", json!([])), ("0x50000", json!(["throttled"])), ("0x10001", json!(["undervoltage"]))]
    {
        let rig = rig(sensors, &third(&format!("echo {bits} >@TMP@/new; mv @TMP@/new @TMP@/bits"), ""));
        put(&rig, "bits", "0x10000");
        assert_eq!(rig.run(&["run", "--json"]).task(CELL)["flags"], flags);
    }
}

#[test]
fn a_clock_under_its_floor_and_a_cooling_device_are_throttling() {
    let rig =
        rig("sensors: {npu: {file: @TMP@/hz, unit: MHz, throttled_below: 900}}", &third("echo 500 >@TMP@/hz", ""));
    put(&rig, "hz", "1000");
    assert_eq!(rig.json(&["run"], 4).task(CELL)["flags"], json!(["throttled"]));

    let rig = crate::rig("", &third("echo 2 >@TMP@/sys/class/thermal/cooling_device0/cur_state", ""));
    for (device, kind, state) in [(0, "cpufreq-cpu0", "0"), (1, "pwm-fan", "3")] {
        put(&rig, &format!("sys/class/thermal/cooling_device{device}/type"), kind);
        put(&rig, &format!("sys/class/thermal/cooling_device{device}/cur_state"), state);
    }
    rig.json(&["run"], 4).says("sensor cpufreq-cpu0 reported throttling in invocation 3");
}

#[test]
fn samples_from_two_boots_never_merge() {
    let run = "run: |\n  echo {{ matrix.n }} >>@TMP@/runs\n  if [ $(wc -l <@TMP@/runs) = 5 ]; then echo second >@TMP@/boot; fi\n  \
        if [ $(cat @TMP@/boot) = first ]; then echo took 5 ms; else echo took 9 ms; fi";
    let rig = rig("boot_id: @TMP@/boot", &format!("matrix: {{n: [a, b]}}\n{run}\n{TOOK}\ninvocations: 4"));
    put(&rig, "boot", "first\n");
    let run = rig.json(&["run"], 4);
    let (hit, other) = (run.task("benchmark/b[board=sbc,n=a]"), run.task("benchmark/b[board=sbc,n=b]"));
    assert_eq!((&hit["status"], &hit["flags"]), (&json!("invalid"), &json!(["rebooted"])));
    assert_eq!((&hit["metrics"]["latency_ms"]["value"], &hit["metrics"]["latency_ms"]["n"]), (&json!(5.0), &json!(2)));
    assert_eq!((&other["status"], &other["metrics"]["latency_ms"]["n"]), (&json!("measured"), &json!(4)));
    let again = stored(&rig, "benchmark/b[board=sbc,n=b]");
    assert!(
        again["metrics"]["latency_ms"]["invocations"]
            .as_array()
            .unwrap()
            .iter()
            .all(|one| one["samples"] == json!([9.0]))
    );
    assert!(report(&rig, ".html").contains("the board rebooted in invocation 3"));
}

#[test]
fn a_driver_hang_shows_as_the_maximum_and_in_new_kernel_lines() {
    let mut rig = rig(
        "",
        &third("echo '[9.0] npu: job timeout, resetting' >>@TMP@/dmesg; echo took 20000 ms; echo took 5 ms", ""),
    );
    stub(&mut rig, "dmesg", "cat @TMP@/dmesg");
    put(&rig, "dmesg", &(0..400).map(|line| format!("[1.{line}] booting\n")).collect::<String>());
    assert_eq!(rig.json(&["run"], 0).task(CELL)["metrics"]["latency_ms"]["value"], 5.0);
    assert_eq!(stored(&rig, CELL)["kernel_log"], json!(["[9.0] npu: job timeout, resetting"]));
    let html = report(&rig, ".html");
    assert!(html.contains("npu: job timeout, resetting") && html.contains("20000"));
}

#[test]
fn a_board_clock_that_says_1970_and_then_jumps_changes_no_figure() {
    let mut rig = rig("", &third("echo 1900000000 >@TMP@/now", "inputs: {data: ./main.yaml}"));
    stub(&mut rig, "date", "cat @TMP@/now");
    put(&rig, "now", "12\n");
    rig.json(&["run"], 0);
    let cell = stored(&rig, CELL);
    assert_says(&cell["notes"], "behind this machine's");
    assert_says(&cell["notes"], "clock jumped by 60years");
    let invocations = cell["metrics"]["latency_ms"]["invocations"].as_array().unwrap();
    let times: Vec<f64> =
        invocations.iter().flat_map(|one| [&one["start"], &one["end"]]).map(|time| time.as_f64().unwrap()).collect();
    assert!(times.is_sorted() && times[0] >= 0.0 && times[7] < 600.0, "{times:?}");
    let started: jiff::Timestamp = cell["started"].as_str().unwrap().parse().unwrap();
    assert!((jiff::Timestamp::now().as_second() - started.as_second()).abs() < 600);
}

#[test]
fn a_meter_on_this_machine_gives_watts_and_joules_per_inference() {
    let meter = "sensors: {meter: {run: 'echo >>@TMP@/looks; echo P=4000mW', host: true, parse: {metrics: {power_w: {regex: 'P=(.*)mW', unit: mW}}}}}\nsample_every: 50ms";
    let run =
        "run: |\n  : >@TMP@/looks\n  while [ $(wc -l <@TMP@/looks) -lt 3 ]; do sleep 0.05; done\n  echo took 250 ms";
    let rig = rig(meter, &format!("{run}\n{TOOK}\ninvocations: 2"));
    rig.json(&["run"], 0);
    let metrics = stored(&rig, CELL)["metrics"].clone();
    assert_eq!([&metrics["power_w"]["value"], &metrics["energy_j"]["value"]], [4.0, 1.0]);
    assert_eq!(metrics["energy_j"]["flag"], Value::Null);
}

#[test]
fn power_that_was_read_only_after_the_work_is_an_estimate() {
    let rig = rig("sensors: {rail: {file: @TMP@/uw, unit: uW}}\nsample_every: 1h", &quick(""));
    put(&rig, "uw", "2000000\n");
    rig.json(&["run"], 0);
    let energy = stored(&rig, CELL)["metrics"]["energy_j"].clone();
    assert_eq!((&energy["value"], &energy["flag"]), (&json!(0.01), &json!("estimated")));
}

#[test]
fn a_k230_tells_its_runtime_however_the_image_packages_it() {
    let mut rig = rig("extends: k230\narch: null", "run: 'true'\ninvocations: 1");
    stub(&mut rig, "python3", "PYTHONPATH=@TMP@/site exec /usr/bin/python3 -S \"$@\"");
    put(&rig, "site/k230_python-1.0.0.dist-info/METADATA", "Name: k230-python\nVersion: 1.0.0\n");
    for (file, text, version) in [
        ("other.py", "", "none"),
        ("nncaseruntime_k230-2.9.0.dist-info/METADATA", "Name: nncaseruntime-k230\nVersion: 2.9.0\n", "2.9.0"),
        ("nncaseruntime/_nncaseruntime_k230.py", "__version__ = '2.11.0'", "2.11.0"),
    ] {
        put(&rig, &format!("site/{file}"), text);
        rig.json(&["run"], 0);
        assert_eq!(stored(&rig, CELL)["facts"]["probe.runtime"], version);
    }
}
