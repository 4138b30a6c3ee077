//! `kind: image`: a card laid out from nothing, or changes to a vendor's image.

mod entry;
mod ids;
mod layout;

pub use entry::{ImageEntry, Owner};
pub use ids::{HexId, PartitionType};
pub use layout::{ImageLayout, SECTOR, exact_size};

use crate::units::Size;
use crate::{At, Text, is_name};
use boardrig_core::Error;
use serde::Deserialize;
use std::collections::BTreeMap;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Image {
    /// A vendor's image to start from. `partitions` then names those of its partitions that change.
    pub base: Option<Text>,
    pub table: Option<At<PartitionTable>>,
    /// The MBR's signature or the GPT's GUID.
    pub id: Option<At<HexId>>,
    pub size: Option<At<Size>>,
    pub max_size: Option<At<Size>>,
    pub raw: Vec<RawLoader>,
    pub partitions: Vec<Partition>,
    /// Kernel modules to check, install and load at boot: `kernel-module` recipes, or files.
    pub modules: Vec<Text>,
    pub hostname: Option<Text>,
    pub users: BTreeMap<String, ImageUser>,
    /// Removes the machine-id and SSH host keys, and has each board make its own.
    pub first_boot: bool,
    pub allow: Vec<BakedIn>,
    pub compress: Option<ImageCompression>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PartitionTable {
    Mbr,
    Gpt,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RawLoader {
    pub from: Text,
    pub offset: At<Size>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Partition {
    pub name: Text,
    /// Which of the base's partitions this is, where the name is neither its label nor its GPT name.
    pub number: Option<At<u32>>,
    pub filesystem: Option<At<Filesystem>>,
    /// A file with the partition's bytes. With `filesystem`, its files are the starting point instead.
    pub from: Option<Text>,
    pub offset: Option<At<Size>>,
    pub size: Option<At<Size>>,
    /// How much to add to the base's last partition.
    pub grow: Option<At<Size>>,
    #[serde(rename = "type")]
    pub kind: Option<At<PartitionType>>,
    pub bootable: Option<At<bool>>,
    pub label: Option<Text>,
    /// The filesystem's UUID, or FAT's serial number.
    pub uuid: Option<At<HexId>>,
    /// The partition's own GUID in a GPT.
    pub partuuid: Option<At<HexId>>,
    /// Marks the root filesystem, which gets the manifest, users and hostname.
    #[serde(default)]
    pub root: bool,
    #[serde(default)]
    pub files: Vec<At<ImageEntry>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Filesystem {
    /// FAT12, FAT16 or FAT32, whichever suits the size.
    #[serde(alias = "vfat")]
    Fat,
    Fat16,
    Fat32,
    Ext4,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct ImageUser {
    pub uid: Option<At<u32>>,
    pub groups: Vec<Text>,
    pub home: Option<Text>,
    pub shell: Option<Text>,
    /// As `/etc/shadow` holds it.
    pub password_hash: Option<Text>,
    /// Public keys: each is the key itself, a path or a reference.
    pub ssh_keys: Vec<Text>,
}

/// What must differ from board to board.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum BakedIn {
    MachineId,
    SshHostKeys,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ImageCompression {
    Zstd,
    Xz,
    Gzip,
}

impl ImageCompression {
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
        let mut add = |name: String, text: Option<&Text>| inputs.extend(text.map(|text| (name, text.clone())));
        add("base".to_owned(), self.base.as_ref());
        for (index, raw) in self.raw.iter().enumerate() {
            add(format!("raw.{}", index + 1), Some(&raw.from));
        }
        for partition in &self.partitions {
            add(format!("{}.from", partition.name.value), partition.from.as_ref());
            for (index, entry) in partition.files.iter().enumerate() {
                let input = entry.from.as_ref().or(entry.packages.as_ref());
                add(format!("{}.files.{}", partition.name.value, index + 1), input);
            }
        }
        for (index, modules) in self.modules.iter().enumerate() {
            add(format!("modules.{}", index + 1), Some(modules));
        }
        for (name, user) in &self.users {
            for (index, key) in user.ssh_keys.iter().enumerate() {
                add(format!("{name}.ssh_keys.{}", index + 1), Some(key).filter(|key| !ImageUser::is_key(key)));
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

    pub fn table(&self) -> PartitionTable {
        self.table.as_ref().map_or(PartitionTable::Mbr, |table| table.value)
    }

    pub(super) fn check(&self, name: &Text, errors: &mut Vec<Error>) {
        for (index, partition) in self.partitions.iter().enumerate() {
            let (name, earlier) = (&partition.name, &self.partitions[..index]);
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
            partition.files.iter().for_each(|entry| ImageEntry::check(entry, errors));
        }
        self.check_system(name, errors);
        match self.base {
            Some(_) => self.check_changes(errors),
            None => self.check_new(name, errors),
        }
    }

    fn check_system(&self, name: &Text, errors: &mut Vec<Error>) {
        let is_label = |label: &str| {
            !label.is_empty()
                && label.trim_matches('-') == label
                && label.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
        };
        if let Some(host) = self.hostname.as_ref().filter(|host| host.len() > 64 || !host.split('.').all(is_label)) {
            let error = host.error(format!("`{}` is not a hostname", host.value));
            errors.push(error.help("use at most 64 letters, digits, `-` and `.`"));
        }
        self.users.iter().for_each(|(login, user)| user.check(login, name, errors));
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
        let most = if gpt { 128 } else { 4 };
        if self.partitions.is_empty() && self.raw.is_empty() {
            errors.push(name.error(format!("image `{}` is empty", name.value)).help("add `partitions` or `base`"));
        }
        if let Some(extra) = self.partitions.get(most) {
            let error = extra.name.error(format!("this table holds at most {most} partitions"));
            errors.push(error.help(if gpt { "remove some" } else { "use `table: gpt`" }));
        }
        HexId::check(&self.id, gpt, errors);
        self.partitions.iter().for_each(|partition| partition.check_new(gpt, errors));
        let has_ext4 = self.partitions.iter().any(|partition| partition.filesystem() == Some(Filesystem::Ext4));
        if !has_ext4 && self.needs_root() {
            let error = name.error("`hostname`, `users`, `modules` and `first_boot` need a root filesystem");
            errors.push(error.help("add a partition with `filesystem: ext4`"));
        }
        // A loader's size is known only when it is built; its first byte can already be in the wrong place.
        if let Err(found) = self.layout(&vec![None; self.raw.len()]) {
            errors.extend(found);
        }
    }
}

fn span<T>(value: &Option<At<T>>) -> Option<&boardrig_core::Span> {
    value.as_ref().map(|value| &value.span)
}

impl Partition {
    pub fn filesystem(&self) -> Option<Filesystem> {
        self.filesystem.as_ref().map(|filesystem| filesystem.value)
    }

    fn check_new(&self, gpt: bool, errors: &mut Vec<Error>) {
        let mut misplaced = |span: Option<&boardrig_core::Span>, message: &str, help: &str| {
            errors.extend(span.map(|span| Error::usage(message).at(span).help(help)));
        };
        misplaced(span(&self.number), "`number` picks a partition of a `base` image", "list partitions in order");
        misplaced(span(&self.grow), "`grow` changes a partition of a `base` image", "state `size`");
        misplaced(span(&self.partuuid).filter(|_| !gpt), "an MBR has no partition UUIDs", "set the image's `id`");
        if self.filesystem.is_none() {
            let first = self.files.first().map(|entry| &entry.span);
            let needs = first.or(span(&self.label)).or(span(&self.uuid)).or(self.root.then_some(&self.name.span));
            let message = format!("partition `{}` has no filesystem", self.name.value);
            misplaced(needs, &message, "add `filesystem: ext4` or `filesystem: fat`");
        }
        let ext4 = self.filesystem() == Some(Filesystem::Ext4);
        let (fits, help): (fn(&str) -> bool, _) = match ext4 {
            true => (|label| label.len() <= 16, "an ext4 label has at most 16 bytes"),
            false => (
                |label| label.len() <= 11 && label.chars().all(|c| c.is_ascii_alphanumeric() || " -_".contains(c)),
                "a FAT label has at most 11 letters, digits, spaces, `-` and `_`",
            ),
        };
        if let Some(label) = self.label.as_ref().filter(|label| self.filesystem.is_some() && !fits(label)) {
            errors.push(label.error(format!("`{}` cannot be the label", label.value)).help(help));
        }
        HexId::check(&self.uuid, ext4, errors);
        HexId::check(&self.partuuid, true, errors);
        if let Some(kind) = &self.kind {
            match (gpt, kind.mbr, kind.gpt) {
                (true, _, None) => errors.push(kind.error("this type is an MBR's").help("a GPT takes a GUID")),
                (false, None, _) => errors.push(kind.error("this type is a GPT's").help("write it like `0x83`")),
                _ => {}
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
        let is_field = |text: &Text| !text.contains(|c: char| c == ':' || c.is_control());
        for path in self.home.iter().chain(&self.shell).filter(|path| !path.starts_with('/') || !is_field(path)) {
            let error = path.error(format!("`{}` cannot stand in /etc/passwd", path.value));
            errors.push(error.help("write an absolute path without `:`"));
        }
        if let Some(hash) = self.password_hash.as_ref().filter(|hash| !hash.starts_with('$') || !is_field(hash)) {
            errors.push(hash.error("this is not a password hash").help("make one with `openssl passwd -6`"));
        }
    }
}
