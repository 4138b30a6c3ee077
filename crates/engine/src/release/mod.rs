//! A release in one file, from which a machine with no network and empty caches builds the same bytes.
//!
//! The file is a tar archive of a project that holds only what the targets need:
//!
//! ```text
//! NAME-release/
//!     boardrig.yaml, boardrig.lock, recipes/…   the project; `recipes` picks the documents, `local` the files
//!     boardrig, README.txt                      this program, and what to do with it
//!     boardrig-release/
//!         record.json                           the `Record`: what is here, and what a rebuild must give
//!         blobs/, toolchains/                   what sources and toolchains would download
//!         files/, moved.json                    local files that have no place in the project, and where they went
//! ```
//!
//! `needs` says what no archive can hold, `secrets` keeps those out, and `pack` writes the file.

mod local;
mod needs;
mod pack;
mod recipes;
mod record;
mod secrets;

pub use needs::gaps;
pub use pack::Format;
pub use record::{Difference, Record};

use crate::build::gather_for;
use crate::plan::{Plan, Planner, Task, Work};
use crate::{LockedPlan, Workspace};
use boardrig_core::{Context, Digest, Error, Result, TaskContext, fs, text};
use boardrig_lock::toolchain;
use boardrig_recipe::{ARCHIVE_DIR, MOVED_PATHS, MovedPaths, Project};
use boardrig_store::{self as store, Entry, Files, Item};
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

const SETTINGS: &str = "boardrig.yaml";
const BINARY: &str = "boardrig";
const README: &str = "README.txt";

/// What to archive, once it has been built.
pub struct Request<'a> {
    pub locked: &'a LockedPlan<'a>,
    pub workspace: &'a Workspace,
    pub output: &'a Path,
    pub format: Format,
    /// Whether this program goes in too.
    pub with_binary: bool,
}

/// An archive that has been written.
pub struct Archived {
    pub sha256: Digest,
    pub size: u64,
    pub record: Record,
}

/// The archive's one top folder, which is named after the first target.
pub fn folder_name(plan: &Plan) -> String {
    let first = targets(plan).min_by_key(|task| &task.id);
    format!("{}-release", first.map_or("boardrig", |task| task.recipe.name.as_str()))
}

fn targets<'a>(plan: &'a Plan<'a>) -> impl Iterator<Item = &'a Task<'a>> {
    plan.tasks.iter().filter(|task| task.is_target)
}

/// Writes the archive. It appears whole or not at all.
pub fn write(request: &Request, ctx: &TaskContext) -> Result<Archived> {
    let Request { locked, workspace, .. } = request;
    let scratch = workspace.scratch("archive-")?;
    let mut contents = Contents { files: Files::default(), scratch: scratch.path().join("written") };
    let mut record = Record::of(locked)?;

    ctx.status("gathering the inputs");
    let project_files = project_files(locked)?;
    for (path, text) in &project_files {
        contents.write(path, text)?;
    }
    let local = local::find(locked, workspace, ctx)?;
    check_project(locked, &project_files, &local::in_place(&local), &scratch.path().join("trial"))?;
    let moved = local::place(&local, &locked.project.root, &mut contents)?;
    contents.write(&format!("{ARCHIVE_DIR}/{MOVED_PATHS}"), json(&moved))?;
    add_sources(locked, &mut contents)?;
    let is_private = secrets::check(locked.project, &project_files, &contents.files, &local, ctx)?;

    record.needs = needs::of(locked, workspace)?;
    record.needs.extend(add_toolchains(request, &scratch.path().join("toolchains"), &mut contents, ctx)?);
    if request.with_binary {
        let program = store::scan(Path::new("/proc/self/exe"), None, &ctx.cancel)?;
        contents.add(BINARY, program.0.into_values().next().expect("a file's scan has that file"));
    }
    contents.write(README, record.readme(request.with_binary))?;
    record.files = contents.files.tree();
    for (path, text) in record.stored() {
        contents.write(&path, text)?;
    }

    ctx.status("writing");
    let (sha256, size) = pack::write(&contents.files, &folder_name(&locked.plan), request, is_private, ctx)?;
    Ok(Archived { sha256, size, record })
}

/// The files of the archive so far.
struct Contents {
    files: Files,
    /// Holds those that are written for it.
    scratch: PathBuf,
}

impl Contents {
    /// Adds an entry, and the folders above it.
    fn add(&mut self, path: &str, item: Item) {
        for (slash, _) in path.match_indices('/') {
            self.files.0.entry(path[..slash].to_owned()).or_insert_with(folder);
        }
        self.files.0.insert(path.to_owned(), item);
    }

    /// Adds a file with this content.
    fn write(&mut self, path: &str, content: impl AsRef<[u8]>) -> Result<()> {
        let content = content.as_ref();
        let sha256 = Digest::of(content);
        let from = self.scratch.join(sha256.to_string());
        fs::with_parents(&from, || std::fs::write(&from, content)).context(|| format!("cannot write {path}"))?;
        self.add(path, Item { entry: Entry::File { sha256, size: content.len() as u64, executable: false }, from });
        Ok(())
    }
}

fn folder() -> Item {
    Item { entry: Entry::Folder, from: PathBuf::new() }
}

fn json(value: &impl serde::Serialize) -> String {
    serde_json::to_string_pretty(value).expect("its keys are strings") + "\n"
}

/// The paths and texts of the settings, the lock and the recipes. The settings name no shared cache and no cluster, so
/// that a rebuild builds.
fn project_files(locked: &LockedPlan) -> Result<Vec<(String, String)>> {
    let ids: BTreeSet<&String> = targets(&locked.plan).map(|task| &task.id).collect();
    let settings = format!("format: 1\ndefault: {}\n", serde_json::json!(ids));
    let recipes = recipes::needed(locked.project, &locked.plan);
    let mut in_use: BTreeSet<String> = recipes.iter().map(|recipe| recipe.id()).collect();
    in_use.extend(recipes.iter().flat_map(|recipe| recipe.catalog_digests()).map(|(id, _)| id));
    let lock = locked.lockfile.excerpt(&in_use, boardrig_image::FORMAT)?;
    let mut files = vec![(SETTINGS.to_owned(), settings), (boardrig_lock::FILE.to_owned(), lock)];
    files.extend(recipes::files(&recipes));
    Ok(files)
}

/// Plans the archive's project in `dir`, with the local files left where they are, and expects the same tasks. A fault
/// would otherwise show only years later.
fn check_project(locked: &LockedPlan, files: &[(String, String)], paths: &MovedPaths, dir: &Path) -> Result<()> {
    for (path, text) in files {
        fs::write_atomic(&dir.join(path), text)?;
    }
    fs::write_atomic(&dir.join(ARCHIVE_DIR).join(MOVED_PATHS), json(paths))?;
    let mut errors = Vec::new();
    if let Some(project) = Project::load(dir.to_owned(), &mut errors) {
        let mut planner = Planner::new(&project, &[]);
        planner.targets(&[]);
        let found: BTreeSet<String> = planner.finish(&mut errors).tasks.into_iter().map(|task| task.id).collect();
        let wanted: BTreeSet<String> = locked.plan.tasks.iter().map(|task| task.id.clone()).collect();
        if found != wanted {
            errors
                .push(Error::usage(format!("these tasks differ: {}", text::list(found.symmetric_difference(&wanted)))));
        }
    }
    let Some(error) = errors.into_iter().next() else { return Ok(()) };
    Err(error
        .during("the archive's project would not work")
        .help("name other recipes' outputs by reference, not by path"))
}

/// Adds the files of every source as blobs, with the listing that a pin may name.
fn add_sources(locked: &LockedPlan, contents: &mut Contents) -> Result<()> {
    let pinned = locked.lockfile.digests();
    for (index, _) in locked.plan.tasks.iter().enumerate().filter(|(_, task)| matches!(task.work, Work::Fetch(_))) {
        let files = &locked.products.get(index)?.files;
        for item in files.0.values() {
            if let Entry::File { sha256, size, .. } = item.entry {
                let blob = Item { entry: Entry::File { sha256, size, executable: false }, from: item.from.clone() };
                contents.add(&format!("{ARCHIVE_DIR}/blobs/{sha256}"), blob);
            }
        }
        let listing = serde_json::to_vec(&files.tree()).expect("a tree has string keys");
        let digest = Digest::of(&listing);
        if pinned.contains(&digest) {
            contents.write(&format!("{ARCHIVE_DIR}/blobs/{digest}"), listing)?;
        }
    }
    Ok(())
}

/// Adds what installing each toolchain takes, by way of `dir`, and returns what a machine still needs for them.
fn add_toolchains(request: &Request, dir: &Path, contents: &mut Contents, ctx: &TaskContext) -> Result<Vec<String>> {
    let Request { locked, workspace, .. } = request;
    let mut needs = Vec::new();
    fs::create_dir(dir)?;
    for task in &locked.plan.tasks {
        let Work::Toolchain(recipe, _) = &task.work else { continue };
        let inputs = &gather_for(task, &locked.plan, &locked.products, workspace, &ctx.cancel)?;
        let index = &workspace.store.index;
        let request = toolchain::Request { id: &task.id, recipe, inputs, index, lockfile: &locked.lockfile };
        let lacking = toolchain::archive(&request, dir, ctx).map_err(|error| error.during(&task.id))?;
        needs.extend(lacking.iter().map(|need| format!("{}: {need}", task.id)));
    }
    for (path, item) in store::scan(dir, None, &ctx.cancel)?.0 {
        contents.add(&format!("{ARCHIVE_DIR}/{}/{path}", toolchain::TOOLCHAINS), item);
    }
    Ok(needs)
}
