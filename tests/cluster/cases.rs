use crate::seaweed::{Bucket, SECRET};
use crate::support::{Outcome, Rig, Running, wait_until};
use std::process::Command;

const STEP: &str = "step/it";
const SDK: &str = "{image: \"127.0.0.1:5000/sdk:1\"}";
const ENDLESS: &str = "echo started; sleep 600";

pub fn all() {
    kubectl(&["apply", "--filename", concat!(env!("CARGO_MANIFEST_DIR"), "/docs/kubernetes.yaml")]);
    let cases: [(&str, fn()); 6] = [
        ("a matrix", a_matrix_gives_the_same_hashes_as_the_engine_and_survives_a_killed_job),
        ("own images", an_own_image_is_pushed_and_secrets_and_logs_arrive),
        ("failures", failures_are_told_apart),
        ("evictions", evictions_are_retried_and_then_named),
        ("leftovers", jobs_are_removed_on_cancel_and_after_a_crash),
        ("no cluster", an_unusable_cluster_is_the_labs_fault_and_can_be_switched_off),
    ];
    let failed = cases.into_iter().filter(|(name, case)| {
        eprintln!("{}: {name}", jiff::Timestamp::now());
        std::panic::catch_unwind(case).is_err()
    });
    assert_eq!(failed.map(|(name, _)| name).collect::<Vec<_>>(), [""; 0]);
}

#[track_caller]
fn kubectl(args: &[&str]) -> String {
    let done = Command::new("kubectl").args(["--kubeconfig", "admin.conf"]).args(args).output().unwrap();
    assert!(done.status.success(), "{done:?}");
    String::from_utf8(done.stdout).unwrap()
}

/// The names of the jobs or pods of the boardrig with this process id.
fn objects(kind: &str, pid: u32, condition: &str) -> Vec<String> {
    let names = kubectl(&["get", kind, "--output", &format!("jsonpath={{.items[{condition}].metadata.name}}")]);
    names.split_whitespace().filter(|name| name.starts_with(&format!("boardrig-{pid}-"))).map(str::to_owned).collect()
}

#[track_caller]
fn running_pod(running: &mut Running, other_than: &[String]) -> String {
    let (pid, mut found) = (running.child.id(), None);
    wait_until("a step runs", || {
        assert!(running.child.try_wait().unwrap().is_none(), "{}", running.stderr());
        let pods = objects("pods", pid, "?(@.status.initContainerStatuses[1].state.running)");
        found = pods.into_iter().find(|pod| !other_than.contains(pod));
        found.is_some()
    });
    found.unwrap()
}

fn recipes(container: &str, script: &str, settings: &str) -> String {
    format!(
        "kind: toolchain\nname: sdk\ncontainer: {container}\n---\n\
         kind: step\nname: it\ntoolchain: sdk\nrun: |\n  {script}\n{settings}\n"
    )
}

fn rig(bucket: &Bucket, recipes: &str, cluster: &str) -> Rig {
    let mut rig = bucket.rig(recipes);
    let cluster = format!("cluster: {{kubernetes: {{helper_image: \"127.0.0.1:5000/helper:1\", {cluster}}}}}");
    rig.write("boardrig.yaml", bucket.settings() + &cluster);
    rig.set_env("KUBECONFIG", std::path::absolute("builder.conf").unwrap().display());
    rig
}

#[track_caller]
fn run(rig: &Rig, exit: i32) -> Outcome {
    rig.json(&["run", STEP], exit)
}

fn a_matrix_gives_the_same_hashes_as_the_engine_and_survives_a_killed_job() {
    let script = "[ {{ matrix.n }} != 1 ] || sleep 8; cd {{ out }}; cp -a {{ inputs.data }} copy; mkdir empty; \
                  [ {{ matrix.n }} != 2 ] || chmod 700 empty; \
                  ! touch {{ inputs.data }}/new || exit 9; { seq {{ matrix.n }}; pwd; hostname; id -u; umask; echo \"$$(x) $MODE\" | cut -d'(' -f2; \
                  stat -c '%a %Y' copy/text; } > facts";
    let cells: Vec<String> = (1..=20).map(|n| n.to_string()).collect();
    let settings = format!(
        "matrix: {{n: [{}]}}\ninputs: {{data: ./files}}\nenv: {{MODE: $HOME}}\nresources: {{cpus: 0.2}}",
        cells.join(", ")
    );
    let bucket = Bucket::new();
    let [mut here, mut there] = [(); 2].map(|()| rig(&bucket, &recipes(SDK, script, &settings), "jobs: 8"));
    for rig in [&here, &there] {
        rig.write("recipes/files/text", "text");
        std::os::unix::fs::symlink("text", rig.path("recipes/files/a link")).unwrap();
    }
    here.set_env("BOARDRIG_CACHE", "off");
    let local = run(&here, 0).says("containers run on this machine");

    there.write("boardrig.lock", here.read("boardrig.lock"));
    there.set_env("DOCKER_HOST", format!("unix://{}", there.outside("no-engine").display()));
    let mut running = there.start(&["run", STEP, "--json", "--locked"]);
    let pid = running.child.id();
    let mut slow = Vec::new();
    wait_until("the slow cell's job exists", || {
        assert!(running.child.try_wait().unwrap().is_none(), "{}", running.stderr());
        slow = objects("jobs", pid, r#"?(@.metadata.annotations.boardrig\.task=="step/it[n=1]")"#);
        !slow.is_empty()
    });
    assert!(objects("jobs", pid, "*").len() <= 8);
    kubectl(&["delete", "job", &slow[0]]);
    let remote = running.wait().exits(0).says("starting it again, because its job or pod was deleted");
    for id in cells.iter().map(|n| format!("step/it[n={n}]")) {
        assert_eq!((remote.status(&id).as_str(), &remote.task(&id)["outputs"]), ("built", &local.task(&id)["outputs"]));
        let key = |rig: &Rig, outcome: &Outcome| {
            let statement: serde_json::Value =
                serde_json::from_str(&rig.read(&outcome.field(&id, "provenance"))).unwrap();
            statement["predicate"]["runDetails"]["metadata"]["invocationId"].as_str().unwrap().to_owned()
        };
        assert_eq!(key(&there, &remote), key(&here, &local));
    }
    assert!(!remote.stderr.contains("NetworkPolicy"));
    // The cell with a private folder is not shared.
    assert_eq!((objects("jobs", pid, "*").len(), bucket.list("v1/builds/").len()), (0, 19));

    // The input's archive is the only one that all cells share, and the smallest.
    let mut parcels = bucket.list("v1/jobs/");
    parcels.sort_by_cached_key(|name| bucket.get(name).len());
    bucket.flip(&parcels[0]);
    there.recipes(&recipes(SDK, "cp {{ inputs.data }}/text {{ out }}", "inputs: {data: ./files}"));
    run(&there, 0).says("an input is damaged");
    assert_eq!(there.read("out/it/text"), "text");
}

fn an_own_image_is_pushed_and_secrets_and_logs_arrive() {
    let script = "echo took 7 ms $TOKEN; echo $TOKEN | wc -c > {{ out }}/facts; cat /built >> {{ out }}/facts; id -u >> {{ out }}/facts";
    let settings = "secrets: {TOKEN: {env: TOKEN}}\nparse: {metrics: {took_ms: {regex: 'took (\\d+) ms'}}}";
    let (bucket, recipes) = (Bucket::new(), recipes("{dockerfile: ./sdk/Dockerfile, user: \"77\"}", script, settings));
    let [_, rig] = [("", 4), ("registry: 127.0.0.1:5000/own", 0)].map(|(cluster, exit)| {
        let mut rig = rig(&bucket, &recipes, cluster);
        rig.write("recipes/sdk/Dockerfile", "FROM 127.0.0.1:5000/sdk:1\nRUN echo built > /built\n");
        rig.set_env("TOKEN", "hunter2-$(x)");
        let outcome = run(&rig, exit).says(if exit == 0 { "built" } else { "`registry`" });
        assert!(exit != 0 || outcome.task(STEP)["metrics"]["took_ms"]["value"] == 7.0, "{outcome:?}");
        rig
    });
    assert_eq!(rig.read("out/it/facts"), "13\nbuilt\n77\n");
    assert_eq!(rig.read(".boardrig/logs/step/it.log"), "took 7 ms ***\n");
    rig.json(&["verify", STEP], 0);
    wait_until("the secrets are gone", || kubectl(&["get", "secrets", "--output=name"]).is_empty());
}

fn failures_are_told_apart() {
    let bucket = Bucket::new();
    let cases = [
        ("echo no licence | tr a-z A-Z; exit 3", "", "", 1, "NO LICENCE"),
        ("tail /dev/zero || true", "resources: {memory: 32MiB, cpus: 0.3}", "", 1, "out of memory"),
        (ENDLESS, "timeout: 1s\nresources: {cpus: 0.1}", "", 1, "timed out"),
        ("true", "resources: {memory: 9TB}", "wait: 8s", 4, "Insufficient memory"),
        ("true", "", "service_account: absent", 4, "refuses its pod"),
    ];
    let rigs = cases.map(|(script, settings, cluster, ..)| rig(&bucket, &recipes(SDK, script, settings), cluster));
    for (running, (.., exit, complaint)) in rigs.each_ref().map(|rig| rig.start(&["run", STEP])).into_iter().zip(cases)
    {
        let pid = running.child.id();
        assert!(!running.wait().exits(exit).says(complaint).stderr.contains("starting it again"));
        assert_eq!(objects("jobs", pid, "*"), [""; 0]);
    }
    assert_eq!(bucket.list("v1/builds/"), [""; 0]);
}

fn evictions_are_retried_and_then_named() {
    let rig = rig(&Bucket::new(), &recipes(SDK, ENDLESS, "resources: {cpus: 0.1, memory: 64MiB}"), "");
    let (mut running, mut evicted) = (rig.start(&["run", STEP, "--json"]), Vec::new());
    for _ in 0..3 {
        let pod = running_pod(&mut running, &evicted);
        let eviction = serde_json::json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}});
        std::fs::write("eviction.json", eviction.to_string()).unwrap();
        kubectl(&[
            "create",
            "--raw",
            &format!("/api/v1/namespaces/rig/pods/{pod}/eviction"),
            "--filename",
            "eviction.json",
        ]);
        evicted.push(pod);
    }
    let error = running.wait().exits(4).field(STEP, "error");
    assert!(error.contains("evicted") && !error.contains("memory"), "{error}");
}

fn jobs_are_removed_on_cancel_and_after_a_crash() {
    let bucket = Bucket::new();
    let rigs =
        [ENDLESS, ENDLESS, "true"].map(|script| rig(&bucket, &recipes(SDK, script, "resources: {cpus: 0.1}"), ""));
    let [crashing, live] = [&rigs[0], &rigs[1]].map(|rig| rig.start(&["run", STEP, "--json"]));
    let pids = [&crashing, &live].map(|running| running.child.id());
    for rig in &rigs[..2] {
        let log = rig.path(".boardrig/logs/step/it.log");
        wait_until("the output is streamed", || std::fs::read(&log).is_ok_and(|log| log == b"started\n"));
    }
    assert!(!kubectl(&["get", "jobs", "--output=json"]).contains(SECRET));
    crashing.signal("KILL");
    crashing.wait();
    run(&rigs[2], 0).says("removed 1 job");
    assert_eq!(pids.map(|pid| objects("jobs", pid, "*").len()), [0, 1]);
    live.signal("INT");
    assert_eq!(live.wait().exits(130).status(STEP), "cancelled");
    assert_eq!(objects("jobs", pids[1], "*"), [""; 0]);
    wait_until("the pods are gone", || pids.iter().all(|pid| objects("pods", *pid, "*").is_empty()));
}

fn an_unusable_cluster_is_the_labs_fault_and_can_be_switched_off() {
    let bucket = Bucket::new();
    let recipes = recipes(SDK, "echo ran > {{ out }}/result", "");
    run(&rig(&bucket, &recipes, "namespace: kube-system"), 4).says("forbidden");
    let mut rig = rig(&bucket, &recipes, "context: absent");
    run(&rig, 4).says("cannot use the cluster").says("absent");
    rig.set_env("BOARDRIG_CLUSTER", "off");
    assert_eq!(run(&rig, 0).status(STEP), "built");
}
