//! What a scenario is given: a database, pools and proxies, and a judge for its figures.

use std::cell::RefCell;
use std::fmt::Display;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::future::try_join_all;
use pool_core::{Config, Limits};
use pool_either::{Connection, Pool};
use pool_postgres::Pipelined;
use pool_testkit::{Flavor, Proxy, TestDb};

use crate::expect::{same, secs, until};
use crate::{Outcome, Sql};

/// Every pool's size, unless its row says otherwise.
pub const MAX_ACTIVE: usize = 4;
/// Every pool's wait, unless its row says otherwise.
pub const MAX_WAIT: Duration = secs(2);

/// What a busy machine may add to any time.
const SLACK: Duration = secs(20);

/// How strictly time is judged.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Pace {
    /// The table's own figures and default settings: for a release build on a quiet machine.
    Tight,
    /// The same outcomes, with time to spare: for tests.
    Generous,
}

struct Timing {
    what: &'static str,
    worst: Duration,
    most: Duration,
}

pub(crate) struct Stage {
    pub(crate) db: TestDb,
    pub(crate) sql: Sql,
    pub(crate) pace: Pace,
    pools: RefCell<Vec<Pool>>,
    proxies: RefCell<Vec<Rc<Proxy>>>,
    timings: RefCell<Vec<Timing>>,
    notes: RefCell<Vec<String>>,
}

impl Stage {
    pub(crate) async fn new(flavor: Flavor, pace: Pace) -> Self {
        Self::on(TestDb::new(flavor).await, pace).await
    }

    pub(crate) async fn on(db: TestDb, pace: Pace) -> Self {
        let sql = Sql(db.flavor());
        db.execute_as_user(&sql.schema()).await;
        Self {
            db,
            sql,
            pace,
            pools: RefCell::default(),
            proxies: RefCell::default(),
            timings: RefCell::default(),
            notes: RefCell::default(),
        }
    }

    pub(crate) fn by_pace<T>(&self, tight: T, generous: T) -> T {
        if self.pace == Pace::Tight { tight } else { generous }
    }

    /// A sleep that outlasts every bound, so that one that is not stopped shows.
    pub(crate) fn long_sleep(&self) -> String {
        self.sql.sleep(self.by_pace(20.0, 120.0))
    }

    /// In tests, the pool's own deadlines are long, or it would take a busy server for a dead one.
    pub(crate) fn config(&self) -> Config {
        let config =
            Config::new(self.sql.unencrypted(&self.db.url())).filters("").max_active(MAX_ACTIVE);
        match self.pace {
            Pace::Tight => config.max_wait(MAX_WAIT),
            Pace::Generous => config
                .max_wait(2 * SLACK)
                .connect_timeout(2 * SLACK)
                .validation_timeout(SLACK)
                .cleanup_timeout(SLACK),
        }
    }

    /// [`config`](Self::config), through a new proxy.
    pub(crate) fn proxied(&self) -> (Config, Rc<Proxy>) {
        let proxy = Rc::new(self.db.proxy());
        self.proxies.borrow_mut().push(proxy.clone());
        (self.config().url(self.sql.unencrypted(&self.db.url_via(&proxy))), proxy)
    }

    /// [`proxied`](Self::proxied), with the default deadlines, which are what detects silence.
    pub(crate) fn proxied_for_silence(&self) -> (Config, Rc<Proxy>) {
        let ((config, proxy), default) = (self.proxied(), Config::default());
        let config = config
            .validation_timeout(default.validation_timeout)
            .cleanup_timeout(default.cleanup_timeout);
        (config, proxy)
    }

    /// Starts a pool, which is checked after the scenario.
    pub(crate) async fn pool(&self, config: Config) -> Result<Pool> {
        Ok(self.adopt(Pool::connect(config).await?))
    }

    /// [`pool`](Self::pool), with all its connections open.
    pub(crate) async fn full_pool(&self, config: Config) -> Result<Pool> {
        self.pool(config.initial_size(MAX_ACTIVE)).await
    }

    /// Has a pool checked after the scenario.
    pub(crate) fn adopt(&self, pool: Pool) -> Pool {
        self.pools.borrow_mut().push(pool.clone());
        pool
    }

    /// Records a time. The worst of those called `what` is reported, and must not pass `most`.
    pub(crate) fn time(&self, what: &'static str, took: Duration, most: Duration) {
        let mut timings = self.timings.borrow_mut();
        match timings.iter_mut().find(|timing| timing.what == what) {
            Some(timing) => timing.worst = timing.worst.max(took),
            None => {
                timings.push(Timing { what, worst: took, most: self.by_pace(most, most + SLACK) })
            }
        }
    }

    /// Records a figure that the scenario has judged itself.
    pub(crate) fn note(&self, figure: impl Display) {
        self.notes.borrow_mut().push(figure.to_string());
    }

    /// Waits until the server runs exactly `count` of the login's statements.
    pub(crate) async fn until_running(&self, count: usize) -> Result<Duration> {
        until(&format!("the server runs {count} statements"), async || {
            self.db.sessions().await.iter().filter(|session| session.running).count() == count
        })
        .await
    }

    pub(crate) async fn until_no_transaction(&self) -> Result<Duration> {
        until("no transaction is open on the server", async || {
            !self.db.sessions().await.iter().any(|session| session.in_transaction)
        })
        .await
    }

    /// Whether `items` has this id, as an outsider sees it.
    pub(crate) async fn has_item(&self, id: i64) -> bool {
        self.db.scalar(&format!("SELECT 1 FROM items WHERE id = {id}")).await.is_some()
    }

    /// Ends all faults. Then each pool must lend four working connections at once, and the server
    /// must have just the sessions that the pools count, all idle.
    pub(crate) async fn check_pools(&self) -> Result<()> {
        for proxy in self.proxies.borrow().iter() {
            proxy.restore();
            proxy.cut_silent();
        }
        let pools = self.pools.borrow().clone();
        for pool in &pools {
            pool.set_max_wait(self.config().max_wait)?;
            for mut connection in borrow_all(&pool.with_limits(Limits::off())).await? {
                same("a query", connection.value("SELECT ?", &[7]).await?.as_deref(), Some("7"))?;
            }
        }
        let mut last_seen = String::new();
        let agreed = until("the pools' counts equal the server's", async || {
            let sessions = self.db.sessions().await;
            let counts: Vec<_> = pools.iter().map(|pool| pool.status()).collect();
            last_seen = format!("{counts:?} against {sessions:?}");
            counts.iter().all(|all| all.idle == all.total && all.opening + all.waiting == 0)
                && counts.iter().map(|all| all.total).sum::<usize>() == sessions.len()
                && sessions.iter().all(|session| !session.running && !session.in_transaction)
        });
        agreed.await.map(drop).context(last_seen)
    }

    pub(crate) fn outcome(self, result: Result<()>) -> Outcome {
        let mut outcome = Outcome { figures: self.notes.take(), problems: Vec::new() };
        for Timing { what, worst, most } in self.timings.take() {
            let figure = format!("{what} {} ms", worst.as_millis());
            if worst > most {
                outcome.problems.push(format!("{figure}, past the bound of {most:?}"));
            }
            outcome.figures.push(figure);
        }
        outcome.problems.extend(result.err().map(|error| format!("{error:#}")));
        outcome
    }
}

/// The handle for pipelined reads, which only PostgreSQL has.
pub(crate) fn pipelined(pool: &Pool) -> Option<Pipelined> {
    match pool {
        Pool::Postgres(pool) => Some(pool.pipelined()),
        Pool::MySql(_) => None,
    }
}

/// Borrows four connections at once.
pub(crate) async fn borrow_all(pool: &Pool) -> Result<Vec<Connection>> {
    let borrows = try_join_all((0..MAX_ACTIVE).map(|_| pool.get()));
    borrows.await.context("cannot borrow all four connections")
}

/// Waits until no connection is lent, being opened or under maintenance.
pub(crate) async fn until_at_rest(pool: &Pool) -> Result<Duration> {
    let at_rest = until("the pool is at rest", async || {
        let status = pool.status();
        status.idle == status.total && status.opening == 0
    });
    at_rest.await.with_context(|| format!("{:?}", pool.status()))
}

/// Checks that the pool still has the four connections that it began with.
pub(crate) async fn kept_its_sessions(pool: &Pool) -> Result<()> {
    until_at_rest(pool).await?;
    same("connections closed", pool.report().counters.closed, Default::default())
}
