//! Builds: a key for each, a lookup, and otherwise a run in a scratch folder whose outputs are checked and published.
//!
//! Blobs are stored first and the index entry last, so a build that is cut short at any point is simply absent.

mod compare;
mod inputs;
mod key;
mod outputs;
mod product;
mod provenance;
mod scratch;
mod workspace;

pub use inputs::{collect, gather};
pub use key::Keyed;
pub use product::{Product, Products};
pub use provenance::statement;
pub use workspace::{Activity, Workspace};

use crate::base::{Class, Digest, Error, Monitor, Result, fs};
use crate::exec::{Executor, Job, Variation};
use crate::plan::{Build, Task, Work};
use crate::store::{Action, Files, Inputs, shared::Shared};
use std::path::Path;
use std::time::Instant;

/// One build task, with its inputs at hand.
pub struct Builder<'a> {
    pub task: &'a Task<'a>,
    pub inputs: Inputs,
    pub keyed: Keyed,
    pub workspace: &'a Workspace,
}

pub struct Built {
    pub files: Files,
    pub action: Action,
    /// Why it ran; `None` for a cache hit.
    pub reason: Option<String>,
}

impl Builder<'_> {
    /// The cached result, or why there is none.
    pub fn lookup(&self) -> Result<Result<Built, String>> {
        let index = &self.workspace.store.index;
        if !self.keyed.document.is_cached() {
            return Ok(Err("`cache: false`".to_owned()));
        }
        Ok(match index.action(&self.task.id, &self.keyed.key)? {
            Some(action) => self.restore(action).ok_or_else(|| "its stored outputs are missing or damaged".to_owned()),
            None => Err(self.keyed.document.changes_since(index.last_document(&self.task.id)?.as_deref())),
        })
    }

    /// The result that another machine has shared, now also in this store.
    pub fn adopt(&self, shared: &Shared, monitor: &Monitor) -> Result<Option<Built>> {
        let (store, key, scratch) = (&self.workspace.store, &self.keyed.key, self.workspace.scratch("shared-")?);
        let built = shared.fetch(key, &store.blobs, scratch.path(), monitor)?.and_then(|action| self.restore(action));
        if let Some(built) = &built {
            store.index.record(&self.task.id, key, &self.keyed.document.stored()?, &built.action)?;
        }
        Ok(built)
    }

    fn restore(&self, action: Action) -> Option<Built> {
        Some(Built { files: self.workspace.store.blobs.files(&action.outputs)?, action, reason: None })
    }

    /// Runs it and publishes the result, unless another run does so first.
    pub fn build(&self, reason: String, executor: Option<&dyn Executor>, monitor: &Monitor) -> Result<Built> {
        let (store, key) = (&self.workspace.store, &self.keyed.key);
        let _claim = self.workspace.claim(key, monitor)?;
        let finished_meanwhile =
            store.index.stored_action(&key.to_string())?.filter(|_| self.keyed.document.is_cached());
        if let Some(built) = finished_meanwhile.and_then(|action| self.restore(action)) {
            return Ok(built);
        }
        let scratch = match executor.is_some_and(Executor::is_host) {
            true => self.workspace.host_scratch(&self.inputs)?,
            false => self.workspace.scratch("")?,
        };
        let (files, action) = self.execute(scratch.path(), None, executor, monitor)?;
        let files = store.blobs.absorb(files, &monitor.cancel)?;
        monitor.cancel.check()?;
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
        monitor: &Monitor,
    ) -> Result<Option<String>> {
        let now = jiff::Timestamp::now();
        // Two seconds is the step of the coarsest file times, those of FAT and zip.
        let wait = (first.action.finished + 3 - now.as_second()).clamp(0, 3);
        monitor.cancel.sleep(std::time::Duration::from_secs(wait.unsigned_abs()))?;
        // Whichever way puts the local date on another day than UTC's.
        let time_zone = if now.as_second() % 86_400 >= 43_200 { "VFY-13:45" } else { "VFY+13:45" }.to_owned();
        let scratch = self.workspace.scratch("rebuilt-elsewhere-")?;
        monitor.log.discard();
        let (second, _) =
            self.execute(scratch.path(), Some(&Variation { time_zone, umask: 0o027 }), executor, monitor)?;
        let _ = fs::remove(evidence);
        let difference = compare::first_difference(&first.files, &second);
        if difference.is_some() {
            first.files.copy_to(&evidence.join("first"), &monitor.cancel)?;
            second.copy_to(&evidence.join("second"), &monitor.cancel)?;
        }
        Ok(difference)
    }

    fn execute(
        &self,
        dir: &Path,
        variation: Option<&Variation>,
        executor: Option<&dyn Executor>,
        monitor: &Monitor,
    ) -> Result<(Files, Action)> {
        let on_board =
            matches!(&self.task.work, Work::Build(build) if matches!(build.place, crate::plan::Place::Board(..)));
        let _building = (!on_board).then(|| self.workspace.enter(Activity::Building, monitor)).transpose()?;
        monitor.log.restart();
        let start = Instant::now();
        let (files, parsed) = match (&self.task.work, executor) {
            (Work::Build(build), Some(executor)) => self.run_script(build, dir, variation, executor, monitor)?,
            (Work::Image(image, bindings), _) => {
                let (out, scratch) = (dir.join("out"), dir.join("work"));
                fs::create_dir(&out).and(fs::create_dir(&scratch))?;
                let words = bindings.iter().map(|(name, input)| (name.clone(), input.words())).collect();
                let (name, identity) = (self.task.recipe.name.as_str(), self.keyed.key);
                let request = crate::image::Request {
                    name,
                    recipe: image,
                    inputs: &self.inputs,
                    words: &words,
                    identity,
                    out: &out,
                    scratch: &scratch,
                };
                (crate::image::build(request, monitor)?, Default::default())
            }
            _ => return Err(Error::failed(format!("{} is not a build", self.task.id))),
        };
        let action = Action {
            outputs: files.tree(),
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
        monitor: &Monitor,
    ) -> Result<(Files, crate::metrics::Parsed)> {
        let command = &build.command;
        let job = Job {
            id: &self.task.id,
            script: &command.script,
            inputs: &self.inputs,
            secrets: command.script.secrets.reveal(&monitor.log).map_err(|error| error.with_class(Class::Failed))?,
            dir,
            timeout: command.timeout,
            limits: build.limits,
            network: build.network,
            variation,
        };
        executor.run(&job, monitor).map_err(|error| {
            // The parser may know the cause, which says more than an exit status.
            let parser = command.parser.as_ref().filter(|_| error.class == Class::Failed);
            let cause =
                parser.and_then(|parser| crate::metrics::read(parser, &monitor.log.whole().ok()?).ok()?.failure);
            match cause {
                Some(cause) => Error { message: format!("{}; {}", error.message, cause.message), ..error },
                None => error,
            }
        })?;
        let parsed = command.parser.as_ref().map(|parser| crate::metrics::parse(parser, &monitor.log.whole()?));
        let parsed = parsed.transpose()?.unwrap_or_default();
        Ok((outputs::collect(&job.out_dir(), &build.outputs, &monitor.cancel)?, parsed))
    }
}

/// The digest that JSON and provenance give for an output: a file's own, or that of a folder's listing.
pub fn output_digests(files: &Files, declared: &[crate::recipe::Text]) -> Vec<(String, Digest)> {
    let top_level = files.0.keys().filter(|path| declared.is_empty() && !path.contains('/'));
    let digest = |name: &String| match &files.0.get(&files.follow(name)?)?.entry {
        crate::store::Entry::File { sha256, .. } => Some(*sha256),
        _ => Some(files.select(name)?.digest()),
    };
    top_level
        .chain(declared.iter().map(|output| &output.value))
        .filter_map(|name| Some((name.clone(), digest(name)?)))
        .collect()
}
