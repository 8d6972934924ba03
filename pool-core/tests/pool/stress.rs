//! Real threads and real time, for the races that one thread cannot have.

use std::sync::Arc;

use fastrand::Rng;
use tokio::task::JoinSet;
use tokio::time::Instant;

use crate::model::actors::{borrow_and_work, operate};
use crate::model::chance::Chance;
use crate::model::{assert_paired, assert_whole};
use crate::support::*;

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn threads_that_fight_over_few_connections_are_all_served_and_counted() {
    let (server, pool) = start(|config| config.max_active(2).max_wait(secs(60))).await;
    let borrowers: JoinSet<_> = (0..6)
        .map(|_| pool.clone())
        .map(|pool| async move {
            for turn in 0..5000 {
                let connection = pool.get().await.unwrap();
                if turn % 4 == 0 {
                    connection.execute("SELECT 1").await.unwrap();
                    tokio::task::yield_now().await;
                }
            }
        })
        .collect();
    borrowers.join_all().await;
    assert_eq!(pool.report().counters.borrows, 30_000);
    assert_eq!((pool.status().idle, pool.status().waiting), (server.sessions(), 0));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn the_lending_rules_hold_across_threads_under_random_faults() {
    let mut chance = Chance { rng: Rng::with_seed(1), slowdown: 0.002 };
    let journal = Journal::default();
    let (server, pool) = start(|config| {
        let config = config.max_active(4).max_uses(50).filter("spy", journal.spy("spy"));
        let config = config.connect_timeout(ms(20)).validation_timeout(ms(20));
        config.cleanup_timeout(ms(20)).query_timeout(ms(20)).read_timeout(ms(20))
    })
    .await;
    let server = Arc::new(server);
    let mut faults = chance.fork().faults();
    // A refused login would stop all traffic for seconds.
    server.otherwise(move |step| if step == Step::Connect { Act::SUCCEED } else { faults(step) });

    let end = Instant::now() + secs(1);
    let mut actors = JoinSet::new();
    for actor in 0..24 {
        let (server, pool, mut chance) = (server.clone(), pool.clone(), chance.fork());
        actors.spawn(async move {
            while Instant::now() < end {
                if actor > 0 {
                    borrow_and_work(&pool, None, &mut chance).await;
                } else {
                    operate(&server, &pool, &mut chance).await;
                    pool.set_limits(pool_core::Limits::new().query_timeout(ms(20))).unwrap();
                    sleep(ms(5)).await;
                }
            }
        });
    }
    actors.join_all().await;

    server.heal();
    pool.set_limits(pool_core::Limits::off()).unwrap();
    pool_testkit::eventually("all is idle", || async {
        let status = pool.status();
        status.active + status.maintaining + status.opening == 0
    })
    .await;
    assert_whole(&server, &pool).await;
    pool.close().await;
    pool_testkit::eventually("no task is left", || async { tasks() == 0 }).await;
    assert_eq!(server.sessions(), 0);
    assert_paired(&journal);
}
