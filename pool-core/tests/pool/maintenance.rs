//! What the pool does by itself: warm-up, refill, eviction, keep-alive and retirement.

use std::collections::HashSet;

use futures_util::future::join_all;
use pool_core::CloseReason;

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn the_start_opens_initial_size_and_upkeep_goes_on_to_min_idle() {
    let server = Server::new();
    server.always(Step::Connect, Act::take(ms(10)));
    let pool = Pool::connect(server.config().initial_size(2).min_idle(7)).await.unwrap();
    assert_eq!(pool.status().idle, 2);
    sleep(ms(50)).await;
    assert_eq!(pool.status().idle, 7);
    sleep(secs(900)).await;
    assert_eq!((pool.status().idle, server.count(Step::Connect)), (7, 7));
}

#[tokio::test(start_paused = true)]
async fn min_idle_is_refilled_as_far_as_max_active_allows() {
    let (server, pool) = start(|config| config.min_idle(2).max_active(4)).await;
    let mut held = borrow_many(&pool, 1).await;
    sleep(secs(2)).await;
    assert_eq!(pool.status().idle, 2);
    held.extend(borrow_many(&pool, 2).await);
    sleep(secs(2)).await;
    assert_eq!(pool.status().idle, 1);

    held.clear();
    server.kill_sessions(true);
    sleep(secs(2)).await;
    assert_eq!((pool.status().idle, closed_for(&pool, CloseReason::Broken)), (2, 4));
}

#[tokio::test(start_paused = true)]
async fn idle_connections_are_closed_down_to_min_idle_although_they_are_kept_alive() {
    let (server, pool) = start(|config| config.initial_size(5).min_idle(2)).await;
    sleep(secs(598)).await;
    assert_eq!((pool.status().idle, server.count(Step::Ping)), (5, 5 * 4));
    sleep(secs(5)).await;
    assert_eq!((pool.status().idle, closed_for(&pool, CloseReason::Idle)), (2, 3));
    assert_eq!((server.count(Step::Close), server.count(Step::Connect)), (3, 5));
}

#[tokio::test(start_paused = true)]
async fn the_surplus_of_a_spike_goes_idle_under_light_traffic() {
    for pause in [ms(100), secs(3)] {
        let (_server, pool) = start(|config| config.idle_timeout(secs(60))).await;
        drop(borrow_many(&pool, 8).await);
        let traffic = async {
            loop {
                pool.execute("SELECT 1").await.unwrap();
                sleep(pause).await;
            }
        };
        timeout(secs(100), traffic).await.unwrap_err();
        assert_eq!(pool.status().total, 1, "with a pause of {pause:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn keep_alive_finds_a_dead_connection_before_a_borrower_does() {
    let (server, pool) = start(|config| config.min_idle(1).keep_alive_interval(secs(10))).await;
    server.kill_sessions(false);
    sleep(secs(9)).await;
    assert_eq!(server.count(Step::Connect), 1);
    sleep(secs(3)).await;
    assert_eq!((closed_for(&pool, CloseReason::Invalid), pool.status().idle), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn lifetimes_are_spread_over_the_last_fifth_of_max_lifetime() {
    let began = tokio::time::Instant::now();
    let (server, pool) =
        start(|config| config.max_active(30).initial_size(30).max_lifetime(secs(500))).await;
    sleep(secs(502)).await;
    assert_eq!(closed_for(&pool, CloseReason::Lifetime), 30);
    let ages: HashSet<_> = server.requests(Step::Close).iter().map(|it| it.at - began).collect();
    assert!(ages.len() > 10 && ages.iter().all(|&age| age >= secs(400)), "{ages:?}");
}

#[tokio::test(start_paused = true)]
async fn a_lent_connection_outlives_max_lifetime_until_it_comes_back() {
    let (_server, pool) = start(|config| config.max_lifetime(secs(10))).await;
    let held = pool.get().await.unwrap();
    sleep(secs(20)).await;
    held.execute("SELECT 1").await.unwrap();
    drop(held);
    assert_eq!(pool.get().await.unwrap().session(), 1);
}

#[tokio::test(start_paused = true)]
async fn max_lifetime_holds_while_somebody_is_always_waiting() {
    for test_on_return in [false, true] {
        let (_server, pool) = start(|config| {
            config.max_active(1).max_lifetime(secs(10)).test_on_return(test_on_return)
        })
        .await;
        let borrower = async |_| {
            for _ in 0..10 {
                let _held = pool.get().await.unwrap();
                assert!(pool.connections()[0].age <= secs(10));
                sleep(secs(1)).await;
            }
        };
        join_all((0..3).map(borrower)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_connection_is_lent_max_uses_times() {
    let (_server, pool) = start(|config| config.max_active(1).max_uses(3)).await;
    for borrow in 0..7 {
        assert_eq!(pool.get().await.unwrap().session(), borrow / 3);
    }
    assert_eq!((closed_for(&pool, CloseReason::MaxUses), pool.report().counters.borrows), (2, 7));
}
