//! A statement's tokens, with their keywords known and their groups paired.
//!
//! A group is `(..)`, `[..]` or a `CASE .. END` expression.

use std::borrow::Cow;
use std::ops::{ControlFlow, Range};

use pool_core::sql::{Dialect, Statements, Syntax, Token, TokenKind};
use smallvec::SmallVec;

pub(super) use super::keywords::Keyword;
use super::lists::List;
use super::literal;
use super::names::{Name, lower};

/// A token, in 16 bytes.
#[derive(Clone, Copy)]
struct PackedToken {
    start: u32,
    end: u32,
    /// The other end of the group that this token opens or closes; otherwise its own index.
    partner: u32,
    kind: TokenKind,
    key: Keyword,
    opens_call: bool,
    /// It opens a list that has had constants left out.
    has_omitted_constants: bool,
}

/// The longest text whose byte offsets fit in a [`PackedToken`].
pub(super) const LONGEST_TEXT: u64 = u32::MAX as u64;

/// Limits on the size of an outline.
#[derive(Clone, Copy)]
pub(super) struct Limits {
    pub(super) depth: u64,
    pub(super) tokens: u64,
}

/// The limit that a statement exceeds.
pub(super) enum LimitExceeded {
    Depth,
    Tokens,
}

/// A group that is still open, or the statement itself.
struct Group {
    open: usize,
    list: List,
}

/// The tokens of one statement. The accessors accept any index, and give an empty token for one
/// that is out of range, so callers need no bounds checks.
pub(super) struct Outline<'a> {
    text: &'a str,
    tokens: Vec<PackedToken>,
    pub(super) syntax: Syntax,
    /// Also true for standard SQL, which is read by PostgreSQL's grammar.
    pub(super) is_postgres: bool,
    pub(super) has_or: bool,
    /// Whether a keyword that can start a condition has been read so far.
    pub(super) has_condition: bool,
    /// Where the body of a routine or of a compound statement starts.
    pub(super) body: Option<usize>,
}

impl<'a> Outline<'a> {
    /// An empty outline, for the statements of `text`.
    pub(super) fn new(text: &'a str, syntax: Syntax) -> Self {
        let tokens = Vec::with_capacity((text.len() / 3 + 1).next_power_of_two().min(256));
        let is_postgres = syntax.dialect != Dialect::MySql;
        Self { text, tokens, syntax, is_postgres, has_or: false, has_condition: false, body: None }
    }

    /// Replaces the contents with the next statement. Returns false if there is none.
    pub(super) fn read_next(
        &mut self,
        statements: &mut Statements<'a>,
        limits: Limits,
    ) -> Result<bool, LimitExceeded> {
        self.tokens.clear();
        (self.has_or, self.has_condition) = (false, false);
        let mut groups = SmallVec::<[Group; 8]>::new();
        groups.push(Group { open: usize::MAX, list: List::default() });
        let mut exceeded = None;
        let read = statements.read_next(|token, opens_call| {
            if self.len() as u64 >= limits.tokens {
                exceeded = Some(LimitExceeded::Tokens);
                return ControlFlow::Break(());
            }
            // A word's meaning can depend on the token after it, so each token is classified only
            // when the next one has been read.
            let (start, end) = (token.offset as u32, (token.offset + token.text.len()) as u32);
            let partner = self.len() as u32;
            self.tokens.push(PackedToken {
                start,
                end,
                partner,
                kind: token.kind,
                key: Keyword::None,
                opens_call,
                has_omitted_constants: false,
            });
            if let Some(previous) = self.len().checked_sub(2) {
                self.classify(previous, &mut groups);
            }
            if groups.len() as u64 - 1 > limits.depth {
                exceeded = Some(LimitExceeded::Depth);
                return ControlFlow::Break(());
            }
            ControlFlow::Continue(())
        });
        let Some(read) = read else { return Ok(false) };
        if exceeded.is_none()
            && let Some(last) = self.len().checked_sub(1)
        {
            self.classify(last, &mut groups);
            exceeded = (groups.len() as u64 - 1 > limits.depth).then_some(LimitExceeded::Depth);
        }
        self.body = read
            .body
            .map(|body| self.tokens.partition_point(|packed| (packed.start as usize) < body));
        exceeded.map_or(Ok(true), Err)
    }

    /// Finds the keyword of the token at `index`, and opens or closes a group if the token does.
    #[inline]
    fn classify(&mut self, index: usize, groups: &mut SmallVec<[Group; 8]>) {
        let (kind, key) = (self.kind(index), self.find_keyword(index));
        self.tokens[index].key = key;
        self.has_or |= key == Keyword::Or;
        self.has_condition |=
            matches!(key, Keyword::Where | Keyword::Having | Keyword::On | Keyword::When);
        let in_case = |groups: &[Group]| {
            groups.last().is_some_and(|group| self.keyword(group.open) == Keyword::Case)
        };
        let mut closes = matches!(kind, TokenKind::CloseParen | TokenKind::CloseBracket);
        // These tokens cannot appear directly in a CASE expression. So a CASE that is still open
        // was a CASE statement or a column label, and is not a group.
        if closes
            || matches!(kind, TokenKind::Comma | TokenKind::Semicolon)
            || matches!(key, Keyword::Where | Keyword::Select)
        {
            while in_case(groups) {
                groups.pop();
            }
        }
        closes |= key == Keyword::End && in_case(groups) && self.follows_operand(index);
        if matches!(kind, TokenKind::OpenParen | TokenKind::OpenBracket)
            || key == Keyword::Case && self.keyword_before(index) != Keyword::End
        {
            groups.push(Group { open: index, list: List::opened_at(self, index) });
        } else if closes {
            if groups.len() > 1
                && let Some(Group { open, .. }) = groups.pop()
            {
                self.tokens[open].partner = index as u32;
                self.tokens[index].partner = open as u32;
            }
        } else if let Some(group) = groups.last_mut()
            && let Some(item) = group.list.on_token(self, index)
        {
            let has = |kinds: &[TokenKind]| (item..index).any(|at| kinds.contains(&self.kind(at)));
            let is_constant =
                has(&[TokenKind::String, TokenKind::Number]) && !has(&[TokenKind::Placeholder]);
            // Remove the item and its comma. Only one token follows them, and it is not classified
            // yet, so only its index needs correcting.
            self.tokens.drain(item..=index);
            if let Some(next) = self.tokens.get_mut(item) {
                next.partner = item as u32;
            }
            if let Some(open) = self.tokens.get_mut(group.open) {
                open.has_omitted_constants |= is_constant;
            }
        }
    }

    #[inline]
    fn find_keyword(&self, index: usize) -> Keyword {
        if !matches!(self.kind(index), TokenKind::Word | TokenKind::Operator) {
            return Keyword::None;
        }
        let token = self.at(index);
        match (token.kind, token.text) {
            (TokenKind::Operator, "||") if !self.is_postgres => Keyword::Or,
            (TokenKind::Operator, "&&") if !self.is_postgres => Keyword::And,
            (TokenKind::Word, _) if self.kind(index.wrapping_sub(1)) == TokenKind::Dot => {
                Keyword::None
            }
            (TokenKind::Word, word) => match Keyword::of(word) {
                Keyword::Xor | Keyword::StraightJoin if self.is_postgres => Keyword::None,
                key if self.is_postgres && self.keyword_before(index) == Keyword::As => {
                    self.unless_label(key, index)
                }
                key => key,
            },
            _ => Keyword::None,
        }
    }

    /// In PostgreSQL any word after `AS` can be a column's label.
    fn unless_label(&self, key: Keyword, index: usize) -> Keyword {
        let next = self.at(index + 1);
        let ends_item = next.is_word("from") && key != Keyword::Delete
            || matches!(next.kind, TokenKind::Comma | TokenKind::CloseParen | TokenKind::Space);
        let starts_statement = matches!(
            key,
            Keyword::Select
                | Keyword::With
                | Keyword::Values
                | Keyword::Table
                | Keyword::Insert
                | Keyword::Update
                | Keyword::Delete
                | Keyword::Merge
        );
        if starts_statement && !ends_item { key } else { Keyword::None }
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.tokens.len()
    }

    #[inline]
    pub(super) fn at(&self, index: usize) -> Token<'a> {
        self.tokens.get(index).map_or(
            Token { kind: TokenKind::Space, text: "", offset: 0 },
            |packed| {
                let offset = packed.start as usize;
                Token {
                    kind: packed.kind,
                    text: self.text.get(offset..packed.end as usize).unwrap_or_default(),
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
        self.tokens.get(index).map_or(TokenKind::Space, |packed| packed.kind)
    }

    /// Whether this is the parenthesis after a function's name.
    pub(super) fn opens_call(&self, index: usize) -> bool {
        self.tokens.get(index).is_some_and(|packed| packed.opens_call)
    }

    /// Whether the group that opens here is a list that has had constants left out.
    pub(super) fn has_omitted_constants(&self, index: usize) -> bool {
        self.tokens.get(index).is_some_and(|packed| packed.has_omitted_constants)
    }

    #[inline]
    pub(super) fn keyword(&self, index: usize) -> Keyword {
        self.tokens.get(index).map_or(Keyword::None, |packed| packed.key)
    }

    #[inline]
    pub(super) fn keyword_before(&self, index: usize) -> Keyword {
        self.keyword(index.wrapping_sub(1))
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
        self.tokens.get(index).map_or(index, |packed| packed.partner as usize)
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
        use Keyword::*;
        let previous = self.before(index);
        match previous.kind {
            TokenKind::Operator => {
                previous.text == "*" && self.kind(index + 1) != TokenKind::Operator
            }
            TokenKind::Comma | TokenKind::OpenParen | TokenKind::OpenBracket => false,
            TokenKind::Word => {
                !matches!(
                    self.keyword_before(index),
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
