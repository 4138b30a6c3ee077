//! `archive` and `rebuild`, and the version in the lock.

use crate::debian;
use crate::server::Server;
use crate::support::{Rig, sh};

/// An image of a supplied base, a download, a git commit, a Debian package, a step's output, and files from all over.
const RECIPES: &str = r#"supplied: {file: base.img, from: the vendor}
---
kind: source
name: firmware
url: @URL@/firmware.bin
token: {file: ./files/token}
---
kind: source
name: app
git: ../../app
---
kind: source
name: numbers
debian: [numbers]
unpack: true
---
kind: source
name: unrelated
url: @URL@/unrelated.bin
---
kind: step
name: shout
run: "true"
env: {CASE: A-Z}
---
kind: step
name: motd
extends: shout
inputs: {notes: ./files/notes}
templates: {banner: ../../shared/banner.txt}
run: cat {{ inputs.notes }}/* banner | tr a-z "$CASE" > {{ out }}/motd
---
kind: image
name: golden
base: it
partitions:
  - name: root
    files:
      - {from: firmware, to: /lib/firmware}
      - {from: app, to: /opt/app}
      - {from: numbers, to: /opt/numbers}
      - {from: "motd:motd", to: /etc/motd}
      - {from: ./files/overlay, to: /}
      - {from: ./files/model.bin, to: /opt/}
      - {from: "~/home.txt", to: /opt/}
      - {from: @TMP@/shared/banner.txt, to: /opt/}"#;

fn project(server: &Server) -> Rig {
    server.put("firmware.bin", "firmware");
    server.put("unrelated.bin", "UNRELATED download");
    debian::publish(server, "numbers", "1.0", "all", "", "one");
    let recipes = RECIPES.replace("@URL@", &server.url);
    let rig = debian::rig(&recipes, &[&server.url]);
    rig.sh(&format!(
        "mkdir -p supplied recipes/files/notes recipes/files/overlay/etc/empty ../shared ../app ../root/etc
        truncate -s 10M supplied/base.img; echo 'start=2048, type=83' | sfdisk -q supplied/base.img
        mke2fs -q -t ext4 -L root -d ../root -E offset=1048576 supplied/base.img 9M
        cd recipes/files; echo UNRELATED > diary; echo SECRET-token > token
        echo home > ../../../home/home.txt; echo banner > ../../../shared/banner.txt; echo far > ../../../shared/far
        ln -s ../../../../shared/far notes/far; ln -s ..//etc/./{} overlay/etc/odd; ln -s /a//b overlay/etc/short
        echo model > ../../../shared/model.bin; ln -s $PWD/../../../shared/model.bin model.bin
        cd ../../../app; echo run > run; chmod +x run; ln -s run start
        git init -q; git add .; git -c user.name=a -c user.email=a@example.com commit -qm first",
        "x".repeat(120)
    ));
    rig
}

/// A project whose step `it` copies a file, and has these further settings.
fn small(settings: &str) -> Rig {
    let step = "kind: step\nname: it\ninputs: {data: ./files/data}\nrun: cat {{ inputs.data }}/* > {{ out }}/all";
    let rig = Rig::new(&format!("{step}\n{settings}\n"));
    rig.write("recipes/files/data/a", "a\n");
    rig
}

#[test]
fn an_ordinary_user_rebuilds_the_same_image_with_no_network_and_no_caches() {
    let server = Server::new();
    let rig = project(&server);
    rig.json(&["lock"], 0);
    let archive = rig.json(&["archive", "golden"], 0).json()["archive"].take();
    assert_eq!(archive["sha256"], rig.sh("sha256sum out/golden-release.tar")[..64]);
    assert!(archive["needs"].to_string().contains("step/motd: the machine's own"), "{archive}");

    let elsewhere = Rig::empty();
    let [tar, image] = ["out/golden-release.tar", "out/golden/golden.img"].map(|path| rig.path(path));
    elsewhere.sh(&format!("cp {} {} .", tar.display(), image.display()));
    drop((rig, server));
    let script = r#"umask 077; tar xf golden-release.tar; cp -R golden-release 'a copy'; cd 'a copy'
        unshare -cn ./boardrig rebuild; cmp out/golden/golden.img ../golden.img
        cd ../golden-release; rm boardrig
        if grep -rlE 'UNRELATED|unrelated|SECRET-' .; then exit 9; fi
        unshare -cn boardrig run --locked --offline; cmp out/golden/golden.img ../golden.img"#;
    elsewhere.without_root(script).wait().exits(0).says("The same bytes as the archived release");
}

#[test]
fn an_archive_has_the_same_bytes_from_any_folder_and_from_itself() {
    let [first, second] = [small(""), small("")];
    second.sh("chmod 664 recipes/files/data/a; touch -d yesterday recipes/main.yaml; echo other > recipes/files/b");
    for name in ["a.tar", "a.tar.gz", "a.tar.zst"] {
        let archive = ["archive", "it", "--no-binary", "--output", name];
        let [one, other] = [&first, &second].map(|rig| rig.json(&archive, 0).json()["archive"]["sha256"].take());
        assert_eq!(one, other);
        first.sh(&format!("rm -rf it-release; tar xf {name}"));
        assert_eq!(first.json(&[&["-C", "it-release"], &archive[..]].concat(), 0).json()["archive"]["sha256"], one);
    }
    first.json(&["archive", "it", "--output", "a.zip"], 2).says(".tar.gz");
}

#[test]
fn a_damaged_archive_and_a_rebuild_that_differs_are_refused() {
    let server = Server::with("w.bin", "weights");
    let rig = crate::rig(&format!(
        "url: {}/w.bin\n---\nkind: step\nname: copy\ninputs: {{w: \"it:w.bin\", a: ./files/a}}\n\
         run: cat {{{{ inputs.w }}}} {{{{ inputs.a }}}} @TMP@/hidden > {{{{ out }}}}/all",
        server.url
    ));
    rig.sh("mkdir recipes/files; echo a > recipes/files/a; echo one > ../hidden");
    rig.json(&["archive", "copy", "--no-binary", "-o", "a.tar"], 0);
    rig.json(&["rebuild"], 2).says("not an archived release");
    let rebuild = ["-C", "copy-release", "rebuild"];
    let unpack = "rm -rf copy-release ../cache; tar xf a.tar; cd copy-release";
    for damage in ["echo b > recipes/files/a", "rm boardrig.lock", "sed -i s/all/any/ boardrig-release/record.json"] {
        rig.sh(&format!("{unpack}; {damage}"));
        rig.json(&rebuild, 1).says("the archive is damaged");
    }
    rig.sh("rm -rf copy-release; sed s/weights/WEIGHTS/ a.tar | tar x");
    rig.json(&rebuild, 1).says(&crate::sha256("weights"));
    rig.json(&["-C", "copy-release", "run", "--locked", "--offline"], 4);

    rig.sh(&format!("echo two > ../hidden; {unpack}"));
    let differs = rig.json(&rebuild, 3).says("the rebuild differs").json();
    assert_eq!(differs["differences"][0]["archived"], crate::sha256("weightsa\none\n"));
    assert_eq!(differs["differences"][0]["rebuilt"], crate::sha256("weightsa\ntwo\n"));
}

#[test]
fn secrets_stay_out_and_what_cannot_be_held_is_said() {
    let archive = ["archive", "it", "--no-binary", "-o", "a.tar"];
    let rig = small("secrets: {KEY: {file: ./files/key}}");
    rig.write("recipes/files/key", "hunter2\n");
    rig.run(&archive).exits(0).says("step/it: the secret in the file ./files/key");
    assert!(rig.read("a.tar").contains("the secret in the file ./files/key") && !rig.read("a.tar").contains("hunter2"));

    let rig = small("---\nkind: board\nname: b\nssh: {host: b.invalid, password: {file: ./files/key}}");
    rig.sh("echo hunter2 > recipes/files/key; cp recipes/files/key recipes/files/data/copy");
    rig.json(&archive, 2).says("the archive would hold this secret");
    assert!(!rig.path("a.tar").exists());

    let rig = small("network: true");
    rig.json(&archive, 2).says("step/it has `network: true`");
    rig.run(&[&archive[..], &["--incomplete"]].concat()).exits(0).says("It is incomplete");
    assert!(rig.sh("tar xOf a.tar it-release/README.txt").contains("step/it has `network: true`"));
}

#[test]
fn a_secrets_value_inside_an_input_or_a_recipe_is_refused() {
    let archive = ["archive", "it", "--no-binary", "-o", "a.tar"];
    let across_pieces = "x".repeat((1 << 20) - 3) + "from-env";
    for (settings, input, place) in [
        ("secrets: {KEY: {file: ./files/key}}", "hunter2", "in the input"),
        ("secrets: {KEY: {env: TOKEN}}", "A=1\nTOKEN=from-env\n", "in the input"),
        ("secrets: [TOKEN]", across_pieces.as_str(), "in the input"),
        ("secrets: [TOKEN]\n# from-env", "", "in the text of recipes/main.yaml"),
    ] {
        let mut rig = small(settings);
        rig.set_env("TOKEN", "from-env");
        rig.write("recipes/files/key", "hunter2\n");
        rig.write("recipes/files/data/b", input);
        rig.json(&archive, 2).says(&format!("the archive would hold this secret, {place}"));
        assert!(!rig.path("a.tar").exists());
    }
}

#[test]
fn a_copied_cache_counts_by_its_content() {
    let server = Server::with("w.bin", "one");
    let rig = crate::rig(&format!("url: {}/w.bin", server.url));
    crate::fetch(&rig, 0);
    sh(rig.dir.path(), "rm -r project/out; mv cache old; cp -R old cache");
    rig.json(&["run", "--offline"], 0);
    assert_eq!(rig.read("out/it/w.bin"), "one");
    sh(
        rig.dir.path(),
        "rm -r project/out; for blob in cache/boardrig/blobs/*; do rm -f $blob; printf two > $blob; done",
    );
    rig.json(&["run", "--offline"], 4);
}

#[test]
fn another_version_is_named_but_neither_fails_nor_rewrites_the_lock() {
    let rig = Rig::new("kind: image\nname: card\npartitions: [{name: root, filesystem: ext4, size: 4MiB}]\n");
    assert!(!rig.run(&["run"]).exits(0).stderr.contains("warning"));
    let ours = rig.read("boardrig.lock");
    assert!(ours.contains(&format!("boardrig: {:?}", env!("CARGO_PKG_VERSION"))), "{ours}");
    let theirs = "format: 1\nboardrig: 0.0.1\nimage_format: 1\n";
    rig.write("boardrig.lock", theirs);
    for args in [&["run"][..], &["run", "--locked"], &["lock", "--locked"]] {
        rig.run(args).exits(0).says("written by boardrig 0.0.1, with image format 1");
        assert_eq!(rig.read("boardrig.lock"), theirs);
    }
    rig.run(&["lock"]).exits(0).says("boardrig: 0.0.1 (image format 1) → ");
    assert_eq!(rig.read("boardrig.lock"), ours);
}
