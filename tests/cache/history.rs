use crate::seaweed::Bucket;
use crate::support::Rig;
use std::collections::BTreeSet;

const RECIPES: &str = r"
kind: benchmark
name: spin
boards: [local]
invocations: 1
run: echo took 7 ms
parse: {metrics: {latency_ms: {regex: 'took (\d+) ms'}}}
";

fn runs(rig: &Rig) -> BTreeSet<String> {
    let listing = rig.json(&["results"], 0).json();
    listing["runs"].as_array().unwrap().iter().map(|entry| entry["run"]["id"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn writers_at_the_same_time_all_end_up_with_the_whole_history() {
    let bucket = Bucket::new();
    let rigs = [(); 3].map(|()| bucket.rig(RECIPES));
    let running = rigs.each_ref().map(|rig| rig.start(&["run", "spin", "--json"]));
    let mut all =
        BTreeSet::from(running.map(|running| running.wait().exits(0).json()["run"].as_str().unwrap().to_owned()));
    all.insert(rigs[0].json(&["run", "spin"], 0).json()["run"].as_str().unwrap().to_owned());
    assert_eq!(runs(&rigs[0]), all);
    for rig in &rigs[1..] {
        rig.run(&["results", "sync"]).exits(0);
        assert_eq!(rig.json(&["results"], 0).json(), rigs[0].json(&["results"], 0).json());
    }
    assert_eq!(bucket.list("v1/results/").len(), 4);

    let removed = all.pop_first().unwrap();
    rigs[1].run(&["results", "remove", &removed]).exits(0);
    assert_eq!(rigs[1].json(&["results", "sync"], 0).json()["received"], 0);
    assert_eq!(runs(&rigs[1]), all);
}

#[test]
#[ignore = "slow"]
fn a_damaged_run_is_left_out_and_shared_again_once_deleted() {
    let bucket = Bucket::new();
    let (writer, mut reader) = (bucket.rig(RECIPES), bucket.rig(RECIPES));
    reader.set_env("BOARDRIG_CACHE", "read-only");
    writer.json(&["run", "spin"], 0);
    let [name] = bucket.list("v1/results/").try_into().unwrap();
    bucket.flip(&name);
    reader.json(&["run", "spin"], 0).says("damaged");
    reader.run(&["results", "sync"]).exits(1).says(&name);
    assert_eq!((runs(&reader).len(), bucket.list("").len()), (1, 1));
    bucket.delete(&name);
    assert_eq!(writer.json(&["results", "sync"], 0).json()["sent"], 1);
    reader.run(&["results", "sync"]).exits(0);
    assert_eq!(runs(&reader).len(), 2);
}

#[test]
fn an_unusable_bucket_fails_a_sync_and_not_a_run() {
    let mut rig = Bucket::new().rig(RECIPES);
    rig.set_env("AWS_SECRET_ACCESS_KEY", "wrong");
    rig.json(&["run", "spin"], 0).says("unavailable");
    rig.run(&["results", "sync"]).exits(4).says("403");
    Rig::new(RECIPES).run(&["results", "sync"]).exits(2).says("no shared cache");
}
