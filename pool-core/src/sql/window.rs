//! Walking through a text's tokens while holding only those near the current one.

use super::quoting::QuotingCheck;
use super::token::Tokens;
use super::{Lexer, Token, TokenKind};

/// How many tokens, from the current one on, can be looked at.
pub(super) const AHEAD: usize = 256;
/// How many tokens before the current one can be looked at.
const BEHIND: usize = 16;
/// Tokens are read in runs, so that the kept ones are seldom moved.
const CAPACITY: usize = 1024;

/// Parentheses are followed to this depth, which is also the most that PostgreSQL's parser takes.
pub(super) const DEEPEST: usize = 10_000;

/// Tokens that are read from first to last.
pub(super) trait Walk<'a> {
    /// The current token and some of those after it: at least [`AHEAD`] in all, if there are so many.
    fn rest(&self) -> &[Token<'a>];

    /// Moves `count` tokens on, or to the end.
    fn advance(&mut self, count: usize);

    /// The token `distance` after the current one.
    #[inline]
    fn peek(&self, distance: usize) -> Token<'a> {
        *self.rest().at(distance)
    }

    /// Whether the current token is a semicolon, or the text is over.
    #[inline]
    fn is_at_stop(&self) -> bool {
        self.rest().first().is_none_or(|token| token.kind == TokenKind::Semicolon)
    }

    /// Moves to the first token that `accept` takes. Says false if a semicolon or the end came first.
    fn seek(&mut self, mut accept: impl FnMut(&[Token<'a>]) -> bool) -> bool {
        while !self.is_at_stop() {
            if accept(self.rest()) {
                return true;
            }
            self.advance(1);
        }
        false
    }
}

impl<'a> Walk<'a> for &[Token<'a>] {
    fn rest(&self) -> &[Token<'a>] {
        self
    }

    fn advance(&mut self, count: usize) {
        *self = self.get(count..).unwrap_or_default();
    }
}

/// A position among the significant tokens of a text. Its size does not depend on the text's.
pub(super) struct Window<'a> {
    lexer: Lexer<'a>,
    tokens: Vec<Token<'a>>,
    index: usize,
    quoting: Option<QuotingCheck>,
}

impl<'a> Window<'a> {
    pub(super) fn new(lexer: Lexer<'a>) -> Self {
        Self::with(lexer, None)
    }

    /// A window that can tell its [`safe_length`](Self::safe_length).
    pub(super) fn checking_quotes(lexer: Lexer<'a>) -> Self {
        Self::with(lexer, Some(QuotingCheck::default()))
    }

    fn with(lexer: Lexer<'a>, quoting: Option<QuotingCheck>) -> Self {
        let tokens = Vec::with_capacity((lexer.text().len() / 3 + 1).min(CAPACITY));
        let mut window = Self { lexer, tokens, index: 0, quoting };
        window.slide();
        window
    }

    /// The tokens that are held, and the current one's index among them.
    #[inline]
    pub(super) fn view(&self) -> (&[Token<'a>], usize) {
        (&self.tokens, self.index)
    }

    /// The token `distance` before the current one.
    #[inline]
    pub(super) fn behind(&self, distance: usize) -> Token<'a> {
        *self.tokens.before(self.index, distance)
    }

    /// The tokens up to the next semicolon, as far as they can be looked at.
    pub(super) fn head(&self) -> &[Token<'a>] {
        let rest = self.rest();
        let end = rest.iter().position(|token| token.kind == TokenKind::Semicolon);
        &rest[..end.unwrap_or(rest.len())]
    }

    /// At the end of the text: how much of it is safe to show, if its quoting may be broken.
    pub(super) fn safe_length(&self) -> Option<usize> {
        self.quoting.as_ref()?.safe_length()
    }

    fn slide(&mut self) {
        let passed = self.index.saturating_sub(BEHIND);
        self.tokens.drain(..passed);
        self.index -= passed;
        while self.tokens.len() < CAPACITY {
            let Some(token) = self.lexer.next_significant() else {
                if let (Some(quoting), Some(last)) = (&mut self.quoting, self.tokens.last()) {
                    quoting.finish(last, &self.lexer);
                }
                return;
            };
            self.tokens.push(token);
            if let Some(quoting) = &mut self.quoting {
                quoting.note(&self.tokens, self.lexer.syntax().dialect);
            }
        }
    }
}

impl<'a> Walk<'a> for Window<'a> {
    #[inline]
    fn rest(&self) -> &[Token<'a>] {
        &self.tokens[self.index..self.tokens.len().min(self.index + AHEAD)]
    }

    #[inline]
    fn advance(&mut self, count: usize) {
        self.index = (self.index + count).min(self.tokens.len());
        // A window that is not full holds the end of the text.
        if self.index + AHEAD > CAPACITY && self.tokens.len() == CAPACITY {
            self.slide();
        }
    }
}
