//! The transaction and savepoint scopes behind each driver's `Transaction`.

use super::transaction_tracker::{Doom, End, already_in_transaction};
use super::{Call, Lease};
use crate::filter::StatementKind;
use crate::sql::quote_identifier;
use crate::{Limits, Result};

/// An open transaction or savepoint. If it is dropped, a pool task rolls it back at once.
#[derive(Debug)]
pub struct Transaction<'a> {
    lease: &'a Lease,
    limits: Option<Limits>,
    /// Quoted. `None` for the transaction itself.
    savepoint: Option<String>,
    depth: u32,
    done: bool,
}

impl<'a> Transaction<'a> {
    /// Begins a transaction with the driver's `sql`. `limits` hold for the statements that begin
    /// and end it.
    pub async fn begin(lease: &'a Lease, sql: &str, limits: Option<Limits>) -> Result<Self> {
        if lease.in_transaction().await? {
            return Err(already_in_transaction());
        }
        {
            let transaction = &mut lease.connection.activity.lock().transaction;
            transaction.doom = None;
            transaction.scoped = true;
        }
        // Made before BEGIN is sent, so that dropping this future rolls back.
        let scope = Self { lease, limits, savepoint: None, depth: 0, done: false };
        scope.run(sql).await?;
        Ok(scope)
    }

    /// The connection.
    pub fn lease(&self) -> &'a Lease {
        self.lease
    }

    /// Sets a savepoint called `name`, or one with a name of ours.
    pub async fn savepoint(&mut self, name: Option<&str>) -> Result<Transaction<'_>> {
        let depth = self.depth + 1;
        let name = name.map_or_else(
            || format!("pool_savepoint_{depth}"),
            |name| quote_identifier(name, self.lease.dialect()),
        );
        self.run(&format!("SAVEPOINT {name}")).await?;
        Ok(Transaction {
            lease: self.lease,
            limits: self.limits,
            savepoint: Some(name),
            depth,
            done: false,
        })
    }

    /// Commits, or releases the savepoint. If that fails, it is rolled back.
    pub async fn commit(mut self) -> Result<()> {
        if !matches!(self.doom().await?, Some(Doom::Ended(End::Committed))) {
            match &self.savepoint {
                Some(name) => self.run(&format!("RELEASE SAVEPOINT {name}")).await?,
                None => self.run("COMMIT").await?,
            }
        }
        self.leave();
        Ok(())
    }

    /// Rolls back. It is an error if one of the statements has committed, or may have.
    pub async fn rollback(mut self) -> Result<()> {
        let connection = &self.lease.connection;
        connection.hurry_recovery(&mut connection.activity.lock());
        match (self.doom().await?, &self.savepoint) {
            (Some(Doom::Ended(End::RolledBack)), _) => {}
            (Some(doom @ Doom::Ended(_)), _) => return Err(doom.error()),
            // MySQL commits before it runs DDL, even DDL that then fails.
            (Some(Doom::Failed(cause)), _) if cause.may_have_committed() => {
                return Err(Doom::Failed(cause).error());
            }
            (_, None) => self.run("ROLLBACK").await?,
            // The server has rolled back everything; the outer scope finds that out for itself.
            (_, Some(_)) if !self.lease.connection.session.state().in_transaction => {}
            (_, Some(name)) => {
                self.run(&format!("ROLLBACK TO SAVEPOINT {name}")).await?;
                self.run(&format!("RELEASE SAVEPOINT {name}")).await?;
            }
        }
        self.leave();
        Ok(())
    }

    /// Why the transaction cannot go on, once any recovery is over.
    async fn doom(&self) -> Result<Option<Doom>> {
        let connection = &self.lease.connection;
        connection.recovered().await?;
        Ok(connection.activity.lock().transaction.doom.clone())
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

    fn leave(&mut self) {
        self.done = true;
        if self.savepoint.is_none() {
            let transaction = &mut self.lease.connection.activity.lock().transaction;
            transaction.doom = None;
            transaction.scoped = false;
        }
    }
}

impl Drop for Transaction<'_> {
    fn drop(&mut self) {
        if !self.done {
            let connection = &self.lease.connection;
            connection.touched.store(true, std::sync::atomic::Ordering::Relaxed);
            let mut activity = connection.activity.lock();
            activity.recovery.roll_back(self.savepoint.take());
            connection.hurry_recovery(&mut activity);
            connection.start_recovery(activity);
        }
    }
}
