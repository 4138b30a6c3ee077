//! `kind: image`: a card laid out from nothing, or changes to a vendor's image.
//!
//! `entry` has the items of a partition's `files`, `ids` the identifiers and type codes, and `layout` works out where each
//! part lies. The `image` crate does the building.

mod entry;
mod ids;
mod layout;

pub use entry::{ImageEntry, Owner};
pub use ids::{HexId, PartitionType};
pub use layout::{ImageLayout, SECTOR, exact_size};

use crate::units::Size;
use crate::{At, Text, is_name};
use boardrig_core::{Error, Span};
use schemars::JsonSchema;
use serde::Deserialize;
use std::collections::BTreeMap;

/// The image of an SD card.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Image {
    /// A vendor's image to start from. `partitions` then names those of its partitions that change.
    pub base: Option<Text>,
    /// The kind of partition table. By default `mbr`.
    pub table: Option<At<PartitionTable>>,
    /// The MBR's signature or the GPT's GUID.
    pub id: Option<At<HexId>>,
    /// The size of the whole image. By default it ends with the last partition.
    pub size: Option<At<Size>>,
    /// Fails the build if the image is larger. Cards hold less than their label says.
    pub max_size: Option<At<Size>>,
    /// Files at fixed offsets outside the partitions, such as boot loaders.
    pub raw: Vec<RawLoader>,
    /// The partitions, in order.
    pub partitions: Vec<Partition>,
    /// Kernel modules to check, install and load at boot: `kernel-module` recipes, or files.
    pub modules: Vec<Text>,
    /// The hostname to set in the root filesystem.
    pub hostname: Option<Text>,
    /// Accounts in the root filesystem, by login name.
    pub users: BTreeMap<String, ImageUser>,
    /// Removes the machine-id and SSH host keys, and has each board make its own.
    pub first_boot: bool,
    /// What the image may contain although it should differ from board to board.
    pub allow: Vec<BakedIn>,
    /// Also writes a compressed copy of the image.
    pub compress: Option<ImageCompression>,
}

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
}

/// An account in the image.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct ImageUser {
    /// The numeric user id.
    pub uid: Option<At<u32>>,
    /// Groups that the user joins.
    pub groups: Vec<Text>,
    /// The absolute path of the home folder.
    pub home: Option<Text>,
    /// The absolute path of the login shell.
    pub shell: Option<Text>,
    /// The password as `/etc/shadow` holds it, from `openssl passwd -6`.
    pub password_hash: Option<Text>,
    /// Public keys: each is the key itself, a path or a reference.
    pub ssh_keys: Vec<Text>,
}

/// What must differ from board to board.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum BakedIn {
    MachineId,
    SshHostKeys,
}

/// The format of an image's compressed copy.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ImageCompression {
    Zstd,
    Xz,
    Gzip,
}

impl ImageCompression {
    /// The ending of the compressed file's name, without the dot.
    pub fn extension(self) -> &'static str {
        match self {
            ImageCompression::Zstd => "zst",
            ImageCompression::Xz => "xz",
            ImageCompression::Gzip => "gz",
        }
    }
}

impl Image {
    /// Every path or reference in the recipe, named after its place.
    pub fn inputs(&self) -> BTreeMap<String, Text> {
        let mut inputs = BTreeMap::new();
        inputs.extend(self.base.clone().map(|base| ("base".to_owned(), base)));
        for (number, raw) in (1..).zip(&self.raw) {
            inputs.insert(format!("raw.{number}"), raw.from.clone());
        }
        for partition in &self.partitions {
            inputs.extend(partition.from.clone().map(|from| (format!("{}.from", partition.name.value), from)));
            for (number, entry) in (1..).zip(&partition.files) {
                if let Some(input) = entry.from.as_ref().or(entry.packages.as_ref()) {
                    inputs.insert(format!("{}.files.{number}", partition.name.value), input.clone());
                }
            }
        }
        for (number, modules) in (1..).zip(&self.modules) {
            inputs.insert(format!("modules.{number}"), modules.clone());
        }
        for (name, user) in &self.users {
            for (number, key) in (1..).zip(&user.ssh_keys).filter(|(_, key)| !ImageUser::is_key(key)) {
                inputs.insert(format!("{name}.ssh_keys.{number}"), key.clone());
            }
        }
        inputs
    }

    /// The files that building the image `name` gives.
    pub fn outputs(&self, name: &str) -> Vec<String> {
        let fixed = ["img", "img.bmap", "manifest.json", "cdx.json", "sha256"].map(|end| format!("{name}.{end}"));
        fixed.into_iter().chain(self.compress.map(|how| format!("{name}.img.{}", how.extension()))).collect()
    }

    /// Whether it asks for what only a root filesystem can have.
    pub fn needs_root(&self) -> bool {
        self.hostname.is_some() || !self.users.is_empty() || self.first_boot || !self.modules.is_empty()
    }

    /// The stated kind of table, or the default.
    pub fn table(&self) -> PartitionTable {
        self.table.as_ref().map_or(PartitionTable::Mbr, |table| table.value)
    }

    pub(super) fn check(&self, name: &Text, errors: &mut Vec<Error>) {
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
            if partition.root && earlier.iter().any(|other| other.root) {
                errors.push(name.error("two partitions are marked as the root").help("keep one `root: true`"));
            }
            for entry in &partition.files {
                entry.check(errors);
            }
        }
        if let Some(hostname) = self.hostname.as_ref().filter(|hostname| !is_hostname(hostname)) {
            errors.push(hostname.is_not("a hostname").help("use at most 64 letters, digits, `-` and `.`"));
        }
        for (login, user) in &self.users {
            user.check(login, name, errors);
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
        let has_ext4 = self.partitions.iter().any(|partition| partition.filesystem() == Some(Filesystem::Ext4));
        if !has_ext4 && self.needs_root() {
            let error = name.error("`hostname`, `users`, `modules` and `first_boot` need a root filesystem");
            errors.push(error.help("add a partition with `filesystem: ext4`"));
        }
        // A loader's size is known only when it is built; its first byte can already be in the wrong place.
        errors.extend(self.layout(&vec![None; self.raw.len()]).err().unwrap_or_default());
    }
}

fn is_hostname(name: &str) -> bool {
    name.len() <= 64 && name.split('.').all(|label| super::is_word(label, "-") && !label.ends_with('-'))
}

fn span<T>(value: &Option<At<T>>) -> Option<&Span> {
    value.as_ref().map(|value| &value.span)
}

impl Partition {
    /// The stated filesystem, without its position in the recipe.
    pub fn filesystem(&self) -> Option<Filesystem> {
        self.filesystem.as_ref().map(|filesystem| filesystem.value)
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
        let ext4 = self.filesystem() == Some(Filesystem::Ext4);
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

impl ImageUser {
    /// Whether an item of `ssh_keys` is the key itself.
    pub fn is_key(item: &Text) -> bool {
        !item.is_path() && item.contains(" AAAA")
    }

    fn check(&self, login: &str, recipe: &Text, errors: &mut Vec<Error>) {
        let names = self.groups.iter().map(|group| (group.as_str(), group));
        for (name, place) in names.chain([(login, recipe)]).filter(|(name, _)| !entry::is_account(name)) {
            let error = place.error(format!("`{name}` cannot name a user or a group"));
            errors.push(error.help("use at most 32 letters, digits, `-` and `_`, starting with a letter"));
        }
        for path in self.home.iter().chain(&self.shell).filter(|path| !path.starts_with('/') || !is_field(path)) {
            let error = path.error(format!("`{}` cannot stand in /etc/passwd", path.value));
            errors.push(error.help("write an absolute path without `:`"));
        }
        if let Some(hash) = self.password_hash.as_ref().filter(|hash| !hash.starts_with('$') || !is_field(hash)) {
            errors.push(hash.error("this is not a password hash").help("make one with `openssl passwd -6`"));
        }
    }
}

/// Whether the text can be one field of `/etc/passwd` or `/etc/shadow`.
fn is_field(text: &str) -> bool {
    !text.contains(|c: char| c == ':' || c.is_control())
}
