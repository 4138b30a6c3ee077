//! Little-endian numbers in the records of squashfs, erofs and dm-verity.
//!
//! Every width is handled as `u64`, so that sums of offsets and sizes from a damaged filesystem do not overflow.

use crate::field::Field;

/// Reads the fields of a record whose length the caller has fixed.
pub trait Fields {
    /// The number in the `len` bytes from `at` on.
    fn number(&self, at: usize, len: usize) -> u64;

    /// The two bytes from `at` on.
    fn u16(&self, at: usize) -> u64 {
        self.number(at, 2)
    }

    /// The four bytes from `at` on.
    fn u32(&self, at: usize) -> u64 {
        self.number(at, 4)
    }

    /// The eight bytes from `at` on.
    fn u64(&self, at: usize) -> u64 {
        self.number(at, 8)
    }
}

impl Fields for [u8] {
    fn number(&self, at: usize, len: usize) -> u64 {
        Field::new(at, len).get(self)
    }
}

/// Appends fields to a record. The caller has made sure that each number fits.
pub trait Record {
    /// Appends bytes as they are.
    fn put(&mut self, bytes: &[u8]) -> &mut Self;

    /// Appends one byte.
    fn put_u8(&mut self, number: u64) -> &mut Self {
        self.put(&number.to_le_bytes()[..1])
    }

    /// Appends two bytes.
    fn put_u16(&mut self, number: u64) -> &mut Self {
        self.put(&number.to_le_bytes()[..2])
    }

    /// Appends four bytes.
    fn put_u32(&mut self, number: u64) -> &mut Self {
        self.put(&number.to_le_bytes()[..4])
    }

    /// Appends eight bytes.
    fn put_u64(&mut self, number: u64) -> &mut Self {
        self.put(&number.to_le_bytes())
    }

    /// Appends zeros up to a multiple of this many bytes.
    fn align(&mut self, to: u64) -> &mut Self;
}

impl Record for Vec<u8> {
    fn put(&mut self, bytes: &[u8]) -> &mut Self {
        self.extend_from_slice(bytes);
        self
    }

    fn align(&mut self, to: u64) -> &mut Self {
        self.resize(self.len().next_multiple_of(to as usize), 0);
        self
    }
}
