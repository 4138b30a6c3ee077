//! Writes a tree as an erofs: the superblock, then all data, then all inodes.
//!
//! Inodes grow in a file of their own while the data is written. Folders get their places there first, because they
//! refer to each other and the root's number must fit 16 bits. Files are compressed in segments on all CPUs, and written
//! in the order that they came in, so the number of threads changes nothing.

use super::pack::{self, Cluster, Index};
use super::superblock::{self, Superblock, Written};
use super::{DIRENT, SLOT, Settings, layout, xattr};
use crate::read_only::fields::Record;
use crate::read_only::inodes::device_number;
use crate::read_only::output::{self, BATCH, Inode, Output, pieces};
use crate::tree::{Kind, ROOT, Tree};
use crate::volume::Volume;
use boardrig_core::{Cancel, Error, Result, parallel};
use boardrig_recipe::Compression;
use mkext4::SpecialKind;
use rustix::fs::FileType;
use std::collections::BTreeSet;
use std::path::Path;

/// Fills an empty output. The inodes wait in a file in `scratch`.
pub fn write(volume: &Volume, settings: &Settings, to: &mut Output, scratch: &Path, cancel: &Cancel) -> Result<()> {
    if settings.compression != Compression::None && !settings.has_zero_padding {
        let error = Error::failed("the erofs lacks the feature 0padding, which boardrig needs to compress it again");
        return Err(error.help("state `compression: lz4` if the board has Linux 5.4 or later"));
    }
    let tree = &volume.tree;
    let inodes = output::inodes(tree)?;
    to.len = superblock::END.next_multiple_of(settings.block).max(2048);
    let mut writer = Writer {
        tree,
        settings,
        cancel,
        data: to,
        inodes: Output::new(scratch)?,
        gaps: BTreeSet::new(),
        numbers: vec![0; tree.nodes.len()],
        queue: Vec::new(),
        queued_bytes: 0,
        index: Index::default(),
    };
    // Programs take the inode number 0 for a deleted entry.
    writer.place(SLOT);
    let (folders, others): (Vec<_>, Vec<_>) = inodes.iter().partition(|inode| tree.is_folder(inode.id));
    for folder in &folders {
        let size = writer.names(folder).len() as u64;
        let header = writer.header(folder, size, layout::PLAIN, 0).map_err(|error| error.during(&folder.path))?;
        writer.numbers[folder.id] = writer.place(header.len() as u64 + writer.inline_len(header.len(), size)) / SLOT;
    }
    for inode in others {
        writer.add(inode).map_err(|error| error.during(&inode.path))?;
    }
    writer.flush()?;
    for folder in folders {
        let names = writer.names(folder);
        let record = writer.plain(folder, names.len() as u64, &names)?;
        writer.inodes.write_at(writer.numbers[folder.id] * SLOT, &record)?;
    }

    let root = writer.numbers[ROOT];
    let records = writer.inodes.slice()?;
    let first_inode_block = to.len / settings.block;
    to.append_slice(&records, cancel)?;
    let written =
        Written { root, inode_count: inodes.len() as u64, blocks: to.len / settings.block, first_inode_block };
    let (at, superblock) = Superblock::encode(volume, settings, &written);
    to.write_at(at, &superblock)
}

/// Part of a file that waits to be compressed.
struct Segment<'a> {
    inode: &'a Inode,
    bytes: Vec<u8>,
    file_size: u64,
    is_last: bool,
}

struct Writer<'a> {
    tree: &'a Tree,
    settings: &'a Settings,
    cancel: &'a Cancel,
    data: &'a mut Output,
    inodes: Output,
    /// The length and offset of what is free at the end of each block of inodes.
    gaps: BTreeSet<(u64, u64)>,
    /// By node.
    numbers: Vec<u64>,
    queue: Vec<Segment<'a>>,
    queued_bytes: usize,
    /// Of the file whose segments are being written.
    index: Index,
}

impl<'a> Writer<'a> {
    /// Finds the tightest place for an inode, where it crosses no block's end unless it is longer than a block.
    fn place(&mut self, len: u64) -> u64 {
        let len = len.next_multiple_of(SLOT);
        let gap = self.gaps.range((len, 0)..).next().copied();
        let (free, at) = gap.unwrap_or((len.next_multiple_of(self.settings.block), self.inodes.len));
        self.gaps.remove(&(free, at));
        self.inodes.len = self.inodes.len.max(at + free);
        self.gaps.insert((free - len, at + len));
        at
    }

    fn store(&mut self, inode: &Inode, record: &[u8]) -> Result<()> {
        let at = self.place(record.len() as u64);
        self.numbers[inode.id] = at / SLOT;
        self.inodes.write_at(at, record)
    }

    /// Takes any inode but a folder.
    fn add(&mut self, inode: &'a Inode) -> Result<()> {
        let record = match &self.tree.nodes[inode.id].kind {
            Kind::File(content) if content.size > 0 => {
                let mut left = content.size;
                return pieces(content, self.settings.segment(), self.cancel, |bytes| {
                    left = left.saturating_sub(bytes.len() as u64);
                    self.push(Segment { inode, bytes, file_size: content.size, is_last: left == 0 })
                });
            }
            Kind::Link(target) => self.plain(inode, target.len() as u64, target.as_bytes())?,
            Kind::Special(SpecialKind::Block { major, minor } | SpecialKind::Char { major, minor }) => {
                self.header(inode, 0, layout::PLAIN, device_number(*major, *minor)?)?
            }
            _ => self.header(inode, 0, layout::PLAIN, 0)?,
        };
        self.store(inode, &record)
    }

    fn push(&mut self, segment: Segment<'a>) -> Result<()> {
        self.queued_bytes += segment.bytes.len();
        self.queue.push(segment);
        if self.queued_bytes >= BATCH { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> Result<()> {
        let queue = std::mem::take(&mut self.queue);
        self.queued_bytes = 0;
        let packed = parallel::map_on(*parallel::CPUS, &queue, |segment| {
            self.cancel.check()?;
            segment.compress(self.settings)
        })?;
        for (segment, clusters) in queue.iter().zip(packed) {
            self.segment(segment, clusters).map_err(|error| error.during(&segment.inode.path))?;
        }
        Ok(())
    }

    fn segment(&mut self, segment: &Segment, clusters: Option<Vec<Cluster>>) -> Result<()> {
        let Some(clusters) = clusters else {
            if !segment.is_last {
                return self.data.append(&segment.bytes).map(drop);
            }
            let record = self.plain(segment.inode, segment.file_size, &segment.bytes)?;
            return self.store(segment.inode, &record);
        };
        for cluster in &clusters {
            let first = self.data.append(&cluster.bytes)? / self.settings.block;
            self.index.push(cluster, first, self.settings);
        }
        if !segment.is_last {
            return Ok(());
        }
        let index = std::mem::take(&mut self.index);
        let mut record = self.header(segment.inode, segment.file_size, layout::FULL_INDEX, index.blocks)?;
        self.store(segment.inode, record.align(8).put(&index.finish(self.settings)))
    }

    /// How many bytes at the end of plain data fit into one block together with the inode.
    fn inline_len(&self, header_len: usize, size: u64) -> u64 {
        let tail = size % self.settings.block;
        if header_len as u64 + tail <= self.settings.block { tail } else { 0 }
    }

    /// Writes the `rest` of plain data, whose other bytes were the last to be written, and returns its inode.
    fn plain(&mut self, inode: &Inode, size: u64, rest: &[u8]) -> Result<Vec<u8>> {
        let inline_len = self.inline_len(self.header(inode, size, layout::PLAIN, 0)?.len(), size);
        let (in_blocks, inline) = rest.split_at(rest.len() - inline_len as usize);
        let start = self.data.append(in_blocks)? - (size - rest.len() as u64);
        self.data.align(self.settings.block);
        let layout = if inline.is_empty() { layout::PLAIN } else { layout::INLINE };
        let mut record = self.header(inode, size, layout, start / self.settings.block)?;
        record.put(inline);
        Ok(record)
    }

    /// An inode in the smallest form that holds it, with its xattrs.
    fn header(&self, inode: &Inode, size: u64, layout: u64, data: u64) -> Result<Vec<u8>> {
        let node = &self.tree.nodes[inode.id];
        let meta = &node.meta;
        let xattrs = xattr::encode(&meta.xattrs)?;
        let [uid, gid] = [meta.owner.uid, meta.owner.gid].map(u64::from);
        let has_usual_time = meta.mtime as u64 == self.settings.made_at && meta.mtime_nanos == 0;
        let is_compact = has_usual_time && uid.max(gid).max(inode.links) <= 0xFFFF && size <= u32::MAX.into();
        let mut record = Vec::new();
        record.put_u16(layout << 1 | u64::from(!is_compact)).put_u16(xattr::count(&xattrs));
        record.put_u16(u64::from(file_type(&node.kind).0.as_raw_mode()) | u64::from(meta.mode));
        // Linux does not read the field for the inode's own number.
        if is_compact {
            record.put_u16(inode.links).put_u32(size).put_u32(0).put_u32(data).put_u32(0).put_u16(uid).put_u16(gid);
        } else {
            record.put_u16(0).put_u64(size).put_u32(data).put_u32(0).put_u32(uid).put_u32(gid);
            record.put_u64(meta.mtime as u64).put_u32(meta.mtime_nanos.into()).put_u32(inode.links);
        }
        record.align(SLOT).put(&xattrs);
        Ok(record)
    }

    /// A folder's data. Its length does not depend on the inodes' numbers.
    fn names(&self, folder: &Inode) -> Vec<u8> {
        let mut entries: Vec<_> =
            self.tree.children(folder.id).chain([(".", folder.id), ("..", folder.parent)]).collect();
        entries.sort_unstable();
        let mut ahead = &entries[..];
        let mut data = Vec::new();
        while !ahead.is_empty() {
            let mut used = 0;
            let fitting = ahead.iter().take_while(|(name, _)| {
                used += DIRENT + name.len();
                used as u64 <= self.settings.block
            });
            let (block, later) = ahead.split_at(fitting.count());
            data.align(self.settings.block);
            let mut name_offset = block.len() * DIRENT;
            for &(name, id) in block {
                data.put_u64(self.numbers[id])
                    .put_u16(name_offset as u64)
                    .put_u16(file_type(&self.tree.nodes[id].kind).1);
                name_offset += name.len();
            }
            data.extend(block.iter().flat_map(|(name, _)| name.bytes()));
            ahead = later;
        }
        data
    }
}

impl Segment<'_> {
    /// Nothing, if the whole file stays plain.
    fn compress(&self, settings: &Settings) -> Result<Option<Vec<Cluster>>> {
        if settings.compression == Compression::None {
            return Ok(None);
        }
        let clusters = pack::clusters(&self.bytes, settings)?;
        let is_whole_file = self.bytes.len() as u64 == self.file_size;
        let saves_nothing = clusters.iter().map(|cluster| cluster.bytes.len()).sum::<usize>() >= self.bytes.len();
        Ok(if is_whole_file && saves_nothing { None } else { Some(clusters) })
    }
}

/// A node's type for its mode, and the number for it in a folder.
fn file_type(kind: &Kind) -> (FileType, u64) {
    match kind {
        Kind::File(_) => (FileType::RegularFile, 1),
        Kind::Folder(_) => (FileType::Directory, 2),
        Kind::Special(SpecialKind::Char { .. }) => (FileType::CharacterDevice, 3),
        Kind::Special(SpecialKind::Block { .. }) => (FileType::BlockDevice, 4),
        Kind::Special(SpecialKind::Fifo) => (FileType::Fifo, 5),
        Kind::Special(SpecialKind::Socket) => (FileType::Socket, 6),
        Kind::Link(_) => (FileType::Symlink, 7),
    }
}
