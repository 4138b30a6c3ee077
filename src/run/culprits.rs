//! A pipeline's `bisect`: looks for what is behind each of a run's regressions, within a budget of board time.
//!
//! What it finds, or why it found nothing, becomes a finding of the cell. It never changes the run's exit code.

use super::record::Record;
use crate::bisect::{End, Inquiry, Lab, regressions, share};
use crate::progress::Progress;
use boardrig_core::{Error, Result, text};
use boardrig_engine::Outcome;
use boardrig_engine::driver::bisect::Question;
use boardrig_engine::plan::{PipelineRun, Plan, TaskIndex};
use boardrig_results::metrics::units;
use boardrig_results::{Bisection, Finding, Measurement, Movement};
use std::time::Duration;

pub fn find(
    lab: &Lab,
    plan: &Plan,
    outcomes: &mut [(TaskIndex, Outcome)],
    record: &mut Record,
    progress: &mut Progress,
) {
    for run in &plan.pipelines {
        let Some((bisect, baseline)) = run.pipeline.bisect.as_ref().zip(run.pipeline.baseline.as_ref()) else {
            continue;
        };
        let mut cases = Vec::new();
        for (position, (task, outcome)) in outcomes.iter().enumerate() {
            let Some(cell) = outcome.measurement.as_deref() else { continue };
            let is_judged_here = run.tasks.contains(task) && cell.judgement.baseline.as_ref() == Some(&baseline.value);
            if outcome.class.is_some() && is_judged_here && cell.judgement.bisections().next().is_none() {
                cases.extend(separate_regressions(cell).into_iter().map(|movement| (position, movement)));
            }
        }
        // The largest changes take the fewest pairs.
        cases.sort_by(|(_, one), (_, other)| share(other).total_cmp(&share(one)));
        let mut left = bisect.budget.0;
        for (position, movement) in cases {
            let Some(cell) = outcomes[position].1.measurement.as_deref_mut() else { continue };
            if lab.ctx.cancel.is_cancelled() {
                return;
            }
            let searched = inquiry(lab, run, cell, &movement.metric, left, &record.run.id)
                .and_then(|inquiry| lab.bisect(inquiry, &record.run.id, progress));
            let bisection = match searched {
                Ok(bisected) => {
                    left = left.saturating_sub(bisected.board_time);
                    bisected.bisection
                }
                Err(error) => Bisection {
                    open: Some(format!("{} was not bisected: {error}", movement.metric)),
                    ..Bisection::default()
                },
            };
            cell.judgement.findings.push(Finding::Bisected(Box::new(bisection)));
            record.save(cell);
        }
    }
}

/// A cell's times and rates move together, so the worst stands for them all. A score or a size may have another cause.
fn separate_regressions(cell: &Measurement) -> Vec<Movement> {
    let is_speed = |movement: &Movement| {
        cell.metrics.get(&movement.metric).is_some_and(|metric| units::is_speed(metric.unit.as_deref()))
    };
    let (speeds, others): (Vec<_>, Vec<_>) = regressions(cell).into_iter().partition(is_speed);
    speeds.into_iter().take(1).chain(others).collect()
}

fn inquiry(
    lab: &Lab,
    run: &PipelineRun,
    cell: &Measurement,
    metric: &str,
    budget: Duration,
    run_id: &str,
) -> Result<Inquiry> {
    if budget.is_zero() {
        let command = format!("boardrig bisect {}", text::shell_word(cell.name()));
        return Err(Error::lab(format!("the pipeline's board time is used up, so run `{command}`")));
    }
    let baseline = run.pipeline.baseline.as_ref().map_or("", |name| name.as_str());
    Ok(Inquiry {
        cell: cell.id.clone(),
        good: End::of_baseline(&lab.project.root, baseline, &cell.id, cell.board.name.as_deref())?,
        bad: End::of_result(run_id, cell),
        question: Question {
            metric: Some(metric.to_owned()),
            pipelines: vec![run.pipeline.clone()],
            ..Question::default()
        },
        budget: Some(budget),
    })
}
