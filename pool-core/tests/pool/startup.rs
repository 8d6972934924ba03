//! Starting a pool, its ids, and the list of live pools.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use pool_core::filter::{Filter, Outcome, Statement, TransactionEvent, TransactionStep};
use pool_core::{Config, ErrorKind};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn filters_are_initialised_and_started_before_the_first_connect() {
    let journal = Journal::default();
    let _running =
        start(|config| config.filter("a", journal.spy("a")).filter("b", journal.spy("b"))).await;
    let hooks = ["init", "on_start", "before_connect", "on_connect ok"];
    let expected = hooks.map(|hook| [format!("a.{hook}"), format!("b.{hook}")]).concat();
    assert_eq!(journal.take(), expected);
}

#[tokio::test(start_paused = true)]
async fn a_lazy_pool_starts_once_however_many_first_borrowers_race() {
    let (server, journal) = (Server::new(), Journal::default());
    server.always(Step::Connect, Act::take(ms(100)));
    let config = server.config().filter("a", journal.spy("a")).initial_size(2).max_active(2);
    let pool = Pool::lazy(config).unwrap();
    sleep(secs(5)).await;
    assert_eq!((journal.count("init"), server.count(Step::Connect), tasks()), (0, 0, 0));

    let results = join_all((0..50).map(|_| pool.execute("SELECT 1"))).await;
    assert!(results.iter().all(Result::is_ok));
    assert_eq!((journal.count("init"), server.count(Step::Connect)), (1, 2));
}

#[tokio::test(start_paused = true)]
async fn a_failed_start_leaves_nothing_running_and_the_next_borrower_tries_again() {
    let (server, journal) = (Server::new(), Journal::default());
    server.once(Step::Statement, Act::DISCONNECT);
    let config = server.config().filter("a", journal.spy("a")).init_sql(["SET a = 1"]);
    let pool = Pool::lazy(config.initial_size(2)).unwrap();
    assert_fails(pool.get().await, ErrorKind::Connect, &["init_sql", "hung up"]);
    assert_eq!((server.sessions(), tasks(), journal.count("close")), (0, 0, 1));
    assert!(pool.report().connect_error.is_some());

    pool.get().await.unwrap();
    assert_eq!((server.sessions(), journal.count("init")), (2, 2));
    assert_eq!(pool.report().connect_error, None);
}

#[tokio::test(start_paused = true)]
async fn a_filter_that_fails_to_initialise_closes_the_earlier_ones() {
    let (server, journal) = (Server::new(), Journal::default());
    let config = (server.config().filter("a", journal.spy("a")))
        .filter("b", journal.spy_that("b", Quirk::RefusesIn("init")))
        .filter("c", journal.spy("c"));
    assert_fails(Pool::connect(config).await, ErrorKind::Refused, &["`b`"]);
    assert_eq!(journal.take(), ["a.init", "b.init", "a.close"]);
    assert_eq!((server.count(Step::Connect), tasks()), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn a_first_borrower_that_gives_up_does_not_abort_the_start() {
    let server = Server::new();
    server.once(Step::Connect, Act::take(secs(2)));
    let pool = Pool::lazy(server.config().initial_size(1)).unwrap();
    timeout(ms(10), pool.get()).await.unwrap_err();
    assert_fails(pool.get_timeout(ms(10)).await, ErrorKind::PoolTimeout, &["did not start"]);
    sleep(secs(3)).await;
    assert_eq!((pool.status().idle, server.count(Step::Connect)), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn a_start_that_nobody_wants_any_more_is_closed() {
    let server = Server::new();
    server.once(Step::Connect, Act::take(secs(2)));
    timeout(ms(10), Pool::connect(server.config())).await.unwrap_err();
    sleep(secs(3)).await;
    assert_eq!((server.count(Step::Close), server.sessions(), tasks()), (1, 0, 0));
}

#[tokio::test(start_paused = true)]
async fn impossible_settings_are_refused_with_their_keys_and_values() {
    let server = Server::new();
    let base = || server.config();
    let zero = Duration::ZERO;
    let cases: [(Config, &[&str]); 22] = [
        (base().max_active(0), &["max_active = 0"]),
        (base().max_active(1 << 20), &["max_active = 1048576"]),
        (base().min_idle(5).max_active(4), &["min_idle = 5", "max_active = 4"]),
        (base().initial_size(9), &["initial_size = 9", "max_active = 8"]),
        (
            base().leak_threshold(secs(9)).remove_abandoned(secs(5)),
            &["leak_threshold = 9s", "remove_abandoned = 5s"],
        ),
        (base().validation_query(" "), &["validation_query"]),
        (base().url(""), &["url"]),
        (base().max_wait(zero), &["max_wait = 0"]),
        (base().connect_timeout(zero), &["connect_timeout = 0"]),
        (base().query_timeout(zero), &["query_timeout = 0"]),
        (base().transaction_query_timeout(zero), &["transaction_query_timeout = 0"]),
        (base().read_timeout(zero), &["read_timeout = 0"]),
        (base().validation_timeout(zero), &["validation_timeout = 0"]),
        (base().keep_alive_interval(zero), &["keep_alive_interval = 0"]),
        (base().idle_timeout(zero), &["idle_timeout = 0"]),
        (base().max_lifetime(zero), &["max_lifetime = 0"]),
        (base().leak_threshold(zero), &["leak_threshold = 0"]),
        (base().remove_abandoned(zero), &["remove_abandoned = 0"]),
        (base().cleanup_timeout(zero), &["cleanup_timeout = 0"]),
        (base().max_rows(0), &["max_rows = 0"]),
        (base().max_result_size(0), &["max_result_size = 0"]),
        (base().max_uses(0), &["max_uses = 0"]),
    ];
    for (config, words) in cases {
        assert_fails(Pool::lazy(config.clone()), ErrorKind::Config, words);
        // A filter could still amend the settings, so with one they are refused only at the start.
        let pool = Pool::lazy(config.filter("a", Journal::default().spy("a"))).unwrap();
        assert_fails(pool.get_timeout(secs(1)).await, ErrorKind::Config, words);
    }
    assert_eq!(server.count(Step::Connect), 0);
}

#[tokio::test(start_paused = true)]
async fn ids_never_collide_across_pools() {
    #[derive(Default)]
    struct Ids(Mutex<Vec<(&'static str, u64)>>);

    impl Filter for Ids {
        fn after_statement(&self, statement: &mut Statement<'_>, _: &Outcome<'_>) {
            self.0.lock().push(("statement", statement.id().get()));
        }

        fn on_transaction(&self, event: &TransactionEvent) {
            if event.step == TransactionStep::Begun {
                self.0.lock().push(("transaction", event.id.get()));
            }
        }
    }

    let ids = Arc::new(Ids::default());
    for _ in 0..2 {
        let (_server, pool) = start(|config| config.filter("ids", ids.clone())).await;
        ids.0.lock().push(("pool", pool.id().get()));
        for connection in borrow_many(&pool, 2).await {
            ids.0.lock().push(("connection", connection.id().get()));
            // Enough to use up a connection's first block of ids.
            for _ in 0..2100 {
                connection.transaction().await.unwrap().commit().await.unwrap();
            }
        }
    }
    assert_eq!(ids.0.lock().iter().collect::<HashSet<_>>().len(), 2 * (1 + 2 * (1 + 3 * 2100)));
}

#[tokio::test(start_paused = true)]
async fn the_live_pools_are_those_neither_closed_nor_dropped() {
    let server = Server::new();
    let [first, second, third] = [(); 3].map(|()| Pool::lazy(server.config()).unwrap());
    let own = [first.id(), second.id(), third.id()];
    let live = || -> Vec<_> {
        pool_core::pools().iter().map(|pool| pool.id()).filter(|id| own.contains(id)).collect()
    };
    assert_eq!(live(), own);
    assert_eq!(first.report().site.file(), file!());
    first.close().await;
    drop(third);
    assert_eq!(live(), [second.id()]);
}

#[test]
fn a_pool_outlives_its_first_runtime() {
    let server = Server::new();
    let pool = Pool::lazy(server.config().max_active(1)).unwrap();
    for session in 0..3 {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime.enable_time().start_paused(true).build().unwrap();
        assert_eq!(runtime.block_on(pool.get()).unwrap().session(), session);
    }
}

#[tokio::test(start_paused = true)]
async fn closing_fails_those_who_wait_for_the_start_at_once() {
    let server = Server::new();
    server.once(Step::Connect, Act::take(secs(5)));
    let pool = Pool::lazy(server.config().initial_size(1)).unwrap();
    let borrower = spawn_borrower(&pool).await;
    let ((result, took), _) = tokio::join!(timed(borrower), pool.close());
    assert_fails(result.unwrap(), ErrorKind::Closed, &["closed"]);
    assert_eq!(took, Duration::ZERO);
}

#[test]
fn a_start_that_panics_is_an_error_and_is_not_repeated() {
    let (server, journal) = (Server::new(), Journal::default());
    let config = server.config().filter("a", journal.spy("a"));
    // Without timers, tokio panics at the first deadline.
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let repeated = async {
        while journal.count("init") < 2 {
            tokio::task::yield_now().await;
        }
    };
    runtime.block_on(async {
        tokio::select! {
            result = Pool::connect(config) => assert_fails(result, ErrorKind::Config, &["panicked"]),
            () = repeated => panic!("the start was tried again"),
        }
    });
}
