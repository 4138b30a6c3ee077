//! The bytes of one file, which stay where they are until the image is written.
//!
//! A root filesystem does not fit in memory, so a `Content` points at an input in the store, or at `Run`s of a `Slice`:
//! a part of a base image, or of the `Spool`, which holds what comes out of archives. Only small files that boardrig
//! writes itself are kept in memory.

mod spool;

pub use spool::Spool;

use boardrig_core::{Cancel, Context, Digest, Error, HashingWriter, Result};
use boardrig_store::{Entry, Item};
use std::fs::File;
use std::io::{self, Read, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

/// Zeros become a hole in pieces of this size. Holes follow from content alone, never from the host's filesystem.
const PIECE: usize = 64 << 10;
/// How much is read at once: it is still in the processor's cache when it is hashed or written.
const STEP: u64 = 256 << 10;
/// A smaller input is not worth reading twice to find its holes.
const SPARSE_FROM: u64 = 1 << 20;
/// The most that is read into memory, to be edited or parsed.
const MAX_READ: u64 = 1 << 30;
const MAX_HOLES: u64 = 64 << 30;
static ZEROS: [u8; PIECE] = [0; PIECE];

/// A file's hash covers its holes, so a terabyte of them would take an hour. `/var/log/lastlog` can have that much.
pub fn check_holes(size: u64, stored: u64) -> Result<()> {
    if size.saturating_sub(stored) > MAX_HOLES {
        let error = Error::failed(format!("it has more than {} GiB of holes", MAX_HOLES >> 30));
        return Err(error.help("leave the file out"));
    }
    Ok(())
}

/// Whether all bytes are zero.
pub fn is_zero(bytes: &[u8]) -> bool {
    bytes.chunks(PIECE).all(|chunk| chunk == &ZEROS[..chunk.len()])
}

fn write_zeros(to: &mut (impl Write + ?Sized), count: u64, cancel: &Cancel) -> io::Result<()> {
    (0..count).step_by(PIECE).try_for_each(|done| {
        cancel.check().map_err(io::Error::other)?;
        to.write_all(&ZEROS[..(count - done).min(PIECE as u64) as usize])
    })
}

/// Widens ranges to whole blocks, sorts them, and joins those that touch.
pub fn whole_blocks(mut ranges: Vec<Range<u64>>, block: u64, size: u64) -> Vec<Range<u64>> {
    ranges.retain(|range| range.start < range.end.min(size));
    ranges.sort_by_key(|range| range.start);
    let mut joined: Vec<Range<u64>> = Vec::new();
    for range in ranges {
        let start = range.start / block * block;
        let end = range.end.next_multiple_of(block).min(size);
        match joined.last_mut() {
            Some(last) if start <= last.end => last.end = last.end.max(end),
            _ => joined.push(start..end),
        }
    }
    joined
}

/// What the ranges leave free below `end`.
pub fn gaps(mut taken: Vec<Range<u64>>, end: u64) -> Vec<Range<u64>> {
    taken.sort_by_key(|range| range.start);
    let mut gaps = Vec::new();
    let mut at = 0;
    for range in taken.into_iter().chain(std::iter::once(end..end)) {
        gaps.push(at..range.start.min(end));
        at = at.max(range.end);
    }
    gaps.retain(|gap| !gap.is_empty());
    gaps
}

/// A part of an open file.
#[derive(Clone)]
pub struct Slice {
    pub file: Arc<File>,
    pub start: u64,
    pub len: u64,
}

impl Slice {
    /// A range of this slice, which must lie inside it.
    pub fn part(&self, range: &Range<u64>) -> Result<Slice> {
        if range.end > self.len {
            return Err(Error::failed(format!("it is cut short: byte {} of {} is needed", range.end, self.len)));
        }
        Ok(self.clipped(range))
    }

    /// As much of a range as lies inside this slice.
    pub fn clipped(&self, range: &Range<u64>) -> Slice {
        let start = range.start.min(self.len);
        Slice { file: self.file.clone(), start: self.start + start, len: range.end.min(self.len) - start }
    }

    /// Exactly `len` bytes from `offset` on.
    pub fn read(&self, offset: u64, len: u64) -> Result<Vec<u8>> {
        let part = self.part(&(offset..offset.saturating_add(len)))?;
        let mut bytes = vec![0; len as usize];
        part.read_into(0, &mut bytes)?;
        Ok(bytes)
    }

    /// The caller has checked that these bytes lie inside it.
    fn read_into(&self, offset: u64, bytes: &mut [u8]) -> Result<()> {
        self.file.read_exact_at(bytes, self.start + offset).context(|| "cannot read the image")
    }

    /// Its bytes, for streaming only: the host's holes are not read, so what is `stored` depends on the host.
    pub fn content(&self) -> Content {
        let data = boardrig_store::data_ranges(&self.file, self.start..self.start + self.len).into_iter();
        let runs = data.map(|data| {
            let at = data.start - self.start;
            Run { at, on_disk: at, len: data.end - data.start }
        });
        let source = Source::Runs { within: self.clone(), runs: runs.collect(), reserved: Vec::new() };
        Content { size: self.len, sha256: None, source }
    }
}

/// `len` bytes that are at `at` in a file and at `on_disk` in what holds it.
#[derive(Clone, Copy, Debug)]
pub struct Run {
    pub at: u64,
    pub on_disk: u64,
    pub len: u64,
}

/// Adds a run, as part of the last one if it continues that.
pub fn push_run(runs: &mut Vec<Run>, run: Run) {
    match runs.last_mut() {
        Some(last) if last.at + last.len == run.at && last.on_disk + last.len == run.on_disk => last.len += run.len,
        _ => runs.push(run),
    }
}

/// A regular file's bytes, wherever they are.
#[derive(Clone)]
pub struct Content {
    pub size: u64,
    sha256: Option<Digest>,
    source: Source,
}

#[derive(Clone)]
enum Source {
    Input(Item),
    Memory(Vec<u8>),
    Packed(Arc<dyn Packed>),
    /// What no run covers reads as zeros. It is a hole, unless it is `reserved`, as a swap file's blocks are.
    Runs {
        within: Slice,
        runs: Vec<Run>,
        reserved: Vec<Range<u64>>,
    },
}

/// A file in a compressed filesystem.
pub trait Packed: Send + Sync {
    /// The ranges that are not holes.
    fn stored(&self) -> Vec<Range<u64>>;

    /// Decompresses those ranges in order, and hands over each piece with its offset.
    fn unpack(&self, take: &mut dyn FnMut(u64, &[u8]) -> Result<()>) -> Result<()>;
}

impl Content {
    /// Content that is decompressed whenever it is read.
    pub fn of_packed(size: u64, file: impl Packed + 'static) -> Content {
        Content { size, sha256: None, source: Source::Packed(Arc::new(file)) }
    }

    /// The content of an input, if it is a regular file.
    pub fn of_item(item: &Item) -> Option<Content> {
        let Entry::File { sha256, size, .. } = item.entry else { return None };
        Some(Content { size, sha256: Some(sha256), source: Source::Input(item.clone()) })
    }

    /// Content that is kept in memory.
    pub fn of_bytes(bytes: impl AsRef<[u8]>) -> Content {
        let bytes = bytes.as_ref();
        Content { size: bytes.len() as u64, sha256: None, source: Source::Memory(bytes.into()) }
    }

    /// Runs must ascend and lie inside `within`. They may reach past `size`, as a file's last block does.
    pub fn of_runs(within: &Slice, size: u64, mut runs: Vec<Run>, reserved: Vec<Range<u64>>) -> Result<Content> {
        runs.retain(|run| run.at < size);
        let mut end = 0;
        for run in &mut runs {
            run.len = run.len.min(size - run.at);
            if run.at < end || run.on_disk.saturating_add(run.len) > within.len {
                return Err(Error::failed("its blocks are out of order or outside the filesystem"));
            }
            end = run.at + run.len;
        }
        Ok(Content { size, sha256: None, source: Source::Runs { within: within.clone(), runs, reserved } })
    }

    /// Hands over the bytes in order, each piece with its offset. Known holes are left out.
    pub fn stream(&self, cancel: &Cancel, mut take: impl FnMut(u64, &[u8]) -> io::Result<()>) -> Result<()> {
        match &self.source {
            Source::Memory(bytes) => take(0, bytes).context(|| "cannot write the image"),
            Source::Packed(file) => {
                file.unpack(&mut |at, bytes| cancel.check().and(take(at, bytes).context(|| "cannot write the image")))
            }
            Source::Input(item) => item.write_to(Positioned { at: 0, take }, cancel),
            Source::Runs { within, runs, .. } => {
                let mut buffer = vec![0; runs.iter().map(|run| run.len).max().unwrap_or(0).min(STEP) as usize];
                for run in runs {
                    for done in (0..run.len).step_by(STEP as usize) {
                        cancel.check()?;
                        let bytes = &mut buffer[..STEP.min(run.len - done) as usize];
                        within.read_into(run.on_disk + done, bytes)?;
                        take(run.at + done, bytes).context(|| "cannot write the image")?;
                    }
                }
                Ok(())
            }
        }
    }

    /// Writes every byte, holes included.
    pub fn write_to(&self, to: &mut (impl Write + ?Sized), cancel: &Cancel) -> Result<()> {
        let mut end = 0;
        self.stream(cancel, |at, bytes| {
            write_zeros(to, at - end, cancel)?;
            end = at + bytes.len() as u64;
            to.write_all(bytes)
        })?;
        write_zeros(to, self.size - end, cancel).context(|| "cannot copy a file")
    }

    /// Reads all of it into memory.
    pub fn bytes(&self) -> Result<Vec<u8>> {
        if self.size > MAX_READ {
            return Err(Error::failed(format!("a file of {} bytes is too large to read into memory", self.size)));
        }
        let mut bytes = Vec::with_capacity(self.size as usize);
        self.write_to(&mut bytes, &Cancel::default())?;
        Ok(bytes)
    }

    /// Its first `len` bytes, or all if it has fewer.
    pub fn head(&self, len: u64) -> Result<Vec<u8>> {
        let len = len.min(self.size);
        match &self.source {
            Source::Runs { within, runs, .. } => Content::of_runs(within, len, runs.clone(), Vec::new())?.bytes(),
            Source::Memory(bytes) => Ok(bytes[..len as usize].to_vec()),
            Source::Packed(_) => {
                // A full buffer fails the write, which ends the decompressing.
                let mut bytes = vec![0; len as usize];
                let mut rest = &mut bytes[..];
                let written = self.write_to(&mut rest, &Cancel::default());
                if rest.is_empty() { Ok(bytes) } else { written.map(|()| bytes) }
            }
            Source::Input(item) => {
                let mut bytes = Vec::new();
                let read = File::open(&item.from).and_then(|file| file.take(len).read_to_end(&mut bytes));
                read.context(|| format!("cannot read {}", item.from.display()))?;
                Ok(bytes)
            }
        }
    }

    /// The hash of every byte, holes included.
    pub fn sha256(&self, cancel: &Cancel) -> Result<Digest> {
        if let Some(known) = self.sha256 {
            return Ok(known);
        }
        if let Source::Runs { runs, .. } = &self.source {
            check_holes(self.size, runs.iter().map(|run| run.len).sum())?;
        } else if let Source::Packed(file) = &self.source {
            check_holes(self.size, file.stored().iter().map(|range| range.end - range.start).sum())?;
        }
        let mut hasher = HashingWriter::new(io::sink());
        self.write_to(&mut hasher, cancel)?;
        Ok(hasher.finish().0)
    }

    /// The ranges that need space in a filesystem with holes and blocks of this size.
    pub fn stored(&self, block: u64, cancel: &Cancel) -> Result<Vec<Range<u64>>> {
        let ranges = match &self.source {
            Source::Runs { runs, reserved, .. } => {
                runs.iter().map(|run| run.at..run.at + run.len).chain(reserved.iter().cloned()).collect()
            }
            Source::Packed(file) => file.stored(),
            Source::Input(item) if self.size >= SPARSE_FROM => {
                let scanned =
                    File::open(&item.from).and_then(|file| spool::scan(file, io::sink(), cancel, |_, _| Ok(())));
                let runs = scanned.context(|| format!("cannot read {}", item.from.display()))?.runs;
                runs.iter().map(|run| run.at..run.at + run.len).collect()
            }
            _ => std::iter::once(0..self.size).collect(),
        };
        Ok(whole_blocks(ranges, block, self.size))
    }
}

/// A writer that hands each piece to `take` with its offset.
struct Positioned<F> {
    at: u64,
    take: F,
}

impl<F: FnMut(u64, &[u8]) -> io::Result<()>> Write for Positioned<F> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        (self.take)(self.at, bytes)?;
        self.at += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
