//! Transactions and savepoints.

use std::borrow::Cow;

use mysql_async::TxOpts;
use pool_core::Result;
use pool_core::driver::{self, Lease};

use crate::queryable::sealed::Sealed;
use crate::scope::Scope;
use crate::session::MySession;
use crate::{Queryable, Summary};

/// A transaction or a savepoint, with the methods of [`Queryable`]. If it is dropped, it is rolled
/// back at once.
///
/// After a deadlock, or a statement that commits by itself as DDL does, further statements are
/// refused: they would run outside any transaction.
#[derive(Debug)]
#[must_use = "a transaction is rolled back unless it is committed"]
pub struct Transaction<'a> {
    inner: driver::Transaction<'a>,
    last: &'a mut Summary,
}

impl<'a> Transaction<'a> {
    pub(crate) async fn begin(
        lease: &'a Lease,
        last: &'a mut Summary,
        options: &TxOpts,
    ) -> Result<Self> {
        let level = options.isolation_level();
        let set_level = level.map(|level| format!("SET TRANSACTION ISOLATION LEVEL {level}; "));
        let start = match (options.readonly(), options.consistent_snapshot()) {
            (None, false) => "START TRANSACTION",
            (None, true) => "START TRANSACTION WITH CONSISTENT SNAPSHOT",
            (Some(true), false) => "START TRANSACTION READ ONLY",
            (Some(true), true) => "START TRANSACTION READ ONLY, WITH CONSISTENT SNAPSHOT",
            (Some(false), false) => "START TRANSACTION READ WRITE",
            (Some(false), true) => "START TRANSACTION READ WRITE, WITH CONSISTENT SNAPSHOT",
        };
        let sql = set_level.map_or(Cow::Borrowed(start), |set_level| (set_level + start).into());
        // The pool's core sends the statement, and does not say whose it is.
        MySession::of(lease);
        Ok(Self { inner: driver::Transaction::begin(lease, &sql, None).await?, last })
    }

    /// Commits.
    ///
    /// # Errors
    /// `TransactionAborted` if the server has rolled back, as after a deadlock, or if one of the
    /// statements timed out or was dropped midway. Otherwise the error of the `COMMIT`. If
    /// [`may_have_committed`](pool_core::Error::may_have_committed) is true, its outcome is
    /// unknown.
    pub async fn commit(self) -> Result<()> {
        self.inner.commit().await
    }

    /// Rolls back, and waits for that.
    ///
    /// # Errors
    /// If the connection is lost, or one of the statements has committed or may have: DDL commits
    /// even when it fails.
    pub async fn rollback(self) -> Result<()> {
        self.inner.rollback().await
    }

    /// Begins a nested transaction, as a savepoint.
    ///
    /// # Errors
    /// If the transaction has ended or been aborted, or `SAVEPOINT` fails as any statement can.
    pub async fn transaction(&mut self) -> Result<Transaction<'_>> {
        Ok(Transaction { inner: self.inner.savepoint(None).await?, last: self.last })
    }

    /// Begins a nested transaction, as a savepoint of this name.
    ///
    /// # Errors
    /// If the transaction has ended or been aborted, or `SAVEPOINT` fails as any statement can.
    pub async fn savepoint(&mut self, name: impl Into<String>) -> Result<Transaction<'_>> {
        let name = name.into();
        Ok(Transaction { inner: self.inner.savepoint(Some(&name)).await?, last: self.last })
    }
}

impl Sealed for Transaction<'_> {
    #[inline]
    fn scope(&mut self) -> Scope<'_> {
        Scope { lease: self.inner.lease(), limits: None, last: self.last }
    }

    fn last(&self) -> &Summary {
        self.last
    }
}

impl Queryable for Transaction<'_> {}
