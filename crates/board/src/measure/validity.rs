//! Whether a cell's result can be trusted.
//!
//! Faults come from the sensors around each invocation, from other programs' load (`contention`), and at the end from
//! the shape of the metrics. Any fault makes the result invalid, which is the lab's failure and not the work's.

use super::clock_limits::ClockLimits;
use super::contention::Contention;
use super::leased_board::LeasedBoard;
use super::samples::{self, Metrics};
use super::sensors::{Meaning, Reading};
use super::telemetry::Snapshot;
use boardrig_core::{Cause, Class, Error, Result, text};
use boardrig_recipe::Thermal;
use boardrig_results::{Flag, Measurement, Quantity, Series, Status};
use indexmap::{IndexMap, IndexSet};
use std::collections::{BTreeMap, HashMap};
use std::time::Instant;

/// Set to `1` on a machine whose speed changes with its other users. Allowing load does not imply it: a leak or hidden
/// heat slows a busy board too.
const ALLOW_UNSTEADY: &str = "BOARDRIG_ALLOW_UNSTEADY";

/// The faults of one cell, and the readings that its result keeps.
pub struct Validity {
    origin: Instant,
    thermal: Thermal,
    pub contention: Contention,
    pub clock_limits: ClockLimits,
    seen: SensorLog,
    /// Each flag with the first reason for it.
    faults: BTreeMap<Flag, String>,
}

#[derive(Default)]
struct SensorLog {
    series: IndexMap<String, Series>,
    /// The start and the end of each stretch of throttling.
    throttled: Vec<(f64, f64)>,
    /// Whether the last of those stretches lasted to the latest reading.
    is_throttling: bool,
    /// Whether a clock was capped before measuring began.
    was_capped: bool,
    notes: IndexSet<String>,
}

impl SensorLog {
    fn add_point(&mut self, name: &str, quantity: Quantity, point: (f64, f64)) {
        let series = self.series.entry(name.to_owned());
        let series = series.or_insert_with(|| Series { name: name.to_owned(), quantity, points: Vec::new() });
        // The reading after one invocation is also the one before the next.
        if series.points.last() != Some(&point) {
            series.points.push(point);
        }
    }

    /// Notes since when the board has been throttled at that time, or that it is not.
    fn add_throttling(&mut self, at: f64, since: Option<f64>) {
        match self.throttled.last_mut() {
            Some((_, end)) if self.is_throttling => *end = at,
            _ => self.throttled.extend(since.map(|since| (since, at))),
        }
        self.is_throttling = since.is_some();
    }
}

impl Validity {
    pub fn new(thermal: Thermal, leased: &LeasedBoard) -> Validity {
        Validity {
            origin: Instant::now(),
            thermal,
            contention: Contention::default(),
            clock_limits: ClockLimits::new(leased.device.board_type.capped_clocks, &leased.settings.values),
            seen: SensorLog::default(),
            faults: BTreeMap::new(),
        }
    }

    /// The time since the cell began.
    pub fn seconds(&self, at: Instant) -> f64 {
        at.saturating_duration_since(self.origin).as_secs_f64()
    }

    fn fault(&mut self, flag: Flag, reason: impl Into<Option<String>>) {
        if let Some(reason) = reason.into() {
            self.faults.entry(flag).or_insert(reason);
        }
    }

    /// Whether that fault has been seen.
    pub fn has(&self, flag: Flag) -> bool {
        self.faults.contains_key(&flag)
    }

    /// When throttling began, in `seconds`.
    pub fn first_throttle(&self) -> Option<f64> {
        self.seen.throttled.first().map(|span| span.0)
    }

    /// Compares the boot ids, and returns whether the board has rebooted.
    pub fn check_reboot(&mut self, leased: &LeasedBoard, now: &Snapshot, when: &str) -> bool {
        if let Some((old, new)) = leased.boot_id.as_ref().zip(now.boot_id.as_ref()).filter(|(old, new)| old != new) {
            let what = format!("the board rebooted {when} (boot id {old} → {new})");
            self.fault(Flag::Rebooted, format!("{what}; only the samples from before are kept"));
        }
        self.has(Flag::Rebooted)
    }

    /// Takes the readings from just before an invocation to just after it. Invocations count from 1.
    pub fn record(&mut self, invocation: usize, snapshots: &[Snapshot]) {
        let mut counts: HashMap<&str, (f64, f64)> = HashMap::new();
        let during = format!("in invocation {invocation}");
        for (index, snapshot) in snapshots.iter().enumerate() {
            let at = self.seconds(snapshot.at);
            let is_earlier = invocation == 1 && index == 0;
            let when = if is_earlier { "already before the first invocation" } else { &during };
            // A snapshot need not hold every sensor, so one without a word on throttling ends no stretch.
            let mut says_throttle = false;
            let mut throttled_since = None;
            for Reading { series, meaning, value, .. } in &snapshot.readings {
                let (flag, since) = match *meaning {
                    Meaning::Level(quantity) => {
                        self.seen.add_point(series, quantity, (at, *value));
                        says_throttle |= quantity == Quantity::Throttle;
                        match (quantity, self.thermal.limit) {
                            (Quantity::Temperature, Some(limit)) if *value > limit.0 => {
                                let [value, limit] = [*value, limit.0].map(text::number);
                                let reason = format!("{series} was at {value} °C {when}, over the limit of {limit} °C");
                                self.fault(Flag::Overheated, reason);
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
                        self.seen.was_capped |= is_earlier;
                        self.fault(Flag::Throttled, format!("{how} {when}"));
                        (Flag::Throttled, at)
                    }
                    Meaning::Count(flag) => match counts.insert(series, (at, *value)) {
                        Some((then, earlier)) if *value > earlier => (flag, then),
                        _ => {
                            if is_earlier && *value > 0.0 {
                                let what = format!("{} from before this measurement", condition(flag));
                                let note = format!("sensor {series} remembers {what}, which does not count against it");
                                self.seen.notes.insert(note);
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
                self.seen.add_throttling(at, throttled_since);
            }
        }
    }

    /// Adds the faults that only show at the end, and turns those that are allowed into notes of `result`.
    pub fn check_metrics(&mut self, metrics: &Metrics, result: &mut Measurement) {
        self.fault(Flag::Implausible, samples::impossible(metrics));
        self.fault(Flag::Busy, self.contention.fault());
        // An accelerator that no sensor watches may tell only the program that uses it.
        for (name, flag) in [("throttled_now", Flag::Throttled), ("undervoltage_now", Flag::Undervoltage)] {
            let mut invocations = metrics.get(name).into_iter().flat_map(|metric| &metric.invocations);
            if invocations.any(|invocation| invocation.samples.iter().any(|sample| *sample != 0.0)) {
                self.fault(flag, format!("the benchmark's output reported {}", condition(flag)));
            }
        }
        // What a sensor has explained needs no second flag.
        if self.faults.is_empty() {
            self.fault(Flag::Unsteady, samples::steady_decline(metrics));
        }
        result.add_notes(self.contention.note_on_repeats().into_iter().chain(samples::two_speeds(metrics)));
        if self.thermal.allow_throttling {
            let allowed = [Flag::Throttled, Flag::Unsteady].into_iter().filter_map(|flag| self.faults.remove(&flag));
            result.add_notes(allowed.map(|reason| format!("{reason}, which this benchmark allows")));
        }
        if std::env::var(ALLOW_UNSTEADY).is_ok_and(|value| value == "1") {
            let allowed = self.faults.remove(&Flag::Unsteady);
            result.add_notes(allowed.map(|reason| format!("{reason}, which {ALLOW_UNSTEADY} allows")));
        }
    }

    /// The cell's status and its error, from how its scripts ended and from a setting that changed under them.
    pub fn status(&self, outcome: Result<()>, drift: Option<String>) -> (Status, Option<Error>) {
        let reasons = Vec::from_iter(self.faults.values().cloned().chain(drift)).join("; ");
        let message = match outcome {
            Ok(()) if reasons.is_empty() => return (Status::Measured, None),
            Ok(()) => reasons,
            Err(error) if error.class == Class::Failed && self.excuses(&error) => format!("{reasons}; and {error}"),
            Err(error) => return (Status::of(&error), Some(error)),
        };
        (Status::Invalid, Some(Error::lab(message).help(self.advice())))
    }

    /// A script may well fail on a board that is too hot, starved or restarting. Throttling only makes it slow.
    fn excuses(&self, error: &Error) -> bool {
        let is_slowed = self.has(Flag::Throttled) && error.is(Cause::Timeout);
        is_slowed || self.has(Flag::Overheated) || self.has(Flag::Undervoltage) || self.has(Flag::Rebooted)
    }

    /// Stores the flags and the readings in the result.
    pub fn add_to(self, result: &mut Measurement) {
        result.conditions.telemetry = self.seen.series.into_values().collect();
        result.conditions.throttled = self.seen.throttled;
        result.flags.extend(self.faults.keys());
        result.conditions.facts.extend(self.clock_limits.facts());
        result.add_notes(self.seen.notes);
    }

    /// What to do about the result.
    fn advice(&self) -> &'static str {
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
            Some(Flag::Throttled) if self.seen.was_capped => {
                "lift the limit; if it is meant, write it in the board type's `settings`, or say `capped_clocks: true` there"
            }
            Some(_) => "cool the board better, or rest it with `thermal: {start_below: …}`",
        }
    }
}

fn condition(flag: Flag) -> &'static str {
    if flag == Flag::Throttled { "throttling" } else { "under-voltage" }
}
