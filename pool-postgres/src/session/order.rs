//! Keeps statements that are awaited together in the order in which they were first polled.
//!
//! tokio-postgres sends a request when its future is first polled. A statement that must be prepared
//! first would so be overtaken by a later one that is cached.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, MaybeDone, maybe_done};
use pool_core::Result;
use pool_core::driver::Run;
use tokio::sync::{Mutex, MutexGuard};
use tokio::task::unconstrained;

#[derive(Default)]
pub(crate) struct SendOrder {
    /// Held by the statement that is to be sent next. Tokio's mutex is first come, first served.
    next: Mutex<()>,
    /// How many statements have been sent, and how many of them were more than plain reads.
    sent: AtomicU64,
    writes_sent: AtomicU64,
}

/// A statement's place in the order. Dropping it lets the next one go.
pub(crate) struct Place<'a> {
    order: &'a SendOrder,
    lock: MaybeDone<BoxFuture<'a, MutexGuard<'a, ()>>>,
    is_read: bool,
    /// The two counts when this statement was sent.
    sent_at: (u64, u64),
}

impl SendOrder {
    /// Takes the last place, without waiting.
    #[inline]
    pub(crate) fn join(&self) -> Place<'_> {
        let lock = match self.next.try_lock() {
            Ok(guard) => MaybeDone::Done(guard),
            Err(_) => {
                // A task that has used up its budget would otherwise not get into the queue.
                let mut lock = maybe_done(unconstrained(self.next.lock()).boxed());
                (&mut lock).now_or_never();
                lock
            }
        };
        Place { order: self, lock, is_read: false, sent_at: (0, 0) }
    }
}

impl Place<'_> {
    /// Waits until all earlier statements have been sent.
    #[inline]
    pub(crate) async fn reach(&mut self, run: &mut Run) -> Result<()> {
        if let MaybeDone::Future(_) = self.lock {
            run.wait(&mut self.lock).await?;
        }
        Ok(())
    }

    /// Awaits the future whose first poll sends `run`'s statement, and lets the next statement go
    /// after that poll. One that fails at once has sent nothing, and keeps its place.
    #[inline]
    pub(crate) fn send<F: Future>(
        &mut self,
        run: &mut Run,
        mut sending: Pin<&mut F>,
    ) -> impl Future<Output = Result<F::Output>> {
        let (effects, order) = (run.effects(), self.order);
        self.is_read = effects.read_only && !effects.only_session && !effects.dirties_session;
        // Only the holder of the lock writes these.
        self.sent_at = (
            order.sent.load(Relaxed) + 1,
            order.writes_sent.load(Relaxed) + u64::from(!self.is_read),
        );
        order.sent.store(self.sent_at.0, Relaxed);
        order.writes_sent.store(self.sent_at.1, Relaxed);
        run.wait(poll_fn(move |cx| {
            let polled = sending.as_mut().poll(cx);
            if polled.is_pending() {
                self.lock = MaybeDone::Gone;
            }
            polled
        }))
    }

    /// Takes a place to send the statement once more. False if it would then run after a later
    /// statement, where that could show.
    pub(crate) async fn rejoin(&mut self, run: &mut Run) -> Result<bool> {
        if let MaybeDone::Gone = self.lock {
            self.lock = self.order.join().lock;
            self.reach(run).await?;
        }
        let (sent, writes_sent) = self.sent_at;
        Ok(self.order.sent.load(Relaxed) == sent
            || self.is_read && self.order.writes_sent.load(Relaxed) == writes_sent)
    }
}
