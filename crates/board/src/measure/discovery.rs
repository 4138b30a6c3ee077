//! A board's sensors: those that its type states, and all others that `inspect.sh` found.
//!
//! Where both read one file, the stated one is kept. CPU load and memory are always added.

use super::sections::{Sections, code};
use super::sensors::{Format, Sensor, Source};
use super::{Device, clock_limits};
use boardrig_recipe::SensorUnit;

/// `found` is the output of `inspect.sh`. A type with an empty `sensors` has none at all.
pub fn sensors(device: &Device, found: &Sections) -> Vec<Sensor> {
    let stated = device.board_type.sensors.as_ref();
    if stated.is_some_and(|stated| stated.is_empty()) {
        return Vec::new();
    }
    let mut sensors: Vec<Sensor> =
        stated.into_iter().flatten().filter_map(|(name, sensor)| Sensor::stated(name, sensor, device)).collect();
    // A stated sensor knows better how to read its file.
    let mut others = discovered(found);
    others.retain(|other| !sensors.iter().any(|sensor| sensor.name == other.name || reads_the_same(sensor, other)));
    others.retain(|other| !device.board_type.ignored_sensors.contains(&other.name));
    sensors.append(&mut others);
    sensors.push(Sensor::new("CPU load", Source::File("/proc/stat".to_owned()), Format::ProcStat));
    sensors.push(Sensor::new("memory in use", Source::File("/proc/meminfo".to_owned()), Format::ProcMeminfo));
    sensors
}

fn reads_the_same(stated: &Sensor, discovered: &Sensor) -> bool {
    let (Source::File(pattern), Source::File(path)) = (&stated.source, &discovered.source) else { return false };
    // A limit is judged against the hardware's clock, which no stated sensor does.
    let is_limit = matches!(discovered.format, Format::ClockLimit { .. });
    let matches = globset::Glob::new(pattern).is_ok_and(|glob| glob.compile_matcher().is_match(path));
    matches && !is_limit && stated.host.is_none()
}

fn discovered(found: &Sections) -> Vec<Sensor> {
    let mut sensors: Vec<Sensor> = Vec::new();
    // The first power sensor gives `power_w`, so those that feed the whole board go before all others.
    for kind in ["supply", "sensor"] {
        for (header, paths) in found.all(kind) {
            let Some((unit, name)) = header.split_once(' ') else { continue };
            if unit == "mV*mA" {
                add(&mut sensors, name, Source::Files(paths.lines().map(str::to_owned).collect()), Format::Rails);
            } else if let Ok(unit) = SensorUnit::try_from(unit.to_owned()) {
                add(&mut sensors, name, Source::File(paths.trim_end().to_owned()), Format::Number(unit));
            }
        }
    }
    for (header, text) in found.all("limit") {
        let Some((unit, name)) = header.split_once(' ') else { continue };
        let Some((path, clocks)) = text.split_once('\n') else { continue };
        let highest = clocks.split_whitespace().filter_map(|clock| clock.parse::<f64>().ok()).reduce(f64::max);
        if let Ok(SensorUnit { per_unit, .. }) = SensorUnit::try_from(unit.to_owned()) {
            let format = Format::ClockLimit { per_unit, top: highest.unwrap_or_default() / per_unit };
            add(&mut sensors, &clock_limits::sensor_name(name), Source::File(path.to_owned()), format);
        }
    }
    if found.get("firmware").is_some() {
        add(&mut sensors, "firmware", Source::Command(code(include_str!("sh/firmware.sh"))), Format::Pairs);
    }
    sensors
}

/// Adds a sensor, with a number after its name if that is taken.
fn add(sensors: &mut Vec<Sensor>, name: &str, source: Source, format: Format) {
    let mut names = std::iter::once(name.to_owned()).chain((2..).map(|number| format!("{name} {number}")));
    let name = names.find(|name| sensors.iter().all(|sensor| sensor.name != *name)).unwrap_or_default();
    sensors.push(Sensor::new(&name, source, format));
}
