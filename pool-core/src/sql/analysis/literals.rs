//! Reading the PostgreSQL strings that hold an object's name or a statement.

use super::Reader;
use super::references::ObjectKind;
use crate::sql::token::Tokens;
use crate::sql::window::Walk;
use crate::sql::{Lexer, Token, TokenKind};

/// These take a `regclass` first, so the server looks the name up when it parses the statement.
#[rustfmt::skip]
const TAKE_A_RELATION: &[&str] = &[
    "nextval", "currval", "setval", "pg_relation_size", "pg_total_relation_size", "pg_table_size",
    "pg_indexes_size", "pg_partition_tree", "regclass",
];

/// The value of a string that has no escapes and is not continued on another line.
fn plain_value(token: &Token<'_>, backslash_escapes: bool) -> Option<String> {
    if token.kind != TokenKind::String {
        return None;
    }
    if let Some(rest) = token.text.strip_prefix('$') {
        let tag = token.text.get(..rest.find('$')? + 2)?;
        return Some(token.text.strip_prefix(tag)?.strip_suffix(tag)?.to_owned());
    }
    let inner = token.text.strip_prefix('\'')?.strip_suffix('\'')?;
    let is_plain = inner.split("''").all(|part| !part.contains('\''))
        && !(backslash_escapes && inner.contains('\\'));
    is_plain.then(|| inner.replace("''", "'"))
}

impl Reader<'_, '_> {
    /// Notes the relation or type that the current string names, as in `nextval('s')`.
    pub(super) fn note_named_object(&mut self) {
        let (tokens, index) = self.window.view();
        let (token, previous, next) =
            (tokens[index], tokens.before(index, 1), tokens.at(index + 1));
        let leader = match () {
            () if next.text == "::" || next.is_word("as") => {
                let is_qualified = tokens.at(index + 3).kind == TokenKind::Dot;
                tokens.at(index + if is_qualified { 4 } else { 2 })
            }
            () if previous.kind == TokenKind::OpenParen => tokens.before(index, 2),
            () => previous,
        };
        let kind = match () {
            () if leader.is_any_word(TAKE_A_RELATION) => ObjectKind::Table,
            () if leader.is_word("regtype") => ObjectKind::Type,
            () => return,
        };
        let Some(value) = plain_value(&token, self.syntax.backslash_escapes) else { return };
        if let Some(name) = Lexer::new(&value, self.syntax).filter(Token::is_identifier).last() {
            self.references.add_mentioned(kind, &name, token.offset);
        }
    }

    /// Reads the statement in PL/pgSQL's `EXECUTE '..'`, if one string is all of it. Does not move on.
    pub(super) fn execute_constant(&mut self) -> bool {
        let after = self.window.peek(2);
        if !self.window.peek(0).is_word("execute")
            || after.kind != TokenKind::Semicolon && !after.is_any_word(&["into", "using"])
        {
            return false;
        }
        let Some(text) = plain_value(&self.window.peek(1), self.syntax.backslash_escapes) else {
            return false;
        };
        let lexer = Lexer::new(&text, self.syntax);
        let found = Reader::new(lexer, self.syntax, None, self.references).read();
        self.effects = self.effects.or(found.effects);
        self.calls_procedure |= found.calls_procedure;
        found.safe_length.is_none()
    }
}
