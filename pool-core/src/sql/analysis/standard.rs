//! The signs that a text of the standard dialect may be more than the read or write that it begins as.
//!
//! The database is unknown, so it may quote, comment or separate statements in another way than our
//! lexer does. A false alarm only costs a reset.

use crate::sql::{Lexer, Token, TokenKind};

/// Wherever they stand, these begin a statement or use a sequence on some database.
const SUSPECT_WORDS: &[&str] = &[
    "alter", "call", "create", "currval", "declare", "drop", "exec", "execute", "grant", "nextval",
    "pragma", "revoke", "use",
];

/// After a verb such as `REPLACE` or `DELETE`, these make it another statement than a write.
const OBJECTS: &[&str] =
    &["connection", "database", "function", "macro", "procedure", "statistics", "trigger", "view"];

pub(super) fn may_do_more(lexer: Lexer<'_>) -> bool {
    let (mut previous, mut updates) = (None::<Token<'_>>, 0_usize);
    for token in lexer {
        if may_hide_code(&token) {
            return true;
        }
        if token.is_trivia() {
            continue;
        }
        updates += usize::from(token.is_word("update"));
        // Each UPDATE has one SET. Any other begins a statement, since T-SQL needs no semicolon.
        if token.is_word("set") {
            let Some(left) = updates.checked_sub(1) else { return true };
            updates = left;
        }
        if token.is_any_word(SUSPECT_WORDS)
            || previous.replace(token).is_some_and(|previous| is_suspect_pair(&previous, &token))
        {
            return true;
        }
    }
    false
}

/// Whether another database could end this name, string or comment elsewhere, or run a part of it.
fn may_hide_code(Token { kind, text, .. }: &Token<'_>) -> bool {
    match kind {
        TokenKind::QuotedName => text.starts_with('[') && text.contains(['(', '\'', '"', ';']),
        TokenKind::String => text.contains("\\'"),
        TokenKind::Placeholder => {
            text.contains('(') || text.starts_with('#') || text[1..].contains('$')
        }
        TokenKind::Comment if text.starts_with("--") => text.trim_end().contains('\r'),
        TokenKind::Comment => {
            text.starts_with("/*!") || text.starts_with("/*M!") || text[2..].contains("/*")
        }
        _ => matches!(*text, "$" | "#"),
    }
}

fn is_suspect_pair(first: &Token<'_>, second: &Token<'_>) -> bool {
    let is_variable =
        |token: &Token<'_>| token.kind == TokenKind::Placeholder && !token.text.starts_with('?');
    let assigns = (first.text.starts_with('@') || first.text == ":") && second.text == "="
        || first.is_word("into") && is_variable(second);
    assigns
        || first.is_word("next") && second.is_word("value")
        || first.is_any_word(&["cross", "outer"]) && second.is_word("apply")
        || first.is_any_word(&["replace", "update", "delete", "release"])
            && second.is_any_word(OBJECTS)
}
