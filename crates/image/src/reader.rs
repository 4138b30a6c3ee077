//! Reads files out of a finished image, ours or a vendor's.

use super::content::{Slice, Spool};
use super::stream::ImageFile;
use super::table::{Slot, Table};
use super::volume::Volume;
use boardrig_core::{Cancel, Context, Error, Result, text};
use std::path::Path;
use std::sync::Arc;

pub struct Reader {
    pub(super) whole: Slice,
    pub(super) table: Table,
    pub(super) partitions: Vec<Opened>,
}

pub(super) struct Opened {
    pub name: String,
    pub slot: Slot,
    /// An error, if it has a filesystem that cannot be read.
    pub volume: Result<Option<Volume>>,
}

impl Reader {
    /// A compressed image is unpacked into a temporary file first.
    pub fn open(path: &Path, cancel: &Cancel) -> Result<Reader> {
        let (image, reading) = (ImageFile::open(path)?, || format!("cannot read {}", path.display()));
        let whole = match image.plain_size()? {
            Some(len) => Slice { file: Arc::new(image.file), start: 0, len },
            None => image.read(|from| Spool::new(&std::env::temp_dir())?.into_image(from, cancel).context(reading))?,
        };
        let table = Table::read(&whole).map_err(|error| error.during(reading()))?;
        let open = |slot: Slot| {
            let volume = whole.part(&slot.range).and_then(|bytes| Volume::read(&bytes, cancel));
            Opened { name: slot.title(volume.as_ref().ok().and_then(Option::as_ref)), slot, volume }
        };
        let partitions = table.slots().into_iter().map(open).collect();
        cancel.check().map(|()| Reader { whole, table, partitions })
    }

    /// A file's bytes. `partition` is a number, a GPT name or a label in any case; without one, the first partition
    /// that has the file gives it.
    pub fn file(&self, partition: Option<&str>, path: &str) -> Result<Vec<u8>> {
        let is_named = |opened: &Opened, name: &str| {
            opened.name.eq_ignore_ascii_case(name) || opened.slot.number.to_string() == name
        };
        if let Some(name) = partition.filter(|name| !self.partitions.iter().any(|opened| is_named(opened, name))) {
            let help = text::suggest(name, self.partitions.iter().map(|opened| &opened.name));
            return Err(Error::failed(format!("the image has no partition `{name}`")).help(help));
        }
        let searched = || self.partitions.iter().filter(|opened| partition.is_none_or(|name| is_named(opened, name)));
        match searched().find_map(|opened| opened.volume.as_ref().ok()?.as_ref()?.tree.content(path)) {
            Some(content) => content.bytes(),
            None => Err(searched().find_map(|opened| opened.volume.as_ref().err().cloned()).unwrap_or_else(|| {
                Error::failed(format!("there is no {path} in {}", text::list(searched().map(|opened| &opened.name))))
            })),
        }
    }
}
