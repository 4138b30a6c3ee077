//! Applies a card's settings to the image's filesystems.
//!
//! The partitions concerned are read, their trees are changed, and each is written anew into a nameless temporary file,
//! which then stands for that range of the `Source`. The image and the cache are only read.

use super::identity::{self, CardIdentity};
use super::partitions::{find_roots, partitions_named};
use super::record::{Given, GivenFile, GivenKey};
use super::settings::{CardFile, CardSettings};
use super::{sshd, writable};
use crate::content::{Slice, whole_blocks};
use crate::disk::Disk;
use crate::flash::source::Patch;
use crate::flash::{Source, Target};
use crate::layout::{Part, tail};
use crate::manifest::{Identity, MANIFEST_PATH};
use crate::reader::Reader;
use crate::tree::{Node, OwnerIds, Tree, join};
use crate::{accounts, bmap};
use boardrig_core::{Context, Error, Result, TaskContext};
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;

/// Changes what `source` writes. Host keys are new ones, unless they are to be taken from a `checked` card.
pub fn personalise(
    source: &mut Source,
    settings: &CardSettings,
    checked: Option<&Target>,
    ctx: &TaskContext,
) -> Result<Given> {
    let mut given = Given { card: settings.id.clone(), hostname: settings.hostname.clone(), ..Given::default() };
    if settings.is_empty() {
        return Ok(given);
    }
    ctx.status("preparing");
    let mut image = Reader::open(&source.path, &ctx.cancel)?;
    if source.identity.is_none() {
        source.identity = image.file(None, MANIFEST_PATH).and_then(|manifest| Identity::parse(&manifest)).ok();
    }
    let roots = find_roots(&image, settings)?;
    if settings.changes_root() {
        change_roots(&mut image, &roots, settings, checked, &mut given, ctx)?;
    }
    for file in &settings.files {
        let owner = file_owner(file, &image, &roots)?;
        let indices = match &file.partition {
            Some(name) => partitions_named(name, &image.partitions)?,
            None => roots.clone(),
        };
        for index in indices {
            writable::check_partition(&image, index)?;
            let part = &mut image.partitions[index];
            given.files.push(put_file(file, owner, part).map_err(|error| part.blame(error))?);
            part.rewrite = true;
        }
    }
    writable::check_unprotected(&mut image, &ctx.cancel)?;
    for part in image.partitions.iter().filter(|part| part.rewrite) {
        let patch = rewrite(part, source, ctx).map_err(|error| part.blame(error))?;
        source.patches.push(patch);
    }
    Ok(given)
}

/// Gives every root slot the same hostname and keys, since they are one board.
fn change_roots(
    image: &mut Reader,
    roots: &[usize],
    settings: &CardSettings,
    checked: Option<&Target>,
    given: &mut Given,
    ctx: &TaskContext,
) -> Result<()> {
    let mut identity = CardIdentity::default();
    for &index in roots {
        let part = &mut image.partitions[index];
        part.rewrite = true;
        let mut changed = change_accounts(part.tree(), settings);
        if settings.host_keys && changed.is_ok() {
            changed = identity.install(part, checked, ctx);
        }
        changed.map_err(|error| part.blame(error))?;
    }
    if settings.host_keys {
        for part in image.partitions.iter().filter(|part| !part.rewrite) {
            let Some(volume) = &part.volume else { continue };
            for finding in identity::shared_identity(&volume.tree)? {
                ctx.warn(format!(
                    "{}:{} is outside the root, and stays the same on every card",
                    part.name, finding.path
                ));
            }
        }
        given.host_keys = identity.public_keys();
        given.keys_sha256 = Some(identity.sha256());
    }
    for (user, keys) in &settings.ssh_keys {
        given.ssh_keys.extend(keys.iter().map(|line| GivenKey { user: user.clone(), key: line.key.clone() }));
    }
    Ok(())
}

fn change_accounts(tree: &mut Tree, settings: &CardSettings) -> Result<()> {
    if let Some(hostname) = &settings.hostname {
        writable::check_not_hidden(tree, "/etc/hostname")?;
        accounts::set_hostname(tree, hostname)?;
        identity::tell_cloud_init(tree, "hostname", "preserve_hostname: true\n")?;
    }
    for (user, keys) in &settings.ssh_keys {
        let lines = Vec::from_iter(keys.iter().map(|key| key.line.clone()));
        sshd::authorize(tree, user, &lines)?;
    }
    Ok(())
}

/// The stated owner, whose names are those of the root filesystem.
fn file_owner(file: &CardFile, image: &Reader, roots: &[usize]) -> Result<Option<OwnerIds>> {
    let Some(owner) = &file.owner else { return Ok(None) };
    let empty = Tree::new(false);
    let root = roots.iter().find_map(|index| image.partitions[*index].volume.as_ref());
    accounts::owner_ids(owner, root.map_or(&empty, |volume| &volume.tree)).map(Some)
}

/// A file that is replaced keeps its owner and mode, but one that is private on this machine stays private.
fn put_file(file: &CardFile, owner: Option<OwnerIds>, part: &mut Part) -> Result<GivenFile> {
    let partition = part.slot.number;
    let has_modes = part.volume.as_ref().is_some_and(|volume| volume.is_posix());
    let tree = part.tree();
    let mut path = file.path.clone();
    if path.ends_with('/') || tree.leads_to_folder(&path) {
        let Some(name) = &file.local_name else {
            return Err(Error::usage(format!("{path} is a folder")).help("add the file's name to the path"));
        };
        path = join(&path, name);
    }
    if file.partition.is_none() {
        writable::check_not_hidden(tree, &path)?;
    }
    let is_private = file.local_mode & 0o004 == 0;
    let wants_access = owner.is_some() || file.mode.map_or(is_private, |mode| mode & 0o004 == 0);
    if !has_modes && wants_access {
        let error = Error::usage(format!("FAT has no owners or modes, so everyone on the board could read {path}"));
        return Err(error.help("choose another partition, or accept that with `,mode=0644` and no owner"));
    }
    let mut node = Node::file(&file.bytes, if file.local_mode & 0o100 == 0 { 0o644 } else { 0o755 });
    if let Some(old) = tree.find(&path) {
        if tree.content(&path).is_none() {
            return Err(Error::usage(format!("{path} is not a regular file")).help("choose another path"));
        }
        node.meta = tree.nodes[old].meta.clone();
    }
    if is_private {
        node.meta.mode &= 0o700;
    }
    node.meta.mode = file.mode.unwrap_or(node.meta.mode);
    node.meta.owner = owner.unwrap_or(node.meta.owner);
    let mode = has_modes.then(|| format!("{:04o}", node.meta.mode));
    let owner = has_modes.then(|| format!("{}:{}", node.meta.owner.uid, node.meta.owner.gid));
    tree.start_layer();
    tree.put(&path, node)?;
    Ok(GivenFile { partition, path, mode, owner })
}

/// Writes a partition's filesystem into a file that has no name, and that only this user could open.
fn rewrite(part: &Part, source: &Source, ctx: &TaskContext) -> Result<Patch> {
    let volume = part.volume.as_ref().expect("a changed partition has a filesystem");
    let range = part.slot.range.clone();
    let file = tempfile::tempfile().and_then(|file| {
        file.set_permissions(std::fs::Permissions::from_mode(0o600))?;
        file.set_len(range.end).map(|()| file)
    });
    let file = file.context(|| format!("cannot make a file in {}", std::env::temp_dir().display()));
    let file = file.map_err(|error| error.help("set TMPDIR to a folder with room for the partition"))?;
    let mut disk = Disk { whole: Slice { file: Arc::new(file), start: 0, len: range.end }, mapped: Vec::new() };
    volume.write(&mut disk, &range, &ctx.cancel)?;
    tail::keep(part, &mut disk, &ctx.cancel)?;
    let mut mapped = vec![range.clone()];
    if source.bmap.is_some() {
        mapped = whole_blocks(disk.mapped, bmap::BLOCK, range.end);
        for blocks in &mut mapped {
            blocks.start = blocks.start.max(range.start);
        }
    }
    Ok(Patch { range, bytes: disk.whole, mapped })
}
