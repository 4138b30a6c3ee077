//! Refuses a pipeline's gate that nothing in it could ever fail, before a night of board time is spent.

use super::{Command, Inference, Measure, PipelineRun, Task, Work};
use boardrig_board::measure;
use boardrig_core::{Error, text};
use boardrig_recipe::{FailOn, Gate};
use boardrig_results::metrics::definitions::{self, MODEL_BYTES, Role};
use std::collections::BTreeSet;

/// `run` must have all its cells, and each of them lowered without an error.
pub(super) fn check(run: &PipelineRun, tasks: &[Task]) -> Vec<Error> {
    let cells: Vec<&Task> = run.tasks.iter().map(|task| &tasks[*task]).filter(|task| task.is_cell()).collect();
    let mut known = BTreeSet::new();
    for cell in &cells {
        if let Work::Measure(measure) = &cell.work {
            known.extend(metrics(measure, tasks));
        }
    }
    let id = run.recipe.id();
    let mut errors = Vec::new();
    for (metric, gate) in &run.pipeline.gates {
        // With only unsupported cells, the run itself says that it measured nothing.
        if !known.contains(metric.as_str()) && (cells.is_empty() || !known.is_empty()) {
            let error = gate.regression.error(format!("no benchmark of {id} gives the metric {metric}"));
            errors.push(error.help(text::suggest(metric, &known)));
        }
        for (key, allowance) in &gate.cells {
            if !cells.iter().any(|cell| Gate::picks(key, &cell.recipe.name, &cell.axes)) {
                let error =
                    allowance.error(format!("the gate on {metric} names `{key}`, which matches no cell of {id}"));
                errors.push(error.help("`boardrig plan` lists the pipeline's cells"));
            }
        }
    }
    for known in &run.pipeline.known_failures {
        if !cells.iter().any(|cell| Gate::picks(&known.cells, &cell.recipe.name, &cell.axes)) {
            let error = known.cells.error(format!("the known failure `{}` matches no cell of {id}", known.cells.value));
            errors.push(error.help("`boardrig plan` lists the pipeline's cells"));
        }
    }
    errors
}

/// Refuses what has no effect in a pipeline without a baseline.
pub(super) fn check_baseline(run: &PipelineRun) -> Option<Error> {
    let pipeline = &run.pipeline;
    if pipeline.baseline.is_some() {
        return None;
    }
    let cause = "has nothing to compare with, since the pipeline names no baseline";
    let error = match pipeline.gates.values().next() {
        Some(gate) => gate.regression.error(format!("a gate {cause}")),
        None if pipeline.bisect.is_some() => run.recipe.name.error(format!("`bisect` {cause}")),
        None if pipeline.fail_on.contains(&FailOn::New) => run.recipe.name.error(format!("`fail_on: new` {cause}")),
        None => return None,
    };
    Some(error.help("add `baseline: main`, and start it with `boardrig run --accept`"))
}

/// Every metric that a cell may give.
pub(super) fn metrics(measure: &Measure, tasks: &[Task]) -> Vec<String> {
    let parser = measure.time.parser.as_deref();
    let mut names = parsed_by(&measure.time);
    names.extend(measure::added_metrics(&measure.benchmark, parser, measure.warmup).into_iter().map(str::to_owned));
    let Some(model) = &measure.model else { return names };
    names.push(MODEL_BYTES.name.to_owned());
    if let Work::Build(conversion) = &tasks[model.conversion].work {
        names.extend(parsed_by(&conversion.command));
    }
    if let Some(scored) = &model.scored {
        names.extend(definitions::names(Role::is_scored).map(str::to_owned));
        match &scored.outputs {
            _ if !scored.is_parsed => {}
            Inference::OnBoard(infer) => names.extend(parsed_by(infer)),
            Inference::Simulated(task) => {
                if let Work::Build(simulation) = &tasks[*task].work {
                    names.extend(parsed_by(&simulation.command));
                }
            }
        }
        for name in scored.own_score.iter().flat_map(|step| parsed_by(&step.command)) {
            names.push(if names.contains(&name) { definitions::own(&name) } else { name });
        }
    }
    names
}

fn parsed_by(command: &Command) -> Vec<String> {
    command.parser.iter().flat_map(|parser| parser.metrics.keys()).cloned().collect()
}
