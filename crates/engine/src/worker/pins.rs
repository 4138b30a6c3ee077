//! What a result records of everything upstream, so that a change in it has a named cause.

use crate::LockedPlan;
use crate::plan::{Bindings, Build, TaskIndex};
use boardrig_core::Digest;
use boardrig_recipe::Kind;
use boardrig_results::metrics::{definitions, stats};
use boardrig_results::{Metric, Provenance};
use boardrig_store::{Action, Inputs};
use indexmap::IndexMap;
use std::collections::BTreeMap;

/// The digests of the inputs that are files of the project.
pub fn local_inputs(bindings: Option<&Bindings>, inputs: &Inputs) -> BTreeMap<String, Digest> {
    let paths = bindings.into_iter().flatten().filter(|(_, input)| input.path().is_some());
    paths.filter_map(|(name, _)| Some((name.clone(), inputs.get(name)?.digest()))).collect()
}

/// Adds the pins and keys of all that a cell needs, directly or not.
pub fn add_upstream(locked: &LockedPlan, cell: TaskIndex, provenance: &mut Provenance) {
    let plan = &locked.plan;
    for index in plan.upstream(plan.tasks[cell].needs.iter().copied()) {
        let Ok(product) = locked.products.get(index) else { continue };
        let task = &plan.tasks[index];
        let pin = product.summary.clone().unwrap_or_else(|| shown(&product.files.digest()));
        provenance.pins.insert(task.id.clone(), pin);
        provenance.commits.extend(product.commit.clone().map(|commit| (task.id.clone(), commit)));
        for (name, digest) in &product.local_inputs {
            provenance.pins.insert(format!("{} input {name}", task.id), shown(digest));
        }
        if product.action.is_some() {
            provenance.builds.extend(product.key.map(|key| key.to_string()));
        }
    }
    for kind in [Kind::Model, Kind::Backend] {
        if let Some(recipe) = plan.tasks[cell].axes.get(kind.name()).and_then(|name| locked.project.get(kind, name)) {
            provenance.pins.insert(recipe.id(), shown(&Digest::of_json(&recipe.content())));
        }
    }
}

/// A digest as a pin.
pub fn shown(digest: &Digest) -> String {
    format!("sha256:{digest}")
}

/// What a build's parser read. A metric printed several times stands for its median.
pub fn build_metrics(build: &Build, action: &Action) -> IndexMap<String, Metric> {
    let rules = build.command.parser.iter().flat_map(|parser| &parser.metrics);
    let metrics = rules.filter_map(|(name, rule)| {
        let samples = action.metrics.get(name)?;
        let values = Metric { value: stats::median(samples)?, n: samples.len(), ..Metric::default() };
        Some((name.clone(), definitions::from_rule(name, rule, values)))
    });
    metrics.collect()
}
