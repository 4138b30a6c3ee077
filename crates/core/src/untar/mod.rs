//! Reads tar archives as a stream of members, in the ustar, GNU and pax formats.
//!
//! The `tar` crate only decodes single header blocks here. Its own reader cuts pax records at line breaks, so a name,
//! size or owner that follows a binary attribute would be lost. `pax` frames them by length, and `sparse` fills holes.

mod pax;
mod sparse;

pub use tar::EntryType;

use super::stream::decompressed;
use super::{Error, Result};
use pax::Records;
use sparse::Holes;
use std::io::{self, Read};
use std::ops::Range;
use std::time::Duration;
use tar::Header;

const BLOCK: u64 = 512;
/// The most that a member's names and attributes may take, since those are read into memory.
const MAX_HEADER: u64 = 16 << 20;

/// One member, with all its extension headers applied. Reading it gives its content, with zeros for its holes.
pub struct TarMember<'a> {
    /// As the archive spells it.
    pub path: Vec<u8>,
    /// The target of a symbolic or hard link.
    pub link: Vec<u8>,
    /// Every kind of file that has content is `Regular`.
    pub kind: EntryType,
    /// The permission bits.
    pub mode: u16,
    pub user: Owner,
    pub group: Owner,
    /// Since 1970. An earlier time is zero.
    pub mtime: Duration,
    /// With its holes.
    pub size: u64,
    /// How many bytes of the archive its content takes.
    pub stored: u64,
    header: Header,
    records: Records,
    data: io::Take<&'a mut dyn Read>,
    holes: Holes,
}

/// A member's user or group.
pub struct Owner {
    pub id: u64,
    /// On the machine that made the archive. It may be empty.
    pub name: Vec<u8>,
}

/// Visits the members of a tar archive, which may be compressed. `damaged` says what a fault in the archive means.
pub fn each_tar_member(
    from: impl Read,
    damaged: &str,
    mut visit: impl FnMut(&mut TarMember) -> Result<()>,
) -> Result<()> {
    let fault = |cause: io::Error| Error::of(&cause).during(damaged);
    let mut from = decompressed(from).map_err(fault)?;
    let mut defaults = Records::default();
    while let Some(mut member) = next_member(&mut from, &mut defaults).map_err(fault)? {
        visit(&mut member)?;
        let rest = member.data.limit() + padding(member.stored);
        skip(&mut from, rest).map_err(fault)?;
    }
    // A compressed stream's checksum comes after the archive's end.
    io::copy(&mut from, &mut io::sink()).map(drop).map_err(fault)
}

/// Reads extension headers up to the member that they describe. `defaults` holds the records of global headers.
fn next_member<'a>(from: &'a mut dyn Read, defaults: &mut Records) -> io::Result<Option<TarMember<'a>>> {
    let mut records = Records::default();
    let mut long_names = Records::default();
    let mut allowance = MAX_HEADER;
    loop {
        let Some(header) = read_header(from)? else {
            let is_pending = !records.is_empty() || !long_names.is_empty();
            return if is_pending { Err(cut_short()) } else { Ok(None) };
        };
        let kind = header.entry_type().as_byte();
        if !b"xXgLKV".contains(&kind) {
            return TarMember::new(header, records.over(long_names.over(defaults.clone())), from).map(Some);
        }
        let size = number(&header.as_old().size)?;
        allowance = allowance.checked_sub(size.saturating_add(BLOCK)).ok_or_else(header_too_large)?;
        let mut content = vec![0; (size + padding(size)) as usize];
        read_exact(from, &mut content)?;
        content.truncate(size as usize);
        match kind {
            b'x' | b'X' => records = Records::parse(&content)?.over(records),
            b'g' => defaults.take_defaults(&Records::parse(&content)?)?,
            b'L' => long_names.add("path", until_nul(&content)),
            b'K' => long_names.add("linkpath", until_nul(&content)),
            // A volume's label.
            _ => {}
        }
    }
}

/// Nothing at the archive's end.
fn read_header(from: &mut dyn Read) -> io::Result<Option<Header>> {
    const CHECKSUM: Range<usize> = 148..156;
    let mut block = Vec::with_capacity(BLOCK as usize);
    from.take(BLOCK).read_to_end(&mut block)?;
    if block.iter().all(|byte| *byte == 0) {
        return Ok(None);
    }
    if block.len() < BLOCK as usize {
        return Err(cut_short());
    }
    let header = Header::from_byte_slice(&block).clone();
    let stated = number(&block[CHECKSUM]).ok().map(i128::from);
    block[CHECKSUM].fill(b' ');
    // Some old programs add up signed bytes.
    let unsigned: i128 = block.iter().map(|byte| i128::from(*byte)).sum();
    let signed: i128 = block.iter().map(|byte| i128::from(*byte as i8)).sum();
    if stated != Some(unsigned) && stated != Some(signed) {
        return Err(io::Error::other("a header has the wrong checksum"));
    }
    Ok(Some(header))
}

impl<'a> TarMember<'a> {
    fn new(header: Header, records: Records, from: &'a mut dyn Read) -> io::Result<Self> {
        use EntryType::{Block, Char, Continuous, Directory, Fifo, GNUSparse, Link, Regular, Symlink};
        let old = header.as_old();
        let path = records.get("GNU.sparse.name").or(records.get("path"));
        let path = path.map_or_else(|| header.path_bytes().into_owned(), <[u8]>::to_vec);
        let link = records.get("linkpath").unwrap_or(until_nul(&old.linkname)).to_vec();
        if path.contains(&0) || link.contains(&0) {
            return Err(io::Error::other("a name has a zero byte in it"));
        }
        let kind = match header.entry_type() {
            Regular if path.ends_with(b"/") => Directory,
            Continuous | GNUSparse => Regular,
            other => other,
        };
        let has_content = !matches!(header.entry_type(), Directory | Link | Symlink | Char | Block | Fifo);
        let stored = if has_content { records.number_or("size", &old.size)? } else { 0 };
        if i64::try_from(stored).is_err() {
            return Err(io::Error::other("a member's size is out of range"));
        }
        let gnu_holes = if header.entry_type() == GNUSparse { Some(Holes::of_gnu(&header, from)?) } else { None };
        let mut data = from.take(stored);
        let holes = gnu_holes.map_or_else(|| Holes::of_pax(&records, &mut data), Ok)?;
        holes.check(data.limit())?;
        let user_name = records.get("uname").or(header.username_bytes()).unwrap_or_default();
        let group_name = records.get("gname").or(header.groupname_bytes()).unwrap_or_default();
        Ok(TarMember {
            path,
            link,
            kind,
            mode: (number(&old.mode)? & 0o7777) as u16,
            user: Owner { id: records.number_or("uid", &old.uid)?, name: user_name.to_vec() },
            group: Owner { id: records.number_or("gid", &old.gid)?, name: group_name.to_vec() },
            mtime: records.time_or("mtime", &old.mtime)?,
            size: holes.size,
            stored,
            header,
            records,
            data,
            holes,
        })
    }

    /// A device's major and minor number.
    pub fn device(&self) -> io::Result<(u32, u32)> {
        let block = self.header.as_bytes();
        let major = self.records.number_or("SCHILY.devmajor", &block[329..337])?;
        let minor = self.records.number_or("SCHILY.devminor", &block[337..345])?;
        Ok((major.try_into().map_err(io::Error::other)?, minor.try_into().map_err(io::Error::other)?))
    }

    /// Its pax records, which hold extended attributes and ACLs. Of two with one key, the later counts.
    pub fn records(&self) -> impl Iterator<Item = (&str, &[u8])> {
        self.records.iter()
    }
}

impl Read for TarMember<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.holes.read(&mut self.data, buffer)
    }
}

/// A header's field: octal digits, or GNU's big-endian binary form, which has its first bit set.
fn number(field: &[u8]) -> io::Result<u64> {
    let value = match field {
        [0x80, binary @ ..] => binary.iter().try_fold(0u64, |sum, byte| Some(sum.checked_mul(256)? | u64::from(*byte))),
        _ => match until_nul(field).trim_ascii() {
            [] => Some(0),
            digits => str::from_utf8(digits).ok().and_then(|digits| u64::from_str_radix(digits, 8).ok()),
        },
    };
    value.ok_or_else(|| io::Error::other(format!("a header has `{}` for a number", field.escape_ascii())))
}

fn until_nul(bytes: &[u8]) -> &[u8] {
    bytes.split(|byte| *byte == 0).next().unwrap_or_default()
}

fn padding(size: u64) -> u64 {
    size.wrapping_neg() % BLOCK
}

fn skip(from: &mut dyn Read, count: u64) -> io::Result<()> {
    if io::copy(&mut from.take(count), &mut io::sink())? == count { Ok(()) } else { Err(cut_short()) }
}

fn read_exact(from: &mut dyn Read, buffer: &mut [u8]) -> io::Result<()> {
    from.read_exact(buffer)
        .map_err(|cause| if cause.kind() == io::ErrorKind::UnexpectedEof { cut_short() } else { cause })
}

fn cut_short() -> io::Error {
    io::Error::other("it is cut short")
}

fn header_too_large() -> io::Error {
    io::Error::other(format!("a member's header is over {} MiB", MAX_HEADER >> 20))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_size_over_8_gib_counts_after_a_record_with_a_line_break() {
        let mut builder = tar::Builder::new(Vec::new());
        builder.append_pax_extensions([("comment", &b"a\n\n"[..]), ("size", b"9663676416")]).unwrap();
        let mut header = Header::new_ustar();
        header.set_size(0);
        builder.append_data(&mut header, "large", io::empty()).unwrap();
        let mut archive = builder.get_ref().as_slice();
        let member = next_member(&mut archive, &mut Records::default()).unwrap().unwrap();
        assert_eq!((member.size, member.data.limit()), (9 << 30, 9 << 30));

        header.set_size(9 << 30);
        assert_eq!(number(&header.as_old().size).unwrap(), 9 << 30);
    }
}
