//! `boards check`, but for the inference, which `tests/models` has.

use crate::checks::Checks;
use crate::servers::{Options, PASSWORD, Port, Server};
use crate::support::{Outcome, Running, sh, wait_for_file};
use crate::*;
use std::os::unix::fs::FileExt;
use std::time::Duration;

const CHECK: [&str; 5] = ["boards", "check", "one", "--no-inference", "--json"];
const POLICY: &str = "sys/devices/system/cpu/cpufreq/policy0";

/// Its `check` must get by without its compiler, and without what only a model's cell has.
const BACKEND: &str = "kind: backend
name: npu
precisions: [int8]
toolchain: compiler
needs: {runtime: '>=2'}
params: {library: '{{ board.params.library }}', size: '{{ model.input.width }}'}
inputs: {runner: ./files/runner.sh, headers: sdk}
env: {PRECISION: '{{ matrix.precision }}', VENDOR: acme}
check:
  run: sh {{ inputs.runner }} {{ params.library }}
  parse: model-runner-failure
---
{kind: source, name: sdk, supplied: {file: sdk.tar, from: the vendor}}
---
{kind: toolchain, name: compiler, container: {archive: sdk}}
---
";
const RUNNER: &str = r#"[ -f "$1" ] || { echo "error: lacking $1"; exit 1; }; echo "runtime: $VENDOR $(cat "$1")""#;

/// A board on this machine that passes, with a cooling device, a clock limit and a thermal zone.
struct Bench {
    rig: Rig,
    /// Holds the work folder, since `/tmp` may be in RAM.
    disk: tempfile::TempDir,
}

impl Bench {
    fn new() -> Bench {
        let bench = Bench { rig: Rig::new(""), disk: tempfile::tempdir_in(support::kept_dir()).unwrap() };
        bench.rig.write("recipes/files/runner.sh", RUNNER);
        for (name, content) in [
            ("library", "2.1"),
            ("governor", "ondemand\n"),
            ("sys/class/thermal/thermal_zone0/type", "soc"),
            ("sys/class/thermal/thermal_zone0/temp", "41500"),
            ("sys/class/thermal/cooling_device0/type", "cpufreq-cpu0"),
            ("sys/class/thermal/cooling_device0/cur_state", "0"),
            (&format!("{POLICY}/scaling_max_freq"), "1800000"),
            (&format!("{POLICY}/cpuinfo_max_freq"), "1800000"),
        ] {
            put(&bench.rig, name, content);
        }
        bench.describe("", "");
        bench
    }

    /// `board_type` has the lines that differ from the sound type's, and `more` follows the board's recipe.
    fn describe(&self, board_type: &str, more: &str) {
        let workdir = self.disk.path().join("work");
        self.describe_at(
            &format!("kind: board\nname: one\nlocal: {{}}\nworkdir: {}\n{more}", workdir.display()),
            board_type,
        );
    }

    fn describe_at(&self, board: &str, board_type: &str) {
        let sound = "kind: board-type\nname: sound\nsysfs: @TMP@/sys\nbackends: [npu]\nparams: {library: @TMP@/library}\n\
                     probes: {runtime: echo 2.1}\n";
        let board = board.replacen("kind: board\n", "kind: board\ntype: sbc\n", 1);
        let own = format!("kind: board-type\nname: sbc\nextends: sound\n{board_type}");
        self.rig.recipes(&format!("{BACKEND}{sound}---\n{own}\n---\n{board}\n"));
    }

    #[track_caller]
    fn check(&self) -> Checks {
        Checks::of(&self.rig.run(&CHECK))
    }

    /// Every file in the work folder, with its content's digest.
    fn files(&self) -> String {
        sh(self.disk.path(), "mkdir -p work; find work | sort; find work -type f -exec sha256sum {} + | sort")
    }
}

#[test]
fn a_sound_board_passes_every_check_and_it_and_the_project_stay_as_they_were() {
    let bench = Bench::new();
    let rig = &bench.rig;
    let board_type = format!(
        "arch: {}\nlibc: glibc >=2.17\ndevices: [@TMP@/npu0]\nsetup: touch @TMP@/npu0\nteardown: rm @TMP@/npu0
settings: {{@TMP@/governor: performance, @TMP@/none: {{value: 1, optional: true}}}}
sensors: {{rail: {{run: 'cat @TMP@/governor >@TMP@/seen; echo 2500', unit: mW}}}}",
        std::env::consts::ARCH
    );
    bench.describe(&board_type, &benchmark("inputs: {model: ./files/model.bin}\nrun: 'true'\ninvocations: 1"));
    rig.write("recipes/files/model.bin", "weights");
    rig.json(&["run", "b"], 0);
    let project =
        "find . -path ./.boardrig -prune -o -type f -exec sha256sum {} + | sort; sha256sum .boardrig/results.db";
    let before = [bench.files(), rig.sh(project)];
    assert!(before[0].contains("model.bin") && before[1].contains("./out/"), "{before:?}");
    fs::remove_file(rig.outside("seen")).unwrap();

    let outcome = rig.run(&CHECK).exits(0);
    let checks = Checks::of(&outcome);
    for name in ["login", "shell tools", "lease", "work folder", "storage", "free space", "upload", "download"] {
        checks.expect(name, "ok", "");
    }
    for name in ["arch", "libc", "setup", "device *npu0", "idle", "full speed", "boot id", "teardown", "restoring"] {
        checks.expect(name, "ok", "");
    }
    checks.expect("setting *governor", "ok", "ondemand → performance and back").expect(
        "setting *none",
        "ok",
        "optional",
    );
    checks.expect("sensor rail", "ok", "2.500 W").expect("sensor soc", "ok", "41.50 °C");
    checks.expect("throttling", "ok", "cpufreq-cpu0").expect("probe runtime", "ok", "2.1");
    checks.expect("needs npu runtime", "ok", ">=2").expect("runtime npu", "ok", "acme 2.1");
    let document = outcome.json();
    assert_eq!(document["boardrig"], env!("CARGO_PKG_VERSION"));
    assert_eq!(document["facts"]["arch"], std::env::consts::ARCH);

    assert_eq!([get(rig, "seen"), get(rig, "governor")], ["performance\n", "ondemand\n"]);
    assert!(!rig.outside("npu0").exists());
    assert_eq!([bench.files(), rig.sh(project)], before);
    rig.run(&CHECK[..4]).exits(0).says("ok runtime npu").says("Board one has passed, with no inference tried");
}

#[test]
fn a_board_with_many_faults_has_every_one_reported() {
    let bench = Bench::new();
    let rig = &bench.rig;
    put(rig, "sys/class/thermal/thermal_zone0/temp", "-256000");
    put(rig, &format!("{POLICY}/scaling_max_freq"), "600000");
    put(rig, "sys/class/devfreq/gpu/cur_freq", "0");
    fs::remove_file(rig.outside("library")).unwrap();
    std::os::unix::fs::symlink("/dev/null", rig.outside("deaf")).unwrap();
    let faults = "devices: [/dev/npu0, /dev/null, /dev/npu1]
boot_id: @TMP@/none
teardown: echo no such unit; exit 1
settings: {@TMP@/deaf: 1, @TMP@/governor: performance, @TMP@/missing: 1}
sensors:
  absent: {file: @TMP@/none, unit: C}
  in-khz: {run: echo 1800000, unit: MHz}
  half: {run: 'echo clock_mhz=800; echo temp_c=0'}
probes: {runtime: echo 1.9, driver: cat /no/driver, mute: 'true'}";
    bench.describe(faults, "");
    let checks = bench.check();
    let expected = [
        ("device /dev/npu0", "driver is loaded"),
        ("device /dev/npu1", "has no /dev/npu1"),
        ("setting *deaf", "after `1` was written"),
        ("setting *missing", "no readable"),
        ("sensor absent", "No such file"),
        ("sensor in-khz", "1800000 MHz, which cannot be real"),
        ("sensor half", "temp_c 0, which cannot be real"),
        ("sensor soc", "ignored_sensors: [soc]"),
        ("full speed", "capped at 600 of 1800 MHz"),
        ("boot id", "reboot"),
        ("probe driver", "/no/driver"),
        ("probe mute", "printed nothing"),
        ("needs npu runtime", "has runtime 1.9"),
        ("teardown", "no such unit"),
        ("runtime npu", "lacking"),
    ];
    for (name, cause) in expected {
        checks.expect(name, "failed", cause);
    }
    assert_eq!(checks.names("failed").len(), expected.len(), "{:?}", checks.names("failed"));
    checks.expect("sensor gpu", "warning", "switched off");
    checks.expect("device /dev/null", "ok", "").expect("setting *governor", "ok", "and back");
    assert_eq!([get(rig, "governor"), bench.files()], ["ondemand\n", "work"]);
}

#[test]
fn what_depends_on_a_failed_check_is_not_ok() {
    let bench = Bench::new();
    bench.describe("arch: sparc\nlibc: musl\nprobes: {runtime: exit 3}", "");
    let checks = bench.check();
    checks.expect("arch", "failed", "sparc").expect("libc", "failed", "musl").expect("sensor soc", "ok", "");
    checks.expect("needs npu runtime", "not-checked", "`probe runtime`").expect("runtime npu", "not-checked", "`arch`");

    let settings = "devices: [/dev/null]\nsettings: {@TMP@/governor: performance}";
    bench.describe(&format!("{settings}\nsetup: echo no bitstream; false"), "");
    let checks = bench.check();
    checks.expect("setup", "failed", "no bitstream").expect("upload", "ok", "");
    for name in ["device /dev/null", "setting *governor", "sensors", "throttling", "probe runtime", "runtime npu"] {
        checks.expect(name, "not-checked", "`setup`");
    }

    bench.describe("modules: [./files/runner.sh]", "");
    bench.check().expect("modules", "failed", "").expect("runtime npu", "not-checked", "`modules`");

    let closed = Port::reserve();
    bench.describe_at(
        &format!("kind: board\nname: one\nssh: {{host: '127.0.0.1:{}'}}\nsudo: true", closed.number),
        settings,
    );
    let checks = Checks::of(&bench.rig.run(&["boards", "check", "one", "--json"]));
    assert_eq!([checks.names("failed"), checks.names("ok")], [vec!["login"], vec![]]);
    for name in ["sudo", "lease", "download", "setting *governor", "restoring", "inference npu"] {
        checks.expect(name, "not-checked", "`login`");
    }
}

#[test]
fn throttling_must_be_visible_on_hardware_and_is_a_warning_where_it_cannot_be() {
    let bench = Bench::new();
    let rig = &bench.rig;
    put(rig, "sys/class/thermal/cooling_device0/cur_state", "2");
    bench.check().expect("throttling", "ok", "").expect("full speed", "failed", "reported throttling");
    rig.sh("rm -r ../sys/class/thermal/cooling_device0 ../sys/devices");
    put(rig, "sys/hypervisor/type", "xen");
    bench.check().expect("throttling", "failed", "pass as valid").expect("full speed", "not-checked", "`throttling`");
    bench.describe("fixed_clocks: true", "");
    bench.check().expect("throttling", "warning", "fixed_clocks");
    bench.describe("ignored_sensors: [soc]", "");
    Checks::of(&rig.run(&CHECK).exits(0)).expect("throttling", "warning", "virtual machine");
    put(rig, "sys/firmware/devicetree/base/model", "Acme SBC");
    bench.check().expect("throttling", "failed", "fixed_clocks: true");
}

#[test]
fn a_setting_that_does_not_go_back_fails_and_stays_in_the_journal() {
    let bench = Bench::new();
    let jam = "sensors: {jam: {run: 'ln -sf /dev/null @TMP@/governor; echo 1', unit: W}}";
    bench.describe(&format!("settings: {{@TMP@/governor: performance}}\n{jam}"), "");
    let checks = bench.check();
    checks.expect("setting *governor", "failed", "cannot be set back to `ondemand`").expect("restoring", "failed", "");
    bench.describe("settings: {@TMP@/governor: powersave}", "");
    bench.check().expect("lease", "failed", "cannot be put back").expect("setting *governor", "not-checked", "`lease`");
    bench.rig.sh("rm ../governor; echo performance >../governor");
    bench.check().expect("setting *governor", "ok", "ondemand → powersave");
}

#[test]
fn a_setting_that_something_resets_or_contradicts_or_leaves_changed_fails() {
    let bench = Bench::new();
    let settings = "settings: {@TMP@/governor: performance}";
    let daemon = "(until grep -q performance @TMP@/governor; do sleep 0.1; done; sleep 0.3; echo eco >@TMP@/governor)";
    bench.describe(&format!("{settings}\nsetup: {daemon} >/dev/null 2>&1 &"), "");
    bench.check().expect("setting *governor", "failed", "from `performance` to `eco`").expect("restoring", "ok", "");

    bench.describe("settings: {@TMP@/governor: performance, @TMP@/none: {value: eco, fallback: @TMP@/governor}}", "");
    let checks = bench.check();
    checks.expect("setting *none", "failed", "different values").expect("setting *governor", "ok", "→ performance");

    let scripts = "setup: echo eco >@TMP@/governor\nteardown: echo ondemand >@TMP@/governor";
    bench.describe(&format!("{settings}\n{scripts}"), "");
    bench.check().expect("restoring", "ok", "as it was");
    bench.describe(&format!("{settings}\nteardown: echo eco >@TMP@/governor"), "");
    bench.check().expect("restoring", "failed", "was `ondemand`, and is left at `eco`").expect("runtime npu", "ok", "");
}

#[test]
fn a_setting_behind_a_closed_folder_is_not_taken_for_absent() {
    let server = Server::openssh();
    let bench = Bench::new();
    let made =
        "mkdir -m 700 closed; mkdir -m 711 unlisted; mkdir -m 755 open; echo slow | tee closed/a unlisted/b spare
        chmod 666 spare; ln -s closed/a link; ln -s open/none dangling; mkdir work-one; chown 4242 work-one";
    sh(&server.path(""), made);
    let mut settings = "settings:\n".to_owned();
    for path in ["closed/a", "closed/deep/c", "unlisted/b*", "link", "unlisted/none", "open/gone*", "dangling"] {
        settings += &format!("  {}: {{value: fast, optional: true}}\n", server.path(path).display());
    }
    let (first, spare) = (server.path("closed/first"), server.path("spare"));
    settings += &format!("  {}: {{value: fast, fallback: {}}}", first.display(), spare.display());
    let board = server.board("one").replace("user: root", "user: lab");
    bench.describe_at(&(board + &benchmark("run: 'true'")), &settings);
    let checks = bench.check();
    for name in ["closed/a", "deep/c", "unlisted/b*", "link", "first"] {
        checks.expect(&format!("setting *{name}"), "failed", "`sudo: true`");
    }
    for name in ["unlisted/none", "gone*", "dangling"] {
        checks.expect(&format!("setting *{name}"), "ok", "no such file");
    }
    bench.rig.json(&["run", "b"], 4).says("may not read").says("`sudo: true`");
}

#[test]
fn a_threshold_that_throttling_cannot_reach_does_not_count_as_watching() {
    let bench = Bench::new();
    bench.rig.sh("rm -r ../sys/class/thermal/cooling_device0 ../sys/devices");
    let sensors = "sensors:
  warm: {run: echo 40, unit: C, throttled_below: 5}
  zero: {run: echo 3, unit: number, throttled_below: 0}
  in-mhz: {run: echo 900000000, unit: Hz, throttled_below: 900}";
    bench.describe(sensors, "");
    let checks = bench.check();
    for name in ["sensor warm", "sensor zero", "sensor in-mhz"] {
        checks.expect(name, "failed", "would never show throttling");
    }
    checks.expect("throttling", "failed", "pass as valid");
    bench.describe("sensors: {npu: {run: echo 900000, unit: kHz, throttled_below: 900000}}", "");
    bench.check().expect("throttling", "ok", "npu");
}

#[test]
fn secrets_in_a_types_params_and_in_power_requests_are_not_printed() {
    let bench = Bench::new();
    let secrets = ["hunter2", "4711", "nested-one", "in query", "whole-body", "in-json", "colon123"];
    put(&bench.rig, "told", &format!("{} PASSWORD:{} on visible", secrets[..6].join(" "), secrets[6]));
    let board_type = "params: {wifi_password: hunter2, door_key: 4711, cloud: {token: nested-one, region: visible}}
probes: {told: cat @TMP@/told}";
    let closed = Port::reserve();
    let url = format!("http://127.0.0.1:{}/relay?turn=on&id=in+query", closed.number);
    let power = format!(
        r#"power: {{http: {{on: {{url: '{url}', body: whole-body}}, off: {{url: '{url}', body: '{{"id": "in-json"}}'}}}}}}"#
    );
    bench.describe(board_type, &power);
    let outcome = bench.rig.run(&CHECK);
    Checks::of(&outcome).expect("probe told", "ok", "*** *** *** *** *** *** PASSWORD:*** on visible");
}

#[test]
fn ctrl_c_leaves_no_setting_file_or_lease_whenever_it_comes() {
    let bench = Bench::new();
    let rig = &bench.rig;
    let hang = format!("touch {}; sleep 600", rig.outside("started").display());
    let settings = "settings: {@TMP@/governor: performance}";
    for (sensors, runner, governor) in [
        (format!("sensors: {{slow: {{run: '{hang}'}}}}"), RUNNER, "performance\n"),
        (String::new(), hang.as_str(), "ondemand\n"),
    ] {
        bench.describe(&format!("{settings}\n{sensors}"), "");
        rig.write("recipes/files/runner.sh", runner);
        let running = rig.start(&CHECK);
        wait_for_file(&rig.outside("started"));
        assert!(get(rig, "governor") == governor && bench.files().contains("boardrig-inputs"));
        running.signal("INT");
        running.wait().exits(130);
        assert_eq!([get(rig, "governor"), bench.files()], ["ondemand\n", "work"]);
        fs::remove_file(rig.outside("started")).unwrap();
    }
}

#[test]
fn a_board_that_another_holds_is_waited_for_and_not_disturbed() {
    let bench = Bench::new();
    let rig = &bench.rig;
    bench.describe("probes: {runtime: touch @TMP@/probed; echo 2}", "");
    let hold = format!("cd {}; touch held; while [ -e held ]; do sleep 0.1; done", rig.dir.path().display());
    let holder = rig.start(&["boards", "shell", "one", "--", &hold]);
    wait_for_file(&rig.outside("held"));
    let checks = Checks::of(&rig.run(&[&CHECK[..], &["--wait", "10ms"]].concat()));
    checks.expect("lease", "failed", "boards release").expect("probe runtime", "not-checked", "`lease`");
    let waiting = rig.start(&CHECK);
    support::wait_until("it waits", || waiting.stderr().contains("boards shell"));
    assert!(!rig.outside("probed").exists());
    fs::remove_file(rig.outside("held")).unwrap();
    holder.wait().exits(0);
    waiting.wait().exits(0);
}

#[test]
fn missing_tools_are_all_named_and_broken_ones_fail_the_transfer_that_needs_them() {
    let mut bench = Bench::new();
    stub(
        &mut bench.rig,
        "tar",
        r#"case $1 in -c*) echo 'tar: invalid option' >&2; exit 1 ;; esac; exec /bin/tar "$@""#,
    );
    bench.check().expect("upload", "ok", "").expect("download", "failed", "invalid option");
    stub(&mut bench.rig, "tar", "echo 'tar: short read' >&2; exit 1");
    bench.check().expect("upload", "failed", "short read").expect("download", "not-checked", "`upload`");

    bench.rig.sh("rm ../bin/tar; ln -s /usr/bin/* ../bin; rm ../bin/tar ../bin/sha256sum");
    bench.rig.set_env("PATH", bench.rig.outside("bin").display());
    let checks = bench.check();
    checks.expect("shell tools", "failed", "`sha256sum`, `tar`").expect("lease", "not-checked", "`shell tools`");
    checks.expect("probe runtime", "ok", "2.1");
}

#[test]
fn a_foreign_board_whose_type_has_no_arch_is_told_to_state_it() {
    let mut bench = Bench::new();
    stub(&mut bench.rig, "uname", "echo 6.1.0 riscv64");
    fs::remove_file(bench.rig.outside("library")).unwrap();
    bench.check().expect("runtime npu", "failed", "a type with `arch: riscv64`");
}

#[test]
fn the_work_folder_must_run_programs_have_room_and_not_be_in_ram() {
    let boot = "mkdir -p small noexec; mount -t tmpfs -o size=20m none small; mount -t tmpfs -o noexec none noexec";
    let server = Server::with(Options { boot: boot.to_owned(), ..Options::default() });
    let bench = Bench::new();
    let in_folder = |folder: &str| {
        bench.describe_at(&server.board("one").replace("work-one", folder), "");
        bench.check()
    };
    let checks = in_folder("small");
    checks.expect("storage", "failed", "in RAM").expect("free space", "failed", "has only").expect(
        "runtime npu",
        "ok",
        "",
    );
    let checks = in_folder("noexec");
    checks.expect("work folder", "failed", "noexec").expect("upload", "not-checked", "`work folder`");
    checks.expect("sensor soc", "ok", "");
}

#[test]
fn a_busy_board_fails() {
    let boot = "echo 'cpu 0 0 0 0' >stat; mount --bind stat /proc/stat";
    let server = Server::with(Options { boot: boot.to_owned(), ..Options::default() });
    let bench = Bench::new();
    bench.describe_at(&server.board("one"), "");
    let stat = fs::File::options().write(true).open(server.path("stat")).unwrap();
    let mut command = bench.rig.command(&CHECK);
    command.env_remove("BOARDRIG_MAX_IDLE_LOAD");
    let mut running = Running::new(command);
    let mut ticks = 0;
    while running.child.try_wait().unwrap().is_none() {
        ticks += 10;
        stat.write_all_at(format!("cpu {ticks:09} 0 0 0\n").as_bytes(), 0).unwrap();
        std::thread::sleep(Duration::from_millis(10));
    }
    Checks::of(&running.wait()).expect("idle", "failed", "take 100% of the CPUs").expect("runtime npu", "ok", "");
}

#[test]
fn sudo_is_told_apart_from_the_login_and_no_secret_is_printed() {
    let server = Server::openssh();
    let mut bench = Bench::new();
    let key = fs::read_to_string(server.key()).unwrap();
    let secrets = [PASSWORD, key.lines().nth(2).unwrap(), "of-a-step-0123", "of-the-host-4567", "of-the-board-89"];
    put(
        &bench.rig,
        "told",
        &format!("visible {} {} {} API_TOKEN={}\n", secrets[0], secrets[2], secrets[3], secrets[4]),
    );
    let leaks = format!(
        "probes: {{runtime: echo 2, told: cat @TMP@/told, key: cat {}, failing: cat @TMP@/told; false}}
sensors: {{chatty: {{run: cat @TMP@/told}}}}\nteardown: cat @TMP@/told; false",
        server.key().display()
    );
    let lab = server.board("one").replace("user: root", "user: lab");
    let step = "{kind: step, name: s, secrets: [LICENCE], run: 'true'}";
    bench.describe_at(&format!("{lab}sudo: {{password: {{env: PW}}}}\n---\n{step}"), &leaks);
    bench.rig.write("recipes/files/runner.sh", format!("cat {}; false", bench.rig.outside("told").display()));
    for (name, value) in [("PW", secrets[0]), ("LICENCE", secrets[2]), ("CI_JOB_TOKEN", secrets[3])] {
        bench.rig.set_env(name, value);
    }
    let outcome = bench.rig.run(&CHECK);
    let checks = Checks::of(&outcome);
    checks.expect("login", "ok", "user 4242").expect("sudo", "ok", "root").expect("probe key", "ok", "***");
    checks.expect("probe told", "ok", "visible *** *** *** API_TOKEN=***");
    for name in ["probe failing", "sensor chatty", "teardown", "runtime npu"] {
        checks.expect(name, "failed", "visible ***");
    }
    assert_hides(&outcome, &secrets);

    bench.rig.set_env("PW", "not-the-password");
    let checks = bench.check();
    checks.expect("login", "ok", "").expect("sudo", "failed", "refused the password");
    checks.expect("upload", "not-checked", "`sudo`");

    bench.describe_at(&format!("{lab}sudo: {{password: written-down}}"), "");
    assert_hides(&bench.rig.run(&CHECK).exits(2).says("recipes/main.yaml:"), &["written-down"]);
    bench.rig.json(&["check"], 2).says("written-down");
}

#[track_caller]
fn assert_hides(outcome: &Outcome, secrets: &[&str]) {
    for secret in secrets {
        assert!(!outcome.stdout.contains(secret), "`{secret}` is in {}", outcome.stdout);
    }
}

#[test]
fn a_board_with_another_image_fails_and_is_never_flashed() {
    let boot =
        "mkdir -p upper over boardrig; mount -t overlay overlay -o lowerdir=/etc,upperdir=upper,workdir=over /etc
        for file in passwd shadow shells; do mount --bind $file /etc/$file; done
        mkdir -p /etc/boardrig; mount --bind boardrig /etc/boardrig";
    let server = Server::with(Options { boot: boot.to_owned(), ..Options::default() });
    let bench = Bench::new();
    let image = "{kind: image, name: card, partitions: [{name: root, filesystem: ext4, size: 8MiB, files: [{text: hi, to: /etc/motd}]}]}";
    let board = format!("{}flash: {{run: touch @TMP@/flashed}}\n---\n{image}", server.board("one"));
    bench.describe_at(&board, "image: card");
    bench.check().expect("image", "failed", "boardrig flash card --board one").expect("runtime npu", "ok", "");
    assert!(!bench.rig.outside("flashed").exists() && !bench.rig.path("out").exists());

    bench.rig.json(&["run", "card"], 0);
    let manifest = server.path("boardrig/manifest.json");
    bench.rig.sh(&format!(
        "debugfs -R 'cat /etc/boardrig/manifest.json' 'out/card/card.img?offset=1048576' >{}",
        manifest.display()
    ));
    bench.check().expect("image", "ok", "card");
}
