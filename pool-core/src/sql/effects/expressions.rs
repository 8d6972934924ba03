//! Judging a statement by what it holds: calls, assignments, nested writes.

use super::calls::{Place, calls};
use super::statement::{is_parsing_setting, names_temporary_schema};
use super::{Context, Facts};
use crate::sql::token::Tokens;
use crate::sql::words::Class;
use crate::sql::{Dialect, Token, TokenKind};

impl Context<'_> {
    /// The effects of a query or a write, leaving its verb aside.
    pub(super) fn scan(self, tokens: &[Token<'_>], place: Place) -> Facts {
        let mut facts = self.scan_calls(tokens, place);
        let (mut reads_table, mut into_temporary) = (false, false);
        let postgres = self.dialect == Dialect::Postgres;
        for (index, token) in tokens.iter().enumerate() {
            let (previous, next) = (tokens.before(index, 1), tokens.at(index + 1));
            if token.kind == TokenKind::UserVariable {
                let assigned = next.text == ":=" || previous.is_word("into");
                facts.dirties |= assigned;
                facts.only_session |= assigned;
            } else if previous.kind == TokenKind::Dot {
                // PostgreSQL lets `f(x)` be written `(x).f`.
                facts.dirties |= postgres
                    && tokens.before(index, 2).kind == TokenKind::CloseParen
                    && token.name().is_some_and(|name| {
                        Class::of(&name, self.dialect).is(Class::CHANGES_SESSION)
                    });
            } else if token.kind != TokenKind::Word {
                continue;
            } else if token.is_word("from") {
                reads_table |= !next.is_word("dual");
            } else if token.is_word("into") {
                facts.writes |= next.kind != TokenKind::UserVariable;
                if postgres && !previous.is_any_word(&["insert", "merge"]) {
                    into_temporary |= next.is_any_word(&["temp", "temporary", "local", "global"])
                        || names_temporary_schema(
                            tokens.at(index + 1 + usize::from(next.is_word("table"))),
                        );
                }
            } else if token.is_any_word(&["update", "delete"]) {
                facts.writes |= !previous.is_any_word(&["for", "key"]);
                // Updating this view is a SET.
                if postgres && tokens.from(index).iter().take(8).any(|t| t.is_name("pg_settings")) {
                    facts.dirties = true;
                    facts.changes_parsing = true;
                }
            } else if !postgres && token.is_word("next") {
                facts.writes |= next.is_word("value");
            } else if !postgres && token.is_word("previous") {
                facts.only_session |= next.is_word("value");
            }
        }
        facts.only_session &= !reads_table && !facts.writes;
        facts.only_session |= into_temporary;
        facts.dirties |= into_temporary;
        facts
    }

    /// The effects of the functions called. `only_session` says that one of them uses the session.
    pub(super) fn scan_calls(self, tokens: &[Token<'_>], place: Place) -> Facts {
        let mut facts = Facts::default();
        calls(tokens, self.dialect, place, |name| {
            let class = self.built_in(tokens, name);
            if !class.is(Class::FUNCTION) {
                facts.dirties |= !self.is_vouched_for(tokens, name);
                facts.writes = true;
            } else if tokens[name].is_name("set_config") {
                set_config(tokens.from(name + 2), &mut facts);
            } else {
                facts.dirties |= class.is(Class::CHANGES_SESSION);
                facts.writes |= class.is(Class::WRITES);
                facts.only_session |= class.is(Class::CHANGES_SESSION.or(Class::READS_SESSION));
            }
        });
        facts
    }

    /// The class of the built-in function that the call surely means, if any.
    fn built_in(self, tokens: &[Token<'_>], name: usize) -> Class {
        let (token, schema) = (&tokens[name], schema_of(tokens, name));
        let class = match (self.dialect, token.name()) {
            (Dialect::Postgres, Some(text))
                if (token.kind == TokenKind::Word
                    || !text.bytes().any(|b| b.is_ascii_uppercase()))
                    && schema.is_none_or(|schema| self.spells(schema, "pg_catalog")) =>
            {
                Class::of(&text, self.dialect)
            }
            // Quoted, the name of a function that is a keyword means a stored function.
            (Dialect::MySql, _) if schema.is_none() => Class::of_token(token, self.dialect),
            _ => Class::default(),
        };
        let respelled = class.is(Class::UNSPACED) && !token.touches(tokens.at(name + 1))
            || token.kind == TokenKind::QuotedName && class.is(KEYWORD_FORMS);
        if respelled { Class::default() } else { class }
    }

    fn is_vouched_for(self, tokens: &[Token<'_>], name: usize) -> bool {
        // MySQL's function names ignore case; its schema names, like its tables', do not.
        let is_function = |listed| match self.dialect {
            Dialect::Postgres => self.spells(&tokens[name], listed),
            Dialect::MySql => tokens[name].is_name(listed),
        };
        self.clean_functions.iter().any(|listed| match listed.split_once('.') {
            Some((schema, function)) => {
                is_function(function)
                    && schema_of(tokens, name).is_some_and(|own| self.spells(own, schema))
            }
            None => is_function(listed),
        })
    }

    /// Whether the token is `name`, in the same case unless PostgreSQL folds it.
    fn spells(self, token: &Token<'_>, name: &str) -> bool {
        self.dialect == Dialect::Postgres && token.is_word(name)
            || token.name().is_some_and(|own| own == name)
    }
}

/// Forms of the grammar. Most are not in PostgreSQL's catalogue, so `"coalesce"(x)` is a user's.
const KEYWORD_FORMS: Class = Class::RESERVED.or(Class::CONSTRUCT);

fn schema_of<'t, 'a>(tokens: &'t [Token<'a>], name: usize) -> Option<&'t Token<'a>> {
    (tokens.before(name, 1).kind == TokenKind::Dot).then(|| tokens.before(name, 2))
}

/// `set_config(name, value, true)` ends with the transaction. `arguments` runs to the statement's end.
fn set_config(arguments: &[Token<'_>], facts: &mut Facts) {
    /// Looking no further keeps nested calls linear; a longer call counts as dirty.
    const LONGEST_CALL: usize = 128;
    let mut depth = 1_usize;
    let close = arguments.iter().take(LONGEST_CALL).position(|token| {
        depth += usize::from(token.kind == TokenKind::OpenParen);
        depth -= usize::from(token.kind == TokenKind::CloseParen);
        depth == 0
    });
    let local = close.is_some_and(|close| {
        arguments.before(close, 1).is_word("true")
            && arguments.before(close, 2).kind == TokenKind::Comma
    });
    let setting = arguments.at(0).text.strip_prefix('\'').and_then(|text| text.strip_suffix('\''));
    let harmless = arguments.at(1).kind == TokenKind::Comma
        && setting.is_some_and(|name| !name.contains(['\'', '\\']) && !is_parsing_setting(name));
    facts.dirties |= !local;
    facts.changes_parsing |= !harmless;
    facts.only_session = true;
}
