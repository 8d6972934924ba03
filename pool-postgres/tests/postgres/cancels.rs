//! Statements that are given up: their errors, and cancels that arrive late, as they do through
//! Neon's proxy and on CockroachDB.

use std::time::Duration;

use pool_postgres::prelude::*;
use pool_postgres::{Config, ErrorKind, Limits, Pool};
use pool_testkit::{Flavor, Proxy, TestDb, eventually, on_postgres};

const PROCESS: &str = "SELECT pg_backend_pid()";
const BLOCKED: &str = "SELECT pg_advisory_xact_lock(1)";

async fn pool_of_one(url: &str) -> Pool {
    Pool::connect(Config::new(url).filters("").max_active(1)).await.unwrap()
}

async fn until_blocked(db: &TestDb) {
    let sql = "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND NOT granted
        AND database = (SELECT oid FROM pg_database WHERE datname = current_database())";
    eventually("a statement waits", || async { db.scalar(sql).await.unwrap() == "1" }).await;
}

async fn time_out(pool: &Pool) {
    let hasty = pool.with_limits(Limits::default().query_timeout(Duration::from_millis(300)));
    assert_eq!(hasty.execute(BLOCKED, &[]).await.unwrap_err().kind(), ErrorKind::QueryTimeout);
}

/// A statement ends by itself while its cancel is on the way, which arrives during the next borrow.
async fn race(db: &TestDb, proxy: &Proxy, url: &str) {
    let (pool, other) = (pool_of_one(url).await, pool_of_one(&db.url()).await);
    let mut blocker = other.get().await.unwrap();
    proxy.hold_cancels();

    let lock = blocker.transaction().await.unwrap();
    lock.execute(BLOCKED, &[]).await.unwrap();
    time_out(&pool).await;
    eventually("a cancel is held", || async { proxy.held_cancels() > 0 }).await;
    lock.commit().await.unwrap();

    let next = pool.get().await.unwrap();
    let lock = blocker.transaction().await.unwrap();
    lock.execute(BLOCKED, &[]).await.unwrap();
    let arrive = async {
        until_blocked(db).await;
        proxy.release_cancels().await;
        lock.commit().await.unwrap();
    };
    tokio::join!(next.execute(BLOCKED, &[]), arrive).0.unwrap();
}

async fn a_late_cancel_does_not_reach_the_next_borrower(flavor: Flavor) {
    let db = TestDb::new(flavor).await;
    let proxy = db.proxy();
    race(&db, &proxy, &format!("{}?sslmode=disable", db.url_via(&proxy))).await;
}

async fn a_cancel_that_is_always_a_little_late_costs_the_connection(flavor: Flavor) {
    let db = TestDb::new(flavor).await;
    let proxy = db.proxy();
    let pool = pool_of_one(&format!("{}?sslmode=disable", db.url_via(&proxy))).await;
    let before = pool.query_one_scalar::<i32, _>(PROCESS, &[]).await.unwrap();
    let other = pool_of_one(&db.url()).await;
    let mut blocker = other.get().await.unwrap();
    let lock = blocker.transaction().await.unwrap();
    lock.execute(BLOCKED, &[]).await.unwrap();
    proxy.hold_cancels();
    time_out(&pool).await;
    eventually("a cancel is held", || async { proxy.held_cancels() > 0 }).await;
    lock.commit().await.unwrap();
    let pass_on_late = async {
        // Until then the statement itself could be hit, which would spend the cancel.
        let waits = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()
            AND state = 'active' AND query LIKE '%advisory_xact%' AND pid <> pg_backend_pid()";
        eventually("the statement ends", || async { db.scalar(waits).await.unwrap() == "0" }).await;
        loop {
            eventually("a cancel is held", || async { proxy.held_cancels() > 0 }).await;
            tokio::time::sleep(Duration::from_millis(50)).await;
            proxy.release_cancels().await;
        }
    };
    tokio::select! {
        _ = pool.get() => {}
        () = pass_on_late => {}
    }
    assert_ne!(pool.query_one_scalar::<i32, _>(PROCESS, &[]).await.unwrap(), before);
}

on_postgres!(
    a_late_cancel_does_not_reach_the_next_borrower,
    a_cancel_that_is_always_a_little_late_costs_the_connection,
);

mod pgbouncer {
    use pool_testkit::PgBouncer;

    use super::*;

    async fn a_late_cancel_does_not_reach_the_next_client_of_the_backend(flavor: Flavor) {
        for mode in ["transaction", "session"] {
            let db = TestDb::new(flavor).await;
            let settings = format!("pool_mode = {mode}\ndefault_pool_size = 1");
            let bouncer = PgBouncer::with_settings(&db, &settings).await;
            let proxy = Proxy::start(bouncer.addr());
            let url =
                bouncer.plain_url().replace(&bouncer.addr().to_string(), &proxy.addr().to_string());
            race(&db, &proxy, &format!("{url}?sslmode=disable")).await;
        }
    }

    on_postgres!(a_late_cancel_does_not_reach_the_next_client_of_the_backend);
}
