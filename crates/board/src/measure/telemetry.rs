//! Reads a board's sensors: once around every invocation, and all the time in the background.
//!
//! Every reading is stamped with this machine's clock. A sensor that hangs is dropped for the rest of the lease.

use super::load::{self, Counters, CpuTime, OwnTime};
use super::sections::{self, Lines, Sections, code};
use super::sensors::{Meaning, Memory, Reading, Sensor};
use crate::{Command, Session, Streams};
use boardrig_core::{Cancel, Class, Error, Result, TaskContext, locked, process};
use boardrig_recipe::BoardType;
use boardrig_results::Quantity;
use std::collections::BTreeSet;
use std::io;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";
const EVERY: Duration = Duration::from_millis(500);
/// Starting a program costs the board more than reading a file, so by default commands are read less often.
const COMMANDS_EVERY: u32 = 2;
/// The background loop ends and starts again this often, which gives it a deadline.
const SPELL: Duration = Duration::from_secs(15);
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Clone, Debug)]
pub struct Sample {
    pub at: Instant,
    pub boot: Option<String>,
    pub readings: Vec<Reading>,
    /// Only in the samples around an invocation.
    pub cpu: Counters,
}

impl Sample {
    pub fn of(&self, quantity: Quantity) -> impl Iterator<Item = &Reading> {
        self.readings.iter().filter(move |reading| reading.meaning == Meaning::Level(quantity))
    }

    pub fn hottest(&self) -> Option<&Reading> {
        self.of(Quantity::Temperature).max_by(|a, b| a.value.total_cmp(&b.value))
    }
}

pub struct Telemetry {
    pub sensors: Vec<Sensor>,
    boot_id: String,
    every: Option<Duration>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    memory: Memory,
    hung: BTreeSet<usize>,
    background: Vec<Sample>,
}

impl Telemetry {
    pub fn new(sensors: Vec<Sensor>, board_type: &BoardType) -> Telemetry {
        let boot_id = board_type.boot_id.as_ref().map_or(BOOT_ID, |path| path).to_owned();
        Telemetry {
            sensors,
            boot_id,
            every: board_type.sample_every.as_ref().map(|every| every.0),
            state: Mutex::default(),
        }
    }

    pub fn notes(&self) -> Vec<String> {
        locked(&self.state).memory.notes.iter().cloned().collect()
    }

    /// Removes the background samples so far, and returns those that were taken in this stretch.
    pub fn between(&self, start: Instant, end: Instant) -> Vec<Sample> {
        let mut samples = std::mem::take(&mut locked(&self.state).background);
        samples.retain(|sample| (start..=end).contains(&sample.at));
        samples.sort_by_key(|sample| sample.at);
        samples
    }

    /// Reads everything now.
    pub fn sample(&self, session: &Session, ctx: &TaskContext) -> Result<Sample> {
        let mut sample = self.sample_board(session, ctx)?;
        sample.readings.extend(self.read_host(ctx)?);
        Ok(sample)
    }

    fn live(&self, on_host: bool) -> Vec<(usize, &Sensor)> {
        let state = locked(&self.state);
        self.sensors
            .iter()
            .enumerate()
            .filter(|(id, sensor)| sensor.host.is_some() == on_host && !state.hung.contains(id))
            .collect()
    }

    fn sample_board(&self, session: &Session, ctx: &TaskContext) -> Result<Sample> {
        loop {
            let live = self.live(false);
            let calls: String = live.iter().map(|(id, sensor)| sensor.call(*id)).collect();
            let inline = !live.iter().any(|(_, sensor)| sensor.is_command());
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
            let ended = session.exec(&Command { inline, ..Command::new(script, patience(&live)) }, streams, ctx);
            let found = Sections::of(&output);
            match (ended, found.0.last().and_then(|(name, _)| name.parse().ok())) {
                (Ok(_), _) if found.get("end").is_some() => return Ok(self.decode(&found)),
                (Err(error), Some(id)) if error.class == Class::Failed => self.give_up(id),
                (Err(error), _) if error.class != Class::Failed => return Err(error),
                _ => return Err(Error::lab(format!("board {} does not answer for its sensors", session.name()))),
            }
        }
    }

    fn read_host(&self, ctx: &TaskContext) -> Result<Vec<Reading>> {
        let quiet = TaskContext::quiet(&ctx.cancel);
        let mut readings = Vec::new();
        for (id, sensor) in self.live(true) {
            let mut command = std::process::Command::new("/bin/sh");
            command.arg("-c").arg(format!("{}{}sampled", functions(), sensor.call(id)));
            sensor.host.iter().filter(|dir| dir.is_dir()).for_each(|dir| _ = command.current_dir(dir));
            match process::capture(command, Some(patience(&[(id, sensor)])), &quiet) {
                Ok(output) => readings.extend(self.decode(&Sections::of(output.as_bytes())).readings),
                Err(error) if error.class == Class::Cancelled => return Err(error),
                Err(_) => self.give_up(id),
            }
        }
        Ok(readings)
    }

    fn give_up(&self, id: usize) {
        let mut state = locked(&self.state);
        state.hung.insert(id);
        state
            .memory
            .notes
            .extend(self.sensors.get(id).map(|sensor| format!("sensor {} hung, and was not read again", sensor.name)));
    }

    fn decode(&self, found: &Sections) -> Sample {
        let (at, memory) = (Instant::now(), &mut locked(&self.state).memory);
        let of_sensor =
            |(name, text): &(String, String)| Some(self.sensors.get(name.parse::<usize>().ok()?)?.decode(text, memory));
        let boot = found.get("boot").filter(|boot| !boot.is_empty()).map(str::to_owned);
        Sample {
            at,
            boot,
            readings: found.0.iter().filter_map(of_sensor).flatten().collect(),
            cpu: Counters {
                board: found.get("cpu").and_then(CpuTime::parse),
                own: found.get("own").and_then(OwnTime::parse),
                waited: found.get("waited").and_then(load::waited),
            },
        }
    }

    /// One loop on the board, which starts no program but `sleep` unless a sensor is a command.
    fn watch_board(&self, session: &Session, ctx: &TaskContext) -> Result<()> {
        let live = self.live(false);
        let calls = |commands: bool| -> String {
            live.iter()
                .filter(|(_, sensor)| sensor.is_command() == commands)
                .map(|(id, sensor)| sensor.call(*id))
                .collect()
        };
        let (every, stride) = self.every.map_or((EVERY, COMMANDS_EVERY), |every| (every, 1));
        let rounds = SPELL.div_duration_f64(every).ceil();
        let (files, commands, seconds, micros) = (calls(false), calls(true), every.as_secs_f64(), every.as_micros());
        let script = format!(
            "{}round=0\nwhile [ $round -lt {rounds} ]; do\n{files}if [ $((round % {stride})) = 0 ]; then :\n{commands}fi\n\
             sampled\npause {seconds} {micros}\nround=$((round + 1))\ndone",
            functions()
        );
        let mut collector = Collector { telemetry: self, lines: Lines::default(), found: Sections::default() };
        let streams = Streams { stdin: None, stdout: &mut collector, stderr: None };
        let command = Command { ends_with_lease: true, ..Command::new(script, 2 * SPELL.max(every) + patience(&live)) };
        match session.exec(&command, streams, ctx) {
            Ok(0) => Ok(()),
            Err(error) if error.class != Class::Failed => Err(error),
            _ => self.sample_board(session, ctx).and_then(|_| ctx.cancel.sleep(every)),
        }
    }

    fn watch_host(&self, ctx: &TaskContext) -> Result<()> {
        let readings = self.read_host(ctx)?;
        locked(&self.state).background.push(Sample {
            at: Instant::now(),
            boot: None,
            readings,
            cpu: Counters::default(),
        });
        ctx.cancel.sleep(self.every.unwrap_or(EVERY))
    }
}

fn functions() -> String {
    format!("set +e\nexec 2>/dev/null\n{}{}", sections::prelude(), code(include_str!("sh/sample.sh")))
}

fn patience(sensors: &[(usize, &Sensor)]) -> Duration {
    PATIENCE * (1 + sensors.iter().filter(|(_, sensor)| sensor.is_command()).count() as u32)
}

struct Collector<'a> {
    telemetry: &'a Telemetry,
    lines: Lines,
    found: Sections,
}

impl io::Write for Collector<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.lines.feed(bytes, |line| {
            self.found.push(line);
            if self.found.0.last().is_some_and(|(name, _)| name == "end") {
                let sample = self.telemetry.decode(&std::mem::take(&mut self.found));
                locked(&self.telemetry.state).background.push(sample);
            }
        });
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Samples in the background until it is dropped.
pub struct Watch {
    stop: Cancel,
    threads: Vec<(mpsc::Sender<()>, JoinHandle<()>)>,
}

impl Watch {
    pub fn start(telemetry: &Arc<Telemetry>, session: &Arc<Session>) -> Watch {
        let ctx = TaskContext::default();
        let spawn = |on_host: bool| {
            let (telemetry, session, ctx) = (telemetry.clone(), session.clone(), ctx.clone());
            let (stop, stopped) = mpsc::channel();
            let thread = std::thread::spawn(move || {
                // Work that is over within one period needs no loop at all.
                if stopped.recv_timeout(telemetry.every.unwrap_or(EVERY / 2)) == Err(RecvTimeoutError::Timeout) {
                    let once = || {
                        if on_host { telemetry.watch_host(&ctx) } else { telemetry.watch_board(&session, &ctx) }
                    };
                    while once().is_ok() {}
                }
            });
            (stop, thread)
        };
        let threads =
            [false, true].into_iter().filter(|on_host| !telemetry.live(*on_host).is_empty()).map(spawn).collect();
        Watch { stop: ctx.cancel.clone(), threads }
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.stop.cancel();
        for (stop, thread) in self.threads.drain(..) {
            drop(stop);
            let _ = thread.join();
        }
    }
}
