//! The ways in which a container ends early, and what is left afterwards.

use crate::fixtures::{Docker, Image, OwnEngine, busybox};
use crate::steps::WAIT;
use crate::support::wait_until;
use crate::{STEP, recipes, result, rig, run, start};

const STUBBORN: &str = "trap '' TERM INT HUP; echo started >&3; while :; do sleep 1; done";

#[test]
fn running_out_of_memory_names_the_limit_and_is_not_cached() {
    // The second script hides its child's death, as converters' wrappers do.
    for script in ["tail /dev/zero", "tail /dev/zero || true; sleep 1"] {
        let rig = rig(&busybox(""), script, "resources: {memory: 32MiB}");
        for _ in 0..2 {
            let error = run(&rig, 1).field(STEP, "error");
            assert!(error.contains("out of memory") && error.contains("32"), "{error}");
        }
    }
}

#[test]
fn a_kill_from_outside_is_not_taken_for_a_lack_of_memory() {
    let rig = rig(&busybox(""), STUBBORN, "resources: {memory: 64MiB}");
    let docker = Docker::machines();
    let running = start(&rig);
    docker.run(&["kill", &docker.container(&running)]);
    let error = running.wait().exits(1).field(STEP, "error");
    assert!(error.contains("killed") && !error.contains("out of memory"), "{error}");
    rig.recipes(&recipes(&busybox(""), "exit 137", ""));
    assert!(!run(&rig, 1).field(STEP, "error").contains("out of memory"));
}

#[test]
fn a_timeout_says_so_and_leaves_no_container() {
    let rig = rig(&busybox(""), STUBBORN, "timeout: 1s");
    let running = rig.start(&["run", STEP, "--json"]);
    let pid = running.child.id();
    let error = running.wait().exits(1).field(STEP, "error");
    assert!(error.contains("timed out after 1") && !error.contains("memory"), "{error}");
    assert_eq!(Docker::machines().containers(pid), [""; 0]);
}

#[test]
fn an_interruption_removes_a_container_that_ignores_signals() {
    for signal in ["INT", "TERM"] {
        let rig = rig(&busybox(""), STUBBORN, "");
        let running = start(&rig);
        let pid = running.child.id();
        running.signal(signal);
        assert_eq!(running.wait().exits(130).status(STEP), "cancelled");
        assert_eq!(Docker::machines().containers(pid), [""; 0]);
        assert!(!rig.path("out/it").exists());
    }
}

#[test]
fn a_crashed_runs_container_stops_and_is_reaped_while_a_live_runs_is_untouched() {
    let engine = OwnEngine::docker("", "");
    let docker = &engine.docker;
    let image = Image::new(&engine.docker, "", &[]);
    let mut rigs = [STUBBORN, WAIT, "echo next"].map(|script| rig(&image.toolchain(""), script, ""));
    for rig in &mut rigs {
        engine.serve(rig);
    }
    let foreign = docker.run(&["create", &image.name, "true"]);
    let crashing = start(&rigs[0]);
    let live = start(&rigs[1]);
    let orphan = docker.container(&crashing);
    let pid = crashing.child.id();
    crashing.signal("KILL");
    crashing.wait();
    wait_until("the orphan stops", || docker.run(&["inspect", "--format", "{{.State.Running}}", &orphan]) == "false");
    run(&rigs[2], 0).says("removed 1 container");
    assert_eq!(docker.containers(pid), [""; 0]);
    docker.release(&docker.container(&live));
    live.wait().exits(0);
    assert_eq!(docker.run(&["ps", "--all", "--quiet", "--no-trunc"]), foreign);
}

#[test]
fn what_a_script_leaves_running_does_not_hold_the_step_up() {
    assert_eq!(result(&rig(&busybox(""), "sleep 600 &\necho done", "")), "done");
}

#[test]
fn nothing_fails_unseen_in_a_pipe_or_a_job() {
    run(&rig(&busybox(""), "(echo half; exit 3) | cat", ""), 1).says("exited with status 3");
    run(&rig(&busybox(""), "(exit 4) & wait", ""), 1).says("a background job exited with status 4");
    run(&rig(&busybox(""), "sh -c 'tail -f /dev/null &'", ""), 1).says("a background process (tail) was still running");
    run(&rig(&busybox(""), "(setsid tail -f /dev/null >{{ out }}/log &)", ""), 1)
        .says("process (tail) was still running");
    assert_eq!(result(&rig(&busybox(""), "(setsid tail -f /dev/null >/dev/null &); echo y", "")), "y");
    assert_eq!(result(&rig(&busybox(""), "yes | head -n 1", "")), "y");
}

#[test]
fn a_rebuild_has_another_date_and_host_name() {
    for script in ["date -u +%Y", "uname -n"] {
        rig(&busybox(""), script, "").json(&["verify", STEP], 3).says("result differs");
    }
    rig(&busybox(""), "date -u -d @0", "").json(&["verify", STEP], 0);
}

#[test]
fn a_private_output_stays_private_when_it_is_copied_out() {
    let rig = rig(&busybox("user: '1234'"), "umask 077; echo key > {{ out }}/key", "");
    run(&rig, 0);
    assert_eq!(rig.sh("stat -c %a out/it/key out/it/result"), "600\n644");
}
