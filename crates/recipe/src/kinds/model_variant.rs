//! One of a model's `variants`: options by backend, beside a few keys that hold for every backend.

use crate::{Count, Node, Text};
use schemars::JsonSchema;
use serde::de::{self, Deserialize, Deserializer};
use std::collections::BTreeMap;

/// The option that overrides single nodes of a network.
pub const NODES: &str = "nodes";

/// Another way to convert a model.
#[derive(Clone, Debug, Default, JsonSchema)]
pub struct ModelVariant {
    /// Limits it to the cells of this precision.
    pub precision: Option<Text>,
    /// Another `count` of the model's calibration samples.
    pub calibration: Option<VariantCalibration>,
    /// Overrides by node, such as `{conv7: {precision: high}}`, for every backend that takes them.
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
                        "precision" => variant.precision = map.next_value()?,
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
    pub fn is_for(&self, backend: &str, takes_nodes: bool, precision: &str) -> bool {
        let is_for_all = self.options.is_empty() && self.shared.is_none();
        let changes_backend = self.options.contains_key(backend) || (self.shared.is_some() && takes_nodes);
        (is_for_all || changes_backend) && self.precision.as_ref().is_none_or(|own| own.value == precision)
    }
}
