//! `git:`, through the machine's git, so that its credential helpers, SSH keys and address rewrites apply.
//!
//! One commit is fetched into a throwaway repository and exported exactly as committed, whatever the user's
//! line-ending settings and the repository's attributes say.

use super::cache::insert;
use super::{Attempt, Origin, http, tool, unpack};
use boardrig_core::{Class, Error, Result, TaskContext, fs};
use boardrig_recipe::{Source, Text};
use boardrig_store::Files;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

const AS_COMMITTED: &str = "* -text -ident -filter -working-tree-encoding -export-ignore -export-subst\n";
const MAX_SUBMODULE_DEPTH: usize = 8;
/// A run does not need to know where a branch is, so it does not wait long for that.
const HEAD_TIMEOUT: Duration = Duration::from_secs(5);

/// Git's settings that hold a secret, which go through the environment since a command line is public.
pub type Settings = Vec<(String, String)>;

struct Repository<'a> {
    attempt: &'a Attempt<'a>,
    dir: tempfile::TempDir,
    settings: &'a [(String, String)],
}

/// The files of the pinned commit, or else of the recipe's revision. Only the first address gets the token.
pub fn fetch(attempt: &Attempt, address: &Text, is_first: bool) -> Result<(Files, Origin)> {
    let (address, settings) = access(attempt.place, address, is_first, attempt.ctx)?;
    let revision = attempt.commit.or(attempt.place.revision.as_ref().map(|revision| revision.as_str()));
    let (files, commit) = export(attempt, &address, revision.unwrap_or("HEAD"), &settings, 0)?;
    Ok((files, Origin { commit: Some(commit), ..Origin::default() }))
}

/// Says, as a sentence, if the branch that the recipe names has left the pinned commit, or is gone. A tag or a commit
/// has no head, and a remote that cannot be asked is only noted.
pub fn behind(attempt: &Attempt) -> Option<String> {
    let address = attempt.place.git.first()?;
    let pinned = attempt.commit?;
    let revision = attempt.place.revision.as_ref();
    let branch = revision.map_or("HEAD", |revision| revision.as_str());
    // The catalog's pins move with boardrig's releases.
    if pinned.starts_with(branch) || revision.unwrap_or(address).span.file.catalog {
        return None;
    }
    compare_head(attempt, address, branch, pinned).unwrap_or_else(|error| {
        if error.class != Class::Cancelled {
            attempt.ctx.info(format!("cannot tell whether {branch} still is the pinned commit: {error}"));
        }
        None
    })
}

/// Asks the remote for `behind`, unless the run is offline.
fn compare_head(attempt: &Attempt, address: &Text, branch: &str, pinned: &str) -> Result<Option<String>> {
    if !address.is_path() && !address.starts_with("file://") && attempt.need_network().is_err() {
        return Ok(None);
    }
    let (address, settings) = access(attempt.place, address, true, attempt.ctx)?;
    let repository = Repository { attempt, dir: attempt.cache.scratch()?, settings: &settings };
    let is_full = branch == "HEAD" || branch.starts_with("refs/");
    let name = if is_full { branch.to_owned() } else { format!("refs/heads/{branch}") };
    let tag = format!("refs/tags/{}", branch.trim_start_matches("refs/tags/"));
    let mut command = repository.command()?;
    command.args(["ls-remote", "--", &address, &name, &tag, branch]);
    let listing = tool::output_within(command, Some(HEAD_TIMEOUT), attempt.ctx)?;
    let commits: HashMap<&str, &str> =
        listing.lines().filter_map(|line| line.split_once('\t')).map(|(commit, name)| (name, commit)).collect();
    // Where both exist, a fetch takes the tag.
    if commits.contains_key(tag.as_str()) {
        return Ok(None);
    }
    // The second is a name such as `pull/7/head`.
    Ok(match commits.get(name.as_str()).or(commits.get(format!("refs/{branch}").as_str())) {
        Some(head) if *head == pinned => None,
        Some(head) => Some(format!("its pin {pinned:.12} is behind {branch}, which has moved to {head:.12}")),
        None => Some(format!(
            "its pin {pinned:.12} is of {branch}, which the remote no longer has: name another `revision`"
        )),
    })
}

/// The address as git takes it, and the settings that carry the token.
pub fn access(place: &Source, address: &Text, is_first: bool, ctx: &TaskContext) -> Result<(String, Settings)> {
    let address = if address.is_path() { address.written_path()?.display().to_string() } else { address.value.clone() };
    let mut settings = Vec::new();
    if is_first
        && let Some(url) = url::Url::parse(&address).ok().filter(|url| url.scheme().starts_with("http"))
        && let Some(authorization) = http::authorization(place, Some("x-access-token"), ctx)?
    {
        ctx.log.hide(authorization.trim_start_matches("Basic "));
        let scope = format!("http.{}/", url.origin().ascii_serialization());
        settings.push((format!("{scope}.extraHeader"), format!("Authorization: {authorization}")));
        // git would send the header on to wherever it is redirected.
        settings.push((format!("{scope}.followRedirects"), "false".to_owned()));
    }
    Ok((address, settings))
}

fn export(
    attempt: &Attempt,
    address: &str,
    revision: &str,
    settings: &[(String, String)],
    depth: usize,
) -> Result<(Files, String)> {
    let Attempt { cache, ctx, .. } = attempt;
    if !address.starts_with('/') && !address.starts_with("file://") {
        attempt.need_network()?;
    }
    ctx.status(format!("fetching {revision} with git"));
    let repository = Repository { attempt, dir: cache.scratch()?, settings };
    repository.git(&["init", "--quiet", "--bare", "--template="])?;
    fs::write_atomic(&repository.dir.path().join("info/attributes"), AS_COMMITTED)?;
    let help = if attempt.pin.is_some() && attempt.commit.is_some() && depth == 0 {
        format!("if history was rewritten, move on with `boardrig lock --update {}`", attempt.id)
    } else {
        "check the address and `revision`; a private repository needs a `token` or an SSH key".to_owned()
    };
    let commit = repository.fetch(address, revision).map_err(|error| error.or_help(help))?;
    repository.git(&["-c", "tar.umask=022", "archive", "--format=tar", "--output=export.tar", &commit])?;
    let mut files = unpack::whole(&repository.dir.path().join("export.tar"), cache, ctx)?;
    let attributes = files.0.get(".gitattributes").and_then(|item| std::fs::read_to_string(&item.from).ok());
    if attempt.pin.is_none() && attributes.is_some_and(|text| text.contains("filter=lfs")) {
        ctx.warn(format!("{} uses Git LFS: its large files are only pointers; fetch them with `url`", attempt.id));
    }
    if attempt.place.submodules {
        let listing = repository.git(&["ls-tree", "-r", "-z", &commit])?;
        let links = listing.split('\0').filter_map(|line| line.strip_prefix("160000 commit ")?.split_once('\t'));
        for (linked, path) in links {
            let url = repository.submodule_url(&commit, path)?;
            if depth == MAX_SUBMODULE_DEPTH {
                return Err(Error::failed(format!("submodules are nested more than {MAX_SUBMODULE_DEPTH} deep")));
            }
            let inner = export(attempt, &locate(address, &url)?, linked, settings, depth + 1);
            let (inner, _) = inner.map_err(|error| error.during(format!("submodule {path}")))?;
            for (name, item) in inner.0 {
                insert(&mut files, &format!("{path}/{name}"), item)?;
            }
        }
    }
    Ok((files, commit))
}

fn is_local(address: &str) -> bool {
    address.starts_with("file:") || address.starts_with('/') || !address.contains(':')
}

/// A submodule's address, which may be relative to its parent's.
fn locate(parent: &str, submodule: &str) -> Result<String> {
    if !submodule.starts_with("./") && !submodule.starts_with("../") {
        if is_local(submodule) && !is_local(parent) {
            return Err(Error::failed(format!("a remote repository's submodule names the local path {submodule}")));
        }
        return Ok(submodule.to_owned());
    }
    let mut base = parent.trim_end_matches('/').to_owned();
    let mut rest = submodule;
    while let Some((step @ ("." | ".."), after)) = rest.split_once('/') {
        if step == ".." {
            base.truncate(base.rfind('/').or(base.rfind(':').map(|colon| colon + 1)).unwrap_or(0));
        }
        rest = after;
    }
    Ok(format!("{base}{}{rest}", if base.ends_with(':') { "" } else { "/" }))
}

/// The `.git` folder of a checkout, or a bare repository itself.
pub fn folder_of(repository: &Path) -> Result<PathBuf> {
    if repository.join(".git").exists() {
        Ok(repository.join(".git"))
    } else if repository.join("HEAD").exists() {
        Ok(repository.to_owned())
    } else {
        Err(Error::failed(format!("{} is not a git repository", repository.display())))
    }
}

/// git on the repository in this folder, whatever the environment says.
pub fn command(dir: &Path, settings: &[(String, String)]) -> Result<Command> {
    let mut command = tool::command("git", "a `git` source needs the git program")?;
    command
        .current_dir(dir.ancestors().find(|folder| folder.is_dir()).unwrap_or(dir))
        .env("GIT_DIR", dir)
        .env("GIT_TERMINAL_PROMPT", "0");
    // Set when boardrig runs from a git hook.
    for name in ["GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_COMMON_DIR"] {
        command.env_remove(name);
    }
    // A question from ssh would wait for ever, since no task has the terminal.
    if std::env::var_os("SSH_ASKPASS").is_none() {
        command.env("SSH_ASKPASS", "false");
    }
    command.env("SSH_ASKPASS_REQUIRE", "force");
    let mut count: usize = std::env::var("GIT_CONFIG_COUNT").ok().and_then(|n| n.parse().ok()).unwrap_or(0);
    for (key, value) in settings {
        command.env(format!("GIT_CONFIG_KEY_{count}"), key).env(format!("GIT_CONFIG_VALUE_{count}"), value);
        count += 1;
    }
    command.env("GIT_CONFIG_COUNT", count.to_string());
    command.args(["-c", "http.lowSpeedLimit=1", "-c", "http.lowSpeedTime=300", "-c", "maintenance.auto=false"]);
    Ok(command)
}

impl Repository<'_> {
    fn command(&self) -> Result<Command> {
        command(self.dir.path(), self.settings)
    }

    fn git(&self, arguments: &[&str]) -> Result<String> {
        let mut command = self.command()?;
        command.args(arguments);
        tool::output(command, self.attempt.ctx).map_err(|error| error.during("git"))
    }

    fn commit_of(&self, name: &str) -> Result<String> {
        Ok(self.git(&["rev-parse", "--verify", "--end-of-options", &format!("{name}^{{commit}}")])?.trim().to_owned())
    }

    fn fetch_refs(&self, options: &[&str], address: &str, refs: &[&str]) -> Result<String> {
        self.git(&[&["fetch", "--quiet", "--no-tags"], options, &["--", address], refs].concat())
    }

    /// Fetches a revision, and returns its commit.
    fn fetch(&self, address: &str, revision: &str) -> Result<String> {
        let shallow = match self.fetch_refs(&["--depth=1"], address, &[revision]) {
            Ok(_) => return self.commit_of("FETCH_HEAD"),
            Err(error) if error.class != Class::Failed => return Err(error),
            Err(error) => error,
        };
        // A short hash cannot be asked for, nor a full one from some servers, nor a depth from a plain web server.
        self.fetch_refs(&[], address, &["+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*"])?;
        self.commit_of(revision)
            .or_else(|_| self.fetch_refs(&[], address, &[revision]).and_then(|_| self.commit_of("FETCH_HEAD")))
            .map_err(|_| shallow.during(format!("{revision} is not there")))
    }

    /// The address that a commit's `.gitmodules` gives for the submodule at this path.
    fn submodule_url(&self, commit: &str, path: &str) -> Result<String> {
        let settings = self.git(&["config", "-z", "--list", &format!("--blob={commit}:.gitmodules")])?;
        let settings: Vec<(&str, &str)> = settings.split('\0').filter_map(|line| line.split_once('\n')).collect();
        let named = settings.iter().find(|(key, value)| key.ends_with(".path") && *value == path);
        let section = named.and_then(|(key, _)| key.strip_suffix(".path"));
        let found = section.and_then(|section| settings.iter().find(|(key, _)| *key == format!("{section}.url")));
        let url = found.map(|(_, url)| (*url).to_owned());
        url.ok_or_else(|| Error::failed(format!("the submodule {path} has no address in .gitmodules")))
    }
}

#[cfg(test)]
mod tests {
    use super::locate;

    #[test]
    fn a_submodule_is_found_from_its_parent() {
        assert_eq!(locate("https://example.com/a/b.git/", "../c.git").unwrap(), "https://example.com/a/c.git");
        assert_eq!(locate("git@example.com:a/b", "../../c/d").unwrap(), "git@example.com:c/d");
        assert_eq!(locate("/srv/a", "./b").unwrap(), "/srv/a/b");
        assert!(locate("https://example.com/a", "/home/me/private").is_err());
    }
}
