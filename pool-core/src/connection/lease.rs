//! A borrower's hold on a connection, from which its statements start.

use std::fmt;
use std::sync::Arc;

use super::{
    Action, CloseMode, Condition, Connection, ResetReason, Run, Transition, cleaning, recovery,
};
use crate::clock::within;
use crate::definition::Assessment;
use crate::filter::{FilterSet, StatementKind};
use crate::session::Session;
use crate::sql::Control;
use crate::text_cache::Sql;
use crate::{CloseReason, ConnectionId, Error, ErrorKind, Limits, Result};

/// How a driver is about to run a statement.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Call<'a> {
    /// The way of running it, which filters see.
    pub kind: StatementKind,
    /// The caller's overrides for this call.
    pub limits: Option<&'a Limits>,
    /// The parameters, for a filter that is told to show them.
    pub parameters: Option<&'a (dyn fmt::Debug + Sync)>,
}

impl<'a> Call<'a> {
    /// A call of this kind, with the caller's overrides and parameters.
    #[inline]
    pub fn new(
        kind: StatementKind,
        limits: Option<&'a Limits>,
        parameters: Option<&'a (dyn fmt::Debug + Sync)>,
    ) -> Self {
        Self { kind, limits, parameters }
    }
}

impl fmt::Debug for Call<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Call").field("kind", &self.kind).finish_non_exhaustive()
    }
}

/// A borrowed connection. It goes back when this and all of its [`Run`]s are dropped.
///
/// Once the pool has ended the connection, every method that can fail gives the error that says why.
#[derive(Debug)]
pub struct Lease {
    pub(super) connection: Arc<Connection>,
    /// Behind a pointer, since most borrows have none and a lease is moved often.
    limits: Option<Arc<Limits>>,
    skipped: FilterSet,
    pub(super) is_one_call: bool,
}

impl Lease {
    /// `connection` must have been lent.
    #[inline]
    pub(crate) fn new(connection: Arc<Connection>, limits: Option<Arc<Limits>>) -> Self {
        Self { connection, limits, skipped: FilterSet::default(), is_one_call: false }
    }

    /// Marks this as a borrow for a single call. Such a borrow refuses a statement whose whole effect
    /// is state of the session, or that leaves a transaction open.
    #[inline]
    #[must_use]
    pub fn for_one_call(mut self) -> Self {
        self.is_one_call = true;
        self
    }

    /// The connection's id.
    pub fn id(&self) -> ConnectionId {
        self.connection.id
    }

    /// Tells this borrow of the connection from earlier ones. It starts at 1 and only grows.
    #[inline]
    pub fn borrow_number(&self) -> u64 {
        self.connection.uses()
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
        if let Some(place) = self.connection.context.filters.names().position(|own| own == name) {
            self.skipped.insert(place);
        }
    }

    /// Has the connection closed, not pooled, when it goes back.
    pub fn retire(&self) {
        self.connection.retire(CloseReason::Requested);
    }

    /// Whether the connection is known to be dead or taken back.
    pub fn is_closed(&self) -> bool {
        self.connection.state.is_ended() || self.connection.session.closed().is_some()
    }

    /// Whether one of its runs has been stopped, or the connection is being recovered or has been
    /// ended. A stopped run that nobody polls soon costs the connection.
    #[inline]
    pub fn is_interrupted(&self) -> bool {
        self.connection.must_stop() || self.connection.state().is_recovering()
    }

    /// Whether the pool has work for the connection if it comes back now: to close it, to validate
    /// it, or to refresh the catalog.
    pub fn is_due(&self) -> bool {
        let now = self.connection.context.clock.coarse();
        matches!(self.connection.condition(now), Condition::Suspect | Condition::Finished(_))
            || self.connection.context.catalog.is_refresh_due(now)
    }

    /// Whether the borrower is in a transaction, even an aborted one, once any recovery is over.
    ///
    /// # Errors
    /// If the connection has been lost or taken back.
    pub async fn in_transaction(&self) -> Result<bool> {
        self.connection.recovered().await?;
        let transaction = &self.connection.activity.lock().transaction;
        Ok(transaction.id().is_some() || transaction.is_scoped)
    }

    /// What the pool knows of `sql` without asking the server.
    #[inline]
    pub fn assess(&self, sql: &Sql) -> Assessment {
        let context = &self.connection.context;
        context.catalog.assess(sql, context.clock.coarse())
    }

    /// Validates the connection for a health check, and ends it if that fails.
    pub(crate) async fn validate(self) -> Result<()> {
        let connection = &self.connection;
        // So that it is neither taken for abandoned nor closed as if nothing were running.
        connection.apply(Transition::Maintain);
        self.or_end(cleaning::validate_session(&connection.context, &*connection.session).await)
    }

    fn or_end<T>(&self, result: Result<T>) -> Result<T> {
        result.inspect_err(|error| {
            self.connection.end(error.clone(), CloseReason::Broken, CloseMode::Abort)
        })
    }

    /// Takes `text` through the filters and starts its clock. Send [`Run::sql`], not `text`.
    ///
    /// # Errors
    /// If a filter or the pool refuses the statement, or its transaction is aborted. Nothing is sent.
    pub async fn start(&self, text: &str, call: Call<'_>) -> Result<Run> {
        let connection = &self.connection;
        // The recovery comes first, since an abandoned statement may still change how text is read.
        if self.is_interrupted() {
            if let Some(Control::Rollback | Control::RollbackTo) =
                connection.sql(text).effects().first_control
            {
                recovery::hurry(connection, &mut connection.activity.lock());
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
    ///
    /// # Errors
    /// If the statement makes no sense in a one-call borrow, or would change a shared session.
    #[inline]
    pub fn resolve(&self, text: &str, kind: StatementKind) -> Result<Arc<Sql>> {
        let connection = &self.connection;
        let sql = connection.sql(&connection.context.filters.rewrite(text, self.skipped)?);
        if self.is_one_call && kind != StatementKind::Control {
            if sql.effects().leaves_transaction_open {
                return Err(not_for_one_call(&sql, "would leave a transaction open"));
            } else if sql.effects().only_session {
                return Err(not_for_one_call(&sql, "only concerns one session"));
            }
        }
        if sql.analysis().own_effects().dirties_session && connection.session.is_shared() {
            return Err(shared_session(&format!("`{}`", sql.summary())));
        }
        Ok(sql)
    }

    /// The second step: the filters' async hooks, if there are any. The future does not hold the
    /// lease, and fails if a filter refuses.
    #[inline]
    pub fn gate(&self, sql: &Arc<Sql>) -> Option<impl Future<Output = Result<()>> + Send + use<>> {
        self.connection.context.filters.has_gates().then(|| {
            let (context, sql, skipped) =
                (self.connection.context.clone(), sql.clone(), self.skipped);
            Box::pin(async move { context.filters.gate(&sql, skipped).await })
        })
    }

    /// The last step. `None` while the connection is being recovered.
    ///
    /// # Errors
    /// If a filter refuses the statement, or its transaction is aborted.
    #[inline]
    pub fn try_start(&self, sql: &Arc<Sql>, call: Call<'_>) -> Result<Option<Run>> {
        Run::start(self, sql, call, self.skipped)
    }

    /// Starts a run for a request of the driver's own, which must come before the borrower's next
    /// step. It has the borrower's limits and an empty text, and no filter hears of it.
    ///
    /// # Errors
    /// If the borrower's transaction is aborted.
    pub async fn start_own(&self) -> Result<Run> {
        let call = Call { kind: StatementKind::Control, limits: None, parameters: None };
        loop {
            self.connection.recovered().await?;
            if let Some(run) = Run::start(self, &self.connection.sql(""), call, FilterSet::ALL)? {
                return Ok(run);
            }
        }
    }

    /// Runs SQL as the pool's own, once any recovery is over. No filter sees it, and it does not make
    /// the session dirty. Nothing else may be running.
    ///
    /// # Errors
    /// If it fails or takes longer than `cleanup_timeout`. The connection is then closed.
    pub async fn run_own(&self, sql: &str) -> Result<Option<String>> {
        self.connection.recovered().await?;
        let result =
            within(self.connection.config().cleanup_timeout, self.connection.session.query(sql))
                .await;
        let message = "the server gave no answer within cleanup_timeout";
        self.or_end(result.unwrap_or_else(|| Err(Error::new(ErrorKind::ConnectionLost, message))))
    }

    /// Lets the borrower use the driver's own client, which no filter or limit sees.
    ///
    /// # Errors
    /// If a proxy shares the session, a stream is open, or the transaction is aborted.
    pub async fn raw(&mut self) -> Result<RawUse<'_>> {
        let connection = &self.connection;
        if connection.session.is_shared() {
            return Err(shared_session("raw()"));
        }
        connection.recovered().await?;
        let mut activity = connection.activity.lock();
        if let Some(reason) = &activity.transaction.aborted {
            return Err(reason.error());
        }
        // A stream that was dropped just now has started another recovery.
        if !activity.running.is_empty()
            || connection.state.apply(Transition::StartRawUse) != Action::Nothing
        {
            return Err(Error::refused(
                "raw() needs the connection to itself: finish or drop its streams first",
            ));
        }
        activity.leftovers.reset.get_or_insert(ResetReason::RawUse);
        activity.leftovers.needs_refresh = true;
        Ok(RawUse(self))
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

#[cold]
pub(super) fn not_for_one_call(sql: &Sql, problem: &str) -> Error {
    let advice = "but each call on a pool borrows anew: run it on a connection from get()";
    Error::refused(format!("`{}` {problem}, {advice}", sql.summary()))
}

/// Lasts while a borrower has the driver's own client. When it is dropped, the pool makes sure that
/// the connection is finished and in step before anything else runs on it.
#[derive(Debug)]
pub struct RawUse<'a>(&'a Lease);

impl<'a> RawUse<'a> {
    /// See [`Lease::session`].
    pub fn session<S: Session>(&self) -> &'a S {
        self.0.session()
    }

    /// See [`Lease::borrow_number`].
    pub fn borrow_number(&self) -> u64 {
        self.0.borrow_number()
    }
}

impl Drop for RawUse<'_> {
    fn drop(&mut self) {
        let connection = &self.0.connection;
        connection.borrow.used_at.set(connection.context.clock.coarse());
        recovery::end_raw_use(connection, connection.activity.lock());
    }
}
