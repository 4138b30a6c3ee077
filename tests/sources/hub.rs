use crate::server::Server;
use crate::{assert_hidden, fetch, go_cold, output, rig};

/// Adds a commit to the repository `lab/net`, and moves its branch `main` there.
fn push(hub: &Server, digit: &str, weights: &str) -> String {
    let commit = digit.repeat(40);
    for revision in ["main", &commit] {
        hub.put(&format!("lab/net/resolve/{revision}/onnx/model.onnx"), weights);
        hub.put(&format!("lab/net/resolve/{revision}/config.json"), "{}");
    }
    hub.state().headers = format!("X-Repo-Commit: {commit}\r\n");
    commit
}

#[test]
fn the_commit_is_pinned_while_the_branch_moves() {
    let hub = Server::new();
    let first = push(&hub, "1", "one");
    let mut rig = rig("huggingface: lab/net\nfiles: [onnx/model.onnx, config.json]");
    rig.set_env("HF_ENDPOINT", &hub.url);
    fetch(&rig, 0);
    let second = push(&hub, "2", "two");
    go_cold(&rig);
    assert_eq!(output(&rig, "onnx/model.onnx"), "one");
    rig.run(&["lock", "--update", "it"]).exits(0).says(&format!("{first} → {second}"));
    assert_eq!(output(&rig, "onnx/model.onnx"), "two");
}

#[test]
fn the_hubs_token_is_not_shown_to_its_storage() {
    let (hub, storage) = (Server::new(), Server::with("blob", "one"));
    let commit = push(&hub, "a", "unused");
    for revision in ["main", &commit] {
        hub.state().redirects.insert(format!("/lab/net/resolve/{revision}/w.bin"), format!("{}/blob", storage.url));
    }
    hub.state().login = Some("Bearer hf_s3cret".to_owned());
    let mut rig = rig("huggingface: lab/net\nfiles: w.bin");
    rig.set_env("HF_ENDPOINT", format!("{}/", hub.url));
    rig.set_env("HF_TOKEN", "");
    fetch(&rig, 1).says("HF_TOKEN");
    rig.set_env("HF_TOKEN", "hf_s3cret");
    assert_hidden(&rig, &fetch(&rig, 0), "s3cret");
    assert_eq!((output(&rig, "w.bin"), storage.seen("authorization").concat()), ("one".to_owned(), String::new()));
    assert!(rig.read("boardrig.lock").contains(&commit));
}
