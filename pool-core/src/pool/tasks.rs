//! The pool's background tasks, which do all of its own I/O: connect, validate, clean and close.
//! Each has a deadline, and keeps its slot until it ends.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;

use super::PoolInner;
use super::guard::PoolGuard;
use super::state::{Expected, Slot};
use crate::CloseReason;
use crate::clock::{Moment, within};
use crate::connection::{CloseMode, Connection, cleaning};

/// After these times waiters stop counting on a task, and another connection is found for them.
const CONNECT_STALLS_AFTER: Duration = Duration::from_secs(1);
const CLEANING_STALLS_AFTER: Duration = Duration::from_millis(150);
/// A validation stalls after half of `validation_timeout`, or after this if that is sooner.
const VALIDATION_STALLS_AFTER: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(super) enum Task {
    Connect { slot: usize },
    Validate(Arc<Connection>),
    Clean(Arc<Connection>),
    Close(Arc<Connection>, CloseReason, CloseMode),
}

/// Tasks that the pool's state counts already, and that are spawned when this is dropped. They cannot
/// be spawned under the lock, because a runtime that is shutting down drops them on the spot.
pub(super) struct PendingTasks<'a> {
    pool: &'a PoolInner,
    tasks: Vec<(Task, Option<Expected>)>,
}

impl<'a> PendingTasks<'a> {
    #[inline]
    pub(super) fn new(pool: &'a PoolInner) -> Self {
        Self { pool, tasks: Vec::new() }
    }

    pub(super) fn push(&mut self, task: Task, expected: Option<Expected>) {
        self.tasks.push((task, expected));
    }

    #[cold]
    fn spawn_all(&mut self) {
        for (task, expected) in self.tasks.drain(..) {
            let guard =
                TaskGuard { pool: self.pool.to_arc(), unfinished: Some(task.clone()), expected };
            let scheduler = &self.pool.context.scheduler;
            match task {
                Task::Connect { slot } => scheduler.spawn(connect(guard, slot)),
                Task::Validate(connection) => scheduler.spawn(validate(guard, connection)),
                Task::Clean(connection) => scheduler.spawn(clean(guard, connection)),
                Task::Close(connection, reason, mode) => {
                    connection.begin_closing(reason, mode);
                    scheduler.spawn(close(guard, connection, mode));
                }
            }
        }
    }
}

impl Drop for PendingTasks<'_> {
    #[inline]
    fn drop(&mut self) {
        if !self.tasks.is_empty() {
            self.spawn_all();
        }
    }
}

/// Frees what a task holds in the pool's state, even if the task is dropped with its runtime.
struct TaskGuard {
    pool: Arc<PoolInner>,
    unfinished: Option<Task>,
    expected: Option<Expected>,
}

impl TaskGuard {
    /// Locks the pool, and takes this task off the count of expected connections.
    fn stop_expecting(&mut self) -> PoolGuard<'_> {
        let mut pool = self.pool.lock();
        self.expected.take().inspect(|&kind| pool.expected[kind as usize] -= 1);
        pool
    }

    /// Does `work`. If that takes longer than `patience`, waiters stop counting on it.
    async fn run<T>(
        &mut self,
        patience: Duration,
        work: impl Future<Output = T>,
        on_stall: impl FnOnce(&mut PoolGuard<'_>),
    ) -> T {
        let mut work = pin!(work);
        if let Ok(done) = timeout(patience, &mut work).await {
            return done;
        }
        self.update(|pool, _| on_stall(pool));
        work.await
    }

    /// Ends the task. `settle` must pass on its slot or its connection.
    fn finish(&mut self, settle: impl FnOnce(&mut PoolGuard<'_>, Moment)) {
        self.unfinished = None;
        self.update(settle);
    }

    fn update(&mut self, change: impl FnOnce(&mut PoolGuard<'_>, Moment)) {
        let now = self.pool.context.clock.now();
        let mut pool = self.stop_expecting();
        change(&mut pool, now);
        pool.serve(now);
    }
}

impl Drop for TaskGuard {
    /// This starts no replacement connect: a runtime that is shutting down would drop that task too,
    /// and we would loop. The maintenance task starts one if it is still alive.
    fn drop(&mut self) {
        match self.unfinished.take() {
            None => return,
            Some(Task::Connect { slot }) => self.stop_expecting().set_slot(slot, Slot::Free),
            Some(Task::Close(connection, ..)) => {
                self.stop_expecting().set_slot(connection.slot, Slot::Free)
            }
            Some(Task::Validate(connection) | Task::Clean(connection)) => {
                drop(self.stop_expecting());
                connection.end_with_runtime();
            }
        }
        self.pool.context.scheduler.wake_now();
    }
}

async fn connect(mut guard: TaskGuard, slot: usize) {
    let inner = guard.pool.clone();
    let began = inner.context.clock.now();
    let result = tokio::select! {
        result = guard.run(CONNECT_STALLS_AFTER, inner.open(true), |_| {}) => result,
        () = inner.until_closing() => return,
    };
    // This is logged once for each outage. After that the callers' errors and the report carry the cause.
    if let Err(failure) = &result
        && inner.lock().outage.cause(began).is_none()
    {
        tracing::warn!(
            pool = inner.context.info.name,
            error = failure.error().redacted(),
            "cannot connect"
        );
    }
    guard.finish(|pool, now| match result {
        Ok(opened) => pool.install(slot, opened, began, now),
        Err(failure) => {
            pool.set_slot(slot, Slot::Free);
            pool.counters.connect_errors += 1;
            pool.outage.record(failure, inner.opener.has_alternatives(), now);
        }
    });
    inner.slots_changed();
}

async fn validate(mut guard: TaskGuard, connection: Arc<Connection>) {
    let context = guard.pool.context.clone();
    // If this one is validated because another has failed, so are all the others already.
    let mut others_are_validated = connection.needs_validation();
    // A silent network usually hits all idle connections, so the others are tried without waiting for
    // this one's result. No waiter counts on them.
    let on_stall = |pool: &mut PoolGuard<'_>| {
        if !std::mem::replace(&mut others_are_validated, true) {
            pool.validate_where(false, |other| other.id != connection.id);
        }
    };
    let limit = context.info.config.validation_timeout.unwrap_or(Duration::MAX);
    let result = guard
        .run(VALIDATION_STALLS_AFTER.min(limit / 2), cleaning::validate(&connection), on_stall)
        .await;

    if let Err(error) = &result {
        tracing::debug!(pool = context.info.name, connection = %connection.id, error = error.redacted(), "validation failed");
    }
    guard.finish(|pool, now| match result {
        Ok(is_demoted) => {
            if is_demoted && !connection.is_retired() {
                pool.retire_all(CloseReason::ReadOnly);
            }
            pool.offer(connection, true, now);
        }
        Err(_) => {
            pool.close(&connection, CloseReason::Invalid, CloseMode::Abort);
            pool.validate_where(true, |_| !others_are_validated);
        }
    });
}

async fn clean(mut guard: TaskGuard, connection: Arc<Connection>) {
    let must_test = guard.pool.context.info.config.test_on_return;
    let result = guard.run(CLEANING_STALLS_AFTER, cleaning::clean(&connection), |_| {}).await;
    guard.finish(|pool, now| match result {
        Ok(reset) => {
            reset.into_iter().for_each(|cause| pool.count_reset(cause));
            match must_test && pool.has(&connection) && !connection.is_retired() {
                true => pool.validate(connection, true),
                false => pool.offer(connection, false, now),
            }
        }
        Err(mode) => pool.close(&connection, CloseReason::Unrecoverable, mode),
    });
}

async fn close(mut guard: TaskGuard, connection: Arc<Connection>, mode: CloseMode) {
    let inner = guard.pool.clone();
    let mut disconnect = pin!(connection.disconnect(mode));
    let is_done =
        within(inner.context.info.config.cleanup_timeout, &mut disconnect).await.is_some();
    // The socket is closed before the slot is free, or the next connect would make one socket too many.
    connection.abort();
    guard.finish(|pool, _| pool.set_slot(connection.slot, Slot::Free));
    inner.slots_changed();
    // An overloaded server may be slow to admit the connection that ends a runaway statement. That
    // gets as long as any connect, but the slot does not wait for it.
    if !is_done && mode != CloseMode::Graceful {
        let mut closed = inner.closed.subscribe();
        tokio::select! {
            () = disconnect => {}
            _ = closed.wait_for(Option::is_some) => {}
        }
    }
}
