//! What writing a squashfs and an erofs have in common: the file that they grow in, and files cut into blocks.

use crate::content::{Content, Slice, check_holes};
use crate::tree::{Id, ROOT, Tree};
use boardrig_core::{Cancel, Context, Error, Result};
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

/// How many bytes wait in memory to be compressed on all CPUs at once.
pub const BATCH: usize = 16 << 20;

/// A nameless file that is mostly written from start to end.
pub struct Output {
    file: Arc<File>,
    pub len: u64,
}

impl Output {
    /// An empty one, on the filesystem of `dir`.
    pub fn new(dir: &Path) -> Result<Output> {
        let file = tempfile::tempfile_in(dir).context(|| format!("cannot make a file in {}", dir.display()))?;
        Ok(Output { file: Arc::new(file), len: 0 })
    }

    /// Writes at any offset. What lies between the old end and there is zeros.
    pub fn write_at(&mut self, at: u64, bytes: &[u8]) -> Result<()> {
        self.len = self.len.max(at + bytes.len() as u64);
        self.file.write_all_at(bytes, at).context(|| "cannot write the filesystem")
    }

    /// Writes at the end, and returns where that was.
    pub fn append(&mut self, bytes: &[u8]) -> Result<u64> {
        let at = self.len;
        self.write_at(at, bytes).map(|()| at)
    }

    /// Copies part of another file to the end.
    pub fn append_slice(&mut self, from: &Slice, cancel: &Cancel) -> Result<()> {
        const STEP: u64 = 1 << 20;
        for done in (0..from.len).step_by(STEP as usize) {
            cancel.check()?;
            self.append(&from.read(done, STEP.min(from.len - done))?)?;
        }
        Ok(())
    }

    /// Adds zeros up to a multiple of this many bytes.
    pub fn align(&mut self, to: u64) {
        self.len = self.len.next_multiple_of(to);
    }

    /// All that has been written so far.
    pub fn slice(&self) -> Result<Slice> {
        self.file.set_len(self.len).context(|| "cannot write the filesystem")?;
        Ok(Slice { file: self.file.clone(), start: 0, len: self.len })
    }
}

/// An inode that is about to be written.
pub struct Inode {
    pub id: Id,
    pub parent: Id,
    /// Its first name, for errors.
    pub path: String,
    pub links: u64,
}

/// Every inode once, in the order of their first names. The root is the first.
pub fn inodes(tree: &Tree) -> Result<Vec<Inode>> {
    let mut inodes = vec![Inode { id: ROOT, parent: ROOT, path: "/".to_owned(), links: 2 }];
    let mut places = vec![None; tree.nodes.len()];
    places[ROOT] = Some(0);
    for visit in tree.walk(ROOT) {
        if visit.name.len() > 255 {
            return Err(Error::failed(format!("the name of {} is longer than 255 bytes", visit.path)));
        }
        let place = *places[visit.id].get_or_insert_with(|| {
            inodes.push(Inode { id: visit.id, parent: visit.parent, path: visit.path, links: 0 });
            inodes.len() - 1
        });
        inodes[place].links += 1;
        if tree.is_folder(visit.id) {
            // For its `.` and its `..`.
            inodes[place].links += 1;
            inodes[places[visit.parent].expect("a folder comes ahead of its content")].links += 1;
        }
    }
    Ok(inodes)
}

/// Hands over every byte of a file in pieces of `size` bytes. Only the last can be shorter, and none is empty.
pub fn pieces(content: &Content, size: u64, cancel: &Cancel, take: impl FnMut(Vec<u8>) -> Result<()>) -> Result<()> {
    if check_holes(content.size, 0).is_err() {
        check_holes(content.size, content.stored(size, cancel)?.iter().map(|range| range.end - range.start).sum())?;
    }
    let mut cutter = Cutter { size: size as usize, piece: Vec::new(), take, failure: None };
    content.write_to(&mut cutter, cancel).map_err(|error| cutter.failure.take().unwrap_or(error))?;
    if cutter.piece.is_empty() { Ok(()) } else { (cutter.take)(cutter.piece) }
}

struct Cutter<F> {
    size: usize,
    piece: Vec<u8>,
    take: F,
    failure: Option<Error>,
}

impl<F: FnMut(Vec<u8>) -> Result<()>> Write for Cutter<F> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let taken = bytes.len().min(self.size - self.piece.len());
        self.piece.extend_from_slice(&bytes[..taken]);
        if self.piece.len() == self.size {
            self.failure = (self.take)(std::mem::take(&mut self.piece)).err();
        }
        if self.failure.is_some() { Err(io::ErrorKind::Other.into()) } else { Ok(taken) }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
