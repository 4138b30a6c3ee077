//! Checks an ONNX model against its recipe and a backend, before any converter sees it.
//!
//! A converter that is given a model it cannot take fails late and obscurely, or ignores an option. `Demands` is made
//! when a conversion is planned, and is held against the few fields of the file's protobuf that are declared here.

use boardrig_core::{Error, Result, text};
use boardrig_recipe::{Accepts, At, ModelInput, Text};
use prost::Message;

/// What a conversion requires of its model.
#[derive(Clone)]
pub struct Demands {
    /// The backend's name, for messages.
    pub backend: String,
    /// The limits that the backend states.
    pub accepts: Accepts,
    /// The input that the model's recipe states.
    pub input: At<ModelInput>,
    /// The nodes that the options name. Compilers ignore a name that they do not find.
    pub nodes: Vec<Text>,
}

// The parts of onnx.proto that are checked.

#[derive(Message)]
struct Model {
    #[prost(int64, tag = "1")]
    ir_version: i64,
    #[prost(message, tag = "7")]
    graph: Option<Graph>,
    #[prost(message, repeated, tag = "8")]
    opsets: Vec<Opset>,
}

#[derive(Message)]
struct Opset {
    #[prost(string, tag = "1")]
    domain: String,
    #[prost(int64, tag = "2")]
    version: i64,
}

#[derive(Message)]
struct Graph {
    #[prost(message, repeated, tag = "1")]
    nodes: Vec<Node>,
    #[prost(message, repeated, tag = "5")]
    constants: Vec<Constant>,
    #[prost(message, repeated, tag = "11")]
    inputs: Vec<Value>,
}

#[derive(Message)]
struct Node {
    #[prost(string, tag = "3")]
    name: String,
    #[prost(string, tag = "4")]
    operator: String,
    #[prost(string, tag = "7")]
    domain: String,
}

#[derive(Message)]
struct Constant {
    #[prost(string, tag = "8")]
    name: String,
    #[prost(int32, tag = "14")]
    data_location: i32,
}

#[derive(Message)]
struct Value {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(message, tag = "2")]
    kind: Option<Type>,
}

#[derive(Message)]
struct Type {
    #[prost(message, tag = "1")]
    tensor: Option<TensorType>,
}

#[derive(Message)]
struct TensorType {
    #[prost(int32, tag = "1")]
    element: i32,
    #[prost(message, tag = "2")]
    shape: Option<Shape>,
}

#[derive(Message)]
struct Shape {
    #[prost(message, repeated, tag = "1")]
    dimensions: Vec<Dimension>,
}

#[derive(Clone, Message)]
struct Dimension {
    #[prost(int64, tag = "1")]
    size: i64,
    #[prost(string, tag = "2")]
    name: String,
}

impl Dimension {
    fn is_dynamic(&self) -> bool {
        self.size <= 0
    }

    fn label(&self) -> String {
        match self.name.as_str() {
            _ if !self.is_dynamic() => self.size.to_string(),
            "" => "?".to_owned(),
            name => name.to_owned(),
        }
    }
}

/// `TensorProto.DataType.FLOAT`.
const FLOAT: i32 = 1;
/// `TensorProto.DataLocation.EXTERNAL`.
const EXTERNAL: i32 = 1;

impl Demands {
    /// Why the backend cannot take this model, if it cannot. A model that contradicts its recipe is an error.
    pub fn refusal(&self, file: &[u8]) -> Result<Option<String>> {
        let model = Model::decode(file).unwrap_or_default();
        let opset = model.opsets.iter().find(|opset| is_standard(&opset.domain)).map(|opset| opset.version);
        let (Some(graph), Some(opset)) = (&model.graph, opset) else {
            return Err(Error::failed("the model's file is not ONNX, or is cut short").help("export it again"));
        };
        if graph.constants.iter().any(|constant| constant.data_location == EXTERNAL) {
            let error = Error::failed("the model keeps its weights in another file");
            return Err(error.help("save it as one file: `onnx.save(onnx.load(path), path)`"));
        }
        let sizes = input_shape(graph, &self.input).map_err(|error| error.at(&self.input.span))?;
        if let Some(name) = self.nodes.iter().find(|name| graph.nodes.iter().all(|node| node.name != name.value)) {
            let error = Error::failed(format!("the model has no node named `{}`", name.value)).at(&name.span);
            return Err(error.help(text::suggest(name, graph.nodes.iter().map(|node| &node.name))));
        }
        let Accepts { min_opset, max_opset, max_ir, static_shapes, standard_operators } = self.accepts;
        let why = if let Some(most) = max_opset.filter(|most| opset > *most) {
            format!("opsets up to {most}, and the model has opset {opset}")
        } else if let Some(least) = min_opset.filter(|least| opset < *least) {
            format!("opsets from {least}, and the model has opset {opset}")
        } else if let Some(most) = max_ir.filter(|most| model.ir_version > *most) {
            format!("IR versions up to {most}, and the model has IR version {}", model.ir_version)
        } else if static_shapes && sizes.iter().any(Dimension::is_dynamic) {
            format!("only static shapes, and input {} is dynamic: {}", self.input.name, shape_text(&sizes))
        } else if let Some(node) = graph.nodes.iter().find(|node| standard_operators && !is_standard(&node.domain)) {
            format!("only standard operators, and node {} is {}.{}", node.name, node.domain, node.operator)
        } else {
            return Ok(None);
        };
        Ok(Some(format!("backend {} takes {why}", self.backend)))
    }
}

/// The shape of the model's one input, which must be the input that the recipe states.
fn input_shape(graph: &Graph, stated: &ModelInput) -> Result<Vec<Dimension>> {
    let mut inputs: Vec<&Value> = graph.inputs.iter().collect();
    inputs.retain(|input| graph.constants.iter().all(|constant| constant.name != input.name));
    let [input] = inputs[..] else {
        let error = Error::failed(format!("the model has {} inputs, and boardrig feeds one", inputs.len()));
        return Err(error.help("export it with the others as constants"));
    };
    if input.name != stated.name {
        let error = Error::failed(format!("the model's input is named `{}`, not `{}`", input.name, stated.name));
        return Err(error.help(format!("write `name: {}`", input.name)));
    }
    let tensor = input.kind.as_ref().and_then(|kind| kind.tensor.as_ref()).filter(|tensor| tensor.element == FLOAT);
    let tensor = tensor.ok_or_else(|| Error::failed("the model's input is not float32"))?;
    let Some(Shape { dimensions }) = &tensor.shape else { return Ok(vec![Dimension::default(); stated.shape.len()]) };
    let fits = dimensions.iter().zip(&stated.shape).all(|(axis, size)| axis.is_dynamic() || axis.size == *size as i64);
    if dimensions.len() != stated.shape.len() || !fits {
        let shape = shape_text(dimensions);
        return Err(Error::failed(format!("the model's input has the shape {shape}, not {:?}", stated.shape)));
    }
    Ok(dimensions.clone())
}

fn is_standard(domain: &str) -> bool {
    matches!(domain, "" | "ai.onnx")
}

fn shape_text(sizes: &[Dimension]) -> String {
    format!("[{}]", Vec::from_iter(sizes.iter().map(Dimension::label)).join(", "))
}
