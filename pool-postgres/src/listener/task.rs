//! The task that owns a listener's connection: it watches it, replaces it and listens again.

use std::any::Any;
use std::collections::BTreeSet;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use pool_core::driver::{Backoff, ConnectError, DriverPool, Session};
use pool_core::sql::{Dialect, quote_identifier};
use pool_core::{Error, Result};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{sleep, timeout};

use super::ListenerEvent;
use super::inbox::Inbox;
use crate::error::lost;
use crate::session::PgSession;

/// A listener sends nothing by itself, so only a ping finds that the network has gone silent.
const PING_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Clone, Copy)]
pub(super) enum Change {
    Listen,
    Unlisten,
}

impl Change {
    fn sql(self, channel: &str) -> String {
        let verb = if let Self::Listen = self { "LISTEN" } else { "UNLISTEN" };
        format!("{verb} {};", quote_identifier(channel, Dialect::Postgres))
    }
}

pub(super) struct Request {
    pub(super) change: Change,
    pub(super) channel: String,
    pub(super) reply: oneshot::Sender<Result<()>>,
}

pub(super) struct ListenerTask {
    pool: DriverPool,
    inbox: Arc<Inbox>,
}

/// The channels that the user wants, and the requests that change them.
struct Subscriptions {
    channels: BTreeSet<String>,
    requests: mpsc::Receiver<Request>,
}

impl Subscriptions {
    fn settle(&mut self, request: Request, outcome: Result<()>) {
        match request.change {
            _ if outcome.is_err() => {}
            Change::Listen => _ = self.channels.insert(request.channel),
            Change::Unlisten => _ = self.channels.remove(&request.channel),
        }
        let _caller_gave_up = request.reply.send(outcome);
    }
}

/// Silence past `limit` ends the session, since it is then out of step.
async fn within<T>(
    session: &PgSession,
    (setting, limit): (&str, Option<Duration>),
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    timeout(limit.unwrap_or(Duration::MAX), work).await.unwrap_or_else(|_| {
        let silence = lost(format!("the server gave no answer within {setting}"));
        session.wire.abort_with(silence.clone());
        Err(silence)
    })
}

impl ListenerTask {
    /// Connects, and leaves the rest to a task that ends when the sender is dropped.
    pub(super) async fn start(
        pool: DriverPool,
        inbox: Arc<Inbox>,
    ) -> Result<mpsc::Sender<Request>> {
        let task = Self { pool, inbox };
        let session = task.open().await.map_err(|failure| failure.error().clone())?;
        let (sender, requests) = mpsc::channel(1);
        tokio::spawn(task.run(session, Subscriptions { channels: BTreeSet::new(), requests }));
        Ok(sender)
    }

    async fn open(&self) -> Result<Arc<PgSession>, ConnectError> {
        let session: Box<dyn Any + Send + Sync> = self.pool.open_dedicated().await?;
        let session = session.downcast::<PgSession>().expect("this driver's pool opened it");
        if session.is_shared() {
            return Err(ConnectError::Rejected(Error::refused(
                "LISTEN needs a server session of its own: use a pool that connects past PgBouncer",
            )));
        }
        let inbox = self.inbox.clone();
        session.wire.on_notification(move |it| inbox.put(ListenerEvent::Notification(it)));
        Ok(session.into())
    }

    async fn run(self, mut session: Arc<PgSession>, mut subscriptions: Subscriptions) {
        let limit = self.pool.config().cleanup_timeout.unwrap_or(Duration::MAX);
        let keep = async {
            while let Some(error) = self.watch(&session, &mut subscriptions).await {
                self.inbox.put(ListenerEvent::Lost(error.clone()));
                session.abort();
                // A backend that nobody reads from would block the server's queue of notifications.
                let old = session.clone();
                tokio::spawn(timeout(limit, async move { old.terminate(true).await }));
                let Some(new) = self.reconnect(&mut subscriptions, error).await else { return };
                session = new;
                self.inbox.put(ListenerEvent::Missed);
            }
        };
        tokio::select! {
            () = keep => {}
            _ = self.pool.closing() => {}
        }
        drop(subscriptions);
        let _aborted_if_late = timeout(limit, session.close()).await;
    }

    async fn query(&self, session: &PgSession, sql: &str) -> Result<()> {
        let limit = ("query_timeout", self.pool.config().query_timeout);
        within(session, limit, session.query(sql)).await.map(drop)
    }

    /// Serves requests until the session is lost, or the listener is dropped (`None`).
    async fn watch(&self, session: &PgSession, subscriptions: &mut Subscriptions) -> Option<Error> {
        let config = self.pool.config();
        let interval = config.keep_alive_interval.unwrap_or(PING_INTERVAL).min(PING_INTERVAL);
        loop {
            tokio::select! {
                biased;
                error = session.wire.until_closed() => return Some(error),
                request = subscriptions.requests.recv() => {
                    let request = request?;
                    let outcome = self.query(session, &request.change.sql(&request.channel)).await;
                    subscriptions.settle(request, outcome);
                }
                () = sleep(interval) => {
                    let limit = ("validation_timeout", config.validation_timeout);
                    if let Err(error) = within(session, limit, session.ping()).await {
                        return Some(error);
                    }
                }
            }
        }
    }

    /// Tries until a session listens on all channels, or the listener is dropped (`None`).
    async fn reconnect(
        &self,
        subscriptions: &mut Subscriptions,
        mut cause: Error,
    ) -> Option<Arc<PgSession>> {
        let mut backoff = Backoff::default();
        let mut pause = backoff.next_pause();
        loop {
            let mut attempt = pin!(async move {
                sleep(pause).await;
                self.open().await
            });
            let opened = loop {
                tokio::select! {
                    opened = &mut attempt => break opened,
                    request = subscriptions.requests.recv() => match request? {
                        request @ Request { change: Change::Unlisten, .. } => subscriptions.settle(request, Ok(())),
                        request => subscriptions.settle(request, Err(cause.clone())),
                    }
                }
            };
            pause = backoff.next_pause();
            cause = match opened {
                Ok(session) => {
                    let sql = subscriptions.channels.iter().map(|name| Change::Listen.sql(name));
                    match self.query(&session, &sql.collect::<String>()).await {
                        Ok(()) => return Some(session),
                        Err(error) => error,
                    }
                }
                Err(ConnectError::Unavailable(error)) => error,
                Err(ConnectError::Rejected(error)) => {
                    pause = Backoff::AFTER_REJECTION;
                    // A rejected login is unlikely to mend by itself, so the user is told.
                    self.inbox.put(ListenerEvent::Lost(error.clone()));
                    error
                }
            };
        }
    }
}
