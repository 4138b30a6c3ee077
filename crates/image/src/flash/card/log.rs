//! The record of what went onto which card: one line of JSON for each, only ever appended.
//!
//! It belongs to the person and not to a project, so that one hostname is not given twice from two folders. Under `sudo`
//! it is that of the user who ran `sudo`.

use super::record::{Destination, Record};
use boardrig_core::{Context, Digest, Error, Result, TaskContext};
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

/// An open log.
pub struct FlashLog {
    pub path: PathBuf,
    file: File,
}

impl FlashLog {
    /// `boardrig/flashed.jsonl` in the user's state folder.
    fn default_path() -> Result<PathBuf> {
        let stated = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
        let state = stated.or_else(|| Some(home()?.join(".local/state")));
        state
            .map(|state| state.join("boardrig/flashed.jsonl"))
            .ok_or_else(|| Error::usage("this account has no home folder for the log").help("add `--log FILE`"))
    }

    /// Opens it before a card is touched, so that none is written that cannot be logged.
    pub fn open(stated: Option<&Path>, writable: bool) -> Result<FlashLog> {
        let path = &stated.map_or_else(FlashLog::default_path, |path| Ok(path.to_owned()))?;
        let opened = if writable { create(path) } else { File::open(path) };
        let file = opened.context(|| format!("cannot open the log {}", path.display()));
        let file = file.map_err(|error| error.help("name another with `--log FILE`"))?;
        let mut first = [b'{'];
        if !path.is_file() || file.read_at(&mut first, 0).is_err() || first != [b'{'] {
            let error = Error::usage(format!("{} is not a log of flashed cards", path.display()));
            return Err(error.help("name a new file with `--log FILE`"));
        }
        Ok(FlashLog { path: path.to_owned(), file })
    }

    fn records(&self, ctx: &TaskContext) -> Result<Vec<Record>> {
        let mut bytes = Vec::new();
        let read = io::Seek::rewind(&mut &self.file).and_then(|()| (&self.file).read_to_end(&mut bytes));
        read.context(|| format!("cannot read the log {}", self.path.display()))?;
        let mut records = Vec::new();
        for (number, line) in (1..).zip(String::from_utf8_lossy(&bytes).lines()) {
            match serde_json::from_str(line) {
                Ok(record) => records.push(record),
                Err(_) if line.trim().is_empty() => {}
                Err(cause) => ctx.warn(format!("line {number} of {} is skipped: {cause}", self.path.display())),
            }
        }
        Ok(records)
    }

    /// Fails if another card has this hostname, as far as the log knows.
    pub fn check_hostname(&self, hostname: &str, to: &Destination, ctx: &TaskContext) -> Result<()> {
        let mut holder: Option<Record> = None;
        for record in self.records(ctx)? {
            if record.ok && record.given.hostname.as_ref().is_some_and(|name| name.eq_ignore_ascii_case(hostname)) {
                holder = Some(record);
            } else if record.ok && holder.as_ref().is_some_and(|holder| holder.to.is_same_card(&record.to)) {
                holder = None;
            }
        }
        let Some(holder) = holder.filter(|holder| !holder.to.is_same_card(to)) else { return Ok(()) };
        let card = holder.to.card().or(holder.to.device.as_ref()).map_or("a card", String::as_str);
        let time = holder.time.strftime("%F %R UTC");
        let message = format!("the hostname {hostname} was given to {card} on {time}, says {}", self.path.display());
        Err(Error::usage(message).help("choose another; if this is that card or replaces it, add `--reuse-hostname`"))
    }

    /// The flashing that made the keys with this digest.
    pub fn find_keys(&self, sha256: Option<Digest>, ctx: &TaskContext) -> Result<Option<Record>> {
        Ok(self.records(ctx)?.into_iter().find(|record| record.given.keys_sha256 == sha256))
    }

    /// Appends a line in one write, so that several processes can share the log.
    pub fn append(&self, record: &Record) -> Result<()> {
        let action = format!("cannot write the log {}", self.path.display());
        let mut line = serde_json::to_string(record).context(|| &action)? + "\n";
        let mut last = [b'\n'];
        let size = self.file.metadata().context(|| &action)?.len();
        self.file.read_at(&mut last, size.saturating_sub(1)).context(|| &action)?;
        if last != [b'\n'] {
            line.insert(0, '\n');
        }
        (&self.file).write_all(line.as_bytes()).and_then(|()| self.file.sync_data()).context(|| &action)
    }
}

/// Opens a file for appending. What this makes under `sudo` is given to the user, who could not use it otherwise.
fn create(path: &Path) -> io::Result<File> {
    let path = std::path::absolute(path)?;
    let missing = Vec::from_iter(path.ancestors().take_while(|above| above.symlink_metadata().is_err()));
    let file =
        boardrig_core::fs::with_parents(&path, || File::options().read(true).append(true).create(true).open(&path))?;
    if let Some(uid) = sudo_id("SUDO_UID") {
        for made in missing {
            // A filesystem without owners refuses this, and needs none.
            let _ = std::os::unix::fs::lchown(made, Some(uid), sudo_id("SUDO_GID"));
        }
    }
    Ok(file)
}

fn sudo_id(variable: &str) -> Option<u32> {
    if !rustix::process::geteuid().is_root() {
        return None;
    }
    std::env::var(variable).ok()?.parse().ok()
}

/// The home of the person at the keyboard, also under `sudo`.
pub(super) fn home() -> Option<PathBuf> {
    let Some(uid) = sudo_id("SUDO_UID") else { return std::env::home_dir() };
    let mut strings = vec![0; 64 << 10];
    let mut found = std::ptr::null_mut();
    // SAFETY: `passwd` is plain data. The call fills it with pointers into `strings`, which outlives their use.
    unsafe {
        let mut account: libc::passwd = std::mem::zeroed();
        libc::getpwuid_r(uid, &mut account, strings.as_mut_ptr(), strings.len(), &mut found);
        if found.is_null() {
            return std::env::home_dir();
        }
        Some(std::ffi::CStr::from_ptr(account.pw_dir).to_str().ok()?.into())
    }
}
