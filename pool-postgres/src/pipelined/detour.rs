//! A task that runs one read on an ordinary connection, in a read-only transaction.
//!
//! Slow shapes take turns on half of the pool, and those who have the turns may be blocked for good.
//! So a read that may be innocent is put on trial instead: it runs without a turn, and is stopped as
//! soon as it would have jammed a lane.

use std::sync::{Arc, Weak};
use std::time::Duration;

use pool_core::driver::{Lease, Transaction};
use pool_core::filter::Sql;
use pool_core::{Error, ErrorKind, Result};
use tokio::sync::{SemaphorePermit, mpsc, oneshot};
use tokio::time::{Instant, sleep, timeout};
use tracing::Instrument;

use super::job::{Done, Job};
use super::lane::Lane;
use super::lanes::Lanes;
use super::read::Attempt;
use super::shapes::{ShapeKey, Shapes, TRIAL};
use super::{Pipelined, Site};

const ASK_AGAIN_AFTER: Duration = Duration::from_millis(250);
/// How long the connection waits for its caller to be polled. It doubles with each of the read's
/// failures, so that a caller on a busy runtime gets through in the end.
const PATIENCE: Duration = Duration::from_millis(100);
const MAX_DOUBLINGS: u32 = 8;

/// Why a read is not for a shared lane.
#[derive(Clone, Copy)]
pub(super) enum Reason {
    /// No shared lane can run it.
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

/// What a detour has for its caller.
pub(super) enum Offer {
    Lane(Weak<Lane>),
    /// Things have changed while it waited.
    Instead(Attempt),
}

type Offers = mpsc::UnboundedSender<Result<Offer>>;

/// A job's result and where it goes.
type Answer = (Result<Done>, oneshot::Sender<Result<Done>>);

pub(super) struct Detour {
    pub(super) handle: Pipelined,
    pub(super) site: Site,
    pub(super) reason: Reason,
    /// When the read's `max_wait` began.
    pub(super) began: Instant,
    /// The read's text, if it has been on a lane.
    pub(super) sql: Option<Arc<Sql>>,
    pub(super) failures: u32,
}

impl Detour {
    /// The task makes at most one offer, and ends when the receiver is dropped.
    pub(super) fn start(self) -> mpsc::UnboundedReceiver<Result<Offer>> {
        let (offers, receiver) = mpsc::unbounded_channel();
        let task = async move {
            let outcome = tokio::select! {
                outcome = self.run(&offers) => outcome,
                () = offers.closed() => return,
            };
            // Only now, so that the caller finds the connection and the turn given back.
            match outcome {
                Ok(Some((result, reply))) => drop(reply.send(result)),
                Ok(None) => {}
                Err(error) => drop(offers.send(Err(error))),
            }
        };
        tokio::spawn(task.in_current_span());
        receiver
    }

    fn shapes(&self) -> &Shapes {
        &self.handle.pool.driver_state::<Lanes>().shapes
    }

    async fn run(&self, offers: &Offers) -> Result<Option<Answer>> {
        let (pool, shapes) = (&self.handle.pool, self.shapes());
        let instead = |attempt| {
            let _caller_has_gone = offers.send(Ok(Offer::Instead(attempt)));
            Ok(None)
        };
        let max_wait = pool.config().max_wait;
        let wait_left = || max_wait.map(|limit| limit.saturating_sub(self.began.elapsed()));
        let (shape, pass) = match self.reason {
            Reason::Unfit => (None, Pass::Free),
            Reason::OftenDropped => (None, Pass::Trial),
            Reason::Slow(shape) | Reason::Overstayed(shape) => {
                let pass = self.pass(shape, matches!(self.reason, Reason::Overstayed(_)));
                let pass = timeout(wait_left().unwrap_or(Duration::MAX), pass).await;
                (Some(shape), pass.map_err(|_| self.no_turn())?)
            }
        };
        if matches!(self.reason, Reason::Slow(shape) if !shapes.is_slow(shape)) {
            return instead(Attempt::Ready);
        }
        let max_wait = shape.and_then(|_| wait_left());
        let lease = pool.borrow(self.site, max_wait, Lease::for_one_call).await?;

        // Another read's trial may have settled the matter while this one waited.
        if let Pass::Trial = pass
            && let Some(shape) = shape.or_else(|| shapes.if_slow(self.sql.as_ref()?))
            && shapes.is_slow(shape)
            && shapes.is_suspect(shape)
        {
            return instead(Attempt::Detour(Reason::Overstayed(shape)));
        }
        let is_on_trial = matches!(pass, Pass::Trial | Pass::Retrial { .. });
        self.serve(Arc::new(lease), offers, shape, is_on_trial).await
    }

    /// Offers the connection as a lane, and runs the caller's jobs up to the read itself.
    async fn serve(
        &self,
        lease: Arc<Lease>,
        offers: &Offers,
        shape: Option<ShapeKey>,
        is_on_trial: bool,
    ) -> Result<Option<Answer>> {
        let began = Instant::now();
        let transaction = Transaction::begin(&lease, "BEGIN READ ONLY", self.handle.limits).await?;
        let round_trip = began.elapsed();
        let allowed = if is_on_trial { TRIAL + 4 * round_trip } else { Duration::MAX };
        let patience = PATIENCE * (1 << self.failures.min(MAX_DOUBLINGS));

        let (lane, mut jobs) = Lane::new(lease.clone());
        let mut lane = Some(Arc::new(lane));
        let _caller_has_gone =
            lane.as_ref().map(|it| offers.send(Ok(Offer::Lane(Arc::downgrade(it)))));
        let (mut spent, mut on_the_way) = (Duration::ZERO, Duration::ZERO);
        loop {
            let Job { work, reply, sql, submitted, .. } = match timeout(patience, jobs.recv()).await
            {
                Ok(Some(job)) => job,
                Ok(None) => return Ok(None),
                // A caller that has just taken hold of the lane can still send its job.
                Err(_) => {
                    lane.take();
                    continue;
                }
            };
            let result = timeout(allowed.saturating_sub(spent), work).await;
            spent += submitted.elapsed();
            on_the_way += round_trip;
            let result = match result {
                Ok(prepared @ Ok(Done::Prepared(_))) => {
                    let _caller_has_gone = reply.send(prepared);
                    continue;
                }
                Ok(Ok(Done::Rows(rows))) => {
                    if let Some(shape) = shape {
                        self.shapes().ran_aside(shape, spent.saturating_sub(on_the_way), &rows);
                    }
                    transaction.commit().await.map(|()| Done::Rows(rows))
                }
                Ok(failure) => failure,
                Err(_) => {
                    let shape = self.shapes().stalled(&sql);
                    self.shapes().suspect(shape);
                    Ok(Done::Overstayed(shape))
                }
            };
            return Ok(Some((result, reply)));
        }
    }

    /// Waits for a turn, or for a trial if that comes first.
    async fn pass(&self, shape: ShapeKey, has_overstayed: bool) -> Pass<'_> {
        let shapes = self.shapes();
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
            turn = shapes.turns(self.handle.pool.status().max_active).acquire() => {
                shapes.suspect(shape);
                Pass::Turn { _permit: turn.ok() }
            }
            pass = trial => pass,
        }
    }

    fn no_turn(&self) -> Error {
        let message = format!(
            "{}: no connection within max_wait: this pipelined read is known to be slow, and such reads have their half of the pool",
            self.handle.pool.name()
        );
        Error::new(ErrorKind::PoolTimeout, message)
    }
}
