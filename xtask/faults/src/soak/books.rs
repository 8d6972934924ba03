//! What the tellers were told, and the audit that holds the database to it.

use anyhow::{Context, Result, ensure};
use pool_testkit::TestDb;

use crate::expect::same;

pub(super) const ACCOUNTS: i64 = 100;
const OPENING_BALANCE: i64 = 1000;
pub(super) const TOTAL: i64 = ACCOUNTS * OPENING_BALANCE;

/// What a teller knows of a transfer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Outcome {
    Acknowledged,
    Failed,
    /// The error said `may_have_committed`, or the future was dropped while it could commit.
    Unknown,
}

/// Each transfer's outcome, by its id.
pub(super) struct Books(Vec<Outcome>);

impl Books {
    pub(super) async fn open(db: &TestDb) -> Self {
        let accounts: Vec<_> =
            (0..ACCOUNTS).map(|id| format!("({id}, {OPENING_BALANCE})")).collect();
        db.execute(&format!(
            "CREATE TABLE accounts (id BIGINT PRIMARY KEY, balance BIGINT);
             CREATE TABLE transfers (id BIGINT, payer BIGINT, payee BIGINT, amount BIGINT);
             INSERT INTO accounts VALUES {}",
            accounts.join(", ")
        ))
        .await;
        Self(Vec::new())
    }

    /// Gives a new transfer its id. It counts as failed until the teller says otherwise.
    pub(super) fn begin(&mut self) -> usize {
        self.0.push(Outcome::Failed);
        self.0.len() - 1
    }

    pub(super) fn record(&mut self, id: usize, outcome: Outcome) {
        self.0[id] = outcome;
    }

    pub(super) fn count(&self, outcome: Outcome) -> usize {
        self.0.iter().filter(|&&own| own == outcome).count()
    }

    /// The heap that these books take, which is not the pool's.
    pub(super) fn size(&self) -> usize {
        self.0.capacity() * size_of::<Outcome>()
    }

    pub(super) async fn audit(&self, db: &TestDb) -> Result<()> {
        let mut times_stored = vec![0; self.0.len()];
        let mut balances = vec![OPENING_BALANCE; ACCOUNTS as usize];
        for [id, payer, payee, amount] in numbers(db, "SELECT * FROM transfers").await? {
            times_stored[id as usize] += 1;
            balances[payer as usize] -= amount;
            balances[payee as usize] += amount;
        }
        for (id, (outcome, times)) in self.0.iter().zip(times_stored).enumerate() {
            let is_right = match outcome {
                Outcome::Acknowledged => times == 1,
                Outcome::Failed => times == 0,
                Outcome::Unknown => times <= 1,
            };
            ensure!(is_right, "transfer {id} is {outcome:?}, and was stored {times} times");
        }
        let stored = numbers::<1>(db, "SELECT balance FROM accounts ORDER BY id").await?.concat();
        same("the total", stored.iter().sum(), TOTAL)?;
        same("the balances", stored, balances)
    }
}

async fn numbers<const N: usize>(db: &TestDb, sql: &str) -> Result<Vec<[i64; N]>> {
    let parse = |row: Vec<Option<String>>| {
        let row: Option<Vec<i64>> = row.into_iter().map(|value| value?.parse().ok()).collect();
        row?.try_into().ok()
    };
    db.rows(sql).await.into_iter().map(parse).collect::<Option<_>>().context("a malformed row")
}
