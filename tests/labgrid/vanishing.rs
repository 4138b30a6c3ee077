//! A place whose board dies in the middle of an invocation.

use crate::lab::Lab;
use crate::support::wait_until;

#[test]
fn a_board_that_dies_after_printing_a_figure_is_a_lab_error_and_its_place_is_given_back() {
    let mut lab = Lab::new(1);
    let more = "boot_timeout: 1ms\npower: {command: {on: 'true', off: 'true'}, off_for: 10ms}\n---\n\
                kind: benchmark\nname: work\nboards: [pool]\ninvocations: 1\nrun: echo took 5 ms; seq 999; sleep 600\n\
                parse: {metrics: {latency_ms: {regex: 'took ([0-9.]+) ms'}}}\n";
    let rig = lab.rig("place: p0", more);
    let running = rig.start(&["run", "work", "--json"]);
    wait_until("the figure has arrived", || rig.run(&["logs", "work[board=pool]"]).stdout.contains("took 5 ms"));
    lab.boards[0].stop();
    let cell = running.wait().exits(4).says("was lost").task("benchmark/work[board=pool]");
    assert_eq!(cell["status"], "lab-error");
    assert!(cell["metrics"]["latency_ms"].is_null(), "{cell}");
    assert!(lab.is_all_free());
}
