//! Reads any kind of reply under its run's limits, and ends the run.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, Stream};
use pool_core::driver::Run;
use pool_core::{Error, ErrorKind, Result};
use tokio_postgres::{Row, SimpleQueryMessage};

use crate::session::{PgSession, Wire};

/// One of tokio-postgres's streams.
pub(crate) trait Reply: Stream<Item = Result<Self::Part, tokio_postgres::Error>> {
    type Part;

    /// Whether the driver ends the stream before the server has said that all went well.
    const ENDS_EARLY: bool = false;

    /// Tells the run of a part, and gives the rows that it reports as affected.
    #[inline]
    fn count(_part: &Self::Part, run: &mut Run) -> Result<u64> {
        run.row().map(|()| 0)
    }

    /// The rows affected, if the stream knows them at its end.
    fn affected(&self) -> u64 {
        0
    }
}

impl Reply for tokio_postgres::RowStream {
    type Part = Row;

    fn affected(&self) -> u64 {
        self.rows_affected().unwrap_or_default()
    }
}

impl Reply for tokio_postgres::SimpleQueryStream {
    type Part = SimpleQueryMessage;

    fn count(part: &SimpleQueryMessage, run: &mut Run) -> Result<u64> {
        match part {
            SimpleQueryMessage::Row(_) => run.row().map(|()| 0),
            SimpleQueryMessage::CommandComplete(rows) => {
                if run.sql().effects().statements > 1 {
                    run.next_result();
                }
                Ok(*rows)
            }
            _ => Ok(0),
        }
    }
}

/// The fields are dropped in order, so recovery finds the driver's stream gone.
pub(crate) struct Reader<R> {
    reply: Option<Pin<Box<R>>>,
    /// The wait for the server's final message, after the reply has ended or failed.
    settling: Option<BoxFuture<'static, Result<()>>>,
    run: Option<Run>,
    affected: u64,
}

impl<R: Reply> Reader<R> {
    #[inline]
    pub(crate) fn new(reply: R, run: Run) -> Self {
        Self { reply: Some(Box::pin(reply)), settling: None, run: Some(run), affected: 0 }
    }

    /// The next part. After `None`, call [`finish`](Self::finish); after an error, the run is over.
    #[inline]
    pub(crate) fn poll_part(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<R::Part>>> {
        let polled = ready!(self.try_poll_part(cx));
        Poll::Ready(polled.map_err(|error| self.give_up(error)))
    }

    #[inline]
    fn try_poll_part(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<R::Part>>> {
        let Some(run) = &mut self.run else { return Poll::Ready(Ok(None)) };
        if let Some(reply) = &mut self.reply {
            let failure = match ready!(run.poll(cx, |cx| reply.as_mut().poll_next(cx)))? {
                Some(Ok(part)) => {
                    self.affected += R::count(&part, run)?;
                    return Poll::Ready(Ok(Some(part)));
                }
                Some(Err(error)) => Some(error),
                None => None,
            };
            self.affected += reply.affected();
            self.reply = None;
            if failure.is_some() || R::ENDS_EARLY {
                let wire = run.session::<PgSession>().wire.clone();
                self.settling =
                    Some(async move { wire.last_word(failure, R::ENDS_EARLY).await }.boxed());
            }
        }
        if let Some(settling) = &mut self.settling {
            let last_word = ready!(run.poll(cx, |cx| settling.as_mut().poll(cx)))?;
            self.settling = None;
            if let Err(error) = last_word {
                run.finish(Err(error))?;
            }
        }
        Poll::Ready(Ok(None))
    }

    #[cold]
    fn give_up(&mut self, error: Error) -> Error {
        self.reply = None;
        self.settling = None;
        self.run = None;
        error
    }

    #[inline]
    pub(crate) async fn part(&mut self) -> Result<Option<R::Part>> {
        poll_fn(|cx| self.poll_part(cx)).await
    }

    /// Counts memory that the caller keeps.
    #[inline]
    pub(crate) fn hold(&mut self, bytes: usize) -> Result<()> {
        self.run.as_mut().map_or(Ok(()), |run| run.hold(bytes))
    }

    /// Has [`finish`](Self::finish) fail with `error`.
    pub(crate) fn reject(&mut self, error: Error) {
        if let Some(run) = &mut self.run {
            run.reject(error);
        }
    }

    /// Ends the run, and gives the rows affected.
    #[inline]
    pub(crate) fn finish(&mut self) -> Result<u64> {
        let result =
            self.run.as_mut().map_or(Ok(self.affected), |run| run.finish(Ok(self.affected)));
        self.run = None;
        result
    }

    /// The next item of a public stream.
    #[inline]
    pub(crate) fn poll_item(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<R::Part>>> {
        Poll::Ready(match ready!(self.poll_part(cx)) {
            Ok(None) => self.finish().err().map(Err),
            other => other.transpose(),
        })
    }

    /// The rows affected, once the reply has ended well.
    pub(crate) fn affected(&self) -> Option<u64> {
        self.run.is_none().then_some(self.affected)
    }
}

impl Wire {
    /// How a statement ended whose stream has ended, with or without `failure`.
    pub(crate) async fn last_word(
        &self,
        failure: Option<tokio_postgres::Error>,
        is_copy: bool,
    ) -> Result<()> {
        let failure = match failure {
            Some(error) if !is_copy => return Err(self.settle(error).await),
            failure => failure,
        };
        // The driver reports a COPY done before its commit, which a deferred constraint can still
        // fail; and of a COPY that the server broke off, only that its channel has closed.
        let in_step = self.barrier().await;
        if in_step.is_err() {
            self.abort();
        }
        match (failure, self.server.take_copy_error()) {
            (Some(error), _) if error.as_db_error().is_some() => Err(self.convert(error)),
            (Some(error), report) => match (self.convert(error), report) {
                // If we aborted the COPY, the server's error only repeats that.
                (ours, _) if ours.kind() == ErrorKind::Mismatch => Err(ours),
                (_, Some(report)) => Err(Error::database(report)),
                (lost, None) => Err(lost),
            },
            (None, Some(report)) => Err(Error::database(report)),
            (None, None) => in_step,
        }
    }
}
