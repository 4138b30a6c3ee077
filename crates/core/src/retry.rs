//! The one retry policy: exponential back-off with jitter, stretched to what the server asks for.
//!
//! An error is retried only if its cause is [`Cause::Transient`]. [`crate::http`] decides that for HTTP.

use super::{Cancel, Cause, Error, Result};
use std::time::Duration;

/// No wait is longer, whatever a server asks for.
const MAX_DELAY: Duration = Duration::from_secs(60);

/// How often some work may be tried, and how often it has failed.
#[derive(Clone, Copy)]
pub struct Retry {
    tries: u32,
    first_delay: Duration,
    failures: u32,
}

impl Retry {
    /// Allows `tries` tries in all. The delay between them starts at `first_delay_ms` and doubles.
    pub const fn new(tries: u32, first_delay_ms: u64) -> Retry {
        Retry { tries, first_delay: Duration::from_millis(first_delay_ms), failures: 0 }
    }

    /// Calls `work` until it succeeds, fails for good, or has no tries left. The error is that of the last try.
    pub fn run<T>(mut self, cancel: &Cancel, mut work: impl FnMut(&mut Retry) -> Result<T>) -> Result<T> {
        loop {
            match work(&mut self) {
                Ok(value) => return Ok(value),
                Err(error) => cancel.sleep(self.delay_after(&error).ok_or(error)?)?,
            }
        }
    }

    /// Starts the count again, for work that got further than before.
    pub fn reset(&mut self) {
        self.failures = 0;
    }

    /// Whether a try has failed before this one.
    pub fn is_repeat(&self) -> bool {
        self.failures > 0
    }

    /// Whether no try follows this one.
    pub fn is_last(&self) -> bool {
        self.failures + 1 >= self.tries
    }

    /// Counts a failure, and returns the time until the next try if there is one.
    fn delay_after(&mut self, error: &Error) -> Option<Duration> {
        let Some(Cause::Transient { retry_after }) = error.cause else { return None };
        if self.is_last() {
            return None;
        }
        // Jitter keeps the runs that failed together from coming back together.
        let jitter = 1.0 + fastrand::f64() / 4.0;
        let backoff = (self.first_delay * 2u32.saturating_pow(self.failures)).mul_f64(jitter);
        self.failures += 1;
        Some(backoff.max(retry_after).min(MAX_DELAY))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn busy(seconds: u64) -> Error {
        Error::lab("busy").because(Cause::Transient { retry_after: Duration::from_secs(seconds) })
    }

    #[test]
    fn delays_double_with_jitter_until_the_tries_are_used_up() {
        let mut first_delays = std::collections::HashSet::new();
        for _ in 0..100 {
            let mut retry = Retry::new(4, 200);
            let delays: Vec<Duration> = std::iter::from_fn(|| retry.delay_after(&busy(0))).collect();
            assert_eq!(delays.len(), 3);
            for (delay, least) in delays.iter().zip([200, 400, 800]) {
                assert!((least..=least * 5 / 4).contains(&delay.as_millis()), "{delays:?}");
            }
            first_delays.insert(delays[0]);
        }
        assert!(first_delays.len() > 50);
    }

    #[test]
    fn the_servers_delay_counts_if_it_is_longer_and_no_delay_is_over_a_minute() {
        assert_eq!(Retry::new(2, 200).delay_after(&busy(7)), Some(Duration::from_secs(7)));
        assert!(Retry::new(2, 5000).delay_after(&busy(1)) >= Some(Duration::from_secs(5)));
        assert_eq!(Retry::new(2, 200).delay_after(&busy(u64::MAX)), Some(MAX_DELAY));
        assert_eq!(Retry { failures: 90, ..Retry::new(100, 200) }.delay_after(&busy(0)), Some(MAX_DELAY));
    }

    /// How many tries are made of work that always fails with this error, and gets further on the first `advancing`.
    fn tries(error: Error, advancing: u32) -> u32 {
        let mut tries = 0;
        let outcome = Retry::new(3, 0).run(&Cancel::default(), |retry| {
            assert_eq!(retry.is_repeat(), tries > 0);
            tries += 1;
            if tries <= advancing {
                retry.reset();
            }
            Err::<(), _>(error.clone())
        });
        assert_eq!(outcome.unwrap_err().message, error.message);
        tries
    }

    #[test]
    fn only_transient_errors_are_retried_and_progress_renews_the_tries() {
        assert_eq!(tries(busy(0), 0), 3);
        assert_eq!(tries(busy(0), 5), 7);
        assert_eq!(tries(Error::lab("gone"), 0), 1);
        assert_eq!(tries(Error::failed("no").because(Cause::Denied), 0), 1);
    }

    #[test]
    fn cancelling_ends_the_wait() {
        let cancel = Cancel::default();
        let outcome = Retry::new(2, 0).run(&cancel, |retry| {
            assert!(!retry.is_repeat());
            cancel.cancel();
            Err::<(), _>(busy(60))
        });
        assert_eq!(outcome.unwrap_err().class, crate::Class::Cancelled);
    }
}
