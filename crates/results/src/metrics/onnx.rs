//! Checks an ONNX model against its recipe and a backend, before any converter sees it.

use boardrig_core::{Error, Result, text};
use boardrig_recipe::{Accepts, At, ModelInput, Text};
use prost::Message;

pub struct Demands {
    pub backend: String,
    pub accepts: Accepts,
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
}

const FLOAT: i32 = 1;
const EXTERNAL: i32 = 1;

impl Demands {
    /// Why the backend cannot take this model, if it cannot. A model that contradicts its recipe is an error.
    pub fn refusal(&self, file: &[u8]) -> Result<Option<String>> {
        let damaged = || Error::failed("the model's file is not ONNX, or is cut short").help("export it again");
        let model = Model::decode(file).map_err(|_| damaged())?;
        let opset = model.opsets.iter().find(|opset| is_standard(&opset.domain));
        let (graph, opset) = model.graph.as_ref().zip(opset.map(|opset| opset.version)).ok_or_else(damaged)?;
        if graph.constants.iter().any(|constant| constant.data_location == EXTERNAL) {
            let error = Error::failed("the model keeps its weights in another file");
            return Err(error.help("save it as one file: `onnx.save(onnx.load(path), path)`"));
        }
        let sizes = self.check_input(graph)?;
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
            format!("only static shapes, and input {} is dynamic: {}", self.input.name, shown(&sizes))
        } else if let Some(node) = graph.nodes.iter().find(|node| standard_operators && !is_standard(&node.domain)) {
            format!("only standard operators, and node {} is {}.{}", node.name, node.domain, node.operator)
        } else {
            return Ok(None);
        };
        Ok(Some(format!("backend {} takes {why}", self.backend)))
    }

    /// The sizes of the one input.
    fn check_input(&self, graph: &Graph) -> Result<Vec<Dimension>> {
        let stated = &self.input;
        let wrong = |message: String| Error::failed(message).at(&stated.span);
        let is_given = |input: &&Value| graph.constants.iter().all(|constant| constant.name != input.name);
        let inputs: Vec<&Value> = graph.inputs.iter().filter(is_given).collect();
        let [input] = inputs[..] else {
            let error = wrong(format!("the model has {} inputs, and boardrig feeds one", inputs.len()));
            return Err(error.help("export it with the others as constants"));
        };
        if input.name != stated.name {
            let error = wrong(format!("the model's input is named `{}`, not `{}`", input.name, stated.name));
            return Err(error.help(format!("write `name: {}`", input.name)));
        }
        let tensor = input.kind.as_ref().and_then(|kind| kind.tensor.as_ref()).filter(|tensor| tensor.element == FLOAT);
        let tensor = tensor.ok_or_else(|| wrong("the model's input is not float32".to_owned()))?;
        let Some(shape) = &tensor.shape else { return Ok(vec![Dimension::default(); stated.shape.len()]) };
        let sizes = shape.dimensions.clone();
        let fits = |(axis, stated): (&Dimension, &u32)| axis.is_dynamic() || axis.size == i64::from(*stated);
        if sizes.len() != stated.shape.len() || !sizes.iter().zip(&stated.shape).all(fits) {
            return Err(wrong(format!("the model's input has the shape {}, not {:?}", shown(&sizes), stated.shape)));
        }
        Ok(sizes)
    }
}

fn is_standard(domain: &str) -> bool {
    matches!(domain, "" | "ai.onnx")
}

fn shown(sizes: &[Dimension]) -> String {
    let one = |axis: &Dimension| match axis.name.as_str() {
        _ if !axis.is_dynamic() => axis.size.to_string(),
        "" => "?".to_owned(),
        name => name.to_owned(),
    };
    format!("[{}]", Vec::from_iter(sizes.iter().map(one)).join(", "))
}
