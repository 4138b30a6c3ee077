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
    let tensor = |index: usize| {
        let [bare, numpy] = ["f32", "npy"].map(|end| format!("output{index}.{end}"));
        match file(files, &bare) {
            Some(path) => Some(bare_tensor(path, index, like.get(index))),
            None => Some(numpy_tensor(file(files, &numpy)?).context(|| unreadable(&numpy, "f32"))),
        }
    };
    (0..).map_while(tensor).collect()
}

pub fn labels(files: &Files) -> Result<Option<Vec<i64>>> {
    let read = |path| numpy(&mut BufReader::new(File::open(path)?))?.into_vec();
    file(files, "labels.npy").map(read).transpose().context(|| unreadable("labels.npy", "i64"))
}

pub fn json<T: serde::de::DeserializeOwned>(files: &Files, name: &str) -> Result<Option<T>> {
    let read = |path| -> io::Result<T> { Ok(serde_json::from_slice(&std::fs::read(path)?)?) };
    file(files, name).map(read).transpose().context(|| format!("cannot read {name}"))
}

fn file<'a>(files: &'a Files, name: &str) -> Option<&'a Path> {
    files.0.get(name).filter(|item| item.entry.sha256().is_some()).map(|item| item.from.as_ref())
}

fn unreadable(name: &str, of: &str) -> String {
    format!("cannot read {name} as a NumPy array of {of}")
}

fn numpy(from: &mut BufReader<File>) -> io::Result<npyz::NpyFile<&mut BufReader<File>>> {
    let size = from.get_ref().metadata()?.len();
    let file = npyz::NpyFile::new(from)?;
    if file.order() != npyz::Order::C || file.len() > size {
        return Err(io::Error::other("it is cut short, or not in C order"));
    }
    Ok(file)
}

fn numpy_tensor(path: &Path) -> io::Result<Tensor> {
    let mut from = BufReader::new(File::open(path)?);
    let header = numpy(&mut from)?;
    let (shape, count, kind) = (header.shape().to_vec(), header.len(), header.dtype().descr());
    if kind != "'<f4'" {
        return Err(io::Error::other(format!("its type is {kind}")));
    }
    let start = from.stream_position()?;
    Ok(Tensor { shape, values: mapped(from.get_ref(), start, count)? })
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
