//! The state of the board while a cell was measured: what its sensors read, and what it said of itself.

use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// Everything that was observed beside the metrics.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Conditions {
    /// Empty on a board without sensors. A reading that failed is left out, never stored as 0.
    pub telemetry: Vec<Series>,
    /// Stretches during which the board throttled, in seconds since the measurement's `started`.
    pub throttled: Vec<(f64, f64)>,
    /// What the board said of itself: `arch`, `cpu`, `kernel`, `libc`, `probe.NAME`, `setting.PATH` and so on.
    pub facts: BTreeMap<String, String>,
    /// Kernel messages that appeared while measuring.
    pub kernel_log: Vec<String>,
}

impl Conditions {
    /// The highest reading of any sensor of this quantity.
    pub fn peak(&self, quantity: Quantity) -> Option<f64> {
        let series = self.telemetry.iter().filter(|series| series.quantity == quantity);
        series.flat_map(|series| &series.points).map(|(_, value)| *value).reduce(f64::max)
    }

    /// Puts the readings of an attempt that began `delay` seconds earlier in front of these.
    pub(super) fn prepend(&mut self, earlier: Conditions, delay: f64) {
        for series in &mut self.telemetry {
            let before = earlier.telemetry.iter().filter(|other| other.name == series.name);
            let later = series.points.iter().map(|(at, value)| (at + delay, *value));
            series.points = before.flat_map(|other| other.points.iter().copied()).chain(later).collect();
        }
        let later = self.throttled.iter().map(|(from, to)| (from + delay, to + delay));
        self.throttled = earlier.throttled.into_iter().chain(later).collect();
        self.kernel_log.splice(0..0, earlier.kernel_log);
    }
}

/// One sensor's readings.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Series {
    pub name: String,
    pub quantity: Quantity,
    /// Seconds since the measurement's `started`, and the value in the quantity's unit.
    pub points: Vec<(f64, f64)>,
}

/// What a sensor measures, which fixes the unit of its readings.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Quantity {
    /// °C.
    Temperature,
    /// MHz.
    Clock,
    /// Percent.
    Load,
    /// MiB in use.
    Memory,
    /// W.
    Power,
    /// 1 while the condition holds, else 0.
    Throttle,
    Undervoltage,
    Other,
}
