//! One build, from the recipe to its outputs.

use super::card::{Card, Part};
use super::disk::Placed;
use super::inputs::Inputs;
use super::manifest::{MANIFEST_PATH, Manifest};
use super::tree::{Node, Tree};
use super::{accounts, entries, finish, first_boot, kernel};
use boardrig_core::{Class, Digest, Error, Result, TaskContext, fs, text};
use boardrig_recipe::{Image, Words};
use boardrig_store::{self as store, Files};
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::Path;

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
}

/// Writes `Image::outputs` into `out`, and returns them hashed.
pub fn build(request: Request, ctx: &TaskContext) -> Result<Files> {
    // A fault of the recipe that only its inputs reveal is a failed task, since others may have run by now.
    let as_failure = |error: Error| if error.class == Class::Usage { error.with_class(Class::Failed) } else { error };
    assemble(&request, ctx).map_err(as_failure)
}

fn assemble(request: &Request, ctx: &TaskContext) -> Result<Files> {
    let (recipe, cancel) = (request.recipe, &ctx.cancel);
    fs::create_dir(request.out)?;
    fs::create_dir(request.scratch)?;
    let mut inputs = Inputs::new(request, ctx)?;
    let loaders = recipe.raw.iter().map(|raw| inputs.content(&raw.from)).collect::<Result<Vec<_>>>()?;
    let sizes: Vec<_> = loaders.iter().map(|loader| Some(loader.size)).collect();
    let path = request.out.join(format!("{}.img", request.name));
    let Card { mut disk, mut table, mut parts } = Card::prepare(&path, &sizes, &inputs)?;

    let root = populate(&mut parts, &mut inputs)?;
    let modules = root.map(|root| kernel::install(&recipe.modules, parts[root].tree(), &inputs)).transpose()?;
    refuse_identity(&parts, recipe)?;
    let manifest = Manifest::new(request, table.kind(), &parts, modules.unwrap_or_default())?;
    if let Some(root) = root {
        parts[root].tree().put(MANIFEST_PATH, Node::file(manifest.inside(), 0o644))?;
    }

    for part in &parts {
        ctx.status(format!("writing partition {}", part.name));
        let range = &part.slot.range;
        match (&part.volume, &part.origin) {
            (Some(volume), _) if part.rewrite => {
                volume.write(&mut disk, range, cancel).map_err(|error| part.blame(error))?
            }
            (_, origin) => {
                origin.iter().try_for_each(|origin| disk.copy(origin, range.start, cancel))?;
                // Nothing says which of its bytes matter.
                disk.map(range.clone());
            }
        }
    }
    let placed: Vec<_> =
        recipe.raw.iter().zip(&loaders).map(|(raw, loader)| Placed::at(raw.offset.0, loader)).collect();
    disk.place(&placed, 1, cancel)?;
    table.write(&mut disk)?;
    finish::outputs(request, &disk, manifest, &parts, ctx)
}

/// Adds the files, users and hostname, and returns the index of the root filesystem.
fn populate(parts: &mut [Part], inputs: &mut Inputs) -> Result<Option<usize>> {
    let recipe = inputs.request.recipe;
    let mut owned = Vec::new();
    for (index, part) in parts.iter_mut().enumerate() {
        if let Some(partition) = part.recipe.filter(|_| part.rewrite) {
            let made = entries::apply(&partition.files, part.tree(), inputs).map_err(|error| part.blame(error))?;
            owned.extend(made.into_iter().map(|(owner, ids)| (index, owner, ids)));
        }
    }
    let rank = |(index, part): (usize, &Part)| {
        let (is_ext4, signs) =
            part.volume.as_ref().filter(|_| part.rewrite || recipe.base.is_some())?.likeness_to_root();
        let marked = part.recipe.is_some_and(|partition| partition.root);
        Some((marked, is_ext4, part.name.to_lowercase().contains("root"), signs, Reverse(index)))
    };
    let root = parts.iter().enumerate().filter_map(rank).max().map(|(.., Reverse(index))| index);
    let has_system = root.and_then(|root| parts[root].volume.as_ref()).is_some_and(|volume| volume.is_ext4());
    if !has_system && recipe.needs_root() {
        return Err(Error::failed("`hostname`, `users`, `modules` and `first_boot` need a root filesystem on ext4"));
    }
    let Some(root) = root else { return Ok(None) };
    parts[root].rewrite = true;
    let tree = parts[root].tree();
    tree.start_layer();
    recipe.hostname.iter().try_for_each(|name| accounts::set_hostname(tree, name))?;
    if !recipe.users.is_empty() {
        accounts::add_users(tree, &recipe.users, inputs)?;
    }
    if recipe.first_boot {
        first_boot::reset(tree, &recipe.allow, inputs.ctx)?;
    }
    for (index, owner, ids) in owned {
        let (uid, gid) = accounts::resolve(owner, parts[root].tree())?;
        for id in ids {
            let meta = &mut parts[index].tree().nodes[id].meta;
            (meta.uid, meta.gid) = (uid, gid);
        }
    }
    Ok(Some(root))
}

/// Looks at every filesystem as it will be on the card, those that are merely copied included.
fn refuse_identity(parts: &[Part], recipe: &Image) -> Result<()> {
    let mut found = Vec::new();
    for part in parts {
        let baked = part.volume.as_ref().map(|volume| first_boot::find(&volume.tree)).transpose()?.unwrap_or_default();
        let refused = baked.into_iter().filter(|(kind, _)| !recipe.allow.contains(kind));
        found.extend(refused.map(|(_, path)| format!("{}:{path}", part.name)));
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

impl Part<'_> {
    fn tree(&mut self) -> &mut Tree {
        &mut self.volume.as_mut().expect("a partition that is written has a filesystem").tree
    }

    fn blame(&self, error: Error) -> Error {
        let error = error.during(format!("partition `{}`", self.name));
        match self.recipe {
            Some(partition) => error.at(&partition.name.span),
            None => error,
        }
    }
}
