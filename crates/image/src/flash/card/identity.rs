//! Puts one card's machine-id and SSH host keys where its root filesystems expect them.
//!
//! New ones are made when they are first needed, and every root slot gets the same. To check a card they are read from
//! that card instead, so that all else can be compared byte for byte.

use super::keys::{HostKey, KeyType, PublicKey};
use super::sshd::{self, has_program};
use super::writable::{check_not_hidden, is_volatile};
use crate::flash::Target;
use crate::identity::{self, Finding};
use crate::layout::Part;
use crate::tree::{Node, Tree};
use crate::volume::Volume;
use boardrig_core::{Context, Digest, Error, Result, TaskContext};
use boardrig_recipe::BakedIn;
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

const MACHINE_ID: &str = "/etc/machine-id";

/// What one file of the identity holds.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Piece {
    MachineId,
    OpenSsh(KeyType),
    Public(KeyType),
    Dropbear(KeyType),
}

/// The files that tell one board from another.
#[derive(Default)]
pub struct CardIdentity {
    keys: BTreeMap<KeyType, HostKey>,
    files: BTreeMap<Piece, Vec<u8>>,
}

impl CardIdentity {
    /// Replaces whatever identity the image has in this root.
    pub fn install(&mut self, root: &mut Part, checked: Option<&Target>, ctx: &TaskContext) -> Result<()> {
        let mut on_card = None;
        if let Some(card) = checked {
            let volume = Volume::read(&card.bytes()?.part(&root.slot.range)?, &ctx.cancel)?;
            on_card = Some(volume.ok_or_else(|| Error::failed(format!("{} has no filesystem there", card.name)))?);
        }
        let tree = root.tree();
        let places = places(tree)?;
        remove_shared_identity(tree)?;
        keep_at_first_boot(tree)?;
        for (path, piece) in places {
            check_not_hidden(tree, &path)?;
            if !self.files.contains_key(&piece) {
                let bytes = match &on_card {
                    Some(volume) => volume.tree.bytes_or_empty(&path)?,
                    None => self.make(piece)?,
                };
                self.files.insert(piece, bytes);
            }
            let mode = match piece {
                Piece::MachineId => 0o444,
                Piece::Public(_) => 0o644,
                Piece::OpenSsh(_) | Piece::Dropbear(_) => 0o600,
            };
            tree.put(&path, Node::file(&self.files[&piece], mode))?;
        }
        Ok(())
    }

    fn make(&mut self, piece: Piece) -> Result<Vec<u8>> {
        Ok(match piece {
            Piece::MachineId => machine_id()?.into_bytes(),
            Piece::OpenSsh(kind) => self.key(kind)?.openssh.clone(),
            Piece::Public(kind) => format!("{}\n", self.key(kind)?.public.public_key).into_bytes(),
            Piece::Dropbear(kind) => self.key(kind)?.dropbear.clone(),
        })
    }

    fn key(&mut self, kind: KeyType) -> Result<&HostKey> {
        Ok(match self.keys.entry(kind) {
            Entry::Occupied(made) => made.into_mut(),
            Entry::Vacant(missing) => missing.insert(HostKey::generate(kind)?),
        })
    }

    /// Of the keys that were made.
    pub fn public_keys(&self) -> Vec<PublicKey> {
        self.keys.values().map(|key| key.public.clone()).collect()
    }

    /// Stands for all the files.
    pub fn sha256(&self) -> Digest {
        Digest::of_json(&Vec::from_iter(self.files.values()))
    }
}

/// A random UUID, as systemd makes one.
fn machine_id() -> Result<String> {
    let mut id = [0; 16];
    openssl::rand::rand_bytes(&mut id).context(|| "cannot make a machine-id")?;
    id[6] = id[6] & 0x0F | 0x40;
    id[8] = id[8] & 0x3F | 0x80;
    Ok(hex::encode(id) + "\n")
}

/// The files that this root's servers may read. One without a server gets OpenSSH's, for when it is installed.
fn places(tree: &Tree) -> Result<Vec<(String, Piece)>> {
    let mut keys = identity::configured_host_keys(tree)?;
    // Yocto ships a second configuration, with keys in /var/run, which only a read-only root uses.
    let config = sshd::Config::read(tree)?;
    keys.openssh.retain(|path| config.has_host_key(path) || !is_volatile(path));
    let has_dropbear = has_program(tree, "dropbear");
    for kind in KeyType::ALL.map(KeyType::name) {
        if has_dropbear {
            keys.dropbear.insert(format!("/etc/dropbear/dropbear_{kind}_host_key"));
        }
        if has_program(tree, "sshd") || !has_dropbear {
            keys.openssh.insert(format!("/etc/ssh/ssh_host_{kind}_key"));
        }
    }
    let mut places = vec![(MACHINE_ID.to_owned(), Piece::MachineId)];
    for path in keys.openssh {
        places.push((format!("{path}.pub"), Piece::Public(type_of(&path))));
        places.push((path.clone(), Piece::OpenSsh(type_of(&path))));
    }
    places.extend(keys.dropbear.iter().map(|path| (path.clone(), Piece::Dropbear(type_of(path)))));
    Ok(places)
}

fn type_of(path: &str) -> KeyType {
    let name = path.rsplit('/').next().unwrap_or(path);
    KeyType::ALL.into_iter().find(|kind| name.contains(kind.name())).unwrap_or(KeyType::Ed25519)
}

/// The machine-ids and host keys that every card of the image has in this filesystem.
pub fn shared_identity(tree: &Tree) -> Result<Vec<Finding>> {
    let mut found = identity::find(tree, &[BakedIn::RandomSeeds, BakedIn::PrivateKeys])?;
    found.retain(|one| one.can_be_made_anew && (one.kind == BakedIn::SshHostKeys || one.path.ends_with("/machine-id")));
    Ok(found)
}

/// A key of the image's that stayed beside the card's own would still let anyone pose as the board.
fn remove_shared_identity(tree: &mut Tree) -> Result<()> {
    for finding in shared_identity(tree)? {
        identity::remove(&finding, tree)?;
    }
    // Buildroot links this into /var/run, and its own script replaces the link with a folder on a writable root.
    if tree.entry("/etc/dropbear").is_some_and(|id| !tree.is_folder(id)) {
        tree.remove("/etc/dropbear");
    }
    Ok(())
}

/// Stops what would replace the logged keys at the first boot: Raspberry Pi OS's unit, Armbian's script and cloud-init.
fn keep_at_first_boot(tree: &mut Tree) -> Result<()> {
    const ARMBIAN: &str = "/etc/default/armbian-firstrun";
    for link in tree.matching("/etc/systemd/system/*.wants/regenerate_ssh_host_keys.service")? {
        tree.remove(&link);
    }
    if let Some(settings) = tree.text(ARMBIAN)? {
        tree.write(ARMBIAN, format!("{}\nOPENSSHD_REGENERATE_HOST_KEYS=false\n", settings.trim_end()), 0o644)?;
    }
    tell_cloud_init(tree, "host-keys", "ssh_deletekeys: false\n")
}

/// Adds a setting if the root has cloud-init.
pub fn tell_cloud_init(tree: &mut Tree, topic: &str, setting: &str) -> Result<()> {
    if tree.find("/etc/cloud/cloud.cfg").is_some() {
        tree.write(&format!("/etc/cloud/cloud.cfg.d/99-boardrig-{topic}.cfg"), setting, 0o644)?;
    }
    Ok(())
}
