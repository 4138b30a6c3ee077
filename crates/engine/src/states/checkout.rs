//! The project at a revision of its own git repository, in a folder of the run. The user's checkout is only read.

use boardrig_core::{Context, Error, Result, StandIns, TaskContext, fs, process};
use boardrig_recipe::{RecipeFiles, STATE_DIR};
use std::path::{Path, PathBuf};
use std::process::Command;

/// Where in the project's history to look for what an earlier result was made from.
#[derive(Clone)]
pub enum Landmark {
    /// The last commit that changed this file, such as a baseline.
    LastChangeOf(PathBuf),
    /// The last commit before this time.
    Before(jiff::Timestamp),
}

/// The repository that holds a project.
pub struct Repository {
    /// The top of the user's checkout.
    pub top: PathBuf,
    root: PathBuf,
    ctx: TaskContext,
}

/// One commit's files.
pub struct Checkout {
    pub commit: String,
    pub recipes: RecipeFiles,
    /// The project's folder in it.
    pub root: PathBuf,
    top: PathBuf,
    users_top: PathBuf,
}

impl Repository {
    /// That of the project in `root`.
    pub fn of(root: &Path, ctx: &TaskContext) -> Result<Repository> {
        let mut repository = Repository { top: root.to_owned(), root: root.to_owned(), ctx: ctx.clone() };
        let top = repository.git(&["rev-parse", "--show-toplevel"], None).map_err(|error| {
            let help = "commit the project, or name a source's revision as `SOURCE=REV`";
            Error::usage(format!("the project has no revisions of its own: {error}")).help(help)
        })?;
        repository.top = PathBuf::from(top.trim_end_matches('\n'));
        Ok(repository)
    }

    fn git(&self, arguments: &[&str], index: Option<&Path>) -> Result<String> {
        let mut command = Command::new("git");
        command.current_dir(&self.top).env("LC_ALL", "C").env("GIT_OPTIONAL_LOCKS", "0");
        // Set when boardrig runs from a git hook.
        for name in ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"] {
            command.env_remove(name);
        }
        command.envs(index.map(|index| ("GIT_INDEX_FILE", index)));
        for setting in ["core.hooksPath=/dev/null", "core.splitIndex=false", "core.sparseCheckout=false"] {
            command.args(["-c", setting]);
        }
        command.args(arguments);
        let mut apart = self.ctx.clone();
        apart.log = self.ctx.log.sibling();
        process::capture(command, None, &apart)
    }

    /// The full id of a revision.
    pub fn resolve(&self, revision: &str) -> Result<String> {
        let wanted = format!("{revision}^{{commit}}");
        let found = self.git(&["rev-parse", "--verify", "--quiet", "--end-of-options", &wanted], None);
        let commit = found.ok().map(|commit| commit.trim().to_owned()).filter(|commit| !commit.starts_with('^'));
        commit.ok_or_else(|| {
            let help = "fetch it first, since a shallow clone lacks older commits; a source's revision is `SOURCE=REV`";
            Error::usage(format!("the project's repository has no revision `{revision}`")).help(help)
        })
    }

    /// The commit at a landmark, if there is one.
    pub fn find(&self, landmark: &Landmark) -> Option<String> {
        let limit = match landmark {
            Landmark::LastChangeOf(file) => vec!["--".to_owned(), self.root.join(file).to_string_lossy().into_owned()],
            Landmark::Before(time) => vec![format!("--min-age={}", time.as_second())],
        };
        let mut arguments = vec!["rev-list", "--max-count=1", "HEAD"];
        arguments.extend(limit.iter().map(String::as_str));
        Some(self.git(&arguments, None).ok()?.trim().to_owned()).filter(|commit| !commit.is_empty())
    }

    /// Whether tracked files have changes that are not committed.
    pub fn is_dirty(&self) -> bool {
        self.git(&["status", "--porcelain", "--untracked-files=no"], None).is_ok_and(|changes| !changes.is_empty())
    }

    /// Writes a commit's files below `scratch`, as a checkout would.
    pub fn check_out(&self, commit: &str, scratch: &Path) -> Result<Checkout> {
        let top = scratch.join(self.top.file_name().unwrap_or("top".as_ref()));
        fs::create_dir(&top)?;
        let index = scratch.join(".index");
        self.git(&["read-tree", commit], Some(&index))?;
        self.git(&["checkout-index", "--all", &format!("--prefix={}/", top.display())], Some(&index))?;
        self.add_submodules(commit, &top)?;
        self.add_ignored(&top)?;
        let root = top.join(self.root.strip_prefix(&self.top).unwrap_or(Path::new("")));
        if !root.join("boardrig.yaml").exists() {
            return Err(Error::usage(format!("the project does not exist yet at commit {commit:.12}")));
        }
        let recipes = RecipeFiles::read(&root).map_err(|error| error.during(format!("at commit {commit:.12}")))?;
        Ok(Checkout { commit: commit.to_owned(), recipes, root, top, users_top: self.top.clone() })
    }

    /// Each submodule at the commit that this one names, as far as the user has checked it out.
    fn add_submodules(&self, commit: &str, top: &Path) -> Result<()> {
        let listing = self.git(&["ls-tree", "-r", "-z", commit], None)?;
        for (linked, path) in
            listing.split('\0').filter_map(|line| line.strip_prefix("160000 commit ")?.split_once('\t'))
        {
            let inner = Repository { top: self.top.join(path), root: self.top.join(path), ctx: self.ctx.clone() };
            if inner.top.join(".git").exists() {
                let index = top.with_file_name(".index");
                let prefix = format!("--prefix={}/", top.join(path).display());
                let _ = std::fs::remove_file(&index);
                inner
                    .git(&["read-tree", linked], Some(&index))
                    .map_err(|error| error.during(format!("submodule {path}")))?;
                inner.git(&["checkout-index", "--all", &prefix], Some(&index))?;
                inner.add_submodules(linked, &top.join(path))?;
            }
        }
        Ok(())
    }

    /// What git ignores has no versions, so a folder has today's at every commit.
    fn add_ignored(&self, top: &Path) -> Result<()> {
        let listing =
            self.git(&["ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"], None)?;
        for path in listing.split('\0').filter(|path| !path.is_empty()).map(|path| path.trim_end_matches('/')) {
            let (original, copy) = (self.top.join(path), top.join(path));
            let is_ours = [STATE_DIR, "out"].iter().any(|folder| original.starts_with(self.root.join(folder)));
            if !is_ours && copy.symlink_metadata().is_err() && copy.parent().is_some_and(Path::is_dir) {
                std::os::unix::fs::symlink(&original, &copy).context(|| format!("cannot link to {path}"))?;
            }
        }
        Ok(())
    }
}

impl Checkout {
    /// Has its files read in place of the user's.
    pub fn stand_ins(&self) -> StandIns {
        let mut stand_ins = StandIns::default();
        stand_ins.insert(&self.users_top, self.top.clone());
        stand_ins
    }
}
