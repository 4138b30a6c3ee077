//! The card: its table, loaders and partitions, laid out from the recipe or taken from a base image.
//!
//! `Draft::open` gives each partition its number, identifiers and first content. `Draft::write` places them, since a
//! partition may fit whatever has been put into it meanwhile. `new` does both for an image without a base. With one,
//! `base` applies the recipe to its partitions, and `rearrange` moves them and copies all that lies between.

mod base;
mod loaders;
mod new;
mod part;
mod rearrange;
pub mod tail;

use super::disk::Disk;
use super::inputs::Inputs;
use super::partition_table::Table;
use base::Base;
use boardrig_core::{Digest, Error, Result};
use boardrig_recipe::{At, HexId, ImageLayout};
use loaders::Loaders;
pub use part::Part;

/// The image's file, and its partitions in their final places.
pub struct Card<'a> {
    pub disk: Disk,
    pub parts: Vec<Part<'a>>,
}

/// The image while its partitions are filled.
pub struct Draft<'a> {
    base: Option<Base>,
    loaders: Loaders<'a>,
    pub table: Table,
    /// The range of a slot is empty while it depends on content.
    pub parts: Vec<Part<'a>>,
}

impl<'a> Draft<'a> {
    /// The partitions of the recipe and of its base, before any file is added.
    pub fn open(inputs: &Inputs<'a>) -> Result<Draft<'a>> {
        let loaders = Loaders::open(inputs)?;
        match &inputs.request.recipe.base {
            Some(written) => base::open(written, loaders, inputs),
            None => new::open(loaders, inputs),
        }
    }

    /// Places the partitions, and writes them, the loaders and the table.
    pub fn write(mut self, inputs: &Inputs) -> Result<Card<'a>> {
        let ctx = inputs.ctx;
        let mut disk = match self.base.take() {
            Some(base) => rearrange::prepare(&mut self, &base, inputs)?,
            None => new::prepare(&mut self, inputs)?,
        };
        for part in &self.parts {
            ctx.status(format!("writing partition {}", part.name));
            part.write(&mut disk, &ctx.cancel).map_err(|error| part.blame(error))?;
        }
        self.loaders.write(&mut disk, &ctx.cancel)?;
        self.table.write(&mut disk)?;
        Ok(Card { disk, parts: self.parts })
    }

    /// Hands the partitions, which have their final places, to the table.
    fn settle_table(&mut self, inputs: &Inputs) -> Result<()> {
        let slots = self.parts.iter().map(|part| part.slot.clone()).collect();
        self.table.settle(slots, inputs.request.recipe.alignment(None))
    }

    /// An empty image of this size, once it is certain that everything fits and nothing overlaps.
    fn create_disk(&self, size: u64, inputs: &Inputs) -> Result<Disk> {
        let request = inputs.request;
        let partitions = self.parts.iter().map(|part| (part.name.clone(), part.slot.range.clone())).collect();
        let layout = ImageLayout { size, table: self.table.ranges(size), partitions };
        first_error(request.recipe.overlaps(&layout, &self.loaders.lengths()))?;
        self.loaders.check(&self.table, size)?;
        self.parts.iter().try_for_each(Part::check_size)?;
        let path = request.out.join(format!("{}.img", request.name));
        Disk::create(&path, size)
    }
}

/// A build reports one error, where a check of the recipe lists them all.
fn first_error(errors: Vec<Error>) -> Result<()> {
    errors.into_iter().next().map_or(Ok(()), Err)
}

/// The stated identifier, or one that follows from the image's identity, in the form of a random UUID (version 4).
pub fn identifier(stated: &Option<At<HexId>>, identity: Digest, purpose: &str) -> [u8; 16] {
    let mut id = [0; 16];
    let digits = Digest::of(format!("{identity} {purpose}")).to_string();
    hex::decode_to_slice(&digits[..32], &mut id).expect("a digest is hexadecimal");
    id[6] = id[6] & 0x0F | 0x40;
    id[8] = id[8] & 0x3F | 0x80;
    if let Some(stated) = stated {
        id[..stated.0.len()].copy_from_slice(&stated.0);
    }
    id
}
