//! The transaction and savepoint scopes behind each driver's `Transaction`.

use super::transaction_tracker::{AbortReason, already_in_transaction};
use super::{Call, Lease, recovery};
use crate::filter::StatementKind;
use crate::sql::quote_identifier;
use crate::{Limits, Result};

/// An open transaction or savepoint. If it is dropped, a background task rolls it back at once.
#[derive(Debug)]
pub struct Transaction<'a> {
    lease: &'a Lease,
    limits: Option<Limits>,
    /// The savepoint's quoted name. `None` for the transaction itself.
    savepoint: Option<String>,
    depth: u32,
    is_done: bool,
}

impl<'a> Transaction<'a> {
    /// Begins a transaction with the driver's `sql`. `limits` hold for the statements that begin
    /// and end it.
    ///
    /// # Errors
    /// [`Refused`](crate::ErrorKind::Refused) if one is open already, or the error of `sql`.
    pub async fn begin(lease: &'a Lease, sql: &str, limits: Option<Limits>) -> Result<Self> {
        if lease.in_transaction().await? {
            return Err(already_in_transaction());
        }
        // The scope exists before BEGIN is sent, so that dropping this future rolls back.
        let scope = Self { lease, limits, savepoint: None, depth: 0, is_done: false };
        scope.set_scoped(true);
        scope.run(sql).await?;
        Ok(scope)
    }

    /// The connection.
    pub fn lease(&self) -> &'a Lease {
        self.lease
    }

    /// Sets a savepoint called `name`, or one with a name of the pool's.
    ///
    /// # Errors
    /// If the transaction is aborted, or the statement fails.
    pub async fn savepoint(&mut self, name: Option<&str>) -> Result<Transaction<'_>> {
        let (depth, dialect) = (self.depth + 1, self.lease.connection.context.info.dialect);
        let name = name.map_or_else(
            || format!("pool_savepoint_{depth}"),
            |name| quote_identifier(name, dialect),
        );
        self.run(&format!("SAVEPOINT {name}")).await?;
        Ok(Transaction { savepoint: Some(name), depth, is_done: false, ..*self })
    }

    /// Commits, or releases the savepoint.
    ///
    /// # Errors
    /// [`TransactionAborted`](crate::ErrorKind::TransactionAborted) if an earlier statement has made
    /// that impossible, or the statement's own error. It is then rolled back.
    pub async fn commit(self) -> Result<()> {
        match (self.abort_reason().await?, &self.savepoint) {
            (Some(AbortReason::Committed), _) => {}
            (_, Some(name)) => self.run(&format!("RELEASE SAVEPOINT {name}")).await?,
            (_, None) => self.run("COMMIT").await?,
        }
        self.leave()
    }

    /// Rolls back.
    ///
    /// # Errors
    /// If one of the statements has committed or may have, or the connection is lost.
    pub async fn rollback(self) -> Result<()> {
        let connection = &self.lease.connection;
        recovery::hurry(connection, &mut connection.activity.lock());
        match (self.abort_reason().await?, &self.savepoint) {
            (Some(AbortReason::RolledBack), _) => {}
            (Some(reason @ AbortReason::Committed), _) => return Err(reason.error()),
            // This includes DDL that failed on MySQL, which commits before it runs DDL.
            (Some(reason), _) if reason.error().may_have_committed() => return Err(reason.error()),
            (_, None) => self.run("ROLLBACK").await?,
            // The server has rolled back everything. The outer scope will find that out for itself.
            (_, Some(_)) if !connection.session.state().in_transaction => {}
            (_, Some(name)) => {
                self.run(&format!("ROLLBACK TO SAVEPOINT {name}")).await?;
                self.run(&format!("RELEASE SAVEPOINT {name}")).await?;
            }
        }
        self.leave()
    }

    /// Why the transaction cannot go on, once any recovery is over.
    async fn abort_reason(&self) -> Result<Option<AbortReason>> {
        let connection = &self.lease.connection;
        connection.recovered().await?;
        Ok(connection.activity.lock().transaction.aborted.clone())
    }

    async fn run(&self, sql: &str) -> Result<()> {
        let call =
            Call { kind: StatementKind::Control, limits: self.limits.as_ref(), parameters: None };
        let mut run = self.lease.start(sql, call).await?;
        run.consult_catalog().await?;
        let sql = run.sql().clone();
        let result = run.wait(self.lease.connection.session.control(&sql)).await?;
        run.finish(result.map(|()| 0)).map(drop)
    }

    fn set_scoped(&self, is_scoped: bool) {
        let transaction = &mut self.lease.connection.activity.lock().transaction;
        (transaction.aborted, transaction.is_scoped) = (None, is_scoped);
    }

    fn leave(mut self) -> Result<()> {
        self.is_done = true;
        if self.savepoint.is_none() {
            self.set_scoped(false);
        }
        Ok(())
    }
}

impl Drop for Transaction<'_> {
    fn drop(&mut self) {
        if !self.is_done {
            let connection = &self.lease.connection;
            recovery::roll_back(connection, connection.activity.lock(), self.savepoint.take());
        }
    }
}
