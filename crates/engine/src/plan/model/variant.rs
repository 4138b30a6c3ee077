//! A model in one cell, and the options that its recipe and the cell's variant give that cell's backend.

use super::super::planner::Planner;
use super::FLOAT_BACKEND;
use super::reads::Pairing;
use boardrig_recipe::{Backend, Benchmark, Cell, Model, ModelVariant, Node, Project, Recipe, Samples};
use std::collections::BTreeMap;
use std::rc::Rc;

/// A model with a value for each of the user's axes, and perhaps a backend and a precision among them.
#[derive(Clone)]
pub(in crate::plan) struct Variant<'p> {
    pub recipe: &'p Recipe,
    pub model: &'p Model,
    pub cell: Cell,
    /// The benchmark whose `params` are laid over the backend's.
    pub benchmark: Option<(&'p Recipe, &'p Benchmark)>,
    /// The variants that a search has made up, beside the model's own.
    trials: Rc<BTreeMap<String, ModelVariant>>,
}

impl<'p> Variant<'p> {
    pub(in crate::plan) fn pairing<'a>(&'a self, project: &'a Project, backend: &'a Backend) -> Pairing<'a> {
        let options = backend.options.iter().chain(self.options(backend)).collect();
        let benchmark = self.benchmark.map(|(_, benchmark)| benchmark);
        let limits = self.stated().iter().flat_map(|stated| stated.only.keys().cloned()).collect();
        Pairing { project, model: self.model, backend, options, calibration: self.calibration(), limits, benchmark }
    }

    /// The same model, in another cell.
    pub(in crate::plan) fn in_cell(&self, cell: Cell) -> Variant<'p> {
        Variant { cell, ..self.clone() }
    }

    /// What the cell's `variant` stands for.
    pub(in crate::plan) fn stated(&self) -> Option<&ModelVariant> {
        let name = self.cell.get("variant")?;
        self.trials.get(name).or(self.model.variants.get(name))
    }

    /// What the model, and then its variant, set for the cell's backend.
    pub(super) fn options(&self, backend: &Backend) -> impl Iterator<Item = &Node> {
        let name = self.cell.get("backend").unwrap_or(FLOAT_BACKEND);
        let takes_nodes = backend.node_tuning().is_some();
        let shared = if takes_nodes { self.stated().and_then(|stated| stated.shared.as_ref()) } else { None };
        let own = self.stated().and_then(|stated| stated.options.get(name));
        [self.model.options.get(name), shared, own].into_iter().flatten().filter(|stated| !stated.is_null())
    }

    /// The model's calibration samples, in the variant's count.
    pub(in crate::plan) fn calibration(&self) -> Option<Samples> {
        let mut samples = self.model.calibration.clone()?;
        if let Some(changed) = self.stated().and_then(|stated| stated.calibration.as_ref()) {
            samples.count = Some(changed.count.clone());
        }
        Some(samples)
    }

    /// The names of the model's variants that are worth converting in this cell.
    pub(in crate::plan) fn variants(&self, backend: &Backend) -> Vec<&'p String> {
        let name = self.cell.get("backend").unwrap_or_default();
        let variants = self.model.variants.iter().filter(|(_, variant)| {
            variant.is_for(name, backend.node_tuning().is_some())
                && variant.limit_missed(&self.recipe.name, &self.cell).is_none()
        });
        variants.map(|(name, _)| name).collect()
    }

    /// The backend's defaults, under the model's options, under the variant's.
    pub(in crate::plan) fn merged_options(&self, backend: &Backend) -> Option<Node> {
        Some(self.options(backend).fold(backend.options.clone()?, |base, stated| stated.over(&base)))
    }

    /// Why the variant that a benchmark names does not suit this cell, if it does not.
    pub(super) fn misfit(&self, backend: &Backend) -> Option<String> {
        let name = self.cell.get("variant")?;
        let Some(stated) = self.stated() else { return Some(format!("{} has no variant {name}", self.recipe.id())) };
        // A stage that does not read an axis does not have it.
        if let Some((axis, value)) = stated.limit_missed(&self.recipe.name, &self.cell)
            && (axis == "model" || self.cell.get(axis).is_some())
        {
            return Some(format!("variant {name} is only for {axis} {}", value.value));
        }
        if stated.shared.is_some() && backend.node_tuning().is_none() {
            return Some(format!("variant {name} has `nodes`, which backend {} lacks", self.cell.get("backend")?));
        }
        None
    }
}

impl<'p> Planner<'p> {
    pub(in crate::plan) fn variant(
        &self,
        recipe: &'p Recipe,
        model: &'p Model,
        cell: Cell,
        benchmark: Option<(&'p Recipe, &'p Benchmark)>,
    ) -> Variant<'p> {
        Variant { recipe, model, cell, benchmark, trials: self.trials.variants.clone() }
    }
}
