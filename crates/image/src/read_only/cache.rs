//! The blocks that were decompressed last. Small files share blocks, and are mostly read in the order that they lie in.

use boardrig_core::Result;
use std::collections::VecDeque;
use std::sync::{Arc, Mutex, PoisonError};

const MAX_BYTES: usize = 16 << 20;
const MAX_BLOCKS: usize = 64;

/// Blocks by their place in the filesystem, the latest first.
#[derive(Default)]
pub struct Cache(Mutex<VecDeque<(u64, Arc<Vec<u8>>)>>);

impl Cache {
    /// The block with this key, from `load` if it is not here.
    pub fn get(&self, key: u64, load: impl FnOnce() -> Result<Vec<u8>>) -> Result<Arc<Vec<u8>>> {
        let mut blocks = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, block)) = blocks.iter().find(|(other, _)| *other == key) {
            return Ok(block.clone());
        }
        drop(blocks);
        let block = Arc::new(load()?);
        blocks = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        blocks.push_front((key, block.clone()));
        while blocks.len() > MAX_BLOCKS || blocks.iter().map(|(_, block)| block.len()).sum::<usize>() > MAX_BYTES {
            blocks.pop_back();
        }
        Ok(block)
    }
}
