//! A pipeline's `bisect`: looks for what is behind each of a run's regressions, within a budget of board time.
//!
//! What it finds, or why it found nothing, becomes a finding of the cell. It never changes the run's exit code.

use super::record::Record;
use crate::bisect::{End, Inquiry, Lab};
use crate::progress::Progress;
use boardrig_core::{Error, Result, text};
use boardrig_engine::Outcome;
use boardrig_engine::driver::bisect::Question;
use boardrig_engine::plan::{PipelineRun, Plan, TaskIndex};
use boardrig_results::{Bisection, Finding, Measurement};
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
        let mut regressed = Vec::new();
        for (_, outcome) in
            outcomes.iter_mut().filter(|(task, outcome)| run.tasks.contains(task) && outcome.class.is_some())
        {
            let cell = outcome.measurement.as_deref_mut().filter(|cell| cell.judgement.bisection().is_none());
            regressed.extend(cell.and_then(|cell| Some((worst_regression(cell, baseline)?, cell))));
        }
        // The largest changes take the fewest pairs.
        regressed.sort_by(|((_, one), _), ((_, other), _)| other.total_cmp(one));
        let mut spent = Duration::ZERO;
        for ((metric, _), cell) in regressed {
            if lab.ctx.cancel.is_cancelled() {
                return;
            }
            let left = bisect.budget.0.saturating_sub(spent);
            let bisection = match search(lab, run, cell, metric, left, &record.run.id, progress) {
                Ok((bisection, board_time)) => {
                    spent += board_time;
                    bisection
                }
                Err(error) => Bisection { open: Some(format!("it was not bisected: {error}")), ..Bisection::default() },
            };
            cell.judgement.findings.push(Finding::Bisected(Box::new(bisection)));
            record.save(cell);
        }
    }
}

/// The metric that regressed most against this baseline, and by what share.
fn worst_regression(cell: &Measurement, baseline: &str) -> Option<(String, f64)> {
    if cell.judgement.baseline.as_deref() != Some(baseline) {
        return None;
    }
    crate::bisect::regressions(cell).max_by(|a, b| a.1.total_cmp(&b.1))
}

fn search(
    lab: &Lab,
    run: &PipelineRun,
    cell: &Measurement,
    metric: String,
    budget: Duration,
    run_id: &str,
    progress: &mut Progress,
) -> Result<(Bisection, Duration)> {
    if budget.is_zero() {
        let command = format!("boardrig bisect {}", text::shell_word(cell.name()));
        return Err(Error::lab(format!("the pipeline's board time is used up, so run `{command}`")));
    }
    let baseline = run.pipeline.baseline.as_ref().map_or("", |name| name.as_str());
    let inquiry = Inquiry {
        cell: cell.id.clone(),
        good: End::of_baseline(&lab.project.root, baseline, &cell.id, cell.board.name.as_deref())?,
        bad: End::of_result(run_id, cell),
        question: Question { metric: Some(metric), pipelines: vec![run.pipeline.clone()], ..Question::default() },
        budget: Some(budget),
    };
    let bisected = lab.bisect(inquiry, run_id, progress)?;
    Ok((bisected.bisection, bisected.board_time))
}
