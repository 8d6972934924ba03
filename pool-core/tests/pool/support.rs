//! What the tests share.

use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use pool_core::filter::{
    Borrowed, Connected, Discarded, Ending, Filter, Outcome, PoolInfo, Returned, Setup, Sql,
    Statement, TransactionEvent,
};
use pool_core::{CloseReason, Config, Error, ErrorKind, Result, Status, async_trait};
pub(crate) use pool_testkit::fake::{Act, Connection, Pool, Server, Step, sqlstate};
use tokio::task::JoinHandle;
use tokio::time::Instant;
pub(crate) use tokio::time::{sleep, timeout};

pub(crate) const fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

pub(crate) const fn secs(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// A new server, and a started pool on it.
pub(crate) async fn start(settings: impl FnOnce(Config) -> Config) -> (Server, Pool) {
    let server = Server::new();
    let pool = Pool::connect(settings(server.config())).await.unwrap();
    (server, pool)
}

/// Lets every task do all that it can: paused time moves on only then.
pub(crate) async fn settle() {
    sleep(ms(1)).await;
}

pub(crate) async fn timed<T>(work: impl Future<Output = T>) -> (T, Duration) {
    let began = Instant::now();
    (work.await, began.elapsed())
}

pub(crate) async fn borrow_many(pool: &Pool, count: usize) -> Vec<Connection> {
    futures_util::future::try_join_all((0..count).map(|_| pool.get())).await.unwrap()
}

/// A borrower in a task of its own, which has got as far as it can.
pub(crate) async fn spawn_borrower(pool: &Pool) -> JoinHandle<Result<Connection>> {
    let pool = pool.clone();
    let borrower = tokio::spawn(async move { pool.get().await });
    settle().await;
    borrower
}

pub(crate) fn closed_for(pool: &Pool, reason: CloseReason) -> u64 {
    pool.report().counters.closed.get(&reason).copied().unwrap_or_default()
}

pub(crate) fn tasks() -> usize {
    tokio::runtime::Handle::current().metrics().num_alive_tasks()
}

/// Asserts an error of `kind` whose text has all the `words`.
#[track_caller]
pub(crate) fn assert_fails<T: Debug>(result: Result<T>, kind: ErrorKind, words: &[&str]) -> Error {
    let error = result.expect_err("it should have failed");
    assert_eq!(error.kind(), kind, "{error}");
    for word in words {
        assert!(error.to_string().contains(word), "no {word:?} in: {error}");
    }
    error
}

/// The hooks that [`Spy`] filters have had called, in order.
#[derive(Clone, Default)]
pub(crate) struct Journal(Arc<Mutex<Vec<String>>>);

impl Journal {
    pub(crate) fn take(&self) -> Vec<String> {
        std::mem::take(&mut self.0.lock())
    }

    /// The number of entries that contain `text`.
    pub(crate) fn count(&self, text: &str) -> usize {
        self.0.lock().iter().filter(|entry| entry.contains(text)).count()
    }

    pub(crate) fn spy(&self, name: &'static str) -> Arc<Spy> {
        self.spy_that(name, Quirk::None)
    }

    pub(crate) fn spy_that(&self, name: &'static str, quirk: Quirk) -> Arc<Spy> {
        Arc::new(Spy { name, journal: self.clone(), quirk })
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Quirk {
    None,
    PanicsIn(&'static str),
    RefusesIn(&'static str),
    Appends(&'static str),
}

/// A filter that writes each call of a hook in a journal.
pub(crate) struct Spy {
    name: &'static str,
    journal: Journal,
    quirk: Quirk,
}

impl Spy {
    fn check(&self, hook: &'static str, detail: &str) -> Result<()> {
        self.journal.0.lock().push(format!("{}.{hook} {detail}", self.name).trim_end().to_owned());
        assert!(self.quirk != Quirk::PanicsIn(hook), "a scripted panic");
        match self.quirk == Quirk::RefusesIn(hook) {
            true => Err(Error::refused("a scripted refusal")),
            false => Ok(()),
        }
    }

    fn note(&self, hook: &'static str, detail: &str) {
        self.check(hook, detail).expect("this hook cannot refuse");
    }
}

fn verdict<T>(outcome: &Result<T, &Error>) -> &'static str {
    outcome.as_ref().map_or_else(|error| error.kind().as_str(), |_| "ok")
}

#[async_trait]
impl Filter for Spy {
    async fn init(&self, _: &mut Setup<'_>) -> Result<()> {
        self.check("init", "")
    }

    fn on_start(&self, _: &PoolInfo) {
        self.note("on_start", "");
    }

    async fn before_connect(&self) -> Result<()> {
        self.check("before_connect", "")
    }

    fn on_connect(&self, event: &Connected<'_>) {
        self.note("on_connect", verdict(&event.outcome));
    }

    fn on_borrow(&self, event: &Borrowed<'_>) {
        self.note("on_borrow", verdict(&event.outcome));
    }

    fn on_return(&self, _: &Returned) {
        self.note("on_return", "");
    }

    fn on_discard(&self, event: &Discarded) {
        self.note("on_discard", event.reason.as_str());
    }

    fn rewrite(&self, sql: &str) -> Option<String> {
        self.note("rewrite", sql);
        let Quirk::Appends(text) = self.quirk else { return None };
        Some(format!("{sql}{text}"))
    }

    fn has_gate(&self) -> bool {
        true
    }

    async fn gate(&self, sql: &Sql) -> Result<()> {
        self.check("gate", sql.text())
    }

    fn before_statement(&self, statement: &mut Statement<'_>) -> Result<()> {
        self.check("before_statement", statement.sql().text())
    }

    fn after_statement(&self, _: &mut Statement<'_>, outcome: &Outcome<'_>) {
        let ending = match outcome.ending {
            Ending::Completed => "completed",
            Ending::Dropped => "dropped",
            Ending::Refused(_) => "refused",
            Ending::Failed(error) => error.kind().as_str(),
            other => panic!("{other:?}"),
        };
        self.note("after_statement", ending);
    }

    fn on_transaction(&self, event: &TransactionEvent) {
        self.note("on_transaction", &format!("{:?}", event.step));
    }

    fn tick_interval(&self) -> Duration {
        secs(60)
    }

    fn on_tick(&self, _: &Status) {
        self.note("on_tick", "");
    }

    fn report(&self) -> serde_json::Value {
        self.note("report", "");
        self.name.into()
    }

    fn reset_report(&self) {
        self.note("reset_report", "");
    }

    async fn close(&self) {
        self.note("close", "");
    }
}
