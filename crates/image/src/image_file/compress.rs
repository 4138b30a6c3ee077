//! The compressed forms that boardrig offers for an image that it has built.

use crate::content::Content;
use boardrig_core::{Cancel, Context, Result};
use boardrig_recipe::ImageCompression;
use std::io::Write;

const CANNOT_COMPRESS: &str = "cannot write the compressed image";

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
