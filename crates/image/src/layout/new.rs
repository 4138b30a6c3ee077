//! An image without a base. The recipe works out where its partitions lie; here they get their content and their table.

use super::loaders::Loaders;
use super::{Draft, Part, identifier};
use crate::disk::Disk;
use crate::inputs::Inputs;
use crate::partition_table::{Scheme, Table};
use boardrig_core::Result;
use boardrig_recipe::{Image, PartitionTable, PartitionType};

pub fn open<'a>(loaders: Loaders<'a>, inputs: &Inputs<'a>) -> Result<Draft<'a>> {
    let recipe = inputs.request.recipe;
    let mut table = Table::new(recipe.table(), identifier(&recipe.id, inputs.request.identity, "table"));
    let mut parts = Vec::new();
    for (partition, number) in recipe.partitions.iter().zip(recipe.partition_numbers()?) {
        parts.push(Part::new(partition, number, &mut table, inputs)?);
    }
    // The i.MX and Zynq layouts mark their FAT partition, and U-Boot looks at marked ones alone.
    let states_flags = recipe.partitions.iter().any(|partition| partition.bootable.is_some());
    if let Some(first) = parts.first_mut().filter(|first| first.usual_type() == PartitionType::FAT)
        && recipe.table() == PartitionTable::Mbr
        && !states_flags
    {
        first.slot.set_bootable(true);
    }
    let mut draft = Draft { base: None, loaders, table, parts };
    place(&mut draft, &vec![None; recipe.partitions.len()], recipe)?;
    Ok(draft)
}

/// Gives the partitions and the table their final places, in an image that is still empty.
pub fn prepare(draft: &mut Draft, inputs: &Inputs) -> Result<Disk> {
    let recipe = inputs.request.recipe;
    let mut contents = vec![None; draft.parts.len()];
    for (index, part) in draft.parts.iter().enumerate().filter(|(index, _)| recipe.fits_content(*index)) {
        contents[index] = Some(part.content_size(&inputs.ctx.cancel)?);
    }
    let size = place(draft, &contents, recipe)?;
    draft.settle_table(inputs)?;
    if let Scheme::Gpt(gpt) = &mut draft.table.scheme {
        let options = recipe.gpt.as_deref().cloned().unwrap_or_default();
        gpt.place_entries(&options, &draft.loaders.obstacles()?, &draft.table.slots)?;
    }
    let mut disk = draft.create_disk(size, inputs)?;
    // A used card's old loaders, U-Boot environment and GPT lie before the first partition.
    disk.map(0..draft.parts.iter().map(|part| part.slot.range.start).min().unwrap_or(size));
    Ok(disk)
}

/// Gives each slot its range as far as `contents` decide it, and returns the image's size.
fn place(draft: &mut Draft, contents: &[Option<u64>], recipe: &Image) -> Result<u64> {
    let layout = recipe.layout(contents, &draft.loaders.lengths()).map_err(|mut errors| errors.remove(0))?;
    for (part, (_, range)) in draft.parts.iter_mut().zip(layout.partitions) {
        part.slot.range = range;
    }
    Ok(layout.size)
}
