//! The traits that a driver implements. They are public as [`crate::driver`].

mod backoff;
pub(crate) mod credentials;
mod driver;
mod endpoint;

use std::any::Any;
use std::sync::Arc;

use async_trait::async_trait;

pub use self::backoff::Backoff;
pub use self::driver::{ConnectError, Connector, Driver, Profile};
pub use self::endpoint::Endpoint;
use crate::definition::{Definition, Name};
use crate::sql::Syntax;
use crate::text_cache::Sql;
use crate::{Error, Result};

/// What the server last said about a session.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct SessionState {
    /// Whether a transaction is open, even an aborted one.
    pub in_transaction: bool,
    /// Whether the last text that began by ending a transaction rolled it back, as PostgreSQL's
    /// `COMMIT` of an aborted one does without an error.
    pub rolled_back: bool,
    /// The quoting rules in force.
    pub syntax: Syntax,
}

impl SessionState {
    /// The state of a session whose last statement did not roll back unasked.
    #[inline]
    pub fn new(syntax: Syntax, in_transaction: bool) -> Self {
        Self { in_transaction, rolled_back: false, syntax }
    }
}

/// One logged-in connection. The pool puts a deadline on every async method, and after dropping one
/// midway calls only [`drain`](Self::drain), [`cancel`](Self::cancel), [`abort`](Self::abort) or
/// [`terminate`](Self::terminate).
#[async_trait]
pub trait Session: Any + Send + Sync {
    /// Why the connection is closed, if that is known without I/O. Asked at every borrow, also
    /// under the pool's lock, so it must not block.
    fn closed(&self) -> Option<Error>;

    /// The state after the last statement that finished or was drained. It must not block.
    fn state(&self) -> SessionState;

    /// Runs SQL text to its end, and gives the first column of its first row.
    async fn query(&self, sql: &str) -> Result<Option<String>>;

    /// Runs a statement that begins or ends a transaction or a savepoint.
    async fn control(&self, sql: &Arc<Sql>) -> Result<()> {
        self.query(sql.text()).await.map(drop)
    }

    /// The cheapest round trip.
    async fn ping(&self) -> Result<()>;

    /// Asks whether the server refuses writes.
    async fn is_read_only(&self) -> Result<bool>;

    /// Reads and discards what abandoned statements still send, until the server is ready again.
    /// It starts nothing that had not been sent. Gives the error with which the server ended one of
    /// them, if any; an `Err` means that the session is unusable.
    async fn drain(&self) -> Result<Option<Error>>;

    /// Asks the server, over another connection, to stop the running statement. If the request could
    /// still hit a later one after `Ok` and a drain, [`is_reusable`](Self::is_reusable) must say so.
    async fn cancel(&self) -> Result<()>;

    /// Whether another borrower may get this session. Asked at each return after a statement, once
    /// any recovery is over.
    fn is_reusable(&self) -> bool {
        true
    }

    /// Whether [`look_up`](Self::look_up) can run now without the borrower noticing. Where it cannot,
    /// the pool asks after the return.
    fn can_look_up(&self) -> bool {
        false
    }

    /// Asks the [catalog](crate::catalog) for each name's definitions, which it gives in the order
    /// of the names. After a server's error the session, and its transaction, must be as before.
    async fn look_up(&self, _names: &[Name]) -> Result<Vec<Vec<Definition>>> {
        Ok(Vec::new())
    }

    /// A text that changes with any change to the schema, if the server can give one. While it is the
    /// same, a pool that knows many names does not look them up again.
    async fn schema_fingerprint(&self) -> Result<Option<String>> {
        Ok(None)
    }

    /// Called after a return if the session is not reusable, which is then asked once more. A driver
    /// may find out here that its doubt was needless.
    async fn try_to_keep(&self) {}

    /// Puts the session back to its state at login. An error closes the connection.
    async fn reset(&self) -> Result<()>;

    /// Whether a proxy hands the server's session to others between transactions. No reset could
    /// reach it then, so the pool refuses whatever would need one.
    fn is_shared(&self) -> bool {
        false
    }

    /// Closes the session gracefully, telling the server. Nothing is running.
    async fn close(&self);

    /// Closes the socket at once, as far as a stuck borrower does not hold it.
    fn abort(&self);

    /// After [`abort`](Self::abort), ends over another connection what the session still runs or
    /// locks. If `unresponsive`, it has ignored a cancel or the network has gone silent.
    async fn terminate(&self, unresponsive: bool) -> Result<()>;
}
