use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use futures_util::future::join_all;
use pool_core::{Config, ErrorKind, Result};
use pool_either::{Client, Pool};
use pool_filters::bulkhead::BulkheadReport;
use pool_mysql::{IsolationLevel, Queryable, TxOpts};
use pool_testkit::{Flavor, TestDb, eventually, on_each_server, on_postgres};
use tokio::task::JoinHandle;

use crate::{config, connect, database, running, sleep, statement};

const POINT_SELECT: &str = "SELECT name FROM items WHERE id = 1";
/// Long enough for several ticks to see what a test has set up.
const SOME_TICKS: Duration = Duration::from_millis(600);

/// No statement times out, so only the bulkhead can free a connection.
fn guarded(db: &TestDb, max_active: usize) -> Config {
    config(db, "stat,bulkhead")
        .max_active(max_active)
        .initial_size(max_active)
        .query_timeout(None)
        .filter_setting("bulkhead", "slow_threshold", "500ms")
}

fn report(pool: &Pool) -> BulkheadReport {
    BulkheadReport::of(&pool.report()).unwrap()
}

fn spawn(pool: &Pool, sql: &str) -> JoinHandle<Result<()>> {
    let (pool, sql) = (pool.clone(), sql.to_owned());
    tokio::spawn(async move { pool.run(&sql).await })
}

/// Starts the statements one after another, so that the last is the newest.
async fn occupy(pool: &Pool, statements: &[&str]) -> Vec<JoinHandle<Result<()>>> {
    let mut tasks = Vec::new();
    for sql in statements {
        let before = running(pool);
        tasks.push(spawn(pool, sql));
        eventually("it runs", || async { running(pool) > before }).await;
    }
    tasks
}

async fn point_selects_succeed_while_fifty_callers_repeat_a_slow_statement(flavor: Flavor) {
    let db = database(flavor).await;
    let pool = connect(guarded(&db, 8)).await;
    let named = Arc::new(AtomicBool::new(false));
    let hammer = |_| {
        let (pool, named) = (pool.clone(), named.clone());
        tokio::spawn(async move {
            loop {
                let error = pool.run(&sleep(flavor, 170.0)).await.unwrap_err();
                assert!(
                    matches!(error.kind(), ErrorKind::Refused | ErrorKind::Cancelled),
                    "{error}"
                );
                assert!(error.to_string().contains("AS nap`"), "{error}");
                named.fetch_or(error.to_string().contains("filter.bulkhead.share = 0.5"), Relaxed);
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        })
    };
    let hammers: Vec<_> = (0..50).map(hammer).collect();
    eventually("it has the pool", || async { running(&pool) == 8 && pool.status().waiting == 42 })
        .await;

    for _ in 0..100 {
        assert_eq!(pool.value(POINT_SELECT, &[]).await.unwrap().as_deref(), Some("a"));
    }
    eventually("the server runs only its share", || async {
        db.sessions().await.iter().filter(|session| session.running).count() == 4
    })
    .await;
    let report = report(&pool);
    let nap = report.slow.iter().find(|shape| shape.id == statement(&pool, "nap").id).unwrap();
    assert_eq!((report.share, report.cancelled, nap.connections, nap.limited), (4, 4, 4, true));
    assert!(report.refused > 0 && named.load(Relaxed));
    for hammer in hammers {
        hammer.abort();
        assert!(hammer.await.unwrap_err().is_cancelled());
    }
}

async fn the_newest_runs_are_cancelled_for_a_waiter_from_a_shared_helper(flavor: Flavor) {
    let db = database(flavor).await;
    let pool = connect(guarded(&db, 4)).await;
    spawn(&pool, POINT_SELECT).await.unwrap().unwrap();
    let mut oldest = occupy(&pool, &[&*sleep(flavor, 170.0); 4]).await;
    spawn(&pool, POINT_SELECT).await.unwrap().unwrap();
    for newest in oldest.split_off(2) {
        assert_eq!(newest.await.unwrap().unwrap_err().kind(), ErrorKind::Cancelled);
    }
    assert!(oldest.iter().all(|task| !task.is_finished()));
}

async fn runs_are_cancelled_for_a_caller_that_may_not_queue(flavor: Flavor) {
    let db = database(flavor).await;
    let pool = connect(guarded(&db, 2).max_waiters(0)).await;
    let _runaways = occupy(&pool, &[&*sleep(flavor, 170.0); 2]).await;
    eventually("it succeeds", || async { pool.run(POINT_SELECT).await.is_ok() }).await;
    assert_eq!(report(&pool).cancelled, 1);
}

async fn a_batch_job_alone_is_left_alone_even_with_workers_queueing(flavor: Flavor) {
    let db = database(flavor).await;
    let pool = connect(guarded(&db, 4)).await;
    pool.run(POINT_SELECT).await.unwrap();
    let worker = |_| async {
        let mut connection = pool.get().await?;
        if let Client::MySql(connection) = &mut connection {
            let mut options = TxOpts::new();
            options.with_isolation_level(IsolationLevel::ReadCommitted);
            let mut transaction = connection.start_transaction(options).await?;
            transaction.query_drop(sleep(flavor, 1.0)).await?;
            return transaction.commit().await;
        }
        let mut transaction = connection.transaction().await?;
        transaction.run(&sleep(flavor, 1.0)).await?;
        transaction.commit().await
    };
    join_all((0..12).map(worker)).await.into_iter().for_each(Result::unwrap);
    let report = report(&pool);
    assert!(report.slow.iter().any(|shape| shape.sql.contains("nap") && !shape.limited));
    assert_eq!((report.refused, report.cancelled), (0, 0));
}

async fn writes_and_reads_after_a_write_are_never_cancelled(flavor: Flavor) {
    let db = database(flavor).await;
    let pool = connect(guarded(&db, 2)).await;
    let nap = sleep(flavor, 170.0);
    let write = format!("INSERT INTO items SELECT 9, 'z' FROM ({nap}) AS s");
    let writes = occupy(&pool, &[&*write; 2]).await;

    let other = connect(guarded(&db, 2)).await;
    let read_after_write = |id: i64| {
        let (pool, nap) = (other.clone(), nap.clone());
        tokio::spawn(async move {
            let mut connection = pool.get().await?;
            let mut transaction = connection.transaction().await?;
            transaction.execute("INSERT INTO items (id) VALUES (?)", &[id]).await?;
            transaction.run(&nap).await
        })
    };
    let reads = vec![read_after_write(21), read_after_write(22)];

    for (pool, tasks) in [(&pool, writes), (&other, reads)] {
        eventually("it is full", || async { pool.status().active == 2 }).await;
        let is_limited = || async {
            report(pool).slow.iter().any(|shape| shape.limited && shape.connections == 2)
        };
        let watch = async {
            eventually("the waiter is seen", is_limited).await;
            tokio::time::sleep(SOME_TICKS * 2).await;
        };
        tokio::select! {
            _ = pool.get() => panic!("a connection came free"),
            () = watch => assert!(tasks.iter().all(|task| !task.is_finished())),
        }
        assert_eq!(report(pool).cancelled, 0);
    }
}

async fn the_limit_lifts_when_the_shape_is_fast_again(flavor: Flavor) {
    let db = database(flavor).await;
    let pool = connect(guarded(&db, 4)).await;
    let (long, quick) = (sleep(flavor, 170.0), sleep(flavor, 0.0));
    pool.run(&sleep(flavor, 0.6)).await.unwrap();
    pool.run(POINT_SELECT).await.unwrap();
    let is_limited = || report(&pool).slow.iter().any(|it| it.sql.contains("nap") && it.limited);
    eventually("it is limited", || async { is_limited() }).await;
    let share = occupy(&pool, &[&*long; 2]).await;
    assert_eq!(pool.run(&quick).await.unwrap_err().kind(), ErrorKind::Refused);

    share.iter().for_each(JoinHandle::abort);
    eventually("a quick run lifts it", || async {
        pool.run(&quick).await.is_ok() && !is_limited()
    })
    .await;
    let _all = occupy(&pool, &[&*long; 4]).await;
}

async fn one_outlier_does_not_make_a_busy_shape_slow(flavor: Flavor) {
    let db = database(flavor).await;
    let pool = connect(guarded(&db, 4)).await;
    let _outlier = occupy(&pool, &[&sleep(flavor, 170.0)]).await;
    tokio::time::sleep(SOME_TICKS * 2).await;
    assert_eq!(report(&pool).slow, []);
}

async fn a_share_given_in_percent_fails_the_start(flavor: Flavor) {
    let db = database(flavor).await;
    let start = Pool::connect(guarded(&db, 1).filter_setting("bulkhead", "share", "50"));
    let error = start.await.unwrap_err().to_string();
    assert!(error.contains("filter.bulkhead.share: expected more than 0 and at most 1"), "{error}");
}

on_each_server!(
    point_selects_succeed_while_fifty_callers_repeat_a_slow_statement,
    a_batch_job_alone_is_left_alone_even_with_workers_queueing,
    writes_and_reads_after_a_write_are_never_cancelled,
);
on_postgres!(
    the_newest_runs_are_cancelled_for_a_waiter_from_a_shared_helper,
    runs_are_cancelled_for_a_caller_that_may_not_queue,
    the_limit_lifts_when_the_shape_is_fast_again,
    one_outlier_does_not_make_a_busy_shape_slow,
    a_share_given_in_percent_fails_the_start,
);
