//! Accounts for the server's errors: which no caller has been given, and which answer a cancel.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};

use parking_lot::Mutex;
use pool_core::ServerError;

/// Only the first is ever reported, and the ones before it may yet be claimed.
const MAX_KEPT: usize = 16;
/// `statement_timeout` gives the same SQLSTATE, so only the words tell them apart. In another
/// language no cancel counts as spent, which is the safe way to be wrong.
const CANCELLED: &str = "canceling statement due to user request";

#[derive(Default)]
pub(crate) struct Failures {
    /// Oldest first.
    unclaimed: Mutex<Vec<ServerError>>,
    /// The driver's own client is in a borrower's hands, who gets errors without claiming them.
    is_raw: AtomicBool,
    /// Some servers and proxies close a cancel's socket before they act on it, so one may arrive at
    /// any later time unless it is seen to have stopped a statement.
    unspent_cancels: AtomicU32,
}

/// Reads the body of an ErrorResponse.
pub(super) fn parse(body: &[u8]) -> ServerError {
    let field = |tag: u8| {
        let text = body.split(|&byte| byte == 0).find_map(|field| field.strip_prefix(&[tag]));
        text.map(|text| String::from_utf8_lossy(text).into_owned())
    };
    let mut report = ServerError::new(field(b'C'), field(b'M').unwrap_or_default());
    report.severity = field(b'V');
    report
}

impl Failures {
    pub(super) fn note(&self, error: ServerError) {
        if error.sqlstate.as_deref() == Some("57014") && error.message == CANCELLED {
            // If no cancel of ours is outstanding, another program sent this one.
            let _ = self.unspent_cancels.fetch_update(Relaxed, Relaxed, |it| it.checked_sub(1));
        }
        let mut unclaimed = self.unclaimed.lock();
        if unclaimed.len() < MAX_KEPT {
            unclaimed.push(error);
        }
    }

    /// A caller is being given this error.
    pub(super) fn claim(&self, sqlstate: Option<&str>, message: &str) {
        let mut unclaimed = self.unclaimed.lock();
        // The tap cuts a long message short, perhaps inside a character.
        let is_same = |kept: &ServerError| {
            kept.sqlstate.as_deref() == sqlstate
                && message.starts_with(kept.message.trim_end_matches('\u{fffd}'))
        };
        if let Some(place) = unclaimed.iter().position(is_same) {
            unclaimed.remove(place);
        }
    }

    pub(super) fn begin_raw_use(&self) {
        self.is_raw.store(true, Relaxed);
    }

    /// The oldest error that no caller has been given. Forgets the others.
    pub(super) fn take_unclaimed(&self) -> Option<ServerError> {
        let oldest = self.unclaimed.lock().drain(..).next();
        let was_raw = self.is_raw.swap(false, Relaxed);
        oldest.filter(|_| !was_raw)
    }

    pub(super) fn expect_cancel(&self) {
        self.unspent_cancels.fetch_add(1, Relaxed);
    }

    #[inline]
    pub(super) fn has_unspent_cancel(&self) -> bool {
        self.unspent_cancels.load(Relaxed) > 0
    }
}
