//! What clean statements leave in a session: the values of sequences, and the plans of routines.
//!
//! A reset after each insert would cost a round trip. Instead a `DISCARD` travels ahead of the first
//! statement of a later borrow that could notice, and nobody waits for its reply.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::FutureExt;
use pool_core::driver::{Run, Session};
use tokio_postgres::Client;

use super::PgSession;

/// What a pool has learnt about its use of sequences.
#[derive(Default)]
pub(super) struct Sequences {
    /// The database has a sequence with `CACHE` above 1, whose unused values a `DISCARD` wastes.
    pub(super) are_cached: AtomicBool,
    /// A statement has called `lastval` or `currval`, or may have.
    are_read: AtomicBool,
}

/// Borrows are told by their numbers, which start at 1.
#[derive(Default)]
pub(super) struct Inherited {
    /// The earliest borrow whose `lastval` or `currval` the session may have.
    sequences_from: Option<u64>,
    /// The earliest borrow whose plans of routines it may have. A plan keeps the values of literals,
    /// and the tables that its names meant.
    plans_from: Option<u64>,
    /// Some of those plans may not be the ones that a fresh session would make.
    plans_are_altered: bool,
    /// The latest borrow that has run a routine, and the schema's version then.
    last_routine: (u64, u64),
}

impl Inherited {
    /// After a reset, which discards the sequences but not the plans.
    pub(super) fn forget_sequences(&mut self) {
        self.sequences_from = None;
    }

    /// Nothing tells what will run on the driver's own client, so it gets nothing of earlier borrows'.
    pub(super) fn hand_over(&mut self, client: &Client, borrow: u64) {
        if self.sequences_from.replace(borrow).is_some_and(|from| from < borrow) {
            send_ahead(client, "DISCARD SEQUENCES");
        }
        if self.plans_from.replace(borrow).is_some_and(|from| from < borrow) {
            send_ahead(client, "DISCARD PLANS");
        }
        self.plans_are_altered = true;
    }

    /// Behind PgBouncer each transaction gets a session that other clients have used.
    pub(super) fn change_backend(&mut self) {
        (self.sequences_from, self.plans_from) = (Some(0), Some(0));
    }
}

impl PgSession {
    /// Sends what must go ahead of `run`'s statement. `is_altered` says that the session's settings
    /// are not a fresh one's, or that the statement itself may change them.
    pub(super) fn discard_inherited(&self, inherited: &mut Inherited, run: &Run, is_altered: bool) {
        let (assessment, effects, borrow) = (run.assessment(), run.effects(), run.borrow_number());
        let (server, Ok(client)) = (&self.wire.server, self.wire.client()) else { return };
        let may_send = !server.is_aborted.load(Relaxed)
            && !run.must_come_first()
            && (!self.is_shared() || server.in_transaction.load(Relaxed));
        let is_earlier = |from: Option<u64>| may_send && from.is_some_and(|from| from < borrow);

        if effects.reads_leftovers {
            self.sequences.are_read.store(true, Relaxed);
        }
        // Once this borrow has used a sequence, it is too late to discard only the others' values.
        let may_be_read_later = effects.uses_sequence
            && !run.is_one_call()
            && (self.sequences.are_read.load(Relaxed) || !self.sequences.are_cached.load(Relaxed));
        if is_earlier(inherited.sequences_from) && (effects.reads_leftovers || may_be_read_later) {
            send_ahead(&client, "DISCARD SEQUENCES");
            inherited.sequences_from = None;
        }
        if effects.uses_sequence && !server.is_aborted.load(Relaxed) {
            inherited.sequences_from = Some(borrow);
        }

        // A fresh session plans anew after its first temporary object. This one may have had its
        // first long ago, so even the present borrow's plans must go.
        if effects.creates_temporary && inherited.plans_from.is_some() {
            (inherited.plans_from, inherited.plans_are_altered) = (Some(0), true);
        }
        // A deferred trigger of an earlier statement runs under the settings that this one leaves.
        let (last_borrow, last_version) = inherited.last_routine;
        if assessment.runs_routine || is_altered && last_borrow == borrow {
            let is_special = is_altered || assessment.needs_own_plans;
            inherited.plans_are_altered |=
                inherited.plans_from.is_some() && last_version != assessment.schema_version;
            if is_earlier(inherited.plans_from) && (is_special || inherited.plans_are_altered) {
                send_ahead(&client, "DISCARD PLANS");
                (inherited.plans_from, inherited.plans_are_altered) = (None, false);
            }
            inherited.plans_from.get_or_insert(borrow);
            inherited.plans_are_altered |= is_special;
            inherited.last_routine = (borrow, assessment.schema_version);
        }
    }
}

/// The first poll queues the request, and the driver throws the reply away.
fn send_ahead(client: &Client, sql: &str) {
    client.execute_typed(sql, &[]).now_or_never();
}
