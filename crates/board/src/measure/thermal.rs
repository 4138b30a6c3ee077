//! A benchmark's `thermal` rules: the board cools down before it is measured, and a limit holds only if the temperature
//! was really read. Whether a reading is over the limit is for `validity` to say.

use super::leased_board::LeasedBoard;
use super::telemetry::Snapshot;
use boardrig_core::{Error, Result, TaskContext, text};
use boardrig_recipe::Thermal;
use boardrig_results::{Measurement, Quantity};
use std::collections::BTreeSet;
use std::time::{Duration, Instant};

/// For rules without `wait`.
const COOLING_TIMEOUT: Duration = Duration::from_secs(600);
const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// Applies the rules to one cell.
pub struct ThermalGuard {
    rules: Thermal,
    /// Temperature sensors that the type states and that have given a reading, so that the limit depends on them.
    required: BTreeSet<String>,
    ctx: TaskContext,
}

impl ThermalGuard {
    pub fn new(rules: Thermal, ctx: &TaskContext) -> ThermalGuard {
        ThermalGuard { rules, required: BTreeSet::new(), ctx: ctx.clone() }
    }

    /// The snapshot before the invocation with that number. The first waits for the board to cool, as does one after
    /// another cell's heat.
    pub fn await_start(&self, leased: &mut LeasedBoard, number: usize, result: &mut Measurement) -> Result<Snapshot> {
        let ctx = &self.ctx;
        if number > 1 {
            let snapshot = leased.idle.snapshot.take().map_or_else(|| leased.read_sensors(ctx), Ok)?;
            if !snapshot.hottest().zip(self.rules.limit).is_some_and(|(hottest, limit)| hottest.value > limit.0) {
                return Ok(snapshot);
            }
        }
        let Some(threshold) = self.rules.start_below.or(self.rules.limit) else { return leased.read_sensors(ctx) };
        let start = Instant::now();
        let timeout = self.rules.wait.map_or(COOLING_TIMEOUT, |wait| wait.0);
        let mut note = None;
        let mut misses = 0;
        loop {
            let snapshot = leased.read_sensors(ctx)?;
            match snapshot.hottest() {
                Some(hottest) if self.rules.start_below.is_none() || hottest.value < threshold.0 => {
                    leased.idle.hot_since = None;
                    result.add_notes(note);
                    return Ok(snapshot);
                }
                Some(hottest) => {
                    misses = 0;
                    let name = &leased.device.name;
                    let now = text::number(hottest.value);
                    let wanted = text::number(threshold.0);
                    // Cells that follow one which gave up do not each wait as long again.
                    if leased.idle.hot_since.get_or_insert(start).elapsed() >= timeout {
                        let cause = format!("in {}: {} is at {now} °C", text::duration(timeout), hottest.series);
                        return Err(Error::lab(format!("board {name} did not cool down below {wanted} °C {cause}"))
                            .help("cool the board better, or raise `thermal.start_below` or `thermal.wait`"));
                    }
                    ctx.status(format!("{name} is cooling from {now} °C to below {wanted} °C"));
                }
                // One failed reading is no reason to give up.
                None if misses < 2 => misses += 1,
                None => return Err(no_temperature(leased, "before measuring")),
            }
            ctx.cancel.sleep(POLL_INTERVAL)?;
            note = Some(format!("waited {:.1} s for the board to cool down", start.elapsed().as_secs_f64()));
        }
    }

    /// Takes note of the stated sensors that gave a temperature, and must do so from now on.
    pub fn require(&mut self, snapshots: &[Snapshot]) {
        self.required.extend(thermometers(snapshots, true));
    }

    /// Whether there is a limit, and these lack a temperature to hold against it. The first of them is from before the
    /// invocation, and does not count.
    pub fn lacks_reading(&self, leased: &LeasedBoard, snapshots: &[Snapshot]) -> bool {
        // A discovered zone may come and go, as a GPU's does with its power, and cannot stand in for a stated one.
        let has_stated = leased.telemetry.sensors.iter().any(|sensor| sensor.is_stated && sensor.is_thermometer());
        let read = thermometers(&snapshots[1..], has_stated);
        self.rules.limit.is_some() && (read.is_empty() || !read.is_superset(&self.required))
    }
}

/// The names of the sensors that gave a temperature.
fn thermometers(snapshots: &[Snapshot], only_stated: bool) -> BTreeSet<String> {
    let readings = snapshots.iter().flat_map(|snapshot| snapshot.of(Quantity::Temperature));
    readings.filter(|reading| reading.is_stated || !only_stated).map(|reading| reading.series.clone()).collect()
}

/// The error for a limit that cannot be watched.
pub fn no_temperature(leased: &LeasedBoard, when: &str) -> Error {
    let name = &leased.device.name;
    let notes: String = leased.telemetry.notes().iter().map(|note| format!("; {note}")).collect();
    Error::lab(format!("the benchmark has a `thermal` limit, but board {name} gave no temperature {when}{notes}"))
        .help("state a temperature sensor under `sensors` in the board's type, or drop `thermal`")
}
