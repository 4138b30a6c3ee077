//! The answer of a run that found nothing to do, with every file that it rested on.
//!
//! Reading and planning a thousand recipes costs ten times as much as looking at their files. While none of those has
//! changed, the same question has the same answer. Only a run whose tasks depend on files alone leaves a receipt:
//! whether a toolchain, a download, a secret or a board is as it was cannot be told from here.

use super::Summary;
use crate::build;
use crate::plan::{Input, Place, Plan, Work, real_path};
use boardrig_core::{Cancel, Digest, fs};
use boardrig_recipe::{Project, STATE_DIR};
use boardrig_results::Status;
use boardrig_store::{self as store, Blobs, Links, Store};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::fs::Metadata;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

/// Beyond this, a folder input costs as much to watch as to scan.
const MAX_PATHS: usize = 200_000;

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
        let holds =
            is_recent && receipt.question == with_path(question) && stamps(&receipt.paths, |_| true)? == receipt.stamps;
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
        if let Ok(text) =
            serde_json::to_vec(&Receipt { question: with_path(question), issued: began, paths, stamps, answer })
        {
            let _ = fs::write_atomic(&place(&project.root), text);
        }
    }
}

/// `PATH` decides which programs the scripts find.
fn with_path(question: Digest) -> Digest {
    Digest::of(format!("{question} {:?}", std::env::var_os("PATH")))
}

fn place(root: &Path) -> PathBuf {
    root.join(STATE_DIR).join("receipt.json")
}

/// Every path that the run may have looked at. A folder stands for its list of names.
fn grounds(project: &Project, plan: &Plan, summary: &Summary) -> Option<Vec<PathBuf>> {
    let (root, store_dir) = (&project.root, Store::dir(&project.state_dir()));
    let mut paths = BTreeSet::from_iter(project.definitions()?);
    paths.extend([root.join(boardrig_lock::FILE), store_dir.join(store::INDEX), std::env::current_exe().ok()?]);
    let mut trees = BTreeSet::new();
    for (index, outcome) in &summary.outcomes {
        let task = &plan.tasks[*index];
        match &task.work {
            Work::Build(build) if matches!(build.place, Place::Host) && build.command.script.secrets.0.is_empty() => {
                let templates = build.command.script.templates.values();
                trees.extend(templates.map(|template| (template.span.file.dir.clone(), true)));
            }
            Work::Image(..) => {}
            _ => return None,
        }
        let inputs = task.work.bindings()?.values().filter_map(Input::path);
        trees.extend(inputs.map(|input| (input.to_owned(), build::keeps_links(task))));
        let folder = root.join(super::out_folder(project, task));
        if task.is_target || folder.exists() {
            trees.insert((folder, true));
        }
        paths.extend(outcome.implicit_paths.iter().cloned());
        paths.extend(outcome.provenance.iter().map(|statement| root.join(statement)));
        paths.extend(outcome.outputs.iter().map(|output| Blobs::at(&store_dir).path(&output.sha256)));
    }
    let out = real_path(&root.join("out"));
    for (tree, keeps_links) in trees {
        // A link or folder on the way may be swapped for another whose files are just as old.
        let on_the_way = |step: &&Path| step.is_symlink() || step.parent().is_some_and(|above| above.starts_with(root));
        let unknown: Vec<&Path> = tree.ancestors().skip(1).take_while(|step| !paths.contains(*step)).collect();
        paths.extend(unknown.into_iter().filter(on_the_way).map(Path::to_owned));
        if tree.is_dir() {
            let links = if keeps_links { Links::Keep } else { Links::Follow { out: &out } };
            paths.extend(store::walk_input(&tree, links, &Cancel::default()).ok()?.into_iter().map(|found| found.path));
        }
        paths.insert(tree);
        if paths.len() > MAX_PATHS {
            return None;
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
