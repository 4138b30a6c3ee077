//! A C program that is really compiled at each commit, and really timed over SSH.

use crate::servers::Server;
use crate::*;

/// It times itself by its CPU time, which other tests on this machine disturb least.
const PROGRAM: &str = r#"#include <stdio.h>
#include <time.h>
#define ROUNDS 4
int main(void) {
    volatile unsigned sum = 0;
    clock_t start = clock();
    for (unsigned i = 0; i < ROUNDS * 2000000u; i++) sum = sum * 31 + i;
    printf("took %.3f ms\n", (clock() - start) * 1000.0 / CLOCKS_PER_SEC);
    return 0;
}
"#;

const BENCHMARK: &str = "
{kind: source, name: app, git: 'file://@TMP@/app', revision: main, follow: true}
---
{kind: step, name: program, inputs: {app: app}, run: 'gcc -O1 -o {{ out }}/spin {{ inputs.app }}/main.c'}
---
kind: benchmark
name: spin
boards: [sbc]
inputs: {program: 'program:spin'}
run: '{{ inputs.program }}'
parse: {metrics: {latency_ms: {regex: 'took ([0-9.]+) ms'}}}
";

#[test]
fn the_slow_commit_is_found_past_a_broken_one() {
    let server = Server::dropbear();
    let rig = Rig::new(&format!("{}\n---{BENCHMARK}", server.board("sbc")));
    let app = Repository::new(&rig.outside("app"));
    std::fs::write(app.0.join("main.c"), PROGRAM).unwrap();
    let comment = || app.commit("Comment", "echo '// more' >> main.c");
    let good = comment();
    for _ in 0..7 {
        comment();
    }
    // In the very middle, where the search looks first.
    let broken = app.commit("Forget a brace", "echo '{' >> main.c");
    app.commit("Mend it", "sed -i '$d' main.c");
    comment();
    let parent = comment();
    let slow = app.commit("Do it four times over", "sed -i 's/ROUNDS 4/ROUNDS 16/' main.c");
    for _ in 0..4 {
        comment();
    }

    let good = format!("app={good}");
    let found = rig.json(&["bisect", "spin", "--good", &good, "--bad", "app=main", "--change", "100%"], 0);
    let found = found.says(&format!("skipped {broken:.12}")).json();
    assert_eq!([&found["culprit"]["from"], &found["culprit"]["to"], &found["board"]], [&parent, &slow, "sbc"]);
    rig.json(&["run", "spin", "--against", &good], 3);
}
