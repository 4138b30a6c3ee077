//! How an output was made, as an in-toto statement with a SLSA provenance predicate.

use super::{Builder, Built, Products};
use crate::plan::{Place, Plan, Work};
use boardrig_store::Entry;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

pub const BUILD_TYPE: &str = "urn:boardrig:build:v2";

/// The subjects are the build's files. The dependencies are each input file of the project, each output of another
/// task (whose own statement continues the chain), and the toolchain. The script, its variables and parameters and an
/// image's settings are there by their digests alone, since a statement is published.
pub fn statement(builder: &Builder, built: &Built, plan: &Plan, products: &Products) -> Value {
    let files = |prefix: &str, files: &boardrig_store::Files, from: Option<Vec<&str>>| -> Vec<Value> {
        let describe = |(path, item): (&String, &boardrig_store::Item)| {
            let Entry::File { sha256, .. } = item.entry else { return None };
            let mut resource = json!({"name": format!("{prefix}{path}"), "digest": {"sha256": sha256}});
            if let Some(from) = &from {
                resource["annotations"] = json!({"from": from});
            }
            Some(resource)
        };
        files.0.iter().filter_map(describe).collect()
    };
    let mut dependencies = Vec::new();
    for (name, input) in builder.task.work.bindings().into_iter().flatten() {
        let tasks = input.tasks();
        let from = (tasks.len() == 1).then(|| vec![plan.tasks[tasks[0]].id.as_str()]);
        dependencies.extend(
            builder.inputs.get(name).into_iter().flat_map(|input| files(&format!("{name}/"), input, from.clone())),
        );
    }
    if let Work::Build(build) = &builder.task.work
        && let Place::Toolchain(toolchain) = build.place
        && let Ok(product) = products.get(toolchain)
    {
        dependencies.push(json!({"name": plan.tasks[toolchain].id, "digest": {"sha256": product.key}, "annotations": {"pin": product.summary}}));
    }
    let mut redacted = builder.keyed.document.redacted();
    let mut parameters = redacted.parts;
    parameters.append(&mut redacted.params);
    let finished = Timestamp::from_second(built.action.finished).unwrap_or_default();
    let started = finished.checked_sub(SignedDuration::from_secs(built.action.seconds as i64)).unwrap_or(finished);
    json!({
        "_type": "https://in-toto.io/Statement/v1",
        "subject": files("", &built.files, None),
        "predicateType": "https://slsa.dev/provenance/v1",
        "predicate": {
            "buildDefinition": {
                "buildType": BUILD_TYPE,
                "externalParameters": parameters,
                "resolvedDependencies": dependencies,
            },
            "runDetails": {
                "builder": {"id": "urn:boardrig:builder", "version": {"boardrig": env!("CARGO_PKG_VERSION")}},
                "metadata": {"invocationId": builder.keyed.key, "startedOn": started, "finishedOn": finished},
            },
        },
    })
}
