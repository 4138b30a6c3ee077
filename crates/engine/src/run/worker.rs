//! What a worker thread does with each task.

use super::queue::{Queue, Ticket};
use super::{Event, Message, Mode, Outcome, Session, cells, export, pins, scoring, sharing};
use crate::build::{self, Builder, Built, Miss, Product};
use crate::plan::{Build, Place, Task, Work};
use boardrig_core::{Class, Error, Result, TaskContext, locked, text};
use boardrig_exec::{Executor, HostExecutor};
use boardrig_lock::{source, toolchain};
use boardrig_recipe::{Source, Toolchain};
use boardrig_results::{Category, Finding, Flag, Status};
use boardrig_store::{Action, Inputs};
use bytesize::ByteSize;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Instant;

const LOG_TAIL: usize = 12;

pub fn work(session: &Session, queue: &Queue) {
    while let Some(ticket) = queue.take() {
        let (index, start) = (ticket.task, Instant::now());
        let worker =
            Worker { session, task: &session.plan.tasks[index], ctx: session.ctx(index), memory: queue.memory, ticket };
        let result = catch_unwind(AssertUnwindSafe(|| worker.perform())).unwrap_or_else(|_| {
            Err(Error::failed("boardrig itself crashed in this task").help("please report it, with the message above"))
        });
        let Some(mut outcome) = result.unwrap_or_else(|error| Some(worker.failure(error))) else {
            queue.finish(index, None);
            continue;
        };
        outcome.seconds = start.elapsed().as_secs_f64();
        if session.options.mode == Mode::Run
            && !matches!(outcome.status, Status::Built | Status::Cached | Status::Cancelled)
        {
            export::withdraw(session, worker.task, &worker.ctx);
        }
        // A build that only differs from its rebuild still has outputs, so `verify` goes on to what needs them.
        let blocks =
            !outcome.is_good() && (session.options.mode != Mode::Verify || session.products.get(index).is_err());
        if session.options.fail_fast && outcome.class.is_some() {
            session.cancel.cancel();
        }
        let blocker = worker.ticket.blocker.or(blocks.then_some(index));
        drop(worker);
        session.send(Event::Finished(index, Box::new(outcome)));
        queue.finish(index, blocker);
    }
}

struct Worker<'a> {
    session: &'a Session<'a>,
    task: &'a Task<'a>,
    ticket: Ticket,
    ctx: TaskContext,
    /// The machine's.
    memory: u64,
}

impl Worker<'_> {
    /// `None` for a cell that has gone on to the farm.
    fn perform(&self) -> Result<Option<Outcome>> {
        let session = self.session;
        if let Work::Unsupported(reason) = &self.task.work {
            locked(&session.unsupported).insert(self.ticket.task, reason.clone());
            return Ok(Some(Outcome::excused(Status::Unsupported, reason.clone())));
        }
        self.ctx.cancel.check()?;
        if let Some(blocker) = self.ticket.blocker {
            if let Some(reason) = locked(&session.unsupported).get(&blocker) {
                return Ok(Some(Outcome::excused(Status::Unsupported, reason.clone())));
            }
            return Ok(Some(Outcome::excused(
                Status::Skipped,
                format!("it needs {}, which did not succeed", session.plan.tasks[blocker].id),
            )));
        }
        let inputs =
            build::gather_for(self.task, session.plan, &session.products, &session.workspace, &self.ctx.cancel)?;
        if let Some(reason) = scoring::refusal(&self.task.work, &inputs)? {
            locked(&session.unsupported).insert(self.ticket.task, reason.clone());
            return Ok(Some(Outcome::excused(Status::Unsupported, reason)));
        }
        let flags = self
            .task
            .needs
            .iter()
            .flat_map(|need| session.products.get(*need))
            .flat_map(|need| need.flags.clone())
            .collect();
        let mut product = Product {
            local_inputs: pins::local_inputs(self.task.work.bindings(), &inputs),
            flags,
            ..Product::default()
        };
        let mut outcome = match &self.task.work {
            Work::Measure(measure) => {
                let ready = cells::prepare(session, self.ticket.task, measure, inputs, product, self.ctx.clone())?;
                let _ = session.messages.send(Message::Ready(self.ticket.task, Box::new(ready)));
                return Ok(None);
            }
            Work::Fetch(source) => self.fetch(source, &mut product)?,
            Work::Toolchain(recipe, _) => self.toolchain(recipe, &inputs, &mut product)?,
            Work::Collect(bindings) => {
                product.files = build::collect(bindings, inputs);
                done(None)
            }
            _ => self.build(inputs, &mut product)?,
        };
        if !self.task.is_build() && !self.only_pins() {
            outcome.outputs = export::outputs(session, self.task, &product, &outcome, &self.ctx)?;
        }
        outcome.flags = product.flags.clone();
        session.products.set(self.ticket.task, product);
        Ok(Some(outcome))
    }

    fn failure(&self, mut error: Error) -> Outcome {
        error.message = self.ctx.log.mask(&error.message);
        let mut outcome = Outcome::failure(error);
        if outcome.status != Status::Cancelled {
            outcome.log_tail = self.ctx.log.tail(LOG_TAIL);
        }
        outcome
    }

    /// Under `lock`, what no other task needs is pinned without being fetched or installed.
    fn only_pins(&self) -> bool {
        self.session.options.mode == Mode::Lock && !self.ticket.is_needed
    }

    fn fetch(&self, recipe: &Source, product: &mut Product) -> Result<Outcome> {
        let (id, index, lockfile) = (&self.task.id, &self.session.workspace.store.index, &self.session.lockfile);
        if self.only_pins() {
            return source::pin(id, recipe, index, lockfile, &self.ctx).map(|()| done(None));
        }
        let fetched = source::fetch(id, recipe, index, lockfile, &self.ctx)?;
        (product.files, product.summary) = (fetched.files, Some(fetched.summary));
        let mut outcome = done(fetched.fresh.then(|| "not in the download cache".to_owned()));
        if let Some(behind) = fetched.behind {
            self.ctx.warn(format!("{behind}; `boardrig lock --update {id}` moves the pin"));
            outcome.reason = Some(behind);
        }
        Ok(outcome)
    }

    fn toolchain(&self, recipe: &Toolchain, inputs: &Inputs, product: &mut Product) -> Result<Outcome> {
        let (index, lockfile) = (&self.session.workspace.store.index, &self.session.lockfile);
        let request = toolchain::Request { id: &self.task.id, recipe, inputs, index, lockfile };
        if self.only_pins() {
            return toolchain::pin(&request, &self.ctx).map(|()| done(None));
        }
        let ready = toolchain::prepare(&request, self.session.cluster.as_ref(), &self.ctx)?;
        (product.key, product.summary, product.executor) =
            (Some(ready.identity), Some(ready.summary), Some(ready.executor));
        product.path = ready.path;
        product.flags.extend(ready.unpinned.then_some(Flag::Unpinned));
        Ok(done(ready.fresh.then(|| "not installed yet".to_owned())))
    }

    fn executor(&self, inputs: &Inputs) -> Result<Option<Arc<dyn Executor>>> {
        let Work::Build(build) = &self.task.work else { return Ok(None) };
        let needed =
            build.limits.memory.filter(|needed| *needed > self.memory && !self.session.runs_elsewhere(&build.place));
        if let Some(needed) = needed {
            let message =
                format!("it needs {} of memory, and this machine has {}", ByteSize(needed), ByteSize(self.memory));
            return Err(Error::failed(message).help("lower `resources.memory`, or use a larger machine"));
        }
        Ok(match &build.place {
            Place::Host => Some(Arc::new(HostExecutor::default())),
            Place::Toolchain(toolchain) => self.session.products.get(*toolchain)?.executor.clone(),
            Place::Board(name, boards) if boards.is_empty() => return Err(cells::no_board(name)),
            Place::Board(_, boards) => Some(
                self.session
                    .farm
                    .executor(boards.clone(), super::provisioning::resolve(self.session, &build.command, inputs)?),
            ),
        })
    }

    fn build(&self, inputs: Inputs, product: &mut Product) -> Result<Outcome> {
        let session = self.session;
        let builder = Builder::new(self.task, inputs, session.plan, &session.products, &session.workspace, &self.ctx)?;
        let (built, origin) = self.find_or_build(&builder, product)?;
        let mut outcome = done(built.reason.clone());
        outcome.reason = outcome.reason.or(origin);
        outcome.implicit_paths.clone_from(&builder.implicit.paths);
        if built.reason.is_none() {
            session.workspace.store.index.hit(&self.task.id, &builder.keyed.key);
        }
        if let Work::Build(build) = &self.task.work {
            if self.is_unpinned(build, &built.action, builder.implicit.is_incomplete) {
                product.flags.insert(Flag::Unpinned);
            }
            if !build.reproducible {
                product.flags.insert(Flag::Irreproducible);
            }
            outcome.metrics = pins::build_metrics(build, &built.action);
            if let Some(warning) = scoring::split_graph(&built.action).filter(|_| build.converts.is_some()) {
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
        product.action = Some(built.action.clone());
        product.key = Some(builder.keyed.key);
        // The outputs go first: the older statement tells which files in their folder are boardrig's.
        outcome.outputs = export::outputs(session, self.task, product, &outcome, &self.ctx)?;
        if outcome.class.is_none() {
            outcome.provenance = export::provenance(session, &builder, &built, outcome.reason.is_some())?;
        }
        if session.options.mode == Mode::Verify {
            self.verify(&builder, &built, &mut outcome)?;
        }
        Ok(outcome)
    }

    /// The result from the store, the shared cache or a build, and what there is to say of one that was not built.
    fn find_or_build(&self, builder: &Builder, product: &mut Product) -> Result<(Built, Option<String>)> {
        let session = self.session;
        let shared = session.shared.as_ref().filter(|_| sharing::is_shareable(session.plan, self.task));
        let mut found = builder.lookup()?;
        let mut origin = None;
        if let (Ok(built), Some((build, board))) = (&found, board_to_ask(self.task)) {
            match self.board_changes(builder, build, &built.action) {
                Ok(changes) if changes.is_empty() => {}
                Ok(changes) => {
                    found = Err(Miss { reason: format!("on the board, {}", text::list(changes)), is_outdated: true })
                }
                Err(error) if error.class == Class::Lab => {
                    let doubt = format!("board {board} could not be asked whether it has changed");
                    self.ctx.warn(format!("{doubt}, so the cached result is unpinned: {error}"));
                    product.flags.insert(Flag::Unpinned);
                    origin = Some(doubt);
                }
                Err(error) => return Err(error),
            }
        }
        if let (Err(Miss { is_outdated: false, .. }), Some(shared)) = (&found, shared)
            && let Some(adopted) = builder.adopt(shared, &self.ctx)?
        {
            found = Ok(adopted);
            origin = Some("from the shared cache".to_owned());
        }
        let built = match found {
            Ok(built) => built,
            Err(Miss { reason, .. }) => {
                session.send(Event::Started(self.ticket.task, reason.clone()));
                builder.build(reason, self.executor(&builder.inputs)?.as_deref(), &self.ctx)?
            }
        };
        if let Some(shared) = shared
            && built.action.private.is_empty()
        {
            shared.publish(&builder.keyed.key, &built.action, &built.files, built.reason.is_some(), &self.ctx)?;
        }
        Ok((built, origin))
    }

    /// How the board differs from when it made this result.
    fn board_changes(&self, builder: &Builder, build: &Build, action: &Action) -> Result<Vec<String>> {
        let Some(executor) = self.executor(&builder.inputs)? else { return Ok(Vec::new()) };
        Ok(build::differences(&action.board, &builder.ask_board(build, executor.as_ref(), &self.ctx)?))
    }

    /// Whether something that boardrig cannot see may have had a say in the result.
    fn is_unpinned(&self, build: &Build, action: &Action, has_unknown_inputs: bool) -> bool {
        let place_is_known = match &build.place {
            Place::Host => false,
            Place::Toolchain(toolchain) => {
                matches!(&self.session.plan.tasks[*toolchain].work, Work::Toolchain(recipe, _) if recipe.is_pinned())
                    && !has_unknown_inputs
            }
            Place::Board(..) => {
                let probes = action.board.iter().filter(|(name, _)| name.starts_with("probe "));
                let answers: Vec<&String> = probes.map(|(_, answer)| answer).collect();
                let tells_its_versions = !answers.is_empty() && answers.iter().all(|answer| !answer.is_empty());
                tells_its_versions && !has_unknown_inputs || board_to_ask(self.task).is_none()
            }
        };
        build.network || !place_is_known
    }

    /// Every build is repeated on the same inputs as the first time. If each gives the same bytes, so would a rebuild
    /// of the whole chain; and one that does not cannot hide another behind it.
    fn verify(&self, builder: &Builder, built: &Built, outcome: &mut Outcome) -> Result<()> {
        let session = self.session;
        session.send(Event::Started(self.ticket.task, "rebuilding to compare".to_owned()));
        let evidence = export::task_path(".boardrig/verify", &self.task.id, "");
        let difference = builder.rebuild(
            built,
            self.executor(&builder.inputs)?.as_deref(),
            &session.project.root.join(&evidence),
            &self.ctx,
        )?;
        let declared = matches!(&self.task.work, Work::Build(build) if !build.reproducible);
        outcome.status = Status::Built;
        outcome.reason = Some(match &difference {
            None => "rebuilt to the same bytes".to_owned(),
            Some(difference) if declared => format!("not reproducible, as its recipe declares: {difference}"),
            Some(_) => "rebuilt to other bytes".to_owned(),
        });
        if let Some(difference) = difference.filter(|_| !declared) {
            let text = format!("not reproducible: {difference}; both builds are in {}", evidence.display());
            outcome.fail_gate(Finding::Text { category: Category::Unmet, text });
        }
        Ok(())
    }
}

/// `reason` is why work had to be done, if any had.
fn done(reason: Option<String>) -> Outcome {
    Outcome { status: if reason.is_some() { Status::Built } else { Status::Cached }, reason, ..Outcome::default() }
}

/// For a step on a board that may change by itself, the board's name. An emulated one is its image, which the key has.
pub(super) fn board_to_ask<'a>(task: &'a Task) -> Option<(&'a Build, &'a str)> {
    let Work::Build(build) = &task.work else { return None };
    let Place::Board(name, boards) = &build.place else { return None };
    let is_emulated = !boards.is_empty() && boards.iter().all(|device| device.board.qemu.is_some());
    if is_emulated { None } else { Some((build, name)) }
}
