//! One physical connection, and all that happens to it while it is lent.
//!
//! The borrower's [`Lease`], its [`Run`]s, a recovery task and the pool's upkeep share it. What the
//! borrow path touches is in atomics with a single writer, the current owner; the rest is under the
//! [`Activity`] lock. That lock and the pool's are never held together.

mod activity;
mod lease;
mod leftovers;
mod recovery;
mod run;
mod schema;
mod sharing;
mod transaction;
mod transaction_tracker;
mod watchdog;

use std::fmt;
use std::panic::Location;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use crossbeam_utils::atomic::AtomicCell;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;

use self::activity::Activity;
pub use self::lease::{Call, Lease, RawUse};
pub(crate) use self::leftovers::{Leftovers, ResetReason};
pub use self::run::Run;
pub use self::transaction::Transaction;
use crate::clock::{AtomicMoment, Moment};
use crate::filter::{Returned, TransactionEvent};
use crate::pool::{Goodbye, Opened, Shared};
use crate::session::Session;
use crate::{CloseReason, ConnectionId, Error, SessionReset};

/// Who has a connection.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Owner {
    Shelf,
    Borrower,
    Chore,
}

// Aligned so that two connections' reference counts never share a cache line.
#[repr(align(128))]
pub(crate) struct Connection {
    pub(crate) id: ConnectionId,
    pub(crate) slot: usize,
    pub(crate) pool: Arc<Shared>,
    pub(crate) session: Box<dyn Session>,
    pub(crate) host: String,
    pub(crate) opened_at: Moment,
    pub(crate) expires_at: Moment,
    pub(crate) writable_at_connect: bool,

    pub(crate) owner: AtomicCell<Owner>,
    /// Once set, the connection is closed instead of being lent again.
    retired: AtomicCell<Option<CloseReason>>,
    /// A sibling has failed, so this one is validated before its next use.
    pub(crate) doubted: AtomicBool,
    /// When the server last answered.
    pub(crate) heard_at: AtomicMoment,
    /// When a borrower last did anything with it.
    pub(crate) used_at: AtomicMoment,
    lent_at: AtomicMoment,
    site: AtomicCell<&'static Location<'static>>,
    uses: AtomicU64,

    /// This borrower has started a statement, so its return must look at `activity`.
    touched: AtomicBool,
    /// The filters have heard of this borrow, and not yet of its end.
    announced: AtomicBool,
    /// The borrower is waiting on the server, and so is not idle however long that takes.
    awaiting_server: AtomicBool,
    /// Mirrors [`Activity::needs_attention`], so that a run need not lock for each row.
    attention: AtomicBool,
    /// Mirrors [`Activity::own_catalog`], for the same reason.
    has_own_catalog: AtomicBool,
    activity: Mutex<Activity>,
    /// Rings when recovery ends, and when a run ends during it.
    progress: Notify,
}

impl Connection {
    pub(crate) fn new(pool: Arc<Shared>, slot: usize, opened: Opened) -> Self {
        let now = pool.clock.now();
        // Spread out, so that connections opened together do not all retire together.
        let lifetime =
            pool.info.config.max_lifetime.map(|most| most - most.mul_f64(fastrand::f64() / 5.0));
        Self {
            id: opened.id,
            slot,
            session: opened.session,
            host: opened.host,
            opened_at: now,
            expires_at: now.after(lifetime),
            writable_at_connect: opened.writable,
            owner: AtomicCell::new(Owner::Chore),
            retired: AtomicCell::new(None),
            doubted: AtomicBool::new(false),
            heard_at: AtomicMoment::new(now),
            used_at: AtomicMoment::new(now),
            lent_at: AtomicMoment::new(now),
            site: AtomicCell::new(Location::caller()),
            uses: AtomicU64::new(0),
            touched: AtomicBool::new(false),
            announced: AtomicBool::new(false),
            awaiting_server: AtomicBool::new(false),
            attention: AtomicBool::new(false),
            has_own_catalog: AtomicBool::new(false),
            activity: Mutex::new(Activity::default()),
            progress: Notify::new(),
            pool,
        }
    }

    pub(crate) fn site(&self) -> &'static Location<'static> {
        self.site.load()
    }

    #[inline]
    pub(crate) fn uses(&self) -> u64 {
        self.uses.load(Relaxed)
    }

    #[inline]
    pub(crate) fn retired(&self) -> Option<CloseReason> {
        self.retired.load()
    }

    /// Keeps the connection from being lent again. The first reason stands.
    pub(crate) fn retire(&self, reason: CloseReason) {
        let _already_retired = self.retired.compare_exchange(None, Some(reason));
    }

    #[inline]
    pub(crate) fn lend(&self, site: &'static Location<'static>, now: Moment) {
        let uses = self.uses() + 1;
        self.uses.store(uses, Relaxed);
        if Some(uses) == self.pool.info.config.max_uses {
            self.retire(CloseReason::MaxUses);
        }
        self.site.store(site);
        self.lent_at.set(now);
        self.used_at.set(now);
        // Last: upkeep, once it sees a borrower, must not judge it by the previous one's times.
        self.owner.store(Owner::Borrower);
    }

    /// Notes that the filters know of this borrow, which began at `now`.
    pub(crate) fn announce(&self, now: Moment) {
        self.lent_at.set(now);
        self.announced.store(true, Relaxed);
    }

    /// The borrower is done, though a stream of its may live on.
    #[inline]
    pub(crate) fn give_back(self: &Arc<Self>) {
        if self.pool.plain_returns && !self.touched.load(Relaxed) {
            return self.pool.put_back(self);
        }
        let mut activity = self.activity.lock();
        if activity.lost.is_some() {
            drop(activity);
            // If it was taken back before its waiter woke, the filters heard of the borrow after that.
            return self.announce_return();
        }
        activity.returned = true;
        self.release_if_done(activity);
    }

    /// Passes the connection to the pool, if its lease and all of its runs are gone.
    fn release_if_done(self: &Arc<Self>, mut activity: MutexGuard<'_, Activity>) {
        if !activity.returned || !activity.running.is_empty() || activity.lost.is_some() {
            return;
        }
        let config = &self.pool.info.config;
        let (touched, leftovers) = (self.touched.load(Relaxed), &mut activity.leftovers);
        match config.session_reset {
            SessionReset::WhenDirty => {}
            SessionReset::Always => leftovers.reset = touched.then_some(ResetReason::Setting),
            SessionReset::Never => leftovers.reset = None,
        }
        leftovers.needs_refresh |= touched && self.pool.catalog.claim_refresh(self.used_at.get());
        if activity.recovery.active {
            self.hurry_recovery(&mut activity);
        }
        activity.returned = false;
        activity.last_sql = None;
        let is_clean = !activity.recovery.active
            && activity.leftovers.is_empty()
            && activity.own_catalog.is_none()
            && activity.transaction.is_clear()
            && self.session.is_reusable();
        self.touched.store(false, Relaxed);
        self.awaiting_server.store(false, Relaxed);
        self.owner.store(Owner::Chore);
        drop(activity);

        self.announce_return();
        if is_clean && !config.test_on_return {
            self.pool.put_back(self);
        } else {
            self.pool.desk().clean(self.clone());
        }
    }

    fn announce_return(&self) {
        if self.announced.load(Relaxed) && self.announced.swap(false, Relaxed) {
            let event =
                Returned { connection: self.id, held: self.pool.clock.now() - self.lent_at.get() };
            self.pool.chain.tell_in_reverse(|filter| filter.on_return(&event));
        }
    }

    fn announce_transaction(&self, event: Option<TransactionEvent>) {
        if let Some(event) = event {
            self.pool.chain.tell(|filter| filter.on_transaction(&event));
        }
    }

    /// Ends the session now, whoever has it, and frees its slot. The borrower's calls get `error`.
    pub(crate) fn end(self: &Arc<Self>, error: Error, reason: CloseReason, goodbye: Goodbye) {
        self.end_locked(self.activity.lock(), error, reason, goodbye);
    }

    fn end_locked(
        self: &Arc<Self>,
        mut activity: MutexGuard<'_, Activity>,
        error: Error,
        reason: CloseReason,
        goodbye: Goodbye,
    ) {
        if activity.lost.is_some() {
            return;
        }
        activity.lost = Some(error);
        self.attention.store(true, Relaxed);
        self.retire(reason);
        let wakers: Vec<_> =
            activity.running.iter().filter_map(|running| running.waker.clone()).collect();
        let event = activity.transaction.clear(self.id, self.pool.clock.now());
        self.settle_schema_change(&mut activity, true);
        drop(activity);

        wakers.into_iter().for_each(std::task::Waker::wake);
        self.progress.notify_waiters();
        self.announce_transaction(event);
        self.announce_return();
        let mut desk = self.pool.desk();
        if reason == CloseReason::Broken && !self.doubted.load(Relaxed) {
            desk.doubt_others(self);
        }
        desk.close(self, reason, goodbye);
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connection")
            .field("id", &self.id)
            .field("host", &self.host)
            .finish_non_exhaustive()
    }
}
