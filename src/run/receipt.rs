//! The answer of a run that found nothing to do, with every file that it rested on.
//!
//! Reading and planning a thousand recipes costs ten times as much as looking at their files. While none of those has
//! changed, the same question has the same answer. Only a run whose tasks depend on files alone leaves a receipt:
//! whether a toolchain, a download or a board is as it was cannot be told from here.

use super::Summary;
use crate::base::{Digest, fs};
use crate::plan::{Input, Place, Plan, Work};
use crate::recipe::{Project, STATE_DIR};
use crate::results::Status;
use crate::store::{self, Blobs, Store};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::fs::Metadata;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

/// Beyond this, a folder input costs as much to watch as to scan.
const MOST_PATHS: usize = 200_000;

#[derive(Serialize, Deserialize)]
pub struct Receipt<T> {
    question: Digest,
    issued: SystemTime,
    paths: Vec<PathBuf>,
    stamps: Digest,
    answer: T,
}

impl<T: Serialize + serde::de::DeserializeOwned> Receipt<T> {
    /// The answer, unless something may have changed. It lapses so that `gc` keeps learning which builds are in use.
    pub fn redeem(root: &Path, question: Digest) -> Option<T> {
        let receipt: Self = serde_json::from_slice(&std::fs::read(place(root)).ok()?).ok()?;
        let is_recent = receipt.issued.elapsed().is_ok_and(|age| age < store::RENEW_AFTER);
        let holds = is_recent && receipt.question == question && stamps(&receipt.paths, |_| true)? == receipt.stamps;
        holds.then_some(receipt.answer)
    }

    /// Leaves one, if the run did nothing and none of its files has changed since before it `began`.
    pub fn issue(project: &Project, plan: &Plan, summary: &Summary, began: SystemTime, question: Digest, answer: T) {
        let did_nothing = summary.exit == 0 && summary.outcomes.iter().all(|(_, task)| task.status == Status::Cached);
        let stands_alone = plan.pipelines.is_empty() && plan.warnings.is_empty() && project.settings.cache.is_none();
        let Some(paths) = (did_nothing && stands_alone).then(|| grounds(project, plan, summary)).flatten() else {
            return;
        };
        let Some(stamps) = stamps(&paths, |file| store::had_settled(file, began)) else { return };
        if let Ok(text) = serde_json::to_vec(&Receipt { question, issued: began, paths, stamps, answer }) {
            let _ = fs::write_atomic(&place(&project.root), text);
        }
    }
}

fn place(root: &Path) -> PathBuf {
    root.join(STATE_DIR).join("receipt.json")
}

/// Every path that the run may have looked at. A folder stands for its list of names.
fn grounds(project: &Project, plan: &Plan, summary: &Summary) -> Option<Vec<PathBuf>> {
    let (root, store_dir) = (&project.root, Store::dir(&project.state_dir()));
    let mut paths = BTreeSet::from_iter(project.definitions()?);
    paths.extend([root.join(crate::lock::FILE), store_dir.join(store::INDEX), std::env::current_exe().ok()?]);
    let mut trees = BTreeSet::new();
    for (index, outcome) in &summary.outcomes {
        let task = &plan.tasks[*index];
        match &task.work {
            Work::Build(build) if matches!(build.place, Place::Host) => {
                trees.extend(build.command.script.templates.values().map(|template| template.span.file.dir.clone()));
            }
            Work::Image(..) => {}
            _ => return None,
        }
        trees.extend(task.work.bindings()?.values().filter_map(Input::path).map(Path::to_owned));
        trees.extend(task.is_target.then(|| root.join(super::out_folder(project, task))));
        paths.extend(outcome.provenance.iter().map(|statement| root.join(statement)));
        paths.extend(outcome.outputs.iter().map(|output| Blobs::at(&store_dir).path(&output.sha256)));
    }
    for tree in trees {
        // A link or folder on the way may be swapped for another whose files are just as old.
        let on_the_way = |step: &&Path| step.is_symlink() || step.parent().is_some_and(|above| above.starts_with(root));
        let unknown: Vec<&Path> = tree.ancestors().skip(1).take_while(|step| !paths.contains(*step)).collect();
        paths.extend(unknown.into_iter().filter(on_the_way).map(Path::to_owned));
        for entry in walkdir::WalkDir::new(&tree) {
            match entry {
                Ok(entry) if paths.len() < MOST_PATHS => paths.insert(entry.into_path()),
                _ => return None,
            };
        }
    }
    Some(paths.into_iter().collect())
}

/// A digest of each path's stamp and, for a link, its target's. `None` if `accept` refuses one.
fn stamps(paths: &[PathBuf], accept: impl Fn(&Metadata) -> bool) -> Option<Digest> {
    let mut all = String::new();
    for path in paths {
        let own = path.symlink_metadata().ok();
        let target = own.as_ref().filter(|own| own.is_symlink()).and_then(|_| path.metadata().ok());
        for file in own.iter().chain(&target) {
            all += &accept(file).then(|| store::stamp(file))?;
            all.push(',');
        }
        all.push('\n');
    }
    Some(Digest::of(all))
}
