//! Results that are read row by row.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::Stream;
use pool_core::Result;
use tokio_postgres::{Row, SimpleQueryMessage};

use crate::reader::{Reader, Reply};

/// A reply whose first part has arrived, so that `read_timeout` runs even if nobody ever polls it.
pub(crate) struct Begun<R: Reply> {
    first: Option<R::Part>,
    reader: Reader<R>,
}

impl<R: Reply> Begun<R> {
    pub(crate) async fn new(mut reader: Reader<R>) -> Result<Self> {
        let first = reader.part().await?;
        if first.is_none() {
            reader.finish()?;
        }
        Ok(Self { first, reader })
    }

    #[inline]
    fn poll_item(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<R::Part>>> {
        match self.first.take() {
            Some(first) => Poll::Ready(Some(Ok(first))),
            None => self.reader.poll_item(cx),
        }
    }
}

/// Defines a public stream over something with a `poll_item`.
macro_rules! public_stream {
    ($(#[$doc:meta])* $name:ident($inner:ty) -> $item:ty) => {
        $(#[$doc])*
        ///
        /// It keeps its connection borrowed until it ends. Dropped before its end, it stops the
        /// statement on the server. In a transaction that goes on, the rest is read and discarded instead.
        #[must_use = "dropping a stream stops its statement"]
        pub struct $name(pub(crate) $inner);

        impl Stream for $name {
            type Item = Result<$item>;

            #[inline]
            fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
                self.0.poll_item(cx)
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_struct(stringify!($name)).finish_non_exhaustive()
            }
        }
    };
}
pub(crate) use public_stream;

public_stream! {
    /// The rows of a query, to be read within `read_timeout`.
    RowStream(Begun<tokio_postgres::RowStream>) -> Row
}

impl RowStream {
    /// The number of rows affected, once the stream has ended.
    pub fn rows_affected(&self) -> Option<u64> {
        self.0.reader.affected()
    }
}

public_stream! {
    /// The messages of a simple query, to be read within `read_timeout`.
    SimpleQueryStream(Begun<tokio_postgres::SimpleQueryStream>) -> SimpleQueryMessage
}
