//! TensorFlow Lite files, which are flatbuffers. The numbers below are the places of fields in its schema.fbs.
//!
//! Every offset comes from the file, so each read gives `None` where it leads outside.

use super::{Dimension, FP32, ModelFile, Quantization, Tensor, float_precision, value_count};

const MODEL_OPERATOR_CODES: usize = 1;
const MODEL_SUBGRAPHS: usize = 2;
const MODEL_BUFFERS: usize = 4;
const SUBGRAPH_TENSORS: usize = 0;
const SUBGRAPH_INPUTS: usize = 1;
const SUBGRAPH_OUTPUTS: usize = 2;
const SUBGRAPH_OPERATORS: usize = 3;
const TENSOR_SHAPE: usize = 0;
const TENSOR_TYPE: usize = 1;
const TENSOR_BUFFER: usize = 2;
const TENSOR_NAME: usize = 3;
const TENSOR_QUANTIZATION: usize = 4;
const TENSOR_SHAPE_SIGNATURE: usize = 7;
const QUANTIZATION_SCALE: usize = 2;
const QUANTIZATION_ZERO_POINT: usize = 3;
const BUFFER_DATA: usize = 0;
/// A model of over 2 GiB has its weights behind the flatbuffer.
const BUFFER_OFFSET: usize = 1;
const BUFFER_SIZE: usize = 2;
const OPERATOR_CODE_INDEX: usize = 0;
const OPERATOR_INPUTS: usize = 1;
const OPERATOR_CODE_BUILT_IN: usize = 0;
const GATHER: u8 = 36;
/// No tensor has more dimensions, and no name more bytes. Many tensors of a damaged file could share one long vector.
const MAX_RANK: usize = 32;
const MAX_NAME: usize = 16 << 10;

/// `TensorType`, by its number.
const ELEMENTS: [&str; 19] = [
    "float32", "float16", "int32", "uint8", "int64", "string", "bool", "int16", "complex", "int8", "float64",
    "complex", "uint64", "resource", "variant", "uint32", "uint16", "int4", "bfloat16",
];

#[derive(Clone, Copy)]
struct Table<'a> {
    file: &'a [u8],
    at: usize,
}

impl<'a> Table<'a> {
    fn bytes<const N: usize>(&self, at: usize) -> Option<[u8; N]> {
        self.file.get(at..)?.first_chunk().copied()
    }

    /// Where the offset that is stored at this place leads.
    fn follow(&self, at: usize) -> Option<usize> {
        Some(at + u32::from_le_bytes(self.bytes(at)?) as usize)
    }

    /// Where a field is, unless it has its default value.
    fn field(&self, number: usize) -> Option<usize> {
        let fields = usize::try_from(self.at as i64 - i64::from(i32::from_le_bytes(self.bytes(self.at)?))).ok()?;
        let slot = 4 + 2 * number;
        if slot >= usize::from(u16::from_le_bytes(self.bytes(fields)?)) {
            return None;
        }
        let offset = usize::from(u16::from_le_bytes(self.bytes(fields + slot)?));
        if offset == 0 { None } else { Some(self.at + offset) }
    }

    fn scalar<const N: usize>(&self, number: usize) -> Option<[u8; N]> {
        self.field(number).map_or(Some([0; N]), |at| self.bytes(at))
    }

    /// The items of a vector, which is empty if the field is absent.
    fn vector<const N: usize>(&self, number: usize) -> Option<&'a [[u8; N]]> {
        let Some(field) = self.field(number) else { return Some(&[]) };
        let start = self.follow(field)?;
        let count = u32::from_le_bytes(self.bytes(start)?) as usize;
        self.file.get(start + 4..)?.as_chunks().0.get(..count)
    }

    fn integers(&self, number: usize, most: usize) -> Option<Vec<i64>> {
        let items = self.vector(number).filter(|items| items.len() <= most)?;
        Some(items.iter().map(|item| i64::from(i32::from_le_bytes(*item))).collect())
    }

    fn table(&self, number: usize) -> Option<Table<'a>> {
        Some(Table { file: self.file, at: self.follow(self.field(number)?)? })
    }

    fn tables(&self, number: usize) -> Option<Vec<Table<'a>>> {
        let count = self.vector::<4>(number)?.len();
        let Some(field) = self.field(number) else { return Some(Vec::new()) };
        let first = self.follow(field)? + 4;
        (0..count).map(|item| Some(Table { file: self.file, at: self.follow(first + 4 * item)? })).collect()
    }
}

pub(super) fn parse(file: &[u8]) -> Option<ModelFile> {
    if file.get(4..8)? != b"TFL3" {
        return None;
    }
    let model = Table { file, at: Table { file, at: 0 }.follow(0)? };
    let subgraph = *model.tables(MODEL_SUBGRAPHS)?.first()?;
    let tensors = subgraph.tables(SUBGRAPH_TENSORS)?;
    let tables = indexed_tables(&model, &subgraph, &tensors)?;
    let mut inputs = Vec::new();
    for index in subgraph.integers(SUBGRAPH_INPUTS, tensors.len())? {
        let limit = tables.iter().filter(|(indices, _)| *indices == index).map(|(_, rows)| *rows).min();
        inputs.push(Tensor { limit, ..tensor(tensors.get(usize::try_from(index).ok()?)?)? });
    }
    let mut outputs = Vec::new();
    for index in subgraph.integers(SUBGRAPH_OUTPUTS, tensors.len())? {
        outputs.push(tensor(tensors.get(usize::try_from(index).ok()?)?)?);
    }
    let precision = precision(&tensors, &model.tables(MODEL_BUFFERS)?)?.to_owned();
    Some(ModelFile { precision, inputs, outputs, ..ModelFile::default() })
}

fn element(tensor: &Table) -> Option<&'static str> {
    let [number] = tensor.scalar(TENSOR_TYPE)?;
    Some(ELEMENTS.get(usize::from(number)).copied().unwrap_or("unknown"))
}

fn quantization(tensor: &Table) -> Option<Quantization> {
    let parameters = tensor.table(TENSOR_QUANTIZATION)?;
    let scale = f32::from_le_bytes(*parameters.vector(QUANTIZATION_SCALE)?.first()?);
    let zero_point = parameters.vector(QUANTIZATION_ZERO_POINT)?.first().map_or(0, |point| i64::from_le_bytes(*point));
    let is_integer = element(tensor)?.contains("int");
    if is_integer && scale.is_normal() { Some(Quantization { scale: f64::from(scale), zero_point }) } else { None }
}

fn tensor(tensor: &Table) -> Option<Tensor> {
    let mut sizes = tensor.integers(TENSOR_SHAPE_SIGNATURE, MAX_RANK)?;
    if sizes.is_empty() {
        sizes = tensor.integers(TENSOR_SHAPE, MAX_RANK)?;
    }
    let shape =
        sizes.into_iter().map(|size| size.try_into().map_or(Dimension::Dynamic(String::new()), Dimension::Fixed));
    let name = tensor.vector::<1>(TENSOR_NAME).filter(|name| name.len() <= MAX_NAME)?;
    Some(Tensor {
        name: String::from_utf8_lossy(name.as_flattened()).into_owned(),
        element: element(tensor)?,
        shape: Some(shape.collect()),
        quantization: quantization(tensor),
        limit: None,
    })
}

/// For each lookup in a table, the tensor that has the indices, and the table's rows.
fn indexed_tables(model: &Table, subgraph: &Table, tensors: &[Table]) -> Option<Vec<(i64, u64)>> {
    let codes = model.tables(MODEL_OPERATOR_CODES)?;
    let mut lookups = Vec::new();
    for operator in subgraph.tables(SUBGRAPH_OPERATORS)? {
        let code = codes.get(u32::from_le_bytes(operator.scalar(OPERATOR_CODE_INDEX)?) as usize)?;
        if code.scalar(OPERATOR_CODE_BUILT_IN)? == [GATHER]
            && let [table, indices] = operator.integers(OPERATOR_INPUTS, 2)?[..]
        {
            let sizes = tensors.get(usize::try_from(table).ok()?)?.integers(TENSOR_SHAPE, MAX_RANK)?;
            lookups.extend(sizes.first().filter(|rows| **rows > 1).map(|rows| (indices, rows.unsigned_abs())));
        }
    }
    Some(lookups)
}

fn precision(tensors: &[Table], buffers: &[Table]) -> Option<&'static str> {
    let mut float_weights = Vec::new();
    let mut integer_weights = Vec::new();
    let mut integer_activations = Vec::new();
    for tensor in tensors {
        let element = element(tensor)?;
        let is_constant = match buffers.get(u32::from_le_bytes(tensor.scalar(TENSOR_BUFFER)?) as usize) {
            Some(buffer) => has_data(buffer)?,
            None => false,
        };
        match (is_constant, quantization(tensor)) {
            (true, None) => float_weights.push((element, value_count(tensor.integers(TENSOR_SHAPE, MAX_RANK)?))),
            (true, Some(_)) => integer_weights.push(element),
            (false, Some(_)) => integer_activations.push(element),
            (false, None) => {}
        }
    }
    Some(if integer_weights.is_empty() && float_precision(float_weights.clone()).is_some() {
        float_precision(float_weights)?
    } else if integer_weights.contains(&"int4") {
        "int4"
    } else if integer_activations.contains(&"int16") {
        "int16"
    } else if !integer_activations.is_empty() {
        "int8"
    } else if !integer_weights.is_empty() {
        "int8-dynamic"
    } else {
        FP32
    })
}

/// `None` if the file ends before the data does.
fn has_data(buffer: &Table) -> Option<bool> {
    let offset = u64::from_le_bytes(buffer.scalar(BUFFER_OFFSET)?);
    let size = u64::from_le_bytes(buffer.scalar(BUFFER_SIZE)?);
    if offset.checked_add(size)? > buffer.file.len() as u64 {
        return None;
    }
    Some(offset > 1 || !buffer.vector::<1>(BUFFER_DATA)?.is_empty())
}
