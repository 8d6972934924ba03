//! One caller, who makes transfers and drops some of them midway.

use std::cell::{Cell, RefCell};

use pool_core::Result;
use pool_either::Pool;
use tokio::time::{sleep, timeout};

use super::books::{ACCOUNTS, Books, Outcome};
use crate::expect::{ms, secs};

const RECORD: &str = "INSERT INTO transfers VALUES (?, ?, ?, ?)";
const ADD: &str = "UPDATE accounts SET balance = balance + ? WHERE id = ?";

pub(super) async fn work(
    pool: &Pool,
    books: &RefCell<Books>,
    is_over: &Cell<bool>,
    mut random: fastrand::Rng,
) {
    while !is_over.get() {
        let id = books.borrow_mut().begin();
        let patience = if random.u8(..5) == 0 { ms(random.u64(..10)) } else { secs(60) };
        let could_commit = Cell::new(false);
        let attempt = timeout(patience, transfer(pool, id as i64, &could_commit, &mut random));
        let outcome = match attempt.await {
            Ok(Ok(())) => Outcome::Acknowledged,
            Ok(Err(error)) if error.may_have_committed() => Outcome::Unknown,
            Err(_dropped) if could_commit.get() => Outcome::Unknown,
            Ok(Err(_)) | Err(_) => Outcome::Failed,
        };
        books.borrow_mut().record(id, outcome);
        if outcome != Outcome::Acknowledged {
            sleep(ms(5)).await;
        }
    }
}

async fn transfer(
    pool: &Pool,
    id: i64,
    could_commit: &Cell<bool>,
    random: &mut fastrand::Rng,
) -> Result<()> {
    // The lower account is locked first, so that no two transfers deadlock.
    let payer = random.i64(0..ACCOUNTS - 1);
    let (payee, amount) = (random.i64(payer + 1..ACCOUNTS), random.i64(-50..50));
    let steps: [(_, &[i64]); 3] =
        [(ADD, &[-amount, payer]), (ADD, &[amount, payee]), (RECORD, &[id, payer, payee, amount])];
    match random.u8(..4) {
        // A write outside any transaction, which moves no money.
        0 => {
            could_commit.set(true);
            pool.execute(RECORD, &[id, payer, payee, 0]).await.map(drop)
        }
        1 => {
            let mut connection = pool.get().await?;
            connection.run("BEGIN").await?;
            for (sql, params) in steps {
                connection.execute(sql, params).await?;
            }
            could_commit.set(true);
            connection.run("COMMIT").await
        }
        // A careless caller, who looks only at the commit's result.
        _ => {
            let mut connection = pool.get().await?;
            let mut transaction = connection.transaction().await?;
            for (sql, params) in steps {
                transaction.execute(sql, params).await.ok();
            }
            could_commit.set(true);
            transaction.commit().await
        }
    }
}
