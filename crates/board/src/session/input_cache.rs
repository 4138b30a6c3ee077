//! Sends files to a board, over plain command channels and checked by SHA-256.
//!
//! Inputs stay on the board under a name made from their content, so they are sent once. A cached input is hashed again
//! the first time that a lease uses it, since a power cut may have damaged it, and after that only looked over for writes.

use super::command::{Command, Feed, Kept};
use super::{Session, workdir};
use boardrig_core::stream::Progress;
use boardrig_core::text::{self, shell_word};
use boardrig_core::{Context, Digest, Error, Result, SOURCE_DATE_EPOCH, TaskContext, fs, locked};
use boardrig_store::{Entry, Files, Item};
use bytesize::ByteSize;
use std::collections::HashMap;
use std::io::{self, Write};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

const INPUTS_SCRIPT: &str = include_str!("sh/inputs.sh");

/// Without `cache_size`, older inputs are dropped past this size, but none is refused for it.
const DEFAULT_CACHE_SIZE: u64 = 4 << 30;
/// The same in RAM, where inputs that are not in use take memory from the benchmark.
const DEFAULT_CACHE_SIZE_IN_RAM: u64 = 64 << 20;
/// A file of this size gets a channel to itself, and is hashed while it arrives.
const LARGE_FILE: u64 = 4 << 20;
/// Room that is left for scratch files and the file system's own needs.
const SPARE_BYTES: u64 = 256 << 10;

/// An input on the board. It stays there while this value lives.
#[derive(Clone, Debug)]
pub struct Sent {
    /// The folder that holds its files.
    pub path: String,
    _in_use: Arc<()>,
}

/// The folder of inputs on the board, as one session knows it.
pub struct InputCache {
    dir: String,
    /// The recipe's `cache_size`.
    max_size: Option<u64>,
    /// Past this size, older inputs are dropped.
    target_size: u64,
    checked: Mutex<Checked>,
}

/// The entries whose content this session has checked. One is in use while a [`Sent`] for it lives.
type Checked = HashMap<String, Weak<()>>;

impl InputCache {
    /// Touches nothing yet.
    pub fn new(parent: &str, is_in_ram: bool, max_size: Option<u64>) -> InputCache {
        let default_size = if is_in_ram { DEFAULT_CACHE_SIZE_IN_RAM } else { DEFAULT_CACHE_SIZE };
        let target_size = max_size.unwrap_or(default_size);
        InputCache { dir: format!("{parent}/boardrig-inputs"), max_size, target_size, checked: Mutex::default() }
    }

    /// A script that runs in the cache's folder, and goes through this many bytes.
    fn command(&self, script: &str, bytes: u64) -> Command {
        let dir = shell_word(&self.dir);
        transfer_command(bytes, &format!("[ -d {dir} ] || mkdir {dir}\ncd {dir}\n{script}"))
    }
}

/// What the files take up on a disk.
fn footprint(files: &Files) -> u64 {
    files.0.values().map(|item| item.entry.size().max(1).next_multiple_of(4096)).sum()
}

/// An entry's name ends in its footprint, so that taking stock needs no `du`.
fn footprint_in(name: &str) -> Option<u64> {
    let (digest, size) = name.split_once('-')?;
    if digest.len() == 32 && digest.bytes().all(|byte| byte.is_ascii_hexdigit()) { size.parse().ok() } else { None }
}

/// A script that goes through this many bytes. Its timeout allows for a slow card or link; a dead one is noticed sooner,
/// by the lease.
pub fn transfer_command(bytes: u64, script: &str) -> Command {
    let hasher = if bytes >= LARGE_FILE { "prefer_openssl" } else { "" };
    Command::new(format!("{INPUTS_SCRIPT}\n{hasher}\n{script}"), Duration::from_secs(120 + bytes / 20_000))
}

/// The digests in the output of `sha256sum`, sorted. Its versions write odd file names differently, so those are left out.
pub fn digests(output: &str) -> Vec<Digest> {
    let mut found: Vec<Digest> =
        output.lines().filter_map(|line| line.trim_start_matches('\\').get(..64)?.parse().ok()).collect();
    found.sort();
    found
}

fn expected_digests<'a>(items: impl Iterator<Item = &'a Item>) -> Vec<Digest> {
    let mut all: Vec<Digest> = items.filter_map(|item| item.entry.sha256()).collect();
    all.sort();
    all
}

impl Session {
    /// Makes sure that the board has these files. The session must hold the lease.
    pub fn send(&self, files: &Files, ctx: &TaskContext) -> Result<Sent> {
        let name = format!("{:.32}-{}", files.digest().to_string(), footprint(files));
        let mut checked = locked(&self.inputs.checked);
        if !self.has_intact(&name, files, checked.contains_key(&name), ctx)? {
            self.make_room(&name, footprint(files), &checked, ctx)?;
            if let Err(error) = self.upload(&name, files, ctx) {
                let _ =
                    self.shells.capture(&self.inputs.command(&format!("discard {name}.part"), 0), &ctx.uncancellable());
                return Err(error);
            }
        }
        let in_use = checked.get(&name).and_then(Weak::upgrade).unwrap_or_default();
        let path = format!("{}/{name}", self.inputs.dir);
        checked.insert(name, Arc::downgrade(&in_use));
        Ok(Sent { path, _in_use: in_use })
    }

    /// Whether the entry is on the board, unchanged. Its files are hashed unless that was done before.
    fn has_intact(&self, name: &str, files: &Files, was_hashed: bool, ctx: &TaskContext) -> Result<bool> {
        // What cannot be hashed is sent again, and if that does not mend it, the upload has the cause.
        let hash = if was_hashed { String::new() } else { format!("hashes {name} || :;") };
        let script = format!("if is_untouched {name}; then {hash} mark_used {name}; echo there; fi");
        let answer =
            self.shells.capture(&self.inputs.command(&script, if was_hashed { 0 } else { files.size() }), ctx)?;
        Ok(answer.ends_with("there\n") && (was_hashed || digests(&answer) == expected_digests(files.0.values())))
    }

    /// Drops the entries that were used longest ago until the new one fits, both `cache_size` and the disk.
    fn make_room(&self, name: &str, needed: u64, checked: &Checked, ctx: &TaskContext) -> Result<()> {
        let stock = self.shells.capture(&self.inputs.command(&format!("discard {name}; inventory"), 0), ctx)?;
        let (disk, stock) = stock.rsplit_once("entries\n").unwrap_or_default();
        let (present, used) = stock.split_once("used\n").unwrap_or((stock, ""));
        let mut free = workdir::free_kib(disk).map_or(u64::MAX, |kib| kib.saturating_mul(1024));
        let mut entries: Vec<(&str, u64)> =
            present.lines().filter_map(|name| Some((name, footprint_in(name)?))).collect();
        entries.sort_by_cached_key(|(name, _)| used.lines().position(|line| line == *name));
        let mut total = entries.iter().fold(needed, |total, (_, size)| total.saturating_add(*size));
        let mut dropped = Vec::new();
        for (name, size) in entries {
            let fits = total <= self.inputs.target_size && needed + SPARE_BYTES <= free;
            if !fits && checked.get(name).is_none_or(|in_use| in_use.strong_count() == 0) {
                dropped.push(name);
                total = total.saturating_sub(size);
                free = free.saturating_add(size);
            }
        }
        if needed + SPARE_BYTES > free {
            let detail = format!("an input needs {}, and only {} can be had", ByteSize(needed), ByteSize(free));
            return Err(self.no_space(&detail));
        }
        if let Some(max_size) = self.inputs.max_size.filter(|max_size| total > *max_size) {
            let usage = format!("the inputs in use on {} take {}", self.name(), ByteSize(total));
            let error = Error::lab(format!("{usage}, but its `cache_size` is {}", ByteSize(max_size)));
            return Err(error.help("raise `cache_size`"));
        }
        if !dropped.is_empty() {
            self.shells.capture(&self.inputs.command(&format!("discard {}", dropped.join(" ")), 0), ctx)?;
        }
        Ok(())
    }

    fn no_space(&self, detail: &str) -> Error {
        let place = format!("the work folder {} on {}", self.workdir(), self.name());
        Error::lab(format!("{place} is out of space: {detail}; free some, or change the board's `workdir`"))
    }

    /// The error for tools that end well and yet give too few or too many digests. No file is known to differ then.
    pub(super) fn unhashed(&self, files: usize, digests: usize, last_line: &str) -> Error {
        let counts = format!("{} for {}", text::count(digests, "digest"), text::count(files, "file"));
        Error::lab(format!("a transfer cannot be checked, since {} gave {counts}{last_line}", self.name()))
            .help("check that `tar`, `find -exec` and `sha256sum` work on the board")
    }

    /// Sends the small files as one archive and each large one by itself, and then gives the entry its name.
    fn upload(&self, name: &str, files: &Files, ctx: &TaskContext) -> Result<()> {
        let total = files.size();
        ctx.status(format!("sending {} to {}", ByteSize(total), self.name()));
        let (large, small): (Vec<_>, Vec<_>) = files.0.iter().partition(|(_, item)| item.entry.size() >= LARGE_FILE);
        let done = &mut 0;
        if !small.is_empty() || large.is_empty() {
            let unpack = if small.is_empty() { "cat >/dev/null" } else { "tar -xof -" };
            let script = format!("mkdir {name}.part; cd {name}.part; {unpack}; hashes .");
            let items: Vec<&Item> = small.iter().map(|(_, item)| *item).collect();
            let feed: Feed = &mut |to| archive(&small, &mut Progress { to, done, total, ctx }, ctx);
            self.upload_step(&script, &items, Some(feed), ctx)?;
        }
        for (path, item) in large {
            let script = format!("receive_file {} {:o}", shell_word(&format!("{name}.part/{path}")), mode(item));
            let feed: Feed = &mut |to| send_unhashed(item, &mut Progress { to, done, total, ctx }, ctx);
            self.upload_step(&script, &[item], Some(feed), ctx)?;
        }
        self.upload_step(&format!("publish {name}"), &[], None, ctx)
    }

    /// Runs a script that stores `items` and prints their digests, and checks those.
    fn upload_step(&self, script: &str, items: &[&Item], feed: Option<Feed>, ctx: &TaskContext) -> Result<()> {
        let command = self.inputs.command(script, items.iter().map(|item| item.entry.size()).sum());
        let mut stdout = Kept::default();
        let exit = self.shells.exec_own(&command, feed, &mut stdout, ctx)?;
        if exit.is_disk_full() {
            return Err(self.no_space("it filled up during an upload"));
        }
        exit.check(self.name())?;
        let found = digests(&stdout.text()?);
        let expected = expected_digests(items.iter().copied());
        if found.len() != expected.len() {
            return Err(self.unhashed(expected.len(), found.len(), &exit.last_line));
        }
        if found != expected {
            // The file may have changed here, which is not the board's fault.
            items.iter().try_for_each(|item| item.write_to(io::sink(), &ctx.cancel))?;
            return Err(Error::lab(format!("an input arrived damaged on {}: its SHA-256 differs", self.name()))
                .help("check the board's storage and memory"));
        }
        Ok(())
    }
}

fn mode(item: &Item) -> u32 {
    if matches!(item.entry, Entry::File { executable: false, .. }) { 0o644 } else { 0o755 }
}

/// The board hashes what arrives, so hashing it here as well would only take longer.
fn send_unhashed(item: &Item, to: &mut dyn Write, ctx: &TaskContext) -> Result<()> {
    let file = std::fs::File::open(&item.from);
    let sent = file.and_then(|file| fs::copy(io::Read::take(file, item.entry.size()), to, &ctx.cancel));
    sent.context(|| format!("cannot send {}", item.from.display()))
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
