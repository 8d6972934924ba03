//! The tokens of standard SQL. Where databases differ, they are SQLite's: comments do not nest,
//! a name may also be quoted with backticks or brackets, and there are several kinds of placeholder.

use super::{DIGIT, Escapes, LETTER, Lexer, OPERATOR, SPACE, TokenKind, WORD, is};

/// The operators of more than one character, longest first.
const OPERATORS: [&str; 11] = ["->>", "->", "<>", "<=", ">=", "!=", "==", "||", "<<", ">>", "::"];

impl Lexer<'_> {
    pub(super) fn standard_token(&self, start: usize) -> (TokenKind, usize) {
        match (self.byte(start), self.byte(start + 1)) {
            (b'x' | b'X' | b'n' | b'N', b'\'') => {
                (TokenKind::String, self.quoted(start + 1, self.string_escapes()))
            }
            (first, _) if is(first, LETTER) => (TokenKind::Word, self.skip_class(start + 1, WORD)),
            (b'\'', _) => (TokenKind::String, self.quoted(start, self.string_escapes())),
            (b'"' | b'`', _) => (TokenKind::QuotedName, self.quoted(start, Escapes::Doubling)),
            (b'0'..=b'9', _) | (b'.', b'0'..=b'9') => (TokenKind::Number, self.number(start)),
            (b'.', _) => (TokenKind::Dot, start + 1),
            (b'?', _) => (TokenKind::Placeholder, self.skip_class(start + 1, DIGIT)),
            (b':' | b'@' | b'$' | b'#', second) if is(second, WORD) => {
                (TokenKind::Placeholder, self.placeholder_end(start))
            }
            (b'-', b'-') => (TokenKind::Comment, self.skip_bytes(start, |byte| byte != b'\n')),
            (b'/', b'*') => (TokenKind::Comment, self.block_comment(start, 0)),
            (first, _) if is(first, OPERATOR) || first == b':' => {
                let long = OPERATORS.iter().find(|it| self.text[start..].starts_with(**it));
                (TokenKind::Operator, start + long.map_or(1, |operator| operator.len()))
            }
            _ => (TokenKind::Other, start + 1),
        }
    }

    /// In SQLite the name may go on with `::more` and end in `(anything)`, where a quote opens no string.
    fn placeholder_end(&self, start: usize) -> usize {
        let mut end = self.skip_class(start + 1, WORD);
        while (self.byte(end), self.byte(end + 1)) == (b':', b':') {
            end = self.skip_class(end + 2, WORD);
        }
        if self.byte(end) == b'(' {
            end = self.skip_bytes(end, |byte| byte != b')' && !is(byte, SPACE));
            end += usize::from(self.byte(end) == b')');
        }
        end
    }

    /// `[name]`, in which a quote opens no string.
    pub(super) fn bracketed_name(&self, start: usize) -> (TokenKind, usize) {
        let close = self.skip_bytes(start, |byte| byte != b']');
        (TokenKind::QuotedName, self.text.len().min(close + 1))
    }
}
