//! The commits that lie between two results. They are stored with a run, since a report is rendered without git.

use boardrig_core::{Result, TaskContext};
use boardrig_engine::states::history_of;
use boardrig_lock::Lockfile;
use boardrig_lock::source::History;
use boardrig_recipe::Project;
use boardrig_results::{Commit, CommitRange, Database, Measurement, Run, Status};
use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

/// How far back a cell's last result is looked for.
const MAX_RUNS_BACK: usize = 100;

type Commits = BTreeMap<String, String>;

/// Asks git once for each range.
pub struct Ranges<'a> {
    project: &'a Project,
    lockfile: Arc<Lockfile>,
    ctx: &'a TaskContext,
    histories: RefCell<HashMap<String, Result<History>>>,
    /// By source and ends. `None` for one that git could not give.
    known: RefCell<BTreeMap<[String; 3], Option<CommitRange>>>,
}

impl<'a> Ranges<'a> {
    pub fn new(project: &'a Project, lockfile: Arc<Lockfile>, ctx: &'a TaskContext) -> Self {
        Ranges { project, lockfile, ctx, histories: RefCell::default(), known: RefCell::default() }
    }

    /// For each source whose commit differs. Without its range, a cause still names the two commits.
    pub fn between(&self, old: &Commits, new: &Commits) -> Vec<CommitRange> {
        let mut ranges = Vec::new();
        for (source, to) in new {
            let Some(from) = old.get(source).filter(|from| *from != to) else { continue };
            let mut known = self.known.borrow_mut();
            let range = known.entry([source, from, to].map(String::clone)).or_insert_with(|| {
                let listed = self.list(source, from, to);
                listed.map_err(|error| self.ctx.info(format!("cannot list the commits of {source}: {error}"))).ok()
            });
            ranges.extend(range.clone());
        }
        ranges
    }

    /// The ranges between these cells of a run and the last valid result of each on its board.
    pub fn since_last_results<'c>(
        &self,
        db: &Database,
        run: &Run,
        cells: impl Iterator<Item = &'c Measurement>,
    ) -> Result<Vec<CommitRange>> {
        let from_git = cells.filter(|cell| cell.is_valid() && !cell.provenance.commits.is_empty());
        let mut open: HashMap<_, _> = from_git.map(|cell| ((cell.id.clone(), cell.board.name.clone()), cell)).collect();
        let mut ranges = Vec::new();
        if open.is_empty() {
            return Ok(ranges);
        }
        let history = db.runs()?.into_iter().filter(|other| other.started < run.started && run.continues(other));
        for earlier in history.rev().take(MAX_RUNS_BACK) {
            for past in db.summaries(&earlier.id)?.into_iter().filter(|past| past.status == Status::Measured) {
                let Some(cell) = open.remove(&(past.id, past.board)) else { continue };
                for range in self.between(&db.setup(&past.setup)?.commits, &cell.provenance.commits) {
                    if !ranges.contains(&range) {
                        ranges.push(range);
                    }
                }
            }
            if open.is_empty() {
                break;
            }
        }
        Ok(ranges)
    }

    fn list(&self, source: &str, from: &str, to: &str) -> Result<CommitRange> {
        let mut histories = self.histories.borrow_mut();
        let open = || history_of(self.project, source, &self.lockfile, &TaskContext::quiet(&self.ctx.cancel));
        let history = histories.entry(source.to_owned()).or_insert_with(open).as_ref().map_err(Clone::clone)?;
        let [from, to] = [history.resolve(from)?, history.resolve(to)?];
        let added = history.between(&from, &to)?;
        let removed = history.between(&to, &from)?;
        let newest = if added.is_empty() { &removed } else { &added }.iter().take(CommitRange::MAX_LISTED);
        let newest = newest.map(|commit| Commit { id: commit.id.clone(), subject: commit.subject.clone() }).collect();
        Ok(CommitRange { source: source.to_owned(), from, to, added: added.len(), removed: removed.len(), newest })
    }
}
