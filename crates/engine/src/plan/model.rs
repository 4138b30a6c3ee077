//! A model's tasks. A cell without a `stage` axis is a conversion; the stages are what scoring needs:
//!
//! - `samples` and `calibration`: a dataset, preprocessed for this model by the backend named `float`;
//! - `float`: the float model's outputs for those samples;
//! - `pack`: the samples as a backend's programs on the board read them;
//! - `simulate`: a converted model's outputs for them, in the vendor's simulator.
//!
//! A backend's `infer` and a model's own `score` are no stages. They are part of a benchmark's cell, so that they see
//! the parameters that were timed. `stage` is an axis of a model's tasks alone: a step or a benchmark may have its own.

use super::planner::{Planned, Planner, Reported};
use super::step::Setting;
use super::{Build, Input, TaskIndex, Work};
use boardrig_core::{Error, Span, text};
use boardrig_recipe::{Axes, Backend, Cell, Dataset, Kind, Model, Node, Recipe, Samples, Text, Typed};
use boardrig_results::metrics::onnx::Demands;
use serde_json::json;
use std::num::NonZeroU32;

pub(super) const FLOAT_BACKEND: &str = "float";
/// The axes that tell one conversion from another.
pub(super) const CONVERSION_AXES: [&str; 3] = ["backend", "precision", "variant"];
/// Exactly `count` samples after the first `skip`, cut to at most `limit`. No dataset means random inputs.
const SAMPLE_AXES: [&str; 4] = ["dataset", "count", "skip", "limit"];
const STAGE_AXIS: &str = "stage";
const STAGES: [&str; 5] = ["samples", "calibration", "float", "pack", "simulate"];

pub(super) fn with_number(cell: Cell, axis: &str, number: Option<NonZeroU32>) -> Cell {
    match number {
        Some(number) => cell.with(axis, &number.to_string()),
        None => cell,
    }
}

/// A dataset and how much of it, as the axes of a stage.
pub(super) fn sample_axes(dataset: Option<&Text>, count: Option<NonZeroU32>) -> Cell {
    let mut cell = Cell::default();
    if let Some(name) = dataset {
        cell = cell.with("dataset", name.strip_prefix("dataset/").unwrap_or(name));
    }
    with_number(cell, "count", count)
}

/// The file that a backend converts.
fn network<'a>(model: &'a Model, backend: &Backend) -> Option<&'a Text> {
    backend.takes.as_ref().map_or(model.onnx.as_ref(), |format| model.files.get(format.as_str()))
}

/// The cell without its other axes.
pub(super) fn only(cell: &Cell, axes: &[&str]) -> Cell {
    Cell(
        cell.0
            .iter()
            .filter(|(axis, _)| axes.contains(&axis.as_str()))
            .map(|(axis, value)| (axis.clone(), (&*value.text).into()))
            .collect(),
    )
}

/// The variants worth converting for a backend: not those that only change other backends' options.
pub(super) fn variants<'a>(model: &'a Model, backend: &'a str) -> impl Iterator<Item = &'a String> {
    model
        .variants
        .iter()
        .filter(move |(_, options)| options.is_empty() || options.contains_key(backend))
        .map(|(name, _)| name)
}

/// Why a backend cannot take this cell, if it cannot.
pub(super) fn refusal(recipe: &Recipe, model: &Model, backend: &Backend, cell: &Cell) -> Option<String> {
    let name = cell.get("backend")?;
    let precision = cell.get("precision")?;
    if !backend.precisions.iter().any(|known| known == precision) {
        return Some(format!("backend {name} has no {precision}, only {}", text::list(&backend.precisions)));
    }
    if network(model, backend).is_none() {
        let key = backend.takes.as_ref().map_or("onnx".to_owned(), |format| format!("files.{}", format.value));
        return Some(format!("backend {name} needs `{key}`, which {} lacks", recipe.id()));
    }
    let variant = cell.get("variant").filter(|variant| !model.variants.contains_key(*variant))?;
    Some(format!("{} has no variant {variant}", recipe.id()))
}

impl<'p> Planner<'p> {
    /// The conversions, or the one stage, that a reference can mean. `wanted` has the axes that it `stated`, over those
    /// of the cell that it is written in.
    pub(super) fn model_cells(
        &mut self,
        recipe: &'p Recipe,
        stated: &Axes,
        wanted: &Axes,
        at: Option<&Span>,
    ) -> Planned<Vec<Cell>> {
        let model = Model::of(recipe).ok_or(Reported)?;
        if stated.contains_key(STAGE_AXIS) {
            let cell = wanted.iter().fold(Cell::default(), |cell, (axis, value)| cell.with(axis, value));
            return Ok(vec![only(&cell, &[&[STAGE_AXIS], &SAMPLE_AXES[..], &CONVERSION_AXES].concat())]);
        }
        let backends = match wanted.get("backend") {
            Some(name) => vec![self.note(self.project.find(name, &[Kind::Backend], at))?],
            None => self.portable_backends(),
        };
        let mut cells = Vec::new();
        for (name, backend) in backends.into_iter().filter_map(|recipe| Some((&recipe.name, Backend::of(recipe)?))) {
            for precision in &backend.precisions {
                let cell = Cell::default().with("backend", name).with("precision", precision);
                let named = model.variants.keys().filter(|variant| wanted.get("variant") == Some(variant));
                let mut variants: Vec<_> = variants(model, name).chain(named).collect();
                variants.sort();
                variants.dedup();
                if variants.is_empty() {
                    cells.push(cell.clone());
                }
                cells.extend(variants.into_iter().map(|variant| cell.clone().with("variant", variant)));
            }
        }
        Ok(cells)
    }

    pub(super) fn portable_backends(&self) -> Vec<&'p Recipe> {
        self.project
            .of_kind(Kind::Backend)
            .filter(|recipe| Backend::of(recipe).is_some_and(|backend| backend.portable))
            .collect()
    }

    pub(super) fn conversion(&mut self, model: &'p Recipe, cell: &Cell) -> TaskIndex {
        self.want(model, &only(cell, &CONVERSION_AXES))
    }

    /// `cell` supplies the conversion's axes where the stage has them.
    pub(super) fn stage(&mut self, model: &'p Recipe, stage: &str, samples: &Cell, cell: &Cell) -> TaskIndex {
        let converted = matches!(stage, "pack" | "simulate");
        let mut axes = only(cell, if converted { &CONVERSION_AXES } else { &[] }).with(STAGE_AXIS, stage);
        axes.0.extend(only(samples, &SAMPLE_AXES).0);
        self.want(model, &axes)
    }

    /// The samples that a backend's programs on the board get.
    pub(super) fn board_samples(&mut self, model: &'p Recipe, backend: &Backend, samples: &Cell, cell: &Cell) -> Input {
        Input::of(self.stage(model, if backend.pack.is_some() { "pack" } else { "samples" }, samples, cell))
    }

    /// The calibration samples, if this cell's precision needs them.
    pub(super) fn calibration(
        &mut self,
        recipe: &'p Recipe,
        model: &Model,
        backend: &Backend,
        cell: &Cell,
    ) -> Planned<Option<TaskIndex>> {
        if !backend.calibrated.iter().any(|precision| cell.get("precision") == Some(precision)) {
            return Ok(None);
        }
        let help = "a quantised conversion needs it: add `calibration: {dataset: NAME, count: 100}`";
        let Samples { dataset, count } =
            model.calibration.as_ref().ok_or_else(|| self.missing(recipe, "calibration", help))?;
        self.named::<Dataset>(dataset)?;
        Ok(Some(self.stage(recipe, "calibration", &sample_axes(Some(dataset), *count), cell)))
    }

    /// A misspelt option would be ignored.
    pub(super) fn check_options(&mut self, name: &str, backend: &Backend, options: &Node) -> Planned<()> {
        let declared = backend.options.iter().filter_map(Node::entries).flatten();
        let known: Vec<_> = declared.filter_map(|(key, _)| key.text()).collect();
        if options.entries().is_none() && !options.is_null() {
            let error = Error::usage("options are a map").at(&options.span);
            return Err(self.report(error.help("write them like `{method: KL}`")));
        }
        for (key, _) in options.entries().into_iter().flatten() {
            if let Some(option) = key.text().filter(|option| !known.contains(option)) {
                let error = Error::usage(format!("backend {name} has no option `{option}`")).at(&key.span);
                return Err(self.report(error.help(text::suggest(option, &known))));
            }
        }
        Ok(())
    }

    /// The backend's defaults, under the model's options, under the variant's.
    fn options(&mut self, model: &Model, backend: &Backend, cell: &Cell) -> Planned<Option<Node>> {
        let name = cell.get("backend").unwrap_or(FLOAT_BACKEND);
        let of_variant = cell.get("variant").and_then(|variant| model.variants.get(variant)?.get(name));
        let mut options = backend.options.clone();
        for stated in model.options.get(name).into_iter().chain(of_variant).filter(|stated| !stated.is_null()) {
            self.check_options(name, backend, stated)?;
            options = options.map(|base| stated.over(&base));
        }
        Ok(options)
    }

    /// What every stage of a backend is given.
    pub(super) fn backend_setting(
        &mut self,
        recipe: &'p Recipe,
        model: &Model,
        cell: &Cell,
    ) -> Planned<(&'p Backend, Setting<'p>)> {
        let name = cell.get("backend").unwrap_or(FLOAT_BACKEND);
        let (owner, backend) = self.named::<Backend>(&beside(recipe, name))?;
        let mut setting = Setting::new(owner, cell);
        let options = self.options(model, backend, cell)?.map(|options| setting.scope.tree(&options));
        let options = self.note(options.transpose())?.unwrap_or_else(|| minijinja::context! {});
        setting.scope = setting.scope.with("model", described(recipe, model)).with("options", options);
        setting.params = backend.params.clone();
        setting.env = backend.env.clone();
        setting.shared_inputs = backend.inputs.clone();
        setting.toolchain = backend.toolchain.as_ref();
        Ok((backend, setting))
    }

    pub(super) fn lower_model(&mut self, recipe: &'p Recipe, model: &'p Model, cell: &Cell) -> Planned<Work> {
        let (backend, mut setting) = self.backend_setting(recipe, model, cell)?;
        if let Some(reason) = refusal(recipe, model, backend, cell) {
            return Ok(Work::Unsupported(reason));
        }
        let stage = cell.get(STAGE_AXIS);
        let (key, step) = match stage {
            None => ("convert", &backend.convert),
            Some("float" | "simulate") => ("simulate", &backend.simulate),
            Some("samples" | "calibration") => ("prepare", &backend.prepare),
            Some("pack") => ("pack", &backend.pack),
            Some(other) => {
                let error = Error::usage(format!("a model has no stage `{other}`"));
                return Err(self.report(error.help(text::suggest(other, STAGES))));
            }
        };
        let step = step.as_ref().ok_or_else(|| self.missing(setting.recipe, key, "add that stage to the backend"))?;
        if key == "prepare" {
            self.add_dataset(recipe, &mut setting)?;
        }
        if matches!(key, "convert" | "simulate") {
            let help = "converted models are scored against it";
            let network = network(model, backend).ok_or_else(|| self.missing(recipe, "onnx", help))?;
            setting.inputs.insert("model".to_owned(), self.bind(network, &Cell::default())?);
            if let Some(calibration) = self.calibration(recipe, model, backend, cell)? {
                setting.inputs.insert("calibration".to_owned(), Input::of(calibration));
            }
        }
        if matches!(key, "simulate" | "pack") {
            setting.inputs.insert("samples".to_owned(), Input::of(self.stage(recipe, "samples", cell, cell)));
        }
        if stage == Some("simulate") {
            setting.inputs.insert("converted".to_owned(), Input::of(self.conversion(recipe, cell)));
        }
        // A step that the stage takes as an input may have an axis of that name, which is not this one.
        setting.cell.0.retain(|axis, _| axis != STAGE_AXIS);
        let mut build = self.build(step, setting)?;
        if matches!(stage, None | Some("float")) && backend.takes.is_none() {
            build.converts = Some(self.demands(model, backend, cell)?);
        }
        Ok(Work::Build(Box::new(build)))
    }

    fn demands(&mut self, model: &Model, backend: &Backend, cell: &Cell) -> Planned<Demands> {
        let options = self.options(model, backend, cell)?;
        let nodes = options.iter().filter_map(|options| options.get("nodes")?.entries()).flatten();
        let names = nodes.filter_map(|(key, _)| Some(Text { value: key.text()?.to_owned(), span: key.span.clone() }));
        Ok(Demands {
            backend: cell.get("backend").unwrap_or(FLOAT_BACKEND).to_owned(),
            accepts: backend.accepts,
            input: model.input.clone(),
            nodes: names.collect(),
        })
    }

    /// The model's own `score` step, if it has one, for these samples and the benchmark's `cell`.
    pub(super) fn own_score(
        &mut self,
        recipe: &'p Recipe,
        model: &'p Model,
        samples: &Cell,
        cell: &Cell,
    ) -> Planned<Option<Build>> {
        let Some(step) = &model.score else { return Ok(None) };
        let mut cell = only(cell, &[&["board"], &CONVERSION_AXES[..]].concat());
        cell.0.extend(samples.0.clone());
        let mut setting = Setting::new(recipe, &cell);
        setting.scope = setting.scope.with("matrix", cell.clone().with(STAGE_AXIS, "score"));
        setting.scope = setting.scope.with("model", described(recipe, model));
        self.add_dataset(recipe, &mut setting)?;
        setting.inputs.insert("outputs".to_owned(), Input::Inferred);
        for stage in ["float", "samples"] {
            setting.inputs.insert(stage.to_owned(), Input::of(self.stage(recipe, stage, samples, &cell)));
        }
        self.build(step, setting).map(Some)
    }

    fn add_dataset(&mut self, model: &Recipe, setting: &mut Setting<'p>) -> Planned<()> {
        let cell = &setting.cell;
        let mut described = json!({"name": "of random inputs", "format": "random"});
        described["calibration"] = json!(cell.get(STAGE_AXIS) == Some("calibration"));
        for axis in &SAMPLE_AXES[1..] {
            let number = cell.get(axis).map(str::parse::<NonZeroU32>).transpose();
            described[axis] =
                json!(number.map_err(|_| self.report(Error::usage(format!("`{axis}` is a number from 1"))))?);
        }
        if let Some(name) = cell.get("dataset") {
            let (recipe, dataset) = self.named::<Dataset>(&beside(model, name))?;
            described["name"] = json!(name);
            described["format"] = json!(dataset.format);
            setting.inputs.insert("dataset".to_owned(), Input::of(self.want(recipe, &Cell::default())));
        }
        setting.scope = setting.scope.clone().with("dataset", described);
        Ok(())
    }
}

fn described(recipe: &Recipe, model: &Model) -> serde_json::Value {
    let input = model.input.described();
    json!({"name": recipe.name, "input": input, "inputs": [input], "outputs": [], "precision": "fp32"})
}

/// A name that is written nowhere, so that an error about it points to the recipe.
pub(super) fn beside(recipe: &Recipe, name: &str) -> Text {
    Text { value: name.to_owned(), span: recipe.name.span.clone() }
}
