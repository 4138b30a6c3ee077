//! What `profile` and `tune` share: their options, and running a driver whose results stay out of the history.

use crate::progress::Progress;
use crate::{Context, run};
use boardrig_core::{Error, Result, text};
use boardrig_engine::driver::{Driver, Plans};
use boardrig_engine::plan::Study;
use boardrig_engine::{Backends, Engine, Event, Mode, NewTask, Settings, Workspace, new_run_id};
use boardrig_recipe::{Kind, Project};
use std::cell::RefCell;
use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

#[derive(clap::Args)]
pub struct Options {
    /// Use only this board or board type, which also stands in for `local`
    #[arg(long = "board", value_name = "NAME", value_delimiter = ',')]
    boards: Vec<String>,
    /// Use the backend's simulator, and no board of the farm
    #[arg(long)]
    simulate: bool,
    #[command(flatten)]
    limits: run::Limits,
    /// Give up on a board that is in use after this long, such as 30m
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    wait: Option<Duration>,
}

impl Options {
    pub fn plans<'p>(&self, project: &'p Project) -> Result<Plans<'p>> {
        Plans::new(project, self.limits.policy())
    }

    /// The one cell that each reference means. `errors` are those of loading the project.
    pub fn select<'p>(
        &self,
        context: &Context,
        project: &'p Project,
        cells: &[String],
        mut errors: Vec<Error>,
    ) -> Result<Vec<Study<'p>>> {
        let studies = cells.iter().map(|cell| Study::select(project, cell, &self.boards, self.simulate, &mut errors));
        let studies: Vec<_> = studies.collect();
        context.refuse(errors)?;
        studies.into_iter().collect::<Option<_>>().ok_or_else(Error::crashed)
    }

    /// Runs the driver to its end. What is returned keeps `gc` away from the tasks' products.
    pub fn drive<'p>(
        &self,
        context: &Context,
        project: &Project,
        tasks: Vec<NewTask<'p>>,
        driver: &mut dyn Driver<'p>,
        progress: &RefCell<Progress>,
    ) -> Result<Arc<Workspace>> {
        let ctx = context.ctx();
        // A changed catalog recipe is warned of once, and not for each plan that has it.
        let mut checked = HashSet::new();
        for locked in tasks.iter().map(|new| &new.task.locked) {
            let known = checked.len();
            checked.extend(locked.plan.recipes.iter().map(|recipe| recipe.id()));
            if checked.len() > known {
                run::check_lock(locked, &locked.plan.order, Mode::Run, &ctx)?;
            }
        }
        let run = new_run_id(jiff::Timestamp::now());
        let backends = Backends::of(project, self.limits.policy().offline, &run, None, &ctx)?;
        let workspace = backends.workspace.clone();
        let engine = Engine::new(&run, Settings { wait: self.wait, ..self.limits.settings() }, backends, &ctx.cancel);
        engine.drive(tasks, driver, &mut |event| match &event {
            // A search makes hundreds of these, and its command says what became of them.
            Event::Started(task, _) | Event::Finished(task, _) | Event::Notice(Some(task), _)
                if matches!(task.recipe.kind, Kind::Model | Kind::Benchmark) =>
            {
                progress.borrow_mut().show_briefly(&event);
            }
            _ => progress.borrow_mut().show(&event),
        });
        if let Err(error) = workspace.store.index.flush() {
            ctx.warn(error.message);
        }
        Ok(workspace)
    }
}

/// A node's name, which may hold anything, for the terminal.
pub fn shown(name: &str) -> String {
    text::plain(name.as_bytes()).replace(char::is_control, " ")
}

/// The closing line that names a page.
pub fn report_line(root: &Path, page: &Path) -> String {
    let here = std::env::current_dir().unwrap_or_default();
    format!("Report: {}\n", console::style(crate::summary::relative(&root.join(page), &here)).bold())
}
