//! Named little-endian numbers in an on-disk structure, for structures whose other bytes must stay as they are.

/// Where a number lies, and how many bytes it has.
#[derive(Clone, Copy)]
pub struct Field {
    at: usize,
    width: usize,
}

impl Field {
    /// The `width` bytes from `at` on.
    pub const fn new(at: usize, width: usize) -> Field {
        Field { at, width }
    }

    /// Its value in a structure.
    pub fn get(self, bytes: &[u8]) -> u64 {
        let mut value = [0; 8];
        value[..self.width].copy_from_slice(&bytes[self.at..][..self.width]);
        u64::from_le_bytes(value)
    }

    /// Stores as many low bytes of the value as it has.
    pub fn set(self, bytes: &mut [u8], value: u64) {
        bytes[self.at..][..self.width].copy_from_slice(&value.to_le_bytes()[..self.width]);
    }
}
