//! Other programs' load on a board, and whether it is enough to change a measurement.
//!
//! The CPU time of an invocation is split into the command's own and the rest. The rest also holds work that the
//! command caused, in a driver or a daemon, so it only raises a suspicion: the load between two invocations,
//! while nothing of ours runs, decides.
//!
//! Niced programs count like any others. `nice` only ranks programs within one autogroup or cgroup, and a command of
//! ours has a session, and so an autogroup, of its own.

use super::Device;
use crate::Session;
use boardrig_core::{Error, Result, TaskContext, text};
use boardrig_results::metrics::stats;
use std::time::{Duration, Instant};

/// Stands in for `max_idle_load` on boards whose type has none, such as `local`.
const LIMIT_VARIABLE: &str = "BOARDRIG_MAX_IDLE_LOAD";
/// Other programs may take this share of the CPUs that the command needs…
const MAX_TAKEN: f64 = 0.1;
/// …and this share of the whole board, since even idle cores share its memory and its power.
const MAX_OF_BOARD: f64 = 0.75;
/// How long a board gets to become quiet.
const QUIET_TIMEOUT: Duration = Duration::from_secs(15);
/// A short window is enough to see that a board is idle; it takes a long one to call it busy.
const SHORT_WINDOW: Duration = Duration::from_millis(55);
const LONG_WINDOW: Duration = Duration::from_millis(400);
const STATED_LIMIT_WINDOW: Duration = Duration::from_secs(1);
/// The kernel counts in hundredths of a second, so fewer ticks of one CPU say nothing.
const MIN_TICKS: f64 = 20.0;
const MICROSECONDS_PER_TICK: f64 = 1e4;

/// The first line of `/proc/stat`, in ticks of all CPUs.
#[derive(Clone, Copy, Debug)]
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

/// The ticks that the finished children of the shell which runs our commands have used, from its `/proc/PID/stat`.
#[derive(Clone, Copy, Debug)]
pub struct OwnTime {
    shell: u32,
    ticks: f64,
}

impl OwnTime {
    pub fn parse(line: &str) -> Option<OwnTime> {
        let shell = line.split_whitespace().next()?.parse().ok()?;
        let fields: Vec<&str> = line.rsplit_once(") ")?.1.split_whitespace().collect();
        let user: f64 = fields.get(13)?.parse().ok()?;
        let system: f64 = fields.get(14)?.parse().ok()?;
        Some(OwnTime { shell, ticks: user + system })
    }
}

/// The counters that are read around an invocation, as far as the board has them.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counters {
    pub board: Option<CpuTime>,
    pub own: Option<OwnTime>,
    /// The microseconds in which some task has waited for a CPU.
    pub waited: Option<f64>,
}

/// From the first line of `/proc/pressure/cpu`.
pub fn waited(line: &str) -> Option<f64> {
    line.rsplit_once("total=")?.1.parse().ok()
}

/// One cell's use of the CPUs.
#[derive(Debug, Default)]
pub struct Usage {
    /// Since the last window closed.
    ticks: Ticks,
    /// The CPUs that the command wanted in each window so far.
    demands: Vec<f64>,
}

#[derive(Debug, Default)]
struct Ticks {
    /// Of all CPUs together.
    busy: f64,
    own: f64,
    total: f64,
    /// By the clock.
    waited: f64,
}

impl Usage {
    /// Adds what was used between two readings.
    pub fn add(&mut self, before: Counters, after: Counters) {
        let Some((board_before, board_after)) = before.board.zip(after.board) else { return };
        self.ticks.busy += board_after.busy - board_before.busy;
        self.ticks.total += board_after.total - board_before.total;
        if let Some((before, after)) = before.own.zip(after.own).filter(|(before, after)| before.shell == after.shell) {
            self.ticks.own += after.ticks - before.ticks;
        }
        if let Some((before, after)) = before.waited.zip(after.waited) {
            self.ticks.waited += (after - before) / MICROSECONDS_PER_TICK;
        }
    }
}

/// Watches one leased board.
#[derive(Default)]
pub struct LoadWatch {
    cpus: f64,
    /// `max_idle_load`, as a share.
    stated: Option<f64>,
    /// The CPUs that the command under measurement keeps busy.
    threads: f64,
    /// Since when the board has been busy without a break.
    busy_since: Option<Instant>,
}

impl LoadWatch {
    /// `cpus` is the fact of that name.
    pub fn new(device: &Device, cpus: Option<&String>) -> Result<LoadWatch> {
        let mut stated = device.board_type.max_idle_load;
        if let (None, Ok(written)) = (stated, std::env::var(LIMIT_VARIABLE)) {
            stated = Some(written.parse().map_err(|cause| Error::lab(format!("{LIMIT_VARIABLE}: {cause}")))?);
        }
        let cpus = cpus.and_then(|count| count.parse().ok()).unwrap_or(1.0);
        Ok(LoadWatch { cpus, stated: stated.map(|limit| limit.0), threads: 1.0, busy_since: None })
    }

    /// The share of the board that other programs may take.
    pub fn limit(&self) -> f64 {
        let spare = 1.0 - self.threads * (1.0 - MAX_TAKEN) / self.cpus;
        spare.min(MAX_OF_BOARD).max(self.stated.unwrap_or_default())
    }

    /// Whether other programs took too much when that was last read.
    pub fn is_busy(&self) -> bool {
        self.busy_since.is_some()
    }

    /// Whether others may have taken too much during these invocations. It takes a window of some length to tell.
    pub fn suspects(&mut self, usage: &mut Usage) -> bool {
        if usage.ticks.total < MIN_TICKS * self.cpus {
            return false;
        }
        let Ticks { busy, own, total, waited } = std::mem::take(&mut usage.ticks);
        let elapsed = total / self.cpus;
        // Threads that share a CPU get less than they want. The kernel tells for what share of the busy CPUs' time.
        usage.demands.push((own + busy * waited / elapsed) / elapsed);
        // The lower median, so that a burst of other work does not count as the command's.
        let demand = stats::sorted(&usage.demands)[(usage.demands.len() - 1) / 2];
        // A single thread shows as a little more than one CPU, with the programs that start it.
        self.threads = (demand - 0.25).ceil().clamp(1.0, self.cpus);
        (busy - own) / total > self.limit()
    }

    /// The share of the board that other programs take now, if that is too much.
    pub fn excess(&mut self, session: &Session, ctx: &TaskContext) -> Result<Option<f64>> {
        let limit = self.limit();
        let mut found = None;
        if limit < 1.0 && load_during(session, SHORT_WINDOW, ctx)?.is_none_or(|load| load > limit) {
            found = load_during(session, LONG_WINDOW, ctx)?.filter(|load| *load > limit);
        }
        self.busy_since = found.map(|_| self.busy_since.unwrap_or_else(Instant::now));
        Ok(found)
    }

    /// The same, after waiting for quiet. A board that stays busy is not waited for again until it has been quiet.
    pub fn await_quiet(&mut self, session: &Session, ctx: &TaskContext) -> Result<Option<f64>> {
        loop {
            let excess = self.excess(session, ctx)?;
            if self.busy_since.is_none_or(|since| since.elapsed() >= QUIET_TIMEOUT) {
                return Ok(excess);
            }
            ctx.status(format!("waiting for {} to be idle", session.name()));
        }
    }

    /// With `max_idle_load`, a board that does not fall below it is unfit.
    pub fn check_stated_limit(&self, session: &Session, ctx: &TaskContext) -> Result<()> {
        let Some(limit) = self.stated.filter(|limit| *limit < 1.0) else { return Ok(()) };
        let start = Instant::now();
        loop {
            let load = load_during(session, STATED_LIMIT_WINDOW, ctx)?;
            if load.is_some_and(|load| load <= limit) {
                return Ok(());
            }
            if start.elapsed() >= QUIET_TIMEOUT {
                let found = match load {
                    Some(load) => format!("was {:.0}% busy with other work before measuring", load * 100.0),
                    None => "does not tell its load".to_owned(),
                };
                let limit = text::number(limit * 100.0);
                return Err(Error::lab(format!("board {} {found}, and `max_idle_load` is {limit}%", session.name()))
                    .help("stop what else runs on the board"));
            }
            ctx.status(format!("waiting for {} to be idle", session.name()));
        }
    }
}

/// The busy share of all CPUs during a pause in which nothing of ours runs.
pub fn load_during(session: &Session, pause: Duration, ctx: &TaskContext) -> Result<Option<f64>> {
    let script = "read -r line </proc/stat; echo \"$line\"";
    let before = CpuTime::parse(&session.ask(script, ctx)?);
    ctx.cancel.sleep(pause)?;
    let after = CpuTime::parse(&session.ask(script, ctx)?);
    Ok(before.zip(after).and_then(|(before, after)| after.load_since(before)))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether a second in which the command and the others kept so many CPUs busy is suspect.
    fn is_suspect(cpus: f64, own: f64, others: f64) -> bool {
        is_suspect_with_waits(cpus, own, others, 0.0)
    }

    fn is_suspect_with_waits(cpus: f64, own: f64, others: f64, waited: f64) -> bool {
        let mut watch = LoadWatch { cpus, stated: None, threads: 1.0, busy_since: None };
        let ticks =
            Ticks { busy: 100.0 * (own + others), own: 100.0 * own, total: 100.0 * cpus, waited: 100.0 * waited };
        watch.suspects(&mut Usage { ticks, demands: Vec::new() })
    }

    #[test]
    fn threads_that_had_to_share_a_cpu_needed_more_than_they_got() {
        assert!(is_suspect_with_waits(2.0, 1.0, 1.0, 0.5));
        assert!(!is_suspect_with_waits(2.0, 1.0, 1.0, 0.03));
        assert_eq!(waited("some avg10=1.47 avg60=7.65 avg300=12.06 total=1847052626"), Some(1_847_052_626.0));
    }

    #[test]
    fn load_counts_once_it_reaches_the_cpus_that_the_command_needs() {
        for (cpus, own, others) in [(2.0, 1.0, 1.0), (8.0, 1.1, 3.0), (4.0, 3.9, 0.1), (1.0, 0.95, 0.05)] {
            assert!(!is_suspect(cpus, own, others), "{cpus} {own} {others}");
        }
        for (cpus, own, others) in [(2.0, 0.66, 1.33), (8.0, 1.0, 7.0), (4.0, 3.3, 0.7), (1.0, 0.7, 0.3)] {
            assert!(is_suspect(cpus, own, others), "{cpus} {own} {others}");
        }
    }

    #[test]
    fn niced_time_is_load_and_waiting_for_a_disk_is_not() {
        let before = CpuTime::parse("cpu  100 100 100 100 100 0 0 0 0 0").unwrap();
        let after = CpuTime::parse("cpu  100 175 100 110 115 0 0 0 0 0").unwrap();
        assert_eq!(after.load_since(before), Some(0.75));
    }

    #[test]
    fn a_shells_own_time_is_that_of_its_children() {
        let own = OwnTime::parse("77 (s h) x) S 1 77 77 0 -1 4194560 90 800 0 0 2 3 40 5 20 0 1 0 9").unwrap();
        assert_eq!((own.shell, own.ticks), (77, 45.0));
    }
}
