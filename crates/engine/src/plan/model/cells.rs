//! The cells of a model's tasks: which axes each has, and which of them a reference means.
//!
//! A task's cell has the user's axes that it reads, beside boardrig's own. A user's axis that has the name of one of
//! those is written with `own-` in front.

use super::super::planner::{Planned, Planner, Reported};
use super::Variant;
use super::reads::{Pairing, Reads};
use boardrig_core::{Result, Span, text};
use boardrig_recipe::{Axes, Backend, Benchmark, Cell, Kind, Model, ModelVariant, Recipe, Text, Typed};
use std::collections::{BTreeSet, HashSet};
use std::num::NonZeroU32;

/// The axes that every conversion has, whether or not its script reads them.
pub(in crate::plan) const CONVERSION_AXES: [&str; 3] = ["backend", "precision", "variant"];
/// Exactly `count` samples after the first `skip`, cut to at most `limit`. No dataset means random inputs.
pub(super) const SAMPLE_AXES: [&str; 5] = ["dataset", "count", "skip", "limit", HALF_AXIS];
/// Takes the first or the second half of the samples, after they have been dealt into two.
pub(in crate::plan) const HALF_AXIS: &str = "half";
pub(super) const STAGE_AXIS: &str = "stage";
/// Names the benchmark whose `params` the task reads.
pub(super) const PARAMS_AXIS: &str = "params";
/// Names a file of the model other than the one that describes it.
pub(super) const FORMAT_AXIS: &str = "format";
const OWN: &str = "own-";

pub(in crate::plan) fn with_number(cell: Cell, axis: &str, number: Option<NonZeroU32>) -> Cell {
    match number {
        Some(number) => cell.with(axis, &number.to_string()),
        None => cell,
    }
}

/// A dataset and how much of it, as the axes of a stage.
pub(in crate::plan) fn sample_axes(dataset: Option<&Text>, count: Option<NonZeroU32>) -> Cell {
    let mut cell = Cell::default();
    if let Some(name) = dataset {
        cell = cell.with("dataset", name.strip_prefix("dataset/").unwrap_or(name));
    }
    with_number(cell, "count", count)
}

/// The cell without its other axes.
pub(in crate::plan) fn only(cell: &Cell, axes: &[&str]) -> Cell {
    let mut kept = cell.clone();
    kept.0.retain(|axis, _| axes.contains(&axis.as_str()));
    kept
}

/// Whether a task uses this name for an axis of boardrig's own.
fn is_taken(axis: &str, is_stage: bool) -> bool {
    [STAGE_AXIS, PARAMS_AXIS].contains(&axis) || (is_stage && (SAMPLE_AXES.contains(&axis) || axis == FORMAT_AXIS))
}

impl Variant<'_> {
    /// The cell of a task that reads these names. `fixed` are the axes that it has in any case.
    pub(super) fn task_cell(&self, stage: Option<&str>, fixed: &[&str], reads: &Reads) -> Cell {
        let mut cell = only(&self.cell, fixed);
        for (axis, value) in &self.cell.0 {
            let is_users = !CONVERSION_AXES.contains(&axis.as_str()) && axis != "board" && axis != "model";
            if is_users && reads.axis(axis) {
                let name = if is_taken(axis, stage.is_some()) { format!("{OWN}{axis}") } else { axis.clone() };
                cell.0.insert(name, value.clone());
            }
        }
        if let Some((recipe, benchmark)) = self.benchmark
            && benchmark.params.keys().any(|name| reads.param(name))
        {
            cell = cell.with(PARAMS_AXIS, &recipe.name);
        }
        stage.into_iter().fold(cell, |cell, stage| cell.with(STAGE_AXIS, stage))
    }

    /// The user's axes that the cell's conversion reads, with their values.
    pub(in crate::plan) fn converted_axes(&self, reads: &Reads) -> Axes {
        users_axes(&self.task_cell(None, &[], reads)).axes()
    }

    /// The cell of a stage that has the board and all of the user's axes.
    pub(super) fn whole_cell(&self, stage: &str) -> Cell {
        self.task_cell(Some(stage), &[&CONVERSION_AXES[..], &["board"]].concat(), &Reads::every_axis())
    }
}

/// The user's axes in a task's cell, under their own names.
pub(super) fn users_axes(task: &Cell) -> Cell {
    let is_stage = task.get(STAGE_AXIS).is_some();
    let mut cell = Cell::default();
    for (axis, value) in task.0.iter().filter(|(axis, _)| !is_taken(axis, is_stage)) {
        let renamed = axis.strip_prefix(OWN).filter(|name| is_taken(name, is_stage));
        cell.0.insert(renamed.unwrap_or(axis).to_owned(), value.clone());
    }
    cell
}

/// The cells in their order, without repeats.
pub(in crate::plan) fn distinct(mut cells: Vec<Cell>) -> Vec<Cell> {
    let mut seen = HashSet::new();
    cells.retain(|cell| seen.insert(cell.axes()));
    cells
}

impl<'p> Planner<'p> {
    /// The cells of a model's own matrix. An axis that neither the model nor any backend reads is an error.
    pub(in crate::plan) fn model_matrix(&mut self, recipe: &Recipe, model: &Model) -> Planned<Vec<Cell>> {
        for axis in model.matrix.names().iter().filter(|axis| !CONVERSION_AXES.contains(&axis.as_str())) {
            if !self.is_read(model, axis) && !recipe.damaged {
                let error = axis.error(format!("nothing reads the axis `{}` of {}", axis.value, recipe.id()));
                let help = format!("use it, as in `shape: [1, \"{{{{ matrix.{} }}}}\"]`, or remove it", axis.value);
                return Err(self.report(error.help(help)));
            }
        }
        for variant in model.variants.values() {
            for (axis, value) in &variant.only {
                let _ = self.note(self.check_limit(model, variant, axis, value));
            }
        }
        self.note(model.matrix.cells())
    }

    /// Whether the model or any backend reads this axis.
    fn is_read(&self, model: &Model, axis: &str) -> bool {
        let project = self.project;
        let of_variants = model.variants.values().flat_map(|variant| variant.options.values().chain(&variant.shared));
        let options = Vec::from_iter(of_variants.chain(model.options.values()));
        project.of_kind(Kind::Backend).filter_map(Backend::of).any(|backend| {
            let options = options.iter().copied().chain(&backend.options).collect();
            let calibration = model.calibration.clone();
            let pairing =
                Pairing { project, model, backend, options, calibration, limits: Vec::new(), benchmark: None };
            pairing.anywhere().axis(axis)
        })
    }

    /// A variant with a misspelt entry under `only` would be no benchmark's cell.
    fn check_limit(&self, model: &Model, variant: &ModelVariant, axis: &str, value: &Text) -> Result<()> {
        let project = self.project;
        let known: BTreeSet<&String> = match axis {
            "model" => return project.find(value, &[Kind::Model], Some(&value.span)).map(drop),
            "precision" => {
                let backends = project.of_kind(Kind::Backend).filter(|backend| {
                    variant.options.is_empty() || variant.options.contains_key(backend.name.as_str())
                });
                backends.filter_map(Backend::of).flat_map(|backend| &backend.precisions).collect()
            }
            // A benchmark may give an axis any value, and its `params` may read any axis.
            _ if !["board", "backend", "variant"].contains(&axis)
                && (self.is_read(model, axis) || self.has_axis(axis)) =>
            {
                return Ok(());
            }
            _ => {
                let error = value.error(format!("a variant cannot be limited by `{axis}`"));
                return Err(error.help("`only` takes `model`, `precision`, and the axes that a conversion reads"));
            }
        };
        if known.contains(&value.value) {
            return Ok(());
        }
        let error = value.error(format!("no backend of this variant has the precision `{}`", value.value));
        Err(error.help(text::suggest(value, known)))
    }

    fn has_axis(&self, axis: &str) -> bool {
        let mut benchmarks = self.project.own_recipes().filter_map(Benchmark::of);
        benchmarks.any(|benchmark| benchmark.matrix.has_axis(axis))
    }

    /// The conversions, or the stages, that a reference can mean. `wanted` has the axes that it `stated`, over those of
    /// the cell that it is written in.
    pub(in crate::plan) fn model_cells(
        &mut self,
        recipe: &'p Recipe,
        stated: &Axes,
        wanted: &Axes,
        at: Option<&Span>,
    ) -> Planned<Vec<Cell>> {
        let model = Model::of(recipe).ok_or(Reported)?;
        let mut matrix = self.model_matrix(recipe, model)?;
        if stated.contains_key(STAGE_AXIS) {
            let inherited = [&SAMPLE_AXES[..], &CONVERSION_AXES].concat();
            let file = Reads::of_file(self.project, model);
            for cell in &mut matrix {
                cell.0.retain(|axis, _| file.axis(axis));
                for (axis, value) in wanted {
                    if stated.contains_key(axis) || inherited.contains(&axis.as_str()) || file.axis(axis) {
                        set(cell, axis, value);
                    }
                }
            }
            return Ok(distinct(matrix));
        }
        let backends = match wanted.get("backend") {
            Some(name) => vec![self.note(self.project.find(name, &[Kind::Backend], at))?],
            None => self.portable_backends(),
        };
        let benchmark = self.benchmark_named(stated.get(PARAMS_AXIS).map(String::as_str), at)?;
        let mut cells = Vec::new();
        for mut cell in matrix {
            for (axis, value) in wanted.iter().filter(|(axis, _)| !is_taken(axis, false)) {
                set(&mut cell, axis.strip_prefix(OWN).filter(|name| is_taken(name, false)).unwrap_or(axis), value);
            }
            cell.0.retain(|axis, _| !CONVERSION_AXES.contains(&axis.as_str()));
            for (name, backend) in backends.iter().filter_map(|recipe| Some((&recipe.name, Backend::of(recipe)?))) {
                let variant = self.variant(recipe, model, cell.clone().with("backend", name), benchmark);
                cells.extend(self.conversions(&variant, backend, wanted.get("variant")));
            }
        }
        Ok(distinct(cells))
    }

    /// The cells of a backend's conversions, at each precision and in each variant.
    fn conversions(&mut self, of: &Variant<'p>, backend: &Backend, named: Option<&String>) -> Vec<Cell> {
        let mut precisions = backend.precisions.clone();
        precisions.extend(self.given_precision(of, backend));
        let mut cells = Vec::new();
        for precision in &precisions {
            let cell = of.cell.clone().with("precision", precision);
            let mut names = of.in_cell(cell.clone()).variants(backend);
            names.extend(named.filter(|name| of.model.variants.contains_key(*name)));
            names.sort();
            let mut each: Vec<Cell> = names.iter().map(|name| cell.clone().with("variant", name)).collect();
            if each.is_empty() {
                each.push(cell);
            }
            for cell in each {
                cells.push(self.conversion_cell(&of.in_cell(cell), backend));
            }
        }
        cells
    }

    pub(super) fn conversion_cell(&mut self, variant: &Variant<'p>, backend: &Backend) -> Cell {
        let is_calibrated = self.is_calibrated(variant, backend);
        variant.task_cell(None, &CONVERSION_AXES, &variant.pairing(self.project, backend).conversion(is_calibrated))
    }

    pub(super) fn benchmark_named(
        &mut self,
        name: Option<&str>,
        at: Option<&Span>,
    ) -> Planned<Option<(&'p Recipe, &'p Benchmark)>> {
        let Some(name) = name else { return Ok(None) };
        let recipe = self.note(self.project.find(name, &[Kind::Benchmark], at))?;
        Ok(Some((recipe, Benchmark::of(recipe).ok_or(Reported)?)))
    }

    pub(in crate::plan) fn portable_backends(&self) -> Vec<&'p Recipe> {
        self.project
            .of_kind(Kind::Backend)
            .filter(|recipe| Backend::of(recipe).is_some_and(|backend| backend.portable))
            .collect()
    }
}

/// Sets an axis from a reference, which has only its text. A value that the cell has keeps its quotes, or lack of them.
fn set(cell: &mut Cell, axis: &str, value: &str) {
    if cell.get(axis) != Some(value) {
        *cell = std::mem::take(cell).with_unquoted(axis, value);
    }
}
