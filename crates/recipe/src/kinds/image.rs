//! `kind: image`: a card laid out from nothing, or changes to a vendor's image.
//!
//! `entry` has the items of a partition's `files`, `ids` the identifiers and type codes, and `layout` works out where each
//! part lies. The `image` crate does the building.

mod cells;
mod entry;
mod ids;
mod layout;
mod overlap;
mod partition;
mod read_only;
mod secrets;
mod table;

pub use entry::{ImageEntry, Mode, Owner};
pub use ids::{GptAttribute, HexId, PartitionType};
pub use layout::{ImageLayout, SECTOR, exact_size};
pub use overlap::ranges_overlap;
pub use partition::{Filesystem, Partition};
pub use read_only::Compression;
pub use secrets::SECRET_PLACEHOLDER;
pub use table::{FIRST_LOGICAL, GPT_ENTRIES, GptOptions, Hole, MAX_MBR_NUMBER, PartitionTable, RawLoader};

use crate::units::Size;
use crate::{At, Matrix, Node, Secrets, Text};
use boardrig_core::Error;
use schemars::JsonSchema;
use serde::Deserialize;
use std::collections::BTreeMap;

/// The image of an SD card.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Image {
    /// Builds one image for each combination of these axes. Every value in the recipe is then a template; without a
    /// matrix, `{{` is plain text. Axes that a benchmark's `image` leaves open follow the benchmark's, `board`
    /// included.
    pub matrix: Matrix,
    /// The recipe as it is rendered for this cell, if it has a matrix.
    #[serde(skip)]
    pub rendered: Option<Node>,
    /// An image to start from, as a source or a path: plain, compressed, in an archive, or Android sparse. `partitions`
    /// then names those of its partitions that change. A bare filesystem counts as one partition, and a disk with 4 KiB
    /// sectors is not supported.
    pub base: Option<Text>,
    /// The kind of partition table. By default `mbr`.
    pub table: Option<At<PartitionTable>>,
    /// Where a GPT keeps its entries, and whether it has a backup. By default there are fewer entries where a loader
    /// takes their place (56 for one at 8 KiB). If fewer than 16 would fit, they move to just before the first
    /// partition.
    pub gpt: Option<At<GptOptions>>,
    /// What offsets and sizes that are not stated are rounded up to. By default 1MiB.
    pub align: Option<At<Size>>,
    /// The MBR's signature or the GPT's GUID. A new one changes the PARTUUIDs of an MBR.
    pub id: Option<At<HexId>>,
    /// The size of the whole image. By default it ends with the last partition.
    pub size: Option<At<Size>>,
    /// Fails the build if the image is larger. Cards hold less than their label says: use `15GB` for a 16 GB card.
    pub max_size: Option<At<Size>>,
    /// Files at fixed offsets outside the partitions, such as boot loaders. One may lie over the partition table where
    /// its own bytes are zero, or are listed in `holes`.
    pub raw: Vec<RawLoader>,
    /// The partitions, in order.
    pub partitions: Vec<Partition>,
    /// Kernel modules to check, install and load at boot: `kernel-module` recipes, `.ko` files, or folders of `.ko` and
    /// `.dtbo` files. If the image has several kernels, they must be for the one that `extlinux.conf`, `uEnv.txt`,
    /// `config.txt` or a link such as `/boot/vmlinuz` names, or else for the newest of their flavour.
    pub modules: Vec<Text>,
    /// The hostname to set in the root filesystem.
    pub hostname: Option<Text>,
    /// Accounts in the root filesystem, by login name.
    pub users: BTreeMap<String, ImageUser>,
    /// Removes the machine-id, SSH host keys and random seeds, and has each board make its own under systemd, SysV or
    /// BusyBox init. That includes dhcpcd's DUID, NVMe's and iSCSI's host ids, the snake-oil TLS key, and the
    /// identities of Tailscale, ZeroTier and fwupd. It leaves other private keys, and host keys in an initramfs.
    pub first_boot: bool,
    /// Values that only the image gets: as `@secret:NAME@` in `text`, `append`, `with` and `password_hash`, and as
    /// variables of `run` entries. A secret is text, without a file's last line break.
    pub secrets: Secrets,
    /// What the image may contain although it should differ from board to board.
    pub allow: Vec<BakedIn>,
    /// Also writes a compressed copy of the image, as `NAME.img.zst`, `NAME.img.xz` or `NAME.img.gz`.
    pub compress: Option<ImageCompression>,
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
    /// Random seeds, and the secrets from which systemd and network managers derive keys and addresses.
    RandomSeeds,
    /// Any other private key that came with a base or an archive, or that a command made.
    PrivateKeys,
    /// A filesystem that cannot be searched for the others.
    UnreadablePartitions,
}

impl BakedIn {
    /// As `allow` spells it.
    pub fn name(self) -> &'static str {
        match self {
            BakedIn::MachineId => "machine-id",
            BakedIn::SshHostKeys => "ssh-host-keys",
            BakedIn::RandomSeeds => "random-seeds",
            BakedIn::PrivateKeys => "private-keys",
            BakedIn::UnreadablePartitions => "unreadable-partitions",
        }
    }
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
            inputs.extend(raw.from.clone().map(|from| (format!("raw.{number}"), from)));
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

    /// The entries of all its partitions.
    pub fn entries(&self) -> impl Iterator<Item = &At<ImageEntry>> {
        self.partitions.iter().flat_map(|partition| &partition.files)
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
        for entry in self.entries() {
            entry.check(errors);
        }
        self.check_secrets(errors);
        if let Some(hostname) = self.hostname.as_ref().filter(|hostname| !is_hostname(hostname)) {
            errors.push(hostname.is_not("a hostname").help("use at most 64 letters, digits, `-` and `.`"));
        }
        for (login, user) in &self.users {
            user.check(login, name, errors);
        }
        self.check_layout(name, errors);
        self.check_read_only(errors);
    }
}

/// Whether Linux and DNS both take this name.
pub fn is_hostname(name: &str) -> bool {
    name.len() <= 64 && name.split('.').all(|label| super::is_word(label, "-") && !label.ends_with('-'))
}

impl ImageUser {
    /// Whether an item of `ssh_keys` is the key itself.
    pub fn is_key(item: &Text) -> bool {
        !item.is_path() && item.contains(" AAAA")
    }

    /// Whether the text can be a password in `/etc/shadow`.
    pub fn is_password_hash(text: &str) -> bool {
        text.starts_with('$') && is_field(text)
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
        if let Some(hash) = &self.password_hash
            && !ImageUser::is_password_hash(hash)
            && !SECRET_PLACEHOLDER.is_match(hash)
        {
            errors.push(hash.error("this is not a password hash").help("make one with `openssl passwd -6`"));
        }
    }
}

/// Whether the text can be one field of `/etc/passwd` or `/etc/shadow`.
fn is_field(text: &str) -> bool {
    !text.contains(|c: char| c == ':' || c.is_control())
}
