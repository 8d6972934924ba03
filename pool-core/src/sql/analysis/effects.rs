//! What a text may do to the session, the data and the transaction.

use super::{Analysis, Kind};
use crate::sql::Syntax;

/// A statement that steers a transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Control {
    /// `BEGIN`, `START TRANSACTION`, `XA START`.
    Begin,
    /// `COMMIT`, `END`, `PREPARE TRANSACTION`, `XA COMMIT`.
    Commit,
    /// `ROLLBACK`, `ABORT`, `XA ROLLBACK`.
    Rollback,
    /// `SAVEPOINT`.
    Savepoint,
    /// `RELEASE SAVEPOINT`.
    Release,
    /// `ROLLBACK TO SAVEPOINT`.
    RollbackTo,
}

/// What running a text may do, as far as the text shows.
///
/// What a trigger, a view, an operator or an overload of a built-in function does is not in the text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Effects {
    /// It is not known to leave the session as it was.
    pub dirties_session: bool,
    /// It could only mislead as a one-shot call on a pool: its whole effect is state of the session
    /// or of a transaction, or it only reads what an earlier statement left there.
    pub only_session: bool,
    /// It is known to write nothing. Row locks are not writes; a `COMMIT` is.
    pub read_only: bool,
    /// How many non-empty statements it holds. A routine's body is part of one statement.
    pub statements: u32,
    /// The first statement, if that is transaction control.
    pub first_control: Option<Control>,
    /// The last transaction control anywhere in the text.
    pub last_control: Option<Control>,
    /// It holds a `COMMIT`, or something that can commit an open transaction by itself.
    pub may_commit: bool,
    /// It starts a transaction that it is not known to end.
    pub leaves_transaction_open: bool,
    /// It drops all of a PostgreSQL session's prepared statements.
    pub drops_prepared: bool,
    /// Afterwards, a statement that was prepared earlier might differ from one prepared afresh. A
    /// call of a user's function does not count.
    pub changes_parsing: bool,
    /// It may change a definition or a privilege that other sessions see.
    pub changes_schema: bool,
    /// It runs code that the text does not show, or that is not understood.
    pub is_opaque: bool,
    /// It reads what an earlier statement left in a clean session, such as the last id or warnings.
    pub reads_leftovers: bool,
    /// It reads one of MySQL's user variables.
    pub reads_variables: bool,
    /// It advances or sets a sequence by name.
    pub uses_sequence: bool,
    /// PostgreSQL could read one of its strings as `now`, `today`, `tomorrow` or `yesterday`, whose
    /// value is fixed when the statement is prepared.
    pub depends_on_clock: bool,
    /// It holds one of PostgreSQL's keywords for the present time, user or schema.
    pub reads_context: bool,
    /// It may create a temporary object, which hides any other of the same name.
    pub creates_temporary: bool,
    /// It empties tables that it does not name: `TRUNCATE .. CASCADE`.
    pub truncates_unnamed: bool,
    /// It commits as it goes, so a failure leaves something behind: `CREATE INDEX CONCURRENTLY`.
    pub commits_in_steps: bool,
    /// No reset undoes it: PostgreSQL's `LOAD`.
    pub outlasts_reset: bool,
}

impl Effects {
    /// Those of an empty text.
    pub(super) const NONE: Self = Self {
        dirties_session: false,
        only_session: false,
        read_only: true,
        statements: 0,
        first_control: None,
        last_control: None,
        may_commit: false,
        leaves_transaction_open: false,
        drops_prepared: false,
        changes_parsing: false,
        changes_schema: false,
        is_opaque: false,
        reads_leftovers: false,
        reads_variables: false,
        uses_sequence: false,
        depends_on_clock: false,
        reads_context: false,
        creates_temporary: false,
        truncates_unnamed: false,
        commits_in_steps: false,
        outlasts_reset: false,
    };

    /// Short for the [`effects`](Analysis::effects) of `text`'s analysis.
    pub fn of(text: &str, syntax: Syntax) -> Self {
        *Analysis::of(text, syntax).effects()
    }

    /// Notes code that is not seen, and that could do what a function can.
    pub(super) fn add_unseen_code(&mut self) {
        self.is_opaque = true;
        self.dirties_session = true;
        self.read_only = false;
    }

    /// Notes a statement that could do anything.
    pub(super) fn add_anything(&mut self) {
        self.add_unseen_code();
        self.may_commit = true;
        self.changes_parsing = true;
        self.changes_schema = true;
        self.creates_temporary = true;
    }

    /// What holds whether the server runs the conditional comments (`self`) or skips them.
    pub(super) fn or(self, skipped: Self) -> Self {
        let controls = |effects: Self| (effects.first_control, effects.last_control);
        let either = |has: fn(&Self) -> bool| has(&self) || has(&skipped);
        Self {
            dirties_session: either(|e| e.dirties_session) || controls(self) != controls(skipped),
            only_session: self.only_session && (skipped.only_session || skipped.statements == 0),
            read_only: self.read_only && skipped.read_only,
            statements: self.statements.max(skipped.statements),
            first_control: self.first_control.or(skipped.first_control),
            last_control: self.last_control.or(skipped.last_control),
            may_commit: either(|e| e.may_commit),
            leaves_transaction_open: either(|e| e.leaves_transaction_open),
            drops_prepared: either(|e| e.drops_prepared),
            changes_parsing: either(|e| e.changes_parsing),
            changes_schema: either(|e| e.changes_schema),
            is_opaque: either(|e| e.is_opaque),
            reads_leftovers: either(|e| e.reads_leftovers),
            reads_variables: either(|e| e.reads_variables),
            uses_sequence: either(|e| e.uses_sequence),
            depends_on_clock: either(|e| e.depends_on_clock),
            reads_context: either(|e| e.reads_context),
            creates_temporary: either(|e| e.creates_temporary),
            truncates_unnamed: either(|e| e.truncates_unnamed),
            commits_in_steps: either(|e| e.commits_in_steps),
            outlasts_reset: either(|e| e.outlasts_reset),
        }
    }

    /// Adds a statement that has been read to its end. `autocommit` is MySQL's, as the text has set it.
    pub(super) fn add_statement(&mut self, facts: Facts, autocommit: &mut bool) {
        if self.statements == 0 {
            self.first_control = facts.control;
            self.only_session = true;
        }
        self.statements = self.statements.saturating_add(1);
        self.last_control = facts.control.or(self.last_control);
        self.only_session &= facts.only_session;
        self.read_only &= !facts.writes;

        if facts.autocommit == Some(true) && !*autocommit {
            self.leaves_transaction_open = false;
        }
        *autocommit = facts.autocommit.unwrap_or(*autocommit);
        let open = self.leaves_transaction_open || !*autocommit && !facts.only_session;
        self.leaves_transaction_open = facts.open_after.unwrap_or(open);
    }
}

/// What is known of one statement, and counts only once it has been read to its end. Effects that
/// nothing later can take back go straight into the text's [`Effects`].
#[derive(Clone, Copy)]
pub(super) struct Facts {
    pub(super) kind: Kind,
    pub(super) only_session: bool,
    pub(super) writes: bool,
    pub(super) control: Option<Control>,
    /// Whether a transaction is open afterwards, if the statement decides that.
    pub(super) open_after: Option<bool>,
    /// MySQL's `autocommit`, if the statement sets it.
    pub(super) autocommit: Option<bool>,
}

impl Facts {
    pub(super) fn read(kind: Kind) -> Self {
        Self {
            kind,
            only_session: false,
            writes: false,
            control: None,
            open_after: None,
            autocommit: None,
        }
    }

    pub(super) fn write(kind: Kind) -> Self {
        Self { writes: true, ..Self::read(kind) }
    }

    /// Its whole effect is state of the session or of the transaction.
    pub(super) fn state(kind: Kind) -> Self {
        Self { only_session: true, ..Self::read(kind) }
    }
}
