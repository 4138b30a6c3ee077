//! Seals squashfs and erofs partitions: packs their trees into finished bytes, with a dm-verity tree if they ask for one.
//!
//! That comes before the card is laid out, because such a partition takes its size from those bytes, and because another
//! partition's files may need its root hash (`placeholders`). `protection` looks after what a base had.
//!
//! The filesystems are written here, with compressors that are compiled in, so that the bytes depend on boardrig's
//! version and on nothing else of the host. `cache`, `fields`, `inodes`, `lz4` and `output` serve both of them.

pub mod cache;
mod existing_tree;
pub mod fields;
pub mod inodes;
pub mod lz4;
pub mod output;
mod placeholders;
pub mod protection;
mod verity;

pub use verity::Verity;

use crate::inputs::Inputs;
use crate::layout::Part;
use crate::volume::Format;
use crate::{erofs, squashfs};
use boardrig_core::{Error, Result};
use output::Output;
use placeholders::Template;

/// Leaves each squashfs and erofs that changes as finished bytes in its `origin`, and fills in the placeholders.
pub fn seal(parts: &mut [Part], inputs: &Inputs) -> Result<()> {
    let cancel = &inputs.ctx.cancel;
    for part in parts.iter_mut() {
        apply_keys(part).map_err(|error| part.blame(error))?;
    }
    let old_hashes = protection::check(parts, cancel)?;

    let mut recipes = parts.iter().filter_map(|part| part.recipe);
    let has_placeholders =
        recipes.any(|recipe| recipe.has_verity() || recipe.files.iter().any(|entry| placeholders::is_in(entry)));
    let mut waiting = Vec::new();
    for (index, part) in parts.iter().enumerate() {
        let templates = if has_placeholders { placeholders::find(part, cancel) } else { Ok(Vec::new()) };
        waiting.push((index, templates.map_err(|error| part.blame(error))?));
    }
    while !waiting.is_empty() {
        let index = fill_next(&mut waiting, parts)?;
        let part = &mut parts[index];
        pack(part, inputs).map_err(|error| part.blame(error))?;
    }
    protection::check_forgotten(&old_hashes, parts, cancel)
}

/// Applies `compression`, and checks `verity` against the filesystem that the partition turned out to have.
fn apply_keys(part: &mut Part) -> Result<()> {
    let Some(recipe) = part.recipe else { return Ok(()) };
    let compression = recipe.compression.as_deref().copied();
    match part.volume.as_mut().map(|volume| &mut volume.format) {
        Some(Format::Squashfs(settings)) => compression.into_iter().for_each(|stated| settings.compress_with(stated)),
        Some(Format::Erofs(settings)) if recipe.has_verity() && settings.block() < verity::BLOCK => {
            let error = Error::failed("its blocks are smaller than those of dm-verity, so Linux could not mount it");
            return Err(error.help("make the erofs with blocks of 4096 bytes"));
        }
        Some(Format::Erofs(settings)) => compression.map_or(Ok(()), |stated| settings.compress_with(stated))?,
        _ if compression.is_some() || recipe.has_verity() => {
            let error = Error::failed("`compression` and `verity` need a squashfs or erofs").help("remove the key");
            return Err(part.unreadable.clone().unwrap_or(error));
        }
        _ => {}
    }
    let drops_tree = recipe.verity.as_deref() == Some(&false) && part.volume.is_some();
    part.rewrite |= compression.is_some() || drops_tree;
    Ok(())
}

/// Takes the first partition whose placeholders can all be filled, fills them, and returns its index.
fn fill_next(waiting: &mut Vec<(usize, Vec<Template>)>, parts: &mut [Part]) -> Result<usize> {
    for (place, (index, templates)) in waiting.iter().enumerate() {
        let texts: Result<Option<Vec<String>>> = templates.iter().map(|template| template.filled(parts)).collect();
        let part = &mut parts[*index];
        let Some(texts) = texts.map_err(|error| part.blame(error))? else { continue };
        for (template, text) in templates.iter().zip(texts) {
            part.tree().write(template.path(), text, 0o644)?;
        }
        return Ok(waiting.remove(place).0);
    }
    let is_protected = |index: usize| parts[index].recipe.is_some_and(|recipe| recipe.has_verity());
    let (index, templates) = waiting.iter().find(|(index, _)| is_protected(*index)).unwrap_or(&waiting[0]);
    let error = Error::failed(format!("{} needs a root hash that depends on this file itself", templates[0].path()));
    Err(parts[*index].blame(error.help("put the placeholder into another partition, such as the boot partition")))
}

/// Does nothing to other filesystems.
fn pack(part: &mut Part, inputs: &Inputs) -> Result<()> {
    let cancel = &inputs.ctx.cancel;
    let scratch = inputs.request.scratch;
    let has_verity = part.recipe.is_some_and(|recipe| recipe.has_verity());
    let Some(volume) = part.volume.as_ref().filter(|volume| volume.is_read_only()) else { return Ok(()) };
    if !part.rewrite && !has_verity {
        return Ok(());
    }
    inputs.ctx.status(format!("packing partition {}", part.name));
    let mut output = Output::new(scratch)?;
    match (&volume.format, &part.origin) {
        (_, Some(origin)) if !part.rewrite => {
            let len = protection::filesystem_len(origin).unwrap_or(origin.len);
            output.append_slice(&origin.part(&(0..len))?, cancel)?;
        }
        (Format::Squashfs(settings), _) => squashfs::write(&volume.tree, settings, &mut output, cancel)?,
        (Format::Erofs(settings), _) => erofs::write(volume, settings, &mut output, scratch, cancel)?,
        _ => unreachable!("it is read-only"),
    }
    output.align(verity::BLOCK);
    if has_verity {
        part.verity = Some(verity::append(&mut output, &part.name, &part.slot.partuuid, cancel)?);
    }
    part.origin = Some(output.slice()?);
    part.rewrite = false;
    Ok(())
}
