//! Boards from labgrid, with its real coordinator, exporters and client.

#[path = "../support/servers.rs"]
mod servers;
#[path = "../support/mod.rs"]
mod support;

mod lab;
mod vanishing;

use lab::Lab;
use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use support::{Rig, Running, wait_until};

const SBC: &str = "tags: {board: sbc}";

fn benchmark(cells: usize, script: &str) -> String {
    let numbers: Vec<usize> = (0..cells).collect();
    format!(
        "---\nkind: benchmark\nname: work\nboards: [pool]\nmatrix: {{n: {numbers:?}}}\ninvocations: 1\nrun: |\n  {script}\n"
    )
}

#[test]
#[ignore = "slow"]
fn two_runs_and_a_labgrid_user_share_four_places_without_overlap() {
    let lab = Lab::new(4);
    // A board's `lab` account lives in its server's folder, where this test can take the same lock.
    let script = "home=$(grep ^lab: /etc/passwd | cut -d: -f6); mkdir $home/in-use; sleep 2; rmdir $home/in-use";
    let rigs = [0, 1].map(|_| lab.rig(SBC, &benchmark(8, script)));
    lab.ask(&["-p", "p0", "acquire"]);
    std::fs::create_dir(lab.boards[0].path("lab/in-use")).unwrap();
    let runs = rigs.each_ref().map(|rig| rig.start(&["run", "work", "--json"]));
    let finished = AtomicBool::new(false);
    let outcomes = std::thread::scope(|scope| {
        scope.spawn(|| {
            for at in [1, 2].into_iter().cycle().take_while(|_| !finished.load(SeqCst)) {
                let (place, lock) = (format!("p{at}"), lab.boards[at].path("lab/in-use"));
                if lab.client(&["-p", &place, "acquire"]).status.success() {
                    std::fs::create_dir(&lock).expect("boardrig uses a place that it does not hold");
                    assert!(lab.holders().contains(&format!("colleague {place}")));
                    std::fs::remove_dir(&lock).unwrap();
                    lab.ask(&["-p", &place, "release"]);
                }
                std::thread::sleep(std::time::Duration::from_secs(2));
            }
        });
        let outcomes = runs.map(Running::wait);
        finished.store(true, SeqCst);
        outcomes
    });
    let tasks: Vec<_> = outcomes.into_iter().flat_map(|outcome| outcome.exits(0).tasks()).collect();
    assert_eq!(tasks.iter().filter(|task| task["status"] == "measured").count(), 16);
    let used: BTreeSet<&str> = tasks.iter().map(|task| task["board"].as_str().unwrap()).collect();
    assert!(used.len() >= 2 && used.is_subset(&["pool@p1", "pool@p2", "pool@p3"].into()), "{used:?}");
    rigs[0].run(&["boards", "shell", "pool@p1", "echo inside"]).exits(0).says("inside");
    assert!(lab.gate.log().contains("Accepted"), "an isolated exporter's boards are reached through it");
    assert_eq!((lab.holders(), lab.ask(&["reservations"])), (vec!["colleague p0".to_owned()], String::new()));
}

/// Starts a run that keeps place `p0` busy.
fn busy(lab: &Lab, rig: &Rig) -> Running {
    let running = rig.start(&["run", "work"]);
    wait_until("the benchmark runs", || lab.boards[0].runs("sleep 600"));
    running
}

#[test]
#[ignore = "slow"]
fn a_place_is_given_back_after_ctrl_c_a_kill_and_a_crash_and_nobody_elses_is() {
    let lab = Lab::new(2);
    let rig = lab.rig("place: p0", &benchmark(1, "sleep 600"));
    let running = busy(&lab, &rig);
    running.signal("INT");
    running.wait().exits(130);
    assert!(lab.is_all_free());

    busy(&lab, &rig).signal("KILL");
    wait_until("the place is given back", || lab.is_all_free());

    lab.ask(&["-p", "p1", "acquire"]);
    let running = busy(&lab, &rig);
    rig.run(&["boards", "release", "pool"]).exits(0).says("0 crashed runs");
    assert_eq!(lab.holders().len(), 2, "a live run's place was taken from it");
    // As when the machine goes down: the process that would give the place back dies too.
    running.signal("STOP");
    support::sh(rig.dir.path(), &format!("pkill -KILL -P {}", running.child.id()));
    drop(running);
    assert_eq!(lab.holders().len(), 2);
    rig.recipes(&rig.read("recipes/main.yaml").replace("sleep 600", "echo done"));
    rig.run(&["run", "work", "--wait", "60s"]).exits(0).says("what a crashed run held");
    assert_eq!((lab.holders(), lab.ask(&["reservations"])), (vec!["colleague p1".to_owned()], String::new()));
    assert_eq!(rig.outside("cache/boardrig/labgrid").read_dir().unwrap().count(), 0);
}

#[test]
#[ignore = "slow"]
fn a_waiter_names_the_labgrid_user_and_leaves_the_queue_when_it_gives_up() {
    let mut lab = Lab::new(1);
    let rig = lab.rig(SBC, &benchmark(1, "echo done"));
    lab.ask(&["-p", "p0", "acquire"]);
    rig.run(&["boards", "list", "--status"]).exits(0).says("held by desk/colleague (labgrid place p0)");
    rig.run(&["run", "work", "--wait", "1s"]).exits(4).says("held by desk/colleague");
    assert_eq!(lab.ask(&["reservations"]), "");
    let waiter = rig.start(&["boards", "shell", "pool", "id -un"]);
    wait_until("it waits", || waiter.stderr().contains("desk/colleague"));
    lab.ask(&["-p", "p0", "release"]);
    assert_eq!(waiter.wait().exits(0).stdout, "lab\n");
    assert!(lab.is_all_free());

    let absent = lab.rig("tags: {board: other}", &benchmark(1, "true"));
    absent.run(&["run", "work"]).exits(4).says("has no place with board=other");
    lab.coordinator = None;
    rig.run(&["run", "work"]).exits(4).says("labgrid at 127.0.0.1");
}

#[test]
#[ignore = "slow"]
fn a_board_that_is_down_is_power_cycled_through_its_place() {
    let mut lab = Lab::new(1);
    let rig = lab.rig("place: p0", &benchmark(1, "echo done"));
    lab.boards[0].stop();
    let running = rig.start(&["run", "work"]);
    for expected in ["/0/0", "/0/1"] {
        let request = lab.switch.recv_timeout(std::time::Duration::from_secs(120)).unwrap();
        let request = request.unwrap_or_else(|| panic!("the switch was not used: {}", running.stderr()));
        assert_eq!(request.url(), expected);
        request.respond(tiny_http::Response::empty(200)).unwrap();
    }
    lab.boards[0].start();
    let outcome = running.wait().exits(0).says("power-cycling board pool");
    assert!(!outcome.stderr.contains(servers::PASSWORD));
    assert!(lab.is_all_free());
}

#[test]
#[ignore = "slow"]
fn a_flasher_runs_only_while_the_place_is_held_and_may_use_it() {
    let lab = Lab::new(1);
    let flash = "power: {command: {on: 'true', off: 'true'}, off_for: 10ms}\n\
                 flash: {run: 'labgrid-client env >place && cp \"$IMAGE\" card'}\n";
    let rig = lab.rig("place: p0", flash);
    rig.write("new.img", [7; 4096]);
    let flash = ["flash", "./new.img", "--board", "pool", "--yes"];
    lab.ask(&["-p", "p0", "acquire"]);
    rig.run(&flash).exits(4).says("held by desk/colleague");
    assert!(!rig.path("recipes/place").exists());
    lab.ask(&["-p", "p0", "release"]);
    rig.run(&[&flash[..], &["--wait", "60s"]].concat()).exits(0);
    assert!(rig.read("recipes/place").contains("NetworkService"));
    assert_eq!(rig.read("recipes/card"), rig.read("new.img"));
    assert!(lab.is_all_free());
}

#[test]
fn a_wrong_labgrid_entry_is_refused_offline() {
    for (settings, message) in [
        ("{}", "needs `place` or `tags`"),
        ("{tags: {board: 'a b'}}", "cannot be a labgrid name or tag"),
        ("{place: p0, ssh: {host: x}}", "comes from its place"),
    ] {
        Rig::new(&format!("kind: board\nname: b\nlabgrid: {settings}\n")).run(&["check"]).exits(2).says(message);
    }
}
