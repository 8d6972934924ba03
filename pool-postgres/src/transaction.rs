//! Transactions and savepoints.

use pool_core::driver::{self, Lease};
use pool_core::{Error, Result};
use tokio_postgres::IsolationLevel;

use crate::GenericClient;
use crate::client::sealed::Sealed;
use crate::exchange::Scope;

/// A transaction or a savepoint, with the methods of [`GenericClient`]. If it is dropped, it is
/// rolled back at once.
#[derive(Debug)]
#[must_use = "a transaction is rolled back unless it is committed"]
pub struct Transaction<'a>(driver::Transaction<'a>);

impl Transaction<'_> {
    /// Commits.
    ///
    /// # Errors
    /// `TransactionAborted` if the server has rolled back, or if one of the statements timed out or
    /// was dropped midway. Otherwise the error of the `COMMIT`. If
    /// [`may_have_committed`](pool_core::Error::may_have_committed) is true, its outcome is
    /// unknown.
    pub async fn commit(self) -> Result<()> {
        self.0.commit().await
    }

    /// Rolls back, and waits for that.
    ///
    /// # Errors
    /// If the connection is lost, or one of the statements has committed.
    pub async fn rollback(self) -> Result<()> {
        self.0.rollback().await
    }

    /// Begins a nested transaction, as a savepoint.
    ///
    /// # Errors
    /// If the transaction has ended or been aborted, or `SAVEPOINT` fails as any statement can.
    pub async fn transaction(&mut self) -> Result<Transaction<'_>> {
        self.0.savepoint(None).await.map(Transaction)
    }

    /// Begins a nested transaction, as a savepoint of this name.
    ///
    /// # Errors
    /// If the transaction has ended or been aborted, or `SAVEPOINT` fails as any statement can.
    pub async fn savepoint(&mut self, name: impl Into<String>) -> Result<Transaction<'_>> {
        let name = name.into();
        self.0.savepoint(Some(&name)).await.map(Transaction)
    }
}

impl Sealed for Transaction<'_> {
    #[inline]
    fn scope(&self) -> Scope<'_> {
        Scope { lease: self.0.lease(), limits: None }
    }
}

impl GenericClient for Transaction<'_> {}

/// The options of a transaction. What is not set is the session's default.
#[derive(Debug)]
#[must_use = "nothing begins until `start` is awaited"]
pub struct TransactionBuilder<'a> {
    lease: &'a Lease,
    isolation_level: Option<IsolationLevel>,
    read_only: Option<bool>,
    deferrable: Option<bool>,
}

impl<'a> TransactionBuilder<'a> {
    pub(crate) fn new(lease: &'a Lease) -> Self {
        Self { lease, isolation_level: None, read_only: None, deferrable: None }
    }

    /// Sets the isolation level.
    pub fn isolation_level(self, level: IsolationLevel) -> Self {
        Self { isolation_level: Some(level), ..self }
    }

    /// Sets whether the server refuses writes.
    pub fn read_only(self, read_only: bool) -> Self {
        Self { read_only: Some(read_only), ..self }
    }

    /// Sets whether a serializable read-only transaction waits for a snapshot that cannot conflict.
    pub fn deferrable(self, deferrable: bool) -> Self {
        Self { deferrable: Some(deferrable), ..self }
    }

    /// Begins the transaction.
    ///
    /// # Errors
    /// If a transaction is open already, or `BEGIN` fails as any statement can.
    pub async fn start(self) -> Result<Transaction<'a>> {
        let isolation = match self.isolation_level {
            None => "",
            Some(IsolationLevel::ReadUncommitted) => " ISOLATION LEVEL READ UNCOMMITTED",
            Some(IsolationLevel::ReadCommitted) => " ISOLATION LEVEL READ COMMITTED",
            Some(IsolationLevel::RepeatableRead) => " ISOLATION LEVEL REPEATABLE READ",
            Some(IsolationLevel::Serializable) => " ISOLATION LEVEL SERIALIZABLE",
            Some(other) => {
                return Err(Error::refused(format!(
                    "the isolation level {other:?} is not supported"
                )));
            }
        };
        let access = self
            .read_only
            .map_or("", |read_only| if read_only { " READ ONLY" } else { " READ WRITE" });
        let deferrable = self
            .deferrable
            .map_or("", |deferrable| if deferrable { " DEFERRABLE" } else { " NOT DEFERRABLE" });
        let sql = ["BEGIN", isolation, access, deferrable].concat();
        driver::Transaction::begin(self.lease, &sql, None).await.map(Transaction)
    }
}
