//! Random settings, faults, borrowers and operators. The fake server checks the lending rules at
//! every step, and the pool must be whole in the end.
//!
//! `POOL_MODEL_SEEDS=5000..9000` runs other seeds. A seed fixes the scenario but not tokio's order
//! among things that are ready at the same instant, so a failure may take a few runs to recur.

pub(crate) mod actors;
pub(crate) mod chance;

use std::sync::Arc;

use fastrand::Rng;
use pool_core::Config;
use tokio::task::JoinSet;

use self::actors::{Queue, borrow_and_work, operate};
use self::chance::Chance;
use crate::support::*;

#[test]
fn the_lending_rules_hold_under_random_faults() {
    let seeds = std::env::var("POOL_MODEL_SEEDS").unwrap_or("0..300".to_owned());
    let (first, end) = seeds.split_once("..").expect("a range");
    for seed in first.parse::<u64>().unwrap()..end.parse().unwrap() {
        let outcome = std::panic::catch_unwind(|| {
            // The pool's jitter draws on this thread's generator.
            fastrand::seed(seed);
            let mut runtime = tokio::runtime::Builder::new_current_thread();
            let runtime = runtime.enable_time().start_paused(true).build().unwrap();
            let run = async { timeout(secs(3600), run(Rng::with_seed(seed))).await };
            runtime.block_on(run).expect("something waits for ever");
        });
        assert!(outcome.is_ok(), "POOL_MODEL_SEEDS={seed}..{}", seed + 1);
    }
}

async fn run(rng: Rng) {
    let mut chance = Chance { rng, slowdown: 1.0 };
    let (server, journal) = (Arc::new(Server::new()), Journal::default());
    let mut config = chance.settings(server.config());
    if chance.rng.bool() {
        config = config.filter("spy", journal.spy("spy"));
    }
    let pool = Pool::lazy(config.clone()).unwrap();
    server.otherwise(chance.fork().faults());

    let queue = Arc::new(Queue::default());
    let mut actors = JoinSet::new();
    for _ in 0..chance.rng.usize(1..10) {
        let (pool, queue, mut chance) = (pool.clone(), queue.clone(), chance.fork());
        actors.spawn(async move {
            for _ in 0..12 {
                borrow_and_work(&pool, Some(&queue), &mut chance).await;
            }
        });
    }
    actors.spawn(operator(server.clone(), pool.clone(), chance.fork()));
    actors.spawn(inspector(pool.clone(), config.max_uses, chance.fork()));

    if chance.one_in(4) {
        sleep(chance.time() + chance.time()).await;
        close_in_time(&pool, &config, &mut chance).await;
        actors.join_all().await;
    } else {
        actors.join_all().await;
        server.heal();
        // Long enough for each limit to run out on what hangs already.
        sleep(secs(25)).await;
        assert_whole(&server, &pool).await;
        close_in_time(&pool, &config, &mut chance).await;
    }
    // A start or a cancel that was under way may run into its own limit first.
    sleep(secs(25)).await;
    assert_eq!((server.sessions(), pool.status().total, tasks()), (0, 0, 0));
    assert_paired(&journal);
}

async fn operator(server: Arc<Server>, pool: Pool, mut chance: Chance) {
    for _ in 0..chance.rng.usize(..15) {
        sleep(chance.time()).await;
        if chance.one_in(4) {
            let size = chance.rng.usize(pool.config().min_idle.max(1)..7);
            if pool.status().max_active < size && pool.resize(size).is_ok() {
                server.set_max_active(size);
            } else if pool.resize(size).is_ok() {
                // The connects that were ordered before it reach the server first.
                settle().await;
                server.set_max_active(size);
            }
        } else {
            operate(&server, &pool, &mut chance).await;
        }
    }
}

/// The maintenance task's next round would hide a lost wake-up, so this looks in between.
async fn inspector(pool: Pool, max_uses: Option<u64>, mut chance: Chance) {
    for _ in 0..40 {
        sleep(chance.time() / 4).await;
        let report = pool.report();
        let status = report.status;
        if status.waiting > 0 && !report.suspended && status.maintaining + status.opening == 0 {
            let can_connect = status.total < status.max_active && report.connect_error.is_none();
            assert!(status.idle == 0 && !can_connect, "nothing is done for a waiter: {status:?}");
        }
        assert!(pool.connections().iter().all(|it| max_uses.is_none_or(|most| it.uses <= most)));
    }
}

async fn close_in_time(pool: &Pool, config: &Config, chance: &mut Chance) {
    let limit = chance.time();
    let (_, took) = timed(pool.close_within(limit)).await;
    // The goodbyes come after the limit.
    let most = limit + config.cleanup_timeout.unwrap() + ms(5);
    assert!(took <= most, "closing within {limit:?} took {took:?}");
}

/// The pool lends `max_active` working connections, and its counts are the server's.
pub(crate) async fn assert_whole(server: &Server, pool: &Pool) {
    // Those that were killed without a word would fail their next statement.
    pool.retire_all();
    sleep(ms(5)).await;
    let max_active = pool.status().max_active;
    let mut held = Vec::new();
    for _ in 0..max_active {
        let connection = pool.get_timeout(secs(30)).await.unwrap();
        connection.execute("SELECT 1").await.unwrap();
        held.push(connection);
    }
    let report = pool.report();
    let (status, counters) = (report.status, report.counters);
    assert_eq!([status.active, status.total, server.sessions()], [max_active; 3]);
    assert_eq!([status.waiting, status.opening], [0; 2]);
    assert_eq!(counters.opened - counters.closed.values().sum::<u64>(), max_active as u64);
}

pub(crate) fn assert_paired(journal: &Journal) {
    let ended = journal.count("Committed") + journal.count("RolledBack");
    assert_eq!(journal.count("Begun"), ended);
    assert_eq!(journal.count("on_borrow ok"), journal.count("on_return"));
    assert_eq!(journal.count("before_statement"), journal.count("after_statement"));
    assert_eq!(journal.count("init"), journal.count(".close"));
}
