//! What an archive says of itself: which boardrig made it, what it holds and lacks, and what a rebuild must give.

use super::{gaps, json};
use crate::LockedPlan;
use boardrig_core::{Digest, Error, Result, TaskContext, parallel, text};
use boardrig_lock::{VERSION, why_images_differ};
use boardrig_recipe::ARCHIVE_DIR;
use boardrig_store::{self as store, Entry, Tree};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

const FORMAT: u64 = 1;
const RECORD: &str = "record.json";
/// The record's own hash, as `sha256sum` writes it.
const CHECKSUM: &str = "record.sha256";

/// The content of `record.json`.
#[derive(Serialize, Deserialize)]
pub struct Record {
    format: u64,
    /// The version that made the archive.
    pub boardrig: String,
    image_format: u32,
    /// The architecture of the machine that made it.
    arch: String,
    /// Each target's files, by its task's id.
    pub outputs: BTreeMap<String, Tree>,
    /// What the rebuilding machine must bring.
    pub needs: BTreeSet<String>,
    /// Why a rebuild may not give the same bytes.
    pub gaps: BTreeSet<String>,
    /// Everything else in the archive.
    pub(super) files: Tree,
}

/// An output that a rebuild did not give as it was archived.
#[derive(Serialize)]
pub struct Difference {
    pub task: String,
    pub output: String,
    /// Of a file that the archived build had.
    pub archived: Option<Digest>,
    /// Of a file that the rebuild has.
    pub rebuilt: Option<Digest>,
}

impl Record {
    /// The record of these finished targets, as yet without needs and files.
    pub(super) fn of(locked: &LockedPlan) -> Result<Record> {
        Ok(Record {
            format: FORMAT,
            boardrig: VERSION.to_owned(),
            image_format: boardrig_image::FORMAT,
            arch: std::env::consts::ARCH.to_owned(),
            outputs: outputs(locked)?,
            needs: BTreeSet::new(),
            gaps: gaps(&locked.plan),
            files: Tree::new(),
        })
    }

    /// The paths and texts of the record and its checksum.
    pub(super) fn stored(&self) -> [(String, String); 2] {
        let text = json(self);
        [(format!("{ARCHIVE_DIR}/{CHECKSUM}"), checksum(text.as_bytes())), (format!("{ARCHIVE_DIR}/{RECORD}"), text)]
    }

    /// Reads the record of the archive that was unpacked as `root`, and fails unless every file is as it says.
    pub fn open(root: &Path, ctx: &TaskContext) -> Result<Record> {
        let dir = root.join(ARCHIVE_DIR);
        if !dir.is_dir() {
            let error =
                Error::usage(format!("{} has no {ARCHIVE_DIR}/, so it is not an archived release", root.display()));
            return Err(error.help("unpack the file from `boardrig archive` with `tar xf`, and run this in its folder"));
        }
        let text = std::fs::read(dir.join(RECORD)).unwrap_or_default();
        if std::fs::read_to_string(dir.join(CHECKSUM)).ok() != Some(checksum(&text)) {
            return Err(damaged(&format!("{ARCHIVE_DIR}/{RECORD} is missing or changed")));
        }
        let document: serde_json::Value = serde_json::from_slice(&text).map_err(|cause| damaged(&cause.to_string()))?;
        if let Some(format) = document["format"].as_u64().filter(|format| *format != FORMAT) {
            let error = Error::usage(format!("the archive has format {format}, and this boardrig reads {FORMAT}"));
            return Err(error.help("use the boardrig in the archive, or upgrade boardrig"));
        }
        let record: Record = serde_json::from_value(document).map_err(|cause| damaged(&cause.to_string()))?;
        ctx.status("checking the archive");
        let faults = parallel::map(&Vec::from_iter(&record.files), |(path, entry)| {
            let is_whole = is_at(&root.join(path), entry, ctx);
            ctx.cancel.check()?;
            Ok((!is_whole).then_some(path.as_str()))
        })?;
        let faults = Vec::from_iter(faults.into_iter().flatten());
        if !faults.is_empty() {
            return Err(damaged(&format!("missing or changed: {}", text::list(faults))));
        }
        Ok(record)
    }

    /// The outputs of these finished targets that are not the archived ones.
    pub fn differences(&self, locked: &LockedPlan) -> Result<Vec<Difference>> {
        let mut rebuilt = outputs(locked)?;
        let mut differences = Vec::new();
        for (task, archived) in &self.outputs {
            let rebuilt = rebuilt.remove(task).unwrap_or_default();
            let names = BTreeSet::from_iter(archived.keys().chain(rebuilt.keys()));
            for name in names.into_iter().filter(|name| archived.get(*name) != rebuilt.get(*name)) {
                differences.push(Difference {
                    task: task.clone(),
                    output: name.clone(),
                    archived: archived.get(name).and_then(Entry::sha256),
                    rebuilt: rebuilt.get(name).and_then(Entry::sha256),
                });
            }
        }
        Ok(differences)
    }

    /// What may be why a rebuild differs, the likeliest first.
    pub fn suspects(&self) -> Vec<String> {
        let version = why_images_differ(&self.boardrig, self.image_format, boardrig_image::FORMAT);
        let mut suspects = Vec::from_iter(version.map(|version| format!("the archive was made by {version}")));
        if self.arch != std::env::consts::ARCH {
            suspects.push(format!("the archive was made on {}", self.arch));
        }
        suspects.extend(self.gaps.iter().chain(&self.needs).cloned());
        suspects
    }

    /// What someone who finds the archive needs to know.
    pub(super) fn readme(&self, has_binary: bool) -> String {
        let Record { boardrig, arch, .. } = self;
        let program = if has_binary { "./boardrig" } else { "boardrig" };
        let mut readme = format!(
            "This folder holds the recipes and inputs of a release, archived by boardrig {boardrig} on {arch} Linux.\n\n    \
             {program} rebuild\n\nchecks every file here, builds into out/ without the network, and compares the result \
             with the release:\n\n"
        );
        for (task, files) in &self.outputs {
            readme += &format!("{task}\n");
            readme.extend(files.iter().filter_map(|(name, entry)| Some(format!("    {}  {name}\n", entry.sha256()?))));
        }
        if has_binary {
            readme += "\n./boardrig is the program that made it. `ldd ./boardrig` lists the system libraries that it needs.\n";
        }
        for (title, lines) in [("Not in this folder, and needed", &self.needs), ("INCOMPLETE, because", &self.gaps)] {
            if !lines.is_empty() {
                readme += &format!("\n{title}:\n");
                readme.extend(lines.iter().map(|line| format!("- {line}\n")));
            }
        }
        readme
    }
}

fn outputs(locked: &LockedPlan) -> Result<BTreeMap<String, Tree>> {
    let targets = locked.plan.tasks.iter().enumerate().filter(|(_, task)| task.is_target);
    targets.map(|(index, task)| Ok((task.id.clone(), locked.products.get(index)?.files.tree()))).collect()
}

fn checksum(record: &[u8]) -> String {
    format!("{}  {RECORD}\n", Digest::of(record))
}

fn is_at(path: &Path, entry: &Entry, ctx: &TaskContext) -> bool {
    let Ok(found) = path.symlink_metadata() else { return false };
    match entry {
        Entry::Folder => found.is_dir(),
        Entry::Link { target } => path.read_link().is_ok_and(|link| link.as_os_str() == target.as_str()),
        Entry::File { .. } => {
            found.is_file()
                && store::scan(path, None, &ctx.cancel)
                    .is_ok_and(|file| file.0.values().all(|item| item.entry == *entry))
        }
    }
}

fn damaged(what: &str) -> Error {
    Error::failed(format!("the archive is damaged: {what}"))
        .help("unpack it again, or from another copy; to build it with changes of your own, use `boardrig run`")
}
