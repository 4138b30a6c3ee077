//! The installed binary carries the catalog, and needs nothing of the checkout.

use crate::support::{Rig, Running};
use std::process::Command;

fn run(command: &mut Command) {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
}

#[test]
#[ignore = "slow"]
fn a_binary_from_cargo_install_runs_the_quickstart_elsewhere() {
    // What is installed does not depend on the profile, and two release builds take half an hour on two cores.
    let target = concat!(env!("CARGO_TARGET_TMPDIR"), "/install");
    for route in ["--path", "--git"] {
        let rig = Rig::empty();
        let clone = rig.outside("clone");
        run(Command::new("git").args(["clone", "--quiet", env!("CARGO_MANIFEST_DIR")]).arg(&clone));
        let from = format!("{}{}", if route == "--git" { "file://" } else { "" }, clone.display());
        run(Command::new("cargo")
            .args(["install", "--locked", "--debug", "--target-dir", target, route, &from, "--root"])
            .arg(rig.dir.path()));
        std::fs::remove_dir_all(clone).unwrap();
        for args in [&["init"][..], &["run"], &["run", "quickstart"]] {
            let mut command = Command::new(rig.outside("bin/boardrig"));
            command.args(args).current_dir(rig.root()).env("XDG_CACHE_HOME", rig.outside("cache"));
            Running::new(command).wait().exits(0);
        }
        assert!(rig.read("out/reports/latest/report.html").contains("resnet18"));
    }
}
