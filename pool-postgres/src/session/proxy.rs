//! Finds out whether a proxy gives each client a backend of its own.
//!
//! No proxy announces its mode, so two clients alternately ask which backend serves them. In
//! transaction mode, a proxy that reuses the last backend gives both the same one, and a proxy that
//! rotates them, or serves other clients meanwhile, gives one client several.

use std::pin::pin;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use pool_core::Result;
use tokio::time::timeout;

use super::Wire;

/// Other clients' traffic can make a round look like session mode by chance, but hardly all of them.
const ROUNDS: usize = 4;
/// How long the second client may take to log in.
const LOGIN_LIMIT: Duration = Duration::from_secs(3);
/// A second client that waits through so many pauses, while the first is served after each, has no
/// backend to wait for. In transaction mode it would have been served first.
const PAUSES: usize = 5;
const PAUSE: Duration = Duration::from_millis(60);

/// For how long a client keeps its backend.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    Session,
    Transaction,
}

/// What is known of the proxy at one address.
#[derive(Default)]
pub(super) struct Proxy {
    has_kept_backends: AtomicBool,
    /// Overrides an earlier finding of session mode, and is never changed back.
    has_shared_backends: AtomicBool,
    probing: tokio::sync::Mutex<()>,
}

impl Proxy {
    /// `None` until it has been found out.
    #[inline]
    pub(super) fn mode(&self) -> Option<Mode> {
        match self.has_shared_backends.load(Relaxed) {
            true => Some(Mode::Transaction),
            false => self.has_kept_backends.load(Relaxed).then_some(Mode::Session),
        }
    }

    pub(super) fn note(&self, mode: Mode, seen_on: &Wire) {
        match mode {
            Mode::Session => self.has_kept_backends.store(true, Relaxed),
            Mode::Transaction if self.has_shared_backends.swap(true, Relaxed) => {}
            Mode::Transaction => tracing::warn!(
                host = %seen_on.host(),
                "this is a proxy in transaction mode, so the pool acts as with pgbouncer=true"
            ),
        }
    }

    /// The mode for a session that `backend` has just served. If that cannot be found out it is the
    /// safe one, and the next session tries again.
    pub(super) async fn find_mode(&self, first: &Wire, backend: i32) -> Result<Mode> {
        let _one_at_a_time = self.probing.lock().await;
        if self.mode().is_none()
            && let Ok(Ok(second)) = timeout(LOGIN_LIMIT, first.twin()).await
        {
            match probe(first, backend, &second).await {
                Ok(mode) => self.note(mode, first),
                Err(error) if first.closed().is_some() => return Err(error),
                Err(_) => {}
            }
        }
        Ok(self.mode().unwrap_or(Mode::Transaction))
    }
}

/// The process id of the backend that serves `wire` now, or 0 if the answer is none.
pub(super) async fn backend_of(wire: &Wire) -> Result<i32> {
    let answer = wire.values("SELECT pg_catalog.pg_backend_pid()").await?.pop().flatten();
    Ok(answer.and_then(|id| id.parse().ok()).unwrap_or_default())
}

async fn probe(first: &Wire, own: i32, second: &Wire) -> Result<Mode> {
    let mut waiting = pin!(backend_of(second));
    for _ in 0..PAUSES {
        if let Ok(other) = timeout(PAUSE, &mut waiting).await {
            let mode = take_turns((first, own), (second, other?)).await?;
            second.close().await;
            return Ok(mode);
        }
        if backend_of(first).await? != own {
            return Ok(Mode::Transaction);
        }
    }
    Ok(Mode::Session)
}

/// Each client comes with the backend that it had at first.
async fn take_turns(first: (&Wire, i32), second: (&Wire, i32)) -> Result<Mode> {
    for (wire, backend) in [second, first, first, second].repeat(ROUNDS) {
        if first.1 == second.1 || backend_of(wire).await? != backend {
            return Ok(Mode::Transaction);
        }
    }
    Ok(Mode::Session)
}
