//! Reading a query, a write or an expression for what it holds: calls, assignments, nested writes.

use smallvec::SmallVec;

use super::definition::names_temporary_schema;
use super::references::{Access, ObjectKind};
use super::tables::Tables;
use super::{Facts, Kind, Reader, settings};
use crate::sql::calls::{Calls, Clause, Place, built_in, last_part, schema_of};
use crate::sql::split::OpenCases;
use crate::sql::token::Tokens;
use crate::sql::window::{DEEPEST, Walk};
use crate::sql::words::Class;
use crate::sql::{Dialect, Token, TokenKind};

/// PostgreSQL's keywords for the present time, user and schema.
#[rustfmt::skip]
const CONTEXT: &[&str] = &[
    "current_timestamp", "current_date", "current_time", "localtimestamp", "localtime",
    "current_user", "current_role", "session_user", "system_user", "user", "current_schema",
];

/// Where a scan ends, if that is before the statement does.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Until {
    End,
    /// At a comma outside parentheses.
    Comma,
    /// At this word, outside parentheses and `CASE` expressions.
    Word(&'static str),
}

/// The state of a scan.
pub(super) struct Scan {
    pub(super) calls: Calls,
    pub(super) tables: Tables,
    outer: SmallVec<[Tables; 4]>,
    /// Among the variables after MySQL's `INTO`.
    in_into: bool,
    seen: Clauses,
}

/// What a scan came across, for the statement's verb to judge.
#[derive(Clone, Copy, Default)]
pub(super) struct Clauses {
    /// A built-in function or a clause that writes something other than rows.
    pub(super) writes: bool,
    /// An `INSERT`, `UPDATE`, `DELETE` or `MERGE`.
    pub(super) changes_rows: bool,
    pub(super) users_function: bool,
    /// It reads or changes the session's state.
    uses_session: bool,
    reads_table: bool,
    pub(super) variable: bool,
    /// PostgreSQL's `SELECT .. INTO` a table, and whether that is temporary.
    into_table: Option<bool>,
    pub(super) temporary_schema: bool,
    pub(super) on_commit_drop: bool,
    pub(super) to_stdout: bool,
    pub(super) from_outside: bool,
}

impl Scan {
    pub(super) fn is_outermost(&self) -> bool {
        self.outer.is_empty()
    }
}

impl Reader<'_, '_> {
    /// Reads a query or a write from its verb on.
    pub(super) fn query(&mut self, place: Place, until: Until) -> Facts {
        let seen = self.scan(place, until);
        let writes = seen.writes || seen.changes_rows || seen.into_table.is_some();
        let kind = match seen.into_table {
            Some(temporary) => {
                self.effects.dirties_session |= temporary;
                self.effects.changes_parsing |= temporary;
                self.effects.creates_temporary |= temporary;
                self.effects.changes_schema |= !temporary;
                Kind::Ddl
            }
            None if seen.changes_rows => Kind::Write,
            None => Kind::Query,
        };
        let only_session =
            seen.uses_session && !seen.reads_table && !writes && !seen.users_function
                || seen.into_table == Some(true);
        Facts { only_session, writes, ..Facts::read(kind) }
    }

    /// Reads on from the current token, and notes references and the effects of built-in functions.
    pub(super) fn scan(&mut self, place: Place, until: Until) -> Clauses {
        let mut scan = Scan {
            calls: Calls::new(self.syntax.dialect, place, self.window.peek(0).offset),
            tables: Tables::default(),
            outer: SmallVec::new(),
            in_into: false,
            seen: Clauses::default(),
        };
        let mut cases = OpenCases::default();
        loop {
            let (tokens, index) = self.window.view();
            let Some(token) = tokens.get(index) else { break };
            let stops = match until {
                Until::End => false,
                _ if !scan.is_outermost() => false,
                Until::Comma => token.kind == TokenKind::Comma,
                Until::Word(word) => {
                    cases.is_outside(tokens.before(index, 1), token) && token.is_word(word)
                }
            };
            if stops || token.kind == TokenKind::Semicolon {
                break;
            }
            let is_call = scan.calls.note(tokens, index);
            match token.kind {
                TokenKind::OpenParen if scan.outer.len() == DEEPEST => {
                    self.effects.add_unseen_code();
                    self.pass_until(|_| false);
                    break;
                }
                TokenKind::OpenParen => self.open(is_call, &mut scan),
                TokenKind::CloseParen => scan.tables = scan.outer.pop().unwrap_or(scan.tables),
                TokenKind::Comma => scan.tables.comma(),
                kind => {
                    let table =
                        scan.tables.name(tokens, index, self.syntax.dialect, self.references);
                    if table.is_some() && scan.is_outermost() && self.effects.statements == 0 {
                        self.target = self.target.or(table);
                    }
                    match kind {
                        TokenKind::Word | TokenKind::QuotedName => self.identifier(&mut scan),
                        TokenKind::String => self.string(scan.calls.start),
                        TokenKind::Operator if self.is_postgres() => self.operator(),
                        TokenKind::UserVariable => self.user_variable(&mut scan),
                        TokenKind::SystemVariable => {
                            self.effects.reads_leftovers |= settings::is_leftover(token)
                        }
                        _ => {}
                    }
                }
            }
            self.window.advance(1);
        }
        scan.seen
    }

    fn open(&mut self, is_call: bool, scan: &mut Scan) {
        let (tokens, index) = self.window.view();
        let previous = tokens.before(index, 1);
        let mut inner = scan.tables.open(previous);
        inner.defines_columns = !is_call && self.is_postgres() && follows_alias(tokens, index);
        scan.outer.push(std::mem::replace(&mut scan.tables, inner));
        // MySQL allows a stored function only in a definition's query, not in defaults, checks or keys.
        if is_call
            && (self.is_postgres() || matches!(scan.calls.place, Place::Query | Place::Expression))
        {
            let class = built_in(tokens, index - 1, self.syntax.dialect);
            let is_built_in = class.is(Class::FUNCTION);
            if self.is_postgres() || !is_built_in {
                self.references.add_named(ObjectKind::Function, tokens, index - 1, is_built_in);
            }
            scan.seen.users_function |= !is_built_in;
            self.built_in_call(class, *previous, &mut scan.seen);
        }
    }

    /// Notes what a built-in function does. Its arguments, if any, open at the current token.
    fn built_in_call(&mut self, class: Class, name: Token<'_>, seen: &mut Clauses) {
        if !class.is(Class::WRITES
            .or(Class::CHANGES_SESSION)
            .or(Class::READS_SESSION)
            .or(Class::RUNS_SQL))
        {
            return;
        }
        let arguments = self.window.rest().from(1);
        if class.is(Class::RUNS_SQL) {
            self.effects.add_unseen_code();
            seen.writes = true;
        } else if name.is_name("set_config") {
            settings::set_config(arguments, &mut self.effects);
        } else if name.is_word("last_insert_id") && arguments.at(0).kind != TokenKind::CloseParen {
            // With an argument it sets the id, as an INSERT does.
            seen.writes = true;
        } else {
            self.effects.dirties_session |= class.is(Class::CHANGES_SESSION);
            self.effects.reads_leftovers |= class.is(Class::READS_SESSION);
            self.effects.uses_sequence |= name.is_name("nextval") || name.is_name("setval");
            seen.writes |= class.is(Class::WRITES);
        }
        seen.uses_session |= class.is(Class::CHANGES_SESSION.or(Class::READS_SESSION));
    }

    fn identifier(&mut self, scan: &mut Scan) {
        if scan.tables.defines_columns {
            self.column_type();
        }
        let (tokens, index) = self.window.view();
        let (token, previous, next) =
            (&tokens[index], tokens.before(index, 1), tokens.at(index + 1));
        let postgres = self.is_postgres();
        scan.in_into &= previous.kind == TokenKind::Comma || previous.is_word("into");
        if postgres && scan.calls.place != Place::Query {
            scan.seen.temporary_schema |= names_temporary_schema(token);
        }
        if !postgres && token.text.len() >= 14 {
            self.effects.reads_variables |=
                token.is_name("user_variables") || token.is_name("user_variables_by_thread");
        }
        if previous.kind == TokenKind::Dot {
            if next.kind != TokenKind::OpenParen {
                self.field(scan);
            }
        } else if token.kind == TokenKind::Word {
            let mut buffer = [0; 16];
            let word = token.keyword(&mut buffer);
            scan.table_keyword(word, tokens, index, self.syntax.dialect, self.references);
            self.keyword(word, scan);
        } else if next.is_word("uescape") {
            // A name with an escape character of its own could be anything.
            self.effects.add_unseen_code();
        }
    }

    /// Notes the current name as a type if it follows a column's name, as in `AS x(n mood)`.
    fn column_type(&mut self) {
        let (tokens, index) = self.window.view();
        let starts_column =
            matches!(tokens.before(index, 2).kind, TokenKind::OpenParen | TokenKind::Comma);
        if starts_column && is_unreserved(tokens.before(index, 1)) {
            self.note_type(index);
        }
    }

    /// A name after a dot. PostgreSQL lets `f(x)` be written `(x).f` or `x.f`, and MariaDB's Oracle
    /// mode has `sequence.nextval`.
    fn field(&mut self, scan: &mut Scan) {
        let (tokens, index) = self.window.view();
        let token = tokens[index];
        // Most are columns, and no function of note has so short a name.
        if token.text.len() < "nextval".len() && schema_of(tokens, index).is_some() {
            return;
        }
        let class =
            token.name().map(|name| Class::of(&name, self.syntax.dialect)).unwrap_or_default();
        if !self.is_postgres() {
            self.effects.reads_leftovers |= token.is_word("currval");
            self.effects.uses_sequence |= token.is_word("nextval");
            scan.seen.writes |= token.is_word("nextval");
        } else if schema_of(tokens, index).is_none() || class.is(Class::CHANGES_SESSION) {
            self.references.add_named(ObjectKind::Function, &[token], 0, true);
            self.built_in_call(class, token, &mut scan.seen);
        }
    }

    fn keyword(&mut self, word: &[u8], scan: &mut Scan) {
        let (tokens, index) = self.window.view();
        let (previous, next) = (tokens.before(index, 1), tokens.at(index + 1));
        let postgres = self.is_postgres();
        let outermost = scan.is_outermost();
        let seen = &mut scan.seen;
        match word {
            b"from" => {
                seen.reads_table |= !next.is_word("dual");
                seen.from_outside |= outermost;
            }
            b"into" if postgres && previous.is_any_word(&["insert", "merge"]) => {
                seen.changes_rows = true
            }
            b"into" if postgres && !self.has_variables() => {
                let name = tokens.at(index + 1 + usize::from(next.is_word("table")));
                seen.into_table = Some(
                    next.is_any_word(&["temp", "temporary", "local", "global"])
                        || names_temporary_schema(name),
                );
                scan.tables.expect(Access::DEFINE);
            }
            b"into" if !postgres => {
                seen.writes |= next.is_any_word(&["outfile", "dumpfile"]);
                scan.in_into = true;
            }
            b"update" | b"delete" if !previous.is_any_word(&["for", "key"]) => {
                seen.changes_rows = true;
                // Updating this view is a SET.
                if postgres && tokens.from(index).iter().take(8).any(|t| t.is_name("pg_settings")) {
                    self.effects.dirties_session = true;
                    self.effects.changes_parsing = true;
                }
            }
            b"next" if !postgres && next.is_word("value") => {
                seen.writes = true;
                self.effects.uses_sequence = true;
            }
            b"previous" if !postgres && next.is_word("value") => {
                seen.uses_session = true;
                self.effects.reads_leftovers = true;
            }
            b"select" | b"values"
                if !postgres
                    && !next.is_any_word(&["less", "in"])
                    && scan.calls.place != Place::Expression =>
            {
                scan.calls.place = Place::Query;
            }
            b"commit" => seen.on_commit_drop |= previous.is_word("on") && next.is_word("drop"),
            b"stdout" => seen.to_stdout |= previous.is_word("to"),
            b"execute"
                if postgres && scan.calls.place == Place::Definition && previous.is_word("as") =>
            {
                self.effects.add_unseen_code()
            }
            b"as" if scan.calls.clause == Clause::Cast => self.note_type(index + 1),
            _ if postgres => {
                self.effects.reads_context |= tokens[index].is_any_word(CONTEXT);
                // These words stand for operators, which a user can overload.
                let symbols: &[&str] = match word {
                    b"like" => &["~~", "!~~"],
                    b"ilike" => &["~~*", "!~~*"],
                    b"similar" => &["~", "!~"],
                    b"between" => &["<", "<=", ">", ">="],
                    b"in" if previous.is_word("not") => &["<>"],
                    _ => &[],
                };
                let offset = tokens[index].offset;
                symbols.iter().for_each(|symbol| self.references.add_operator(symbol, offset));
            }
            _ => {}
        }
    }

    fn user_variable(&mut self, scan: &mut Scan) {
        let previous = self.window.behind(1);
        scan.in_into &= previous.kind == TokenKind::Comma || previous.is_word("into");
        let assigned = scan.in_into || self.window.peek(1).text == ":=";
        self.effects.dirties_session |= assigned;
        // A quoted one may be the host of an account, as in `'user'@'host'`.
        let is_host = previous.kind == TokenKind::String && previous.touches(&self.window.peek(0));
        self.effects.reads_variables |= !assigned && !is_host;
        scan.seen.uses_session |= assigned;
        scan.seen.variable = true;
    }

    fn string(&mut self, start: usize) {
        self.note_string();
        if self.is_postgres() {
            self.note_named_object();
        }
        let (tokens, index) = self.window.view();
        // As in `mood 'happy'`.
        let previous = tokens.before(index, 1);
        if self.is_postgres()
            && previous.is_identifier()
            && previous.offset >= start
            && !previous.is_any_word(&["like", "ilike", "between", "zone", "escape"])
        {
            self.note_type_ending_at(index - 1);
        }
    }

    fn operator(&mut self) {
        let (tokens, index) = self.window.view();
        let previous = tokens.before(index, 1);
        match tokens[index].text {
            "::" => self.note_type(index + 1),
            ":" | ":=" | "=>" => {}
            "*" if previous.kind == TokenKind::OpenParen
                || previous.is_any_word(&["select", "returning"]) => {}
            "*" if previous.kind == TokenKind::Dot
                && !tokens.before(index, 4).is_word("operator") => {}
            "!=" => self.references.add_operator("<>", tokens[index].offset),
            symbol => self.references.add_operator(symbol, tokens[index].offset),
        }
    }

    /// Notes the PostgreSQL type whose name starts at this index of the window.
    pub(super) fn note_type(&mut self, start: usize) {
        let (tokens, _) = self.window.view();
        let name = last_part(tokens, start);
        // `t.c%TYPE` is a part of the table's row type.
        let is_column =
            name > start && tokens.at(name + 1).text == "%" && tokens.at(name + 2).is_word("type");
        self.note_type_ending_at(if is_column { name - 2 } else { name });
    }

    fn note_type_ending_at(&mut self, name: usize) {
        let (tokens, _) = self.window.view();
        let is_well_known = schema_of(tokens, name).is_none()
            && Class::of_token(tokens.at(name), Dialect::Postgres)
                .is(Class::TYPE.or(Class::RESERVED));
        if !is_well_known {
            self.references.add_named(ObjectKind::Type, tokens, name, false);
        }
    }
}

fn is_unreserved(token: &Token<'_>) -> bool {
    token.is_identifier() && !Class::of_token(token, Dialect::Postgres).is(Class::RESERVED)
}

/// Whether the parenthesis at `open` follows `f() AS`, `f() x` or `f() AS x`.
fn follows_alias(tokens: &[Token<'_>], open: usize) -> bool {
    let previous = tokens.before(open, 1);
    let alias = usize::from(
        is_unreserved(previous) && !previous.is_any_word(&["over", "filter", "values"]),
    );
    let length = alias + usize::from(tokens.before(open, alias + 1).is_word("as"));
    length > 0 && tokens.before(open, length + 1).kind == TokenKind::CloseParen
}
