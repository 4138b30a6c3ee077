//! Builds one image, from the recipe to its outputs.
//!
//! `assemble` has the steps in order: lay out the card, fill each partition's tree, take out what must differ from
//! board to board, install kernel modules, add the manifest, write the partitions, loaders and table, and then the
//! files that go beside the image.

use super::inputs::Inputs;
use super::layout::{Draft, Part};
use super::manifest::{MANIFEST_PATH, Manifest};
use super::populate::populate;
use super::tree::Node;
use super::{Wanted, acl, identity, kernel, outputs, read_only};
use boardrig_core::{Class, Digest, Result, TaskContext, fs};
use boardrig_recipe::{Image, Words};
use boardrig_store::{self as store, Files};
use std::collections::BTreeMap;
use std::path::Path;

/// What `build` needs to make one image.
pub struct Request<'a> {
    pub name: &'a str,
    pub recipe: &'a Image,
    /// The content of each of `Image::inputs`.
    pub inputs: &'a store::Inputs,
    pub words: &'a BTreeMap<String, Words>,
    /// What each input that is a `debian` source asks for.
    pub wanted: &'a BTreeMap<String, Wanted>,
    /// The value of each of the recipe's `secrets`.
    pub secrets: &'a BTreeMap<String, String>,
    /// Shell statements that go before each script that runs in a root, such as dpkg's.
    pub prelude: &'a str,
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

    let roots = populate(parts, &mut inputs)?;
    identity::reset(parts, &roots, recipe, ctx)?;
    identity::check(parts, recipe)?;
    drop_journal_acls(parts);
    let roots = changeable(roots, parts, recipe);
    let mut modules = Vec::new();
    for root in &roots {
        let booted = kernel::booted(parts, *root)?;
        parts[*root].rewrite = true;
        modules = kernel::install(&recipe.modules, &booted, parts[*root].tree(), &inputs)?;
    }
    let manifest = Manifest::new(request, draft.table.kind(), parts, modules)?;
    for root in roots {
        parts[root].tree().put(MANIFEST_PATH, Node::file(manifest.to_json(), 0o644))?;
    }

    read_only::seal(&mut draft.parts, &inputs)?;
    let card = draft.write(&inputs)?;
    let files = outputs::write(request, &card, manifest, ctx)?;
    inputs.finish()?;
    Ok(files)
}

/// squashfs has no ACLs. systemd's package puts some on this folder, and systemd sets them again wherever it can write.
fn drop_journal_acls(parts: &mut [Part]) {
    for volume in parts.iter_mut().filter_map(|part| part.volume.as_mut()).filter(|volume| volume.kind() == "squashfs")
    {
        if let Some(journal) = volume.tree.find("/var/log/journal") {
            volume.tree.nodes[journal].meta.xattrs.retain(|name, _| !acl::is_acl(name));
        }
    }
}

/// Leaves out a root filesystem that the recipe has copied in as it is, and asks nothing more of.
fn changeable(mut roots: Vec<usize>, parts: &[Part], recipe: &Image) -> Vec<usize> {
    roots.retain(|root| {
        let part = &parts[*root];
        let is_copied = part.recipe.is_some_and(|partition| partition.from.is_some() && !partition.root);
        part.rewrite || !is_copied || recipe.needs_root()
    });
    roots
}
