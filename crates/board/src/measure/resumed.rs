//! Whether a result from before an interruption still holds for the board as it is now.

use super::leased_board::LeasedBoard;
use boardrig_results::{Flag, Measurement, Setup};

/// The earlier result, or what has changed since. `now` has the board's facts and the answers of its probes.
pub fn check(earlier: &Measurement, now: &Measurement, leased: &LeasedBoard) -> Result<Measurement, String> {
    if earlier.board.name != now.board.name {
        return Err("another board has taken the cell".to_owned());
    }
    let mut facts = Setup::of(now).facts;
    facts.extend(leased.settings.facts(&leased.settings.values));
    let probes = leased.device.board_type.probes.keys().map(|name| format!("probe.{name}"));
    for name in facts.keys().cloned().chain(probes) {
        let before = earlier.conditions.facts.get(&name);
        let after = facts.get(&name);
        if before != after {
            let [before, after] = [before, after].map(|value| value.map_or("none", String::as_str));
            return Err(format!("{} went from {before} to {after}", name.trim_start_matches("probe.")));
        }
    }
    let mut kept = earlier.clone();
    // Without a probe, nothing tells whether the board's runtime is still the same.
    if leased.device.board_type.probes.is_empty() {
        kept.flags.insert(Flag::Unpinned);
    }
    Ok(kept)
}
