//! Runs a check's tasks through the engine, and leaves no trace in what the project keeps.
//!
//! They use the project's store, so nothing that a run has built is built again. New pins go to the copy of the lock
//! that `bench` has, nothing is exported to `out/`, and no result is recorded.

use super::secrets::Secrets;
use crate::progress::Progress;
use crate::{Context, bench};
use boardrig_board::measure::{Device, Provisioning};
use boardrig_core::{Error, Result, text};
use boardrig_engine::driver::Driver;
use boardrig_engine::plan::{Plan, Planner, TaskIndex};
use boardrig_engine::{Backends, Engine, Event, LockedPlan, NewTask, Outcome, Settings, TaskRef, Workspace};
use boardrig_engine::{log_path, new_run_id, sharing};
use boardrig_lock::{Lockfile, Policy};
use boardrig_recipe::{Kind, Project};
use boardrig_results::Status;
use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

/// The name of the lock's state, and with it of the folder of logs.
const STATE: &str = "board-check";

pub struct Lab<'a> {
    pub project: Project,
    pub run: String,
    pub wait: Option<Duration>,
    pins: bench::Workspace,
    context: &'a Context,
}

/// Tasks that have been run, with all that they needed.
pub struct Finished<'p> {
    pub locked: Arc<LockedPlan<'p>>,
    pub outcomes: HashMap<TaskIndex, Outcome>,
    workspace: Arc<Workspace>,
}

/// Adds no task.
struct Once;

impl<'p> Driver<'p> for Once {
    fn finished(&mut self, _: &TaskRef<'p>, _: &mut Outcome) -> Vec<NewTask<'p>> {
        Vec::new()
    }
}

impl<'a> Lab<'a> {
    /// Outside a project, the catalog's boards can be checked, such as `local`.
    pub fn open(wait: Option<Duration>, secrets: &Secrets, context: &'a Context) -> Result<Lab<'a>> {
        let pins = bench::Workspace::open(context)?;
        let mut errors = Vec::new();
        let project = Project::load(pins.home.clone().unwrap_or_else(|| pins.root.clone()), &mut errors);
        context.refuse(errors.into_iter().map(|error| secrets.remove_from_error(error, context)).collect())?;
        let project = project.ok_or_else(|| Error::usage("the project cannot be read"))?;
        Ok(Lab { project, run: new_run_id(jiff::Timestamp::now()), wait, pins, context })
    }

    /// These recipes over the project's.
    pub fn project_with(&self, recipes: String) -> Result<Project> {
        let mut errors = Vec::new();
        let project = Project::made_up(self.project.root.clone(), Some(&self.project.root), recipes, &mut errors);
        errors.into_iter().next().map_or_else(|| project.ok_or_else(Error::crashed), Err)
    }

    /// Builds the board's image and its type's modules. The inner error is why that failed.
    pub fn provision(&self, device: &Arc<Device>) -> Result<Result<Provisioning>> {
        if device.image().is_none() && device.board.qemu.is_none() && device.board_type.modules.is_empty() {
            return Ok(Ok(Provisioning::default()));
        }
        let mut planner = Planner::for_board(&self.project, device.clone());
        let step = planner.provisioning(self.project.find(device.recipe_name(), &[Kind::Board], None)?);
        let plan = match planner.into_plan() {
            Ok(plan) => plan,
            Err(error) => return Ok(Err(error)),
        };
        let needs = plan.tasks[step].needs.clone();
        let finished = self.execute(&self.project, plan, &needs)?;
        Ok(match finished.failure_before(step) {
            Some((task, outcome)) => Err(finished.explain(task, outcome)),
            None => finished.locked.task(step).provisioning(&finished.workspace, &self.context.cancel()),
        })
    }

    pub fn execute<'p>(&self, project: &'p Project, plan: Plan<'p>, tasks: &[TaskIndex]) -> Result<Finished<'p>> {
        let ctx = self.context.ctx();
        let lockfile = Lockfile::open(&self.pins.root, Policy::default())?;
        let locked = LockedPlan::new(project, Arc::new(plan), lockfile, Some(STATE.to_owned()));
        let shared = sharing::open(&self.project)?.map(Arc::new);
        let cluster = sharing::cluster(&self.project, shared.as_ref(), &ctx)?;
        let workspace = Arc::new(Workspace::open(&project.state_dir(), &self.run, None, &ctx)?);
        let backends = Backends { workspace: workspace.clone(), shared, cluster, disabled: Default::default() };
        let engine = Engine::new(&self.run, Settings { wait: self.wait, ..Settings::default() }, backends, &ctx.cancel);
        let tasks = tasks.iter().map(|task| NewTask { task: locked.task(*task), options: Default::default() });
        let mut progress = Progress::new(false);
        let mut outcomes = HashMap::new();
        engine.drive(tasks.collect(), &mut Once, &mut |event| match event {
            // The check that it belongs to says how it ended.
            Event::Finished(task, outcome) => {
                progress.count(&task);
                outcomes.insert(task.index, *outcome);
            }
            event => progress.show(&event),
        });
        drop(progress);
        if let Err(error) = workspace.store.index.flush() {
            ctx.warn(error.message);
        }
        ctx.cancel.check()?;
        Ok(Finished { locked, outcomes, workspace })
    }
}

impl Finished<'_> {
    /// The first task that this one needs, and that went wrong by itself.
    pub fn failure_before(&self, task: TaskIndex) -> Option<(TaskIndex, &Outcome)> {
        let plan = &self.locked.plan;
        let upstream = plan.upstream(plan.tasks[task].needs.iter().copied());
        let in_order = plan.order.iter().filter(|task| upstream.contains(task));
        let mut outcomes = in_order.filter_map(|task| Some((*task, self.outcomes.get(task)?)));
        outcomes.find(|(_, outcome)| !outcome.is_good() && outcome.status != Status::Skipped)
    }

    /// Why a task that a check needs did not succeed.
    pub fn explain(&self, task: TaskIndex, outcome: &Outcome) -> Error {
        let unmet = text::list(outcome.unmet.iter().map(ToString::to_string));
        let error = outcome.error.clone().unwrap_or_else(|| Error::failed(unmet));
        let failed = &self.locked.plan.tasks[task];
        let place = if failed.board_to_ask().is_some() { "on the board" } else { "on this machine" };
        error.during(format!("{} cannot be made {place}", failed.id)).or_help(self.see_log(task))
    }

    pub fn log(&self, task: TaskIndex) -> PathBuf {
        log_path(&self.workspace.state_dir.join("states").join(STATE), &self.locked.plan.tasks[task].id)
    }

    pub fn see_log(&self, task: TaskIndex) -> String {
        let log = self.log(task);
        if !log.exists() {
            return "see what this machine lacks with `boardrig doctor`".to_owned();
        }
        format!("see {}", log.strip_prefix(&self.locked.project.root).unwrap_or(&log).display())
    }
}
