//! The start-up sequence, and how racing first borrowers share one run of it.

use std::panic::Location;
use std::sync::{Arc, Weak};
use std::time::Duration;

use crossbeam_utils::atomic::AtomicCell;
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::Instant;

use super::desk::PARALLEL_CONNECTS;
use super::ledger::Ledger;
use super::open::{Opened, Opener};
use super::outage::Outage;
use super::{Handle, Shared, closed_error, name_of};
use crate::catalog::{Catalog, Policy};
use crate::clock::{AtomicMoment, Clock, Moment, within};
use crate::filter::{Chain, FilterList, PoolInfo, Setup};
use crate::session::credentials::{Credentials, LoginRecord};
use crate::session::{ConnectError, Driver, Profile};
use crate::shelf::Shelf;
use crate::sorter::Sorters;
use crate::target::{DbType, Target};
use crate::text_cache::TextCache;
use crate::{Config, Error, ErrorKind, Limits, PoolId, Result, validator};

/// How a pool's start stands.
pub(super) struct Startup {
    /// The attempt under way. Its sender is dropped when it is over.
    attempt: Option<watch::Receiver<Option<Error>>>,
    last_failure: Option<Error>,
    /// Failed starts back off as failed connects do, by the time since `epoch`.
    outage: Outage,
    epoch: Instant,
    logins: Arc<LoginRecord>,
    pub(super) closed: bool,
    /// Rings when `closed` is set.
    closing: watch::Sender<()>,
}

impl Default for Startup {
    fn default() -> Self {
        Self {
            attempt: None,
            last_failure: None,
            outage: Outage::default(),
            epoch: Instant::now(),
            logins: Arc::default(),
            closed: false,
            closing: watch::Sender::new(()),
        }
    }
}

impl Startup {
    pub(super) fn failure(&self) -> Option<&Error> {
        self.last_failure.as_ref()
    }

    fn now(&self) -> Moment {
        Moment::default() + self.epoch.elapsed()
    }

    fn attempt_under_way(&self) -> Option<watch::Receiver<Option<Error>>> {
        self.attempt.clone().filter(|attempt| attempt.has_changed().is_ok())
    }
}

enum Failure {
    Setup(Error),
    Connect { failure: ConnectError, has_alternatives: bool },
}

impl Handle {
    /// Starts the pool, or joins the attempt under way. That runs in a task of its own, so a caller
    /// that gives up does not abort it.
    pub(super) async fn start(self: &Arc<Self>, prove_login: bool) -> Result<&Arc<Shared>> {
        let mut has_begun_one = false;
        loop {
            let (mut attempt, mut closing) = {
                let mut startup = self.startup.lock();
                if startup.closed {
                    return Err(closed_error(&self.name));
                }
                if let Some(shared) = self.started.get() {
                    return Ok(shared);
                }
                let attempt = match startup.attempt_under_way() {
                    Some(attempt) if !has_begun_one => attempt,
                    // Another caller's attempt may have ended with that caller's runtime. If this
                    // one's own has ended without a word, so would the next.
                    _ if std::mem::replace(&mut has_begun_one, true) => {
                        let error = Error::config(format!(
                            "{} did not start: its start-up panicked, or the runtime is shutting down",
                            self.name
                        ));
                        return Err(startup.last_failure.insert(error).clone());
                    }
                    _ => self.begin_attempt(&mut startup, prove_login)?,
                };
                (attempt, startup.closing.subscribe())
            };
            tokio::select! {
                biased;
                _ = closing.changed() => continue,
                () = until_over(&mut attempt) => {}
            }
            if let Some(error) = attempt.borrow().clone() {
                return Err(error);
            }
        }
    }

    fn begin_attempt(
        self: &Arc<Self>,
        startup: &mut Startup,
        prove_login: bool,
    ) -> Result<watch::Receiver<Option<Error>>> {
        let now = startup.now();
        if let Some(error) = startup.outage.rejection(now) {
            return Err(error.clone());
        }
        let runtime = tokio::runtime::Handle::try_current()
            .map_err(|_| Error::config("a pool must be used inside a tokio runtime"))?;
        let pause = startup.outage.retry_at() - now;
        let (report, attempt) = watch::channel(None);
        startup.attempt = Some(attempt.clone());
        let (id, site, driver, config) =
            (self.id, self.site, self.driver.clone(), self.config.clone());
        let (handle, logins) = (Arc::downgrade(self), startup.logins.clone());
        runtime.spawn(async move {
            if !pause.is_zero() {
                tokio::time::sleep(pause).await;
            }
            let result = start(id, site, &*driver, config, logins, prove_login).await;
            report.send_replace(Self::conclude(&handle, result));
        });
        Ok(attempt)
    }

    fn conclude(handle: &Weak<Self>, result: Result<Arc<Shared>, Failure>) -> Option<Error> {
        let Some(handle) = handle.upgrade() else {
            result.ok()?.begin_closing(None);
            return None;
        };
        let mut startup = handle.startup.lock();
        startup.last_failure = match result {
            Ok(shared) => {
                let shared = handle.started.get_or_init(|| shared);
                if startup.closed {
                    drop(startup);
                    shared.begin_closing(None);
                    return None;
                }
                None
            }
            Err(Failure::Setup(error)) => Some(error),
            Err(Failure::Connect { failure, has_alternatives }) => {
                let now = startup.now();
                startup.outage.has_alternatives = has_alternatives;
                startup.outage.record(failure.clone(), now);
                Some(failure.error().clone())
            }
        };
        startup.last_failure.clone()
    }

    /// Allows no further attempt, and waits for at most `limit` for the one under way.
    pub(super) async fn stop_starting(&self, limit: Option<Duration>) {
        let attempt = {
            let mut startup = self.startup.lock();
            startup.closed = true;
            startup.closing.send_replace(());
            startup.attempt_under_way()
        };
        if let Some(mut attempt) = attempt.filter(|_| self.started.get().is_none()) {
            within(limit, until_over(&mut attempt)).await;
        }
    }
}

async fn until_over(attempt: &mut watch::Receiver<Option<Error>>) {
    while attempt.changed().await.is_ok() {}
}

/// Finds without I/O what start-up is sure to refuse.
pub(super) fn check_early(config: &Config, driver: &dyn Driver) -> Result<()> {
    if FilterList::choose(config)?.iter().any(|filter| filter.may_amend_settings()) {
        return Ok(());
    }
    settle(&mut config.clone(), driver.profile()).map(drop)
}

/// Settles `db_type`, reads the URL, fills in the defaults that depend on them, and checks it all.
fn settle(config: &mut Config, profile: Profile) -> Result<(DbType, Target)> {
    if config.url.trim().is_empty() {
        return Err(Error::config("url is not set"));
    }
    let mut target = profile.protocol.parse(&config.url)?;
    let db_type = config.db_type.unwrap_or(target.db_type);
    profile
        .protocol
        .check(db_type)
        .map_err(|error| Error::config(format!("db_type = {db_type}: {error}")))?;
    config.db_type = Some(db_type);

    target.user = config.user.clone().or(target.user);
    target.password = config.password.clone().or(target.password);
    let connect_timeout = target.connect_timeout.or(config.connect_limit());
    config.connect_timeout.get_or_insert(connect_timeout);
    config.validate_after_idle.get_or_insert(Some(profile.validate_after_idle));
    config.statement_cache_size.get_or_insert(profile.statement_cache_size);
    config.check()?;
    Ok((db_type, target))
}

async fn start(
    id: PoolId,
    site: &'static Location<'static>,
    driver: &dyn Driver,
    mut config: Config,
    logins: Arc<LoginRecord>,
    prove_login: bool,
) -> Result<Arc<Shared>, Failure> {
    let profile = driver.profile();
    let dialect = profile.protocol.dialect();
    let chain = Chain::start(Setup { pool: id, dialect, config: &mut config })
        .await
        .map_err(Failure::Setup)?;

    let chosen = settle(&mut config, profile).and_then(|(db_type, target)| {
        let sorters = Sorters::choose(&config.sorters, db_type, profile.requires_sorter)?;
        let connector = driver.connector(&target, &config)?;
        Ok((db_type, target, sorters, connector))
    });
    let (db_type, target, sorters, connector) = match chosen {
        Ok(chosen) => chosen,
        Err(error) => {
            chain.close().await;
            return Err(Failure::Setup(error));
        }
    };
    let validator = config
        .validator
        .clone()
        .unwrap_or_else(|| Arc::new(validator::Standard(config.validation_query.clone())));
    let info = PoolInfo {
        id,
        name: name_of(&config, id),
        db_type,
        dialect,
        target: target.clone(),
        config,
    };
    chain.tell(|filter| filter.on_start(&info));

    let config = &info.config;
    let credentials = Credentials::new(config, &target, logins);
    let pool = Arc::new(Shared {
        shelf: Shelf::new(config.max_active, Ledger::new(config)),
        clock: Clock::new(profile.virtual_time),
        trusted_for: config.validate_after_idle.flatten().filter(|_| config.test_while_idle),
        plain_returns: chain.is_empty()
            && config.remove_abandoned.is_none()
            && !config.test_on_return,
        limits: AtomicCell::new(Limits::of(config)),
        texts: TextCache::new(),
        catalog: Arc::new(Catalog::new(Policy::new(config, dialect))),
        opener: Opener::new(connector, target, credentials),
        runtime: Mutex::new(None),
        alarm: AtomicMoment::new(Moment::NEVER),
        bell: Notify::new(),
        closing: watch::Sender::new(false),
        closed: watch::Sender::new(None),
        chain,
        info,
        sorters,
        validator,
    });

    let initial = match pool.open_initial(prove_login).await {
        Ok(initial) => initial,
        Err(failure) => {
            pool.chain.close().await;
            let has_alternatives = pool.opener.has_alternatives();
            return Err(Failure::Connect { failure, has_alternatives });
        }
    };
    pool.launch(initial);

    let info = &pool.info;
    let filters = pool.chain.names().collect::<Vec<_>>().join(",");
    tracing::info!(pool = info.name, %id, %site, %db_type, server = %info.target, filters, "pool started");
    for note in &info.target.notes {
        tracing::info!(pool = info.name, "url: {note}");
    }
    Ok(pool)
}

impl Shared {
    /// The first connect must succeed. After that a server that is short of room does not keep the
    /// program from starting.
    async fn open_initial(
        self: &Arc<Self>,
        prove_login: bool,
    ) -> Result<Vec<Opened>, ConnectError> {
        let config = &self.info.config;
        if config.initial_size == 0 && !prove_login {
            return Ok(Vec::new());
        }
        let first = self.open().await?;
        // A validation that can never pass is a mistake in the settings, best heard of now.
        if config.validation_query.is_some() {
            self.validate(&*first.session).await.map_err(|error| match error.kind() {
                ErrorKind::ConnectionLost => {
                    ConnectError::Unavailable(error.context(ErrorKind::Connect, "validation_query"))
                }
                _ => ConnectError::Rejected(error.context(ErrorKind::Config, "validation_query")),
            })?;
        }
        let mut opened = vec![first];
        let mut others = stream::iter(1..config.initial_size)
            .map(|_| self.open())
            .buffer_unordered(PARALLEL_CONNECTS);
        while let Some(result) = others.next().await {
            match result {
                Ok(next) => opened.push(next),
                Err(failure) => {
                    let error = failure.error().redacted();
                    tracing::warn!(
                        pool = self.info.name,
                        opened = opened.len(),
                        error,
                        "cannot reach initial_size"
                    );
                    break;
                }
            }
        }
        Ok(opened)
    }

    fn launch(self: &Arc<Self>, initial: Vec<Opened>) {
        *self.runtime.lock() = tokio::runtime::Handle::try_current().ok();
        let now = self.clock.now();
        let mut desk = self.desk();
        desk.outage.has_alternatives = self.opener.has_alternatives();
        for opened in initial {
            let slot = desk.reserve_slot();
            desk.install(slot, opened, now, now);
        }
        drop(desk);
        self.ensure_upkeep();
        self.ensure_hosts_are_tended();
    }
}
