//! Changing a pool while it runs.

use pool_core::{CloseReason, ErrorKind, Limits};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn growing_serves_the_waiters() {
    let (server, pool) = start(|config| config.max_active(1)).await;
    let mut held = borrow_many(&pool, 1).await;
    let waiter = spawn_borrower(&pool).await;
    server.set_max_active(20);
    pool.resize(20).unwrap();
    held.push(waiter.await.unwrap().unwrap());
    held.extend(borrow_many(&pool, 18).await);
    held.clear();
    let _held = borrow_many(&pool, 20).await;
    assert_eq!((server.count(Step::Connect), pool.config().max_active), (20, 20));
}

#[tokio::test(start_paused = true)]
async fn shrinking_closes_the_idle_first_and_disturbs_no_borrower() {
    let (server, pool) = start(|config| config.initial_size(6)).await;
    let held = borrow_many(&pool, 3).await;
    pool.resize(2).unwrap();
    server.set_max_active(2);
    settle().await;
    assert_eq!(server.sessions(), 3);
    for connection in held {
        connection.execute("SELECT 1").await.unwrap();
    }
    let _held = borrow_many(&pool, 2).await;
    assert_fails(pool.get().await, ErrorKind::PoolTimeout, &["max_active = 2"]);
    assert_eq!((server.sessions(), server.count(Step::Connect)), (2, 6));
}

#[tokio::test(start_paused = true)]
async fn impossible_changes_are_refused_and_change_nothing() {
    let (server, pool) = start(|config| config.min_idle(3)).await;
    let before = format!("{:?}", pool.config());
    assert_fails(pool.resize(0), ErrorKind::Config, &["max_active = 0"]);
    assert_fails(pool.resize(2), ErrorKind::Config, &["min_idle = 3", "max_active = 2"]);
    assert_fails(pool.set_max_wait(ms(0)), ErrorKind::Config, &["max_wait = 0"]);
    let limits = Limits::new().read_timeout(secs(1)).max_rows(0);
    assert_fails(pool.set_limits(limits), ErrorKind::Config, &["max_rows = 0"]);
    assert_eq!(format!("{:?}", pool.config()), before);
    assert_fails(Pool::lazy(server.config()).unwrap().resize(3), ErrorKind::Config, &["started"]);
}

#[tokio::test(start_paused = true)]
async fn new_limits_hold_for_the_next_statement_and_leave_the_others_alone() {
    let (server, pool) = start(|config| config.max_rows(2)).await;
    let held = pool.get().await.unwrap();
    pool.set_limits(Limits::new().query_timeout(secs(2))).unwrap();
    server.once(Step::Statement, Act::HANG);
    let (result, took) = timed(held.execute("SELECT 1")).await;
    assert_fails(result, ErrorKind::QueryTimeout, &["query_timeout = 2s"]);
    assert_eq!(took, secs(2));
    let rows = held.stream("SELECT 1", 3).await.unwrap();
    assert_fails(rows.count().await, ErrorKind::ResultTooLarge, &["max_rows = 2"]);
}

#[tokio::test(start_paused = true)]
async fn a_new_query_timeout_leaves_a_set_transaction_query_timeout_alone() {
    let (_server, pool) = start(|config| config.transaction_query_timeout(secs(5))).await;
    pool.set_limits(Limits::new().query_timeout(secs(60))).unwrap();
    assert_eq!(pool.config().transaction_query_timeout, Some(Some(secs(5))));
    pool.set_limits(Limits::off()).unwrap();
    assert_eq!(pool.config().transaction_query_timeout, None);
}

#[tokio::test(start_paused = true)]
async fn a_new_max_wait_holds_for_the_borrows_that_start_after_it() {
    let (_server, pool) = start(|config| config.max_active(1)).await;
    let _held = pool.get().await.unwrap();
    let earlier = spawn_borrower(&pool).await;
    pool.set_max_wait(secs(2)).unwrap();
    assert_eq!(timed(pool.get()).await.1, secs(2));
    assert_fails(earlier.await.unwrap(), ErrorKind::PoolTimeout, &["max_wait = 30s"]);
}

#[tokio::test(start_paused = true)]
async fn retire_all_replaces_the_idle_the_lent_and_those_being_opened() {
    let (server, pool) = start(|config| config).await;
    let mut held = borrow_many(&pool, 2).await;
    server.once(Step::Connect, Act::take(ms(100)));
    pool.get_timeout(ms(10)).await.unwrap_err();
    held.pop();
    pool.retire_all();
    sleep(ms(200)).await;
    assert_eq!(server.sessions(), 1);
    held[0].execute("SELECT 1").await.unwrap();
    held.clear();
    assert_eq!(pool.get().await.unwrap().session(), 3);
    assert_eq!(closed_for(&pool, CloseReason::Requested), 3);
}

#[tokio::test(start_paused = true)]
async fn retire_replaces_one_connection() {
    let (server, pool) = start(|config| config.initial_size(2)).await;
    let id = pool.get().await.unwrap().id();
    assert!(pool.retire(id));
    settle().await;
    assert!(!pool.retire(id));
    assert_eq!(server.sessions(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_suspended_pool_neither_lends_nor_connects_and_keeps_its_deadlines() {
    let (server, pool) = start(|config| config.min_idle(2).initial_size(2)).await;
    pool.suspend().unwrap();
    let (result, took) = timed(pool.get()).await;
    assert_fails(result, ErrorKind::PoolTimeout, &["suspended"]);
    assert_eq!((took, pool.report().suspended), (secs(30), true));

    pool.retire_all();
    let waiter = spawn_borrower(&pool).await;
    sleep(secs(5)).await;
    assert_eq!(server.count(Step::Connect), 2);
    pool.resume();
    let (result, took) = timed(waiter).await;
    assert_eq!((result.unwrap().is_ok(), took), (true, ms(0)));
}

#[tokio::test(start_paused = true)]
async fn a_health_check_asks_the_server_and_ends_within_its_limit() {
    let (server, pool) = start(|config| config.max_active(1)).await;
    pool.health_check(ms(200)).await.unwrap();
    assert_eq!(server.count(Step::Ping), 1);

    server.once(Step::Ping, Act::HANG);
    let (result, took) = timed(pool.health_check(ms(200))).await;
    assert_eq!((result.is_err(), took), (true, ms(200)));

    let held = pool.get().await.unwrap();
    assert_eq!(held.session(), 1);
    let (result, took) = timed(pool.health_check(ms(200))).await;
    assert_fails(result, ErrorKind::PoolTimeout, &[]);
    assert_eq!(took, ms(200));
}

#[tokio::test(start_paused = true)]
async fn an_operator_can_cancel_a_statement_but_not_a_commit() {
    for (sql, stops) in [("SELECT 1", true), ("COMMIT", false)] {
        let (server, pool) = start(|config| config).await;
        let held = pool.get().await.unwrap();
        server.once(Step::Statement, Act::take(secs(5)));
        let (result, cancelled) = tokio::join!(held.execute(sql), async {
            sleep(secs(1)).await;
            let holder = pool.connections().remove(0).holder.unwrap();
            pool.cancel(holder.statement.unwrap(), "by hand")
        });
        assert_eq!(cancelled, stops);
        assert_eq!(result.err().map(|error| error.kind()), stops.then_some(ErrorKind::Cancelled));
        held.execute("SELECT 1").await.unwrap();
    }
}
