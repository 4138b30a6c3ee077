//! One sensor, and what its text means. A reading that cannot be true is left out, never taken as 0.
//!
//! A sensor's `Source` is read on the board by `sample.sh`, and its `Format` turns that text into `Reading`s.

use super::Device;
use super::load::CpuTime;
use super::sections;
use boardrig_core::text::{self, shell_word};
use boardrig_recipe::{Parser, SensorUnit};
use boardrig_results::metrics::{self, units};
use boardrig_results::{Flag, Quantity};
use indexmap::IndexSet;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

/// Outside of this, a temperature is a driver's word for "none".
const REAL_CELSIUS: std::ops::Range<f64> = -60.0..200.0;

/// Where a sensor's text comes from.
#[derive(Clone, Debug, PartialEq)]
pub enum Source {
    File(String),
    /// The first line of each.
    Files(Vec<String>),
    Command(String),
}

/// How a sensor's text is read.
#[derive(Clone, Debug)]
pub enum Format {
    Number(SensorUnit),
    /// Lines such as `temp_c=41.5`.
    Pairs,
    Parsed(Arc<Parser>),
    /// Millivolts and milliamps in turn, of one or more rails that add up.
    Rails,
    /// The highest clock that the kernel allows at present. `top` is the hardware's, in MHz, or 0 if it is unknown.
    ClockLimit {
        per_unit: f64,
        top: f64,
    },
    ProcStat,
    ProcMeminfo,
}

/// A file or a command that tells something of the board.
#[derive(Clone, Debug)]
pub struct Sensor {
    pub name: String,
    pub source: Source,
    pub format: Format,
    /// For a sensor of the machine that runs boardrig: the folder to read it from.
    pub host: Option<PathBuf>,
    /// Whether the board's type states it.
    pub is_stated: bool,
    throttled_below: Option<f64>,
}

/// What a reading's value stands for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Meaning {
    Level(Quantity),
    /// Rises when the condition occurs, and so catches what happens between two readings.
    Count(Flag),
    /// In MHz, with the hardware's highest clock.
    ClockLimit {
        top: f64,
    },
}

/// One value of one sensor, which may give several.
#[derive(Clone, Debug)]
pub struct Reading {
    pub series: String,
    pub meaning: Meaning,
    pub value: f64,
    pub is_stated: bool,
}

/// What decoding remembers from one reading to the next.
#[derive(Default)]
pub struct History {
    cpu: Option<CpuTime>,
    /// The sensors that have failed to give a reading, and have a note for it.
    unreliable: IndexSet<String>,
    pub notes: IndexSet<String>,
    /// The latest value of each metric that was left out because it cannot be true.
    pub impossible: BTreeMap<String, f64>,
}

impl Sensor {
    /// A sensor that was discovered.
    pub fn new(name: &str, source: Source, format: Format) -> Sensor {
        Sensor { name: name.to_owned(), source, format, host: None, is_stated: false, throttled_below: None }
    }

    /// A sensor that the board's type states.
    pub fn stated(name: &str, sensor: &boardrig_recipe::Sensor, device: &Device) -> Option<Sensor> {
        let file = sensor.file.as_ref().map(|path| (Source::File(path.value.clone()), path));
        let (source, written) = file.or(sensor.run.as_ref().map(|run| (Source::Command(run.value.clone()), run)))?;
        let parsed = device.sensor_parsers.get(name).cloned().map(Format::Parsed);
        Some(Sensor {
            host: sensor.host.then(|| written.span.file.dir.clone()),
            is_stated: true,
            throttled_below: sensor.throttled_below,
            ..Sensor::new(name, source, sensor.unit.map(Format::Number).or(parsed).unwrap_or(Format::Pairs))
        })
    }

    /// Whether reading it starts a program.
    pub fn is_command(&self) -> bool {
        matches!(self.source, Source::Command(_))
    }

    /// Whether it is known to give a temperature.
    pub fn is_thermometer(&self) -> bool {
        match &self.format {
            Format::Number(unit) => units::of_name(unit.metric) == Some("°C"),
            Format::Parsed(parser) => parser.metrics.keys().any(|metric| units::of_name(metric) == Some("°C")),
            _ => false,
        }
    }

    /// The call to `sample.sh` that reads it.
    pub fn call(&self, id: usize) -> String {
        let lines = match self.format {
            Format::Number(_) | Format::Rails | Format::ClockLimit { .. } | Format::ProcStat => 1,
            Format::ProcMeminfo => 3,
            Format::Pairs | Format::Parsed(_) => 200,
        };
        match &self.source {
            Source::File(path) => format!("from_file {id} {lines} {}\n", sections::pattern(path)),
            Source::Files(paths) => {
                format!("from_files {id} {}\n", Vec::from_iter(paths.iter().map(|path| shell_word(path))).join(" "))
            }
            Source::Command(command) => format!("from_command {id} {}\n", shell_word(command)),
        }
    }

    /// The usable readings in its text. The first time that there is none, `history` gets a note.
    pub fn decode(&self, output: &str, history: &mut History) -> Vec<Reading> {
        let output = output.trim();
        let name = &self.name;
        let parsed;
        let mut values: Vec<(&str, f64)> = Vec::new();
        match &self.format {
            Format::Number(unit) => {
                if let Some(raw) = number(output) {
                    let in_degrees = self.is_thermometer() && unit.per_unit > 1.0 && (1.0..200.0).contains(&raw);
                    if in_degrees {
                        let note = format!("sensor {name} seems to report degrees, not millidegrees, and was read so");
                        history.notes.insert(note);
                    }
                    values.push((unit.metric, if in_degrees { raw } else { raw / unit.per_unit }));
                    values.extend(self.throttled_below.map(|floor| ("throttled_now", f64::from(raw < floor))));
                }
            }
            Format::Pairs => {
                let pairs = output.lines().filter_map(|line| line.split_once('='));
                values.extend(pairs.filter_map(|(metric, value)| Some((metric.trim(), number(value)?))));
            }
            Format::Parsed(parser) => {
                parsed = metrics::read(parser, output.as_bytes()).unwrap_or_default().parsed;
                for (metric, samples) in &parsed.metrics {
                    values.extend(samples.iter().copied().reduce(f64::max).map(|highest| (metric.as_str(), highest)));
                }
            }
            Format::Rails => {
                let numbers: Vec<f64> = output.lines().filter_map(number).collect();
                if matches!(&self.source, Source::Files(paths) if paths.len() == numbers.len()) {
                    let microwatts: f64 = numbers.chunks_exact(2).map(|rail| rail[0] * rail[1]).sum();
                    values.push(("power_w", microwatts / 1e6));
                }
            }
            &Format::ClockLimit { per_unit, top } => {
                // Old kernels write 0 for "no limit".
                let Some(limit) = number(output).filter(|limit| *limit > 0.0) else { return Vec::new() };
                let meaning = Meaning::ClockLimit { top };
                return vec![Reading { series: name.clone(), meaning, value: limit / per_unit, is_stated: false }];
            }
            Format::ProcStat => {
                let Some(now) = CpuTime::parse(output) else { return Vec::new() };
                let Some(load) = now.load_since(*history.cpu.get_or_insert(now)) else { return Vec::new() };
                history.cpu = Some(now);
                values.push(("load_pct", load * 100.0));
            }
            Format::ProcMeminfo => {
                let kib = |key: &str| number(output.split_once(key)?.1.split_whitespace().next()?);
                let used = kib("MemTotal:").zip(kib("MemAvailable:").or(kib("MemFree:"))).map(|(all, free)| all - free);
                values.extend(used.map(|kib| ("memory_mib", kib / 1024.0)));
            }
        }
        let mut readings = Vec::new();
        for (metric, value) in values {
            match self.reading(metric, value) {
                Some(reading) => readings.push(reading),
                None => _ = history.impossible.insert(metric.to_owned(), value),
            }
        }
        if readings.is_empty() && history.unreliable.insert(name.clone()) {
            let missing = format!("sensor {name} did not always give a usable reading");
            let line: String =
                text::plain(output.as_bytes()).lines().next().unwrap_or_default().chars().take(80).collect();
            history.notes.insert(if line.is_empty() { missing } else { format!("{missing}: `{line}`") });
        }
        readings
    }

    fn reading(&self, metric: &str, value: f64) -> Option<Reading> {
        let (meaning, value) = match (metric, units::of_name(metric)) {
            ("throttled_now", _) => (Meaning::Level(Quantity::Throttle), f64::from(value != 0.0)),
            ("undervoltage_now", _) => (Meaning::Level(Quantity::Undervoltage), f64::from(value != 0.0)),
            ("throttled_count" | "throttled_since_boot", _) => (Meaning::Count(Flag::Throttled), value),
            ("undervoltage_count" | "undervoltage_since_boot", _) => (Meaning::Count(Flag::Undervoltage), value),
            (_, Some("°C")) if value == 0.0 || !REAL_CELSIUS.contains(&value) => return None,
            (_, Some("MHz" | "W")) if value <= 0.0 => return None,
            (_, Some("°C")) => (Meaning::Level(Quantity::Temperature), value),
            (_, Some("MHz")) => (Meaning::Level(Quantity::Clock), value),
            (_, Some("W")) => (Meaning::Level(Quantity::Power), value),
            (_, Some("%")) => (Meaning::Level(Quantity::Load), value),
            (_, Some("MiB")) => (Meaning::Level(Quantity::Memory), value),
            _ => (Meaning::Level(Quantity::Other), value),
        };
        let is_only = match &self.format {
            Format::Number(unit) => unit.metric == metric,
            Format::Parsed(parser) => parser.metrics.len() == 1,
            Format::Pairs => false,
            Format::Rails | Format::ClockLimit { .. } | Format::ProcStat | Format::ProcMeminfo => true,
        };
        let series = if is_only { self.name.clone() } else { format!("{} {metric}", self.name) };
        Some(Reading { series, meaning, value, is_stated: self.is_stated })
    }
}

fn number(text: &str) -> Option<f64> {
    text.trim().parse().ok().filter(|value: &f64| value.is_finite())
}
