//! Builds: a key for each, a lookup, and otherwise a run in a scratch folder whose outputs are checked and published.
//!
//! Blobs are stored first and the index entry last, so a build that is cut short at any point is simply absent.

mod compare;
mod implicit;
mod inputs;
mod key;
mod outputs;
mod product;
mod provenance;
mod scratch;
mod workspace;

pub use inputs::{collect, gather, gather_for, keeps_links};
pub use key::{Keyed, differences};
pub use product::{Product, Products};
pub use provenance::{BUILD_TYPE, statement};
pub use workspace::{Activity, Workspace};

use crate::plan::{Build, Place, Plan, Task, Work};
use boardrig_core::{Class, Digest, Error, Result, TaskContext, fs, text};
use boardrig_exec::{BoardState, Executor, Job, Variation};
use boardrig_recipe::has_pipeline;
use boardrig_results::metrics;
use boardrig_store::{Action, Files, Inputs, shared::Shared};
use implicit::{HostScript, Implicit};
use std::collections::BTreeMap;
use std::path::Path;
use std::time::Instant;

/// One build task, with its inputs at hand.
pub struct Builder<'a> {
    pub task: &'a Task<'a>,
    pub inputs: Inputs,
    pub keyed: Keyed,
    pub implicit: Implicit,
    /// An error counts only once the script has to run.
    secrets: Result<BTreeMap<String, String>>,
    workspace: &'a Workspace,
}

pub struct Built {
    pub files: Files,
    pub action: Action,
    /// Why it ran; `None` for a cache hit.
    pub reason: Option<String>,
}

/// Why the store has no result for a build.
pub struct Miss {
    pub reason: String,
    /// It has one under the same key, made with other implicit inputs. A shared cache would have that one too.
    pub is_outdated: bool,
}

impl<'a> Builder<'a> {
    pub fn new(
        task: &'a Task<'a>,
        inputs: Inputs,
        plan: &Plan,
        products: &Products,
        workspace: &'a Workspace,
        ctx: &TaskContext,
    ) -> Result<Self> {
        let keyed = Keyed::new(task, &inputs, plan, products)?;
        let mut implicit = Implicit::default();
        let mut secrets = Ok(BTreeMap::new());
        if let Work::Build(build) = &task.work {
            let wanted = &build.command.script.secrets;
            secrets = wanted.reveal(&ctx.log).map_err(|error| error.with_class(Class::Failed));
            for name in wanted.0.keys() {
                implicit.add_secret(&task.id, name, secrets.as_ref().ok().and_then(|secrets| secrets.get(name)));
            }
            if let Some(script) = HostScript::of(build, &inputs, plan, products)? {
                implicit.add_host(script, workspace, &ctx.cancel)?;
            } else if matches!(build.place, Place::Board(..)) {
                implicit.add_board(build, &inputs)?;
            }
        }
        Ok(Builder { task, inputs, keyed, implicit, secrets, workspace })
    }

    fn is_on_board(&self) -> bool {
        matches!(&self.task.work, Work::Build(build) if matches!(build.place, Place::Board(..)))
    }

    /// The cached result, or why there is none. For a step on a board, the caller has yet to ask the board.
    pub fn lookup(&self) -> Result<Result<Built, Miss>> {
        let index = &self.workspace.store.index;
        let miss = |reason: String| Miss { reason, is_outdated: false };
        if !self.keyed.document.is_cached() {
            return Ok(Err(miss("`cache: false`".to_owned())));
        }
        let Some(action) = index.action(&self.task.id, &self.keyed.key)? else {
            return Ok(Err(miss(self.keyed.document.changes_since(index.last_document(&self.task.id)?.as_deref()))));
        };
        if action.implicit != self.implicit.values {
            let reason = text::list(differences(&action.implicit, &self.implicit.values));
            return Ok(Err(Miss { reason, is_outdated: true }));
        }
        Ok(self.restore(action).ok_or_else(|| miss("its stored outputs are missing or damaged".to_owned())))
    }

    /// What the board that would run this step says of itself now.
    pub fn ask_board(&self, build: &Build, executor: &dyn Executor, ctx: &TaskContext) -> Result<BoardState> {
        executor.ask_board(&self.job(build, &self.workspace.unused_path(""), None)?, ctx)
    }

    /// The result that another machine has shared, now also in this store.
    pub fn adopt(&self, shared: &Shared, ctx: &TaskContext) -> Result<Option<Built>> {
        let (store, key, scratch) = (&self.workspace.store, &self.keyed.key, self.workspace.scratch("shared-")?);
        let fetched = shared.fetch(key, &store.blobs, scratch.path(), ctx)?;
        // It is taken on the strength of its key, and holds until this machine changes.
        let built =
            fetched.and_then(|action| self.restore(Action { implicit: self.implicit.values.clone(), ..action }));
        if let Some(built) = &built {
            store.index.record(&self.task.id, key, &self.keyed.document.stored()?, &built.action)?;
        }
        Ok(built)
    }

    fn restore(&self, mut action: Action) -> Option<Built> {
        let files = self.workspace.store.blobs.files(&action.outputs)?;
        for path in outputs::private_copies(&files, &self.inputs) {
            if action.private.insert(path.clone()) {
                fs::set_mode(&files.0[&path].from, fs::user_mode(0o444, true)).ok()?;
            }
        }
        Some(Built { files, action, reason: None })
    }

    /// Runs it and publishes the result, unless another run does so first.
    pub fn build(&self, reason: String, executor: Option<&dyn Executor>, ctx: &TaskContext) -> Result<Built> {
        let (store, key) = (&self.workspace.store, &self.keyed.key);
        let _claim = self.workspace.claim(key, ctx)?;
        if self.keyed.document.is_cached()
            && !self.is_on_board()
            && let Some(action) = store.index.stored_action(&key.to_string())?
            && action.implicit == self.implicit.values
            && let Some(built) = self.restore(action)
        {
            return Ok(built);
        }
        let scratch = match executor.is_some_and(Executor::is_host) {
            true => self.workspace.host_scratch(&self.inputs)?,
            false => self.workspace.scratch("")?,
        };
        let (files, action) = self.execute(scratch.path(), None, executor, ctx)?;
        let files = store.blobs.absorb_outputs(files, &action.private, &ctx.cancel)?;
        ctx.cancel.check()?;
        store.index.record(&self.task.id, key, &self.keyed.document.stored()?, &action)?;
        Ok(Built { files, action, reason: Some(reason) })
    }

    /// Builds again under other conditions, and says how the result differs from `first`, if it does.
    /// Both versions of a differing result are left in `evidence`.
    pub fn rebuild(
        &self,
        first: &Built,
        executor: Option<&dyn Executor>,
        evidence: &Path,
        ctx: &TaskContext,
    ) -> Result<Option<String>> {
        let now = jiff::Timestamp::now();
        // Two seconds is the step of the coarsest file times, those of FAT and zip.
        let wait = (first.action.finished + 3 - now.as_second()).clamp(0, 3);
        ctx.cancel.sleep(std::time::Duration::from_secs(wait.unsigned_abs()))?;
        // Whichever way puts the local date on another day than UTC's.
        let time_zone = if now.as_second() % 86_400 >= 43_200 { "VFY-13:45" } else { "VFY+13:45" }.to_owned();
        let scratch = self.workspace.scratch("rebuilt-elsewhere-")?;
        ctx.log.discard();
        // 400 days change the year, the month, the day and the day of the week.
        let variation = Variation { time_zone, umask: 0o027, days: 400, hostname: "rebuilt-elsewhere" };
        let (second, _) = self.execute(scratch.path(), Some(&variation), executor, ctx)?;
        let _ = fs::remove(evidence);
        let difference = compare::first_difference(&first.files, &second);
        if difference.is_some() {
            fs::create_dir(evidence)?;
            fs::set_mode(evidence, fs::user_mode(0o755, !first.action.private.is_empty()))?;
            first.files.copy_to(&evidence.join("first"), &ctx.cancel)?;
            second.copy_to(&evidence.join("second"), &ctx.cancel)?;
        }
        Ok(difference)
    }

    fn execute(
        &self,
        dir: &Path,
        variation: Option<&Variation>,
        executor: Option<&dyn Executor>,
        ctx: &TaskContext,
    ) -> Result<(Files, Action)> {
        let _building = (!self.is_on_board()).then(|| self.workspace.enter(Activity::Building, ctx)).transpose()?;
        ctx.log.restart();
        let start = Instant::now();
        let (files, parsed) = match (&self.task.work, executor) {
            (Work::Build(build), Some(executor)) => self.run_script(build, dir, variation, executor, ctx)?,
            (Work::Image(image, bindings), _) => {
                let (out, scratch) = (dir.join("out"), dir.join("work"));
                fs::create_dir(&out).and(fs::create_dir(&scratch))?;
                let words = bindings.iter().map(|(name, input)| (name.clone(), input.words())).collect();
                let (name, identity) = (self.task.recipe.name.as_str(), self.keyed.key);
                let request = boardrig_image::Request {
                    name,
                    recipe: image,
                    inputs: &self.inputs,
                    words: &words,
                    identity,
                    out: &out,
                    scratch: &scratch,
                };
                (boardrig_image::build(request, ctx)?, Default::default())
            }
            _ => return Err(Error::failed(format!("{} is not a build", self.task.id))),
        };
        let action = Action {
            outputs: files.tree(),
            private: outputs::private(&dir.join("out"), &files, &self.inputs),
            implicit: self.implicit.values.clone(),
            board: executor.map(Executor::board_state).unwrap_or_default(),
            metrics: parsed.metrics.into_iter().collect(),
            facts: parsed.facts,
            finished: jiff::Timestamp::now().as_second(),
            seconds: start.elapsed().as_secs_f64(),
        };
        Ok((files, action))
    }

    fn run_script(
        &self,
        build: &Build,
        dir: &Path,
        variation: Option<&Variation>,
        executor: &dyn Executor,
        ctx: &TaskContext,
    ) -> Result<(Files, metrics::Parsed)> {
        let parser = build.command.parser.as_deref();
        let job = self.job(build, dir, variation)?;
        if parser.is_some() {
            ctx.log.record();
        }
        executor.run(&job, ctx).map_err(|error| explain(error, build, ctx))?;
        let parsed = match parser {
            Some(parser) => metrics::parse_masked(parser, &ctx.log.recorded()?, &ctx.log)?,
            None => Default::default(),
        };
        Ok((outputs::collect(&job.out_dir(), &build.outputs, &ctx.cancel)?, parsed))
    }

    fn job<'j>(&'j self, build: &'j Build, dir: &'j Path, variation: Option<&'j Variation>) -> Result<Job<'j>> {
        Ok(Job {
            id: &self.task.id,
            script: &build.command.script,
            inputs: &self.inputs,
            secrets: self.secrets.clone()?,
            dir,
            timeout: build.command.timeout,
            limits: build.limits,
            network: build.network,
            variation,
        })
    }
}

/// Adds what is known of why a script failed, which says more than its exit status.
fn explain(error: Error, build: &Build, ctx: &TaskContext) -> Error {
    if error.class != Class::Failed {
        return error;
    }
    if let Some(parser) = &build.command.parser
        && let Ok(output) = ctx.log.recorded()
        && let Some(cause) = metrics::failure_masked(parser, &output, &ctx.log)
    {
        return Error { message: format!("{}; {}", error.message, cause.message), ..error };
    }
    let script = &build.command.script;
    let is_silent = error.help.is_none() && ctx.log.tail(1).is_empty();
    if is_silent && script.render_under("").is_ok_and(|rendered| has_pipeline(&rendered.script, script.shell)) {
        return error
            .help("a pipe fails if any command in it does; where that is expected, write `{ grep x || true; } | …`");
    }
    error
}

/// The digest that JSON and provenance give for an output: a file's own, or that of a folder's listing.
pub fn output_digests(files: &Files, declared: &[boardrig_recipe::Text]) -> Vec<(String, Digest)> {
    let top_level = files.0.keys().filter(|path| declared.is_empty() && !path.contains('/'));
    let digest = |name: &String| match &files.0.get(&files.follow(name)?)?.entry {
        boardrig_store::Entry::File { sha256, .. } => Some(*sha256),
        _ => Some(files.select(name)?.digest()),
    };
    top_level
        .chain(declared.iter().map(|output| &output.value))
        .filter_map(|name| Some((name.clone(), digest(name)?)))
        .collect()
}
