//! Sessions that are opened as the pool's own are, and are never pooled.

use std::fmt;
use std::sync::Arc;

use super::{Pool, Shared, closed_error};
use crate::filter::PoolInfo;
use crate::session::{ConnectError, Session};
use crate::{Error, Result};

/// Opens sessions with a pool's URL, credentials and `init_sql`, outside its `max_active`. Whoever
/// opens one owns it. This keeps the pool open, as a clone of it does.
pub struct Dedicated {
    pool: Pool,
    shared: Arc<Shared>,
}

impl Dedicated {
    /// Starts `pool` if it is lazy.
    pub async fn of(pool: &Pool) -> Result<Self> {
        let shared = pool.handle.start(false).await?.clone();
        Ok(Self { pool: pool.clone(), shared })
    }

    /// The pool's name, target and settings.
    pub fn info(&self) -> &PoolInfo {
        &self.shared.info
    }

    /// Opens a session within `connect_timeout`. Filters hear of it only if that fails.
    pub async fn open(&self) -> Result<Box<dyn Session>, ConnectError> {
        Ok(self.shared.open_and_tell(false).await?.session)
    }

    /// Waits until the pool begins to close, and gives the error that says so.
    pub async fn closing(&self) -> Error {
        // The sender lives in `self`.
        let mut closing = self.shared.closing.subscribe();
        let _cannot_fail = closing.wait_for(|&closing| closing).await;
        closed_error(self.pool.name())
    }
}

impl fmt::Debug for Dedicated {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Dedicated").field(&self.pool).finish()
    }
}
