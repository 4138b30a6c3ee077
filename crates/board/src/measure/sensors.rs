//! One sensor, and what its text means. A reading that cannot be true is left out, never taken as 0.

use super::Device;
use super::load::CpuTime;
use super::sections;
use boardrig_core::text::{self, shell_word};
use boardrig_recipe::{Parser, SensorUnit};
use boardrig_results::metrics;
use boardrig_results::{Flag, Quantity};
use indexmap::IndexSet;
use std::path::PathBuf;
use std::sync::Arc;

/// Outside of this, a temperature is a driver's word for "none".
const REAL_CELSIUS: std::ops::Range<f64> = -60.0..200.0;

#[derive(Clone, Debug, PartialEq)]
pub enum Source {
    File(String),
    /// The first line of each.
    Files(Vec<String>),
    Command(String),
}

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

#[derive(Clone, Debug)]
pub struct Reading {
    pub series: String,
    pub meaning: Meaning,
    pub value: f64,
    pub is_stated: bool,
}

/// What decoding remembers from one reading to the next.
#[derive(Default)]
pub struct Memory {
    cpu: Option<CpuTime>,
    /// The sensors that have failed to give a reading, and have a note for it.
    unreliable: IndexSet<String>,
    pub notes: IndexSet<String>,
}

impl Sensor {
    pub fn new(name: &str, source: Source, format: Format) -> Sensor {
        Sensor { name: name.to_owned(), source, format, host: None, is_stated: false, throttled_below: None }
    }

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

    pub fn is_command(&self) -> bool {
        matches!(self.source, Source::Command(_))
    }

    /// Whether it is known to give a temperature.
    pub fn is_thermometer(&self) -> bool {
        let is_temperature = |metric: &str| metrics::units::of_name(metric) == Some("°C");
        match &self.format {
            Format::Number(unit) => is_temperature(unit.metric),
            Format::Parsed(parser) => parser.metrics.keys().any(|metric| is_temperature(metric)),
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

    pub fn decode(&self, output: &str, memory: &mut Memory) -> Vec<Reading> {
        let (output, name) = (output.trim(), &self.name);
        let mut values: Vec<(String, f64)> = Vec::new();
        match &self.format {
            Format::Number(unit) => {
                if let Some(raw) = number(output) {
                    let in_degrees = self.is_thermometer() && unit.per_unit > 1.0 && (1.0..200.0).contains(&raw);
                    if in_degrees {
                        memory.notes.insert(format!(
                            "sensor {name} seems to report degrees, not millidegrees, and was read so"
                        ));
                    }
                    values.push((unit.metric.to_owned(), if in_degrees { raw } else { raw / unit.per_unit }));
                    values
                        .extend(self.throttled_below.map(|floor| ("throttled_now".to_owned(), f64::from(raw < floor))));
                }
            }
            Format::Pairs => {
                let pairs = output.lines().filter_map(|line| line.split_once('='));
                values.extend(pairs.filter_map(|(metric, value)| Some((metric.trim().to_owned(), number(value)?))));
            }
            Format::Parsed(parser) => {
                let parsed = metrics::read(parser, output.as_bytes()).unwrap_or_default().parsed;
                let highest =
                    |(metric, samples): (String, Vec<f64>)| Some((metric, samples.into_iter().reduce(f64::max)?));
                values.extend(parsed.metrics.into_iter().filter_map(highest));
            }
            Format::Rails => {
                let numbers: Vec<f64> = output.lines().filter_map(number).collect();
                if matches!(&self.source, Source::Files(paths) if paths.len() == numbers.len()) {
                    let microwatts: f64 = numbers.chunks_exact(2).map(|rail| rail[0] * rail[1]).sum();
                    values.push(("power_w".to_owned(), microwatts / 1e6));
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
                let Some(load) = now.load_since(*memory.cpu.get_or_insert(now)) else { return Vec::new() };
                memory.cpu = Some(now);
                values.push(("load_pct".to_owned(), load * 100.0));
            }
            Format::ProcMeminfo => {
                let kib = |key: &str| number(output.split_once(key)?.1.split_whitespace().next()?);
                let used = kib("MemTotal:").zip(kib("MemAvailable:").or(kib("MemFree:"))).map(|(all, free)| all - free);
                values.extend(used.map(|kib| ("memory_mib".to_owned(), kib / 1024.0)));
            }
        }
        let readings: Vec<Reading> =
            values.into_iter().filter_map(|(metric, value)| self.reading(&metric, value)).collect();
        if readings.is_empty() && memory.unreliable.insert(name.clone()) {
            let missing = format!("sensor {name} did not always give a usable reading");
            let line: String =
                text::plain(output.as_bytes()).lines().next().unwrap_or_default().chars().take(80).collect();
            memory.notes.insert(if line.is_empty() { missing } else { format!("{missing}: `{line}`") });
        }
        readings
    }

    fn reading(&self, metric: &str, value: f64) -> Option<Reading> {
        let (meaning, value) = match (metric, metrics::units::of_name(metric)) {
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
        Some(Reading {
            series: if is_only { self.name.clone() } else { format!("{} {metric}", self.name) },
            meaning,
            value,
            is_stated: self.is_stated,
        })
    }
}

fn number(text: &str) -> Option<f64> {
    text.trim().parse().ok().filter(|value: &f64| value.is_finite())
}
