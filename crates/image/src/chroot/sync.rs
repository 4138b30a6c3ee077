//! Keeps a tree and the helper's copy of it alike: sends the tree once, and takes in what each script changed.

use super::launch::Helper;
use super::protocol::{self, IDS, Inode, InodeKind, Name, Reply, Request, is_carried};
use crate::acl;
use crate::inputs::Inputs;
use crate::tree::{Id, Kind, Meta, Node, Origin, OwnerIds, ROOT, Tree};
use boardrig_core::{Context, Error, Result, TaskContext};
use mkext4::SpecialKind;
use std::collections::{BTreeMap, HashMap};
use std::io::Read;

/// Stands for an id that the namespace does not have.
const NOBODY: u32 = 65534;

/// The nodes that the helper has, by their keys.
pub struct Mirror(HashMap<usize, Id>);

/// About the space that a tree's files take.
pub fn size(tree: &Tree) -> u64 {
    let sizes = tree.walk(ROOT).into_iter().map(|visit| match &tree.nodes[visit.id].kind {
        Kind::File(content) => content.size + 4096,
        _ => 4096,
    });
    sizes.fold(0, u64::saturating_add)
}

impl Mirror {
    /// Has the helper make the tree's files.
    pub fn send(tree: &Tree, helper: &mut Helper, ctx: &TaskContext) -> Result<Mirror> {
        let mut known = HashMap::new();
        let mut ahead = vec![(0, "", ROOT)];
        while let Some((depth, name, id)) = ahead.pop() {
            ctx.cancel.check()?;
            if name.contains(['/', '\0']) {
                return Err(Error::failed(format!("the filesystem is damaged: it has the name {name:?}")));
            }
            let is_new = known.insert(id, id).is_none();
            let inode = if is_new { Some(inode(tree, id)?) } else { None };
            helper.send(&Request::Name(Name { depth, name: name.to_owned(), key: id, inode }))?;
            if is_new && let Kind::File(content) = &tree.nodes[id].kind {
                protocol::send_content(helper, content, &ctx.cancel)?;
            }
            ahead.extend(tree.children(id).rev().map(|(name, id)| (depth + 1, name, id)));
        }
        helper.send(&Request::End)?;
        Ok(Mirror(known))
    }

    /// Gives the tree the names that the helper now has.
    pub fn update(&mut self, tree: &mut Tree, helper: &mut Helper, inputs: &mut Inputs) -> Result<()> {
        let before = tree.clone();
        tree.start_layer();
        // The folders above the next name: each as it is now, and what was at its path before.
        let mut parents: Vec<(Id, Option<Id>)> = Vec::new();
        loop {
            let Name { depth, name, key, inode } = match helper.receive()? {
                Reply::Name(name) => name,
                Reply::End => return Ok(()),
                _ => return Err(protocol::unexpected()),
            };
            parents.truncate(depth);
            let old = parents.last().map_or(Some(ROOT), |(_, old)| before.child((*old)?, &name));
            if let Some(inode) = inode {
                let earlier = inode.earlier.and_then(|key| self.0.get(&key).copied()).or(old);
                let node = self.node(inode, earlier.and_then(|id| before.nodes.get(id)), &before, helper, inputs)?;
                if depth == 0 {
                    tree.nodes[ROOT] = node;
                    self.0.insert(key, ROOT);
                } else {
                    self.0.insert(key, add_made(tree, node, old));
                }
            }
            let id = *self.0.get(&key).ok_or_else(protocol::unexpected)?;
            if let Kind::Folder(children) = &mut tree.nodes[id].kind {
                children.clear();
            }
            if let Some((parent, _)) = parents.last() {
                tree.attach(*parent, &name, id)?;
            }
            parents.push((id, old));
        }
    }

    /// A changed inode. It inherits from its earlier self, or else from what was at its path, all
    /// that the namespace could not show.
    fn node(
        &self,
        inode: Inode,
        old: Option<&Node>,
        tree: &Tree,
        helper: &mut Helper,
        inputs: &mut Inputs,
    ) -> Result<Node> {
        let kind = match inode.kind {
            InodeKind::Folder => Kind::Folder(BTreeMap::new()),
            InodeKind::Link(target) => Kind::Link(target),
            InodeKind::Fifo => Kind::Special(SpecialKind::Fifo),
            InodeKind::Socket => Kind::Special(SpecialKind::Socket),
            InodeKind::Device(key) => tree.nodes[*self.0.get(&key).ok_or_else(protocol::unexpected)?].kind.clone(),
            InodeKind::File { size } => {
                let content = inputs.spool.add_file(helper.replies().take(size), &inputs.ctx.cancel);
                Kind::File(content.context(|| "cannot keep a file that a command wrote")?)
            }
        };
        let mut meta = Meta::new(inode.mode);
        meta.mtime = inode.mtime;
        meta.owner = OwnerIds { uid: inode.uid, gid: inode.gid };
        if let Some(old) = old.filter(|old| std::mem::discriminant(&old.kind) == std::mem::discriminant(&kind)) {
            meta.flags = old.meta.flags;
            if meta.mtime == old.meta.mtime {
                meta.mtime_nanos = old.meta.mtime_nanos;
            }
            meta.xattrs = old.meta.xattrs.clone();
            meta.xattrs.retain(|name, _| !is_carried(name));
            if inode.uid == mapped(old.meta.owner.uid) {
                meta.owner.uid = old.meta.owner.uid;
            }
            if inode.gid == mapped(old.meta.owner.gid) {
                meta.owner.gid = old.meta.owner.gid;
            }
        }
        for (name, value) in inode.xattrs {
            let stored = if acl::is_acl(&name) { acl::on_disk(&value).ok_or_else(damaged_acl)? } else { value };
            meta.xattrs.insert(name, stored);
        }
        Ok(Node { kind, meta })
    }
}

/// Adds a node that a command made, and notes what was at its path before any command ran.
fn add_made(tree: &mut Tree, node: Node, old: Option<Id>) -> Id {
    let before = match old.and_then(|old| tree.origins.get(&old)) {
        Some(Origin::Command { before }) => *before,
        _ => old,
    };
    let id = tree.nodes.len();
    tree.nodes.push(node);
    tree.origins.insert(id, Origin::Command { before });
    if old.is_some_and(|old| tree.secret.contains(&old)) {
        tree.secret.insert(id);
    }
    id
}

fn mapped(id: u32) -> u32 {
    if id < IDS { id } else { NOBODY }
}

fn damaged_acl() -> Error {
    Error::failed("a file's ACL is damaged")
}

fn inode(tree: &Tree, id: Id) -> Result<Inode> {
    let Node { kind, meta } = &tree.nodes[id];
    let kind = match kind {
        Kind::Folder(_) => InodeKind::Folder,
        Kind::File(content) => InodeKind::File { size: content.size },
        Kind::Link(target) => InodeKind::Link(target.clone()),
        Kind::Special(SpecialKind::Fifo) => InodeKind::Fifo,
        Kind::Special(SpecialKind::Socket) => InodeKind::Socket,
        Kind::Special(_) => InodeKind::Device(id),
    };
    let mut xattrs = BTreeMap::new();
    for (name, value) in meta.xattrs.iter().filter(|(name, _)| is_carried(name) || name.starts_with("user.")) {
        let passed =
            if acl::is_acl(name) { acl::for_system_calls(value).ok_or_else(damaged_acl)? } else { value.clone() };
        xattrs.insert(name.clone(), passed);
    }
    Ok(Inode {
        kind,
        mode: meta.mode,
        uid: mapped(meta.owner.uid),
        gid: mapped(meta.owner.gid),
        mtime: meta.mtime,
        earlier: None,
        xattrs,
    })
}
