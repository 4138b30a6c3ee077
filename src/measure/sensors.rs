//! A board's sensors, and what their text means. A reading that cannot be true is left out, never taken as 0.

use super::Device;
use super::sections::{self, Sections};
use crate::base::text::{self, shell_word};
use crate::metrics;
use crate::recipe::{Parser, SensorUnit};
use crate::results::{Flag, Quantity};
use indexmap::IndexSet;
use std::path::PathBuf;
use std::sync::Arc;

/// Outside of this, a temperature is a driver's word for "none".
const REAL_CELSIUS: std::ops::Range<f64> = -60.0..200.0;

#[derive(Clone, Debug, PartialEq)]
pub enum Source {
    File(String),
    Command(String),
}

#[derive(Clone, Debug)]
pub enum Format {
    Number(SensorUnit),
    /// Lines such as `temp_c=41.5`.
    Pairs,
    Parsed(Arc<Parser>),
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
    throttled_below: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Meaning {
    Level(Quantity),
    /// Rises when the condition occurs, and so catches what happens between two readings.
    Count(Flag),
}

#[derive(Clone, Debug)]
pub struct Reading {
    pub series: String,
    pub meaning: Meaning,
    pub value: f64,
}

/// What decoding remembers from one reading to the next.
#[derive(Default)]
pub struct Memory {
    cpu: Option<CpuTime>,
    pub notes: IndexSet<String>,
}

/// The first line of `/proc/stat`, in ticks.
#[derive(Clone, Copy)]
pub struct CpuTime {
    busy: f64,
    total: f64,
}

impl CpuTime {
    pub fn parse(line: &str) -> Option<CpuTime> {
        let ticks: Vec<f64> = line.split_whitespace().skip(1).take(8).map_while(|word| word.parse().ok()).collect();
        let total: f64 = ticks.iter().sum();
        Some(CpuTime { busy: total - ticks.get(3)? - ticks.get(4).unwrap_or(&0.0), total })
    }

    /// The busy share of all CPUs, if enough ticks have passed to tell.
    pub fn load_since(self, earlier: CpuTime) -> Option<f64> {
        let ticks = self.total - earlier.total;
        (ticks >= 10.0).then(|| ((self.busy - earlier.busy) / ticks).clamp(0.0, 1.0))
    }
}

/// The sensors that the board's type states, or else those that `inspect.sh` found; then load and memory.
pub fn of(device: &Device, found: &Sections) -> Vec<Sensor> {
    let mut sensors = match &device.board_type.sensors {
        Some(stated) if stated.is_empty() => return Vec::new(),
        Some(stated) => stated.iter().filter_map(|(name, sensor)| Sensor::stated(name, sensor, device)).collect(),
        None => discovered(found),
    };
    sensors.push(Sensor::new("CPU load", Source::File("/proc/stat".to_owned()), Format::ProcStat));
    sensors.push(Sensor::new("memory in use", Source::File("/proc/meminfo".to_owned()), Format::ProcMeminfo));
    sensors
}

fn discovered(found: &Sections) -> Vec<Sensor> {
    let mut sensors: Vec<Sensor> = Vec::new();
    for (header, path) in found.all("sensor") {
        let Some((unit, name)) = header.split_once(' ') else { continue };
        let Ok(unit) = SensorUnit::try_from(unit.to_owned()) else { continue };
        let mut names = std::iter::once(name.to_owned()).chain((2..).map(|number| format!("{name} {number}")));
        let name = names.find(|name| sensors.iter().all(|sensor| sensor.name != *name)).unwrap_or_default();
        sensors.push(Sensor::new(&name, Source::File(path.trim_end().to_owned()), Format::Number(unit)));
    }
    let firmware = Source::Command(sections::code(include_str!("sh/firmware.sh")));
    sensors.extend(found.get("firmware").map(|_| Sensor::new("firmware", firmware, Format::Pairs)));
    sensors
}

impl Sensor {
    fn new(name: &str, source: Source, format: Format) -> Sensor {
        Sensor { name: name.to_owned(), source, format, host: None, throttled_below: None }
    }

    fn stated(name: &str, sensor: &crate::recipe::Sensor, device: &Device) -> Option<Sensor> {
        let file = sensor.file.as_ref().map(|path| (Source::File(path.value.clone()), path));
        let (source, written) = file.or(sensor.run.as_ref().map(|run| (Source::Command(run.value.clone()), run)))?;
        let parsed = device.sensor_parsers.get(name).cloned().map(Format::Parsed);
        Some(Sensor {
            host: sensor.host.then(|| written.span.file.dir.clone()),
            throttled_below: sensor.throttled_below,
            ..Sensor::new(name, source, sensor.unit.map(Format::Number).or(parsed).unwrap_or(Format::Pairs))
        })
    }

    pub fn is_command(&self) -> bool {
        matches!(self.source, Source::Command(_))
    }

    /// The call to `sample.sh` that reads it.
    pub fn call(&self, id: usize) -> String {
        let lines = match self.format {
            Format::Number(_) | Format::ProcStat => 1,
            Format::ProcMeminfo => 3,
            Format::Pairs | Format::Parsed(_) => 200,
        };
        match &self.source {
            Source::File(path) => format!("from_file {id} {lines} {}\n", sections::pattern(path)),
            Source::Command(command) => format!("from_command {id} {}\n", shell_word(command)),
        }
    }

    pub fn decode(&self, output: &str, memory: &mut Memory) -> Vec<Reading> {
        let (output, name) = (output.trim(), &self.name);
        let mut values: Vec<(String, f64)> = Vec::new();
        match &self.format {
            Format::Number(unit) => {
                if let Some(raw) = number(output) {
                    let in_degrees = unit.metric == "temp_c" && unit.per_unit > 1.0 && (1.0..200.0).contains(&raw);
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
        let missing = format!("sensor {name} did not always give a usable reading");
        if readings.is_empty() && !memory.notes.iter().any(|note| note.starts_with(&missing)) {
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
            Format::ProcStat | Format::ProcMeminfo => true,
        };
        Some(Reading {
            series: if is_only { self.name.clone() } else { format!("{} {metric}", self.name) },
            meaning,
            value,
        })
    }
}

fn number(text: &str) -> Option<f64> {
    text.trim().parse().ok().filter(|value: &f64| value.is_finite())
}
