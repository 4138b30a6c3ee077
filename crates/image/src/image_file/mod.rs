//! Image files, in the wrappers that vendors ship them in.
//!
//! ```text
//! file → compression → tar or zip `members` → compression → `android_sparse` → the image
//! ```
//!
//! Each layer is optional, and is told by its first bytes, since names mislead. `ImageFile` reads through them as a
//! stream. `foreign` names what is no image, and `extent` finds an image that is cut short.

mod android_sparse;
mod compress;
mod extent;
mod foreign;
mod members;

pub use compress::compress;
pub use members::{pick_image, unwrapped_name};

use super::content::{Slice, Spool};
use super::signature;
use android_sparse::Expander;
use boardrig_core::stream::{Compression, decompressed};
use boardrig_core::{Cancel, Context, Error, Result, fs};
use members::Archive;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::OnceLock;

/// Every magic number that is looked for lies within this many bytes.
const HEAD: u64 = 128 << 10;

/// A file with the bytes of a card or a partition.
pub struct ImageFile {
    pub file: File,
    /// For messages.
    pub name: String,
    /// The image's size, if it has no wrapper.
    pub plain_size: Option<u64>,
    /// The first bytes, decompressed.
    head: Vec<u8>,
    archive: Option<Archive>,
    /// The image's name in the archive, once that has been listed.
    member: OnceLock<String>,
}

impl ImageFile {
    /// Opens a regular file, and refuses what its first bytes show to be no whole image.
    pub fn open(path: &Path) -> Result<ImageFile> {
        ImageFile::open_as(path, &path.display().to_string())
    }

    /// The same for a file that the user knows by another name.
    pub fn open_as(path: &Path, name: &str) -> Result<ImageFile> {
        let image = ImageFile::open_payload(path, name)?;
        if let Some(size) = image.plain_size {
            foreign::refuse_as_image(&image.head, name)?;
            foreign::refuse_bundle(&image.file, size, name)?;
            extent::check(&image.head, size, name)?;
        }
        Ok(image)
    }

    /// Opens what a partition is to hold, which may be any bytes, such as a kernel, an initrd or text.
    pub fn open_payload(path: &Path, name: &str) -> Result<ImageFile> {
        let action = format!("cannot read {name}");
        let metadata = path.metadata().context(|| &action)?;
        if !metadata.is_file() {
            return Err(Error::failed(format!("{name} is not a file")).help("name the `.img` file"));
        }
        let file = File::open(path).context(|| &action)?;
        let mut head = read_head(&mut &file).context(|| &action)?;
        foreign::refuse_as_payload(&head, name)?;
        let is_zip = members::is_zip(&head);
        let is_compressed = Compression::of(&head).is_some();
        if is_compressed {
            io::Seek::rewind(&mut &file).context(|| &action)?;
            head.clear();
            // A fault shows when the whole stream is read. A kernel may well have a device tree after its end.
            let _ = decompressed(&file).and_then(|from| from.take(HEAD).read_to_end(&mut head));
        }
        let archive = if is_zip { Some(Archive::Zip) } else { members::is_tar(&head).then_some(Archive::Tar) };
        let is_sparse = android_sparse::recognises(&head);
        if is_sparse {
            android_sparse::refuse_first_piece(path, name)?;
        }
        let mut plain_size = None;
        if !is_compressed && !is_sparse && archive.is_none() {
            foreign::refuse_footer(&file, metadata.len(), name)?;
            plain_size = Some(metadata.len());
        }
        Ok(ImageFile { file, name: name.to_owned(), plain_size, head, archive, member: OnceLock::new() })
    }

    /// The start of an error's message.
    pub fn cannot_read(&self) -> String {
        format!("cannot read {}", self.name)
    }

    /// Whether it has a wrapper that a tool such as `dd` would write to the card as it is.
    pub fn is_tar_or_sparse(&self) -> bool {
        self.archive == Some(Archive::Tar) || android_sparse::recognises(&self.head)
    }

    /// Whether it is a wrapper around a partition's image, unlike a compressed kernel. `dir` is for temporary files.
    pub fn wraps_partition(&self, dir: &Path, cancel: &Cancel) -> Result<bool> {
        if self.plain_size.is_some() {
            return Ok(false);
        }
        let mut head = self.head.clone();
        if let Some(archive) = self.archive {
            let listing = archive.list(self, cancel)?;
            if listing.has_image_name() {
                return Ok(true);
            }
            let Ok(member) = listing.pick(&self.name) else { return Ok(false) };
            head = archive.read(self, &member, cancel, |from| {
                decompressed(from).and_then(|mut from| read_head(&mut from)).context(|| self.cannot_read())
            })?;
        }
        let start = Spool::new(dir)?.into_image(&head[..], cancel).context(|| self.cannot_read())?;
        Ok(android_sparse::recognises(&head) || signature::detect(&start).is_some())
    }

    /// The image's name in its archive, if it is in one.
    pub fn member(&self, cancel: &Cancel) -> Result<Option<&str>> {
        let Some(archive) = self.archive else { return Ok(None) };
        if self.member.get().is_none() {
            let _ = self.member.set(archive.list(self, cancel)?.pick(&self.name)?);
        }
        Ok(self.member.get().map(String::as_str))
    }

    /// The file itself, from its start.
    pub fn rewound(&self) -> Result<&File> {
        io::Seek::rewind(&mut &self.file).context(|| self.cannot_read())?;
        Ok(&self.file)
    }

    /// Lets `consume` read the file that unpacking would give, which may still be in Android's sparse format.
    pub fn read_unpacked<T>(&self, cancel: &Cancel, consume: impl FnOnce(&mut dyn Read) -> Result<T>) -> Result<T> {
        match self.archive.zip(self.member(cancel)?) {
            Some((archive, member)) => archive
                .read(self, member, cancel, |from| consume(&mut decompressed(from).context(|| self.cannot_read())?)),
            None => consume(&mut decompressed(self.rewound()?).context(|| self.cannot_read())?),
        }
    }

    /// Lets `consume` read the image from its start. What it leaves is read too, since a wrapper's checksum comes last.
    pub fn read<T>(&self, cancel: &Cancel, consume: impl FnOnce(&mut dyn Read) -> Result<T>) -> Result<T> {
        let member = self.member(cancel)?;
        let name = member.map_or(self.name.clone(), |member| format!("{member} in {}", self.name));
        self.read_unpacked(cancel, |from| {
            let mut head = read_head(from).context(|| self.cannot_read())?;
            let mut rest: Box<dyn Read> = Box::new(from);
            if android_sparse::recognises(&head) {
                let expander = Expander::new(io::Cursor::new(head).chain(rest), member.unwrap_or(&self.name));
                rest = Box::new(expander.context(|| self.cannot_read())?);
                head = read_head(&mut rest).context(|| self.cannot_read())?;
            }
            foreign::refuse_as_image(&head, &name)?;
            // The limit is only there to count.
            let mut image = head.as_slice().chain(rest).take(u64::MAX);
            let result = consume(&mut image)?;
            fs::copy(&mut image, io::sink(), cancel).context(|| self.cannot_read())?;
            extent::check(&head, u64::MAX - image.limit(), &name)?;
            Ok(result)
        })
    }

    /// Unwraps the image into a nameless file in `dir`.
    pub fn unpack(&self, dir: &Path, cancel: &Cancel) -> Result<Slice> {
        let image =
            self.read(cancel, |from| Spool::new(dir)?.into_image(from, cancel).context(|| self.cannot_read()))?;
        foreign::refuse_footer(&image.file, image.len, &self.name)?;
        Ok(image)
    }
}

/// The magic numbers and the partition table.
fn read_head(from: &mut dyn Read) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    from.take(HEAD).read_to_end(&mut head)?;
    from.take(extent::head_len(&head).saturating_sub(HEAD)).read_to_end(&mut head)?;
    Ok(head)
}

/// The little-endian number of `len` bytes at `offset`, or 0 if the bytes end before that.
fn number(bytes: &[u8], offset: usize, len: usize) -> u64 {
    let field = bytes.get(offset..offset.saturating_add(len)).unwrap_or_default();
    field.iter().rev().fold(0, |value, byte| value << 8 | u64::from(*byte))
}
