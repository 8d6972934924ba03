//! Whether connects are failing, why, and when the next one may start.

use std::time::Duration;

use crate::Error;
use crate::clock::Moment;
use crate::session::{Backoff, ConnectError};

/// If nobody has needed a connection for this long, the last failure is no longer reported.
const FORGOTTEN_AFTER: Duration = Duration::from_secs(15);

#[derive(Default)]
pub(crate) struct Outage {
    last: Option<ConnectError>,
    backoff: Backoff,
    retry_at: Moment,
    /// Until this moment a rejected login fails borrowers at once.
    rejected_until: Moment,
}

impl Outage {
    /// `has_alternatives` says that other credentials or another host may work soon after a
    /// rejection. The pause is then short, and only those who are waiting now get the rejection.
    pub(crate) fn record(&mut self, failure: ConnectError, has_alternatives: bool, now: Moment) {
        if self.cause(now).is_none() {
            self.backoff = Backoff::default();
        }
        let pause = self.backoff.next_pause();
        let is_final = matches!(failure, ConnectError::Rejected(_)) && !has_alternatives;
        let pause = if is_final { Backoff::AFTER_REJECTION } else { pause };
        self.retry_at = self.retry_at.max(now + pause);
        self.rejected_until = if is_final { self.retry_at } else { now + Duration::from_nanos(1) };
        self.last = Some(failure);
    }

    /// Why connects are failing, if they are.
    pub(crate) fn cause(&self, now: Moment) -> Option<&Error> {
        self.last
            .as_ref()
            .filter(|_| now < self.retry_at + FORGOTTEN_AFTER)
            .map(ConnectError::error)
    }

    pub(crate) fn retry_at(&self) -> Moment {
        self.retry_at
    }

    /// The error of a rejected login, for as long as it fails borrowers at once.
    pub(crate) fn rejection(&self, now: Moment) -> Option<&Error> {
        match &self.last {
            Some(ConnectError::Rejected(error)) if now < self.rejected_until => Some(error),
            _ => None,
        }
    }

    /// The cause, if it is a rejection or more than one connect has failed.
    pub(crate) fn lasting_cause(&self, now: Moment) -> Option<&Error> {
        self.cause(now).filter(|_| self.backoff.failures() > 1).or_else(|| self.rejection(now))
    }
}
