//! Noticing a text whose quotes may not pair up as its author meant.
//!
//! In `VALUES ('O'Brien', 'alice@example.com')` everything after the stray quote reads inside out, so
//! values pass for names. Any string could be the one that ends early. So if a text shows a sign of
//! this anywhere, nothing after its first string may be shown.

use super::token::Tokens;
use super::words::Class;
use super::{Command, Dialect, Lexer, Syntax, Token, TokenKind};

/// Words that the lists of keywords leave out, and that can stand beside a string in a query.
#[rustfmt::skip]
const BESIDE_STRINGS: &[&str] = &[
    "year", "month", "day", "hour", "minute", "second", "uescape", "value", "format", "passing", "path",
    "error", "empty", "unknown", "omit", "keep", "absent", "preserve", "strip", "columns", "version",
    "language", "password", "comment", "delimiter",
];

/// Looks at each of a text's significant tokens in turn.
#[derive(Default)]
pub(super) struct QuotingCheck {
    /// Where the first string ends, or an earlier quoted name starts that could hold a value.
    first_end: Option<usize>,
    is_broken: bool,
    /// The statement is a query or a write, not a command whose options can be any words.
    is_query: bool,
}

impl QuotingCheck {
    /// Takes in the last of `tokens`.
    #[inline]
    pub(super) fn note(&mut self, tokens: &[Token<'_>], dialect: Dialect) {
        let count = tokens.len();
        let (token, previous) = (tokens.before(count, 1), tokens.before(count, 2));
        if count == 1 || previous.kind == TokenKind::Semicolon {
            use Command::*;
            self.is_query = matches!(
                Command::of(token),
                Select | With | Values | Insert | Update | Delete | Replace | Merge | Call
            );
        }
        if token.kind == TokenKind::String {
            self.first_end.get_or_insert(token.offset + token.text.len());
            self.is_broken |= previous.touches(token) && is_stray(previous, dialect);
        } else if previous.kind == TokenKind::String {
            self.is_broken |= previous.touches(token) && is_stray(token, dialect);
        } else if previous.kind == TokenKind::QuotedName && previous.text.contains([' ', '\'', '='])
        {
            // A name that lacks its closing quote runs on to the next name, over any values between.
            self.first_end.get_or_insert(previous.offset);
            self.is_broken |= previous.touches(token) && is_stray(token, dialect);
        }
        // As in `'he said ' hello there ' twice'`. One word after a string could be its alias.
        if self.is_query
            && tokens.before(count, 3).kind == TokenKind::String
            && previous.kind == TokenKind::Word
        {
            self.is_broken |= (token.kind == TokenKind::String || is_stray(token, dialect))
                && is_stray(previous, dialect);
        }
    }

    /// Takes in the text's last token, which a quote that is never closed runs on to.
    pub(super) fn finish(&mut self, last: &Token<'_>, lexer: &Lexer<'_>) {
        let quotes = matches!(last.kind, TokenKind::String | TokenKind::QuotedName);
        if quotes && last.offset + last.text.len() == lexer.text().len() {
            self.is_broken |= !is_closed(last, lexer.syntax());
        }
    }

    /// How much of the text is safe to show, if not all of it is.
    pub(super) fn safe_length(&self) -> Option<usize> {
        self.first_end.filter(|_| self.is_broken)
    }
}

/// Whether the token has no business beside a string.
fn is_stray(token: &Token<'_>, dialect: Dialect) -> bool {
    const KEYWORDS: Class = Class::RESERVED
        .or(Class::CONSTRUCT)
        .or(Class::LEADING)
        .or(Class::CAPITALS)
        .or(Class::KEYWORD)
        .or(Class::TYPE);
    match token.kind {
        // MySQL's `_utf8mb4'..'`.
        TokenKind::Word if dialect == Dialect::MySql && token.text.starts_with('_') => false,
        TokenKind::Word => {
            !Class::of(token.text, dialect).is(KEYWORDS) && !token.is_any_word(BESIDE_STRINGS)
        }
        TokenKind::Other => !matches!(token.text, "{" | "}"),
        kind => matches!(kind, TokenKind::Number | TokenKind::Placeholder),
    }
}

/// Whether quoted text ends in a quote of its own, and not just because the text does.
fn is_closed(token: &Token<'_>, syntax: Syntax) -> bool {
    let text = token.text;
    if text.starts_with('[') {
        return text.ends_with(']');
    }
    if let Some(rest) = text.strip_prefix('$') {
        let tag = &text[..rest.find('$').map_or(0, |end| end + 2)];
        return text[tag.len()..].ends_with(tag);
    }
    let Some(open) = text.find(['\'', '"', '`']) else { return false };
    let (quote, inside) = (text.as_bytes()[open], &text.as_bytes()[open + 1..]);
    let escapes = token.kind == TokenKind::String
        && match &text[..open] {
            "" | "n" | "N" => syntax.backslash_escapes,
            prefix => matches!(prefix, "e" | "E"),
        };
    // The quotes at the end are doubled ones, the closing one, and perhaps one that is escaped.
    let run = |bytes: &[u8], byte| bytes.iter().rev().take_while(|&&own| own == byte).count();
    let quotes = run(inside, quote);
    let escaped = escapes && run(&inside[..inside.len() - quotes], b'\\') % 2 == 1;
    quotes.saturating_sub(usize::from(escaped)) % 2 == 1
}
