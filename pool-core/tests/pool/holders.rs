//! Borrowers that keep the pool exhausted: the queue's limit, the diagnosis, and leaks.

use futures_util::future::join_all;
use pool_core::report::Phase;
use pool_core::{CloseReason, ErrorKind};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn max_waiters_counts_only_those_who_wait_for_a_return() {
    for most in [0, 2] {
        let (server, pool) = start(|config| config.max_active(6).max_waiters(most)).await;
        server.always(Step::Connect, Act::take(ms(100)));
        let results = join_all((0..10).map(|_| pool.get())).await;
        let kinds = results.iter().map(|result| result.as_ref().err().map(|error| error.kind()));
        let mut expected = vec![None; 6];
        expected.resize(6 + most as usize, Some(ErrorKind::PoolTimeout));
        expected.resize(10, Some(ErrorKind::QueueFull));
        assert_eq!(kinds.collect::<Vec<_>>(), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn the_timeout_error_says_who_holds_what_without_literals() {
    let (server, pool) = start(|config| config.max_active(3).name("shop")).await;
    let (in_transaction, line) = (pool.get().await.unwrap(), line!());
    in_transaction.execute("BEGIN").await.unwrap();
    sleep(secs(1)).await;
    let mut rows = pool.get().await.unwrap().stream("SELECT a FROM big", 9).await.unwrap();
    rows.advance().await.unwrap();
    sleep(secs(1)).await;
    server.once(Step::Statement, Act::take(secs(5)));
    let slow = pool.execute("SELECT a FROM t WHERE b = 'secret'");
    let (_, result) = tokio::join!(biased; slow, pool.get_timeout(secs(2)));

    let site = format!("{}:{line}", file!());
    let words = ["shop", "3 of max_active = 3 in use", &site, "FROM big", "FROM t"];
    let error = assert_fails(result, ErrorKind::PoolTimeout, &words);
    assert!(!error.to_string().contains("secret") && !error.to_string().contains('\n'));
    let holders = error.diagnosis().unwrap().holders.iter().map(|it| (it.phase, it.held.as_secs()));
    let expected = [(Phase::IdleInTransaction, 4), (Phase::ReadingRows, 3), (Phase::InServer, 2)];
    assert_eq!(holders.collect::<Vec<_>>(), expected);
}

#[tokio::test(start_paused = true)]
async fn a_leak_is_counted_once_for_each_borrow_and_keeps_its_connection() {
    let (_server, pool) = start(|config| config.leak_threshold(secs(10))).await;
    for leaks in 1..=2 {
        let held = pool.get().await.unwrap();
        sleep(secs(9)).await;
        assert_eq!(pool.report().counters.leaks, leaks - 1);
        sleep(secs(60)).await;
        assert_eq!(pool.report().counters.leaks, leaks);
        held.execute("SELECT 1").await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn remove_abandoned_takes_back_only_what_is_unused() {
    let (server, pool) = start(|config| config.max_active(1).remove_abandoned(secs(5))).await;
    let held = pool.get().await.unwrap();
    server.once(Step::Statement, Act::take(secs(20)));
    held.execute("BEGIN").await.unwrap();
    sleep(secs(4)).await;
    held.execute("SELECT 1").await.unwrap();

    let (next, took) = timed(pool.get()).await;
    assert_eq!(took, secs(5));
    let words = ["remove_abandoned = 5s", file!()];
    assert_fails(held.execute("SELECT 1").await, ErrorKind::Abandoned, &words);
    drop(held);
    assert_eq!((pool.status().active, pool.status().total), (1, 1));
    next.unwrap().execute("SELECT 1").await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn read_timeout_frees_the_slot_of_a_reader_that_never_polls_again() {
    let (server, pool) = start(|config| config.max_active(1).read_timeout(secs(2))).await;
    let mut rows = pool.get().await.unwrap().stream("SELECT 1", 9).await.unwrap();
    rows.advance().await.unwrap();
    let (next, took) = timed(pool.get()).await;
    assert!(next.is_ok() && (secs(2)..secs(3)).contains(&took), "{took:?}");
    assert_eq!(closed_for(&pool, CloseReason::StuckBorrower), 1);
    assert_eq!(server.count(Step::Terminate), 1);
    assert_fails(rows.advance().await, ErrorKind::ReadTimeout, &["read_timeout = 2s"]);
}
