//! What a run watches: other programs' load, each sensor, throttling, and reboots.

use super::super::load::{self, LoadWatch};
use super::super::sensors::{Format, Meaning, Reading, Sensor, Source};
use super::super::telemetry::{Snapshot, Telemetry};
use super::super::validity::Validity;
use super::super::{preflight, sections};
use super::{Checker, Found, Passed, Problem};
use crate::Session;
use boardrig_core::text::{self, shell_word};
use boardrig_core::{Error, Result};
use boardrig_recipe::Thermal;
use boardrig_results::metrics::units;
use boardrig_results::{Flag, Quantity};
use std::time::Duration;

/// A sensor gets this many tries, since a load needs two readings and a driver may be busy once.
const TRIES: usize = 3;
const PAUSE: Duration = Duration::from_millis(150);
const LOAD_WINDOW: Duration = Duration::from_millis(200);
const REAL_MHZ: std::ops::Range<f64> = 5.0..10_000.0;
const THROTTLING: &str = "throttling";

/// The sensors, read while the settings are in effect.
pub struct Readings {
    /// Each sensor's name, and what its readings amount to.
    sensors: Vec<(String, Found)>,
    /// The usable readings of all.
    snapshot: Snapshot,
    /// What a run would hold against them.
    validity: Found,
}

impl Checker<'_> {
    pub(super) fn check_idle(&mut self) -> Result<()> {
        self.record("idle", self.await_idle()).map(drop)
    }

    fn await_idle(&self) -> Found {
        let session = self.session.clone()?;
        let help = "stop what else runs on the board; if that load is meant, allow it with `max_idle_load`";
        let mut watch = LoadWatch::new(&self.subject.device, self.facts.get("cpus"))?;
        watch.check_stated_limit(&session, self.ctx)?;
        let limit = 100.0 * watch.limit();
        if let Some(load) = watch.await_quiet(&session, self.ctx)? {
            let seen = format!("other programs take {:.0}% of the CPUs, and may take {limit:.0}%", 100.0 * load);
            return Err(Error::lab(seen).help(help).into());
        }
        if load::load_during(&session, LOAD_WINDOW, self.ctx)?.is_none() {
            let error = Error::lab("the board does not tell its load, so other programs would go unnoticed");
            return Err(error.help("see that /proc/stat can be read on the board").into());
        }
        Ok(Passed::new(format!("other programs stay within the {limit:.0}% of the CPUs that they may take")))
    }

    /// Reads each sensor by itself, so that whatever is odd is known to be that sensor's.
    pub(super) fn read_sensors(&mut self) -> Result<Readings, Problem> {
        let session = self.prepared_session()?;
        let device = &self.subject.device;
        let mut snapshot = Telemetry::new(Vec::new(), &device.board_type).read(&session, self.ctx)?;
        let mut sensors = Vec::new();
        for sensor in preflight::inspect(&session, device, self.ctx)?.sensors {
            self.ctx.status(format!("reading sensor {}", sensor.name));
            let telemetry = Telemetry::new(vec![sensor.clone()], &device.board_type);
            let readings = self.first_readings(&telemetry, &session)?;
            let found = self.judge_sensor(&sensor, &readings, &telemetry, &session);
            let found = found.map_err(|error| self.with_remedy(error, &sensor));
            let found = found.and_then(|passed| self.check_threshold(&sensor).map(|()| passed)).map_err(Problem::from);
            if found.is_ok() {
                snapshot.readings.extend(readings);
            } else if let Some(stated) = &mut self.working_type.sensors {
                stated.shift_remove(&sensor.name);
            }
            sensors.push((sensor.name, found));
        }
        let validity = self.judge_validity(&snapshot);
        Ok(Readings { sensors, snapshot, validity })
    }

    fn first_readings(&self, telemetry: &Telemetry, session: &Session) -> Result<Vec<Reading>> {
        for _ in 1..TRIES {
            let readings = telemetry.read(session, self.ctx)?.readings;
            if !readings.is_empty() {
                return Ok(readings);
            }
            self.ctx.cancel.sleep(PAUSE)?;
        }
        Ok(telemetry.read(session, self.ctx)?.readings)
    }

    fn judge_sensor(
        &self,
        sensor: &Sensor,
        readings: &[Reading],
        telemetry: &Telemetry,
        session: &Session,
    ) -> Result<Passed> {
        let source = source(sensor);
        if telemetry.working(sensor.host.is_some()).is_empty() {
            return Err(Error::lab(format!("{source} hangs")));
        }
        let impossible = telemetry.impossible();
        if !sensor.is_stated && !sensor.is_thermometer() && impossible.values().eq([&0.0]) {
            let caveat = "that is right for a part that is switched off; a run leaves such readings out";
            return Ok(Passed::with_caveat(format!("{source} gives 0"), caveat));
        }
        let mut unreal =
            Vec::from_iter(impossible.iter().map(|(name, value)| format!("{name} {}", text::number(*value))));
        unreal.extend(readings.iter().filter(|reading| !is_plausible(reading)).map(|reading| shown(sensor, reading)));
        if !unreal.is_empty() {
            return Err(Error::lab(format!("{source} gives {}, which cannot be real", text::list(unreal))));
        }
        if !readings.is_empty() {
            return Ok(Passed::new(text::list(readings.iter().map(|reading| shown(sensor, reading)))));
        }
        let said = self.raw_text(sensor, session)?;
        // Old kernels write that for a clock without a limit.
        if matches!(sensor.format, Format::ClockLimit { .. }) && said == "0" {
            return Ok(Passed::new("none is set"));
        }
        let said = if said.is_empty() { said } else { format!(": `{said}`") };
        Err(Error::lab(format!("{source} gives no reading{said}")))
    }

    /// The start of what a sensor of the board prints, with the errors that a run drops.
    fn raw_text(&self, sensor: &Sensor, session: &Session) -> Result<String> {
        let script = match &sensor.source {
            _ if sensor.host.is_some() => return Ok(String::new()),
            Source::File(path) => format!("head -n 3 {}", sections::pattern(path)),
            Source::Files(_) => return Ok(String::new()),
            Source::Command(command) => format!("sh -c {}", shell_word(command)),
        };
        let printed = session.ask(&format!("{script} 2>&1 || :"), self.ctx)?;
        Ok(preflight::one_line(&self.ctx.log.mask(&printed)))
    }

    /// A `throttled_below` that throttling cannot reach would only seem to watch for it.
    fn check_threshold(&self, sensor: &Sensor) -> Result<()> {
        let stated = self.subject.device.board_type.sensors.as_ref().and_then(|stated| stated.get(&sensor.name));
        let Some(stated) = stated else { return Ok(()) };
        let Some((floor, unit)) = stated.throttled_below.zip(stated.unit) else { return Ok(()) };
        let cause = match units::of_name(unit.metric) {
            Some("°C") => "a temperature does not fall below a limit when the board throttles".to_owned(),
            Some("MiB") => "memory in use says nothing of it".to_owned(),
            Some("MHz") if floor / unit.per_unit <= REAL_MHZ.start => {
                format!("no clock falls below {} MHz", floor / unit.per_unit)
            }
            _ if floor <= 0.0 => format!("no reading falls below {floor}"),
            _ => return Ok(()),
        };
        let help = "put it on a clock, with that clock's full speed in the sensor's `unit`; or remove it";
        Err(Error::lab(format!("its `throttled_below` would never show throttling: {cause}"))
            .help(help)
            .at(&stated.span))
    }

    fn with_remedy(&self, error: Error, sensor: &Sensor) -> Error {
        let stated = self.subject.device.board_type.sensors.as_ref().and_then(|stated| stated.get(&sensor.name));
        match stated {
            Some(stated) => {
                let help = "correct its `file` or `run`, and its `unit` or `parse`; reading it may need `sudo: true`";
                error.help(help).at(&stated.span)
            }
            None => error.help(format!(
                "state it under the type's `sensors` with the right `unit` or `parse`, or leave it out with \
                 `ignored_sensors: [{}]`",
                sensor.name
            )),
        }
    }

    fn judge_validity(&mut self, snapshot: &Snapshot) -> Found {
        let mut validity = Validity::new(Thermal::default(), self.leased()?);
        validity.record(1, std::slice::from_ref(snapshot));
        match validity.status(Ok(()), None) {
            (_, Some(error)) => Err(error.during("a result would be invalid").into()),
            (_, None) => Ok(Passed::new("no sensor reports throttling, a capped clock or under-voltage now")),
        }
    }

    pub(super) fn report_sensors(&mut self, readings: Result<Readings, Problem>) -> Result<()> {
        let Readings { sensors, snapshot, validity } = match readings {
            Ok(readings) => readings,
            Err(problem) => {
                let problem = self.record("sensors", Err(problem))?.unwrap_or(Problem::Blocked("sensors".to_owned()));
                for name in [THROTTLING, "full speed", "boot id"] {
                    self.record(name, Err(problem.clone()))?;
                }
                return Ok(());
            }
        };
        for (name, found) in sensors {
            self.record(&format!("sensor {name}"), found)?;
        }
        let unseen = self.record(THROTTLING, self.find_throttle_sensors(&snapshot))?;
        let is_watched = snapshot.readings.iter().any(shows_throttling);
        match unseen {
            Some(problem) if validity.is_ok() => _ = self.record("full speed", Err(problem))?,
            // Where nothing can be seen, there is nothing to say.
            None if !is_watched && validity.is_ok() => {}
            _ => _ = self.record("full speed", validity)?,
        }
        let found = match snapshot.boot_id {
            Some(_) => Ok(Passed::new("a reboot would be noticed")),
            None => Err(Error::lab("the board has no boot id, so a reboot could go unnoticed")
                .help("name a file that changes with every boot as the type's `boot_id`")
                .into()),
        };
        self.record("boot id", found).map(drop)
    }

    fn find_throttle_sensors(&self, snapshot: &Snapshot) -> Found {
        let watchers = snapshot.readings.iter().filter(|reading| shows_throttling(reading));
        let watchers = text::list(watchers.map(|reading| &reading.series));
        if !watchers.is_empty() {
            return Ok(Passed::new(format!("it would be seen by {watchers}")));
        }
        let board_type = &self.subject.device.board_type;
        let only_sign = "only a steady slowdown makes a result invalid here";
        if board_type.fixed_clocks {
            return Ok(Passed::with_caveat("no sensor shows it, and the type says `fixed_clocks`", only_sign));
        }
        if board_type.sensors.as_ref().is_some_and(|sensors| sensors.is_empty()) {
            return Ok(Passed::with_caveat("it would not be seen, since the type turns all sensors off", only_sign));
        }
        let is_hardware = snapshot.of(Quantity::Temperature).chain(snapshot.of(Quantity::Clock)).next().is_some();
        if !is_hardware && self.is_virtual()? {
            return Ok(Passed::with_caveat("a virtual machine cannot see whether its host throttles", only_sign));
        }
        let help = "state a sensor with `unit: throttled`, or a clock with `throttled_below`, in the board's type; \
                    if the board never lowers a clock, say `fixed_clocks: true` there";
        Err(Error::lab("no sensor would show it, so a throttled result would pass as valid").help(help).into())
    }

    fn is_virtual(&self) -> Result<bool, Problem> {
        let device = &self.subject.device;
        if device.board.qemu.is_some() {
            return Ok(true);
        }
        let sys = shell_word(device.board_type.sysfs.as_ref().map_or("/sys", |path| path));
        let script = format!("sys={sys}\n{}", sections::code(include_str!("virtual.sh")));
        Ok(sections::ask(&*self.session.clone()?, &script, self.ctx)?.get("virtual").is_some())
    }
}

fn shows_throttling(reading: &Reading) -> bool {
    matches!(
        reading.meaning,
        Meaning::Level(Quantity::Throttle) | Meaning::Count(Flag::Throttled) | Meaning::ClockLimit { .. }
    )
}

/// Where a sensor's text comes from, for a message.
fn source(sensor: &Sensor) -> String {
    match &sensor.source {
        Source::File(path) => path.clone(),
        Source::Files(paths) => text::list(paths),
        Source::Command(_) => "its command".to_owned(),
    }
}

/// These bounds catch a wrong `unit`, which is off by a factor of 1,000.
fn is_plausible(reading: &Reading) -> bool {
    match reading.meaning {
        Meaning::Level(Quantity::Clock) | Meaning::ClockLimit { .. } => REAL_MHZ.contains(&reading.value),
        Meaning::Level(Quantity::Power) => reading.value < 2_000.0,
        Meaning::Level(Quantity::Load) => (0.0..=100.0).contains(&reading.value),
        _ => true,
    }
}

fn shown(sensor: &Sensor, reading: &Reading) -> String {
    let number = text::number(reading.value);
    let value = match reading.meaning {
        Meaning::Level(Quantity::Temperature) => format!("{number} °C"),
        Meaning::Level(Quantity::Clock) | Meaning::ClockLimit { .. } => format!("{number} MHz"),
        Meaning::Level(Quantity::Power) => format!("{number} W"),
        Meaning::Level(Quantity::Load) => format!("{number}%"),
        Meaning::Level(Quantity::Memory) => format!("{number} MiB"),
        _ => number,
    };
    match reading.series.strip_prefix(&sensor.name).map(str::trim) {
        Some("") | None => value,
        Some(metric) => format!("{metric} {value}"),
    }
}
