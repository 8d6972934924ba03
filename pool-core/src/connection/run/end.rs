//! The three ways in which a run ends: refused, finished or abandoned.

use std::sync::atomic::Ordering::Relaxed;

use super::Run;
use crate::connection::activity::{Activity, is_commit};
use crate::connection::lease::not_for_one_call;
use crate::connection::recovery::{self, Abandoned, Finish};
use crate::connection::transaction_tracker::{Completion, has_rollback};
use crate::connection::{CloseMode, schema};
use crate::filter::{Ending, StatementKind};
use crate::sorter::Verdict;
use crate::sql::{Control, Dialect, Kind};
use crate::{CloseReason, Error, ErrorKind, Result, SessionReset};

/// The server itself says that it does not know: statement completion unknown, transaction
/// resolution unknown, and CockroachDB's commit whose schema change then failed.
const UNKNOWN_OUTCOME: [&str; 3] = ["40003", "08007", "XXA00"];

impl Run {
    /// Whether the statement is sent to be run, and has got that far.
    fn runs(&self) -> bool {
        self.info.kind != StatementKind::Prepare && !self.is_looking_up
    }

    /// Whether a change could outlast this run without a later COMMIT.
    fn could_commit(&self) -> bool {
        let effects = self.effects();
        self.runs()
            && match self.in_transaction() && !self.assessment.is_not_atomic {
                // What follows a ROLLBACK in the same text commits by itself.
                true => effects.may_commit || !effects.read_only && has_rollback(effects),
                false => !effects.read_only,
            }
    }

    /// Whether a part could have committed although the server reported an error.
    fn could_commit_in_part(&self) -> bool {
        let (effects, analysis) = (self.effects(), self.sql().analysis());
        let in_steps = effects.statements > 1
            || self.progressed
            || matches!(self.info.kind, StatementKind::Batch(2..));
        // A procedure may commit as it goes.
        let is_procedure = effects.may_commit && analysis.effects().is_opaque;
        self.could_commit()
            && !is_commit(self.sql())
            && match self.sql().syntax().dialect {
                Dialect::MySql | Dialect::Standard => {
                    in_steps
                        || is_procedure
                        || self.in_transaction()
                        || self.assessment.is_not_atomic
                }
                Dialect::Postgres => {
                    effects.may_commit && (in_steps || is_procedure)
                        || self.assessment.is_not_atomic && !self.in_transaction()
                }
            }
    }

    /// Gives up on the statement while the server may still be at it.
    #[cold]
    pub(super) fn give_up(&mut self, error: Error) -> Error {
        let error = error.with_unknown_outcome(self.could_commit());
        self.failure = Some(error.clone());
        error
    }

    /// Ends a run whose statement is refused with `error`, and has not been sent.
    #[cold]
    pub fn withdraw(&mut self, error: Error) -> Error {
        self.ended = true;
        self.tell_filters(Ending::Refused(&error), 0);
        self.connection.activity.lock().remove(self.info.id);
        self.release();
        error
    }

    /// Ends a run about which the server has said all it will. `result` is the rows affected, or
    /// the driver's error; what comes back is what the caller gets.
    ///
    /// # Errors
    /// That error, classified. Or the pool's own, if a COMMIT rolled back or the run was rejected.
    pub fn finish(&mut self, result: Result<u64>) -> Result<u64> {
        if std::mem::replace(&mut self.ended, true) {
            return result;
        }
        let now = self.close_stage();
        let state = self.connection.session.state();
        let effects = *self.sql().effects();
        let runs = self.runs();
        // In an aborted transaction, a text that starts with anything else fails outright.
        let commits = effects.first_control == Some(Control::Commit);
        let mut result = match result {
            Ok(_) if runs && commits && state.rolled_back => {
                let error = self.connection.activity.lock().transaction.rolled_back();
                Err(error.with_unknown_outcome(effects.statements > 1))
            }
            Ok(rows) => Ok(rows),
            Err(error) => Err(self.sort(error)),
        };

        let connection = &self.connection;
        let mut activity = connection.activity.lock();
        let mut event = None;
        if let Some(lost) = activity.lost.clone() {
            // A session that is being killed can still report success.
            result = Err(match result {
                Err(own)
                    if own.kind() == ErrorKind::Database
                        && lost.kind() == ErrorKind::ConnectionLost =>
                {
                    own
                }
                _ => lost,
            }
            .with_unknown_outcome(self.could_commit()));
        } else if runs || result.is_err() && self.in_transaction() {
            // A prepare runs nothing, but on MySQL it can lose a deadlock, and the transaction too.
            if runs {
                self.note_effects(&mut activity);
            }
            let completion =
                result.as_ref().map_or_else(Completion::Failed, |_| Completion::Succeeded);
            let transaction = &mut activity.transaction;
            event = transaction.observe(&effects, completion, state.in_transaction, now);
            if self.is_one_call && state.in_transaction && !transaction.is_scoped && result.is_ok()
            {
                let problem = "left a transaction open, which was rolled back";
                let error = not_for_one_call(&self.info.sql, problem);
                result = Err(error.with_unknown_outcome(self.could_commit_in_part()));
            }
            if !matches!(&result, Err(error) if error.kind() == ErrorKind::Mismatch) {
                connection.heard_at.set(now);
            }
        }
        activity.remove(self.info.id);
        if self.effects().changes_schema || effects.last_control.is_some() || !state.in_transaction
        {
            schema::settle_change(connection, &mut activity, effects.may_commit);
        }
        // The filters must hear of the end before a stream that outlived its lease returns the connection.
        let is_awaited = activity.is_lease_dropped
            || connection.must_stop()
            || connection.state().is_recovering();
        drop(activity);

        // The server's count for a query is of the rows that it gave, whatever its functions wrote.
        let is_query = effects.statements == 1 && self.sql().analysis().kind() == Kind::Query;
        let counts_changes = !is_query && !self.effects().read_only;
        let rows_changed = *result.as_ref().ok().filter(|_| counts_changes).unwrap_or(&0);
        if let (Ok(_), Some(rejection)) = (&result, self.failure.take()) {
            result = Err(rejection.with_unknown_outcome(self.could_commit()));
        }
        self.tell_filters(
            result.as_ref().map_or_else(Ending::Failed, |_| Ending::Completed),
            rows_changed,
        );
        self.connection.announce_transaction(event);
        if is_awaited {
            self.release();
        }
        result
    }

    /// [`finish`](Self::finish) with an error.
    #[cold]
    pub fn fail(&mut self, error: Error) -> Error {
        self.finish(Err(error.clone())).err().unwrap_or(error)
    }

    /// Acts on the sorters' verdict.
    #[cold]
    fn sort(&self, error: Error) -> Error {
        let connection = &self.connection;
        let verdict = connection.context.sorters.sort(&error);
        // MySQL can report a killed session as an ordinary interrupted statement, and then close.
        let is_lost =
            error.kind() == ErrorKind::ConnectionLost || connection.session.closed().is_some();
        if verdict == Verdict::Broken || is_lost {
            let lost = match error.kind() {
                ErrorKind::ConnectionLost => error.clone(),
                _ => error.clone().context(ErrorKind::ConnectionLost, "the connection is broken"),
            };
            connection.end(lost, CloseReason::Broken, CloseMode::Abort);
            return error;
        }
        match verdict {
            Verdict::Retire => connection.retire(CloseReason::Sorted),
            Verdict::Suspect => connection.lender.suspect_demotion(connection),
            Verdict::Keep | Verdict::Broken => {}
        }
        let in_part =
            (error.kind() == ErrorKind::Database || self.progressed) && self.could_commit_in_part();
        let is_unknown = error.sqlstate().is_some_and(|state| UNKNOWN_OUTCOME.contains(&state));
        error.with_unknown_outcome(in_part || is_unknown)
    }

    #[inline]
    fn note_effects(&self, activity: &mut Activity) {
        if self.info.kind != StatementKind::Control {
            activity.leftovers.add(self.sql(), &self.assessment);
        }
        let connection = &self.connection;
        let keeps_state = self.effects().outlasts_reset
            && connection.config().session_reset != SessionReset::Never;
        // `DEALLOCATE ALL` also drops the statements with which tokio-postgres looks up types.
        if keeps_state || self.effects().drops_prepared {
            connection.retire(CloseReason::Unrecoverable);
        }
    }

    #[cold]
    fn abandon(&mut self) {
        self.close_stage();
        let failure = self.failure.take().or_else(|| {
            let interruption = self.connection.activity.lock().interruption(self.info.id);
            interruption.map(|error| error.with_unknown_outcome(self.could_commit()))
        });
        self.tell_filters(failure.as_ref().map_or(Ending::Dropped, Ending::Failed), 0);

        let connection = &self.connection;
        let timed_out = failure.as_ref().is_some_and(|error| {
            matches!(error.kind(), ErrorKind::QueryTimeout | ErrorKind::ReadTimeout)
        });
        if timed_out {
            connection.context.statement_timeouts.fetch_add(1, Relaxed);
        }
        let mut activity = connection.activity.lock();
        let place = activity.remove(self.info.id);
        if activity.lost.is_some() {
            return;
        }
        if self.runs() {
            self.note_effects(&mut activity);
        }
        // A cancel would undo a write whose first row the caller has seen, or abort its transaction.
        let finish = match failure.is_none() && self.rows > 0 {
            true if self.in_transaction() => Finish::UnlessRolledBack,
            true if !self.effects().read_only => Finish::Always,
            _ => Finish::Never,
        };
        let statement = Abandoned {
            sql: self.sql().clone(),
            was_stopped: failure.is_some(),
            was_reading: self.stage.is_reading,
            finish,
            was_oldest: place == Some(0),
            deadline: self.stage.deadline,
        };
        recovery::abandon(connection, activity, statement);
        self.release();
    }

    /// After this run has left the connection's list: wakes whoever was waiting for that.
    fn release(&self) {
        let activity = self.connection.activity.lock();
        let has_stopped_run = activity.running.iter().any(|running| running.stopped.is_some());
        self.connection.borrow.has_stopped_run.store(has_stopped_run, Relaxed);
        self.connection.return_if_done(activity);
        self.connection.progress.notify_waiters();
    }
}

impl Drop for Run {
    #[inline]
    fn drop(&mut self) {
        if !self.ended {
            self.abandon();
        }
    }
}
