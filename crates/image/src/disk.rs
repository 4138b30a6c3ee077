//! The image while it is written, and the record of which bytes matter.
//!
//! A used card keeps its old bytes wherever nothing is written. So the block map comes from the layout, zeros that
//! must be zeros included, and never from where the host's filesystem happens to have holes.

use super::content::{Content, Run, Slice, is_zero};
use boardrig_core::{Cancel, Context, Result, parallel};
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

/// The image's file, with the ranges that must reach the card.
pub struct Disk {
    pub whole: Slice,
    /// In any order, and they may overlap.
    pub mapped: Vec<Range<u64>>,
}

/// A file, and where its bytes go in the image.
pub struct Placed<'a> {
    pub content: &'a Content,
    pub runs: Vec<Run>,
}

impl<'a> Placed<'a> {
    /// A file that lies in one piece from `offset` on.
    pub fn at(offset: u64, content: &'a Content) -> Self {
        Placed { content, runs: vec![Run { at: 0, on_disk: offset, len: content.size }] }
    }

    fn write(&self, file: &File, cancel: &Cancel) -> Result<()> {
        let mut runs = self.runs.iter().peekable();
        self.content.stream(cancel, |mut at, mut bytes| {
            while !bytes.is_empty() {
                while runs.next_if(|run| run.at + run.len <= at).is_some() {}
                let inside = runs.peek().copied().filter(|run| run.at <= at);
                let end = inside.map(|run| run.at + run.len).or(runs.peek().map(|run| run.at)).unwrap_or(u64::MAX);
                let (now, later) = bytes.split_at((end - at).min(bytes.len() as u64) as usize);
                match inside {
                    Some(run) => file.write_all_at(now, run.on_disk + (at - run.at))?,
                    None if is_zero(now) => {}
                    None => return Err(io::Error::other("it changed while boardrig was reading it")),
                }
                at += now.len() as u64;
                bytes = later;
            }
            Ok(())
        })
    }
}

impl Disk {
    /// An image of zeros, of which nothing is mapped yet.
    pub fn create(path: &Path, size: u64) -> Result<Disk> {
        let action = format!("cannot create {}", path.display());
        let file = File::options().read(true).write(true).create(true).truncate(true).open(path).context(|| &action)?;
        file.set_len(size).context(|| &action)?;
        Ok(Disk { whole: Slice { file: Arc::new(file), start: 0, len: size }, mapped: Vec::new() })
    }

    /// Declares that these bytes must reach the card, even if they are zeros.
    pub fn map(&mut self, range: Range<u64>) {
        self.mapped.push(range);
    }

    /// Writes bytes and maps them.
    pub fn write(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.map(offset..offset + bytes.len() as u64);
        self.whole.file.write_all_at(bytes, offset)
    }

    /// Copies bytes of unknown meaning to a place that is still empty. All are mapped, but zeros take no space.
    pub fn copy(&mut self, from: &Slice, offset: u64, cancel: &Cancel) -> Result<()> {
        const STEP: u64 = 256 << 10;
        for done in (0..from.len).step_by(STEP as usize) {
            cancel.check()?;
            let bytes = from.read(done, STEP.min(from.len - done))?;
            if !is_zero(&bytes) {
                self.whole.file.write_all_at(&bytes, offset + done).context(|| "cannot write the image")?;
            }
        }
        self.map(offset..offset + from.len);
        Ok(())
    }

    /// Writes files, several at a time, and maps each up to the end of its last block.
    pub fn place(&mut self, files: &[Placed], block: u64, cancel: &Cancel) -> Result<()> {
        for run in files.iter().flat_map(|file| &file.runs) {
            self.map(run.on_disk..run.on_disk + run.len.next_multiple_of(block));
        }
        parallel::map(files, |file| file.write(&self.whole.file, cancel).and(cancel.check())).map(drop)
    }
}
