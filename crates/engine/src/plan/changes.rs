//! What tells a search's trial from the cell that it started from.

use serde::Serialize;
use serde_json::Value;
use std::collections::BTreeMap;

/// What a search changes of a cell's conversion.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize)]
pub struct Changes {
    pub options: BTreeMap<String, Value>,
    pub calibration_count: Option<usize>,
    pub nodes: BTreeMap<String, NodeChange>,
}

/// One entry of the option `nodes`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct NodeChange {
    /// The accelerator, for a node that is moved there.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub on: Option<String>,
    pub precision: String,
}

impl Changes {
    /// Whether it is the cell as its recipes have it.
    pub fn is_original(&self) -> bool {
        *self == Changes::default()
    }

    /// The nodes that it gives a higher precision where they are.
    pub fn raised(&self) -> Vec<&String> {
        self.nodes.iter().filter(|(_, change)| change.on.is_none()).map(|(name, _)| name).collect()
    }

    /// The nodes that it moves to the accelerator.
    pub fn moved(&self) -> Vec<&String> {
        self.nodes.iter().filter(|(_, change)| change.on.is_some()).map(|(name, _)| name).collect()
    }

    /// The same, with this change to each of these nodes.
    pub fn with_nodes(&self, names: &[String], change: &NodeChange) -> Changes {
        let mut changes = self.clone();
        changes.nodes.extend(names.iter().map(|name| (name.clone(), change.clone())));
        changes
    }
}
