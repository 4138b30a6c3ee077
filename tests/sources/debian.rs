use crate::server::{Server, refusing};
use crate::support::{BINARY, Rig, Running};
use crate::{ID, fetch, go_cold, names, output, outputs, recipe, sh};
use std::os::unix::process::CommandExt;
use std::process::Command;

/// Adds a package to the server's repository. It holds `usr/share/NAME/data`.
pub fn publish(server: &Server, name: &str, version: &str, arch: &str, fields: &str, data: &str) {
    let script = format!(
        r#"mkdir -p p/DEBIAN p/usr/share/{name}; chmod 755 p/DEBIAN; printf {data} > p/usr/share/{name}/data
        printf 'Package: {name}\nVersion: {version}\nArchitecture: {arch}\nMaintainer: Nobody\nDescription: test\n{fields}' > p/DEBIAN/control
        deb={name}-{arch}-{data}.deb; dpkg-deb --root-owner-group --build p $deb
        printf '%s\nFilename: %s\nSize: %s\nSHA256: %s\n\n' "$(cat p/DEBIAN/control)" $deb $(wc -c < $deb) $(sha256sum < $deb | cut -c1-64) >> Packages
        rm -r p"#
    );
    sh(server.dir(), &script);
}

/// A project on a machine whose apt has these repositories, no lists, and a hook that must not run.
pub fn rig(settings: &str, repositories: &[&str]) -> Rig {
    let mut rig = crate::rig(settings);
    let dir = rig.outside("apt");
    sh(&dir, "mkdir apt.conf.d sources.list.d preferences.d state");
    let lines: String = repositories.iter().map(|url| format!("deb [trusted=yes] {url} ./\n")).collect();
    std::fs::write(dir.join("sources.list"), lines).unwrap();
    let settings = format!(
        "Dir::Etc \"{0}\"; Dir::State \"{0}/state\"; Acquire::Retries 0; APT::Update::Pre-Invoke {{ \"touch {0}/state/hook\"; }};\n",
        dir.display()
    );
    std::fs::write(dir.join("apt.conf"), settings).unwrap();
    rig.set_env("APT_CONFIG", dir.join("apt.conf").display());
    rig
}

#[test]
fn a_normal_user_fetches_with_empty_lists_and_a_broken_third_party_source() {
    let server = Server::new();
    publish(&server, "numbers", "1.0", "all", "", "one");
    let rig = rig("debian: numbers\ntake: usr/share/numbers/data", &[refusing(), &server.url]);
    // The build folder may be closed to other users. The copy is busy while another test's fork holds it open.
    std::fs::copy(BINARY, rig.outside("boardrig")).unwrap();
    let mut command = Command::new("sh");
    command.args(["-c", "until ../boardrig --version; [ $? != 126 ]; do sleep 1; done; ../boardrig run source/it"]);
    command.current_dir(rig.root()).envs(rig.command(&[]).get_envs().filter_map(|(name, value)| Some((name, value?))));
    if sh(&rig.root(), "id -u") == "0" {
        sh(rig.dir.path(), "chown -R 65534:65534 .");
        command.uid(65534).gid(65534);
    }
    Running::new(command).wait().exits(0).says("could not read");
    assert_eq!(rig.read("out/it/data"), "one");
    assert!(names(&rig.outside("apt/state")).is_empty());
}

#[test]
fn a_foreign_closure_is_pinned_by_version_and_hash() {
    let server = Server::new();
    publish(&server, "app", "1:2.0+b1", "s390x", r"Depends: libfoo++\nRecommends: extra\n", "app");
    publish(&server, "libfoo++", "1.10", "s390x", r"Pre-Depends: common\n", "old");
    publish(&server, "common", "1", "all", "", "common");
    publish(&server, "extra", "1", "all", "", "extra");
    publish(&server, "base", "1", "s390x", r"Essential: yes\n", "base");
    let rig = rig("debian: {packages: [app], arch: s390x, dependencies: true}", &[&server.url]);
    assert_eq!(names(&outputs(&rig)), ["app.deb", "common.deb", "libfoo++.deb"]);
    let lock = rig.read("boardrig.lock");
    let digest = crate::sha256(std::fs::read(server.dir().join("libfoo++-s390x-old.deb")).unwrap());
    assert!(lock.contains("1:2.0+b1") && lock.contains(&digest) && !lock.contains("127.0.0.1"), "{lock}");

    publish(&server, "libfoo++", "1.11", "s390x", "", "new");
    go_cold(&rig);
    assert_eq!(sh(&outputs(&rig), "dpkg-deb --field libfoo++.deb Version"), "1.10");
    rig.json(&["run", ID, "--offline", "--locked"], 0);
    rig.run(&["lock", "--update", "it"]).exits(0).says("libfoo++ 1.10 → 1.11");
    assert_eq!(names(&outputs(&rig)), ["app.deb", "libfoo++.deb"]);

    rig.recipes(&recipe("debian: {packages: [libfoo++=1.10, extra], arch: s390x, essential: true}"));
    assert_eq!(names(&outputs(&rig)), ["base.deb", "extra.deb", "libfoo++.deb"]);
    assert_eq!(sh(&outputs(&rig), "dpkg-deb --field libfoo++.deb Version"), "1.10");
}

#[test]
fn a_replaced_or_dropped_package_is_never_taken_for_the_pinned_one() {
    let server = Server::new();
    publish(&server, "numbers", "1.0", "all", "", "one");
    let rig = rig("debian: numbers", &[&server.url]);
    fetch(&rig, 0);
    for (version, complaint) in [("1.0", "differs from its pin"), ("1.1", "snapshot")] {
        server.put("Packages", "");
        publish(&server, "numbers", version, "all", "", "two");
        go_cold(&rig);
        fetch(&rig, 1).says(complaint).says("lock --update");
    }
}

#[test]
fn another_version_will_do_when_the_taken_files_are_the_same() {
    let server = Server::new();
    publish(&server, "numbers", "1.0", "all", "", "one");
    let rig = rig("debian: numbers\ntake: usr/share/*/data", &[&server.url]);
    fetch(&rig, 0);
    for (data, exit) in [("one", 0), ("two", 1)] {
        server.put("Packages", "");
        publish(&server, "numbers", "1.1", "all", "", data);
        go_cold(&rig);
        rig.json(&["run", ID, "--locked"], exit);
    }
}

#[test]
fn an_unknown_package_fails_and_an_unreachable_archive_is_the_labs() {
    let server = Server::new();
    publish(&server, "numbers", "1.0", "all", "", "one");
    fetch(&rig("debian: numb.rs", &[&server.url]), 1).says("numb.rs");
    let rig = rig("debian: numbers", &[refusing()]);
    fetch(&rig, 4).says("refused");
    let own = format!("debian: {{packages: numbers, repositories: \"deb [trusted=yes] {} ./\"}}", server.url);
    rig.recipes(&recipe(&own.replace("[trusted=yes] ", "")));
    fetch(&rig, 1).says("Release file");
    rig.recipes(&recipe(&own));
    assert_eq!(names(&outputs(&rig)), ["numbers.deb"]);
}

#[test]
fn a_machine_without_apt_uses_the_second_place() {
    let server = Server::with("data", "one");
    let mut rig = rig("debian: numbers\ntake: usr/share/numbers/data", &[]);
    rig.set_env("PATH", rig.outside("home").display());
    fetch(&rig, 4).says("apt-get is not installed");
    rig.recipes(&format!("{}also: [{{url: \"{}/data\"}}]", rig.read("recipes/main.yaml"), server.url));
    assert_eq!(output(&rig, "data"), "one");
}
