//! How sorters are chosen, and what their verdicts do.

use pool_core::sorter::{Failure, Sorter, SorterRegistration, Verdict};
use pool_core::target::DbType;
use pool_core::{CloseReason, Config, ErrorKind, submit};

use crate::support::*;

/// Gives one verdict on the SQLSTATEs that begin with a prefix.
struct Says(&'static str, Verdict);

impl Sorter for Says {
    fn sort(&self, failure: &Failure<'_>) -> Option<Verdict> {
        failure.sqlstate?.starts_with(self.0).then_some(self.1)
    }
}

fn named(name: &str) -> DbType {
    name.parse().unwrap()
}

fn for_fake(db_type: DbType, sorter: Says) -> Option<Box<dyn Sorter>> {
    (db_type == named("fake")).then(|| Box::new(sorter) as _)
}

submit! {
    SorterRegistration::new("a-built-in", |it| for_fake(it, Says("X", Verdict::Retire))).asked_last()
}
submit! { SorterRegistration::new("plug-in", |it| for_fake(it, Says("XP", Verdict::Keep))) }
submit! {
    SorterRegistration::new("faulty", |db_type| {
        assert!(db_type != named("fake_c"), "a scripted panic");
        None
    })
}

async fn survives(code: &'static str, settings: impl FnOnce(Config) -> Config) -> bool {
    let (server, pool) = start(|config| settings(config).max_active(1)).await;
    server.once(Step::Statement, Act::fail(code));
    let error = assert_fails(pool.execute("SELECT 1").await, ErrorKind::Database, &[]);
    assert_eq!(error.sqlstate(), Some(code));
    pool.get().await.unwrap().session() == 0
}

#[tokio::test(start_paused = true)]
async fn the_users_sorters_overrule_the_registered_ones_and_those_the_built_in_one() {
    assert!(survives(sqlstate::ORDINARY, |config| config).await);
    assert!(!survives("XB000", |config| config).await);
    assert!(survives("XP000", |config| config).await);
    assert!(survives("XB000", |config| config.sorter(Says("XB", Verdict::Keep))).await);
    assert!(!survives("XP000", |config| config.sorter(Says("XP", Verdict::Broken))).await);
}

#[tokio::test(start_paused = true)]
async fn a_sorter_that_panics_retires_the_connection() {
    struct Panics;

    impl Sorter for Panics {
        fn sort(&self, _: &Failure<'_>) -> Option<Verdict> {
            panic!("a scripted panic")
        }
    }

    assert!(!survives(sqlstate::ORDINARY, |config| config.sorter(Panics)).await);
}

#[tokio::test(start_paused = true)]
async fn the_start_fails_if_no_sorter_matches() {
    let server = Server::new();
    let config = Config::new(server.url()).db_type(named("fake_b"));
    let words = ["no exception sorter", "fake_b"];
    assert_fails(Pool::connect(config.clone()).await, ErrorKind::Config, &words);
    Pool::connect(config.sorter(Says("X", Verdict::Keep))).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn the_start_fails_if_making_a_sorter_panics() {
    let server = Server::new();
    let result = Pool::connect(server.config().db_type(named("fake_c"))).await;
    assert_fails(result, ErrorKind::Config, &["`faulty` panicked"]);
}

#[tokio::test(start_paused = true)]
async fn retire_lets_the_borrower_finish_and_spares_the_others() {
    let (server, pool) = start(|config| config.initial_size(3)).await;
    let connection = pool.get().await.unwrap();
    server.once(Step::Statement, Act::fail(sqlstate::RETIRE));
    connection.execute("SELECT 1").await.unwrap_err();
    connection.execute("SELECT 1").await.unwrap();
    drop(connection);
    settle().await;
    assert_eq!((closed_for(&pool, CloseReason::Sorted), server.count(Step::Ping)), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn broken_ends_the_connection_now_and_has_the_others_validated_together() {
    let (server, pool) = start(|config| config.initial_size(4)).await;
    let held = borrow_many(&pool, 2).await;
    server.always(Step::Ping, Act::take(ms(100)));
    server.once(Step::Statement, Act::fail(sqlstate::BROKEN));
    held[0].execute("SELECT 1").await.unwrap_err();
    assert_fails(held[0].execute("SELECT 1").await, ErrorKind::ConnectionLost, &["broken"]);
    settle().await;
    assert_eq!((server.sessions(), server.count(Step::Ping)), (3, 2));
    drop(held);
    sleep(ms(200)).await;
    assert_eq!((pool.status().idle, server.count(Step::Ping)), (3, 3));
}

#[tokio::test(start_paused = true)]
async fn suspect_retires_every_connection_only_if_the_server_has_turned_read_only() {
    for (demoted, retired) in [(false, 0), (true, 3)] {
        let (server, pool) = start(|config| config.initial_size(3)).await;
        server.set_read_only(demoted);
        server.once(Step::Statement, Act::fail(sqlstate::READ_ONLY));
        pool.execute("DELETE FROM t").await.unwrap_err();
        settle().await;
        assert_eq!(closed_for(&pool, CloseReason::ReadOnly), retired);
    }
}
