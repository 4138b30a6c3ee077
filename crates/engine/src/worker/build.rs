//! Fetches a source, installs a toolchain, or finds or runs a build.
//!
//! A build is looked for in the store, then in the shared cache, and only then run. Its outputs go to `out/` once its
//! `require` holds.

use super::{Worker, pins, provisioning, scoring};
use crate::build::{self, Builder, Built, Lookup, Product, Reason};
use crate::engine::{Message, Mode};
use crate::outcome::Outcome;
use crate::plan::{Build, Place, Task, Work};
use crate::{export, sharing};
use boardrig_core::{Class, Error, Result};
use boardrig_exec::{Executor, HostExecutor};
use boardrig_lock::{source, toolchain};
use boardrig_recipe::{Source, Toolchain};
use boardrig_results::{Category, Finding, Flag, Status};
use boardrig_store::{Action, Inputs};
use bytesize::ByteSize;
use std::sync::Arc;

impl Worker<'_, '_> {
    /// Makes the task's product. `is_needed` says whether another task waits for it.
    pub(super) fn make(&self, inputs: Inputs, mut product: Product, is_needed: bool) -> Result<Outcome> {
        // Under `lock`, what no other task needs is pinned without being fetched or installed.
        let only_pins = self.engine.settings.mode == Mode::Lock && !is_needed;
        let mut outcome = match &self.task.work {
            Work::Fetch(source) => return self.fetch(source, only_pins, product),
            Work::Toolchain(recipe, _) => self.install(recipe, &inputs, only_pins, &mut product)?,
            Work::Collect(bindings) => {
                product.files = build::collect(bindings, inputs);
                Outcome::done(None)
            }
            Work::Describe(work) => {
                let locked = &self.task.locked;
                let workspace = &self.engine.backends.workspace;
                let cancel = &self.ctx.cancel;
                build::describe(work, &inputs, &locked.plan, &locked.products, workspace, cancel, &mut product)?;
                Outcome::done(None)
            }
            _ => self.build_and_export(inputs, &mut product)?,
        };
        self.publish(product, &mut outcome, only_pins)?;
        Ok(outcome)
    }

    /// Hands the product to the tasks that need it. A build has exported its outputs by now.
    fn publish(&self, product: Product, outcome: &mut Outcome, only_pins: bool) -> Result<()> {
        if !self.task.is_build() && !only_pins {
            outcome.outputs = self.out().outputs(self.task, &product, outcome)?;
        }
        outcome.flags.clone_from(&product.flags);
        self.task.locked.products.set(self.task.index, product);
        Ok(())
    }

    fn fetch(&self, recipe: &Source, only_pins: bool, mut product: Product) -> Result<Outcome> {
        let id = &self.task.id;
        let index = &self.engine.backends.workspace.store.index;
        let lockfile = &self.task.locked.lockfile;
        if only_pins {
            source::pin(id, recipe, index, lockfile, &self.ctx)?;
            return Ok(Outcome::done(None));
        }
        let fetched = source::fetch(id, recipe, index, lockfile, &self.ctx)?;
        product.files = fetched.files;
        product.summary = Some(fetched.summary);
        product.commit.clone_from(&fetched.commit);
        let mut outcome = Outcome::done(fetched.fresh.then(|| "not in the download cache".to_owned()));
        if fetched.fresh && !source::is_pinned(id, recipe, lockfile) {
            outcome.reason = fetched.commit.as_ref().map(|commit| format!("at commit {commit:.12}"));
        }
        outcome.commit.clone_from(&fetched.commit);
        self.publish(product, &mut outcome, false)?;
        // The answer changes no file, so what needs this source does not wait for the remote.
        self.engine.scheduler.finish(self.node);
        if fetched.was_pinned
            && self.task.locked.title.is_none()
            && let Some(commit) = fetched.commit
            && let Some(behind) = source::behind(id, recipe, &commit, index, lockfile, &self.ctx)
        {
            self.ctx.warn(format!(
                "{behind}; `boardrig lock --update {id}` moves the pin, and `follow: true` takes the head on every run"
            ));
            outcome.reason = Some(behind);
        }
        Ok(outcome)
    }

    fn install(&self, recipe: &Toolchain, inputs: &Inputs, only_pins: bool, product: &mut Product) -> Result<Outcome> {
        let backends = &self.engine.backends;
        let index = &backends.workspace.store.index;
        let request =
            toolchain::Request { id: &self.task.id, recipe, inputs, index, lockfile: &self.task.locked.lockfile };
        if only_pins {
            toolchain::pin(&request, &self.ctx)?;
            return Ok(Outcome::done(None));
        }
        let ready = toolchain::prepare(&request, backends.cluster.as_ref(), &self.ctx)?;
        product.key = Some(ready.identity);
        product.summary = Some(ready.summary);
        product.executor = Some(ready.executor);
        product.environment = ready.environment;
        if ready.unpinned {
            product.flags.insert(Flag::Unpinned);
        }
        Ok(Outcome::done(ready.fresh.then(|| "not installed yet".to_owned())))
    }

    fn build_and_export(&self, inputs: Inputs, product: &mut Product) -> Result<Outcome> {
        let builder = self.builder(self.task, inputs)?;
        let (built, mut outcome) = self.build(&builder, product)?;
        // The outputs go first: the older statement tells which files in their folder are boardrig's.
        outcome.outputs = self.out().outputs(self.task, product, &outcome)?;
        if outcome.class.is_none() {
            outcome.provenance = self.out().provenance(&builder, &built, outcome.reason.is_some())?;
        }
        if self.engine.settings.mode == Mode::Verify {
            self.verify(&builder, &built, &mut outcome)?;
        }
        Ok(outcome)
    }

    pub(super) fn builder<'t>(&'t self, task: &'t Task<'t>, inputs: Inputs) -> Result<Builder<'t>> {
        let locked = &self.task.locked;
        Builder::new(task, inputs, &locked.plan, &locked.products, &self.engine.backends.workspace, &self.ctx)
    }

    /// Finds or runs the build, fills in its product, and checks its `require`.
    pub(super) fn build(&self, builder: &Builder, product: &mut Product) -> Result<(Built, Outcome)> {
        let (built, origin) = self.find_or_build(builder, product)?;
        let mut outcome = Outcome::done(built.reason.clone());
        outcome.reason = outcome.reason.or(origin);
        if built.reason.is_none() {
            self.engine.backends.workspace.store.index.hit(&builder.task.id, &builder.keyed.key);
        }
        if let Work::Build(build) = &builder.task.work {
            if self.is_unpinned(builder, build, &built.action) {
                product.flags.insert(Flag::Unpinned);
            }
            if !build.reproducible {
                product.flags.insert(Flag::Irreproducible);
            }
            outcome.metrics = pins::build_metrics(build, &built.action);
            if build.converts.is_some()
                && let Some(warning) = scoring::split_graph(&built.action)
            {
                self.ctx.warn(warning);
            }
            for condition in &build.require {
                let samples = built.action.metrics.get(&condition.metric).map_or(&[][..], Vec::as_slice);
                let unit = outcome.metrics.get(&condition.metric).and_then(|metric| metric.unit.as_deref());
                if let Some(why) = condition.unmet(samples, unit, built.action.metrics.keys()) {
                    outcome.fail_gate(Finding::Unmet(why));
                }
            }
        }
        product.files = built.files.clone();
        let Action { private, metrics, facts, .. } = &built.action;
        product.action = Some(Action {
            private: private.clone(),
            metrics: metrics.clone(),
            facts: facts.clone(),
            ..Action::default()
        });
        product.key = Some(builder.keyed.key);
        Ok((built, outcome))
    }

    /// The result from the store, the shared cache or a build, and what there is to say of one that was not built.
    fn find_or_build(&self, builder: &Builder, product: &mut Product) -> Result<(Built, Option<String>)> {
        let is_shareable = sharing::is_shareable(&self.task.locked.plan, builder.task);
        let shared = if is_shareable { self.engine.backends.shared.as_ref() } else { None };
        let mut found = builder.lookup()?;
        let mut origin = None;
        if let Lookup::Hit(built) = &found
            && let Some((build, board)) = builder.task.board_to_ask()
        {
            match self.board_changes(builder, build, &built.action) {
                Ok(changes) if changes.is_empty() => {}
                Ok(changes) => found = Lookup::Miss(Reason::BoardChanged(changes)),
                Err(error) if error.class == Class::Lab => {
                    let doubt = format!("board {board} could not be asked whether it has changed");
                    self.ctx.warn(format!("{doubt}, so the cached result is unpinned: {error}"));
                    product.flags.insert(Flag::Unpinned);
                    origin = Some(doubt);
                }
                Err(error) => return Err(error),
            }
        }
        // A shared cache would only have the same outdated result under this key.
        if let Lookup::Miss(reason) = &found
            && !matches!(reason, Reason::ImplicitInputsChanged(_) | Reason::BoardChanged(_))
            && let Some(shared) = shared
            && let Some(adopted) = builder.adopt(shared, &self.ctx)?
        {
            found = Lookup::Hit(adopted);
            origin = Some("from the shared cache".to_owned());
        }
        let built = match found {
            Lookup::Hit(built) => built,
            Lookup::Miss(reason) => {
                if !builder.task.is_cell() {
                    self.send(Message::Started(reason.to_string()));
                }
                builder.build(reason.to_string(), self.executor(builder)?.as_deref(), &self.ctx)?
            }
        };
        if let Some(shared) = shared
            && built.action.private.is_empty()
        {
            shared.publish(&builder.keyed.key, &built.action, &built.files, built.reason.is_some(), &self.ctx)?;
        }
        Ok((built, origin))
    }

    /// What runs the script. An image has none.
    fn executor(&self, builder: &Builder) -> Result<Option<Arc<dyn Executor>>> {
        let Work::Build(build) = &builder.task.work else { return Ok(None) };
        let locked = &self.task.locked;
        let needed = ByteSize(build.limits.memory.unwrap_or(0));
        let memory = ByteSize(self.engine.capacity.memory);
        if needed > memory && !self.engine.runs_elsewhere(&locked.plan, &build.place) {
            return Err(Error::failed(format!("it needs {needed} of memory, and this machine has {memory}"))
                .help("lower `resources.memory`, or use a larger machine"));
        }
        Ok(match &build.place {
            Place::Host => Some(Arc::new(HostExecutor::default())),
            Place::Toolchain(toolchain) => locked.products.get(*toolchain)?.executor.clone(),
            Place::Board(name, boards) if boards.is_empty() => return Err(super::cell::no_board(name)),
            Place::Board(_, boards) => {
                let provisioning = provisioning::resolve(locked, &build.command, &builder.inputs)?;
                Some(self.engine.farm.executor(boards.clone(), provisioning))
            }
        })
    }

    /// How the board differs from when it made this result.
    fn board_changes(&self, builder: &Builder, build: &Build, action: &Action) -> Result<Vec<String>> {
        let Some(executor) = self.executor(builder)? else { return Ok(Vec::new()) };
        Ok(build::differences(&action.board, &builder.ask_board(build, executor.as_ref(), &self.ctx)?))
    }

    /// Whether something that boardrig cannot see may have had a say in the result.
    fn is_unpinned(&self, builder: &Builder, build: &Build, action: &Action) -> bool {
        let knows_inputs = !builder.implicit.is_incomplete;
        let place_is_known = match &build.place {
            Place::Host => false,
            Place::Toolchain(toolchain) => {
                let work = &self.task.locked.plan.tasks[*toolchain].work;
                matches!(work, Work::Toolchain(recipe, _) if recipe.is_pinned()) && knows_inputs
            }
            Place::Board(..) => {
                let probes = action.board.iter().filter(|(name, _)| name.starts_with("probe "));
                let answers: Vec<&String> = probes.map(|(_, answer)| answer).collect();
                let tells_its_versions = !answers.is_empty() && answers.iter().all(|answer| !answer.is_empty());
                (tells_its_versions && knows_inputs) || builder.task.board_to_ask().is_none()
            }
        };
        build.network || !place_is_known
    }

    /// Every build is repeated on the same inputs as the first time. If each gives the same bytes, so would a rebuild
    /// of the whole chain; and one that does not cannot hide another behind it.
    fn verify(&self, builder: &Builder, built: &Built, outcome: &mut Outcome) -> Result<()> {
        self.send(Message::Started("rebuilding to compare".to_owned()));
        let both = export::task_path(".boardrig/verify", &self.task.id, "");
        let folder = self.task.locked.project.root.join(&both);
        let difference = builder.rebuild(built, self.executor(builder)?.as_deref(), &folder, &self.ctx)?;
        let is_declared = matches!(&self.task.work, Work::Build(build) if !build.reproducible);
        outcome.status = Status::Built;
        outcome.reason = Some(match difference {
            None => "rebuilt to the same bytes".to_owned(),
            Some(difference) if is_declared => format!("not reproducible, as its recipe declares: {difference}"),
            Some(difference) => {
                let text = format!("not reproducible: {difference}; both builds are in {}", both.display());
                outcome.fail_gate(Finding::Text { category: Category::Unmet, text });
                "rebuilt to other bytes".to_owned()
            }
        });
        Ok(())
    }
}
