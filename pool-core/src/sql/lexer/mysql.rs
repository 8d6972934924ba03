//! MySQL's and MariaDB's tokens, as in "Language Structure" in their manuals.

use super::MySqlVersion::{MariaDb, MySql};
use super::{ConditionalComments, DIGIT, DOLLAR, Escapes, LETTER, Lexer, TokenKind, WORD, is};

impl Lexer<'_> {
    #[inline]
    pub(super) fn mysql_token(&mut self, start: usize) -> (TokenKind, usize) {
        let (first, second) = (self.byte(start), self.byte(start + 1));
        let qualified = || self.word_end.is_some_and(|e| e + 1 == start && self.byte(e) == b'.');
        if is(first, LETTER | DOLLAR) && second != b'\'' || is(first, WORD) && qualified() {
            return self.word(start);
        }
        match (first, second) {
            (b'x' | b'X' | b'b' | b'B', _) => {
                (TokenKind::String, self.quoted(start + 1, Escapes::None))
            }
            (b'n' | b'N', _) => (TokenKind::String, self.quoted(start + 1, self.string_escapes())),
            _ if is(first, LETTER | DOLLAR) => self.word(start),
            (b'\'' | b'"' | b'`', _) => self.string_or_name(start),
            (b'0'..=b'9', _) => self.number_or_word(start),
            (b'.', b'0'..=b'9') if self.word_end != Some(start) => self.fraction(start),
            (b'.', _) => (TokenKind::Dot, start + 1),
            (b'\\', b'N') => (TokenKind::Number, start + 2),
            (b'?', _) => (TokenKind::Placeholder, start + 1),
            (b':', b'a'..=b'z' | b'_') => self.named_placeholder(start),
            (b'@', b'@') => (TokenKind::SystemVariable, self.variable_name(start + 2)),
            (b'@', _) => (TokenKind::UserVariable, self.variable_name(start + 1)),
            (b'#', _) => self.line_comment(start),
            (b'-', b'-') if matches!(self.byte(start + 2), 0..=b' ' | 0x7f) => {
                self.line_comment(start)
            }
            (b'/', b'*') => self.comment_or_executable_start(start),
            (b'*', b'/') if self.in_executable_comment => {
                self.in_executable_comment = false;
                (TokenKind::ExecutableEnd, start + 2)
            }
            (b'<', b'=') | (b'-', b'>') if self.byte(start + 2) == b'>' => {
                (TokenKind::Operator, start + 3)
            }
            (b'<' | b'>' | b'!' | b':', b'=')
            | (b'<' | b'>' | b'-', b'>')
            | (b'<', b'<')
            | (b'&', b'&')
            | (b'|', b'|') => (TokenKind::Operator, start + 2),
            _ if b"=<>!+-*/%&|^~:".contains(&first) => (TokenKind::Operator, start + 1),
            _ => (TokenKind::Other, start + 1),
        }
    }

    #[inline]
    fn word(&mut self, start: usize) -> (TokenKind, usize) {
        let end = self.skip_class(start + 1, WORD);
        self.word_end = Some(end);
        (TokenKind::Word, end)
    }

    fn string_or_name(&self, open: usize) -> (TokenKind, usize) {
        match (self.byte(open), self.syntax.ansi_quotes) {
            (b'`', _) | (b'"', true) => {
                (TokenKind::QuotedName, self.quoted(open, Escapes::Doubling))
            }
            _ => (TokenKind::String, self.quoted(open, self.string_escapes())),
        }
    }

    /// A name may start with digits: `1st` and `0x1g` are names, but `1e5x` is `1e5` and `x`.
    fn number_or_word(&mut self, start: usize) -> (TokenKind, usize) {
        let radix = match (self.byte(start), self.byte(start + 1)) {
            (b'0', b'x') => 16,
            (b'0', b'b') => 2,
            _ => 10,
        };
        let digits = if radix == 10 { start } else { start + 2 };
        let end = self.skip_bytes(digits, |byte| char::from(byte).is_digit(radix));
        if radix == 10 {
            if self.byte(end) == b'.' {
                return self.fraction(end);
            }
            if let Some(exponent) = self.exponent_digits(end) {
                return (TokenKind::Number, self.skip_class(exponent, DIGIT));
            }
        }
        if end == digits || is(self.byte(end), WORD) {
            return self.word(start);
        }
        (TokenKind::Number, end)
    }

    fn fraction(&self, dot: usize) -> (TokenKind, usize) {
        let end = self.skip_class(dot + 1, DIGIT);
        if let Some(exponent) = self.exponent_digits(end) {
            return (TokenKind::Number, self.skip_class(exponent, DIGIT));
        }
        if !matches!(self.byte(end), b'e' | b'E') {
            return (TokenKind::Number, end);
        }
        // MySQL passes over a number whose exponent has no digits, so `f 1.e(x)` calls `f`. It takes
        // the next character alone, which therefore starts no `--` comment.
        let next = end + 1 + usize::from(matches!(self.byte(end + 1), b'+' | b'-'));
        if self.byte(next) == b'-' {
            (TokenKind::Operator, next + 1)
        } else {
            (TokenKind::Comment, next)
        }
    }

    /// mysql_async's names are in lower case. `outer:loop` is a label and its loop.
    fn named_placeholder(&self, start: usize) -> (TokenKind, usize) {
        let end = self.skip_bytes(start + 1, |b| matches!(b, b'a'..=b'z' | b'0'..=b'9' | b'_'));
        let block = matches!(&self.text[start + 1..end], "begin" | "loop" | "while" | "repeat");
        if block && self.word_end == Some(start) {
            return (TokenKind::Operator, start + 1);
        }
        (TokenKind::Placeholder, end)
    }

    fn variable_name(&self, start: usize) -> usize {
        let end = self.skip_bytes(start, |byte| is(byte, WORD) || byte == b'.');
        let scoped = self.text[..start].ends_with("@@") && self.byte(end - 1) == b'.';
        if (end == start || scoped) && matches!(self.byte(end), b'\'' | b'"' | b'`') {
            return self.string_or_name(end).1;
        }
        end
    }

    fn line_comment(&self, start: usize) -> (TokenKind, usize) {
        (TokenKind::Comment, self.skip_bytes(start, |byte| byte != b'\n' && byte != 0))
    }

    fn comment_or_executable_start(&mut self, start: usize) -> (TokenKind, usize) {
        let version = match (self.byte(start + 2), self.byte(start + 3)) {
            (b'!', _) => start + 3,
            (b'M', b'!') => start + 4,
            _ => return (TokenKind::Comment, self.block_comment(start, 0)),
        };
        // A version has five digits, or in MariaDB six; fewer are part of the SQL.
        let longest = match self.conditional_comments {
            ConditionalComments::Of(MySql(_)) => 5,
            _ => 6,
        };
        let digits = self.skip_class(version, DIGIT) - version;
        let end = if digits < 5 { version } else { version + digits.min(longest) };
        let needed: u32 = self.text[version..end].parse().unwrap_or(0);
        let for_any_make = version == start + 3;
        let runs = match self.conditional_comments {
            ConditionalComments::All => true,
            ConditionalComments::None => end == start + 3,
            ConditionalComments::Of(MySql(own)) => for_any_make && needed <= own,
            // MariaDB skips what is meant for MySQL 5.7 and later.
            ConditionalComments::Of(MariaDb(own)) => {
                needed <= own && !(for_any_make && (50700..100_000).contains(&needed))
            }
        };
        if !runs {
            // A skipped comment may hold one ordinary comment, but to MySQL `/*M!` is ordinary itself.
            let mariadb = matches!(self.conditional_comments, ConditionalComments::Of(MariaDb(_)));
            let nesting = usize::from(for_any_make || mariadb);
            return (TokenKind::Comment, self.block_comment(start, nesting));
        }
        self.in_executable_comment = true;
        (TokenKind::ExecutableStart, end)
    }
}
