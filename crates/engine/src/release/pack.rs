//! Writes an archive's files as a tar stream, which holds no trace of the machine, the account or the clock.

use super::Request;
use boardrig_core::stream::Progress;
use boardrig_core::{Context, Digest, Error, HashingWriter, Result, SOURCE_DATE_EPOCH, TaskContext, fs};
use boardrig_store::{Entry, Files};
use std::io::{self, BufWriter, Write};
use std::path::Path;
use tar::{EntryType, Header};

/// A stored file with `SOURCE_DATE_EPOCH` as its time counts as untouched. With another, it is hashed when first used.
const MTIME: u64 = SOURCE_DATE_EPOCH + 86_400;

/// How the tar stream is compressed.
#[derive(Clone, Copy)]
pub enum Format {
    Plain,
    Gzip,
    Zstd,
}

impl Format {
    /// The one that a file's name asks for. Fails also if something other than a file is in the way.
    pub fn of(output: &Path) -> Result<Format> {
        if output.metadata().is_ok_and(|found| !found.is_file()) {
            return Err(Error::usage(format!("{} is not a file", output.display())).help("name the file to write"));
        }
        let name = output.to_string_lossy();
        let endings = [(".tar", Format::Plain), (".tar.gz", Format::Gzip), (".tar.zst", Format::Zstd)];
        let found = endings.into_iter().find(|(ending, _)| name.ends_with(ending));
        found.map(|(_, format)| format).ok_or_else(|| {
            Error::usage(format!("{name} is not the name of an archive")).help("end it in .tar, .tar.gz or .tar.zst")
        })
    }
}

/// Writes the files below the folder `top`, and returns the archive's hash and size.
pub fn write(
    files: &Files,
    top: &str,
    request: &Request,
    is_private: bool,
    ctx: &TaskContext,
) -> Result<(Digest, u64)> {
    let mut written = None;
    fs::replace(request.output, |file| {
        let mode = std::os::unix::fs::PermissionsExt::from_mode(fs::user_mode(0o644, is_private));
        let mut hashing = HashingWriter::new(BufWriter::with_capacity(1 << 20, file));
        let packed = file.set_permissions(mode).and_then(|()| compress(files, top, request.format, &mut hashing, ctx));
        packed.and_then(|()| hashing.flush()).context(|| format!("cannot write {}", request.output.display()))?;
        written = Some(hashing.finish());
        Ok(())
    })?;
    Ok(written.expect("the file was written"))
}

fn compress(files: &Files, top: &str, format: Format, to: &mut dyn Write, ctx: &TaskContext) -> io::Result<()> {
    match format {
        Format::Plain => tar(files, top, to, ctx),
        Format::Gzip => {
            let mut encoder = flate2::write::GzEncoder::new(to, flate2::Compression::default());
            tar(files, top, &mut encoder, ctx)?;
            encoder.try_finish()
        }
        Format::Zstd => {
            let mut encoder = zstd::Encoder::new(to, zstd::DEFAULT_COMPRESSION_LEVEL)?;
            encoder.include_checksum(true)?;
            tar(files, top, &mut encoder, ctx)?;
            encoder.finish().map(drop)
        }
    }
}

fn tar(files: &Files, top: &str, to: &mut dyn Write, ctx: &TaskContext) -> io::Result<()> {
    let mut done = 0;
    let mut tar = tar::Builder::new(Progress { to, done: &mut done, total: files.size(), ctx });
    tar.append_data(&mut header(EntryType::Directory, 0o755, 0), top, io::empty())?;
    for (name, item) in &files.0 {
        let path = format!("{top}/{name}");
        match &item.entry {
            Entry::Folder => tar.append_data(&mut header(EntryType::Directory, 0o755, 0), path, io::empty())?,
            Entry::Link { target } => {
                // `append_link` would tidy the target's spelling, which an image keeps.
                let mut link = header(EntryType::Symlink, 0o777, 0);
                if link.set_link_name_literal(target).is_err() {
                    let mut long = header(EntryType::GNULongLink, 0o644, target.len() as u64 + 1);
                    tar.append_data(&mut long, "@LongLink", format!("{target}\0").as_bytes())?;
                }
                tar.append_data(&mut link, path, io::empty())?;
            }
            Entry::File { size, executable, .. } => {
                // The header alone, so that the bytes are checked against their hash on the way.
                let mode = if *executable { 0o755 } else { 0o644 };
                tar.append_data(&mut header(EntryType::Regular, mode, *size), path, io::empty())?;
                item.write_to(tar.get_mut(), &ctx.cancel).map_err(io::Error::other)?;
                tar.get_mut().write_all(&[0; 512][..(size.next_multiple_of(512) - size) as usize])?;
            }
        }
    }
    tar.finish()
}

fn header(kind: EntryType, mode: u32, size: u64) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_size(size);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(MTIME);
    header
}
