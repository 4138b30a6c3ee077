//! A model as its file and its recipe describe it together. Templates see the result as `model`.

use crate::arrays::Array;
use crate::file::{Dimension, FP32, ModelFile, Tensor};
use crate::input::Input;
use crate::shape::Sizes;
use boardrig_core::{Class, Error, Result, text};
use boardrig_recipe::{At, Model, ModelInput, ModelOutput, OutputKind, Scope, ShortOr, Text};
use serde::Serialize;
use std::collections::BTreeMap;

/// The types that NumPy has, and so the catalog's runners.
const NUMBERS: [&str; 12] =
    ["float32", "float16", "float64", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64", "bool"];
/// Stands in for an input until its file has been read.
const USUAL_SHAPE: [u64; 4] = [1, 3, 224, 224];

/// What a recipe says of a model, for one cell of its matrix.
#[derive(Clone)]
pub struct Stated {
    name: String,
    pub precision: Option<Text>,
    inputs: Vec<StatedInput>,
    outputs: BTreeMap<String, At<ShortOr<OutputKind, ModelOutput>>>,
}

#[derive(Clone)]
struct StatedInput {
    keys: At<ModelInput>,
    shape: Option<Vec<u64>>,
}

/// A model with nothing left open.
#[derive(Clone, Debug, Serialize)]
pub struct Description {
    pub name: String,
    /// That of the file which a backend is given, as are the precision and the weight files.
    pub format: String,
    pub precision: String,
    pub weights: Vec<String>,
    /// The format of the file that the inputs and outputs are those of.
    described_by: String,
    /// The first of the inputs.
    input: Option<Input>,
    pub inputs: Vec<Input>,
    outputs: Vec<Output>,
    #[serde(skip)]
    pub(crate) file: ModelFile,
}

#[derive(Clone, Debug, Serialize)]
struct Output {
    name: String,
    #[serde(rename = "type")]
    element: &'static str,
    /// As the file states it, if it does. A dynamic size is `None`.
    shape: Option<Vec<Option<u64>>>,
    kind: Option<OutputKind>,
    head: Option<boardrig_recipe::Head>,
    normalised: Option<bool>,
    background: Option<boardrig_recipe::Background>,
}

impl Stated {
    /// Renders the recipe's templates in a scope that has the cell as `matrix`.
    pub fn new(name: &str, model: &Model, scope: &Scope) -> Result<Stated> {
        let mut inputs = Vec::new();
        for keys in &model.input.0 {
            let sizes = keys.shape.iter().flatten().map(|size| Ok(u64::from(size.value(scope)?.get())));
            let sizes: Vec<u64> = sizes.collect::<Result<_>>()?;
            inputs.push(StatedInput { keys: keys.clone(), shape: keys.shape.as_ref().map(|_| sizes) });
        }
        let precision = model.precision.as_ref().map(|precision| scope.text(precision)).transpose()?;
        Ok(Stated { name: name.to_owned(), precision, inputs, outputs: model.outputs.clone() })
    }

    /// The model as far as its recipe alone says, so that scripts can be checked before its file exists. An error is a
    /// mistake in the recipe.
    pub fn without_file(&self, format: &str) -> Result<Description> {
        let mut inputs = Vec::new();
        for stated in &self.inputs {
            let Some(shape) = &stated.shape else { continue };
            let input = Input::new(&stand_in(stated.keys.name.as_deref()), shape.clone(), &stated.keys, &[]);
            inputs.push(input.map_err(|error| error.with_class(Class::Usage).at(&stated.keys.span))?);
        }
        if inputs.is_empty() {
            inputs.push(Input::new(&stand_in(None), USUAL_SHAPE.to_vec(), &ModelInput::default(), &[])?);
        }
        let precision = self.precision.as_ref().map_or(FP32, |stated| stated.as_str()).to_owned();
        Ok(self.described(format, ModelFile { precision, ..ModelFile::default() }, inputs))
    }

    /// The shapes that the recipe states, as a result records them.
    pub fn shapes(&self) -> String {
        let is_stated = self.inputs.iter().any(|input| input.shape.is_some());
        match self.without_file("") {
            Ok(model) if is_stated => model.shapes(),
            _ => String::new(),
        }
    }

    /// The model in this file. `datasets` has the arrays of each dataset that the recipe names.
    pub fn with_file(&self, format: &str, file: ModelFile, datasets: &[Vec<Array>]) -> Result<Description> {
        if let Some(stated) = self.precision.as_ref().filter(|stated| stated.value != file.precision) {
            let error = Error::failed(format!("the model's file is {}, not {}", file.precision, stated.value));
            return Err(error.at(&stated.span).help(format!("write `precision: {}`", file.precision)));
        }
        check_types(&file)?;
        for (name, stated) in &self.outputs {
            if file.outputs.iter().all(|output| output.name != *name) {
                let error = Error::failed(format!("the model has no output `{name}`")).at(&stated.span);
                return Err(error.help(text::suggest(name, file.outputs.iter().map(|output| &output.name))));
            }
        }
        let inputs = self.inputs(&file.inputs, datasets)?;
        Ok(self.described(format, file, inputs))
    }

    fn inputs(&self, tensors: &[Tensor], datasets: &[Vec<Array>]) -> Result<Vec<Input>> {
        let mut stated: Vec<Option<&StatedInput>> = vec![None; tensors.len()];
        let mut shapes = vec![None; tensors.len()];
        let mut sizes = Sizes::default();
        for input in &self.inputs {
            let position = position(input, tensors).map_err(|error| error.at(&input.keys.span))?;
            stated[position] = Some(input);
            if let Some(shape) = &input.shape {
                sizes.state(&tensors[position], shape).map_err(|error| error.at(&input.keys.span))?;
                shapes[position] = Some(shape.clone());
            }
        }
        let fed: Vec<bool> = stated.iter().map(|input| input.is_none_or(|input| input.keys.fill.is_none())).collect();
        let has_one_fed = fed.iter().filter(|is_fed| **is_fed).count() == 1;
        let mut samples = Vec::new();
        for (position, tensor) in tensors.iter().enumerate() {
            let takes_any_name = has_one_fed && fed[position];
            let arrays = datasets.iter().map(|arrays| array_for(tensor, arrays, takes_any_name));
            let arrays: Vec<&Array> = arrays.collect::<Option<_>>().unwrap_or_default();
            if shapes[position].is_none() {
                shapes[position] = arrays.first().and_then(|array| sizes.of_samples(tensor, array));
            }
            samples.push(arrays);
        }
        let mut inputs = Vec::new();
        for (position, tensor) in tensors.iter().enumerate() {
            let shape = shapes[position].take().map_or_else(|| sizes.complete(tensor), Ok)?;
            inputs.push(match stated[position] {
                Some(StatedInput { keys, .. }) => {
                    Input::new(tensor, shape, keys, &samples[position]).map_err(|error| error.at(&keys.span))?
                }
                None => Input::new(tensor, shape, &ModelInput::default(), &samples[position])?,
            });
        }
        Ok(inputs)
    }

    fn described(&self, format: &str, file: ModelFile, inputs: Vec<Input>) -> Description {
        let mut outputs = Vec::new();
        for Tensor { name, element, shape, .. } in &file.outputs {
            let stated = self.outputs.get(name).map(At::stated);
            outputs.push(Output {
                name: name.clone(),
                element,
                shape: shape.as_ref().map(|sizes| sizes.iter().map(Dimension::fixed).collect()),
                kind: stated.as_ref().map(|stated| stated.kind),
                head: stated.as_ref().and_then(|stated| stated.head),
                normalised: stated.as_ref().and_then(|stated| stated.normalised),
                background: stated.as_ref().and_then(|stated| stated.background),
            });
        }
        Description {
            name: self.name.clone(),
            format: format.to_owned(),
            precision: file.precision.clone(),
            weights: file.weights.keys().cloned().collect(),
            described_by: format.to_owned(),
            input: inputs.first().cloned(),
            inputs,
            outputs,
            file,
        }
    }
}

impl Description {
    /// The same model in another of its files, which has a precision of its own.
    pub fn in_file(&self, format: &str, file: ModelFile) -> Description {
        let weights = file.weights.keys().cloned().collect();
        Description { format: format.to_owned(), precision: file.precision.clone(), weights, file, ..self.clone() }
    }

    /// The inputs' shapes as a result records them: `1x3x224x224`, with each input's name if there are several.
    pub fn shapes(&self) -> String {
        let mut shown = Vec::new();
        for input in &self.inputs {
            let sizes = Vec::from_iter(input.shape.iter().map(u64::to_string)).join("x");
            let sizes = if sizes.is_empty() { "scalar".to_owned() } else { sizes };
            shown.push(if self.inputs.len() == 1 { sizes } else { format!("{} {sizes}", input.name) });
        }
        shown.join(", ")
    }
}

fn stand_in(name: Option<&str>) -> Tensor {
    Tensor { name: name.unwrap_or("input").to_owned(), element: "float32", ..Tensor::default() }
}

fn check_types(file: &ModelFile) -> Result<()> {
    let inputs = file.inputs.iter().map(|tensor| ("input", tensor));
    // An output whose type the file leaves out gets one when the model runs.
    let outputs = file.outputs.iter().filter(|tensor| tensor.element != "unknown").map(|tensor| ("output", tensor));
    let Some((side, tensor)) = inputs.chain(outputs).find(|(_, tensor)| !NUMBERS.contains(&tensor.element)) else {
        return Ok(());
    };
    let error =
        Error::failed(format!("{side} {} has the type {}, which boardrig cannot use", tensor.name, tensor.element));
    Err(error.help(format!("export the model with plain tensors at its ends: {}", NUMBERS.join(", "))))
}

/// Which of the file's inputs a recipe means.
fn position(stated: &StatedInput, tensors: &[Tensor]) -> Result<usize> {
    let names: Vec<&String> = tensors.iter().map(|tensor| &tensor.name).collect();
    match (&stated.keys.name, &names[..]) {
        (_, []) => Err(Error::failed("the model's file has no input to describe").help("remove `input`")),
        (None, [_]) => Ok(0),
        (None, _) => Err(Error::failed(format!("the model has {} inputs, and this one has no `name`", names.len()))
            .help(format!("add one of: {}", text::list(names)))),
        (Some(name), [only]) if name != *only => {
            Err(Error::failed(format!("the model's input is named `{only}`, not `{name}`"))
                .help(format!("write `name: {only}`")))
        }
        (Some(name), _) => names
            .iter()
            .position(|known| *known == name)
            .ok_or_else(|| Error::failed(format!("the model has no input `{name}`")).help(text::suggest(name, &names))),
    }
}

/// The array that feeds an input: the one of its name, or for a model's only input the only one that is no list of labels.
fn array_for<'a>(tensor: &Tensor, arrays: &'a [Array], takes_any_name: bool) -> Option<&'a Array> {
    if let Some(named) = arrays.iter().find(|array| array.name == tensor.name) {
        return Some(named);
    }
    let rank = tensor.shape.as_ref().map_or(1, |shape| shape.len().saturating_sub(1));
    let mut candidates = arrays.iter().filter(|array| takes_any_name && array.sample.len() >= rank);
    let first = candidates.next()?;
    // Splits, such as `x_train` and `x_test`, say the same.
    if candidates.all(|other| other.sample == first.sample) { Some(first) } else { None }
}
