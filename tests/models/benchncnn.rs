//! The backend `benchncnn`, whose program turns 16-bit arithmetic on.

use crate::stand_ins::without_hardware;
use crate::{Find, project, value};

#[test]
#[ignore = "slow"]
fn every_layer_that_benchncnn_gets_is_kept_out_of_16_bits() {
    let board = without_hardware("imx6ul", "backends: [benchncnn], probes: null");
    let rig = project(&format!(
        "{board}{{kind: backend, name: benchncnn, extends: benchncnn, params: {{program: [sh, '@TMP@/benchncnn']}}}}
---
{{kind: benchmark, name: b, models: [hues], boards: [imx6ul], invocations: 1}}"
    ));
    let program = "cp \"${6#param=}\" \"${0%/*}/seen\"; echo 'model.param  min = 7.00  max = 8.00  avg = 7.50' >&2";
    rig.write("../benchncnn", program);
    assert_eq!(value(&rig.json(&["run", "b"], 0).find("benchmark/b"), "latency_ms"), 7.5);
    let seen = rig.read("../seen");
    let masked: Vec<bool> = seen.lines().map(|line| line.ends_with(" 31=7")).collect();
    assert!(masked.len() > 3 && masked[..2] == [false, false] && !masked[2..].contains(&false), "{seen}");
}
