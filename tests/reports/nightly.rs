use crate::*;
use std::process::Command;
use std::sync::mpsc;

/// An address on this machine that answers with these statuses in turn, and the bodies that it was sent.
fn webhook(statuses: &'static [u16]) -> (String, mpsc::Receiver<Value>) {
    let server = tiny_http::Server::http("127.0.0.1:0").unwrap();
    let (address, (sender, bodies)) = (format!("http://{}/secret-token", server.server_addr()), mpsc::channel());
    std::thread::spawn(move || {
        for (status, mut request) in statuses.iter().zip(server.incoming_requests()) {
            sender.send(serde_json::from_reader(request.as_reader()).unwrap()).unwrap();
            request.respond(tiny_http::Response::empty(*status)).unwrap();
        }
    });
    (address, bodies)
}

#[test]
fn the_webhook_hears_of_failures_only_and_its_address_stays_secret() {
    let mut rig = project("webhook: {env: HOOK}");
    let (address, bodies) = webhook(&[503, 200, 404]);
    rig.set_env("HOOK", address);
    rig.set_env("NO_PROXY", "127.0.0.1");
    accept(&rig);
    assert!(bodies.try_recv().is_err());
    prints(&rig, "took 20 ms");
    night(&rig, 3);
    let sent = Vec::from_iter(bodies.try_iter());
    assert_eq!((sent.len(), &sent[1]["exit"]), (2, &json!(3)));
    has(sent[1]["text"].as_str().unwrap(), "regressed benchmark/spin[board=local]: latency_ms +100%");
    let refused = night(&rig, 3).says("the webhook answered 404");
    for text in [refused.stdout, refused.stderr, report(&rig, "html"), report(&rig, "json")] {
        assert!(!text.contains("secret-token"));
    }
}

#[test]
fn the_webhook_hears_of_a_pipeline_that_only_builds() {
    let (address, bodies) = webhook(&[200]);
    let mut rig = Rig::new(&format!(
        "kind: step\nname: broken\nrun: 'false'\n---\nkind: pipeline\nname: nightly\ntargets: [broken]\nwebhook: {address}"
    ));
    rig.set_env("NO_PROXY", "127.0.0.1");
    night(&rig, 1);
    has(bodies.try_recv().unwrap()["text"].as_str().unwrap(), "failed step/broken");
}

#[test]
fn the_gitlab_job_carries_the_history_from_night_to_night_and_keeps_the_exit_code() {
    let rig = project("");
    rig.json(&["init", "--ci", "gitlab"], 0);
    accept(&rig);
    let file: Value = serde_saphyr::from_str(&rig.read(".gitlab-ci.yml")).unwrap();
    let lines = file["nightly"]["script"].as_array().unwrap().iter().map(|line| line.as_str().unwrap());
    let job = format!("boardrig() {{ '{}' \"$@\"; }}\n{}", support::BINARY, Vec::from_iter(lines).join("\n"));
    for (printed, exit) in [("took 10 ms", 0), ("took 20 ms", 3), ("took 10 ms", 0)] {
        std::fs::remove_dir_all(rig.path(".boardrig")).unwrap();
        prints(&rig, printed);
        let mut shell = Command::new("sh");
        shell.args(["-ec", &job]).current_dir(rig.root());
        shell.env("XDG_CACHE_HOME", rig.outside("cache")).env("HOME", rig.outside("home"));
        support::Running::new(shell).wait().exits(exit);
    }
    has(&report(&rig, "html"), "over 3 runs");
}

#[test]
#[ignore = "slow"]
fn the_github_workflows_pass_actionlint() {
    let rig = Rig::empty();
    rig.json(&["init", "--ci", "github"], 0);
    let program = support::conda_forge(&["actionlint"]).join("actionlint");
    let lint = || {
        let mut command = Command::new(&program);
        command.args(["nightly", "pull-request"].map(|name| rig.path(&format!(".github/workflows/{name}.yml"))));
        command.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/.github/workflows/release.yml"));
        support::Running::new(command).wait()
    };
    lint().exits(0);
    rig.write(
        ".github/workflows/nightly.yml",
        rig.read(".github/workflows/nightly.yml").replace("steps.import.", "steps.typo."),
    );
    lint().exits(1);
}
