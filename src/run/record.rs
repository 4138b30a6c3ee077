//! The run's record: each cell stored as it ends, and at the end the exit code and the reports.

use super::execute::Options;
use super::judging::Judging;
use super::ranges::Ranges;
use super::{coverage, resume, webhook};
use boardrig_board::Access;
use boardrig_core::{Class, Error, Result, TaskContext, text};
use boardrig_engine::plan::{Plan, TaskIndex, Work};
use boardrig_engine::states::Sides;
use boardrig_engine::{Backends, Event, Mode, Outcome, new_run_id};
use boardrig_lock::source;
use boardrig_recipe::{Dataset, Kind, Project, Recipe, Typed};
use boardrig_report as report;
use boardrig_results::{Cause, Database, Finding, Measurement, Run, Status, Verdict};
use jiff::Timestamp;
use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::time::{Duration, Instant};

/// How a run ended, for the command to print.
pub struct Summary {
    pub run: String,
    pub exit: u8,
    /// Whether anything was measured and then could not be judged.
    pub has_unjudged: bool,
    /// What `--against` named.
    pub against: Option<String>,
    pub notes: Vec<String>,
    /// Each after all that it needs.
    pub outcomes: Vec<(TaskIndex, Outcome)>,
    /// Failures that belong to no single task.
    pub errors: Vec<Error>,
    /// Relative to the project, the HTML report first.
    pub reports: Vec<PathBuf>,
    pub lock_changes: Vec<String>,
    pub elapsed: Duration,
}

impl Summary {
    /// Adds a failure that came after the run.
    pub fn fail(&mut self, error: Error) {
        self.exit = Class::of_exit(self.exit).map_or(error.class, |class| class.min(error.class)).exit_code();
        self.errors.push(error);
    }
}

pub struct Record<'a> {
    pub run: Run,
    start: Instant,
    project: &'a Project,
    plan: &'a Plan<'a>,
    options: &'a Options,
    /// Only a run that measures is stored. One with `--against` has a database of its own, for its reports.
    db: Option<Database>,
    resumed: HashMap<String, Measurement>,
    errors: Vec<Error>,
    /// What was known beforehand to stay unjudged.
    unjudged: Vec<Error>,
}

impl<'a> Record<'a> {
    pub fn open(
        project: &'a Project,
        plan: &'a Plan<'a>,
        wanted: &[TaskIndex],
        options: &'a Options,
        ctx: &TaskContext,
    ) -> Result<Self> {
        let start = Instant::now();
        let measures = options.settings.mode == Mode::Run && wanted.iter().any(|task| plan.tasks[*task].is_cell());
        let is_kept = measures && options.against.is_none();
        let db = if is_kept { Some(Database::open(&project.state_dir())?) } else { None };
        let started = Timestamp::now();
        let mut run = Run {
            id: new_run_id(started),
            started,
            targets: options.targets.clone(),
            command: options.command.clone(),
            at: options.at.iter().map(ToString::to_string).collect(),
            against: options.against.as_ref().map(ToString::to_string),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            ..Run::default()
        };
        run.at.sort();
        let mut resumed = HashMap::new();
        if let Some(db) = &db
            && options.resume
        {
            match resume::interrupted(db, &project.state_dir(), &run)? {
                Some((interrupted, finished)) => {
                    run = interrupted;
                    resumed = finished;
                    let cells = text::count(resumed.len(), "cell");
                    ctx.info(format!("resuming run {}, which had finished {cells}", run.id));
                }
                None => ctx.warn("the last run of these targets was not interrupted, so this is a new run"),
            }
        }
        if measures {
            run.descriptions =
                plan.recipes.iter().filter_map(|recipe| Some((recipe.id(), description(recipe)?))).collect();
        }
        Ok(Record { run, start, project, plan, options, db, resumed, errors: Vec::new(), unjudged: Vec::new() })
    }

    /// Stores the run as unfinished, with reports that say so until it ends.
    pub fn begin(&mut self, backends: &Backends) -> Result<()> {
        if self.run.against.is_some() {
            self.db = Some(Database::open(&backends.workspace.unused_path("results-"))?);
        }
        let Some(db) = &self.db else { return Ok(()) };
        let is_in_plan = |name: &&String| {
            let board = format!("board/{}", Access::recipe_name(name));
            self.plan.recipes.iter().any(|recipe| recipe.id() == board)
        };
        let disabled = backends.disabled.boards.keys().filter(is_in_plan);
        self.run.notes.extend(disabled.filter_map(|name| backends.disabled.why(name)));
        db.save_run(&self.run)?;
        // The same error comes again at the end, where it counts.
        let _ = report::render(self.project, db, &self.run, &wanted_reports(self.plan));
        Ok(())
    }

    /// Whether the run is added to the project's results.
    pub fn is_in_history(&self) -> bool {
        self.db.is_some() && self.run.against.is_none()
    }

    /// Takes note of what `--against` cannot compare.
    pub fn note_sides(&mut self, sides: &Sides) {
        let other = sides.other.title.as_deref().unwrap_or_default();
        for id in &sides.unlike_types {
            self.unjudged.push(
                Error::lab(format!("{id} is not as at {other}, and both sides were measured with today's"))
                    .help("judge that change by the baseline, with `boardrig run` alone"),
            );
        }
        self.run.notes.extend(sides.notes.clone());
        if !self.options.narrowed {
            let own = HashSet::<&str>::from_iter(self.plan.tasks.iter().map(|task| task.id.as_str()));
            let gone = sides.other.plan.tasks.iter().filter(|task| task.is_cell() && !own.contains(task.id.as_str()));
            let gone = Vec::from_iter(gone.map(|task| &task.id));
            if !gone.is_empty() {
                self.run.notes.push(format!("only {other} has {}", text::list(gone)));
            }
        }
    }

    /// The cell's result from before the interruption.
    pub fn resumed(&self, task: TaskIndex) -> Option<Measurement> {
        self.resumed.get(&self.plan.tasks[task].id).cloned()
    }

    /// Stores the commits since each cell's last result, for the history in reports.
    pub fn add_ranges(&mut self, outcomes: &[(TaskIndex, Outcome)], ranges: &Ranges) {
        let Some(db) = &self.db else { return };
        let cells = outcomes.iter().filter_map(|(_, outcome)| outcome.measurement.as_deref());
        let stored = ranges.since_last_results(db, &self.run, cells).and_then(|found| {
            self.run.ranges = found;
            db.save_run(&self.run)
        });
        self.errors.extend(stored.err());
    }

    /// Takes note of a task's end. A cell is stored whatever became of it, also if it is to be measured again.
    pub fn store(&mut self, event: &Event) {
        let (Event::Finished(task, outcome) | Event::Attempted(task, outcome)) = event else { return };
        if task.locked.label.is_some() {
            return;
        }
        if let (Work::Fetch(recipe), Some(commit)) = (&task.work, &outcome.commit)
            && !source::is_pinned(&task.id, recipe, &task.locked.lockfile)
        {
            // At once, so that `--resume` has it after a kill.
            self.run.commits.insert(task.id.clone(), commit.clone());
            self.errors.extend(self.db.as_ref().and_then(|db| db.save_run(&self.run).err()));
        }
        let Some(measurement) = &outcome.measurement else {
            let error = outcome.error.as_ref().map(|error| error.message.clone());
            if outcome.class.is_some()
                && let Some(why) = error.or(outcome.unmet.first().map(Finding::to_string))
            {
                self.run.failures.insert(task.id.clone(), why);
                self.run.failure_statuses.insert(task.id.clone(), outcome.status);
            }
            return;
        };
        // A second interruption must not replace what the first attempt had finished.
        if outcome.status == Status::Cancelled && self.resumed.contains_key(&task.id) {
            return;
        }
        self.save(measurement);
    }

    /// Stores a cell's result, in place of any that it has in this run.
    pub fn save(&mut self, cell: &Measurement) {
        if let Some(db) = &self.db
            && let Err(error) = db.save(&self.run.id, cell)
        {
            self.errors.push(error.during(format!("cannot store the result of {}", cell.id)));
        }
    }

    /// Judges the run as a whole unless it was interrupted, and stores how it ended.
    pub fn finish(
        mut self,
        outcomes: Vec<(TaskIndex, Outcome)>,
        judging: &Judging,
        lock_changes: Vec<String>,
        ctx: &TaskContext,
    ) -> Summary {
        let mut of_tasks = outcomes.iter().filter_map(|(_, outcome)| outcome.class).min();
        if ctx.cancel.is_cancelled() {
            of_tasks = Some(Class::Cancelled);
        } else {
            self.judge_whole(&outcomes, judging, ctx);
        }
        let elapsed = self.start.elapsed();
        let reports = self.conclude(of_tasks);
        // The pipeline's webhook is for its nights, and a pull request has its own page.
        if self.options.settings.mode == Mode::Run && self.run.against.is_none() {
            webhook::announce(self.plan, &self.run, &outcomes, ctx);
        }
        Summary {
            exit: self.exit(of_tasks),
            has_unjudged: !self.run.unjudged.is_empty()
                || outcomes.iter().any(|(_, one)| one.class.is_some() && !one.unjudged.is_empty()),
            against: self.run.against,
            notes: self.run.notes,
            run: self.run.id,
            outcomes,
            errors: self.errors,
            reports,
            lock_changes,
            elapsed,
        }
    }

    fn judge_whole(&mut self, outcomes: &[(TaskIndex, Outcome)], judging: &Judging, ctx: &TaskContext) {
        let mut compared = outcomes.iter().filter_map(|(_, outcome)| outcome.measurement.as_deref()).peekable();
        let is_same = |cell: &Measurement| {
            let differs = |cause: &Cause| matches!(cause, Cause::Pin { .. } | Cause::Commits(_));
            cell.verdict().is_some_and(|verdict| verdict != Verdict::New)
                && !cell.judgement.causes().iter().any(differs)
        };
        if self.run.against.is_some() && compared.peek().is_some() && compared.all(is_same) {
            self.run.notes.push("no pin differs between the two sides, so both ran the same".to_owned());
        }
        let shortfall = judging.shortfall(outcomes);
        self.errors.extend(shortfall.failed_gates.iter().map(|why| Error::new(Class::Gate, why)));
        self.run.failed_gates = shortfall.failed_gates;
        let mut unjudged = match &self.options.optional {
            Some(optional) => optional.shortfall(self.plan, outcomes),
            None => coverage::unmeasured(self.plan, outcomes, self.options.narrowed),
        };
        unjudged.extend(shortfall.unjudged.into_iter().map(Error::lab));
        unjudged.append(&mut self.unjudged);
        self.run.unjudged = unjudged.iter().map(|error| error.message.clone()).collect();
        self.errors.append(&mut unjudged);
        if let Some(db) = &self.db
            && self.options.accept
        {
            for (baseline, ids) in judging.baselines() {
                if let Err(error) = judging.accept(baseline, &ids, db, &self.run, ctx) {
                    self.errors.push(error);
                }
            }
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
    if !summary.reports.is_empty()
        && (summary.against.is_some() || amend(project, plan, &summary.run, exit, error).is_err())
    {
        report::latest::withdraw(&project.root);
    }
    exit
}

fn amend(project: &Project, plan: &Plan, id: &str, exit: u8, error: &Error) -> Result<()> {
    let db = Database::open(&project.state_dir())?;
    let mut run = Run { exit: Some(exit), ..db.run(Some(id))? };
    run.failures.insert("the output".to_owned(), error.message.clone());
    db.save_run(&run)?;
    report::render(project, &db, &run, &wanted_reports(plan)).map(drop)
}

fn description(recipe: &Recipe) -> Option<String> {
    let licence =
        Dataset::of(recipe).and_then(|dataset| dataset.licence.as_ref()).map(|licence| format!("Licence: {licence}."));
    let parts: Vec<String> = recipe.description().map(str::to_owned).into_iter().chain(licence).collect();
    (!parts.is_empty() && recipe.kind != Kind::Step).then(|| parts.join(" "))
}
