//! One pass over a text, which finds its kind, its effects and the objects that it names.
//!
//! A [`Reader`] moves through the tokens once. `statement` judges each statement by its verb, with
//! `settings` for `SET` and `definition` for DDL. `scan` reads queries and expressions, in which
//! `tables` finds the tables. `routine` passes over the control flow around the statements of a
//! routine's body.

mod clock;
mod definition;
mod effects;
mod literals;
mod references;
mod routine;
mod scan;
mod settings;
mod standard;
mod statement;
mod tables;

use std::fmt;
use std::sync::OnceLock;

pub use effects::{Control, Effects};
pub use references::{Access, ObjectKind, Reference};

use self::effects::Facts;
use self::references::References;
use self::routine::Routine;
use super::window::{Walk, Window};
use super::{Command, Dialect, Lexer, Syntax, Token, TokenKind};

/// What a statement is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Kind {
    /// It returns rows, and names no table to change: `SELECT`, `VALUES`, `SHOW`, `EXPLAIN`, `FETCH`.
    Query,
    /// It changes rows: `INSERT`, `UPDATE`, `DELETE`, `MERGE`, `COPY .. FROM`, a `WITH` that writes.
    Write,
    /// `CREATE`, `ALTER`, `DROP`, `TRUNCATE`, `GRANT`, `SELECT .. INTO` a table and the like.
    Ddl,
    /// It runs code: `CALL`, `DO`, `EXECUTE`, a compound statement.
    Call,
    /// `SET`, `RESET`, `USE`, `DISCARD`.
    Set,
    /// It steers a transaction.
    Control,
    /// Anything else, and an empty text.
    Other,
}

/// What a text does and names, as far as the text shows.
///
/// It takes linear time, and memory that does not grow with the text. A text that nests more than
/// 10,000 parentheses or names more than 4,096 objects is [opaque](Effects::is_opaque).
///
/// ```
/// use pool_core::sql::{Analysis, Dialect, Kind, Syntax};
///
/// let analysis = Analysis::of("SELECT tax(total) FROM Orders", Syntax::new(Dialect::Postgres));
/// assert_eq!(analysis.kind(), Kind::Query);
/// let names: Vec<_> = analysis.references().iter().map(|object| &*object.name).collect();
/// assert_eq!(names, ["tax", "orders"]);
/// assert!(analysis.effects().dirties_session && !analysis.own_effects().dirties_session);
/// ```
pub struct Analysis {
    syntax: Syntax,
    kind: Kind,
    command: Command,
    /// A place in `references`.
    target: Option<usize>,
    /// How much of the text is safe to show, if its quoting may be broken.
    safe_length: Option<usize>,
    effects: Effects,
    own_effects: Effects,
    references: Vec<Reference>,
    shape: OnceLock<Box<str>>,
}

impl Analysis {
    /// Analyses a text that is sent to the server.
    pub fn of(text: &str, syntax: Syntax) -> Self {
        Self::read(text, syntax, None)
    }

    /// Analyses all that a routine's body can run: PL/pgSQL, a SQL function's statements, the body of
    /// a MySQL routine or trigger, or a bare expression.
    ///
    /// Control flow is harmless, and so are assignments to declared variables and to `parameters`.
    /// Dynamic SQL, and whatever is not understood, is [opaque](Effects::is_opaque).
    pub fn of_routine(body: &str, parameters: &[&str], syntax: Syntax) -> Self {
        Self::read(body, syntax, Some(parameters))
    }

    /// The kind of the first statement.
    #[inline]
    pub fn kind(&self) -> Kind {
        self.kind
    }

    /// The first word of the first statement, after any opening parentheses.
    #[inline]
    pub fn command(&self) -> Command {
        self.command
    }

    /// The first table that the first statement names outside parentheses, or the procedure that it calls.
    pub fn target(&self) -> Option<&Reference> {
        self.references.get(self.target?)
    }

    /// Whether a quote is never closed, or a string stands against a name or a number, as in
    /// `'O'Brien'`. Values may then read as names, so the shape and the references end at the first
    /// string.
    #[inline]
    pub fn may_have_broken_quoting(&self) -> bool {
        self.safe_length.is_some()
    }

    /// The effects, presuming the worst of procedures and of functions that are not built in.
    #[inline]
    pub fn effects(&self) -> &Effects {
        &self.effects
    }

    /// The effects, presuming that the user's functions and procedures do nothing.
    #[inline]
    pub fn own_effects(&self) -> &Effects {
        &self.own_effects
    }

    /// The objects that the text names, each once, with all the ways in which it uses them.
    ///
    /// There may be too many, such as the names of common table expressions among the tables. None is
    /// missing unless the text is [opaque](Effects::is_opaque).
    #[inline]
    pub fn references(&self) -> &[Reference] {
        &self.references
    }

    /// The shape of `text`, which must be the text that was analysed. Only filters and errors need
    /// it, so it is written on first use.
    pub(crate) fn shape(&self, text: &str) -> &str {
        self.shape.get_or_init(|| super::shape::write(text, self.syntax, self.safe_length).into())
    }

    fn read(text: &str, syntax: Syntax, parameters: Option<&[&str]>) -> Self {
        let mut references = References::new(syntax.dialect);
        let mut read = |lexer| Reader::new(lexer, syntax, parameters, &mut references).read();
        let lexer = Lexer::new(text, syntax);
        let mut found = read(lexer.clone());
        if syntax.dialect == Dialect::Standard && standard::may_do_more(lexer.clone()) {
            found.effects.add_unseen_code();
        }
        if syntax.dialect == Dialect::MySql && (text.contains("/*!") || text.contains("/*M!")) {
            let skipping = lexer.clone().skipping_conditional_comments();
            let skipped = read(skipping.clone());
            found.effects = found.effects.or(skipped.effects);
            found.calls_procedure |= skipped.calls_procedure;
            if has_more_readings(lexer.chain(skipping)) {
                found.effects.add_anything();
            }
        }
        if let Some(length) = found.safe_length {
            references.forget_from(length);
        }
        if references.is_incomplete() {
            found.effects.add_unseen_code();
        }
        let references = references.finish();
        let mut effects = found.effects;
        if found.calls_procedure {
            effects.add_anything();
        }
        if references.iter().any(Reference::is_users_function) {
            (effects.read_only, effects.dirties_session) = (false, true);
        }
        Self {
            syntax,
            kind: found.kind,
            command: found.command,
            target: found.target,
            safe_length: found.safe_length,
            effects,
            own_effects: found.effects,
            references,
            shape: OnceLock::new(),
        }
    }
}

impl fmt::Debug for Analysis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Analysis")
            .field("kind", &self.kind)
            .field("effects", &self.effects)
            .finish_non_exhaustive()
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

/// What one reading of a text has found, its references aside.
struct Found {
    kind: Kind,
    command: Command,
    target: Option<usize>,
    safe_length: Option<usize>,
    effects: Effects,
    calls_procedure: bool,
}

/// One reading of a text.
struct Reader<'a, 'r> {
    window: Window<'a>,
    syntax: Syntax,
    references: &'r mut References,
    /// The effects so far, presuming that the user's functions and procedures do nothing.
    effects: Effects,
    kind: Kind,
    target: Option<usize>,
    calls_procedure: bool,
    /// MySQL's `autocommit`, as the text has set it.
    autocommit: bool,
    /// Set if the text is a routine's body.
    routine: Option<Routine>,
}

impl<'a, 'r> Reader<'a, 'r> {
    fn new(
        lexer: Lexer<'a>,
        syntax: Syntax,
        parameters: Option<&[&str]>,
        references: &'r mut References,
    ) -> Self {
        Self {
            routine: parameters.map(|parameters| Routine::new(lexer.clone(), parameters)),
            // The server has accepted a routine's body, so its quoting is sound.
            window: if parameters.is_some() {
                Window::new(lexer)
            } else {
                Window::checking_quotes(lexer)
            },
            syntax,
            references,
            effects: Effects::NONE,
            kind: Kind::Other,
            target: None,
            calls_procedure: false,
            autocommit: true,
        }
    }

    fn read(mut self) -> Found {
        let leads =
            |token: &&Token<'_>| matches!(token.kind, TokenKind::Semicolon | TokenKind::OpenParen);
        let command = self
            .window
            .rest()
            .iter()
            .find(|token| !leads(token))
            .map_or(Command::Other, Command::of);
        while let Some(token) = self.window.rest().first() {
            if token.kind == TokenKind::Semicolon {
                self.window.advance(1);
            } else if self.routine.is_some() {
                self.routine_step();
            } else {
                let facts = self.statement();
                self.finish_statement(facts);
            }
        }
        if self.routine.as_ref().is_some_and(Routine::was_misread) {
            self.effects.add_anything();
        }
        Found {
            kind: self.kind,
            command,
            target: self.target,
            safe_length: self.window.safe_length(),
            effects: self.effects,
            calls_procedure: self.calls_procedure,
        }
    }

    /// Passes what is left of a statement, and counts it.
    fn finish_statement(&mut self, facts: Facts) {
        self.pass_until(|_| false);
        if self.effects.statements == 0 {
            self.kind = facts.kind;
        }
        self.effects.add_statement(facts, &mut self.autocommit);
    }

    /// Passes tokens that run nothing, until `stop` takes one or the statement ends.
    fn pass_until(&mut self, mut stop: impl FnMut(&[Token<'a>]) -> bool) {
        while !self.window.is_at_stop() && !stop(self.window.rest()) {
            if self.window.peek(0).kind == TokenKind::String {
                self.note_string();
            }
            self.window.advance(1);
        }
    }

    fn note_string(&mut self) {
        if self.is_postgres() && !self.effects.depends_on_clock {
            self.effects.depends_on_clock =
                clock::may_name_a_moment(self.window.rest(), self.syntax);
        }
    }

    /// Also true for standard SQL, whose queries are read by PostgreSQL's grammar.
    fn is_postgres(&self) -> bool {
        self.syntax.dialect != Dialect::MySql
    }
}
