//! What the model's borrowers and operator do.

use std::collections::BTreeSet;
use std::pin::pin;

use futures_util::FutureExt;
use parking_lot::Mutex;
use pool_core::{Limits, Result};

use super::chance::Chance;
use crate::support::*;

/// The borrows under way, to check the pool's order and deadlines by. Only under paused time.
#[derive(Default)]
pub(crate) struct Queue(Mutex<Turns>);

#[derive(Default)]
struct Turns {
    last: u64,
    waiting: BTreeSet<u64>,
    /// The last turn that began before the pool had started. Up to it there is no order.
    unordered: u64,
}

struct Turn<'a>(&'a Queue, u64);

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.0.0.lock().waiting.remove(&self.1);
    }
}

impl Queue {
    fn take_turn(&self, pool: &Pool) -> Turn<'_> {
        let turns = &mut *self.0.lock();
        turns.last += 1;
        turns.waiting.insert(turns.last);
        if pool.status().total == 0 && pool.report().db_type.is_none() {
            turns.unordered = turns.last;
        }
        Turn(self, turns.last)
    }

    async fn borrow(&self, pool: &Pool, chance: &mut Chance) -> Result<Connection> {
        let (limit, turn) = (chance.limit(), self.take_turn(pool));
        let (result, took) = timed(pool.get_timeout(limit)).await;
        assert!(took <= limit + ms(1), "a borrow within {limit:?} took {took:?}");
        let turns = self.0.lock();
        if result.is_ok() && turns.waiting.first().is_some_and(|&first| first > turns.unordered) {
            // Those ahead may not have woken yet, but the pool must have answered them. The one
            // more is a health check.
            let behind = turns.waiting.range(turn.1 + 1..).count() + 1;
            assert!(pool.status().waiting <= behind, "a borrower has overtaken a waiter");
        }
        drop(turns);
        result
    }
}

/// One borrow, which may be dropped at any point.
pub(crate) async fn borrow_and_work(pool: &Pool, queue: Option<&Queue>, chance: &mut Chance) {
    if chance.one_in(8) {
        return ask_and_look_away(pool, queue, chance).await;
    }
    let patience = if chance.one_in(3) { chance.time() } else { secs(7200) };
    let borrow = async {
        let connection = match queue {
            Some(queue) => queue.borrow(pool, chance).await?,
            None => pool.get_timeout(chance.limit()).await?,
        };
        for _ in 0..chance.rng.usize(..4) {
            let patience = if chance.one_in(4) { chance.time() } else { secs(7200) };
            let _it_goes_on_regardless = timeout(patience, work(&connection, chance)).await;
        }
        if chance.one_in(6) {
            let rows = connection.stream("SELECT a FROM t", 2).await?;
            drop(connection);
            pause(chance).await;
            rows.count().await?;
        }
        Result::<()>::Ok(())
    };
    let _any_outcome = timeout(patience, borrow).await;
    pause(chance).await;
}

/// Joins the queue and polls no more for a while, so that its answer may come and be dropped unseen.
async fn ask_and_look_away(pool: &Pool, queue: Option<&Queue>, chance: &mut Chance) {
    let _turn = queue.map(|queue| queue.take_turn(pool));
    let mut borrow = pin!(pool.get_timeout(chance.limit()));
    if (&mut borrow).now_or_never().is_none() {
        sleep(chance.time()).await;
        if chance.rng.bool() {
            let _any_outcome = borrow.await;
        }
    }
}

async fn pause(chance: &mut Chance) {
    match chance.rng.bool() {
        true => sleep(chance.time()).await,
        false => tokio::task::yield_now().await,
    }
}

async fn work(connection: &Connection, chance: &mut Chance) -> Result<()> {
    match chance.rng.u8(..10) {
        0 => pause(chance).await,
        1 if chance.one_in(4) => connection.retire(),
        2 | 3 => {
            let mut rows = connection.stream("SELECT a FROM t", 3).await?;
            while rows.advance().await? && !chance.one_in(5) {
                pause(chance).await;
            }
        }
        4 | 5 => {
            let mut transaction = connection.transaction().await?;
            if chance.one_in(3) {
                let savepoint = transaction.savepoint(None).await?;
                connection.execute("DELETE FROM t").await?;
                if chance.rng.bool() {
                    savepoint.commit().await?;
                }
            }
            connection.execute("UPDATE t SET a = 1").await?;
            match chance.rng.u8(..3) {
                0 => transaction.commit().await?,
                1 => transaction.rollback().await?,
                _ => {}
            }
        }
        _ => {
            let sql = ["SELECT 1", "DELETE FROM t", "SET a = 1", "BEGIN", "COMMIT", "ROLLBACK"];
            connection.execute(chance.pick(sql)).await?;
        }
    }
    Ok(())
}

/// One act of live control, or one mishap on the server.
pub(crate) async fn operate(server: &Server, pool: &Pool, chance: &mut Chance) {
    let chosen = chance.rng.choice(pool.connections());
    match chance.rng.u8(..8) {
        0 => pool.retire_all(),
        1 => {
            chosen.map(|connection| pool.retire(connection.id));
        }
        2 => {
            let statement = chosen.and_then(|connection| connection.holder?.statement);
            statement.map(|statement| pool.cancel(statement, "by chance"));
        }
        3 if pool.suspend().is_ok() => {
            sleep(chance.time()).await;
            pool.resume();
        }
        4 => {
            let _not_started = pool.set_limits(Limits::new().query_timeout(chance.limit()));
        }
        5 => server.kill_sessions(chance.rng.bool()),
        6 => server.set_read_only(chance.rng.bool()),
        _ => {
            let _any_outcome = timeout(chance.time(), pool.health_check(chance.limit())).await;
        }
    }
}
