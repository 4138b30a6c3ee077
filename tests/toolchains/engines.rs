//! Engines other than a healthy local Docker.

use crate::fixtures::{Docker, Image, OwnEngine, Relay, busybox};
use crate::steps::WAIT;
use crate::support::{Rig, wait_until};
use crate::{STEP, go_cold, recipes, result, rig, run, sh, start};

/// A step that needs every kind of file to arrive, and sends every kind back.
pub fn round_trip(toolchain: &str) -> Rig {
    let script =
        "{{ inputs.tools }}/link; cp -a {{ inputs.tools }} {{ out }}/copy; mkdir {{ out }}/empty; echo $TOKEN | wc -c";
    let mut rig = rig(toolchain, script, "inputs: {tools: ./files}\nsecrets: {TOKEN: {env: TOKEN}}");
    let long = "n".repeat(150);
    let files =
        format!("printf '#!/bin/sh\\necho arrived' > {long}; chmod +x {long}; ln -s {long} link; seq 400000 > 'a b'");
    sh(&rig.path("recipes/files"), &files);
    rig.set_env("TOKEN", "s3cret");
    rig
}

#[track_caller]
pub fn assert_round_trip(rig: &Rig) {
    assert_eq!(result(rig), "arrived\n7");
    sh(&rig.root(), "diff -r --no-dereference recipes/files out/it/copy; out/it/copy/link; test -d out/it/empty");
}

/// An engine that cannot see the project, and has the image `remote`.
pub fn remote_engine(rig: &Rig) -> (Image, OwnEngine) {
    let engine = OwnEngine::docker(&format!("mount -t tmpfs tmpfs {}", rig.dir.path().display()), "");
    let image = Image::new(&engine.docker, "", &[]);
    engine.docker.run(&["tag", &image.name, "remote"]);
    (image, engine)
}

#[test]
fn a_remote_engine_gets_copies_and_gives_the_same_outputs() {
    let mut rig = round_trip("container: {image: remote}");
    let (_image, engine) = remote_engine(&rig);
    let relay = Relay::tcp(&engine.docker);
    rig.set_env("DOCKER_HOST", &relay.host);
    assert_round_trip(&rig);
    assert!(!relay.sent().contains(rig.dir.path().to_str().unwrap()));
    let local = round_trip(&busybox(""));
    assert_eq!(run(&rig, 0).task(STEP)["outputs"], run(&local, 0).task(STEP)["outputs"]);
}

#[test]
fn an_outer_engine_that_lacks_the_folder_or_mounts_an_empty_one_is_noticed() {
    let mut rig = round_trip("container: {image: remote}");
    let (_image, engine) = remote_engine(&rig);
    // Asked to relabel, an engine makes the missing folder and mounts that.
    let mounting_empty = Relay::with_selinux(&engine.docker);
    for host in [engine.docker.host(), mounting_empty.host.clone()] {
        rig.set_env("DOCKER_HOST", &host);
        go_cold(&rig);
        run(&rig, 0).says(&format!("the engine at {host} cannot see"));
        assert_round_trip(&rig);
    }
    assert_eq!(engine.docker.run(&["ps", "--all", "--quiet"]), "");
}

#[test]
fn selinux_gets_shared_labels_on_staging_folders_only_and_a_hint_on_denial() {
    let docker = Docker::machines();
    let script = WAIT.replace("echo started >&3", "touch ~/started");
    let relay = Relay::with_selinux(&docker);
    let mut rig = rig(&busybox(""), &script, "matrix: {n: [1, 2]}\ninputs: {x: ./x}\nresources: {cpus: 0.1}");
    rig.write("recipes/x", "shared");
    rig.set_env("DOCKER_HOST", &relay.host);
    let running = rig.start(&["run", STEP, "--jobs", "2"]);
    let started = || sh(&rig.root(), "find . -name started || true").lines().count();
    wait_until("both run", || started() == 2);
    let containers = docker.containers(running.child.id());
    assert_eq!(containers.len(), 2);
    for container in containers {
        let binds = docker.run(&["inspect", "--format", "{{join .HostConfig.Binds \"\\n\"}}", &container]);
        docker.release(&container);
        let staging = rig.path(".boardrig/tmp");
        assert!(!binds.is_empty());
        assert!(
            binds.lines().all(|bind| bind.starts_with(staging.to_str().unwrap()) && bind.ends_with(",z")),
            "{binds}"
        );
    }
    running.wait().exits(0);
    rig.recipes(&recipes(&busybox("user: \"77\""), "touch /etc/x", ""));
    run(&rig, 1).says("SELinux");
}

#[test]
#[ignore = "slow"]
fn podmans_socket_serves_as_an_engine() {
    let engine = OwnEngine::podman();
    let image = Image::version(&Docker::machines(), "one");
    let mut rig = round_trip("container: {archive: ./sdk.tar}");
    image.save(&rig.path("recipes/sdk.tar"));
    engine.serve(&mut rig);
    assert_round_trip(&rig);
    rig.recipes(&rig.read("recipes/main.yaml").replace("./sdk.tar", "./sdk.tar, user: builder"));
    assert_round_trip(&rig);

    // A lock that Docker wrote holds on Podman.
    let mut rig = crate::rig(&image.toolchain(""), "cat /version", "");
    rig.run(&["lock"]).exits(0);
    engine.serve(&mut rig);
    rig.json(&["run", STEP, "--locked", "--offline"], 0);

    rig.write("recipes/sdk/Dockerfile", format!("FROM {}\nRUN echo built >> /version\n", image.name));
    rig.recipes(&recipes("container: {dockerfile: ./sdk/Dockerfile}", "cat /version", ""));
    assert_eq!(result(&rig), "one\nbuilt");
    for (script, settings, complaint) in [
        ("exit 3", "", "status 3"),
        ("sleep 600", "timeout: 1s", "timed out"),
        ("tail /dev/zero", "resources: {memory: 32MiB}", "memory"),
    ] {
        rig.recipes(&recipes(&image.toolchain(""), script, settings));
        assert!(run(&rig, 1).says(complaint).field(STEP, "error").contains(complaint));
    }
    assert_eq!(engine.docker.run(&["ps", "--all", "--quiet"]), "");
}

#[test]
fn a_stopped_engine_is_the_labs_fault_and_the_rerun_is_right() {
    let mut engine = OwnEngine::docker("", "");
    let image = Image::version(&engine.docker, "one");
    let mut rig = rig(&image.toolchain(""), &format!("echo half; {WAIT}; cat /version"), "");
    engine.serve(&mut rig);
    let running = start(&rig);
    engine.stop();
    assert_eq!(running.wait().exits(4).says("lost the container engine").status(STEP), "lab-error");
    run(&rig, 4).says("cannot reach the container engine").says(&engine.docker.host());
    rig.run(&["check"]).exits(0);
    rig.run(&["plan", STEP]).exits(0);

    engine.start();
    let running = start(&rig);
    engine.docker.release(&engine.docker.container(&running));
    assert_eq!(running.wait().exits(0).status(STEP), "built");
    assert_eq!(rig.read("out/it/result"), "half\none\n");
    assert_eq!(engine.docker.run(&["ps", "--all", "--quiet"]), "");
}

#[test]
fn a_socket_that_the_caller_may_not_open_gets_other_help_than_a_dead_one() {
    let mut rig = rig("container: {image: busybox}", "true", "");
    let socket = rig.outside("engine.sock");
    drop(std::os::unix::net::UnixListener::bind(&socket).unwrap());
    rig.set_env("DOCKER_HOST", format!("unix://{}", socket.display()));
    for (mode, help) in [("000", "join the group that owns the socket"), ("666", "start Docker or Podman's socket")] {
        let script = format!("chmod {mode} {}; exec boardrig run {STEP}", socket.display());
        rig.without_root(&script).wait().exits(4).says(help);
    }
}

#[test]
fn the_docker_commands_current_context_is_followed() {
    let relay = Relay::tcp(&Docker::machines());
    let mut rig = rig(&busybox(""), "echo ran", "");
    let choose = format!("docker context create lab --docker host={}; docker context use lab", relay.host);
    sh(&rig.outside("home"), &format!("export HOME=$PWD; unset DOCKER_HOST; {choose}"));
    rig.set_env("DOCKER_HOST", "");
    assert_eq!(result(&rig), "ran");
    assert!(relay.sent().contains("/containers/create"));
}

#[test]
fn a_full_engine_disk_fails_clearly_and_the_rerun_is_right() {
    let engine = OwnEngine::docker("mount -t tmpfs -o size=4m tmpfs data", "");
    let image = Image::new(&Docker::machines(), "head -c 6M /dev/urandom > big", &[]);
    let mut rig = rig("container: {archive: ./sdk.tar}", "dd if=/dev/zero of=/tmp/x bs=1M count=40; wc -c < /big", "");
    image.save(&rig.path("recipes/sdk.tar"));
    engine.serve(&mut rig);
    run(&rig, 1).says("the engine's disk is full");
    engine.resize("40m");
    assert_eq!(run(&rig, 1).says("disk is full").status(STEP), "failed");
    engine.resize("200m");
    assert_eq!(result(&rig), "6291456");
}

#[test]
fn an_engine_that_remaps_users_still_hands_outputs_to_the_caller() {
    let setup = "echo root:200000:65536 > ids; mount --bind ids /etc/subuid; mount --bind ids /etc/subgid";
    let engine = OwnEngine::docker(setup, "--userns-remap root");
    let image = Image::new(&engine.docker, "", &[]);
    let mut rig = round_trip(&image.toolchain(""));
    engine.serve(&mut rig);
    assert_round_trip(&rig);
    assert_eq!(sh(&rig.root(), "find . ! -user $(id -u)"), "");
}

#[test]
#[ignore = "slow"]
fn an_archive_holds_a_named_image_and_one_built_from_a_dockerfile() {
    let first = OwnEngine::docker("", "");
    let image = Image::version(&first.docker, "one");
    let dockerfile = format!("FROM {}\nCOPY . /extra\n", image.name);
    for (toolchain, script, expected) in [
        (image.toolchain(""), "cat /version", "one"),
        ("container: {dockerfile: ../../image/Dockerfile}".to_owned(), "cat /version /extra/*.txt", "one\nkept"),
    ] {
        let mut rig = crate::rig(&toolchain, script, "");
        rig.write("../image/Dockerfile", &dockerfile);
        rig.sh("cd ../image; echo kept > a.txt; echo ignored > b.txt; echo b.txt > .dockerignore");
        // One address leads to the first engine, and then to an empty one.
        let socket = rig.outside("socket");
        std::os::unix::fs::symlink(&first.docker.socket, &socket).unwrap();
        rig.set_env("DOCKER_HOST", format!("unix://{}", socket.display()));
        let empty = OwnEngine::docker("", "");
        let forget = || drop(rig.sh(&format!("rm -r ../image; ln -sf {} ../socket", empty.docker.socket.display())));
        assert_eq!(crate::rebuilt_from_archive(&rig, forget), expected);
    }
}
