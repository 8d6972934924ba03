//! One run of a statement, as a filter sees it.

use std::any::Any;
use std::fmt;
use std::panic::Location;
use std::sync::{Arc, Weak};

use smallvec::SmallVec;

use super::{PoolInfo, Sql};
use crate::connection::Connection;
use crate::{ConnectionId, StatementId, TransactionId};

/// The way in which a statement is run.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum StatementKind {
    /// The ordinary way.
    Query,
    /// Only prepared, not run.
    Prepare,
    /// Run once for each of this many parameter sets.
    Batch(usize),
    /// PostgreSQL's `COPY`, in or out.
    Copy,
    /// Written by the pool for the transaction API: `BEGIN`, `COMMIT`, a savepoint and the like.
    Control,
}

/// What stays the same throughout a run.
pub(crate) struct Facts {
    pub(crate) connection: Arc<Connection>,
    pub(crate) sql: Arc<Sql>,
    pub(crate) id: StatementId,
    pub(crate) kind: StatementKind,
    pub(crate) transaction: Option<TransactionId>,
}

/// What the filters keep between their two statement hooks, by their place in the chain.
pub(crate) type Kept = SmallVec<[(usize, Arc<dyn Any + Send + Sync>); 2]>;

/// One run of a statement.
pub struct Statement<'a> {
    pub(crate) facts: &'a Facts,
    pub(crate) parameters: Option<&'a (dyn fmt::Debug + Sync)>,
    pub(crate) kept: &'a mut Kept,
    /// The place in the chain of the filter that is looking.
    pub(crate) filter: usize,
}

impl<'a> Statement<'a> {
    /// This run's id.
    pub fn id(&self) -> StatementId {
        self.facts.id
    }

    /// The text that is sent, after all rewrites.
    #[inline]
    pub fn sql(&self) -> &'a Sql {
        &self.facts.sql
    }

    /// The way in which it is run.
    #[inline]
    pub fn kind(&self) -> StatementKind {
        self.facts.kind
    }

    /// The pool.
    pub fn pool(&self) -> &'a PoolInfo {
        &self.facts.connection.pool.info
    }

    /// The connection.
    pub fn connection(&self) -> ConnectionId {
        self.facts.connection.id
    }

    /// The transaction that was open when it started.
    #[inline]
    pub fn transaction(&self) -> Option<TransactionId> {
        self.facts.transaction
    }

    /// Where the connection was borrowed.
    pub fn borrow_site(&self) -> &'static Location<'static> {
        self.facts.connection.site()
    }

    /// The parameters' values, in `before_statement` only. They are users' data.
    pub fn parameters(&self) -> Option<&'a dyn fmt::Debug> {
        self.parameters.map(|parameters| parameters as _)
    }

    /// What this filter has worked out from this exact text. `work_out` runs the first time, and
    /// again only after the pool's bounded cache of texts has let it go.
    #[inline]
    pub fn memo<T: Any + Send + Sync>(&self, work_out: impl FnOnce(&Sql) -> T) -> &'a T {
        self.facts.sql.memo(self.filter, work_out)
    }

    /// Keeps a value for this filter's `after_statement`.
    pub fn keep<T: Any + Send + Sync>(&mut self, value: Arc<T>) {
        self.kept.push((self.filter, value));
    }

    /// Takes what this filter gave to [`keep`](Self::keep).
    #[inline]
    pub fn take<T: Any + Send + Sync>(&mut self) -> Option<Arc<T>> {
        let place = self
            .kept
            .iter()
            .position(|(filter, value)| *filter == self.filter && value.is::<T>())?;
        self.kept.swap_remove(place).1.downcast().ok()
    }

    /// A handle that stops this run from anywhere.
    pub fn cancel_handle(&self) -> CancelHandle {
        CancelHandle {
            connection: Arc::downgrade(&self.facts.connection),
            statement: self.facts.id,
        }
    }
}

impl fmt::Debug for Statement<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Statement")
            .field("id", &self.id())
            .field("sql", self.sql())
            .finish_non_exhaustive()
    }
}

/// Stops one run of a statement, and never any other.
#[derive(Debug, Clone)]
pub struct CancelHandle {
    connection: Weak<Connection>,
    statement: StatementId,
}

impl CancelHandle {
    /// Stops the statement on the server. Its caller gets
    /// [`ErrorKind::Cancelled`](crate::ErrorKind::Cancelled), with `reason` in the message.
    /// False if it has ended or been stopped already, or is a `COMMIT`.
    pub fn cancel(&self, reason: &str) -> bool {
        self.connection
            .upgrade()
            .is_some_and(|connection| connection.cancel(self.statement, reason))
    }
}
