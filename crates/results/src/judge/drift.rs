//! What a baseline says of the drift from night to night, once its outliers are set aside.

use super::noise::{self, Drift, TypicalDrift};
use crate::metrics::{stats, units};
use crate::{Baseline, Figure, Flag, Measurement, Metric};
use boardrig_recipe::Better;
use std::collections::HashMap;

/// The standard deviation between nights of anything that is measured, until a baseline's runs show otherwise.
const ASSUMED_DRIFT: f64 = 0.03;
/// Drift does not put this factor between every earlier run and every later one.
const SPEED_UP: f64 = 1.15;

/// Scores, counts, sizes and a compiler's estimates are the same every night, so no drift excuses a change in them.
pub fn assumed(figure: &Figure) -> f64 {
    let values = figure.values();
    let drifts = match figure.unit.as_deref().and_then(units::quantity) {
        Some("size" | "share") => false,
        Some(_) => figure.scored_on.is_none() || figure.origin != Some(Flag::Estimated),
        None => {
            let varies = figure.runs.values().any(|run| run.iter().any(|value| *value != run[0]));
            varies && values.iter().any(|value| value.abs() > 1.0)
        }
    };
    if drifts { ASSUMED_DRIFT } else { 0.0 }
}

/// Whether a metric of a cell is the same whenever it is measured.
pub fn is_exact(cell: &Measurement, metric: &Metric) -> bool {
    metric.invocations.is_empty() && assumed(&Figure::of("", cell, metric)) == 0.0
}

/// The ids of the runs that lie far from the figure's others, or that came before a speed-up.
pub fn outliers(figure: &Figure) -> Vec<String> {
    let ids: Vec<&String> = figure.runs.keys().collect();
    let start = last_speed_up(figure);
    let far = noise::outliers(&figure.observations()[start..], assumed(figure));
    (0..start).chain(far.into_iter().map(|at| start + at)).map(|at| ids[at].clone()).collect()
}

/// The first of two or more runs at the end that are all clearly better than every run before; or 0.
fn last_speed_up(figure: &Figure) -> usize {
    let levels: Vec<f64> = figure.runs.values().map(|run| stats::trimmed_mean(run)).collect();
    let Some(better) = figure.better else { return 0 };
    if assumed(figure) == 0.0 || levels.iter().any(|level| *level <= 0.0) {
        return 0;
    }
    let costs: Vec<f64> = levels.into_iter().map(|level| cost(better, level)).collect();
    let last_step = (1..costs.len().saturating_sub(1))
        .rfind(|&at| costs[..at].iter().all(|old| costs[at..].iter().all(|new| *old > SPEED_UP * new)));
    last_step.unwrap_or(0)
}

/// A time as it is, and a rate as the time of one piece of work, so that less is better.
pub fn cost(better: Better, value: f64) -> f64 {
    if better == Better::Lower { value } else { value.recip() }
}

/// The figure with only the runs that count.
pub fn without_outliers(figure: &Figure) -> Figure {
    let mut steady = figure.clone();
    for run in outliers(figure) {
        steady.runs.remove(&run);
        steady.tails.remove(&run);
    }
    steady
}

/// The drift that each board shows in each metric, over all its cells.
pub struct BoardDrift(HashMap<(String, String), TypicalDrift>);

impl BoardDrift {
    /// Estimates it from the cells that have several runs.
    pub fn of(baseline: &Baseline) -> BoardDrift {
        let mut cells: HashMap<(String, String), Vec<Vec<Vec<f64>>>> = HashMap::new();
        for (board, accepted) in baseline.cells.values().flatten() {
            for (metric, figure) in &accepted.metrics {
                cells.entry((board.clone(), metric.clone())).or_default().push(without_outliers(figure).observations());
            }
        }
        BoardDrift(cells.into_iter().filter_map(|(key, cells)| Some((key, TypicalDrift::of(&cells)?))).collect())
    }

    /// What is known of the drift of this figure on this board.
    pub fn get(&self, board: &str, metric: &str, figure: &Figure) -> Drift {
        Drift { assumed: assumed(figure), typical: self.0.get(&(board.to_owned(), metric.to_owned())).copied() }
    }
}
