//! The image to flash, and which of its bytes matter.

use crate::bmap::{self, Bmap};
use crate::stream::ImageFile;
use boardrig_core::parallel::joined;
use boardrig_core::{Context, Digest, Error, HashingWriter, Result, TaskContext, fs};
use std::io::{self, Read, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc;

const CHUNK: usize = 4 << 20;
/// What direct I/O asks of memory, offsets and lengths.
pub const ALIGNMENT: usize = 4096;

/// Room for a chunk, aligned for direct I/O.
pub struct Buffer(Vec<u8>);

impl Buffer {
    pub fn new() -> Buffer {
        Buffer(vec![0; CHUNK + ALIGNMENT])
    }

    pub fn first(&mut self, len: usize) -> &mut [u8] {
        let start = self.0.as_ptr().align_offset(ALIGNMENT);
        &mut self.0[start..start + len]
    }
}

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
        let plain_size = image.plain_size()?;
        let beside =
            || [path.with_added_extension("bmap"), path.with_extension("bmap")].into_iter().find(|path| path.is_file());
        if let Some(found) = bmap.map(Path::to_owned).or_else(|| beside().filter(|_| look_beside)) {
            let unusable = |error: Error| {
                error.during(format!("cannot use {}", found.display())).help("`--no-bmap` writes the whole image")
            };
            let xml = std::fs::read_to_string(&found).context(|| "cannot read it").map_err(unusable)?;
            if bmap.is_some() || xml.contains(bmap::FROM_LAYOUT) {
                let Bmap { size, ranges } = Bmap::parse(&xml).map_err(unusable)?;
                if let Some(real) = plain_size.filter(|real| *real != size) {
                    return Err(unusable(Error::failed(format!("it maps {size} bytes, and the image has {real}"))));
                }
                let ranges = ranges.into_iter().map(|(range, sha256)| (range, Some(sha256))).collect();
                return Ok(Source { image, path: path.to_owned(), size, bmap: Some(found), ranges });
            }
            ctx.info(format!("{} is not boardrig's, so the whole image is written; `--bmap` uses it", found.display()));
        }
        let (size, sha256) = match plain_size {
            Some(size) => (size, None),
            None => {
                ctx.status("finding the image's size");
                let reading = || format!("cannot read {}", image.name);
                let (sha256, size) =
                    image.read(|from| fs::copy_hashing(from, io::sink(), &ctx.cancel).context(reading))?;
                (size, Some(sha256))
            }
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
            let ((filled, chunks), (recycle, empty)) = (mpsc::channel(), mpsc::channel());
            (0..4).for_each(|_| drop(recycle.send(Buffer::new())));
            let reader = scope.spawn(move || {
                self.read(|offset, len, fill| {
                    let mut buffer = empty.recv().map_err(|_| Error::cancelled())?;
                    fill(buffer.first(len))?;
                    filled.send((offset, len, buffer)).map_err(|_| Error::cancelled())
                })
            });
            let (mut done, total) = (0, self.mapped());
            for (offset, len, mut buffer) in chunks {
                ctx.cancel.check()?;
                take(offset, buffer.first(len))?;
                done += len as u64;
                ctx.transfer(done, Some(total));
                drop(recycle.send(buffer));
            }
            joined(reader)
        })
    }

    /// `chunk` gets an offset, a length, and a function that fills that much memory.
    fn read(
        &self,
        mut chunk: impl FnMut(u64, usize, &mut dyn FnMut(&mut [u8]) -> Result<()>) -> Result<()>,
    ) -> Result<()> {
        let (is_plain, name) = (self.image.plain_size()?.is_some(), &self.image.name);
        let reading = || format!("cannot read {name}");
        let stale = |what: String| Error::failed(what).help("the image or its block map is damaged, or out of date");
        self.image.read(|from| {
            let mut position = 0;
            for (range, sha256) in &self.ranges {
                let mut hasher = HashingWriter::new(io::sink());
                for offset in range.clone().step_by(CHUNK) {
                    chunk(offset, CHUNK.min((range.end - offset) as usize), &mut |bytes| {
                        match is_plain {
                            true => self.image.file.read_exact_at(bytes, offset),
                            false => io::copy(&mut from.take(offset - position), &mut io::sink())
                                .and_then(|_| from.read_exact(bytes)),
                        }
                        .context(reading)?;
                        position = offset + bytes.len() as u64;
                        sha256.iter().try_for_each(|_| hasher.write_all(bytes)).context(reading)
                    })?;
                }
                if sha256.is_some_and(|sha256| sha256 != hasher.finish().0) {
                    return Err(stale(format!(
                        "bytes {} to {} of {name} do not match their hash",
                        range.start, range.end
                    )));
                }
            }
            // This also reaches the compressor's own checksum.
            let size =
                if is_plain { self.size } else { position + io::copy(from, &mut io::sink()).context(reading)? };
            if size == self.size { Ok(()) } else { Err(stale(format!("{name} holds {size} bytes, not {}", self.size))) }
        })
    }
}
