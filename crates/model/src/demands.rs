//! Holds a model against what a backend accepts.
//!
//! A converter that is given a model it cannot take fails late and obscurely, or ignores an option, or gives back the
//! file that it got under the name of another precision.

use crate::description::Description;
use crate::file::is_quantised;
use crate::overrides;
use boardrig_core::{Error, Result, text};
use boardrig_recipe::{Accepts, Text};

/// What a conversion requires of its model.
#[derive(Clone)]
pub struct Demands {
    /// The backend's name, for messages.
    pub backend: String,
    /// The limits that the backend states.
    pub accepts: Accepts,
    /// Whether it runs this file in the precision that the file has.
    pub as_given: bool,
    /// The precision that is asked for.
    pub precision: String,
    /// The nodes that the options name. Compilers ignore a name that they do not find.
    pub nodes: Vec<Text>,
    /// Whether those may be patterns.
    pub takes_patterns: bool,
}

impl Demands {
    /// Why the backend cannot take this model, if it cannot. Options that contradict the model are an error.
    pub fn refusal(&self, model: &Description) -> Result<Option<String>> {
        let nodes = &model.file.nodes;
        if let Some(name) = self.nodes.iter().find(|name| !nodes.iter().any(|node| self.is_meant(name, &node.name))) {
            let error = Error::failed(format!("the model has no node named `{}`", name.value)).at(&name.span);
            return Err(error.help(text::suggest(name, nodes.iter().map(|node| &node.name))));
        }
        if self.as_given && is_quantised(&model.precision) && !self.nodes.is_empty() {
            return Ok(Some(format!(
                "the model's file is already quantised, to {}, so `nodes` cannot change it",
                model.precision
            )));
        }
        if let Some(why) = self.precision_refusal(&model.precision) {
            let help = format!("; to run it as it is, give the model `precision: {}`", model.precision);
            return Ok(Some(if self.as_given { why + &help } else { why }));
        }
        let limit = self.passed_file_limit(model).or_else(|| self.passed_input_limit(model));
        Ok(limit.map(|limit| format!("backend {} takes {limit}", self.backend)))
    }

    fn is_meant(&self, written: &str, node: &str) -> bool {
        if self.takes_patterns { overrides::matches(written, node) } else { written == node }
    }

    /// Why a file of this precision cannot be brought to the one that is asked for, if it cannot.
    pub fn precision_refusal(&self, given: &str) -> Option<String> {
        let Demands { backend, accepts, as_given, precision, .. } = self;
        if is_quantised(given) && !as_given {
            Some(format!("the model's file is already quantised, to {given}, and backend {backend} converts floats"))
        } else if given == precision {
            None
        } else if is_quantised(given) {
            Some(format!("the model's file is already quantised, to {given}, so it has no {precision} form"))
        } else if !accepts.precisions.is_empty() && !accepts.precisions.iter().any(|known| known == given) {
            let sources = text::list(&accepts.precisions);
            Some(format!("backend {backend} makes {precision} only from {sources}, and the model's file is {given}"))
        } else {
            None
        }
    }

    fn passed_file_limit(&self, model: &Description) -> Option<String> {
        let Accepts { min_opset, max_opset, max_ir, standard_operators, one_file, .. } = self.accepts;
        let file = &model.file;
        if let Some((opset, most)) = file.opset.zip(max_opset).filter(|(opset, most)| opset > most) {
            return Some(format!("opsets up to {most}, and the model has opset {opset}"));
        }
        if let Some((opset, least)) = file.opset.zip(min_opset).filter(|(opset, least)| opset < least) {
            return Some(format!("opsets from {least}, and the model has opset {opset}"));
        }
        if let Some((version, most)) = file.ir_version.zip(max_ir).filter(|(version, most)| version > most) {
            return Some(format!("IR versions up to {most}, and the model has IR version {version}"));
        }
        if standard_operators && let Some(node) = file.nodes.iter().find(|node| !node.domain.is_empty()) {
            return Some(format!(
                "only standard operators, and node {} is {}.{}",
                node.name, node.domain, node.operator
            ));
        }
        if one_file && !model.weights.is_empty() {
            return Some(format!("a model in one file, and this one has weights in {}", text::list(&model.weights)));
        }
        None
    }

    fn passed_input_limit(&self, model: &Description) -> Option<String> {
        let Accepts { static_shapes, max_inputs, max_batch, ref input_types, .. } = self.accepts;
        if static_shapes && let Some(input) = model.file.inputs.iter().find(|input| input.is_dynamic()) {
            return Some(format!("only static shapes, and input {} is dynamic: {}", input.name, input.shape_text()));
        }
        if let Some(most) = max_inputs.filter(|most| model.inputs.len() > *most) {
            let names = text::list(model.inputs.iter().map(|input| &input.name));
            return Some(format!("{}, and the model has {}: {names}", text::count(most, "input"), model.inputs.len()));
        }
        for input in &model.inputs {
            if !input_types.is_empty() && !input_types.iter().any(|known| known == input.element) {
                return Some(format!(
                    "only {}, and input {} is {}",
                    text::list(input_types),
                    input.name,
                    input.element
                ));
            }
            if let Some(most) = max_batch
                && (input.shape.len() < 2 || input.shape[0] > most)
            {
                return Some(format!(
                    "a batch of up to {most}, and input {} has the shape {:?}",
                    input.name, input.shape
                ));
            }
        }
        None
    }
}
