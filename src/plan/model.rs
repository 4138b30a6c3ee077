//! A model's tasks. A cell without a `stage` axis is a conversion; the stages are what scoring needs:
//!
//! - `samples`: a dataset, preprocessed for this model by the backend named `float`;
//! - `float`: the float model's outputs for those samples;
//! - `simulate`: a converted model's outputs for them, in the vendor's simulator.

use super::planner::{Planned, Planner, Reported};
use super::step::Setting;
use super::{Input, TaskIndex, Work};
use crate::base::{Error, Span};
use crate::recipe::{Axes, Backend, Cell, Dataset, Kind, Model, Node, Recipe, Samples, Text, Typed};
use serde_json::json;

const FLOAT_BACKEND: &str = "float";
/// The axes that tell one conversion from another.
const CONVERSION_AXES: [&str; 3] = ["backend", "precision", "variant"];

/// A dataset and how much of it, as the axes of a stage. No dataset means random inputs.
pub(super) fn sample_axes(dataset: Option<&Text>, count: Option<std::num::NonZeroU32>) -> Cell {
    let axes = [("dataset", dataset.map(|name| name.value.clone())), ("count", count.map(|count| count.to_string()))];
    axes.into_iter().fold(Cell::default(), |cell, (axis, value)| match value {
        Some(value) => cell.with(axis, &value),
        None => cell,
    })
}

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
    let (name, precision) = (cell.get("backend")?, cell.get("precision")?);
    if !backend.precisions.iter().any(|known| known == precision) {
        return Some(format!(
            "backend {name} has no {precision}, only {}",
            crate::base::text::list(&backend.precisions)
        ));
    }
    let variant = cell.get("variant").filter(|variant| !model.variants.contains_key(*variant))?;
    Some(format!("{} has no variant {variant}", recipe.id()))
}

impl<'p> Planner<'p> {
    /// The conversions, or the one stage, that a reference with these axes can mean.
    pub(super) fn model_cells(&mut self, recipe: &'p Recipe, wanted: &Axes, at: Option<&Span>) -> Planned<Vec<Cell>> {
        let model = Model::of(recipe).ok_or(Reported)?;
        let stated = wanted.iter().fold(Cell::default(), |cell, (axis, value)| cell.with(axis, value));
        if wanted.contains_key("stage") {
            return Ok(vec![only(&stated, &["stage", "dataset", "count", "backend", "precision", "variant"])]);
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
                cells.extend(variants.is_empty().then(|| cell.clone()));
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
        let mut axes = only(cell, if stage == "simulate" { &CONVERSION_AXES } else { &[] }).with("stage", stage);
        axes.0.extend(only(samples, &["dataset", "count"]).0);
        self.want(model, &axes)
    }

    /// What every stage of a backend is given.
    pub(super) fn backend_setting(
        &mut self,
        recipe: &'p Recipe,
        model: &Model,
        cell: &Cell,
    ) -> Planned<(&'p Backend, Setting<'p>)> {
        let name = cell.get("backend").unwrap_or(FLOAT_BACKEND);
        let (owner, backend) =
            self.named::<Backend>(&Text { value: name.to_owned(), span: recipe.name.span.clone() })?;
        let of_variant = cell.get("variant").and_then(|variant| model.variants.get(variant)?.get(name));
        let options =
            model.options.get(name).into_iter().chain(of_variant).cloned().reduce(|base: Node, over| over.over(&base));
        let mut setting = Setting::new(owner, cell);
        let options = options.filter(|options| !options.is_null()).map_or(json!({}), |options| json!(options));
        setting.scope =
            setting.scope.with("model", json!({"name": recipe.name, "input": model.input})).with("options", options);
        setting.params = backend.params.clone();
        setting.toolchain = backend.toolchain.as_ref();
        Ok((backend, setting))
    }

    pub(super) fn lower_model(&mut self, recipe: &'p Recipe, model: &'p Model, cell: &Cell) -> Planned<Work> {
        let (backend, mut setting) = self.backend_setting(recipe, model, cell)?;
        if let Some(reason) = refusal(recipe, model, backend, cell) {
            return Ok(Work::Unsupported(reason));
        }
        let mut give = |name: &str, input: Input| setting.inputs.insert(name.to_owned(), input);
        let stage = cell.get("stage");
        if stage != Some("samples") {
            give("model", self.bind(&model.onnx, &Cell::default())?);
        }
        if matches!(stage, Some("float" | "simulate")) {
            give("samples", Input::of(self.stage(recipe, "samples", cell, cell)));
        }
        if stage == Some("simulate") {
            give("converted", Input::of(self.conversion(recipe, cell)));
        }
        if backend.calibrated.iter().any(|precision| cell.get("precision") == Some(precision)) {
            let help = "a quantised conversion needs it: add `calibration: {dataset: NAME, count: 100}`";
            let Samples { dataset, count } =
                model.calibration.as_ref().ok_or_else(|| self.missing(recipe, "calibration", help))?;
            self.named::<Dataset>(dataset)?;
            give("calibration", Input::of(self.stage(recipe, "samples", &sample_axes(Some(dataset), *count), cell)));
        }
        let (key, step) = match stage {
            None => ("convert", &backend.convert),
            Some("float" | "simulate") => ("simulate", &backend.simulate),
            Some("samples") => {
                self.add_dataset(recipe, &mut setting)?;
                ("prepare", &backend.prepare)
            }
            Some(other) => {
                let error = Error::usage(format!("a model has no stage `{other}`"));
                return Err(self.report(error.help("the stages are samples, float and simulate")));
            }
        };
        let step = step.as_ref().ok_or_else(|| self.missing(setting.recipe, key, "add that stage to the backend"))?;
        self.build(step, setting)
    }

    fn add_dataset(&mut self, model: &Recipe, setting: &mut Setting<'p>) -> Planned<()> {
        let mut described = json!({"format": "random", "count": setting.cell.get("count")});
        if let Some(name) = setting.cell.get("dataset") {
            let (recipe, dataset) =
                self.named::<Dataset>(&Text { value: name.to_owned(), span: model.name.span.clone() })?;
            described["format"] = json!(dataset.format);
            setting.inputs.insert("dataset".to_owned(), Input::of(self.want(recipe, &Cell::default())));
        }
        setting.scope = setting.scope.clone().with("dataset", described);
        Ok(())
    }
}
