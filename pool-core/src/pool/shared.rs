//! A started pool: what its handles, connections and tasks share.

use std::sync::Arc;
use std::time::Duration;

use crossbeam_utils::atomic::AtomicCell;
use parking_lot::Mutex;
use tokio::runtime;
use tokio::sync::{Notify, watch};

use super::desk::Desk;
use super::ledger::{Connections, Stage};
use super::open::Opener;
use crate::catalog::Catalog;
use crate::clock::{AtomicMoment, Clock, Moment};
use crate::connection::Connection;
use crate::filter::{Chain, PoolInfo};
use crate::report::{Closed, ConnectionReport, Diagnosis, Report};
use crate::shelf::Shelf;
use crate::sorter::Sorters;
use crate::text_cache::TextCache;
use crate::{Config, Limits, Validator};

pub(crate) struct Shared {
    pub(super) shelf: Shelf<Connections>,
    pub(crate) clock: Clock,
    /// How long after the server's last answer a connection is still lent unchecked.
    pub(super) trusted_for: Option<Duration>,
    /// Nothing but the shelf needs to hear of a return by a borrower that ran no statement.
    pub(crate) plain_returns: bool,
    pub(crate) chain: Chain,
    pub(crate) info: PoolInfo,
    pub(crate) limits: AtomicCell<Limits>,
    pub(crate) texts: TextCache,
    pub(crate) catalog: Arc<Catalog>,
    pub(crate) sorters: Sorters,
    pub(super) validator: Arc<dyn Validator>,
    pub(super) opener: Opener,

    /// The runtime that all of the pool's tasks and sockets live on; `None` once it has shut down.
    pub(super) runtime: Mutex<Option<runtime::Handle>>,
    /// When upkeep's next round is due. Ring the `bell` after moving it earlier.
    pub(super) alarm: AtomicMoment,
    pub(super) bell: Notify,
    /// Turns true when closing begins.
    pub(super) closing: watch::Sender<bool>,
    /// Set when closing is over.
    pub(super) closed: watch::Sender<Option<Closed>>,
}

impl Shared {
    #[inline]
    pub(crate) fn desk<'a>(self: &'a Arc<Self>) -> Desk<'a> {
        Desk::new(self)
    }

    /// Runs `task` on the pool's runtime. Without one it is dropped, so its guards must tidy up.
    pub(crate) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        let runtime = self.runtime.lock().clone();
        if let Some(runtime) = runtime {
            runtime.spawn(task);
        }
    }

    /// Makes sure that upkeep does a round by `deadline`. For most deadlines that is one load, so no
    /// statement or waiter needs a timer of its own.
    #[inline]
    pub(crate) fn wake_upkeep_by(&self, deadline: Moment) {
        if self.alarm.advance_to(deadline) {
            self.bell.notify_one();
        }
    }

    pub(super) fn config(self: &Arc<Self>) -> Config {
        let mut config = self.info.config.clone();
        self.limits.load().write_to(&mut config);
        let desk = self.desk();
        config.max_active(desk.max_active).max_wait(desk.max_wait)
    }

    pub(super) fn open_connections(self: &Arc<Self>) -> Vec<Arc<Connection>> {
        self.desk().open_connections().cloned().collect()
    }

    pub(super) fn connections(self: &Arc<Self>) -> Vec<ConnectionReport> {
        let connections = self.open_connections();
        let now = self.clock.now();
        connections.iter().map(|connection| connection.report(now)).collect()
    }

    pub(super) fn diagnose(self: &Arc<Self>) -> Diagnosis {
        let status = self.desk().status();
        let mut holders: Vec<_> =
            self.connections().into_iter().filter_map(|connection| connection.holder).collect();
        holders.sort_by_key(|holder| std::cmp::Reverse(holder.held));
        Diagnosis { status, holders }
    }

    pub(super) fn complete(self: &Arc<Self>, report: &mut Report) {
        report.db_type = Some(self.info.db_type);
        report.server = Some(self.info.target.to_string());
        report.filters = self.chain.reports();
        let now = self.clock.now();
        report.uptime = now - Moment::default();
        let desk = self.desk();
        report.suspended = desk.stage == Stage::Suspended;
        report.counters = desk.counters.clone();
        report.reset_causes = desk.reset_causes();
        report.counters.waits = desk.line.joined();
        report.counters.borrows +=
            desk.open_connections().map(|connection| connection.uses()).sum::<u64>();
        report.connect_error = desk.outage.cause(now).map(|error| error.redacted().to_owned());
    }

    /// Stops lending. Upkeep does the rest, so closing goes on even if nobody waits for it.
    pub(super) fn begin_closing(self: &Arc<Self>, limit: Option<Duration>) {
        let now = self.clock.now();
        self.desk().change_stage(Stage::Closing { deadline: now.after(limit) });
        self.closing.send_replace(true);
        self.wake_upkeep_by(now);
    }

    pub(super) async fn close(self: &Arc<Self>, limit: Option<Duration>) -> Closed {
        self.begin_closing(limit);
        let mut closed = self.closed.subscribe();
        loop {
            if let Some(closed) = closed.borrow_and_update().clone() {
                return closed;
            }
            self.ensure_upkeep();
            // The sender lives in `self`. A change without a value means that upkeep's runtime ended.
            let _cannot_fail = closed.changed().await;
        }
    }
}
