//! Image files in their compressed forms.

use boardrig_core::stream::{Compression, decompressed};
use boardrig_core::{Context, Error, Result};
use boardrig_recipe::ImageCompression;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

const ZIP: &[u8] = b"PK\x03\x04";

/// A file with a card's bytes: plain, compressed, or in a zip archive.
pub struct ImageFile {
    pub file: File,
    pub name: String,
    head: [u8; 6],
}

impl ImageFile {
    pub fn open(path: &Path) -> Result<ImageFile> {
        let (name, mut head) = (path.display().to_string(), [0; 6]);
        if !path.metadata().context(|| format!("cannot read {name}"))?.is_file() {
            return Err(Error::failed(format!("{name} is not a file")).help("name the `.img` file"));
        }
        let file = File::open(path).and_then(|file| file.read_at(&mut head, 0).map(|_| file));
        Ok(ImageFile { file: file.context(|| format!("cannot read {name}"))?, name, head })
    }

    /// The image's size, if it is not compressed.
    pub fn plain_size(&self) -> Result<Option<u64>> {
        let packed = self.head.starts_with(ZIP) || Compression::of(&self.head).is_some();
        Ok((!packed).then_some(self.file.metadata().context(|| format!("cannot read {}", self.name))?.len()))
    }

    /// Lets `consume` read the image from its start.
    pub fn read<T>(&self, consume: impl FnOnce(&mut dyn Read) -> Result<T>) -> Result<T> {
        let (mut file, reading) = (&self.file, || format!("cannot read {}", self.name));
        io::Seek::rewind(&mut file).context(reading)?;
        if !self.head.starts_with(ZIP) {
            return consume(&mut decompressed(file).context(reading)?);
        }
        let mut archive = zip::ZipArchive::new(file).context(reading)?;
        let names = archive.file_names().map(|name| name.map(String::from));
        let names: Vec<String> = names.collect::<Result<_, _>>().context(reading)?;
        let files =
            names.iter().map(String::as_str).filter(|name| !name.ends_with('/') && !name.starts_with("__MACOSX/"));
        let name = the_image(files.collect()).map_err(|error| error.during(&self.name))?;
        consume(&mut decompressed(archive.by_name(name).context(reading)?).context(reading)?)
    }
}

/// The only file, or the only one named like an image; a plain image goes before compressed ones.
pub fn the_image(names: Vec<&str>) -> Result<&str> {
    let ending = |packings: &[&str]| -> Vec<&str> {
        let ends = || {
            [".img", ".wic", ".sdcard"].iter().flat_map(|kind| packings.iter().map(move |end| format!("{kind}{end}")))
        };
        names.iter().copied().filter(|name| ends().any(|end| name.to_lowercase().ends_with(&end))).collect()
    };
    let choices = [ending(&[""]), ending(&[".xz", ".gz", ".zst", ".bz2", ".zip"]), names.clone()];
    match choices.iter().find(|choice| !choice.is_empty()).map(Vec::as_slice) {
        Some([only]) => Ok(only),
        Some(several) => {
            let error =
                Error::failed(format!("it is not clear which is the image: {}", boardrig_core::text::list(several)));
            Err(error.help("name one file"))
        }
        None => Err(Error::failed("it holds no file")),
    }
}

/// Compresses what `produce` writes. The settings are fixed, and so are the bytes.
pub fn compress(
    how: ImageCompression,
    to: impl Write,
    produce: impl FnOnce(&mut dyn Write) -> Result<()>,
) -> Result<()> {
    let compressing = || "cannot write the compressed image";
    match how {
        ImageCompression::Zstd => {
            let mut encoder = zstd::Encoder::new(to, 3).context(compressing)?;
            encoder.include_checksum(true).context(compressing)?;
            produce(&mut encoder)?;
            encoder.finish()
        }
        ImageCompression::Xz => {
            let mut encoder = liblzma::write::XzEncoder::new(to, 6);
            produce(&mut encoder)?;
            encoder.finish()
        }
        ImageCompression::Gzip => {
            let mut encoder = flate2::write::GzEncoder::new(to, flate2::Compression::default());
            produce(&mut encoder)?;
            encoder.finish()
        }
    }
    .map(drop)
    .context(compressing)
}
