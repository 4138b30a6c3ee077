//! Other states of a project than today's, for `run --against` and `bisect`.
//!
//! A result records its `ingredients`: the recipes with their pins, and the project's files, that went into it. Each
//! version of one is `kept`, or can be found in a `checkout` of the project's history. `restore` makes a plan of any
//! mixture of versions, and `space` lays out the mixtures and commits that lie between two results. `against` is the
//! simpler case of one other side.

mod against;
mod checkout;
pub(crate) mod ingredients;
pub(crate) mod kept;
mod restore;
mod space;

pub use against::{OtherSide, Sides};
pub use checkout::Landmark;
pub use restore::{Restorer, State};
pub use space::Between;

use boardrig_core::{Error, Result, TaskContext};
use boardrig_lock::Lockfile;
use boardrig_lock::source::History;
use boardrig_recipe::{Kind, Project, Source, Typed};

/// The name under which the logs of such states are kept.
pub const OTHER_STATE: &str = "other";

/// `SOURCE=REV` from the command line.
#[derive(Clone, Debug)]
pub struct SourceRevision {
    pub source: String,
    pub revision: String,
}

impl std::fmt::Display for SourceRevision {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{}={}", self.source, self.revision)
    }
}

impl std::str::FromStr for SourceRevision {
    type Err = String;

    fn from_str(written: &str) -> Result<Self, String> {
        match written.split_once('=').map(|(source, revision)| (source.trim(), revision.trim())) {
            Some((source, revision)) if !source.is_empty() && !revision.is_empty() => {
                Ok(SourceRevision { source: source.to_owned(), revision: revision.to_owned() })
            }
            _ => Err("write a git source's name and a revision, like `app=v1.2`".to_owned()),
        }
    }
}

impl SourceRevision {
    /// The source's id and the full commit. The plan must use that source.
    pub fn resolve(
        &self,
        project: &Project,
        plan: &crate::plan::Plan,
        lockfile: &Lockfile,
        ctx: &TaskContext,
    ) -> Result<(String, String)> {
        let name = self.source.strip_prefix("source/").unwrap_or(&self.source);
        let id = project.find(name, &[Kind::Source], None)?.id();
        if plan.tasks.iter().all(|task| task.id != id) {
            let error =
                Error::usage(format!("nothing that was asked for uses {id}, so its revision would change nothing"));
            return Err(error.help("`boardrig plan` lists what the targets need"));
        }
        let commit = history_of(project, &id, lockfile, ctx)?.resolve(&self.revision)?;
        Ok((id, commit))
    }
}

/// The history of the git source with this id.
pub fn history_of(project: &Project, id: &str, lockfile: &Lockfile, ctx: &TaskContext) -> Result<History> {
    let source = project.by_id(id).and_then(Source::of).ok_or_else(|| Error::usage(format!("there is no {id}")))?;
    History::open(id, source, lockfile, ctx)
}
