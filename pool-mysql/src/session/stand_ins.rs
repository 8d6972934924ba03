//! Writes values into a statement in place of the calls that read them.
//!
//! No statement can set `ROW_COUNT()` or `FOUND_ROWS()`, or make a session forget a sequence's last
//! value. So this is the last resort, where the server's value is not the borrower's.

use std::fmt::Write;
use std::iter::Peekable;

use pool_core::filter::Sql;
use pool_core::sql::{Kind, Lexer, Token, TokenKind};

/// What the calls must give. `None` leaves one as it is.
pub(super) struct StandIns {
    pub(super) row_count: Option<i64>,
    pub(super) found_rows: Option<i64>,
    /// The borrower has used no sequence, so each one's last value is NULL.
    pub(super) has_no_last_values: bool,
}

impl StandIns {
    /// The text with the values in its first statement, if that has any of the calls.
    pub(super) fn put_into(&self, sql: &Sql) -> Option<String> {
        // The body of a routine or a view is run later.
        if sql.analysis().kind() == Kind::Ddl {
            return None;
        }
        let source = sql.text();
        let mut tokens = Lexer::new(source, sql.syntax())
            .filter(|token| !token.is_trivia())
            .take_while(|token| token.kind != TokenKind::Semicolon)
            .peekable();
        let (mut rewritten, mut copied) = (String::new(), 0);
        let (mut previous, mut depth, mut is_in_list) = (None::<Token<'_>>, 0, false);
        while let Some(token) = tokens.next() {
            let before = previous.replace(token);
            depth += i32::from(token.text == "(") - i32::from(token.text == ")");
            if depth == 0 && token.is_any_word(&["select", "from"]) {
                is_in_list = token.is_word("select");
            }
            if before.is_some_and(|before| before.kind == TokenKind::Dot) {
                continue;
            }
            let Some((value, last)) = self.read_call(token, &mut tokens) else { continue };
            // The unused call gives the expression its type, and the warning that MySQL has for one.
            let call = &source[token.offset..last.offset + last.text.len()];
            let _ = write!(rewritten, "{}IF(1, {value}, {call})", &source[copied..token.offset]);
            // A column without an alias is named after its text.
            let is_column = depth == 0
                && is_in_list
                && before.is_some_and(|before| before.text == "," || before.is_word("select"))
                && tokens.peek().is_none_or(|next| next.text == "," || next.is_word("from"));
            if is_column {
                let _ = write!(rewritten, " AS `{}`", call.replace('`', "``"));
            }
            copied = token.offset + call.len();
        }
        (copied > 0).then(|| rewritten + &source[copied..])
    }

    /// If one of the calls begins with `first`, passes it and gives its value and last token.
    fn read_call<'a>(
        &self,
        first: Token<'a>,
        rest: &mut Peekable<impl Iterator<Item = Token<'a>>>,
    ) -> Option<(String, Token<'a>)> {
        if self.has_no_last_values && first.is_word("previous") {
            rest.next_if(|next| next.is_word("value"))?;
            rest.next_if(|next| next.is_word("for"))?;
            let name = rest.next()?;
            let is_qualified = rest.next_if(|next| next.kind == TokenKind::Dot).is_some();
            return Some(("NULL".to_owned(), if is_qualified { rest.next()? } else { name }));
        }
        let value = match first {
            _ if first.is_word("row_count") => self.row_count?.to_string(),
            _ if first.is_word("found_rows") => self.found_rows?.to_string(),
            _ if first.is_word("lastval") && self.has_no_last_values => "NULL".to_owned(),
            _ => return None,
        };
        rest.next_if(|next| next.text == "(")?;
        Some((value, rest.find(|next| next.text == ")")?))
    }
}
