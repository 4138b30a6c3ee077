//! What a script finds in its container, and what the caller gets back.

use crate::fixtures::{Docker, Image, busybox};
use crate::support::{NOBODY, Outcome, Rig};
use crate::{STEP, assert_not_stored, recipes, result, rig, run, sh, start};
use std::os::unix::fs::MetadataExt;

pub const WAIT: &str = "echo started >&3; until [ -e /tmp/go ]; do sleep 0.1; done";

/// Runs a script as an ordinary user who may use the engine. `boardrig` is on its PATH.
fn as_nobody(rig: &Rig, script: &str) -> Outcome {
    let group = Docker::machines().socket.metadata().unwrap().gid();
    rig.without_root_in(group, &format!("umask 077; {script}")).wait()
}

#[test]
fn a_step_gets_its_inputs_templates_and_variables_and_is_then_cached() {
    let script =
        "cat {{ inputs.text }} config; {{ inputs.tools }}/hello; echo \"$MODE|$FROM|$TZ|$LC_ALL|${LEAK:-}\"; ls -A ~";
    let settings = "inputs: {text: \"./files/a b'c.txt\", tools: ./files/tools}\nenv: {MODE: \"it's $(loud)\"}\n\
                    templates: {config: ./files/config.j2}\nparams: {n: 0755}";
    let mut rig = rig(&format!("{}\nenv: {{MODE: quiet, FROM: toolchain}}", busybox("")), script, settings);
    rig.write("recipes/files/a b'c.txt", "text\n");
    rig.write("recipes/files/config.j2", "n={{ params.n }}\n");
    sh(&rig.path("recipes/files/tools"), "printf '#!/bin/sh\\necho hello' > real; chmod +x real; ln -s real hello");
    rig.set_env("LEAK", "leaked");
    assert_eq!(result(&rig), "text\nn=0755\nhello\nit's $(loud)|toolchain|UTC|C|");
    assert_eq!(run(&rig, 0).status(STEP), "cached");
    assert_eq!(rig.json(&["plan", STEP], 0).field(STEP, "action"), "cached");
}

#[test]
fn telemetry_is_off_in_a_container() {
    assert_eq!(result(&rig(&busybox(""), "echo $ORT_DISABLE_TELEMETRY $DO_NOT_TRACK", "")), "1 1");
}

#[test]
fn there_is_no_network_unless_the_step_asks_and_is_flagged_for_it() {
    let rig = rig(&busybox(""), "ls /sys/class/net", "");
    assert!(!result(&rig).contains("eth0") && result(&rig).contains("lo"));
    assert_eq!(run(&rig, 0).task(STEP)["flags"], serde_json::json!([]));
    rig.recipes(&recipes(&busybox(""), "ls /sys/class/net", "network: true"));
    assert!(result(&rig).contains("eth0"));
    assert_eq!(run(&rig, 0).task(STEP)["flags"], serde_json::json!(["unpinned"]));
}

#[test]
fn inputs_are_read_only_even_for_root() {
    for user in ["", "user: root"] {
        let rig = rig(&busybox(user), "echo changed > {{ inputs.text }}", "inputs: {text: ./files/text}");
        rig.write("recipes/files/text", "mine");
        run(&rig, 1).says("inputs are read-only");
        assert_eq!(rig.read("recipes/files/text"), "mine");
    }
}

#[test]
fn limits_and_devices_reach_the_engine_and_secrets_do_not() {
    let settings = "resources: {cpus: 0.5, memory: 64MiB}\nsecrets: {TOKEN: {env: TOKEN}}";
    let script = format!("{WAIT}\necho \"$TOKEN\" >&3; printf %s \"$TOKEN\" | wc -c; head -c 3 /dev/npu | wc -c");
    let mut rig = rig(&busybox("devices: [\"/dev/zero:/dev/npu\"]"), &script, settings);
    rig.set_env("TOKEN", "s3cret's $first\nsecond line");
    // A script's start may be held back in the log until it is clear that no secret begins there.
    rig.recipes(&rig.read("recipes/main.yaml").replace("echo started", "printf 'started%99s\\n' ''"));
    let docker = Docker::machines();
    let running = start(&rig);
    let container = docker.container(&running);
    let record = docker.run(&["inspect", &container]);
    docker.release(&container);
    let outcome = running.wait().exits(0);
    for setting in ["\"NanoCpus\": 500000000", "\"Memory\": 67108864", "\"boardrig.task\": \"step/it\""] {
        assert!(record.contains(setting), "{setting}: {record}");
    }
    assert!(![record, outcome.stdout, outcome.stderr].concat().contains("s3cret"));
    assert_eq!(rig.read("out/it/result"), "27\n3\n");
    assert_not_stored(&rig, "s3cret");
}

#[test]
fn the_caller_owns_everything_that_root_leaves_even_after_a_failure() {
    let script = "id -u; mkdir -m 700 {{ out }}/closed here ~/there; echo x | tee here/x ~/there/x > {{ out }}/closed/x\n\
                  chmod 600 {{ out }}/closed/x";
    let rig = rig(&busybox("user: root"), &format!("{script}; exit 7"), "");
    let all_mine = format!("[ -z \"$(find . ../cache ! -user {NOBODY} 2>&1 | grep -v 'No such')\" ]");
    as_nobody(&rig, &format!("boardrig run it || echo exit $?; {all_mine}")).exits(0).says("exit 1").says("status 7");
    rig.recipes(&recipes(&busybox("user: root"), script, ""));
    as_nobody(&rig, &format!("boardrig run it; {all_mine}; cat out/it/result out/it/closed/x; rm -r out .boardrig"))
        .exits(0)
        .says("0\nx\n");
}

#[test]
fn a_script_runs_as_the_caller_or_as_the_user_that_is_set() {
    let image = Image::new(&Docker::machines(), "", &["USER builder"]);
    for (setting, uid) in [("", NOBODY), ("user: image", 1234), ("user: \"77:88\"", 77)] {
        let rig = rig(&image.toolchain(setting), "touch here ~/there; id -u; cat {{ inputs.x }}", "inputs: {x: ./x}");
        rig.write("recipes/x", "readable");
        as_nobody(&rig, "boardrig run it").exits(0);
        assert_eq!(rig.read("out/it/result"), format!("{uid}\nreadable"));
    }
}

#[test]
fn an_entrypoint_that_swallows_the_script_never_passes() {
    let image = Image::new(&Docker::machines(), "", &[r#"ENTRYPOINT ["/bin/true"]"#]);
    let rig = rig(&image.toolchain("entrypoint: image"), "echo ran", "");
    run(&rig, 1).says("without running the script");
    rig.recipes(&recipes(&image.toolchain(""), "echo ran", ""));
    assert_eq!(result(&rig), "ran");
}

#[test]
fn an_entrypoint_can_set_up_the_environment_and_cannot_hide_a_failure() {
    let setup = r#"printf '#!/bin/sh\nexport SDK=ready\n"$@"\nexit 0\n' > enter; chmod +x enter"#;
    let image = Image::new(&Docker::machines(), setup, &[r#"ENTRYPOINT ["/enter"]"#]);
    let rig = rig(&image.toolchain("entrypoint: image"), "echo $SDK", "");
    assert_eq!(result(&rig), "ready");
    rig.recipes(&recipes(&image.toolchain("entrypoint: {command: [env, SDK=other]}"), "echo $SDK", ""));
    assert_eq!(result(&rig), "other");
    rig.recipes(&recipes(&image.toolchain("entrypoint: image"), "exit 3", ""));
    run(&rig, 1).says("status 3");
}

#[test]
fn a_path_that_only_roots_bashrc_sets_works_through_settings() {
    let setup = r#"mkdir sdk; printf '#!/bin/sh\necho converted' > sdk/convert; chmod +x sdk/convert; chmod 700 root
        printf '[ -z "$PS1" ] && return\nexport PATH=/sdk:$PATH\n' > root/.bashrc"#;
    let image = Image::new(&Docker::machines(), setup, &[]);
    let rig = rig(&image.toolchain(""), "convert", "");
    as_nobody(&rig, "boardrig run it").exits(1).says("login: true");
    for toolchain in [image.toolchain("user: root, login: true"), image.toolchain("") + "\npath: [/sdk]"] {
        rig.recipes(&recipes(&toolchain, "convert", ""));
        as_nobody(&rig, "boardrig run it; cat out/it/result; rm -r out .boardrig").exits(0).says("converted");
    }
}

#[test]
fn an_image_without_the_shell_says_so() {
    let image = Image::new(&Docker::machines(), "rm bin/sh", &[]);
    run(&rig(&image.toolchain(""), "true", ""), 1).says("needs a shell at /bin/sh");
    run(&rig(&busybox(""), "true", "shell: bash"), 1).says("the image has no bash");
}

#[test]
fn a_link_in_place_of_the_outputs_is_not_followed_on_this_machine() {
    for user in ["", "user: root"] {
        let rig = rig(&busybox(user), "rm -r {{ out }}; ln -s @TMP@/home {{ out }}", "");
        std::fs::write(rig.outside("home/mine"), "mine").unwrap();
        run(&rig, 1).says("output folder");
        assert!(rig.outside("home/mine").exists());
    }
}

#[test]
#[ignore = "slow"]
fn verify_passes_a_pure_step_and_names_the_file_of_one_that_embeds_its_surroundings() {
    let rig = rig(&busybox(""), "echo same", "");
    rig.json(&["verify", STEP], 0);
    for leak in ["date +%s", "pwd", "hostname", "umask", "date -d @0"] {
        rig.recipes(&recipes(&busybox(""), &format!("echo same; {leak} > {{{{ out }}}}/stamp.h"), ""));
        assert!(rig.json(&["verify", STEP], 3).field(STEP, "error").contains("stamp.h"), "{leak}");
    }
}

#[test]
fn mistakes_in_a_toolchain_are_found_without_an_engine() {
    for (toolchain, complaint) in [
        ("container: {image: Vendor/SDK}", "cannot name an image"),
        ("container: {image: \"a?force=1\"}", "cannot name an image"),
        ("container: {image: a, dockerfile: ./Dockerfile}", "exclude each other"),
        ("container: {image: a, network: true}", "are for its `dockerfile`"),
        ("container: {image: a, devices: [npu0]}", "not a device's path"),
        ("container: {imgae: a}", "did you mean `image`?"),
        ("python: {packages: [\"--index-url=x\"]}", "not a package"),
        ("conda: {packages: []}", "needs packages"),
        ("host: {}\nenv: {PATH: /bin}", "cannot replace PATH"),
    ] {
        rig(toolchain, "true", "").run(&["check"]).exits(2).says(complaint).says("main.yaml");
    }
}
