//! Sends a statement and gathers its reply: the work behind every query method.

use std::fmt;
use std::pin::pin;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::{StreamExt, stream};
use pool_core::driver::{Call, Lease, Run, Session, Transaction};
use pool_core::filter::StatementKind;
use pool_core::{Error, ErrorKind, Limits, Result};
use tokio_postgres::types::{BorrowToSql, FromSqlOwned, ToSql, Type};
use tokio_postgres::{Row, SimpleQueryMessage};

use crate::error::convert;
use crate::parameter::Parameter;
use crate::reader::{Reader, Reply};
use crate::session::{PgSession, Place};
use crate::statement::{Statement, Text};

pub(crate) type Params<'a> = &'a [&'a (dyn ToSql + Sync)];

/// So many of a batch's statements are sent ahead of their replies.
const BATCH_WINDOW: usize = 512;

/// Where a statement runs, and under which overrides.
#[derive(Debug, Clone, Copy)]
pub struct Scope<'a> {
    pub(crate) lease: &'a Lease,
    pub(crate) limits: Option<&'a Limits>,
}

impl<'a> Scope<'a> {
    #[inline]
    pub(crate) fn session(self) -> &'a PgSession {
        self.lease.session()
    }

    /// Starts a run, and waits until its statement is the next to be sent.
    #[inline]
    pub(crate) async fn start(
        self,
        sql: &str,
        kind: StatementKind,
        parameters: Option<&(dyn fmt::Debug + Sync)>,
    ) -> Result<(Run, Place<'a>)> {
        let mut place = self.session().order.join();
        let mut run = self.lease.start(sql, Call::new(kind, self.limits, parameters)).await?;
        place.reach(&mut run).await?;
        run.consult_catalog().await?;
        // An earlier borrower's values cannot be discarded ahead of such a text.
        if run.effects().reads_leftovers && !run.effects().is_opaque && run.must_come_first() {
            let message = "lastval() and currval() cannot share a text with SET TRANSACTION or LOCK: send that on its own";
            return Err(run.withdraw(Error::refused(message)));
        }
        Ok((run, place))
    }

    /// The run's statement, prepared, and whether it came from the cache.
    #[inline]
    pub(crate) async fn statement(
        self,
        run: &mut Run,
        types: &[Type],
    ) -> Result<(tokio_postgres::Statement, bool)> {
        let cached = self.session().cached(run.sql(), types, run.assessment(), || run.is_oldest());
        run.set_cache_hit(cached.is_some());
        if let Some(statement) = cached {
            return Ok((statement, true));
        }
        Ok((self.prepare_anew(run, types).await?, false))
    }

    pub(crate) async fn prepare_anew(
        self,
        run: &mut Run,
        types: &[Type],
    ) -> Result<tokio_postgres::Statement> {
        let (sql, assessment) = (run.sql().clone(), *run.assessment());
        run.wait(self.session().prepare(&sql, types, &assessment))
            .await?
            .map_err(|error| run.fail(error))
    }

    pub(crate) async fn prepare(self, text: Text<'_>) -> Result<Statement> {
        let (mut run, _place) = self.start(text.sql, StatementKind::Prepare, None).await?;
        // An earlier statement may yet abort the transaction, and then the server refuses this one.
        if !run.is_oldest() {
            run.wait(self.session().ping()).await?.map_err(|error| run.fail(error))?;
        }
        let (description, _) = self.statement(&mut run, text.types).await?;
        run.finish(Ok(0))?;
        Ok(Statement { sql: text.sql.into(), declared_types: text.types.into(), description })
    }

    pub(crate) async fn send(
        self,
        text: Text<'_>,
        params: Params<'_>,
    ) -> Result<Reader<tokio_postgres::RowStream>> {
        let session = self.session();
        let (mut run, mut place) =
            self.start(text.sql, StatementKind::Query, Some(&params)).await?;
        let mut may_retry = true;
        loop {
            let (statement, was_cached) = self.statement(&mut run, text.types).await?;
            let sql = run.sql().clone();
            session.before_sending(&run);
            let error =
                match place.send(&mut run, pin!(session.bind(&sql, &statement, params))).await? {
                    Ok(rows) => return Ok(Reader::new(rows, run)),
                    Err(error) => error,
                };
            // `bind` fails only before BindComplete, so nothing has run and it can be sent
            // again, unless the server's error has aborted a transaction.
            let is_stale = was_cached && session.forget_if_stale(run.sql(), text.types, &error);
            session.retire_if_deallocated(self.lease);
            let aborted = error.kind() == ErrorKind::Database
                && session.wire.server.in_transaction.load(Relaxed);
            if !is_stale
                || aborted
                || !std::mem::take(&mut may_retry)
                || !place.rejoin(&mut run).await?
            {
                return Err(run.fail(error));
            }
        }
    }

    pub(crate) async fn send_any<P: BorrowToSql + Sync>(
        self,
        text: Text<'_>,
        params: Vec<P>,
    ) -> Result<Reader<tokio_postgres::RowStream>> {
        let lent: Vec<_> = params.iter().map(Parameter::shown).collect();
        let params: Vec<_> = lent.iter().map(|param| param as _).collect();
        self.send(text, &params).await
    }

    pub(crate) async fn send_simple(
        self,
        sql: &str,
    ) -> Result<Reader<tokio_postgres::SimpleQueryStream>> {
        let session = self.session();
        let (mut run, mut place) = self.start(sql, StatementKind::Query, None).await?;
        let sql = run.sql().clone();
        session.before_sending(&run);
        let send = async {
            session
                .wire
                .client()?
                .simple_query_raw(sql.text())
                .await
                .map_err(|error| session.wire.convert(error))
        };
        match place.send(&mut run, pin!(send)).await? {
            Ok(reply) => Ok(Reader::new(reply, run)),
            Err(error) => Err(run.fail(error)),
        }
    }

    pub(crate) async fn collect<T>(
        self,
        text: Text<'_>,
        params: Params<'_>,
        map: fn(Row) -> Result<T>,
    ) -> Result<Vec<T>> {
        collect(&mut self.send(text, params).await?, map).await
    }

    pub(crate) async fn single<T>(
        self,
        text: Text<'_>,
        params: Params<'_>,
        map: fn(Option<Row>) -> Result<T>,
    ) -> Result<T> {
        single(&mut self.send(text, params).await?, map).await
    }

    pub(crate) async fn collect_simple(self, sql: &str) -> Result<Vec<SimpleQueryMessage>> {
        let mut reader = self.send_simple(sql).await?;
        let mut messages = Vec::new();
        while let Some(message) = reader.part().await? {
            if let SimpleQueryMessage::Row(row) = &message {
                let widths = (0..row.len())
                    .map(|column| 4 + row.try_get(column).ok().flatten().map_or(0, str::len));
                let slot = 2 * size_of::<SimpleQueryMessage>();
                reader.hold(slot + footprint(widths.sum(), row.len()))?;
            }
            messages.push(message);
        }
        reader.finish().map(|_| messages)
    }

    pub(crate) async fn execute_batch<P: BorrowToSql + Sync>(
        self,
        text: Text<'_>,
        sets: Vec<Vec<P>>,
    ) -> Result<u64> {
        if sets.is_empty() {
            return Ok(0);
        }
        // Statements that were sent ahead of one that fails must not commit without it.
        let own_transaction = match self.lease.in_transaction().await? {
            true => None,
            false => Some(Transaction::begin(self.lease, "BEGIN", self.limits.copied()).await?),
        };
        let affected = self.pipeline(text, &sets).await?;
        if let Some(transaction) = own_transaction {
            transaction.commit().await?;
        }
        Ok(affected)
    }

    async fn pipeline<P: BorrowToSql + Sync>(self, text: Text<'_>, sets: &[Vec<P>]) -> Result<u64> {
        let session = self.session();
        let (mut run, _place) =
            self.start(text.sql, StatementKind::Batch(sets.len()), None).await?;
        let (statement, was_cached) = self.statement(&mut run, text.types).await?;
        let client = session.wire.client().map_err(|error| run.fail(error))?;
        let sql = run.sql().clone();
        session.before_sending(&run);
        let execute = |set: usize| {
            let (client, sql, statement, values) = (&client, &sql, &statement, &sets[set]);
            async move {
                if session.is_shared() {
                    return Box::pin(session.execute_unnamed(sql, statement, values)).await;
                }
                let result =
                    client.execute_raw(statement, values.iter().map(Parameter::hidden)).await;
                result.map_err(|error| session.wire.convert(error))
            }
        };
        let mut replies = stream::iter(0..sets.len()).map(execute).buffered(BATCH_WINDOW);
        let mut affected = 0;
        let error = loop {
            match run.wait(replies.next()).await? {
                Some(Ok(rows)) => affected += rows,
                Some(Err(error)) => break error,
                None => return run.finish(Ok(affected)),
            }
            run.next_in_batch();
        };
        drop(replies);
        if was_cached {
            session.forget_if_stale(run.sql(), text.types, &error);
        }
        if error.kind() == ErrorKind::Mismatch {
            // The server knows of no failure and has run part of the batch. Abandoning the run
            // keeps the transaction from being committed.
            run.reject(error.clone());
            return Err(error);
        }
        let _error_says_it = run.wait(session.wire.barrier()).await?;
        Err(run.fail(error))
    }
}

/// The memory that a row of so many bytes keeps. It shares one of the driver's read buffers, of
/// 8 KiB or more, whose end is wasted if the next row did not fit. The wider the rows, the more that is.
#[inline]
fn footprint(bytes: usize, columns: usize) -> usize {
    const HEADER: usize = 7;
    let waste = bytes.min(bytes.saturating_mul(bytes) / 4096);
    HEADER + bytes + waste + columns * size_of::<Option<std::ops::Range<usize>>>()
}

pub(crate) async fn collect<T>(
    reader: &mut Reader<tokio_postgres::RowStream>,
    map: fn(Row) -> Result<T>,
) -> Result<Vec<T>> {
    let mut items = Vec::new();
    while let Some(row) = reader.part().await? {
        // A vector doubles when it grows, and holds the old and the new memory for a moment.
        let growth = if items.len() == items.capacity() { 2 * items.len() } else { 0 };
        reader.hold(growth * size_of::<T>() + footprint(row.raw_size_bytes(), row.len()))?;
        match map(row) {
            Ok(item) => items.push(item),
            Err(error) => reader.reject(error),
        }
    }
    reader.finish().map(|_| items)
}

/// What `map` makes of the only row, or of there being none.
pub(crate) async fn single<T>(
    reader: &mut Reader<tokio_postgres::RowStream>,
    map: fn(Option<Row>) -> Result<T>,
) -> Result<T> {
    let first = reader.part().await?;
    if let Some(row) = &first {
        reader.hold(row.raw_size_bytes())?;
        while reader.part().await?.is_some() {
            reader.reject(more_than_one_row());
        }
    }
    let result = map(first).inspect_err(|error| reader.reject(error.clone()));
    reader.finish().and(result)
}

pub(crate) async fn discard<R: Reply>(mut reader: Reader<R>) -> Result<u64> {
    while reader.part().await?.is_some() {}
    reader.finish()
}

pub(crate) fn more_than_one_row() -> Error {
    Error::new(ErrorKind::Mismatch, "the query gave more than one row")
}

pub(crate) fn required(row: Option<Row>) -> Result<Row> {
    row.ok_or_else(|| Error::new(ErrorKind::Mismatch, "the query gave no row"))
}

pub(crate) fn scalar<T: FromSqlOwned>(row: Row) -> Result<T> {
    match row.len() {
        1 => row.try_get(0).map_err(convert),
        columns => Err(Error::new(
            ErrorKind::Mismatch,
            format!("the query gave {columns} columns, not one"),
        )),
    }
}
