//! The image to flash, and which of its bytes matter.
//!
//! With a block map only the mapped ranges are read; without one, the whole image is one range. A second thread
//! decompresses and hashes ahead of the card, and hands over `Chunk`s through a short queue. A `Patch`
//! stands for a partition that one card gets in place of the image's.

use super::chunk::{CHUNK, Chunk};
use crate::bmap::{self, Bmap};
use crate::content::{Slice, gaps, is_zero, whole_blocks};
use crate::image_file::ImageFile;
use crate::manifest::Identity;
use boardrig_core::parallel::joined;
use boardrig_core::{Context, Digest, Error, HashingWriter, Result, TaskContext, fs};
use std::fs::{File, Metadata};
use std::io::{self, Read, Write};
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, SyncSender};

/// Other bytes for a range of the image.
pub(super) struct Patch {
    pub range: Range<u64>,
    /// At the same offsets as on the card.
    pub bytes: Slice,
    /// The parts of `range` that must reach the card.
    pub mapped: Vec<Range<u64>>,
}

/// An open image, ready to be written to any number of cards.
pub struct Source {
    pub(super) image: ImageFile,
    at_opening: Metadata,
    pub path: PathBuf,
    /// Once it is unwrapped.
    pub size: u64,
    pub bmap: Option<PathBuf>,
    /// What its manifest says, if that has been read.
    pub identity: Option<Identity>,
    /// The hash of the file as it is, if that is known already.
    pub sha256: Option<Digest>,
    ranges: Vec<(Range<u64>, Option<Digest>)>,
    pub(super) patches: Vec<Patch>,
}

impl Source {
    /// Without a `bmap`, one that lies beside the image is used if `look_beside` is set and boardrig made it. Other
    /// tools map by holes, and so leave out zeros that a filesystem relies on.
    ///
    /// An image in a wrapper is read to its end here, so that damage shows before a card is touched.
    pub fn open(path: &Path, bmap: Option<&Path>, look_beside: bool, ctx: &TaskContext) -> Result<Source> {
        let image = ImageFile::open(path)?;
        let mut source = Source {
            at_opening: image.file.metadata().context(|| image.cannot_read())?,
            path: path.to_owned(),
            size: image.plain_size.unwrap_or(0),
            image,
            bmap: None,
            identity: None,
            sha256: None,
            ranges: Vec::new(),
            patches: Vec::new(),
        };
        let candidates = [path.with_added_extension("bmap"), path.with_extension("bmap")];
        let beside = candidates.into_iter().find(|candidate| look_beside && candidate.is_file());
        if let Some(found) = bmap.map(Path::to_owned).or(beside) {
            source.use_bmap(&found, bmap.is_some(), ctx).map_err(|error| {
                error.during(format!("cannot use {}", found.display())).help("`--no-bmap` writes the whole image")
            })?;
        }
        if source.bmap.is_none() {
            source.map_everything(ctx)?;
        } else if source.image.plain_size.is_none() {
            ctx.status("testing");
            source.stream(ctx, |_, _| Ok(()))?;
        }
        Ok(source)
    }

    fn use_bmap(&mut self, path: &Path, is_stated: bool, ctx: &TaskContext) -> Result<()> {
        let xml = std::fs::read_to_string(path).context(|| "cannot read it")?;
        if !is_stated && !xml.contains(bmap::FROM_LAYOUT) {
            ctx.info(format!("{} is not boardrig's, so the whole image is written; `--bmap` uses it", path.display()));
            return Ok(());
        }
        let Bmap { size, ranges } = Bmap::parse(&xml)?;
        if let Some(real) = self.image.plain_size.filter(|real| *real != size) {
            return Err(Error::failed(format!("it maps {size} bytes, and the image has {real}")));
        }
        self.size = size;
        self.ranges = ranges.into_iter().map(|(range, sha256)| (range, Some(sha256))).collect();
        self.bmap = Some(path.to_owned());
        Ok(())
    }

    fn map_everything(&mut self, ctx: &TaskContext) -> Result<()> {
        let image = &self.image;
        let mut first_sector = Vec::new();
        if image.plain_size.is_some() {
            image.rewound()?.take(512).read_to_end(&mut first_sector).context(|| image.cannot_read())?;
        } else {
            ctx.status("testing");
            self.size = image.read(&ctx.cancel, |from| {
                from.take(512).read_to_end(&mut first_sector).context(|| image.cannot_read())?;
                let mut rest = from.take(u64::MAX);
                fs::copy(&mut rest, io::sink(), &ctx.cancel).context(|| image.cannot_read())?;
                Ok(u64::MAX - rest.limit() + first_sector.len() as u64)
            })?;
        }
        if !first_sector.ends_with(&[0x55, 0xAA]) {
            ctx.warn(format!("{} has no partition table, so it may be one partition and not a whole card", image.name));
        }
        self.ranges = vec![(0..self.size, None)];
        Ok(())
    }

    /// How many bytes go to the card.
    pub fn mapped(&self) -> u64 {
        let own = self.ranges.iter().flat_map(|(range, _)| self.unpatched(range));
        let patched = self.patches.iter().flat_map(|patch| patch.mapped.clone());
        own.chain(patched).map(|range| range.end - range.start).sum()
    }

    /// The parts of a range that no patch stands for.
    fn unpatched(&self, range: &Range<u64>) -> Vec<Range<u64>> {
        let patched = self.patches.iter().map(|patch| patch.range.clone());
        gaps(patched.chain(std::iter::once(0..range.start)).collect(), range.end)
    }

    /// The hash of the file as it is.
    pub(super) fn file_sha256(&self, ctx: &TaskContext) -> Result<Digest> {
        if let Some(known) = self.sha256 {
            return Ok(known);
        }
        ctx.status("hashing");
        let hashed = fs::copy_hashing(self.image.rewound()?, io::sink(), &ctx.cancel);
        Ok(hashed.context(|| self.image.cannot_read())?.0)
    }

    /// Whether another program would give a card the right bytes from the file at `path`.
    pub fn is_the_file(&self) -> bool {
        self.patches.is_empty() && !self.image.is_tar_or_sparse()
    }

    /// Saves what a card would get as a plain image that only this user can read, and returns its block map's text.
    pub fn save(&self, path: &Path, ctx: &TaskContext) -> Result<String> {
        let action = format!("cannot write {}", path.display());
        let file =
            File::options().read(true).write(true).create_new(true).mode(0o600).open(path).context(|| &action)?;
        file.set_len(self.size).context(|| &action)?;
        let mut written = Vec::new();
        self.stream(ctx, |offset, bytes| {
            written.push(offset..offset + bytes.len() as u64);
            if is_zero(bytes) { Ok(()) } else { file.write_all_at(bytes, offset).context(|| &action) }
        })?;
        let mut ranges = Vec::new();
        for range in whole_blocks(written, bmap::BLOCK, self.size) {
            io::Seek::seek(&mut &file, io::SeekFrom::Start(range.start)).context(|| &action)?;
            let hashed = fs::copy_hashing((&file).take(range.end - range.start), io::sink(), &ctx.cancel);
            ranges.push((range, hashed.context(|| &action)?.0));
        }
        Ok(Bmap { size: self.size, ranges }.to_xml())
    }

    /// Hands over the mapped bytes, those of patches last, while another thread reads ahead and checks them.
    pub(super) fn stream(&self, ctx: &TaskContext, mut take: impl FnMut(u64, &mut [u8]) -> Result<()>) -> Result<()> {
        std::thread::scope(|scope| {
            let (filled, chunks) = mpsc::sync_channel(2);
            let reader = scope.spawn(move || {
                match self.image.plain_size {
                    Some(_) => self.read_ahead(None, &filled)?,
                    None => self.image.read(&ctx.cancel, |from| self.read_ahead(Some(from), &filled))?,
                }
                self.read_patches(&filled)
            });
            let total = self.mapped();
            let mut done = 0;
            for mut chunk in chunks {
                ctx.cancel.check()?;
                take(chunk.offset, chunk.bytes())?;
                done += chunk.len as u64;
                ctx.transfer(done, Some(total));
            }
            joined(reader)
        })?;
        self.check_unchanged()
    }

    /// Reads the mapped bytes and checks their hashes. `stream` is a wrapped image, from its start.
    fn read_ahead(&self, mut stream: Option<&mut dyn Read>, filled: &SyncSender<Chunk>) -> Result<()> {
        const HELP: &str = "the image or its block map is damaged, or out of date";
        let image @ ImageFile { name, .. } = &self.image;
        let mut position = 0;
        for (range, sha256) in &self.ranges {
            let mut hasher = HashingWriter::new(io::sink());
            for offset in range.clone().step_by(CHUNK) {
                let mut chunk = Chunk::new(offset, CHUNK.min((range.end - offset) as usize));
                if let Some(from) = &mut stream {
                    io::copy(&mut from.take(offset - position), &mut io::sink()).context(|| image.cannot_read())?;
                    from.read_exact(chunk.bytes()).context(|| image.cannot_read())?;
                } else {
                    image.file.read_exact_at(chunk.bytes(), offset).context(|| image.cannot_read())?;
                }
                position = offset + chunk.len as u64;
                if sha256.is_some() {
                    hasher.write_all(chunk.bytes()).context(|| image.cannot_read())?;
                }
                self.send_unpatched(chunk, filled)?;
            }
            if sha256.is_some_and(|sha256| sha256 != hasher.finish().0) {
                let message = format!("bytes {} to {} of {name} do not match their hash", range.start, range.end);
                return Err(Error::failed(message).help(HELP));
            }
        }
        if let Some(from) = stream {
            let size = position + io::copy(from, &mut io::sink()).context(|| image.cannot_read())?;
            if size != self.size {
                return Err(Error::failed(format!("{name} holds {size} bytes, not {}", self.size)).help(HELP));
            }
        }
        Ok(())
    }

    fn send_unpatched(&self, mut chunk: Chunk, filled: &SyncSender<Chunk>) -> Result<()> {
        let whole = chunk.offset..chunk.offset + chunk.len as u64;
        let ranges = self.unpatched(&whole);
        if ranges.first() == Some(&whole) {
            return filled.send(chunk).map_err(|_| Error::cancelled());
        }
        for range in ranges {
            let mut part = Chunk::new(range.start, (range.end - range.start) as usize);
            let within = (range.start - whole.start) as usize..(range.end - whole.start) as usize;
            part.bytes().copy_from_slice(&chunk.bytes()[within]);
            filled.send(part).map_err(|_| Error::cancelled())?;
        }
        Ok(())
    }

    fn read_patches(&self, filled: &SyncSender<Chunk>) -> Result<()> {
        for patch in &self.patches {
            for range in &patch.mapped {
                for offset in range.clone().step_by(CHUNK) {
                    let mut chunk = Chunk::new(offset, CHUNK.min((range.end - offset) as usize));
                    patch.bytes.file.read_exact_at(chunk.bytes(), offset).context(|| "cannot read a temporary file")?;
                    filled.send(chunk).map_err(|_| Error::cancelled())?;
                }
            }
        }
        Ok(())
    }

    /// A download that is still running would give a card that nothing has checked.
    fn check_unchanged(&self) -> Result<()> {
        let now = self.image.file.metadata().context(|| self.image.cannot_read())?;
        let before = &self.at_opening;
        if (now.len(), now.mtime(), now.mtime_nsec()) == (before.len(), before.mtime(), before.mtime_nsec()) {
            return Ok(());
        }
        Err(Error::failed(format!("{} changed while boardrig was reading it", self.image.name)).help("flash again"))
    }
}
