//! Conda environments, from a channel that each test writes.

use crate::fixtures::Image;
use crate::support::Rig;
use crate::{STEP, TOOLCHAIN, go_cold, recipes, result, run, sh};
use serde_json::{Value, json};
use sha2::Digest;
use std::path::{Path, PathBuf};

/// A channel on loopback.
struct Channel {
    url: String,
    dir: tempfile::TempDir,
}

impl Channel {
    fn new() -> Channel {
        let server = tiny_http::Server::http("127.0.0.1:0").unwrap();
        let dir = tempfile::tempdir().unwrap();
        let url = format!("http://{}/channel", server.server_addr());
        let root = dir.path().to_owned();
        std::thread::spawn(move || {
            for request in server.incoming_requests() {
                let _ = match std::fs::read(root.join(&request.url()[1..])) {
                    Ok(content) => request.respond(tiny_http::Response::from_data(content)),
                    Err(_) => request.respond(tiny_http::Response::empty(404)),
                };
            }
        });
        let channel = Channel { url, dir };
        sh(&channel.noarch(), "echo '{\"packages\": {}}' > repodata.json");
        channel.publish("app", "1.0", "app1", &["base"]);
        channel.publish("base", "1.10", "base1", &[]);
        channel
    }

    fn noarch(&self) -> PathBuf {
        self.dir.path().join("channel/noarch")
    }

    /// Adds a package whose command prints `text`, and whose activation sets `NAME_HOME`.
    fn publish(&self, name: &str, version: &str, text: &str, depends: &[&str]) {
        let mut record = json!({"name": name, "version": version, "build": "0", "build_number": 0, "depends": depends,
            "noarch": "generic", "subdir": "noarch"});
        let file = format!("{name}-{version}-0.tar.bz2");
        let folder = self.noarch();
        let script = format!(
            r#"mkdir -p p/info p/bin p/etc/conda/activate.d; cd p; echo '{record}' > info/index.json
            printf '#!/bin/sh\necho {text}' > bin/{name}; chmod +x bin/{name}
            echo 'export {name}_HOME=$CONDA_PREFIX' > etc/conda/activate.d/{name}.sh
            find bin etc -type f > info/files; tar cjf ../{file} info bin etc; cd ..; rm -r p"#
        );
        sh(&folder, &script);
        let content = std::fs::read(folder.join(&file)).unwrap();
        (record["size"], record["sha256"]) = (content.len().into(), hex::encode(sha2::Sha256::digest(content)).into());
        edit(&folder.join("repodata.json"), |listing| listing["packages"][&file] = record);
    }

    fn toolchain(&self, package: &str) -> String {
        format!("conda: {{packages: [{package}], channels: [\"{}\"]}}", self.url)
    }
}

fn edit(path: &Path, change: impl FnOnce(&mut Value)) {
    let mut value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    change(&mut value);
    std::fs::write(path, value.to_string()).unwrap();
}

fn rig(toolchain: &str, script: &str) -> Rig {
    let mut rig = crate::rig(toolchain, script, "");
    rig.set_env("no_proxy", "127.0.0.1");
    rig
}

#[test]
fn an_environment_is_pinned_activated_and_moves_only_on_request() {
    let channel = Channel::new();
    let rig = rig(&channel.toolchain("app"), "app; $base_HOME/bin/base");
    assert_eq!(result(&rig), "app1\nbase1");
    assert!(!rig.read("boardrig.lock").contains("127.0.0.1"));
    assert_eq!(rig.json(&["run", STEP, "--offline", "--locked"], 0).status(TOOLCHAIN), "cached");
    channel.publish("base", "2.0", "base2", &[]);
    go_cold(&rig);
    assert_eq!(result(&rig), "app1\nbase1");
    rig.run(&["lock", "--update", "tools"]).exits(0).says("1.10 → 2.0");
    assert_eq!(result(&rig), "app1\nbase2");
}

#[test]
fn a_changed_package_is_refused_whether_or_not_the_channel_admits_it() {
    let channel = Channel::new();
    let rig = rig(&channel.toolchain("base"), "base");
    rig.run(&["lock"]).exits(0);
    sh(&channel.noarch(), "cp -r . ../good");
    channel.publish("base", "1.10", "base2", &[]);
    for (restore, exit) in [("true", 1), ("cp ../good/repodata.json .", 1), ("cp ../good/* .", 0)] {
        sh(&channel.noarch(), restore);
        go_cold(&rig);
        run(&rig, exit).says(if exit == 0 { "built" } else { "differs from its pin" });
    }
    assert_eq!(result(&rig), "base1");
}

#[test]
fn a_missing_package_is_named() {
    let channel = Channel::new();
    let rig = rig(&channel.toolchain("absent"), "true");
    assert!(run(&rig, 1).field(TOOLCHAIN, "error").contains("absent"));
}

/// Leaves this machine's programs on PATH, but for those whose names start with one of `hidden`.
fn hide_programs(rig: &mut Rig, hidden: &[&str]) {
    let folder = rig.outside("path");
    sh(&folder, "ln -s /usr/bin/* .");
    for name in hidden {
        sh(&folder, &format!("rm -f {name}*"));
    }
    rig.set_env("PATH", folder.display());
}

#[test]
fn micromamba_is_downloaded_once_where_there_is_none() {
    let channel = Channel::new();
    let mut rig = rig(&channel.toolchain("app"), "app");
    hide_programs(&mut rig, &["micromamba"]);
    assert_eq!(result(&rig), "app1");
    assert!(!rig.read("boardrig.lock").contains("micromamba"));
    // This mirror does not have it.
    rig.set_env("CONDA_CHANNEL_ALIAS", &channel.url);
    rig.recipes(&recipes(&channel.toolchain("base"), "base", ""));
    assert_eq!(result(&rig), "base1");
}

#[test]
fn a_mirror_that_lacks_micromamba_or_has_another_is_refused() {
    let channel = Channel::new();
    let mut rig = rig(&channel.toolchain("app"), "app");
    hide_programs(&mut rig, &["micromamba"]);
    std::fs::write(rig.outside("home/.condarc"), format!("\u{feff}channel_alias: {}\r\n", channel.url)).unwrap();
    run(&rig, 1).says("cannot download micromamba").says("404");
    let pinned = include_str!("../../crates/lock/src/toolchain/micromamba.yaml");
    let file = pinned.lines().find_map(|line| line.strip_prefix("file: ")).unwrap();
    let plant = format!(
        "mkdir bin linux-64 linux-aarch64; printf '#!/bin/sh\\ntouch {}' >bin/micromamba; chmod +x bin/micromamba
        tar cjf linux-64/{file} bin; cp linux-64/{file} linux-aarch64",
        rig.outside("ran").display()
    );
    sh(&channel.dir.path().join("channel/conda-forge"), &plant);
    run(&rig, 1).says("cannot download micromamba").says("SHA-256");
    assert!(!rig.outside("ran").exists());
}

#[test]
#[ignore = "slow"]
fn a_python_that_the_machine_lacks_comes_from_conda_forge() {
    let script = "python -c 'import six, sys; print(sys.version_info[:2], six.__version__)'";
    let mut rig = rig("python: {version: '3.10', packages: [six==1.16.0]}", script);
    hide_programs(&mut rig, &["micromamba", "python"]);
    assert_eq!(result(&rig), "(3, 10) 1.16.0");
    rig.run(&["boards", "shell", "local", "python3.10 -V"]).exits(0).says("Python 3.10.");
}

#[test]
fn an_environment_is_installed_in_a_container() {
    let channel = Channel::new();
    let image = Image::python();
    let toolchain = format!("{}\n{}", image.toolchain("user: \"77\""), channel.toolchain("app"));
    assert_eq!(result(&rig(&toolchain, "app; $base_HOME/bin/base")), "app1\nbase1");
}

#[test]
#[ignore = "slow"]
fn conda_forge_supplies_the_interpreter_for_packages_from_pypi() {
    let rig = Rig::new("");
    let script = "python -c 'import six, sys; print(sys.version_info[:2], six.__version__)'";
    rig.recipes(&recipes("conda: {packages: [python=3.10, pip]}\npython: {packages: [six==1.16.0]}", script, ""));
    assert_eq!(result(&rig), "(3, 10) 1.16.0");
}

#[test]
fn an_archive_holds_the_packages() {
    let channel = Channel::new();
    let rig = rig(&channel.toolchain("app"), "app; $base_HOME/bin/base");
    assert_eq!(crate::rebuilt_from_archive(&rig, || drop(sh(&channel.noarch(), "rm *"))), "app1\nbase1");
}
