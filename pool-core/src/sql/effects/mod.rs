//! What a text may do to the session, the data and the transaction.
//!
//! `statement` judges a statement by its verb, `expressions` by what it holds, and `calls` tells
//! a function call from the many other things that look like one. This file sums up the statements.

mod calls;
mod expressions;
mod statement;

use super::{Dialect, Lexer, Syntax, Token, TokenKind, split_statements};

/// A statement that steers a transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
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
///
/// ```
/// use pool_core::sql::{Dialect, Effects, Syntax};
///
/// let of = |text| Effects::of(text, Syntax::new(Dialect::Postgres), &[]);
/// assert!(!of("SELECT lower(name) FROM users").dirties_session);
/// assert!(of("SELECT my_function()").dirties_session);
/// ```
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
    /// It may change how later text is read or resolved. A call of a user's function does not count.
    pub changes_parsing: bool,
}

impl Effects {
    /// Works out the effects of `text`.
    ///
    /// `clean_functions` names the user's functions that leave the session as it was: `name` covers
    /// calls in any schema, `schema.name` only calls that are written with that schema.
    pub fn of(text: &str, syntax: Syntax, clean_functions: &[String]) -> Self {
        let context = Context { dialect: syntax.dialect, clean_functions };
        let lexer = Lexer::new(text, syntax);
        let run = context.sum_up(&lexer.clone().significant());
        if syntax.dialect == Dialect::Postgres || !(text.contains("/*!") || text.contains("/*M!")) {
            return run;
        }
        let skipping = lexer.clone().skipping_conditional_comments();
        let mut either = run.or(context.sum_up(&skipping.clone().significant()));
        if has_more_readings(lexer.chain(skipping)) {
            either.dirties_session = true;
            either.read_only = false;
            either.may_commit = true;
            either.changes_parsing = true;
        }
        either
    }

    /// What holds whether the server runs the conditional comments (`self`) or skips them.
    fn or(self, skipped: Self) -> Self {
        let controls = |effects: Self| (effects.first_control, effects.last_control);
        Self {
            dirties_session: self.dirties_session
                || skipped.dirties_session
                || controls(self) != controls(skipped),
            only_session: self.only_session && (skipped.only_session || skipped.statements == 0),
            read_only: self.read_only && skipped.read_only,
            statements: self.statements.max(skipped.statements),
            first_control: self.first_control.or(skipped.first_control),
            last_control: self.last_control.or(skipped.last_control),
            may_commit: self.may_commit || skipped.may_commit,
            leaves_transaction_open: self.leaves_transaction_open
                || skipped.leaves_transaction_open,
            drops_prepared: false,
            changes_parsing: self.changes_parsing || skipped.changes_parsing,
        }
    }
}

/// Whether a server could read the text in a way other than running or skipping all its conditional
/// comments: they differ in their conditions, or makes disagree on where a nested comment ends.
fn has_more_readings<'a>(both_readings: impl Iterator<Item = Token<'a>>) -> bool {
    let mut first = None;
    both_readings.into_iter().any(|token| {
        let marker = match token.kind {
            TokenKind::ExecutableStart => token.text,
            TokenKind::Comment
                if token.text.starts_with("/*M!") && token.text[2..].contains("/*") =>
            {
                return true;
            }
            TokenKind::Comment => {
                let start = Lexer::new(token.text, Syntax::new(Dialect::MySql)).next();
                start.filter(|t| t.kind == TokenKind::ExecutableStart).map_or("/*!", |t| t.text)
            }
            _ => return false,
        };
        marker != "/*!" && *first.get_or_insert(marker) != marker
    })
}

/// What a statement is judged under.
#[derive(Clone, Copy)]
struct Context<'c> {
    dialect: Dialect,
    clean_functions: &'c [String],
}

/// The effects of one statement. The default is a plain read.
#[derive(Clone, Copy, Default)]
struct Facts {
    dirties: bool,
    only_session: bool,
    writes: bool,
    may_commit: bool,
    drops_prepared: bool,
    changes_parsing: bool,
    control: Option<Control>,
    /// Whether a transaction is open afterwards, if the statement decides that.
    open_after: Option<bool>,
    /// MySQL's `autocommit`, if the statement sets it.
    autocommit: Option<bool>,
}

impl Context<'_> {
    fn sum_up(self, tokens: &[Token<'_>]) -> Effects {
        let mut sum = Effects {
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
        };
        let mut autocommit = true;
        for tokens in split_statements(tokens, self.dialect) {
            let facts = self.statement(tokens);
            if sum.statements == 0 {
                sum.first_control = facts.control;
                sum.only_session = true;
            }
            sum.statements = sum.statements.saturating_add(1);
            sum.last_control = facts.control.or(sum.last_control);
            sum.dirties_session |= facts.dirties;
            sum.only_session &= facts.only_session;
            sum.read_only &= !facts.writes;
            sum.may_commit |= facts.may_commit;
            sum.drops_prepared |= facts.drops_prepared;
            sum.changes_parsing |= facts.changes_parsing;

            if facts.autocommit == Some(true) && !autocommit {
                sum.leaves_transaction_open = false;
            }
            autocommit = facts.autocommit.unwrap_or(autocommit);
            let open = sum.leaves_transaction_open || !autocommit && !facts.only_session;
            sum.leaves_transaction_open = facts.open_after.unwrap_or(open);
        }
        sum
    }
}
