//! Brings a folder back from a board, as a tar archive over a command channel.
//!
//! The board hashes the files first, and what is unpacked here must have the same digests. Nothing in the archive can
//! land outside the destination.

use super::Session;
use super::input_cache::{digests, transfer_command};
use boardrig_core::{Cancel, Context, Digest, Error, Result, TaskContext, fs, stream::Progress, text::shell_word};
use std::fs::File;
use std::io::{self, Seek};
use std::path::{Component, Path};

impl Session {
    /// Copies the content of a folder on the board into `local`, which is created and should be empty.
    pub fn fetch(&self, remote: &str, local: &Path, ctx: &TaskContext) -> Result<()> {
        let board = self.name();
        let enter = format!("cd {}", shell_word(remote));
        let usage = self.ask(&format!("{enter}; du -sk ."), ctx)?;
        let kib: u64 = usage.split_whitespace().next().and_then(|kib| kib.parse().ok()).unwrap_or(0);
        let size = kib.saturating_mul(1024);
        let expected = digests(&self.shells.capture(&transfer_command(size, &format!("{enter}\nhashes .")), ctx)?);
        let storing = format!("cannot store the files of {board} in {}", local.display());
        fs::create_dir(local)?;
        let mut archive = tempfile::tempfile_in(local).context(|| &storing)?;
        let mut progress = Progress { to: &mut archive, done: &mut 0, total: size, ctx };
        let pack = transfer_command(size, &format!("{enter}\ntar -cf - ."));
        self.shells.exec_own(&pack, None, &mut progress, ctx)?.check(board)?;
        let received = unpack(archive, local, &ctx.cancel).context(|| &storing)?;
        if received.len() != expected.len() {
            return Err(self.unhashed(received.len(), expected.len(), ""));
        }
        if received != expected {
            return Err(Error::lab(format!("the files in {remote} on {board} changed or were damaged on their way")));
        }
        Ok(())
    }
}

/// Unpacks folders, files and links, and returns the files' digests, sorted.
fn unpack(mut file: File, local: &Path, cancel: &Cancel) -> io::Result<Vec<Digest>> {
    file.rewind()?;
    let mut received = Vec::new();
    let mut archive = tar::Archive::new(io::BufReader::new(file));
    archive.set_preserve_mtime(false);
    for entry in archive.entries()? {
        let mut entry = entry?;
        let kind = entry.header().entry_type();
        let escapes = entry.path()?.components().any(|part| matches!(part, Component::RootDir | Component::ParentDir));
        let path = local.join(entry.path()?);
        // `unpack_in` refuses what would land outside. Folders get this account's modes, so that they can be filled.
        if kind.is_dir() && !escapes {
            entry.unpack_in(local)?;
            make_writable(&path, entry.header().mode()?)?;
        } else if (kind.is_file() || kind.is_hard_link() || kind.is_symlink())
            && entry.unpack_in(local)?
            && path.symlink_metadata()?.is_file()
        {
            received.push(fs::copy_hashing(File::open(path)?, io::sink(), cancel)?.0);
        }
    }
    received.sort();
    Ok(received)
}

/// Other accounts get no more than they had on the board.
fn make_writable(folder: &Path, mode: u32) -> io::Result<()> {
    use std::os::unix::fs::PermissionsExt;
    if folder.symlink_metadata()?.is_dir() {
        std::fs::set_permissions(folder, std::fs::Permissions::from_mode(0o700 | mode & 0o055))?;
    }
    Ok(())
}
