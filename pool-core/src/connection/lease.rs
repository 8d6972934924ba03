//! A borrower's hold on a connection, from which its statements start.

use std::any::Any;
use std::fmt;
use std::panic::Location;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::{Connection, Owner, ResetReason, Run};
use crate::filter::{FilterSet, Sql, StatementKind};
use crate::pool::Goodbye;
use crate::session::Session;
use crate::sql::{Control, Dialect};
use crate::{CloseReason, ConnectionId, Error, ErrorKind, Limits, Pool, Result};

/// How a driver is about to run a statement.
#[derive(Clone, Copy)]
pub struct Call<'a> {
    /// The way of running it, which filters see.
    pub kind: StatementKind,
    /// The caller's overrides for this call.
    pub limits: Option<&'a Limits>,
    /// The parameters, for a filter that is told to show them.
    pub parameters: Option<&'a (dyn fmt::Debug + Sync)>,
}

impl fmt::Debug for Call<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Call").field("kind", &self.kind).finish_non_exhaustive()
    }
}

/// A borrowed connection. It goes back when this and all of its [`Run`]s are dropped.
#[derive(Debug)]
pub struct Lease {
    pub(super) connection: Arc<Connection>,
    /// Behind a pointer, since most borrows have none and a lease is moved often.
    limits: Option<Arc<Limits>>,
    skipped: FilterSet,
    pub(super) one_shot: bool,
}

impl Lease {
    /// Borrows a connection from `pool`, waiting for at most `max_wait` or else the setting, and
    /// makes the driver's connection type of it with `wrap`.
    #[inline]
    pub async fn borrow<T>(
        pool: &Pool,
        site: &'static Location<'static>,
        max_wait: Option<Duration>,
        wrap: impl FnOnce(Self) -> T,
    ) -> Result<T> {
        let connection = match pool.try_lend(site) {
            Some(connection) => connection,
            None => pool.wait_and_lend(site, max_wait).await?,
        };
        Ok(wrap(Self {
            connection,
            limits: pool.limits.clone(),
            skipped: FilterSet::default(),
            one_shot: false,
        }))
    }

    /// Marks this as a borrow for a single call, which refuses what could only mislead there.
    #[inline]
    #[must_use]
    pub fn for_one_call(mut self) -> Self {
        self.one_shot = true;
        self
    }

    /// The connection's id.
    pub fn id(&self) -> ConnectionId {
        self.connection.id
    }

    /// The driver's own session.
    ///
    /// # Panics
    /// If the pool was started with a driver whose sessions are not `S`.
    #[inline]
    pub fn session<S: Session>(&self) -> &S {
        self.connection.session_as()
    }

    /// Overrides the statement limits for the rest of this borrow.
    pub fn set_limits(&mut self, limits: Limits) {
        self.limits = Some(Arc::new(self.overrides(Some(&limits))));
    }

    #[inline]
    pub(super) fn overrides(&self, call: Option<&Limits>) -> Limits {
        let borrow = self.limits.as_deref().copied().unwrap_or_default();
        call.map_or(borrow, |call| call.over(borrow))
    }

    /// Hides the rest of this borrow's statements from the filter called `name`, if the pool has it.
    pub fn skip_filter(&mut self, name: &str) {
        if let Some(place) = self.connection.pool.chain.names().position(|own| own == name) {
            self.skipped.insert(place);
        }
    }

    /// Has the connection closed, not pooled, when it goes back.
    pub fn retire(&self) {
        self.connection.retire(CloseReason::Requested);
    }

    /// Whether the connection is known to be dead or taken back.
    pub fn is_closed(&self) -> bool {
        self.connection.activity.lock().lost.is_some() || self.connection.session.closed().is_some()
    }

    /// Whether one of its runs has been stopped, or the connection is being recovered or has been
    /// ended. A stopped run that nobody polls soon costs the connection.
    pub fn is_interrupted(&self) -> bool {
        self.connection.attention.load(Relaxed)
    }

    /// Whether the borrower is in a transaction, even a doomed one, once any recovery is over.
    pub async fn in_transaction(&self) -> Result<bool> {
        self.connection.recovered().await?;
        let transaction = &self.connection.activity.lock().transaction;
        Ok(transaction.id().is_some() || transaction.scoped)
    }

    /// Validates the connection, and ends it if that fails. The lease is only dropped after it.
    pub(crate) async fn validate(&self) -> Result<()> {
        let connection = &self.connection;
        // So that it is neither taken for abandoned nor closed as if nothing were running.
        connection.owner.store(Owner::Chore);
        let result = connection.pool.validate(&*connection.session).await;
        result
            .inspect_err(|error| connection.end(error.clone(), CloseReason::Broken, Goodbye::Abort))
    }

    pub(super) fn dialect(&self) -> Dialect {
        self.connection.pool.info.dialect
    }

    /// Takes `text` through the filters and starts its clock. Send [`Run::sql`], not `text`.
    pub async fn start(&self, text: &str, call: Call<'_>) -> Result<Run> {
        let connection = &self.connection;
        // Recovery first, since an abandoned statement may still change how text is read.
        if connection.attention.load(Relaxed) {
            let sql = connection.pool.texts.get(text, connection.session.state().syntax);
            if matches!(sql.effects().first_control, Some(Control::Rollback | Control::RollbackTo))
            {
                connection.hurry_recovery(&mut connection.activity.lock());
            }
            connection.recovered().await?;
        }
        let sql = self.resolve(text, call.kind)?;
        if let Some(gate) = self.gate(&sql) {
            gate.await?;
        }
        loop {
            if let Some(started) = self.try_start(&sql, call).transpose() {
                return started;
            }
            connection.recovered().await?;
        }
    }

    /// The first step of [`start`](Self::start): the text after the filters' rewrites.
    #[inline]
    pub fn resolve(&self, text: &str, kind: StatementKind) -> Result<Arc<Sql>> {
        let Connection { pool, session, .. } = &*self.connection;
        let sql = pool.texts.get(&pool.chain.rewrite(text, self.skipped)?, session.state().syntax);
        if self.one_shot && kind != StatementKind::Control {
            refuse_if_misleading(&sql)?;
        }
        if sql.analysis().own_effects().dirties_session && session.is_shared() {
            return Err(shared_session(&format!("`{}`", sql.summary())));
        }
        Ok(sql)
    }

    /// The second step: the filters' async hooks, if there are any. They do not keep the lease.
    #[inline]
    pub fn gate(&self, sql: &Arc<Sql>) -> Option<impl Future<Output = Result<()>> + Send + use<>> {
        self.connection.pool.chain.has_gates().then(|| {
            let (pool, sql, skipped) = (self.connection.pool.clone(), sql.clone(), self.skipped);
            Box::pin(async move { pool.chain.gate(&sql, skipped).await })
        })
    }

    /// The last step. `None` while the connection is being recovered.
    #[inline]
    pub fn try_start(&self, sql: &Arc<Sql>, call: Call<'_>) -> Result<Option<Run>> {
        Run::start(self, sql, call, self.skipped)
    }

    /// Starts a run for a request of the driver's own, which must come before the borrower's next
    /// step. It has the borrower's limits and an empty text, and no filter hears of it.
    pub async fn start_own(&self) -> Result<Run> {
        let connection = &self.connection;
        let call = Call { kind: StatementKind::Control, limits: None, parameters: None };
        loop {
            connection.recovered().await?;
            let sql = connection.pool.texts.get("", connection.session.state().syntax);
            if let Some(run) = Run::start(self, &sql, call, FilterSet::ALL)? {
                return Ok(run);
            }
        }
    }

    /// The same as [`Run::borrow_number`].
    #[inline]
    pub fn borrow_number(&self) -> u64 {
        self.connection.uses()
    }

    /// Lets the borrower use the driver's own client, out of the filters' and limits' sight.
    pub async fn raw(&mut self) -> Result<RawUse<'_>> {
        let connection = &self.connection;
        if connection.session.is_shared() {
            return Err(shared_session("raw()"));
        }
        connection.recovered().await?;
        let mut activity = connection.activity.lock();
        if let Some(doom) = &activity.transaction.doom {
            return Err(doom.error());
        }
        if !activity.running.is_empty() {
            return Err(Error::refused(
                "raw() needs the connection to itself: finish or drop its streams first",
            ));
        }
        connection.touched.store(true, Relaxed);
        activity.leftovers.reset.get_or_insert(ResetReason::RawUse);
        activity.in_raw_use = true;
        Ok(RawUse { connection })
    }
}

impl Drop for Lease {
    #[inline]
    fn drop(&mut self) {
        self.connection.give_back();
    }
}

#[cold]
pub(super) fn shared_session(what: &str) -> Error {
    Error::refused(format!(
        "{what} may change the session, which a proxy shares with others: keep state to the transaction, or name harmless functions in clean_functions"
    ))
}

fn refuse_if_misleading(sql: &Sql) -> Result<()> {
    let problem = match sql.effects() {
        effects if effects.leaves_transaction_open => "would leave a transaction open",
        effects if effects.only_session => "only concerns one session",
        _ => return Ok(()),
    };
    Err(misleading(sql, problem))
}

pub(super) fn misleading(sql: &Sql, problem: &str) -> Error {
    let advice = "but each call on a pool borrows anew: run it on a connection from get()";
    Error::new(ErrorKind::Refused, format!("`{}` {problem}, {advice}", sql.summary()))
}

/// Lasts while a borrower has the driver's own client. When it is dropped, the pool makes sure that
/// the connection is finished and in step before anything else runs on it.
#[derive(Debug)]
pub struct RawUse<'a> {
    connection: &'a Arc<Connection>,
}

impl<'a> RawUse<'a> {
    /// The driver's own session; see [`Lease::session`].
    pub fn session<S: Session>(&self) -> &'a S {
        self.connection.session_as()
    }

    /// See [`Run::borrow_number`].
    pub fn borrow_number(&self) -> u64 {
        self.connection.uses()
    }
}

impl Drop for RawUse<'_> {
    fn drop(&mut self) {
        let mut activity = self.connection.activity.lock();
        activity.in_raw_use = false;
        activity.recovery.after_raw_use();
        activity.leftovers.needs_refresh = true;
        self.connection.used_at.set(self.connection.pool.clock.coarse());
        self.connection.start_recovery(activity);
    }
}

impl Connection {
    #[inline]
    pub(super) fn session_as<S: Session>(&self) -> &S {
        let session: &dyn Any = &*self.session;
        session.downcast_ref().expect("a driver sees only the sessions that it opened")
    }
}
