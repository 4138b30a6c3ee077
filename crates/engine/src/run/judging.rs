//! The pipelines' baselines and gates, applied to a run: each cell as it ends, and the whole at the end.

use super::{Mode, Options, Outcome};
use crate::plan::{PipelineRun, Plan, Planner, Task, TaskIndex};
use boardrig_core::{Class, Error, Result};
use boardrig_recipe::{Kind, Pipeline, Project, Typed};
use boardrig_results::judge::{self, Candidate, Judge, Next};
use boardrig_results::{Category, Database, Finding, Measurement, Movement, Run, Status, Verdict};
use indexmap::IndexSet;
use std::collections::{BTreeMap, BTreeSet, HashMap};

pub struct Judging<'a> {
    project: &'a Project,
    plan: &'a Plan<'a>,
    options: &'a Options,
    /// For each pipeline that names a baseline, with its cells.
    judges: Vec<(Judge, BTreeSet<TaskIndex>)>,
    /// The result so far of each cell that is being measured again.
    open: HashMap<TaskIndex, Measurement>,
}

/// What is wrong with a run although no single cell is to blame, each as a sentence.
#[derive(Default)]
pub struct Shortfall {
    pub failed_gates: Vec<String>,
    pub unjudged: Vec<String>,
}

impl<'a> Judging<'a> {
    /// Fails if a baseline is missing or damaged.
    pub fn open(project: &'a Project, plan: &'a Plan<'a>, options: &'a Options) -> Result<Self> {
        let mut judges = Vec::new();
        for PipelineRun { pipeline, tasks, .. } in plan.pipelines.iter().filter(|_| options.mode == Mode::Run) {
            let cells = tasks.iter().copied().filter(|task| plan.tasks[*task].is_cell()).collect();
            judges.extend(Judge::load(&project.root, pipeline, options.accept)?.map(|judge| (judge, cells)));
        }
        if options.accept && judges.iter().all(|(_, cells): &(_, BTreeSet<_>)| cells.is_empty()) {
            return Err(Error::usage("`--accept` needs a pipeline with benchmarks and a baseline")
                .help("add `baseline: main` to the pipeline, and name the pipeline as the target"));
        }
        Ok(Judging { project, plan, options, judges, open: HashMap::new() })
    }

    /// The board that measured the cell's baseline.
    pub fn board(&self, task: TaskIndex) -> Option<String> {
        let mut judges = self.judges.iter().filter(|(_, cells)| cells.contains(&task));
        judges.find_map(|(judge, _)| judge.board(&self.plan.tasks[task].id)).map(str::to_owned)
    }

    /// Gives a finished cell its verdicts, and fails the outcome for each gate that does not hold.
    pub fn judge(&mut self, task: TaskIndex, outcome: &mut Outcome) -> Next {
        let Some(cell) = &mut outcome.measurement else { return Next::Done };
        match (self.open.remove(&task), cell.status) {
            // What was measured so far stands, unconfirmed, and `--resume` takes it up again.
            (Some(earlier), Status::Cancelled) => {
                *outcome = Outcome { status: earlier.status, seconds: earlier.seconds, ..Outcome::default() };
                (outcome.flags, outcome.measurement) = (earlier.flags.clone(), Some(earlier));
                return Next::Done;
            }
            (None, _) | (_, Status::Measured) => {}
            (Some(earlier), _) => cell.add_notes(doubts(&earlier)),
        }
        let judges = self.judges.iter().filter(|(_, cells)| cells.contains(&task));
        let mut next = Next::Done;
        let mut judged: Vec<Measurement> = Vec::new();
        for (judge, cells) in judges {
            let copy = judged.push_mut(cell.clone());
            if judge.judge(copy, cells.len()) == Next::MeasureAgain {
                next = Next::MeasureAgain;
            }
        }
        // Under several pipelines every failed gate counts, and the verdicts shown are the worst pipeline's.
        let mut of_gates: Vec<Finding> = Vec::new();
        for one in &judged {
            for finding in one.judgement.of(Category::FailedGate).chain(one.judgement.of(Category::Unjudged)) {
                if !of_gates.contains(finding) {
                    of_gates.push(finding.clone());
                }
            }
        }
        let worst = judged.into_iter().min_by_key(|one| (one.is_valid(), one.verdict().is_none(), one.verdict()));
        let Some(shown) = worst else { return Next::Done };
        *cell = shown;
        cell.judgement.clear(Category::FailedGate);
        cell.judgement.clear(Category::Unjudged);
        cell.judgement.findings.extend(of_gates.clone());
        let help = cell.metrics.values().find_map(|metric| metric.change.as_ref()?.help.clone());
        if next == Next::MeasureAgain {
            self.open.insert(task, cell.clone());
        }
        if cell.status != outcome.status {
            let failure = cell.failure.clone();
            outcome.error = failure.error.map(|why| Error { help: failure.help, ..Error::lab(why) });
            (outcome.status, outcome.flags) = (cell.status, cell.flags.clone());
            outcome.class = outcome.class.or(Some(Class::Lab));
        }
        for finding in of_gates {
            match finding.category() {
                Category::Unjudged => {
                    outcome.leave_unjudged(Error { help: help.clone(), ..Error::lab(finding.to_string()) });
                }
                _ => outcome.fail_gate(finding),
            }
        }
        next
    }

    pub fn shortfall(&self, outcomes: &[(TaskIndex, Outcome)]) -> Shortfall {
        let mut failed = IndexSet::new();
        let mut unjudged = IndexSet::new();
        let judged = self.plan.pipelines.iter().filter(|run| run.pipeline.baseline.is_some());
        for ((judge, cells), run) in self.judges.iter().zip(judged) {
            let own = outcomes.iter().filter(|(task, _)| cells.contains(task));
            let own: Vec<_> = own.filter_map(|(_, outcome)| outcome.measurement.as_ref()).collect();
            if !self.options.narrowed {
                // If another pipeline has errors, only this one's cells are known to be there.
                let own_ids = || own.iter().map(|cell| cell.id.clone()).collect();
                failed.extend(judge.vanished(&baseline_cells(self.project, judge.name()).unwrap_or_else(own_ids)));
            }
            // A cell that `--board` left out might have given a gate its metric.
            let is_there = |task: &Task| {
                let stands_in =
                    |cell: &Measurement| task.axes["board"] == "local" && cell.benchmark == task.recipe.name.value;
                own.iter().any(|cell| cell.id == task.id || stands_in(cell))
            };
            if !self.options.narrowed || cells_of(self.project, &[run.recipe.id()]).0.iter().all(is_there) {
                failed.extend(judge.idle(&own));
            }
            unjudged.extend(judge.judged_nothing(&own));
        }
        Shortfall { failed_gates: failed.into_iter().collect(), unjudged: unjudged.into_iter().collect() }
    }

    /// With `--accept`, makes this run's results the baselines, and says what became of each.
    pub fn accept(&self, db: &Database, run: &Run) -> Vec<Result<String>> {
        let mut baselines: BTreeMap<&str, BTreeSet<&str>> = BTreeMap::new();
        for (judge, cells) in self.judges.iter().filter(|(_, cells)| self.options.accept && !cells.is_empty()) {
            baselines.entry(judge.name()).or_default().extend(cells.iter().map(|task| &*self.plan.tasks[*task].id));
        }
        let accept = |(name, ids): (&str, BTreeSet<&str>)| {
            let mut cells = db.measurements(&run.id)?;
            cells.retain(|cell| ids.contains(cell.id.as_str()));
            let tonight = Candidate { run: run.id.clone(), cells, is_named: true };
            let wanted = baseline_cells(self.project, name);
            let outcome = judge::accept(&self.project.root, name, vec![tonight], wanted.as_ref());
            outcome.map(|outcome| outcome.describe(name))
        };
        baselines.into_iter().map(accept).collect()
    }

    /// Tells the pipelines' webhooks of a run that failed, and returns a warning for each that was not reached.
    pub fn announce(&self, run: &Run, outcomes: &[(TaskIndex, Outcome)]) -> Vec<String> {
        let failed = self.options.mode == Mode::Run && matches!(run.exit, Some(1..=4));
        let pipelines = self.plan.pipelines.iter().filter(|one| failed && one.pipeline.webhook.is_some());
        let tell = |one: &PipelineRun| {
            let cells: Vec<_> = outcomes.iter().filter_map(|(_, outcome)| outcome.measurement.clone()).collect();
            let error = super::webhook::call(&one.pipeline, run, &cells).err()?;
            Some(format!("nobody was told that {} failed: {}", one.recipe.id(), error.message))
        };
        pipelines.filter_map(tell).collect()
    }
}

/// What an earlier attempt had left open, for a cell whose next attempt came to nothing.
fn doubts(earlier: &Measurement) -> Vec<String> {
    let open = earlier.metrics.iter().filter(|(_, metric)| metric.verdict == Some(Verdict::Inconclusive));
    let movements = open.filter_map(|(name, _)| earlier.movement(name));
    movements.map(|one| format!("an earlier attempt gave {}", Movement { causes: Vec::new(), ..one })).collect()
}

/// The ids of the cells of all the project's pipelines that are judged by this baseline. `None` if there is no such
/// pipeline, or one has errors.
pub fn baseline_cells(project: &Project, baseline: &str) -> Option<BTreeSet<String>> {
    let names = |pipeline: &Pipeline| pipeline.baseline.as_ref().is_some_and(|name| name.value == baseline);
    let pipelines = project.of_kind(Kind::Pipeline).filter(|one| Pipeline::of(one).is_some_and(|one| names(one)));
    let ids: Vec<String> = pipelines.map(|recipe| recipe.id()).collect();
    if ids.is_empty() {
        return None;
    }
    let (cells, errors) = cells_of(project, &ids);
    errors.is_empty().then(|| cells.into_iter().map(|task| task.id).collect())
}

/// The cells that these pipelines have without `--board`, and the errors in planning them.
fn cells_of<'p>(project: &'p Project, pipelines: &[String]) -> (Vec<Task<'p>>, Vec<Error>) {
    let mut planner = Planner::new(project, &[]);
    planner.targets(pipelines);
    let mut errors = Vec::new();
    let tasks = planner.finish(&mut errors).tasks;
    (tasks.into_iter().filter(Task::is_cell).collect(), errors)
}
