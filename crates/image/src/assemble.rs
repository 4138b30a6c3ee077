//! Builds one image, from the recipe to its outputs.
//!
//! `assemble` has the steps in order: lay out the card, fill each partition's tree, install kernel modules, add the
//! manifest, write the partitions, loaders and table, and then the files that go beside the image.

use super::inputs::Inputs;
use super::layout::{Draft, Part};
use super::manifest::{MANIFEST_PATH, Manifest};
use super::tree::Node;
use super::{accounts, entries, first_boot, kernel, outputs, read_only};
use boardrig_core::{Class, Digest, Error, Result, TaskContext, fs, text};
use boardrig_recipe::{Image, Words};
use boardrig_store::{self as store, Files};
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::Path;

/// What a root filesystem usually has.
const SYSTEM_PATHS: [&str; 5] = ["/etc", "/bin", "/sbin/init", "/usr", "/lib"];

/// What `build` needs to make one image.
pub struct Request<'a> {
    pub name: &'a str,
    pub recipe: &'a Image,
    /// The content of each of `Image::inputs`.
    pub inputs: &'a store::Inputs,
    pub words: &'a BTreeMap<String, Words>,
    /// Stands for the recipe and its inputs' content. Every identifier derives from it.
    pub identity: Digest,
    pub out: &'a Path,
    pub scratch: &'a Path,
    /// Knows which inputs are unchanged since they were hashed.
    pub store: &'a store::Store,
}

/// Writes `Image::outputs` into `out`, and returns them hashed.
pub fn build(request: Request, ctx: &TaskContext) -> Result<Files> {
    // A fault of the recipe that only its inputs reveal is a failed task, since others may have run by now.
    assemble(&request, ctx).map_err(|error| match error.class {
        Class::Usage => error.with_class(Class::Failed),
        _ => error,
    })
}

fn assemble(request: &Request, ctx: &TaskContext) -> Result<Files> {
    let recipe = request.recipe;
    fs::create_dir(request.out)?;
    fs::create_dir(request.scratch)?;
    let mut inputs = Inputs::new(request, ctx)?;
    let mut draft = Draft::open(&inputs)?;
    let parts = &mut draft.parts;

    let root = populate(parts, &mut inputs)?;
    let modules = root.map(|root| kernel::install(&recipe.modules, parts[root].tree(), &inputs)).transpose()?;
    check_no_baked_identity(parts, recipe, ctx)?;
    let manifest = Manifest::new(request, draft.table.kind(), parts, modules.unwrap_or_default())?;
    if let Some(root) = root {
        parts[root].tree().put(MANIFEST_PATH, Node::file(manifest.to_json(), 0o644))?;
    }

    read_only::seal(&mut draft.parts, &inputs)?;
    let card = draft.write(&inputs)?;
    let files = outputs::write(request, &card, manifest, ctx)?;
    inputs.finish()?;
    Ok(files)
}

/// Adds the files, users and hostname, and returns the index of the root filesystem.
fn populate(parts: &mut [Part], inputs: &mut Inputs) -> Result<Option<usize>> {
    let recipe = inputs.request.recipe;
    let mut owned = Vec::new();
    for (index, part) in parts.iter_mut().enumerate().filter(|(_, part)| part.rewrite) {
        let files = part.recipe.map_or(&[][..], |partition| &partition.files);
        let made = entries::apply(files, part.tree(), inputs).map_err(|error| part.blame(error))?;
        owned.extend(made.into_iter().map(|nodes| (index, nodes)));
    }
    let root = find_root(parts, recipe);
    let has_system = root.and_then(|root| parts[root].volume.as_ref()).is_some_and(|volume| volume.is_posix());
    if !has_system && recipe.needs_root() {
        return Err(Error::failed("`hostname`, `users`, `modules` and `first_boot` need a root filesystem on ext4"));
    }
    let Some(root) = root else { return Ok(None) };
    parts[root].rewrite = true;
    let tree = parts[root].tree();
    tree.start_layer();
    if let Some(name) = &recipe.hostname {
        accounts::set_hostname(tree, name)?;
    }
    if !recipe.users.is_empty() {
        accounts::add_users(tree, &recipe.users, inputs)?;
    }
    if recipe.first_boot {
        first_boot::reset(tree, &recipe.allow, inputs.ctx)?;
    }
    for (index, nodes) in owned {
        let owner = accounts::resolve(nodes.owner, parts[root].tree())?;
        for id in nodes.ids {
            parts[index].tree().nodes[id].meta.owner = owner;
        }
    }
    Ok(Some(root))
}

/// The partition that is most like a root filesystem: the marked one, then ext4, then one with "root" in its name, then
/// the one with the most system folders, then the first.
fn find_root(parts: &[Part], recipe: &Image) -> Option<usize> {
    let writable = parts.iter().enumerate().filter(|(_, part)| part.rewrite || recipe.base.is_some());
    let ranks = writable.filter_map(|(index, part)| {
        let volume = part.volume.as_ref()?;
        let is_marked = part.recipe.is_some_and(|partition| partition.root);
        let is_named_root = part.name.to_lowercase().contains("root");
        let system_paths = SYSTEM_PATHS.iter().filter_map(|path| volume.tree.entry(path));
        Some((is_marked, volume.is_posix(), is_named_root, system_paths.count(), Reverse(index)))
    });
    ranks.max().map(|(.., Reverse(index))| index)
}

/// Refuses a machine-id or host key in any filesystem, including those that are only copied.
fn check_no_baked_identity(parts: &[Part], recipe: &Image, ctx: &TaskContext) -> Result<()> {
    let mut found = Vec::new();
    for Part { name, volume, unreadable, .. } in parts {
        if let Some(volume) = volume {
            let baked_in = first_boot::find(&volume.tree, &recipe.allow)?;
            found.extend(baked_in.iter().map(|(_, path)| format!("{name}:{path}")));
        } else if let Some(why) = unreadable {
            ctx.warn(format!("partition `{name}` is copied without a check for a machine-id or host keys: {why}"));
        }
    }
    if found.is_empty() {
        return Ok(());
    }
    let message = format!("every board would get the same machine-id or SSH host key: {}", text::list(found));
    Err(Error::failed(message).help(
        "set `first_boot: true` to have each board make its own, `remove` the files, \
         or keep them with `allow: [machine-id, ssh-host-keys]`",
    ))
}
