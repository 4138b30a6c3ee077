use crate::*;

/// A project whose baseline is at the first commit.
fn started(recipes: &str) -> (Rig, Repository) {
    let (rig, app) = project(recipes);
    rig.json(&["run", "nightly", "--accept"], 0);
    (rig, app)
}

/// Runs the night that regresses, and bisects it.
#[track_caller]
fn bisected(rig: &Rig) -> Value {
    rig.json(&["run", "nightly"], 3);
    rig.json(&["bisect", "spin"], 0).json()
}

fn culprits(found: &Value) -> Vec<&str> {
    found["culprits"].as_array().unwrap().iter().map(|culprit| culprit["to"].as_str().unwrap()).collect()
}

#[test]
fn the_commit_is_named_with_its_parent_and_nothing_of_the_users_changes() {
    let (rig, app) = started(RECIPES);
    let parent = app.idle(9);
    let slow = app.commit("Check every index", "echo 112 > cost");
    app.idle(6);
    rig.json(&["run", "nightly"], 0);
    let before =
        (users_files(&rig), app.git("git status --porcelain; git for-each-ref"), rig.json(&["results"], 0).stdout);
    let sentence = format!("commit {slow:.12} \"Check every index\" of source app: latency_ms +12% (10 ms → 11.20 ms)");
    rig.run(&["bisect", "spin"]).exits(0).says(&format!("{sentence}, confirmed against its parent"));
    let found = rig.json(&["bisect", "spin", "--good", "app=main~12", "--bad", "app=main"], 0).json();
    let culprit = &found["culprit"];
    assert_eq!([&culprit["pin"], &culprit["from"], &culprit["to"]], ["source/app", &parent, &slow]);
    assert_eq!(
        (users_files(&rig), app.git("git status --porcelain; git for-each-ref"), rig.json(&["results"], 0).stdout),
        before
    );
}

#[test]
fn a_night_that_regressed_goes_before_a_later_run_of_another_branch() {
    let (rig, app) = started(RECIPES);
    app.git("git checkout -qb idea");
    let idea = app.commit("Try another way", "echo 200 > cost");
    app.git("git checkout -q main");
    rig.json(&["run", "nightly", "--at", "app=idea"], 3);
    rig.run(&["bisect", "spin"]).exits(0).says("was made with `--at app=idea`").says(&idea[..12]);

    let slow = app.commit("Check every index", "echo 130 > cost");
    rig.json(&["run", "nightly"], 3);
    rig.json(&["run", "nightly", "--at", "app=idea"], 3);
    assert_eq!(culprits(&rig.json(&["bisect", "spin"], 0).json()), [slow]);
}

#[test]
fn two_steps_are_both_named_the_larger_first() {
    let (rig, app) = started(RECIPES);
    app.idle(3);
    let first = app.commit("One", "echo 115 > cost");
    app.idle(5);
    let second = app.commit("Two", "echo 160 > cost");
    app.idle(2);
    assert_eq!(culprits(&bisected(&rig)), [second, first]);
}

#[test]
fn a_commit_of_a_merged_branch_is_found_and_so_is_a_merge_that_is_itself_to_blame() {
    let (rig, app) = started(RECIPES);
    app.git("git checkout -qb side");
    app.idle(2);
    let slow = app.commit("Slow on the side", "echo 50 > cost-side");
    app.idle(2);
    app.git("git checkout -q main");
    app.idle(3);
    let merge = app.git("git merge -q --no-ff -m 'Merge the side' side; git rev-parse HEAD");
    app.idle(2);
    let found = bisected(&rig);
    assert_eq!((culprits(&found), &found["culprit"]["merge"]["id"]), (vec![slow.as_str()], &merge.into()));

    rig.json(&["run", "nightly", "--accept"], 0);
    app.git("git checkout -qb other");
    app.idle(3);
    app.git("git checkout -q main");
    app.idle(1);
    let evil = app.commit("Merge badly", "git merge -q --no-ff --no-commit other; echo 200 > cost");
    app.idle(1);
    assert_eq!(culprits(&bisected(&rig)), [evil]);
}

#[test]
fn a_culprit_behind_a_broken_commit_is_named_with_that_commit() {
    let (rig, app) = started(RECIPES);
    let last_good = app.idle(4);
    let broken = app.commit("Half of it", "touch broken");
    let mended = app.commit("The other half", "rm broken; echo 150 > cost");
    app.idle(4);
    let found = bisected(&rig);
    let culprit = &found["culprit"];
    assert_eq!([&culprit["from"], &culprit["untested"][0], &culprit["to"]], [&last_good, &broken, &mended]);
    has(found["conclusions"][0].as_str().unwrap(), "or else a commit in between");
}

#[test]
fn a_speed_up_that_a_rebase_lost_is_named_as_lacking() {
    let (rig, app) = project(RECIPES);
    app.idle(2);
    let fast = app.commit("Cache it", "echo 60 > cost");
    app.idle(1);
    rig.json(&["run", "nightly", "--accept"], 0);
    app.git("git tag before; git reset -q --hard HEAD~3");
    app.commit("Go another way", "touch other");
    let culprit = &bisected(&rig)["culprit"];
    assert_eq!((&culprit["from"], &culprit["is_removal"]), (&fast.into(), &true.into()));
}

#[test]
fn where_the_pins_measure_alike_the_board_is_blamed_with_its_facts() {
    let boards = "{kind: board-type, name: sbc, probes: {runtime: 'cat @TMP@/runtime'}}
---
{kind: board, name: one, type: sbc, local: {}}
---
";
    let (rig, app) =
        project(&format!("{boards}{}", RECIPES.replace("invocations: 3", "invocations: 3\nboards: [one]")));
    sh(rig.dir.path(), "echo 1.24 > runtime");
    rig.json(&["run", "nightly", "--accept"], 0);
    app.idle(8);
    sh(rig.dir.path(), "echo 1.25 > runtime; echo speed=140 > board");
    let found = bisected(&rig);
    assert_eq!((&found["culprit"], &found["lab"]), (&Value::Null, &serde_json::json!(["runtime 1.24 → 1.25"])));
    has(found["conclusions"][0].as_str().unwrap(), "The +40% came from the board or the lab: runtime 1.24 → 1.25");

    let slow = app.commit("Slower too", "echo 120 > cost");
    let found = bisected(&rig);
    assert_eq!(culprits(&found), [slow]);
    has(found["conclusions"][1].as_str().unwrap(), "the pins explain only +20% of +68%");
}

#[test]
fn the_commit_is_found_although_the_sources_recipe_changed_too() {
    let (rig, app) = started(RECIPES);
    app.idle(3);
    let slow = app.commit("Slow", "echo 150 > cost");
    app.idle(3);
    rig.recipes(&RECIPES.replace("../../app", "file://@TMP@/app"));
    assert_eq!(culprits(&bisected(&rig)), [slow]);
}

#[test]
fn a_commit_that_was_reverted_or_that_both_ends_have_is_not_blamed() {
    let (rig, app) = started(RECIPES);
    app.idle(2);
    let reverted = app.commit("Debug output", "echo 100 > cost-debug");
    app.idle(8);
    app.git(&format!("git revert --no-edit {reverted}"));
    let slow = app.commit("Slow", "echo 130 > cost");
    let found = bisected(&rig);
    assert_eq!((culprits(&found), &found["undone"][0]["to"]), (vec![slow.as_str()], &reverted.into()));

    let fast = app.commit("Speed up", "echo 70 > cost");
    app.idle(4);
    rig.json(&["run", "nightly", "--accept"], 0);
    app.git(&format!("git tag before; git reset -q --hard {slow}"));
    app.idle(1);
    app.git(&format!("git cherry-pick {fast}"));
    let slow = app.commit("Slow again", "echo 25 > cost-more");
    assert_eq!(culprits(&bisected(&rig)), [slow]);
}

#[test]
fn a_merge_whose_branch_does_not_build_is_named_with_those_commits() {
    let (rig, app) = started(RECIPES);
    app.git("git checkout -qb side");
    app.idle(1);
    let slow = app.commit("Slow and broken", "touch broken; echo 150 > cost");
    app.git("git checkout -q main");
    app.idle(1);
    let merge = app.commit("Merge", "git merge -q --no-ff --no-commit side; rm broken");
    let culprit = &bisected(&rig)["culprit"];
    assert_eq!([&culprit["to"], &culprit["untested"][0]], [&merge, &slow]);
}

/// The benchmark, with this script in place of its own. It has `$cost`.
fn printing(script: &str) -> String {
    let own = "echo took $(($(cat {{ inputs.cost }}) * speed)) us";
    RECIPES.replace(own, &format!("cost=$(cat {{{{ inputs.cost }}}}); {script}"))
}

#[test]
fn a_worse_tail_and_what_only_later_invocations_show_are_followed_too() {
    for script in [
        "for run in 1 2 3 4 5 6 7 8 9; do echo took 100 us; done; echo took $cost us",
        "if [ -e cache ]; then echo took $cost us; else echo took 100 us; fi; touch cache",
    ] {
        let (rig, app) = started(&printing(script).replace("invocations: 3", "invocations: 10"));
        app.idle(3);
        let slow = app.commit("Slow", "echo 900 > cost");
        app.idle(2);
        assert_eq!(culprits(&bisected(&rig)), [slow], "{script}");
        rig.json(&["run", "spin", "--against", "app=main~3"], 3);
    }
}

#[test]
fn a_regression_that_pairs_cannot_follow_clears_no_commit() {
    let script = "echo took 100 us; echo errors $(($(wc -l < @TMP@/turns) % 5 == 0 && cost > 100))";
    let recipes = printing(script).replace("unit: us}", "unit: us}, errors: {regex: 'errors (.)', better: lower}");
    let (rig, app) = started(&recipes.replace("invocations: 3", "invocations: 10"));
    app.commit("Flaky", "echo 101 > cost");
    rig.json(&["run", "nightly"], 3);
    std::fs::write(rig.outside("board"), format!(": > {0}; echo > {0}", rig.outside("turns").display())).unwrap();
    rig.json(&["bisect", "spin"], 4).says("pairs cannot follow what regressed");
}

#[test]
fn what_got_worse_goes_before_what_got_better_and_a_pipeline_follows_each_regression() {
    let script = "echo took $((cost % 1000)) us; echo held $((cost / 1000)) MiB";
    let recipes =
        printing(script).replace("unit: us}", "unit: us}, held: {regex: 'held (.+) MiB', unit: MiB, better: lower}");
    let (rig, app) = project(&format!("{recipes}bisect: {{budget: 1h}}"));
    app.commit("Start again", "echo 80100 > cost");
    rig.json(&["run", "nightly", "--accept"], 0);
    app.commit("Halve the memory", "echo 40100 > cost");
    let slow = app.commit("Slow", "echo 40130 > cost");
    rig.json(&["run", "nightly"], 3);
    assert_eq!(culprits(&rig.json(&["bisect", "spin", "--good", "previous"], 0).json()), [&slow]);
    let large = app.commit("Large", "echo 200130 > cost");
    let night = rig.run(&["run", "nightly"]).exits(3);
    night.says(&format!("culprit: commit {large:.12}")).says(&format!("culprit: commit {slow:.12}"));
}

#[test]
fn pairs_of_another_recipe_are_not_resumed_and_one_failure_does_not_break_a_commit() {
    let (rig, app) = project(RECIPES);
    app.idle(3);
    let slow = app.commit("Slow", "echo 150 > cost");
    let command = ["bisect", "spin", "--good", "app=main~4", "--bad", "app=main"];
    rig.json(&[&command[..], &["--budget", "1ms"]].concat(), 4);
    rig.recipes(&RECIPES.replace("* speed", "* speed * 2"));
    turns(&rig);
    board_does(&rig, &format!("speed=100; test $(wc -l < {}) != 10", rig.outside("turns").display()));
    let found = rig.json(&command, 0).json();
    assert!(
        found["steps"].as_array().unwrap().iter().all(|step| step["resumed"] == false && step["error"].is_null()),
        "{found}"
    );
    assert_eq!(culprits(&found), [slow]);
}

#[test]
fn a_killed_search_goes_on_from_its_last_pair() {
    let (rig, app) = started(RECIPES);
    app.idle(20);
    let slow = app.commit("Slow", "echo 150 > cost");
    app.idle(10);
    rig.json(&["run", "nightly"], 3);
    turns(&rig);
    let whole = rig.json(&["bisect", "spin"], 0).json()["invocations"].as_u64().unwrap();
    assert_eq!(turns(&rig).len() as u64, whole);

    let [counter, stuck] = ["turns", "stuck"].map(|name| rig.outside(name).display().to_string());
    board_does(&rig, &format!("speed=100; if [ $(wc -l < {counter}) = 14 ]; then touch {stuck}; sleep 600; fi"));
    let running = rig.start(&["bisect", "spin"]);
    support::wait_for_file(&rig.outside("stuck"));
    running.signal("KILL");
    running.wait();
    rig.json(&["boards", "release", "local"], 0);
    board_does(&rig, "speed=100");
    let resumed = rig.json(&["bisect", "spin"], 0).says("after 6 pairs").json();
    assert_eq!((culprits(&resumed), resumed["invocations"].as_u64()), (vec![slow.as_str()], Some(whole - 12)));
}

#[test]
fn an_end_that_is_gone_or_broken_is_an_error_before_any_turn() {
    let (rig, app) = project(RECIPES);
    app.idle(1);
    rig.json(&["bisect", "spin"], 2).says("no run has a valid result");
    rig.json(&["run", "nightly", "--accept"], 0);
    app.commit("Amended", "git reset -q --hard HEAD~1; echo 200 > cost");
    app.git("git reflog expire --expire=now --all; git gc -q --prune=now");
    rig.json(&["run", "nightly"], 3);
    app.commit("Break it", "touch broken");
    turns(&rig);
    rig.json(&["bisect", "spin"], 2).says("has no revision").says("history was rewritten");
    rig.json(&["bisect", "spin", "--good", "nowhere"], 2).says("no baseline or run `nowhere`");
    rig.json(&["bisect", "spin", "--good", "app=main~2", "--bad", "app=main"], 1)
        .says("the bad end cannot be measured");
    assert!(turns(&rig).is_empty());
}

#[test]
fn a_pipeline_bisects_its_regressions_and_tells_its_webhook_the_culprit() {
    let server = tiny_http::Server::http("127.0.0.1:0").unwrap();
    let recipes = format!("{RECIPES}bisect: {{budget: 10m}}\nwebhook: http://{}/\n", server.server_addr());
    let alert = std::thread::spawn(move || {
        let mut request = server.recv().unwrap();
        let body: Value = serde_json::from_reader(request.as_reader()).unwrap();
        request.respond(tiny_http::Response::empty(200)).unwrap();
        body
    });
    let (mut rig, app) = started(&recipes);
    rig.set_env("NO_PROXY", "127.0.0.1");
    app.idle(5);
    let slow = app.commit("Check every index", "echo 150 > cost");
    app.idle(5);
    assert_eq!(rig.json(&["run", "nightly"], 3).task(SPIN)["culprit"]["to"], slow);
    let named = format!("commit {slow:.12}");
    has(alert.join().unwrap()["text"].as_str().unwrap(), &format!("culprit {SPIN}: {named}"));
    rig.json(&["report"], 0);
    for format in ["html", "md", "junit.xml", "csv"] {
        has(&report(&rig, format), &named);
    }
}

#[test]
fn a_budget_that_is_used_up_leaves_the_rest_for_the_morning() {
    let (rig, app) = started(&format!("{RECIPES}bisect: {{budget: 1ms}}"));
    app.idle(5);
    let slow = app.commit("Slow", "echo 150 > cost");
    let night = rig.json(&["run", "nightly"], 3).says("board time of 1ms is used up");
    assert_eq!(night.task(SPIN)["culprit"], Value::Null);
    assert_eq!(rig.json(&["bisect", "spin", "--budget", "1ms"], 4).json()["culprit"], Value::Null);
    assert_eq!(culprits(&rig.json(&["bisect", "spin"], 0).says("after 2 pairs").json()), [slow]);
}
