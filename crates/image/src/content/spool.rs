//! Holds what comes out of archives until the image is written, and finds the holes in a stream.

use super::{Content, PIECE, Run, Slice, Source, is_zero, push_run};
use boardrig_core::{Cancel, Context, HashingWriter, Result};
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

/// A stream's length, and its parts that are not holes.
#[derive(Default)]
pub(super) struct Scan {
    len: u64,
    pub runs: Vec<Run>,
}

/// Reads a stream in pieces to find its holes. Every piece goes to `all`, and each that is no hole also to `keep`, with
/// its offset.
pub(super) fn scan<F>(mut from: impl Read, mut all: impl Write, cancel: &Cancel, keep: F) -> io::Result<Scan>
where
    F: Fn(&[u8], u64) -> io::Result<()>,
{
    let mut scan = Scan::default();
    let mut piece = Vec::with_capacity(PIECE);
    loop {
        cancel.check().map_err(io::Error::other)?;
        piece.clear();
        let len = from.by_ref().take(PIECE as u64).read_to_end(&mut piece)?;
        all.write_all(&piece)?;
        let is_hole = len == PIECE && is_zero(&piece);
        if len > 0 && !is_hole {
            keep(&piece, scan.len)?;
            push_run(&mut scan.runs, Run { at: scan.len, on_disk: scan.len, len: len as u64 });
        }
        scan.len += len as u64;
        if len < PIECE {
            return Ok(scan);
        }
    }
}

/// A nameless file for what comes out of archives. Nothing is left behind, however the process ends.
pub struct Spool {
    file: Arc<File>,
    end: u64,
}

impl Spool {
    /// An empty spool on the filesystem of `dir`.
    pub fn new(dir: &Path) -> Result<Spool> {
        let file = tempfile::tempfile_in(dir).context(|| format!("cannot make a file in {}", dir.display()))?;
        Ok(Spool { file: Arc::new(file), end: 0 })
    }

    /// Appends a stream as one file, and hashes it on the way.
    pub fn add_file(&mut self, from: impl Read, cancel: &Cancel) -> io::Result<Content> {
        let mut hasher = HashingWriter::new(io::sink());
        let start = self.end;
        let runs = scan(from, &mut hasher, cancel, |piece, at| self.file.write_all_at(piece, start + at))?.runs;
        let (sha256, size) = hasher.finish();
        self.end += size;
        let within = Slice { file: self.file.clone(), start, len: size };
        Ok(Content { size, sha256: Some(sha256), source: Source::Runs { within, runs, reserved: Vec::new() } })
    }

    /// Fills an empty spool with one image, so that partition tables can be read from the file itself.
    pub fn into_image(self, from: impl Read, cancel: &Cancel) -> io::Result<Slice> {
        let len = scan(from, io::sink(), cancel, |piece, at| self.file.write_all_at(piece, at))?.len;
        self.file.set_len(len)?;
        Ok(Slice { file: self.file, start: 0, len })
    }
}
