use crate::*;

/// That section of the latest report.
fn history(rig: &Rig) -> String {
    let page = report(rig, "html");
    page.split("id=\"history\"").nth(1).unwrap().split("</section>").next().unwrap().to_owned()
}

#[test]
fn each_run_takes_the_head_and_any_night_can_be_run_again() {
    let (rig, app) = project(RECIPES);
    let first = app.git("git rev-parse HEAD");
    rig.json(&["lock"], 0);
    let lock = rig.read("boardrig.lock");
    assert_eq!(rig.json(&["run", "--locked", "nightly", "--accept"], 0).field("source/app", "commit"), first);
    let again = report(&rig, "html");
    app.git("git tag main");
    app.idle(3);
    let slow = app.commit("Check <every> index", "echo 130 > cost");
    let range = format!("source app {first:.12}..{slow:.12}, 4 commits: \"Check <every> index\", \"Edit the notes\"");
    has(&rig.json(&["run", "--locked", "nightly"], 3).field(SPIN, "error"), &range);
    has(&history(&rig), "4 commits: &quot;Check &lt;every&gt; index&quot;");

    rig.json(&["run", "spin", "--at", "app=main~1"], 2).says("both a branch and a tag");
    has(&again, &format!("--at app={first}"));
    let night = rig.json(&["run", "--locked", "nightly", "--at", &format!("app={first}")], 0);
    assert_eq!(latency(&night)["value"], 10.0);
    assert_eq!(rig.read("boardrig.lock"), lock);
    let export = rig.run(&["results", "export", "--format", "json"]).exits(0).json();
    let commits =
        export["runs"].as_array().unwrap().iter().map(|run| run["measurements"][0]["commits"]["source/app"].clone());
    assert_eq!(Vec::from_iter(commits), [first.as_str(), &slow, &first]);
}

#[test]
fn a_run_of_another_revision_enters_the_baseline_only_when_it_is_named() {
    let (rig, app) = project(RECIPES);
    rig.json(&["run", "nightly", "--accept"], 0);
    app.git("git checkout -qb idea");
    app.commit("Skip half", "echo 50 > cost");
    rig.json(&["run", "nightly", "--at", "app=idea"], 0);
    let tried = rig.json(&["run", "nightly", "--at", "app=idea"], 0).json();
    rig.json(&["baseline", "set", "main", "--last", "3"], 2).says("`--at` counts only with `--run ID`");
    rig.json(&["baseline", "set", "main"], 0);
    rig.json(&["baseline", "accept", "main", "spin", "--reason", "as it is"], 0);
    rig.json(&["run", "nightly"], 0);
    rig.run(&["baseline", "set", "main", "--run", tried["run"].as_str().unwrap()]).exits(0).says("10 ms → 5 ms");
}

#[test]
fn a_run_of_another_revision_is_no_part_of_the_nights_history() {
    let (rig, app) = project(RECIPES);
    rig.json(&["run", "nightly", "--accept"], 0);
    app.idle(1);
    rig.json(&["run", "nightly"], 0);
    app.git("git checkout -qb idea");
    let idea = app.commit("Skip half", "echo 50 > cost");
    app.git("git checkout -q main");
    rig.json(&["run", "nightly", "--at", "app=idea"], 0);
    has(&history(&rig), "Skip half");

    app.commit("Tidy up", "echo tidy > other");
    rig.json(&["run", "nightly"], 0);
    let nights = history(&rig);
    has(&nights, "1 commit: &quot;Tidy up&quot;");
    assert!(!nights.contains(&idea[..12]), "{nights}");
}

#[test]
fn at_takes_any_revision_of_a_pinned_source_and_leaves_the_lock_alone() {
    for address in ["../../app", "file://@TMP@/app"] {
        let (rig, app) = project(&RECIPES.replace("follow: true", "").replace("../../app", address));
        let tagged = app.commit("Two", "echo 200 > cost");
        app.git("git tag -am Release v2; git checkout -qb side");
        app.commit("Aside", "echo 400 > cost");
        app.git("git update-ref refs/pull/7/head HEAD; git checkout -q main; git branch -qD side");
        app.commit("Three", "echo 300 > cost");
        assert_eq!(latency(&rig.json(&["run", "spin"], 0))["value"], 30.0);
        let before = users_files(&rig);
        for (revision, value) in
            [("v2", 20.0), ("main~2", 10.0), ("HEAD^", 20.0), (&tagged[..8], 20.0), ("pull/7/head", 40.0)]
        {
            let run = rig.json(&["run", "spin", "--locked", "--at", &format!("app={revision}")], 0);
            assert_eq!(latency(&run)["value"], value, "{address} {revision}");
        }
        assert_eq!(users_files(&rig), before);
        assert_eq!(latency(&rig.json(&["run", "spin"], 0))["value"], 30.0);
    }
}

#[test]
fn a_wrong_revision_or_source_is_refused_before_anything_is_measured() {
    let (rig, _app) = project(&format!("{RECIPES}---\n{{kind: source, name: unused, git: ../../app}}"));
    for option in ["--at", "--against"] {
        rig.json(&["run", "spin", option, "app=nowhere"], 2).says("source/app has no revision `nowhere`");
        rig.json(&["run", "spin", option, "app=--upload-pack=touch"], 2).says("has no revision");
        rig.json(&["run", "spin", option, "ap=main"], 2).says("did you mean `app`?");
        rig.json(&["run", "spin", option, "unused=main"], 2).says("would change nothing");
    }
    rig.json(&["run", "spin", "--at", "main"], 2).says("like `app=v1.2`");
    rig.json(&["run", "spin", "--against", "main"], 2).says("no revisions of its own");
    assert!(turns(&rig).is_empty());
}

#[test]
fn a_branch_that_cannot_be_had_is_never_stood_in_for_by_its_last_head() {
    let (rig, app) = project(&RECIPES.replace("../../app", "file://@TMP@/app"));
    rig.json(&["run", "spin"], 0);
    app.git("git branch -m main trunk");
    rig.json(&["run", "spin"], 1).says("has no revision `main`");
    std::fs::remove_dir_all(&app.0).unwrap();
    assert_eq!(rig.json(&["run", "spin"], 1).status(SPIN), "skipped");
}

#[test]
fn a_rewritten_branch_is_followed_and_its_cause_says_so() {
    let (rig, app) = project(&RECIPES.replace("../../app", "file://@TMP@/app"));
    app.idle(2);
    rig.json(&["run", "nightly", "--accept"], 0);
    app.git("git reset -q --hard HEAD~2");
    app.commit("Redo it", "echo 150 > cost");
    rig.json(&["run", "nightly"], 3).says("1 commit in place of 2");
}

#[test]
fn a_resumed_run_stays_with_its_commit_unless_that_came_from_another_at() {
    for (command, resumed) in [(&["run", "spin"][..], 10.0), (&["run", "spin", "--at", "app=main"], 20.0)] {
        let (rig, app) = project(RECIPES);
        board_does(&rig, &format!("touch {}; sleep 600", rig.outside("began").display()));
        let running = rig.start(command);
        support::wait_for_file(&rig.outside("began"));
        running.signal("INT");
        running.wait().exits(130);
        app.commit("Slower", "echo 200 > cost");
        board_does(&rig, "speed=100");
        assert_eq!(latency(&rig.json(&["run", "spin", "--resume"], 0))["value"], resumed);
        assert_eq!(latency(&rig.json(&["run", "spin"], 0))["value"], 20.0);
    }
}

#[test]
fn a_release_pins_the_head_that_it_was_built_from() {
    let (rig, app) = project(RECIPES);
    rig.json(&["archive", "program", "--no-binary", "--output", "../release.tar"], 0);
    app.commit("Later", "echo 200 > cost");
    sh(rig.dir.path(), "tar xf release.tar; rm -rf cache");
    rig.json(&["-C", "../program-release", "rebuild"], 0);
    assert_eq!(sh(rig.dir.path(), "cat program-release/out/program/cost"), "100");
}
