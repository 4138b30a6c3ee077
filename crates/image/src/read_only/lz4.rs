//! The calls into liblz4, which is compiled into boardrig.
//!
//! erofs needs two that no safe wrapper has: filling a block of a given size, and stopping part of the way.

use lz4_sys::LZ4_compress_HC;
use std::ffi::{c_char, c_int, c_void};

/// What `mkfs.erofs -zlz4hc` uses.
const LEVEL: c_int = 9;

unsafe extern "C" {
    fn LZ4_sizeofStateHC() -> c_int;
    fn LZ4_compress_HC_destSize(
        state: *mut c_void,
        from: *const c_char,
        to: *mut c_char,
        from_len: *mut c_int,
        capacity: c_int,
        level: c_int,
    ) -> c_int;
    fn LZ4_decompress_safe_partial(
        from: *const c_char,
        to: *mut c_char,
        from_len: c_int,
        wanted: c_int,
        capacity: c_int,
    ) -> c_int;
}

fn len(bytes: &[u8]) -> c_int {
    c_int::try_from(bytes.len()).unwrap_or(c_int::MAX)
}

/// The compressed bytes, unless they would be more than the input.
pub fn compress(from: &[u8]) -> Option<Vec<u8>> {
    let mut to = vec![0; from.len()];
    // SAFETY: each pointer comes with the length of its buffer.
    let written = unsafe { LZ4_compress_HC(from.as_ptr().cast(), to.as_mut_ptr().cast(), len(from), len(&to), LEVEL) };
    to.truncate(usize::try_from(written).ok()?);
    (written > 0).then_some(to)
}

/// Compresses as much as fits into `capacity` bytes, and also returns how much of the input that was.
pub fn fill(from: &[u8], capacity: usize) -> Option<(Vec<u8>, usize)> {
    let mut to = vec![0; capacity];
    let mut taken = len(from);
    // SAFETY: the state has the size that liblz4 asks for, is aligned for pointers, and is set up by the call. Each other
    // pointer comes with the length of its buffer.
    let written = unsafe {
        let mut state = Vec::<u64>::with_capacity((LZ4_sizeofStateHC() as usize).div_ceil(8));
        let state = state.as_mut_ptr().cast();
        LZ4_compress_HC_destSize(state, from.as_ptr().cast(), to.as_mut_ptr().cast(), &mut taken, len(&to), LEVEL)
    };
    to.truncate(usize::try_from(written).ok()?);
    (written > 0).then_some((to, taken as usize))
}

/// Decompresses until the input ends or `to` is full, and returns the number of bytes.
pub fn decompress(from: &[u8], to: &mut [u8]) -> Option<usize> {
    let capacity = len(to);
    // SAFETY: each pointer comes with the length of its buffer, which liblz4 keeps to whatever the input holds.
    let written = unsafe {
        LZ4_decompress_safe_partial(from.as_ptr().cast(), to.as_mut_ptr().cast(), len(from), capacity, capacity)
    };
    usize::try_from(written).ok()
}
