//! A statement's tokens, with their keywords known and their groups paired.
//!
//! A group is `(..)`, `[..]` or a `CASE .. END` expression.

use std::borrow::Cow;
use std::ops::{ControlFlow, Range};

use pool_core::sql::{Dialect, Statements, Syntax, Token, TokenKind};
use smallvec::SmallVec;

pub(super) use super::keys::Key;
use super::lists::List;
use super::literal;
use super::names::{Name, lower};

/// A token, in 16 bytes.
#[derive(Clone, Copy)]
struct Mark {
    start: u32,
    end: u32,
    /// The other end of the group that this token opens or closes; otherwise its own index.
    partner: u32,
    kind: TokenKind,
    key: Key,
    opens_call: bool,
    /// It opens a list that has had constants left out.
    has_lost_constants: bool,
}

/// The longest text whose places fit a [`Mark`].
pub(super) const LONGEST_TEXT: u64 = u32::MAX as u64;

/// The most that an outline holds.
#[derive(Clone, Copy)]
pub(super) struct Limits {
    pub(super) depth: u64,
    pub(super) tokens: u64,
}

/// The limit that a statement is past.
pub(super) enum Excess {
    Depth,
    Tokens,
}

/// A group that is still open, or the statement itself.
struct Group {
    open: usize,
    list: List,
}

/// Any index may be asked about: beyond either end there is an empty token.
pub(super) struct Outline<'a> {
    text: &'a str,
    marks: Vec<Mark>,
    pub(super) syntax: Syntax,
    /// Also true for standard SQL, which is read by PostgreSQL's grammar.
    pub(super) is_postgres: bool,
    pub(super) has_or: bool,
    /// A word has been passed that can start a condition.
    pub(super) has_condition: bool,
    /// Where the body of a routine or of a compound statement starts.
    pub(super) body: Option<usize>,
}

impl<'a> Outline<'a> {
    /// An empty outline, for the statements of `text`.
    pub(super) fn new(text: &'a str, syntax: Syntax) -> Self {
        let marks = Vec::with_capacity((text.len() / 3 + 1).next_power_of_two().min(256));
        let is_postgres = syntax.dialect != Dialect::MySql;
        Self { text, marks, syntax, is_postgres, has_or: false, has_condition: false, body: None }
    }

    /// Becomes the outline of the next statement. Says whether there was one.
    pub(super) fn read_next(
        &mut self,
        statements: &mut Statements<'a>,
        limits: Limits,
    ) -> Result<bool, Excess> {
        self.marks.clear();
        (self.has_or, self.has_condition) = (false, false);
        let mut groups = SmallVec::<[Group; 8]>::new();
        groups.push(Group { open: usize::MAX, list: List::default() });
        let mut excess = None;
        let read = statements.read_next(|token, opens_call| {
            if self.len() as u64 >= limits.tokens {
                excess = Some(Excess::Tokens);
                return ControlFlow::Break(());
            }
            // What a word is can depend on the next token, so each is placed one step late.
            let (start, end) = (token.offset as u32, (token.offset + token.text.len()) as u32);
            let partner = self.len() as u32;
            self.marks.push(Mark {
                start,
                end,
                partner,
                kind: token.kind,
                key: Key::None,
                opens_call,
                has_lost_constants: false,
            });
            if let Some(previous) = self.len().checked_sub(2) {
                self.place(previous, &mut groups);
            }
            if groups.len() as u64 - 1 > limits.depth {
                excess = Some(Excess::Depth);
                return ControlFlow::Break(());
            }
            ControlFlow::Continue(())
        });
        let Some(read) = read else { return Ok(false) };
        if excess.is_none()
            && let Some(last) = self.len().checked_sub(1)
        {
            self.place(last, &mut groups);
            excess = (groups.len() as u64 - 1 > limits.depth).then_some(Excess::Depth);
        }
        self.body =
            read.body.map(|body| self.marks.partition_point(|mark| (mark.start as usize) < body));
        excess.map_or(Ok(true), Err)
    }

    /// Finds the key of the token at `index` and its place among the open `groups`.
    #[inline]
    fn place(&mut self, index: usize, groups: &mut SmallVec<[Group; 8]>) {
        let (kind, key) = (self.kind(index), self.find_key(index));
        self.marks[index].key = key;
        self.has_or |= key == Key::Or;
        self.has_condition |= matches!(key, Key::Where | Key::Having | Key::On | Key::When);
        let in_case =
            |groups: &[Group]| groups.last().is_some_and(|group| self.key(group.open) == Key::Case);
        let mut closes = matches!(kind, TokenKind::CloseParen | TokenKind::CloseBracket);
        // No CASE expression holds these, so an open CASE was a statement or a label.
        if closes
            || matches!(kind, TokenKind::Comma | TokenKind::Semicolon)
            || matches!(key, Key::Where | Key::Select)
        {
            while in_case(groups) {
                groups.pop();
            }
        }
        closes |= key == Key::End && in_case(groups) && self.follows_operand(index);
        if matches!(kind, TokenKind::OpenParen | TokenKind::OpenBracket)
            || key == Key::Case && self.key_before(index) != Key::End
        {
            groups.push(Group { open: index, list: List::opened_at(self, index) });
        } else if closes {
            if groups.len() > 1
                && let Some(Group { open, .. }) = groups.pop()
            {
                self.marks[open].partner = index as u32;
                self.marks[index].partner = open as u32;
            }
        } else if let Some(group) = groups.last_mut()
            && let Some(item) = group.list.note(self, index)
        {
            let has = |kinds: &[TokenKind]| (item..index).any(|at| kinds.contains(&self.kind(at)));
            let is_constant =
                has(&[TokenKind::String, TokenKind::Number]) && !has(&[TokenKind::Placeholder]);
            // Only the token after the comma follows, and it has not been placed yet.
            self.marks.drain(item..=index);
            if let Some(next) = self.marks.get_mut(item) {
                next.partner = item as u32;
            }
            if let Some(open) = self.marks.get_mut(group.open) {
                open.has_lost_constants |= is_constant;
            }
        }
    }

    #[inline]
    fn find_key(&self, index: usize) -> Key {
        if !matches!(self.kind(index), TokenKind::Word | TokenKind::Operator) {
            return Key::None;
        }
        let token = self.at(index);
        match (token.kind, token.text) {
            (TokenKind::Operator, "||") if !self.is_postgres => Key::Or,
            (TokenKind::Operator, "&&") if !self.is_postgres => Key::And,
            (TokenKind::Word, _) if self.kind(index.wrapping_sub(1)) == TokenKind::Dot => Key::None,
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
    pub(super) fn len(&self) -> usize {
        self.marks.len()
    }

    #[inline]
    pub(super) fn at(&self, index: usize) -> Token<'a> {
        self.marks.get(index).map_or(
            Token { kind: TokenKind::Space, text: "", offset: 0 },
            |mark| {
                let offset = mark.start as usize;
                Token {
                    kind: mark.kind,
                    text: self.text.get(offset..mark.end as usize).unwrap_or_default(),
                    offset,
                }
            },
        )
    }

    #[inline]
    pub(super) fn before(&self, index: usize) -> Token<'a> {
        self.at(index.wrapping_sub(1))
    }

    #[inline]
    pub(super) fn kind(&self, index: usize) -> TokenKind {
        self.marks.get(index).map_or(TokenKind::Space, |mark| mark.kind)
    }

    /// Whether this is the parenthesis after a function's name.
    pub(super) fn opens_call(&self, index: usize) -> bool {
        self.marks.get(index).is_some_and(|mark| mark.opens_call)
    }

    /// Whether the group that opens here is a list that has had constants left out.
    pub(super) fn has_lost_constants(&self, index: usize) -> bool {
        self.marks.get(index).is_some_and(|mark| mark.has_lost_constants)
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
        self.kind(index) == TokenKind::Word && self.at(index).is_any_word(words)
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
        self.marks.get(index).map_or(index, |mark| mark.partner as usize)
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
            // SQLite takes a string where only a name can stand.
            TokenKind::String if self.syntax.dialect == Dialect::Standard => self.string(index),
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
