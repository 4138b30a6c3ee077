//! Finds SSH host keys in an initramfs, where dropbear-initramfs puts them so that a disk can be unlocked from afar.

use crate::tree::{Kind, ROOT, Tree};
use boardrig_core::Result;
use boardrig_core::stream::decompressed;
use regex::bytes::Regex;
use std::io::Read;
use std::sync::LazyLock;

const U_BOOT_MAGIC: [u8; 4] = [0x27, 0x05, 0x19, 0x56];
const U_BOOT_HEADER: usize = 64;
const PIECE: u64 = 1 << 20;
/// More than a member's header and name take.
const OVERLAP: usize = 512;

/// A cpio member's header, and a host key's name after it.
static HOST_KEY: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?-u)07070[12][0-9A-Fa-f]{104}[\w./-]*(ssh_host_\w+_key|dropbear_\w+_host_key)\x00")
        .expect("it is valid")
});
static END_OF_ARCHIVE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?-u)TRAILER!!!\x00+").expect("it is valid"));

/// The paths of those that have one.
pub fn with_host_keys(tree: &Tree) -> Result<Vec<String>> {
    let mut paths = Vec::new();
    for visit in tree.walk(ROOT) {
        let is_named = ["initrd", "initramfs", "uInitrd"].iter().any(|start| visit.name.starts_with(start));
        if is_named
            && let Kind::File(content) = &tree.nodes[visit.id].kind
            && has_host_key(&content.bytes()?)
        {
            paths.push(visit.path);
        }
    }
    Ok(paths)
}

/// Plain archives may come before the compressed one.
fn has_host_key(bytes: &[u8]) -> bool {
    let first = if bytes.starts_with(&U_BOOT_MAGIC) { U_BOOT_HEADER.min(bytes.len()) } else { 0 };
    let last = END_OF_ARCHIVE.find_iter(bytes).last().map(|end| end.end());
    std::iter::once(first).chain(last).any(|start| decompressed(&bytes[start..]).is_ok_and(is_in_stream))
}

fn is_in_stream(mut from: impl Read) -> bool {
    let mut window = Vec::new();
    loop {
        window.drain(..window.len().saturating_sub(OVERLAP));
        // What follows a compressed stream may be padding, which reads as an error.
        let read = from.by_ref().take(PIECE).read_to_end(&mut window);
        if HOST_KEY.is_match(&window) {
            return true;
        }
        if !matches!(read, Ok(1..)) {
            return false;
        }
    }
}
