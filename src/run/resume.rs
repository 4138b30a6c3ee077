//! `--resume`: finds the run to go on with, and what it had finished.

use boardrig_core::{Class, Result};
use boardrig_engine::Workspace;
use boardrig_results::{Database, Measurement, Run, Status};
use std::collections::HashMap;
use std::path::Path;

/// The latest run with this one's targets and `--at`, if it was interrupted or killed, with its finished cells by id.
pub fn interrupted(db: &Database, state_dir: &Path, like: &Run) -> Result<Option<(Run, HashMap<String, Measurement>)>> {
    let latest = db.runs()?.into_iter().rfind(|run| run.targets == like.targets && run.at == like.at);
    let unfinished = latest.filter(|run| run.exit.is_none_or(|exit| exit == Class::Cancelled.exit_code()));
    let Some(run) = unfinished.filter(|run| !Workspace::is_running(state_dir, &run.id)) else { return Ok(None) };
    let finished =
        db.measurements(&run.id)?.into_iter().filter(|cell| matches!(cell.status, Status::Measured | Status::Invalid));
    let finished = finished.map(|cell| (cell.id.clone(), cell)).collect();
    // Only what the run was is kept, and nothing of how it ended.
    let Run { id, started, targets, version, commits, at, .. } = run;
    Ok(Some((Run { id, started, targets, version, commits, at, ..Run::default() }, finished)))
}
