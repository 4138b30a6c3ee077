//! Files to and from a board, over plain command channels and checked by SHA-256.
//!
//! Inputs stay on the board under a name made from their content, so they are sent once. A cached input is hashed again
//! the first time that a lease uses it, since a power cut may have damaged it, and after that only looked over for writes.

use super::{Command, Session};
use boardrig_core::stream::Progress;
use boardrig_core::{
    Class, Context, Digest, Error, Result, SOURCE_DATE_EPOCH, TaskContext, fs, locked, text::shell_word,
};
use boardrig_store::{Entry, Files, Item};
use bytesize::ByteSize;
use std::collections::HashMap;
use std::io::{self, Seek, Write};
use std::path::Path;
use std::sync::{Arc, Weak};
use std::time::Duration;

const INPUTS: &str = include_str!("sh/inputs.sh");

/// Without `cache_size`, older inputs are dropped past this size, but none is refused for it.
const CACHE_SIZE: u64 = 4 << 30;
/// A file of this size gets a channel to itself, and is hashed while it arrives.
const LARGE: u64 = 4 << 20;
/// Room that is left for scratch files and the file system's own needs.
const SPARE: u64 = 256 << 10;

/// An input on the board. It stays there while this value lives.
#[derive(Clone, Debug)]
pub struct Sent {
    /// The folder that holds its files.
    pub path: String,
    _in_use: Arc<()>,
}

/// The entries whose content this session has checked.
#[derive(Default)]
pub(super) struct Known(HashMap<String, Weak<()>>);

/// What the files take up on a disk.
fn footprint(files: &Files) -> u64 {
    files.0.values().map(|item| item.entry.size().max(1).next_multiple_of(4096)).sum()
}

/// An entry's name ends in its footprint, so that taking stock needs no `du`.
fn footprint_in(name: &str) -> Option<u64> {
    let (digest, size) = name.split_once('-')?;
    size.parse().ok().filter(|_| digest.len() == 32 && digest.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

/// A script that goes through this many bytes. Its deadline allows for a slow card or link; a dead one is noticed sooner,
/// by the lease.
fn handling(bytes: u64, script: &str) -> Command {
    let hasher = if bytes >= LARGE { "prefer_openssl" } else { "" };
    Command::new(format!("{INPUTS}\n{hasher}\n{script}"), Duration::from_secs(120 + bytes / 20_000))
}

/// The digests in the output of `sha256sum`, sorted. Its versions write odd file names differently, so those are left out.
fn digests(output: &str) -> Vec<Digest> {
    let mut found: Vec<Digest> =
        output.lines().filter_map(|line| line.trim_start_matches('\\').get(..64)?.parse().ok()).collect();
    found.sort();
    found
}

fn expected<'a>(items: impl Iterator<Item = &'a Item>) -> Vec<Digest> {
    let mut all: Vec<Digest> = items.filter_map(|item| item.entry.sha256()).collect();
    all.sort();
    all
}

impl Session {
    /// Makes sure that the board has these files. The session must hold the lease.
    pub fn send(&self, files: &Files, ctx: &TaskContext) -> Result<Sent> {
        let name = format!("{:.32}-{}", files.digest().to_string(), footprint(files));
        let mut known = locked(&self.known);
        let checked = known.0.contains_key(&name);
        let check = if checked { String::new() } else { format!("hashes {name};") };
        let script = format!("if is_untouched {name}; then {check} mark_used {name}; echo there; fi");
        let answer = self.ask_with(&self.in_cache(&script, if checked { 0 } else { files.size() }), None, ctx)?;
        if !answer.ends_with("there\n") || !checked && digests(&answer) != expected(files.0.values()) {
            self.make_room(&name, footprint(files), &known, ctx)?;
            self.upload(&name, files, ctx).map_err(|error| {
                let _ = self.ask_with(&self.in_cache(&format!("discard {name}.part"), 0), None, &ctx.uncancellable());
                self.explain_upload(error)
            })?;
        }
        let in_use = known.0.get(&name).and_then(Weak::upgrade).unwrap_or_default();
        let path = format!("{}/{name}", self.cache());
        known.0.insert(name, Arc::downgrade(&in_use));
        Ok(Sent { path, _in_use: in_use })
    }

    fn cache(&self) -> String {
        format!("{}/boardrig-inputs", self.workdir)
    }

    fn in_cache(&self, script: &str, bytes: u64) -> Command {
        let cache = shell_word(&self.cache());
        handling(bytes, &format!("[ -d {cache} ] || mkdir {cache}\ncd {cache}\n{script}"))
    }

    /// Drops the entries that were used longest ago until the new one fits, both the bound and the disk.
    fn make_room(&self, name: &str, needed: u64, known: &Known, ctx: &TaskContext) -> Result<()> {
        let stock = self.ask_with(&self.in_cache(&format!("discard {name}; inventory"), 0), None, ctx)?;
        let (present, used) = stock.split_once("used\n").unwrap_or((&stock, ""));
        // Some root file systems have no size to report.
        let free = present.lines().next().and_then(|kib| kib.parse::<u64>().ok());
        let mut free = free.map_or(u64::MAX, |kib| kib.saturating_mul(1024));
        let mut entries: Vec<(&str, u64)> =
            present.lines().filter_map(|name| Some((name, footprint_in(name)?))).collect();
        entries.sort_by_cached_key(|(name, _)| used.lines().position(|line| line == *name));
        let stated = self.access.board.cache_size.map(|size| size.0);
        let mut total = entries.iter().fold(needed, |total, (_, size)| total.saturating_add(*size));
        let mut dropped = Vec::new();
        for (name, size) in entries {
            let fits = total <= stated.unwrap_or(CACHE_SIZE) && needed + SPARE <= free;
            if !fits && known.0.get(name).is_none_or(|in_use| in_use.strong_count() == 0) {
                dropped.push(name);
                (total, free) = (total.saturating_sub(size), free.saturating_add(size));
            }
        }
        if needed + SPARE > free {
            let (needed, free) = (ByteSize(needed), ByteSize(free));
            return Err(self.no_space(format!("an input needs {needed}, and only {free} can be had")));
        }
        if let Some(bound) = stated.filter(|bound| total > *bound) {
            let (board, total, bound) = (self.name(), ByteSize(total), ByteSize(bound));
            return Err(Error::lab(format!(
                "the inputs in use on {board} take {total}, but its `cache_size` is {bound}"
            ))
            .help("raise `cache_size`"));
        }
        if !dropped.is_empty() {
            self.ask_with(&self.in_cache(&format!("discard {}", dropped.join(" ")), 0), None, ctx)?;
        }
        Ok(())
    }

    fn no_space(&self, detail: String) -> Error {
        let place = format!("the work folder {} on {}", self.workdir, self.name());
        Error::lab(format!("{place} is out of space: {detail}; free some, or change the board's `workdir`"))
    }

    fn explain_upload(&self, error: Error) -> Error {
        if error.class == Class::Lab && error.message.contains("No space left") {
            return self.no_space("it filled up during an upload".to_owned());
        }
        error
    }

    fn upload(&self, name: &str, files: &Files, ctx: &TaskContext) -> Result<()> {
        ctx.status(format!("sending {} to {}", ByteSize(files.size()), self.name()));
        let (large, small): (Vec<_>, Vec<_>) = files.0.iter().partition(|(_, item)| item.entry.size() >= LARGE);
        let mut done = 0;
        let mut deliver = |script: String, items: Vec<&Item>, write: &dyn Fn(&mut dyn Write) -> Result<()>| {
            let command = self.in_cache(&script, items.iter().map(|item| item.entry.size()).sum());
            let mut feed = |to: &mut dyn Write| write(&mut Progress { to, done: &mut done, total: files.size(), ctx });
            if digests(&self.ask_with(&command, Some(&mut feed), ctx)?) != expected(items.iter().copied()) {
                // The file may have changed here, which is not the board's fault.
                items.iter().try_for_each(|item| item.write_to(io::sink(), &ctx.cancel))?;
                return Err(Error::lab(format!("an input arrived damaged on {}: its SHA-256 differs", self.name()))
                    .help("check the board's storage and memory"));
            }
            Ok(())
        };
        if !small.is_empty() || large.is_empty() {
            let unpack = if small.is_empty() { "cat >/dev/null" } else { "tar -xf -" };
            let script = format!("mkdir {name}.part; cd {name}.part; {unpack}; hashes .");
            deliver(script, small.iter().map(|(_, item)| *item).collect(), &|to| archive(&small, to, ctx))?;
        }
        for (path, item) in large {
            let script = format!("receive_file {} {:o}", shell_word(&format!("{name}.part/{path}")), mode(item));
            deliver(script, vec![item], &|to| send_unhashed(item, to, ctx))?;
        }
        self.ask_with(&self.in_cache(&format!("publish {name}"), 0), None, ctx).map(drop)
    }

    /// Copies the content of a folder on the board into `local`, which is created and should be empty.
    pub fn fetch(&self, remote: &str, local: &Path, ctx: &TaskContext) -> Result<()> {
        let enter = format!("cd {}", shell_word(remote));
        let size = self.ask(&format!("{enter}; du -sk ."), ctx)?;
        let size =
            size.split_whitespace().next().and_then(|kib| kib.parse::<u64>().ok()).unwrap_or(0).saturating_mul(1024);
        let command = |script: &str| handling(size, &format!("{enter}\n{script}"));
        let stated = digests(&self.ask_with(&command("hashes ."), None, ctx)?);
        let storing = || format!("cannot store the files of {} in {}", self.name(), local.display());
        fs::create_dir(local)?;
        let mut packed = tempfile::tempfile_in(local).context(storing)?;
        let mut progress = Progress { to: &mut packed, done: &mut 0, total: size, ctx };
        self.plumb(&command("tar -cf - ."), None, &mut progress, ctx)?;
        packed.rewind().context(storing)?;
        let mut received = Vec::new();
        let mut archive = tar::Archive::new(io::BufReader::new(packed));
        archive.set_preserve_mtime(false);
        for entry in archive.entries().context(storing)? {
            let mut entry = entry.context(storing)?;
            let (kind, path) = (entry.header().entry_type(), entry.path().context(storing)?.into_owned());
            // `unpack_in` refuses what would land outside. Folders get this account's modes, so that they can be filled.
            if kind.is_dir() && path.components().all(|part| !matches!(part.as_os_str().to_str(), Some("/" | ".."))) {
                entry.unpack_in(local).context(storing)?;
                open_up(&local.join(&path), entry.header().mode().context(storing)?).context(storing)?;
            } else if (kind.is_file() || kind.is_hard_link() || kind.is_symlink())
                && entry.unpack_in(local).context(storing)?
            {
                let path = local.join(&path);
                if path.symlink_metadata().context(storing)?.is_file() {
                    let file = std::fs::File::open(path).context(storing)?;
                    received.push(fs::copy_hashing(file, io::sink(), &ctx.cancel).context(storing)?.0);
                }
            }
        }
        received.sort();
        if received != stated {
            return Err(Error::lab(format!(
                "the files in {remote} on {} changed or were damaged on their way",
                self.name()
            )));
        }
        Ok(())
    }
}

/// Other accounts get no more than they had on the board.
fn open_up(folder: &Path, mode: u32) -> io::Result<()> {
    use std::os::unix::fs::PermissionsExt;
    if folder.symlink_metadata()?.is_dir() {
        std::fs::set_permissions(folder, std::fs::Permissions::from_mode(0o700 | mode & 0o055))?;
    }
    Ok(())
}

fn mode(item: &Item) -> u32 {
    if matches!(item.entry, Entry::File { executable: false, .. }) { 0o644 } else { 0o755 }
}

/// The board hashes what arrives, so hashing it here as well would only take longer.
fn send_unhashed(item: &Item, to: &mut dyn Write, ctx: &TaskContext) -> Result<()> {
    let sending = || format!("cannot send {}", item.from.display());
    let from = io::Read::take(std::fs::File::open(&item.from).context(sending)?, item.entry.size());
    fs::copy(from, to, &ctx.cancel).context(sending)
}

fn archive(items: &[(&String, &Item)], to: &mut dyn Write, ctx: &TaskContext) -> Result<()> {
    let mut builder = tar::Builder::new(to);
    for (path, item) in items {
        let mut header = tar::Header::new_gnu();
        header.set_mode(mode(item));
        header.set_mtime(SOURCE_DATE_EPOCH);
        header.set_uid(0);
        header.set_gid(0);
        header.set_size(item.entry.size());
        let mut content = Vec::new();
        item.write_to(&mut content, &ctx.cancel)?;
        header.set_entry_type(match item.entry {
            Entry::File { .. } => tar::EntryType::Regular,
            Entry::Link { .. } => tar::EntryType::Symlink,
            Entry::Folder => tar::EntryType::Directory,
        });
        match &item.entry {
            Entry::Link { target } => builder.append_link(&mut header, path, target),
            _ => builder.append_data(&mut header, path, content.as_slice()),
        }
        .context(|| format!("cannot send {path}"))?;
    }
    builder.finish().context(|| "cannot send to the board")
}
