//! Passing over the control flow of a routine's body, to the statements and expressions within it.
//!
//! Every branch counts as taken, so blocks are followed only as far as the scope of variables needs.

use super::scan::Until;
use super::{Kind, Reader};
use crate::sql::Dialect::{MySql, Postgres};
use crate::sql::calls::Place;
use crate::sql::split::pass_handler;
use crate::sql::window::Walk;
use crate::sql::words::Class;
use crate::sql::{Lexer, Token, TokenKind};

/// Further variables are taken for settings, which is the safe mistake.
const MAX_VARIABLES: usize = 1024;

/// Where we are in a routine's body.
pub(super) struct Routine {
    /// The variables in scope, each with the depth of its block.
    variables: Vec<(Box<str>, usize)>,
    /// How many `BEGIN` blocks are open.
    depth: usize,
    is_plpgsql: bool,
    /// Between PL/pgSQL's `DECLARE` and `BEGIN`.
    is_declaring: bool,
    /// Every compound statement holds one, so without it `CASE` and `IF` start an expression.
    has_semicolon: bool,
}

impl Routine {
    pub(super) fn new(mut body: Lexer<'_>, parameters: &[&str]) -> Self {
        let variables = parameters.iter().map(|&name| (name.into(), 0)).collect();
        Self {
            variables,
            depth: 0,
            is_plpgsql: false,
            is_declaring: false,
            has_semicolon: body.any(|token| token.kind == TokenKind::Semicolon),
        }
    }

    /// Whether what was taken for PL/pgSQL's declarations had no block after it, and so was not.
    pub(super) fn was_misread(&self) -> bool {
        self.is_declaring
    }

    fn declare(&mut self, token: &Token<'_>) {
        let depth = self.depth + usize::from(self.is_declaring);
        let name = token.name().filter(|_| self.variables.len() < MAX_VARIABLES);
        self.variables.extend(name.map(|name| (name.into(), depth)));
    }

    fn end_block(&mut self) {
        self.depth = self.depth.saturating_sub(1);
        let kept = self.variables.partition_point(|(_, depth)| *depth <= self.depth);
        self.variables.truncate(kept);
    }
}

impl Reader<'_, '_> {
    /// Whether `INTO` leads variables, as in PL/pgSQL.
    pub(super) fn has_variables(&self) -> bool {
        self.routine.as_ref().is_some_and(|routine| routine.is_plpgsql)
    }

    /// Whether the token names a parameter, or a variable that is in scope.
    pub(super) fn is_variable(&self, token: &Token<'_>) -> bool {
        self.routine
            .iter()
            .flat_map(|routine| &routine.variables)
            .any(|(name, _)| token.is_name(name))
    }

    /// Reads one statement, or one piece of control flow. It always moves on.
    pub(super) fn routine_step(&mut self) {
        let (first, second) = (self.window.peek(0), self.window.peek(1));
        let Some(routine) = &mut self.routine else { return };
        let dialect = self.syntax.dialect;
        let mut buffer = [0; 16];
        let word = first.keyword(&mut buffer);
        if dialect == Postgres && self.effects.statements == 0 {
            // Of these, a SQL function could only start with the DECLARE of a cursor.
            let starts_block = word == b"begin" && !second.is_word("atomic") || word == b"declare";
            routine.is_plpgsql |= starts_block || matches!(first.text, "<<" | "#");
        }
        let has_flow = routine.is_plpgsql || dialect == MySql && routine.has_semicolon;
        match (dialect, word) {
            // A label, and an option such as `#variable_conflict use_column`.
            (Postgres, _) if routine.is_plpgsql && matches!(first.text, "<<" | "#") => {
                self.window.advance(3)
            }
            (MySql, _) if second.text == ":" => self.window.advance(2),
            (_, b"begin") => {
                (routine.depth, routine.is_declaring) = (routine.depth + 1, false);
                let atomic = if dialect == MySql {
                    2 * usize::from(second.is_word("not"))
                } else {
                    usize::from(!routine.is_plpgsql)
                };
                self.window.advance(1 + atomic);
            }
            (Postgres, b"declare") if routine.is_plpgsql => {
                routine.is_declaring = true;
                self.window.advance(1);
            }
            (Postgres, _) if routine.is_declaring => {
                routine.declare(&first);
                if !second.is_any_word(&["cursor", "scroll", "no", "alias"]) {
                    self.note_type(
                        self.window.view().1 + if second.is_word("constant") { 2 } else { 1 },
                    );
                }
                self.expression(0, Until::End);
            }
            // An assignment. Most keywords can be the names of variables.
            (Postgres, _)
                if routine.is_plpgsql && matches!(second.text, ":=" | "=" | "." | "[") =>
            {
                self.expression(0, Until::End)
            }
            (_, b"end") => {
                if !second.is_any_word(&["if", "case", "loop", "while", "repeat", "for"]) {
                    routine.end_block();
                }
                self.pass_until(|_| false);
            }
            (_, b"return") if routine.is_plpgsql && second.is_word("query") => {
                self.window.advance(2);
                self.routine_statement();
            }
            (_, b"return") => self.expression(1, Until::End),
            (MySql, b"signal" | b"resignal") => self.expression(1, Until::End),
            _ if has_flow && self.control_flow(word) => {}
            _ => self.routine_statement(),
        }
    }

    /// Reads the control flow that starts with `word`, if there is any such.
    fn control_flow(&mut self, word: &[u8]) -> bool {
        let second = self.window.peek(1);
        let loop_word = if self.is_postgres() { "loop" } else { "do" };
        match (self.syntax.dialect, word) {
            (_, b"else" | b"loop") | (Postgres, b"exception") | (MySql, b"repeat") => {
                self.window.advance(1)
            }
            (_, b"if" | b"elsif" | b"elseif" | b"case" | b"when") => self.condition(1, "then"),
            (_, b"while") => self.condition(1, loop_word),
            (_, b"for" | b"foreach") => {
                self.pass_until(|rest| rest[0].is_word("in"));
                if !self.window.is_at_stop() {
                    self.window.advance(1 + usize::from(self.window.peek(1).is_word("reverse")));
                }
                // A cursor's arguments are no call.
                let source = self.window.peek(0);
                let is_cursor =
                    self.is_variable(&source) && self.window.peek(1).kind == TokenKind::OpenParen;
                if source.is_any_word(&["execute", "call", "explain"]) {
                    self.effects.add_anything();
                }
                self.condition(usize::from(is_cursor), loop_word);
            }
            (_, b"open") => {
                // The cursor's name, and then its arguments or its query.
                self.window.advance(1);
                let query =
                    self.window.head().iter().take(4).position(|token| token.is_word("for"));
                match query {
                    Some(at) => {
                        self.window.advance(at + 1);
                        self.routine_statement();
                    }
                    None => self.expression(usize::from(!self.window.is_at_stop()), Until::End),
                }
            }
            (Postgres, b"perform" | b"assert") | (MySql, b"until") => {
                self.expression(1, Until::End)
            }
            (Postgres, b"raise" | b"exit" | b"continue" | b"null" | b"get")
            | (MySql, b"leave" | b"iterate")
            | (_, b"close") => {
                // A format string after a level, as in `RAISE NOTICE '..'`, is no typed literal.
                self.expression(
                    1 + usize::from(
                        self.window.peek(2).kind == TokenKind::String && second.is_identifier(),
                    ),
                    Until::End,
                );
            }
            (_, b"fetch" | b"move") => self.expression(
                1 + usize::from(
                    second.is_any_word(&["absolute", "relative", "forward", "backward"]),
                ),
                Until::End,
            ),
            (MySql, b"declare") if pass_handler(&mut self.window) => {}
            (MySql, b"declare") => {
                while self.window.peek(0).kind == TokenKind::Comma
                    || self.window.peek(0).is_word("declare")
                {
                    let (name, kind) = (self.window.peek(1), self.window.peek(2));
                    if let Some(routine) = self
                        .routine
                        .as_mut()
                        .filter(|_| !kind.is_any_word(&["cursor", "condition"]))
                    {
                        routine.declare(&name);
                    }
                    self.window.advance(2);
                }
                // The type, as in `ENUM('a')`, is no call.
                self.expression(usize::from(!self.window.is_at_stop()), Until::End);
            }
            _ => return false,
        }
        true
    }

    /// Reads an SQL statement or, if that is the whole body, an expression.
    fn routine_statement(&mut self) {
        if self.has_variables() && self.execute_constant() {
            // What is left is `INTO` and `USING`.
            return self.expression(2, Until::End);
        }
        let (first, second) = (self.window.peek(0), self.window.peek(1));
        let is_whole_body = self.effects.statements == 0
            && self
                .routine
                .as_ref()
                .is_some_and(|routine| !routine.has_semicolon && routine.depth == 0);
        // These verbs are also functions.
        let is_function = first.is_any_word(&["if", "repeat", "replace", "insert", "truncate"])
            && second.kind == TokenKind::OpenParen;
        if is_whole_body && (is_function || first.is_word("case")) {
            return self.expression(0, Until::End);
        }
        // Two names in a row are a statement, not an expression.
        let is_name = |token: &Token<'_>| {
            token.is_identifier()
                && !Class::of_token(token, self.syntax.dialect).is(Class::RESERVED)
        };
        let is_operator = second.is_any_word(&[
            "and", "or", "not", "is", "in", "like", "ilike", "between", "at", "collate",
        ]);
        let is_expression =
            is_whole_body && !(is_name(&first) && second.is_identifier() && !is_operator);
        match self.known_statement() {
            Some(facts) => self.finish_statement(facts),
            None if is_expression => self.expression(0, Until::End),
            None => {
                let facts = self.anything(Kind::Other);
                self.finish_statement(facts);
            }
        }
    }

    /// Passes `skipped` tokens and reads the expression or query after them.
    fn expression(&mut self, skipped: usize, until: Until) {
        self.window.advance(skipped);
        let facts = self.query(Place::Expression, until);
        self.effects.add_statement(facts, &mut self.autocommit);
    }

    /// The same, up to and past the word `end`.
    fn condition(&mut self, skipped: usize, end: &'static str) {
        self.expression(skipped, Until::Word(end));
        if self.window.is_at_stop() {
            // The statement after the condition was read as a part of it.
            self.effects.add_anything();
        } else {
            self.window.advance(1);
        }
    }
}
