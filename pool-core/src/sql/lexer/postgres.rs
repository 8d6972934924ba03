//! PostgreSQL's tokens, as in "Lexical Structure" in its manual.

use super::{DIGIT, Escapes, LETTER, Lexer, OPERATOR, SPACE, TokenKind, WORD, is};

impl Lexer<'_> {
    #[inline]
    pub(super) fn postgres_token(&mut self, start: usize) -> (TokenKind, usize) {
        let first = self.byte(start);
        if is(first, LETTER) {
            let end = self.skip_class(start + 1, WORD);
            let prefixed = if end == start + 1 { self.prefixed_quote(start) } else { None };
            return prefixed.unwrap_or((TokenKind::Word, end));
        }
        match (first, self.byte(start + 1)) {
            (b'\'', _) => self.continued_string(start, self.string_escapes()),
            (b'"', _) => (TokenKind::QuotedName, self.quoted(start, Escapes::Doubling)),
            (b'0'..=b'9', _) | (b'.', b'0'..=b'9') => (TokenKind::Number, self.number(start)),
            (b'.', _) => (TokenKind::Dot, start + 1),
            (b'$', b'0'..=b'9') => (TokenKind::Placeholder, self.skip_class(start + 1, DIGIT)),
            (b'$', _) => self.dollar_quoted(start),
            (b'-', b'-') => (TokenKind::Comment, self.line_end(start)),
            (b'/', b'*') => (TokenKind::Comment, self.block_comment(start, usize::MAX)),
            (b':', b':' | b'=') => (TokenKind::Operator, start + 2),
            (b':', _) => (TokenKind::Operator, start + 1),
            _ if is(first, OPERATOR) => (TokenKind::Operator, self.operator(start)),
            _ => (TokenKind::Other, start + 1),
        }
    }

    fn prefixed_quote(&self, start: usize) -> Option<(TokenKind, usize)> {
        let prefix = self.byte(start).to_ascii_lowercase();
        Some(match (prefix, self.byte(start + 1), self.byte(start + 2)) {
            (b'e', b'\'', _) => self.continued_string(start + 1, Escapes::Backslash),
            (b'n', b'\'', _) => self.continued_string(start + 1, self.string_escapes()),
            (b'b' | b'x', b'\'', _) => self.continued_string(start + 1, Escapes::None),
            (b'u', b'&', b'\'') => self.continued_string(start + 2, Escapes::Doubling),
            (b'u', b'&', b'"') => {
                (TokenKind::QuotedName, self.quoted(start + 2, Escapes::Doubling))
            }
            _ => return None,
        })
    }

    /// A string goes on, under the same escapes, if only a line break, spaces and `--` comments lie
    /// between it and another quote.
    fn continued_string(&self, mut open: usize, escapes: Escapes) -> (TokenKind, usize) {
        loop {
            let end = self.quoted(open, escapes);
            open = self.skip_class(end, SPACE);
            while (self.byte(open), self.byte(open + 1)) == (b'-', b'-') {
                open = self.skip_class(self.line_end(open), SPACE);
            }
            if self.byte(open) != b'\'' || !self.text[end..open].contains(['\n', '\r']) {
                return (TokenKind::String, end);
            }
        }
    }

    fn dollar_quoted(&self, start: usize) -> (TokenKind, usize) {
        let tag_end = self.skip_class(start + 1, LETTER | DIGIT);
        if self.byte(tag_end) != b'$' {
            return (TokenKind::Other, start + 1);
        }
        let (tag, body) = (&self.text[start..=tag_end], tag_end + 1);
        let close = self.text[body..].find(tag);
        (TokenKind::String, close.map_or(self.text.len(), |at| body + at + tag.len()))
    }

    fn line_end(&self, index: usize) -> usize {
        self.skip_bytes(index, |byte| byte != b'\n' && byte != b'\r')
    }

    pub(super) fn number(&self, start: usize) -> usize {
        let radix = match (self.byte(start), self.byte(start + 1)) {
            (b'0', b'x' | b'X') => 16,
            (b'0', b'o' | b'O') => 8,
            (b'0', b'b' | b'B') => 2,
            _ => 10,
        };
        let digits = |index| self.skip_bytes(index, |b| b == b'_' || char::from(b).is_digit(radix));
        if radix != 10 {
            return digits(start + 2);
        }
        let mut end = digits(start);
        if self.byte(end) == b'.' && self.byte(end + 1) != b'.' {
            end = digits(end + 1);
        }
        self.exponent_digits(end).map_or(end, digits)
    }

    /// An operator stops where a comment starts. It ends in `+` or `-` only if it holds a character
    /// that no standard operator has, so `=-1` is `=`, `-`, `1`.
    fn operator(&mut self, start: usize) -> usize {
        if start < self.signs_end {
            return start + 1;
        }
        let mut end = start + 1;
        while is(self.byte(end), OPERATOR)
            && !matches!((self.byte(end), self.byte(end + 1)), (b'-', b'-') | (b'/', b'*'))
        {
            end += 1;
        }
        let run = &self.text.as_bytes()[start..end];
        if run.len() == 1 || !run.iter().all(|byte| b"+-*/<>=".contains(byte)) {
            return end;
        }
        self.signs_end = end;
        start + 1 + run.iter().rposition(|byte| !matches!(byte, b'+' | b'-')).unwrap_or(0)
    }
}
