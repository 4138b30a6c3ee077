//! Reads tar archives, with owners, modes, links, devices, xattrs, ACLs and holes.
//!
//! Unpacking on the host would need root. Instead each `Member` keeps its metadata in memory and its content in the
//! spool, until it is put into a `Tree`.

use super::acl::{self, Names};
use super::content::{Content, check_holes};
use super::inputs::Inputs;
use super::tree::{Id, Kind, Meta, Node, OwnerIds, Tree, join};
use boardrig_core::untar::{EntryType, Owner, TarMember, each_tar_member};
use boardrig_core::{Context, Error, Result};
use mkext4::SpecialKind;
use std::collections::BTreeMap;
use std::io::Read;

const CANNOT_READ: &str = "cannot read it";

/// One entry of an archive.
pub struct Member {
    /// Relative, and empty for the archive's top.
    pub path: String,
    pub kind: MemberKind,
}

/// A file, folder, link or device, or a hard link to one.
pub enum MemberKind {
    Node(Node),
    /// Another name for this earlier member.
    HardLink(String),
}

impl Member {
    /// Puts the member below a folder of the tree.
    pub fn put(self, tree: &mut Tree, folder: &str) -> Result<Id> {
        let path = join(folder, &self.path);
        match self.kind {
            MemberKind::Node(node) => {
                let meta = node.meta.clone();
                let id = tree.put(&path, node)?;
                tree.nodes[id].meta = meta;
                Ok(id)
            }
            MemberKind::HardLink(target) => {
                let found = tree.entry(&join(folder, &target)).filter(|id| !tree.is_folder(*id));
                let id = found.ok_or(Error::failed(format!("{path} is a hard link to {target}, which is missing")))?;
                tree.hard_link(&path, id)
            }
        }
    }
}

/// An ACL given as text, which waits until all the names in the archive are known.
struct TextAcl {
    /// The member's index.
    member: usize,
    attribute: &'static str,
    text: String,
}

/// The members of an archive, which may be compressed.
pub fn members(from: impl Read, inputs: &mut Inputs) -> Result<Vec<Member>> {
    let mut members = Vec::new();
    let mut acls = Vec::new();
    let mut owners = Names::default();
    let mut is_tar = false;
    let read = each_tar_member(from, "cannot read the archive", |entry| {
        is_tar = true;
        inputs.ctx.cancel.check()?;
        note_name(&entry.user, &mut owners.users);
        note_name(&entry.group, &mut owners.groups);
        acls.extend(text_acls(entry, members.len()));
        let name = String::from_utf8_lossy(&entry.path).into_owned();
        members.push(member(entry, inputs).map_err(|error| error.during(format!("member {name}")))?);
        Ok(())
    });
    if !is_tar {
        let cause = read.err().map_or("it is empty".to_owned(), |error| error.message);
        let error = Error::failed(format!("it is not a tar archive, or it is damaged: {cause}"));
        return Err(error.help("give a tar archive, plain or compressed with gzip, xz, zstd or bzip2"));
    }
    read?;
    if !acls.is_empty() {
        set_acls(&mut members, acls, owners)?;
    }
    Ok(members)
}

fn member(entry: &mut TarMember, inputs: &mut Inputs) -> Result<Member> {
    let path = relative_path(&entry.path)?;
    let meta = Meta {
        owner: OwnerIds {
            uid: u32::try_from(entry.user.id).context(|| "cannot store its owner")?,
            gid: u32::try_from(entry.group.id).context(|| "cannot store its owner")?,
        },
        mtime: entry.mtime.as_secs().min(u32::MAX.into()) as i64,
        xattrs: xattrs(entry)?,
        ..Meta::new(entry.mode)
    };
    if entry.records().any(|(key, _)| key == "SCHILY.acl.ace") {
        inputs.ctx.warn(format!("{path} has an NFSv4 ACL, which is left out: Linux's filesystems cannot store it"));
    }
    let kind = match entry.kind {
        EntryType::Link => return Ok(Member { path, kind: MemberKind::HardLink(relative_path(&entry.link)?) }),
        EntryType::Directory => Kind::Folder(BTreeMap::new()),
        EntryType::Regular => Kind::File(content(entry, inputs)?),
        EntryType::Symlink => Kind::Link(utf8(&entry.link)?.to_owned()),
        EntryType::Char | EntryType::Block => {
            let (major, minor) = entry.device().context(|| CANNOT_READ)?;
            match entry.kind {
                EntryType::Char => Kind::Special(SpecialKind::Char { major, minor }),
                _ => Kind::Special(SpecialKind::Block { major, minor }),
            }
        }
        EntryType::Fifo => Kind::Special(SpecialKind::Fifo),
        other => return Err(Error::failed(format!("it has the unknown type `{}`", other.as_byte().escape_ascii()))),
    };
    Ok(Member { path, kind: MemberKind::Node(Node { kind, meta }) })
}

fn utf8(name: &[u8]) -> Result<&str> {
    std::str::from_utf8(name)
        .map_err(|_| Error::failed(format!("`{}` is not UTF-8", name.escape_ascii())).help("rename it"))
}

fn relative_path(path: &[u8]) -> Result<String> {
    let parts: Vec<&str> = utf8(path)?.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
    if parts.contains(&"..") {
        return Err(Error::failed("its path leaves the archive").help("make the archive without `..` in its paths"));
    }
    Ok(parts.join("/"))
}

/// Copies a regular file's bytes to the spool.
fn content(entry: &mut TarMember, inputs: &mut Inputs) -> Result<Content> {
    check_holes(entry.size, entry.stored)?;
    inputs.spool.add_file(entry, &inputs.ctx.cancel).context(|| CANNOT_READ)
}

fn xattrs(entry: &TarMember) -> Result<BTreeMap<String, Vec<u8>>> {
    let mut xattrs = BTreeMap::new();
    for (key, value) in entry.records() {
        // `tar --selinux` has a record of its own.
        let name = key.strip_prefix("SCHILY.xattr.").or(key.strip_prefix("RHT."));
        let Some(name) = name.map(|name| name.replace("%3D", "=").replace("%25", "%")) else { continue };
        if name.starts_with("system.posix_acl_") {
            xattrs.insert(name, acl::on_disk(value).ok_or_else(|| Error::failed("its ACL is damaged"))?);
        } else if ["user.", "trusted.", "security.", "system."].iter().any(|space| name.starts_with(space)) {
            // Other names, such as macOS's, cannot exist on Linux.
            xattrs.insert(name, value.to_vec());
        }
    }
    Ok(xattrs)
}

fn text_acls(entry: &TarMember, member: usize) -> impl Iterator<Item = TextAcl> {
    entry.records().filter_map(move |(key, value)| {
        let attribute = match key {
            "SCHILY.acl.access" => acl::ACCESS,
            "SCHILY.acl.default" => acl::DEFAULT,
            _ => return None,
        };
        Some(TextAcl { member, attribute, text: String::from_utf8_lossy(value).into_owned() })
    })
}

fn note_name(owner: &Owner, known: &mut BTreeMap<String, u32>) {
    if let (Ok(name), Ok(id)) = (std::str::from_utf8(&owner.name), owner.id.try_into())
        && !known.contains_key(name)
    {
        known.insert(name.to_owned(), id);
    }
}

/// A name means what it means as a member's owner, or else in the archive's own /etc/passwd and /etc/group.
fn set_acls(members: &mut [Member], acls: Vec<TextAcl>, owners: Names) -> Result<()> {
    let names = Names {
        users: acl::accounts(&text_of(members, "etc/passwd")?).chain(owners.users).collect(),
        groups: acl::accounts(&text_of(members, "etc/group")?).chain(owners.groups).collect(),
    };
    for TextAcl { member, attribute, text } in acls {
        // An ACL that is also there as an attribute has its ids.
        if let Member { path, kind: MemberKind::Node(node) } = &mut members[member]
            && !node.meta.xattrs.contains_key(attribute)
        {
            let set = acl::set_from_text(&mut node.meta, attribute, &text, &names);
            set.map_err(|error| error.during(format!("member {path}")))?;
        }
    }
    Ok(())
}

/// The text of the file at this path, or none.
fn text_of(members: &[Member], path: &str) -> Result<String> {
    match members.iter().rfind(|member| member.path == path).map(|member| &member.kind) {
        Some(MemberKind::Node(Node { kind: Kind::File(content), .. })) => {
            Ok(String::from_utf8_lossy(&content.bytes()?).into_owned())
        }
        _ => Ok(String::new()),
    }
}
