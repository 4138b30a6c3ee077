//! One recipe that stands for several images.

use crate::layouts::{places, run_card};
use crate::support::Rig;
use crate::*;

const GOLDEN: &str = r#"
kind: step
name: motd
matrix: {variant: [lite, full]}
run: echo {{ matrix.variant }} > {{ out }}/motd
---
kind: image
name: golden
matrix: {board: [a], variant: [lite, full]}
table: "{{ 'gpt' if matrix.variant == 'full' else 'mbr' }}"
hostname: "{{ matrix.board }}-{{ matrix.variant }}"
partitions:
  - name: root
    filesystem: ext4
    size: "{{ 3 if matrix.variant == 'full' else 2 }}MiB"
    files: [{from: "motd:motd", to: /etc/motd}, {from: "./files/{{ matrix.board }}.txt", to: /board}]
"#;

fn golden(more: &str) -> Rig {
    let rig = Rig::new(&format!("{GOLDEN}{more}"));
    rig.write("recipes/files/a.txt", "A");
    rig.write("recipes/files/b.txt", "B");
    rig
}

#[test]
fn each_cell_is_an_image_of_its_own_that_other_cells_leave_alone() {
    let rig = golden("");
    rig.json(&["run", "golden"], 0);
    for (variant, label, place) in [("lite", "dos", "1:1024+2048"), ("full", "gpt", "1:1024+3072")] {
        let image = format!("out/golden/board=a,variant={variant}/golden.img");
        assert_eq!(check_card(&rig, &image)["label"], label);
        assert_eq!(places(&rig, &image), place);
        let files = ["/etc/hostname", "/etc/motd", "/board"].map(|path| debugfs(&rig, "p1", &format!("cat {path}")));
        assert_eq!(files, [&format!("a-{variant}"), variant, "A"]);
    }
    rig.recipes(&GOLDEN.replace("board: [a]", "board: [b, a]"));
    let outcome = rig.json(&["run", "golden[variant=lite]"], 0);
    assert_eq!(outcome.status("image/golden[board=a,variant=lite]"), "cached");
    assert_eq!(outcome.status("image/golden[board=b,variant=lite]"), "built");

    let cell = "golden[board=b,variant=lite]";
    rig.run(&["verify", cell]).exits(0);
    rig.run(&["show", cell]).exits(0).says("hostname: b-lite");
    used_card(&rig, "card", 3 << 20);
    rig.run(&["flash", "golden", "--to", "card", "--yes"]).exits(2).says(cell);
    rig.run(&["flash", cell, "--to", "card", "--yes"]).exits(0);
    check_card(&rig, "card");
    assert_eq!(debugfs(&rig, "p1", "cat /board"), "B");
}

#[test]
fn a_mistake_in_any_cell_is_found_before_a_build() {
    let rig = golden("");
    rig.recipes(&GOLDEN.replace("{{ 3 if", "{{ 0 if"));
    rig.run(&["check"]).exits(2).says("golden[board=a,variant=full]").says("cannot have 0 bytes");
    rig.recipes(&GOLDEN.replace("matrix.board }}-", "matrix.bord }}-"));
    rig.run(&["check"]).exits(2).says("did you mean `board`");
}

#[test]
fn a_benchmark_picks_the_cell_that_has_its_own_values() {
    let lab = |benchmark: &str| {
        let board = "{kind: board, name: a, ssh: {host: a.invalid}}";
        golden(&format!("---\n{board}\n---\n{{kind: benchmark, name: job, boards: [a], run: 'true', {benchmark}}}"))
    };
    for benchmark in ["image: 'golden[variant=full]'", "image: golden, matrix: {variant: [full]}"] {
        let planned = lab(benchmark).run(&["show", "job"]).exits(0).says("image/golden[board=a,variant=full]");
        assert!(!planned.stdout.contains("lite"));
    }
    lab("image: golden").run(&["check"]).exits(2).says("a board runs one");
    lab("image: 'golden[variant=ful]'").run(&["check"]).exits(2).says("did you mean `full`");
}

#[test]
fn without_a_matrix_braces_are_text() {
    let rig = Rig::new("");
    run_card(&rig, "partitions: [{name: a, filesystem: ext4, files: [{text: '{{ matrix.x }}', to: /t}]}]").exits(0);
    check_card(&rig, "out/card/card.img");
    assert_eq!(debugfs(&rig, "p1", "cat /t"), "{{ matrix.x }}");
}

#[test]
fn a_value_stays_one_word_in_a_command() {
    let rig = Rig::new(
        r#"{kind: image, name: card, matrix: {word: ["it's $HOME; x"]},
        partitions: [{name: a, filesystem: ext4, files: [{run: "printf '%s|' {{ matrix.word }}"}]}]}"#,
    );
    let shown = rig.json(&["show", "card"], 0).json();
    let script = shown["tasks"][0]["image"]["partitions"][0]["files"][0]["run"].as_str().unwrap();
    assert_eq!(rig.sh(script), "it's $HOME; x|");
}
