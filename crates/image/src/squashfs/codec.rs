//! The compressors of squashfs, with the options that a filesystem records for them.

use crate::read_only::fields::{Fields, Record};
use crate::read_only::inodes::{damaged, unsupported};
use crate::read_only::lz4;
use boardrig_core::{Context, Result};
use boardrig_recipe::Compression;
use liblzma::stream::{Action, Check, Filters, LzmaOptions, Status, Stream};
use std::io::{self, Write};

/// The superblock's number for each.
const IDS: [(u64, Compression); 5] = [
    (1, Compression::Gzip),
    (3, Compression::Lzo),
    (4, Compression::Xz),
    (5, Compression::Lz4),
    (6, Compression::Zstd),
];
/// The filters for machine code, by their bit in xz's options.
const BRANCH_FILTERS: [fn(&mut Filters) -> &mut Filters; 8] = [
    Filters::x86,
    Filters::powerpc,
    Filters::ia64,
    Filters::arm,
    Filters::arm_thumb,
    Filters::sparc,
    Filters::arm64,
    Filters::riscv,
];
/// Far more than the largest dictionary, which is one block.
const XZ_MEMORY: u64 = 64 << 20;

/// A compressor.
#[derive(Clone)]
pub struct Codec {
    pub compression: Compression,
    /// As they follow the superblock. Empty for the defaults.
    pub options: Vec<u8>,
}

impl Codec {
    /// With the default options.
    pub fn new(compression: Compression) -> Codec {
        let mut options = Vec::new();
        if compression == Compression::Lz4 {
            // Linux demands these: the format's version, and the flag for high compression.
            options.put_u32(1).put_u32(1);
        }
        Codec { compression, options }
    }

    /// The one with this number.
    pub fn of_id(id: u64) -> Result<Codec> {
        match IDS.iter().find(|(other, _)| *other == id) {
            Some((_, compression)) => Ok(Codec { compression: *compression, options: Vec::new() }),
            None if id == 2 => Err(unsupported("squashfs", "the compressor lzma")),
            None => Err(unsupported("squashfs", format!("the compressor number {id}"))),
        }
    }

    /// Its number.
    pub fn id(&self) -> u64 {
        IDS.iter().find(|(_, other)| *other == self.compression).map_or(1, |(id, _)| *id)
    }

    fn option(&self, index: usize) -> Option<u32> {
        Some(self.options.get(index * 4..index * 4 + 4)?.u32(0) as u32)
    }

    /// The compressed block, unless that is no smaller.
    pub fn compress(&self, from: &[u8]) -> Result<Option<Vec<u8>>> {
        let packed = match self.compression {
            Compression::None => return Ok(None),
            Compression::Gzip => {
                let level = flate2::Compression::new(self.option(0).unwrap_or(9).clamp(1, 9));
                let mut encoder = flate2::write::ZlibEncoder::new(Vec::new(), level);
                encoder.write_all(from).and_then(|()| encoder.finish())
            }
            Compression::Xz => self.smallest_xz(from),
            Compression::Zstd => zstd::bulk::compress(from, self.option(0).unwrap_or(15).clamp(1, 22) as i32),
            Compression::Lz4 => Ok(lz4::compress(from).unwrap_or_else(|| from.to_vec())),
            Compression::Lzo => lzokay::compress::compress(from).map_err(io::Error::other),
        };
        let packed = packed.context(|| "cannot compress a block")?;
        Ok((packed.len() < from.len()).then_some(packed))
    }

    /// Tries no filter, and each that the options name. The kernel may lack any other.
    fn smallest_xz(&self, from: &[u8]) -> io::Result<Vec<u8>> {
        let mut smallest = self.xz(from, Filters::new())?;
        for (bit, add) in BRANCH_FILTERS.iter().enumerate() {
            if self.option(1).unwrap_or(0) & 1 << bit != 0 {
                let mut filters = Filters::new();
                add(&mut filters);
                smallest = std::cmp::min_by_key(smallest, self.xz(from, filters)?, Vec::len);
            }
        }
        Ok(smallest)
    }

    fn xz(&self, from: &[u8], mut filters: Filters) -> io::Result<Vec<u8>> {
        // Linux sets aside the dictionary that the options state, or else one block.
        let dictionary = (from.len().next_power_of_two() as u32).min(self.option(0).unwrap_or(u32::MAX));
        filters.lzma2(LzmaOptions::new_preset(6)?.dict_size(dictionary.max(4096)));
        let stream = Stream::new_stream_encoder(&filters, Check::Crc32)?;
        let mut encoder = liblzma::write::XzEncoder::new_stream(Vec::new(), stream);
        encoder.write_all(from).and_then(|()| encoder.finish())
    }

    /// A block of at most `limit` bytes.
    pub fn decompress(&self, from: &[u8], limit: u64) -> Result<Vec<u8>> {
        // With one byte to spare, a block that is too long shows.
        let mut to = vec![0; limit as usize + 1];
        let len = match self.compression {
            Compression::None | Compression::Gzip => inflate(from, &mut to),
            Compression::Xz => unxz(from, &mut to),
            Compression::Zstd => zstd::bulk::decompress_to_buffer(from, &mut to[..]).ok(),
            Compression::Lz4 => lz4::decompress(from, &mut to),
            Compression::Lzo => lzokay::decompress::decompress(from, &mut to).ok(),
        };
        to.truncate(len.filter(|len| *len < to.len()).ok_or_else(|| damaged("a block cannot be decompressed"))?);
        Ok(to)
    }
}

fn inflate(from: &[u8], to: &mut [u8]) -> Option<usize> {
    let mut stream = flate2::Decompress::new(true);
    let status = stream.decompress(from, to, flate2::FlushDecompress::Finish).ok()?;
    (status == flate2::Status::StreamEnd).then_some(stream.total_out() as usize)
}

fn unxz(from: &[u8], to: &mut [u8]) -> Option<usize> {
    let mut stream = Stream::new_stream_decoder(XZ_MEMORY, 0).ok()?;
    let status = stream.process(from, to, Action::Finish).ok()?;
    (status == Status::StreamEnd).then_some(stream.total_out() as usize)
}
