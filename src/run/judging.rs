//! The pipelines' baselines and gates, applied to a run: each cell as it ends, and the whole at the end.

use super::execute::Options;
use super::ranges::Ranges;
use boardrig_core::{Class, Error, Result, TaskContext};
use boardrig_engine::driver::Paired;
use boardrig_engine::plan::{PipelineRun, Plan, Planner, Task, TaskIndex, Work};
use boardrig_engine::{Extent, Mode, Outcome};
use boardrig_recipe::{FailOn, Kind, Pipeline, Project, Recipe, Typed, Until};
use boardrig_results::judge::{self, Candidate, Circumstances, Judge, Next};
use boardrig_results::{Category, Database, Finding, Measurement, Run, Status};
use indexmap::IndexSet;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub struct Judging<'a> {
    project: &'a Project,
    plan: &'a Plan<'a>,
    options: &'a Options,
    ranges: &'a Ranges<'a>,
    /// Those that name a baseline. Under `--against`, those with gates too, and then the default gate for all other cells.
    pipelines: Vec<Judged<'a>>,
}

struct Judged<'a> {
    recipe: Option<&'a Recipe>,
    judge: Arc<Judge>,
    cells: BTreeSet<TaskIndex>,
}

/// What is wrong with a run although no single cell is to blame, each as a sentence.
#[derive(Default)]
pub struct Shortfall {
    pub failed_gates: Vec<String>,
    pub unjudged: Vec<String>,
}

impl<'a> Judging<'a> {
    /// Fails if a baseline is missing or damaged.
    pub fn open(
        project: &'a Project,
        plan: &'a Plan<'a>,
        options: &'a Options,
        ranges: &'a Ranges<'a>,
    ) -> Result<Self> {
        let mut pipelines = Vec::new();
        for PipelineRun { recipe, pipeline, tasks, .. } in &plan.pipelines {
            let has_gates = pipeline.baseline.is_some() || !pipeline.gates.is_empty() || !pipeline.fail_on.is_empty();
            let judge = match &options.against {
                _ if options.settings.mode != Mode::Run => None,
                Some(other) => has_gates.then(|| Judge::without_baseline(&other.to_string(), pipeline)),
                None => Judge::load(&project.root, pipeline, options.accept)?,
            };
            if let Some(judge) = judge {
                let cells = tasks.iter().copied().filter(|task| plan.tasks[*task].is_cell()).collect();
                pipelines.push(Judged { recipe: Some(*recipe), judge: Arc::new(judge), cells });
            }
        }
        if let Some(other) = &options.against {
            let mut cells = BTreeSet::from_iter((0..plan.tasks.len()).filter(|task| plan.tasks[*task].is_cell()));
            cells.retain(|cell| pipelines.iter().all(|judged| !judged.cells.contains(cell)));
            let judge = Arc::new(Judge::without_baseline(&other.to_string(), &Pipeline::default()));
            pipelines.push(Judged { recipe: None, judge, cells });
        }
        if options.accept && pipelines.iter().all(|pipeline| pipeline.cells.is_empty()) {
            return Err(Error::usage("`--accept` needs a pipeline with benchmarks and a baseline")
                .help("add `baseline: main` to the pipeline, and name the pipeline as the target"));
        }
        Ok(Judging { project, plan, options, ranges, pipelines })
    }

    /// The board that measured the cell's baseline.
    pub fn board(&self, task: TaskIndex) -> Option<String> {
        self.pipelines_of(task).find_map(|pipeline| pipeline.judge.board(&self.plan.tasks[task].id)).map(str::to_owned)
    }

    /// How much of the cell to measure. Under `until: verdict`, all of its pipelines must be sure.
    pub fn extent(&self, task: TaskIndex) -> Extent {
        let Work::Measure(measure) = &self.plan.tasks[task].work else { return Extent::Whole };
        let judges = Vec::from_iter(self.pipelines_of(task).map(|judged| (judged.judge.clone(), judged.cells.len())));
        if judges.is_empty() || measure.benchmark.until() != Some(Until::Verdict) {
            return Extent::Whole;
        }
        let Task { id, recipe, axes, .. } = &self.plan.tasks[task];
        let (id, benchmark, axes) = (id.clone(), recipe.name.value.clone(), axes.clone());
        Extent::UntilSure(Arc::new(move |so_far| {
            let cell =
                Measurement { id: id.clone(), benchmark: benchmark.clone(), axes: axes.clone(), ..so_far.clone() };
            judges.iter().all(|(judge, cells)| judge.is_sure(&cell, *cells))
        }))
    }

    fn pipelines_of(&self, task: TaskIndex) -> impl Iterator<Item = &Judged<'a>> {
        self.pipelines.iter().filter(move |pipeline| pipeline.cells.contains(&task))
    }

    /// Gives a finished cell its verdicts, and fails the outcome for each gate that does not hold.
    pub fn judge(&self, task: TaskIndex, outcome: &mut Outcome, paired: Option<Paired>) -> Next {
        if outcome.status == Status::Unsupported {
            self.fail_on_unsupported(task, outcome);
        }
        let Some(cell) = &mut outcome.measurement else { return Next::Done };
        let mut next = Next::Done;
        let mut judged: Vec<Measurement> = Vec::new();
        for Judged { judge, cells, .. } in self.pipelines_of(task) {
            let copy = judged.push_mut(Measurement::clone(cell));
            let against = paired.as_ref().map(|paired| judge.against(paired.other));
            let judge = against.as_ref().unwrap_or(judge);
            let ranges = judge.commits(copy).map(|old| self.ranges.between(old, &copy.provenance.commits));
            let pairs = paired.as_ref().map(|paired| paired.pairs);
            let circumstances = Circumstances { cells: cells.len(), ranges: &ranges.unwrap_or_default(), pairs };
            if judge.judge(copy, circumstances) == Next::MeasureAgain {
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
        **cell = shown;
        cell.judgement.clear(Category::FailedGate);
        cell.judgement.clear(Category::Unjudged);
        cell.judgement.findings.extend(of_gates.clone());
        let help = cell.metrics.values().find_map(|metric| metric.change.as_ref()?.help.clone());
        if cell.status != outcome.status {
            let failure = cell.failure.clone();
            outcome.error = failure.error.map(|why| Error { help: failure.help, ..Error::lab(why) });
            outcome.status = cell.status;
            outcome.flags.clone_from(&cell.flags);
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

    fn fail_on_unsupported(&self, task: TaskIndex, outcome: &mut Outcome) {
        let mut pipelines = self.plan.pipelines.iter().filter(|run| run.tasks.contains(&task));
        let Some(strict) = pipelines.find(|run| run.pipeline.fail_on.contains(&FailOn::Unsupported)) else { return };
        let finding = Finding::UnsupportedIn { pipeline: strict.recipe.id() };
        if let Some(cell) = &mut outcome.measurement {
            cell.judgement.findings.push(finding.clone());
        }
        outcome.fail_gate(finding);
    }

    /// What only the whole run shows: cells that have vanished, gates that saw no metric, and baselines that judged nothing.
    pub fn shortfall(&self, outcomes: &[(TaskIndex, Outcome)]) -> Shortfall {
        let mut failed = IndexSet::new();
        let mut unjudged = IndexSet::new();
        for Judged { recipe, judge, cells } in &self.pipelines {
            let own = outcomes.iter().filter(|(task, _)| cells.contains(task));
            let own: Vec<_> = own.filter_map(|(_, outcome)| outcome.measurement.as_deref()).collect();
            if !self.options.narrowed && self.options.against.is_none() {
                // If another pipeline has errors, only this one's cells are known to be there.
                let existing = baseline_cells(self.project, judge.name());
                let existing = existing.unwrap_or_else(|| own.iter().map(|cell| cell.id.clone()).collect());
                failed.extend(judge.vanished(&existing));
            }
            // A cell that `--board` left out might have given a gate its metric.
            let is_whole =
                |recipe: &Recipe| cells_of(self.project, &[recipe.id()]).0.iter().all(|task| was_run(task, &own));
            if !self.options.narrowed || recipe.is_some_and(is_whole) {
                failed.extend(judge.idle(&own));
            }
            unjudged.extend(judge.judged_nothing(&own));
        }
        Shortfall { failed_gates: failed.into_iter().collect(), unjudged: unjudged.into_iter().collect() }
    }

    /// The ids of this run's cells, by the name of their baseline.
    pub fn baselines(&self) -> BTreeMap<&str, BTreeSet<&str>> {
        let mut baselines: BTreeMap<&str, BTreeSet<&str>> = BTreeMap::new();
        for Judged { judge, cells, .. } in &self.pipelines {
            for task in cells {
                baselines.entry(judge.name()).or_default().insert(&self.plan.tasks[*task].id);
            }
        }
        baselines
    }

    /// Makes these cells of the run the baseline, and says what became of it.
    pub fn accept(&self, name: &str, ids: &BTreeSet<&str>, db: &Database, run: &Run, ctx: &TaskContext) -> Result<()> {
        let mut cells = db.measurements(&run.id)?;
        cells.retain(|cell| ids.contains(cell.id.as_str()));
        let tonight = Candidate { run: run.id.clone(), cells, is_named: true };
        let wanted = baseline_cells(self.project, name);
        for line in judge::accept(&self.project.root, name, vec![tonight], wanted.as_ref())?.describe(name).lines() {
            ctx.info(line);
        }
        Ok(())
    }
}

/// Whether the cell is among these. Under `--board`, any board stands in for `local`.
fn was_run(task: &Task, cells: &[&Measurement]) -> bool {
    let is_local = task.axes["board"] == "local";
    cells.iter().any(|cell| cell.id == task.id || (is_local && cell.benchmark == task.recipe.name.value))
}

/// The ids of the cells of all the project's pipelines that are judged by this baseline. `None` if there is no such
/// pipeline, or one has errors.
pub fn baseline_cells(project: &Project, baseline: &str) -> Option<BTreeSet<String>> {
    let pipelines = project.of_kind(Kind::Pipeline).filter(|recipe| {
        Pipeline::of(recipe).and_then(|pipeline| pipeline.baseline.as_ref()).is_some_and(|name| name.value == baseline)
    });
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
