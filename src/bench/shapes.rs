//! The sizes that a model's file leaves open: from `--shape`, else from the data's arrays, else a usual one.
//!
//! A size changes the time, so one that was assumed is always said. Several shapes of one input become an axis.

use super::data::Data;
use super::models::Model;
use boardrig_core::{Error, Result, text};
use boardrig_model::{Dimension, Sizes, Tensor};
use indexmap::{IndexMap, IndexSet};
use serde_json::{Map, Value, json};
use std::num::NonZeroU32;

const USUAL_TOKENS: u64 = 128;
const USUAL_IMAGE_SIDE: u64 = 224;
const USUAL_CHANNELS: u64 = 3;
/// One second of audio.
const USUAL_WAVEFORM: u64 = 16_000;

/// One `--shape`. Without a name, it is for a model's only input.
#[derive(Clone)]
pub struct Asked {
    input: Option<String>,
    sizes: Vec<u64>,
}

impl std::str::FromStr for Asked {
    type Err = &'static str;

    fn from_str(written: &str) -> Result<Asked, Self::Err> {
        let (input, sizes) = written.rsplit_once('=').map_or((None, written), |(input, sizes)| (Some(input), sizes));
        let sizes = sizes.trim_matches(['[', ']']).split(['x', 'X', '×', ',']);
        let sizes: Result<_, _> =
            sizes.map(|size| size.trim().parse().map(|size: NonZeroU32| size.get().into())).collect();
        let sizes = sizes.map_err(|_| "write whole numbers from 1, like images=1x3x320x320")?;
        Ok(Asked { input: input.map(str::to_owned), sizes })
    }
}

impl Asked {
    fn is_for(&self, input: &Tensor, model: &Model) -> bool {
        self.input.as_ref().map_or(model.file.inputs.len() == 1, |name| *name == input.name)
    }
}

/// A `--shape` that no model has an input for would be ignored.
pub fn check_names(asked: &[Asked], models: &[Model]) -> Result<()> {
    let inputs: Vec<_> =
        models.iter().flat_map(|model| model.file.inputs.iter().map(move |one| (one, model))).collect();
    let Some(stray) = asked.iter().find(|shape| !inputs.iter().any(|(input, model)| shape.is_for(input, model))) else {
        return Ok(());
    };
    let names: IndexSet<&String> = inputs.iter().map(|(input, _)| &input.name).collect();
    Err(match &stray.input {
        _ if names.is_empty() => Error::usage("these models have no input that `--shape` could size").help("remove it"),
        Some(name) => Error::usage(format!("no model has an input `{name}`")).help(text::suggest(name, names)),
        None => Error::usage("`--shape` needs the input's name, as INPUT=SIZES")
            .help(format!("choose from: {}", text::list(names))),
    })
}

/// The shapes that a model's recipe states.
pub struct Shapes {
    /// By the input's name: one shape, or one for each value of the axis.
    stated: IndexMap<String, Vec<Vec<u64>>>,
    /// What was assumed, and how to change it.
    pub note: Option<String>,
    axis: Option<Axis>,
}

enum Axis {
    /// All the sizes that vary are one number, such as an image's side.
    Number { name: &'static str, values: Vec<u64> },
    /// Each value spells the shapes out.
    Spelled(Vec<String>),
}

impl Shapes {
    pub fn choose(model: &Model, asked: &[Asked], data: Option<&Data>) -> Result<Shapes> {
        let inputs = &model.file.inputs;
        let mut stated = IndexMap::new();
        // The sizes of named dimensions, which other inputs follow.
        let mut known = Sizes::default();
        let mut open = Vec::new();
        for input in inputs {
            let shapes = asked.iter().filter(|shape| shape.is_for(input, model)).map(|shape| shape.sizes.clone());
            let shapes: Vec<_> = shapes.collect();
            if let Some(misfit) = shapes.iter().find(|shape| !input.fits(shape)) {
                let has = format!("input {} of {} has the shape {}", input.name, model.name, input.shape_text());
                let help = "`--shape` can only set the sizes that the file leaves open; export it with dynamic axes";
                return Err(Error::usage(format!("{has}, not {}", spelled(misfit))).help(help));
            }
            if let Some(shape) = shapes.first() {
                known.learn(input, shape);
                stated.insert(input.name.clone(), shapes);
            } else if from_arrays(&mut known, input, inputs.len(), data).is_none() && input.is_dynamic() {
                open.push(input);
            }
        }
        let mut assumed = Vec::new();
        for input in open {
            if let Some(shape) = assume(input, &known)? {
                known.learn(input, &shape);
                assumed.push(format!("--shape {}", shell_word(&format!("{}={}", input.name, spelled(&shape)))));
                stated.insert(input.name.clone(), vec![shape]);
            }
        }
        let note = (!assumed.is_empty())
            .then(|| format!("The file leaves a size open, which changes the time. Assumed: `{}`.", assumed.join(" ")));
        Ok(Shapes { axis: axis(&stated, model)?, stated, note })
    }

    /// The input's first shape, with `None` for a size that only the run will know.
    pub fn of(&self, input: &Tensor) -> Vec<Option<u64>> {
        if let Some(shapes) = self.stated.get(&input.name) {
            return shapes[0].iter().copied().map(Some).collect();
        }
        input.shape.iter().flatten().map(Dimension::fixed).collect()
    }

    /// The recipe's `matrix`, if there is an axis.
    pub fn matrix(&self) -> Option<Value> {
        Some(match self.axis.as_ref()? {
            Axis::Number { name, values } => json!({*name: values}),
            Axis::Spelled(values) => json!({"shape": values}),
        })
    }

    /// The input's `shape` in the recipe, if it needs one.
    pub fn written(&self, input: &Tensor) -> Option<Value> {
        let shapes = self.stated.get(&input.name)?;
        let sizes = (0..shapes[0].len()).map(|position| match (&self.axis, varying(shapes, position)) {
            (Some(Axis::Number { name, .. }), Some(_)) => json!(format!("{{{{ matrix.{name} }}}}")),
            (Some(Axis::Spelled(values)), Some(sizes)) => {
                let by_value: Map<_, _> = values.iter().cloned().zip(sizes.into_iter().map(Value::from)).collect();
                json!(format!("{{{{ {}[matrix.shape] }}}}", Value::Object(by_value)))
            }
            _ => json!(shapes[0][position]),
        });
        Some(sizes.collect())
    }
}

fn spelled(shape: &[u64]) -> String {
    Vec::from_iter(shape.iter().map(u64::to_string)).join("x")
}

fn shell_word(word: &str) -> String {
    let is_plain = word.chars().all(|c| c.is_ascii_alphanumeric() || "_.:=/-".contains(c));
    if is_plain { word.to_owned() } else { text::shell_word(word) }
}

/// The shape of the data's samples for this input, if they fit it.
fn from_arrays(known: &mut Sizes, input: &Tensor, inputs: usize, data: Option<&Data>) -> Option<Vec<u64>> {
    let mut arrays = data?.arrays.iter().filter(|array| array.name == input.name || inputs == 1);
    arrays.find_map(|array| known.of_samples(input, array))
}

/// A usual shape for the input. `None` if only its batch is open, or sizes that other inputs have settled.
fn assume(input: &Tensor, known: &Sizes) -> Result<Option<Vec<u64>>> {
    let Some(dimensions) = &input.shape else {
        let error = Error::usage(format!("the file does not say what shape input {} has", input.name));
        return Err(error.help(format!("add it, like --shape {}", shell_word(&format!("{}=1x3x224x224", input.name)))));
    };
    let settled = known.settled(dimensions);
    if settled.iter().all(Option::is_some) {
        return Ok(None);
    }
    let sizes = settled.iter().enumerate();
    Ok(Some(sizes.map(|(position, size)| size.unwrap_or_else(|| usual_size(input, dimensions, position))).collect()))
}

fn usual_size(input: &Tensor, dimensions: &[Dimension], position: usize) -> u64 {
    let is_all_open = dimensions.iter().skip(1).all(|dimension| dimension.fixed().is_none());
    let names_channels = dimensions.iter().any(|dimension| dimension.is_named("channel"));
    let is_channels = dimensions[position].is_named("channel") || (position == 1 && is_all_open && !names_channels);
    match dimensions.len() {
        _ if dimensions[position].is_named("seq") && !is_waveform(input, dimensions) => USUAL_TOKENS,
        4 if is_channels => USUAL_CHANNELS,
        4 => USUAL_IMAGE_SIDE,
        _ if is_waveform(input, dimensions) => USUAL_WAVEFORM,
        _ => USUAL_TOKENS,
    }
}

fn is_waveform(input: &Tensor, dimensions: &[Dimension]) -> bool {
    dimensions.len() == 2 && input.element.starts_with("float") && !input.name.to_lowercase().contains("mask")
}

/// The sizes at this position, if the shapes differ in it.
fn varying(shapes: &[Vec<u64>], position: usize) -> Option<Vec<u64>> {
    let sizes: Vec<u64> = shapes.iter().map(|shape| shape[position]).collect();
    sizes.iter().any(|size| *size != sizes[0]).then_some(sizes)
}

/// The axis along which the shapes vary. Those of several inputs go together: the first with the first, and so on.
fn axis(stated: &IndexMap<String, Vec<Vec<u64>>>, model: &Model) -> Result<Option<Axis>> {
    let several: Vec<_> = stated.iter().filter(|(_, shapes)| shapes.iter().any(|shape| *shape != shapes[0])).collect();
    let Some(&(first_name, first)) = several.first() else { return Ok(None) };
    let mut columns = Vec::new();
    for (name, shapes) in &several {
        if shapes.len() != first.len() {
            let error = format!("input {first_name} has {} shapes, and {name} has {}", first.len(), shapes.len());
            return Err(Error::usage(error).help("give each input one shape, or as many as the others"));
        }
        if shapes.iter().any(|shape| shape.len() != shapes[0].len()) {
            return Err(Error::usage(format!("the shapes of input {name} differ in their number of dimensions")));
        }
        columns.extend((0..shapes[0].len()).filter_map(|position| Some((position, varying(shapes, position)?))));
    }
    let spelled_out =
        (0..first.len()).map(|at| Vec::from_iter(several.iter().map(|(_, all)| spelled(&all[at]))).join("+"));
    let spelled_out: Vec<String> = spelled_out.collect();
    if IndexSet::<&String>::from_iter(&spelled_out).len() < spelled_out.len() {
        return Err(Error::usage(format!("input {first_name} is given the same shape twice")).help("remove one"));
    }
    if columns.iter().any(|(_, sizes)| *sizes != columns[0].1) {
        return Ok(Some(Axis::Spelled(spelled_out)));
    }
    let holds_tokens = model.file.inputs.iter().any(|input| input.name == *first_name && input.limit.is_some());
    let name = match columns.iter().all(|(position, _)| *position == 0) {
        true if first[0].len() > 1 => "batch",
        _ if holds_tokens => "tokens",
        _ => "size",
    };
    Ok(Some(Axis::Number { name, values: columns.swap_remove(0).1 }))
}

#[cfg(test)]
mod tests {
    use super::super::models::Origin;
    use super::*;
    use boardrig_model::{Format, ModelFile};

    /// A model whose inputs are written as `NAME TYPE SIZE SIZE…`.
    fn model(inputs: &[&'static str]) -> Model {
        let mut file = ModelFile::default();
        for input in inputs {
            let words: Vec<_> = input.split(' ').collect();
            let sizes = words[2..]
                .iter()
                .map(|size| size.parse().map_or(Dimension::Dynamic(size.to_string()), Dimension::Fixed));
            let name = words[0].to_owned();
            file.inputs.push(Tensor { name, element: words[1], shape: Some(sizes.collect()), ..Tensor::default() });
        }
        Model { name: "m".to_owned(), origin: Origin::Local("/m.onnx".into()), format: Format::Onnx, file }
    }

    fn choose(model: &Model, asked: &[&str]) -> Result<Shapes> {
        Shapes::choose(model, &Vec::from_iter(asked.iter().map(|shape| shape.parse().unwrap())), None)
    }

    fn assumed(inputs: &[&'static str], asked: &[&str]) -> String {
        let note = choose(&model(inputs), asked).unwrap().note.unwrap_or_default();
        note.rsplit("Assumed: ").next().unwrap().trim_matches(['`', '.']).to_owned()
    }

    #[test]
    fn only_a_size_that_nothing_settles_is_assumed() {
        let text = ["ids int64 batch length", "mask int64 batch length"];
        assert_eq!(assumed(&text, &[]), "--shape ids=1x128");
        assert_eq!(assumed(&text, &["mask=1x32"]), "");
        assert_eq!(assumed(&["x float32 n 3 64 64"], &[]), "");
        assert_eq!(assumed(&["x float32 n c h w"], &[]), "--shape x=1x3x224x224");
        assert_eq!(assumed(&["x uint8 1 h w 3"], &[]), "--shape x=1x224x224x3");
        assert_eq!(assumed(&["x float32 batch sequence"], &[]), "--shape x=1x16000");
    }

    #[test]
    fn several_shapes_make_an_axis_of_numbers_where_they_can() {
        let model = model(&["x float32 n 3 h w"]);
        let matrix = |asked: &[&str]| choose(&model, asked).unwrap().matrix().unwrap();
        assert_eq!(matrix(&["1x3x32x32", "1x3x64x64"]), json!({"size": [32, 64]}));
        assert_eq!(matrix(&["1x3x32x32", "4x3x32x32"]), json!({"batch": [1, 4]}));
        assert_eq!(matrix(&["1x3x24x32", "1x3x48x64"]), json!({"shape": ["1x3x24x32", "1x3x48x64"]}));
        assert!(
            choose(&model, &["1x1x32x32"]).is_err_and(|error| error.message.contains("[n, 3, h, w], not 1x1x32x32"))
        );
    }
}
