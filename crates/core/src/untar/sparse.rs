//! Members with holes. The archive stores only their data, and a map of where it goes, in one of four forms.

use super::pax::{Records, decimal, malformed};
use super::{BLOCK, MAX_HEADER, cut_short, header_too_large, number, padding, read_exact, skip};
use std::collections::VecDeque;
use std::io::{self, Read};
use std::ops::Range;
use tar::{GnuExtSparseHeader, GnuSparseHeader, Header};

const MAP: &str = "GNU.sparse.map";

/// Where a member's stored bytes go, and how far it has been read. A member without holes has one part.
pub struct Holes {
    /// With the holes.
    pub size: u64,
    /// The parts with data that have not been read to their end.
    parts: VecDeque<Range<u64>>,
    at: u64,
}

impl Holes {
    /// `map` has an offset and a length for each part.
    fn new(size: u64, map: &[u64]) -> Holes {
        let parts = map.as_chunks().0.iter().map(|[start, length]| *start..start.saturating_add(*length));
        Holes { size, parts: parts.filter(|part| !part.is_empty()).collect(), at: 0 }
    }

    /// GNU's own format has the map in the header, and in further blocks ahead of the data.
    pub fn of_gnu(header: &Header, from: &mut dyn Read) -> io::Result<Holes> {
        let gnu = header.as_gnu().ok_or_else(|| io::Error::other("a sparse member lacks its GNU header"))?;
        let mut map = Vec::new();
        add_gnu_parts(&gnu.sparse, &mut map)?;
        let mut is_extended = gnu.is_extended();
        let mut allowance = MAX_HEADER;
        while is_extended {
            allowance = allowance.checked_sub(BLOCK).ok_or_else(header_too_large)?;
            let mut block = GnuExtSparseHeader::new();
            read_exact(from, block.as_mut_bytes())?;
            add_gnu_parts(block.sparse(), &mut map)?;
            is_extended = block.is_extended();
        }
        Ok(Holes::new(number(&gnu.realsize)?, &map))
    }

    /// In pax archives, version 1.0 starts the data with the map. 0.1 has it in one record, and 0.0 in many.
    pub fn of_pax(records: &Records, data: &mut io::Take<&mut dyn Read>) -> io::Result<Holes> {
        let Some(size) = records.get("GNU.sparse.realsize").or(records.get("GNU.sparse.size")) else {
            if records.iter().any(|(key, _)| key.starts_with("GNU.sparse.")) {
                return Err(io::Error::other("a sparse member has no size"));
            }
            return Ok(Holes::new(data.limit(), &[0, data.limit()]));
        };
        let map = match (records.get("GNU.sparse.major"), records.get(MAP)) {
            (Some(b"1"), _) => Some(leading_map(data)?),
            (None | Some(b"0"), Some(map)) => map.split(|byte| *byte == b',').map(decimal).collect(),
            (None | Some(b"0"), None) => {
                let of_parts =
                    records.iter().filter(|(key, _)| matches!(*key, "GNU.sparse.offset" | "GNU.sparse.numbytes"));
                of_parts.map(|(_, value)| decimal(value)).collect()
            }
            _ => return Err(io::Error::other("a member is sparse in an unknown format")),
        };
        decimal(size).zip(map).map(|(size, map)| Holes::new(size, &map)).ok_or_else(|| malformed(MAP))
    }

    /// Fails unless the parts are in order, inside the file, and as long as the `stored` data.
    pub fn check(&self, stored: u64) -> io::Result<()> {
        let mut end = 0;
        let mut total = 0;
        for part in &self.parts {
            if part.start < end || part.end > self.size {
                return Err(io::Error::other("a sparse member's parts overlap, or lie past its end"));
            }
            end = part.end;
            total += part.end - part.start;
        }
        if total == stored { Ok(()) } else { Err(io::Error::other("a sparse member's map does not fit its data")) }
    }

    /// The member's next bytes: from `data`, or zeros.
    pub fn read(&mut self, data: &mut impl Read, buffer: &mut [u8]) -> io::Result<usize> {
        if self.parts.front().is_some_and(|part| part.end == self.at) {
            self.parts.pop_front();
        }
        let count = match self.parts.front() {
            Some(part) if part.start <= self.at => match data.take(part.end - self.at).read(buffer)? {
                0 if !buffer.is_empty() => return Err(cut_short()),
                count => count,
            },
            next => io::repeat(0).take(next.map_or(self.size, |part| part.start) - self.at).read(buffer)?,
        };
        self.at += count as u64;
        Ok(count)
    }
}

fn add_gnu_parts(parts: &[GnuSparseHeader], map: &mut Vec<u64>) -> io::Result<()> {
    for part in parts.iter().filter(|part| !part.is_empty()) {
        map.extend([number(&part.offset)?, number(&part.numbytes)?]);
    }
    Ok(())
}

/// The number of parts, then their offsets and lengths, a line each, and padding up to a whole block.
fn leading_map(data: &mut io::Take<&mut dyn Read>) -> io::Result<Vec<u64>> {
    let stored = data.limit();
    let count = line(data)?;
    let mut map = Vec::new();
    for _ in 0..count {
        if stored - data.limit() > MAX_HEADER {
            return Err(header_too_large());
        }
        map.extend([line(data)?, line(data)?]);
    }
    let used = stored - data.limit();
    skip(data, padding(used)).map(|()| map)
}

fn line(data: &mut dyn Read) -> io::Result<u64> {
    const MAX_DIGITS: usize = 20;
    let mut digits = Vec::new();
    while digits.len() <= MAX_DIGITS && digits.last() != Some(&b'\n') {
        let mut byte = [0];
        read_exact(data, &mut byte)?;
        digits.extend(byte);
    }
    digits.strip_suffix(b"\n").and_then(decimal).ok_or_else(|| malformed(MAP))
}
