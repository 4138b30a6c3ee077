//! The bytes of one file, which stay where they are until the image is written.

use boardrig_core::{Cancel, Context, Digest, Error, HashingWriter, Result};
use boardrig_store::{Entry, Item};
use std::fs::File;
use std::io::{self, Read, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

/// Zeros become a hole in pieces of this size. Holes follow from content alone, never from the host's filesystem.
const PIECE: usize = 64 << 10;
/// A smaller input is not worth reading twice to find its holes.
const SPARSE_FROM: u64 = 1 << 20;
/// The most that is read into memory, to be edited or parsed.
const LARGEST_READ: u64 = 1 << 30;
pub static ZEROS: [u8; PIECE] = [0; PIECE];

/// A file's hash covers its holes, so a terabyte of them would take an hour. `/var/log/lastlog` can have that much.
pub fn check_holes(size: u64, stored: u64) -> Result<()> {
    const MOST: u64 = 64 << 30;
    match size.saturating_sub(stored) > MOST {
        true => Err(Error::failed(format!("it has more than {} GiB of holes", MOST >> 30)).help("leave the file out")),
        false => Ok(()),
    }
}

pub fn is_zero(bytes: &[u8]) -> bool {
    bytes.chunks(PIECE).all(|chunk| chunk == &ZEROS[..chunk.len()])
}

pub fn write_zeros(to: &mut (impl Write + ?Sized), count: u64, cancel: &Cancel) -> io::Result<()> {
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
        let (start, end) = (range.start / block * block, range.end.next_multiple_of(block).min(size));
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
    let (mut gaps, mut at) = (Vec::new(), 0);
    for range in taken.into_iter().chain(std::iter::once(end..end)) {
        gaps.extend(Some(at..range.start.min(end)).filter(|gap| !gap.is_empty()));
        at = at.max(range.end);
    }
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
    pub fn part(&self, range: &Range<u64>) -> Result<Slice> {
        if range.end > self.len {
            return Err(Error::failed(format!("it is cut short: byte {} of {} is needed", range.end, self.len)));
        }
        Ok(Slice { file: self.file.clone(), start: self.start + range.start, len: range.end - range.start })
    }

    pub fn read(&self, offset: u64, len: u64) -> Result<Vec<u8>> {
        let part = self.part(&(offset..offset.saturating_add(len)))?;
        let mut bytes = vec![0; len as usize];
        self.file.read_exact_at(&mut bytes, part.start).context(|| "cannot read the image")?;
        Ok(bytes)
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

#[derive(Clone)]
pub struct Content {
    pub size: u64,
    sha256: Option<Digest>,
    source: Source,
}

#[derive(Clone)]
enum Source {
    Input(Item),
    Memory(Arc<[u8]>),
    /// What no run covers reads as zeros. It is a hole, unless it is `reserved`, as a swap file's blocks are.
    Runs {
        within: Slice,
        runs: Vec<Run>,
        reserved: Vec<Range<u64>>,
    },
}

impl Content {
    pub fn of_item(item: &Item) -> Option<Content> {
        let Entry::File { sha256, size, .. } = item.entry else { return None };
        Some(Content { size, sha256: Some(sha256), source: Source::Input(item.clone()) })
    }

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
        let writing = || "cannot write the image";
        match &self.source {
            Source::Memory(bytes) => take(0, bytes).context(writing),
            Source::Input(item) => item.write_to(Positioned { at: 0, take }, cancel),
            Source::Runs { within, runs, .. } => {
                const STEP: u64 = 1 << 20;
                for run in runs {
                    for done in (0..run.len).step_by(STEP as usize) {
                        cancel.check()?;
                        let bytes = within.read(run.on_disk + done, STEP.min(run.len - done))?;
                        take(run.at + done, &bytes).context(writing)?;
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

    pub fn bytes(&self) -> Result<Vec<u8>> {
        if self.size > LARGEST_READ {
            return Err(Error::failed(format!("a file of {} bytes is too large to read into memory", self.size)));
        }
        let mut bytes = Vec::with_capacity(self.size as usize);
        self.write_to(&mut bytes, &Cancel::default())?;
        Ok(bytes)
    }

    pub fn sha256(&self, cancel: &Cancel) -> Result<Digest> {
        if let Some(known) = self.sha256 {
            return Ok(known);
        }
        if let Source::Runs { runs, .. } = &self.source {
            check_holes(self.size, runs.iter().map(|run| run.len).sum())?;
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
            Source::Input(item) if self.size >= SPARSE_FROM => {
                let mut ranges = Vec::new();
                let note = |at, piece: &[u8], hole: bool| {
                    ranges.extend((!hole).then(|| at..at + piece.len() as u64));
                    Ok(())
                };
                File::open(&item.from)
                    .and_then(|file| pieces(file, &mut Vec::new(), cancel, note))
                    .context(|| format!("cannot read {}", item.from.display()))?;
                ranges
            }
            _ => std::iter::once(0..self.size).collect(),
        };
        Ok(whole_blocks(ranges, block, self.size))
    }
}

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

/// Cuts a stream into pieces, says of each whether it is a hole, and returns the stream's length.
fn pieces(
    mut from: impl Read,
    buffer: &mut Vec<u8>,
    cancel: &Cancel,
    mut take: impl FnMut(u64, &[u8], bool) -> io::Result<()>,
) -> io::Result<u64> {
    let mut at = 0;
    buffer.reserve(PIECE);
    loop {
        cancel.check().map_err(io::Error::other)?;
        buffer.clear();
        let count = from.by_ref().take(PIECE as u64).read_to_end(buffer)?;
        take(at, buffer, count == PIECE && is_zero(buffer))?;
        at += count as u64;
        if count < PIECE {
            return Ok(at);
        }
    }
}

/// A nameless file for what comes out of archives. Nothing is left behind, however the process ends.
pub struct Spool {
    file: Arc<File>,
    end: u64,
    buffer: Vec<u8>,
}

impl Spool {
    pub fn new(dir: &Path) -> Result<Spool> {
        let file = tempfile::tempfile_in(dir).context(|| format!("cannot make a file in {}", dir.display()))?;
        Ok(Spool { file: Arc::new(file), end: 0, buffer: Vec::new() })
    }

    pub fn add_file(&mut self, from: impl Read, cancel: &Cancel) -> io::Result<Content> {
        let mut hasher = HashingWriter::new(io::sink());
        let (within, runs) = self.add(from, &mut hasher, cancel)?;
        let (sha256, size) = hasher.finish();
        Ok(Content { size, sha256: Some(sha256), source: Source::Runs { within, runs, reserved: Vec::new() } })
    }

    /// A whole spool for one image, so that partition tables can be read from the file itself.
    pub fn into_image(mut self, from: impl Read, cancel: &Cancel) -> io::Result<Slice> {
        let (slice, _) = self.add(from, &mut io::sink(), cancel)?;
        self.file.set_len(self.end).map(|()| slice)
    }

    fn add(&mut self, from: impl Read, also: &mut impl Write, cancel: &Cancel) -> io::Result<(Slice, Vec<Run>)> {
        let (start, mut runs) = (self.end, Vec::new());
        let len = pieces(from, &mut self.buffer, cancel, |at, piece, hole| {
            if !hole && !piece.is_empty() {
                self.file.write_all_at(piece, start + at)?;
                push_run(&mut runs, Run { at, on_disk: at, len: piece.len() as u64 });
            }
            also.write_all(piece)
        })?;
        self.end += len;
        Ok((Slice { file: self.file.clone(), start, len }, runs))
    }
}
