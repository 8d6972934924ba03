//! A text's tokens, with their keywords known and their groups paired.
//!
//! A group is `(..)`, `[..]` or a `CASE .. END` expression.

use std::borrow::Cow;
use std::ops::Range;

use pool_core::sql::{Dialect, Syntax, Token, TokenKind};
use smallvec::SmallVec;

use super::literal;
use super::names::{Name, lower};

macro_rules! keys {
    ($($variant:ident $word:literal)*) => {
        /// The keywords that the wall meets often. Others are compared as text.
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub(super) enum Key { None, $($variant,)* }

        impl Key {
            fn of(word: &str) -> Self {
                let mut buffer = [0; 16];
                let Some(lower) = buffer.get_mut(..word.len()) else { return Self::None };
                for (to, from) in lower.iter_mut().zip(word.bytes()) {
                    *to = from.to_ascii_lowercase();
                }
                match &*lower { $($word => Self::$variant,)* _ => Self::None }
            }
        }
    };
}

keys! {
    And b"and" As b"as" Between b"between" By b"by" Case b"case" Delete b"delete"
    Distinct b"distinct" Do b"do" Else b"else" End b"end" Except b"except" Exists b"exists"
    Fetch b"fetch" For b"for" From b"from" Group b"group" Having b"having" In b"in" Insert b"insert"
    Intersect b"intersect" Into b"into" Is b"is" Join b"join" Like b"like" Limit b"limit"
    Merge b"merge" Not b"not" Offset b"offset" On b"on" Or b"or" Order b"order"
    References b"references" Replace b"replace" Returning b"returning" Select b"select" Set b"set"
    StraightJoin b"straight_join" Table b"table" Then b"then" Union b"union" Update b"update"
    Using b"using" Values b"values" When b"when" Where b"where" Window b"window" With b"with"
    Xor b"xor"
}

#[derive(Clone, Copy)]
struct Mark {
    key: Key,
    /// The other end of the group that this token opens or closes; otherwise its own index.
    partner: usize,
}

/// Any index may be asked about: beyond either end there is an empty token.
pub(super) struct Outline<'a> {
    pub(super) tokens: Vec<Token<'a>>,
    marks: Vec<Mark>,
    pub(super) syntax: Syntax,
    pub(super) is_postgres: bool,
    pub(super) has_or: bool,
}

impl<'a> Outline<'a> {
    /// `None` if groups nest more than `deepest` deep.
    pub(super) fn new(tokens: Vec<Token<'a>>, syntax: Syntax, deepest: u64) -> Option<Self> {
        let marks = Vec::with_capacity(tokens.len());
        let is_postgres = syntax.dialect == Dialect::Postgres;
        let mut outline = Self { tokens, marks, syntax, is_postgres, has_or: false };
        let mut open = SmallVec::<[usize; 16]>::new();
        for index in 0..outline.tokens.len() {
            let key = outline.find_key(index);
            outline.marks.push(Mark { key, partner: index });
            outline.has_or |= key == Key::Or;
            let in_case =
                |open: &[usize]| open.last().is_some_and(|&at| outline.key(at) == Key::Case);
            let mut closes = false;
            match (outline.kind(index), key) {
                (TokenKind::OpenParen | TokenKind::OpenBracket, _) => open.push(index),
                (_, Key::Case) if outline.key_before(index) != Key::End => open.push(index),
                (_, Key::End) => closes = in_case(&open) && outline.follows_operand(index),
                // No CASE expression holds these, so an open CASE was a statement or a label.
                (
                    kind @ (TokenKind::CloseParen
                    | TokenKind::CloseBracket
                    | TokenKind::Comma
                    | TokenKind::Semicolon),
                    _,
                )
                | (kind, Key::Where | Key::Select) => {
                    while in_case(&open) {
                        open.pop();
                    }
                    closes = matches!(kind, TokenKind::CloseParen | TokenKind::CloseBracket);
                }
                _ => {}
            }
            if closes && let Some(start) = open.pop() {
                outline.marks[start].partner = index;
                outline.marks[index].partner = start;
            }
            if open.len() as u64 > deepest {
                return None;
            }
        }
        Some(outline)
    }

    #[inline]
    fn find_key(&self, index: usize) -> Key {
        let token = &self.tokens[index];
        match (token.kind, token.text) {
            (TokenKind::Operator, "||") if !self.is_postgres => Key::Or,
            (TokenKind::Operator, "&&") if !self.is_postgres => Key::And,
            (TokenKind::Word, _) if self.before(index).kind == TokenKind::Dot => Key::None,
            (TokenKind::Word, word) => match Key::of(word) {
                Key::Xor | Key::StraightJoin if self.is_postgres => Key::None,
                key if self.is_postgres && self.key_before(index) == Key::As => {
                    self.unless_label(key, index)
                }
                key => key,
            },
            _ => Key::None,
        }
    }

    /// In PostgreSQL any word after `AS` can be a column's label.
    fn unless_label(&self, key: Key, index: usize) -> Key {
        let next = self.at(index + 1);
        let ends_item = next.is_word("from") && key != Key::Delete
            || matches!(next.kind, TokenKind::Comma | TokenKind::CloseParen | TokenKind::Space);
        let starts_statement = matches!(
            key,
            Key::Select
                | Key::With
                | Key::Values
                | Key::Table
                | Key::Insert
                | Key::Update
                | Key::Delete
                | Key::Merge
        );
        if starts_statement && !ends_item { key } else { Key::None }
    }

    #[inline]
    pub(super) fn at(&self, index: usize) -> &Token<'a> {
        self.tokens.get(index).unwrap_or(&Token { kind: TokenKind::Space, text: "", offset: 0 })
    }

    #[inline]
    pub(super) fn before(&self, index: usize) -> &Token<'a> {
        self.at(index.wrapping_sub(1))
    }

    #[inline]
    pub(super) fn kind(&self, index: usize) -> TokenKind {
        self.at(index).kind
    }

    #[inline]
    pub(super) fn key(&self, index: usize) -> Key {
        self.marks.get(index).map_or(Key::None, |mark| mark.key)
    }

    #[inline]
    pub(super) fn key_before(&self, index: usize) -> Key {
        self.key(index.wrapping_sub(1))
    }

    #[inline]
    pub(super) fn is(&self, index: usize, words: &[&str]) -> bool {
        self.at(index).is_any_word(words)
    }

    /// The first index from `index` on that holds none of `words`.
    #[inline]
    pub(super) fn skip(&self, mut index: usize, words: &[&str]) -> usize {
        while self.is(index, words) {
            index += 1;
        }
        index
    }

    #[inline]
    pub(super) fn partner(&self, index: usize) -> usize {
        self.marks.get(index).map_or(index, |mark| mark.partner)
    }

    /// The index after the token, or after the whole group if it opens one.
    #[inline]
    pub(super) fn after(&self, index: usize) -> usize {
        self.partner(index).max(index) + 1
    }

    /// The indices in `range`, without the insides and ends of groups.
    pub(super) fn outermost(&self, range: Range<usize>) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(range.start), |&index| Some(self.after(index)))
            .take_while(move |&index| index < range.end)
    }

    /// The first of `words` in `range`, outside groups.
    pub(super) fn find(&self, range: Range<usize>, words: &[&str]) -> Option<usize> {
        self.outermost(range)
            .find(|&index| self.is(index, words) && self.before(index).kind != TokenKind::Dot)
    }

    /// Whether a value has just ended, so that an unreserved keyword here is not a column's name.
    pub(super) fn follows_operand(&self, index: usize) -> bool {
        use Key::*;
        let previous = self.before(index);
        match previous.kind {
            TokenKind::Operator => {
                previous.text == "*" && self.kind(index + 1) != TokenKind::Operator
            }
            TokenKind::Comma | TokenKind::OpenParen | TokenKind::OpenBracket => false,
            TokenKind::Word => {
                !matches!(
                    self.key_before(index),
                    And | Or
                        | Xor
                        | Not
                        | Where
                        | Having
                        | On
                        | By
                        | Select
                        | Distinct
                        | Case
                        | When
                        | Then
                        | Else
                        | Between
                        | Like
                        | From
                        | Join
                        | As
                ) && !previous.is_any_word(&[
                    "div", "mod", "regexp", "rlike", "ilike", "binary", "interval", "escape",
                    "zone", "to",
                ])
            }
            _ => true,
        }
    }

    #[inline]
    pub(super) fn is_name(&self, index: usize) -> bool {
        matches!(self.kind(index), TokenKind::Word | TokenKind::QuotedName)
    }

    /// One part of a name, in lower case. A MySQL string counts, in case `ANSI_QUOTES` is on after all.
    pub(super) fn name_part(&self, index: usize) -> Option<Cow<'a, str>> {
        let token = self.at(index);
        match token.kind {
            TokenKind::String if !self.is_postgres && token.text.starts_with('"') => {
                self.string(index)
            }
            _ => token.name(),
        }
        .map(lower)
    }

    /// A name in its own case, since `WITH "Stock"` does not hide the table `stock`.
    pub(super) fn exact_name(&self, index: usize) -> Cow<'a, str> {
        let token = self.at(index);
        let name = token.name().unwrap_or_default();
        if self.is_postgres && token.kind == TokenKind::Word { lower(name) } else { name }
    }

    /// The dotted name that starts at `index`, and the index after it.
    pub(super) fn name(&self, mut index: usize) -> Option<(Name<'a>, usize)> {
        // MySQL's `.table` is one of the current database.
        index += usize::from(self.kind(index) == TokenKind::Dot);
        let mut name = Name { schema: None, object: self.name_part(index)? };
        while self.kind(index + 1) == TokenKind::Dot
            && let Some(part) = self.name_part(index + 2)
        {
            name.schema = Some(std::mem::replace(&mut name.object, part));
            index += 2;
        }
        Some((name, index + 1))
    }

    /// The value of the string at `index`.
    pub(super) fn string(&self, index: usize) -> Option<Cow<'a, str>> {
        let token = self.at(index);
        (token.kind == TokenKind::String).then(|| literal::string(token.text, self.syntax))?
    }

    /// The value of `range`, if it is nothing but a string, perhaps in pieces or cast to text.
    pub(super) fn sole_string(
        &self,
        Range { mut start, mut end }: Range<usize>,
    ) -> Option<Cow<'a, str>> {
        start += usize::from(self.is(start, &["_utf8", "_utf8mb3", "_utf8mb4", "_latin1"]));
        if end >= start + 3 && self.at(end - 2).text == "::" && self.is(end - 1, &["text"]) {
            end -= 2;
        }
        let mut text = self.string(start).filter(|_| start < end)?;
        for index in start + 1..end {
            if !(self.is_postgres && self.at(index).text == "||") {
                text.to_mut().push_str(&self.string(index)?);
            }
        }
        Some(text)
    }

    /// The parts of `range` between its outermost commas.
    pub(super) fn items(&self, range: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let mut start = range.start;
        std::iter::from_fn(move || {
            let comma =
                self.outermost(start..range.end).find(|&at| self.kind(at) == TokenKind::Comma);
            let item = start..comma.unwrap_or(range.end);
            start = item.end + 1;
            (item.start < range.end).then_some(item)
        })
    }
}
