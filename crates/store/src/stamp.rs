//! Tells from a file's metadata that it has not changed, so that it need not be read again.
//!
//! A stamp includes the change time, which no program can set back. That time moves in ticks, so a stamp counts only
//! if it was taken at least a tick after the last change.

use boardrig_core::Digest;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

/// One file's stamp, as the index stores it.
pub fn stamp(file: &Metadata) -> String {
    let modified = format_args!("{}.{}", file.mtime(), file.mtime_nsec());
    format!("{} {} {modified} {}.{}", file.ino(), file.len(), file.ctime(), file.ctime_nsec())
}

/// Whether the file's last change was old enough at that moment that another one would get a different change time.
pub fn had_settled(file: &Metadata, at: SystemTime) -> bool {
    let tick = if file.ctime_nsec() == 0 { Duration::from_secs(2) } else { Duration::from_millis(20) };
    let changed = Duration::new(file.ctime().max(0).unsigned_abs(), file.ctime_nsec().try_into().unwrap_or(0));
    at.duration_since(SystemTime::UNIX_EPOCH).is_ok_and(|at| at > changed + tick)
}

/// The stamps of several files and folders in one. A folder's changes whenever it gains or loses an entry.
pub struct Stamps(pub(super) String);

impl Stamps {
    /// `None` if a path is missing, or has changed too recently. Links are not followed.
    pub fn take(paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Option<Stamps> {
        let now = SystemTime::now();
        let mut bytes = Vec::with_capacity(128);
        for path in paths {
            let file = path.as_ref().symlink_metadata().ok().filter(|file| had_settled(file, now))?;
            bytes.extend([file.ino(), file.len(), file.mode().into()].map(u64::to_le_bytes).as_flattened());
            let times = [file.mtime(), file.mtime_nsec(), file.ctime(), file.ctime_nsec()];
            bytes.extend(times.map(i64::to_le_bytes).as_flattened());
        }
        Some(Stamps(Digest::of(bytes).to_string()))
    }
}
