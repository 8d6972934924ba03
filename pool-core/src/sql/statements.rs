//! Reading a text one statement at a time, for filters that look closer than the analysis does.

use std::fmt;
use std::ops::ControlFlow;

use super::calls::{Calls, Place};
use super::split::pass_statement;
use super::token::Tokens;
use super::window::{Walk, Window};
use super::words::Class;
use super::{Dialect, Lexer, Token, TokenKind};

/// A text's non-empty statements. A routine's body stays within its statement.
///
/// It finds their ends and their calls as the [`Analysis`](super::Analysis) does.
///
/// ```
/// use std::ops::ControlFlow;
///
/// use pool_core::sql::{Dialect, Lexer, Statements, Syntax};
///
/// let lexer = Lexer::new("SELECT f(1) t(a); SELECT 2", Syntax::new(Dialect::Postgres));
/// let mut calls = 0;
/// Statements::new(lexer).read_next(|_, opens_call| {
///     calls += usize::from(opens_call);
///     ControlFlow::Continue(())
/// });
/// assert_eq!(calls, 1);
/// ```
pub struct Statements<'a> {
    window: Window<'a>,
    dialect: Dialect,
}

/// What is known of a statement that [`Statements`] has read.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct StatementRead {
    /// Where the body of a routine, a trigger, an event or a compound statement starts in the text,
    /// unless it is in a string.
    pub body: Option<usize>,
}

impl<'a> Statements<'a> {
    /// Starts before the first statement.
    pub fn new(lexer: Lexer<'a>) -> Self {
        Self { dialect: lexer.syntax().dialect, window: Window::new(lexer) }
    }

    /// Gives each significant token of the next statement to `take`, without the closing semicolon.
    /// With each it says whether this is the parenthesis after a function's name.
    ///
    /// `None` if no statement is left. If `take` breaks, the next reading starts within the statement.
    pub fn read_next(
        &mut self,
        take: impl FnMut(&Token<'a>, bool) -> ControlFlow<()>,
    ) -> Option<StatementRead> {
        while self.window.rest().first()?.kind == TokenKind::Semicolon {
            self.window.advance(1);
        }
        let calls = Calls::new(self.dialect, Place::Unknown, self.window.peek(0).offset);
        let mut walk = Reporting {
            window: &mut self.window,
            dialect: self.dialect,
            calls,
            take,
            has_stopped: false,
        };
        Some(StatementRead { body: pass_statement(&mut walk, self.dialect) })
    }
}

impl fmt::Debug for Statements<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Statements").finish_non_exhaustive()
    }
}

/// A walk that reports each token as it passes it.
struct Reporting<'w, 'a, F> {
    window: &'w mut Window<'a>,
    dialect: Dialect,
    calls: Calls,
    take: F,
    has_stopped: bool,
}

impl<'a, F: FnMut(&Token<'a>, bool) -> ControlFlow<()>> Walk<'a> for Reporting<'_, 'a, F> {
    #[inline]
    fn rest(&self) -> &[Token<'a>] {
        if self.has_stopped { &[] } else { self.window.rest() }
    }

    #[inline]
    fn advance(&mut self, count: usize) {
        for _ in 0..count {
            let (tokens, index) = self.window.view();
            let Some(token) = tokens.get(index).filter(|_| !self.has_stopped) else { return };
            // The grammar's own functions, such as `COALESCE`, count here too.
            let opens_call = self.calls.note(tokens, index)
                || token.kind == TokenKind::OpenParen
                    && Class::of_token(tokens.before(index, 1), self.dialect).is_function_form();
            self.has_stopped = (self.take)(token, opens_call).is_break();
            self.window.advance(1);
        }
    }
}
