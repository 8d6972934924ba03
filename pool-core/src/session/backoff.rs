//! How long to wait before the next connect, after connects have failed.

use std::time::Duration;

const FIRST_PAUSE: Duration = Duration::from_millis(25);
/// Short, since a restarting server is usually back in seconds and one attempt at a time is cheap.
const LONGEST_PAUSE: Duration = Duration::from_millis(350);

/// Exponential back-off between connects.
#[derive(Debug, Default)]
pub struct Backoff {
    failures: u32,
}

impl Backoff {
    /// The pause before a login that the server has rejected is sent again. It is long, because
    /// servers lock accounts and block hosts that keep failing to log in.
    pub const AFTER_REJECTION: Duration = Duration::from_secs(5);

    /// Counts a failure, and gives the pause after it.
    pub fn next_pause(&mut self) -> Duration {
        let doubled = FIRST_PAUSE * (1 << self.failures.min(8));
        self.failures = self.failures.saturating_add(1);
        // Jitter keeps a fleet of pools from retrying in step.
        doubled.min(LONGEST_PAUSE).mul_f64(1.0 - fastrand::f64() / 3.0)
    }

    /// How many connects have failed in a row.
    pub fn failures(&self) -> u32 {
        self.failures
    }
}
