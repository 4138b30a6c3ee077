//! One cell's layers, from all the stages that know something of them, and two cells' layers side by side.

use super::{Analysed, Layer, Layers};
use indexmap::IndexMap;
use serde::Serialize;
use std::collections::{HashMap, HashSet};

/// If a conversion's error and that of rounding alone are this many times apart, the compiler does more than round.
const UNEXPLAINED_RATIO: f64 = 2.0;
/// A smaller error needs no explaining.
const HARMLESS_ERROR: f64 = 0.05;

/// All that is known of one cell's layers.
#[derive(Clone, Debug, Default)]
pub struct Profile {
    /// The cell's id.
    pub cell: String,
    /// In the order in which they run.
    pub layers: Vec<Layer>,
    pub analysed: Option<Analysed>,
    /// That of the real conversion.
    pub output_error: Option<f64>,
    pub notes: Vec<String>,
}

impl Profile {
    /// Lays one stage's layers over those so far. Its times replace all earlier ones, which would not add up with them.
    pub fn add(&mut self, mut stage: Layers) {
        stage.number_repeats();
        if stage.layers.iter().any(|layer| layer.ms.is_some()) {
            for layer in &mut self.layers {
                layer.ms = None;
                layer.is_estimated = false;
            }
        }
        let mut next = 0;
        for layer in stage.layers {
            match self.position(&layer) {
                Some(position) => {
                    self.layers[position].update(layer);
                    next = position + 1;
                }
                None => {
                    for other in &mut self.layers {
                        other.fused.retain(|name| *name != layer.name);
                    }
                    self.layers.insert(next, layer);
                    next += 1;
                }
            }
        }
        self.analysed = stage.analysed.or(self.analysed);
        self.notes.extend(stage.notes);
    }

    /// A vendor's table may have a row for a node that is fused. One that has a time of its own is not.
    fn position(&self, layer: &Layer) -> Option<usize> {
        let named = self.layers.iter().position(|other| other.name == layer.name && other.is_added == layer.is_added);
        if named.is_some() || layer.ms.is_some() {
            return named;
        }
        self.layers.iter().position(|other| other.fused.contains(&layer.name))
    }

    /// Drops the runtime's own operators that took no time and the nodes that it has fused after all, and says if rounding does not explain the error.
    pub fn finish(&mut self) {
        let timed = self.layers.iter().filter(|layer| layer.ms.is_some());
        let fused: HashSet<String> = timed.flat_map(|layer| layer.fused.clone()).collect();
        self.layers.retain(|layer| {
            let is_part = layer.error.is_none() && fused.contains(&layer.name);
            layer.ms.is_some() || !(layer.is_added || is_part)
        });
        self.group_subgraphs();
        let Some((real, analysed)) = self.output_error.zip(self.analysed) else { return };
        if real > HARMLESS_ERROR.max(UNEXPLAINED_RATIO * analysed.error) {
            let note = "rounding explains less than half of the conversion's error, so the ranking may miss its cause, \
                        such as an operator that the compiler approximates; see the vendor's figures";
            self.notes.push(note.to_owned());
        } else if analysed.error > HARMLESS_ERROR.max(UNEXPLAINED_RATIO * real) {
            let note = "the conversion has less than half the error of plain rounding, so its compiler already makes up \
                        for some of the errors that are shown";
            self.notes.push(note.to_owned());
        }
    }

    /// A compiler may list the branches of a network in turns, whereas each subgraph runs as a whole.
    fn group_subgraphs(&mut self) {
        let mut latest = 0;
        let mut placed = Vec::new();
        for layer in std::mem::take(&mut self.layers) {
            latest = layer.subgraph.map_or(latest, |own| latest.max(2 * own + 1));
            if layer.is_on_cpu() {
                latest += latest % 2;
            }
            placed.push((layer.subgraph.map_or(latest, |own| 2 * own + 1), layer));
        }
        placed.sort_by_key(|(place, _)| *place);
        self.layers = placed.into_iter().map(|(_, layer)| layer).collect();
    }

    /// The user's layers, the worst error first. Those without one follow, the slowest first.
    pub fn worst_first(&self) -> Vec<&Layer> {
        let mut layers = self.slowest_first();
        layers.retain(|layer| !layer.is_added);
        layers.sort_by(|one, other| other.error.unwrap_or(-1.0).total_cmp(&one.error.unwrap_or(-1.0)));
        layers
    }

    /// With the runtime's own operators.
    pub fn slowest_first(&self) -> Vec<&Layer> {
        let mut layers = Vec::from_iter(&self.layers);
        layers.sort_by(|one, other| other.ms.unwrap_or(-1.0).total_cmp(&one.ms.unwrap_or(-1.0)));
        layers
    }

    /// The sum of the layers' times, if any has one.
    pub fn total_ms(&self) -> Option<f64> {
        self.layers.iter().filter_map(|layer| layer.ms).reduce(|sum, ms| sum + ms)
    }

    /// Whether its times are a compiler's estimates.
    pub fn is_estimated(&self) -> bool {
        self.layers.iter().any(|layer| layer.is_estimated)
    }

    /// The headings of the vendor's figures.
    pub fn headings(&self) -> Vec<&String> {
        // A layer that has them all gives their order.
        let fullest = self.layers.iter().max_by_key(|layer| layer.figures.len());
        let layers = fullest.into_iter().chain(&self.layers);
        let all: indexmap::IndexSet<_> = layers.flat_map(|layer| layer.figures.keys()).collect();
        all.into_iter().collect()
    }

    /// Each layer's time here and in another cell, the largest change first. Nodes that either cell fuses count as one.
    pub fn time_changes(&self, other: &Profile) -> Vec<TimeChange> {
        let mut leads: HashMap<&str, &str> = HashMap::new();
        for layer in self.layers.iter().chain(&other.layers).filter(|layer| layer.ms.is_some()) {
            for name in &layer.fused {
                let [lead, fused] = [&layer.name, name].map(|name| lead_of(name, &leads));
                if lead != fused {
                    leads.insert(fused, lead);
                }
            }
        }
        let mut changes: IndexMap<&str, TimeChange> = IndexMap::new();
        for (side, profile) in [self, other].into_iter().enumerate() {
            for layer in profile.layers.iter().filter(|layer| layer.ms.is_some()) {
                let name = if layer.is_added { "the runtime's own operators" } else { lead_of(&layer.name, &leads) };
                let change = changes.entry(name).or_insert_with(|| TimeChange { name: name.to_owned(), ms: [0.0; 2] });
                change.ms[side] += layer.ms.unwrap_or(0.0);
            }
        }
        // A compiler estimates nothing for the CPU, which does not make a layer there free.
        for profile in [self, other].into_iter().filter(|profile| profile.is_estimated()) {
            for layer in profile.layers.iter().filter(|layer| layer.is_on_cpu() && layer.ms.is_none()) {
                changes.shift_remove(lead_of(&layer.name, &leads));
            }
        }
        let mut changes = Vec::from_iter(changes.into_values());
        changes.sort_by(|one, other| other.difference().abs().total_cmp(&one.difference().abs()));
        changes
    }
}

fn lead_of<'a>(mut name: &'a str, leads: &HashMap<&'a str, &'a str>) -> &'a str {
    while let Some(lead) = leads.get(name) {
        name = lead;
    }
    name
}

/// One layer's time in two cells.
#[derive(Debug, PartialEq, Serialize)]
pub struct TimeChange {
    pub name: String,
    pub ms: [f64; 2],
}

impl TimeChange {
    /// How much longer it takes in the second.
    pub fn difference(&self) -> f64 {
        self.ms[1] - self.ms[0]
    }
}

#[cfg(test)]
mod tests {
    use super::super::{CPU, fallbacks};
    use super::*;
    use serde_json::{Value, json};

    fn profile(stages: &[Value]) -> Profile {
        let mut profile = Profile::default();
        for layers in stages {
            profile.add(serde_json::from_value(json!({"layers": layers})).unwrap());
        }
        profile.finish();
        profile
    }

    #[test]
    fn measured_times_replace_every_estimate_and_a_fused_nodes_figures_go_to_its_layer() {
        let profile = profile(&[
            json!([{"name": "a", "fused": ["relu"], "ms": 5, "is_estimated": true}, {"name": "q", "is_added": true},
                   {"name": "b", "ms": 7, "is_estimated": true}]),
            json!([{"name": "relu", "figures": {"cosine": 0.5}}]),
            json!([{"name": "a", "error": 0.1}, {"name": "b", "error": 0.4}]),
            json!([{"name": "a", "ms": 1}, {"name": "copy", "is_added": true, "ms": 2}]),
        ]);
        assert_eq!(Vec::from_iter(profile.layers.iter().map(|layer| &layer.name)), ["a", "copy", "b"]);
        assert_eq!((profile.total_ms(), profile.is_estimated()), (Some(3.0), false));
        assert_eq!(profile.layers[0].figures["cosine"], Some(0.5));
        assert_eq!(Vec::from_iter(profile.worst_first().iter().map(|layer| &layer.name)), ["b", "a"]);
    }

    #[test]
    fn a_node_that_only_one_cell_fuses_is_not_blamed_for_that() {
        let fused = profile(&[json!([{"name": "a", "fused": ["add"], "ms": 3}, {"name": "b", "ms": 1}])]);
        let apart = profile(&[json!([{"name": "a", "ms": 1}, {"name": "add", "ms": 2}, {"name": "b", "ms": 1.5}])]);
        let changes = Vec::from_iter(fused.time_changes(&apart).into_iter().map(|one| (one.name, one.ms)));
        assert_eq!(changes, [("b".to_owned(), [1.0, 1.5]), ("a".to_owned(), [3.0, 3.0])]);
    }

    #[test]
    fn subgraphs_are_whole_and_a_layer_that_leaves_the_cpu_has_not_slowed() {
        let on_npu = |name: &str, part: u32| json!({"name": name, "device": "NPU", "subgraph": part, "ms": 1, "is_estimated": true});
        let split =
            profile(&[json!([on_npu("a", 0), {"name": "softmax", "device": CPU}, on_npu("b", 1), on_npu("side", 0)])]);
        assert_eq!(Vec::from_iter(split.layers.iter().map(|layer| &layer.name)), ["a", "side", "softmax", "b"]);
        let whole = profile(&[["a", "softmax", "b", "side"].iter().map(|name| on_npu(name, 0)).collect()]);
        assert_eq!(Vec::from_iter(split.time_changes(&whole).iter().map(TimeChange::difference)), [0.0; 3]);
    }

    #[test]
    fn only_a_fallback_between_two_parts_on_the_accelerator_splits_the_model() {
        let devices = [("in", CPU), ("a", "BPU"), ("softmax", CPU), ("b", "BPU"), ("out", CPU)];
        let profile =
            profile(&[devices.iter().map(|(name, device)| json!({"name": name, "device": device})).collect()]);
        let found =
            Vec::from_iter(fallbacks(&profile.layers).into_iter().map(|(layer, splits)| (&*layer.name, splits)));
        assert_eq!(found, [("in", false), ("softmax", true), ("out", false)]);
        assert!(
            fallbacks(&profile.layers[..1]).is_empty(),
            "a model that is all on the CPU has fallen back from nothing"
        );
    }
}
