//! The thread that keeps a lease alive, and notices a board that has gone silent.
//!
//! The shell that holds the lease ends it when our heartbeats stop. We give up sooner than that when its answers stop, and
//! the board refuses our commands once the lease has ended, so a holder that was only paused cannot disturb the next.

use super::shell_pool::{LEASE_ENDED, ShellPool};
use crate::transport::channel::{Channel, STDERR};
use boardrig_core::Cancel;
use std::collections::VecDeque;
use std::time::{Duration, Instant};

const INTERVAL: Duration = Duration::from_secs(2);
/// A board that leaves a heartbeat unanswered for this long is lost. The board's own timeout is 20 s.
const MAX_SILENCE: Duration = Duration::from_secs(15);

/// Sends heartbeats to the shell that holds the lease, until that is lost or `released`. On release it waits for the
/// board to clean up.
pub fn run(mut channel: Channel, shells: &ShellPool, released: &Cancel) {
    let mut unanswered = VecDeque::new();
    // The board's timeout runs from its last heartbeat, which it got after this moment.
    let mut confirmed = Instant::now();
    let mut sent = confirmed;
    while !released.is_cancelled() {
        let beat: &[u8] = if sent.elapsed() >= INTERVAL { b"\n" } else { b"" };
        if channel.exchange(beat, Duration::ZERO) > 0 {
            sent = Instant::now();
            unanswered.push_back(sent);
        }
        let mut ended = false;
        while let Some(line) = channel.line() {
            ended |= line == "ended";
            confirmed = unanswered.pop_front().unwrap_or(confirmed);
        }
        channel.received[STDERR].clear();
        shells.drain_parked();
        if shells.lost().is_some() {
            return;
        }
        if channel.has_ended() && !ended {
            shells.lose("the shell that held its lease was killed");
            return;
        }
        if ended || confirmed.elapsed() > MAX_SILENCE {
            // Without an old unanswered heartbeat, it was this process that stood still.
            let was_silent = !ended && unanswered.front().is_some_and(|oldest| oldest.elapsed() >= MAX_SILENCE / 2);
            let silence = format!("it was silent for {} s", MAX_SILENCE.as_secs());
            shells.lose(if was_silent { &silence } else { LEASE_ENDED });
            return;
        }
        std::thread::park_timeout(Cancel::POLL);
    }
    channel.end_input();
    let start = Instant::now();
    while !channel.has_ended() && start.elapsed() < MAX_SILENCE {
        channel.exchange(&[], Cancel::POLL);
        if std::iter::from_fn(|| channel.line()).any(|line| line == "ended") {
            break;
        }
    }
}
