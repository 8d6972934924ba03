//! Where a login comes from, and what is remembered of the ones that a server has refused.

use std::collections::HashMap;
use std::error::Error as StdError;
use std::io::{self, Read};
use std::net::SocketAddr;
use std::panic::AssertUnwindSafe;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{Backoff, ConnectError};
use crate::target::{Host, Secret, Target};
use crate::{Config, Error, ErrorKind, Result};

/// Without this limit, a provider that makes a new token for each call would never have to pause.
const MAX_CHANGES_TRIED_AT_ONCE: u32 = 5;
/// The server and the source never change at the same instant, and either may be first. This
/// covers a second try of a password that came too early.
const CHANGEOVER: Duration = Duration::from_secs(6);
const LONGEST_PASSWORD_FILE: u64 = 64 << 10;

/// A name and a password.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Login {
    /// The account's name. `None` leaves it to the settings, and then to the driver.
    pub user: Option<String>,
    /// Its password.
    pub password: Option<Secret>,
}

impl Login {
    /// An account and its password.
    pub fn new(user: impl Into<String>, password: impl Into<Secret>) -> Self {
        Self { user: Some(user.into()), password: Some(password.into()) }
    }

    /// A password or token for the account that the settings name.
    pub fn password(password: impl Into<Secret>) -> Self {
        Self { user: None, password: Some(password.into()) }
    }
}

/// What the provider of [`Config::credentials`] is asked.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct LoginRequest {
    /// The server to log in to.
    pub host: Host,
    /// The account that the settings name.
    pub user: Option<String>,
    /// The server has refused the last answer, so a cached one will not do.
    pub refresh: bool,
}

pub(crate) type ProviderError = Box<dyn StdError + Send + Sync>;
pub(crate) type Provider =
    Arc<dyn Fn(LoginRequest) -> BoxFuture<'static, Result<Login, ProviderError>> + Send + Sync>;

enum Source {
    Settings,
    File(PathBuf),
    Provider(Provider),
}

/// How each host answered its last logins. It outlives a failed start.
#[derive(Default)]
pub(crate) struct LoginRecord(Mutex<HashMap<Host, Answers>>);

#[derive(Default)]
struct Answers {
    has_accepted: bool,
    refusal: Option<Refusal>,
}

struct Refusal {
    login: Login,
    error: Error,
    at: Instant,
    /// When the run of refusals began, and how often the login has changed during it.
    since: Instant,
    changes: u32,
    /// The attempts under way since the pause ended. A server may take long to refuse one.
    retries: HashMap<Option<SocketAddr>, Weak<()>>,
}

pub(crate) struct Credentials {
    source: Source,
    settings: Login,
    record: Arc<LoginRecord>,
}

impl Credentials {
    pub(crate) fn new(config: &Config, target: &Target, record: Arc<LoginRecord>) -> Self {
        let source = match (&config.credentials, &config.password_file) {
            (Some(provider), _) => Source::Provider(provider.clone()),
            (None, Some(path)) => Source::File(path.clone()),
            (None, None) => Source::Settings,
        };
        let settings = Login { user: target.user.clone(), password: target.password.clone() };
        Self { source, settings, record }
    }

    pub(crate) fn may_change(&self) -> bool {
        !matches!(self.source, Source::Settings)
    }

    /// Whom to log in to `host` as now.
    pub(crate) async fn current(&self, host: &Host) -> Result<Login> {
        let user = self.settings.user.clone();
        match &self.source {
            Source::Settings => Ok(self.settings.clone()),
            Source::File(path) => Ok(Login { user, password: Some(read_password(path).await?) }),
            Source::Provider(provider) => {
                let refresh = self.record.0.lock().get(host).is_some_and(|it| it.refusal.is_some());
                let request = LoginRequest { host: host.clone(), user: user.clone(), refresh };
                let failed = |what| {
                    Error::new(ErrorKind::Connect, format!("the credentials provider {what}"))
                };
                match AssertUnwindSafe(async { provider(request).await }).catch_unwind().await {
                    Ok(Ok(login)) => Ok(Login { user: login.user.or(user), ..login }),
                    // The provider's message may hold a secret. As the error's detail it stays out of logs and reports.
                    Ok(Err(error)) => Err(failed("failed").with_detail(&error).with_source(error)),
                    Err(_panic) => Err(failed("panicked")),
                }
            }
        }
    }

    /// Makes an `attempt` with the current login, and after a refusal one more if that has changed.
    /// A login that has just been refused gets the same error again, without an attempt.
    pub(crate) async fn log_in<T, F: Future<Output = Result<T, ConnectError>>>(
        &self,
        host: &Host,
        address: Option<SocketAddr>,
        attempt: impl Fn(Login) -> F,
    ) -> Result<T, ConnectError> {
        let mut may_retry = self.may_change();
        loop {
            let login = self.current(host).await.map_err(ConnectError::Unavailable)?;
            let _under_way = self
                .claim_attempt(host, address, &login)
                .map_err(|error| self.judge(host, error))?;
            match attempt(login.clone()).await {
                Err(ConnectError::Rejected(error)) => {
                    self.note_refusal(host, login, error.clone());
                    if !std::mem::take(&mut may_retry) {
                        return Err(self.judge(host, error));
                    }
                }
                Err(unavailable) => return Err(unavailable),
                Ok(done) => {
                    let answers = Answers { has_accepted: true, refusal: None };
                    self.record.0.lock().insert(host.clone(), answers);
                    return Ok(done);
                }
            }
        }
    }

    /// The refusal that still stands, or else what to hold during the attempt.
    fn claim_attempt(
        &self,
        host: &Host,
        address: Option<SocketAddr>,
        login: &Login,
    ) -> Result<Arc<()>> {
        let (claim, mut record) = (Arc::new(()), self.record.0.lock());
        let refusal = record.get_mut(host).and_then(|answers| answers.refusal.as_mut());
        if let Some(refusal) = refusal
            && (refusal.login == *login || refusal.changes >= MAX_CHANGES_TRIED_AT_ONCE)
        {
            refusal.retries.retain(|_, retry| retry.strong_count() > 0);
            if refusal.at.elapsed() < Backoff::AFTER_REJECTION
                || refusal.retries.contains_key(&address)
            {
                return Err(refusal.error.clone());
            }
            refusal.retries.insert(address, Arc::downgrade(&claim));
        }
        Ok(claim)
    }

    fn note_refusal(&self, host: &Host, login: Login, error: Error) {
        let mut record = self.record.0.lock();
        let refusal = &mut record.entry(host.clone()).or_default().refusal;
        let at = Instant::now();
        let (since, changes) = refusal.as_ref().map_or((at, 0), |last| {
            (last.since, last.changes.saturating_add(u32::from(last.login != login)))
        });
        *refusal = Some(Refusal { login, error, at, since, changes, retries: HashMap::new() });
    }

    /// Borrowers wait out what looks like a change of password, and fail at once otherwise.
    fn judge(&self, host: &Host, error: Error) -> ConnectError {
        let is_changeover = self.record.0.lock().get(host).is_some_and(|answers| {
            answers.has_accepted
                && answers.refusal.as_ref().is_none_or(|last| last.since.elapsed() < CHANGEOVER)
        });
        match self.may_change() && is_changeover {
            true => ConnectError::Unavailable(error),
            false => ConnectError::Rejected(error),
        }
    }
}

async fn read_password(path: &Path) -> Result<Secret> {
    let owned = path.to_owned();
    let read = tokio::task::spawn_blocking(move || {
        let file = std::fs::File::open(owned)?;
        let text = io::read_to_string(file.take(LONGEST_PASSWORD_FILE + 1))?;
        // Editors and `echo` add these. Spaces may be part of a password.
        match text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']) {
            _ if text.len() as u64 > LONGEST_PASSWORD_FILE => {
                Err(io::Error::other("it is over 64 KiB"))
            }
            "" => Err(io::Error::other("it is empty")),
            lines if lines.contains('\n') => Err(io::Error::other("it has more than one line")),
            password => Ok(Secret::new(password)),
        }
    });
    read.await
        .unwrap_or_else(|error| Err(error.into()))
        .map_err(|error| Error::new(ErrorKind::Connect, format!("password_file {path:?}: {error}")))
}
