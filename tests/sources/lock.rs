use crate::server::Server;
use crate::support::Rig;
use crate::{ID, fetch, go_cold, output, recipe, rig, sha256};

/// The source `it`, the step `copy` that uses it, and the source `other`.
fn project() -> (Server, Rig) {
    let server = Server::with("w.bin", "one");
    server.put("x.bin", "other one");
    let rig = rig(&format!(
        "url: {0}/w.bin\n---\nkind: source\nname: other\nurl: {0}/x.bin\n---\n\
         kind: step\nname: copy\ninputs: {{w: \"it:w.bin\"}}\nrun: cp {{{{ inputs.w }}}} {{{{ out }}}}/w\noutputs: [w]",
        server.url
    ));
    (server, rig)
}

#[test]
fn a_file_that_changes_between_two_cold_builds_stops_the_second() {
    let (server, rig) = project();
    rig.json(&["run", "copy"], 0);
    let lock = rig.read("boardrig.lock");
    go_cold(&rig);
    server.put("w.bin", "two");
    for _ in 0..2 {
        let second = rig.json(&["run", "copy"], 1).says("lock --update");
        let error = second.field(ID, "error");
        assert!(error.contains(&sha256("one")) && error.contains(&sha256("two")), "{error}");
        assert_eq!((second.status(ID), second.status("step/copy")), ("failed".into(), "skipped".into()));
    }
    assert_eq!(rig.read("boardrig.lock"), lock);
    server.put("w.bin", "one");
    rig.json(&["run", "copy"], 0);
    assert_eq!(rig.read("out/copy/w"), "one");
}

#[test]
fn the_lock_has_no_address_and_is_the_same_from_any_folder() {
    let (server, first) = project();
    let second = Rig::new(&first.read("recipes/main.yaml"));
    first.run(&["lock"]).exits(0);
    second.run(&["lock"]).exits(0);
    let lock = first.read("boardrig.lock");
    assert_eq!(lock, second.read("boardrig.lock"));
    assert!(lock.contains(&sha256("one")) && lock.contains(&sha256("other one")), "{lock}");
    assert!(!lock.contains("127.0.0.1") && !lock.contains(first.dir.path().to_str().unwrap()), "{lock}");
    go_cold(&first);
    let before = server.count();
    first.run(&["lock"]).exits(0);
    assert_eq!((first.read("boardrig.lock"), server.count()), (lock, before));
}

#[test]
fn update_moves_the_named_pin_alone_and_prints_the_difference() {
    let (server, rig) = project();
    rig.json(&["run", "copy", "other"], 0);
    server.put("w.bin", "two");
    server.put("x.bin", "other two");
    assert_eq!(output(&rig, "w.bin"), "one");
    rig.run(&["lock", "--update", "it"]).exits(0).says(&format!("{} → {}", sha256("one"), sha256("two")));
    assert!(rig.read("boardrig.lock").contains(&sha256("other one")));
    assert_eq!(rig.json(&["run", "copy"], 0).status("step/copy"), "built");
    assert_eq!(rig.read("out/copy/w"), "two");
    rig.run(&["lock", "--update"]).exits(0).says(&sha256("other two"));
    rig.run(&["lock", "--update", "othre"]).exits(2).says("other");
}

#[test]
fn a_failed_update_keeps_the_old_pin() {
    let (server, rig) = project();
    rig.run(&["lock"]).exits(0);
    let lock = rig.read("boardrig.lock");
    std::fs::remove_file(server.dir().join("w.bin")).unwrap();
    rig.run(&["lock", "--update", "it"]).exits(1).says("404");
    assert_eq!(rig.read("boardrig.lock"), lock);
}

#[test]
fn locked_refuses_a_missing_or_outdated_pin_before_downloading() {
    let (server, rig) = project();
    rig.json(&["run", ID, "--locked"], 2).says("--locked");
    assert!(!rig.path("boardrig.lock").exists() && server.count() == 0);
    fetch(&rig, 0);
    let lock = rig.read("boardrig.lock");
    go_cold(&rig);
    rig.json(&["run", ID, "--locked"], 0);
    rig.recipes(&recipe(&format!("url: {}/x.bin", server.url)));
    rig.json(&["run", ID, "--locked"], 2).says("has changed since it was pinned");
    assert_eq!((rig.read("boardrig.lock"), server.count()), (lock, 2));
    assert_eq!(output(&rig, "x.bin"), "other one");
}

#[test]
fn offline_uses_the_cache_and_never_the_network() {
    let (server, rig) = project();
    rig.json(&["run", "copy", "--offline"], 4).says("offline");
    assert_eq!(server.count(), 0);
    fetch(&rig, 0);
    crate::sh(&rig.root(), "rm -r .boardrig out");
    rig.json(&["run", "copy", "--offline"], 0);
    assert_eq!(rig.read("out/copy/w"), "one");
    go_cold(&rig);
    rig.json(&["run", "copy", "--offline"], 4).says("offline");
    assert_eq!(server.count(), 1);
}

#[test]
fn plan_and_check_fetch_and_pin_nothing() {
    let (server, rig) = project();
    rig.run(&["check"]).exits(0);
    rig.run(&["plan", "copy"]).exits(0).says(ID);
    assert!(!rig.path("boardrig.lock").exists() && server.count() == 0);
}

#[test]
fn a_damaged_or_newer_lock_is_refused_and_left_as_it_is() {
    let (_server, rig) = project();
    fetch(&rig, 0);
    let lock = rig.read("boardrig.lock");
    for (text, complaint) in [
        (lock.replace("format: 1", "format: 2"), "upgrade"),
        (format!("<<<<<<< HEAD\n{lock}"), "merge conflict"),
        (lock.replace(&sha256("one"), "abc"), "not a SHA-256"),
    ] {
        rig.write("boardrig.lock", &text);
        rig.run(&["run", ID]).exits(2).says(complaint);
        assert_eq!(rig.read("boardrig.lock"), text);
    }
}
