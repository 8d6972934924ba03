//! The fake driver's query API. Of SQL it knows `BEGIN`, `COMMIT`, `ROLLBACK` and `SET`.

use pool_core::Result;
use pool_core::driver::{Call, Lease, Run, Transaction};
use pool_core::filter::StatementKind;

use super::driver::FakeDriver;
use super::session::FakeSession;

pool_core::driver_facade! {
    /// A pool of sessions on a fake [`Server`](super::Server).
    pub struct Pool(FakeDriver) -> Connection;
}

impl Pool {
    pool_core::one_call_methods! { Connection:
        fn execute(sql: &str) -> ();
    }
}

/// A borrowed session. It takes one request at a time.
#[derive(Debug)]
pub struct Connection {
    lease: Lease,
}

impl Connection {
    fn new(lease: Lease) -> Self {
        // One that was taken back before its waiter woke is being closed, and runs nothing more.
        if !lease.is_closed() {
            lease.session::<FakeSession>().note_borrow();
        }
        Self { lease }
    }

    /// The session's number on the server.
    pub fn session(&self) -> usize {
        self.lease.session::<FakeSession>().number
    }

    /// Runs a statement that gives no rows.
    pub async fn execute(&self, sql: &str) -> Result<()> {
        self.stream(sql, 0).await?.count().await.map(drop)
    }

    /// Runs a statement that gives `rows` rows. The stream keeps the session out of the pool.
    pub async fn stream(&self, sql: &str, rows: u64) -> Result<Rows> {
        let call = Call::new(StatementKind::Query, None, None);
        let mut run = self.lease.start(sql, call).await?;
        run.consult_catalog().await?;
        let (sql, session) = (run.sql().clone(), self.lease.session::<FakeSession>());
        match run.wait(session.run(sql.text(), rows)).await? {
            Ok(()) if rows == 0 => run.finish(Ok(0)).map(|_| Rows(None)),
            Ok(()) => Ok(Rows(Some((run, session.clone())))),
            Err(error) => Err(run.fail(error)),
        }
    }

    /// Begins a transaction, whose statements are run on this connection.
    pub async fn transaction(&self) -> Result<Transaction<'_>> {
        Transaction::begin(&self.lease, "BEGIN", None).await
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.lease.session::<FakeSession>().note_return();
    }
}

/// A result that is being read. Dropping a call midway drops the result.
pub struct Rows(Option<(Run, FakeSession)>);

impl Rows {
    /// Reads a row, or gives false at the end.
    pub async fn advance(&mut self) -> Result<bool> {
        let Some((mut run, session)) = self.0.take() else { return Ok(false) };
        if !session.has_rows() {
            return run.finish(Ok(0)).map(|_| false);
        }
        run.wait(session.read_row()).await?.map_err(|error| run.fail(error))?;
        run.row()?;
        self.0 = Some((run, session));
        Ok(true)
    }

    /// Reads the remaining rows, and tells their number.
    pub async fn count(mut self) -> Result<u64> {
        let mut count = 0;
        while self.advance().await? {
            count += 1;
        }
        Ok(count)
    }
}

impl std::fmt::Debug for Rows {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Rows").field(&self.0.as_ref().map(|(run, _)| run)).finish()
    }
}
