//! Images from `docker save` archives, and images that only the engine has.

use crate::fixtures::{Docker, Image, OwnEngine, Relay};
use crate::{STEP, TOOLCHAIN, go_cold, recipes, result, rig, run, sh};

#[test]
fn one_lock_holds_on_engines_that_give_an_archive_different_ids_and_nothing_is_pulled() {
    let docker = Docker::machines();
    let other = OwnEngine::docker("", "");
    let image = Image::version(&docker, "one");
    let id = docker.run(&["inspect", "--format", "{{.Id}}", &image.name]);
    let relay = Relay::rewriting(&other.docker, &id, &format!("sha256:{}", "ab".repeat(32)));
    let mut by_archive = rig("container: {archive: ./sdk.tar.gz}", "cat /version", "");
    image.save(&by_archive.path("recipes/sdk.tar"));
    sh(&by_archive.path("recipes"), "gzip -1 sdk.tar");
    let mut by_name = rig(&image.toolchain(""), "cat /version", "");
    for rig in [&mut by_archive, &mut by_name] {
        run(rig, 0);
        rig.set_env("DOCKER_HOST", &relay.host);
        assert_eq!(rig.json(&["run", STEP, "--locked"], 0).status(STEP), "cached");
        go_cold(rig);
        assert_eq!(rig.json(&["run", STEP, "--locked"], 0).status(STEP), "built");
        assert_eq!(rig.read("out/it/result"), "one\n");
    }
    assert!(relay.sent().contains(&"ab".repeat(32)), "the second engine's own id is used");

    let newer = Image::version(&other.docker, "two");
    other.docker.run(&["tag", &newer.name, &image.name]);
    run(&by_name, 1).says("has moved");
    sh(&by_archive.root(), "rm -r .boardrig");
    assert_eq!(result(&by_archive), "one");
    assert!(!relay.sent().contains("/images/create"));
}

#[test]
fn a_moved_tag_is_refused_until_the_pin_is_updated() {
    let docker = Docker::machines();
    let image = Image::version(&docker, "one");
    let newer = Image::version(&docker, "two");
    let rig = rig(&image.toolchain(""), "cat /version", "");
    rig.run(&["run", STEP, "--locked"]).exits(2).says("has no pin");
    assert_eq!(result(&rig), "one");
    let lock = rig.read("boardrig.lock");
    docker.run(&["tag", &newer.name, &image.name]);
    let refused = run(&rig, 1).says("has moved").says("lock --update");
    assert_eq!(
        [refused.status(TOOLCHAIN), refused.status(STEP), rig.read("boardrig.lock")],
        ["failed", "skipped", &lock]
    );
    rig.run(&["lock", "--update", "tools"]).exits(0).says("→");
    assert!(run(&rig, 0).field(STEP, "reason").contains("toolchain changed"));
    assert_eq!(result(&rig), "two");
}

#[test]
fn an_archive_is_loaded_once_and_again_if_the_engine_loses_it_and_a_changed_one_is_refused() {
    let docker = Docker::machines();
    let image = Image::version(&docker, "one");
    let newer = Image::version(&docker, "two");
    let rig = rig("container: {archive: ./sdk.tar}", "cat /version", "cache: false");
    image.save(&rig.path("recipes/sdk.tar"));
    for _ in 0..2 {
        image.remove();
        assert_eq!([(); 2].map(|()| run(&rig, 0).status(TOOLCHAIN)), ["built", "cached"]);
    }
    newer.save(&rig.path("recipes/sdk.tar"));
    run(&rig, 1).says("differs from its pin");
    rig.run(&["lock", "--update", "tools"]).exits(0);
    assert_eq!(result(&rig), "two");
}

#[test]
fn a_licensed_archive_is_asked_for_and_one_of_its_images_chosen() {
    let docker = Docker::machines();
    let images = ["one", "two"].map(|version| Image::version(&docker, version));
    let source = "---\nkind: source\nname: sdk\nsupplied: {file: sdk.tar, from: the vendor's portal}";
    let rig = rig("container: {archive: sdk}", "cat /version", source);
    run(&rig, 1).says("the vendor's portal");
    let both = format!("docker save --output sdk.tar {} {}", images[0].name, images[1].name);
    sh(&rig.path("supplied"), &both);
    run(&rig, 1).says("set `image` to one of").says(&images[1].name);
    rig.recipes(&recipes(&images[1].toolchain("archive: sdk"), "cat /version", source));
    assert_eq!(result(&rig), "two");
}

#[test]
fn a_file_that_is_no_whole_archive_fails_clearly() {
    let image = Image::version(&Docker::machines(), "one");
    for damage in ["truncate -s 100000 sdk.tar", "echo '<html>' > sdk.tar", ": > sdk.tar", "tar cf sdk.tar main.yaml"] {
        let rig = rig("container: {archive: ./sdk.tar}", "true", "");
        image.save(&rig.path("recipes/sdk.tar"));
        sh(&rig.path("recipes"), damage);
        run(&rig, 1).says("docker save");
    }
}
