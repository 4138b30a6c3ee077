//! Reads a board's sensors: once around every invocation, and all the time in the background.
//!
//! Every reading is stamped with this machine's clock. A sensor that hangs is dropped for the rest of the lease.

use super::load::{self, Counters, CpuTime, OwnTime};
use super::sections::{self, MAX_LENGTH, Sections, code};
use super::sensors::{History, Meaning, Reading, Sensor};
use crate::background::Background;
use crate::{Command, Session, Streams};
use boardrig_core::{Class, Error, Result, TaskContext, locked, process};
use boardrig_recipe::BoardType;
use boardrig_results::Quantity;
use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";
const INTERVAL: Duration = Duration::from_millis(500);
/// Starting a program costs the board more than reading a file, so by default commands are read less often.
const COMMAND_STRIDE: u32 = 2;
/// The background loop ends and starts again this often, which gives it a deadline.
const LOOP_DURATION: Duration = Duration::from_secs(15);
const SENSOR_TIMEOUT: Duration = Duration::from_secs(5);

/// One reading of every sensor.
#[derive(Clone, Debug)]
pub struct Snapshot {
    pub at: Instant,
    pub boot_id: Option<String>,
    pub readings: Vec<Reading>,
    /// Only in the snapshots around an invocation.
    pub cpu: Counters,
}

impl Snapshot {
    /// The readings of one kind.
    pub fn of(&self, quantity: Quantity) -> impl Iterator<Item = &Reading> {
        self.readings.iter().filter(move |reading| reading.meaning == Meaning::Level(quantity))
    }

    /// The highest temperature.
    pub fn hottest(&self) -> Option<&Reading> {
        self.of(Quantity::Temperature).max_by(|a, b| a.value.total_cmp(&b.value))
    }
}

/// The sensors of one leased board.
#[derive(Default)]
pub struct Telemetry {
    pub sensors: Vec<Sensor>,
    boot_id: String,
    every: Option<Duration>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    history: History,
    hung: BTreeSet<usize>,
    background: Vec<Snapshot>,
}

impl Telemetry {
    pub fn new(sensors: Vec<Sensor>, board_type: &BoardType) -> Telemetry {
        let boot_id = board_type.boot_id.as_ref().map_or(BOOT_ID, |path| path).to_owned();
        let every = board_type.sample_every.as_ref().map(|every| every.0);
        Telemetry { sensors, boot_id, every, state: Mutex::default() }
    }

    /// What was odd about the sensors so far.
    pub fn notes(&self) -> Vec<String> {
        locked(&self.state).history.notes.iter().cloned().collect()
    }

    /// The values that were left out because they cannot be true, by metric.
    pub fn impossible(&self) -> BTreeMap<String, f64> {
        locked(&self.state).history.impossible.clone()
    }

    /// Removes the background snapshots so far, and returns those that were taken in this stretch.
    pub fn between(&self, start: Instant, end: Instant) -> Vec<Snapshot> {
        let mut snapshots = std::mem::take(&mut locked(&self.state).background);
        snapshots.retain(|snapshot| (start..=end).contains(&snapshot.at));
        snapshots.sort_by_key(|snapshot| snapshot.at);
        snapshots
    }

    /// Reads everything now.
    pub fn read(&self, session: &Session, ctx: &TaskContext) -> Result<Snapshot> {
        let mut snapshot = self.read_board(session, ctx)?;
        snapshot.readings.extend(self.read_host(ctx)?);
        Ok(snapshot)
    }

    /// The sensors of this machine or of the board that have not hung, with their ids.
    pub fn working(&self, on_host: bool) -> Vec<(usize, &Sensor)> {
        let state = locked(&self.state);
        let sensors = self.sensors.iter().enumerate();
        sensors.filter(|(id, sensor)| sensor.host.is_some() == on_host && !state.hung.contains(id)).collect()
    }

    fn read_board(&self, session: &Session, ctx: &TaskContext) -> Result<Snapshot> {
        loop {
            let sensors = self.working(false);
            let calls: String = sensors.iter().map(|(id, sensor)| sensor.call(*id)).collect();
            let inline = !sensors.iter().any(|(_, sensor)| sensor.is_command());
            // The shell that runs this also runs the invocations.
            let shell = if inline { "$$" } else { "$PPID" };
            let script = format!(
                "{}from_file cpu 1 /proc/stat\nfrom_file own 1 /proc/{shell}/stat\nfrom_file waited 1 /proc/pressure/cpu\n\
                 careful=1\nfrom_file boot 1 {}\n{calls}sampled",
                functions(),
                sections::pattern(&self.boot_id)
            );
            let mut output = Vec::new();
            let streams = Streams { stdin: None, stdout: &mut output, stderr: None };
            let ended = session.exec(&Command { inline, ..Command::new(script, timeout(&sensors)) }, streams, ctx);
            let found = Sections::of(&output);
            match (ended, found.0.last().and_then(|(name, _)| name.parse().ok())) {
                (Ok(_), _) if found.get("end").is_some() => return Ok(self.decode(&found)),
                (Err(error), Some(id)) if error.class == Class::Failed => self.mark_hung(id),
                (Err(error), _) if error.class != Class::Failed => return Err(error),
                _ => return Err(Error::lab(format!("board {} does not answer for its sensors", session.name()))),
            }
        }
    }

    fn read_host(&self, ctx: &TaskContext) -> Result<Vec<Reading>> {
        let quiet = TaskContext::quiet(&ctx.cancel);
        let mut readings = Vec::new();
        for (id, sensor) in self.working(true) {
            let mut command = std::process::Command::new("/bin/sh");
            command.arg("-c").arg(format!("{}{}sampled", functions(), sensor.call(id)));
            if let Some(dir) = sensor.host.as_ref().filter(|dir| dir.is_dir()) {
                command.current_dir(dir);
            }
            match process::capture(command, Some(timeout(&[(id, sensor)])), &quiet) {
                Ok(output) => readings.extend(self.decode(&Sections::of(output.as_bytes())).readings),
                Err(error) if error.class == Class::Cancelled => return Err(error),
                Err(_) => self.mark_hung(id),
            }
        }
        Ok(readings)
    }

    fn mark_hung(&self, id: usize) {
        let mut state = locked(&self.state);
        state.hung.insert(id);
        let note = self.sensors.get(id).map(|sensor| format!("sensor {} hung, and was not read again", sensor.name));
        state.history.notes.extend(note);
    }

    fn decode(&self, found: &Sections) -> Snapshot {
        let at = Instant::now();
        let mut readings = Vec::new();
        for (id, text) in &found.0 {
            let Some(sensor) = id.parse().ok().and_then(|id: usize| self.sensors.get(id)) else { continue };
            readings.extend(sensor.decode(text, &mut locked(&self.state).history));
        }
        let boot_id = found.get("boot").filter(|id| !id.is_empty()).map(str::to_owned);
        let cpu = Counters {
            board: found.get("cpu").and_then(CpuTime::parse),
            own: found.get("own").and_then(OwnTime::parse),
            waited: found.get("waited").and_then(load::waited),
        };
        Snapshot { at, boot_id, readings, cpu }
    }

    /// One loop on the board, which starts no program but `sleep` unless a sensor is a command.
    fn watch_board(&self, session: &Session, ctx: &TaskContext) -> Result<()> {
        let sensors = self.working(false);
        let mut files = String::new();
        let mut commands = String::new();
        for (id, sensor) in &sensors {
            let calls = if sensor.is_command() { &mut commands } else { &mut files };
            calls.push_str(&sensor.call(*id));
        }
        let (every, stride) = self.every.map_or((INTERVAL, COMMAND_STRIDE), |every| (every, 1));
        let rounds = LOOP_DURATION.div_duration_f64(every).ceil();
        let pause = format!("pause {} {}", every.as_secs_f64(), every.as_micros());
        let script = format!(
            "{}round=0\nwhile [ $round -lt {rounds} ]; do\n{files}if [ $((round % {stride})) = 0 ]; then :\n{commands}fi\n\
             sampled\n{pause}\nround=$((round + 1))\ndone",
            functions()
        );
        let mut collector = Collector { telemetry: self, line: Vec::new(), found: Sections::default() };
        let streams = Streams { stdin: None, stdout: &mut collector, stderr: None };
        let deadline = 2 * LOOP_DURATION.max(every) + timeout(&sensors);
        let command = Command { ends_with_lease: true, ..Command::new(script, deadline) };
        match session.exec(&command, streams, ctx) {
            Ok(0) => Ok(()),
            Err(error) if error.class != Class::Failed => Err(error),
            _ => self.read_board(session, ctx).and_then(|_| ctx.cancel.sleep(every)),
        }
    }

    fn watch_host(&self, ctx: &TaskContext) -> Result<()> {
        let readings = self.read_host(ctx)?;
        let snapshot = Snapshot { at: Instant::now(), boot_id: None, readings, cpu: Counters::default() };
        locked(&self.state).background.push(snapshot);
        ctx.cancel.sleep(self.every.unwrap_or(INTERVAL))
    }
}

fn functions() -> String {
    format!("set +e\nexec 2>/dev/null\n{}{}", sections::prelude(), code(include_str!("sh/sample.sh")))
}

fn timeout(sensors: &[(usize, &Sensor)]) -> Duration {
    SENSOR_TIMEOUT * (1 + sensors.iter().filter(|(_, sensor)| sensor.is_command()).count() as u32)
}

/// Cuts the output of the board's loop into snapshots.
struct Collector<'a> {
    telemetry: &'a Telemetry,
    /// The start of a line whose end has not arrived.
    line: Vec<u8>,
    found: Sections,
}

impl io::Write for Collector<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            self.line.extend_from_slice(piece);
            if piece.ends_with(b"\n") || self.line.len() > MAX_LENGTH {
                self.found.push(&std::mem::take(&mut self.line));
            }
            if self.found.0.last().is_some_and(|(name, _)| name == "end") {
                let snapshot = self.telemetry.decode(&std::mem::take(&mut self.found));
                locked(&self.telemetry.state).background.push(snapshot);
            }
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Starts one thread that reads the board's sensors and one for this machine's, where there are any.
pub fn read_in_background(telemetry: &Arc<Telemetry>, session: &Arc<Session>) -> Vec<Background> {
    let mut threads = Vec::new();
    for on_host in [false, true].into_iter().filter(|on_host| !telemetry.working(*on_host).is_empty()) {
        let telemetry = telemetry.clone();
        let session = session.clone();
        threads.push(Background::spawn(move |stop| {
            let ctx = TaskContext::quiet(stop);
            // Work that is over within one period needs no loop at all.
            std::thread::park_timeout(telemetry.every.unwrap_or(INTERVAL / 2));
            let mut read = stop.check();
            while read.is_ok() {
                read = if on_host { telemetry.watch_host(&ctx) } else { telemetry.watch_board(&session, &ctx) };
            }
        }));
    }
    threads
}
