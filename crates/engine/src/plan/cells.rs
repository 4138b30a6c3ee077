//! Which cells of a recipe a reference or a target means. A recipe's matrix is expanded once, and then looked up.

use super::planner::{Planned, Planner, Reported};
use boardrig_core::{Error, Span, text};
use boardrig_recipe::{Axes, Body, Cell, Kind, Recipe, task_id};
use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;

#[derive(Default)]
pub(super) struct Cells {
    all: Vec<Cell>,
    axes: BTreeSet<String>,
    /// Lets each cell of a large matrix find its counterpart in another without a search.
    by_axes: HashMap<Axes, usize>,
}

impl From<Vec<Cell>> for Cells {
    fn from(all: Vec<Cell>) -> Self {
        let axes = all.iter().flat_map(|cell| cell.0.keys().cloned()).collect();
        let by_axes = all.iter().enumerate().map(|(index, cell)| (cell.axes(), index)).collect();
        Cells { all, axes, by_axes }
    }
}

pub(super) struct Selection {
    pub cells: Vec<Cell>,
    /// Whether an axis was left open, even if it has a single value.
    pub gathered: bool,
}

impl<'p> Planner<'p> {
    /// The cells that have the `stated` values, and the `consumer`'s values on any other axis that both have.
    pub(super) fn select(
        &mut self,
        recipe: &'p Recipe,
        stated: &Axes,
        consumer: &Cell,
        at: Option<&Span>,
    ) -> Planned<Selection> {
        if self.is_too_large {
            return Err(Reported);
        }
        let mut wanted = consumer.axes();
        wanted.extend(stated.clone());
        let cells = match recipe.kind {
            Kind::Model => Rc::new(self.model_cells(recipe, stated, &wanted, at)?.into()),
            _ => self.cells_of(recipe)?,
        };
        wanted.retain(|axis, _| cells.axes.contains(axis) || stated.contains_key(axis));
        let found = match cells.by_axes.get(&wanted) {
            Some(index) if wanted.len() == cells.axes.len() => vec![cells.all[*index].clone()],
            _ => cells.all.iter().filter(|cell| cell.has(stated) && agrees(cell, &wanted)).cloned().collect(),
        };
        if found.is_empty() && !cells.all.is_empty() {
            return Err(self.report(at.into_iter().fold(no_such_cell(recipe, &cells, &wanted), Error::at)));
        }
        let gathered = found.len() != 1 || found[0].0.keys().any(|axis| !wanted.contains_key(axis));
        Ok(Selection { cells: found, gathered })
    }

    fn cells_of(&mut self, recipe: &'p Recipe) -> Planned<Rc<Cells>> {
        if let Some(cells) = self.cells.get(&std::ptr::from_ref(recipe)) {
            return Ok(cells.clone());
        }
        let cells = Rc::new(Cells::from(match recipe.body.as_ref().ok_or(Reported)? {
            Body::Step(step) => self.note(step.matrix.cells())?,
            Body::Image(image) => self.note(image.matrix.image_cells())?,
            Body::Benchmark(benchmark) => self.benchmark_cells(recipe, benchmark)?,
            _ => vec![Cell::default()],
        }));
        self.cells.insert(recipe, cells.clone());
        Ok(cells)
    }
}

/// Whether the cell has the wanted value on each of those axes that it has.
fn agrees(cell: &Cell, wanted: &Axes) -> bool {
    wanted.iter().all(|(axis, value)| cell.get(axis).is_none_or(|own| own == value))
}

fn no_such_cell(recipe: &Recipe, cells: &Cells, wanted: &Axes) -> Error {
    let error = Error::usage(format!("there is no cell {}", task_id(recipe.kind, &recipe.name, wanted)));
    for (axis, value) in wanted {
        let values: BTreeSet<&str> = cells.all.iter().filter_map(|cell| cell.get(axis)).collect();
        if values.is_empty() {
            return error.help(format!("it has no axis `{axis}`; {}", text::suggest(axis, &cells.axes)));
        }
        if !values.contains(value.as_str()) {
            return error.help(format!("`{axis}` has no value `{value}`; {}", text::suggest(value, values)));
        }
    }
    error.help("its matrix excludes that combination")
}
