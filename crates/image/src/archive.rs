//! Reads tar archives, with owners, modes, links, devices, xattrs and holes.
//!
//! Unpacking on the host would need root. Instead each `Member` keeps its metadata in memory and its content in the
//! spool, until it is put into a `Tree`.

use super::content::{Content, check_holes};
use super::inputs::Inputs;
use super::tree::{Id, Kind, Meta, Node, OwnerIds, Tree, join};
use boardrig_core::stream::each_tar_member;
use boardrig_core::{Context, Error, Result};
use mkext4::SpecialKind;
use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read};
use tar::EntryType;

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

/// The members of an archive, which may be compressed.
pub fn members(from: impl Read, inputs: &mut Inputs) -> Result<Vec<Member>> {
    let mut members = Vec::new();
    let mut is_tar = false;
    let read = each_tar_member(from, "cannot read the archive", |entry| {
        is_tar = true;
        inputs.ctx.cancel.check()?;
        let name = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
        members.push(member(entry, inputs).map_err(|error| error.during(format!("member {name}")))?);
        Ok(())
    });
    if !is_tar {
        let error = Error::failed("it is not a tar archive, or it is empty");
        return Err(error.help("give a tar archive, plain or compressed with gzip, xz, zstd or bzip2"));
    }
    read.map(|()| members)
}

fn member(entry: &mut tar::Entry<impl Read>, inputs: &mut Inputs) -> Result<Member> {
    let pax = pax_records(entry).context(|| CANNOT_READ)?;
    let written = pax.get("GNU.sparse.name").cloned().unwrap_or_else(|| entry.path_bytes().into_owned());
    let path = relative_path(&written)?;
    let target = entry.link_name_bytes().unwrap_or_default().into_owned();
    let header = entry.header().clone();
    let meta = Meta {
        mtime_nanos: 0,
        flags: 0,
        mode: (header.mode().context(|| CANNOT_READ)? & 0o7777) as u16,
        owner: OwnerIds {
            uid: u32::try_from(header.uid().context(|| CANNOT_READ)?).context(|| "cannot store its owner")?,
            gid: u32::try_from(header.gid().context(|| CANNOT_READ)?).context(|| "cannot store its owner")?,
        },
        mtime: header.mtime().context(|| CANNOT_READ)?.min(u32::MAX.into()) as i64,
        xattrs: xattrs(&pax)?,
    };
    let has_acl = pax.keys().any(|key| key.starts_with("SCHILY.acl."));
    if has_acl && !meta.xattrs.keys().any(|key| key.contains("posix_acl")) {
        inputs.ctx.warn(format!("the ACL of {path} is left out; archive it with `tar --xattrs --xattrs-include='*'`"));
    }
    let kind = match header.entry_type() {
        EntryType::Link => return Ok(Member { path, kind: MemberKind::HardLink(relative_path(&target)?) }),
        EntryType::Directory => Kind::Folder(BTreeMap::new()),
        EntryType::Regular if written.ends_with(b"/") => Kind::Folder(BTreeMap::new()),
        EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => Kind::File(content(entry, &pax, inputs)?),
        EntryType::Symlink => Kind::Link(utf8(&target)?.to_owned()),
        kind @ (EntryType::Char | EntryType::Block) => {
            let major = header.device_major().context(|| CANNOT_READ)?.unwrap_or(0);
            let minor = header.device_minor().context(|| CANNOT_READ)?.unwrap_or(0);
            match kind {
                EntryType::Char => Kind::Special(SpecialKind::Char { major, minor }),
                _ => Kind::Special(SpecialKind::Block { major, minor }),
            }
        }
        EntryType::Fifo => Kind::Special(SpecialKind::Fifo),
        other => return Err(Error::failed(format!("it has the unknown type `{}`", other.as_byte().escape_ascii()))),
    };
    Ok(Member { path, kind: MemberKind::Node(Node { kind, meta }) })
}

fn pax_records(entry: &mut tar::Entry<impl Read>) -> io::Result<BTreeMap<String, Vec<u8>>> {
    let mut pax = BTreeMap::new();
    for record in entry.pax_extensions()?.into_iter().flatten() {
        let record = record?;
        pax.insert(record.key().map_err(io::Error::other)?.to_owned(), record.value_bytes().to_vec());
    }
    Ok(pax)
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
fn content(entry: &mut tar::Entry<impl Read>, pax: &BTreeMap<String, Vec<u8>>, inputs: &mut Inputs) -> Result<Content> {
    let mut size = entry.size();
    let content = if let Some(real_size) = pax.get("GNU.sparse.realsize") {
        size = utf8(real_size)?.parse().context(|| CANNOT_READ)?;
        check_holes(size, entry.size())?;
        let expanded = Sparse::new(BufReader::new(entry), size).context(|| CANNOT_READ)?;
        inputs.spool.add_file(expanded, &inputs.ctx.cancel).context(|| CANNOT_READ)?
    } else if pax.keys().any(|key| key.starts_with("GNU.sparse.")) {
        return Err(Error::failed("it is sparse in an obsolete format").help("archive it with `--sparse-version=1.0`"));
    } else {
        if entry.header().entry_type() == EntryType::GNUSparse {
            check_holes(size, entry.header().entry_size().context(|| CANNOT_READ)?)?;
        }
        inputs.spool.add_file(entry, &inputs.ctx.cancel).context(|| CANNOT_READ)?
    };
    if content.size != size {
        return Err(Error::failed("the archive ends in the middle of it").help("make or download the archive again"));
    }
    Ok(content)
}

/// A sparse member of a POSIX archive: a count, then offsets and lengths, a line each; then the data.
struct Sparse<R> {
    data: R,
    /// The parts that are not holes, last first.
    parts: Vec<std::ops::Range<u64>>,
    at: u64,
    size: u64,
}

impl<R: BufRead> Sparse<R> {
    fn new(mut data: R, size: u64) -> io::Result<Self> {
        let mut used = 0;
        let mut number = || {
            let mut line = String::new();
            used += data.by_ref().take(32).read_line(&mut line)? as u64;
            line.trim().parse::<u64>().map_err(io::Error::other)
        };
        let count = number()?;
        let parts = (0..count).map(|_| number().and_then(|start| Ok(start..start.saturating_add(number()?))));
        let mut parts = parts.collect::<io::Result<Vec<_>>>()?;
        if parts.iter().any(|part| part.end > size) {
            return Err(io::Error::other("a part lies past the file's end"));
        }
        parts.reverse();
        io::copy(&mut data.by_ref().take(used.next_multiple_of(512) - used), &mut io::sink())?;
        Ok(Sparse { data, parts, at: 0, size })
    }
}

impl<R: Read> Read for Sparse<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.parts.pop_if(|part| part.end <= self.at).is_some() {}
        let count = match self.parts.last() {
            Some(part) if part.start <= self.at => self.data.by_ref().take(part.end - self.at).read(buffer),
            next => io::repeat(0).take(next.map_or(self.size, |part| part.start).saturating_sub(self.at)).read(buffer),
        }?;
        self.at += count as u64;
        Ok(count)
    }
}

fn xattrs(pax: &BTreeMap<String, Vec<u8>>) -> Result<BTreeMap<String, Vec<u8>>> {
    let mut xattrs = BTreeMap::new();
    for (key, value) in pax {
        // `tar --selinux` has a record of its own.
        let name = key.strip_prefix("SCHILY.xattr.").or(key.strip_prefix("RHT."));
        let Some(name) = name.map(|name| name.replace("%3D", "=").replace("%25", "%")) else { continue };
        if name.starts_with("system.posix_acl_") {
            xattrs.insert(name, acl_on_disk(value).ok_or_else(|| Error::failed("its ACL is damaged"))?);
        } else if ["user.", "trusted.", "security.", "system."].iter().any(|space| name.starts_with(space)) {
            // Other names, such as macOS's, cannot exist on Linux.
            xattrs.insert(name, value.clone());
        }
    }
    Ok(xattrs)
}

/// System calls pass an ACL as version 2, with an id in every entry. ext4 stores version 1, with ids only for named
/// users and groups.
fn acl_on_disk(value: &[u8]) -> Option<Vec<u8>> {
    let (entries, []) = value.strip_prefix(&[2, 0, 0, 0])?.as_chunks::<8>() else { return None };
    let entries = entries.iter().flat_map(|entry| &entry[..if matches!(entry[0], 0x02 | 0x08) { 8 } else { 4 }]);
    Some([1, 0, 0, 0].iter().chain(entries).copied().collect())
}
