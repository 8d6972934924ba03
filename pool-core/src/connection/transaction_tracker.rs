//! Follows a connection's transaction, however it was begun, so that a commit never lies.

use crate::clock::Moment;
use crate::filter::{TransactionEvent, TransactionStep};
use crate::id::IdBlock;
use crate::sql::{Control, Effects};
use crate::{ConnectionId, Error, ErrorKind, Result, TransactionId};

#[derive(Default)]
pub(super) struct TransactionTracker {
    /// The transaction that is open on the server, and when it began.
    open: Option<(TransactionId, Moment)>,
    /// A `Transaction` value is alive, so its owner believes that statements run inside one.
    pub(super) scoped: bool,
    pub(super) doom: Option<Doom>,
    /// The first of the server's errors since a statement of the transaction last succeeded.
    pub(super) first_error: Option<Error>,
}

/// Why the borrower's transaction cannot go on.
#[derive(Clone)]
pub(super) enum Doom {
    /// A statement timed out or was dropped, so nobody knows how much of it was done.
    Interrupted,
    /// An error ended it, or kept a savepoint from being rolled back.
    Failed(Error),
    /// A statement ended it behind its `Transaction` value's back.
    Ended(End),
}

/// Which way a statement ended a transaction. The server says only that it is over.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum End {
    Committed,
    RolledBack,
    Unknown,
}

impl End {
    fn of(effects: &Effects, fate: Fate<'_>) -> Self {
        let rolls_back = has_rollback(effects);
        // A procedure's handler may roll back and report success.
        let is_opaque = effects.is_opaque;
        match fate {
            Fate::Succeeded if !effects.may_commit && rolls_back => Self::RolledBack,
            Fate::Succeeded if effects.may_commit && !rolls_back && !is_opaque => Self::Committed,
            Fate::Failed(error) if !effects.may_commit || !error.may_have_committed() => {
                Self::RolledBack
            }
            Fate::Abandoned(_) if !effects.may_commit => Self::RolledBack,
            _ => Self::Unknown,
        }
    }
}

pub(super) fn has_rollback(effects: &Effects) -> bool {
    [effects.first_control, effects.last_control].contains(&Some(Control::Rollback))
}

impl Doom {
    pub(super) fn error(&self) -> Error {
        let aborted = ErrorKind::TransactionAborted;
        match self {
            Self::Interrupted => Error::new(
                aborted,
                "one of the transaction's statements timed out or was dropped midway, so it can only be rolled back",
            ),
            Self::Failed(cause) => {
                let unknown = cause.may_have_committed();
                cause
                    .clone()
                    .context(aborted, "an earlier error ended the transaction")
                    .with_unknown_outcome(unknown)
            }
            Self::Ended(End::Committed) => Error::refused(
                "an earlier statement committed this transaction (on MySQL, DDL does): \
                 run what follows outside it, or in a new one",
            ),
            Self::Ended(End::RolledBack) => {
                Error::new(aborted, "an earlier statement rolled this transaction back")
            }
            Self::Ended(End::Unknown) => Error::new(
                aborted,
                "an earlier statement ended this transaction, and the server does not say whether it committed",
            )
            .with_unknown_outcome(true),
        }
    }
}

#[cold]
pub(super) fn already_in_transaction() -> Error {
    Error::refused("this connection is in a transaction already: commit it or roll it back first")
}

/// What became of a statement.
#[derive(Clone, Copy)]
pub(super) enum Fate<'a> {
    Succeeded,
    Failed(&'a Error),
    /// Its caller has gone, and has not heard of this error of the server's, if there was one.
    Abandoned(Option<&'a Error>),
}

/// A statement that has ended, and the server's word on the transaction after it.
pub(super) struct Observation<'a> {
    pub(super) effects: &'a Effects,
    pub(super) fate: Fate<'a>,
    pub(super) in_transaction: bool,
    pub(super) connection: ConnectionId,
    pub(super) now: Moment,
}

impl TransactionTracker {
    #[inline]
    pub(super) fn id(&self) -> Option<TransactionId> {
        self.open.map(|(id, _)| id)
    }

    #[inline]
    pub(super) fn is_clear(&self) -> bool {
        self.open.is_none() && self.doom.is_none() && !self.scoped
    }

    /// Lets a doomed transaction run nothing but its rollback, and a scoped one begin no other.
    #[inline]
    pub(super) fn admit(&self, effects: &Effects) -> Result<()> {
        let Some(doom) = &self.doom else {
            // The server would go on reporting an open transaction, which would be another one.
            let begins_anew = self.scoped
                && self.open.is_some()
                && (effects.leaves_transaction_open
                    || effects.first_control == Some(Control::Begin));
            return if begins_anew { Err(already_in_transaction()) } else { Ok(()) };
        };
        match effects.first_control {
            Some(Control::Rollback) => Ok(()),
            Some(Control::RollbackTo) if self.open.is_some() => Ok(()),
            Some(Control::Begin) if self.open.is_none() && !self.scoped => Ok(()),
            _ => Err(doom.error()),
        }
    }

    #[inline]
    pub(super) fn observe(
        &mut self,
        seen: &Observation<'_>,
        ids: &mut IdBlock,
    ) -> Option<TransactionEvent> {
        if !seen.in_transaction && self.is_clear() {
            return None;
        }
        let Effects { first_control, last_control, .. } = *seen.effects;
        let meant_to_end = matches!(last_control, Some(Control::Commit | Control::Rollback));
        let ended = self.open.is_some() && !seen.in_transaction;
        let succeeded = matches!(seen.fate, Fate::Succeeded);

        self.doom = match seen.fate {
            _ if ended && self.scoped && (meant_to_end || succeeded) => {
                Some(Doom::Ended(End::of(seen.effects, seen.fate)))
            }
            _ if ended && meant_to_end => None,
            Fate::Abandoned(_) if ended && seen.effects.may_commit => {
                Some(Doom::Ended(End::Unknown))
            }
            Fate::Abandoned(error) if ended || seen.in_transaction => {
                Some(error.cloned().map_or(Doom::Interrupted, Doom::Failed))
            }
            Fate::Failed(error) if ended => Some(Doom::Failed(error.clone())),
            Fate::Succeeded if first_control == Some(Control::RollbackTo) => None,
            Fate::Succeeded
                if !self.scoped
                    && matches!(first_control, Some(Control::Rollback | Control::Begin)) =>
            {
                None
            }
            _ => self.doom.take(),
        };
        match seen.fate {
            Fate::Failed(error) if error.kind() == ErrorKind::Database => {
                self.first_error.get_or_insert_with(|| error.clone());
            }
            Fate::Succeeded => self.first_error = None,
            _ => {}
        }

        if ended {
            let committed = succeeded && last_control != Some(Control::Rollback);
            let step =
                if committed { TransactionStep::Committed } else { TransactionStep::RolledBack };
            return self.close(step, seen.connection, seen.now);
        }
        if self.open.is_some() || !seen.in_transaction {
            return None;
        }
        let id = TransactionId(ids.draw());
        self.open = Some((id, seen.now));
        Some(TransactionEvent {
            id,
            connection: seen.connection,
            step: TransactionStep::Begun,
            elapsed: Default::default(),
        })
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

    /// The pool has rolled back, or ended the session.
    pub(super) fn clear(
        &mut self,
        connection: ConnectionId,
        now: Moment,
    ) -> Option<TransactionEvent> {
        self.doom = None;
        self.scoped = false;
        self.close(TransactionStep::RolledBack, connection, now)
    }

    fn close(
        &mut self,
        step: TransactionStep,
        connection: ConnectionId,
        now: Moment,
    ) -> Option<TransactionEvent> {
        self.first_error = None;
        let (id, began) = self.open.take()?;
        Some(TransactionEvent { id, connection, step, elapsed: now - began })
    }
}
