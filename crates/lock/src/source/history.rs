//! The commits of a git source: what a revision stands for, and which commits lie between two.
//!
//! A repository on this machine is only read. Any other is mirrored in the user's cache, without its files where the
//! server allows that.

use super::git::{self, Settings};
use super::{any_of, tool};
use crate::Lockfile;
use boardrig_core::{Class, Digest, Error, Result, TaskContext, fs};
use boardrig_recipe::Source;
use std::collections::HashMap;
use std::path::{Path, PathBuf};

/// Below the user's cache.
const MIRRORS: &str = "git";
/// What a mirror calls the remote's `HEAD`.
const REMOTE_HEAD: &str = "refs/boardrig/head";

/// One commit.
#[derive(Clone, Debug, PartialEq)]
pub struct Commit {
    pub id: String,
    pub parents: Vec<String>,
    pub subject: String,
}

/// A source's repository, as of when this was opened.
pub struct History {
    id: String,
    branch: String,
    dir: PathBuf,
    /// For a mirror that may ask its remote for more.
    remote: Option<Settings>,
    ctx: TaskContext,
}

/// The mirrors, which `gc` may delete whole.
pub fn histories(cache_dir: &Path) -> Vec<PathBuf> {
    let entries = cache_dir.join(MIRRORS).read_dir().into_iter().flatten().flatten();
    entries.map(|entry| entry.path()).filter(|path| path.is_dir()).collect()
}

impl History {
    /// Asks the remote for what is new. Offline, it is what the last run saw.
    pub fn open(id: &str, source: &Source, lockfile: &Lockfile, ctx: &TaskContext) -> Result<History> {
        if source.git.is_empty() {
            return Err(Error::usage(format!("{id} has no revisions, since it is not a `git` source")));
        }
        let source = &*lockfile.redirected(id, source);
        let branch = source.revision.as_ref().map_or("HEAD", |revision| revision.as_str());
        any_of(id, &source.git, ctx, |written, is_first| {
            let (address, settings) = git::access(source, written, is_first, ctx)?;
            let mut history = History {
                id: id.to_owned(),
                branch: branch.to_owned(),
                dir: PathBuf::from(&address),
                remote: None,
                ctx: ctx.clone(),
            };
            if written.is_path() {
                history.dir = git::folder_of(&history.dir)?;
                return Ok(history);
            }
            history.dir = lockfile.cache_dir.join(MIRRORS).join(Digest::of(&address).short());
            if !address.starts_with("file://")
                && let Err(offline) = lockfile.need_network(&format!("read the history of {id}"))
            {
                history.commit_of("HEAD").ok_or(offline)?;
                ctx.warn(format!("the run is offline, so the branches of {id} are where an earlier run saw them"));
                return Ok(history);
            }
            history.remote = Some(settings);
            history.update(&address).map_err(|error| error.during(format!("cannot read the history of {id}")))?;
            Ok(history)
        })
    }

    fn update(&self, address: &str) -> Result<()> {
        let _turn = self.take_turn()?;
        self.ctx.status("fetching its history with git");
        fs::create_dir(&self.dir)?;
        self.git(&["init", "--quiet", "--bare", "--template="])?;
        self.git(&["config", "--", "remote.origin.url", address])?;
        self.fetch(&["+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*"])?;
        self.git(&["symbolic-ref", "HEAD", REMOTE_HEAD])?;
        // A remote's `HEAD` may name a branch that it does not have, and ours must not stay where it was then.
        match self.fetch(&[&format!("+HEAD:{REMOTE_HEAD}")]) {
            Err(error) if error.class == Class::Failed => self.git(&["update-ref", "-d", REMOTE_HEAD]).map(drop),
            fetched => fetched,
        }
    }

    fn take_turn(&self) -> Result<std::fs::File> {
        fs::lock(&self.dir.with_extension("lock"), "another run to fetch the history", &self.ctx)
    }

    fn fetch(&self, refs: &[&str]) -> Result<()> {
        let options =
            ["fetch", "--quiet", "--no-tags", "--prune", "--update-head-ok", "--filter=tree:0", "--", "origin"];
        self.git(&[&options, refs].concat()).map(drop)
    }

    fn git(&self, arguments: &[&str]) -> Result<String> {
        let mut command = git::command(&self.dir, self.remote.as_deref().unwrap_or_default())?;
        command.args(arguments).env("GIT_NO_LAZY_FETCH", "1");
        tool::output(command, &self.ctx).map_err(|error| error.during("git"))
    }

    fn commit_of(&self, revision: &str) -> Option<String> {
        let found =
            self.git(&["rev-parse", "--verify", "--quiet", "--end-of-options", &format!("{revision}^{{commit}}")]);
        let commit = found.ok()?.trim().to_owned();
        commit.bytes().all(|byte| byte.is_ascii_hexdigit()).then_some(commit)
    }

    /// Asks the remote for what no branch or tag has, such as `pull/7/head` or a commit that was rebased away.
    fn fetch_alone(&self, revision: &str) -> Result<Option<String>> {
        if self.remote.is_none() || revision.starts_with(['-', '+', '^']) || revision.contains([':', '*']) {
            return Ok(None);
        }
        let _turn = self.take_turn()?;
        match self.fetch(&[revision]) {
            Ok(()) => Ok(self.commit_of("FETCH_HEAD")),
            Err(error) if error.class == Class::Failed => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// The full id of a revision, in any form that git takes, such as `v1.2`, `main~3` or a short id.
    pub fn resolve(&self, revision: &str) -> Result<String> {
        let name = revision.split(['~', '^']).next().unwrap_or_default();
        if let Some(tag) = self.commit_of(&format!("refs/tags/{name}"))
            && self.commit_of(&format!("refs/heads/{name}")).is_some_and(|branch| branch != tag)
        {
            let error = Error::usage(format!("{} has both a branch and a tag `{name}`", self.id));
            return Err(error.help(format!("write `heads/{name}` or `tags/{name}`")));
        }
        if let Some(commit) = self.commit_of(revision) {
            return Ok(commit);
        }
        self.ctx.cancel.check()?;
        self.fetch_alone(revision)?.ok_or_else(|| {
            let help = "name a branch, a tag or a commit that its repository has; a shallow clone lacks the older ones";
            Error::usage(format!("{} has no revision `{revision}`", self.id)).help(help)
        })
    }

    /// Whether the recipe names a branch, or none, and not a tag or a commit.
    pub fn names_a_branch(&self) -> bool {
        let prefixes = ["refs/heads/", "refs/remotes/origin/"];
        self.branch == "HEAD"
            || prefixes.iter().any(|prefix| self.commit_of(&format!("{prefix}{}", self.branch)).is_some())
    }

    /// The head of the recipe's branch.
    pub fn head(&self) -> Result<String> {
        if let Some(head) = self.commit_of(&format!("refs/heads/{}", self.branch)) {
            return Ok(head);
        }
        self.resolve(&self.branch).map_err(|error| match error.class {
            Class::Usage => {
                error.with_class(Class::Failed).help("name a branch that it has as the source's `revision`")
            }
            _ => error,
        })
    }

    fn log(&self, arguments: &[&str]) -> Result<Vec<Commit>> {
        let options = ["log", "-z", "--no-show-signature", "--topo-order", "--encoding=UTF-8", "--format=%H%n%P%n%s"];
        let listing = self.git(&[&options, arguments, &["--"]].concat())?;
        let mut commits = Vec::new();
        for entry in listing.split('\0').filter(|entry| !entry.is_empty()) {
            let mut lines = entry.splitn(3, '\n');
            commits.push(Commit {
                id: lines.next().unwrap_or_default().to_owned(),
                parents: lines.next().unwrap_or_default().split_whitespace().map(str::to_owned).collect(),
                subject: boardrig_core::text::plain(lines.next().unwrap_or_default().as_bytes()).replace('\n', " "),
            });
        }
        Ok(commits)
    }

    /// The commit with this id.
    pub fn commit(&self, id: &str) -> Result<Commit> {
        self.log(&["--max-count=1", id])?.pop().ok_or_else(|| Error::failed(format!("{} lacks {id}", self.id)))
    }

    /// The commits that `to` has and `from` lacks, newest first.
    pub fn between(&self, from: &str, to: &str) -> Result<Vec<Commit>> {
        self.log(&[&format!("{from}..{to}")])
    }

    /// The newest commit that both have, if they have one.
    pub fn merge_base(&self, one: &str, other: &str) -> Option<String> {
        Some(self.git(&["merge-base", one, other]).ok()?.trim().to_owned())
    }

    /// A line of commits from an ancestor to `to`, both included, each a parent of the next. It keeps to first parents
    /// where it can, so that a merged branch is one step.
    pub fn line(&self, ancestor: &str, to: &str) -> Result<Vec<Commit>> {
        let between = self.log(&["--ancestry-path", &format!("{ancestor}..{to}")])?;
        let mut left: HashMap<String, Commit> = between.into_iter().map(|commit| (commit.id.clone(), commit)).collect();
        let mut line = Vec::new();
        let mut next = left.remove(to);
        while let Some(commit) = next {
            let parent = commit.parents.iter().find(|parent| *parent == ancestor || left.contains_key(*parent));
            next = parent.and_then(|parent| left.remove(parent));
            line.push(commit);
        }
        line.push(self.commit(ancestor)?);
        line.reverse();
        Ok(line)
    }
}
