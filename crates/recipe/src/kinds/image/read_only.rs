//! The keys that only a squashfs or erofs partition has, and what can be checked of them before a build.

use super::{Filesystem, Image, Partition};
use boardrig_core::Error;
use schemars::JsonSchema;
use serde::Deserialize;

/// How a squashfs or erofs compresses its files.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Compression {
    None,
    /// erofs calls it `deflate`.
    Gzip,
    /// erofs calls it `lzma`.
    Xz,
    Zstd,
    Lz4,
    /// Only squashfs has it.
    Lzo,
}

impl Filesystem {
    /// Whether it is squashfs or erofs, which are packed once and take only the space that they need.
    pub fn is_read_only(self) -> bool {
        matches!(self, Filesystem::Squashfs | Filesystem::Erofs)
    }
}

impl Partition {
    /// Whether the recipe asks for a dm-verity hash tree.
    pub fn has_verity(&self) -> bool {
        self.verity.as_deref() == Some(&true)
    }
}

impl Image {
    pub(super) fn check_read_only(&self, errors: &mut Vec<Error>) {
        for partition in &self.partitions {
            let is_read_only = match partition.filesystem() {
                Some(filesystem) => filesystem.is_read_only(),
                // Only the build can tell what existing bytes hold.
                None => self.base.is_some() || partition.from.is_some(),
            };
            let help = "use `filesystem: squashfs` or `filesystem: erofs`, or remove this key";
            if !is_read_only && let Some(compression) = &partition.compression {
                errors.push(compression.error("`compression` needs a read-only filesystem").help(help));
            }
            if !is_read_only && let Some(verity) = partition.verity.as_ref().filter(|verity| verity.value) {
                errors.push(verity.error("`verity` needs a read-only filesystem").help(help));
            }
            if partition.filesystem() == Some(Filesystem::Erofs)
                && let Some(lzo) = partition.compression.as_ref().filter(|stated| stated.value == Compression::Lzo)
            {
                errors.push(lzo.error("erofs has no `lzo`").help("use `lz4`"));
            }
            if partition.filesystem() == Some(Filesystem::Squashfs) {
                let help = "remove this key, and find the partition by its PARTUUID or PARTLABEL";
                errors.extend(partition.label.iter().map(|label| label.error("a squashfs has no label").help(help)));
                errors.extend(partition.uuid.iter().map(|uuid| uuid.error("a squashfs has no UUID").help(help)));
            }
        }
    }
}
