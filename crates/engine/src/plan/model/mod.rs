//! A model's tasks. A cell without a `stage` axis is a conversion; the stages are what that and scoring need:
//!
//! - `file`: the model's file with its weights, and the description that templates see as `model`;
//! - `samples` and `calibration`: a dataset, preprocessed for this model by its reference backend, such as `float`;
//! - `float`: that backend's outputs for those samples;
//! - `pack`: the samples as a backend's programs on the board read them;
//! - `simulate`: a converted model's outputs for them, in the vendor's simulator.
//!
//! `profiling` has the stages that only `profile` and `tune` ask for.
//!
//! A backend's `infer` and a model's own `score` are no stages. They are part of a benchmark's cell, so that they see
//! the parameters that were timed. `reads` finds the axes that each task has, and `cells` spells them.

mod cells;
mod file;
mod profiling;
mod reads;
mod variant;

pub(super) use cells::{CONVERSION_AXES, HALF_AXIS, distinct, only, sample_axes, with_number};
pub(super) use file::{is_secondary_file, only_times};
pub(super) use reads::Reads;
pub(super) use variant::Variant;

use super::planner::{Planned, Planner};
use super::step::Setting;
use super::{Build, Input, TaskIndex, Work};
use boardrig_core::{Error, text};
use boardrig_model::{Demands, Format, Network, Overrides, is_quantised};
use boardrig_recipe::{Backend, Cell, Dataset, Kind, Model, NODES, Node, ONNX, Recipe, Samples, Step, Text};
use cells::{FORMAT_AXIS, PARAMS_AXIS, SAMPLE_AXES, STAGE_AXIS, users_axes};
use file::{FILE_STAGE, describing_format, read_format, taken_format};
use serde_json::json;
use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::sync::Arc;

/// The reference backend of ONNX models. That of another format has the format's name behind it: `float-tflite`.
const FLOAT_BACKEND: &str = "float";
const STAGES: [&str; 6] = [FILE_STAGE, "samples", "calibration", "float", "pack", "simulate"];

impl<'p> Planner<'p> {
    /// Why a backend cannot take this cell, if the recipes show that it cannot.
    pub(super) fn refusal(&mut self, variant: &Variant<'p>, backend: &Backend) -> Option<String> {
        let Variant { recipe, model, ref cell, .. } = *variant;
        let name = cell.get("backend")?;
        let precision = cell.get("precision")?;
        let is_as_given = self.given_precision(variant, backend).is_some_and(|given| given == precision);
        if !is_as_given && !backend.precisions.iter().any(|known| known == precision) {
            return Some(format!("backend {name} has no {precision}, only {}", text::list(&backend.precisions)));
        }
        if taken_format(model, backend).is_none() {
            let mut keys = Vec::new();
            for format in backend.formats() {
                keys.push(if format == ONNX { format!("`{ONNX}`") } else { format!("`files.{format}`") });
            }
            return Some(format!("backend {name} needs {}, which {} lacks", keys.join(" or "), recipe.id()));
        }
        if let Some(why) = variant.misfit(backend) {
            return Some(why);
        }
        demands(variant, backend).precision_refusal(&self.known_precision(variant, backend)?)
    }

    /// The backend that prepares a model's samples, and gives the outputs that all others are scored against.
    pub(super) fn reference(&mut self, variant: &Variant<'p>) -> Planned<(&'p Recipe, &'p Backend)> {
        let format = describing_format(variant.model).filter(|format| *format != Format::Onnx);
        let name = format.map(|format| format!("{FLOAT_BACKEND}-{}", format.name()));
        let name = name.filter(|name| self.project.get(Kind::Backend, name).is_some());
        let (recipe, backend) =
            self.named::<Backend>(&beside(variant.recipe, name.as_deref().unwrap_or(FLOAT_BACKEND)))?;
        Ok((recipe, backend))
    }

    /// The cell's backend, or else the reference.
    pub(super) fn backend(&mut self, variant: &Variant<'p>) -> Planned<(&'p Recipe, &'p Backend)> {
        let Some(name) = variant.cell.get("backend") else { return self.reference(variant) };
        let (recipe, backend) = self.named::<Backend>(&beside(variant.recipe, name))?;
        Ok((recipe, backend))
    }

    pub(super) fn conversion(&mut self, variant: &Variant<'p>, backend: &Backend) -> TaskIndex {
        let cell = self.conversion_cell(variant, backend);
        self.want(variant.recipe, &cell)
    }

    /// A stage of the reference backend: `samples`, `calibration` or `float`.
    pub(super) fn stage(&mut self, variant: &Variant<'p>, stage: &str, samples: &Cell) -> TaskIndex {
        let mut cell = variant.task_cell(Some(stage), &[], &Reads::of_file(self.project, variant.model));
        cell.0.extend(only(samples, &SAMPLE_AXES).0);
        self.want(variant.recipe, &cell)
    }

    /// The converted model's outputs for these samples, in the backend's simulator.
    pub(super) fn simulation(&mut self, variant: &Variant<'p>, backend: &Backend, samples: &Cell) -> TaskIndex {
        self.after_conversion("simulate", backend.simulate.as_ref(), variant, backend, samples)
    }

    /// A stage that gets the converted model and these samples.
    fn after_conversion(
        &mut self,
        stage: &str,
        step: Option<&Step>,
        variant: &Variant<'p>,
        backend: &Backend,
        samples: &Cell,
    ) -> TaskIndex {
        let is_calibrated = self.is_calibrated(variant, backend);
        let pairing = variant.pairing(self.project, backend);
        let reads = pairing.conversion(is_calibrated).and(pairing.step(step));
        let mut cell = variant.task_cell(Some(stage), &CONVERSION_AXES, &reads);
        cell.0.extend(only(samples, &SAMPLE_AXES).0);
        self.want(variant.recipe, &cell)
    }

    /// The samples that a backend's programs on the board get.
    pub(super) fn board_samples(&mut self, variant: &Variant<'p>, backend: &Backend, samples: &Cell) -> Input {
        let Some(pack) = &backend.pack else { return Input::of(self.stage(variant, "samples", samples)) };
        let reads = variant.pairing(self.project, backend).step(Some(pack));
        let mut cell = variant.task_cell(Some("pack"), &CONVERSION_AXES, &reads);
        cell.0.extend(only(samples, &SAMPLE_AXES).0);
        Input::of(self.want(variant.recipe, &cell))
    }

    /// Whether the cell's conversion needs calibration samples.
    pub(super) fn is_calibrated(&mut self, variant: &Variant<'p>, backend: &Backend) -> bool {
        let precision = variant.cell.get("precision");
        backend.calibrated.iter().any(|calibrated| precision == Some(calibrated))
            && self.given_precision(variant, backend).as_deref() != precision
    }

    /// Whether the cell's conversion quantises a float model.
    pub(super) fn is_quantising(&mut self, variant: &Variant<'p>, backend: &Backend) -> bool {
        let precision = variant.cell.get("precision");
        precision.is_some_and(is_quantised) && self.given_precision(variant, backend).as_deref() != precision
    }

    /// The calibration samples, if this cell's precision needs them.
    pub(super) fn calibration(&mut self, variant: &Variant<'p>, backend: &Backend) -> Planned<Option<TaskIndex>> {
        if !self.is_calibrated(variant, backend) {
            return Ok(None);
        }
        let help = "a quantised conversion needs it: add `calibration: {dataset: NAME, count: 100}`";
        let samples = variant.calibration().ok_or_else(|| self.missing(variant.recipe, "calibration", help))?;
        let (dataset, count) = self.samples(variant, &samples)?;
        Ok(Some(self.stage(variant, "calibration", &sample_axes(Some(&dataset), count))))
    }

    /// The dataset and the count that a model's `calibration` or `accuracy` comes to in this cell.
    pub(super) fn samples(&mut self, variant: &Variant<'p>, samples: &Samples) -> Planned<(Text, Option<NonZeroU32>)> {
        let scope = variant.scope();
        let dataset = self.note(scope.text(&samples.dataset))?;
        self.named::<Dataset>(&dataset)?;
        Ok((dataset, self.note(samples.count.as_ref().map(|count| count.value(&scope)).transpose())?))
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

    /// What a backend gives a stage that reads these names. What it does not read may need an axis that it lacks.
    pub(super) fn backend_setting(&mut self, variant: &Variant<'p>, reads: &Reads) -> Planned<Setting<'p>> {
        let (owner, backend) = self.backend(variant)?;
        for stated in variant.options(backend) {
            self.check_options(&owner.name, backend, stated)?;
        }
        let mut setting = Setting::new(owner, &variant.cell);
        let mut options = BTreeMap::new();
        let merged = variant.merged_options(backend);
        for (key, value) in merged.iter().filter_map(Node::entries).flatten() {
            if let Some(name) = key.text().filter(|name| reads.has("options", name)) {
                options.insert(name, self.note(setting.scope.tree(value))?);
            }
        }
        setting.scope = setting.scope.with("options", options);
        if reads.network() {
            let mut overrides = Overrides::default();
            if let Some((nodes, tuning)) = merged.as_ref().and_then(|all| all.get(NODES)).zip(backend.node_tuning()) {
                let precision = variant.cell.get("precision").unwrap_or_default();
                overrides = self.note(Overrides::read(nodes, &owner.name, tuning, precision, &setting.scope))?;
            }
            setting.nodes = Some(Arc::new(overrides));
            setting.scope = setting.scope.with("network", Network::default());
        }
        self.add_description(variant, backend, &mut setting)?;
        setting.params = backend.params.clone();
        setting.overrides = variant.benchmark.map(|(_, benchmark)| benchmark.params.clone()).unwrap_or_default();
        setting.params.retain(|name, _| reads.param(name));
        setting.overrides.retain(|name, _| reads.param(name));
        setting.env = backend.env.clone();
        setting.shared_inputs = backend.inputs.clone();
        setting.toolchain = backend.toolchain.as_ref();
        Ok(setting)
    }

    fn add_description(&mut self, variant: &Variant<'p>, backend: &Backend, setting: &mut Setting<'p>) -> Planned<()> {
        let (description, task) = self.description(variant, backend)?;
        setting.scope = setting.scope.clone().with("model", description);
        setting.described_by = task;
        Ok(())
    }

    pub(super) fn lower_model(&mut self, recipe: &'p Recipe, model: &'p Model, cell: &Cell) -> Planned<Work> {
        let benchmark = self.benchmark_named(cell.get(PARAMS_AXIS), None)?;
        let variant = &self.variant(recipe, model, users_axes(cell), benchmark);
        let stage = cell.get(STAGE_AXIS);
        if stage == Some(FILE_STAGE) {
            return self.lower_file(variant, cell.get(FORMAT_AXIS));
        }
        let (owner, backend) = self.backend(variant)?;
        if let Some(reason) = self.refusal(variant, backend) {
            return Ok(Work::Unsupported(reason));
        }
        let (key, step) = match stage {
            None => ("convert", &backend.convert),
            Some("float" | "simulate") => ("simulate", &backend.simulate),
            Some("samples" | "calibration") => ("prepare", &backend.prepare),
            Some("pack") => ("pack", &backend.pack),
            Some(profiling::ANALYSE) => (profiling::ANALYSE, &backend.analyse),
            Some(profiling::SENSITIVITY) => return self.lower_sensitivity(variant, cell),
            Some(profiling::TRACE) => return self.lower_trace(variant),
            Some(profiling::READ_TRACE) => return self.lower_read_trace(variant),
            Some(other) => {
                let error = Error::usage(format!("a model has no stage `{other}`"));
                return Err(self.report(error.help(text::suggest(other, STAGES))));
            }
        };
        let step = step.as_ref().ok_or_else(|| self.missing(owner, key, "add that stage to the backend"))?;
        let mut setting = self.backend_setting(variant, &variant.pairing(self.project, backend).step(Some(step)))?;
        if key == "prepare" {
            self.add_dataset(recipe, cell, &mut setting)?;
        }
        if matches!(key, "convert" | "simulate" | profiling::ANALYSE) {
            let help = "converted models are scored against it";
            let input = match describing_format(model) {
                Some(format) if stage == Some("float") && backend.formats().contains(&format.name()) => {
                    Some(self.described_input(variant, format))
                }
                _ => self.model_input(variant, backend)?,
            };
            setting.inputs.insert("model".to_owned(), input.ok_or_else(|| self.missing(recipe, ONNX, help))?);
            if let Some(calibration) = self.calibration(variant, backend)? {
                setting.inputs.insert("calibration".to_owned(), Input::of(calibration));
            }
        }
        if matches!(key, "simulate" | "pack" | profiling::ANALYSE) {
            setting.inputs.insert("samples".to_owned(), Input::of(self.stage(variant, "samples", cell)));
        }
        if matches!(stage, Some("simulate" | profiling::ANALYSE)) {
            setting.inputs.insert("converted".to_owned(), Input::of(self.conversion(variant, backend)));
            if backend.scores_itself {
                setting.inputs.insert("float".to_owned(), Input::of(self.stage(variant, "float", cell)));
            }
        }
        let mut build = self.build(step, setting)?;
        if stage.is_none() && read_format(model, backend).is_some() {
            build.converts = Some(demands(variant, backend));
        }
        Ok(Work::Build(Box::new(build)))
    }

    /// The model's own `score` step, if it has one, for these samples and the benchmark's cell.
    pub(super) fn own_score(&mut self, variant: &Variant<'p>, samples: &Cell) -> Planned<Option<Build>> {
        let Some(step) = &variant.model.score else { return Ok(None) };
        let mut setting = Setting::new(variant.recipe, &variant.cell);
        let (_, backend) = self.backend(variant)?;
        self.add_description(variant, backend, &mut setting)?;
        self.add_dataset(variant.recipe, samples, &mut setting)?;
        setting.inputs.insert("outputs".to_owned(), Input::Inferred);
        for stage in ["float", "samples"] {
            setting.inputs.insert(stage.to_owned(), Input::of(self.stage(variant, stage, samples)));
        }
        self.build(step, setting).map(Some)
    }

    /// `cell` has the axes that say which samples.
    fn add_dataset(&mut self, model: &Recipe, cell: &Cell, setting: &mut Setting<'p>) -> Planned<()> {
        if let Some(dataset) = self.describe_dataset(model, cell, setting)? {
            setting.inputs.insert("dataset".to_owned(), Input::of(self.want(dataset, &Cell::default())));
        }
        Ok(())
    }

    /// Gives templates `dataset`, and returns its recipe unless the samples are random.
    fn describe_dataset(
        &mut self,
        model: &Recipe,
        cell: &Cell,
        setting: &mut Setting<'p>,
    ) -> Planned<Option<&'p Recipe>> {
        let mut described = json!({"name": "of random inputs", "format": "random"});
        described["calibration"] = json!(cell.get(STAGE_AXIS) == Some("calibration"));
        for axis in &SAMPLE_AXES[1..] {
            let number = cell.get(axis).map(str::parse::<NonZeroU32>).transpose();
            described[axis] =
                json!(number.map_err(|_| self.report(Error::usage(format!("`{axis}` is a number from 1"))))?);
        }
        let named = cell.get("dataset").map(|name| self.named::<Dataset>(&beside(model, name))).transpose()?;
        if let Some((recipe, dataset)) = named {
            described["name"] = json!(recipe.name.value);
            described["format"] = json!(dataset.format);
        }
        setting.scope = setting.scope.clone().with("dataset", described);
        Ok(named.map(|(recipe, _)| recipe))
    }
}

fn demands(variant: &Variant, backend: &Backend) -> Demands {
    let options = variant.merged_options(backend);
    let nodes = options.iter().filter_map(|options| options.get(NODES)?.entries()).flatten();
    let names = nodes.filter_map(|(key, _)| Some(Text { value: key.text()?.to_owned(), span: key.span.clone() }));
    Demands {
        backend: variant.cell.get("backend").unwrap_or(FLOAT_BACKEND).to_owned(),
        accepts: backend.accepts.clone(),
        as_given: file::runs_as_given(variant.model, backend),
        precision: variant.cell.get("precision").unwrap_or_default().to_owned(),
        nodes: names.collect(),
        takes_patterns: backend.node_tuning().is_some(),
    }
}

/// A name that is written nowhere, so that an error about it points to the recipe.
pub(super) fn beside(recipe: &Recipe, name: &str) -> Text {
    Text { value: name.to_owned(), span: recipe.name.span.clone() }
}
