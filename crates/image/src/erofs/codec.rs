//! The compressors of erofs. They fill a cluster of a given size, and the zeros that pad a cluster come first.

use super::Settings;
use crate::read_only::fields::Record;
use crate::read_only::inodes::{damaged, unsupported};
use crate::read_only::lz4;
use boardrig_core::{Context, Result};
use boardrig_recipe::Compression;
use liblzma::stream::{Action, Filters, Stream};
use std::io::{self, Read, Write};

/// By their numbers.
const COMPRESSORS: [Compression; 4] = [Compression::Lz4, Compression::Xz, Compression::Gzip, Compression::Zstd];
/// The largest dictionary that Linux takes for zstd.
const MAX_WINDOW_LOG: u32 = 20;

/// The compressor with this number.
pub fn of_id(id: u64) -> Result<Compression> {
    COMPRESSORS.get(id as usize).copied().ok_or_else(|| unsupported("erofs", format!("the compressor number {id}")))
}

/// A compressor's number.
pub fn id(compression: Compression) -> u64 {
    COMPRESSORS.iter().position(|other| *other == compression).unwrap_or(0) as u64
}

/// What the kernel has to be told, unless the settings are those that it assumes.
pub fn config(settings: &Settings) -> Option<Vec<u8>> {
    let mut config = Vec::new();
    match settings.compression {
        Compression::Lz4 if settings.cluster_blocks > 1 => config.put_u16(0xFFFF).put_u16(settings.cluster_blocks),
        Compression::Xz => config.put_u32(lzma_dictionary(settings).into()),
        Compression::Gzip => config.put_u8(15),
        Compression::Zstd => config.put_u8(0).put_u8((MAX_WINDOW_LOG - 10).into()),
        _ => return None,
    };
    config.resize(if matches!(settings.compression, Compression::Lz4 | Compression::Xz) { 14 } else { 6 }, 0);
    Some(config)
}

fn lzma_dictionary(settings: &Settings) -> u32 {
    (settings.cluster_blocks * settings.block * 8).clamp(4096, settings.segment()) as u32
}

/// Compresses about as much as fits into one cluster, and also returns how much of the input that was.
pub fn fill(from: &[u8], settings: &Settings) -> Result<Option<(Vec<u8>, usize)>> {
    let capacity = (settings.cluster_blocks * settings.block) as usize;
    match settings.compression {
        Compression::Lz4 => Ok(lz4::fill(from, capacity)),
        Compression::Xz => Ok(fill_lzma(from, capacity, lzma_dictionary(settings))),
        Compression::Gzip => search(from, capacity, deflate),
        Compression::Zstd => search(from, capacity, |from| zstd::bulk::compress(from, 9)),
        Compression::None | Compression::Lzo => Ok(None),
    }
}

/// For compressors that cannot stop at a size: tries a few lengths of input, each from the ratio of the one before.
fn search(
    from: &[u8],
    capacity: usize,
    compress: fn(&[u8]) -> io::Result<Vec<u8>>,
) -> Result<Option<(Vec<u8>, usize)>> {
    let mut best: Option<(Vec<u8>, usize)> = None;
    let mut len = from.len().min(capacity * 2);
    for _ in 0..5 {
        let packed = compress(&from[..len]).context(|| "cannot compress a block")?;
        let next = (len as u64 * capacity as u64 * 31 / 32 / packed.len() as u64).min(from.len() as u64) as usize;
        if packed.len() <= capacity && best.as_ref().is_none_or(|(_, taken)| len > *taken) {
            let is_good = len == from.len() || packed.len() > capacity / 8 * 7;
            best = Some((packed, len));
            if is_good {
                break;
            }
        }
        len = next;
    }
    Ok(best)
}

fn deflate(from: &[u8]) -> io::Result<Vec<u8>> {
    let mut encoder = flate2::write::DeflateEncoder::new(Vec::new(), flate2::Compression::default());
    encoder.write_all(from)?;
    let mut packed = encoder.finish()?;
    if packed[0] == 0 {
        // It would be taken for padding. This is a stored block, whose first byte has five unused bits.
        packed[0] = 0x08;
    }
    Ok(packed)
}

/// MicroLZMA, which the safe wrapper of liblzma lacks.
fn fill_lzma(from: &[u8], capacity: usize, dictionary: u32) -> Option<(Vec<u8>, usize)> {
    use liblzma_sys::*;
    let mut to = vec![0; capacity];
    // SAFETY: zeros are the start that liblzma documents for both structures. Each pointer comes with the length of its
    // buffer, and the stream is ended before either buffer goes.
    let (status, stream) = unsafe {
        let mut options: lzma_options_lzma = std::mem::zeroed();
        lzma_lzma_preset(&mut options, 6);
        options.dict_size = dictionary;
        let mut stream: lzma_stream = std::mem::zeroed();
        let mut status = lzma_microlzma_encoder(&mut stream, &options);
        if status == LZMA_OK {
            stream.next_in = from.as_ptr();
            stream.avail_in = from.len();
            stream.next_out = to.as_mut_ptr();
            stream.avail_out = to.len();
            status = lzma_code(&mut stream, LZMA_FINISH);
        }
        lzma_end(&mut stream);
        (status, stream)
    };
    to.truncate(stream.total_out as usize);
    (status == LZMA_STREAM_END).then_some((to, stream.total_in as usize))
}

/// The first `len` bytes of what a cluster holds. It may hold more, which other files use.
pub fn decompress(compression: Compression, cluster: &[u8], is_padded: bool, len: usize) -> Result<Vec<u8>> {
    let has_zeros_first = is_padded || compression != Compression::Lz4;
    let from = &cluster[cluster.iter().take_while(|byte| has_zeros_first && **byte == 0).count()..];
    let mut to = vec![0; len];
    let is_whole = match compression {
        Compression::Xz => unlzma(from, &mut to) == Some(len),
        Compression::Gzip => flate2::bufread::DeflateDecoder::new(from).read_exact(&mut to).is_ok(),
        Compression::Zstd => unzstd(from, &mut to).is_ok(),
        _ => lz4::decompress(from, &mut to) == Some(len),
    };
    if is_whole { Ok(to) } else { Err(damaged("a cluster cannot be decompressed")) }
}

/// MicroLZMA is raw LZMA, whose first byte is always zero, with the inverted properties in that byte.
fn unlzma(from: &[u8], to: &mut [u8]) -> Option<usize> {
    let (first, rest) = from.split_first()?;
    let mut properties = vec![!first];
    properties.put_u32(to.len().max(4096) as u64);
    let mut stream = Stream::new_raw_decoder(Filters::new().lzma1_properties(&properties).ok()?).ok()?;
    stream.process(&[&[0], rest].concat(), to, Action::Run).ok()?;
    Some(stream.total_out() as usize)
}

fn unzstd(from: &[u8], to: &mut [u8]) -> io::Result<()> {
    let mut decoder = zstd::stream::read::Decoder::with_buffer(from)?;
    decoder.window_log_max(24)?;
    decoder.read_exact(to)
}
