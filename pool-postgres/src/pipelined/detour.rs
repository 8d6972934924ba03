//! A read on an ordinary connection, in a read-only transaction.
//!
//! Slow shapes take turns on half of the pool, and those who have the turns may be blocked for good.
//! So a read that may be innocent is put on trial instead: it runs without a turn, and is stopped as
//! soon as it would have jammed a lane.

use std::time::Duration;

use pool_core::driver::{Lease, Transaction};
use pool_core::filter::StatementKind;
use pool_core::{Error, ErrorKind, Result};
use tokio::sync::SemaphorePermit;
use tokio::time::{Instant, sleep, timeout};

use super::shapes::{ShapeKey, TRIAL};
use super::{Attempt, Pipelined, Site};
use crate::exchange::{Params, Scope};
use crate::statement::Text;

const RESULT_TYPE_CHANGED: &str = "0A000";
const ASK_AGAIN_AFTER: Duration = Duration::from_millis(250);

/// Why a read is not for a lane.
#[derive(Clone, Copy)]
pub(super) enum Reason {
    /// No lane can run it.
    Unfit,
    /// Lanes have dropped it again and again, perhaps through no fault of its own.
    OftenDropped,
    /// Its shape is known to be slow or large.
    Slow(ShapeKey),
    /// It has just failed a trial, or another of its shape has.
    Overstayed(ShapeKey),
}

/// What lets a read run.
enum Pass<'a> {
    Free,
    Turn {
        _permit: Option<SemaphorePermit<'a>>,
    },
    Trial,
    /// For a suspect shape, which a busy machine or one odd parameter may have wronged.
    Retrial {
        _permit: Option<SemaphorePermit<'a>>,
    },
}

impl Pipelined {
    pub(super) async fn detour(
        &self,
        text: Text<'_>,
        params: Params<'_>,
        single: bool,
        site: Site,
        mut reason: Reason,
    ) -> Result<Attempt> {
        let (began, mut may_be_stale) = (Instant::now(), true);
        loop {
            match self.try_aside(text, params, single, site, reason, began).await {
                Ok(Attempt::Detour(next)) => reason = next,
                // A stale statement fails the transaction, which is ours. It has been forgotten now.
                Err(error) if may_be_stale && error.sqlstate() == Some(RESULT_TYPE_CHANGED) => {
                    may_be_stale = false;
                }
                result => return result,
            }
        }
    }

    async fn try_aside(
        &self,
        text: Text<'_>,
        params: Params<'_>,
        single: bool,
        site: Site,
        reason: Reason,
        began: Instant,
    ) -> Result<Attempt> {
        let (shapes, max_wait) = (&self.lanes().shapes, self.pool.config().max_wait);
        let wait_left = || max_wait.map(|limit| limit.saturating_sub(began.elapsed()));
        let (shape, pass) = match reason {
            Reason::Unfit => (None, Pass::Free),
            Reason::OftenDropped => (None, Pass::Trial),
            Reason::Slow(shape) | Reason::Overstayed(shape) => {
                let pass = self.pass(shape, matches!(reason, Reason::Overstayed(_)));
                let pass = timeout(wait_left().unwrap_or(Duration::MAX), pass).await;
                (Some(shape), pass.map_err(|_| self.no_turn())?)
            }
        };
        if matches!(reason, Reason::Slow(shape) if !shapes.is_slow(shape)) {
            return Ok(Attempt::Ready);
        }
        let max_wait = shape.and_then(|_| wait_left());
        let lease = Lease::borrow(&self.pool, site, max_wait, Lease::for_one_call).await?;

        let on_trial = match pass {
            Pass::Free | Pass::Turn { .. } => None,
            Pass::Trial | Pass::Retrial { .. } => {
                Some(lease.resolve(text.sql, StatementKind::Query)?)
            }
        };
        // Another read's trial may have settled the matter while this one waited.
        if let (Pass::Trial, Some(sql)) = (&pass, &on_trial)
            && let Some(shape) = shapes.if_slow(sql).filter(|&shape| shapes.is_suspect(shape))
        {
            return Ok(Attempt::Detour(Reason::Overstayed(shape)));
        }

        let began = Instant::now();
        let transaction = Transaction::begin(&lease, "BEGIN READ ONLY", self.limits).await?;
        let round_trip = began.elapsed();
        let scope = Scope { lease: &lease, limits: self.limits.as_ref() };
        let read = async {
            match single {
                true => scope.single(text, params, |row| Ok(Vec::from_iter(row))).await,
                false => scope.collect(text, params, Ok).await,
            }
        };
        let rows = match on_trial {
            None => read.await?,
            Some(sql) => match timeout(TRIAL + 4 * round_trip, read).await {
                Ok(rows) => rows?,
                Err(_) => {
                    let shape = shapes.stalled(&sql);
                    shapes.suspect(shape);
                    return Ok(Attempt::Detour(Reason::Overstayed(shape)));
                }
            },
        };
        if let Some(shape) = shape {
            // Less the round trips to begin, to prepare and to run.
            shapes.ran_aside(shape, began.elapsed().saturating_sub(3 * round_trip), &rows);
        }
        transaction.commit().await.map(|()| Attempt::Rows(rows))
    }

    /// Waits for a turn, or for a trial if that comes first.
    async fn pass(&self, shape: ShapeKey, has_overstayed: bool) -> Pass<'_> {
        let shapes = &self.lanes().shapes;
        let trial = async {
            if has_overstayed {
                sleep(ASK_AGAIN_AFTER).await;
            }
            while shapes.is_suspect(shape) {
                if shapes.claim_retrial(shape) {
                    return Pass::Retrial { _permit: shapes.retrials.acquire().await.ok() };
                }
                sleep(ASK_AGAIN_AFTER).await;
            }
            Pass::Trial
        };
        tokio::select! {
            biased;
            turn = shapes.turns(self.pool.status().max_active).acquire() => {
                shapes.suspect(shape);
                Pass::Turn { _permit: turn.ok() }
            }
            pass = trial => pass,
        }
    }

    fn no_turn(&self) -> Error {
        let message = format!(
            "{}: no connection within max_wait: this pipelined read is known to be slow, and such reads have their half of the pool",
            self.pool.name()
        );
        Error::new(ErrorKind::PoolTimeout, message)
    }
}
