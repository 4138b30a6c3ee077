//! Two cells of one run, compared in pairs: round by round where they took turns on a board, and sample by sample where
//! they were scored on the same data. What both share, such as the board's speed of the moment, then cancels.

use crate::metrics::{accuracy, stats};
use crate::{Measurement, Metric};

/// Fewer rounds say too little about the noise of their ratios.
const MIN_ROUNDS: usize = 3;

/// How a second figure stands to a first.
#[derive(Clone, Copy, Debug)]
pub struct Paired {
    /// The second over the first, in a typical round or over all samples.
    pub ratio: f64,
    /// The number of rounds or samples.
    pub pairs: usize,
    /// The chance of so large a difference, in either direction, between two that are alike.
    pub chance: f64,
}

/// `None` unless the two cells give this metric in pairs. Timings must come from the same run.
pub fn compare(first: &Measurement, second: &Measurement, name: &str) -> Option<Paired> {
    let a = first.metrics.get(name)?;
    let b = second.metrics.get(name)?;
    if a.invocations.is_empty() {
        return by_sample(a, b);
    }
    let is_same_board = first.board.name == second.board.name;
    if !is_same_board || first.benchmark != second.benchmark || first.id == second.id || a.unit != b.unit {
        return None;
    }
    let offset = second.started.duration_since(first.started).as_secs_f64();
    by_round(&turns(a, 0.0), &turns(b, offset))
}

/// McNemar's exact test, on the samples that only one of the two got right.
fn by_sample(first: &Metric, second: &Metric) -> Option<Paired> {
    if first.scope != second.scope || first.n != second.n {
        return None;
    }
    let (lost, won) = accuracy::disagreements(first.hits.as_ref()?, second.hits.as_ref()?)?;
    Some(Paired { ratio: second.value / first.value, pairs: first.n, chance: stats::sign_test(lost, won) })
}

struct Turn {
    start: f64,
    value: f64,
}

fn turns(metric: &Metric, offset: f64) -> Vec<Turn> {
    let turns = metric.invocations.iter().map(|one| Some((one.start, stats::median(&one.samples)?)));
    turns.flatten().map(|(start, value)| Turn { start: start + offset, value }).collect()
}

fn rounds_before(own: &[Turn], other: &Turn) -> usize {
    own.partition_point(|turn| turn.start < other.start).saturating_sub(1)
}

fn by_round(first: &[Turn], second: &[Turn]) -> Option<Paired> {
    // A cell may join late. Its first turn then goes with the other's latest.
    let first_skips = rounds_before(first, second.first()?);
    let second_skips = rounds_before(second, first.first()?);
    let rounds: Vec<(&Turn, &Turn)> = first[first_skips..].iter().zip(&second[second_skips..]).collect();
    // Each has its turn before the other has had two more.
    let took_turns =
        rounds.windows(3).all(|near| near[0].0.start < near[2].1.start && near[0].1.start < near[2].0.start);
    if rounds.len() < MIN_ROUNDS || !took_turns || rounds.iter().any(|(a, b)| a.value <= 0.0 || b.value <= 0.0) {
        return None;
    }
    let ratios: Vec<f64> = rounds.iter().map(|(a, b)| (b.value / a.value).ln()).collect();
    let ratio = stats::trimmed_mean(&ratios).exp();
    Some(Paired { ratio, pairs: ratios.len(), chance: stats::chance_of_zero(&ratios) })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn timed(turns: &[(f64, f64)]) -> Vec<Turn> {
        turns.iter().map(|&(start, value)| Turn { start, value }).collect()
    }

    #[test]
    fn a_cell_that_joins_late_is_paired_with_the_rounds_that_it_had() {
        let early = timed(&[(0.0, 99.0), (1.0, 10.0), (3.0, 30.0), (6.0, 20.0), (7.0, 50.0)]);
        let late = timed(&[(2.0, 20.0), (4.0, 60.0), (5.0, 40.0), (8.0, 100.0), (9.0, 1.0)]);
        let paired = by_round(&early, &late).unwrap();
        assert!(paired.pairs == 4 && (paired.ratio - 2.0).abs() < 1e-9 && paired.chance < 1e-6, "{paired:?}");
        assert!((by_round(&late, &early).unwrap().ratio - 0.5).abs() < 1e-9);
    }

    #[test]
    fn cells_that_ran_one_after_the_other_have_no_rounds() {
        let run_from = |start: u32| timed(&Vec::from_iter((start..start + 6).map(|at| (f64::from(at), 10.0))));
        assert!(by_round(&run_from(0), &run_from(6)).is_none());
    }
}
