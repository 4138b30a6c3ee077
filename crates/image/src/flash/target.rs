//! The card, or a file that stands in for one.
//!
//! `Target::open` makes every check before anything is written, and never creates a file. Reads and writes bypass the
//! page cache where they can, so that a read-back tests the card itself.

use super::card::Destination;
use super::chunk::{ALIGNMENT, Chunk};
use super::{Source, device};
use crate::content::Slice;
use boardrig_core::{Context, Error, Result};
use boardrig_recipe::{SECTOR, exact_size};
use rustix::fs::{Advice, OFlags};
use std::fs::File;
use std::io::{self, Seek, SeekFrom};
use std::os::unix::fs::{FileExt, FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::Path;

/// An open card that is large enough for the image.
pub struct Target {
    file: File,
    pub name: String,
    pub size: u64,
    /// What it is, for a person who has to confirm.
    pub description: String,
    /// What it is, for the log.
    pub destination: Destination,
}

impl Target {
    /// `any_disk` admits a disk that does not look like a card. Without `writable`, only the size is checked.
    pub fn open(path: &Path, source: &Source, any_disk: bool, writable: bool) -> Result<Target> {
        let name = path.display().to_string();
        let refuse = |why: &str, help: &str| Error::usage(format!("{name} {why}")).help(help);
        let found = path.metadata().map_err(|cause| match cause.kind() {
            io::ErrorKind::NotFound => refuse(
                "does not exist",
                "insert the card and find it with `lsblk`; a file must exist too: make one with `truncate -s`",
            ),
            _ => refuse(&format!("cannot be used: {cause}"), "check the path"),
        })?;
        let is_device = found.file_type().is_block_device();
        let image = source.image.file.metadata();
        if !is_device && !found.is_file() {
            return Err(refuse("is neither a block device nor a file", "find the card with `lsblk`"));
        } else if image.is_ok_and(|image| (image.dev(), image.ino()) == (found.dev(), found.ino())) {
            return Err(refuse("is the image itself", "give the card after `--to`"));
        }
        let real = path.canonicalize().context(|| format!("cannot find {name}"))?;
        let description = if !writable {
            Ok(String::new())
        } else if is_device {
            device::check_disk(Path::new("/"), found.rdev(), any_disk)
        } else {
            device::check_file(Path::new("/"), &real)
        };
        let description = description.map_err(|error| Error { message: format!("{name} {error}"), ..error })?;
        // With O_EXCL the kernel refuses a disk that is in use, also from another mount namespace.
        let exclusive = if is_device && writable { libc::O_EXCL } else { 0 };
        let opened = File::options().read(true).write(writable).custom_flags(exclusive).open(path);
        let mut file = opened.map_err(|cause| {
            let help = match cause.kind() {
                io::ErrorKind::PermissionDenied => "build the image as yourself, then flash its file with sudo",
                io::ErrorKind::ResourceBusy => "unmount it, and stop whatever else uses it",
                _ => "check that a card is inserted, and that its lock switch is off",
            };
            refuse(&format!("cannot be opened: {cause}"), help)
        })?;
        if matches!(file.try_lock(), Err(std::fs::TryLockError::WouldBlock)) && !is_device {
            return Err(refuse("is being flashed by another process", "wait for it"));
        }
        let size = file.seek(SeekFrom::End(0)).context(|| format!("cannot find the size of {name}"))?;
        if size < source.size {
            let why =
                format!("is too small: it has {}, and the image has {}", exact_size(size), exact_size(source.size));
            if is_device {
                return Err(refuse(&why, "use a larger card, or shrink the image"));
            }
            return Err(refuse(&why, "enlarge the file with `truncate -s`"));
        }
        let real = Some(real.display().to_string());
        let destination = if is_device {
            Destination {
                device: real,
                model: Some(description.clone()),
                ..device::serials(Path::new("/"), found.rdev())
            }
        } else {
            Destination { file: real, ..Destination::default() }
        };
        Ok(Target { file, name, size, description, destination })
    }

    /// Goes past the page cache where it can, so that progress is real and a read reaches the card. A filesystem
    /// without direct I/O refuses the flag; `sync` and `forget_cache` then do the same work.
    fn prefer_direct(&self, offset: u64, bytes: &[u8]) {
        let aligned = (offset as usize | bytes.len() | bytes.as_ptr().addr()).is_multiple_of(ALIGNMENT);
        let _ = rustix::fs::fcntl_setfl(&self.file, if aligned { OFlags::DIRECT } else { OFlags::empty() });
    }

    pub(super) fn write(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        self.prefer_direct(offset, bytes);
        self.file.write_all_at(bytes, offset).context(|| format!("cannot write to {} at offset {offset}", self.name))
    }

    pub(super) fn read(&self, offset: u64, len: usize) -> Result<Chunk> {
        let mut chunk = Chunk::new(offset, len);
        self.prefer_direct(offset, chunk.bytes());
        let read = self.file.read_exact_at(chunk.bytes(), offset);
        read.context(|| format!("cannot read {} at offset {offset}", self.name)).map(|()| chunk)
    }

    pub(super) fn sync(&self) -> Result<()> {
        self.file.sync_data().context(|| format!("cannot write to {}", self.name))
    }

    pub(super) fn forget_cache(&self) {
        let _ = rustix::fs::fadvise(&self.file, 0, None, Advice::DontNeed);
    }

    /// The whole card, for reading its filesystems.
    pub(super) fn bytes(&self) -> Result<Slice> {
        self.forget_cache();
        let _ = rustix::fs::fcntl_setfl(&self.file, OFlags::empty());
        let file = self.file.try_clone().context(|| format!("cannot read {}", self.name))?;
        Ok(Slice { file: file.into(), start: 0, len: self.size })
    }

    /// Wipes a backup GPT in the last sector before `end`, since tools would restore the partitions from it.
    pub(super) fn drop_backup_gpt(&self, end: u64) -> Result<()> {
        let Some(last) = (end / SECTOR * SECTOR).checked_sub(SECTOR) else { return Ok(()) };
        if self.read(last, SECTOR as usize)?.bytes().starts_with(b"EFI PART") {
            self.write(last, &[0; SECTOR as usize])?;
        }
        Ok(())
    }
}
