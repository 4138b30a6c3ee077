//! Reads what a model's stages leave for scoring: tensors, labels and summaries.
//!
//! Tensors are mapped rather than read, since a detector's outputs over a whole dataset can exceed the memory.

use boardrig_core::{Context, Error, Result};
use boardrig_results::metrics::accuracy::{Tensor, Values};
use boardrig_store::Files;
use std::fs::File;
use std::io::{self, BufReader, Seek};
use std::path::Path;

/// `output0.npy`, `output1.npy` and so on; or bare floats in `output0.f32`, which take the shapes of `like`.
pub fn tensors(files: &Files, like: &[Tensor]) -> Result<Vec<Tensor>> {
    let mut tensors = Vec::new();
    loop {
        let index = tensors.len();
        let name = format!("output{index}.npy");
        tensors.push(match (file(files, &format!("output{index}.f32")), file(files, &name)) {
            (Some(path), _) => bare_tensor(path, index, like.get(index))?,
            (None, Some(path)) => {
                numpy_tensor(path).context(|| format!("cannot read {name} as a NumPy array of f32"))?
            }
            (None, None) => return Ok(tensors),
        });
    }
}

/// The class of each sample, if the dataset has labels.
pub fn labels(files: &Files) -> Result<Option<Vec<i64>>> {
    let labels = file(files, "labels.npy").map(|path| numpy(&mut BufReader::new(File::open(path)?))?.into_vec());
    labels.transpose().context(|| "cannot read labels.npy as a NumPy array of i64")
}

/// The JSON file of this name, if the stage left one.
pub fn json<T: serde::de::DeserializeOwned>(files: &Files, name: &str) -> Result<Option<T>> {
    let value = file(files, name).map(|path| io::Result::Ok(serde_json::from_slice(&std::fs::read(path)?)?));
    value.transpose().context(|| format!("cannot read {name}"))
}

fn file<'a>(files: &'a Files, name: &str) -> Option<&'a Path> {
    files.0.get(name).filter(|item| item.entry.sha256().is_some()).map(|item| item.from.as_ref())
}

/// Reads a NumPy file's header, and leaves the reader at the first value.
fn numpy(reader: &mut BufReader<File>) -> io::Result<npyz::NpyFile<&mut BufReader<File>>> {
    let size = reader.get_ref().metadata()?.len();
    let file = npyz::NpyFile::new(reader)?;
    if file.order() != npyz::Order::C || file.len() > size {
        return Err(io::Error::other("it is cut short, or not in C order"));
    }
    Ok(file)
}

fn numpy_tensor(path: &Path) -> io::Result<Tensor> {
    let mut reader = BufReader::new(File::open(path)?);
    let header = numpy(&mut reader)?;
    if header.dtype().descr() != "'<f4'" {
        return Err(io::Error::other(format!("its type is {}", header.dtype().descr())));
    }
    let shape = header.shape().to_vec();
    let count = header.len();
    let start = reader.stream_position()?;
    Ok(Tensor { shape, values: mapped(reader.get_ref(), start, count)? })
}

fn bare_tensor(path: &Path, index: usize, like: Option<&Tensor>) -> Result<Tensor> {
    let reading = || format!("cannot read output{index}.f32");
    let file = File::open(path).context(reading)?;
    let size = file.metadata().context(reading)?.len();
    if let Some(like) = like.filter(|like| size != 4 * like.values.len() as u64) {
        return Err(Error::failed(format!(
            "output {index} has {} values, and the float model's {}, in the shape {:?}",
            size as f64 / 4.0,
            like.values.len(),
            like.shape
        )));
    }
    let shape = like.map_or(vec![1], |like| like.shape.clone());
    Ok(Tensor { shape, values: mapped(&file, 0, size / 4).context(reading)? })
}

/// Maps `count` floats that begin at the byte `start`.
fn mapped(file: &File, start: u64, count: u64) -> io::Result<Values> {
    struct Floats(memmap2::Mmap);
    impl AsRef<[f32]> for Floats {
        fn as_ref(&self) -> &[f32] {
            bytemuck::cast_slice(&self.0)
        }
    }
    if !start.is_multiple_of(4) || start + 4 * count > file.metadata()?.len() {
        return Err(io::Error::other("it is cut short, or its header has an odd length"));
    }
    // SAFETY: the file is in the store or in this run's own folder, where nothing writes to it.
    let map = unsafe { memmap2::MmapOptions::new().offset(start).len(4 * count as usize).map(file)? };
    Ok(Values::new(Floats(map)))
}
