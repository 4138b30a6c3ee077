//! `plan`: what a run would do, found by the run's own keys and lookups, without fetching or building anything.

use crate::build::{self, Builder, Product, Products, Workspace};
use crate::plan::{Plan, Task, TaskIndex, Work};
use boardrig_core::{Cancel, Result, TaskContext};
use boardrig_lock::{Lockfile, Policy, source, toolchain};
use boardrig_recipe::Project;

pub struct Step {
    pub task: TaskIndex,
    /// `cached`, `fetch`, `install`, `build`, `maybe`, `measure` or `unsupported`.
    pub action: &'static str,
    pub reason: Option<String>,
}

pub fn preview(project: &Project, plan: &Plan, cancel: &Cancel) -> Result<Vec<Step>> {
    let workspace =
        Workspace::open(&project.state_dir(), &format!("plan-{}", fastrand::u64(..)), &TaskContext::quiet(cancel))?;
    let lockfile = Lockfile::open(&project.root, Policy { offline: true, ..Policy::default() })?;
    let previewer = Previewer { plan, products: Products::new(plan.tasks.len()), workspace, lockfile, cancel };
    let mut steps = Vec::new();
    for &task in &plan.order {
        let (action, reason) = match previewer.look(&plan.tasks[task])? {
            Ok(product) => {
                previewer.products.set(task, product);
                ("cached", None)
            }
            Err((action, reason)) => (action, Some(reason)),
        };
        steps.push(Step { task, action, reason });
    }
    previewer.workspace.store.index.flush()?;
    Ok(steps)
}

struct Previewer<'a> {
    plan: &'a Plan<'a>,
    products: Products,
    workspace: Workspace,
    lockfile: Lockfile,
    cancel: &'a Cancel,
}

impl Previewer<'_> {
    /// The task's product if it exists already, and otherwise what would be done and why.
    fn look(&self, task: &Task) -> Result<Result<Product, (&'static str, String)>> {
        let (index, lockfile) = (&self.workspace.store.index, &self.lockfile);
        let pending = task.needs.iter().find(|need| self.products.get(**need).is_err());
        match (&task.work, pending) {
            (Work::Unsupported(reason), _) => return Ok(Err(("unsupported", reason.clone()))),
            (Work::Measure(_), _) => return Ok(Err(("measure", "measurements always run".to_owned()))),
            (Work::Build(_) | Work::Image(..), Some(_)) if index.last_duration(&task.id).is_none() => {
                return Ok(Err(("build", "not built before".to_owned())));
            }
            (_, Some(need)) => return Ok(Err(("maybe", format!("if {} changes", self.plan.tasks[*need].id)))),
            _ => {}
        }
        let inputs = build::gather_for(task, self.plan, &self.products, &self.workspace, self.cancel)?;
        let holding = |files| Product { files, ..Product::default() };
        Ok(match &task.work {
            Work::Fetch(recipe) => source::peek(&task.id, recipe, index, lockfile)?
                .map(holding)
                .ok_or(("fetch", "not pinned, or not in the download cache".to_owned())),
            Work::Toolchain(recipe, _) => {
                toolchain::peek(&toolchain::Request { id: &task.id, recipe, inputs: &inputs, index, lockfile })?
                    .map(|(identity, path)| Product { key: Some(identity), path, ..Product::default() })
                    .ok_or(("install", "not pinned, or not installed".to_owned()))
            }
            Work::Collect(bindings) => Ok(holding(build::collect(bindings, inputs))),
            _ => {
                let ctx = TaskContext::quiet(self.cancel);
                let builder = Builder::new(task, inputs, self.plan, &self.products, &self.workspace, &ctx)?;
                match (builder.lookup()?, super::worker::board_to_ask(task)) {
                    (Err(miss), _) => Err(("build", miss.reason)),
                    (Ok(_), Some((_, board))) => Err(("maybe", format!("if board {board} has changed"))),
                    (Ok(built), None) => Ok(holding(built.files)),
                }
            }
        })
    }
}
