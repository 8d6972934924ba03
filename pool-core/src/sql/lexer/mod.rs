//! Splitting text into tokens where the server would.
//!
//! Each scanning method takes a position and returns the token's kind and end. Every byte of a
//! multi-byte character counts as a letter, so a token never ends inside a character.

mod mysql;
mod postgres;
mod standard;

use std::fmt;
use std::iter::FusedIterator;

use super::{Dialect, Syntax, Token, TokenKind};

const SPACE: u8 = 1;
const LETTER: u8 = 1 << 1;
const DIGIT: u8 = 1 << 2;
const DOLLAR: u8 = 1 << 3;
/// Can be part of a PostgreSQL operator.
const OPERATOR: u8 = 1 << 4;
const WORD: u8 = LETTER | DIGIT | DOLLAR;

static CLASSES: [u8; 256] = {
    let mut classes = [0; 256];
    let mut byte = 0;
    while byte < 256 {
        classes[byte] = match byte as u8 {
            b' ' | b'\t'..=b'\r' => SPACE,
            b'a'..=b'z' | b'A'..=b'Z' | b'_' | 0x80.. => LETTER,
            b'0'..=b'9' => DIGIT,
            b'$' => DOLLAR,
            b'~' | b'!' | b'@' | b'#' | b'^' | b'&' | b'|' | b'`' | b'?' => OPERATOR,
            b'+' | b'-' | b'*' | b'/' | b'%' | b'<' | b'>' | b'=' => OPERATOR,
            _ => 0,
        };
        byte += 1;
    }
    classes
};

#[inline]
fn is(byte: u8, class: u8) -> bool {
    CLASSES[usize::from(byte)] & class != 0
}

/// The tokens of a text, in order. Joined, they give the text back.
///
/// It does not allocate, fail or recurse, and takes linear time. A string, name or comment that is
/// never closed runs to the end.
///
/// ```
/// use pool_core::sql::{Dialect, Lexer, Syntax};
///
/// let lexer = Lexer::new("SELECT 'a;b' -- note", Syntax::new(Dialect::Postgres));
/// let texts: Vec<_> = lexer.significant().iter().map(|token| token.text).collect();
/// assert_eq!(texts, ["SELECT", "'a;b'"]);
/// ```
#[derive(Clone)]
pub struct Lexer<'a> {
    text: &'a str,
    syntax: Syntax,
    position: usize,
    /// PostgreSQL: the end of a run of `+` and `-` known to be one operator each. Without it, a long
    /// run would be scanned again for each sign.
    signs_end: usize,
    /// MySQL: where the last word ended. After `name.`, even digits are a name.
    word_end: Option<usize>,
    in_executable_comment: bool,
    conditional_comments: ConditionalComments,
}

/// A make of MySQL and its version, written as in a conditional comment: 80036 is 8.0.36.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum MySqlVersion {
    /// Oracle's MySQL.
    MySql(u32),
    /// MariaDB.
    MariaDb(u32),
}

/// Which of `/*!50700 ... */` and `/*M! ... */` are read as SQL.
#[derive(Clone, Copy, PartialEq)]
enum ConditionalComments {
    All,
    None,
    Of(MySqlVersion),
}

impl<'a> Lexer<'a> {
    /// Reads `text` as a session with this syntax would.
    pub fn new(text: &'a str, syntax: Syntax) -> Self {
        Self {
            text,
            syntax,
            position: 0,
            signs_end: 0,
            word_end: None,
            in_executable_comment: false,
            conditional_comments: ConditionalComments::All,
        }
    }

    /// Reads `/*!50700 ... */` and `/*M! ... */` as comments, as a server of another version or
    /// make does. A quote inside one then opens no string, so what follows can read differently.
    pub fn skipping_conditional_comments(mut self) -> Self {
        self.conditional_comments = ConditionalComments::None;
        self
    }

    /// Runs or skips each conditional comment as this server does.
    pub fn as_server(mut self, server: MySqlVersion) -> Self {
        self.conditional_comments = ConditionalComments::Of(server);
        self
    }

    /// Collects the tokens that are not [trivia](Token::is_trivia).
    pub fn significant(mut self) -> Vec<Token<'a>> {
        std::iter::from_fn(|| self.next_significant()).collect()
    }

    /// The next token that is not trivia.
    #[inline]
    pub(super) fn next_significant(&mut self) -> Option<Token<'a>> {
        loop {
            // Nearly half of all tokens are spaces, which need not be built to be dropped.
            self.position = self.skip_class(self.position, SPACE);
            let token = self.next()?;
            if !token.is_trivia() {
                return Some(token);
            }
        }
    }

    pub(super) fn syntax(&self) -> Syntax {
        self.syntax
    }

    /// The whole text.
    pub(super) fn text(&self) -> &'a str {
        self.text
    }

    /// The byte at `index`, or NUL past the end.
    #[inline]
    fn byte(&self, index: usize) -> u8 {
        self.text.as_bytes().get(index).copied().unwrap_or(0)
    }

    #[inline]
    fn skip_bytes(&self, mut index: usize, accept: impl Fn(u8) -> bool) -> usize {
        let bytes = self.text.as_bytes();
        while index < bytes.len() && accept(bytes[index]) {
            index += 1;
        }
        index
    }

    #[inline]
    fn skip_class(&self, index: usize, class: u8) -> usize {
        self.skip_bytes(index, |byte| is(byte, class))
    }

    /// The end of the quoted text whose opening quote is at `open`.
    fn quoted(&self, open: usize, escapes: Escapes) -> usize {
        let quote = self.byte(open);
        let backslash = if escapes == Escapes::Backslash { b'\\' } else { quote };
        let mut index = open + 1;
        loop {
            index = self.skip_bytes(index, |byte| byte != quote && byte != backslash);
            if index >= self.text.len() {
                return self.text.len();
            }
            let doubled = escapes != Escapes::None && self.byte(index + 1) == quote;
            if self.byte(index) == quote && !doubled {
                return index + 1;
            }
            index += 2;
        }
    }

    /// How an ordinary string escapes its quote in this session.
    fn string_escapes(&self) -> Escapes {
        if self.syntax.backslash_escapes { Escapes::Backslash } else { Escapes::Doubling }
    }

    /// The end of the comment that opens at `start`, inside which `nesting` more levels may open.
    fn block_comment(&self, start: usize, nesting: usize) -> usize {
        let (mut index, mut depth) = (start + 2, 0);
        while index < self.text.len() {
            match (self.byte(index), self.byte(index + 1)) {
                (b'*', b'/') if depth == 0 => return index + 2,
                (b'*', b'/') => (index, depth) = (index + 2, depth - 1),
                (b'/', b'*') if depth < nesting => (index, depth) = (index + 2, depth + 1),
                _ => index += 1,
            }
        }
        self.text.len()
    }

    /// Where the digits of an exponent start, if there is one at `index`.
    fn exponent_digits(&self, index: usize) -> Option<usize> {
        let digits = index + 1 + usize::from(matches!(self.byte(index + 1), b'+' | b'-'));
        (matches!(self.byte(index), b'e' | b'E') && is(self.byte(digits), DIGIT)).then_some(digits)
    }
}

/// How quoted text can hold its own quote.
#[derive(Clone, Copy, PartialEq)]
enum Escapes {
    None,
    Doubling,
    /// By doubling, too.
    Backslash,
}

impl<'a> Iterator for Lexer<'a> {
    type Item = Token<'a>;

    #[inline]
    fn next(&mut self) -> Option<Token<'a>> {
        let start = self.position;
        let (kind, end) = match *self.text.as_bytes().get(start)? {
            b' ' | b'\t'..=b'\r' => (TokenKind::Space, self.skip_class(start + 1, SPACE)),
            b'(' => (TokenKind::OpenParen, start + 1),
            b')' => (TokenKind::CloseParen, start + 1),
            b'[' if self.syntax.dialect == Dialect::Standard => self.bracketed_name(start),
            b'[' => (TokenKind::OpenBracket, start + 1),
            b']' => (TokenKind::CloseBracket, start + 1),
            b',' => (TokenKind::Comma, start + 1),
            b';' => (TokenKind::Semicolon, start + 1),
            _ => match self.syntax.dialect {
                Dialect::Postgres => self.postgres_token(start),
                Dialect::MySql => self.mysql_token(start),
                Dialect::Standard => self.standard_token(start),
            },
        };
        self.position = end;
        Some(Token { kind, text: &self.text[start..end], offset: start })
    }
}

impl FusedIterator for Lexer<'_> {}

impl fmt::Debug for Lexer<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lexer")
            .field("syntax", &self.syntax)
            .field("position", &self.position)
            .finish_non_exhaustive()
    }
}
