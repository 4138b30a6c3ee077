use crate::fixtures::{Docker, Image};
use crate::support::{Rig, wait_until};
use crate::{STEP, TOOLCHAIN, recipes, result, run};

const PLAIN: &str = "container: {dockerfile: ./sdk/Dockerfile}";

fn rig(toolchain: &str, instructions: &str, script: &str) -> (Image, Rig) {
    let base = Image::version(&Docker::machines(), "one");
    let rig = crate::rig(toolchain, script, "");
    rig.write("recipes/sdk/Dockerfile", format!("FROM {}\n{instructions}\n", base.name));
    (base, rig)
}

#[test]
fn only_what_dockerignore_lets_through_is_sent_and_rebuilds() {
    let (_base, rig) = rig(PLAIN, "COPY . /sdk", "cd /sdk; find . -type f | sort; cat tool");
    rig.write("recipes/sdk/.dockerignore", "\u{feff}# notes\r\n**/*.log\r\n/build\r\n!build/keep\r\nDockerfile\r\n");
    for file in ["tool", "a.log", "deep/b.log", "build/junk", "build/keep"] {
        rig.write(&format!("recipes/sdk/{file}"), "old");
    }
    assert_eq!(result(&rig), "./build/keep\n./tool\nold");
    rig.write("recipes/sdk/deep/b.log", "new");
    rig.write("recipes/sdk/Dockerfile", format!("# a comment\n{}", rig.read("recipes/sdk/Dockerfile")));
    let again = run(&rig, 0);
    assert_eq!([again.status(TOOLCHAIN), again.status(STEP)], ["cached", "cached"]);
    rig.write("recipes/sdk/tool", "new");
    assert!(result(&rig).ends_with("new"));
}

#[test]
fn arguments_and_other_recipes_outputs_enter_the_build() {
    let toolchain = "container: {dockerfile: ./sdk/Dockerfile, args: {V: 1.10}, inputs: {made: make}}\n\
                     ---\nkind: step\nname: make\nrun: echo made > {{ out }}/file";
    let (_base, rig) = rig(toolchain, "ARG V\nCOPY made/file /file\nRUN echo $V >> /file", "cat /file");
    assert_eq!(result(&rig), "made\n1.10");
    rig.recipes(&rig.read("recipes/main.yaml").replace("1.10", "1.1"));
    assert_eq!(result(&rig), "made\n1.1");
}

#[test]
fn a_build_has_no_network_unless_it_asks_and_marks_results_unpinned() {
    let (_base, rig) = rig(PLAIN, "RUN test -e /sys/class/net/eth0", "true");
    run(&rig, 1).says("network: true");
    rig.recipes(&recipes("container: {dockerfile: ./sdk/Dockerfile, network: true}", "true", ""));
    rig.json(&["run", STEP, "--offline"], 4);
    for _ in 0..2 {
        assert_eq!(run(&rig, 0).task(STEP)["flags"], serde_json::json!(["unpinned"]));
    }
}

#[test]
fn a_base_whose_tag_has_moved_is_never_built_on() {
    let docker = Docker::machines();
    let (base, rig) = rig(PLAIN, "COPY tool /", "cat /version");
    let newer = Image::version(&docker, "two");
    rig.write("recipes/sdk/tool", "old");
    assert_eq!(result(&rig), "one");
    docker.run(&["tag", &newer.name, &base.name]);
    rig.write("recipes/sdk/tool", "new");
    run(&rig, 1).says("has moved");
    rig.run(&["lock", "--update", "tools"]).exits(0);
    assert_eq!(result(&rig), "two");
}

#[test]
fn a_failing_instruction_shows_its_output() {
    let (_base, rig) = rig(PLAIN, "RUN echo no licence | tr a-z A-Z; exit 9", "true");
    rig.run(&["run", STEP]).exits(1).says("NO LICENCE");
}

#[test]
fn what_needs_buildkit_is_named() {
    for instruction in
        ["RUN --mount=type=cache,target=/c true", "RUN <<EOF\ntrue\nEOF", "COPY --chmod=755 Dockerfile /"]
    {
        let (_base, rig) = rig(PLAIN, instruction, "true");
        run(&rig, 1).says("BuildKit").says("`archive`");
    }
}

#[test]
fn an_interrupted_build_stops_in_the_engine() {
    let (base, rig) = rig(PLAIN, "RUN sleep 600", "true");
    let docker = Docker::machines();
    let building = || !docker.run(&["ps", "--quiet", "--filter", &format!("ancestor={}", base.name)]).is_empty();
    let running = rig.start(&["run", STEP]);
    wait_until("the build runs", building);
    running.signal("INT");
    running.wait().exits(130);
    wait_until("the build has stopped", || !building());
}
