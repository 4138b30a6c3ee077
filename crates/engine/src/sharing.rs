//! A project's side of the shared cache: opening it, deciding what may go in, and exchanging result history.
//!
//! Each finished run is one object, `v1/results/ID/FINISHED-SHA256.json.zst`, so writers never meet.

use crate::plan::{Place, Plan, Task, Work};
use boardrig_core::{Class, Context, Digest, Error, Result, TaskContext};
use boardrig_exec::container::Cluster;
use boardrig_recipe::{CacheMode, Project};
use boardrig_results::{Database, Run, archive};
use boardrig_store::shared::{Address, Shared};
use serde::Serialize;
use std::collections::HashMap;
use std::io::{BufReader, BufWriter, Seek};
use std::sync::Arc;

const MODE: &str = "BOARDRIG_CACHE";
const CLUSTER: &str = "BOARDRIG_CLUSTER";
const RESULTS: &str = "v1/results/";
const MAX_RUN: u64 = 4 << 30;

/// The project's shared cache, unless it has none or it is switched off.
pub fn open(project: &Project) -> Result<Option<Shared>> {
    let Some(cache) = &project.settings.cache else { return Ok(None) };
    let mode = match std::env::var(MODE).unwrap_or_default().to_lowercase().as_str() {
        "" => cache.mode,
        "read-write" => CacheMode::ReadWrite,
        "read-only" => CacheMode::ReadOnly,
        "off" => CacheMode::Off,
        other => {
            return Err(Error::usage(format!("{MODE} cannot be `{other}`")).help("use read-write, read-only or off"));
        }
    };
    if mode == CacheMode::Off {
        return Ok(None);
    }
    let s3 = &cache.s3;
    let address = Address {
        endpoint: s3.endpoint.as_ref().map(|endpoint| endpoint.0.as_str()),
        bucket: &s3.bucket.0,
        region: s3.region.as_deref(),
        prefix: s3.prefix.as_ref().map_or("", |prefix| &prefix.0),
    };
    let shared = Shared::open(&address, mode == CacheMode::ReadWrite, &project.state_dir());
    shared.map(Some).map_err(|error| error.during("the shared cache").with_class(Class::Usage))
}

/// The project's cluster, unless it is switched off or its files could not pass through the shared cache.
pub fn cluster(project: &Project, shared: Option<&Arc<Shared>>, ctx: &TaskContext) -> Result<Option<Arc<Cluster>>> {
    let Some(settings) = &project.settings.cluster else { return Ok(None) };
    match std::env::var(CLUSTER).unwrap_or_default().to_lowercase().as_str() {
        "" | "on" => {}
        "off" => return Ok(None),
        other => return Err(Error::usage(format!("{CLUSTER} cannot be `{other}`")).help("use on or off")),
    }
    let shared = shared.filter(|shared| shared.is_writable());
    if shared.is_none() {
        ctx.info("containers run on this machine, since the cluster needs to write to the shared cache");
    }
    Ok(shared.map(|shared| Arc::new(Cluster::new(settings.kubernetes.clone(), shared.clone()))))
}

/// Whether the task's key covers all that its outputs follow from. A board, an unpinned host, the network and
/// secrets lie outside it.
pub fn is_shareable(plan: &Plan, task: &Task) -> bool {
    if let Work::Image(image, _) = &task.work {
        return image.secrets.0.is_empty();
    }
    let Work::Build(build) = &task.work else { return true };
    let Place::Toolchain(toolchain) = build.place else { return false };
    build.cache
        && !build.network
        && build.command.script.secrets.0.is_empty()
        && matches!(&plan.tasks[toolchain].work, Work::Toolchain(recipe, _) if recipe.is_pinned())
}

/// How many runs an exchange moved, and how many it could not read.
#[derive(Default, Serialize)]
pub struct Exchanged {
    pub received: usize,
    pub sent: usize,
    pub damaged: usize,
}

/// Takes in the runs that others have shared, and shares this project's if the cache may be written.
pub fn exchange(shared: &Shared, database: &Database, receive: bool, ctx: &TaskContext) -> Result<Exchanged> {
    let mut listed: Vec<SharedRun> =
        shared.bucket.list(RESULTS, &ctx.cancel)?.iter().filter_map(|name| parse(name)).collect();
    // A run that was resumed has finished more than once, and the last one counts.
    listed.sort();
    let theirs: HashMap<&str, &SharedRun> = listed.iter().map(|run| (run.id.as_str(), run)).collect();
    let ours = database.everything()?;
    let ended: HashMap<&str, i64> = ours.iter().map(|run| (run.id.as_str(), finished(run).unwrap_or(0))).collect();
    let mut exchanged = Exchanged::default();
    for (id, run) in &theirs {
        // The ledger keeps a run that was removed here from coming back.
        if !receive || ended.get(id).is_some_and(|ours| *ours >= run.finished) || shared.ledger.has(&run.object) {
            continue;
        }
        match import(shared, run, database, ctx) {
            Ok(()) => exchanged.received += 1,
            Err(error) if matches!(error.class, Class::Lab | Class::Cancelled) => return Err(error),
            Err(error) => {
                shared.warn_of(error, "delete it, and a machine that has the run will share it again", ctx)?;
                exchanged.damaged += 1;
            }
        }
    }
    for run in &ours {
        let Some(at) = finished(run) else { continue };
        if !shared.is_writable() || theirs.get(run.id.as_str()).is_some_and(|known| known.finished >= at) {
            continue;
        }
        let mut export = Vec::new();
        archive::export(database, std::slice::from_ref(run), BufWriter::new(&mut export))?;
        let name = format!("{RESULTS}{}/{at}-{}.json.zst", run.id, Digest::of(&export));
        shared.put(&name, ctx, |to| to.write_all(&export).context(|| "cannot send it"))?;
        shared.ledger.add(&name);
        exchanged.sent += 1;
    }
    Ok(exchanged)
}

/// The same for a run, which a fault of the cache must not fail.
pub fn try_exchange(shared: &Shared, project: &Project, receive: bool, ctx: &TaskContext) {
    if shared.is_reachable()
        && (receive || shared.is_writable())
        && let Err(error) =
            Database::open(&project.state_dir()).and_then(|database| exchange(shared, &database, receive, ctx))
    {
        let _ = shared.warn_of(error, "result history was not exchanged", ctx);
    }
}

/// In milliseconds. An interrupted run stays where it can be resumed.
fn finished(run: &Run) -> Option<i64> {
    let at = run.finished.or(run.published.then_some(run.started))?;
    if run.exit == Some(Class::Cancelled.exit_code()) { None } else { Some(at.as_millisecond()) }
}

/// A run in the bucket, as the name of its object describes it.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct SharedRun {
    id: String,
    finished: i64,
    sha256: Digest,
    object: String,
}

fn parse(name: &str) -> Option<SharedRun> {
    let (id, rest) = name.strip_suffix(".json.zst")?.split_once('/')?;
    let (finished, sha256) = rest.rsplit_once('-')?;
    let object = format!("{RESULTS}{name}");
    Some(SharedRun { id: id.to_owned(), finished: finished.parse().ok()?, sha256: sha256.parse().ok()?, object })
}

fn import(shared: &Shared, run: &SharedRun, database: &Database, ctx: &TaskContext) -> Result<()> {
    let failed = "cannot use a temporary file";
    let file = tempfile::tempfile().context(|| failed)?;
    shared.get(&run.object, run.sha256, MAX_RUN, &file, ctx)?;
    archive::import(database, &run.object, || (&file).rewind().map(|()| BufReader::new(&file)).context(|| failed))?;
    shared.ledger.add(&run.object);
    Ok(())
}
