//! Writes an image to a card, and reads it back.
//!
//! A `Source` streams the image's mapped bytes and checks them against its block map. A `Target` is the card, which
//! opens only once `device` has found it safe to overwrite. `checksum` checks the file before that, and `card` gives
//! one card what sets it apart from the others.

pub mod card;
mod checksum;
mod checksum_file;
mod chunk;
mod device;
mod source;
mod target;

pub use checksum::{Checked, verify_checksums};
pub use source::Source;
pub use target::Target;

use boardrig_core::{Error, Result, TaskContext};

/// The card's first bytes, with its partition table.
const HEAD: u64 = 4096;

/// Writes the mapped bytes. The tables are wiped first and the new one is written last, so a card that was cut short,
/// or written from a damaged file, does not boot.
pub fn write(source: &Source, target: &Target, ctx: &TaskContext) -> Result<()> {
    ctx.status("writing");
    let mut head = vec![0; source.size.min(HEAD) as usize];
    target.write(0, &head)?;
    target.drop_backup_gpt(target.size)?;
    let written = source.stream(ctx, |offset, bytes| {
        if offset < HEAD {
            let len = bytes.len().min((HEAD - offset) as usize);
            head[offset as usize..][..len].swap_with_slice(&mut bytes[..len]);
        }
        target.write(offset, bytes)
    });
    if let Err(error) = written {
        // The first error says more than one from here would.
        let _ = target.drop_backup_gpt(source.size).and_then(|()| target.sync());
        return Err(error.during(format!("{} is not fully written", target.name)));
    }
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
