//! Where a pool's background tasks run, and when its maintenance task must next wake.
//!
//! No waiter or statement has a timer of its own. It only asks for the maintenance task to wake by
//! its deadline, which for most deadlines is a single atomic load.

use parking_lot::Mutex;
use tokio::runtime;
use tokio::sync::Notify;
use tokio::time::timeout;

use crate::clock::{AtomicMoment, Clock, Moment};

#[derive(Default)]
pub(crate) struct Scheduler {
    /// `None` before the pool has started, and after its runtime has shut down.
    runtime: Mutex<Option<runtime::Handle>>,
    next_deadline: AtomicMoment,
    deadline_moved: Notify,
}

impl Scheduler {
    pub(crate) fn set_runtime(&self, runtime: Option<runtime::Handle>) {
        *self.runtime.lock() = runtime;
    }

    /// Runs `task` on the pool's runtime. Without one the task is dropped at once, so it must tidy up
    /// in a drop guard, and no lock may be held here.
    pub(crate) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        let runtime = self.runtime.lock().clone();
        if let Some(runtime) = runtime {
            runtime.spawn(task);
        }
    }

    /// Makes sure that the maintenance task runs no later than `deadline`.
    #[inline]
    pub(crate) fn wake_by(&self, deadline: Moment) {
        if self.next_deadline.advance_to(deadline) {
            self.deadline_moved.notify_one();
        }
    }

    pub(crate) fn wake_now(&self) {
        self.wake_by(Moment::default());
    }

    /// Calls `round` at each deadline, until it gives no next one.
    pub(crate) async fn run(&self, clock: &Clock, mut round: impl FnMut() -> Option<Moment>) {
        loop {
            // Cleared before the round, so that a deadline that is set during it is not lost.
            self.next_deadline.set(Moment::NEVER);
            let Some(next) = round() else { return };
            self.next_deadline.advance_to(next);
            let time_left = || self.next_deadline.get() - clock.now();
            while timeout(time_left(), self.deadline_moved.notified()).await.is_ok() {}
        }
    }
}
