//! The steps of an exchange: sending the request, and turning its reply into events.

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
use pool_core::{Error, ErrorKind, Result};
use tokio::sync::OwnedMutexGuard;

use super::batch::Batch;
use super::bookkeeping::note_settings;
use super::exchange::{Circumstances, Event, Events, Request, Rows};
use super::leftovers::{Reads, has_word};
use super::prepared::Prepared;
use super::wire::Wire;
use crate::Summary;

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
    pub(super) sql: Option<Arc<Sql>>,
    pub(super) circumstances: Circumstances,
    pub(super) prepared: Option<Arc<Prepared>>,
    /// Something has been sent to run, so the driver's last OK packet is a real one.
    pub(super) has_run: bool,
    /// The statement can generate an id that no OK packet reports.
    pub(super) hides_id: bool,
    /// The reply has had a result set with columns.
    pub(super) has_given_rows: bool,
    changed: u64,
    pub(super) summary: Summary,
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
            // This is noted now, since the next statement must know it even while this one is being stopped.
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
            has_given_rows: false,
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

    pub(super) fn note_status(&self) {
        if self.has_run {
            self.wire.note_status();
        }
    }

    /// Whether a statement that was prepared before this one could differ from a new one.
    #[inline]
    pub(super) fn outdates_statements(&self) -> bool {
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
                // The driver replaces a statement's columns with those of its last result.
                // And a variable's column has the type of its present value.
                let reads_variables = self.circumstances.effects.reads_variables;
                self.prepared.take_if(|prepared| reads_variables || !prepared.has_first_columns());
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
        let sent = self.wire.conn()?.exec_iter(&prepared.statement, params).await;
        let sent = sent.map(|result| prepared.note_columns(result.columns_ref()));
        sent.map_err(|error| self.wire.convert(error))
    }

    /// Whether it is one statement, which neither runs a procedure nor changes the session.
    pub(super) fn is_plain(&self) -> bool {
        let effects = &self.circumstances.effects;
        effects.statements <= 1 && !effects.dirties_session && !effects.may_commit
    }

    /// The driver has read the header of a result set, or found that there is none.
    async fn begin_set<P: Protocol>(&mut self) -> Result<Option<Event>> {
        let result = QueryResult::<P>::new(self.wire.conn()?);
        let (columns, is_last) = (result.columns(), result.is_empty());
        match &columns {
            Some(columns) if columns.is_empty() => self.note_summary(),
            Some(_) => (self.summary, self.has_given_rows) = (Summary::default(), true),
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
