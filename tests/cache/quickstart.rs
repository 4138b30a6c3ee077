use crate::seaweed::Bucket;

#[test]
#[ignore = "slow"]
fn a_second_checkout_runs_the_quickstart_with_no_conversion_rebuilt() {
    let bucket = Bucket::new();
    let mut rigs = [(); 2].map(|()| bucket.rig(""));
    // Downloads and environments are the user's, not a checkout's.
    let downloads = rigs[0].outside("cache");
    rigs[1].set_env("XDG_CACHE_HOME", downloads.display());
    let [first, second] = rigs.each_ref().map(|rig| {
        let outcome = rig.run(&["run", "quickstart", "--json"]);
        // Timings may be invalid on a busy machine.
        assert!(matches!(outcome.code, Some(0 | 4)), "{outcome:?}");
        outcome
    });
    let is_conversion = |task: &&serde_json::Value| task["id"].as_str().unwrap().starts_with("model/");
    let tasks = first.tasks();
    assert!(tasks.iter().filter(is_conversion).count() >= 8, "{first:?}");
    for task in tasks.iter().filter(is_conversion) {
        let again = second.task(task["id"].as_str().unwrap());
        assert_eq!([&task["status"], &again["status"], &again["reason"]], ["built", "cached", "from the shared cache"]);
    }
}
