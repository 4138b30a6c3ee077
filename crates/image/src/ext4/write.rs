//! `mkext4` lays the filesystem out and writes its metadata; the files then go straight to their blocks.

use super::small;
use crate::content::{Content, Run, Slice};
use crate::disk::{Disk, Placed};
use crate::tree::{Kind, Meta, ROOT, Tree, Visit};
use crate::volume::{Volume, overflow};
use boardrig_core::{Cancel, Context, Error, Result, SOURCE_DATE_EPOCH};
use mkext4::{FsBuilder, InodeCount, InodeHandle, Options, SparseSeg};
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

const BLOCK: u64 = 4096;
const GROUP: u64 = 32768;

struct Declared<'a> {
    handle: InodeHandle,
    content: &'a Content,
    stored: Vec<Range<u64>>,
}

pub fn write<'a>(volume: &'a Volume, disk: &mut Disk, range: &Range<u64>, cancel: &Cancel) -> Result<()> {
    let visits = volume.tree.walk();
    let blocks = usable_blocks((range.end - range.start) / BLOCK);
    let mut options = Options::new(blocks.max(small::LEAST) * BLOCK, volume.uuid, SOURCE_DATE_EPOCH as i64);
    options.label = Some(volume.label.clone());
    // One inode for 16 KiB, as mke2fs gives, unless the files need more.
    let inodes = (blocks / 4).max(visits.len() as u64 * 5 / 4 + 64);
    options.inodes = InodeCount::Exact(u32::try_from(inodes).unwrap_or(u32::MAX));
    options.journal_blocks = (blocks < small::WITH_JOURNAL).then_some(1);

    let formatting = || "cannot make the filesystem";
    let mut builder = FsBuilder::new(options).context(formatting)?;
    let files = declare(&volume.tree, visits, &mut builder, cancel)?;
    let too_full = || {
        let lengths = files.iter().flat_map(|file| &file.stored).map(|part| part.end - part.start);
        overflow(lengths.clone().sum(), lengths.map(|len| len.next_multiple_of(BLOCK)).sum(), range)
    };
    let layout = match builder.seal() {
        Err(mkext4::Error::Invalid(why)) if why.contains("too small") || why.contains("inodes needed") => {
            Err(too_full())
        }
        sealed => sealed.context(formatting),
    }?;
    let within = range.start..range.start + blocks * BLOCK;
    let place = |file: &Declared<'a>| Placed {
        content: file.content,
        runs: pair(&file.stored, layout.extents(file.handle), range.start),
    };
    let placed: Vec<Placed> = files.iter().map(place).collect();
    if placed.iter().flat_map(|file| &file.runs).any(|run| run.on_disk + run.len > within.end) {
        return Err(too_full());
    }
    match layout.writer(Metadata { disk, within }).map(drop) {
        Err(mkext4::Error::Io(cause)) if cause.kind() == io::ErrorKind::WriteZero => Err(too_full()),
        written => written.context(formatting),
    }?;
    map_tables(disk, range).context(formatting)?;
    if blocks < small::WITH_JOURNAL {
        small::trim(disk, range.start, blocks).context(formatting)?;
    }
    disk.place(&placed, BLOCK, cancel)
}

/// Leaves out a last group that is too short for the metadata it would have to hold.
fn usable_blocks(blocks: u64) -> u64 {
    let (groups, rest) = (blocks / GROUP, blocks % GROUP);
    let least = if groups % 16 == 0 { 2400 } else { 200 };
    if groups > 0 && rest < least { groups * GROUP } else { blocks }
}

fn declare<'a>(
    tree: &'a Tree,
    visits: Vec<Visit>,
    builder: &mut FsBuilder,
    cancel: &Cancel,
) -> Result<Vec<Declared<'a>>> {
    let mut handles: Vec<Option<InodeHandle>> = vec![None; tree.nodes.len()];
    handles[ROOT] = Some(mkext4::ROOT);
    let root = &tree.nodes[ROOT].meta;
    builder
        .set_meta(mkext4::ROOT, inode(root))
        .and(set_xattrs(builder, mkext4::ROOT, root))
        .context(|| "cannot store /")?;
    let mut files = Vec::new();
    for visit in visits {
        let (node, name, storing) = (&tree.nodes[visit.id], visit.name, || format!("cannot store {}", visit.path));
        // The filesystem brings its own.
        if visit.path == "/lost+found" {
            if tree.children(visit.id).next().is_some() {
                return Err(Error::failed("/lost+found is not empty").help("add `{remove: /lost+found}` to `files`"));
            }
            continue;
        }
        let parent = handles[visit.parent].expect("a folder comes before its content");
        if let Some(first) = handles[visit.id] {
            builder.hardlink(parent, name, first).context(storing)?;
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
                handle.inspect(|handle| files.push(Declared { handle: *handle, content, stored }))
            }
        }
        .context(storing)?;
        set_xattrs(builder, handle, &node.meta).context(storing)?;
        handles[visit.id] = Some(handle);
    }
    Ok(files)
}

fn inode(meta: &Meta) -> mkext4::Meta {
    mkext4::Meta::new(meta.mode, meta.uid, meta.gid, (meta.mtime, 0))
}

fn set_xattrs(builder: &mut FsBuilder, handle: InodeHandle, meta: &Meta) -> mkext4::Result<()> {
    meta.xattrs.iter().try_for_each(|(name, value)| builder.set_xattr(handle, name, value))
}

fn segments(stored: &[Range<u64>], size: u64) -> Vec<SparseSeg> {
    let (mut segments, mut end) = (Vec::new(), 0);
    for part in stored {
        segments.extend([SparseSeg::Hole(part.start - end), SparseSeg::Data(part.end - part.start)]);
        end = part.end;
    }
    segments.push(SparseSeg::Hole(size - end));
    segments.retain(|segment| *segment != SparseSeg::Hole(0));
    segments
}

/// Matches a file's stored ranges with the extents that hold them one after another.
fn pair(stored: &[Range<u64>], extents: Vec<(u64, u64)>, start: u64) -> Vec<Run> {
    let (mut runs, mut extents, (mut offset, mut left)) = (Vec::new(), extents.into_iter(), (0, 0));
    for part in stored {
        let mut at = part.start;
        while at < part.end {
            if left == 0 {
                (offset, left) = extents.next().expect("every declared byte has a block");
            }
            let len = left.min(part.end - at);
            runs.push(Run { at, on_disk: start + offset, len });
            (at, offset, left) = (at + len, offset + len, left - len);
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
