//! A borrowed connection.

use std::fmt;
use std::ops::{Deref, DerefMut};

use pool_core::Result;
use pool_core::driver::{Lease, RawUse};
use tokio::sync::RwLockMappedWriteGuard;
use tokio_postgres::Client;

use crate::client::sealed::Sealed;
use crate::exchange::Scope;
use crate::session::PgSession;
use crate::{GenericClient, Transaction, TransactionBuilder};

/// A connection on loan from a [`Pool`](crate::Pool), with the methods of [`GenericClient`].
///
/// It goes back when it is dropped, in whatever state: the pool stops what still runs, rolls back
/// and resets before anyone else gets it.
#[derive(Debug)]
pub struct Connection {
    pub(crate) lease: Lease,
}

impl Connection {
    #[inline]
    pub(crate) fn new(lease: Lease) -> Self {
        Self { lease }
    }

    /// Begins a transaction, which is rolled back unless it is committed.
    ///
    /// # Errors
    /// If a transaction is open already, or `BEGIN` fails as any statement can.
    pub async fn transaction(&mut self) -> Result<Transaction<'_>> {
        self.build_transaction().start().await
    }

    /// Begins a transaction with an isolation level or other options.
    pub fn build_transaction(&mut self) -> TransactionBuilder<'_> {
        TransactionBuilder::new(&self.lease)
    }

    /// tokio-postgres's own client, for libraries that need it. What runs on it bypasses the
    /// filters, sorters and limits, and the session is reset after this borrow.
    ///
    /// # Errors
    /// If the connection has been lost or taken back, or a proxy shares its session with others.
    pub async fn raw(&mut self) -> Result<RawClient<'_>> {
        let raw_use = self.lease.raw().await?;
        let session = raw_use.session::<PgSession>();
        session.before_raw_use(raw_use.borrow_number());
        Ok(RawClient { client: session.wire.client_mut()?, _use: raw_use })
    }
}

impl Sealed for Connection {
    #[inline]
    fn scope(&self) -> Scope<'_> {
        Scope { lease: &self.lease, limits: None }
    }
}

impl GenericClient for Connection {}

/// Derefs to tokio-postgres's [`Client`]. See [`Connection::raw`].
pub struct RawClient<'a> {
    /// Declared first, so that the client is unlocked before dropping the next field starts recovery.
    client: RwLockMappedWriteGuard<'a, Client>,
    _use: RawUse<'a>,
}

impl Deref for RawClient<'_> {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

impl DerefMut for RawClient<'_> {
    fn deref_mut(&mut self) -> &mut Client {
        &mut self.client
    }
}

impl fmt::Debug for RawClient<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RawClient").finish_non_exhaustive()
    }
}
