//! Holds a request back until it is safe to give it to PgBouncer.
//!
//! PgBouncer 1.18 releases a backend at the ReadyForQuery that ends a transaction, even if it has passed
//! on half of the next request by then. That backend then fails some other client's statement. So
//! requests are pipelined only inside a transaction.

use std::collections::VecDeque;
use std::task::Waker;

use bytes::Bytes;

#[derive(Default)]
pub(super) struct Turns {
    /// Whole messages, oldest first.
    held: VecDeque<Bytes>,
    /// Requests whose ReadyForQuery has not come.
    unanswered: usize,
    mid_request: bool,
    in_transaction: bool,
    /// The last request was a simple query, which is how a transaction is ended.
    may_end_transaction: bool,
    waiting: Option<Waker>,
}

impl Turns {
    pub(super) fn push(&mut self, message: Bytes) {
        self.held.push_back(message);
    }

    /// The next message, if its turn has come.
    pub(super) fn pop(&mut self) -> Option<Bytes> {
        let kind = self.held.front()?[0];
        // The others belong to the login, a COPY or the closing.
        let starts_request = !self.mid_request && b"PBDECSQ".contains(&kind);
        let keeps_backend = self.in_transaction && !self.may_end_transaction;
        if starts_request && self.unanswered > 0 && !keeps_backend {
            return None;
        }
        self.mid_request = !matches!(kind, b'S' | b'Q');
        if !self.mid_request {
            self.unanswered += 1;
            self.may_end_transaction = kind == b'Q';
        }
        self.held.pop_front()
    }

    /// Whether a message is held back, in which case `waker` hears of the next answer.
    pub(super) fn must_wait(&mut self, waker: &Waker) -> bool {
        self.waiting = (!self.held.is_empty()).then(|| waker.clone());
        self.waiting.is_some()
    }

    /// Notes a message of the server's, by its kind and the first byte of its body.
    pub(super) fn hear(&mut self, kind: u8, first: u8) {
        match kind {
            b'Z' => self.in_transaction = first != b'I',
            // A `COPY FROM` has begun, in which the server ignores the Sync that came with it.
            b'G' => {}
            _ => return,
        }
        self.unanswered = self.unanswered.saturating_sub(1);
        if let Some(waker) = self.waiting.take() {
            waker.wake();
        }
    }
}
