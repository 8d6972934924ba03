//! One request and its whole reply, as a stream that owns the wire.
//!
//! A mysql_async future that is dropped midway leaves the connection one reply behind for good. So
//! the driver's futures live inside this `'static` stream, and when its caller goes, the stream is
//! put aside for recovery to read to its end.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};

use futures_util::Stream;
use mysql_async::{Column, Params, Row};
use pool_core::Result;
use pool_core::catalog::{Assessment, Definition, Name};
use pool_core::driver::Run;
use pool_core::filter::Sql;
use pool_core::sql::Effects;
use smallvec::SmallVec;
use tokio::sync::OwnedMutexGuard;

use super::Link;
use super::machine::Machine;
use super::prepared::Prepared;
use super::wire::Wire;
use crate::Summary;
use crate::error::lost;

pub(crate) type Rows = SmallVec<[Row; 1]>;

pub(crate) enum Request {
    /// The pool's own SQL: `init_sql`, a validation, a rollback.
    Own(String),
    /// Asks how the server reads text.
    Relearn,
    /// Readies the session for statements that the pool does not see.
    Raw,
    LookUp(Vec<Name>),
    Text(Arc<Sql>),
    Prepare(Arc<Sql>),
    Execute(Arc<Sql>, Params),
    Batch(Arc<Sql>, Vec<Params>),
}

/// What is known of a request's statement and borrow.
#[derive(Clone, Copy)]
pub(crate) struct Circumstances {
    pub(crate) effects: Effects,
    /// No later statement of the same borrow can read what this one leaves.
    pub(crate) is_one_call: bool,
    /// `effects` includes what the catalog says.
    pub(crate) is_certain: bool,
    pub(crate) schema_version: u64,
}

impl Circumstances {
    /// Those of a borrower's statement, once the catalog has been consulted.
    #[inline]
    pub(crate) fn of(run: &Run) -> Self {
        let Assessment { effects, is_certain, schema_version, .. } = *run.assessment();
        Self { effects, is_one_call: run.is_one_call(), is_certain, schema_version }
    }

    /// Those of the pool's own SQL.
    pub(super) fn by_text(effects: Effects) -> Self {
        Self { effects, is_one_call: false, is_certain: true, schema_version: 0 }
    }
}

pub(crate) enum Event {
    /// A result set begins. One without columns is a write's.
    Set(Arc<[Column]>, Summary),
    /// One or more rows. Rows that have already arrived are sent together, which is faster than one event each.
    Rows(Rows),
    Prepared(Arc<Prepared>),
    /// Part of a batch has run.
    Progress,
    /// The statement fails, and the catalog did not know that its changes may stay.
    NotAtomic,
    Definitions(Vec<Vec<Definition>>),
    /// The reply is complete: the last result's summary, and the rows changed by all.
    Done(Result<(Summary, u64)>),
}

pub(super) type Events = Pin<Box<dyn Stream<Item = Event> + Send>>;

pub(crate) struct Exchange {
    link: Arc<Link>,
    /// `None` after [`Event::Done`].
    events: Option<Events>,
}

impl Exchange {
    /// Also tells whether the statement was found prepared, if it needs to be.
    #[inline]
    pub(super) fn new(
        link: Arc<Link>,
        wire: OwnedMutexGuard<Wire>,
        request: Request,
        circumstances: Circumstances,
    ) -> (Self, Option<bool>) {
        wire.flags.abandoned.store(false, Relaxed);
        let (events, cache_hit) = Machine::start(wire, request, circumstances);
        (Self { link, events: Some(events) }, cache_hit)
    }

    pub(super) fn resume(link: Arc<Link>, events: Events) -> Self {
        Self { link, events: Some(events) }
    }

    #[inline]
    pub(crate) fn poll_event(&mut self, cx: &mut Context<'_>) -> Poll<Event> {
        let event = match &mut self.events {
            Some(events) => ready!(events.as_mut().poll_next(cx)),
            None => None,
        };
        let event =
            event.unwrap_or_else(|| Event::Done(Err(lost("the reply has been read already"))));
        if let Event::Done(_) = event {
            self.events = None;
        }
        Poll::Ready(event)
    }

    pub(super) async fn event(&mut self) -> Event {
        // Buffered rows never make a reader wait, so draining a large result would keep its worker
        // from every other task, the cancel that is to end that result among them.
        tokio::task::coop::consume_budget().await;
        poll_fn(|cx| self.poll_event(cx)).await
    }
}

impl Drop for Exchange {
    #[inline]
    fn drop(&mut self) {
        if let Some(events) = self.events.take() {
            self.link.put_aside(events);
        }
    }
}
