//! How an output was made, as an in-toto statement with a SLSA provenance predicate.
//!
//! `statement` writes one. `Statement` reads back what a later run needs of it: whose it is, and which files it names.

use super::{Builder, Built, Products};
use crate::plan::{Place, Plan, Work};
use boardrig_core::Digest;
use boardrig_store::Files;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::path::Path;

const BUILD_TYPE: &str = "urn:boardrig:build:v2";

/// The subjects are the build's files. The dependencies are each input file of the project, each output of another
/// task (whose own statement continues the chain), and the toolchain. The script, its variables and parameters and an
/// image's settings are there by their digests alone, since a statement is published.
pub fn statement(builder: &Builder, built: &Built, plan: &Plan, products: &Products) -> String {
    let mut dependencies = Vec::new();
    for (name, input) in builder.task.work.bindings().into_iter().flatten() {
        let from = if let [task] = input.tasks()[..] { Some(plan.tasks[task].id.as_str()) } else { None };
        if let Some(files) = builder.inputs.get(name) {
            dependencies.extend(resources(&format!("{name}/"), files, from));
        }
    }
    if let Work::Build(build) = &builder.task.work
        && let Place::Toolchain(toolchain) = build.place
        && let Ok(product) = products.get(toolchain)
    {
        let name = &plan.tasks[toolchain].id;
        dependencies
            .push(json!({"name": name, "digest": {"sha256": product.key}, "annotations": {"pin": product.summary}}));
    }
    let redacted = builder.keyed.redacted();
    let mut parameters = json!(BTreeMap::from_iter(redacted.parts.iter().chain(&redacted.params)));
    // A conversion's key leaves out its variant.
    parameters["task"] = json!(builder.task.id);
    let finished = Timestamp::from_second(built.action.finished).unwrap_or_default();
    let started = finished.checked_sub(SignedDuration::from_secs(built.action.seconds as i64)).unwrap_or(finished);
    let statement = json!({
        "_type": "https://in-toto.io/Statement/v1",
        "subject": resources("", &built.files, None),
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
    });
    serde_json::to_string_pretty(&statement).expect("a statement has string keys") + "\n"
}

/// Each file by its digest, with the task that it is `from`.
fn resources(prefix: &str, files: &Files, from: Option<&str>) -> Vec<Value> {
    let mut resources = Vec::new();
    for (path, item) in &files.0 {
        let Some(sha256) = item.entry.sha256() else { continue };
        let mut resource = json!({"name": format!("{prefix}{path}"), "digest": {"sha256": sha256}});
        if let Some(task) = from {
            resource["annotations"] = json!({"from": [task]});
        }
        resources.push(resource);
    }
    resources
}

/// A statement on disk. One that is missing, cut short or no JSON says nothing.
pub struct Statement(Value);

impl Statement {
    /// Reads whatever is at the path.
    pub fn read(path: &Path) -> Statement {
        Statement(serde_json::from_slice(&std::fs::read(path).unwrap_or_default()).unwrap_or_default())
    }

    /// Whether it is that of the build with this key, in today's form.
    pub fn describes(&self, key: &str) -> bool {
        let predicate = &self.0["predicate"];
        predicate["buildDefinition"]["buildType"] == BUILD_TYPE
            && predicate["runDetails"]["metadata"]["invocationId"] == key
    }

    /// The id of its task.
    pub fn task(&self) -> Option<&str> {
        self.0["predicate"]["buildDefinition"]["externalParameters"]["task"].as_str()
    }

    /// The digests of the build's files, by their paths in its folder.
    pub fn subjects(&self) -> BTreeMap<String, Digest> {
        let subjects = self.0["subject"].as_array().into_iter().flatten();
        BTreeMap::from_iter(subjects.filter_map(|subject| {
            let name = boardrig_recipe::inner_path(subject["name"].as_str()?)?;
            Some((name, subject["digest"]["sha256"].as_str()?.parse().ok()?))
        }))
    }
}
