//! Lets a board cool down before it is measured.

use super::leased_board::LeasedBoard;
use super::telemetry::Sample;
use boardrig_core::{Error, Result, TaskContext, text};
use boardrig_recipe::Thermal;
use std::time::{Duration, Instant};

const WAIT: Duration = Duration::from_secs(600);
const LOOK_EVERY: Duration = Duration::from_millis(500);

/// A limit that cannot be watched does not pass.
pub fn blind(leased: &LeasedBoard, when: &str) -> Error {
    let notes = leased.telemetry.notes().iter().map(|note| format!("; {note}")).collect::<String>();
    Error::lab(format!(
        "the benchmark has a `thermal` limit, but board {} gave no temperature {when}{notes}",
        leased.device.name
    ))
    .help("state a temperature sensor under `sensors` in the board's type, or drop `thermal`")
}

/// Returns the first sample below `start_below`, and how long that took if there was a wait.
pub fn cool_down(leased: &mut LeasedBoard, thermal: &Thermal, ctx: &TaskContext) -> Result<(Sample, Option<Duration>)> {
    let (start, wait) = (Instant::now(), thermal.wait.map_or(WAIT, |wait| wait.0));
    let (mut waited, mut misses) = (None, 0);
    loop {
        let sample = leased.sample(ctx)?;
        let Some(threshold) = thermal.start_below.or(thermal.limit).map(|celsius| celsius.0) else {
            return Ok((sample, None));
        };
        match sample.hottest() {
            Some(hottest) if thermal.start_below.is_none() || hottest.value < threshold => {
                leased.hot = None;
                return Ok((sample, waited));
            }
            Some(hottest) => {
                misses = 0;
                // Cells that follow one which gave up do not each wait as long again.
                let since = *leased.hot.get_or_insert(start);
                let (name, now, wanted) = (&leased.device.name, text::number(hottest.value), text::number(threshold));
                if since.elapsed() >= wait {
                    let message = format!(
                        "board {name} did not cool down below {wanted} °C in {}: {} is at {now} °C",
                        text::duration(wait),
                        hottest.series
                    );
                    return Err(Error::lab(message)
                        .help("cool the board better, or raise `thermal.start_below` or `thermal.wait`"));
                }
                ctx.status(format!("{name} is cooling from {now} °C to below {wanted} °C"));
            }
            // One failed reading is no reason to give up.
            None if misses < 2 => misses += 1,
            None => return Err(blind(leased, "before measuring")),
        }
        ctx.cancel.sleep(LOOK_EVERY)?;
        waited = Some(start.elapsed());
    }
}
