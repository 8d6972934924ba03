//! The queue: its order, its deadline, and borrowers that give up.

use std::pin::pin;

use futures_util::FutureExt;
use futures_util::future::join_all;
use parking_lot::Mutex;
use pool_core::ErrorKind;

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn waiters_are_served_first_come_first_served() {
    let (_server, pool) = start(|config| config.max_active(2)).await;
    let served = Mutex::new(Vec::new());
    let borrower = async |number: u64| {
        sleep(ms(number)).await;
        let connection = pool.get().await.unwrap();
        served.lock().push(number);
        sleep(ms(10)).await;
        // Some come back through a reset, and some through a new connection.
        match number % 3 {
            0 => connection.execute("SET a = 1").await.unwrap(),
            1 => connection.retire(),
            _ => {}
        }
    };
    join_all((0..20).map(borrower)).await;
    assert_eq!(*served.lock(), (0..20).collect::<Vec<_>>());
}

#[tokio::test(start_paused = true)]
async fn a_borrower_that_returns_and_asks_again_does_not_overtake() {
    let (_server, pool) = start(|config| config.max_active(1)).await;
    let held = pool.get().await.unwrap();
    let waiter = spawn_borrower(&pool).await;
    drop(held);
    assert!(pool.get().now_or_never().is_none());
    waiter.await.unwrap().unwrap();
}

#[tokio::test(start_paused = true)]
async fn one_deadline_covers_validation_and_connect() {
    let (server, pool) = start(|config| config.max_active(1).max_wait(secs(3))).await;
    sleep(secs(2)).await;
    server.always(Step::Ping, Act::HANG);
    server.always(Step::Connect, Act::HANG);
    let (result, took) = timed(pool.get()).await;
    assert_fails(result, ErrorKind::PoolTimeout, &["max_wait = 3s", "1 opening"]);
    assert_eq!((took, server.count(Step::Ping)), (secs(3), 1));
}

#[tokio::test(start_paused = true)]
async fn a_lazy_start_counts_toward_the_deadline() {
    let server = Server::new();
    server.once(Step::Connect, Act::take(secs(2)));
    let pool = Pool::lazy(server.config().initial_size(1).max_active(1).max_wait(secs(3))).unwrap();
    let (mut results, took) = timed(join_all([pool.get(), pool.get()])).await;
    results.retain(Result::is_err);
    assert_eq!((results.len(), took), (1, secs(3)));
}

#[tokio::test(start_paused = true)]
async fn each_waiter_keeps_its_own_deadline() {
    let (_server, pool) = start(|config| config.max_active(1)).await;
    let _held = pool.get().await.unwrap();
    let limits = [ms(900), ms(20), secs(40), ms(20), ms(0)];
    let waits = join_all(limits.map(|limit| timed(pool.get_timeout(limit)))).await;
    for ((result, took), limit) in waits.into_iter().zip(limits) {
        assert_fails(result, ErrorKind::PoolTimeout, &[]);
        assert_eq!(took, limit);
    }
    assert_eq!(pool.report().counters.borrow_timeouts, 5);
}

#[tokio::test(start_paused = true)]
async fn a_waiter_dropped_after_its_answer_passes_the_connection_on() {
    let (_server, pool) = start(|config| config.max_active(1)).await;
    let held = pool.get().await.unwrap();
    let mut first = Box::pin(pool.get());
    let mut second = pin!(pool.get());
    assert!((&mut first).now_or_never().is_none() && (&mut second).now_or_never().is_none());
    drop(held);
    drop(first);
    second.now_or_never().expect("it has been served").unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_connect_outlives_the_borrower_that_prompted_it() {
    let (server, pool) = start(|config| config).await;
    let _held = pool.get().await.unwrap();
    server.once(Step::Connect, Act::take(ms(500)));
    timeout(ms(10), pool.get()).await.unwrap_err();
    sleep(ms(600)).await;
    assert_eq!((pool.status().idle, pool.status().waiting), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn at_most_three_connects_run_at_once() {
    let (server, pool) = start(|config| config.max_active(10)).await;
    server.always(Step::Connect, Act::take(ms(100)));
    let (_held, took) = timed(borrow_many(&pool, 10)).await;
    assert_eq!((took, server.count(Step::Connect)), (ms(300), 10));
}

#[tokio::test(start_paused = true)]
async fn a_clean_borrow_on_a_recently_used_connection_asks_the_server_once() {
    let (server, pool) = start(|config| config).await;
    for _ in 0..10 {
        pool.execute("SELECT 1").await.unwrap();
        sleep(ms(900)).await;
    }
    let steps = [Step::Statement, Step::Ping, Step::Rollback, Step::Reset, Step::Connect];
    assert_eq!(steps.map(|step| server.count(step)), [10, 0, 0, 0, 1]);
}

#[tokio::test(start_paused = true)]
async fn a_future_dropped_at_any_await_costs_neither_a_slot_nor_a_connection() {
    for cut in 0..110 {
        let server = Server::new();
        server.otherwise(|_| Act::take(ms(10)));
        let config = server.config().max_active(1).test_on_borrow(true).initial_size(1);
        let pool = Pool::lazy(config).unwrap();
        let work = async {
            let connection = pool.get().await?;
            connection.execute("SET a = 1").await?;
            let transaction = connection.transaction().await?;
            connection.stream("SELECT 1", 3).await?.count().await?;
            transaction.commit().await
        };
        let _finished_or_not = timeout(ms(cut), work).await;
        let next = pool.get().await.unwrap();
        next.execute("SELECT 1").await.unwrap();
        assert_eq!(next.session(), 0, "dropped after {cut} ms");
    }
}
