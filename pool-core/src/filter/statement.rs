//! One run of a statement, as a filter sees it.

use std::any::Any;
use std::fmt;
use std::panic::Location;
use std::sync::{Arc, Weak};

use smallvec::SmallVec;

use super::{PoolInfo, Sql};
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

/// The connection that a statement runs on, as far as filters need it.
pub(crate) trait StatementSource: fmt::Debug + Send + Sync {
    fn pool(&self) -> &PoolInfo;
    /// Its id, and where it was borrowed.
    fn connection(&self) -> (ConnectionId, &'static Location<'static>);
    fn downgrade(&self) -> Weak<dyn StatementSource>;
    /// See [`CancelHandle::cancel`].
    fn cancel(&self, statement: StatementId, reason: &str) -> bool;
}

/// What stays the same throughout a run.
pub(crate) struct StatementInfo {
    pub(crate) sql: Arc<Sql>,
    pub(crate) id: StatementId,
    pub(crate) kind: StatementKind,
    pub(crate) transaction: Option<TransactionId>,
}

/// What the filters keep between their two statement hooks, by their place in the chain.
pub(crate) type Kept = SmallVec<[(usize, Arc<dyn Any + Send + Sync>); 2]>;

/// One run of a statement.
pub struct Statement<'a> {
    source: &'a dyn StatementSource,
    info: &'a StatementInfo,
    parameters: Option<&'a (dyn fmt::Debug + Sync)>,
    kept: &'a mut Kept,
    /// The place in the chain of the filter that is looking.
    pub(super) filter: usize,
}

impl<'a> Statement<'a> {
    #[inline]
    pub(crate) fn new(
        source: &'a dyn StatementSource,
        info: &'a StatementInfo,
        parameters: Option<&'a (dyn fmt::Debug + Sync)>,
        kept: &'a mut Kept,
    ) -> Self {
        Self { source, info, parameters, kept, filter: 0 }
    }

    /// This run's id.
    pub fn id(&self) -> StatementId {
        self.info.id
    }

    /// The text that is sent, after all rewrites.
    #[inline]
    pub fn sql(&self) -> &'a Sql {
        &self.info.sql
    }

    /// The way in which it is run.
    #[inline]
    pub fn kind(&self) -> StatementKind {
        self.info.kind
    }

    /// The pool.
    pub fn pool(&self) -> &'a PoolInfo {
        self.source.pool()
    }

    /// The connection.
    pub fn connection(&self) -> ConnectionId {
        self.source.connection().0
    }

    /// The transaction that was open when it started.
    #[inline]
    pub fn transaction(&self) -> Option<TransactionId> {
        self.info.transaction
    }

    /// Where the connection was borrowed.
    pub fn borrow_site(&self) -> &'static Location<'static> {
        self.source.connection().1
    }

    /// The parameters' values, in `before_statement` only. They are users' data.
    pub fn parameters(&self) -> Option<&'a dyn fmt::Debug> {
        self.parameters.map(|parameters| parameters as _)
    }

    /// What this filter has worked out from this exact text. `work_out` runs the first time, and
    /// again only after the pool's bounded cache of texts has let it go.
    #[inline]
    pub fn memo<T: Any + Send + Sync>(&self, work_out: impl FnOnce(&Sql) -> T) -> &'a T {
        self.info.sql.memo(self.filter, work_out)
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
        CancelHandle { connection: self.source.downgrade(), statement: self.info.id }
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
    connection: Weak<dyn StatementSource>,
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
