//! A borrowed connection.

use std::fmt;
use std::ops::{Deref, DerefMut};

use mysql_async::{Conn, TxOpts};
use pool_core::Result;
use pool_core::driver::{Lease, RawUse};
use tokio::sync::MappedMutexGuard;

use crate::queryable::sealed::Sealed;
use crate::scope::Scope;
use crate::session::{MySession, Request};
use crate::{Queryable, Summary, Transaction};

/// A connection on loan from a [`Pool`](crate::Pool), with the methods of [`Queryable`].
///
/// It goes back when it is dropped, in whatever state: the pool stops what still runs, rolls back
/// and resets before anyone else gets it.
#[derive(Debug)]
pub struct Connection {
    pub(crate) lease: Lease,
    last: Summary,
}

impl Connection {
    #[inline]
    pub(crate) fn new(lease: Lease) -> Self {
        Self { lease, last: Summary::default() }
    }

    /// Begins a transaction, which is rolled back unless it is committed.
    ///
    /// # Errors
    /// If a transaction is open already, or `BEGIN` fails as any statement can.
    pub async fn transaction(&mut self) -> Result<Transaction<'_>> {
        self.start_transaction(TxOpts::default()).await
    }

    /// Begins a transaction with an isolation level or other options.
    ///
    /// # Errors
    /// If a transaction is open already, or `BEGIN` fails as any statement can.
    pub async fn start_transaction(&mut self, options: TxOpts) -> Result<Transaction<'_>> {
        Transaction::begin(&self.lease, &mut self.last, &options).await
    }

    /// mysql_async's own connection, for libraries that need it. What runs on it bypasses the
    /// filters, sorters and limits, and the session is reset after this borrow. It caches no
    /// statement: each `exec` of a text prepares one that stays until that reset, so in a loop
    /// use `prep`. After `change_user` with other options the connection is closed at its return.
    ///
    /// # Errors
    /// If the connection has been lost or taken back.
    pub async fn raw(&mut self) -> Result<RawConn<'_>> {
        MySession::perform_for(&self.lease, Request::Raw).await?;
        let raw_use = self.lease.raw().await?;
        Ok(RawConn { conn: raw_use.session::<MySession>().raw()?, _use: raw_use })
    }
}

impl Sealed for Connection {
    #[inline]
    fn scope(&mut self) -> Scope<'_> {
        Scope { lease: &self.lease, limits: None, last: &mut self.last }
    }

    fn last(&self) -> &Summary {
        &self.last
    }
}

impl Queryable for Connection {}

/// Derefs to mysql_async's [`Conn`]. See [`Connection::raw`].
pub struct RawConn<'a> {
    /// Declared first, so that the wire is unlocked before dropping the next field starts recovery.
    conn: MappedMutexGuard<'a, Conn>,
    _use: RawUse<'a>,
}

impl Deref for RawConn<'_> {
    type Target = Conn;

    fn deref(&self) -> &Conn {
        &self.conn
    }
}

impl DerefMut for RawConn<'_> {
    fn deref_mut(&mut self) -> &mut Conn {
        &mut self.conn
    }
}

// By hand, because a `Conn` prints its password.
impl fmt::Debug for RawConn<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RawConn").finish_non_exhaustive()
    }
}
