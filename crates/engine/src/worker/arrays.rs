//! Reads what a model's stages leave for scoring: tensors, labels and summaries.
//!
//! Tensors are mapped rather than read, since a detector's outputs over a whole dataset can exceed the memory.

use boardrig_core::{Context, Error, Result};
use boardrig_results::metrics::accuracy::outputs::Outputs;
use boardrig_results::metrics::accuracy::{Pair, Values};
use boardrig_store::Files;
use std::fs::File;
use std::io::{self, BufReader, Seek};
use std::path::Path;

/// Each output's values, from the float model's files and the converted model's.
pub fn pairs<'a>(described: &'a Outputs, float: &Files, converted: &Files) -> Result<Vec<Pair<'a>>> {
    let float = outputs(float)?;
    let values = outputs(converted)?;
    if values.len() != float.len() {
        let message = format!("the model gave {} outputs, and the float model {}", values.len(), float.len());
        return Err(Error::failed(message));
    }
    let mut pairs = Vec::new();
    for (index, ((output, float), values)) in described.outputs.iter().zip(float).zip(values).enumerate() {
        let lengths = if output.lengths.is_some() { lengths(converted, index)? } else { None };
        pairs.push(Pair::new(index, output, float, values, lengths)?);
    }
    Ok(pairs)
}

/// `output0.npy`, `output1.npy` and so on, or bare floats in `output0.f32`.
fn outputs(files: &Files) -> Result<Vec<Values>> {
    let mut outputs = Vec::new();
    loop {
        let bare = format!("output{}.f32", outputs.len());
        let name = format!("output{}.npy", outputs.len());
        outputs.push(match (file(files, &bare), file(files, &name)) {
            (Some(path), _) => bare_values(path).context(|| format!("cannot read {bare}"))?,
            (None, Some(path)) => {
                numpy_values(path).context(|| format!("cannot read {name} as a NumPy array of f32"))?
            }
            (None, None) => return Ok(outputs),
        });
    }
}

/// How many values one output had in each run. `write_outputs` lists them, with a line for each run.
fn lengths(files: &Files, output: usize) -> Result<Option<Vec<usize>>> {
    let Some(path) = file(files, "lengths.txt") else { return Ok(None) };
    let listed = std::fs::read_to_string(path).context(|| "cannot read lengths.txt")?;
    let lengths = listed.lines().map(|line| line.split_whitespace().nth(output)?.parse().ok());
    let lengths: Option<Vec<usize>> = lengths.collect();
    lengths.map(Some).ok_or_else(|| Error::failed(format!("a line of lengths.txt has no size for output {output}")))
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

fn numpy_values(path: &Path) -> io::Result<Values> {
    let mut reader = BufReader::new(File::open(path)?);
    let header = numpy(&mut reader)?;
    if header.dtype().descr() != "'<f4'" {
        return Err(io::Error::other(format!("its type is {}", header.dtype().descr())));
    }
    let count = header.len();
    let start = reader.stream_position()?;
    mapped(reader.get_ref(), start, count)
}

fn bare_values(path: &Path) -> io::Result<Values> {
    let file = File::open(path)?;
    let size = file.metadata()?.len();
    if !size.is_multiple_of(4) {
        return Err(io::Error::other(format!("its {size} bytes are no whole number of floats")));
    }
    mapped(&file, 0, size / 4)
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
    if count == 0 {
        return Ok(Values::new([]));
    }
    // SAFETY: the file is in the store or in this run's own folder, where nothing writes to it.
    let map = unsafe { memmap2::MmapOptions::new().offset(start).len(4 * count as usize).map(file)? };
    Ok(Values::new(Floats(map)))
}
