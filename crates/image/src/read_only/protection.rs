//! Refuses a change that would leave a base's dm-verity tree stale, or lose what lies behind its read-only filesystem.
//!
//! A tree lies behind its filesystem or in a partition of its own. Its root hash is somewhere else again, and a board
//! whose root hash is wrong does not boot.

use super::existing_tree::ExistingTree;
use super::fields::Fields;
use super::placeholders::small_files;
use super::verity::{BLOCK, MAGIC};
use crate::content::{Slice, is_zero};
use crate::layout::Part;
use crate::volume::Volume;
use crate::{erofs, squashfs};
use boardrig_core::{Cancel, Error, Result};
use boardrig_recipe::SECTOR;
use std::ops::Range;

const NEW_TREE: &str = "give a squashfs or erofs `verity: true`, and put its new root hash where the board reads it";

/// The root hash and salt that a partition had before it changed.
pub struct OldHash {
    part: usize,
    hash: Option<String>,
    salt: Option<String>,
}

impl OldHash {
    /// Which of the two a text still has, though it no longer holds. `current` are the trees that the image has now.
    fn left_in(&self, text: &str, changed: &Part, current: &[ExistingTree]) -> Option<String> {
        if let Some(hash) = &self.hash
            && text.contains(hash)
            && current.iter().all(|tree| tree.root_hash() != self.hash)
        {
            return Some(format!("root hash {hash}"));
        }
        let salt = self.salt.as_ref().filter(|salt| text.contains(*salt))?;
        // Slots may share a salt, which is still wrong as the only one beside the new root hash.
        let is_in_use = current.iter().any(|tree| tree.salt() == self.salt);
        let lacks_new_salt =
            changed.verity.as_ref().is_some_and(|new| text.contains(&new.root_hash) && !text.contains(&new.salt));
        (!is_in_use || lacks_new_salt).then(|| format!("salt {salt}"))
    }
}

/// Checks each partition that changes, and returns the root hashes that no longer hold.
pub fn check(parts: &[Part], cancel: &Cancel) -> Result<Vec<OldHash>> {
    let mut old_hashes = Vec::new();
    for (index, part) in parts.iter().enumerate() {
        let is_replaced = part.recipe.is_some_and(|recipe| recipe.from.is_some() || recipe.filesystem.is_some());
        let is_repacked = part.rewrite || part.recipe.is_some_and(|recipe| recipe.has_verity());
        let mut trees = Vec::new();
        if is_repacked && let Some(origin) = &part.origin {
            trees.extend(tree_behind(origin, true, cancel).map_err(|error| part.blame(error))?);
        }
        if is_replaced && let Some(original) = &part.original {
            trees.extend(tree_behind(original, false, cancel).map_err(|error| part.blame(error))?);
        }
        if is_repacked && !trees.is_empty() && part.recipe.is_none_or(|recipe| recipe.verity.is_none()) {
            let error = Error::failed("it has a dm-verity tree, which the change would make stale");
            return Err(part.blame(error.help(format!("{NEW_TREE}; `verity: false` drops the tree"))));
        }
        if part.rewrite || is_replaced {
            trees.extend(trees_elsewhere(part, parts)?);
        }
        old_hashes.extend(trees.iter().map(|tree| OldHash { part: index, hash: tree.root_hash(), salt: tree.salt() }));
    }
    Ok(old_hashes)
}

/// The trees that other partitions had for one that changes. One that stays in the image is an error.
fn trees_elsewhere(changed: &Part, parts: &[Part]) -> Result<Vec<ExistingTree>> {
    let old = match (&changed.original, &changed.origin) {
        (Some(original), _) => original,
        (None, Some(origin)) if changed.rewrite => origin,
        _ => return Ok(Vec::new()),
    };
    for other in parts {
        let Some(tree) = tree_in(other, old) else { continue };
        let fits_new_bytes = !changed.rewrite && changed.origin.as_ref().is_some_and(|new| tree.may_cover(new));
        if tree.may_cover(old) && !fits_new_bytes {
            let message =
                format!("partition `{}` has its dm-verity tree, which the change would make stale", other.name);
            let help = format!("`remove` or replace that partition; then {NEW_TREE}");
            return Err(changed.blame(Error::failed(message).help(help)));
        }
    }
    let replaced = parts.iter().filter_map(|other| ExistingTree::read(other.original.as_ref()?));
    Ok(replaced.filter(|tree| tree.may_cover(old)).collect())
}

/// The tree that a partition consists of. One without a superblock is found only if it fits the size of `data`.
fn tree_in(part: &Part, data: &Slice) -> Option<ExistingTree> {
    let bytes = part.origin.as_ref().filter(|_| part.volume.is_none())?;
    ExistingTree::read(bytes).or_else(|| {
        let mut shapes =
            filesystem_len(data).into_iter().chain([data.len]).filter_map(|len| ExistingTree::by_shape(bytes, len));
        shapes.find(ExistingTree::has_padding)
    })
}

/// How many of these bytes their filesystem takes, if it is one that dm-verity is used with.
pub fn filesystem_len(bytes: &Slice) -> Option<u64> {
    match Volume::detect(bytes)? {
        "squashfs" => squashfs::len(bytes).ok(),
        "erofs" => erofs::len(bytes).ok(),
        "ext4" => {
            let superblock = bytes.read(1024, 1024).ok()?;
            let is_64bit = superblock.u32(0x60) & 0x80 != 0;
            let blocks = superblock.u32(4) | if is_64bit { superblock.u32(0x150) << 32 } else { 0 };
            blocks.checked_mul(1024 << superblock.u32(0x18).min(6))
        }
        _ => None,
    }
}

/// Where a partition has a tree behind its filesystem.
pub fn range_of_tree_behind(bytes: &Slice, cancel: &Cancel) -> Result<Option<Range<u64>>> {
    Ok(tree_behind(bytes, false, cancel)?.map(|tree| tree.range_in(bytes)))
}

/// The tree behind a filesystem. If the filesystem `is_kept`, other data that matters there is an error.
fn tree_behind(bytes: &Slice, is_kept: bool, cancel: &Cancel) -> Result<Option<ExistingTree>> {
    const STEP: u64 = 1 << 20;
    let Some(end) = filesystem_len(bytes).filter(|end| *end < bytes.len) else { return Ok(None) };
    // What lies behind an ext4 is usually left from when it was larger.
    let has_leftovers = Volume::detect(bytes) == Some("ext4");
    let next_block = end.next_multiple_of(BLOCK);
    let mut tree = ExistingTree::by_shape(&bytes.clipped(&(next_block..bytes.len)), end);
    let mut explained = tree.as_ref().map_or(end, |tree| next_block + tree.len());
    for start in (end / SECTOR * SECTOR..bytes.len).step_by(STEP as usize) {
        cancel.check()?;
        let piece = bytes.read(start, STEP.min(bytes.len - start))?;
        for (at, sector) in (start..).step_by(SECTOR as usize).zip(piece.chunks(SECTOR as usize)) {
            let rest = sector.get(explained.saturating_sub(at) as usize..).unwrap_or_default();
            if is_zero(rest) || rest.iter().all(|byte| *byte == 0xFF) {
                continue;
            }
            if rest.starts_with(MAGIC)
                && let Some(found) = ExistingTree::read(&bytes.clipped(&(at..bytes.len)))
            {
                explained = at + found.len();
                tree = Some(found);
            } else if is_kept && is_android_verity(sector) {
                let error = Error::failed("Android Verified Boot protects it, and the change would make that stale");
                return Err(error.help("leave it as it is, or replace it with a signed file as `from`"));
            } else if is_kept && !has_leftovers {
                let what = Volume::detect(&bytes.clipped(&(at / BLOCK * BLOCK..bytes.len))).unwrap_or("data");
                let message = format!("the change would lose the {what} behind its filesystem, at offset {at}");
                return Err(Error::failed(message).help(
                    "that may be an overlay, a hash tree or a signature; if nothing needs it, replace the partition \
                     with `filesystem`, and give the bare filesystem as `from`",
                ));
            }
        }
    }
    Ok(tree)
}

/// Whether a sector ends with AVB's footer, or starts with the metadata of the scheme before it.
fn is_android_verity(sector: &[u8]) -> bool {
    sector[sector.len().saturating_sub(64)..].starts_with(b"AVBf") || sector.starts_with(&0xB001_B001_u32.to_le_bytes())
}

/// Refuses a file that still has one of the old root hashes or salts, unless a tree in the image still has that too.
pub fn check_forgotten(old_hashes: &[OldHash], parts: &[Part], cancel: &Cancel) -> Result<()> {
    if old_hashes.is_empty() {
        return Ok(());
    }
    let mut current = Vec::new();
    for bytes in parts.iter().filter(|part| !part.rewrite).filter_map(|part| part.origin.as_ref()) {
        let tree = tree_behind(bytes, false, cancel)?.or_else(|| ExistingTree::read(bytes));
        current.extend(tree);
    }
    for part in parts {
        let Some(volume) = &part.volume else { continue };
        for (path, content) in small_files(&volume.tree) {
            cancel.check()?;
            let text = String::from_utf8_lossy(&content.bytes()?).to_ascii_lowercase();
            for old in old_hashes {
                let changed = &parts[old.part];
                let Some(stale) = old.left_in(&text, changed, &current) else { continue };
                let error = Error::failed(format!("{}:{path} still has its old {stale}", part.name));
                let help = format!(
                    "`edit` that file; `@verity:{0}:table@` or `@verity:{0}:dm_mod_create@` stands for a whole new \
                     table, and `@verity:{0}:root_hash@` and `@verity:{0}:salt@` for those values",
                    changed.name
                );
                return Err(changed.blame(error.help(help)));
            }
        }
    }
    Ok(())
}
