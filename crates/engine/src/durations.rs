//! How long each cell took the last time, so that the longest can start first. Losing the file only costs time.
//!
//! A cell that has never run is judged by those that have, in this run too.

use crate::estimates::Estimates;
use boardrig_core::fs;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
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

    /// A cell that is unlike any that has run may be the longest of all.
    pub fn expected(&self, id: &str) -> Duration {
        let last_time = self.seconds.get(id).and_then(|seconds| Duration::try_from_secs_f64(*seconds).ok());
        last_time.or_else(|| self.estimates.of(id)).unwrap_or(Duration::MAX)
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
