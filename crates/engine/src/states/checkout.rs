//! The project at a revision of its own git repository, in a folder of the run. The user's checkout is only read.

use crate::plan::real_path;
use boardrig_core::{Context, Error, Result, StandIns, TaskContext, fs, process};
use boardrig_recipe::{RecipeFiles, STATE_DIR, Text};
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
    /// The top of the user's checkout with the top of this one, and then each path that has no versions with itself.
    places: Vec<(PathBuf, PathBuf)>,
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

    /// Whether a git source's address leads to one of this repository's worktrees, or to where it was cloned from.
    pub fn is_at(&self, address: &Text) -> bool {
        let own = match address.written_path() {
            Ok(path) => place_of(&path.to_string_lossy()),
            Err(_) => place_of(address),
        };
        let remotes = self.git(&["config", "--get-regexp", r"^remote\..*\.url$"], None).unwrap_or_default();
        let urls = remotes.lines().filter_map(|line| line.split_once(' ')).map(|(_, url)| url);
        let worktrees = self.git(&["worktree", "list", "--porcelain"], None).unwrap_or_default();
        let folders = worktrees.lines().filter_map(|line| line.strip_prefix("worktree "));
        own == place_of(&self.top.to_string_lossy()) || urls.chain(folders).any(|place| place_of(place) == own)
    }

    /// Whether tracked files have changes that are not committed.
    pub fn is_dirty(&self) -> bool {
        self.git(&["status", "--porcelain", "--untracked-files=no"], None).is_ok_and(|changes| !changes.is_empty())
    }

    /// Writes a commit's files below `scratch`, as a checkout would.
    pub fn check_out(&self, commit: &str, scratch: &Path) -> Result<Checkout> {
        let top = scratch.join(self.top.file_name().unwrap_or("top".as_ref()));
        let mut links = Vec::new();
        // A checkout may have been made before `core.autocrlf` was set, and the two sides must not differ by that.
        let has_crlf = self.git(&["ls-files", "--eol"], None)?.lines().any(|line| line.starts_with("i/lf    w/crlf"));
        self.write_commit(commit, &self.top.join(".git"), &top, scratch, has_crlf, &mut links)?;
        let mut places = vec![(self.top.clone(), top.clone())];
        self.add_untracked(&top, &mut links, &mut places)?;
        for link in links {
            self.lead_as_before(&link, &top).context(|| format!("cannot make the link {}", link.display()))?;
        }
        let root = top.join(self.root.strip_prefix(&self.top).unwrap_or(Path::new("")));
        if !root.join("boardrig.yaml").exists() {
            return Err(Error::usage(format!("the project does not exist yet at commit {commit:.12}")));
        }
        let recipes = RecipeFiles::read(&root).map_err(|error| error.during(format!("at commit {commit:.12}")))?;
        Ok(Checkout { commit: commit.to_owned(), recipes, root, places })
    }

    /// Writes a commit of the repository in `git_dir`, with its submodules, and notes the links among its files.
    fn write_commit(
        &self,
        commit: &str,
        git_dir: &Path,
        to: &Path,
        scratch: &Path,
        has_crlf: bool,
        links: &mut Vec<PathBuf>,
    ) -> Result<()> {
        fs::create_dir(to)?;
        let index = scratch.join(".index");
        let _ = std::fs::remove_file(&index);
        let options = [
            format!("--git-dir={}", git_dir.display()),
            format!("--work-tree={}", to.display()),
            "-c".to_owned(),
            format!("core.autocrlf={has_crlf}"),
        ];
        let git = |arguments: &[&str]| {
            self.git(&Vec::from_iter(options.iter().map(String::as_str).chain(arguments.iter().copied())), Some(&index))
        };
        git(&["read-tree", commit])?;
        git(&["checkout-index", "--all"])?;
        let modules = PathBuf::from(git(&["rev-parse", "--absolute-git-dir"])?.trim_end()).join("modules");
        for (entry, path) in
            git(&["ls-tree", "-r", "-z", "--full-tree", commit])?.split('\0').filter_map(|line| line.split_once('\t'))
        {
            let inner = to.join(path);
            if entry.starts_with("120000 ") {
                links.push(inner);
            } else if let Some(linked) = entry.strip_prefix("160000 commit ") {
                let checked_out = git_dir.with_file_name(path).join(".git");
                let Some(git_dir) = [checked_out, modules.join(path)].into_iter().find(|place| place.exists()) else {
                    // Whatever reads it then fails, where an empty folder might pass.
                    let _ = std::fs::remove_dir(&inner);
                    continue;
                };
                let written = self.write_commit(linked, &git_dir, &inner, scratch, has_crlf, links);
                written.map_err(|error| error.during(format!("submodule {path}")))?;
            }
        }
        Ok(())
    }

    /// What git does not track has no versions, so it is today's at every commit. If git ignores it, its folder has it too.
    fn add_untracked(&self, top: &Path, links: &mut Vec<PathBuf>, places: &mut Vec<(PathBuf, PathBuf)>) -> Result<()> {
        let ours = [STATE_DIR, "out"].map(|folder| self.root.join(folder));
        places.extend(ours.iter().map(|folder| (folder.clone(), folder.clone())));
        for is_ignored in [true, false] {
            let mut arguments = vec!["ls-files", "-z", "--others", "--exclude-standard", "--directory"];
            arguments.extend(is_ignored.then_some("--ignored"));
            for path in self.git(&arguments, None)?.split('\0').filter(|path| !path.is_empty()) {
                let original = self.top.join(path.trim_end_matches('/'));
                let copy = top.join(path.trim_end_matches('/'));
                if ours.iter().any(|folder| original.starts_with(folder)) || copy.symlink_metadata().is_ok() {
                    continue;
                }
                let target = original.read_link().ok();
                if is_ignored || target.is_some() {
                    let make = || std::os::unix::fs::symlink(target.as_ref().unwrap_or(&original), &copy);
                    fs::with_parents(&copy, make).context(|| format!("cannot link to {path}"))?;
                    links.extend(target.map(|_| copy));
                } else {
                    places.push((original.clone(), original));
                }
            }
        }
        Ok(())
    }

    /// Has a link that would lead into the user's checkout lead into the copy, and one that leaves it go where it did.
    fn lead_as_before(&self, link: &Path, top: &Path) -> std::io::Result<()> {
        let Ok(target) = link.read_link() else { return Ok(()) };
        let original = self.top.join(link.strip_prefix(top).unwrap_or(link));
        let meant = fs::without_dots(&original.with_file_name(&target));
        let new = match real_path(&meant).strip_prefix(&self.top) {
            Ok(inside) if target.is_absolute() && top.join(inside).exists() => top.join(inside),
            _ if target.is_relative() && !link.exists() && meant.exists() && !self.is_tracked(&meant) => meant,
            _ => return Ok(()),
        };
        std::fs::remove_file(link)?;
        std::os::unix::fs::symlink(new, link)
    }

    fn is_tracked(&self, path: &Path) -> bool {
        self.git(&["ls-files", "--", &path.to_string_lossy()], None).is_ok_and(|files| !files.is_empty())
    }
}

/// An address without what differs between ways of reaching one repository: `example.com/team/app`.
fn place_of(address: &str) -> String {
    let rest = address.split_once("://").map_or(address, |(_, rest)| rest);
    let place = if rest.starts_with('/') {
        real_path(Path::new(rest)).to_string_lossy().into_owned()
    } else {
        let after_user = rest.split_once('@').map_or(rest, |(_, after)| after);
        let (host, path) =
            after_user.split_once(if address.contains("://") { '/' } else { ':' }).unwrap_or((after_user, ""));
        format!("{}/{}", host.split(':').next().unwrap_or(host), path.trim_start_matches('/')).to_lowercase()
    };
    place.trim_end_matches('/').trim_end_matches(".git").trim_end_matches('/').to_owned()
}

impl Checkout {
    /// Has its files read in place of the user's.
    pub fn stand_ins(&self) -> StandIns {
        let mut stand_ins = StandIns::default();
        for (path, other) in &self.places {
            stand_ins.insert(path, other.clone());
        }
        stand_ins
    }
}

#[cfg(test)]
mod tests {
    use super::place_of;

    #[test]
    fn one_repository_has_one_place_however_it_is_reached() {
        for address in [
            "https://ci:token@example.com/Team/app.git/",
            "git@example.com:team/app",
            "ssh://git@example.com:22/team/app",
        ] {
            assert_eq!(place_of(address), "example.com/team/app");
        }
        assert_eq!(place_of("file:///no/such/app/.git"), place_of("/no/such/app"));
    }
}
