//! What boardrig and its helper say to each other: a line of JSON for each message, and a file's bytes after it.

use crate::content::Content;
use boardrig_core::{Cancel, Context, Error, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::io::{BufRead, Write};
use std::path::PathBuf;

/// The user and group ids that a root can use, from 0 on.
pub const IDS: u32 = 65536;
const BROKEN: &str = "cannot reach the process that runs the commands";

/// The first message.
#[derive(Clone, Serialize, Deserialize)]
pub struct Setup {
    /// Made by the helper, and removed by it, since only it can remove the files of other ids.
    pub folder: PathBuf,
    /// About how much the files take.
    pub bytes: u64,
    pub hostname: String,
    pub emulators: Vec<Emulator>,
    /// The mount points in the root, without links: of `/dev`, of `/proc`, and of each further filesystem.
    pub dev: String,
    pub proc: String,
    pub partitions: Vec<String>,
}

/// A qemu-user, and the start of the ELF files that it runs.
#[derive(Clone, Serialize, Deserialize)]
pub struct Emulator {
    pub program: PathBuf,
    pub header: Vec<u8>,
}

/// From boardrig to the helper.
#[derive(Serialize, Deserialize)]
pub enum Request {
    /// The next name of the filesystem that is being sent.
    Name(Name),
    /// That filesystem is complete.
    End,
    /// A file for the next script, followed by its content.
    Give { name: String, size: u64 },
    /// Answered by `Ran`, and after a success by the names of each filesystem.
    Run { script: String, env: BTreeMap<String, String> },
}

/// From the helper to boardrig.
#[derive(Serialize, Deserialize)]
pub enum Reply {
    Ready,
    Ran { failure: Option<String> },
    Name(Name),
    End,
}

/// One name in a filesystem. A folder comes before what it holds, and the top one has depth 0.
#[derive(Serialize, Deserialize)]
pub struct Name {
    pub depth: usize,
    pub name: String,
    /// Stands for one state of one inode.
    pub key: usize,
    /// Only when the key is new. A file's content follows.
    pub inode: Option<Inode>,
}

/// What can be given to a file in a user namespace.
#[derive(Clone, Serialize, Deserialize)]
pub struct Inode {
    pub kind: InodeKind,
    pub mode: u16,
    pub uid: u32,
    pub gid: u32,
    pub mtime: i64,
    /// The key that this inode had before it changed.
    pub earlier: Option<usize>,
    /// As system calls pass them.
    pub xattrs: BTreeMap<String, Vec<u8>>,
}

/// The type of an inode.
#[derive(Clone, Serialize, Deserialize)]
pub enum InodeKind {
    Folder,
    File {
        size: u64,
    },
    Link(String),
    Fifo,
    Socket,
    /// No namespace may make one, so an empty file stands for the device with this key.
    Device(usize),
}

/// Whether an extended attribute passes into the namespace. Others stay with the path.
pub fn is_carried(xattr: &str) -> bool {
    xattr == "security.capability" || crate::acl::is_acl(xattr)
}

/// Writes one message.
pub fn send(to: &mut impl Write, message: &impl Serialize) -> Result<()> {
    serde_json::to_writer(&mut *to, message).context(|| BROKEN)?;
    to.write_all(b"\n").context(|| BROKEN)
}

/// Reads one message, or nothing if the other side has ended.
pub fn receive<T: DeserializeOwned>(from: &mut impl BufRead) -> Result<Option<T>> {
    let mut line = String::new();
    if from.read_line(&mut line).context(|| BROKEN)? == 0 {
        return Ok(None);
    }
    serde_json::from_str(&line).context(|| BROKEN)
}

/// Sends a file's content to the helper without its holes: pieces, each after its offset and length, then an empty one.
pub fn send_content(to: &mut impl Write, content: &Content, cancel: &Cancel) -> Result<()> {
    content.stream(cancel, |at, bytes| {
        if bytes.is_empty() {
            return Ok(());
        }
        to.write_all(&at.to_le_bytes())?;
        to.write_all(&(bytes.len() as u64).to_le_bytes())?;
        to.write_all(bytes)
    })?;
    to.write_all(&[0; 16]).context(|| BROKEN)
}

/// The error for a message out of turn.
pub fn unexpected() -> Error {
    Error::failed(BROKEN)
}
