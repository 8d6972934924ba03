//! A logged-in tokio-postgres client, its connection task and its tap.

use std::future::poll_fn;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock};

use pool_core::driver::ConnectError;
use pool_core::target::Host;
use pool_core::tls::{AttemptError, Encryption};
use pool_core::{Error, ErrorKind, Result};
use tokio::sync::{
    Mutex, Notify, RwLock, RwLockMappedWriteGuard, RwLockReadGuard, RwLockWriteGuard,
};
use tokio::task::{AbortHandle, JoinHandle};
use tokio_postgres::config::{self, SslMode, SslNegotiation};
use tokio_postgres::error::SqlState;
use tokio_postgres::{AsyncMessage, CancelToken, Client, Notification, SimpleQueryMessage};

use super::proxy::Mode;
use super::route::{Route, Tapper};
use super::tap::ServerState;
use super::unnamed::Unnamed;
use crate::error::{convert, lost};
use crate::url::{ChannelBinding, Settings};

pub(crate) struct Wire {
    /// Statements share it, `raw()` has it alone, and closing takes it. Nobody ever waits for it.
    client: RwLock<Option<Client>>,
    pub(crate) server: Arc<ServerState>,
    events: Arc<TaskEvents>,
    route: Route,
    cancel_token: CancelToken,
    task: Mutex<JoinHandle<()>>,
    abort: AbortHandle,
}

/// What tokio-postgres reports only to the task that polls its connection.
#[derive(Default)]
struct TaskEvents {
    /// Why the connection has closed. The driver tells a query only that it is closed.
    ended: OnceLock<Error>,
    task_ended: Notify,
    on_notification: OnceLock<Box<dyn Fn(Notification) + Send + Sync>>,
}

/// Marks the connection closed however its task ends.
struct TaskGuard(Arc<TaskEvents>, Arc<ServerState>);

impl Drop for TaskGuard {
    fn drop(&mut self) {
        self.0.ended.get_or_init(|| lost("the connection is closed"));
        self.0.task_ended.notify_waiters();
        self.1.stop_failing();
    }
}

const PGBOUNCER_REFUSALS: [&str; 4] =
    ["authentication failed", "no such ", "unsupported startup parameter", "SSL required"];

fn login_failure(error: tokio_postgres::Error, route: &Route, wished: Encryption) -> AttemptError {
    if let Some(failure) = AttemptError::of_tls(&error) {
        return failure;
    }
    let message = error.as_db_error().map_or("", |report| report.message());
    let may_pass = match error.code() {
        // PgBouncer gives this one code for all its refusals.
        Some(&SqlState::PROTOCOL_VIOLATION) => {
            !PGBOUNCER_REFUSALS.iter().any(|refusal| message.contains(refusal))
        }
        // Connection trouble, lack of resources, start-up or shutdown, an internal error.
        Some(state) => {
            ["08", "53", "57", "58", "XX"].iter().any(|class| state.code().starts_with(class))
        }
        None => !["authentication error", "invalid configuration"].contains(&&*error.to_string()),
    };
    // pg_hba.conf can have other rules for the other way. A wrong password is not sent in the clear.
    let is_this_way = match (wished, route.encryption) {
        (Encryption::Never, _) => error.code().is_some(),
        (_, Encryption::Never) => false,
        _ => error.code() == Some(&SqlState::INVALID_AUTHORIZATION_SPECIFICATION),
    };
    let error = convert(error);
    let error =
        if may_pass { ConnectError::Unavailable(error) } else { ConnectError::Rejected(error) };
    if is_this_way { AttemptError::ThisWay(error) } else { AttemptError::EitherWay(error) }
}

impl Wire {
    pub(super) async fn connect(
        mut route: Route,
        schema_changes: Arc<AtomicU64>,
    ) -> Result<Self, AttemptError> {
        let login = route.endpoint.login().await;
        let login =
            login.map_err(|error| AttemptError::EitherWay(ConnectError::Unavailable(error)))?;
        let (target, settings) = (route.endpoint.target(), &route.settings);
        let mut config = tokio_postgres::Config::new();
        config.ssl_mode(SslMode::Require).ssl_negotiation(SslNegotiation::Direct);
        config.channel_binding(match settings.channel_binding {
            ChannelBinding::Disable => config::ChannelBinding::Disable,
            ChannelBinding::Prefer => config::ChannelBinding::Prefer,
            ChannelBinding::Require => config::ChannelBinding::Require,
        });
        login.user.map(|user| config.user(user));
        login.password.map(|password| config.password(password.expose()));
        target.database.as_ref().map(|database| config.dbname(database));
        settings.options().map(|options| config.options(options));
        settings.application_name.as_ref().map(|name| config.application_name(name));

        let wished = route.encryption;
        let (mut socket, end_point) = route.open().await?;
        let server = Arc::new(ServerState::new(schema_changes));
        if route.mode == Mode::Transaction {
            socket = Box::new(Unnamed::new(socket, server.type_look_up.clone()));
        }
        let (client, mut connection) = config
            .connect_raw(socket, Tapper { server: server.clone(), end_point })
            .await
            .map_err(|error| login_failure(error, &route, wished))?;

        let events = Arc::new(TaskEvents::default());
        let guard = TaskGuard(events.clone(), server.clone());
        let task = tokio::spawn(async move {
            let guard = guard;
            while let Some(message) = poll_fn(|cx| connection.poll_message(cx)).await {
                match (message, guard.0.on_notification.get()) {
                    (Ok(AsyncMessage::Notification(it)), Some(deliver)) => deliver(it),
                    // Notices may echo users' data.
                    (Ok(_), _) => {}
                    (Err(error), _) => {
                        guard.0.ended.get_or_init(|| {
                            convert(error)
                                .context(ErrorKind::ConnectionLost, "the connection is broken")
                        });
                        break;
                    }
                }
            }
        });
        let cancel_token = client.cancel_token();
        Ok(Self {
            client: RwLock::new(Some(client)),
            server,
            events,
            route,
            cancel_token,
            abort: task.abort_handle(),
            task: Mutex::new(task),
        })
    }

    #[inline]
    pub(crate) fn closed(&self) -> Option<Error> {
        self.events.ended.get().cloned()
    }

    /// Waits until the connection has closed, and tells why.
    pub(crate) async fn until_closed(&self) -> Error {
        let task_ended = self.events.task_ended.notified();
        if self.closed().is_none() {
            task_ended.await;
        }
        self.unavailable()
    }

    /// Has the connection's task pass notifications to `deliver`; without one it drops them.
    pub(crate) fn on_notification(&self, deliver: impl Fn(Notification) + Send + Sync + 'static) {
        self.events.on_notification.get_or_init(|| Box::new(deliver));
    }

    pub(super) fn settings(&self) -> &Settings {
        &self.route.settings
    }

    #[inline]
    pub(super) fn mode(&self) -> Mode {
        self.route.mode
    }

    pub(super) fn host(&self) -> &Host {
        self.route.endpoint.host()
    }

    pub(super) fn is_encrypted(&self) -> bool {
        self.route.encryption != Encryption::Never
    }

    fn unavailable(&self) -> Error {
        self.closed().unwrap_or_else(|| lost("the connection is closed"))
    }

    #[inline]
    pub(crate) fn client(&self) -> Result<RwLockReadGuard<'_, Client>> {
        let client = self
            .client
            .try_read()
            .ok()
            .and_then(|client| RwLockReadGuard::try_map(client, Option::as_ref).ok());
        client.ok_or_else(|| self.unavailable())
    }

    pub(crate) fn client_mut(&self) -> Result<RwLockMappedWriteGuard<'_, Client>> {
        self.server.failures.begin_raw_use();
        let client = self
            .client
            .try_write()
            .ok()
            .and_then(|client| RwLockWriteGuard::try_map(client, Option::as_mut).ok());
        client.ok_or_else(|| self.unavailable())
    }

    /// Every error of the server's that a caller gets must pass here, or [`Self::drain`] gives it again.
    pub(crate) fn convert(&self, error: tokio_postgres::Error) -> Error {
        if let Some(report) = error.as_db_error() {
            self.server.failures.claim(Some(report.code().code()), report.message());
        }
        self.closed().filter(|_| error.is_closed()).unwrap_or_else(|| convert(error))
    }

    /// Converts a statement's error, once the transaction status after it is known.
    pub(crate) async fn settle(&self, error: tokio_postgres::Error) -> Error {
        if error.as_db_error().is_some() {
            self.server.ready_after_error().await;
        }
        self.convert(error)
    }

    pub(crate) async fn simple_query(&self, sql: &str) -> Result<Vec<SimpleQueryMessage>> {
        let result = self.client()?.simple_query(sql).await;
        match result {
            Ok(messages) => Ok(messages),
            Err(error) => Err(self.settle(error).await),
        }
    }

    /// The first column of each row.
    pub(crate) async fn values(&self, sql: &str) -> Result<Vec<Option<String>>> {
        let rows = self.simple_query(sql).await?.into_iter().filter_map(|message| match message {
            SimpleQueryMessage::Row(row) => Some(row.try_get(0).ok().flatten().map(str::to_owned)),
            _ => None,
        });
        Ok(rows.collect())
    }

    /// `None` if the server has refused a question of ours, as one that only shares the protocol may.
    pub(super) fn unless_refused<T>(&self, answer: Result<T>) -> Result<Option<T>> {
        match answer {
            Err(error) if error.kind() == ErrorKind::Database && self.closed().is_none() => {
                Ok(None)
            }
            answer => answer.map(Some),
        }
    }

    /// A [`drain`](Self::drain) for a caller that reports the failure itself.
    pub(crate) async fn barrier(&self) -> Result<()> {
        self.drain().await.map(drop)
    }

    /// Returns once everything sent before has been answered, and proves that replies are in step.
    /// They are not after a `COPY FROM` that failed to start: the server then sends one
    /// ReadyForQuery too many, which a plain Sync would take for its own.
    ///
    /// Gives the oldest error of the server's that no caller has been given.
    pub(super) async fn drain(&self) -> Result<Option<Error>> {
        loop {
            match self.simple_query("").await {
                Ok(reply) if matches!(reply[..], [SimpleQueryMessage::CommandComplete(_)]) => {
                    return Ok(self.server.failures.take_unclaimed().map(|report| {
                        let detail = report.message.clone();
                        Error::database(report).with_detail(detail)
                    }));
                }
                Ok(_) => return Err(lost("the server's replies are out of step")),
                // A cancel that was meant for the previous statement has hit this one.
                Err(error) if error.sqlstate() == Some("57014") => {}
                Err(error) => return Err(error),
            }
        }
    }

    pub(super) async fn cancel(&self) -> Result<()> {
        let opened = self.route.clone().open().await;
        let (socket, end_point) =
            opened.map_err(|failure| ConnectError::from(failure).error().clone())?;
        let tapper = Tapper { server: Arc::default(), end_point };
        self.server.failures.expect_cancel();
        self.cancel_token.cancel_query_raw(socket, tapper).await.map_err(convert)
    }

    /// Logs in a second time as part of the connect that opened this, and so with its credentials.
    pub(super) async fn twin(&self) -> Result<Self, AttemptError> {
        Self::connect(self.route.clone(), Arc::default()).await
    }

    /// Logs in once more, the way that this session did.
    pub(super) async fn side_connection(&self) -> Result<Self> {
        let attempt = |endpoint| async {
            Ok(Self::connect(Route { endpoint, ..self.route.clone() }, Arc::default()).await?)
        };
        self.route.endpoint.connect(attempt).await.map_err(|failure| failure.error().clone())
    }

    /// The driver sends `Terminate` when its client is dropped.
    pub(super) async fn close(&self) {
        self.client.write().await.take();
        let _aborted = (&mut *self.task.lock().await).await;
    }

    pub(crate) fn abort(&self) {
        self.abort_with(lost("the connection is closed"));
    }

    pub(crate) fn abort_with(&self, reason: Error) {
        self.events.ended.get_or_init(|| reason);
        self.abort.abort();
    }
}

impl Drop for Wire {
    fn drop(&mut self) {
        self.abort.abort();
    }
}
