//! Reads sparse files without reading their holes. For each page of a hole that is read, the kernel fills a page of its
//! cache with zeros, which takes longer than hashing it.

use boardrig_core::{Cancel, Digest, HashingWriter, fs};
use rustix::fs::{SeekFrom, seek};
use rustix::io::Errno;
use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;

/// The parts of a range of a file that may hold more than zeros. It moves the file's position.
pub fn data_ranges(file: &File, within: Range<u64>) -> Vec<Range<u64>> {
    let mut ranges = Vec::new();
    let mut at = within.start;
    while at < within.end {
        let found = seek(file, SeekFrom::Data(at)).and_then(|start| Ok(start..seek(file, SeekFrom::Hole(start))?));
        let data = match found {
            Ok(data) if data.end > at => data,
            // Past its end, a file has no data either. Reading there tells that it is cut short.
            Err(Errno::NXIO) if file.metadata().is_ok_and(|found| found.len() >= within.end) => break,
            // Not every filesystem or device can tell.
            _ => at..within.end,
        };
        at = data.end;
        if data.start < within.end {
            ranges.push(data.start..data.end.min(within.end));
        }
    }
    ranges
}

/// The digest and size of a file that had this size.
pub(super) fn hash(file: &File, size: u64, cancel: &Cancel) -> io::Result<(Digest, u64)> {
    let mut hasher = HashingWriter::new(io::sink());
    let mut at = 0;
    for data in data_ranges(file, 0..size) {
        fs::copy(io::repeat(0).take(data.start - at), &mut hasher, cancel)?;
        seek(file, SeekFrom::Start(data.start))?;
        fs::copy(file.take(data.end - data.start), &mut hasher, cancel)?;
        at = data.end;
    }
    fs::copy(io::repeat(0).take(size - at), &mut hasher, cancel)?;
    Ok(hasher.finish())
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::os::unix::fs::FileExt;

    #[test]
    fn holes_count_as_zeros_wherever_they_lie() {
        for offsets in [&[][..], &[0], &[70_000, 300_000], &[499_999]] {
            let file = tempfile::tempfile().unwrap();
            let mut bytes = vec![0; 500_000];
            file.set_len(500_000).unwrap();
            for offset in offsets {
                bytes[*offset] = 1;
                file.write_all_at(&[1], *offset as u64).unwrap();
            }
            assert_eq!(hash(&file, 500_000, &Cancel::default()).unwrap(), (Digest::of(&bytes), 500_000));
        }
    }
}
