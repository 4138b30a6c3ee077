//! How long each cell took the last time, so that the longest can start first. Losing the file only costs time.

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
    is_changed: bool,
}

impl Durations {
    pub fn load(state_dir: &Path) -> Durations {
        let read =
            std::fs::read(state_dir.join(FILE)).ok().and_then(|json| serde_json::from_slice::<Durations>(&json).ok());
        read.filter(|read| read.format == FORMAT).unwrap_or(Durations { format: FORMAT, ..Durations::default() })
    }

    /// A cell that has never run may be the longest of all.
    pub fn expected(&self, id: &str) -> Duration {
        self.seconds.get(id).and_then(|seconds| Duration::try_from_secs_f64(*seconds).ok()).unwrap_or(Duration::MAX)
    }

    pub fn note(&mut self, id: &str, seconds: f64) {
        self.seconds.insert(id.to_owned(), seconds);
        self.is_changed = true;
    }

    pub fn save(&self, state_dir: &Path) {
        if self.is_changed
            && let Ok(json) = serde_json::to_vec(self)
        {
            let _ = fs::write_atomic(&state_dir.join(FILE), json);
        }
    }
}
