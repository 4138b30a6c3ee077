//! Android's sparse format, which vendors' SDKs make for fastboot and also name `.img`.
//!
//! A header gives the block size and counts, and each chunk then holds blocks, fills them with a word, skips them, or
//! has a checksum. Skipped blocks read as zeros, as `simg2img` gives them. Each piece of a split set describes the
//! whole image and skips the others' blocks, so one alone would look whole and is refused.

use super::number;
use boardrig_core::{Error, Result};
use crc32fast::Hasher;
use std::io::{self, Read};
use std::path::Path;

const FILE_HEADER: u64 = 28;
const CHUNK_HEADER: u64 = 12;
const RAW: u64 = 0xCAC1;
const FILL: u64 = 0xCAC2;
const SKIP: u64 = 0xCAC3;
const CHECKSUM: u64 = 0xCAC4;
/// A few bytes can describe petabytes of zeros.
const MAX_SIZE: u64 = 1 << 40;
/// A table or a superblock lies within this many bytes, so only a later piece of a set skips more at its start.
const MAX_FIRST_SKIP: u64 = 64 << 10;

/// Whether a file with these first bytes is in the format.
pub fn recognises(head: &[u8]) -> bool {
    head.starts_with(b"\x3a\xff\x26\xed")
}

/// Refuses a sparse file if the next piece of its set lies beside it: `super_2.img` for `super_1.img`.
pub fn refuse_first_piece(path: &Path, name: &str) -> Result<()> {
    let own = path.file_name().unwrap_or_default().to_string_lossy();
    let through_digits = own.trim_end_matches(|c: char| !c.is_ascii_digit());
    let before = through_digits.trim_end_matches(|c: char| c.is_ascii_digit());
    let digits = &through_digits[before.len()..];
    let Ok(index) = digits.parse::<u32>() else { return Ok(()) };
    let next = format!("{before}{:02$}{}", u64::from(index) + 1, &own[through_digits.len()..], digits.len());
    let next = path.with_file_name(next);
    if next.is_file()
        && let Ok(mut file) = std::fs::File::open(next)
        && let Ok(head) = super::read_head(&mut file)
        && recognises(&head)
        && is_later_piece(&head)
    {
        return Err(split_set().during(format!("cannot read {name}")));
    }
    Ok(())
}

fn is_later_piece(head: &[u8]) -> bool {
    let chunk = number(head, 8, 2) as usize;
    number(head, chunk, 2) == SKIP && number(head, chunk + 4, 4) * number(head, 12, 4) > MAX_FIRST_SKIP
}

fn split_set() -> Error {
    Error::failed("it is one piece of a split Android sparse image")
        .help("join the pieces with `simg2img PIECE... whole.img`")
}

fn damaged(why: &str) -> io::Error {
    io::Error::other(Error::failed(format!("its Android sparse image {why}")).help("make or download it again"))
}

/// Reads the image that a sparse file describes.
pub struct Expander<R> {
    from: R,
    block_size: u64,
    chunk_header: u64,
    blocks_left: u64,
    chunks_left: u64,
    /// Whether it is named as `simg2simg` names its pieces.
    is_numbered: bool,
    /// The current chunk's type, or 0 before the first.
    kind: u64,
    word: [u8; 4],
    bytes_left: u64,
    /// Of every byte, as the format defines it.
    crc: Hasher,
    /// As libsparse writes it: without skipped blocks, and with one block of each fill.
    libsparse_crc: Hasher,
}

impl<R: Read> Expander<R> {
    /// Reads the header. `name` is the file's.
    pub fn new(mut from: R, name: &str) -> io::Result<Self> {
        let header = take(&mut from, FILE_HEADER)?;
        let header_size = number(&header, 8, 2);
        let chunk_header = number(&header, 10, 2);
        let block_size = number(&header, 12, 4);
        let blocks = number(&header, 16, 4);
        if number(&header, 4, 2) != 1 {
            return Err(damaged("has an unknown version"));
        }
        let is_sane_block = (4..=1 << 20).contains(&block_size) && block_size.is_multiple_of(4);
        if header_size < FILE_HEADER || chunk_header < CHUNK_HEADER || !is_sane_block {
            return Err(damaged("has a damaged header"));
        }
        if blocks * block_size > MAX_SIZE {
            return Err(damaged("describes more than 1 TiB"));
        }
        take(&mut from, header_size - FILE_HEADER)?;
        let ending = super::unwrapped_name(name).rsplit_once('.').map(|(_, ending)| ending);
        Ok(Expander {
            from,
            block_size,
            chunk_header,
            blocks_left: blocks,
            chunks_left: number(&header, 20, 4),
            is_numbered: ending.is_some_and(|ending| ending.parse::<u8>().is_ok()),
            kind: 0,
            word: [0; 4],
            bytes_left: 0,
            crc: Hasher::new(),
            libsparse_crc: Hasher::new(),
        })
    }

    fn start_chunk(&mut self) -> io::Result<()> {
        let is_first = self.kind == 0;
        let header = take(&mut self.from, self.chunk_header)?;
        let blocks = number(&header, 4, 4);
        self.kind = number(&header, 0, 2);
        self.chunks_left -= 1;
        self.bytes_left = blocks * self.block_size;
        self.blocks_left = self.blocks_left.checked_sub(blocks).ok_or_else(|| damaged("has too many blocks"))?;
        let body = match self.kind {
            RAW => self.bytes_left,
            SKIP => 0,
            FILL => 4,
            CHECKSUM if blocks == 0 => 4,
            _ => return Err(damaged("has a chunk of an unknown type")),
        };
        // The field wraps around for a chunk of 4 GiB or more.
        if number(&header, 8, 4) as u32 != (self.chunk_header + body) as u32 {
            return Err(damaged("has a chunk of the wrong size"));
        }
        self.word = [0; 4];
        if matches!(self.kind, FILL | CHECKSUM) {
            self.word.copy_from_slice(&take(&mut self.from, 4)?);
        }
        match self.kind {
            FILL => self.libsparse_crc.update(&self.word.repeat(self.block_size as usize / 4)),
            SKIP if is_first && self.bytes_left > MAX_FIRST_SKIP => return Err(io::Error::other(split_set())),
            SKIP if self.is_numbered && self.blocks_left == 0 => return Err(io::Error::other(split_set())),
            CHECKSUM => {
                let computed = [self.crc.clone().finalize(), self.libsparse_crc.clone().finalize()];
                if !computed.contains(&u32::from_le_bytes(self.word)) {
                    return Err(damaged("does not match its checksum"));
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn check_end(&mut self) -> io::Result<()> {
        let mut after = Vec::new();
        self.from.by_ref().take(4).read_to_end(&mut after)?;
        if recognises(&after) {
            return Err(io::Error::other(split_set()));
        }
        if self.blocks_left > 0 {
            return Err(damaged("has fewer blocks than its header says"));
        }
        // Vendors append padding or a signature, and a compressor's checksum comes after that.
        io::copy(&mut self.from, &mut io::sink()).map(drop)
    }
}

impl<R: Read> Read for Expander<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.bytes_left == 0 {
            if self.chunks_left == 0 {
                return self.check_end().map(|()| 0);
            }
            self.start_chunk()?;
        }
        let count = self.bytes_left.min(buffer.len() as u64) as usize;
        let buffer = &mut buffer[..count];
        if self.kind == RAW {
            read_exact(&mut self.from, buffer)?;
            self.libsparse_crc.update(buffer);
        } else {
            buffer.copy_from_slice(&self.word.repeat(count.div_ceil(4))[..count]);
            self.word.rotate_left(count % 4);
        }
        self.crc.update(buffer);
        self.bytes_left -= count as u64;
        Ok(count)
    }
}

fn take(from: &mut impl Read, len: u64) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; len as usize];
    read_exact(from, &mut bytes).map(|()| bytes)
}

fn read_exact(from: &mut impl Read, buffer: &mut [u8]) -> io::Result<()> {
    match from.read_exact(buffer) {
        Err(cause) if cause.kind() == io::ErrorKind::UnexpectedEof => Err(damaged("is cut short")),
        result => result,
    }
}
