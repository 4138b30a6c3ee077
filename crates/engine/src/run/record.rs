//! The run's record: each cell stored as it ends, and at the end the exit code and the reports.

use super::judging::Judging;
use super::{Mode, Options, Outcome, Summary, coverage, resume};
use crate::plan::{Plan, TaskIndex};
use boardrig_core::{Class, Error, Result, TaskContext, text};
use boardrig_recipe::{Dataset, FailOn, Kind, Project, Recipe, Typed};
use boardrig_report as report;
use boardrig_results::judge::Next;
use boardrig_results::{Database, Finding, Judgement, Measurement, Run, Status};
use jiff::Timestamp;
use std::collections::HashMap;
use std::path::PathBuf;
use std::time::Duration;

pub struct Record<'a> {
    pub run: Run,
    pub judging: Judging<'a>,
    project: &'a Project,
    plan: &'a Plan<'a>,
    is_narrowed: bool,
    /// Only a run that measures is stored.
    pub db: Option<Database>,
    resumed: HashMap<String, Measurement>,
    errors: Vec<Error>,
}

impl<'a> Record<'a> {
    pub fn open(
        project: &'a Project,
        plan: &'a Plan<'a>,
        wanted: &[TaskIndex],
        options: &'a Options,
        ctx: &TaskContext,
    ) -> Result<Self> {
        let judging = Judging::open(project, plan, options)?;
        let measures = options.mode == Mode::Run && wanted.iter().any(|task| plan.tasks[*task].is_cell());
        let db = measures.then(|| Database::open(&project.state_dir())).transpose()?;
        let started = Timestamp::now();
        let mut run = Run {
            id: new_id(started),
            started,
            targets: options.targets.clone(),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            ..Run::default()
        };
        let mut resumed = HashMap::new();
        if let (Some(db), true) = (&db, options.resume) {
            match resume::interrupted(db, &project.state_dir(), &run.targets)? {
                Some(found) => {
                    (run, resumed) = found;
                    ctx.info(format!(
                        "resuming run {}, which had finished {}",
                        run.id,
                        text::count(resumed.len(), "cell")
                    ));
                }
                None => ctx.warn("the last run of these targets was not interrupted, so this is a new run"),
            }
        }
        if measures {
            run.descriptions =
                plan.recipes.iter().filter_map(|(id, recipe)| Some((id.clone(), description(recipe)?))).collect();
        }
        Ok(Record { run, judging, project, plan, is_narrowed: options.narrowed, db, resumed, errors: Vec::new() })
    }

    /// Stores the run as unfinished, with reports that say so until it ends.
    pub fn begin(&self) -> Result<()> {
        let Some(db) = &self.db else { return Ok(()) };
        db.save_run(&self.run)?;
        // The same error comes again at the end, where it counts.
        let _ = report::render(self.project, db, &self.run, &wanted_reports(self.plan));
        Ok(())
    }

    /// The cell's result from before the interruption, unless something upstream has changed since.
    pub fn resumed(&self, id: &str, known: &Measurement) -> Option<Measurement> {
        self.resumed.get(id).filter(|earlier| earlier.provenance.pins == known.provenance.pins).cloned()
    }

    /// Takes note of a finished task. A cell is stored whatever became of it, also if it is to be measured again.
    pub fn keep(&mut self, index: TaskIndex, outcome: &mut Outcome) -> Next {
        let task = &self.plan.tasks[index];
        let strict = |run: &&crate::plan::PipelineRun| {
            run.pipeline.fail_on.contains(&FailOn::Unsupported)
                && run.tasks.iter().any(|other| self.plan.tasks[*other].id == task.id)
        };
        if let Some(run) = self.plan.pipelines.iter().filter(|_| outcome.status == Status::Unsupported).find(strict) {
            outcome.fail_gate(Finding::UnsupportedIn { pipeline: run.recipe.id() });
        }
        if !task.is_cell() {
            let error = outcome.error.as_ref().map(|error| error.message.clone());
            let why = error.or(outcome.unmet.first().map(Finding::to_string));
            if let Some(why) = why.filter(|_| outcome.class.is_some()) {
                self.run.failures.insert(task.id.clone(), why);
                self.run.failure_statuses.insert(task.id.clone(), outcome.status);
            }
            return Next::Done;
        }
        let measurement = outcome.measurement.get_or_insert_with(|| Measurement {
            status: outcome.status,
            failure: outcome.error.clone().map(Into::into).unwrap_or_default(),
            judgement: Judgement { findings: outcome.unmet.clone(), ..Judgement::default() },
            started: Timestamp::now(),
            ..Measurement::default()
        });
        (measurement.id, measurement.benchmark, measurement.axes) =
            (task.id.clone(), task.recipe.name.value.clone(), task.axes.clone());
        measurement.failure.log_tail.clone_from(&outcome.log_tail);
        let next = self.judging.judge(index, outcome);
        // A second interruption must not replace what the first attempt had finished.
        let is_kept = outcome.status == Status::Cancelled && self.resumed.contains_key(&task.id);
        if let (Some(db), Some(measurement), false) = (&self.db, &outcome.measurement, is_kept)
            && let Err(error) = db.save(&self.run.id, measurement)
        {
            self.errors.push(error.during(format!("cannot store the result of {}", task.id)));
        }
        next
    }

    pub fn finish(
        mut self,
        outcomes: Vec<(TaskIndex, Outcome)>,
        interrupted: Option<Class>,
        lock_changes: Vec<String>,
        elapsed: Duration,
        ctx: &TaskContext,
    ) -> Summary {
        if interrupted.is_none() {
            let shortfall = self.judging.shortfall(&outcomes);
            self.errors.extend(shortfall.failed_gates.iter().map(|why| Error::new(Class::Gate, why)));
            self.run.failed_gates = shortfall.failed_gates;
            let mut unjudged = coverage::unmeasured(self.plan, &outcomes, self.is_narrowed);
            unjudged.extend(shortfall.unjudged.into_iter().map(Error::lab));
            self.run.unjudged = unjudged.iter().map(|error| error.message.clone()).collect();
            self.errors.append(&mut unjudged);
            for accepted in self.db.iter().flat_map(|db| self.judging.accept(db, &self.run)) {
                match accepted {
                    Ok(said) => said.lines().for_each(|line| ctx.info(line)),
                    Err(error) => self.errors.push(error),
                }
            }
        }
        let of_tasks = outcomes.iter().filter_map(|(_, outcome)| outcome.class).chain(interrupted).min();
        let reports = self.conclude(of_tasks);
        self.judging.announce(&self.run, &outcomes).into_iter().for_each(|warning| ctx.warn(warning));
        Summary {
            exit: self.exit(of_tasks),
            has_unjudged: !self.run.unjudged.is_empty() || outcomes.iter().any(|(_, one)| !one.unjudged.is_empty()),
            run: self.run.id,
            outcomes,
            errors: self.errors,
            reports,
            lock_changes,
            elapsed,
        }
    }

    fn exit(&self, of_tasks: Option<Class>) -> u8 {
        self.errors.iter().map(|error| error.class).chain(of_tasks).min().map_or(0, Class::exit_code)
    }

    /// Writes the reports, and then stores the exit code. If either fails, so does the run, and both say that.
    fn conclude(&mut self, of_tasks: Option<Class>) -> Vec<PathBuf> {
        self.run.finished = Some(Timestamp::now());
        self.run.exit = Some(self.exit(of_tasks));
        let Some(db) = &self.db else { return Vec::new() };
        let wanted = wanted_reports(self.plan);
        let written = report::render(self.project, db, &self.run, &wanted);
        match written.and_then(|paths| db.save_run(&self.run).map(|()| paths)) {
            Ok(paths) => paths,
            Err(error) => {
                self.run.failures.insert("the reports".to_owned(), error.message.clone());
                self.errors.push(error.with_class(Class::Failed));
                self.run.exit = Some(self.exit(of_tasks));
                let _ = db.save_run(&self.run);
                let _ = report::render(self.project, db, &self.run, &wanted);
                Vec::new()
            }
        }
    }
}

fn wanted_reports<'p>(plan: &Plan<'p>) -> Vec<&'p Recipe> {
    plan.pipelines.iter().flat_map(|run| run.reports.iter().copied()).collect()
}

/// For a failure after the run has ended: makes the stored exit code and the reports agree, and returns that code.
pub fn fail_afterwards(project: &Project, plan: &Plan, summary: &Summary, error: &Error) -> u8 {
    let exit = Class::of_exit(summary.exit).map_or(error.class, |class| class.min(error.class)).exit_code();
    let amend = || -> Result<()> {
        let db = Database::open(&project.state_dir())?;
        let mut run = Run { exit: Some(exit), ..db.run(Some(&summary.run))? };
        run.failures.insert("the output".to_owned(), error.message.clone());
        db.save_run(&run)?;
        report::render(project, &db, &run, &wanted_reports(plan)).map(drop)
    };
    if !summary.reports.is_empty() && amend().is_err() {
        report::latest::withdraw(&project.root);
    }
    exit
}

pub fn new_id(started: Timestamp) -> String {
    // Baselines tell the order of runs by their ids, so the first digit is the sixteenth of the second.
    let sixteenth = started.subsec_millisecond() * 16 / 1000;
    format!("{}-{sixteenth:x}{:03x}", started.strftime("%Y%m%d-%H%M%S"), fastrand::u16(..0x1000))
}

fn description(recipe: &Recipe) -> Option<String> {
    let licence =
        Dataset::of(recipe).and_then(|dataset| dataset.licence.as_ref()).map(|licence| format!("Licence: {licence}."));
    let parts: Vec<String> = recipe.description().map(str::to_owned).into_iter().chain(licence).collect();
    (!parts.is_empty() && recipe.kind != Kind::Step).then(|| parts.join(" "))
}
