//! An entry's `owner`, which may name a user that only a later entry makes.
//!
//! Until then the files have a stand-in id. It follows them through a command's `mv` and `cp -a`, and gives way to its
//! `chown`.

use super::accounts;
use super::layout::Part;
use super::tree::{Id, OwnerIds};
use boardrig_core::Result;
use boardrig_recipe::{At, Owner};
use std::collections::HashSet;

/// The start of systemd's range for dynamic users, which no file of an image has.
const FIRST_STAND_IN: u32 = 61184;

/// The owners that are not known yet.
#[derive(Default)]
pub struct Owners<'a> {
    pending: Vec<Pending<'a>>,
    count: u32,
}

struct Pending<'a> {
    owner: &'a At<Owner>,
    partition: usize,
    ids: HashSet<Id>,
    stand_in: u32,
}

impl<'a> Owners<'a> {
    /// Notes the owner of an entry's nodes.
    pub fn add(&mut self, owner: &'a At<Owner>, ids: Vec<Id>, parts: &mut [Part], partition: usize) {
        let stand_in = FIRST_STAND_IN + self.count;
        self.count += 1;
        for id in &ids {
            parts[partition].tree().nodes[*id].meta.owner = OwnerIds { uid: stand_in, gid: stand_in };
        }
        self.pending.push(Pending { owner, partition, ids: HashSet::from_iter(ids), stand_in });
    }

    /// Gives out the owners that this root has by now, and says whether there were any.
    pub fn give_known(&mut self, parts: &mut [Part], root: usize) -> bool {
        let before = self.pending.len();
        self.pending.retain(|pending| pending.give(parts, root).is_err());
        self.pending.len() < before
    }

    /// Gives out the rest. Names are those of the partition's own system, or else of the root filesystem.
    pub fn give_all(self, parts: &mut [Part], roots: &[usize]) -> Result<()> {
        for pending in self.pending {
            let own = pending.partition;
            let is_system = roots.contains(&own) || parts[own].tree().find("/etc/passwd").is_some();
            pending.give(parts, if is_system { own } else { roots.first().copied().unwrap_or(own) })?;
        }
        Ok(())
    }
}

impl Pending<'_> {
    fn give(&self, parts: &mut [Part], system: usize) -> Result<()> {
        let owner = accounts::resolve(self.owner, parts[system].tree())?;
        for (index, part) in parts.iter_mut().enumerate() {
            let Some(volume) = &mut part.volume else { continue };
            let tree = &mut volume.tree;
            let mut ids = Vec::from_iter(tree.origins.keys().copied().filter(|id| tree.is_from_command(*id)));
            if index == self.partition {
                ids.extend(&self.ids);
            }
            for id in ids {
                let now = &mut tree.nodes[id].meta.owner;
                if now.uid == self.stand_in {
                    now.uid = owner.uid;
                }
                if now.gid == self.stand_in {
                    now.gid = owner.gid;
                }
            }
        }
        Ok(())
    }
}
