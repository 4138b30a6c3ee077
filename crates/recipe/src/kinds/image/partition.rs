//! An image's partitions as the recipe states them, and what can be checked of them before a build.

use super::layout::check_alignment;
use super::{Compression, GptAttribute, HexId, Image, ImageEntry, PartitionTable, PartitionType};
use crate::units::Size;
use crate::{At, Text, is_name};
use boardrig_core::{Error, Span};
use schemars::JsonSchema;
use serde::Deserialize;

/// A new partition, or the changes to one of the base image.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Partition {
    /// The partition's name. It is also its GPT name, and by default its label.
    pub name: Text,
    /// Which of the base's partitions this is, where the name is neither its label nor its GPT name.
    pub number: Option<At<u32>>,
    /// Adds the partition to the base, after its last one.
    #[serde(default)]
    pub add: bool,
    /// Removes the partition from the base.
    #[serde(default)]
    pub remove: bool,
    /// Lets it cover bytes that the base has outside its partitions, or behind its filesystem.
    #[serde(default)]
    pub overwrite: bool,
    /// The filesystem to make. A new `fat` is FAT32 from 512 MiB on. A new `ext4` has 4 KiB blocks, a 256-byte inode
    /// for each 16 KiB, 5% reserved, `metadata_csum`, no `64bit`, and from 16 MiB on a journal; for other settings,
    /// make an empty one with `mke2fs` and name it in `from`. In place of a base's filesystem of the same kind, it
    /// keeps the label and UUID.
    pub filesystem: Option<At<Filesystem>>,
    /// How a squashfs or erofs is compressed. By default `gzip` for squashfs, and `lz4` for erofs. The board's kernel
    /// needs that decompressor.
    pub compression: Option<At<Compression>>,
    /// Puts a dm-verity hash tree (SHA-256, with a superblock) behind a squashfs or erofs. The manifest and
    /// `@verity:PARTITION:FIELD@` then have the fields `root_hash`, `salt`, `uuid`, `algorithm`, `block_size`,
    /// `hash_offset`, `data_blocks`, `data_sectors`, `hash_start_block`, `table` and `dm_mod_create`. The last two name
    /// the partition by its PARTUUID.
    pub verity: Option<At<bool>>,
    /// A file with the partition's bytes. A compressed filesystem image is unpacked, but a kernel stays compressed.
    /// With `filesystem`, its files are the starting point instead, which converts ext2 to ext4 or FAT16 to FAT32.
    pub from: Option<Text>,
    /// Where it starts. By default, at the next multiple of `align`.
    pub offset: Option<At<Size>>,
    /// Its size. By default it reaches to the next `offset` or the image's `size`, or else fits its content: a file
    /// exactly, and ext4 or FAT with a tenth to spare.
    pub size: Option<At<Size>>,
    /// How much to add to a partition of the base.
    pub grow: Option<At<Size>>,
    /// Makes it fit its content, with this much to spare. Like `size`, it can shrink a partition of the base.
    pub free: Option<At<Size>>,
    /// What its offset and size are rounded up to, where they are not stated. By default the image's `align`.
    pub align: Option<At<Size>>,
    /// Whether it is one of an MBR's logical partitions. With more than four, by default those from the fourth on are.
    pub logical: Option<At<bool>>,
    /// A name such as `linux`, `fat`, `efi` or `swap`, an MBR code such as `0x0c`, or a GUID.
    #[serde(rename = "type")]
    pub kind: Option<At<PartitionType>>,
    /// Lists it in a hybrid table's MBR too, with this type.
    pub mbr_type: Option<At<PartitionType>>,
    /// Its flags in a GPT: `required`, `read-only`, `hidden`, `no-automount`, `grow-fs`, or the number of a bit.
    pub attributes: Option<At<Vec<GptAttribute>>>,
    /// The boot flag. By default it is set on an MBR's first partition, if that is FAT.
    pub bootable: Option<At<bool>>,
    /// The filesystem's label. By default the partition's name.
    pub label: Option<Text>,
    /// The filesystem's UUID, or FAT's serial number.
    pub uuid: Option<At<HexId>>,
    /// The partition's own GUID in a GPT.
    pub partuuid: Option<At<HexId>>,
    /// Marks the root filesystem, which gets the manifest, users, hostname and modules. By default it is the partition
    /// with `/etc` and an init. To change one A/B slot alone, mark it, and list the other without a mark.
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
        let known_errors = errors.len();
        check_alignment(&self.align, errors);
        for raw in &self.raw {
            raw.check(errors);
        }
        for (index, partition) in self.partitions.iter().enumerate() {
            let name = &partition.name;
            // A base's partition may be removed, and another added in its name.
            let mut earlier = self.partitions[..index].iter().filter(|other| other.remove == partition.remove);
            if earlier.any(|other| other.name.value == name.value) {
                errors.push(name.error(format!("two partitions are named `{}`", name.value)).help("rename one"));
            }
            partition.check(errors);
        }
        if self.base.is_some() {
            return self.check_changes(errors);
        }
        self.check_new(name, errors);
        if errors.len() == known_errors {
            // A loader's size is known only when it is built; its first byte can already be in the wrong place.
            let layout = self.layout(&vec![None; self.partitions.len()], &vec![None; self.raw.len()]);
            errors.extend(layout.err().unwrap_or_default());
        }
    }

    /// What depends on the base's table and filesystems is checked by the build.
    fn check_changes(&self, errors: &mut Vec<Error>) {
        refuse_keys(&[("table", span(&self.table)), ("gpt", span(&self.gpt))], "the base image decides", errors);
        for partition in &self.partitions {
            if partition.remove {
                partition.check_removed(errors);
            } else if partition.add {
                partition.check_added(self.takes_the_rest(partition), errors);
            } else {
                refuse_keys(&[("logical", span(&partition.logical))], "the base image decides", errors);
            }
        }
    }

    fn check_new(&self, name: &Text, errors: &mut Vec<Error>) {
        if self.partitions.is_empty() && self.raw.is_empty() {
            errors.push(name.error(format!("image `{}` is empty", name.value)).help("add `partitions` or `base`"));
        }
        self.check_table(errors);
        for (index, partition) in self.partitions.iter().enumerate() {
            if let Some(number) = &partition.number {
                let error = number.error("`number` picks a partition of a `base` image");
                errors.push(error.help("list partitions in order"));
            }
            if partition.add || partition.remove || partition.overwrite {
                let error = partition.name.error("`add`, `remove` and `overwrite` change a `base` image");
                errors.push(error.help("remove the key"));
            }
            partition.check_added(!self.fits_content(index), errors);
            partition.check_against_table(self.table(), errors);
        }
        let can_be_root = self.partitions.iter().any(|other| other.has_unix_filesystem() || other.from.is_some());
        if !can_be_root && self.needs_root() {
            let error = name.error("`hostname`, `users`, `modules` and `first_boot` need a root filesystem");
            errors.push(error.help("add a partition with `filesystem: ext4`"));
        }
    }
}

fn span<T>(value: &Option<At<T>>) -> Option<&Span> {
    value.as_ref().map(|value| &value.span)
}

/// An error for each of these keys that is stated. `why` is the start of a sentence that ends with the key.
fn refuse_keys(keys: &[(&str, Option<&Span>)], why: &str, errors: &mut Vec<Error>) {
    for (key, span) in keys {
        errors.extend(span.map(|span| Error::usage(format!("{why} `{key}`")).at(span).help("remove this key")));
    }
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

    fn check(&self, errors: &mut Vec<Error>) {
        if !is_name(&self.name) || self.name.encode_utf16().count() > 36 {
            let error = self.name.error(format!("`{}` cannot name a partition", self.name.value));
            errors.push(error.help("use at most 36 letters, digits, `-` and `_`"));
        }
        let sizes = [("size", &self.size), ("grow", &self.grow), ("free", &self.free)];
        let stated = Vec::from_iter(sizes.iter().filter_map(|(key, size)| Some((key, size.as_ref()?))));
        if let [(first, _), (second, size), ..] = stated[..] {
            errors.push(size.error(format!("`{first}` and `{second}` exclude each other")).help("keep one"));
        }
        check_alignment(&self.align, errors);
        HexId::check(&self.partuuid, true, errors);
        if let Some(kind) = self.mbr_type.as_ref().filter(|kind| kind.mbr.is_none()) {
            errors.push(kind.error("this type is a GPT's").help("write it like `0x83`"));
        }
        if self.filesystem.is_some() {
            self.check_against_filesystem(self.has_unix_filesystem(), errors);
        }
    }

    /// Checks a partition that no base has. `has_limit` says that it has something to reach to.
    fn check_added(&self, has_limit: bool, errors: &mut Vec<Error>) {
        let name = &self.name.value;
        if let Some(grow) = &self.grow {
            errors.push(grow.error("`grow` changes a partition of a `base` image").help("state `size`"));
        }
        if self.filesystem.is_some() {
            return;
        }
        let first_entry = self.files.first().map(|entry| &entry.span);
        let needs_one = first_entry.or(span(&self.label)).or(span(&self.uuid));
        if needs_one.is_some() || (self.root && self.from.is_none()) {
            let error = Error::usage(format!("partition `{name}` has no filesystem"));
            let help = "add `filesystem: ext4` or `filesystem: fat`";
            errors.push(error.at(needs_one.unwrap_or(&self.name.span)).help(help));
        } else if self.from.is_none() && self.size.is_none() && !has_limit {
            let help = "add `size`, or content for it to fit: `from` or `filesystem`";
            errors.push(self.name.error(format!("partition `{name}` has no size")).help(help));
        }
    }

    fn check_removed(&self, errors: &mut Vec<Error>) {
        let keys = [
            ("add", self.add.then_some(&self.name.span)),
            ("root", self.root.then_some(&self.name.span)),
            ("files", self.files.first().map(|entry| &entry.span)),
            ("filesystem", span(&self.filesystem)),
            ("from", span(&self.from)),
            ("offset", span(&self.offset)),
            ("size", span(&self.size)),
            ("grow", span(&self.grow)),
            ("free", span(&self.free)),
        ];
        refuse_keys(&keys, "a partition that is removed has no", errors);
    }

    /// Checks the keys that only some kinds of table can store.
    pub fn check_against_table(&self, table: PartitionTable, errors: &mut Vec<Error>) {
        if table != PartitionTable::Mbr {
            refuse_keys(&[("logical", span(&self.logical))], "only an MBR has", errors);
        }
        if table != PartitionTable::Hybrid {
            refuse_keys(&[("mbr_type", span(&self.mbr_type))], "only a `hybrid` table has", errors);
        }
        if !table.has_gpt() {
            refuse_keys(&[("attributes", span(&self.attributes))], "only a GPT has", errors);
            if let Some(partuuid) = &self.partuuid {
                errors.push(partuuid.error("only a GPT has partition UUIDs").help("in an MBR, set the image's `id`"));
            }
        }
        if table == PartitionTable::None {
            refuse_keys(&[("type", span(&self.kind)), ("bootable", span(&self.bootable))], "only a table has", errors);
        } else if let Some(kind) = &self.kind {
            if table.has_gpt() && kind.gpt.is_none() {
                errors.push(kind.error("this type is an MBR's").help("a GPT takes a GUID"));
            } else if !table.has_gpt() && kind.mbr.is_none() {
                errors.push(kind.error("this type is a GPT's").help("write it like `0x83`"));
            }
        }
    }

    /// Checks `label` and `uuid` for FAT, or for a filesystem that `is_unix`.
    pub fn check_against_filesystem(&self, is_unix: bool, errors: &mut Vec<Error>) {
        if let Some(label) = &self.label {
            let error = label.error(format!("`{}` cannot be the label", label.value));
            let fits_fat = label.len() <= 11 && label.chars().all(|c| c.is_ascii_alphanumeric() || " -_".contains(c));
            if is_unix && label.len() > 16 {
                errors.push(error.help("an ext4 label has at most 16 bytes"));
            } else if !is_unix && !fits_fat {
                errors.push(error.help("a FAT label has at most 11 letters, digits, spaces, `-` and `_`"));
            }
        }
        HexId::check(&self.uuid, is_unix, errors);
    }
}
