//! A board that is unfit is found out before anything is sent to it.

use crate::*;

const WORK: &str = "inputs: {model: ./files/model.bin}\nrun: touch @TMP@/ran\ninvocations: 1";

#[track_caller]
fn assert_refused(board_type: &str, lines: &str, causes: &[&str]) {
    let rig = rig(board_type, &format!("{WORK}\n{lines}"));
    rig.write("recipes/files/model.bin", "weights");
    let task = rig.json(&["run"], 4).task(CELL);
    assert_eq!(task["status"], "lab-error");
    causes.iter().for_each(|cause| assert_says(&task["error"], cause));
    let mut files = walkdir::WalkDir::new(rig.outside("one")).into_iter().flatten();
    assert!(!rig.outside("ran").exists() && files.all(|file| file.file_name() != "model.bin"));
}

#[test]
fn an_old_runtime_stops_the_cell_before_upload_naming_every_version() {
    let probes = "probes: {runtime: 'echo librknnrt2 version: 1.4.0', driver: echo v0.8.2}";
    assert_refused(
        probes,
        "needs: {runtime: '>=2.3'}",
        &["1.4.0", "needs runtime >=2.3", "driver v0.8.2", "benchmark/b"],
    );
    assert_refused("probes: {runtime: cat /none}", "needs: {runtime: '2.3'}", &["does not tell its runtime", "/none"]);
}

#[test]
fn a_tool_that_fails_in_a_probes_pipe_gives_no_version() {
    let probes = "probes: {runtime: '{ echo libcv.so.3.4: not found; exit 127; } | head -n 1'}";
    assert_refused(probes, "needs: {runtime: '>=1.24'}", &["does not tell its runtime", "status 127", "libcv.so.3.4"]);
    rig("probes: {runtime: yes 1.25 | head -n 1}", "run: 'true'\nneeds: {runtime: '>=1.24'}").json(&["run"], 0);
}

#[test]
fn versions_compare_by_number_and_probes_are_recorded() {
    let probes = "probes: {runtime: echo 1.23.10, driver: echo 2.3.1}";
    assert_refused(probes, "needs: {runtime: '>=1.24'}", &["has runtime 1.23.10"]);
    let rig = rig(probes, "run: 'true'\nneeds: {runtime: '>=1.9, <2', driver: '2.3'}");
    rig.json(&["run"], 0);
    let facts = stored(&rig, CELL)["facts"].clone();
    assert_eq!([&facts["probe.runtime"], &facts["arch"]], ["1.23.10", std::env::consts::ARCH]);
    assert_says(&facts["libc"], "glibc 2.");
}

#[test]
fn the_wrong_architecture_libc_or_a_missing_device_stops_the_board() {
    assert_refused("arch: riscv64", "", &[std::env::consts::ARCH, "riscv64"]);
    assert_refused("libc: musl", "", &["has libc glibc", "musl"]);
    assert_refused("libc: glibc >=9", "", &["glibc >=9"]);
    assert_refused("devices: [/dev/null, /dev/npu*]", "", &["has no /dev/npu*"]);
    rig(&format!("arch: {}\nlibc: glibc >=2.17\ndevices: [/dev/nul*]", std::env::consts::ARCH), "run: 'true'")
        .json(&["run"], 0);
}

#[test]
fn a_board_that_stays_busy_is_refused_with_a_limit() {
    let busy =
        "setup: |\n  for _ in $(seq $(grep -c ^cpu /proc/stat)); do nice -n 19 sh -c 'while :; do :; done' & done";
    assert_refused(&format!("{busy}\nmax_idle_load: 5%"), "", &["busy with other work", "`max_idle_load` is 5%"]);
}
