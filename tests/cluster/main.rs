//! Container steps on a real one-node Kubernetes cluster.
//!
//! Starting it takes long, so one test goes through every case. That test runs itself again in namespaces of its own,
//! where the cluster, its registry, its bucket and a Docker engine see nothing of the machine's.

#[path = "../support/mod.rs"]
mod support;

mod cases;
#[allow(dead_code, reason = "the cache's tests use the rest")]
#[path = "../cache/seaweed.rs"]
mod seaweed;

use std::process::Command;
use support::Rig;

#[test]
#[ignore = "slow"]
fn steps_run_on_a_real_cluster() {
    if std::env::var_os(seaweed::ADDRESS).is_some() {
        assert!(Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cluster/up.sh")).status().unwrap().success());
        cases::all();
        return std::fs::write("passed", "").unwrap();
    }
    support::need_root();
    support::conda_forge(&["seaweedfs"]);
    let programs = support::conda_forge(&["kubernetes-server", "kubernetes-client", "etcd"]);
    let dir = tempfile::Builder::new().prefix("boardrig-cluster-").tempdir().unwrap();
    let mut command = Command::new("unshare");
    command.args([
        "--net",
        "--mount",
        "--pid",
        "--fork",
        "--kill-child",
        "--mount-proc",
        "sh",
        "-c",
        r#""$@"; exit $?"#,
        "sh",
    ]);
    command.arg(std::env::current_exe().unwrap()).args(["--ignored", "--nocapture", "steps_run_on_a_real_cluster"]);
    command.env("PATH", format!("{}:{}", programs.display(), std::env::var("PATH").unwrap())).env_remove("DOCKER_HOST");
    command.env(seaweed::ADDRESS, "10.88.0.1").env("TMPDIR", dir.path()).env("HOME", dir.path());
    assert!(command.current_dir(dir.path()).status().unwrap().success());
    assert!(dir.path().join("passed").exists(), "the inner run selected no test");
}

#[test]
fn wrong_settings_are_refused_with_their_place() {
    let rig = Rig::new("");
    for (settings, complaint) in [
        ("cluster: {kubernetes: {}}", "shared cache"),
        ("cluster: {kubernetes: {registry: \"r.example.com/a:1\"}}", "not a repository"),
        ("cluster: {kubernetes: {namespace: a/b}}", "cannot name a namespace"),
        ("cluster: {kubernetes: {jobs: many}}", "found `many`"),
    ] {
        rig.write("boardrig.yaml", format!("format: 1\n{settings}\n"));
        rig.run(&["check"]).exits(2).says(complaint).says("boardrig.yaml:2");
    }
}
