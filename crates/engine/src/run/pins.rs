//! What a result records of everything upstream, so that a change in it has a named cause.

use super::Session;
use crate::plan::{Bindings, Build, TaskIndex};
use boardrig_core::Digest;
use boardrig_recipe::Kind;
use boardrig_results::metrics::units;
use boardrig_results::{Measurement, Metric};
use boardrig_store::{Action, Inputs};
use indexmap::IndexMap;
use std::collections::BTreeMap;

/// The digests of the inputs that are files of the project.
pub fn local_inputs(bindings: Option<&Bindings>, inputs: &Inputs) -> BTreeMap<String, Digest> {
    let paths = bindings.into_iter().flatten().filter(|(_, input)| input.path().is_some());
    paths.filter_map(|(name, _)| Some((name.clone(), inputs.get(name)?.digest()))).collect()
}

/// Adds the pins and keys of all that a cell needs, directly or not.
pub fn add_upstream(session: &Session, cell: TaskIndex, measurement: &mut Measurement) {
    let plan = session.plan;
    for index in plan.upstream(plan.tasks[cell].needs.iter().copied()) {
        let (task, Ok(product)) = (&plan.tasks[index], session.products.get(index)) else { continue };
        measurement
            .pins
            .insert(task.id.clone(), product.summary.clone().unwrap_or_else(|| shown(&product.files.digest())));
        measurement.pins.extend(
            product.local_inputs.iter().map(|(name, digest)| (format!("{} input {name}", task.id), shown(digest))),
        );
        measurement.builds.extend(product.key.filter(|_| product.action.is_some()).map(|key| key.to_string()));
    }
    for kind in [Kind::Model, Kind::Backend] {
        if let Some(recipe) = plan.tasks[cell].axes.get(kind.name()).and_then(|name| session.project.get(kind, name)) {
            measurement.pins.insert(recipe.id(), shown(&Digest::of_json(&recipe.content())));
        }
    }
}

pub fn shown(digest: &Digest) -> String {
    format!("sha256:{digest}")
}

/// What a build's parser read. A metric printed several times stands for its median.
pub fn build_metrics(build: &Build, action: &Action) -> IndexMap<String, Metric> {
    let rules = build.command.parser.iter().flat_map(|parser| &parser.metrics);
    let metrics = rules.filter_map(|(name, rule)| {
        let samples = action.metrics.get(name)?;
        let (value, n) = (boardrig_results::metrics::stats::median(samples)?, samples.len());
        Some((
            name.clone(),
            Metric {
                value,
                n,
                unit: units::stored(name, rule),
                better: units::better(name, rule),
                companion: rule.companion.unwrap_or_default(),
                ..Metric::default()
            },
        ))
    });
    metrics.collect()
}
