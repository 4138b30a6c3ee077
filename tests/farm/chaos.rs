//! A night in a bad lab. The seed decides which board suffers what and when, and when boardrig itself is killed.

use crate::lab::{Board, project};
use crate::servers::BOTH;
use crate::support::wait_until;
use crate::*;
use std::collections::{BTreeMap, BTreeSet};

const CELLS: usize = 48;
const INVOCATIONS: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    Killed,
    Frozen,
    CutOff,
    Dropped,
    Rebooted,
    DiskFull,
}

/// Every invocation prints a sample that no other does, and logs it with its cell, board, boot and setting. While its
/// board is `doomed` it stays running, so that each fault hits one.
const RUN: &str = r#"run: |
  name=$(cat /mnt/name)
  sample=$(od -An -N4 -tu4 /dev/urandom | tr -d ' ')1
  echo $sample {{ matrix.n }} $name $(cat /proc/sys/kernel/random/boot_id /mnt/governor) >>@TMP@/invocations
  sleep 600 &
  if [ -e @TMP@/doomed-$name ]; then touch @TMP@/caught-$name; while [ -e @TMP@/doomed-$name ]; do sleep 0.1; done; fi
  sleep 0.4
  head -c 200000 /dev/zero >$sample
  echo took $sample ms"#;

fn measured(rig: &Rig) -> BTreeMap<String, Value> {
    let cells = stored_cells(rig).into_iter().filter(|cell| cell["status"] == "measured");
    cells.map(|cell| (cell["axes"]["n"].as_str().unwrap().to_owned(), cell)).collect()
}

#[track_caller]
fn wait_during(run: &mut support::Running, what: &str, happened: impl Fn() -> bool) {
    wait_until(what, || {
        assert!(run.child.try_wait().unwrap().is_none(), "the run ended before {what}: {}", run.stderr());
        happened()
    });
}

fn night(seed: u64) {
    use Fault::*;
    let mut random = fastrand::Rng::with_seed(seed);
    let mut faults =
        [Some(Killed), Some(Frozen), Some(CutOff), Some(Dropped), Some(Rebooted), Some(DiskFull), None, None];
    random.shuffle(&mut faults);
    let board = |(at, fault): (usize, &Option<Fault>)| {
        let make = if *fault == Some(DiskFull) { Board::with_small_disk } else { Board::new };
        make(&format!("b{at}"), BOTH[random.usize(..2)])
    };
    let boards: Vec<Board> = faults.iter().enumerate().map(board).collect();
    let recipes: Vec<String> = boards.iter().map(|board| board.recipe(&board.power())).collect();
    let numbers: Vec<usize> = (1..=CELLS).collect();
    let rig = project(&recipes, &format!("matrix: {{n: {numbers:?}}}\n{RUN}\n{TOOK}\ninvocations: {INVOCATIONS}"));
    let invoked = || get(&rig, "invocations").lines().count();

    // A fault by board, or else boardrig's death; each after so many invocations.
    let mut events: Vec<(usize, Option<usize>)> =
        (0..8).filter(|at| faults[*at].is_some()).map(|at| (random.usize(1..60), Some(at))).collect();
    events.push((random.usize(30..70), None));
    events.sort();
    println!("seed {seed}: {faults:?}, {events:?}");
    let mut run = rig.start(&["run", "--json"]);
    // A result from a board that has failed since cannot be checked against it, and may be measured again.
    let is_sound = |cell: &Value| (0..8).any(|at| faults[at].is_none() && cell["board"] == format!("b{at}"));
    let mut at_death = None;
    for (after, target) in events {
        wait_during(&mut run, "the next fault is due", || invoked() >= after);
        let Some(at) = target else {
            wait_during(&mut run, "a sound board has finished a cell", || measured(&rig).values().any(is_sound));
            run.signal("KILL");
            run.wait();
            at_death = Some((measured(&rig), invoked()));
            run = rig.start(&["run", "--resume", "--json"]);
            continue;
        };
        let (board, doomed) = (&boards[at], format!("doomed-b{at}"));
        put(&rig, &doomed, "");
        wait_during(&mut run, "the board is at work", || rig.outside(&format!("caught-b{at}")).exists());
        match faults[at].unwrap() {
            Killed => board.server().stop(),
            Frozen => board.server().freeze(),
            CutOff => board.cable.freeze(),
            Dropped => board.cable.cut(),
            Rebooted => board.reboot(),
            DiskFull => board.fill_disk(),
        }
        fs::remove_file(rig.outside(&doomed)).unwrap();
    }
    let run = run.wait().exits(0);
    println!("{}", run.stderr);

    let log = get(&rig, "invocations");
    let log: Vec<Vec<&str>> = log.lines().map(|line| line.split(' ').collect()).collect();
    let (results, (finished, invoked_by_then)) = (measured(&rig), at_death.unwrap());
    assert_eq!((run.tasks().len(), stored_cells(&rig).len(), results.len()), (CELLS, CELLS, CELLS));
    assert_eq!(rig.run(&["results", "export", "--format", "json"]).json()["runs"].as_array().unwrap().len(), 1);
    assert!(finished.len() < CELLS && log.len() > CELLS * INVOCATIONS);
    for (n, cell) in finished.iter().filter(|(_, cell)| is_sound(cell)) {
        assert_eq!(
            (&results[n]["metrics"], &results[n]["started"]),
            (&cell["metrics"], &cell["started"]),
            "cell {n} was lost"
        );
        assert!(log[invoked_by_then..].iter().all(|line| line[1] != n), "cell {n} was measured again");
    }
    let mut counted = BTreeSet::new();
    for (n, cell) in &results {
        let invocations = cell["metrics"]["latency_ms"]["invocations"].as_array().unwrap();
        assert_eq!(invocations.len(), INVOCATIONS);
        for sample in invocations.iter().map(|one| one["samples"][0].as_f64().unwrap().to_string()) {
            let line = log.iter().find(|line| line[0] == sample).unwrap();
            assert_eq!(
                line[1..],
                [n, cell["board"].as_str().unwrap(), cell["facts"]["boot_id"].as_str().unwrap(), "performance"]
            );
            assert!(counted.insert(sample));
        }
    }
    boards.iter().for_each(Board::assert_clean);
}

#[test]
fn a_night_of_faults_loses_no_result_counts_none_twice_and_leaves_the_boards_clean() {
    night(std::env::var("SEED").map_or(1, |seed| seed.parse().unwrap()));
}

#[test]
#[ignore = "slow"]
fn more_nights_of_faults() {
    (2..6).for_each(night);
}
