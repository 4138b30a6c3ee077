use crate::server::{Server, refusing};
use crate::support::Rig;
use crate::{ID, assert_hidden, fetch, go_cold, names, output, outputs, recipe, sh, sha256};

const FILES: [&str; 7] = [
    "My.Pkg-1.9.tar.gz",
    "my_pkg-1.9-py3-none-any.whl",
    "my_pkg-1.10.0-cp311-cp311-manylinux_2_28_x86_64.whl",
    "my_pkg-1.10.0-cp311-cp311-win_amd64.whl",
    "my_pkg-1.10.0.tar.gz",
    "my_pkg-2.0rc1-py3-none-any.whl",
    "my_pkg-3.0-py3-none-any.whl",
];

/// Lists the files, of which version 3.0 is yanked. Each is an archive that holds `pkg/data`.
fn publish(server: &Server, files: &[&str]) {
    let mut page = String::new();
    for file in files {
        sh(server.dir(), &format!("mkdir -p pkg; printf one > pkg/data; echo {file} > pkg/name; tar czf {file} pkg"));
        let digest = sha256(std::fs::read(server.dir().join(file)).unwrap());
        let yanked = if file.contains("-3.0-") { "data-yanked=''" } else { "" };
        page += &format!("<a data-requires-python=\">=3\" href=\"../../{file}#sha256={digest}\" {yanked}>{file}</a>\n");
    }
    server.put("simple/my-pkg/index.html", page);
}

/// A project on a machine whose pip knows only this index.
fn rig(settings: &str, index: &str) -> Rig {
    let mut rig = crate::rig(settings);
    rig.set_env("PIP_CONFIG_FILE", "/dev/null");
    rig.set_env("PIP_INDEX_URL", format!("{index}/simple"));
    rig.set_env("PIP_EXTRA_INDEX_URL", "");
    rig.set_env("PIP_FIND_LINKS", "");
    rig
}

#[test]
#[ignore = "slow"]
fn the_recipe_chooses_the_file() {
    let server = Server::new();
    publish(&server, &FILES);
    let rig = rig("pypi: my-pkg", &server.url);
    fetch(&rig, 1).says("1.10.0 has wheels for several platforms").says(FILES[3]);
    for (setting, file) in [
        ("MY_pkg==1.9", 1),
        ("{package: my-pkg==1.9, file: sdist}", 0),
        ("{package: my-pkg, file: sdist}", 4),
        ("{package: my-pkg==1.10, file: \"*win*\"}", 3),
        ("my-pkg==2.0rc1", 5),
    ] {
        rig.recipes(&recipe(&format!("pypi: {setting}")));
        assert_eq!(names(&outputs(&rig)), [FILES[file]]);
    }
    rig.recipes(&recipe("pypi: my-pkg==7"));
    fetch(&rig, 1).says("no version 7").says("the latest is 1.10.0");
    rig.recipes(&recipe("pypi: no-such"));
    fetch(&rig, 1).says("no-such has no release");
}

#[test]
fn a_pin_holds_against_a_new_release_and_a_replaced_file() {
    let server = Server::new();
    publish(&server, &FILES[..1]);
    let rig = rig("pypi: {package: my-pkg, file: sdist}", &server.url);
    fetch(&rig, 0);
    let original = std::fs::read(server.dir().join(FILES[0])).unwrap();
    publish(&server, &FILES);
    server.put(FILES[0], "replaced");
    go_cold(&rig);
    fetch(&rig, 1).says(&sha256("replaced")).says(&sha256(&original));
    server.put(FILES[0], original);
    assert_eq!(names(&outputs(&rig)), [FILES[0]]);
    rig.run(&["lock", "--update", "it"]).exits(0).says(FILES[4]);
}

#[test]
fn files_taken_from_a_wheel_may_come_from_any_platforms() {
    let server = Server::new();
    publish(&server, &FILES[2..4]);
    let rig = rig("pypi: my-pkg==1.10.0\ntake: pkg/data", &server.url);
    assert_eq!(output(&rig, "data"), "one");
    publish(&server, &FILES[3..4]);
    go_cold(&rig);
    rig.json(&["run", ID, "--locked"], 0);
}

#[test]
fn a_json_index_is_read_and_its_digest_checked() {
    let server = Server::with("f", "damaged");
    let file = serde_json::json!({"filename": FILES[1], "url": "/f", "hashes": {"sha256": sha256("one")}});
    server.put("simple/my-pkg/index.html", serde_json::json!({"files": [file]}).to_string());
    let rig = rig("pypi: my-pkg", &server.url);
    fetch(&rig, 1).says("its index says");
    server.put("f", "one");
    assert_eq!(output(&rig, FILES[1]), "one");
}

#[test]
#[ignore = "slow"]
fn pips_configuration_file_logins_and_folders_apply() {
    let server = Server::new();
    publish(&server, &FILES[..2]);
    server.state().login = Some("Basic bWU6czNjcmV0".to_owned());
    let mut rig = rig("pypi: my-pkg", refusing());
    fetch(&rig, 4).says("refused");
    let private = server.url.replace("//", "//me:s3cret@");
    std::fs::write(rig.outside("pip.conf"), format!("[global]\nindex-url = {private}/simple\n")).unwrap();
    rig.set_env("PIP_CONFIG_FILE", rig.outside("pip.conf").display());
    rig.set_env("PIP_INDEX_URL", "");
    assert_hidden(&rig, &fetch(&rig, 0), "s3cret");

    go_cold(&rig);
    rig.set_env("PIP_CONFIG_FILE", "/dev/null");
    rig.set_env("PIP_INDEX_URL", format!("{}/simple", server.url));
    fetch(&rig, 1).says("401");
    std::fs::write(rig.outside("home/.netrc"), "machine 127.0.0.1\n  login me\n  password s3cret\n").unwrap();
    fetch(&rig, 0);

    go_cold(&rig);
    rig.set_env("PIP_NO_INDEX", "1");
    rig.set_env("PIP_FIND_LINKS", server.dir().display());
    rig.json(&["run", ID, "--offline", "--locked"], 0);
}
