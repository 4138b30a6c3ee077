use crate::seaweed::{Bucket, SECRET};
use crate::support::{Outcome, Rig};
use std::net::TcpListener;
use std::process::Command;

const MAKE: &str = "step/make";
const RECIPES: &str = r#"
kind: toolchain
name: tools
host: {tools: [seq]}
---
kind: step
name: make
toolchain: tools
run: |
  cd {{ out }}; mkdir -p empty deep/er; seq 5000 > "deep/er/a b"; ln -s "deep/er/a b" link
  : > nothing; echo true > tool; chmod +x tool; echo "took 7 ms"
parse: {metrics: {took_ms: {regex: 'took (\d+) ms'}}}
require: ["took_ms < 8"]
---
kind: step
name: count
toolchain: tools
inputs: {made: make}
run: wc -l < {{ inputs.made }}/link > {{ out }}/lines
"#;

#[track_caller]
fn run(rig: &Rig) -> Outcome {
    let outcome = rig.json(&["run", "make", "count"], 0);
    assert_eq!(rig.read("out/count/lines").trim(), "5000");
    assert_eq!(rig.read("out/make/link").lines().nth(2499), Some("2500"));
    assert!(!outcome.stdout.contains(SECRET) && !outcome.stderr.contains(SECRET) && !outcome.stderr.contains("X-Amz"));
    outcome
}

fn warnings(outcome: &Outcome) -> usize {
    outcome.stderr.lines().filter(|line| line.contains("warning") && line.contains("shared cache")).count()
}

#[test]
fn a_second_checkout_builds_nothing_and_gets_the_same_files_and_metrics() {
    let bucket = Bucket::new();
    let rigs = [(); 2].map(|()| bucket.rig(RECIPES));
    let [first, second] = rigs.each_ref().map(run);
    assert_eq!([first.status(MAKE), second.status(MAKE), second.status("step/count")], ["built", "cached", "cached"]);
    assert!(second.field(MAKE, "reason").contains("shared cache"));
    assert_eq!(warnings(&first) + warnings(&second), 0);
    for field in ["outputs", "metrics"] {
        assert_eq!(first.task(MAKE)[field], second.task(MAKE)[field]);
    }
    let mut diff = Command::new("diff");
    assert!(
        diff.args(["-r", "--no-dereference"])
            .args(rigs.each_ref().map(|rig| rig.path("out/make")))
            .status()
            .unwrap()
            .success()
    );
    assert!(Command::new("test").arg("-x").arg(rigs[1].path("out/make/tool")).status().unwrap().success());

    let strict = bucket.rig(&rigs[0].read("recipes/main.yaml").replace("< 8", "< 7"));
    assert_eq!(strict.json(&["run", "make"], 3).status(MAKE), "cached");
}

#[test]
fn builds_with_secrets_or_private_outputs_stay_out_of_the_bucket() {
    let bucket = Bucket::new();
    let mut rig = bucket
        .rig(&RECIPES.replace("name: make\n", "name: make\nsecrets: [PIN]\n").replace("run: wc", "run: umask 077; wc"));
    rig.set_env("PIN", "4711");
    assert_eq!((warnings(&run(&rig)), bucket.list("").len()), (0, 0));
}

fn filled() -> Bucket {
    let bucket = Bucket::new();
    let outcome = run(&bucket.rig(RECIPES));
    assert_eq!((warnings(&outcome), bucket.list("").len()), (0, 6), "{}", outcome.stderr);
    bucket
}

#[test]
fn a_flipped_byte_in_any_object_is_noticed_rebuilt_and_repaired() {
    let bucket = filled();
    let mut objects = bucket.list("");
    // The middle of a tiny compressed file is its header, where a change need not touch the content.
    objects.retain(|name| bucket.get(name).len() > 100);
    for kind in ["v1/builds/", "v1/blobs/"] {
        assert!(objects.iter().any(|name| name.starts_with(kind)), "{objects:?}");
    }
    for name in &objects {
        bucket.flip(name);
        let outcome = run(&bucket.rig(RECIPES)).says("damaged").says(name);
        assert!(outcome.tasks().iter().any(|task| task["status"] == "built" && task["id"] != "toolchain/tools"));
        let repaired = run(&bucket.rig(RECIPES));
        assert_eq!([repaired.status(MAKE), repaired.status("step/count")], ["cached", "cached"]);
        assert_eq!(warnings(&repaired), 0);
    }
}

#[test]
#[ignore = "slow"]
fn an_expired_or_swapped_file_is_rebuilt() {
    let bucket = filled();
    let mut blobs = bucket.list("v1/blobs/");
    blobs.sort_by_key(|name| bucket.get(name).len());
    let largest = blobs.last().unwrap();
    bucket.delete(largest);
    assert_eq!(run(&bucket.rig(RECIPES)).says("is missing").status(MAKE), "built");
    bucket.put(largest, bucket.get(&blobs[1]));
    assert_eq!(run(&bucket.rig(RECIPES)).says("does not match its hash").status(MAKE), "built");
    assert_eq!(run(&bucket.rig(RECIPES)).status(MAKE), "cached");
}

#[test]
#[ignore = "slow"]
fn read_only_mode_and_read_only_credentials_take_and_never_give() {
    let bucket = filled();
    let before = bucket.list("");
    for (variable, value, warned) in
        [("BOARDRIG_CACHE", "read-only", 0), ("AWS_ACCESS_KEY_ID", "reader", 1), ("", "", 0)]
    {
        let mut rig = bucket.rig(RECIPES);
        match variable {
            "" => rig.write("boardrig.yaml", bucket.settings().replace("}}", "}, mode: read-only}")),
            _ => rig.set_env(variable, value),
        }
        rig.recipes(&rig.read("recipes/main.yaml").replace("wc -l", "wc --lines"));
        let outcome = run(&rig);
        assert_eq!([outcome.status(MAKE), outcome.status("step/count")], ["cached", "built"]);
        assert_eq!((warnings(&outcome), bucket.list("")), (warned, before.clone()), "{outcome:?}");
    }
}

#[test]
#[ignore = "slow"]
fn a_cache_that_cannot_be_used_costs_one_warning_and_is_filled_later() {
    let bucket = Bucket::new();
    // One closes every connection, and one is a web server that knows nothing of S3.
    let (closing, web) = (TcpListener::bind("127.0.0.1:0").unwrap(), tiny_http::Server::http("127.0.0.1:0").unwrap());
    let others = [closing.local_addr().unwrap().to_string(), web.server_addr().to_string()];
    std::thread::spawn(move || closing.incoming().for_each(drop));
    std::thread::spawn(move || {
        web.incoming_requests().for_each(|request| drop(request.respond(tiny_http::Response::empty(404))))
    });
    let broken = others.map(|other| bucket.settings().replace(&bucket.endpoint, &format!("http://{other}")));
    let mut last = None;
    for settings in broken {
        let rig = last.insert(bucket.rig(RECIPES));
        rig.write("boardrig.yaml", settings);
        assert_eq!(warnings(&run(rig).says("unavailable")), 1);
    }
    let mut wrong = bucket.rig(RECIPES);
    wrong.set_env("AWS_SECRET_ACCESS_KEY", "wrong");
    assert_eq!(warnings(&run(&wrong).says("403")), 1);
    assert_eq!(bucket.list(""), [""; 0]);

    let rig = last.unwrap();
    rig.write("boardrig.yaml", bucket.settings());
    assert_eq!(run(&rig).status(MAKE), "cached");
    assert_eq!(bucket.list("v1/builds/").len(), 2);
}

#[test]
#[ignore = "slow"]
fn a_run_with_nothing_to_do_or_offline_asks_nothing() {
    let bucket = Bucket::new();
    let mut rig = bucket.rig(RECIPES);
    rig.json(&["run", "--offline"], 0);
    assert_eq!(bucket.list(""), [""; 0]);
    run(&rig);
    rig.set_env("AWS_SECRET_ACCESS_KEY", "any request would now be refused");
    assert_eq!(warnings(&run(&rig)), 0);
}

#[test]
fn what_no_key_pins_and_what_failed_is_not_shared() {
    let bucket = Bucket::new();
    for (old, new, exit) in [
        ("toolchain: tools\n", "", 0),
        ("{tools: [seq]}", "{}", 0),
        ("\nrun:", "\ncache: false\nrun:", 0),
        ("echo true", "exit 1", 1),
    ] {
        let rig = bucket.rig(&RECIPES.replace(old, new));
        rig.json(&["run", "make", "count"], exit);
        assert_eq!(bucket.list(""), [""; 0], "{new}");
    }
}

#[test]
#[ignore = "slow"]
fn large_and_sparse_files_travel_whole_between_writers_at_the_same_time() {
    let bucket = Bucket::new();
    let recipes = RECIPES.replace(": > nothing;", "head -c 20M /dev/urandom > noise; truncate -s 200M card;");
    let rigs = [(); 3].map(|()| bucket.rig(&recipes));
    let built =
        [&rigs[0], &rigs[1]].map(|rig| rig.start(&["run", "make", "--json"])).map(|running| running.wait().exits(0));
    let third = rigs[2].json(&["run", "make"], 0);
    assert_eq!((third.status(MAKE).as_str(), warnings(&third)), ("cached", 0));
    assert!(built.iter().any(|one| one.task(MAKE)["outputs"] == third.task(MAKE)["outputs"]));
    assert_eq!(rigs[2].path("out/make/card").metadata().unwrap().len(), 200 << 20);
}

#[test]
#[ignore = "slow"]
fn prefixes_keep_projects_apart() {
    let bucket = filled();
    let rig = bucket.rig(RECIPES);
    rig.write("boardrig.yaml", bucket.settings().replace("}}", ", prefix: /team/a/}}"));
    assert_eq!(run(&rig).status(MAKE), "built");
    assert_eq!(bucket.list("team/a/v1/builds/").len(), 2);
}

#[test]
fn wrong_settings_are_refused_with_their_place() {
    let mut rig = Rig::new(RECIPES);
    for (cache, complaint) in [
        ("{s3: {endpoint: \"minio:9000\", bucket: a}}", "http"),
        ("{s3: {endpoint: \"http://me:pw@127.0.0.1\", bucket: a}}", "AWS_ACCESS_KEY_ID"),
        ("{s3: {bucket: \"s3://a/b\"}}", "not a bucket's name"),
        ("{s3: {bucket: a, prefix: ../b}}", "not a prefix"),
        ("{s3: {buckit: a}}", "bucket"),
        ("{s3: {bucket: a}, mode: readonly}", "read-only"),
    ] {
        rig.write("boardrig.yaml", format!("format: 1\ncache: {cache}\n"));
        rig.run(&["check"]).exits(2).says(complaint).says("boardrig.yaml:2");
    }
    rig.write("boardrig.yaml", Bucket::new().settings());
    rig.set_env("BOARDRIG_CACHE", "readonly");
    rig.run(&["run"]).exits(2).says("BOARDRIG_CACHE");
}
