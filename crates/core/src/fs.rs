//! File operations that stay correct when a process dies or another one runs beside it.
//!
//! Files are replaced by renaming, and locks are the kernel's, so they end with their process. Long copies and waits
//! for a lock can be cancelled.

use super::{Cancel, Context, Error, HashingWriter, Result, TaskContext};
use std::fs::{self, File, TryLockError};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};

/// The umask that boardrig was started with.
static USER_UMASK: AtomicU32 = AtomicU32::new(0o022);

/// Sets the umask to 022, since what a script makes must not depend on who started the run.
pub fn fix_umask() {
    let user = rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o022));
    USER_UMASK.store(user.bits() | 0o022, Ordering::Relaxed);
}

/// The mode of a file or folder that is kept for the user: what their own umask leaves of `mode`, and nothing for
/// other accounts if it is private.
pub fn user_mode(mode: u32, is_private: bool) -> u32 {
    let withheld = if is_private { 0o077 } else { USER_UMASK.load(Ordering::Relaxed) & 0o077 };
    mode & !withheld
}

/// Sets a path's permission bits.
pub fn set_mode(path: &Path, mode: u32) -> Result<()> {
    fs::set_permissions(path, fs::Permissions::from_mode(mode))
        .context(|| format!("cannot set the permissions of {}", path.display()))
}

/// Creates a folder and those above it.
pub fn create_dir(path: &Path) -> Result<()> {
    fs::create_dir_all(path).context(|| format!("cannot create {}", path.display()))
}

/// Runs an operation that makes `path`, creating the parent folders only if they turn out to be missing.
pub fn with_parents<T>(path: &Path, make: impl Fn() -> io::Result<T>) -> io::Result<T> {
    match (make(), path.parent()) {
        (Err(error), Some(parent)) if error.kind() == io::ErrorKind::NotFound => {
            fs::create_dir_all(parent)?;
            make()
        }
        (result, _) => result,
    }
}

/// Replaces a file so that a reader, or a crash, sees the old content or the new and nothing between.
pub fn write_atomic(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    replace(path, |mut file| file.write_all(content.as_ref()).context(|| format!("cannot write {}", path.display())))
}

/// The same for content that comes in pieces.
pub fn replace(path: &Path, write: impl FnOnce(&File) -> Result<()>) -> Result<()> {
    let failed = format!("cannot write {}", path.display());
    let parent = path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
    fs::create_dir_all(parent).context(|| &failed)?;
    let file = tempfile::Builder::new().permissions(fs::Permissions::from_mode(0o666)).tempfile_in(parent);
    let file = file.context(|| &failed)?;
    write(file.as_file())?;
    file.as_file().sync_all().context(|| &failed)?;
    file.persist(path).map(drop).map_err(io::Error::from).context(|| &failed)
}

/// Removes a file or a folder, including folders that a script made read-only. A missing path is no error.
pub fn remove(path: &Path) -> io::Result<()> {
    match fs::remove_dir_all(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        Err(error) if error.kind() == io::ErrorKind::NotADirectory => fs::remove_file(path),
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            unlock_folders(path)?;
            fs::remove_dir_all(path)
        }
        result => result,
    }
}

fn unlock_folders(path: &Path) -> io::Result<()> {
    if fs::symlink_metadata(path)?.is_dir() {
        fs::set_permissions(path, fs::Permissions::from_mode(0o700))?;
        for entry in fs::read_dir(path)? {
            unlock_folders(&entry?.path())?;
        }
    }
    Ok(())
}

/// Copies a stream until it ends or is cancelled.
pub fn copy(mut from: impl Read, to: impl Write, cancel: &Cancel) -> io::Result<()> {
    const CHUNK: u64 = 8 << 20;
    let mut buffered = io::BufWriter::with_capacity(64 << 10, to);
    while io::copy(&mut from.by_ref().take(CHUNK), &mut buffered)? == CHUNK {
        cancel.check().map_err(io::Error::other)?;
    }
    buffered.into_inner().map(drop).map_err(io::IntoInnerError::into_error)
}

/// Copies a stream, and returns its digest and size. Use `io::sink()` to hash alone.
pub fn copy_hashing(from: impl Read, to: impl Write, cancel: &Cancel) -> io::Result<(super::Digest, u64)> {
    let mut hashing = HashingWriter::new(to);
    copy(from, &mut hashing, cancel).map(|()| hashing.finish())
}

/// Opens or creates a file to lock, and leaves its content alone.
pub fn open_lock_file(path: &Path) -> Result<File> {
    with_parents(path, || File::options().create(true).truncate(false).write(true).open(path))
        .context(|| format!("cannot open {}", path.display()))
}

/// Takes an exclusive lock that ends when the returned file is dropped, or when the process dies.
/// While another holds it, the task's status says that it is `waiting_for` something.
pub fn lock(path: &Path, waiting_for: &str, ctx: &TaskContext) -> Result<File> {
    lock_by(File::try_lock, path, waiting_for, ctx)
}

/// The same for a lock that others may hold too.
pub fn lock_shared(path: &Path, waiting_for: &str, ctx: &TaskContext) -> Result<File> {
    lock_by(File::try_lock_shared, path, waiting_for, ctx)
}

type TryLock = fn(&File) -> Result<(), TryLockError>;

fn lock_by(take: TryLock, path: &Path, waiting_for: &str, ctx: &TaskContext) -> Result<File> {
    let file = open_lock_file(path)?;
    let mut told = false;
    loop {
        match take(&file) {
            Ok(()) => return Ok(file),
            Err(TryLockError::Error(error)) => return Err(error).context(|| format!("cannot lock {}", path.display())),
            Err(TryLockError::WouldBlock) if told => ctx.cancel.sleep(Cancel::POLL)?,
            Err(TryLockError::WouldBlock) => ctx.status(format!("waiting for {waiting_for}")),
        }
        told = true;
    }
}

/// Locks one byte of a file until the file is dropped, unless another opening of it holds that byte.
pub fn try_lock_byte(file: &File, offset: libc::off_t) -> io::Result<bool> {
    // SAFETY: `flock` is plain data, and the call only reads it.
    let status = unsafe {
        let lock = libc::flock { l_type: libc::F_WRLCK as _, l_start: offset, l_len: 1, ..std::mem::zeroed() };
        libc::fcntl(std::os::fd::AsRawFd::as_raw_fd(file), libc::F_OFD_SETLK, &lock)
    };
    if status != -1 {
        return Ok(true);
    }
    let error = io::Error::last_os_error();
    if error.kind() == io::ErrorKind::WouldBlock { Ok(false) } else { Err(error) }
}

/// The folder for downloads and toolchains, which all of a user's projects share.
pub fn user_cache() -> Result<PathBuf> {
    let stated = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let base = stated.or_else(|| Some(std::env::home_dir()?.join(".cache")));
    base.map(|base| base.join("boardrig"))
        .ok_or_else(|| Error::usage("this account has no home folder for the cache").help("set XDG_CACHE_HOME"))
}

/// The folder of links to the Pythons that boardrig has installed, such as `python3.11`. A local board has it last on `PATH`.
pub fn installed_pythons() -> Result<PathBuf> {
    Ok(user_cache()?.join("pythons"))
}

/// Where a program is on `PATH`.
pub fn find_program(name: &str) -> Option<PathBuf> {
    which::which(name).ok()
}

/// An absolute path with its `.` and `..` worked out by their names alone.
pub fn without_dots(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for part in path.components() {
        if part == std::path::Component::ParentDir {
            plain.pop();
        } else {
            plain.push(part);
        }
    }
    plain
}
