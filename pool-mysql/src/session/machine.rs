//! The steps of an exchange: what precedes the statement, its sending, its reply and what follows.

use std::future::poll_fn;
use std::mem::{replace, take};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};

use async_stream::stream;
use mysql_async::prelude::{Protocol, Queryable};
use mysql_async::{BinaryProtocol, Params, QueryResult, Row, TextProtocol};
use pool_core::filter::Sql;
use pool_core::sql::Kind;
use pool_core::{Error, ErrorKind, Result};
use tokio::sync::OwnedMutexGuard;

use super::batch::Batch;
use super::exchange::{Circumstances, Event, Events, Request, Rows};
use super::leftovers::{Reads, has_word};
use super::prepared::Prepared;
use super::wire::Wire;
use crate::Summary;

/// The server could not bring a prepared statement up to date, or no longer has it.
const STALE: [i32; 2] = [1615, 1243];
/// Few enough that the allocator reuses the rows' memory from its cache.
const READ_AHEAD: usize = 7;

/// What follows the last event.
pub(super) enum Next {
    Rows,
    Batch(Box<Batch>),
    Nothing,
}

pub(super) struct Machine {
    pub(super) wire: OwnedMutexGuard<Wire>,
    pub(super) next: Next,
    /// The borrower's statement.
    sql: Option<Arc<Sql>>,
    pub(super) circumstances: Circumstances,
    prepared: Option<Arc<Prepared>>,
    /// Something has been sent to run, so the driver's last OK packet is a real one.
    has_run: bool,
    /// The statement can generate an id that no OK packet reports.
    hides_id: bool,
    changed: u64,
    summary: Summary,
}

impl Machine {
    /// Also tells whether the statement was found prepared, if it needs to be.
    #[inline]
    pub(super) fn start(
        mut wire: OwnedMutexGuard<Wire>,
        request: Request,
        circumstances: Circumstances,
    ) -> (Events, Option<bool>) {
        let (sql, is_binary) = match &request {
            Request::Own(_) | Request::Relearn | Request::Raw | Request::LookUp(_) => (None, false),
            Request::Text(sql) => (Some(sql.clone()), false),
            Request::Prepare(sql) | Request::Execute(sql, _) | Request::Batch(sql, _) => {
                (Some(sql.clone()), true)
            }
        };
        if circumstances.effects.dirties_session
            && !matches!(request, Request::Prepare(_))
            && let Some(sql) = &sql
        {
            // Now, since the next statement must know even while this one is being stopped.
            note_settings(&mut wire, sql);
        }
        let prepared = sql.as_ref().filter(|_| is_binary);
        let prepared = prepared.and_then(|sql| wire.cached(sql, circumstances.schema_version));
        let cache_hit = is_binary.then_some(prepared.is_some());
        let machine = Self {
            wire,
            next: Next::Rows,
            sql,
            circumstances,
            prepared,
            has_run: false,
            hides_id: false,
            changed: 0,
            summary: Summary::default(),
        };
        let events = match is_binary {
            true => machine.events::<BinaryProtocol>(request),
            false => machine.events::<TextProtocol>(request),
        };
        (events, cache_hit)
    }

    /// What is rare is boxed, so that the usual statement's stream stays a small allocation.
    #[inline]
    fn events<P: Protocol + Unpin>(mut self, request: Request) -> Events {
        Box::pin(stream! {
            let mut step = self.send::<P>(request).await;
            let ended = loop {
                match step {
                    Ok(Some(event)) => yield event,
                    ended => break ended.map(drop),
                }
                step = match replace(&mut self.next, Next::Rows) {
                    Next::Rows => {
                        let mut set = match self.wire.conn() {
                            Ok(conn) => QueryResult::<P>::new(conn),
                            Err(error) => break Err(error),
                        };
                        let mut rows = Rows::new();
                        let set_ended = 'set: loop {
                            let mut next = pin!(set.next());
                            loop {
                                match poll_fn(|cx| poll_row(next.as_mut(), &mut rows, cx)).await {
                                    Read::Row => break,
                                    Read::NoneYet => yield Event::Rows(take(&mut rows)),
                                    Read::End(ended) => break 'set ended.map_err(|error| *error),
                                }
                            }
                            if rows.len() == READ_AHEAD {
                                yield Event::Rows(replace(&mut rows, Rows::with_capacity(READ_AHEAD)));
                            }
                        };
                        if !rows.is_empty() {
                            yield Event::Rows(rows);
                        }
                        match set_ended {
                            Ok(()) => self.begin_set::<P>().await,
                            Err(error) => Err(self.wire.convert(error)),
                        }
                    }
                    Next::Batch(batch) => Box::pin(self.send_some(batch)).await,
                    Next::Nothing => Ok(None),
                };
            };
            self.note_leftovers(ended.as_ref().err());
            if ended.is_ok() && !self.outdates_statements() && !self.wire.has_evicted() {
                self.note_status();
            } else if Box::pin(self.tidy_up(ended.as_ref().err())).await {
                yield Event::NotAtomic;
            }
            let done = ended.map(|()| (self.summary, self.changed));
            // The wire is free by the time that the caller hears of the end.
            drop(self);
            yield Event::Done(done);
        })
    }

    fn note_status(&self) {
        if self.has_run {
            self.wire.note_status();
        }
    }

    #[inline]
    fn note_leftovers(&mut self, failure: Option<&Error>) {
        // A prepare that fails counts as a statement; a request of the pool's own does not.
        let is_refused = failure.is_some_and(|error| error.kind() == ErrorKind::Database)
            && (self.has_run || self.sql.is_some());
        if !self.has_run && !is_refused {
            return;
        }
        let (is_mariadb, effects) = (self.wire.is_mariadb, &self.circumstances.effects);
        let leftovers = &mut self.wire.leftovers;
        // MySQL keeps the warnings only for a statement that reads them.
        let replaces_warnings = !is_mariadb && !effects.reads_leftovers;
        leftovers.note_statement(is_refused || self.summary.warnings > 0 || replaces_warnings);
        // An insert that fails may have set the id.
        if self.hides_id || is_refused && !effects.read_only {
            leftovers.note_unreported_id();
        }
        if let Some(sql) =
            self.sql.as_ref().filter(|_| !self.circumstances.is_one_call && failure.is_none())
        {
            leftovers.note_found_rows(sql, is_mariadb);
        }
    }

    /// Whether a statement that was prepared before this one could differ from a new one.
    #[inline]
    fn outdates_statements(&self) -> bool {
        self.has_run
            && (self.circumstances.effects.changes_parsing
                || self.circumstances.effects.changes_schema)
    }

    pub(super) fn may_run(&mut self) -> Result<()> {
        if self.wire.flags.abandoned.load(Relaxed) {
            return Err(Error::new(ErrorKind::Cancelled, "the caller has gone"));
        }
        self.has_run = true;
        Ok(())
    }

    /// Keeps what other borrowers have left from the statement. Gives the text to send in place of
    /// `sql`'s own, if that is needed.
    #[inline]
    async fn clear_the_way(&mut self, sql: &Arc<Sql>) -> Result<Option<String>> {
        if self.wire.must_guard_variables()
            && Box::pin(self.wire.guard_variables(sql, &self.circumstances)).await?
        {
            self.prepared = None;
        }
        self.wire.note_uses(sql, &self.circumstances);
        let effects = &self.circumstances.effects;
        let is_write = !effects.read_only;
        self.hides_id = match sql.analysis().kind() {
            Kind::Call => true,
            _ if self.circumstances.effects.statements > 1 => is_write,
            // `SELECT LAST_INSERT_ID(7)` and `SET last_insert_id = 7`.
            Kind::Query => is_write && has_word(sql, "last_insert_id"),
            Kind::Set => {
                has_word(sql, "last_insert_id") || self.circumstances.effects.reads_leftovers
            }
            _ => is_write && self.wire.is_mariadb && has_word(sql, "returning"),
        };
        let leftovers = &self.wire.leftovers;
        // Afterwards there would be no telling its id from an earlier borrower's.
        let must_clear_id = !self.circumstances.is_one_call
            && (self.hides_id && leftovers.has_foreign_id() || leftovers.has_many_ids());
        // A table that the catalog has not seen may have a trigger that reads the id.
        let may_read_id = is_write && !self.circumstances.is_certain;
        if must_clear_id || may_read_id {
            Box::pin(self.wire.put_right(Reads::ID)).await?;
        }
        if !effects.reads_leftovers && !effects.is_opaque {
            return Ok(None);
        }
        Box::pin(self.wire.put_right_for(sql, effects)).await?;
        Ok(self.wire.leftovers.with_counts(sql))
    }

    /// The cached statement, or a new one. It is of `other_text`, if there is one.
    async fn prepared(
        &mut self,
        sql: &Arc<Sql>,
        other_text: Option<&str>,
    ) -> Result<Arc<Prepared>> {
        match (self.prepared.take(), other_text) {
            (Some(prepared), None) => Ok(prepared),
            (_, Some(text)) => Box::pin(self.wire.prepare_once(text)).await,
            // MySQL keeps the type that a variable had when the statement was prepared.
            _ if self.circumstances.effects.reads_variables && !self.wire.is_mariadb => {
                Box::pin(self.wire.prepare_once(sql.text())).await
            }
            _ => Box::pin(self.wire.prepare(sql, self.circumstances.schema_version)).await,
        }
    }

    /// The first event, or `None` if the reply is over.
    async fn send<P: Protocol>(&mut self, request: Request) -> Result<Option<Event>> {
        match request {
            Request::Own(sql) => {
                self.hides_id = !self.circumstances.effects.read_only;
                self.send_text(&sql).await?;
            }
            Request::Relearn => {
                return Box::pin(self.wire.relearn_unnoticed("")).await.map(|_| None);
            }
            Request::Raw => {
                Box::pin(self.wire.guard_variables_from_raw_use()).await?;
                return Box::pin(self.wire.put_right(Reads::ALL)).await.map(|()| None);
            }
            Request::LookUp(names) => {
                self.next = Next::Nothing;
                let definitions = Box::pin(self.wire.look_up(&names)).await?;
                return Ok(Some(Event::Definitions(definitions)));
            }
            Request::Text(sql) => {
                let other_text = self.clear_the_way(&sql).await?;
                self.send_text(other_text.as_deref().unwrap_or(sql.text())).await?;
            }
            Request::Execute(sql, params) => {
                let other_text = self.clear_the_way(&sql).await?;
                let mut prepared = self.prepared(&sql, other_text.as_deref()).await?;
                let params = prepared.bind(params)?;
                self.execute(&sql, &mut prepared, params).await?;
            }
            Request::Prepare(sql) => {
                self.next = Next::Nothing;
                return Ok(Some(Event::Prepared(self.prepared(&sql, None).await?)));
            }
            Request::Batch(sql, sets) => {
                self.clear_the_way(&sql).await?;
                let prepared = self.prepared(&sql, None).await?;
                return Box::pin(self.begin_batch(sql, prepared, sets)).await;
            }
        }
        self.begin_set::<P>().await
    }

    async fn send_text(&mut self, sql: &str) -> Result<()> {
        self.may_run()?;
        let sent = self.wire.conn()?.query_iter(sql).await.map(drop);
        sent.map_err(|error| self.wire.convert(error))
    }

    pub(super) async fn execute(
        &mut self,
        sql: &Arc<Sql>,
        prepared: &mut Arc<Prepared>,
        params: Params,
    ) -> Result<()> {
        while !self.wire.is_mariadb && !prepared.keeps_types(&params) {
            *prepared = self.prepared(sql, None).await?;
        }
        self.may_run()?;
        let sent = self.wire.conn()?.exec_iter(&prepared.statement, params).await.map(drop);
        sent.map_err(|error| self.wire.convert(error))
    }

    /// Whether it is one statement, which neither runs a procedure nor changes the session.
    fn is_plain(&self) -> bool {
        let effects = &self.circumstances.effects;
        effects.statements <= 1 && !effects.dirties_session && !effects.may_commit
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
            None if self.is_plain() && self.circumstances.effects.read_only => Ok(None),
            _ => self.end_reply::<P>().await.map(|()| None),
        }
    }

    /// Also brings out the error of a later statement of the text, which the driver holds back.
    pub(super) async fn end_reply<P: Protocol>(&mut self) -> Result<()> {
        let ended = QueryResult::<P>::new(self.wire.conn()?).drop_result().await;
        ended.map_err(|error| self.wire.convert(error))
    }

    pub(super) fn note_summary(&mut self) {
        let Ok(conn) = self.wire.conn() else { return };
        self.summary = Summary {
            affected_rows: conn.affected_rows(),
            last_insert_id: conn.last_insert_id(),
            warnings: conn.get_warnings(),
        };
        self.changed += self.summary.affected_rows;
        if let Some(id) = self.summary.last_insert_id {
            // An upsert of one row counts 2 if it updates, and then reports that row's id.
            let may_be_update = self.summary.affected_rows == 2 && conn.info().is_empty();
            let is_upsert = || self.sql.as_ref().is_some_and(|sql| has_word(sql, "duplicate"));
            self.wire.leftovers.note_id(id, || !(may_be_update && is_upsert()));
        }
    }

    /// Tells whether the statement has failed and may have kept changes, unknown to the catalog.
    async fn tidy_up(&mut self, failure: Option<&Error>) -> bool {
        self.catch_up(failure).await.unwrap_or_else(|error| {
            // The statement's own outcome stands, but the session's state is no longer known.
            self.wire.flags.closed.get_or_init(|| {
                error.context(ErrorKind::ConnectionLost, "the connection is broken")
            });
            false
        })
    }

    async fn catch_up(&mut self, failure: Option<&Error>) -> Result<bool> {
        let Circumstances { effects, is_certain, .. } = self.circumstances;
        let mut has_kept_changes = false;
        match failure {
            Some(error) if error.kind() == ErrorKind::Database => {
                let stays_outside = self.is_plain()
                    && effects.last_control.is_none()
                    && self.wire.autocommits()
                    && !self.wire.in_transaction();
                if !stays_outside {
                    self.wire.learn_status_after(error).await?;
                }
                if let Some(sql) = &self.sql {
                    if error.vendor_code().is_some_and(|code| STALE.contains(&code)) {
                        self.wire.evict(sql);
                    }
                    let is_unknown = !is_certain || self.wire.has_own_names;
                    if is_unknown && self.has_run && sql.analysis().kind() == Kind::Write {
                        has_kept_changes = self.wire.may_have_kept_changes(sql, error).await?;
                    }
                }
            }
            Some(_) => {}
            None => self.note_status(),
        }
        if self.outdates_statements() {
            self.wire.evict_all();
        }
        if self.sql.is_none() && effects.changes_parsing && failure.is_none() {
            self.wire.note_init_sql().await?;
        }
        self.wire.close_evicted().await.map(|()| has_kept_changes)
    }
}

/// Notes what a statement that changes the session may change of that which the pool relies on.
fn note_settings(wire: &mut Wire, sql: &Sql) {
    const BARS_LOOK_UPS: &[&str] =
        &["role", "transaction", "names", "charset", "character", "character_set_results"];
    // By the text alone, since the server undoes a function's or a trigger's change of `sql_mode`.
    if !sql.effects().changes_parsing && sql.analysis().kind() != Kind::Set {
        return;
    }
    wire.flags.is_syntax_unsure.store(true, Relaxed);
    wire.has_own_names |= has_word(sql, "use") || has_word(sql, "temporary");
    // Where the same text begins the transaction, its options are used up already.
    if sql.effects().last_control.is_none() && BARS_LOOK_UPS.iter().any(|word| has_word(sql, word))
    {
        wire.flags.bars_look_ups.store(true, Relaxed);
    }
}

enum Read {
    Row,
    /// The rows so far must not wait for the next.
    NoneYet,
    End(Result<(), Box<mysql_async::Error>>),
}

/// Puts the driver's `next` row straight into `rows`.
#[inline]
fn poll_row(
    next: Pin<&mut impl Future<Output = mysql_async::Result<Option<Row>>>>,
    rows: &mut Rows,
    cx: &mut Context<'_>,
) -> Poll<Read> {
    Poll::Ready(match next.poll(cx) {
        Poll::Ready(Ok(Some(row))) => {
            rows.push(row);
            Read::Row
        }
        Poll::Ready(ended) => Read::End(ended.map(drop).map_err(Box::new)),
        Poll::Pending if rows.is_empty() => return Poll::Pending,
        Poll::Pending => Read::NoneYet,
    })
}
