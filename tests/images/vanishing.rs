//! An emulated board that dies in the middle of an invocation.

use crate::support::Rig;

#[test]
#[ignore = "slow"]
fn an_emulated_board_that_dies_after_printing_a_figure_is_a_lab_error() {
    // A restart ends QEMU. The board is booted again for the next attempt, and dies again.
    let rig = Rig::new(
        "kind: benchmark\nname: work\nboards: [qemu-imx6ul]\ninvocations: 1\n\
         run: echo took 5 ms; sleep 1; reboot -f; sleep 600\nparse: {metrics: {latency_ms: {regex: 'took ([0-9.]+) ms'}}}\n",
    );
    let cell =
        rig.json(&["run", "work"], 4).says("board qemu-imx6ul was lost").task("benchmark/work[board=qemu-imx6ul]");
    assert_eq!(cell["status"], "lab-error");
    assert!(cell["metrics"]["latency_ms"].is_null(), "{cell}");
    rig.run(&["logs", "work[board=qemu-imx6ul]"]).says("took 5 ms");
}
