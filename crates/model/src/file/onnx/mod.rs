//! ONNX files. `proto` decodes them, and this works out what they leave unsaid: the precision, the weight files, and
//! the range of an input that holds token numbers.

mod proto;

use super::{Dimension, FP32, Format, ModelFile, Node, Tensor, float_precision, value_count};
use boardrig_core::{Error, Result};
use boardrig_recipe::inner_path;
use prost::Message;
use proto::element_name;
use std::collections::{BTreeMap, HashMap, HashSet};

/// Protocol buffers end there.
const MAX_SIZE: usize = 1 << 31;
/// Operators whose output has the values of their first input.
const KEEP_VALUES: [&str; 6] = ["Identity", "Cast", "Reshape", "Squeeze", "Unsqueeze", "Flatten"];
/// Operators that multiply by integer weights, with inputs that were quantised before.
const INTEGER_PRODUCTS: [&str; 6] =
    ["QLinearConv", "QLinearMatMul", "QGemm", "QAttention", "ConvInteger", "MatMulInteger"];

/// The nodes and constants of a model's graph, and of all its branches, loops and functions.
#[derive(Default)]
struct Parts<'a> {
    nodes: Vec<&'a proto::Node>,
    /// By the name under which nodes use them. Two branches may repeat a name.
    constants: Vec<(&'a str, &'a proto::Constant)>,
}

pub(super) fn parse(bytes: &[u8]) -> Result<ModelFile> {
    if bytes.len() >= MAX_SIZE {
        let error = Error::failed("an ONNX file ends at 2 GiB, and this one is larger");
        return Err(error.help("export it with its weights in a file beside it: `save_as_external_data=True`"));
    }
    let model = proto::Model::decode(bytes).map_err(|_| Format::Onnx.damaged())?;
    let Some(graph) = &model.graph else { return Err(Format::Onnx.damaged()) };
    if model.opsets.is_empty() || graph.outputs.is_empty() {
        return Err(Format::Onnx.damaged());
    }
    let mut parts = Parts::default();
    parts.add_graph(graph);
    for function in &model.functions {
        parts.add_nodes(&function.nodes);
    }
    let constants: HashMap<&str, &proto::Constant> = parts.constants.iter().copied().collect();
    let defaults: HashSet<&str> = graph.constants.iter().map(|constant| constant.name.as_str()).collect();
    let mut inputs = Vec::new();
    for input in graph.inputs.iter().filter(|input| !defaults.contains(input.name.as_str())) {
        inputs.push(Tensor { limit: table_rows(&input.name, &graph.nodes, &constants), ..tensor(input) });
    }
    let of_weights = parts.constants.iter().map(|(_, one)| (element_name(one.element), value_count(one.sizes.clone())));
    let precision = quantised_precision(&parts.nodes, &constants)
        .or_else(|| float_precision(of_weights).map(str::to_owned))
        .or_else(|| float_precision(inputs.iter().map(|input| (input.element, 1))).map(str::to_owned));
    Ok(ModelFile {
        precision: precision.unwrap_or_else(|| FP32.to_owned()),
        inputs,
        outputs: graph.outputs.iter().map(tensor).collect(),
        weights: weight_files(&parts)?,
        nodes: named_nodes(&parts.nodes),
        opset: model.opsets.iter().find(|opset| is_standard(&opset.domain)).map(|opset| opset.version),
        ir_version: Some(model.ir_version),
    })
}

impl<'a> Parts<'a> {
    fn add_graph(&mut self, graph: &'a proto::Graph) {
        self.constants.extend(graph.constants.iter().map(|constant| (constant.name.as_str(), constant)));
        self.add_nodes(&graph.nodes);
    }

    /// The decoder has limited how deep graphs nest.
    fn add_nodes(&mut self, nodes: &'a [proto::Node]) {
        for node in nodes {
            self.nodes.push(node);
            for attribute in &node.attributes {
                if let (Some(constant), Some(name)) = (&attribute.tensor, node.outputs.first()) {
                    self.constants.push((name, constant));
                }
                if let Some(graph) = &attribute.graph {
                    self.add_graph(graph);
                }
            }
        }
    }
}

fn is_standard(domain: &str) -> bool {
    matches!(domain, "" | "ai.onnx")
}

/// A nameless node is called after its first output, with an ending if another node has that name.
fn named_nodes(nodes: &[&proto::Node]) -> Vec<Node> {
    let taken: HashSet<&str> = nodes.iter().map(|node| node.name.as_str()).collect();
    let mut named = Vec::new();
    for proto::Node { name, operator, domain, inputs, outputs, .. } in nodes {
        let mut name = name.clone();
        if name.is_empty() {
            name = outputs.iter().find(|output| !output.is_empty()).cloned().unwrap_or_default();
            if taken.contains(name.as_str()) {
                name += ".unnamed";
            }
        }
        let domain = if is_standard(domain) { String::new() } else { domain.clone() };
        named.push(Node { name, operator: operator.clone(), domain, inputs: inputs.clone(), outputs: outputs.clone() });
    }
    named
}

fn tensor(value: &proto::Value) -> Tensor {
    let mut described = Tensor { name: value.name.clone(), element: "unknown", ..Tensor::default() };
    let Some(kind) = &value.kind else { return described };
    if let Some(tensor) = &kind.tensor {
        described.element = element_name(tensor.element);
        described.shape = tensor.shape.as_ref().map(|shape| shape.dimensions.iter().map(dimension).collect());
    } else if kind.sequence.is_some() {
        described.element = "sequence";
    } else if kind.map.is_some() {
        described.element = "map";
    } else if kind.optional.is_some() {
        described.element = "optional";
    }
    described
}

/// Some exporters write -1 for a dynamic size, or name every one `?`.
fn dimension(dimension: &proto::Dimension) -> Dimension {
    match dimension.size.map(u64::try_from) {
        Some(Ok(size)) => Dimension::Fixed(size),
        _ if matches!(dimension.name.as_str(), "?" | "-1" | "None") => Dimension::Dynamic(String::new()),
        _ => Dimension::Dynamic(dimension.name.clone()),
    }
}

/// The precision of a model whose weights are quantised. Quantising only an input or an output does not count.
fn quantised_precision(nodes: &[&proto::Node], constants: &HashMap<&str, &proto::Constant>) -> Option<String> {
    let mut weights: Vec<(&str, u64)> = Vec::new();
    for node in nodes {
        let constant = node.inputs.first().and_then(|name| constants.get(name.as_str()));
        match (node.operator.as_str(), constant) {
            ("MatMulNBits", _) => return Some(format!("int{}", integer(node, "bits").unwrap_or(4))),
            ("MatMulBnb4", _) => return Some("int4".to_owned()),
            ("DequantizeLinear", Some(stored)) => {
                weights.push((element_name(stored.element), value_count(stored.sizes.clone())));
            }
            // Training for quantisation leaves float weights, which the runtime rounds as it loads them.
            ("QuantizeLinear", Some(_)) => weights.push(("int8", 1)),
            (operator, _) if INTEGER_PRODUCTS.contains(&operator) => weights.push(("int8", 1)),
            ("DynamicQuantizeMatMul" | "DynamicQuantizeLSTM", _) => weights.push(("int8", 1)),
            _ => {}
        }
    }
    // Biases are int32 at every precision.
    let (element, _) =
        weights.into_iter().filter(|(element, _)| *element != "int32").max_by_key(|(_, count)| *count)?;
    let is_dynamic = nodes.iter().any(|node| node.operator.starts_with("DynamicQuantize"));
    let precision = match element {
        "int4" => "int4",
        "int16" | "uint16" => "int16",
        "float8" => "fp8",
        "float4" => "fp4",
        _ if is_dynamic => "int8-dynamic",
        _ => "int8",
    };
    Some(precision.to_owned())
}

fn integer(node: &proto::Node, attribute: &str) -> Option<i64> {
    node.attributes.iter().find(|one| one.name == attribute).map(|one| one.integer)
}

fn weight_files(parts: &Parts) -> Result<BTreeMap<String, u64>> {
    let mut files = BTreeMap::new();
    for (name, constant) in parts.constants.iter().filter(|(_, constant)| constant.data_location == 1) {
        let entries: HashMap<&str, &str> = constant.external.iter().map(|one| (&*one.key, &*one.value)).collect();
        let location = entries.get("location").copied().unwrap_or_default();
        let Some(path) = inner_path(location) else {
            let error =
                Error::failed(format!("the weights of `{name}` are in `{location}`, outside the model's folder"));
            return Err(error.help("save the model again, with its weights in a file beside it"));
        };
        let numbers = ["offset", "length"].into_iter().filter_map(|key| entries.get(key)?.parse().ok());
        let end: &mut u64 = files.entry(path).or_default();
        *end = numbers.fold(0, u64::saturating_add).max(*end);
    }
    Ok(files)
}

/// The rows of the smallest constant table that an input indexes. Nodes come after those that feed them.
fn table_rows(input: &str, nodes: &[proto::Node], constants: &HashMap<&str, &proto::Constant>) -> Option<u64> {
    let mut same_values = HashSet::from([input]);
    let mut rows = Vec::new();
    for node in nodes {
        let is_kept = KEEP_VALUES.contains(&node.operator.as_str());
        if is_kept && node.inputs.first().is_some_and(|first| same_values.contains(first.as_str())) {
            same_values.extend(node.outputs.iter().map(String::as_str));
        }
        if node.operator == "Gather"
            && integer(node, "axis").unwrap_or(0) == 0
            && let [table, indices] = &node.inputs[..]
            && same_values.contains(indices.as_str())
            && let Some(table) = constants.get(table.as_str())
        {
            rows.extend(table.sizes.first().map(|size| size.unsigned_abs()));
        }
    }
    rows.into_iter().min()
}
