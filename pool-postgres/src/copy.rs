//! `COPY`, in and out. It passes the filters, but only limits that the borrow or the call sets apply.

use std::fmt;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, Sink, Stream};
use pool_core::driver::{Run, Session};
use pool_core::filter::StatementKind;
use pool_core::{Error, ErrorKind, Result};
use tokio_postgres::binary_copy::{self, BinaryCopyOutRow};
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Statement};

use crate::exchange::Scope;
use crate::reader::{Reader, Reply};
use crate::session::PgSession;
use crate::statement::Text;
use crate::stream::public_stream;

type DriverResult<T> = Result<T, tokio_postgres::Error>;

fn over() -> Error {
    Error::refused("this COPY is over")
}

impl Scope<'_> {
    /// Starts a COPY through one of the driver's two methods.
    async fn copy<T>(
        self,
        text: Text<'_>,
        start: impl for<'a> FnOnce(&'a Client, &'a Statement) -> BoxFuture<'a, DriverResult<T>>,
    ) -> Result<(T, Run)> {
        let wire = &self.session().wire;
        let (mut run, mut place) = self.start(text.sql, StatementKind::Copy, None).await?;
        // The cache is bypassed: behind PgBouncer a cached statement may be another session's, and COPY uses its name.
        let statement = match self.session().is_shared() {
            true => self.prepare_anew(&mut run, text.types).await?,
            false => self.statement(&mut run, text.types).await?.0,
        };
        wire.server.take_copy_error();
        self.session().before_sending(&run);
        let start = async {
            let result = start(&*wire.client()?, &statement).await;
            match result {
                Ok(copy) => Ok(copy),
                Err(error) => {
                    Err(wire.last_word(Some(error), true).await.err().unwrap_or_else(over))
                }
            }
        };
        match place.send(&mut run, pin!(start)).await? {
            Ok(copy) => Ok((copy, run)),
            Err(error) => Err(run.fail(error)),
        }
    }

    pub(crate) async fn copy_in<T: Buf + Send + 'static>(
        self,
        text: Text<'_>,
    ) -> Result<CopyInSink<T>> {
        let (sink, run) =
            self.copy(text, |client, statement| client.copy_in(statement).boxed()).await?;
        Ok(CopyInSink(Upload::new(sink, run)))
    }

    pub(crate) async fn copy_in_binary(
        self,
        text: Text<'_>,
        types: &[Type],
    ) -> Result<BinaryCopyInWriter> {
        let (sink, run) =
            self.copy(text, |client, statement| client.copy_in(statement).boxed()).await?;
        Ok(BinaryCopyInWriter {
            upload: Upload::new(binary_copy::BinaryCopyInWriter::new(sink, types), run),
            columns: types.len(),
        })
    }

    pub(crate) async fn copy_out(self, text: Text<'_>) -> Result<CopyOutStream> {
        let (stream, run) =
            self.copy(text, |client, statement| client.copy_out(statement).boxed()).await?;
        Ok(CopyOutStream(Reader::new(stream, run)))
    }

    pub(crate) async fn copy_out_binary(
        self,
        text: Text<'_>,
        types: &[Type],
    ) -> Result<BinaryCopyOutStream> {
        let (stream, run) =
            self.copy(text, |client, statement| client.copy_out(statement).boxed()).await?;
        Ok(BinaryCopyOutStream(Reader::new(
            binary_copy::BinaryCopyOutStream::new(stream, types),
            run,
        )))
    }
}

impl Reply for tokio_postgres::CopyOutStream {
    type Part = Bytes;
    const ENDS_EARLY: bool = true;
}

impl Reply for binary_copy::BinaryCopyOutStream {
    type Part = BinaryCopyOutRow;
    const ENDS_EARLY: bool = true;
}

public_stream! {
    /// The data of a `COPY ... TO STDOUT`, a row at a time.
    CopyOutStream(Reader<tokio_postgres::CopyOutStream>) -> Bytes
}

public_stream! {
    /// The rows of a `COPY ... TO STDOUT (FORMAT binary)`.
    BinaryCopyOutStream(Reader<binary_copy::BinaryCopyOutStream>) -> BinaryCopyOutRow
}

/// A `COPY FROM` through the driver's `S`. Dropping that aborts the COPY, so it goes before the run.
struct Upload<S> {
    sink: Option<Pin<Box<S>>>,
    settling: Option<BoxFuture<'static, Result<u64>>>,
    run: Option<Run>,
    outcome: Result<u64>,
}

impl<S> Upload<S> {
    fn new(sink: S, run: Run) -> Self {
        Self { sink: Some(Box::pin(sink)), settling: None, run: Some(run), outcome: Err(over()) }
    }

    /// Polls one of the sink's operations. If that fails, so does the COPY.
    #[inline]
    fn poll_step<T>(
        &mut self,
        cx: &mut Context<'_>,
        step: impl FnOnce(Pin<&mut S>, &mut Context<'_>) -> Poll<DriverResult<T>>,
    ) -> Poll<Result<T>> {
        if let (Some(sink), Some(run)) = (&mut self.sink, &mut self.run) {
            let polled = ready!(run.poll(cx, |cx| step(sink.as_mut(), cx)));
            if let Some(done) = self.after_step(polled) {
                return Poll::Ready(Ok(done));
            }
        }
        self.poll_outcome(cx).map(|outcome| outcome.and(Err(over())))
    }

    /// `None` if the step has failed, and [`poll_outcome`](Self::poll_outcome) says how.
    #[inline]
    fn after_step<T>(&mut self, result: Result<DriverResult<T>>) -> Option<T> {
        match result {
            Ok(Ok(done)) => {
                self.run.as_ref().inspect(|run| run.keep_alive());
                return Some(done);
            }
            Ok(Err(error)) => self.settle(Err(error)),
            Err(stopped) => self.end(Err(stopped)),
        }
        None
    }

    fn settle(&mut self, result: DriverResult<u64>) {
        self.sink = None;
        self.settling = self.run.as_ref().map(|run| {
            let wire = run.session::<PgSession>().wire.clone();
            let rows = result.as_ref().copied().unwrap_or_default();
            async move { wire.last_word(result.err(), true).await.map(|()| rows) }.boxed()
        });
    }

    fn end(&mut self, outcome: Result<u64>) {
        self.sink = None;
        self.settling = None;
        self.run = None;
        self.outcome = outcome;
    }

    fn poll_outcome(&mut self, cx: &mut Context<'_>) -> Poll<Result<u64>> {
        if let (Some(settling), Some(run)) = (&mut self.settling, &mut self.run) {
            let outcome = ready!(run.poll(cx, |cx| settling.as_mut().poll(cx)))
                .and_then(|result| run.finish(result));
            self.end(outcome);
        }
        Poll::Ready(self.outcome.clone())
    }
}

/// Takes the data of a `COPY ... FROM STDIN`. Nothing is stored unless it is
/// [`finish`](Self::finish)ed or closed.
#[must_use = "dropping the sink aborts the COPY"]
pub struct CopyInSink<T>(Upload<tokio_postgres::CopyInSink<T>>);

impl<T: Buf + Send + 'static> CopyInSink<T> {
    /// Completes the COPY, and gives the number of rows stored.
    ///
    /// # Errors
    /// The server's error if it rejects the data, or one for a limit or a lost connection.
    pub async fn finish(&mut self) -> Result<u64> {
        poll_fn(|cx| self.poll_finish(cx)).await
    }

    fn poll_finish(&mut self, cx: &mut Context<'_>) -> Poll<Result<u64>> {
        if self.0.sink.is_some() {
            let rows = ready!(self.0.poll_step(cx, tokio_postgres::CopyInSink::poll_finish))?;
            self.0.settle(Ok(rows));
        }
        self.0.poll_outcome(cx)
    }
}

impl<T: Buf + Send + 'static> Sink<T> for CopyInSink<T> {
    type Error = Error;

    fn poll_ready(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<()>> {
        self.0.poll_step(cx, Sink::poll_ready)
    }

    /// A failure here is reported, with its real cause, by the next call.
    fn start_send(mut self: Pin<&mut Self>, data: T) -> Result<()> {
        if let Err(error) = self.0.sink.as_mut().ok_or_else(over)?.as_mut().start_send(data) {
            self.0.settle(Err(error));
        }
        Ok(())
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<()>> {
        self.0.poll_step(cx, Sink::poll_flush)
    }

    fn poll_close(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<()>> {
        self.poll_finish(cx).map_ok(drop)
    }
}

impl<T> fmt::Debug for CopyInSink<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CopyInSink").finish_non_exhaustive()
    }
}

/// Takes the rows of a `COPY ... FROM STDIN (FORMAT binary)`. Nothing is stored unless it is
/// [`finish`](Self::finish)ed.
#[must_use = "dropping the writer aborts the COPY"]
pub struct BinaryCopyInWriter {
    upload: Upload<binary_copy::BinaryCopyInWriter>,
    columns: usize,
}

impl BinaryCopyInWriter {
    /// Writes one row. An error, or dropping this future midway, aborts the whole COPY.
    ///
    /// # Errors
    /// `Mismatch` if the values do not fit the columns, or any error of [`finish`](Self::finish).
    pub async fn write(&mut self, values: &[&(dyn ToSql + Sync)]) -> Result<()> {
        if values.len() != self.columns && self.upload.sink.is_some() {
            let message =
                format!("the row has {} values for {} columns", values.len(), self.columns);
            self.upload.end(Err(Error::new(ErrorKind::Mismatch, message)));
        }
        // The writer is taken out of `upload` for the write. If this future is dropped, the driver loses its buffered rows, so the COPY must not go on.
        if let (Some(mut writer), Some(run)) = (self.upload.sink.take(), &mut self.upload.run) {
            let result = run.wait(writer.as_mut().write(values)).await;
            self.upload.sink = Some(writer);
            if self.upload.after_step(result).is_some() {
                return Ok(());
            }
        }
        self.outcome().await.and(Err(over()))
    }

    /// Completes the COPY, and gives the number of rows stored.
    ///
    /// # Errors
    /// The server's error if it rejects the data, or one for a limit or a lost connection.
    pub async fn finish(mut self) -> Result<u64> {
        if let (Some(writer), Some(run)) = (&mut self.upload.sink, &mut self.upload.run) {
            let result = run.wait(writer.as_mut().finish()).await?;
            self.upload.settle(result);
        }
        self.outcome().await
    }

    async fn outcome(&mut self) -> Result<u64> {
        poll_fn(|cx| self.upload.poll_outcome(cx)).await
    }
}

impl fmt::Debug for BinaryCopyInWriter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BinaryCopyInWriter").finish_non_exhaustive()
    }
}
