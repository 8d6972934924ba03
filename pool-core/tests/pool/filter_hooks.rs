//! When filters are called, and what they can do to a call.

use std::sync::Arc;

use futures_util::FutureExt;
use parking_lot::Mutex;
use pool_core::filter::{CancelHandle, Filter, Sql, Statement};
use pool_core::{Config, ErrorKind, Result, async_trait};

use crate::support::*;

/// A pool with the spies `a` and `b`, and their journal since its start.
async fn spied(quirk_of_b: Quirk, settings: fn(Config) -> Config) -> (Server, Pool, Journal) {
    let journal = Journal::default();
    let (a, b) = (journal.spy("a"), journal.spy_that("b", quirk_of_b));
    let (server, pool) = start(|config| settings(config).filter("a", a).filter("b", b)).await;
    journal.take();
    (server, pool, journal)
}

#[tokio::test(start_paused = true)]
async fn the_first_filter_is_outermost_and_all_checks_see_the_rewritten_text() {
    let (server, pool, journal) = spied(Quirk::Appends("0"), |config| config).await;
    pool.execute("SELECT 1").await.unwrap();
    pool.close().await;
    let expected = [
        ["a.on_borrow ok", "b.on_borrow ok"],
        ["a.rewrite SELECT 1", "b.rewrite SELECT 1"],
        ["a.gate SELECT 10", "b.gate SELECT 10"],
        ["a.before_statement SELECT 10", "b.before_statement SELECT 10"],
        ["b.after_statement completed", "a.after_statement completed"],
        ["b.on_return", "a.on_return"],
        ["b.on_discard pool_closed", "a.on_discard pool_closed"],
        ["b.close", "a.close"],
    ];
    assert_eq!(journal.take(), expected.concat());
    assert_eq!(server.statements(), ["SELECT 10"]);
}

#[tokio::test(start_paused = true)]
async fn a_refusal_sends_nothing_and_is_told_to_the_filters_that_had_agreed() {
    for (hook, told) in [("gate", 0), ("before_statement", 1)] {
        let (server, pool, journal) = spied(Quirk::RefusesIn(hook), |config| config).await;
        assert_fails(pool.execute("SELECT 1").await, ErrorKind::Refused, &["scripted"]);
        assert_eq!(journal.count("a.after_statement refused"), told);
        assert_eq!((journal.count("b.after_statement"), server.count(Step::Statement)), (0, 0));

        let mut connection = pool.get().await.unwrap();
        connection.skip_filter("b");
        connection.execute("SELECT 1").await.unwrap();
        drop(connection);
        assert_fails(pool.execute("SELECT 1").await, ErrorKind::Refused, &[]);
    }
}

#[tokio::test(start_paused = true)]
async fn filters_hear_how_each_statement_and_transaction_ended() {
    let (server, pool, journal) = spied(Quirk::None, |config| config).await;
    let connection = pool.get().await.unwrap();
    for act in [Act::fail(sqlstate::ORDINARY), Act::HANG, Act::HANG] {
        server.once(Step::Statement, act);
    }
    connection.execute("SELECT 1").await.unwrap_err();
    connection.execute("SELECT 1").await.unwrap_err();
    timeout(secs(1), connection.execute("SELECT 1")).await.unwrap_err();
    for ending in ["database", "query_timeout", "dropped"] {
        assert_eq!(journal.count(&format!("a.after_statement {ending}")), 1, "{ending}");
    }

    connection.transaction().await.unwrap().commit().await.unwrap();
    drop(connection.transaction().await.unwrap());
    connection.execute("BEGIN").await.unwrap();
    drop(connection);
    settle().await;
    let steps = ["Begun", "Committed", "RolledBack"];
    assert_eq!(steps.map(|step| journal.count(&format!("a.on_transaction {step}"))), [3, 1, 2]);
}

#[tokio::test(start_paused = true)]
async fn the_pools_own_sql_bypasses_the_filters() {
    let (server, pool, journal) = spied(Quirk::None, |config| {
        config
            .max_active(1)
            .init_sql(["SET b = 2"])
            .validation_query("SELECT 7")
            .test_on_borrow(true)
    })
    .await;
    let connection = pool.get().await.unwrap();
    connection.execute("SET a = 1").await.unwrap();
    connection.execute("BEGIN").await.unwrap();
    drop(connection);
    pool.get().await.unwrap();
    assert_eq!((server.count(Step::Rollback), server.count(Step::Reset)), (1, 1));
    assert_eq!((journal.count("a.rewrite"), journal.count("a.before_statement")), (2, 2));
}

#[tokio::test(start_paused = true)]
async fn filters_hear_of_failed_connects_and_borrows_and_are_ticked() {
    let (server, pool, journal) = spied(Quirk::None, |config| config.max_active(2)).await;
    server.once(Step::Connect, Act::DISCONNECT);
    let _held = borrow_many(&pool, 2).await;
    pool.get_timeout(secs(190)).await.unwrap_err();
    pool.reset_filter_reports();
    let entries = ["on_connect connect", "on_borrow pool_timeout", "on_tick", "reset_report"];
    assert_eq!(entries.map(|entry| journal.count(&format!("a.{entry}"))), [1, 1, 3, 1]);
    assert_eq!(pool.report().filters["b"], "b");
}

#[tokio::test(start_paused = true)]
async fn a_connection_taken_back_before_its_waiter_woke_leaves_no_borrow_unpaired() {
    let (_server, pool, journal) =
        spied(Quirk::None, |config| config.max_active(1).remove_abandoned(secs(5))).await;
    let held = pool.get().await.unwrap();
    let mut waiter = Box::pin(pool.get());
    assert!((&mut waiter).now_or_never().is_none());
    drop(held);
    sleep(secs(10)).await;
    drop(waiter.await);
    assert_eq!(journal.count("a.on_borrow ok"), journal.count("a.on_return"));
}

#[tokio::test(start_paused = true)]
async fn a_panic_in_a_hook_costs_at_most_that_call() {
    let deciding = ["rewrite", "gate", "before_statement"];
    let observing = [
        "on_start",
        "on_connect",
        "on_borrow",
        "after_statement",
        "on_transaction",
        "on_return",
        "on_discard",
        "on_tick",
        "report",
        "reset_report",
        "close",
    ];
    for hook in deciding.into_iter().chain(observing) {
        let (server, pool, journal) = spied(Quirk::PanicsIn(hook), |it| it.max_active(1)).await;
        for _ in 0..2 {
            let connection = pool.get().await.unwrap();
            assert_eq!(connection.session(), 0, "{hook}");
            let failure = connection.execute("BEGIN").await.err().map(|error| error.kind());
            assert_eq!(failure, deciding.contains(&hook).then_some(ErrorKind::Filter), "{hook}");
            drop(connection);
            sleep(secs(61)).await;
        }
        pool.reset_filter_reports();
        assert_eq!(pool.report().filters["a"], "a");
        pool.close().await;
        assert_eq!((server.sessions(), journal.count("a.close")), (0, 1), "{hook}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_panic_at_the_start_or_before_a_connect_is_an_error_that_names_the_filter() {
    for (hook, kind) in [("init", ErrorKind::Filter), ("before_connect", ErrorKind::Connect)] {
        let server = Server::new();
        let spy = Journal::default().spy_that("a", Quirk::PanicsIn(hook));
        let result = Pool::connect(server.config().filter("a", spy)).await;
        assert_fails(result, kind, &["`a` panicked"]);
        assert_eq!((server.count(Step::Connect), tasks()), (0, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn the_time_at_a_gate_does_not_count_toward_query_timeout() {
    struct Slow;

    #[async_trait]
    impl Filter for Slow {
        fn has_gate(&self) -> bool {
            true
        }

        async fn gate(&self, _: &Sql) -> Result<()> {
            sleep(secs(40)).await;
            Ok(())
        }
    }

    let (server, pool) = start(|config| config.filter("slow", Arc::new(Slow))).await;
    server.once(Step::Statement, Act::take(secs(20)));
    let (result, took) = timed(pool.execute("SELECT 1")).await;
    assert_eq!((result.is_ok(), took), (true, secs(60)));
}

#[tokio::test(start_paused = true)]
async fn a_cancel_handle_stops_its_own_statement_and_no_other() {
    #[derive(Default)]
    struct Handles(Mutex<Vec<CancelHandle>>);

    impl Filter for Handles {
        fn before_statement(&self, statement: &mut Statement<'_>) -> Result<()> {
            self.0.lock().push(statement.cancel_handle());
            Ok(())
        }
    }

    let handles = Arc::new(Handles::default());
    let (server, pool) = start(|config| config.filter("handles", handles.clone())).await;
    pool.execute("SELECT 1").await.unwrap();
    server.once(Step::Statement, Act::HANG);
    let (result, cancelled) = tokio::join!(pool.execute("SELECT 2"), async {
        sleep(secs(1)).await;
        let handles = handles.0.lock().clone();
        handles.iter().map(|handle| handle.cancel("too costly")).collect::<Vec<_>>()
    });
    assert_eq!(cancelled, [false, true]);
    assert_fails(result, ErrorKind::Cancelled, &["too costly"]);
    assert_eq!((pool.get().await.unwrap().session(), server.count(Step::Cancel)), (0, 1));
}
