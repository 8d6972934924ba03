use std::time::Duration;

use pool_core::{ErrorKind, Limits};
use pool_either::Pool;
use pool_testkit::{Flavor, TestDb, eventually, on_each_server};

use crate::{config, fill, millis, sleep_sql};

async fn has_sessions(db: &TestDb, count: usize) {
    let what = format!("the server has {count} sessions");
    eventually(&what, || async { db.sessions().await.len() == count }).await;
}

async fn growing_serves_a_waiter_and_shrinking_disturbs_no_borrower(flavor: Flavor) {
    let db = TestDb::new(flavor).await;
    let pool = Pool::connect(config(db.url()).max_active(1)).await.unwrap();
    let mut first = pool.get().await.unwrap();
    let (second, ()) = tokio::join!(pool.get(), async {
        eventually("a borrower waits", || async { pool.status().waiting == 1 }).await;
        pool.resize(2).unwrap();
    });
    let mut second = second.unwrap();

    pool.resize(1).unwrap();
    first.run("SELECT 1").await.unwrap();
    second.run("SELECT 1").await.unwrap();
    drop((first, second));
    has_sessions(&db, 1).await;
    assert_eq!(pool.resize(0).unwrap_err().kind(), ErrorKind::Config);
    assert_eq!(pool.config().max_active, 1);
}

async fn changed_timeouts_hold_from_the_next_call(flavor: Flavor) {
    let db = TestDb::new(flavor).await;
    let pool = Pool::connect(config(db.url()).max_active(1).query_timeout(None)).await.unwrap();
    let mut held = pool.get().await.unwrap();
    pool.set_max_wait(millis(50)).unwrap();
    let error = pool.get().await.unwrap_err();
    assert!(error.to_string().contains("max_wait = 50ms"), "{error}");

    pool.set_limits(Limits::new().query_timeout(millis(200))).unwrap();
    assert_eq!(held.run(sleep_sql(flavor)).await.unwrap_err().kind(), ErrorKind::QueryTimeout);
    assert_eq!(pool.set_max_wait(Duration::ZERO).unwrap_err().kind(), ErrorKind::Config);
}

async fn retiring_all_replaces_every_session_and_lets_a_transaction_commit(flavor: Flavor) {
    let db = TestDb::new(flavor).await;
    db.execute("CREATE TABLE t (n INT)").await;
    let pool = Pool::connect(config(db.url())).await.unwrap();
    fill(&pool).await.unwrap();
    let mut connection = pool.get().await.unwrap();
    let mut transaction = connection.transaction().await.unwrap();
    transaction.run("INSERT INTO t VALUES (1)").await.unwrap();

    pool.retire_all();
    has_sessions(&db, 1).await;
    transaction.commit().await.unwrap();
    drop(connection);
    has_sessions(&db, 0).await;
    assert_eq!(pool.value("SELECT n FROM t", &[]).await.unwrap().as_deref(), Some("1"));
}

async fn a_suspended_pool_keeps_deadlines_and_serves_its_queue_on_resume(flavor: Flavor) {
    let db = TestDb::new(flavor).await;
    let proxy = db.proxy();
    let pool = Pool::connect(config(db.url_via(&proxy)).max_wait(millis(100))).await.unwrap();
    pool.suspend().unwrap();
    pool.retire_all();
    let error = pool.get().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::PoolTimeout);
    assert!(error.to_string().contains("suspended"), "{error}");
    assert_eq!(proxy.accepted(), 1);

    pool.set_max_wait(None).unwrap();
    let (served, ()) = tokio::join!(pool.run("SELECT 1"), async {
        eventually("a borrower waits", || async { pool.status().waiting == 1 }).await;
        pool.resume();
    });
    served.unwrap();
}

async fn a_health_check_fails_by_its_own_limit_while_the_network_is_silent(flavor: Flavor) {
    let db = TestDb::new(flavor).await;
    let proxy = db.proxy();
    let config = config(db.url_via(&proxy)).max_wait(None).validation_timeout(None);
    let pool = Pool::connect(config.connect_timeout(None)).await.unwrap();
    pool.health_check(Duration::from_secs(20)).await.unwrap();

    proxy.silence_all();
    pool.health_check(millis(200)).await.unwrap_err();
    proxy.restore();
    proxy.cut_silent();
    eventually("the pool is healthy", || async { pool.health_check(millis(2000)).await.is_ok() })
        .await;
}

on_each_server!(
    growing_serves_a_waiter_and_shrinking_disturbs_no_borrower,
    changed_timeouts_hold_from_the_next_call,
    retiring_all_replaces_every_session_and_lets_a_transaction_commit,
    a_suspended_pool_keeps_deadlines_and_serves_its_queue_on_resume,
    a_health_check_fails_by_its_own_limit_while_the_network_is_silent,
);
