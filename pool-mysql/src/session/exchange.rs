//! One request and its whole reply, as a stream that owns the wire.
//!
//! A mysql_async future that is dropped midway leaves the connection one reply behind for good. So
//! the driver's futures live inside this `'static` stream, and when its caller goes, the stream is
//! put aside for recovery to read to its end.

use std::mem::discriminant;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};

use futures_util::{FutureExt, Stream, stream};
use mysql_async::prelude::{Protocol, Queryable};
use mysql_async::{BinaryProtocol, Column, Params, QueryResult, Row, TextProtocol, Value};
use pool_core::filter::Sql;
use pool_core::sql::Effects;
use pool_core::{Error, ErrorKind, Result};
use tokio::sync::OwnedMutexGuard;

use super::Link;
use super::wire::{Prepared, Wire};
use crate::Summary;
use crate::error::lost;

/// MariaDB runs so many of a batch's parameter sets in one round trip.
const BULK: usize = 10_000;
/// The server could not bring a prepared statement up to date, or no longer has it.
const STALE: [i32; 2] = [1615, 1243];
const NOT_FOR_BULK: u16 = 1295;
/// Few enough that the allocator reuses the rows' memory from its cache.
const READ_AHEAD: usize = 7;

pub(crate) enum Request {
    /// The pool's own SQL.
    Own(String),
    Text(Arc<Sql>),
    Prepare(Arc<Sql>),
    Execute(Arc<Sql>, Params),
    Batch(Arc<Sql>, Vec<Params>),
}

pub(crate) enum Event {
    /// A result set begins. One without columns is a write's.
    Set(Arc<[Column]>, Summary),
    Row(Row),
    /// Later rows that had arrived together.
    Rows(Vec<Row>),
    Prepared(Arc<Prepared>),
    /// Part of a batch has run.
    Progress,
    /// The server has said all it will: the last result's summary, and the rows changed by all.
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
        mut wire: OwnedMutexGuard<Wire>,
        request: Request,
        effects: Effects,
    ) -> (Self, Option<bool>) {
        wire.flags.abandoned.store(false, Relaxed);
        let sql = match &request {
            Request::Own(_) | Request::Text(_) => None,
            Request::Prepare(sql) | Request::Execute(sql, _) | Request::Batch(sql, _) => {
                Some(sql.clone())
            }
        };
        let is_binary = sql.is_some();
        let prepared = sql.as_ref().and_then(|sql| wire.cached(sql));
        let cache_hit = is_binary.then_some(prepared.is_some());
        let machine = Machine {
            may_use_bulk: wire.is_mariadb && !effects.read_only && !effects.may_commit,
            wire,
            step: Step::Send(request),
            sql,
            effects,
            is_binary,
            prepared,
            has_run: false,
            has_rows: false,
            changed: 0,
            summary: Summary::default(),
        };
        let events = stream::unfold(Some(Box::new(machine)), |machine| async move {
            let mut machine = machine?;
            let event = machine.advance().await;
            // The wire is free by the time that the caller hears of the end.
            let machine = (!matches!(event, Event::Done(_))).then_some(machine);
            Some((event, machine))
        });
        (Self { link, events: Some(Box::pin(events)) }, cache_hit)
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
        std::future::poll_fn(|cx| self.poll_event(cx)).await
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

enum Step {
    Send(Request),
    Batch(std::vec::IntoIter<Params>),
    Read,
    /// Reading ahead has met the end of the set, or an error.
    SetEnded(Result<()>),
    Finish,
}

struct Machine {
    wire: OwnedMutexGuard<Wire>,
    step: Step,
    sql: Option<Arc<Sql>>,
    effects: Effects,
    is_binary: bool,
    prepared: Option<Arc<Prepared>>,
    /// Something has been sent to run, so the driver's last OK packet is a real one.
    has_run: bool,
    has_rows: bool,
    may_use_bulk: bool,
    changed: u64,
    summary: Summary,
}

impl Machine {
    async fn advance(&mut self) -> Event {
        let result = match std::mem::replace(&mut self.step, Step::Read) {
            Step::Read if self.is_binary => self.read::<BinaryProtocol>().await,
            Step::Read => self.read::<TextProtocol>().await,
            // Boxed, so that the future that is made for each row stays small.
            Step::Send(request) => Box::pin(self.send(request)).await,
            Step::Batch(sets) => Box::pin(self.send_some(sets)).await,
            Step::SetEnded(result) => Box::pin(self.after_set(result)).await,
            Step::Finish => Ok(None),
        };
        match result {
            Ok(Some(event)) => event,
            Ok(None) if !self.effects.changes_parsing && !self.wire.has_evicted() => {
                self.note_status();
                Event::Done(Ok((self.summary, self.changed)))
            }
            result => Event::Done(Box::pin(self.tidy_up(result.map(drop))).await),
        }
    }

    fn note_status(&self) {
        if self.has_run {
            self.wire.note_status();
        }
    }

    fn may_run(&mut self) -> Result<()> {
        if self.wire.flags.abandoned.load(Relaxed) {
            return Err(Error::new(ErrorKind::Cancelled, "the caller has gone"));
        }
        self.has_run = true;
        Ok(())
    }

    async fn prepared(&mut self, sql: &Arc<Sql>) -> Result<Arc<Prepared>> {
        match self.prepared.take() {
            Some(prepared) => Ok(prepared),
            // Boxed, as a batch is, so that a cached statement's future stays a small allocation.
            None => Box::pin(self.wire.prepare(sql)).await,
        }
    }

    /// The first event, or `None` if the reply is over.
    async fn send(&mut self, request: Request) -> Result<Option<Event>> {
        match request {
            Request::Own(sql) => self.send_text(&sql).await,
            Request::Text(sql) => self.send_text(sql.text()).await,
            Request::Prepare(sql) => {
                self.effects.changes_parsing = false;
                self.step = Step::Finish;
                Ok(Some(Event::Prepared(self.prepared(&sql).await?)))
            }
            Request::Execute(sql, params) => {
                let prepared = self.prepared(&sql).await?;
                self.execute(&prepared, prepared.bind(params)?).await?;
                self.begin_set::<BinaryProtocol>().await
            }
            Request::Batch(sql, sets) => {
                let prepared = self.prepared(&sql).await?;
                // All are checked before any runs.
                let sets: Vec<_> =
                    sets.into_iter().map(|params| prepared.bind(params)).collect::<Result<_>>()?;
                self.prepared = Some(prepared);
                Box::pin(self.send_some(sets.into_iter())).await
            }
        }
    }

    async fn send_text(&mut self, sql: &str) -> Result<Option<Event>> {
        self.may_run()?;
        let sent = self.wire.conn()?.query_iter(sql).await.map(drop);
        sent.map_err(|error| self.wire.convert(error))?;
        self.begin_set::<TextProtocol>().await
    }

    async fn execute(&mut self, prepared: &Prepared, params: Params) -> Result<()> {
        self.may_run()?;
        let sent = self.wire.conn()?.exec_iter(&prepared.statement, params).await.map(drop);
        sent.map_err(|error| self.wire.convert(error))
    }

    /// Runs the next part of a batch.
    async fn send_some(&mut self, mut sets: std::vec::IntoIter<Params>) -> Result<Option<Event>> {
        let Some(prepared) = self.prepared.clone().filter(|_| sets.len() > 0) else {
            return Ok(None);
        };
        let count = if self.may_use_bulk { fit_for_bulk(sets.as_slice()) } else { 1 };
        let was_sent = count > 1 && self.send_in_bulk(&prepared, &mut sets, count).await?;
        if !was_sent && let Some(params) = sets.next() {
            self.execute(&prepared, params).await?;
            self.end_reply::<BinaryProtocol>().await?;
        }
        self.note_summary();
        self.step = Step::Batch(sets);
        Ok(Some(Event::Progress))
    }

    /// False if the server runs this statement only one set at a time.
    async fn send_in_bulk(
        &mut self,
        prepared: &Prepared,
        sets: &mut std::vec::IntoIter<Params>,
        count: usize,
    ) -> Result<bool> {
        self.may_run()?;
        // Until the server has taken this statement in bulk once, the sets may be needed again.
        let spare = (!prepared.takes_bulk.load(Relaxed)).then(|| sets.clone());
        let result =
            self.wire.conn()?.exec_batch(&prepared.statement, sets.by_ref().take(count)).await;
        match (result, spare) {
            (Err(mysql_async::Error::Server(report)), Some(spare))
                if report.code == NOT_FOR_BULK =>
            {
                (*sets, self.may_use_bulk) = (spare, false);
                Ok(false)
            }
            (result, _) => {
                result.map_err(|error| self.wire.convert(error))?;
                prepared.takes_bulk.store(true, Relaxed);
                Ok(true)
            }
        }
    }

    #[inline]
    async fn read<P: Protocol>(&mut self) -> Result<Option<Event>> {
        let row = QueryResult::<P>::new(self.wire.conn()?).next().await;
        match row.map_err(|error| self.wire.convert(error))? {
            Some(row) if std::mem::replace(&mut self.has_rows, true) && self.is_one_set() => {
                Ok(Some(Event::Rows(self.read_ahead::<P>(row)?)))
            }
            Some(row) => Ok(Some(Event::Row(row))),
            None => self.begin_set::<P>().await,
        }
    }

    fn is_one_set(&self) -> bool {
        self.effects.statements == 1 && self.effects.read_only && !self.effects.dirties_session
    }

    /// Adds the rows that need no waiting, which spares each its own way through this stream. The
    /// driver's `next` may be dropped midway as long as no other set follows.
    fn read_ahead<P: Protocol>(&mut self, first: Row) -> Result<Vec<Row>> {
        let mut rows = Vec::with_capacity(READ_AHEAD);
        rows.push(first);
        let mut result = QueryResult::<P>::new(self.wire.conn()?);
        let mut ended = None;
        let mut read = async || {
            while rows.len() < READ_AHEAD && ended.is_none() {
                match result.next().await {
                    Ok(Some(row)) => rows.push(row),
                    end => ended = Some(end.map(drop)),
                }
            }
        };
        read().now_or_never();
        if let Some(ended) = ended {
            self.step = Step::SetEnded(ended.map_err(|error| self.wire.convert(error)));
        }
        Ok(rows)
    }

    async fn after_set(&mut self, ended: Result<()>) -> Result<Option<Event>> {
        ended?;
        match self.is_binary {
            true => self.begin_set::<BinaryProtocol>().await,
            false => self.begin_set::<TextProtocol>().await,
        }
    }

    /// The driver has read the header of a result set, or found that there is none.
    async fn begin_set<P: Protocol>(&mut self) -> Result<Option<Event>> {
        let result = QueryResult::<P>::new(self.wire.conn()?);
        let (columns, is_last) = (result.columns(), result.is_empty());
        match &columns {
            Some(columns) if columns.is_empty() => self.note_summary(),
            Some(_) => self.summary = Summary::default(),
            None => self.summary.warnings = self.wire.conn()?.get_warnings(),
        }
        match columns {
            Some(columns) if !is_last => Ok(Some(Event::Set(columns, self.summary))),
            // Nothing can be held back where one plain statement's rows have ended.
            None if self.is_one_set() => Ok(None),
            _ => self.end_reply::<P>().await.map(|()| None),
        }
    }

    /// Also brings out the error of a later statement of the text, which the driver holds back.
    async fn end_reply<P: Protocol>(&mut self) -> Result<()> {
        let ended = QueryResult::<P>::new(self.wire.conn()?).drop_result().await;
        ended.map_err(|error| self.wire.convert(error))
    }

    fn note_summary(&mut self) {
        if let Ok(conn) = self.wire.conn() {
            self.summary = Summary {
                affected_rows: conn.affected_rows(),
                last_insert_id: conn.last_insert_id(),
                warnings: conn.get_warnings(),
            };
            self.changed += self.summary.affected_rows;
        }
    }

    async fn tidy_up(&mut self, result: Result<()>) -> Result<(Summary, u64)> {
        let tidied = self.catch_up(result.as_ref().err()).await;
        if let Err(error) = tidied {
            // The statement's own outcome stands, but the session's state is no longer known.
            self.wire.flags.closed.get_or_init(|| {
                error.context(ErrorKind::ConnectionLost, "the connection is broken")
            });
        }
        result.map(|()| (self.summary, self.changed))
    }

    async fn catch_up(&mut self, failure: Option<&Error>) -> Result<()> {
        if let (Some(error), Some(sql)) = (failure, &self.sql)
            && error.vendor_code().is_some_and(|code| STALE.contains(&code))
        {
            self.wire.evict(sql);
        }
        let flags = &self.wire.flags;
        let is_plain = self.effects.statements <= 1
            && !self.effects.dirties_session
            && self.effects.last_control.is_none();
        let stays_outside =
            is_plain && flags.autocommit.load(Relaxed) && !flags.in_transaction.load(Relaxed);
        match failure.map(Error::kind) {
            _ if self.effects.changes_parsing && self.has_run => self.wire.relearn().await?,
            // An error packet has no status, and a deadlock has ended the transaction.
            Some(ErrorKind::Database) if !stays_outside => self.wire.ping().await?,
            _ => self.note_status(),
        }
        self.wire.close_evicted().await
    }
}

/// How many of the first sets can go in one bulk request. That declares each parameter's type once,
/// and the driver would send a value of another type as if it were of that one.
fn fit_for_bulk(sets: &[Params]) -> usize {
    let mut types = Vec::new();
    let fits = |params: &&Params| {
        let Params::Positional(values) = params else { return false };
        types.resize(values.len(), None);
        let mut known = values.iter().zip(&mut types).filter(|(value, _)| **value != Value::NULL);
        !values.is_empty()
            && known.all(|(value, kind)| {
                *kind.get_or_insert(discriminant(value)) == discriminant(value)
            })
    };
    sets.iter().take(BULK).take_while(fits).count()
}
