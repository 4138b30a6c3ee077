//! What the sensors saw around one cell's invocations, and whether that spoils its result.

use super::limits::ClockLimits;
use super::sensors::{Meaning, Reading};
use super::telemetry::Sample;
use boardrig_core::text;
use boardrig_results::{Flag, Measurement, Quantity, Series};
use indexmap::{IndexMap, IndexSet};
use std::collections::{BTreeMap, HashMap};
use std::time::Instant;

pub struct Evidence {
    origin: Instant,
    limit: Option<f64>,
    series: IndexMap<String, Series>,
    throttled: Vec<(f64, f64)>,
    /// Whether the last of those stretches lasted to the latest reading.
    is_throttling: bool,
    notes: IndexSet<String>,
    clock_limits: ClockLimits,
    /// Whether a clock was capped before measuring began.
    was_capped: bool,
    /// Each flag with the first reason for it.
    pub faults: BTreeMap<Flag, String>,
}

impl Evidence {
    pub fn new(origin: Instant, limit: Option<f64>, clock_limits: ClockLimits) -> Evidence {
        let (series, throttled, notes, faults) = Default::default();
        Evidence {
            origin,
            limit,
            series,
            throttled,
            is_throttling: false,
            notes,
            clock_limits,
            was_capped: false,
            faults,
        }
    }

    pub fn seconds(&self, at: Instant) -> f64 {
        at.saturating_duration_since(self.origin).as_secs_f64()
    }

    pub fn fault(&mut self, flag: Flag, reason: String) {
        self.faults.entry(flag).or_insert(reason);
    }

    pub fn first_throttle(&self) -> Option<f64> {
        self.throttled.first().map(|span| span.0)
    }

    /// So that a clock limit which the cell's `setup` sets is known to be meant.
    pub fn record_before_setup(&mut self, sample: &Sample) {
        for reading in &sample.readings {
            if matches!(reading.meaning, Meaning::ClockLimit { .. }) {
                self.clock_limits.note_before_setup(&reading.series, reading.value);
            }
        }
    }

    /// Takes the readings from just before an invocation to just after it. Invocations count from 1.
    pub fn record(&mut self, invocation: usize, samples: &[Sample]) {
        let mut counts: HashMap<&str, (f64, f64)> = HashMap::new();
        for (index, sample) in samples.iter().enumerate() {
            let at = self.seconds(sample.at);
            let is_earlier = (invocation, index) == (1, 0);
            let when = if is_earlier {
                "already before the first invocation".to_owned()
            } else {
                format!("in invocation {invocation}")
            };
            // A sample need not hold every sensor, so one without a word on throttling ends no stretch.
            let (mut says_throttle, mut throttled_since) = (false, None);
            for Reading { series, meaning, value, .. } in &sample.readings {
                let (flag, since) = match *meaning {
                    Meaning::Level(quantity) => {
                        self.add_point(series, quantity, (at, *value));
                        says_throttle |= quantity == Quantity::Throttle;
                        match (quantity, self.limit) {
                            (Quantity::Temperature, Some(limit)) if *value > limit => {
                                let (value, limit) = (text::number(*value), text::number(limit));
                                self.fault(
                                    Flag::Overheated,
                                    format!("{series} was at {value} °C {when}, over the limit of {limit} °C"),
                                );
                                continue;
                            }
                            (Quantity::Throttle, _) if *value > 0.0 => (Flag::Throttled, at),
                            (Quantity::Undervoltage, _) if *value > 0.0 => (Flag::Undervoltage, at),
                            _ => continue,
                        }
                    }
                    Meaning::ClockLimit { top } => {
                        says_throttle = true;
                        let Some(how) = self.clock_limits.check(series, *value, top) else { continue };
                        self.was_capped |= is_earlier;
                        self.fault(Flag::Throttled, format!("{how} {when}"));
                        (Flag::Throttled, at)
                    }
                    Meaning::Count(flag) => match counts.insert(series, (at, *value)) {
                        Some((then, earlier)) if *value > earlier => (flag, then),
                        _ => {
                            if is_earlier && *value > 0.0 {
                                let what = condition(flag);
                                self.notes.insert(format!("sensor {series} remembers {what} from before this measurement, which does not count against it"));
                            }
                            continue;
                        }
                    },
                };
                self.fault(flag, format!("sensor {series} reported {} {when}", condition(flag)));
                if flag == Flag::Throttled {
                    throttled_since = Some(since.min(throttled_since.unwrap_or(at)));
                }
            }
            if says_throttle || throttled_since.is_some() {
                match (self.throttled.last_mut().filter(|_| self.is_throttling), throttled_since) {
                    (Some(span), _) => span.1 = at,
                    (None, since) => self.throttled.extend(since.map(|since| (since, at))),
                }
                self.is_throttling = throttled_since.is_some();
            }
        }
    }

    fn add_point(&mut self, name: &str, quantity: Quantity, point: (f64, f64)) {
        let new = || Series { name: name.to_owned(), quantity, points: Vec::new() };
        let points = &mut self.series.entry(name.to_owned()).or_insert_with(new).points;
        // The reading after one invocation is also the one before the next.
        if points.last() != Some(&point) {
            points.push(point);
        }
    }

    pub fn add_to(self, result: &mut Measurement) {
        result.conditions.telemetry = self.series.into_values().collect();
        result.conditions.throttled = self.throttled;
        result.flags.extend(self.faults.keys());
        result.conditions.facts.extend(self.clock_limits.facts());
        result.add_notes(self.notes);
    }

    /// What to do about the result.
    pub fn advice(&self) -> &'static str {
        match self.faults.keys().next_back() {
            None => "stop what else changes the board's settings",
            Some(Flag::Undervoltage) => "give the board a stronger power supply or a shorter cable",
            Some(Flag::Rebooted) => "look at the board's power supply, its watchdog and its console",
            Some(Flag::Busy) => {
                "stop what else runs on the board; if that load is meant, allow it with `max_idle_load`"
            }
            Some(Flag::Unsteady) if self.faults.len() == 1 => {
                "look for heat that no sensor shows, or a leak; `thermal: {allow_throttling: true}` keeps such a result"
            }
            Some(Flag::Implausible) => {
                "check that the tool really ran the work, and that the parser reads the right number"
            }
            Some(Flag::Throttled) if self.was_capped => {
                "lift the limit; if it is meant, write it in the board type's `settings`, or say `capped_clocks: true` there"
            }
            Some(_) => "cool the board better, or rest it with `thermal: {start_below: …}`",
        }
    }
}

fn condition(flag: Flag) -> &'static str {
    if flag == Flag::Throttled { "throttling" } else { "under-voltage" }
}
