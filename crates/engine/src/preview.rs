//! `plan`: what a run would do, found by the run's own keys and lookups, without fetching or building anything.

use crate::build::{self, Builder, Lookup, Product, Products, Reason, Workspace};
use crate::plan::{Plan, TaskIndex, Work};
use boardrig_core::{Cancel, Result, TaskContext};
use boardrig_lock::{Lockfile, Policy, source, toolchain};
use boardrig_recipe::Project;

/// What would become of one task.
pub struct Step {
    pub task: TaskIndex,
    /// `cached`, `fetch`, `install`, `build`, `maybe`, `measure` or `unsupported`.
    pub action: &'static str,
    pub reason: Option<String>,
}

/// Every task, after all that it needs.
pub fn preview(project: &Project, plan: &Plan, cancel: &Cancel) -> Result<Vec<Step>> {
    let ctx = TaskContext::quiet(cancel);
    let workspace = Workspace::open(&project.state_dir(), &format!("plan-{}", fastrand::u64(..)), None, &ctx)?;
    let lockfile = Lockfile::open(&project.root, Policy { offline: true, ..Policy::default() })?;
    let previewer = Previewer { plan, products: Products::new(plan.tasks.len()), workspace, lockfile, ctx };
    let steps = plan.order.iter().map(|task| previewer.look(*task)).collect::<Result<_>>()?;
    previewer.workspace.store.index.flush()?;
    Ok(steps)
}

struct Previewer<'a> {
    plan: &'a Plan<'a>,
    /// Of the tasks that are cached.
    products: Products,
    workspace: Workspace,
    lockfile: Lockfile,
    ctx: TaskContext,
}

impl Previewer<'_> {
    fn look(&self, at: TaskIndex) -> Result<Step> {
        let Previewer { plan, products, workspace, lockfile, ctx } = self;
        let task = &plan.tasks[at];
        let index = &workspace.store.index;
        let pending = task.needs.iter().find(|need| products.get(**need).is_err());
        match (&task.work, pending) {
            (Work::Unsupported(reason), _) => return would(at, "unsupported", reason),
            (Work::Measure(_), _) => return would(at, "measure", "measurements always run"),
            (_, Some(_)) if task.is_build() && index.last_duration(&task.id).is_none() => {
                return would(at, "build", Reason::NotBuiltBefore);
            }
            (_, Some(need)) => return would(at, "maybe", format!("if {} changes", plan.tasks[*need].id)),
            (_, None) => {}
        }
        let inputs = build::gather_for(task, plan, products, workspace, &ctx.cancel)?;
        let mut product = Product::default();
        match &task.work {
            Work::Fetch(recipe) => match source::peek(&task.id, recipe, index, lockfile)? {
                Some(files) => product.files = files,
                None => return would(at, "fetch", "not pinned, or not in the download cache"),
            },
            Work::Toolchain(recipe, _) => {
                match toolchain::peek(&toolchain::Request { id: &task.id, recipe, inputs: &inputs, index, lockfile })? {
                    Some((key, environment)) => product = Product { key: Some(key), environment, ..product },
                    None => return would(at, "install", "not pinned, or not installed"),
                }
            }
            Work::Describe(work) => {
                if let Err(error) = build::describe(work, &inputs, plan, products, workspace, &ctx.cancel, &mut product)
                {
                    return would(at, "unsupported", error.message);
                }
            }
            Work::Collect(bindings) => product.files = build::collect(bindings, inputs),
            _ => match (Builder::new(task, inputs, plan, products, workspace, ctx)?.lookup()?, task.board_to_ask()) {
                (Lookup::Miss(reason), _) => return would(at, "build", reason),
                (_, Some((_, board))) => return would(at, "maybe", format!("if board {board} has changed")),
                (Lookup::Hit(built), None) => product.files = built.files,
            },
        }
        products.set(at, product);
        Ok(Step { task: at, action: "cached", reason: None })
    }
}

fn would(task: TaskIndex, action: &'static str, reason: impl ToString) -> Result<Step> {
    Ok(Step { task, action, reason: Some(reason.to_string()) })
}
