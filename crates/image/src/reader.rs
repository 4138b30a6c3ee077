//! Reads files out of a finished image, ours or a vendor's, without mounting it.
//!
//! Opening an image reads its table and the names in each filesystem. File contents are read only on request.

use super::content::Slice;
use super::image_file::ImageFile;
use super::layout::Part;
use super::partition_table::Table;
use boardrig_core::{Cancel, Error, Result, text};
use std::path::Path;
use std::sync::Arc;

/// An open image.
pub struct Reader {
    pub(super) whole: Slice,
    pub(super) table: Table,
    pub(super) partitions: Vec<Part<'static>>,
}

impl Reader {
    /// A compressed image is unpacked into a temporary file first.
    pub fn open(path: &Path, cancel: &Cancel) -> Result<Reader> {
        let image = ImageFile::open(path)?;
        let whole = match image.plain_size {
            Some(len) => Slice { file: Arc::new(image.file), start: 0, len },
            None => image.unpack(&std::env::temp_dir(), cancel)?,
        };
        let table = Table::read(&whole).map_err(|error| error.during(format!("cannot read {}", path.display())))?;
        let partitions = table.slots().into_iter().map(|slot| Part::read(&whole, slot, cancel));
        Ok(Reader { partitions: partitions.collect::<Result<_>>()?, whole, table })
    }

    /// A file's bytes. `partition` is a number, a GPT name or a label in any case; without one, the first partition
    /// that has the file gives it.
    pub fn file(&self, partition: Option<&str>, path: &str) -> Result<Vec<u8>> {
        let mut searched = Vec::from_iter(&self.partitions);
        if let Some(name) = partition {
            searched.retain(|part| part.name.eq_ignore_ascii_case(name) || part.slot.number.to_string() == name);
            if searched.is_empty() {
                let help = text::suggest(name, self.partitions.iter().map(|part| &part.name));
                return Err(Error::failed(format!("the image has no partition `{name}`")).help(help));
            }
        }
        if let Some(content) = searched.iter().find_map(|part| part.volume.as_ref()?.tree.content(path)) {
            return content.bytes();
        }
        let unreadable = searched.iter().find_map(|part| part.unreadable.clone());
        let names = text::list(searched.iter().map(|part| &part.name));
        Err(unreadable.unwrap_or(Error::failed(format!("there is no {path} in {names}"))))
    }
}
