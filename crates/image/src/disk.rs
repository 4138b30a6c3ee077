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

/// How many bytes are gathered for one write.
const GATHER: usize = 256 << 10;
/// More padding than this is left as a hole.
const MAX_PADDING: u64 = 4096;
/// How many files a thread takes at a time.
const BATCH: usize = 128;
/// More would only wait for the image's lock in the kernel.
const MAX_THREADS: usize = 4;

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

    fn write(&self, output: &mut Gathered, cancel: &Cancel) -> Result<()> {
        let mut runs = self.runs.iter().peekable();
        self.content.stream(cancel, |mut at, mut bytes| {
            while !bytes.is_empty() {
                while runs.next_if(|run| run.at + run.len <= at).is_some() {}
                let inside = runs.peek().copied().filter(|run| run.at <= at);
                let end = inside.map(|run| run.at + run.len).or(runs.peek().map(|run| run.at)).unwrap_or(u64::MAX);
                let (now, later) = bytes.split_at((end - at).min(bytes.len() as u64) as usize);
                match inside {
                    Some(run) => output.write(run.on_disk + (at - run.at), now)?,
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

/// Joins the writes of small files that follow each other. One large write costs the host far less than many that end
/// inside a page.
struct Gathered<'a> {
    file: &'a File,
    start: u64,
    bytes: Vec<u8>,
    /// The rest of the last file's last block, which may be written as zeros.
    padding: Range<u64>,
}

impl Gathered<'_> {
    fn write(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let end = self.start + self.bytes.len() as u64;
        if offset == self.padding.end && self.padding.contains(&end) && offset - end < MAX_PADDING {
            self.bytes.resize((offset - self.start) as usize, 0);
        } else if offset != end {
            self.flush()?;
            self.start = offset;
        }
        if self.bytes.is_empty() && bytes.len() >= GATHER {
            self.start += bytes.len() as u64;
            return self.file.write_all_at(bytes, offset);
        }
        self.bytes.extend_from_slice(bytes);
        if self.bytes.len() >= GATHER { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.write_all_at(&self.bytes, self.start)?;
        self.start += self.bytes.len() as u64;
        self.bytes.clear();
        Ok(())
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
        let file = &self.whole.file;
        from.content()
            .stream(cancel, |at, bytes| if is_zero(bytes) { Ok(()) } else { file.write_all_at(bytes, offset + at) })?;
        self.map(offset..offset + from.len);
        Ok(())
    }

    /// Writes files, several at a time, and maps each up to the end of its last block.
    pub fn place(&mut self, files: &[Placed], block: u64, cancel: &Cancel) -> Result<()> {
        for run in files.iter().flat_map(|file| &file.runs) {
            self.map(run.on_disk..run.on_disk + run.len.next_multiple_of(block));
        }
        let batches: Vec<&[Placed]> = files.chunks(BATCH).collect();
        let written = parallel::map_on((*parallel::CPUS).min(MAX_THREADS), &batches, |batch| {
            let mut output = Gathered { file: &self.whole.file, start: 0, bytes: Vec::new(), padding: 0..0 };
            for file in *batch {
                cancel.check()?;
                file.write(&mut output, cancel)?;
                if let Some(last) = file.runs.last() {
                    output.padding = last.on_disk + last.len..last.on_disk + last.len.next_multiple_of(block);
                }
            }
            output.flush().context(|| "cannot write the image")
        });
        written.map(drop)
    }
}
