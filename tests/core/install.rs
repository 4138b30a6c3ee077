//! An installed binary carries the catalog, needs nothing of the checkout, and gets what a bare machine lacks.

use crate::support::{Outcome, Rig, Running, conda_forge, kept_dir, sh};
use std::path::{Path, PathBuf};
use std::process::Command;

const CHECKOUT: &str = env!("CARGO_MANIFEST_DIR");
const BENCH: &str = "boardrig bench hf:Xenova/all-MiniLM-L6-v2/onnx/model.onnx";

/// Installs a clone that is then removed, and returns the binary. `route` is `--path` or `--git`.
fn cargo_install(rig: &Rig, route: &str) -> PathBuf {
    let clone = rig.outside("clone");
    let mut git = Command::new("git");
    git.args(["clone", "--quiet", CHECKOUT]).arg(&clone);
    Running::new(git).wait().exits(0);
    let from = format!("{}{}", if route == "--git" { "file://" } else { "" }, clone.display());
    // Dependencies are kept between runs. cargo would also take the build of an earlier clone for this one's.
    let target = kept_dir().join("install");
    let turn = std::fs::File::create(target.with_extension("lock")).unwrap();
    turn.lock().unwrap();
    sh(&target, "rm -rf debug/.fingerprint/boardrig*");
    let mut cargo = Command::new("cargo");
    // What is installed does not depend on the profile, and a debug build is quicker.
    cargo.args(["install", "--locked", "--debug", route, &from, "--root"]).arg(rig.dir.path());
    cargo.arg("--target-dir").arg(&target);
    Running::new(cargo).wait().exits(0);
    std::fs::remove_dir_all(clone).unwrap();
    rig.outside("bin/boardrig")
}

/// Runs a script as a new account, in an empty folder of a minimal Debian with these packages. `file` is in `/opt`.
///
/// That Debian keeps this machine's certificate authorities and variables, which a proxy may need.
fn on_bare_debian(rig: &Rig, packages: &str, file: &Path, script: &str) -> Outcome {
    let prelude = "export HOME=/home/new PATH=/home/new/.local/bin:/usr/bin:/bin TMPDIR=/tmp; unset XDG_CACHE_HOME\n\
                   mkdir ~/empty; cd ~/empty; if command -v micromamba; then exit 1; fi";
    rig.write("job.sh", format!("{prelude}\n{script}\n"));
    let hooks = [
        format!("copy-in {} /opt", file.display()),
        "copy-in job.sh /opt".to_owned(),
        "copy-in /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs".to_owned(),
        r#"chroot "$1" useradd --create-home new"#.to_owned(),
        r#"chroot "$1" setpriv --reuid=new --regid=new --clear-groups sh -eu /opt/job.sh >&2"#.to_owned(),
    ];
    let mut command = Command::new("mmdebstrap");
    command.args(["--mode=unshare", "--variant=minbase", "--verbose", &format!("--include={packages}")]);
    command.args(hooks.map(|hook| format!("--customize-hook={hook}")));
    command.args(["bookworm", "/dev/null"]).current_dir(rig.root());
    Running::new(command).wait()
}

#[track_caller]
fn assert_ranks_three_runtimes(bench: Outcome) {
    let bench = bench.exits(0).says("3 measured");
    let row = regex::Regex::new(r"(?m)^\d=? +(onnxruntime|openvino|ncnn) +fp32 +\d").unwrap();
    assert!(row.find_iter(&bench.stderr).count() >= 3, "{}", bench.stderr);
}

#[test]
#[ignore = "slow"]
fn a_binary_from_cargo_install_runs_the_quickstart_elsewhere() {
    let rig = Rig::empty();
    let binary = cargo_install(&rig, "--path");
    for args in [&["init"][..], &["run"], &["run", "quickstart"]] {
        let mut command = Command::new(&binary);
        command.args(args).current_dir(rig.root()).env("XDG_CACHE_HOME", rig.outside("cache"));
        Running::new(command).wait().exits(0);
    }
    assert!(rig.read("out/reports/latest/report.html").contains("resnet18"));
}

#[test]
#[ignore = "slow"]
fn a_binary_from_a_git_address_measures_a_model_on_a_debian_with_no_python() {
    let rig = Rig::empty();
    let binary = cargo_install(&rig, "--git");
    let script = format!("if command -v python3; then exit 1; fi; /opt/{BENCH}");
    assert_ranks_three_runtimes(on_bare_debian(&rig, "ca-certificates", &binary, &script));
}

#[test]
#[ignore = "slow"]
fn the_wheel_measures_a_model_on_a_bare_debian_and_the_archive_runs_on_glibc_2_17() {
    let rig = Rig::empty();
    let dist = rig.outside("dist");
    let mut package = Command::new(Path::new(CHECKOUT).join("tools/package"));
    package.arg(&dist);
    Running::new(package).wait().exits(0);
    assert_eq!(sh(&dist, "cat *.sha256 | sha256sum --check").lines().count(), 2);

    let wheel = dist.join(sh(&dist, "ls *.manylinux_2_17_*.whl"));
    assert_ranks_three_runtimes(on_bare_debian(&rig, "pipx", &wheel, &format!("pipx install /opt/*.whl; {BENCH}")));

    rig.sh("tar -xf ../dist/*.tar.gz --strip-components=1; bash -n share/bash-completion/completions/boardrig");
    assert!(rig.read("share/man/man1/boardrig-boards-check.1").contains("Test everything that a run relies on"));
    let sysroot = conda_forge(&["sysroot_linux-64=2.17"]).with_file_name("x86_64-conda-linux-gnu/sysroot/lib64");
    let old = format!("{0}/ld-linux-x86-64.so.2 --inhibit-cache --library-path {0}", sysroot.display());
    let libraries = rig.sh(&format!("{old} --list bin/boardrig"));
    let found: Vec<&str> = libraries.lines().filter_map(|line| Some(line.split_once("=> /")?.1)).collect();
    assert!(!found.is_empty() && found.iter().all(|path| path.contains("sysroot")), "{libraries}");
    rig.sh(&format!("{old} bin/boardrig init lab; {old} bin/boardrig -C lab check"));
}

#[test]
fn every_command_has_a_manual_page() {
    let rig = Rig::empty();
    rig.run(&["man", "pages"]).exits(0);
    assert!(rig.read("pages/boardrig.1").contains(r"boardrig\-bench(1)"));
    assert!(rig.read("pages/boardrig-run.1").contains(r"\-\-against"));
    rig.write("file", "");
    assert_ne!(rig.run(&["man", "file"]).says("file").code, Some(0));
}
