//! Writes an image to a card, and reads it back.
//!
//! A `Source` streams the image's mapped bytes and checks them against its block map. A `Target` is the card, which
//! opens only once `device` has found it safe to overwrite.

mod device;
mod source;
mod target;

pub use source::Source;
pub use target::Target;

use boardrig_core::{Error, Result, TaskContext};

/// The card's first bytes, with its partition table.
const HEAD: usize = 4096;

/// Writes the mapped bytes. The table is wiped first and written last, so a card that was cut short, or written from
/// a damaged file, does not boot.
pub fn write(source: &Source, target: &Target, ctx: &TaskContext) -> Result<()> {
    ctx.status("writing");
    let mut head = Vec::new();
    let written = source.stream(ctx, |offset, bytes| {
        if offset == 0 {
            let len = bytes.len().min(HEAD);
            head = bytes[..len].to_vec();
            bytes[..len].fill(0);
        }
        target.write(offset, bytes)
    });
    written.map_err(|error| error.during(format!("{} is not fully written", target.name)))?;
    target.drop_old_gpt(source.size)?;
    target.sync()?;
    target.write(0, &head)?;
    target.sync()
}

/// Compares the card itself, and not the kernel's copy of what was written, with the image.
pub fn read_back(source: &Source, target: &Target, ctx: &TaskContext) -> Result<()> {
    ctx.status("reading back");
    target.forget_cache();
    source.stream(ctx, |offset, expected| {
        let mut chunk = target.read(offset, expected.len())?;
        let found = chunk.bytes();
        if found == expected {
            return Ok(());
        }
        let at = offset + found.iter().zip(&*expected).take_while(|(a, b)| a == b).count() as u64;
        let error = Error::failed(format!("{} differs from the image, first at offset {at}", target.name));
        Err(error.help("flash again; if it stays so, the card is worn out or smaller than it claims"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::os::unix::fs::FileExt;

    #[test]
    fn a_byte_that_flips_after_writing_is_caught() {
        let dir = tempfile::tempdir().unwrap();
        let ctx = TaskContext::default();
        let image = dir.path().join("a.img");
        let card = dir.path().join("card");
        std::fs::write(&image, vec![7; 5 << 20]).unwrap();
        std::fs::write(&card, vec![0xFF; 6 << 20]).unwrap();
        let source = Source::open(&image, None, true, &ctx).unwrap();
        let target = Target::open(&card, &source, false, true).unwrap();
        write(&source, &target, &ctx).unwrap();
        read_back(&source, &target, &ctx).unwrap();
        std::fs::File::options().write(true).open(&card).unwrap().write_all_at(&[8], 4_500_001).unwrap();
        assert!(read_back(&source, &target, &ctx).unwrap_err().message.ends_with("offset 4500001"));
    }
}
