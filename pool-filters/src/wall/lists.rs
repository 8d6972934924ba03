//! Omits repeated items from very long lists, so that an outline's memory does not grow with them.
//!
//! The lists are those of `IN (..)` and `ARRAY[..]`, and the rows of `VALUES`. An item is left out
//! only if one that is kept has the very same tokens but for its values, and no rule looks at those
//! values. So the two break the same rules.

use std::ops::Range;

use foldhash::HashSet;
use pool_core::sql::TokenKind;

use super::names::string_arguments;
use super::outline::{Keyword, Outline};

/// A list keeps at least this many tokens, so that lists of a usual length are evaluated in full.
const KEPT: usize = 8192;
/// Replaces [`KEPT`] once the statement has more than [`LONG`] tokens.
const KEPT_IF_LONG: usize = 64;
const LONG: usize = 65_536;

/// What is known of the items within one group.
#[derive(Default)]
pub(super) struct List {
    /// Where the first item starts, and the current one. `None` if this is not one of the lists.
    starts: Option<(usize, usize)>,
    patterns: Option<Box<Patterns>>,
}

/// The patterns of the items seen after the list became long. A pattern is an item's text without
/// its values.
#[derive(Default)]
struct Patterns {
    kept: HashSet<String>,
    current: String,
}

impl List {
    pub(super) fn opened_at(sql: &Outline<'_>, open: usize) -> Self {
        let is_list = sql.keyword_before(open) == Keyword::In
            && sql.kind(open) == TokenKind::OpenParen
            || sql.kind(open) == TokenKind::OpenBracket;
        Self { starts: is_list.then_some((open + 1, open + 1)), patterns: None }
    }

    /// Handles a token that is directly inside the group. If it is the comma after an item that can
    /// be omitted, returns the index at which that item starts.
    #[inline]
    pub(super) fn on_token(&mut self, sql: &Outline<'_>, index: usize) -> Option<usize> {
        match (sql.kind(index), sql.keyword(index)) {
            (TokenKind::Comma, _) => return self.end_item(sql, index),
            (TokenKind::Word, key)
                if (key == Keyword::Values || sql.is(index, &["value"]))
                    && starts_row(sql, index + 1) =>
            {
                *self = Self { starts: Some((index + 1, index + 1)), patterns: None }
            }
            (
                TokenKind::Word,
                Keyword::Select | Keyword::With | Keyword::From | Keyword::On | Keyword::Returning,
            )
            | (TokenKind::Semicolon, _) => self.starts = None,
            _ => {}
        }
        None
    }

    fn end_item(&mut self, sql: &Outline<'_>, comma: usize) -> Option<usize> {
        let (first, item) = self.starts?;
        if item - first > if item > LONG { KEPT_IF_LONG } else { KEPT } {
            let Patterns { kept, current } = &mut **self.patterns.get_or_insert_default();
            if write_pattern(sql, item..comma, current) {
                if kept.contains(current) {
                    return Some(item);
                }
                // Limit the set's memory. A list with this many patterns has few repeats to omit
                // anyway.
                if kept.len() < 1024 {
                    kept.insert(current.clone());
                }
            }
        }
        self.starts = Some((first, comma + 1));
        None
    }
}

fn starts_row(sql: &Outline<'_>, index: usize) -> bool {
    sql.kind(index) == TokenKind::OpenParen || sql.is(index, &["row"])
}

/// Writes the item without its values. Returns false if a rule could depend on those values.
fn write_pattern(sql: &Outline<'_>, item: Range<usize>, pattern: &mut String) -> bool {
    pattern.clear();
    for index in item {
        let token = sql.at(index);
        let is_qualified = sql.kind(index.wrapping_sub(1)) == TokenKind::Dot
            || sql.kind(index + 1) == TokenKind::Dot;
        let is_value_word = token.is_any_word(&["null", "true", "false", "default"])
            && !is_qualified
            && sql.kind(index + 1) != TokenKind::OpenParen;
        let part = match token.kind {
            // MySQL's `"name"` counts as a name after a dot.
            TokenKind::String | TokenKind::Number if !is_qualified => "0",
            // A placeholder differs from a constant only in a condition, where constants are
            // folded.
            TokenKind::Placeholder => {
                if sql.has_condition {
                    "?"
                } else {
                    "0"
                }
            }
            TokenKind::Word if is_value_word && !sql.has_condition => "0",
            TokenKind::Operator
                if token.text == "-" && sql.kind(index + 1) == TokenKind::Number =>
            {
                continue;
            }
            TokenKind::Operator if !matches!(token.text, "::" | "+" | "-") => return false,
            _ if !matches!(sql.keyword(index), Keyword::None | Keyword::As) => return false,
            _ if sql.kind(index + 1) == TokenKind::OpenParen
                && sql
                    .name_part(index)
                    .is_some_and(|name| string_arguments(&name, sql.syntax.dialect).is_some()) =>
            {
                return false;
            }
            _ => token.text,
        };
        pattern.push_str(part);
        pattern.push(' ');
    }
    true
}
