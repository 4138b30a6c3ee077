use crate::server::{Fault, Server, refusing};
use crate::support::{BINARY, Rig, Running, wait_until};
use crate::{ID, assert_hidden, fetch, go_cold, output, recipe, rig, sha256};
use std::process::Command;

/// Text in which no two stretches are alike, so that a wrong join shows.
fn long(salt: &str) -> String {
    (0..20_000).map(|line| format!("{salt} {line}\n")).collect()
}

fn serving(content: &str) -> (Server, Rig) {
    let server = Server::with("w.bin", content);
    let rig = rig(&format!("url: {}/w.bin", server.url));
    (server, rig)
}

/// Starts a download, and stops it with a signal once 1,000 bytes are on the disk.
fn interrupt(server: &Server, rig: &Rig, signal: &str) -> Option<i32> {
    server.state().faults.push_back(Fault::Stall(1000));
    let running = rig.start(&["run", ID]);
    wait_until("a part is saved", || {
        let files = rig.outside("cache/boardrig/downloads").read_dir().into_iter().flatten().flatten();
        files.filter_map(|file| file.metadata().ok()).any(|file| file.len() == 1000)
    });
    running.signal(signal);
    running.wait().code
}

#[test]
fn a_download_is_named_after_its_address_and_made_once() {
    let server = Server::with("my weights.bin", "one");
    let rig = rig(&format!("url: {}/my%20weights.bin?download=1", server.url));
    let first = fetch(&rig, 0);
    assert_eq!(first.status(ID), "built");
    assert_eq!(first.task(ID)["outputs"]["my weights.bin"]["sha256"], sha256("one"));
    assert_eq!(fetch(&rig, 0).status(ID), "cached");
    assert_eq!(server.count(), 1);
}

#[test]
fn a_stated_digest_is_enforced_before_anything_is_pinned() {
    let (server, rig) = serving("one");
    rig.recipes(&recipe(&format!("url: {}/w.bin\nsha256: {}", server.url, sha256("two").to_uppercase())));
    fetch(&rig, 1).says(&sha256("one")).says(&sha256("two"));
    assert!(!std::fs::read_to_string(rig.path("boardrig.lock")).unwrap_or_default().contains(ID));
    server.put("w.bin", "two");
    assert_eq!(output(&rig, "w.bin"), "two");
}

#[test]
fn a_missing_file_fails_at_once_and_an_outage_is_the_labs() {
    let server = Server::new();
    let rig = rig(&format!("url: {}/w.bin", server.url));
    assert_eq!(fetch(&rig, 1).says("404").status(ID), "failed");
    assert_eq!(server.count(), 1);
    server.state().faults.extend((0..20).map(|_| Fault::Status(503)));
    assert_eq!(fetch(&rig, 4).says("503").status(ID), "lab-error");
    assert_eq!(server.count(), 6);
    rig.recipes(&recipe(&format!("url: {}/w.bin", refusing())));
    fetch(&rig, 4).says("refused");
}

#[test]
fn passing_faults_are_retried() {
    let (server, rig) = serving("one");
    server.state().faults.extend([Fault::Status(500), Fault::Status(429), Fault::Cut(0)]);
    assert_eq!(output(&rig, "w.bin"), "one");
}

#[test]
fn a_download_that_keeps_breaking_off_goes_on_from_where_it_was() {
    let (server, rig) = serving(&long("a"));
    server.state().faults.extend((0..7).map(|_| Fault::Cut(1000)));
    assert!(output(&rig, "w.bin") == long("a"));
    assert_eq!(server.seen("range").last().unwrap(), "bytes=7000-");
}

#[test]
fn a_server_without_ranges_or_validators_is_read_from_the_start() {
    for ignores_range in [true, false] {
        let (server, rig) = serving(&long("a"));
        server.state().ignores_range = ignores_range;
        server.state().without_etag = !ignores_range;
        server.state().faults.push_back(Fault::Cut(1000));
        assert!(output(&rig, "w.bin") == long("a"));
        assert_eq!(server.seen("range")[1].is_empty(), !ignores_range);
    }
}

#[test]
fn the_next_run_continues_an_interrupted_download() {
    for (signal, code) in [("INT", Some(130)), ("KILL", None)] {
        let (server, rig) = serving(&long("a"));
        assert_eq!(interrupt(&server, &rig, signal), code);
        assert!(output(&rig, "w.bin") == long("a"));
        assert_eq!(server.seen("range"), ["", "bytes=1000-"]);
    }
}

#[test]
fn two_versions_of_a_file_are_never_joined() {
    for (ignores_if_range, new) in [(false, long("b")), (true, long("b")), (true, "short".to_owned())] {
        let (server, rig) = serving(&long("a"));
        server.state().ignores_if_range = ignores_if_range;
        interrupt(&server, &rig, "INT");
        server.put("w.bin", &new);
        assert!(output(&rig, "w.bin") == new);
    }
}

#[test]
fn a_wrong_start_of_a_pinned_file_is_thrown_away() {
    let (server, rig) = serving(&long("a"));
    server.state().without_etag = true;
    fetch(&rig, 0);
    go_cold(&rig);
    server.put("w.bin", long("b"));
    interrupt(&server, &rig, "INT");
    server.put("w.bin", long("a"));
    assert!(output(&rig, "w.bin") == long("a"));
    assert_eq!(server.seen("range")[2..], ["bytes=1000-", ""]);
}

#[test]
fn a_later_place_stands_in_for_one_that_is_gone_or_differs() {
    let (first, rig) = serving("one");
    fetch(&rig, 0);
    let lock = rig.read("boardrig.lock");
    let second = Server::with("other-name", "one");
    rig.recipes(&recipe(&format!("url: [{0}/w.bin, {0}/gone, {1}/other-name]", first.url, second.url)));
    first.put("w.bin", "two");
    go_cold(&rig);
    rig.json(&["run", ID, "--locked"], 0).says("later place").says(&sha256("two"));
    assert_eq!((output(&rig, "w.bin"), rig.read("boardrig.lock")), ("one".to_owned(), lock));
}

#[test]
fn a_token_reaches_its_own_server_and_nothing_else() {
    let (home, elsewhere) = (Server::new(), Server::with("end", "one"));
    home.state().login = Some("Bearer s3cret-token".to_owned());
    home.state().redirects.insert("/w.bin".to_owned(), "/moved".to_owned());
    home.state().redirects.insert("/moved".to_owned(), format!("{}/hop?signature=s3cret-signature", elsewhere.url));
    elsewhere.state().redirects.insert("/hop".to_owned(), "/end".to_owned());
    elsewhere.state().faults.push_back(Fault::Status(500));
    let mut rig = rig(&format!("url: {}/w.bin", home.url));
    fetch(&rig, 1).says("401");
    rig.recipes(&recipe(&format!("url: [{}/w.bin, {}/end]\ntoken: {{env: TOKEN}}", home.url, elsewhere.url)));
    rig.set_env("TOKEN", "s3cret-token");
    assert_hidden(&rig, &fetch(&rig, 0), "s3cret");
    assert_eq!(elsewhere.seen("authorization"), ["", "", ""]);
    go_cold(&rig);
    rig.set_env("TOKEN", "s3cret-but-wrong");
    assert_hidden(&rig, &fetch(&rig, 0).says("401"), "s3cret");
    assert_eq!(elsewhere.seen("authorization"), ["", "", "", ""]);
}

#[test]
fn a_user_makes_the_token_a_password_and_the_cache_needs_neither() {
    let (server, rig) = serving("one");
    server.state().login = Some("Basic bWU6cHc=".to_owned());
    rig.recipes(&recipe(&format!("url: {}/w.bin\nuser: me\ntoken: {{file: \"@TMP@/token\"}}", server.url)));
    std::fs::write(rig.outside("token"), "pw\r\n").unwrap();
    fetch(&rig, 0);
    std::fs::remove_file(rig.outside("token")).unwrap();
    assert_eq!(output(&rig, "w.bin"), "one");
}

#[test]
fn the_machines_proxy_is_used() {
    let proxy = Server::with("w.bin", "one");
    let mut rig = rig(&format!("url: {}/w.bin", refusing()));
    for (name, value) in [("HTTP_PROXY", &*proxy.url), ("http_proxy", &proxy.url), ("NO_PROXY", ""), ("no_proxy", "")] {
        rig.set_env(name, value);
    }
    assert_eq!(output(&rig, "w.bin"), "one");
    assert_eq!(proxy.state().requests[0].path, format!("{}/w.bin", refusing()));
}

#[test]
fn a_redirect_cannot_loop_or_name_a_local_file() {
    let (server, rig) = serving("one");
    server.state().redirects.insert("/w.bin".to_owned(), "/w.bin".to_owned());
    fetch(&rig, 1).says("redirects without end");
    server.state().redirects.insert("/w.bin".to_owned(), format!("file://{}", rig.path("boardrig.yaml").display()));
    fetch(&rig, 1).says("unusable address");
}

#[test]
fn a_web_page_in_a_files_place_is_warned_of() {
    let (server, rig) = serving("<html>Sign in</html>");
    server.state().headers = "Content-Type: text/html; charset=utf-8\r\n".to_owned();
    fetch(&rig, 0).says("is a web page");
}

#[test]
fn runs_that_share_a_cache_download_a_pinned_file_once() {
    let server = Server::with("w.bin", long("a"));
    let mut rigs = [(); 3].map(|()| rig(&format!("url: {}/w.bin\nsha256: {}", server.url, sha256(long("a")))));
    let cache = rigs[0].outside("cache");
    rigs.iter_mut().for_each(|rig| rig.set_env("XDG_CACHE_HOME", cache.display()));
    for running in rigs.each_ref().map(|rig| rig.start(&["run", ID])) {
        running.wait().exits(0);
    }
    assert_eq!(server.count(), 1);
}

#[test]
fn a_damaged_cache_is_filled_again() {
    let (server, rig) = serving("one");
    fetch(&rig, 0);
    crate::sh(&rig.outside("cache/boardrig/blobs"), &format!("chmod u+w {0}; printf two > {0}", sha256("one")));
    assert_eq!((output(&rig, "w.bin"), server.count()), ("one".to_owned(), 2));
}

#[test]
fn a_full_disk_fails_clearly_and_the_next_run_is_right() {
    let content = long("a").repeat(10);
    let (_server, rig) = serving(&content);
    let script = r#"
        mkdir "$XDG_CACHE_HOME"; mount -t tmpfs -o size=512k tmpfs "$XDG_CACHE_HOME"
        "$0" run source/it || echo "first exit $?"
        echo "left over: $(find "$XDG_CACHE_HOME" -type f -size +100k | wc -l)"
        mount --options-mode ignore -o remount,size=16m "$XDG_CACHE_HOME"
        "$0" run source/it"#;
    let mut command = Command::new("unshare");
    command.args(["--map-root-user", "--mount", "sh", "-euc", script, BINARY]).current_dir(rig.root());
    command.envs(rig.command(&[]).get_envs().filter_map(|(name, value)| Some((name, value?))));
    Running::new(command).wait().exits(0).says("first exit 1").says("No space left").says("left over: 0");
    assert!(rig.read("out/it/w.bin") == content);
    assert!(rig.read("boardrig.lock").contains(&sha256(&content)));
}
