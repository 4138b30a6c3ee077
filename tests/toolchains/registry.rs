//! Images from a registry that asks for a password.

use crate::fixtures::{Daemon, Docker, Image};
use crate::support::{Rig, need_engine, wait_until};
use crate::{STEP, assert_not_stored, go_cold, recipes, result, run, sh, unique};
use std::process::Command;

/// `me:s3cret`.
const LOGIN: &str = "bWU6czNjcmV0";

struct Registry {
    daemon: Option<Daemon>,
    address: String,
    name: String,
    dir: tempfile::TempDir,
}

impl Registry {
    fn start() -> Registry {
        need_engine();
        let dir = tempfile::tempdir().unwrap();
        sh(dir.path(), "htpasswd -Bbc -C 4 users me s3cret");
        let settings = "version: 0.1\nstorage: {filesystem: {rootdirectory: data}}\nhttp: {addr: '127.0.0.1:0'}\n\
                        auth: {htpasswd: {realm: test, path: users}}";
        std::fs::write(dir.path().join("config.yml"), settings).unwrap();
        let mut command = Command::new("docker-registry");
        let log = dir.path().join("log");
        let daemon = Some(Daemon::start(command.args(["serve", "config.yml"]).current_dir(dir.path()), &log));
        let listening =
            || Some(std::fs::read_to_string(&log).ok()?.split_once("listening on ")?.1.split_once('"')?.0.to_owned());
        wait_until("the registry listens", || listening().is_some());
        let address = listening().unwrap();
        let registry = Registry { daemon, name: format!("{address}/vendor/{}:1.2", unique()), address, dir };
        std::fs::write(registry.dir.path().join("config.json"), registry.credentials()).unwrap();
        registry
    }

    fn credentials(&self) -> String {
        format!(r#"{{"auths": {{"{}": {{"auth": "{LOGIN}"}}}}}}"#, self.address)
    }

    /// Points the tag at a new image, which only the registry then has.
    fn publish(&self, version: &str) -> Image {
        let docker = Docker::machines();
        let image = Image::version(&docker, version);
        docker.run(&["tag", &image.name, &self.name]);
        docker.run(&["--config", self.dir.path().to_str().unwrap(), "push", &self.name]);
        image.remove();
        image
    }

    fn rig(&self) -> Rig {
        let rig = crate::rig(&format!("container: {{image: \"{}\"}}", self.name), "cat /version", "");
        sh(&rig.outside("home/.docker"), &format!("echo '{}' > config.json", self.credentials()));
        rig
    }
}

#[test]
fn a_private_image_is_pulled_with_the_users_credentials_or_their_helper() {
    let registry = Registry::start();
    let image = registry.publish("one");
    let mut rig = registry.rig();
    rig.json(&["run", STEP, "--offline"], 4).says("offline");
    assert_eq!(result(&rig), "one");
    assert!(!rig.read("boardrig.lock").contains("127.0.0.1"));
    assert_not_stored(&rig, "s3cret");
    assert_not_stored(&rig, LOGIN);

    image.remove();
    std::fs::write(rig.outside("home/.docker/config.json"), "{}").unwrap();
    run(&rig, 1).says("docker login");
    std::fs::write(rig.outside("home/.docker/config.json"), r#"{"credsStore": "test"}"#).unwrap();
    let helper = r#"printf '#!/bin/sh\ncat >/dev/null; cat "$0.json"' > docker-credential-test; chmod +x *
        echo '{"Username": "me", "Secret": "s3cret"}' > docker-credential-test.json"#;
    sh(&rig.outside("bin"), helper);
    rig.set_env("PATH", format!("{}:/usr/bin:/bin", rig.outside("bin").display()));
    run(&rig, 0);
}

#[test]
fn the_pinned_image_is_used_after_its_tag_has_moved() {
    let registry = Registry::start();
    let old = registry.publish("one");
    let rig = registry.rig();
    assert_eq!(result(&rig), "one");
    old.remove();
    let _new = registry.publish("two");
    Docker::machines().run(&["--config", registry.dir.path().to_str().unwrap(), "pull", &registry.name]);
    go_cold(&rig);
    rig.json(&["run", STEP, "--locked"], 0).says("has moved");
    assert_eq!(rig.read("out/it/result"), "one\n");

    // Registries delete what no tag points to.
    old.remove();
    let lock = rig.read("boardrig.lock");
    let manifest = lock.split_once("manifest: ").unwrap().1.trim_start_matches(['"', '\'']);
    sh(registry.dir.path(), &format!("find data -depth -name {} -exec rm -r {{}} +", &manifest[..64]));
    // The engine keeps the manifest of a removed image until its garbage collector has run, and pulls by that copy.
    let exact = format!("{}@sha256:{}", registry.name.trim_end_matches(":1.2"), &manifest[..64]);
    wait_until("the engine has forgotten the manifest", || {
        let pulled = Docker::machines().succeeds(&["--config", registry.dir.path().to_str().unwrap(), "pull", &exact]);
        old.remove();
        !pulled
    });
    run(&rig, 1).says("has moved").says("no longer has").says("lock --update");
    rig.run(&["lock", "--update", "tools"]).exits(0).says("→");
    assert_eq!(result(&rig), "two");
}

#[test]
fn an_unknown_image_fails_and_a_registry_that_is_down_is_the_labs() {
    let mut registry = Registry::start();
    let rig = registry.rig();
    run(&rig, 1).says("check the name");
    let image = registry.publish("one");
    run(&rig, 0);
    registry.daemon = None;
    go_cold(&rig);
    rig.json(&["run", STEP, "--offline", "--locked"], 0);
    rig.json(&["run", STEP], 0);
    image.remove();
    run(&rig, 4).says("cannot pull");
}

#[test]
fn a_dockerfiles_base_is_pulled_and_pinned() {
    let registry = Registry::start();
    let old = registry.publish("one");
    let rig = registry.rig();
    rig.write("recipes/sdk/Dockerfile", format!("FROM {}\nRUN echo built >> /version\n", registry.name));
    rig.recipes(&recipes("container: {dockerfile: ./sdk/Dockerfile}", "cat /version", ""));
    assert_eq!(result(&rig), "one\nbuilt");
    old.remove();
    let _new = registry.publish("two");
    go_cold(&rig);
    assert_eq!(result(&rig), "one\nbuilt");
}
