//! Writes a tree as an ext4 filesystem.
//!
//! Every node is declared to `mkext4`, which lays the filesystem out and writes its metadata. File contents do not
//! pass through it: they go straight to the blocks that it chose, several at a time.

use super::{BLOCK, small};
use crate::content::{Content, Run, Slice};
use crate::disk::{Disk, Placed};
use crate::tree::{Kind, Meta, ROOT, Tree, Visit};
use crate::volume::{Volume, overflow};
use boardrig_core::{Cancel, Context, Error, Result, SOURCE_DATE_EPOCH};
use mkext4::{FsBuilder, InodeCount, InodeHandle, Options, SparseSeg};
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

/// The blocks in a block group.
const GROUP: u64 = 32768;
const CANNOT_FORMAT: &str = "cannot make the filesystem";

/// A regular file that `mkext4` knows of, with the ranges of it that need blocks.
struct Declared<'a> {
    handle: InodeHandle,
    content: &'a Content,
    stored: Vec<Range<u64>>,
}

/// A size that holds the files.
pub fn min_size(volume: &Volume, _: &super::Settings, _: &Cancel) -> Result<u64> {
    let sizes = volume.tree.walk(ROOT).into_iter().map(|visit| match &volume.tree.nodes[visit.id].kind {
        Kind::File(content) => content.size + 2 * BLOCK,
        _ => 2 * BLOCK,
    });
    Ok((sizes.sum::<u64>() * 5 / 4 + (8 << 20)).next_multiple_of(BLOCK))
}

/// Writes the volume into this range of the disk.
pub fn write(volume: &Volume, _: &super::Settings, disk: &mut Disk, range: &Range<u64>, cancel: &Cancel) -> Result<()> {
    let blocks = usable_blocks((range.end - range.start) / BLOCK);
    let mut options = Options::new(blocks.max(small::MIN_BLOCKS) * BLOCK, volume.uuid, SOURCE_DATE_EPOCH as i64);
    options.label = Some(volume.label.clone());
    // One inode for 16 KiB, as mke2fs gives, unless the files need more.
    let inodes = (blocks / 4).max(volume.tree.walk(ROOT).len() as u64 * 5 / 4 + 64);
    options.inodes = InodeCount::Exact(u32::try_from(inodes).unwrap_or(u32::MAX));
    options.journal_blocks = if blocks < small::MIN_BLOCKS_WITH_JOURNAL { Some(1) } else { None };

    let mut builder = FsBuilder::new(options).context(|| CANNOT_FORMAT)?;
    let files = declare(&volume.tree, &mut builder, cancel)?;
    let layout = builder.seal().map_err(|cause| explain(cause, &files, range))?;
    let within = range.start..range.start + blocks * BLOCK;
    let mut placed = Vec::new();
    for file in &files {
        let runs = runs_in_extents(&file.stored, layout.extents(file.handle), range.start);
        if runs.iter().any(|run| run.on_disk + run.len > within.end) {
            return Err(too_full(&files, range));
        }
        placed.push(Placed { content: file.content, runs });
    }
    layout.writer(Metadata { disk, within }).map_err(|cause| explain(cause, &files, range))?;
    map_tables(disk, range).context(|| CANNOT_FORMAT)?;
    if blocks < small::MIN_BLOCKS_WITH_JOURNAL {
        small::trim(disk, range.start, blocks).context(|| CANNOT_FORMAT)?;
    }
    disk.place(&placed, BLOCK, cancel)
}

/// Tells a full partition from `mkext4`'s other errors. The library has no error kind for it, only these words.
fn explain(cause: mkext4::Error, files: &[Declared], range: &Range<u64>) -> Error {
    let is_full = matches!(&cause, mkext4::Error::Io(cause) if cause.kind() == io::ErrorKind::WriteZero)
        || matches!(&cause, mkext4::Error::Invalid(why) if why.contains("too small") || why.contains("inodes needed"));
    if is_full { too_full(files, range) } else { Error::of(&cause).during(CANNOT_FORMAT) }
}

fn too_full(files: &[Declared], range: &Range<u64>) -> Error {
    let lengths = files.iter().flat_map(|file| &file.stored).map(|part| part.end - part.start);
    overflow(lengths.clone().sum(), lengths.map(|len| len.next_multiple_of(BLOCK)).sum(), range)
}

/// Leaves out a last group that is too short for the metadata it would have to hold.
fn usable_blocks(blocks: u64) -> u64 {
    let groups = blocks / GROUP;
    let min_rest = if groups.is_multiple_of(16) { 2400 } else { 200 };
    if groups > 0 && blocks % GROUP < min_rest { groups * GROUP } else { blocks }
}

/// Tells `mkext4` of every node, and returns the regular files.
fn declare<'a>(tree: &'a Tree, builder: &mut FsBuilder, cancel: &Cancel) -> Result<Vec<Declared<'a>>> {
    let mut handles: Vec<Option<InodeHandle>> = vec![None; tree.nodes.len()];
    handles[ROOT] = Some(mkext4::ROOT);
    let root = &tree.nodes[ROOT].meta;
    builder.set_meta(mkext4::ROOT, inode(root)).context(|| "cannot store /")?;
    set_xattrs(builder, mkext4::ROOT, root).context(|| "cannot store /")?;
    let mut files = Vec::new();
    for Visit { path, name, parent, id } in tree.walk(ROOT) {
        // The filesystem brings its own.
        if path == "/lost+found" {
            if tree.children(id).next().is_some() {
                return Err(Error::failed("/lost+found is not empty").help("add `{remove: /lost+found}` to `files`"));
            }
            continue;
        }
        let node = &tree.nodes[id];
        let parent = handles[parent].expect("a folder comes before its content");
        if let Some(first) = handles[id] {
            builder.hardlink(parent, name, first).context(|| format!("cannot store {path}"))?;
            continue;
        }
        let meta = inode(&node.meta);
        let handle = match &node.kind {
            Kind::Folder(_) => builder.mkdir(parent, name, meta),
            Kind::Link(target) => builder.symlink(parent, name, target, meta),
            Kind::Special(kind) => builder.mknod(parent, name, meta, *kind),
            Kind::File(content) => {
                let stored = content.stored(BLOCK, cancel)?;
                let handle = match segments(&stored, content.size)[..] {
                    [] | [SparseSeg::Data(_)] => builder.file(parent, name, meta, content.size),
                    ref sparse => builder.file_sparse(parent, name, meta, sparse),
                };
                files.extend(handle.as_ref().map(|&handle| Declared { handle, content, stored }));
                handle
            }
        }
        .context(|| format!("cannot store {path}"))?;
        set_xattrs(builder, handle, &node.meta).context(|| format!("cannot store {path}"))?;
        handles[id] = Some(handle);
    }
    Ok(files)
}

fn inode(meta: &Meta) -> mkext4::Meta {
    mkext4::Meta::new(meta.mode, meta.owner.uid, meta.owner.gid, (meta.mtime, 0))
}

fn set_xattrs(builder: &mut FsBuilder, handle: InodeHandle, meta: &Meta) -> mkext4::Result<()> {
    meta.xattrs.iter().try_for_each(|(name, value)| builder.set_xattr(handle, name, value))
}

fn segments(stored: &[Range<u64>], size: u64) -> Vec<SparseSeg> {
    let mut segments = Vec::new();
    let mut end = 0;
    for part in stored {
        segments.extend([SparseSeg::Hole(part.start - end), SparseSeg::Data(part.end - part.start)]);
        end = part.end;
    }
    segments.push(SparseSeg::Hole(size - end));
    segments.retain(|segment| *segment != SparseSeg::Hole(0));
    segments
}

/// Matches a file's stored ranges with the extents that hold them one after another.
fn runs_in_extents(stored: &[Range<u64>], extents: Vec<(u64, u64)>, start: u64) -> Vec<Run> {
    let mut runs = Vec::new();
    let mut extents = extents.into_iter().map(|(offset, len)| start + offset..start + offset + len);
    let mut free = 0..0;
    for mut part in stored.iter().cloned() {
        while !part.is_empty() {
            if free.is_empty() {
                free = extents.next().expect("every declared byte has a block");
            }
            let len = (free.end - free.start).min(part.end - part.start);
            runs.push(Run { at: part.start, on_disk: free.start, len });
            part.start += len;
            free.start += len;
        }
    }
    runs
}

/// Maps the journal, bitmaps and inode tables, which `mkext4` reports as zeros no different from free space.
fn map_tables(disk: &mut Disk, range: &Range<u64>) -> mkext4::Result<()> {
    let written = mkext4::reader::Fs::open(Slice { start: range.start, ..disk.whole.clone() })?;
    let mut map = |block: u64, count: u64| disk.map(range.start + block * BLOCK..range.start + (block + count) * BLOCK);
    let superblock = written.superblock();
    let table = (u64::from(superblock.inodes_per_group) * u64::from(superblock.inode_size)).div_ceil(BLOCK);
    for group in 0..superblock.group_count() {
        let group = written.group_desc(group)?;
        map(group.block_bitmap, 1);
        map(group.inode_bitmap, 1);
        map(group.inode_table, table);
    }
    let journal = superblock.journal_inum;
    for extent in written.extents(journal, &written.inode(journal)?)? {
        map(extent.physical, extent.len.into());
    }
    Ok(())
}

impl mkext4::reader::ReadAt for Slice {
    fn read_exact_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        FileExt::read_exact_at(&*self.file, buffer, self.start + offset)
    }
}

/// Takes the metadata that `mkext4` writes, and refuses any that would leave the partition.
struct Metadata<'a> {
    disk: &'a mut Disk,
    within: Range<u64>,
}

impl mkext4::RegionSink for Metadata<'_> {
    fn data(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        if self.within.start + offset + bytes.len() as u64 > self.within.end {
            return Err(io::ErrorKind::WriteZero.into());
        }
        self.disk.write(self.within.start + offset, bytes)
    }

    fn zeros(&mut self, _offset: u64, _len: u64) -> io::Result<()> {
        Ok(())
    }
}
