//! How long to wait for a board that is held or silent. These are plain decisions, tested without a board.

use crate::session::Holder;
use std::time::Duration;

/// How long work waits for its baseline's board while another run holds that and a sibling is free.
pub const AFFINITY_WAIT: Duration = Duration::from_secs(300);
/// Far longer than a board needs to end a lease whose heartbeats have stopped.
const STALE_LEASE_TIMEOUT: Duration = Duration::from_secs(120);
/// For a board that was lost and has no power switch.
const RECONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// For a board that is probably off.
const BRIEF_TIMEOUT: Duration = Duration::from_secs(1);

/// How to wait for a board whose lease is taken.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LeaseWait {
    /// Our own lease from before the board was lost expires by itself. It is waited for silently, whatever `--wait` says,
    /// and even with no work left, since the board has yet to be restored.
    StaleLease,
    /// Somebody is using the board. It is waited for while there is work for it, at most for `--wait` if that is given.
    OtherRun(Option<Duration>),
}

impl LeaseWait {
    /// Unless this worker `lost_a_lease`, one of this run is live: two of its boards are the same device.
    pub fn decide(holder: &Holder, lost_a_lease: bool, wait_option: Option<Duration>) -> LeaseWait {
        match holder {
            Holder::ThisRun(_) if lost_a_lease => LeaseWait::StaleLease,
            Holder::ThisRun(_) | Holder::Other(_) => LeaseWait::OtherRun(wait_option),
        }
    }

    /// When to give up on the board.
    pub fn timeout(self) -> Duration {
        match self {
            LeaseWait::StaleLease => STALE_LEASE_TIMEOUT,
            LeaseWait::OtherRun(wait_option) => wait_option.unwrap_or(Duration::MAX),
        }
    }

    /// How long work that prefers this board waits for it before another may take it.
    pub fn affinity(self) -> Duration {
        self.timeout().min(AFFINITY_WAIT)
    }
}

/// How long a silent board gets to answer by itself, before it is power-cycled or given up.
pub fn without_power_cycle(has_power: bool, has_answered: bool, boot_timeout: Option<Duration>) -> Duration {
    if has_power {
        return BRIEF_TIMEOUT;
    }
    boot_timeout.unwrap_or(if has_answered { RECONNECT_TIMEOUT } else { BRIEF_TIMEOUT })
}

#[cfg(test)]
mod tests {
    use super::*;

    const fn seconds(count: u64) -> Duration {
        Duration::from_secs(count)
    }

    #[test]
    fn our_stale_lease_is_waited_out_whatever_the_wait_option_says() {
        for wait_option in [None, Some(Duration::ZERO), Some(seconds(3600))] {
            let wait = LeaseWait::decide(&Holder::ThisRun("us".to_owned()), true, wait_option);
            assert_eq!(wait, LeaseWait::StaleLease);
            assert_eq!(wait.timeout(), seconds(120));
            assert_eq!(wait.affinity(), seconds(120));
        }
    }

    #[test]
    fn a_live_lease_of_this_run_is_waited_for_like_anybodys() {
        let wait = LeaseWait::decide(&Holder::ThisRun("us".to_owned()), false, Some(seconds(5)));
        assert_eq!(wait, LeaseWait::OtherRun(Some(seconds(5))));
    }

    #[test]
    fn another_runs_lease_gets_the_wait_option_and_keeps_work_for_five_minutes_at_most() {
        for (wait_option, timeout, affinity) in [
            (None, Duration::MAX, seconds(300)),
            (Some(Duration::ZERO), Duration::ZERO, Duration::ZERO),
            (Some(seconds(10)), seconds(10), seconds(10)),
            (Some(seconds(3600)), seconds(3600), seconds(300)),
        ] {
            for lost_a_lease in [false, true] {
                let wait = LeaseWait::decide(&Holder::Other("them".to_owned()), lost_a_lease, wait_option);
                assert_eq!(wait.timeout(), timeout);
                assert_eq!(wait.affinity(), affinity);
            }
        }
    }

    #[test]
    fn a_silent_board_is_waited_for_long_only_if_it_has_no_switch() {
        assert_eq!(without_power_cycle(true, true, Some(seconds(90))), seconds(1));
        assert_eq!(without_power_cycle(false, true, Some(seconds(90))), seconds(90));
        assert_eq!(without_power_cycle(false, false, Some(seconds(90))), seconds(90));
        assert_eq!(without_power_cycle(false, true, None), seconds(30));
        assert_eq!(without_power_cycle(false, false, None), seconds(1));
    }
}
