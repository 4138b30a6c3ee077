//! One of a model's `variants`: options by backend, beside a few keys that hold for every backend.

use crate::{Cell, Count, Node, Text};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::de::{self, Deserialize, Deserializer};
use std::collections::BTreeMap;

/// The option that overrides single nodes of a network.
pub const NODES: &str = "nodes";

/// Another way to convert a model.
#[derive(Clone, Debug, Default, JsonSchema)]
pub struct ModelVariant {
    /// Limits the variant to the cells that have these values, such as `{model: net, precision: int8}`.
    #[schemars(default)]
    pub only: IndexMap<String, Text>,
    /// Another `count` of the model's calibration samples.
    pub calibration: Option<VariantCalibration>,
    /// Overrides by node name or `*` pattern, such as `{conv7: {precision: high}}`, for every backend that takes them.
    /// `precision` is `int8`, one that the backend can raise to, or `high` for its highest. `on` is `CPU` or the
    /// accelerator, for which `NPU` always works.
    // Kept as a map with that one key, which is a layer of options like any other.
    #[schemars(rename = "nodes")]
    pub shared: Option<Node>,
    #[schemars(flatten)]
    pub options: BTreeMap<String, Node>,
}

/// What a variant changes of the model's `calibration`.
#[derive(Clone, Debug, serde::Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct VariantCalibration {
    /// How many samples to take from the dataset's start.
    pub count: Count,
}

impl<'de> Deserialize<'de> for ModelVariant {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Keys;
        impl<'de> de::Visitor<'de> for Keys {
            type Value = ModelVariant;

            fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
                f.write_str("a map of options by backend")
            }

            fn visit_map<A: de::MapAccess<'de>>(self, mut map: A) -> Result<ModelVariant, A::Error> {
                let mut variant = ModelVariant::default();
                while let Some(key) = map.next_key::<String>()? {
                    match key.as_str() {
                        "only" => variant.only = map.next_value()?,
                        "calibration" => variant.calibration = map.next_value()?,
                        NODES => variant.shared = Some(map.next_value::<Node>()?.under(NODES)),
                        _ => _ = variant.options.insert(key, map.next_value()?),
                    }
                }
                Ok(variant)
            }
        }
        deserializer.deserialize_map(Keys)
    }
}

impl ModelVariant {
    /// Whether it is worth converting for a backend: not if it only changes what other backends read.
    pub fn is_for(&self, backend: &str, takes_nodes: bool) -> bool {
        let is_for_all = self.options.is_empty() && self.shared.is_none();
        is_for_all || self.options.contains_key(backend) || (self.shared.is_some() && takes_nodes)
    }

    /// The first entry of `only` that this cell of this model does not have.
    pub fn limit_missed(&self, model: &str, cell: &Cell) -> Option<(&String, &Text)> {
        self.only.iter().find(|(axis, value)| {
            let own = if *axis == "model" { Some(model) } else { cell.get(axis) };
            own != Some(value)
        })
    }
}
