//! GGUF files, as llama.cpp runs them. They hold language models, which take text, so only the precision is read.

use super::{Format, ModelFile};
use boardrig_core::{Error, Result};

const STRING: u32 = 8;
const ARRAY: u32 = 9;
/// The bytes of a value of each other type, by the type's number.
const SIZES: [usize; 13] = [1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8];
/// The values of `general.file_type`. Those that are no longer written have no name.
const FILE_TYPES: [&str; 39] = [
    "f32",
    "f16",
    "q4_0",
    "q4_1",
    "",
    "",
    "",
    "q8_0",
    "q5_0",
    "q5_1",
    "q2_k",
    "q3_k_s",
    "q3_k_m",
    "q3_k_l",
    "q4_k_s",
    "q4_k_m",
    "q5_k_s",
    "q5_k_m",
    "q6_k",
    "iq2_xxs",
    "iq2_xs",
    "q2_k_s",
    "iq3_xs",
    "iq3_xxs",
    "iq1_s",
    "iq4_nl",
    "iq3_s",
    "iq3_m",
    "iq2_s",
    "iq2_m",
    "iq4_xs",
    "iq1_m",
    "bf16",
    "",
    "",
    "",
    "tq1_0",
    "tq2_0",
    "mxfp4_moe",
];
/// The tensor types that are also the name of a file that has mostly them.
const TENSOR_TYPES: [(u32, &str); 8] =
    [(0, "f32"), (1, "f16"), (2, "q4_0"), (3, "q4_1"), (6, "q5_0"), (7, "q5_1"), (8, "q8_0"), (30, "bf16")];

#[derive(Default)]
struct Header {
    file_type: Option<u64>,
    parts: u64,
    /// The number of values and the type of the largest tensor of a layer.
    largest: (u64, u32),
}

/// What is left of the file.
struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn take(&mut self, count: u64) -> Option<&'a [u8]> {
        self.0.split_off(..usize::try_from(count).ok()?)
    }

    /// An unsigned number of so many bytes.
    fn number(&mut self, size: usize) -> Option<u64> {
        Some(self.take(size as u64)?.iter().rev().fold(0, |number, byte| number << 8 | u64::from(*byte)))
    }

    fn string(&mut self) -> Option<&'a [u8]> {
        let length = self.number(8)?;
        self.take(length)
    }

    /// Reads a value with its type. Text and lists give 0.
    fn value(&mut self) -> Option<u64> {
        let mut kind = self.number(4)? as u32;
        let mut count = 1;
        if kind == ARRAY {
            kind = self.number(4)? as u32;
            count = self.number(8)?;
        }
        if kind == STRING {
            for _ in 0..count {
                self.string()?;
            }
            return Some(0);
        }
        let size = SIZES.get(kind as usize).copied().filter(|size| *size > 0)?;
        if count == 1 { self.number(size) } else { self.take(count.checked_mul(size as u64)?).map(|_| 0) }
    }
}

pub(super) fn parse(bytes: &[u8]) -> Result<ModelFile> {
    let header = header(&mut Reader(bytes)).ok_or_else(|| Format::Gguf.damaged())?;
    if header.parts > 1 {
        let error = Error::failed(format!("the model's file is one of {} parts", header.parts));
        return Err(error.help("join them with `llama-gguf-split --merge`"));
    }
    let stated = header.file_type.and_then(|number| FILE_TYPES.get(number as usize)).filter(|name| !name.is_empty());
    let stored = TENSOR_TYPES.iter().find(|(number, _)| *number == header.largest.1).map(|(_, name)| name);
    // Some converters copy the key from the float file that they quantised.
    let stated = stated.filter(|name| super::is_quantised(name) || stored.is_some_and(|own| !super::is_quantised(own)));
    let precision =
        stated.or(stored).map_or_else(|| format!("ggml-type-{}", header.largest.1), |name| name.to_string());
    Ok(ModelFile { precision, ..ModelFile::default() })
}

fn header(reader: &mut Reader) -> Option<Header> {
    if reader.take(4)? != b"GGUF" || !(2..=3).contains(&reader.number(4)?) {
        return None;
    }
    let tensors = reader.number(8)?;
    let mut header = Header::default();
    for _ in 0..reader.number(8)? {
        let key = reader.string()?;
        let value = reader.value()?;
        match key {
            b"general.file_type" => header.file_type = Some(value),
            b"split.count" => header.parts = value,
            _ => {}
        }
    }
    let mut last_offset = 0;
    for _ in 0..tensors {
        let name = reader.string()?;
        let mut values = 1u64;
        for _ in 0..reader.number(4)? {
            values = values.checked_mul(reader.number(8)?)?;
        }
        let kind = reader.number(4)? as u32;
        if name.starts_with(b"blk.") {
            header.largest = header.largest.max((values, kind));
        }
        last_offset = reader.number(8)?.max(last_offset);
    }
    let has_weights = header.parts > 1 || (tensors > 0 && last_offset < reader.0.len() as u64);
    if has_weights { Some(header) } else { None }
}
