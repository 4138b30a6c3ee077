//! How long each cell took the last time, so that the longest can start first. Losing the file only costs time.
//!
//! A cell that has never run is judged by those that have, in this run too.

use crate::estimates::Estimates;
use boardrig_core::fs;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::Path;
use std::time::Duration;

const FILE: &str = "cell-durations.json";
const FORMAT: u32 = 1;

#[derive(Default, Serialize, Deserialize)]
pub struct Durations {
    format: u32,
    seconds: BTreeMap<String, f64>,
    #[serde(skip)]
    estimates: Estimates,
    /// How many cells this run has noted, and how many it had when the queue was last put in order.
    #[serde(skip)]
    noted: usize,
    #[serde(skip)]
    noted_at_revision: usize,
}

/// A cell that is unlike any that has run may be the longest of all. Such cells are shuffled, so that the first few cover
/// every value of every axis, and the rest can be estimated.
fn unknown_length(id: &str) -> Duration {
    Duration::MAX - Duration::from_nanos(BuildHasherDefault::<DefaultHasher>::default().hash_one(id))
}

impl Durations {
    pub fn load(state_dir: &Path) -> Durations {
        let read =
            std::fs::read(state_dir.join(FILE)).ok().and_then(|json| serde_json::from_slice::<Durations>(&json).ok());
        let mut durations =
            read.filter(|read| read.format == FORMAT).unwrap_or(Durations { format: FORMAT, ..Durations::default() });
        for (id, seconds) in &durations.seconds {
            durations.estimates.add(id, *seconds);
        }
        durations
    }

    pub fn expected(&self, id: &str) -> Duration {
        let last_time = self.seconds.get(id).and_then(|seconds| Duration::try_from_secs_f64(*seconds).ok());
        last_time.or_else(|| self.estimates.of(id)).unwrap_or_else(|| unknown_length(id))
    }

    pub fn note(&mut self, id: &str, seconds: f64) {
        self.seconds.insert(id.to_owned(), seconds);
        self.estimates.add(id, seconds);
        self.noted += 1;
    }

    /// Whether enough has been learnt to put the queue in order again. Each time takes a look at every waiting cell, so
    /// it happens ever more seldom.
    pub fn take_revision(&mut self) -> bool {
        let is_due = self.noted > self.noted_at_revision + self.noted_at_revision / 8;
        if is_due {
            self.noted_at_revision = self.noted;
        }
        is_due
    }

    pub fn save(&self, state_dir: &Path) {
        if self.noted > 0
            && let Ok(json) = serde_json::to_vec(self)
        {
            let _ = fs::write_atomic(&state_dir.join(FILE), json);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::BTreeSet;

    #[test]
    fn new_cells_go_before_known_ones_and_the_first_of_them_cover_most_models() {
        let mut durations = Durations::default();
        durations.note("benchmark/old", 1e6);
        let mut cells = Vec::from_iter((0..16).flat_map(|model| (0..16).map(move |size| (model, size))));
        let expected =
            |(model, size): &(u32, u32)| durations.expected(&format!("benchmark/b[model={model},size={size}]"));
        assert!(cells.iter().all(|cell| expected(cell) > durations.expected("benchmark/old")));
        cells.sort_by_key(|cell| std::cmp::Reverse(expected(cell)));
        let models = BTreeSet::from_iter(cells[..32].iter().map(|(model, _)| model));
        assert!(models.len() > 8, "{models:?}");
    }
}
