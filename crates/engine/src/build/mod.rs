//! Builds: a key for each, a lookup, and otherwise a run in a scratch folder whose outputs are checked and published.
//!
//! `inputs` gathers a task's files, and a `Builder` takes it from there. A result holds while its `key` and its
//! `implicit` inputs are the same; if not, `reason` says why. All builds of a run share one `Workspace`.
//!
//! Blobs are stored first and the index entry last, so a build that is cut short at any point is simply absent.

mod compare;
mod describe;
mod image;
mod implicit;
mod inputs;
mod key;
mod outputs;
mod product;
mod provenance;
mod reason;
mod scratch;
mod workspace;

pub use describe::describe;
pub use inputs::{collect, gather, gather_for};
pub use key::Keyed;
pub use product::{CommonProducts, Product, Products};
pub use provenance::{Statement, statement};
pub use reason::{Reason, differences};
pub use workspace::{Activity, ReadAhead, Workspace};

use crate::plan::{Build, Place, Plan, Task, Work};
use boardrig_core::{Class, Digest, Error, Result, TaskContext, fs};
use boardrig_exec::{BoardState, Executor, Job, Variation};
use boardrig_recipe::{Script, Text, has_pipeline, task_id};
use boardrig_results::layers::LAYERS_FILE;
use boardrig_results::metrics;
use boardrig_store::{Action, Files, Inputs, shared::Shared};
use implicit::Implicit;
use std::borrow::Cow;
use std::collections::BTreeMap;
use std::path::Path;
use std::time::Instant;

/// One build task, with its inputs at hand.
pub struct Builder<'a> {
    pub task: &'a Task<'a>,
    pub inputs: Inputs,
    pub keyed: Keyed,
    pub implicit: Implicit,
    /// `None` for an image.
    script: Option<Cow<'a, Script>>,
    /// An error counts only once the script has to run.
    secrets: Result<BTreeMap<String, String>>,
    /// Of an image: what each `debian` source asks for.
    wanted: BTreeMap<String, boardrig_image::Wanted>,
    workspace: &'a Workspace,
}

/// The result of a build, made now or found in a cache.
pub struct Built {
    pub files: Files,
    pub action: Action,
    /// Why it ran; `None` for a cache hit.
    pub reason: Option<String>,
}

/// What the store has for a build.
pub enum Lookup {
    Hit(Built),
    Miss(Reason),
}

impl<'a> Builder<'a> {
    /// Works out the task's key and its implicit inputs.
    pub fn new(
        task: &'a Task<'a>,
        inputs: Inputs,
        plan: &Plan,
        products: &Products,
        workspace: &'a Workspace,
        ctx: &TaskContext,
    ) -> Result<Self> {
        let Work::Build(build) = &task.work else {
            return Builder::of_image(task, inputs, plan, workspace, ctx);
        };
        let script = products.script(&build.command)?;
        let rendered = script.render_for_key()?;
        let secrets = script.secrets.reveal(&ctx.log).map_err(|error| error.with_class(Class::Failed));
        let mut implicit = Implicit::of(build, &rendered, &inputs, plan, products, workspace, &ctx.cancel)?;
        for name in script.secrets.0.keys() {
            implicit.add_secret(&task.id, name, secrets.as_ref().ok().and_then(|secrets| secrets.get(name)));
        }
        let keyed = Keyed::of_script(&id_in_key(task, build), build, rendered, &inputs, plan, products)?;
        Ok(Builder { task, inputs, keyed, implicit, script: Some(script), secrets, wanted: BTreeMap::new(), workspace })
    }

    fn is_cached(&self) -> bool {
        !matches!(&self.task.work, Work::Build(build) if !build.cache)
    }

    fn is_on_board(&self) -> bool {
        matches!(&self.task.work, Work::Build(build) if matches!(build.place, Place::Board(..)))
    }

    /// The cached result, or why there is none. For a step on a board, the caller has yet to ask the board.
    pub fn lookup(&self) -> Result<Lookup> {
        let index = &self.workspace.store.index;
        let reason = if !self.is_cached() {
            Reason::CacheIsOff
        } else {
            match index.action(&self.task.id, &self.keyed.key)? {
                None => self.keyed.changes_since(index.last_document(&self.task.id)?.as_deref()),
                Some(action) if action.implicit != self.implicit.values => {
                    Reason::ImplicitInputsChanged(differences(&action.implicit, &self.implicit.values))
                }
                Some(action) => match self.restore(action) {
                    Some(built) => return Ok(Lookup::Hit(built)),
                    None => Reason::OutputsDamaged,
                },
            }
        };
        Ok(Lookup::Miss(reason))
    }

    /// What the board that would run this step says of itself now.
    pub fn ask_board(&self, build: &Build, executor: &dyn Executor, ctx: &TaskContext) -> Result<BoardState> {
        executor.ask_board(&self.job(build, &self.workspace.unused_path(""), None)?, ctx)
    }

    /// The result that another machine has shared, now also in this store.
    pub fn adopt(&self, shared: &Shared, ctx: &TaskContext) -> Result<Option<Built>> {
        let store = &self.workspace.store;
        let scratch = self.workspace.scratch("shared-")?;
        let fetched = shared.fetch(&self.keyed.key, &store.blobs, scratch.path(), ctx)?;
        // It is taken on the strength of its key, and holds until this machine changes.
        let built =
            fetched.and_then(|action| self.restore(Action { implicit: self.implicit.values.clone(), ..action }));
        if let Some(built) = &built {
            self.record(&built.action)?;
        }
        Ok(built)
    }

    fn record(&self, action: &Action) -> Result<()> {
        self.workspace.store.index.record(&self.task.id, &self.keyed.key, &self.keyed.stored(), action)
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
        let store = &self.workspace.store;
        let _claim = self.workspace.claim(&self.keyed.key, ctx)?;
        if self.is_cached()
            && !self.is_on_board()
            && let Some(action) = store.index.stored_action(&self.keyed.key)?
            && action.implicit == self.implicit.values
            && let Some(built) = self.restore(action)
        {
            return Ok(built);
        }
        let is_host = executor.is_some_and(Executor::is_host);
        let scratch = if is_host { self.workspace.host_scratch(&self.inputs)? } else { self.workspace.scratch("")? };
        let (files, action) = self.execute(scratch.path(), None, executor, ctx)?;
        let files = store.blobs.absorb_outputs(files, &action.private, &ctx.cancel)?;
        ctx.cancel.check()?;
        self.record(&action)?;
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
        let _building = if self.is_on_board() { None } else { Some(self.workspace.start_building(ctx)?) };
        ctx.log.restart();
        let start = Instant::now();
        let (files, parsed) = match (&self.task.work, executor) {
            (Work::Build(build), Some(executor)) => self.run_script(build, dir, variation, executor, ctx)?,
            (Work::Image(image, bindings), _) => {
                (self.build_image(image, bindings, dir, variation, ctx)?, Default::default())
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
        let mut declared = build.outputs.clone();
        // A backend that is extended with another script need not write it, so none declares it.
        if build.converts.is_some()
            && let Some(first) = declared.first()
            && job.out_dir().join(LAYERS_FILE).exists()
        {
            declared.push(Text { value: LAYERS_FILE.to_owned(), span: first.span.clone() });
        }
        Ok((outputs::collect(&job.out_dir(), &declared, &ctx.cancel)?, parsed))
    }

    fn job<'j>(&'j self, build: &'j Build, dir: &'j Path, variation: Option<&'j Variation>) -> Result<Job<'j>> {
        Ok(Job {
            id: &self.task.id,
            script: self.script.as_deref().unwrap_or(&build.command.script),
            inputs: &self.inputs,
            secrets: self.secrets.clone()?,
            dir,
            timeout: build.command.timeout,
            limits: build.limits,
            network: build.network,
            variation,
            programs: self.implicit.on_board.as_ref(),
        })
    }
}

/// A conversion's options count through its script, and its variant's name does not. So a saved variant has the very
/// bytes of the trial that was confirmed.
fn id_in_key<'t>(task: &'t Task, build: &Build) -> Cow<'t, str> {
    if build.converts.is_none() {
        return Cow::Borrowed(&task.id);
    }
    let mut axes = task.axes.clone();
    axes.remove("variant");
    Cow::Owned(task_id(task.recipe.kind, &task.recipe.name, &axes))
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
pub fn output_digests(files: &Files, declared: &[Text]) -> Vec<(String, Digest)> {
    let top_level = files.0.keys().filter(|path| declared.is_empty() && !path.contains('/'));
    let names = top_level.chain(declared.iter().map(|output| &output.value));
    names.filter_map(|name| Some((name.clone(), output_digest(files, name)?))).collect()
}

fn output_digest(files: &Files, name: &str) -> Option<Digest> {
    files.0.get(&files.follow(name)?)?.entry.sha256().or_else(|| Some(files.select(name)?.digest()))
}
