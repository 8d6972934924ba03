//! The start-up sequence, and how racing first borrowers share one run of it.

use std::panic::Location;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::{StreamExt, stream};
use tokio::sync::watch;
use tokio::time::Instant;

use super::guard::PARALLEL_CONNECTS;
use super::{Handle, PoolInner, closed_error, maintenance, name_of};
use crate::clock::{Clock, Moment, within};
use crate::connect::{Opened, Opener, Outage};
use crate::connection::cleaning::validate_session;
use crate::context::PoolContext;
use crate::filter::{Chain, FilterList, PoolInfo, Setup};
use crate::session::credentials::{Credentials, LoginRecord};
use crate::session::{ConnectError, Driver, Profile};
use crate::sorter::Sorters;
use crate::target::{DbType, Target};
use crate::{Config, Error, ErrorKind, PoolId, Result};

/// The attempts to start a pool.
#[derive(Default)]
pub(super) struct Startup {
    /// The attempt under way. Its sender is dropped when it is over.
    attempt: Option<watch::Receiver<Option<Error>>>,
    pub(super) last_failure: Option<Error>,
    /// Failed starts back off as failed connects do.
    outage: Outage,
    /// The pool has no clock yet, so `outage` counts from the first attempt.
    epoch: Option<Instant>,
    logins: Arc<LoginRecord>,
    /// Turns true when the pool is closed, after which no attempt begins.
    pub(super) closed: watch::Sender<bool>,
}

impl Startup {
    fn now(&mut self) -> Moment {
        Moment::default() + self.epoch.get_or_insert_with(Instant::now).elapsed()
    }

    fn attempt_under_way(&self) -> Option<watch::Receiver<Option<Error>>> {
        self.attempt.clone().filter(|attempt| attempt.has_changed().is_ok())
    }
}

enum StartError {
    Setup(Error),
    Connect { failure: ConnectError, has_alternatives: bool },
}

impl Handle {
    /// Starts the pool, or joins the attempt under way. That runs in a task of its own, so a caller
    /// that gives up does not abort it.
    pub(super) async fn start(self: &Arc<Self>, prove_login: bool) -> Result<&PoolInner> {
        let mut has_begun_one = false;
        loop {
            let (mut attempt, mut closing) = {
                let mut startup = self.startup.lock();
                if *startup.closed.borrow() {
                    return Err(closed_error(&self.name));
                }
                if let Some(inner) = self.started.get() {
                    return Ok(inner);
                }
                let attempt = match startup.attempt_under_way() {
                    Some(attempt) if !has_begun_one => attempt,
                    // An attempt ends without a result if it panics or its runtime shuts down. If it was
                    // another caller's, this one tries again. If it was its own, that would not help.
                    _ if std::mem::replace(&mut has_begun_one, true) => {
                        let error = Error::config(format!(
                            "{} did not start: its start-up panicked, or the runtime is shutting down",
                            self.name
                        ));
                        return Err(startup.last_failure.insert(error).clone());
                    }
                    _ => self.begin_attempt(&mut startup, prove_login)?,
                };
                (attempt, startup.closed.subscribe())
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

    fn conclude(handle: &Weak<Self>, result: Result<Arc<PoolInner>, StartError>) -> Option<Error> {
        let Some(handle) = handle.upgrade() else {
            result.ok()?.begin_closing(None);
            return None;
        };
        let mut startup = handle.startup.lock();
        startup.last_failure = match result {
            Ok(inner) => {
                let inner = handle.started.get_or_init(|| inner);
                if *startup.closed.borrow() {
                    drop(startup);
                    inner.begin_closing(None);
                    return None;
                }
                None
            }
            Err(StartError::Setup(error)) => Some(error),
            Err(StartError::Connect { failure, has_alternatives }) => {
                let now = startup.now();
                startup.outage.record(failure.clone(), has_alternatives, now);
                Some(failure.error().clone())
            }
        };
        startup.last_failure.clone()
    }

    /// Allows no further attempt, and waits for at most `limit` for the one under way.
    pub(super) async fn stop_starting(&self, limit: Option<Duration>) {
        let attempt = {
            let startup = self.startup.lock();
            startup.closed.send_replace(true);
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
) -> Result<Arc<PoolInner>, StartError> {
    let profile = driver.profile();
    let dialect = profile.protocol.dialect();
    let chain = Chain::start(Setup { pool: id, dialect, config: &mut config })
        .await
        .map_err(StartError::Setup)?;

    let chosen = settle(&mut config, profile).and_then(|(db_type, target)| {
        let sorters = Sorters::choose(&config.sorters, db_type, profile.requires_sorter)?;
        let connector = driver.connector(&target, &config)?;
        Ok((db_type, target, sorters, connector))
    });
    let (db_type, target, sorters, connector) = match chosen {
        Ok(chosen) => chosen,
        Err(error) => {
            chain.close().await;
            return Err(StartError::Setup(error));
        }
    };
    let info = PoolInfo {
        id,
        name: name_of(&config, id),
        db_type,
        dialect,
        target: target.clone(),
        config,
    };
    chain.tell(|filter| filter.on_start(&info));

    let credentials = Credentials::new(&info.config, &target, logins);
    let context =
        Arc::new(PoolContext::new(info, Clock::new(profile.virtual_time), chain, sorters));
    let inner =
        PoolInner::new(context.clone(), Opener::new(context.clone(), connector, credentials));
    let initial = match open_initial(&inner, prove_login).await {
        Ok(initial) => initial,
        Err(failure) => {
            context.filters.close().await;
            return Err(StartError::Connect {
                failure,
                has_alternatives: inner.opener.has_alternatives(),
            });
        }
    };
    context.scheduler.set_runtime(tokio::runtime::Handle::try_current().ok());
    for opened in initial {
        let (mut pool, now) = (inner.lock(), context.clock.now());
        let slot = pool.reserve_slot();
        pool.install(slot, opened, now, now);
    }
    maintenance::ensure_running(&inner);

    let info = &context.info;
    let filters = context.filters.names().collect::<Vec<_>>().join(",");
    tracing::info!(pool = info.name, %id, %site, %db_type, server = %info.target, filters, "pool started");
    for note in &info.target.notes {
        tracing::info!(pool = info.name, "url: {note}");
    }
    Ok(inner)
}

/// The first connect must succeed. A later one may fail, so that a server that is short of room does
/// not keep the program from starting.
async fn open_initial(inner: &PoolInner, prove_login: bool) -> Result<Vec<Opened>, ConnectError> {
    let PoolInfo { name, config, .. } = &inner.context.info;
    if config.initial_size == 0 && !prove_login {
        return Ok(Vec::new());
    }
    let first = inner.open(true).await?;
    // A validation query that can never pass is a mistake in the settings, so it is tried now.
    if config.validation_query.is_some() {
        validate_session(&inner.context, &*first.session).await.map_err(|error| {
            match error.kind() {
                ErrorKind::ConnectionLost => {
                    ConnectError::Unavailable(error.context(ErrorKind::Connect, "validation_query"))
                }
                _ => ConnectError::Rejected(error.context(ErrorKind::Config, "validation_query")),
            }
        })?;
    }
    let mut opened = vec![first];
    let mut others = stream::iter(1..config.initial_size)
        .map(|_| inner.open(true))
        .buffer_unordered(PARALLEL_CONNECTS);
    while let Some(result) = others.next().await {
        match result {
            Ok(next) => opened.push(next),
            Err(failure) => {
                let error = failure.error().redacted();
                tracing::warn!(
                    pool = name,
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
