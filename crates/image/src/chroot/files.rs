//! The helper's copy of one filesystem: making its files, and finding those that a script has changed.
//!
//! Every change to an inode moves its ctime, which no script can set. So only the changed files are read again.

use super::protocol::{self, Inode, InodeKind, Name, Reply, Request, is_carried};
use crate::content::check_holes;
use boardrig_core::{Context, Error, Result, SOURCE_DATE_EPOCH};
use rustix::fs::{AtFlags, CWD, FileType, Mode, Timespec, Timestamps, XattrFlags};
use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File, Metadata};
use std::io::{self, BufRead, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt, lchown, symlink};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

/// Seconds and nanoseconds, as files record them.
pub type Time = (i64, i64);

/// One filesystem's files.
pub struct Folder {
    top: PathBuf,
    /// The key and the ctime of each inode, as boardrig last knew it.
    known: HashMap<(u64, Option<SystemTime>), (usize, Time)>,
    /// The keys of the devices that empty files stand for, by inode number.
    devices: HashMap<u64, usize>,
    /// Counts down, since boardrig's own keys count up.
    next_key: usize,
}

/// A time after that of every file so far, and not after that of any later change. File times advance in ticks.
pub fn next_tick() -> Result<Time> {
    let before = file_time()?;
    loop {
        let now = file_time()?;
        if now > before {
            return Ok(now);
        }
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
}

fn file_time() -> Result<Time> {
    let touched = fs::write("clock", "now").and_then(|()| fs::metadata("clock"));
    Ok(ctime(&touched.context(|| "cannot write beside the root")?))
}

/// A number alone may pass from a removed file to a new one.
fn identity(found: &Metadata) -> (u64, Option<SystemTime>) {
    (found.ino(), found.created().ok())
}

fn ctime(found: &Metadata) -> Time {
    (found.ctime(), found.ctime_nsec())
}

/// Writes a file from the pieces that `protocol::send_content` sends.
pub fn receive_file(path: &Path, size: u64, from: &mut impl BufRead) -> Result<()> {
    write_pieces(path, size, from).context(|| format!("cannot write {}", path.display()))
}

fn write_pieces(path: &Path, size: u64, from: &mut impl BufRead) -> io::Result<()> {
    let mut file = File::create(path)?;
    loop {
        let mut numbers = [[0; 8]; 2];
        from.read_exact(numbers.as_flattened_mut())?;
        let [at, len] = numbers.map(u64::from_le_bytes);
        if len == 0 {
            return file.set_len(size);
        }
        file.seek(SeekFrom::Start(at))?;
        io::copy(&mut from.take(len), &mut file)?;
    }
}

impl Folder {
    /// Makes the files of the filesystem with this number. Nothing, if boardrig hangs up first.
    pub fn receive(number: usize, requests: &mut impl BufRead) -> Result<Option<Folder>> {
        let top = PathBuf::from(number.to_string());
        let mut made: HashMap<usize, PathBuf> = HashMap::new();
        let mut inodes = Vec::new();
        let mut parents: Vec<PathBuf> = Vec::new();
        loop {
            let Name { depth, name, key, inode } = match protocol::receive(requests)? {
                Some(Request::Name(name)) => name,
                Some(Request::End) => break,
                Some(_) => return Err(protocol::unexpected()),
                None => return Ok(None),
            };
            parents.truncate(depth);
            let path = parents.last().map_or(top.clone(), |parent| parent.join(name));
            parents.push(path.clone());
            let Some(inode) = inode else {
                fs::hard_link(&made[&key], &path).context(|| format!("cannot make {}", shown(&path)))?;
                continue;
            };
            create(&path, &inode.kind, requests).context(|| format!("cannot make {}", shown(&path)))?;
            made.insert(key, path);
            inodes.push((key, inode));
        }
        // Only now, so that no folder's time moves again, and no file inherits a default ACL.
        let mut folder = Folder { top, known: HashMap::new(), devices: HashMap::new(), next_key: usize::MAX };
        for (key, inode) in inodes {
            folder.finish(key, &made[&key], &inode).context(|| format!("cannot make {}", shown(&made[&key])))?;
        }
        Ok(Some(folder))
    }

    fn finish(&mut self, key: usize, path: &Path, inode: &Inode) -> io::Result<()> {
        lchown(path, Some(inode.uid), Some(inode.gid))?;
        if !matches!(inode.kind, InodeKind::Link(_)) {
            fs::set_permissions(path, fs::Permissions::from_mode(inode.mode.into()))?;
            for (name, value) in &inode.xattrs {
                let set = rustix::fs::lsetxattr(path, name.as_str(), value, XattrFlags::empty());
                // Older kernels have no `user.` attributes in memory. The file inherits them all the same.
                if is_carried(name) {
                    set?;
                }
            }
        }
        set_mtime(path, inode.mtime)?;
        if let InodeKind::Device(device) = inode.kind {
            // A second name keeps the inode's number from being used again.
            fs::hard_link(path, format!("device-{}-{key}", self.top.display()))?;
            self.devices.insert(path.symlink_metadata()?.ino(), device);
        }
        let found = path.symlink_metadata()?;
        self.known.insert(identity(&found), (key, ctime(&found)));
        Ok(())
    }

    /// Sends every name, and the inodes that have changed. Times from `started` on become the build's fixed date.
    pub fn report(&mut self, started: Time, to: &mut impl Write) -> Result<()> {
        let mut ahead = vec![(0, self.top.clone())];
        while let Some((depth, path)) = ahead.pop() {
            let inside = self.report_one(depth, &path, started, to).map_err(|error| error.during(shown(&path)))?;
            ahead.extend(inside.into_iter().rev().map(|path| (depth + 1, path)));
        }
        protocol::send(to, &Reply::End)
    }

    /// Returns the paths in a folder, sorted.
    fn report_one(&mut self, depth: usize, path: &Path, started: Time, to: &mut impl Write) -> Result<Vec<PathBuf>> {
        const CANNOT_READ: &str = "cannot read it";
        let name = path.file_name().unwrap_or_default().to_str();
        let name = name.ok_or_else(|| Error::failed("its name is not UTF-8"))?.to_owned();
        let mut found = path.symlink_metadata().context(|| CANNOT_READ)?;
        let mut inode = None;
        if self.known.get(&identity(&found)).is_none_or(|(_, known)| *known != ctime(&found)) {
            if (found.mtime(), found.mtime_nsec()) >= started {
                let fixed = set_mtime(path, SOURCE_DATE_EPOCH as i64).and_then(|()| path.symlink_metadata());
                found = fixed.context(|| CANNOT_READ)?;
            }
            self.next_key -= 1;
            let earlier = self.known.insert(identity(&found), (self.next_key, ctime(&found))).map(|(key, _)| key);
            inode = Some(self.inode(path, &found, earlier).context(|| CANNOT_READ)?);
        }
        let has_content = matches!(&inode, Some(Inode { kind: InodeKind::File { .. }, .. }));
        if has_content {
            check_holes(found.len(), found.blocks() * 512)?;
        }
        protocol::send(to, &Reply::Name(Name { depth, name, key: self.known[&identity(&found)].0, inode }))?;
        if has_content {
            File::open(path).and_then(|mut file| io::copy(&mut file, to)).context(|| CANNOT_READ)?;
        }
        if !found.is_dir() {
            return Ok(Vec::new());
        }
        let entries = fs::read_dir(path).context(|| CANNOT_READ)?;
        let mut inside =
            entries.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>().context(|| CANNOT_READ)?;
        inside.sort();
        Ok(inside)
    }

    fn inode(&self, path: &Path, found: &Metadata, earlier: Option<usize>) -> io::Result<Inode> {
        let kind = if let Some(device) = self.devices.get(&found.ino()) {
            InodeKind::Device(*device)
        } else if found.is_dir() {
            InodeKind::Folder
        } else if found.is_file() {
            InodeKind::File { size: found.len() }
        } else if found.is_symlink() {
            let target = fs::read_link(path)?.into_os_string().into_string();
            InodeKind::Link(target.map_err(|_| io::Error::other("its target is not UTF-8"))?)
        } else if found.file_type().is_fifo() {
            InodeKind::Fifo
        } else if found.file_type().is_socket() {
            InodeKind::Socket
        } else {
            return Err(io::Error::other("it is a device"));
        };
        let mode = (found.mode() & 0o7777) as u16;
        Ok(Inode {
            kind,
            mode,
            uid: found.uid(),
            gid: found.gid(),
            mtime: found.mtime(),
            earlier,
            xattrs: xattrs(path)?,
        })
    }
}

fn create(path: &Path, kind: &InodeKind, requests: &mut impl BufRead) -> io::Result<()> {
    match kind {
        InodeKind::Folder => fs::create_dir(path),
        InodeKind::File { size } => write_pieces(path, *size, requests),
        InodeKind::Link(target) => symlink(target, path),
        InodeKind::Device(_) => fs::write(path, ""),
        InodeKind::Fifo => Ok(rustix::fs::mknodat(CWD, path, FileType::Fifo, Mode::empty(), 0)?),
        InodeKind::Socket => Ok(rustix::fs::mknodat(CWD, path, FileType::Socket, Mode::empty(), 0)?),
    }
}

fn set_mtime(path: &Path, seconds: i64) -> io::Result<()> {
    let time = Timespec { tv_sec: seconds, tv_nsec: 0 };
    let times = Timestamps { last_access: time, last_modification: time };
    Ok(rustix::fs::utimensat(CWD, path, &times, AtFlags::SYMLINK_NOFOLLOW)?)
}

/// Those that a script can have set. Labels of this machine's security modules are left out.
fn xattrs(path: &Path) -> io::Result<BTreeMap<String, Vec<u8>>> {
    let mut buffer = vec![0; 64 << 10];
    let len = rustix::fs::llistxattr(path, &mut buffer[..]).unwrap_or(0);
    let names = String::from_utf8_lossy(&buffer[..len]).into_owned();
    let mut xattrs = BTreeMap::new();
    for name in names.split('\0').filter(|name| is_carried(name) || name.starts_with("user.")) {
        let len = rustix::fs::lgetxattr(path, name, &mut buffer[..])?;
        xattrs.insert(name.to_owned(), buffer[..len].to_vec());
    }
    Ok(xattrs)
}

/// The path as it is in its filesystem.
fn shown(path: &Path) -> String {
    format!("/{}", PathBuf::from_iter(path.components().skip(1)).display())
}
