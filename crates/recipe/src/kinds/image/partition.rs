//! An image's table, loaders and partitions as the recipe states them, and what can be checked of them before a build.

use super::{Compression, HexId, Image, ImageEntry, PartitionType};
use crate::units::Size;
use crate::{At, Text, is_name};
use boardrig_core::{Error, Span};
use schemars::JsonSchema;
use serde::Deserialize;

/// The kind of a partition table.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum PartitionTable {
    Mbr,
    Gpt,
}

/// A file at a fixed offset of the image.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RawLoader {
    /// The file, as a path or a reference.
    pub from: Text,
    /// Where it starts, such as `1KiB`.
    pub offset: At<Size>,
}

/// A new partition, or the changes to one of the base image.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Partition {
    /// The partition's name. It is also its GPT name, and by default its label.
    pub name: Text,
    /// Which of the base's partitions this is, where the name is neither its label nor its GPT name.
    pub number: Option<At<u32>>,
    /// The filesystem to make.
    pub filesystem: Option<At<Filesystem>>,
    /// How a squashfs or erofs is compressed. By default `gzip` for squashfs, and `lz4` for erofs.
    pub compression: Option<At<Compression>>,
    /// Puts a dm-verity hash tree behind a squashfs or erofs.
    pub verity: Option<At<bool>>,
    /// A file with the partition's bytes. With `filesystem`, its files are the starting point instead.
    pub from: Option<Text>,
    /// Where it starts. By default, at the next whole MiB.
    pub offset: Option<At<Size>>,
    /// Its size. By default it reaches to the next `offset`, or to the image's `size`.
    pub size: Option<At<Size>>,
    /// How much to add to the base's last partition.
    pub grow: Option<At<Size>>,
    /// `linux`, `fat`, `efi`, `swap`, an MBR code such as `0x0c`, or a GUID.
    #[serde(rename = "type")]
    pub kind: Option<At<PartitionType>>,
    /// The boot flag. By default it is set on an MBR's first partition, if that is FAT.
    pub bootable: Option<At<bool>>,
    /// The filesystem's label. By default the partition's name.
    pub label: Option<Text>,
    /// The filesystem's UUID, or FAT's serial number.
    pub uuid: Option<At<HexId>>,
    /// The partition's own GUID in a GPT.
    pub partuuid: Option<At<HexId>>,
    /// Marks the root filesystem, which gets the manifest, users and hostname.
    #[serde(default)]
    pub root: bool,
    /// What to add, edit and remove, in order.
    #[serde(default)]
    pub files: Vec<At<ImageEntry>>,
}

/// A filesystem that boardrig can make.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Filesystem {
    /// FAT12, FAT16 or FAT32, whichever suits the size.
    #[serde(alias = "vfat")]
    #[schemars(extend("enum" = ["fat", "vfat"]))]
    Fat,
    Fat16,
    Fat32,
    Ext4,
    /// Read-only and compressed.
    Squashfs,
    /// Read-only and compressed, and faster to read at random than squashfs.
    Erofs,
}

impl Image {
    pub(super) fn check_layout(&self, name: &Text, errors: &mut Vec<Error>) {
        for (index, partition) in self.partitions.iter().enumerate() {
            let name = &partition.name;
            let earlier = &self.partitions[..index];
            if !is_name(name) || name.encode_utf16().count() > 36 {
                let error = name.error(format!("`{}` cannot name a partition", name.value));
                errors.push(error.help("use at most 36 letters, digits, `-` and `_`"));
            }
            if earlier.iter().any(|other| other.name.value == name.value) {
                errors.push(name.error(format!("two partitions are named `{}`", name.value)).help("rename one"));
            }
        }
        match self.base {
            Some(_) => self.check_changes(errors),
            None => self.check_new(name, errors),
        }
    }

    /// With `base`, the layout is the vendor's.
    fn check_changes(&self, errors: &mut Vec<Error>) {
        let mut fixed = vec![("table", span(&self.table)), ("id", span(&self.id))];
        for partition in &self.partitions {
            fixed.extend([
                ("filesystem", span(&partition.filesystem)),
                ("from", span(&partition.from)),
                ("offset", span(&partition.offset)),
                ("type", span(&partition.kind)),
                ("bootable", span(&partition.bootable)),
                ("label", span(&partition.label)),
                ("uuid", span(&partition.uuid)),
                ("partuuid", span(&partition.partuuid)),
            ]);
            if let (Some(_), Some(grow)) = (&partition.size, &partition.grow) {
                errors.push(grow.error("`size` and `grow` exclude each other").help("keep one"));
            }
        }
        for (key, span) in fixed.into_iter().filter_map(|(key, span)| Some((key, span?))) {
            errors.push(Error::usage(format!("the base image decides `{key}`")).at(span).help("remove this key"));
        }
    }

    fn check_new(&self, name: &Text, errors: &mut Vec<Error>) {
        let gpt = self.table() == PartitionTable::Gpt;
        let max = if gpt { 128 } else { 4 };
        if self.partitions.is_empty() && self.raw.is_empty() {
            errors.push(name.error(format!("image `{}` is empty", name.value)).help("add `partitions` or `base`"));
        }
        if let Some(extra) = self.partitions.get(max) {
            let error = extra.name.error(format!("this table holds at most {max} partitions"));
            errors.push(error.help(if gpt { "remove some" } else { "use `table: gpt`" }));
        }
        HexId::check(&self.id, gpt, errors);
        for partition in &self.partitions {
            partition.check_new(gpt, errors);
        }
        let can_be_root = self.partitions.iter().any(Partition::has_unix_filesystem);
        if !can_be_root && self.needs_root() {
            let error = name.error("`hostname`, `users`, `modules` and `first_boot` need a root filesystem");
            errors.push(error.help("add a partition with `filesystem: ext4`"));
        }
        // A loader's size is known only when it is built; its first byte can already be in the wrong place.
        errors.extend(self.layout(&vec![None; self.raw.len()]).err().unwrap_or_default());
    }
}

fn span<T>(value: &Option<At<T>>) -> Option<&Span> {
    value.as_ref().map(|value| &value.span)
}

impl Partition {
    /// The stated filesystem, without its position in the recipe.
    pub fn filesystem(&self) -> Option<Filesystem> {
        self.filesystem.as_ref().map(|filesystem| filesystem.value)
    }

    /// Whether it states a filesystem with owners and links, which FAT has not.
    pub fn has_unix_filesystem(&self) -> bool {
        matches!(self.filesystem(), Some(Filesystem::Ext4 | Filesystem::Squashfs | Filesystem::Erofs))
    }

    fn check_new(&self, gpt: bool, errors: &mut Vec<Error>) {
        if let Some(number) = &self.number {
            errors.push(number.error("`number` picks a partition of a `base` image").help("list partitions in order"));
        }
        if let Some(grow) = &self.grow {
            errors.push(grow.error("`grow` changes a partition of a `base` image").help("state `size`"));
        }
        if !gpt && let Some(partuuid) = &self.partuuid {
            errors.push(partuuid.error("an MBR has no partition UUIDs").help("set the image's `id`"));
        }
        let ext4 = self.has_unix_filesystem();
        if self.filesystem.is_none() {
            let first_entry = self.files.first().map(|entry| &entry.span);
            let needs_one = first_entry.or(span(&self.label)).or(span(&self.uuid));
            if needs_one.is_some() || self.root {
                let error = Error::usage(format!("partition `{}` has no filesystem", self.name.value));
                let help = "add `filesystem: ext4` or `filesystem: fat`";
                errors.push(error.at(needs_one.unwrap_or(&self.name.span)).help(help));
            }
        } else if let Some(label) = &self.label {
            let error = label.error(format!("`{}` cannot be the label", label.value));
            let fits_fat = label.len() <= 11 && label.chars().all(|c| c.is_ascii_alphanumeric() || " -_".contains(c));
            if ext4 && label.len() > 16 {
                errors.push(error.help("an ext4 label has at most 16 bytes"));
            } else if !ext4 && !fits_fat {
                errors.push(error.help("a FAT label has at most 11 letters, digits, spaces, `-` and `_`"));
            }
        }
        HexId::check(&self.uuid, ext4, errors);
        HexId::check(&self.partuuid, true, errors);
        if let Some(kind) = &self.kind {
            if gpt && kind.gpt.is_none() {
                errors.push(kind.error("this type is an MBR's").help("a GPT takes a GUID"));
            } else if !gpt && kind.mbr.is_none() {
                errors.push(kind.error("this type is a GPT's").help("write it like `0x83`"));
            }
        }
    }
}
