//! The image to flash, and which of its bytes matter.
//!
//! With a block map only the mapped ranges are read; without one, the whole image is one range. A second thread
//! decompresses and hashes ahead of the card, and hands over `Chunk`s through a short queue.

use crate::bmap::{self, Bmap};
use crate::image_file::ImageFile;
use boardrig_core::parallel::joined;
use boardrig_core::{Context, Digest, Error, HashingWriter, Result, TaskContext, fs};
use std::io::{self, Read, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, SyncSender};

const CHUNK: usize = 4 << 20;
/// What direct I/O asks of memory, offsets and lengths.
pub const ALIGNMENT: usize = 4096;

/// Up to `CHUNK` bytes of the image, aligned in memory for direct I/O.
pub struct Chunk {
    memory: Vec<u8>,
    pub offset: u64,
    pub len: usize,
}

impl Chunk {
    /// Zeros, for `len` bytes at `offset`.
    pub fn new(offset: u64, len: usize) -> Chunk {
        Chunk { memory: vec![0; len + ALIGNMENT], offset, len }
    }

    /// Its `len` bytes.
    pub fn bytes(&mut self) -> &mut [u8] {
        let start = self.memory.as_ptr().align_offset(ALIGNMENT);
        &mut self.memory[start..start + self.len]
    }
}

/// An open image, ready to be written to any number of cards.
pub struct Source {
    pub(super) image: ImageFile,
    pub path: PathBuf,
    /// Once it is decompressed.
    pub size: u64,
    pub bmap: Option<PathBuf>,
    ranges: Vec<(Range<u64>, Option<Digest>)>,
}

impl Source {
    /// Without a `bmap`, one that lies beside the image is used if `look_beside` is set and boardrig made it. Other
    /// tools map by holes, and so leave out zeros that a filesystem relies on.
    pub fn open(path: &Path, bmap: Option<&Path>, look_beside: bool, ctx: &TaskContext) -> Result<Source> {
        let image = ImageFile::open(path)?;
        let candidates = [path.with_added_extension("bmap"), path.with_extension("bmap")];
        let beside = candidates.into_iter().find(|candidate| look_beside && candidate.is_file());
        if let Some(found) = bmap.map(Path::to_owned).or(beside) {
            let unusable = |error: Error| {
                error.during(format!("cannot use {}", found.display())).help("`--no-bmap` writes the whole image")
            };
            let xml = std::fs::read_to_string(&found).context(|| "cannot read it").map_err(unusable)?;
            if bmap.is_some() || xml.contains(bmap::FROM_LAYOUT) {
                let Bmap { size, ranges } = Bmap::parse(&xml).map_err(unusable)?;
                if let Some(real) = image.plain_size.filter(|real| *real != size) {
                    return Err(unusable(Error::failed(format!("it maps {size} bytes, and the image has {real}"))));
                }
                let ranges = ranges.into_iter().map(|(range, sha256)| (range, Some(sha256))).collect();
                return Ok(Source { image, path: path.to_owned(), size, bmap: Some(found), ranges });
            }
            ctx.info(format!("{} is not boardrig's, so the whole image is written; `--bmap` uses it", found.display()));
        }
        let (sha256, size) = if let Some(size) = image.plain_size {
            (None, size)
        } else {
            ctx.status("finding the image's size");
            image
                .read(|from| fs::copy_hashing(from, io::sink(), &ctx.cancel).context(|| image.cannot_read()))
                .map(|(sha256, size)| (Some(sha256), size))?
        };
        if size == 0 {
            return Err(Error::failed(format!("{} is empty", image.name)));
        }
        Ok(Source { image, path: path.to_owned(), size, bmap: None, ranges: vec![(0..size, sha256)] })
    }

    /// How many bytes go to the card.
    pub fn mapped(&self) -> u64 {
        self.ranges.iter().map(|(range, _)| range.end - range.start).sum()
    }

    /// Hands over the mapped bytes in order, while another thread reads ahead and checks them against the map.
    pub(super) fn stream(&self, ctx: &TaskContext, mut take: impl FnMut(u64, &mut [u8]) -> Result<()>) -> Result<()> {
        std::thread::scope(|scope| {
            let (filled, chunks) = mpsc::sync_channel(2);
            let reader = scope.spawn(move || self.image.read(|from| self.read_ahead(from, filled)));
            let total = self.mapped();
            let mut done = 0;
            for mut chunk in chunks {
                ctx.cancel.check()?;
                take(chunk.offset, chunk.bytes())?;
                done += chunk.len as u64;
                ctx.transfer(done, Some(total));
            }
            joined(reader)
        })
    }

    /// Reads the mapped bytes and checks their hashes. `from` is the decompressed image, from its start.
    fn read_ahead(&self, from: &mut dyn Read, filled: SyncSender<Chunk>) -> Result<()> {
        const HELP: &str = "the image or its block map is damaged, or out of date";
        let image @ ImageFile { name, .. } = &self.image;
        let mut position = 0;
        for (range, sha256) in &self.ranges {
            let mut hasher = HashingWriter::new(io::sink());
            for offset in range.clone().step_by(CHUNK) {
                let mut chunk = Chunk::new(offset, CHUNK.min((range.end - offset) as usize));
                if image.plain_size.is_some() {
                    image.file.read_exact_at(chunk.bytes(), offset).context(|| image.cannot_read())?;
                } else {
                    io::copy(&mut from.take(offset - position), &mut io::sink()).context(|| image.cannot_read())?;
                    from.read_exact(chunk.bytes()).context(|| image.cannot_read())?;
                }
                position = offset + chunk.len as u64;
                if sha256.is_some() {
                    hasher.write_all(chunk.bytes()).context(|| image.cannot_read())?;
                }
                filled.send(chunk).map_err(|_| Error::cancelled())?;
            }
            if sha256.is_some_and(|sha256| sha256 != hasher.finish().0) {
                let message = format!("bytes {} to {} of {name} do not match their hash", range.start, range.end);
                return Err(Error::failed(message).help(HELP));
            }
        }
        if image.plain_size.is_none() {
            // This also reaches the compressor's own checksum.
            let size = position + io::copy(from, &mut io::sink()).context(|| image.cannot_read())?;
            if size != self.size {
                return Err(Error::failed(format!("{name} holds {size} bytes, not {}", self.size)).help(HELP));
            }
        }
        Ok(())
    }
}
