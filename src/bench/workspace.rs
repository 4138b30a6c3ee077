//! Where `bench` works: a project of its own in the user's cache, with its own store, lock and history.
//!
//! Each of the user's projects has one, which sees that project's recipes, pins and host keys. All other folders share
//! one. Its recipes are only ever in memory, so that several commands can use it at once.

use crate::{Context, diagnostic};
use boardrig_core::{Context as _, Digest, Error, Log, Notice, Result, TaskContext, fs};
use boardrig_recipe::{Project, STATE_DIR};
use std::fs::File;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

pub const SETTINGS: &str = "boardrig.yaml";
pub const LOCK: &str = "boardrig.lock";
pub const EMPTY_SETTINGS: &str = "format: 1\n";
const SUPPLIED: &str = "supplied";
const HOST_KEYS: &str = "host-keys";
/// The folder, in the one that the command works in, that gets the reports.
const REPORTS: &str = "bench-reports";
/// Unrelated files of one name would make a false history.
const REPORT: &str = "kind: report
name: default
sections: [comparison, latency, thermal, accuracy, results]
history: 1
";

pub struct Workspace {
    pub root: PathBuf,
    /// The user's project, if the command was given in one.
    pub home: Option<PathBuf>,
    /// Held while a command works here, so that no other starts the lock afresh under it.
    in_use: Option<File>,
}

impl Workspace {
    /// The workspace for the command's folder, which need not exist yet.
    pub fn locate(context: &Context) -> Result<Workspace> {
        let home = context.root().ok();
        let name = home.as_ref().map_or("default".to_owned(), |home| Digest::of(&*home.to_string_lossy()).short());
        Ok(Workspace { root: fs::user_cache()?.join("bench").join(name), home, in_use: None })
    }

    pub fn open(context: &Context) -> Result<Workspace> {
        if !context.dir.is_dir() {
            return Err(Error::usage(format!("{} is not a folder", context.dir.display())));
        }
        let mut workspace = Workspace::locate(context)?;
        fs::write_atomic(&workspace.root.join(SETTINGS), EMPTY_SETTINGS)?;
        let guard = workspace.state_dir().join("locks/in-use");
        let ctx = TaskContext::new(context.cancel(), Log::default(), |notice| {
            if let Notice::Status(waiting) = notice {
                diagnostic::say(&waiting);
            }
        });
        workspace.renew_lock(&guard, &ctx)?;
        workspace.in_use = Some(fs::lock_shared(&guard, "another `bench` to start", &ctx)?);
        if let Some(home) = &workspace.home {
            link(&home.join(SUPPLIED), &workspace.root.join(SUPPLIED))?;
        }
        workspace.remove_orphans();
        Ok(workspace)
    }

    /// Removes the workspaces of projects that are gone. The link to a project's supplied files says where it was.
    fn remove_orphans(&self) {
        let all = self.root.parent().and_then(|folder| folder.read_dir().ok());
        for workspace in all.into_iter().flatten().flatten().map(|entry| entry.path()) {
            let Ok(supplied) = workspace.join(SUPPLIED).read_link() else { continue };
            if supplied.parent().is_some_and(|project| project.try_exists().is_ok_and(|exists| !exists)) {
                let _ = fs::remove(&workspace);
            }
        }
    }

    /// Starts the lock afresh, from the project's, whenever that or boardrig itself has changed.
    fn renew_lock(&self, guard: &Path, ctx: &TaskContext) -> Result<()> {
        let theirs = self.home.as_ref().and_then(|home| std::fs::read_to_string(home.join(LOCK)).ok());
        let program = std::env::current_exe().and_then(|path| path.metadata()?.modified()).ok();
        let origin = Digest::of_json(&(&theirs, program)).to_string();
        let stamp = self.state_dir().join("lock-origin");
        // Of two commands that start together, the second must find the first one's stamp, and not wait for it to end.
        let _turn = fs::lock(&self.state_dir().join("locks/lock-origin"), "another `bench` to start", ctx)?;
        if std::fs::read_to_string(&stamp).is_ok_and(|known| known == origin) {
            return Ok(());
        }
        let _alone = fs::lock(guard, "another `bench`, which has other pins, to end", ctx)?;
        let ours = self.root.join(LOCK);
        match theirs {
            Some(theirs) => fs::write_atomic(&ours, theirs)?,
            None => fs::remove(&ours).context(|| format!("cannot remove {}", ours.display()))?,
        }
        fs::write_atomic(&stamp, origin)
    }

    pub fn state_dir(&self) -> PathBuf {
        self.root.join(STATE_DIR)
    }

    /// Lets the project and its workspace trust the same host keys.
    pub(super) fn share_host_keys(&self) -> Result<()> {
        let Some(home) = &self.home else { return Ok(()) };
        fs::create_dir(&host_keys(home))?;
        link(&host_keys(home), &host_keys(&self.root))
    }

    /// Where the recipe of a host that `bench` has met is kept, so that `boards trust` can find it.
    pub fn board_file(&self, name: &str) -> PathBuf {
        self.root.join("boards").join(boardrig_recipe::file_name(format!("{name}.yaml")))
    }

    /// These recipes over the user's project, if there is one, and over the catalog.
    pub(super) fn project(&self, recipes: &str, context: &Context) -> Result<Project> {
        let mut errors = Vec::new();
        let text = if recipes.is_empty() { REPORT.to_owned() } else { format!("{recipes}---\n{REPORT}") };
        let project = Project::made_up(self.root.clone(), self.home.as_deref(), text, &mut errors);
        context.refuse(errors)?;
        project.ok_or_else(|| Error::usage("the project cannot be read"))
    }

    /// Moves a run's reports to the command's folder, and returns where they are. Failing that, they stay here.
    pub(super) fn deliver(&self, reports: &[PathBuf], context: &Context) -> Vec<PathBuf> {
        let Some(folder) = reports.first().and_then(|report| report.parent()) else { return Vec::new() };
        let from = self.root.join(folder);
        let to = context.path(&Path::new(REPORTS).join(folder.file_name().unwrap_or_default()));
        let place = match copy_folder(&from, &to).and_then(|()| to.canonicalize()) {
            Ok(to) => {
                let _ = fs::remove(&from);
                to
            }
            Err(cause) => {
                diagnostic::say(&diagnostic::warning(&format!("cannot write {}: {cause}", to.display())));
                from
            }
        };
        reports.iter().filter_map(|report| Some(place.join(report.file_name()?))).collect()
    }
}

/// The folder of a project's remembered host keys.
pub fn host_keys(project: &Path) -> PathBuf {
    project.join(STATE_DIR).join(HOST_KEYS)
}

fn link(target: &Path, link: &Path) -> Result<()> {
    match fs::with_parents(link, || symlink(target, link)) {
        Err(cause) if cause.kind() == std::io::ErrorKind::AlreadyExists => Ok(()),
        made => made.context(|| format!("cannot make {}", link.display())),
    }
}

pub fn copy_folder(from: &Path, to: &Path) -> std::io::Result<()> {
    std::fs::create_dir_all(to)?;
    for entry in from.read_dir()? {
        let entry = entry?;
        let target = to.join(entry.file_name());
        if entry.file_type()?.is_dir() {
            copy_folder(&entry.path(), &target)?;
        } else {
            std::fs::copy(entry.path(), target)?;
        }
    }
    Ok(())
}
