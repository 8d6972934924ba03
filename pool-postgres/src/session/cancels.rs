//! Finds out whether the close of a cancel's socket means that the server has acted on it.
//!
//! PostgreSQL signals the backend first and closes afterwards. Neon's proxy and CockroachDB close
//! first, and so might anything on the way to a server, without another sign that it is there. A
//! cancel that has stopped no statement could then still hit the next borrower's.

use std::future::ready;
use std::pin::pin;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use futures_util::TryStreamExt;
use pool_core::Result;
use tokio::time::timeout;
use tokio_postgres::error::SqlState;

use super::Wire;

/// The first value overfills the server's buffer, and so tells the client that the statement runs.
const SLEEP: &str = "SELECT pg_catalog.repeat(' ', 20000); SELECT pg_catalog.pg_sleep(2)";
/// A statement whose error comes no later than this after the close was stopped before it.
const SAME_MOMENT: Duration = Duration::from_millis(2);
/// A pause of our own thread can make one late error look prompt.
const IN_A_ROW: usize = 3;
const LIMIT: Duration = Duration::from_secs(1);

/// What is known of the cancels that go to one address.
#[derive(Default)]
pub(super) struct CancelOrder {
    acts_before_closing: AtomicBool,
    testing: tokio::sync::Mutex<()>,
}

impl CancelOrder {
    pub(super) fn acts_before_closing(&self) -> bool {
        self.acts_before_closing.load(Relaxed)
    }

    /// Cancels a few statements on another connection to the server of `wire`. A failure is not
    /// remembered, since a busy machine can cause it.
    pub(super) async fn test(&self, wire: &Wire) {
        let Ok(_testing) = self.testing.try_lock() else {
            return drop(self.testing.lock().await);
        };
        if !self.acts_before_closing()
            && let Ok(side) = wire.side_connection().await
            && let Ok(Ok(())) = timeout(LIMIT, until_prompt(&side)).await
        {
            self.acts_before_closing.store(true, Relaxed);
            side.close().await;
        }
    }
}

async fn until_prompt(side: &Wire) -> Result<()> {
    let mut prompt = 0;
    while prompt < IN_A_ROW {
        prompt = if cancel_is_prompt(side).await? { prompt + 1 } else { 0 };
    }
    Ok(())
}

async fn cancel_is_prompt(side: &Wire) -> Result<bool> {
    let reply = side.client()?.simple_query_raw(SLEEP).await;
    let mut reply = pin!(reply.map_err(|error| side.convert(error))?);
    reply.try_next().await.map_err(|error| side.convert(error))?;
    side.cancel().await?;
    let closed_at = Instant::now();
    let ending = reply.try_for_each(|_| ready(Ok(()))).await;
    let is_cancelled = ending.is_err_and(|error| error.code() == Some(&SqlState::QUERY_CANCELED));
    Ok(is_cancelled && closed_at.elapsed() <= SAME_MOMENT)
}
