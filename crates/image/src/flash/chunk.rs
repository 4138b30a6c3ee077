//! A buffer that direct I/O accepts.

/// The most that is read or written at once.
pub const CHUNK: usize = 4 << 20;
/// What direct I/O asks of memory, offsets and lengths.
pub const ALIGNMENT: usize = 4096;

/// Up to `CHUNK` bytes of the image, aligned in memory for direct I/O.
pub struct Chunk {
    memory: Vec<u8>,
    pub offset: u64,
    pub len: usize,
}

impl Chunk {
    /// Zeros, for `len` bytes at `offset`.
    pub fn new(offset: u64, len: usize) -> Chunk {
        Chunk { memory: vec![0; len + ALIGNMENT], offset, len }
    }

    /// Its `len` bytes.
    pub fn bytes(&mut self) -> &mut [u8] {
        let start = self.memory.as_ptr().align_offset(ALIGNMENT);
        &mut self.memory[start..start + self.len]
    }
}
