//! One run of a statement: its limits, its filters and its end.

use std::fmt;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use super::activity::{Running, Stage};
use super::{Action, Call, CloseMode, Connection, Lease, Transition, recovery};
use crate::clock::Moment;
use crate::definition::Assessment;
use crate::filter::{Ending, FilterSet, Kept, Outcome, Statement, StatementInfo, StatementKind};
use crate::session::Session;
use crate::sql::Control;
use crate::text_cache::Sql;
use crate::{CloseReason, Error, ErrorKind, Limits, Result, StatementId};

mod consult;
mod end;

/// A reader of buffered rows never has to wait, and would starve other tasks. So it yields this often.
const YIELD_EVERY: Duration = Duration::from_millis(10);

/// While rows come faster than the coarse clock ticks, it is read only once in this many rows.
const UNTIMED_ROWS: u8 = 7;

/// After a [`Run::reject`], this many more rows are read in the hope that the result ends by itself.
const ROWS_AFTER_REJECTION: u64 = 1000;

/// A statement under way. A driver waits for the server only through [`poll`](Self::poll) or
/// [`wait`](Self::wait), reports each [`row`](Self::row), and calls [`finish`](Self::finish) once the
/// server has said all it will.
///
/// The other methods fail if a limit is passed, the statement is cancelled or the connection is taken
/// back. The driver then drops its own operation and then this, which starts the recovery.
pub struct Run {
    connection: Arc<Connection>,
    info: StatementInfo,
    assessment: Assessment,
    /// The catalog is being asked, so the statement itself has not been sent.
    is_looking_up: bool,
    limits: Limits,
    is_one_call: bool,
    /// The filters that must hear of the end.
    passed: FilterSet,
    kept: Kept,

    stage: Stage,
    stage_began: Moment,
    server_time: Duration,
    reading_time: Duration,
    rows: u64,
    max_rows: u64,
    bytes_left: u64,
    cache_hit: Option<bool>,
    /// Part of a batch has run.
    progressed: bool,

    /// The waker that the connection's list has for this run.
    registered: Option<Waker>,
    yield_at: Moment,
    must_yield: bool,
    rows_until_clock: u8,
    /// The error that the caller has been given, or will be.
    failure: Option<Error>,
    ended: bool,
}

impl Run {
    /// `None` if a recovery has begun meanwhile, which the caller must wait for.
    #[inline]
    pub(super) fn start(
        lease: &Lease,
        sql: &Arc<Sql>,
        call: Call<'_>,
        skipped: FilterSet,
    ) -> Result<Option<Self>> {
        let connection = &lease.connection;
        let context = &connection.context;
        if let Some(error) = connection.session.closed() {
            connection.end(error, CloseReason::Broken, CloseMode::Abort);
        }
        let overrides = lease.overrides(call.limits);
        // A bulk load or export is as long as its data, so only limits that were asked for apply.
        let limits = if call.kind == StatementKind::Copy {
            overrides
        } else {
            overrides.over(context.limits.load())
        };
        let runs = call.kind != StatementKind::Prepare;
        let now = context.clock.now();

        let mut activity = connection.activity.lock();
        if let Some(lost) = &activity.lost {
            return Err(lost.clone());
        }
        if connection.state.apply(Transition::StartStatement) == Action::AwaitRecovery {
            return Ok(None);
        }
        if let Err(error) = activity.transaction.admit(sql.effects()) {
            // As on the server, a COMMIT that fails still ends the transaction.
            if runs
                && sql.effects().first_control == Some(Control::Commit)
                && !activity.transaction.is_scoped
            {
                recovery::roll_back(connection, activity, None);
            }
            return Err(error);
        }
        let transaction = activity.transaction.id();
        let (setting, limit) = limits.server_time(transaction.is_some());
        let stage = Stage { is_reading: false, setting, limit, deadline: now.after(limit) };
        let id = StatementId(activity.statement_ids.draw());
        activity.running.push_back(Running {
            id,
            sql: sql.clone(),
            started: now,
            stage,
            stopped: None,
            waker: None,
        });
        drop(activity);
        context.scheduler.wake_by(stage.deadline);

        let max_rows = limits.max_rows.flatten().unwrap_or(u64::MAX);
        let mut run = Self {
            connection: connection.clone(),
            info: StatementInfo { sql: sql.clone(), id, kind: call.kind, transaction },
            assessment: Assessment::of_text(*sql.effects()),
            is_looking_up: false,
            limits,
            is_one_call: lease.is_one_call,
            passed: FilterSet::default(),
            kept: Kept::new(),
            stage,
            stage_began: now,
            server_time: Duration::ZERO,
            reading_time: Duration::ZERO,
            rows: 0,
            max_rows,
            bytes_left: limits.max_result_size.flatten().unwrap_or(u64::MAX),
            cache_hit: None,
            progressed: false,
            registered: None,
            yield_at: Moment::NEVER,
            must_yield: false,
            rows_until_clock: 0,
            failure: None,
            ended: false,
        };
        let statement = Statement::new(&**connection, &run.info, call.parameters, &mut run.kept);
        if let Err(error) = context.filters.before_statement(statement, skipped, &mut run.passed) {
            return Err(run.withdraw(error));
        }
        Ok(Some(run))
    }

    /// The text to send.
    #[inline]
    pub fn sql(&self) -> &Arc<Sql> {
        &self.info.sql
    }

    /// The driver's own session; see [`Lease::session`].
    #[inline]
    pub fn session<S: Session>(&self) -> &S {
        self.connection.session_as()
    }

    /// Whether a transaction was open when the run started.
    pub fn in_transaction(&self) -> bool {
        self.info.transaction.is_some()
    }

    /// See [`Lease::borrow_number`].
    #[inline]
    pub fn borrow_number(&self) -> u64 {
        self.connection.uses()
    }

    /// Whether the connection was borrowed for this call alone, so that no later statement of the
    /// same borrow can read what this one leaves.
    #[inline]
    pub fn is_one_call(&self) -> bool {
        self.is_one_call
    }

    /// Whether no earlier statement of this borrow is still under way.
    pub fn is_oldest(&self) -> bool {
        let activity = self.connection.activity.lock();
        activity.running.front().is_none_or(|oldest| oldest.id == self.info.id)
    }

    /// Notes whether the statement was found prepared.
    #[inline]
    pub fn set_cache_hit(&mut self, hit: bool) {
        self.cache_hit = Some(hit);
    }

    /// Polls the driver's operation, unless the run has been stopped.
    #[inline]
    pub fn poll<T>(
        &mut self,
        cx: &mut Context<'_>,
        operation: impl FnOnce(&mut Context<'_>) -> Poll<T>,
    ) -> Poll<Result<T>> {
        if self.connection.must_stop() {
            let interruption = self.connection.activity.lock().interruption(self.info.id);
            if let Some(error) = interruption {
                return Poll::Ready(Err(self.give_up(error)));
            }
        }
        if std::mem::take(&mut self.must_yield)
            && pin!(tokio::task::yield_now()).poll(cx).is_pending()
        {
            return Poll::Pending;
        }
        let polled = operation(cx);
        self.connection.borrow.awaits_server.store(polled.is_pending(), Relaxed);
        match polled {
            Poll::Ready(output) => Poll::Ready(Ok(output)),
            Poll::Pending => {
                self.register(cx.waker()).map_or(Poll::Pending, |error| Poll::Ready(Err(error)))
            }
        }
    }

    /// Leaves `waker` where the watchdog finds it. Gives the error if the run has been stopped already.
    fn register(&mut self, waker: &Waker) -> Option<Error> {
        if self.registered.as_ref().is_some_and(|registered| registered.will_wake(waker)) {
            return None;
        }
        self.registered = Some(waker.clone());
        let mut activity = self.connection.activity.lock();
        if let Some(running) = activity.find(self.info.id) {
            running.waker = Some(waker.clone());
        }
        let interruption = activity.interruption(self.info.id);
        drop(activity);
        interruption.map(|error| self.give_up(error))
    }

    /// Awaits the driver's operation, unless the run is stopped first.
    #[inline]
    pub fn wait<F: Future>(&mut self, operation: F) -> impl Future<Output = Result<F::Output>> {
        Wait { run: self, operation }
    }

    /// Counts a row that has arrived.
    ///
    /// # Errors
    /// Past `max_rows` or `read_timeout`, or if the run has been stopped. The driver drops the run.
    #[inline]
    pub fn row(&mut self) -> Result<()> {
        self.rows += 1;
        if self.rows > self.max_rows {
            return Err(self.too_many_rows());
        }
        if !self.stage.is_reading {
            self.enter_stage(true);
            return Ok(());
        }
        if let Some(left) = self.rows_until_clock.checked_sub(1) {
            self.rows_until_clock = left;
            return Ok(());
        }
        self.check_clock()
    }

    /// The watchdog checks the deadline too, but a slow mapping closure may keep its task from running.
    fn check_clock(&mut self) -> Result<()> {
        let before = self.connection.used_at();
        self.keep_alive();
        let now = self.connection.used_at();
        // `remove_abandoned` must hear of every row, however suddenly the reader slows down.
        if now == before && self.connection.config().remove_abandoned.is_none() {
            self.rows_until_clock = UNTIMED_ROWS;
        }
        if now >= self.stage.deadline {
            return Err(self.give_up(self.stage.timed_out(self.sql())));
        }
        if now >= self.yield_at {
            self.yield_at = now + YIELD_EVERY;
            self.must_yield = true;
        }
        Ok(())
    }

    /// Notes that the borrower is at work, as when it sends data, and so has not leaked.
    #[inline]
    pub fn keep_alive(&self) {
        self.connection.borrow.used_at.set(self.connection.context.clock.coarse());
    }

    #[cold]
    fn too_many_rows(&mut self) -> Error {
        let error = self.failure.clone().unwrap_or_else(|| {
            let message = format!(
                "the result has more rows than max_rows = {}: `{}`",
                self.max_rows,
                self.sql().summary()
            );
            Error::new(ErrorKind::ResultTooLarge, message)
        });
        self.give_up(error)
    }

    /// Counts memory that a collecting call now holds.
    ///
    /// # Errors
    /// Past `max_result_size`. The driver drops the run.
    #[inline]
    pub fn hold(&mut self, bytes: usize) -> Result<()> {
        self.bytes_left =
            self.bytes_left.checked_sub(bytes as u64).ok_or_else(|| self.too_many_bytes())?;
        Ok(())
    }

    #[cold]
    fn too_many_bytes(&mut self) -> Error {
        let limit = bytesize::ByteSize(self.limits.max_result_size.flatten().unwrap_or_default());
        let message = format!(
            "the result is larger than max_result_size = {limit}; read it as a stream instead: `{}`",
            self.sql().summary()
        );
        self.give_up(Error::new(ErrorKind::ResultTooLarge, message))
    }

    /// Fails the call for a reason of the caller's, such as a row that does not convert. The driver
    /// reads on, so that a short result costs neither a cancel nor the transaction.
    pub fn reject(&mut self, error: Error) {
        if self.failure.is_none() {
            self.failure = Some(error);
            self.max_rows = self.max_rows.min(self.rows + ROWS_AFTER_REJECTION);
        }
    }

    /// One result of several has ended, and the server is at work on the next. Each of the two time
    /// limits goes on from where it stood.
    pub fn next_result(&mut self) {
        if self.stage.is_reading {
            self.enter_stage(false);
        }
    }

    /// One statement of a batch has run, and the next gets the server's time limit anew.
    pub fn next_in_batch(&mut self) {
        self.progressed = true;
        let now = self.close_stage();
        self.open_stage(false, now, Duration::ZERO);
    }

    fn enter_stage(&mut self, is_reading: bool) {
        let now = self.close_stage();
        self.open_stage(
            is_reading,
            now,
            if is_reading { self.reading_time } else { self.server_time },
        );
    }

    #[inline]
    fn close_stage(&mut self) -> Moment {
        let now = self.connection.context.clock.now();
        let spent = now - std::mem::replace(&mut self.stage_began, now);
        *(if self.stage.is_reading { &mut self.reading_time } else { &mut self.server_time }) +=
            spent;
        self.connection.borrow.used_at.set(now);
        now
    }

    fn open_stage(&mut self, is_reading: bool, now: Moment, spent: Duration) {
        let (setting, limit) = match is_reading {
            true => ("read_timeout", self.limits.read_timeout.flatten()),
            false => self.limits.server_time(self.in_transaction()),
        };
        let deadline = now.after(limit.map(|limit| limit.saturating_sub(spent)));
        self.stage = Stage { is_reading, setting, limit, deadline };
        self.yield_at = now + YIELD_EVERY;
        let connection = &self.connection;
        if let Some(running) = connection
            .activity
            .lock()
            .find(self.info.id)
            .filter(|running| running.stopped.is_none())
        {
            running.stage = self.stage;
        }
        connection.context.scheduler.wake_by(deadline);
    }

    fn tell_filters(&mut self, ending: Ending<'_>, rows_changed: u64) {
        let filters = &self.connection.context.filters;
        if filters.is_empty() {
            return;
        }
        let outcome = Outcome {
            ending,
            rows_read: self.rows,
            rows_changed,
            server_time: self.server_time,
            reading_time: self.reading_time,
            cache_hit: self.cache_hit,
        };
        let statement = Statement::new(&*self.connection, &self.info, None, &mut self.kept);
        filters.after_statement(statement, &outcome, self.passed);
    }
}

pin_project_lite::pin_project! {
    /// Not an `async fn`, whose future would have room for the operation twice.
    struct Wait<'a, F> {
        run: &'a mut Run,
        #[pin]
        operation: F,
    }
}

impl<F: Future> Future for Wait<'_, F> {
    type Output = Result<F::Output>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        this.run.poll(cx, |cx| this.operation.poll(cx))
    }
}

impl fmt::Debug for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Run")
            .field("id", &self.info.id)
            .field("sql", self.sql())
            .finish_non_exhaustive()
    }
}
