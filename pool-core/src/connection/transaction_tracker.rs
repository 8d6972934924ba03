//! Follows a connection's transaction by the server's own status, however it was begun, so that a
//! commit that did not commit is always an error.

use crate::clock::Moment;
use crate::filter::{TransactionEvent, TransactionStep};
use crate::id::IdBlock;
use crate::sql::{Control, Effects};
use crate::{ConnectionId, Error, ErrorKind, Result, TransactionId};

pub(super) struct TransactionTracker {
    connection: ConnectionId,
    ids: IdBlock,
    /// The transaction that is open on the server, and when it began.
    open: Option<(TransactionId, Moment)>,
    /// A `Transaction` value is alive, so its owner believes that statements run inside one.
    pub(super) is_scoped: bool,
    pub(super) aborted: Option<AbortReason>,
    /// The first of the server's errors since a statement of the transaction last succeeded.
    pub(super) first_error: Option<Error>,
}

/// Why the borrower's transaction cannot go on.
#[derive(Clone)]
pub(super) enum AbortReason {
    /// A statement timed out or was dropped, so nobody knows how much of it was done.
    Interrupted,
    /// An error ended it, or kept a savepoint from being rolled back.
    Failed(Error),
    /// A statement committed it while its `Transaction` value was alive.
    Committed,
    /// A statement rolled it back while its `Transaction` value was alive.
    RolledBack,
    /// A statement ended it, and neither its text nor the server says which way.
    EndedEitherWay,
}

/// How a statement ended.
#[derive(Clone, Copy)]
pub(super) enum Completion<'a> {
    Succeeded,
    Failed(&'a Error),
    /// Its caller has gone, and has not heard of the server's error, if there was one.
    Abandoned(Option<&'a Error>),
}

impl AbortReason {
    /// For a statement after which the server reports that the transaction is over.
    fn of_ending(effects: &Effects, completion: Completion<'_>) -> Self {
        let rolls_back = has_rollback(effects);
        match completion {
            Completion::Succeeded if !effects.may_commit && rolls_back => Self::RolledBack,
            // A procedure is opaque: its handler may roll back and report success.
            Completion::Succeeded if effects.may_commit && !rolls_back && !effects.is_opaque => {
                Self::Committed
            }
            Completion::Failed(error) if !effects.may_commit || !error.may_have_committed() => {
                Self::RolledBack
            }
            Completion::Abandoned(_) if !effects.may_commit => Self::RolledBack,
            _ => Self::EndedEitherWay,
        }
    }

    pub(super) fn error(&self) -> Error {
        let aborted = |message| Error::new(ErrorKind::TransactionAborted, message);
        match self {
            Self::Interrupted => aborted(
                "one of the transaction's statements timed out or was dropped midway, so it can only be rolled back",
            ),
            Self::Failed(cause) => cause
                .clone()
                .context(ErrorKind::TransactionAborted, "an earlier error ended the transaction")
                .with_unknown_outcome(cause.may_have_committed()),
            Self::Committed => Error::refused(
                "an earlier statement committed this transaction (on MySQL, DDL does): run what follows outside it, or in a new one",
            ),
            Self::RolledBack => aborted("an earlier statement rolled this transaction back"),
            Self::EndedEitherWay => aborted(
                "an earlier statement ended this transaction, and the server does not say whether it committed",
            )
            .with_unknown_outcome(true),
        }
    }
}

pub(super) fn has_rollback(effects: &Effects) -> bool {
    [effects.first_control, effects.last_control].contains(&Some(Control::Rollback))
}

#[cold]
pub(super) fn already_in_transaction() -> Error {
    Error::refused("this connection is in a transaction already: commit it or roll it back first")
}

impl TransactionTracker {
    pub(super) fn new(connection: ConnectionId) -> Self {
        let ids = IdBlock::default();
        Self { connection, ids, open: None, is_scoped: false, aborted: None, first_error: None }
    }

    #[inline]
    pub(super) fn id(&self) -> Option<TransactionId> {
        self.open.map(|(id, _)| id)
    }

    #[inline]
    pub(super) fn is_clear(&self) -> bool {
        self.open.is_none() && self.aborted.is_none() && !self.is_scoped
    }

    /// Refuses all but a rollback in an aborted transaction, and a new transaction in a scoped one.
    #[inline]
    pub(super) fn admit(&self, effects: &Effects) -> Result<()> {
        let is_open = self.open.is_some();
        match (&self.aborted, effects.first_control) {
            // The server would go on reporting an open transaction, and it would be another one.
            (None, first) if self.is_scoped && is_open => {
                let begins_anew = effects.leaves_transaction_open || first == Some(Control::Begin);
                if begins_anew { Err(already_in_transaction()) } else { Ok(()) }
            }
            (None, _) | (_, Some(Control::Rollback)) => Ok(()),
            (_, Some(Control::RollbackTo)) if is_open => Ok(()),
            (_, Some(Control::Begin)) if !is_open && !self.is_scoped => Ok(()),
            (Some(reason), _) => Err(reason.error()),
        }
    }

    /// Notes a statement's end. `in_transaction` is the server's status after it.
    #[inline]
    pub(super) fn observe(
        &mut self,
        effects: &Effects,
        completion: Completion<'_>,
        in_transaction: bool,
        now: Moment,
    ) -> Option<TransactionEvent> {
        if !in_transaction && self.is_clear() {
            return None;
        }
        let meant_to_end =
            matches!(effects.last_control, Some(Control::Commit | Control::Rollback));
        let ended = self.open.is_some() && !in_transaction;
        let succeeded = matches!(completion, Completion::Succeeded);
        self.aborted = match (completion, effects.first_control) {
            _ if ended && self.is_scoped && (meant_to_end || succeeded) => {
                Some(AbortReason::of_ending(effects, completion))
            }
            _ if ended && meant_to_end => None,
            (Completion::Abandoned(_), _) if ended && effects.may_commit => {
                Some(AbortReason::EndedEitherWay)
            }
            (Completion::Abandoned(error), _) if ended || in_transaction => {
                Some(error.cloned().map_or(AbortReason::Interrupted, AbortReason::Failed))
            }
            (Completion::Failed(error), _) if ended => Some(AbortReason::Failed(error.clone())),
            (Completion::Succeeded, Some(Control::RollbackTo)) => None,
            (Completion::Succeeded, Some(Control::Rollback | Control::Begin))
                if !self.is_scoped =>
            {
                None
            }
            _ => self.aborted.take(),
        };
        self.first_error = match completion {
            Completion::Succeeded => None,
            Completion::Failed(error) if error.kind() == ErrorKind::Database => {
                self.first_error.take().or_else(|| Some(error.clone()))
            }
            _ => self.first_error.take(),
        };

        if ended {
            let committed = succeeded && effects.last_control != Some(Control::Rollback);
            self.close(
                if committed { TransactionStep::Committed } else { TransactionStep::RolledBack },
                now,
            )
        } else if self.open.is_none() && in_transaction {
            self.open = Some((TransactionId(self.ids.draw()), now));
            self.event(TransactionStep::Begun, now)
        } else {
            None
        }
    }

    /// The error for a COMMIT that the server has answered by rolling back.
    #[cold]
    pub(super) fn rolled_back(&self) -> Error {
        let message = "the server rolled the transaction back instead of committing it, because one of its statements had failed";
        match self.first_error.clone() {
            Some(cause) => cause.context(ErrorKind::TransactionAborted, message),
            None => Error::new(ErrorKind::TransactionAborted, message),
        }
    }

    /// The pool has rolled back, or has ended the session.
    pub(super) fn clear(&mut self, now: Moment) -> Option<TransactionEvent> {
        (self.aborted, self.is_scoped) = (None, false);
        self.close(TransactionStep::RolledBack, now)
    }

    fn close(&mut self, step: TransactionStep, now: Moment) -> Option<TransactionEvent> {
        let event = self.event(step, now);
        (self.open, self.first_error) = (None, None);
        event
    }

    fn event(&self, step: TransactionStep, now: Moment) -> Option<TransactionEvent> {
        let (id, began) = self.open?;
        Some(TransactionEvent { id, connection: self.connection, step, elapsed: now - began })
    }
}
