//! How soon to connect again after connects have failed.

use std::time::Duration;

use crate::Error;
use crate::clock::Moment;
use crate::session::ConnectError;
use crate::session::credentials::PAUSE_AFTER_REFUSAL;

const FIRST_PAUSE: Duration = Duration::from_millis(25);
/// Short, since a restarting server is usually back in seconds and one attempt at a time is cheap.
const LONGEST_PAUSE: Duration = Duration::from_millis(350);
/// A failure that nobody has had reason to retry for this long says nothing about the present.
const FORGOTTEN_AFTER: Duration = Duration::from_secs(15);

#[derive(Default)]
pub(super) struct Outage {
    last: Option<ConnectError>,
    failures: u32,
    failed_at: Moment,
    retry_at: Moment,
    /// Other credentials or another host may work soon after a rejection, so the pause is short.
    /// `Credentials` still keeps the refused login from being sent again.
    pub(super) has_alternatives: bool,
}

impl Outage {
    pub(super) fn record(&mut self, failure: ConnectError, now: Moment) {
        self.failures =
            if self.current(now).is_some() { self.failures.saturating_add(1) } else { 1 };
        let pause = match failure {
            ConnectError::Rejected(_) if !self.has_alternatives => PAUSE_AFTER_REFUSAL,
            _ => {
                let doubled = FIRST_PAUSE * (1 << (self.failures - 1).min(8));
                // Jitter, so that a fleet of pools does not retry in step.
                doubled.min(LONGEST_PAUSE).mul_f64(1.0 - fastrand::f64() / 3.0)
            }
        };
        self.retry_at = self.retry_at.max(now + pause);
        self.failed_at = now;
        self.last = Some(failure);
    }

    pub(super) fn end(&mut self) {
        *self = Self { has_alternatives: self.has_alternatives, ..Self::default() };
    }

    fn current(&self, now: Moment) -> Option<&ConnectError> {
        self.last.as_ref().filter(|_| now < self.retry_at + FORGOTTEN_AFTER)
    }

    /// Why connects are failing, if they are.
    pub(super) fn cause(&self, now: Moment) -> Option<&Error> {
        self.current(now).map(ConnectError::error)
    }

    pub(super) fn retry_at(&self) -> Moment {
        self.retry_at
    }

    /// The error of a refused login, until the next attempt is due. With alternatives it holds only
    /// for those who waited as it was recorded: a later borrower gets an attempt of its own.
    pub(super) fn rejection(&self, now: Moment) -> Option<&Error> {
        let holds = if self.has_alternatives { now == self.failed_at } else { now < self.retry_at };
        match &self.last {
            Some(ConnectError::Rejected(error)) if holds => Some(error),
            _ => None,
        }
    }

    /// The cause, if one failure has been followed by another.
    pub(super) fn lasting_cause(&self, now: Moment) -> Option<&Error> {
        self.cause(now).filter(|_| self.failures > 1).or_else(|| self.rejection(now))
    }
}
