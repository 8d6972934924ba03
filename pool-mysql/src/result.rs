//! Reads a reply under its run's limits: set by set, or as a stream.

use std::fmt;
use std::future::poll_fn;
use std::marker::PhantomData;
use std::mem::replace;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures_util::Stream;
use mysql_async::prelude::FromRow;
use mysql_async::{Column, Row, Value};
use pool_core::Result;
use pool_core::driver::Run;
use smallvec::SmallVec;

use crate::error::from_row;
use crate::session::{Event, Exchange};

/// What the server says at the end of a statement.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Summary {
    /// The rows that it changed; or that it matched, if the URL asks for found rows.
    pub affected_rows: u64,
    /// The first `AUTO_INCREMENT` value that it generated.
    pub last_insert_id: Option<u64>,
    /// The number of warnings.
    pub warnings: u16,
}

/// The result sets of a statement, to be read within `read_timeout`.
///
/// It keeps its connection borrowed and busy until all are read. Dropped before that, it stops the
/// statement on the server. In a transaction that goes on, the rest is read and discarded instead.
pub struct QueryResult {
    /// Dropped in this order, so that the exchange is handed to the session before recovery starts.
    active: Option<(Exchange, Run)>,
    arrived: smallvec::IntoIter<[Row; 1]>,
    peeked: Option<Peeked>,
    columns: Option<Arc<[Column]>>,
    pub(crate) summary: Summary,
    pub(crate) prepared: Option<mysql_async::Statement>,
}

/// The outcome of a step that has been taken ahead.
enum Peeked {
    Row,
    /// The first set is empty, and this is what follows it.
    End(Option<Arc<[Column]>>, Summary),
}

impl QueryResult {
    #[inline]
    pub(crate) fn new(exchange: Exchange, run: Run) -> Self {
        Self {
            active: Some((exchange, run)),
            arrived: SmallVec::new().into_iter(),
            peeked: None,
            columns: None,
            summary: Summary::default(),
            prepared: None,
        }
    }

    /// Waits for the first row, so that `read_timeout` runs even if nobody ever reads on.
    pub(crate) async fn begin(mut self) -> Result<Self> {
        if self.columns.as_ref().is_some_and(|columns| !columns.is_empty()) {
            let (columns, summary) = (self.columns.clone(), self.summary);
            self.peeked = match poll_fn(|cx| self.poll_step(cx)).await? {
                true => Some(Peeked::Row),
                false if self.active.is_none() => None,
                false => Some(Peeked::End(
                    replace(&mut self.columns, columns),
                    replace(&mut self.summary, summary),
                )),
            };
        }
        Ok(self)
    }

    /// True if the caller must now take a row from `arrived`; false when a set begins, and when the
    /// reply has ended. The row is not returned, since each move into a wrapper stalls the processor.
    #[inline]
    fn poll_step(&mut self, cx: &mut Context<'_>) -> Poll<Result<bool>> {
        if self.peeked.is_some() {
            return Poll::Ready(Ok(self.take_peeked()));
        }
        let step = ready!(self.try_poll_step(cx));
        if step.is_err() {
            self.active = None;
        }
        Poll::Ready(step)
    }

    #[cold]
    fn take_peeked(&mut self) -> bool {
        let Some(Peeked::End(columns, summary)) = self.peeked.take() else { return true };
        (self.columns, self.summary) = (columns, summary);
        false
    }

    #[inline]
    fn try_poll_step(&mut self, cx: &mut Context<'_>) -> Poll<Result<bool>> {
        while let Some((exchange, run)) = &mut self.active {
            if self.arrived.len() > 0 {
                ready!(run.poll(cx, |_| Poll::Ready(())))?;
                return Poll::Ready(run.row().map(|()| true));
            }
            match ready!(run.poll(cx, |cx| exchange.poll_event(cx)))? {
                Event::Rows(rows) => self.arrived = rows.into_iter(),
                Event::Set(columns, summary) => {
                    run.next_result();
                    (self.columns, self.summary) = (Some(columns), summary);
                    break;
                }
                Event::Prepared(prepared) => self.prepared = Some(prepared.statement.clone()),
                Event::Progress => run.next_in_batch(),
                Event::NotAtomic => run.note_not_atomic(),
                Event::Definitions(_) => {}
                Event::Done(result) => {
                    self.summary = result.as_ref().map(|&(summary, _)| summary).unwrap_or_default();
                    run.finish(result.map(|(_, changed)| changed))?;
                    self.active = None;
                }
            }
        }
        Poll::Ready(Ok(false))
    }

    /// The next row of the current set. After `None` the following set, if any, is current.
    ///
    /// # Errors
    /// The server's error, or one for a limit, a cancel or a lost connection.
    #[inline]
    pub async fn next(&mut self) -> Result<Option<Row>> {
        let has_row = poll_fn(|cx| self.poll_step(cx)).await?;
        Ok(if has_row { self.arrived.next() } else { None })
    }

    /// Whether all sets have been read.
    pub fn is_empty(&self) -> bool {
        self.active.is_none()
    }

    /// The columns of the current set, or of the last one.
    pub fn columns(&self) -> Option<Arc<[Column]>> {
        self.columns.clone()
    }

    /// The rows that the current statement changed.
    pub fn affected_rows(&self) -> u64 {
        self.summary.affected_rows
    }

    /// The first `AUTO_INCREMENT` value that the current statement generated.
    pub fn last_insert_id(&self) -> Option<u64> {
        self.summary.last_insert_id
    }

    /// The number of the current statement's warnings.
    pub fn warnings(&self) -> u16 {
        self.summary.warnings
    }

    /// Folds the current set. The closure's time counts toward `read_timeout`.
    ///
    /// # Errors
    /// As for [`next`](Self::next), and `Mismatch` for a row that does not convert.
    pub async fn reduce<T: FromRow, U>(
        &mut self,
        init: U,
        fold: impl FnMut(U, T) -> U,
    ) -> Result<U> {
        self.fold_set(false, init, fold).await
    }

    /// Maps and collects the current set, within `max_result_size`.
    ///
    /// # Errors
    /// As for [`next`](Self::next), and `ResultTooLarge`.
    pub async fn map<U>(&mut self, map: impl FnMut(Row) -> U) -> Result<Vec<U>> {
        self.map_set(map).await
    }

    /// Calls `each` for every row of the current set.
    ///
    /// # Errors
    /// As for [`next`](Self::next).
    pub async fn for_each(&mut self, mut each: impl FnMut(Row)) -> Result<()> {
        self.reduce((), |(), row| each(row)).await
    }

    /// Collects the current set, within `max_result_size`.
    ///
    /// # Errors
    /// As for [`next`](Self::next), and `ResultTooLarge` or `Mismatch`.
    pub async fn collect<T: FromRow>(&mut self) -> Result<Vec<T>> {
        self.map_set(|item| item).await
    }

    /// Collects the current set, and discards the rest.
    ///
    /// # Errors
    /// As for [`next`](Self::next), and `ResultTooLarge` or `Mismatch`.
    pub async fn collect_and_drop<T: FromRow>(mut self) -> Result<Vec<T>> {
        let items = self.collect().await?;
        self.drop_result().await.map(|()| items)
    }

    /// Reads and discards whatever is left.
    ///
    /// # Errors
    /// As for [`next`](Self::next).
    pub async fn drop_result(mut self) -> Result<()> {
        self.discard_rest().await
    }

    /// The current set as a stream. The rest is discarded at its end.
    pub fn stream_and_drop<T: FromRow>(self) -> RowStream<T> {
        RowStream { result: self, past_the_set: false, item: PhantomData }
    }

    #[inline]
    pub(crate) async fn discard_rest(&mut self) -> Result<()> {
        while self.active.is_some() {
            self.next().await?;
        }
        Ok(())
    }

    pub(crate) async fn map_set<T: FromRow, U>(
        &mut self,
        mut map: impl FnMut(T) -> U,
    ) -> Result<Vec<U>> {
        let push = |mut items: Vec<U>, item| {
            items.push(map(item));
            items
        };
        self.fold_set(true, Vec::new(), push).await
    }

    pub(crate) async fn fold_set<T: FromRow, U>(
        &mut self,
        collects: bool,
        mut value: U,
        mut fold: impl FnMut(U, T) -> U,
    ) -> Result<U> {
        while poll_fn(|cx| self.poll_step(cx)).await?
            && let Some(row) = self.arrived.next()
        {
            if collects {
                self.hold(&row)?;
            }
            let error = match from_row(row) {
                Ok(item) => {
                    value = fold(value, item);
                    continue;
                }
                Err(error) => error,
            };
            return Err(self.reject(error).await);
        }
        Ok(value)
    }

    pub(crate) async fn first<T: FromRow>(&mut self) -> Result<Option<T>> {
        let Some(row) = self.next().await? else { return Ok(None) };
        self.hold(&row)?;
        let error = match from_row(row) {
            Ok(item) => return Ok(Some(item)),
            Err(error) => error,
        };
        Err(self.reject(error).await)
    }

    #[inline]
    fn hold(&mut self, row: &Row) -> Result<()> {
        let bytes = |place| match row.as_ref(place) {
            Some(Value::Bytes(bytes)) => bytes.len(),
            _ => 0,
        };
        let size = size_of::<Row>()
            + (0..row.len()).map(|place| size_of::<Value>() + bytes(place)).sum::<usize>();
        let held = self.active.as_mut().map_or(Ok(()), |(_, run)| run.hold(size));
        held.inspect_err(|_| self.active = None)
    }

    async fn reject(&mut self, error: pool_core::Error) -> pool_core::Error {
        if let Some((_, run)) = &mut self.active {
            run.reject(error.clone());
        }
        self.discard_rest().await.err().unwrap_or(error)
    }
}

impl fmt::Debug for QueryResult {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("QueryResult").field("summary", &self.summary).finish_non_exhaustive()
    }
}

/// The rows of a statement's first result set, to be read within `read_timeout`.
///
/// It keeps its connection borrowed and busy until it ends. Dropped before its end, it stops the
/// statement on the server. In a transaction that goes on, the rest is read and discarded instead.
#[must_use = "dropping a stream stops its statement"]
pub struct RowStream<T> {
    result: QueryResult,
    past_the_set: bool,
    item: PhantomData<fn() -> T>,
}

impl<T> RowStream<T> {
    /// The rows' columns.
    pub fn columns(&self) -> Arc<[Column]> {
        self.result.columns().unwrap_or_default()
    }
}

impl<T: FromRow> Stream for RowStream<T> {
    type Item = Result<T>;

    #[inline]
    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<T>>> {
        while !self.result.is_empty() {
            if !ready!(self.result.poll_step(cx))? {
                self.past_the_set = true;
            } else if let Some(row) = self.result.arrived.next()
                && !self.past_the_set
            {
                return Poll::Ready(Some(from_row(row)));
            }
        }
        Poll::Ready(None)
    }
}

impl<T> fmt::Debug for RowStream<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RowStream").finish_non_exhaustive()
    }
}
