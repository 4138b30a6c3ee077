use crate::*;

#[test]
fn the_sides_take_turns_and_drift_that_would_fail_a_night_cancels() {
    let (rig, app) = project(RECIPES);
    app.commit("Within the gate", "echo 102 > cost");
    // It gets 1% slower with every invocation.
    board_does(&rig, &format!("speed=$((100 + $(wc -l < {})))", rig.outside("turns").display()));
    let before = users_files(&rig);
    let run = rig.json(&["run", "nightly", "--against", "app=main~1"], 0);
    assert_eq!((&run.json()["verdict"], &latency(&run)["verdict"]), (&"unchanged".into(), &"unchanged".into()));
    assert_eq!(turns(&rig)[..10], [102, 100, 100, 102, 102, 100, 100, 102, 102, 100]);
    assert_eq!(users_files(&rig), before);
    rig.json(&["results", "latest"], 2).says("no results yet");
}

#[test]
fn a_slowdown_fails_with_a_table_for_the_pull_request() {
    let (rig, app) = project(RECIPES);
    app.commit("Ping @team | <b>", "echo 112 > cost");
    let run = rig.json(&["run", "spin", "--against", "app=main~1"], 3);
    assert_eq!((&latency(&run)["change"]["text"], &latency(&run)["change"]["from"]), (&"+12%".into(), &10.0.into()));
    let markdown = report(&rig, "md");
    has(&markdown, "| latency_ms | 10 ms | 11.20 ms | +12% | +12% to +12% | 5 | 5% | **regressed** |");
    has(&markdown, r#"1 commit: "Ping @&#8203;team \| &lt;b&gt;""#);
    has(&report(&rig, "junit.xml"), "<failure type=\"regressed\"");
    let better = rig.json(&["run", "spin", "--at", "app=main~1", "--against", "app=main"], 0);
    assert_eq!(latency(&better)["verdict"], "improved");
}

#[test]
fn a_pipelines_gates_apply_without_a_baseline() {
    let (rig, app) = project(&RECIPES.replace("baseline: main", "gates: {latency_ms: {regression: 20%}}"));
    app.commit("Slower", "echo 112 > cost");
    rig.json(&["run", "nightly", "--against", "app=main~1"], 0);
    app.commit("Slower still", "echo 125 > cost");
    rig.json(&["run", "nightly", "--against", "app=main~2"], 3);
    rig.json(&["run", "nightly"], 2).says("names no baseline");
}

#[test]
fn a_side_that_cannot_be_measured_is_no_pass() {
    let (rig, app) = project(RECIPES);
    app.commit("Break it", "touch broken");
    rig.json(&["run", "spin", "--against", "app=main~1"], 1);
    app.commit("Mend it", "rm broken");
    rig.json(&["run", "spin", "--against", "app=main~1"], 4).says("cannot be measured at app=main~1");
    has(&report(&rig, "md"), "nothing to compare with");
    assert!(turns(&rig).is_empty());

    app.commit("Crash on the board", "echo 7 > cost");
    app.commit("Mend that", "echo 100 > cost");
    board_does(&rig, &format!("speed=100; test $(tail -1 {}) != 7", rig.outside("turns").display()));
    rig.json(&["run", "spin", "--against", "app=main~1"], 4).says("cannot be measured at app=main~1");
    rig.json(&["run", "spin", "--at", "app=main~1", "--against", "app=main"], 1);
}

#[test]
fn a_worse_tail_fails_although_the_median_holds() {
    let print =
        "for run in 1 2 3 4 5 6 7 8 9; do echo took 10000 us; done; echo took $(($(cat {{ inputs.cost }}) * speed)) us";
    let (rig, app) = project(&RECIPES.replace("echo took $(($(cat {{ inputs.cost }}) * speed)) us", print));
    app.commit("Stall now and then", "echo 500 > cost");
    rig.json(&["run", "spin", "--against", "app=main~1"], 3).says("slowest tenth");
}

const OWN_FILES: &str = "kind: benchmark
name: spin
matrix: {size: [1, 2]}
inputs: {data: ./files, shared: ../../shared/cost}
params: {extra: 0}
invocations: 3
run: echo took $(($(cat {{ inputs.data }}/* {{ inputs.shared }} | paste -sd+) + {{ params.extra }})) ms
parse: {metrics: {latency_ms: {regex: 'took ([0-9]+) ms'}}}
";

/// A project in git, whose benchmark adds up a tracked file, an ignored one, one outside and a parameter.
fn versioned() -> (Rig, Repository) {
    let rig = Rig::new(OWN_FILES);
    rig.write(".gitignore", "/out/\n/.boardrig/\n*.big\n");
    rig.write("recipes/files/cost", "60\n");
    rig.write("recipes/files/weights.big", "30\n");
    sh(&rig.outside("shared"), "echo 10 > cost");
    let repository = Repository::new(&rig.root());
    repository.commit("Start", ":");
    (rig, repository)
}

#[test]
fn the_project_is_held_against_its_own_history_and_the_checkout_is_only_read() {
    let (rig, repository) = versioned();
    let change =
        |run: Outcome| run.task("benchmark/spin[board=local,size=1]")["metrics"]["latency_ms"]["change"].clone();
    assert_eq!(change(rig.json(&["run", "--against", "HEAD"], 0))["from"], 100.0);
    rig.write("recipes/files/cost", "80\n");
    let before = users_files(&rig);
    assert_eq!(change(rig.json(&["run", "--against", "HEAD"], 3))["text"], "+20%");
    assert_eq!(users_files(&rig), before);

    repository.commit("Slower data", "git checkout -qb feature");
    rig.recipes(&OWN_FILES.replace("extra: 0", "extra: 30").replace("[1, 2]", "[1, 3]"));
    let run = rig.json(&["run", "--against", "main"], 3).says("only main has benchmark/spin[board=local,size=2]");
    assert_eq!(run.task("benchmark/spin[board=local,size=3]")["metrics"]["latency_ms"]["verdict"], "new");
    assert_eq!(change(run)["text"], "+50%");
    rig.json(&["run", "--against", "nowhere"], 2).says("no revision `nowhere`");
}

#[test]
fn a_link_into_the_checkout_leads_to_the_other_sides_file() {
    for (input, links) in [
        ("./current.big", "ln -s files/cost recipes/current.big"),
        ("./files/absolute", "ln -s $PWD/recipes/files/cost recipes/files/absolute"),
        ("'@TMP@/alias/recipes/files/cost'", "ln -s project ../alias"),
    ] {
        let (rig, repository) = versioned();
        rig.recipes(
            &OWN_FILES
                .replace("{{ inputs.data }}/* ", "{{ inputs.data }} ")
                .replace("./files", input)
                .replace("../../shared/cost", "./outside"),
        );
        repository.commit(
            "Link",
            &format!("{links}; ln -s ../../shared/cost recipes/outside; git config core.autocrlf true"),
        );
        rig.json(&["run", "--against", "HEAD"], 0).says("no pin differs between the two sides");
        rig.write("recipes/files/cost", "130\n");
        rig.json(&["run", "--against", "HEAD"], 3).says("+100%");
    }
}

#[test]
fn a_submodule_is_at_its_own_commit_even_if_plain_files_have_replaced_it() {
    let (rig, repository) = versioned();
    Repository::new(&rig.outside("library")).commit("Start", "echo 60 > cost");
    rig.recipes(&OWN_FILES.replace("./files", "../library/cost").replace("{{ inputs.data }}/*", "{{ inputs.data }}"));
    repository.commit("Add it", "git -c protocol.file.allow=always submodule -q add ../library library");
    repository.commit("Copy it in", "git rm -qf library; mkdir library; echo 130 > library/cost");
    rig.json(&["run", "--against", "HEAD~1"], 3).says("+100%");
    rig.sh("rm -rf .git/modules");
    rig.json(&["run", "--against", "HEAD~1"], 2).says("library/cost");
}

#[test]
fn a_source_that_names_the_clones_origin_goes_with_the_project() {
    for follow in ["follow: true", ""] {
        let rig =
            Rig::new(&RECIPES.replace("../../app", "https://example.com/team/app").replace("follow: true", follow));
        board_does(&rig, "speed=100");
        let repository = Repository::new(&rig.root());
        repository.commit("Start", "git remote add origin git@example.com:team/app.git; echo 100 > cost");
        repository.commit("Slower", "git checkout -qb feature; echo 120 > cost");
        rig.json(&["run", "spin", "--offline", "--against", "main"], 3).says(r#"1 commit: \"Slower\""#);
    }
}

#[test]
fn a_source_that_names_another_worktree_goes_with_the_project() {
    let rig = Rig::new(RECIPES);
    board_does(&rig, "speed=100");
    let repository = Repository::new(&rig.root());
    repository.commit("Start", "echo 100 > cost; git checkout -qb feature");
    repository.git(&format!("git worktree add -q -b main {}", rig.outside("app").display()));
    repository.commit("Slower", "echo 120 > cost");
    rig.json(&["run", "spin", "--against", "main"], 3).says("source/app is this repository");
}

#[test]
fn a_change_that_moves_the_projects_own_source_to_another_branch_is_judged_by_those_branches() {
    let rig = Rig::new(&RECIPES.replace("../../app", "../"));
    board_does(&rig, "speed=100");
    let repository = Repository::new(&rig.root());
    repository.commit("Start", "echo 100 > cost");
    repository.commit("Slower", "git checkout -qb next; echo 120 > cost");
    repository
        .commit("Go on", "git checkout -qb change main; sed -i 's/revision: main/revision: next/' recipes/*.yaml");
    rig.json(&["run", "spin", "--against", "main"], 3).says(r#"1 commit: \"Slower\""#);
}

#[test]
fn a_tracked_file_that_a_source_takes_is_each_sides_own() {
    for place in ["supplied: {file: cost, from: the vendor}", "url: file://@ROOT@/supplied/cost"] {
        let rig = Rig::new("");
        let place = place.replace("@ROOT@", &rig.root().display().to_string());
        let recipes = RECIPES.replace("git: ../../app\nrevision: main\nfollow: true", &place);
        rig.write(
            "recipes/all.yaml",
            recipes.replace("@TMP@/turns", "/dev/null").replace(". @TMP@/board", "speed=100"),
        );
        let repository = Repository::new(&rig.root());
        repository.commit("Start", "mkdir supplied; echo 100 > supplied/cost");
        repository.commit("Slower", "echo 120 > supplied/cost");
        assert_eq!(latency(&rig.json(&["run", "spin", "--against", "HEAD~1"], 3))["change"]["text"], "+20%");
    }
}

#[test]
fn a_change_cannot_pass_by_turning_a_metrics_direction() {
    let (rig, repository) = versioned();
    repository
        .commit("Turn it", "echo 90 > recipes/files/cost; sed -i 's/{regex:/{better: higher, regex:/' recipes/*.yaml");
    rig.json(&["run", "spin", "--against", "HEAD~1"], 4).says("its `better` has changed");
}

#[test]
fn a_gate_that_the_change_itself_turns_off_is_pointed_out() {
    let (rig, repository) = versioned();
    let pipeline = |gate: &str| format!("{{kind: pipeline, name: pr, targets: [spin], gates: {{latency_ms: {gate}}}}}");
    rig.write("pipelines/pr.yaml", pipeline("{regression: 5%}"));
    repository.commit("Gate it", ":");
    rig.write("pipelines/pr.yaml", pipeline("{regression: 5%, cells: {'spin[size=1]': off}}"));
    rig.json(&["run", "pr", "--against", "HEAD"], 0).says("pipeline/pr has other `gates` than at HEAD");
    has(&report(&rig, "md"), "**not judged**: no gate applies");
}

#[test]
fn a_change_that_one_board_cannot_show_is_not_passed() {
    let (rig, repository) = versioned();
    let boards = |setup: &str| {
        format!(
            "{{kind: board-type, name: sbc, setup: '{setup}'}}\n---\n{{kind: board, name: one, type: sbc, local: {{}}}}"
        )
    };
    rig.write("boards/farm.yaml", boards("true"));
    rig.recipes(&format!("{OWN_FILES}boards: [sbc]"));
    repository.commit("Add a board", ":");
    rig.json(&["run", "--against", "HEAD"], 0);
    rig.write("boards/farm.yaml", boards("echo powersave"));
    rig.json(&["run", "--against", "HEAD"], 4).says("board-type/sbc is not as at HEAD");
    rig.sh("sed -i s/sbc/renamed/ boards/farm.yaml recipes/main.yaml");
    rig.json(&["run", "--against", "HEAD"], 4).says("nothing was judged");
}

#[test]
fn the_ci_jobs_judge_a_pull_request_whose_source_is_the_projects_own_repository() {
    let rig = Rig::new(&RECIPES.replace("../../app", "../"));
    board_does(&rig, "speed=100");
    rig.json(&["init", "--ci", "github,gitlab"], 0);
    let repository = Repository::new(&rig.root());
    let base = repository.commit("Start", "echo 100 > cost");
    repository.commit("Slower", "git checkout -qb feature; echo 120 > cost");
    repository.git("git checkout -q --detach main; git merge -q --no-ff -m Merge feature");

    let github: Value = serde_saphyr::from_str(&rig.read(".github/workflows/pull-request.yml")).unwrap();
    let gitlab: Value = serde_saphyr::from_str(&rig.read(".gitlab-ci.yml")).unwrap();
    for job in [&github["jobs"]["compare"]["steps"][1]["run"], &gitlab["merge-request"]["script"][0]] {
        let mut shell = std::process::Command::new("sh");
        shell.args(["-ec", &format!("boardrig() {{ '{}' \"$@\"; }}; {}", support::BINARY, job.as_str().unwrap())]);
        shell.current_dir(rig.root()).env("CI_MERGE_REQUEST_DIFF_BASE_SHA", &base);
        shell.env("XDG_CACHE_HOME", rig.outside("cache")).env("HOME", rig.outside("home"));
        support::Running::new(shell).wait().exits(3).says("+20%");
    }
}
