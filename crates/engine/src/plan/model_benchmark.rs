//! The axes of a benchmark of models.
//!
//! A cell gets its model's matrix, a precision and a variant, and keeps only the axes that one of its stages reads. Two
//! cells that do the same work are then one, and not two results under different labels.

use super::model::{CONVERSION_AXES, Reads, Variant, distinct};
use super::planner::{Planned, Planner, Reported};
use boardrig_recipe::{Backend, Benchmark, Cell, Kind, Model, Recipe, Typed};

const FP32: &str = "fp32";

impl<'p> Planner<'p> {
    /// The cells of a model's matrix, without the axes for which the benchmark has values of its own.
    pub(super) fn model_axes(&mut self, recipe: &Recipe, model: &Model, benchmark: &Benchmark) -> Planned<Vec<Cell>> {
        let mut cells = self.model_matrix(recipe, model)?;
        for cell in &mut cells {
            cell.0.retain(|axis, _| !benchmark.matrix.has_axis(axis));
        }
        Ok(distinct(cells))
    }

    /// Each combination of the axes that `reads` names, from the model's matrix and the benchmark's.
    pub(super) fn values_of(&mut self, of: &Variant<'p>, benchmark: &Benchmark, reads: &Reads) -> Planned<Vec<Cell>> {
        let mut cells = vec![of.cell.clone()];
        if !reads.needs_more_than(&Cell::default()) {
            return Ok(cells);
        }
        cells.extend(self.model_axes(of.recipe, of.model, benchmark)?);
        for (axis, values) in benchmark.matrix.values().into_iter().filter(|(axis, _)| reads.axis(axis)) {
            let mut combined = Vec::new();
            for mut cell in distinct(cells) {
                for value in &values {
                    cell.0.insert(axis.to_owned(), (*value).clone());
                    combined.push(cell.clone());
                }
            }
            cells = combined;
        }
        cells.retain(|cell| !reads.needs_more_than(cell));
        Ok(cells)
    }

    /// Fills in what the matrix leaves open, and drops what a cell does not read. What no cell reads is an error.
    pub(super) fn complete_model_cells(
        &mut self,
        recipe: &'p Recipe,
        benchmark: &'p Benchmark,
        cells: Vec<Cell>,
    ) -> Planned<Vec<Cell>> {
        let mut complete = Vec::new();
        let mut anywhere = Reads::default();
        for cell in cells {
            let owner = cell.get("model").and_then(|name| self.project.get(Kind::Model, name)).ok_or(Reported)?;
            let model = Model::of(owner).ok_or(Reported)?;
            let open = self.variant(owner, model, cell, Some((recipe, benchmark)));
            let (_, backend) = self.backend(&open)?;
            for variant in self.with_defaults(open, backend) {
                let is_calibrated = self.is_calibrated(&variant, backend);
                let pairing = variant.pairing(self.project, backend);
                let reads = pairing.cell(is_calibrated, benchmark.simulate);
                anywhere = anywhere.and(pairing.anywhere());
                let mut cell = variant.cell.clone();
                cell.0.retain(|axis, _| is_always_kept(axis) || reads.axis(axis));
                complete.push(cell);
            }
        }
        self.check_all_read(recipe, benchmark, &anywhere);
        Ok(distinct(complete))
    }

    /// Adds the default precision and the model's variants, where the matrix leaves them open.
    fn with_defaults(&mut self, mut open: Variant<'p>, backend: &Backend) -> Vec<Variant<'p>> {
        if open.cell.get("precision").is_none() {
            let given = self.given_precision(&open, backend).filter(|given| given != FP32);
            if let Some(default) = given.as_ref().or(backend.precisions.first()) {
                open.cell = open.cell.with("precision", default);
            }
        }
        let names = open.variants(backend);
        if open.cell.get("variant").is_some() || names.is_empty() {
            return vec![open.clone()];
        }
        names.iter().map(|name| open.in_cell(open.cell.clone().with("variant", name))).collect()
    }

    fn check_all_read(&mut self, recipe: &Recipe, benchmark: &Benchmark, reads: &Reads) {
        // A recipe with a mistake may have lost the very line that reads it.
        if recipe.damaged {
            return;
        }
        for axis in benchmark.matrix.names().iter().filter(|axis| !is_always_kept(axis) && !reads.axis(axis)) {
            let name = &axis.value;
            let error = axis.error(format!("nothing reads the axis `{name}`, so its cells would all do the same work"));
            self.report(error.help(format!("use `{{{{ matrix.{name} }}}}` in the model or in `params`, or remove it")));
        }
        for (name, value) in benchmark.params.iter().filter(|(name, _)| !reads.param(name)) {
            let error =
                boardrig_core::Error::usage(format!("no backend of this benchmark reads the parameter `{name}`"));
            self.report(error.at(&value.span).help(boardrig_core::text::suggest(name, reads.params())));
        }
    }
}

fn is_always_kept(axis: &str) -> bool {
    CONVERSION_AXES.contains(&axis) || axis == "board" || axis == "model"
}
