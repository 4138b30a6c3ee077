//! Which of a cell's scores stand for it, in the terminal and in every report.
//!
//! A score against labels says how good the model is, and compares across models. A score against the float model says
//! what the conversion cost. Each of those is blind to some kind of damage, so the one shown is the worst.

use boardrig_recipe::Better;
use boardrig_results::metrics::definitions::{self, FPS, Role};
use boardrig_results::wording::Notation;
use boardrig_results::{Finding, Measurement, Metric};

/// Outputs that fall short of the float model's by less than this differ only by rounding.
const ROUNDING: f64 = 1e-4;

/// The name of the score against labels that stands for these cells, if any of them has one.
pub fn against_labels(cells: &[&Measurement]) -> Option<&'static str> {
    let main = definitions::names(|role| role == Role::MainScore);
    let mut names = main.chain(definitions::names(|role| role == Role::ExtraScore));
    names.find(|name| cells.iter().any(|cell| cell.metrics.contains_key(*name)))
}

/// The cell's worst score against the float model. One that failed its gate is worse than any that did not.
pub fn worst(cell: &Measurement) -> Option<&'static str> {
    let names = definitions::names(is_against_float).filter(|name| cell.metrics.contains_key(*name));
    names.reduce(|worst, name| if is_worse(cell, name, worst) { name } else { worst })
}

/// As few scores against the float model as show every cell at its worst, the very worst first.
pub fn worst_of_each(cells: &[&Measurement]) -> Vec<&'static str> {
    let mut each: Vec<_> = cells.iter().filter_map(|cell| Some((*cell, worst(cell)?))).collect();
    each.sort_by(|a, b| badness(b.0, b.1).total_cmp(&badness(a.0, a.1)));
    let mut names: Vec<&str> = Vec::new();
    for (cell, name) in each {
        if !names.iter().any(|shown| cell.metrics.contains_key(*shown) && !is_worse(cell, name, shown)) {
            names.push(name);
        }
    }
    names
}

/// The metrics of these cells that decide between them beside speed and accuracy, such as their memory.
pub fn details(cells: &[&Measurement]) -> Vec<&'static str> {
    let names = definitions::names(|role| matches!(role, Role::Rate | Role::Language | Role::Footprint));
    names.filter(|name| *name != FPS.name && cells.iter().any(|cell| cell.metrics.contains_key(*name))).collect()
}

/// A value of an error that is only rounding, as a bound. `None` for any other value or metric.
pub fn rounding_error(metric: &Metric, value: f64) -> Option<String> {
    let is_error = metric.role.is_scored() && is_lower_better(metric);
    let bound =
        if metric.notation() == Notation::Share { format!("{}%", ROUNDING * 100.0) } else { ROUNDING.to_string() };
    (is_error && value > 0.0 && value < ROUNDING).then(|| format!("<{bound}"))
}

/// Whether this score measures an error or a loss, and not a likeness or a share that is right.
pub(crate) fn is_lower_better(score: &Metric) -> bool {
    score.better == Some(Better::Lower) || matches!(score.role, Role::Loss | Role::Deviation)
}

/// The score as a number that is higher where the score is better, and the same for all that are as good as float.
pub(crate) fn quality(score: &Metric) -> f64 {
    if score.role.is_accuracy() { score.value } else { -shortfall(score).max(ROUNDING) }
}

/// Whether all that this score says is that the outputs are the float model's.
pub(crate) fn is_exact(score: &Metric) -> bool {
    !score.role.is_accuracy() && shortfall(score) <= ROUNDING
}

fn is_against_float(role: Role) -> bool {
    role.is_scored() && !matches!(role, Role::MainScore | Role::ExtraScore | Role::FloatScore)
}

/// How far a score is from perfect.
fn shortfall(score: &Metric) -> f64 {
    if is_lower_better(score) { score.value } else { 1.0 - score.value }
}

fn has_failed(cell: &Measurement, name: &str) -> bool {
    cell.judgement.findings.iter().any(|finding| matches!(finding, Finding::Unmet(unmet) if unmet.metric == name))
}

/// From 0 to 1 for a score that met its gate, and from 1 to 2 for one that did not.
fn badness(cell: &Measurement, name: &str) -> f64 {
    let shortfall = shortfall(&cell.metrics[name]).max(0.0);
    f64::from(has_failed(cell, name)) + shortfall / (1.0 + shortfall)
}

fn is_worse(cell: &Measurement, name: &str, other: &str) -> bool {
    badness(cell, name) > badness(cell, other)
}
