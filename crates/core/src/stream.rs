//! Readers and writers that several modules need: decompression, chunks and progress.
//!
//! All of them stream, so that neither a large image nor a hostile archive has to fit in memory.

use super::{Result, TaskContext};
use bytes::Bytes;
use std::io::{self, BufReader, Read, Write};

/// The compression formats that boardrig reads.
#[derive(Clone, Copy)]
pub enum Compression {
    Gzip,
    Xz,
    Zstd,
    Bzip2,
}

impl Compression {
    /// Goes by a stream's first six bytes, since files often lose their extension on the way.
    pub fn of(head: &[u8]) -> Option<Compression> {
        Some(match head {
            [0x1f, 0x8b, 8, ..] => Compression::Gzip,
            [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => Compression::Xz,
            // `pzstd` starts with a frame that is to be skipped.
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Compression::Zstd,
            [b'B', b'Z', b'h', b'1'..=b'9', ..] => Compression::Bzip2,
            _ => return None,
        })
    }
}

/// The stream as it is, or what it holds if it is compressed.
pub fn decompressed<'a>(mut from: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    let mut head = Vec::new();
    from.by_ref().take(6).read_to_end(&mut head)?;
    let compression = Compression::of(&head);
    let from = BufReader::with_capacity(128 << 10, io::Cursor::new(head).chain(from));
    Ok(match compression {
        Some(Compression::Gzip) => Box::new(flate2::bufread::MultiGzDecoder::new(from)),
        Some(Compression::Xz) => Box::new(liblzma::bufread::XzDecoder::new_multi_decoder(from)),
        Some(Compression::Zstd) => {
            let mut decoder = zstd::Decoder::with_buffer(from)?;
            decoder.window_log_max(31)?;
            Box::new(decoder)
        }
        Some(Compression::Bzip2) => Box::new(bzip2::bufread::MultiBzDecoder::new(from)),
        None => Box::new(from),
    })
}

/// Reads from a function that gives one chunk after another.
pub struct Chunks<F> {
    rest: Bytes,
    next: F,
}

impl<F: FnMut() -> Result<Option<Bytes>>> Chunks<F> {
    /// `first` is a chunk that the caller has taken already.
    pub fn new(first: Bytes, next: F) -> Self {
        Chunks { rest: first, next }
    }
}

impl<F: FnMut() -> Result<Option<Bytes>>> Read for Chunks<F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.rest.is_empty() {
            match (self.next)().map_err(io::Error::other)? {
                Some(chunk) => self.rest = chunk,
                None => return Ok(0),
            }
        }
        let taken = self.rest.split_to(buffer.len().min(self.rest.len()));
        buffer[..taken.len()].copy_from_slice(&taken);
        Ok(taken.len())
    }
}

/// Shows how much of a transfer has been written. `done` may run on from an earlier part.
pub struct Progress<'a> {
    pub to: &'a mut dyn Write,
    pub done: &'a mut u64,
    pub total: u64,
    pub ctx: &'a TaskContext,
}

impl Write for Progress<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.to.write(bytes)?;
        let before = std::mem::replace(self.done, *self.done + written as u64);
        if before >> 20 != *self.done >> 20 {
            self.ctx.transfer(self.total.min(*self.done), Some(self.total));
        }
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
