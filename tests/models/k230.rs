//! The K230's backend, `nncase`.

use crate::{Find, board, ends, project};

/// The catalog's type on this machine, without its hardware.
fn k230(changes: &str) -> String {
    let bare = "arch: null, devices: null, settings: null, sensors: null";
    format!("{{kind: board-type, name: k230, extends: k230, {bare}, {changes}}}\n---\n") + &board("k230-01", "k230")
}

#[test]
#[ignore = "slow"]
fn a_k230_with_another_version_of_nncase_is_refused() {
    let rig = project(
        &(k230("probes: {runtime: echo 2.9.0}")
            + "kind: backend
name: nncase
extends: nncase
toolchain: host
convert: {run: 'touch {{ out }}/model.kmodel {{ out }}/outputs'}
---
{kind: benchmark, name: old-runtime, models: [hues], boards: [k230]}"),
    );
    ends(&rig.json(&["run", "old-runtime"], 4).find("benchmark/old-runtime"), "lab-error", "runtime 2.9.0");
}
