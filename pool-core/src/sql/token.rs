//! What the lexer yields.

use std::borrow::Cow;
use std::fmt;

/// The kind of a [`Token`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum TokenKind {
    /// Spaces, tabs and line breaks.
    Space,
    /// A comment, MySQL's optimizer hints included.
    Comment,
    /// MySQL's `/*!`, `/*!50700` or `/*M!`. What follows is SQL, unless the server skips it: see
    /// [`Lexer::skipping_conditional_comments`](super::Lexer::skipping_conditional_comments).
    ExecutableStart,
    /// The `*/` that closes an [`ExecutableStart`](Self::ExecutableStart).
    ExecutableEnd,
    /// A keyword, an unquoted name, or a MySQL introducer such as `_utf8mb4`.
    Word,
    /// `"name"`, `U&"name"` `` `name` ``, or in standard SQL `[name]`.
    QuotedName,
    /// A string in any quoting, with its prefix (`E`, `N`, `B`, `X`, `U&`) and, in PostgreSQL, its
    /// continuations on later lines.
    String,
    /// An unsigned number in any base. Also MariaDB's `\N`, which means NULL.
    Number,
    /// PostgreSQL's `$1`; MySQL's `?`; mysql_async's `:name`. In standard SQL any of these, and
    /// `?1`, `@name` and `$name`.
    Placeholder,
    /// MySQL's `@x` or `@'x'`. The host of an account, `'user'@'host'`, reads the same.
    UserVariable,
    /// MySQL's `@@x` or `@@session.x`.
    SystemVariable,
    /// An operator, `*`, `::` and `:` included.
    Operator,
    /// `(`
    OpenParen,
    /// `)`
    CloseParen,
    /// `[`
    OpenBracket,
    /// `]`
    CloseBracket,
    /// `,`
    Comma,
    /// `.`
    Dot,
    /// `;`
    Semicolon,
    /// Any other character.
    Other,
}

/// A piece of SQL text. Its `Debug` leaves out the text, which may be a secret.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Token<'a> {
    /// What it is.
    pub kind: TokenKind,
    /// Exactly as written, quotes included.
    pub text: &'a str,
    /// Where it starts in the whole text, in bytes.
    pub offset: usize,
}

impl<'a> Token<'a> {
    /// Whether the server's parser never sees it: space, a comment, or an executable comment's marker.
    #[inline]
    pub fn is_trivia(&self) -> bool {
        use TokenKind::*;
        matches!(self.kind, Space | Comment | ExecutableStart | ExecutableEnd)
    }

    /// Whether it is the unquoted `word`, in any case.
    #[inline]
    pub fn is_word(&self, word: &str) -> bool {
        self.kind == TokenKind::Word && self.text.eq_ignore_ascii_case(word)
    }

    /// Whether it is one of the unquoted `words`, in any case.
    #[inline]
    pub fn is_any_word(&self, words: &[&str]) -> bool {
        self.kind == TokenKind::Word && words.iter().any(|w| self.text.eq_ignore_ascii_case(w))
    }

    /// The name that a word or a quoted name spells, with quotes and escapes resolved and case kept.
    ///
    /// `None` for other tokens and for malformed names. `U&"..."` is read with the default escape
    /// character, so the answer does not hold if the word `UESCAPE` follows.
    pub fn name(&self) -> Option<Cow<'a, str>> {
        match self.kind {
            TokenKind::Word => Some(self.text.into()),
            TokenKind::QuotedName => match self.text.strip_prefix(['u', 'U']) {
                Some(rest) => unescape_unicode(&unquote(rest.strip_prefix('&')?)?).map(Cow::Owned),
                None => unquote(self.text),
            },
            _ => None,
        }
    }

    /// Whether it spells `name`, quoted or not, in any case.
    pub(super) fn is_name(&self, name: &str) -> bool {
        self.name().is_some_and(|own| own.eq_ignore_ascii_case(name))
    }

    /// Whether it is a word or a quoted name.
    #[inline]
    pub(super) fn is_identifier(&self) -> bool {
        matches!(self.kind, TokenKind::Word | TokenKind::QuotedName)
    }

    /// A word in lower case, to match keywords against. Empty for other tokens and longer words.
    #[inline]
    pub(super) fn keyword<'b>(&self, buffer: &'b mut [u8; 16]) -> &'b [u8] {
        match buffer.get_mut(..self.text.len()) {
            Some(lower) if self.kind == TokenKind::Word => {
                for (to, from) in lower.iter_mut().zip(self.text.bytes()) {
                    *to = from.to_ascii_lowercase();
                }
                lower
            }
            _ => &[],
        }
    }

    /// Whether `next` follows with nothing in between.
    pub(super) fn touches(&self, next: &Token<'_>) -> bool {
        self.offset + self.text.len() == next.offset
    }
}

impl fmt::Debug for Token<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}({}..{})", self.kind, self.offset, self.offset + self.text.len())
    }
}

fn unquote(text: &str) -> Option<Cow<'_, str>> {
    if let Some(bracketed) = text.strip_prefix('[') {
        return bracketed.strip_suffix(']').map(Cow::Borrowed);
    }
    let (quote, doubled) = if text.starts_with('`') { ("`", "``") } else { ("\"", "\"\"") };
    let inner = text.strip_prefix(quote)?.strip_suffix(quote)?;
    if !inner.contains(quote) {
        return Some(inner.into());
    }
    // With an odd number inside, the last quote was half of a pair and the name never closed.
    let closed = inner.matches(quote).count().is_multiple_of(2);
    closed.then(|| inner.replace(doubled, quote).into())
}

/// Resolves `\\`, `\XXXX` and `\+XXXXXX`, through UTF-16 since two escapes may be a surrogate pair.
fn unescape_unicode(mut text: &str) -> Option<String> {
    let mut units = Vec::new();
    while let Some((plain, escape)) = text.split_once('\\') {
        units.extend(plain.encode_utf16());
        let (code, rest) = if let Some(rest) = escape.strip_prefix('\\') {
            ("5C", rest)
        } else if let Some(rest) = escape.strip_prefix('+') {
            rest.split_at_checked(6)?
        } else {
            escape.split_at_checked(4)?
        };
        let code = u32::from_str_radix(code, 16).ok()?;
        match u16::try_from(code) {
            Ok(unit) => units.push(unit),
            Err(_) => units.extend_from_slice(char::from_u32(code)?.encode_utf16(&mut [0; 2])),
        }
        text = rest;
    }
    units.extend(text.encode_utf16());
    String::from_utf16(&units).ok()
}

/// Looking around in a run of tokens without minding its ends.
pub(super) trait Tokens<'a> {
    /// The token at `index`, or an empty [`TokenKind::Space`] if there is none.
    fn at(&self, index: usize) -> &Token<'a>;

    /// The token `distance` before `index`, likewise.
    fn before(&self, index: usize, distance: usize) -> &Token<'a> {
        self.at(index.wrapping_sub(distance))
    }

    /// The tokens from `index` on.
    fn from(&self, index: usize) -> &Self;

    /// Whether these words stand in a row anywhere.
    fn has_phrase(&self, words: &[&str]) -> bool;
}

impl<'a> Tokens<'a> for [Token<'a>] {
    #[inline]
    fn at(&self, index: usize) -> &Token<'a> {
        self.get(index).unwrap_or(&Token { kind: TokenKind::Space, text: "", offset: 0 })
    }

    fn from(&self, index: usize) -> &Self {
        self.get(index..).unwrap_or_default()
    }

    fn has_phrase(&self, words: &[&str]) -> bool {
        self.windows(words.len()).any(|run| run.iter().zip(words).all(|(t, w)| t.is_word(w)))
    }
}
