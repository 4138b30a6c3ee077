//! The types and shapes of a dataset's NumPy arrays, which settle what a model's file leaves open.

use npyz::{DType, NpyHeader, TypeChar};
use std::fs::File;
use std::io::Read;
use std::path::Path;

/// One array of samples.
#[derive(Clone, Debug)]
pub struct Array {
    /// Its name in an `.npz` file; empty for an `.npy` file.
    pub name: String,
    /// NumPy's name for its type.
    pub element: String,
    /// How many samples it has.
    pub count: u64,
    /// The shape of one sample.
    pub sample: Vec<u64>,
}

/// The arrays in an `.npy` or `.npz` file. A damaged file has none: reading its samples will say what is wrong.
pub fn read(path: &Path) -> Vec<Array> {
    let Ok(file) = File::open(path) else { return Vec::new() };
    if let Some(array) = array("", &file) {
        return vec![array];
    }
    let Ok(mut archive) = zip::ZipArchive::new(file) else { return Vec::new() };
    let mut arrays = Vec::new();
    for index in 0..archive.len() {
        let Ok(entry) = archive.by_index(index) else { continue };
        let name = String::from_utf8_lossy(entry.name_raw()).into_owned();
        arrays.extend(array(name.strip_suffix(".npy").unwrap_or(&name), entry));
    }
    arrays
}

fn array(name: &str, reader: impl Read) -> Option<Array> {
    let header = NpyHeader::from_reader(reader).ok()?;
    let DType::Plain(kind) = header.dtype() else { return None };
    let bits = 8 * kind.num_bytes()?;
    let element = match kind.type_char() {
        TypeChar::Bool => "bool".to_owned(),
        TypeChar::Int => format!("int{bits}"),
        TypeChar::Uint => format!("uint{bits}"),
        TypeChar::Float => format!("float{bits}"),
        _ => return None,
    };
    let (&count, sample) = header.shape().split_first()?;
    Some(Array { name: name.to_owned(), element, count, sample: sample.to_vec() })
}
