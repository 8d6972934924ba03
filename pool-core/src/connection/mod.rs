//! One physical connection, and all that happens to it between its opening and its closing.
//!
//! | Module | Job |
//! |---|---|
//! | `state` | Who has it, as a state machine |
//! | `lease`, `run`, `transaction` | A borrow, one statement of it, and a transaction scope |
//! | `activity`, `transaction_tracker`, `leftovers` | What is going on in it: the data under its lock |
//! | `recovery` | Stops what a borrower has left unfinished |
//! | `watchdog` | Holds a borrower to its limits from outside |
//! | `cleaning`, `schema` | Its validation and its reset; its part in keeping the catalog |
//!
//! It knows its pool only as a [`Lender`]. Its lock and the pool's are never held together.

mod activity;
pub(crate) mod cleaning;
mod lease;
mod leftovers;
mod recovery;
mod run;
mod schema;
mod state;
mod transaction;
mod transaction_tracker;
pub(crate) mod watchdog;

use std::fmt;
use std::panic::Location;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Weak};
use std::task::Waker;
use std::time::Duration;

use crossbeam_utils::atomic::AtomicCell;
use tokio::sync::Notify;

use self::activity::Activity;
pub use self::lease::{Call, Lease, RawUse};
use self::leftovers::ResetReason;
pub use self::run::Run;
use self::state::{Action, SharedState};
pub(crate) use self::state::{State, Transition};
pub use self::transaction::Transaction;
use crate::clock::{AtomicMoment, Moment, within};
use crate::connect::Opened;
use crate::context::PoolContext;
use crate::filter::{Discarded, PoolInfo, Returned, StatementSource, TransactionEvent};
use crate::session::Session;
use crate::sync::{Mutex, MutexGuard};
use crate::text_cache::Sql;
use crate::{
    CloseReason, Config, ConnectionId, Error, ErrorKind, Result, SessionReset, StatementId,
};

/// The place in the program that asked for a connection.
pub(crate) type Site = &'static Location<'static>;

/// What a connection asks of its pool.
pub(crate) trait Lender: Send + Sync {
    /// Takes back a connection that needs no cleaning.
    fn reuse(&self, connection: &Arc<Connection>);
    /// Takes back one that does.
    fn clean(&self, connection: &Arc<Connection>);
    /// Closes one that has ended, and frees its slot.
    fn close(&self, connection: &Arc<Connection>, reason: CloseReason, mode: CloseMode);
    /// A write on this connection was refused as read-only, so its server may have been demoted.
    fn suspect_demotion(&self, connection: &Connection);
    fn retire_all(&self, reason: CloseReason);
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum CloseMode {
    /// Tell the server. Nothing is running.
    Graceful,
    /// Only close the socket.
    Abort,
    /// Close the socket, and end the session's work on the server over another connection.
    Terminate { unresponsive: bool },
}

/// What must happen to an unused connection before it is lent.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Condition {
    Ready,
    /// It is validated if a borrower wants it: it has been quiet for long, or `test_on_borrow` is on.
    Unverified,
    /// It is validated at once, because another connection has failed.
    Suspect,
    Finished(CloseReason),
}

// Aligned so that two connections' reference counts never share a cache line.
#[repr(align(128))]
pub(crate) struct Connection {
    pub(crate) id: ConnectionId,
    pub(crate) slot: usize,
    /// Its host's place in the URL.
    pub(crate) host: usize,
    pub(crate) writable_at_connect: bool,
    this: Weak<Self>,
    context: Arc<PoolContext>,
    lender: Arc<dyn Lender>,
    session: Box<dyn Session>,
    opened_at: Moment,
    expires_at: Moment,
    /// How long after the server's last answer it is still lent without a validation.
    trusted_for: Option<Duration>,
    /// No filter or setting has to hear of a return, so one without a statement needs no lock.
    has_plain_returns: bool,

    state: SharedState,
    /// Once this is set, the connection is closed when it is next unused.
    retired: AtomicCell<Option<CloseReason>>,
    needs_validation: AtomicBool,
    /// When the server last answered.
    heard_at: AtomicMoment,
    borrow: Borrow,
    activity: Mutex<Activity>,
    /// Notified when a recovery ends, and when anything happens that a recovery may be waiting for.
    progress: Notify,
}

/// The present or last borrow. These are outside the lock, so that a borrow or a row need not take it.
struct Borrow {
    number: AtomicU64,
    site: AtomicCell<Site>,
    began: AtomicMoment,
    /// When the borrower last did anything with the connection.
    used_at: AtomicMoment,
    /// The filters have heard of this borrow, and not yet of its end.
    is_announced: AtomicBool,
    /// The borrower is waiting for the server, and so is not idle however long that takes.
    awaits_server: AtomicBool,
    /// One of [`Activity::running`] has been told to stop.
    has_stopped_run: AtomicBool,
    /// [`Activity::own_catalog`] is set.
    has_own_catalog: AtomicBool,
}

impl Connection {
    pub(crate) fn new(
        context: Arc<PoolContext>,
        lender: Arc<dyn Lender>,
        slot: usize,
        opened: Opened,
    ) -> Arc<Self> {
        let (now, config) = (context.clock.now(), &context.info.config);
        // Up to a fifth shorter, so that connections that were opened together do not expire together.
        let lifetime = config.max_lifetime.map(|most| most - most.mul_f64(fastrand::f64() / 5.0));
        let Opened { id, session, host, writable } = opened;
        Arc::new_cyclic(|this| Self {
            id,
            slot,
            host,
            writable_at_connect: writable,
            this: this.clone(),
            context: context.clone(),
            lender,
            session,
            opened_at: now,
            expires_at: now.after(lifetime),
            trusted_for: config.validate_after_idle.flatten().filter(|_| config.test_while_idle),
            has_plain_returns: context.filters.is_empty()
                && config.remove_abandoned.is_none()
                && !config.test_on_return,
            state: SharedState::new(),
            retired: AtomicCell::new(None),
            needs_validation: AtomicBool::new(false),
            heard_at: AtomicMoment::new(now),
            borrow: Borrow {
                number: AtomicU64::new(0),
                site: AtomicCell::new(Location::caller()),
                began: AtomicMoment::new(now),
                used_at: AtomicMoment::new(now),
                is_announced: AtomicBool::new(false),
                awaits_server: AtomicBool::new(false),
                has_stopped_run: AtomicBool::new(false),
                has_own_catalog: AtomicBool::new(false),
            },
            activity: Mutex::new(Activity::new(id)),
            progress: Notify::new(),
        })
    }

    #[inline]
    fn config(&self) -> &Config {
        &self.context.info.config
    }

    #[inline]
    pub(crate) fn state(&self) -> State {
        self.state.get()
    }

    /// For the pool's own transitions of an unused connection, which ask for no action.
    #[inline]
    pub(crate) fn apply(&self, transition: Transition) {
        self.state.apply(transition);
    }

    /// How often it has been lent.
    #[inline]
    pub(crate) fn uses(&self) -> u64 {
        self.borrow.number.load(Relaxed)
    }

    pub(crate) fn used_at(&self) -> Moment {
        self.borrow.used_at.get()
    }

    pub(crate) fn heard_at(&self) -> Moment {
        self.heard_at.get()
    }

    #[inline]
    pub(crate) fn is_retired(&self) -> bool {
        self.retired.load().is_some()
    }

    /// Keeps the connection from being lent again. The first reason is the one reported.
    pub(crate) fn retire(&self, reason: CloseReason) {
        let _already_retired = self.retired.compare_exchange(None, Some(reason));
    }

    #[inline]
    pub(crate) fn needs_validation(&self) -> bool {
        self.needs_validation.load(Relaxed)
    }

    pub(crate) fn require_validation(&self) {
        self.needs_validation.store(true, Relaxed);
    }

    #[inline]
    pub(crate) fn condition(&self, now: Moment) -> Condition {
        if let Some(reason) = self.retired.load() {
            Condition::Finished(reason)
        } else if now >= self.expires_at {
            Condition::Finished(CloseReason::Lifetime)
        } else if self.session.closed().is_some() {
            Condition::Finished(CloseReason::Broken)
        } else if self.needs_validation() {
            Condition::Suspect
        } else if now >= self.heard_at.get().after(self.trusted_for) || self.config().test_on_borrow
        {
            Condition::Unverified
        } else {
            Condition::Ready
        }
    }

    #[inline]
    pub(crate) fn lend(&self, site: Site, now: Moment) {
        let (borrow, uses) = (&self.borrow, self.uses() + 1);
        borrow.number.store(uses, Relaxed);
        if Some(uses) == self.config().max_uses {
            self.retire(CloseReason::MaxUses);
        }
        borrow.site.store(site);
        borrow.began.set(now);
        borrow.used_at.set(now);
        // This comes last, or the watchdog could judge the new borrower by the last one's times.
        self.state.apply(Transition::Lend);
    }

    /// Notes that the filters know of this borrow, which began at `now`.
    pub(crate) fn announce_borrow(&self, now: Moment) {
        self.borrow.began.set(now);
        self.borrow.is_announced.store(true, Relaxed);
    }

    /// The borrower has dropped its lease. A stream of its may still be alive.
    #[inline]
    pub(crate) fn give_back(self: &Arc<Self>) {
        if self.has_plain_returns && self.state() == State::Lent {
            return self.hand_to_lender(self.state.apply(Transition::Return { is_clean: true }));
        }
        let mut activity = self.activity.lock();
        activity.is_lease_dropped = true;
        self.return_if_done(activity);
    }

    /// Passes the connection to the pool, if its lease and all of its runs are gone.
    fn return_if_done(self: &Arc<Self>, mut activity: MutexGuard<'_, Activity>) {
        if !activity.is_lease_dropped || !activity.running.is_empty() {
            return;
        }
        let was_used = !matches!(self.state(), State::Lent | State::Maintenance);
        let leftovers = &mut activity.leftovers;
        match self.config().session_reset {
            SessionReset::WhenDirty => {}
            SessionReset::Always => leftovers.reset = was_used.then_some(ResetReason::Setting),
            SessionReset::Never => leftovers.reset = None,
        }
        leftovers.needs_refresh |= was_used && self.context.catalog.claim_refresh(self.used_at());
        recovery::hurry(self, &mut activity);
        activity.is_lease_dropped = false;
        activity.last_sql = None;
        self.borrow.awaits_server.store(false, Relaxed);
        let is_clean =
            activity.is_clean() && self.session.is_reusable() && !self.config().test_on_return;
        let action = self.state.apply(Transition::Return { is_clean });
        drop(activity);
        self.announce_return();
        self.hand_to_lender(action);
    }

    #[inline]
    fn hand_to_lender(self: &Arc<Self>, action: Action) {
        match action {
            Action::Reuse => self.lender.reuse(self),
            Action::Clean => self.lender.clean(self),
            _ => {}
        }
    }

    fn announce_return(&self) {
        let (borrow, context) = (&self.borrow, &self.context);
        if borrow.is_announced.load(Relaxed) && borrow.is_announced.swap(false, Relaxed) {
            let event =
                Returned { connection: self.id, held: context.clock.now() - borrow.began.get() };
            context.filters.tell_in_reverse(|filter| filter.on_return(&event));
        }
    }

    fn announce_transaction(&self, event: Option<TransactionEvent>) {
        if let Some(event) = event {
            self.context.filters.tell(|filter| filter.on_transaction(&event));
        }
    }

    /// Ends the session now, whoever has it, and frees its slot. The borrower's calls get `error`.
    pub(crate) fn end(self: &Arc<Self>, error: Error, reason: CloseReason, mode: CloseMode) {
        self.end_locked(self.activity.lock(), error, reason, mode);
    }

    /// For the drop guard of a task that had this connection, and was dropped with its runtime.
    pub(crate) fn end_with_runtime(self: &Arc<Self>) {
        let error = Error::new(
            ErrorKind::ConnectionLost,
            "the runtime that drove the connection has shut down",
        );
        self.end(error, CloseReason::RuntimeEnded, CloseMode::Abort);
    }

    fn end_locked(
        self: &Arc<Self>,
        mut activity: MutexGuard<'_, Activity>,
        error: Error,
        reason: CloseReason,
        mode: CloseMode,
    ) {
        self.retire(reason);
        if self.state.apply(Transition::End) != Action::Close {
            return;
        }
        activity.lost = Some(error);
        let wakers: Vec<_> = activity.running.iter().filter_map(|run| run.waker.clone()).collect();
        let event = activity.transaction.clear(self.context.clock.now());
        schema::settle_change(self, &mut activity, true);
        drop(activity);

        wakers.into_iter().for_each(Waker::wake);
        self.progress.notify_waiters();
        self.announce_transaction(event);
        self.announce_return();
        self.lender.close(self, reason, mode);
    }

    /// Tells the filters of the closing, and closes the socket at once unless the close is graceful.
    pub(crate) fn begin_closing(&self, reason: CloseReason, mode: CloseMode) {
        let PoolContext { info, clock, filters, .. } = &*self.context;
        tracing::debug!(pool = info.name, connection = %self.id, reason = reason.as_str(), "closing a connection");
        let event = Discarded {
            connection: self.id,
            reason,
            age: clock.now() - self.opened_at,
            uses: self.uses(),
        };
        filters.tell_in_reverse(|filter| filter.on_discard(&event));
        if mode != CloseMode::Graceful {
            self.abort();
        }
    }

    /// Does the part of a closing that waits for the server.
    pub(crate) async fn disconnect(&self, mode: CloseMode) {
        match mode {
            CloseMode::Abort => {}
            CloseMode::Graceful => self.session.close().await,
            CloseMode::Terminate { unresponsive } => {
                let terminate = self.session.terminate(unresponsive);
                if let Some(Err(error)) = within(self.config().connect_limit(), terminate).await {
                    let (pool, error) = (&self.context.info.name, error.redacted());
                    tracing::warn!(pool, connection = %self.id, error, "could not end a session on the server");
                }
            }
        }
    }

    pub(crate) fn abort(&self) {
        self.session.abort();
    }

    /// Whether a run has been told to stop, or the connection has ended.
    #[inline]
    fn must_stop(&self) -> bool {
        self.borrow.has_stopped_run.load(Relaxed) || self.state.is_ended()
    }

    /// `text` as this session reads it.
    #[inline]
    fn sql(&self, text: &str) -> Arc<Sql> {
        self.context.texts.get(text, self.session.state().syntax)
    }

    /// Waits until no recovery is under way. An error means that the session has been ended.
    async fn recovered(&self) -> Result<()> {
        self.until(|_| !self.state().is_recovering()).await
    }

    async fn until(&self, condition: impl Fn(&Activity) -> bool) -> Result<()> {
        loop {
            let progress = self.progress.notified();
            match &*self.activity.lock() {
                Activity { lost: Some(lost), .. } => return Err(lost.clone()),
                activity if condition(activity) => return Ok(()),
                _ => {}
            }
            progress.await;
        }
    }

    #[inline]
    fn session_as<S: Session>(&self) -> &S {
        let session: &dyn std::any::Any = &*self.session;
        session.downcast_ref().expect("a driver sees only the sessions that it opened")
    }
}

impl StatementSource for Connection {
    fn pool(&self) -> &PoolInfo {
        &self.context.info
    }

    fn connection(&self) -> (ConnectionId, Site) {
        (self.id, self.borrow.site.load())
    }

    fn downgrade(&self) -> Weak<dyn StatementSource> {
        self.this.clone()
    }

    fn cancel(&self, statement: StatementId, reason: &str) -> bool {
        watchdog::cancel(self, statement, reason)
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Connection").field(&self.id).field(&self.state()).finish()
    }
}
