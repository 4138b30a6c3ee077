//! Image files, plain or compressed.
//!
//! Vendors ship images in many wrappings. `ImageFile` tells them apart by their first bytes and reads any of them as a
//! stream; `compress` writes the forms that boardrig offers.

use super::content::{Content, Slice, Spool};
use boardrig_core::stream::{Compression, decompressed};
use boardrig_core::{Cancel, Context, Error, Result, text};
use boardrig_recipe::ImageCompression;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

const CANNOT_COMPRESS: &str = "cannot write the compressed image";

/// A file with a card's bytes: plain, compressed, or in a zip archive.
pub struct ImageFile {
    pub file: File,
    pub name: String,
    /// The image's size, if it is not compressed.
    pub plain_size: Option<u64>,
    is_zip: bool,
}

impl ImageFile {
    /// Opens a regular file, and looks at its first bytes.
    pub fn open(path: &Path) -> Result<ImageFile> {
        let name = path.display().to_string();
        let mut head = [0; 6];
        let metadata = path.metadata().context(|| format!("cannot read {name}"))?;
        if !metadata.is_file() {
            return Err(Error::failed(format!("{name} is not a file")).help("name the `.img` file"));
        }
        let file = File::open(path).and_then(|file| file.read_at(&mut head, 0).map(|_| file));
        let is_zip = head.starts_with(b"PK\x03\x04");
        let plain_size = if is_zip || Compression::of(&head).is_some() { None } else { Some(metadata.len()) };
        Ok(ImageFile { file: file.context(|| format!("cannot read {name}"))?, name, plain_size, is_zip })
    }

    /// The start of an error's message.
    pub fn cannot_read(&self) -> String {
        format!("cannot read {}", self.name)
    }

    /// Lets `consume` read the image from its start.
    pub fn read<T>(&self, consume: impl FnOnce(&mut dyn Read) -> Result<T>) -> Result<T> {
        io::Seek::rewind(&mut &self.file).context(|| self.cannot_read())?;
        if !self.is_zip {
            return consume(&mut decompressed(&self.file).context(|| self.cannot_read())?);
        }
        let mut archive = zip::ZipArchive::new(&self.file).context(|| self.cannot_read())?;
        let names = archive.file_names().map(|name| name.map(String::from));
        let mut names: Vec<String> = names.collect::<Result<_, _>>().context(|| self.cannot_read())?;
        names.retain(|name| !name.ends_with('/') && !name.starts_with("__MACOSX/"));
        let name = pick_image(names.iter().map(String::as_str).collect()).map_err(|error| error.during(&self.name))?;
        let member = archive.by_name(name).context(|| self.cannot_read())?;
        consume(&mut decompressed(member).context(|| self.cannot_read())?)
    }

    /// Decompresses the image into a nameless file in `dir`.
    pub fn unpack(&self, dir: &Path, cancel: &Cancel) -> Result<Slice> {
        self.read(|from| Spool::new(dir)?.into_image(from, cancel).context(|| self.cannot_read()))
    }
}

/// The only file, or the only one named like an image; a plain image goes before compressed ones.
pub fn pick_image(mut names: Vec<&str>) -> Result<&str> {
    let best = names.iter().map(|name| rank(name)).max().ok_or_else(|| Error::failed("it holds no file"))?;
    names.retain(|name| rank(name) == best);
    let [only] = names[..] else {
        let error = Error::failed(format!("it is not clear which is the image: {}", text::list(names)));
        return Err(error.help("name one file"));
    };
    Ok(only)
}

/// 2 for the name of a plain image, 1 for that of a compressed one, and 0 for any other.
fn rank(name: &str) -> u8 {
    let name = name.to_lowercase();
    let unpacked = [".xz", ".gz", ".zst", ".bz2", ".zip"].iter().find_map(|end| name.strip_suffix(end));
    let is_image = [".img", ".wic", ".sdcard"].iter().any(|end| unpacked.unwrap_or(&name).ends_with(end));
    u8::from(is_image) + u8::from(is_image && unpacked.is_none())
}

/// Compresses an image. The settings are fixed, and so are the bytes.
pub fn compress(how: ImageCompression, image: &Content, to: impl Write, cancel: &Cancel) -> Result<()> {
    match how {
        ImageCompression::Zstd => {
            let mut encoder = zstd::Encoder::new(to, 3).context(|| CANNOT_COMPRESS)?;
            encoder.include_checksum(true).context(|| CANNOT_COMPRESS)?;
            image.write_to(&mut encoder, cancel)?;
            encoder.finish()
        }
        ImageCompression::Xz => {
            let mut encoder = liblzma::write::XzEncoder::new(to, 6);
            image.write_to(&mut encoder, cancel)?;
            encoder.finish()
        }
        ImageCompression::Gzip => {
            let mut encoder = flate2::write::GzEncoder::new(to, flate2::Compression::default());
            image.write_to(&mut encoder, cancel)?;
            encoder.finish()
        }
    }
    .map(drop)
    .context(|| CANNOT_COMPRESS)
}
