//! `LISTEN`, on a connection of its own that a task keeps alive.

mod inbox;
mod task;

use std::fmt;
use std::sync::Arc;

use pool_core::{Error, ErrorKind, Result};
use tokio::sync::{mpsc, oneshot};
use tokio_postgres::Notification;

use self::inbox::Inbox;
use self::task::{Change, ListenerTask, Request};
use crate::Pool;

/// The server would cut a longer name short, and notify under that.
const LONGEST_NAME: usize = 63;

/// What a [`Listener`] has to tell.
#[derive(Clone)]
pub enum ListenerEvent {
    /// A `NOTIFY` on one of the channels.
    Notification(Notification),
    /// The connection is lost, for this reason. The listener reconnects, and then gives
    /// [`Missed`](Self::Missed).
    Lost(Error),
    /// Notifications may have been missed before this point, in an outage or because too many were
    /// unread. All channels are listened to again, so now is the time to reread what they announce.
    Missed,
}

// By hand, since a payload is the user's data.
impl fmt::Debug for ListenerEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Notification(it) => f.debug_tuple("Notification").field(&it.channel()).finish(),
            Self::Lost(error) => f.debug_tuple("Lost").field(error).finish(),
            Self::Missed => f.write_str("Missed"),
        }
    }
}

/// A connection for `LISTEN`, from [`Pool::listener`]. Dropping this closes it.
///
/// It is pinged every 10 s, or every `keep_alive_interval` if that is shorter, and counts as lost
/// after `validation_timeout` without an answer. Up to 8 MiB of notifications wait to be received.
///
/// ```no_run
/// use pool_postgres::ListenerEvent;
///
/// # async fn example(pool: pool_postgres::Pool) -> pool_core::Result<()> {
/// let mut listener = pool.listener().await?;
/// listener.listen("jobs").await?;
/// loop {
///     match listener.recv().await? {
///         ListenerEvent::Notification(job) => println!("job {}", job.payload()),
///         ListenerEvent::Lost(error) => eprintln!("reconnecting: {error}"),
///         ListenerEvent::Missed => println!("look for jobs in the table"),
///     }
/// }
/// # }
/// ```
pub struct Listener {
    requests: mpsc::Sender<Request>,
    inbox: Arc<Inbox>,
}

impl Pool {
    /// Opens a connection for `LISTEN` with this pool's URL, credentials and `init_sql`. It does not
    /// count against `max_active`, and ends when the pool is closed.
    ///
    /// # Errors
    /// If no connection can be opened, the pool is closed, or a proxy shares its sessions with
    /// others.
    pub async fn listener(&self) -> Result<Listener> {
        let pool = self.driver_pool().clone();
        let inbox = Arc::new(Inbox::default());
        let requests = ListenerTask::start(pool, inbox.clone()).await?;
        Ok(Listener { requests, inbox })
    }
}

impl Listener {
    /// Listens on the channel of exactly this name, as `pg_notify` spells it. After `Ok` its
    /// notifications arrive.
    ///
    /// # Errors
    /// If the name is not a possible channel name, the connection is down, or the pool is closed.
    pub async fn listen(&self, channel: &str) -> Result<()> {
        self.request(Change::Listen, channel).await
    }

    /// Stops listening on a channel. Notifications that have arrived are still received.
    ///
    /// # Errors
    /// As for [`listen`](Self::listen).
    pub async fn unlisten(&self, channel: &str) -> Result<()> {
        self.request(Change::Unlisten, channel).await
    }

    /// Waits for the next event. Cancel-safe.
    ///
    /// # Errors
    /// Only once the pool is closed.
    pub async fn recv(&mut self) -> Result<ListenerEvent> {
        tokio::select! {
            biased;
            event = self.inbox.take() => Ok(event),
            () = self.requests.closed() => Err(closed()),
        }
    }

    async fn request(&self, change: Change, channel: &str) -> Result<()> {
        if channel.is_empty() || channel.len() > LONGEST_NAME || channel.contains('\0') {
            let message = format!("a channel's name has 1 to {LONGEST_NAME} bytes, and no NUL");
            return Err(Error::refused(message));
        }
        let (reply, outcome) = oneshot::channel();
        let request = Request { change, channel: channel.to_owned(), reply };
        self.requests.send(request).await.map_err(|_| closed())?;
        outcome.await.map_err(|_| closed())?
    }
}

fn closed() -> Error {
    Error::new(ErrorKind::Closed, "the listener's pool is closed, or its runtime has shut down")
}

impl fmt::Debug for Listener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Listener").finish_non_exhaustive()
    }
}
