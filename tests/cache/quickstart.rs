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
    let tasks = first.tasks();
    let ids = tasks.iter().map(|task| task["id"].as_str().unwrap());
    // A model's file is only read.
    let conversions = Vec::from_iter(ids.filter(|id| id.starts_with("model/") && !id.contains("stage=file")));
    assert!(conversions.len() >= 8, "{first:?}");
    for id in conversions {
        let seen = [first.field(id, "status"), second.field(id, "status"), second.field(id, "reason")];
        assert_eq!(seen, ["built", "cached", "from the shared cache"], "{id}");
    }
}
