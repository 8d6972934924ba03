//! A started pool: what its handles, connections and tasks share.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::sync::watch;

use super::guard::PoolGuard;
use super::state::{Expected, Mode, PoolState};
use super::tasks::Task;
use crate::clock::Moment;
use crate::connect::{HostUse, Opened, Opener};
use crate::connection::{CloseMode, Condition, Connection, Lender, Site, watchdog};
use crate::context::PoolContext;
use crate::queue::Queue;
use crate::report::{Closed, ConnectionReport, Diagnosis, Report};
use crate::session::ConnectError;
use crate::{CloseReason, Config};

pub(super) struct PoolInner {
    pub(super) queue: Queue<PoolState>,
    pub(super) context: Arc<PoolContext>,
    pub(super) opener: Opener,
    this: Weak<Self>,
    /// Turns true when the closing begins.
    closing: watch::Sender<bool>,
    /// Set when the closing is over.
    pub(super) closed: watch::Sender<Option<Closed>>,
}

impl PoolInner {
    pub(super) fn new(context: Arc<PoolContext>, opener: Opener) -> Arc<Self> {
        let config = &context.info.config;
        let queue = Queue::new(config.max_active, PoolState::new(config));
        let (closing, closed) = Default::default();
        Arc::new_cyclic(|this| Self { queue, context, opener, this: this.clone(), closing, closed })
    }

    pub(super) fn to_arc(&self) -> Arc<Self> {
        self.this.upgrade().expect("whoever has a reference to the pool keeps it alive")
    }

    #[inline]
    pub(super) fn lock(&self) -> PoolGuard<'_> {
        PoolGuard::new(self, self.queue.lock())
    }

    /// The fast path of a borrow, which takes no lock. `None` means that the caller must queue.
    #[inline]
    pub(super) fn try_lend(&self, site: Site) -> Option<Arc<Connection>> {
        let connection = self.queue.try_take()?;
        let now = self.context.clock.coarse();
        if connection.condition(now) != Condition::Ready {
            self.offer(connection, now);
            return None;
        }
        connection.lend(site, now);
        Some(connection)
    }

    #[inline(never)]
    fn offer(&self, connection: Arc<Connection>, now: Moment) {
        self.lock().offer(connection, false, now);
    }

    pub(super) async fn open(&self, is_pooled: bool) -> Result<Opened, ConnectError> {
        self.opener.open(&|| self.host_usage(), is_pooled).await
    }

    pub(super) fn host_usage(&self) -> Vec<HostUse> {
        let mut usage = vec![HostUse::default(); self.context.info.target.hosts.len()];
        for connection in self.lock().connections() {
            let used = &mut usage[connection.host];
            used.connections += usize::from(!connection.is_retired());
            used.heard_at =
                used.heard_at.max((!connection.needs_validation()).then(|| connection.heard_at()));
        }
        usage
    }

    /// Wakes the maintenance task if it must refill to `min_idle`, or finish the pool's closing.
    pub(super) fn slots_changed(&self) {
        if self.context.info.config.min_idle > 0 || *self.closing.borrow() {
            self.context.scheduler.wake_now();
        }
    }

    /// The settings in force.
    pub(super) fn config(&self) -> Config {
        let mut config = self.context.info.config.clone();
        self.context.limits.load().write_to(&mut config);
        let pool = self.lock();
        config.max_active(pool.max_active).max_wait(pool.max_wait)
    }

    /// A copy of the list, since a connection's lock must not be taken under the pool's.
    pub(super) fn connections(&self) -> Vec<Arc<Connection>> {
        self.lock().connections().cloned().collect()
    }

    pub(super) fn connection_reports(&self) -> Vec<ConnectionReport> {
        self.connections().iter().map(|it| watchdog::report(it, self.context.clock.now())).collect()
    }

    pub(super) fn diagnose(&self) -> Diagnosis {
        let status = self.lock().status();
        let mut holders: Vec<_> =
            self.connection_reports().into_iter().filter_map(|it| it.holder).collect();
        holders.sort_by_key(|holder| std::cmp::Reverse(holder.held));
        Diagnosis { status, holders }
    }

    /// Adds what only a started pool knows.
    pub(super) fn complete(&self, report: &mut Report) {
        let (context, now) = (&self.context, self.context.clock.now());
        report.db_type = Some(context.info.db_type);
        report.server = Some(context.info.target.to_string());
        report.filters = context.filters.reports();
        report.uptime = now - Moment::default();
        let pool = self.lock();
        report.suspended = pool.mode == Mode::Suspended;
        report.reset_causes = pool.reset_causes();
        report.connect_error = pool.outage.cause(now).map(|error| error.redacted().to_owned());
        report.counters = pool.counters.clone();
        report.counters.waits = pool.queue.joined();
        report.counters.borrows +=
            pool.connections().map(|connection| connection.uses()).sum::<u64>();
        report.counters.statement_timeouts = context.statement_timeouts.load(Relaxed);
        report.counters.cancels = context.cancels.load(Relaxed);
        report.counters.leaks = context.leaks.load(Relaxed);
    }

    /// Stops lending. The maintenance task does the rest, so the closing goes on if nobody waits for it.
    pub(super) fn begin_closing(&self, limit: Option<Duration>) {
        self.lock().set_mode(Mode::Closing { deadline: self.context.clock.now().after(limit) });
        self.closing.send_replace(true);
        self.context.scheduler.wake_now();
    }

    pub(super) async fn until_closing(&self) {
        // This cannot fail, since the sender lives in `self`.
        drop(self.closing.subscribe().wait_for(|&closing| closing).await);
    }
}

impl Lender for PoolInner {
    /// The fast path of a return, which takes no lock while nobody waits.
    fn reuse(&self, connection: &Arc<Connection>) {
        let needs_lock = match connection.is_retired() || connection.needs_validation() {
            true => Some(connection.clone()),
            false => self.queue.try_put(connection.slot, connection.clone()),
        };
        if let Some(connection) = needs_lock {
            self.offer(connection, self.context.clock.coarse());
        }
    }

    fn clean(&self, connection: &Arc<Connection>) {
        self.lock().start(Task::Clean(connection.clone()), Some(Expected::Cleaning));
    }

    fn close(&self, connection: &Arc<Connection>, reason: CloseReason, mode: CloseMode) {
        self.lock().close(connection, reason, mode);
    }

    /// A demoted primary and a read-only transaction give the same error. The validations that this
    /// starts ask the server which it is.
    fn suspect_demotion(&self, connection: &Connection) {
        let mut pool = self.lock();
        if connection.writable_at_connect && !connection.needs_validation() {
            pool.validate_where(true, |connection| connection.writable_at_connect);
        } else if !connection.writable_at_connect && pool.has_been_writable {
            // It was opened during a failover, while the address still led to the old primary.
            connection.retire(CloseReason::ReadOnly);
        }
    }

    fn retire_all(&self, reason: CloseReason) {
        self.lock().retire_all(reason);
    }
}
