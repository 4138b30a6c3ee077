//! Clock limits. One that is lowered under a measurement is throttling, and so is one that stands below what the
//! hardware can do, unless a recipe put it there.

use super::sensors::Meaning;
use super::telemetry::Snapshot;
use boardrig_core::text;
use std::collections::BTreeMap;

/// Drivers round a limit to a clock that exists.
const ROUNDING: f64 = 0.98;

/// The name of the sensor that reads the limit of a clock such as `cpu4`.
pub fn sensor_name(clock: &str) -> String {
    format!("clock limit of {clock}")
}

/// The limits during one cell, by the name of their sensor.
#[derive(Default)]
pub struct ClockLimits {
    /// Whether the board's type says that its power mode caps the clocks.
    is_capping_allowed: bool,
    /// The limits that the type's `settings` wrote, in MHz.
    written: BTreeMap<String, f64>,
    /// Each limit before the cell's `setup`, in MHz.
    before_setup: BTreeMap<String, f64>,
    /// Each limit when measuring began, and the hardware's highest clock.
    at_start: BTreeMap<String, (f64, f64)>,
}

impl ClockLimits {
    /// `settings` are the type's, by path.
    pub fn new(is_capping_allowed: bool, settings: &BTreeMap<String, String>) -> ClockLimits {
        let mut written = BTreeMap::new();
        for (path, value) in settings {
            let Ok(value) = value.parse::<f64>() else { continue };
            let (clock, megahertz) = match Vec::from_iter(path.rsplit('/'))[..] {
                ["scaling_max_freq", "cpufreq", cpu, ..] => (cpu.to_owned(), value / 1e3),
                ["scaling_max_freq", policy, ..] => (policy.replace("policy", "cpu"), value / 1e3),
                ["max_freq", device, ..] => (device.to_owned(), value / 1e6),
                _ => continue,
            };
            written.insert(sensor_name(&clock), megahertz);
        }
        ClockLimits { is_capping_allowed, written, ..ClockLimits::default() }
    }

    /// So that a limit which the cell's `setup` sets is known to be meant.
    pub fn note_before_setup(&mut self, snapshot: &Snapshot) {
        let limits = snapshot.readings.iter().filter(|reading| matches!(reading.meaning, Meaning::ClockLimit { .. }));
        self.before_setup.extend(limits.map(|limit| (limit.series.clone(), limit.value)));
    }

    /// How this reading of a limit shows throttling, if it does.
    pub fn check(&mut self, clock: &str, limit: f64, top: f64) -> Option<String> {
        let (start, _) = *self.at_start.entry(clock.to_owned()).or_insert((limit, top));
        let megahertz = text::number(limit);
        if limit < ROUNDING * start {
            return Some(format!("the {clock} fell from {} to {megahertz} MHz", text::number(start)));
        }
        let is_set_up_so = self.before_setup.get(clock).is_some_and(|before| *before != start);
        let is_meant = self.is_capping_allowed || is_set_up_so || self.written.get(clock) == Some(&start);
        let is_capped = limit < ROUNDING * top && !is_meant;
        is_capped.then(|| format!("the {clock} was capped at {megahertz} of {} MHz", text::number(top)))
    }

    /// The limits that stood below the hardware's, as facts of the result.
    pub fn facts(&self) -> impl Iterator<Item = (String, String)> {
        let capped = self.at_start.iter().filter(|(_, (limit, top))| *limit < ROUNDING * top);
        capped.map(|(clock, (limit, _))| (format!("setting.{clock}"), format!("{} MHz", text::number(*limit))))
    }
}
