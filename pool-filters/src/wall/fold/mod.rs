//! Constant folding: finds whether a condition, or a branch of an `OR` in it, is always true.
//!
//! Each group is evaluated when it closes, so inner groups come first and deep nesting needs no
//! recursion. Anything that is not understood is assumed not to be constant.

mod expression;
mod value;

use std::cmp::Ordering;
use std::ops::Range;

use pool_core::sql::TokenKind;
use smallvec::SmallVec;

use self::value::Value;
use super::outline::{Keyword, Outline};

/// What is known of a condition.
pub(super) struct Folded {
    pub(super) always_true: bool,
    pub(super) has_always_true_branch: bool,
}

pub(super) fn condition(sql: &Outline<'_>, range: Range<usize>) -> Folded {
    let mut folder =
        Folder { sql, groups: SmallVec::new(), at: 0, end: 0, has_always_true_branch: false };
    let mut index = range.start;
    while index < range.end {
        let partner = sql.partner(index);
        if partner > index && has_clauses(sql, index) {
            // Skip this subquery. Its own conditions are folded when the walk reaches them.
            if is_constant_query(sql, index) {
                folder.groups.push((index, Value::Constant));
            }
            index = partner;
        } else if (range.start..index).contains(&partner) {
            let value = folder.group(partner, index);
            folder.groups.truncate(folder.groups.partition_point(|(open, _)| *open < partner));
            folder.groups.push((partner, value));
        }
        index += 1;
    }
    let always_true = folder.truth(range).always_holds();
    Folded { always_true, has_always_true_branch: folder.has_always_true_branch }
}

/// Whether the group reads a table or has a condition of its own.
fn has_clauses(sql: &Outline<'_>, open: usize) -> bool {
    let is_query = matches!(sql.keyword(open + 1), Keyword::Select | Keyword::With);
    sql.outermost(open + 1..sql.partner(open)).any(|index| match sql.keyword(index) {
        Keyword::From => is_query && !sql.is(index + 1, &["dual"]),
        key => matches!(
            key,
            Keyword::Where
                | Keyword::Having
                | Keyword::On
                | Keyword::Table
                | Keyword::Union
                | Keyword::Except
                | Keyword::Intersect
        ),
    })
}

/// Whether a short subquery with clauses uses only constants, as in `(SELECT 1 UNION SELECT 2)`.
fn is_constant_query(sql: &Outline<'_>, open: usize) -> bool {
    const LONGEST: usize = 64;
    let mut inside = open + 1..sql.partner(open);
    // Some query builders write "false" as `EXISTS (SELECT 1 WHERE 1 = 0)`, which must not count as
    // always true.
    let may_be_empty = sql.keyword_before(open) == Keyword::Exists
        && sql.find(inside.clone(), &["where"]).is_some();
    inside.len() <= LONGEST
        && !may_be_empty
        && inside.all(|index| match sql.kind(index) {
            TokenKind::Word => sql.is(index, &["select", "union", "all", "where", "true"]),
            TokenKind::QuotedName
            | TokenKind::Placeholder
            | TokenKind::UserVariable
            | TokenKind::SystemVariable => false,
            _ => true,
        })
}

struct Folder<'o, 'a> {
    sql: &'o Outline<'a>,
    /// The values of the outermost groups that have closed so far, by the index at which each
    /// opens.
    groups: SmallVec<[(usize, Value<'a>); 8]>,
    /// What is left of the expression being read.
    at: usize,
    end: usize,
    has_always_true_branch: bool,
}

impl<'a> Folder<'_, 'a> {
    fn truth(&mut self, range: Range<usize>) -> Value<'a> {
        self.expression(range).truth(self.sql.is_postgres)
    }

    fn take_group(&mut self, open: usize) -> Value<'a> {
        let found = self.groups.binary_search_by_key(&open, |(open, _)| *open);
        found.map_or(Value::Varying, |place| std::mem::take(&mut self.groups[place].1))
    }

    /// The value of a group; if it holds a call's arguments, that of the call.
    fn group(&mut self, open: usize, close: usize) -> Value<'a> {
        let sql = self.sql;
        if sql.keyword(open) == Keyword::Case {
            return self.case(open, close);
        }
        let is_query = matches!(sql.keyword(open + 1), Keyword::Select | Keyword::Values);
        let inside = open + 1 + usize::from(is_query)..close;
        if is_query || !is_call(sql, open.wrapping_sub(1)) || sql.kind(open) != TokenKind::OpenParen
        {
            // If constants were omitted from this list, one unknown constant stands for them. It
            // goes first, so that comparing two lists does not decide their order from the
            // remaining items.
            let omitted = sql.has_omitted_constants(open).then_some(Value::Constant);
            let mut items =
                omitted.into_iter().chain(sql.items(inside).map(|item| self.expression(item)));
            let value = match (items.next(), items.next()) {
                (Some(only), None) if sql.kind(open) == TokenKind::OpenParen => only,
                (None, _) => Value::List(Vec::new()),
                (first, second) => Value::List(
                    first.into_iter().chain(second).chain(items).map(Value::flattened).collect(),
                ),
            };
            // PostgreSQL's `SELECT unnest(tags)` may give no row.
            let may_be_empty = is_query
                && sql.is_postgres
                && value.varies()
                && sql
                    .outermost(open + 2..close)
                    .any(|at| sql.kind(at) == TokenKind::OpenParen && is_call(sql, at - 1));
            return match sql.keyword_before(open) {
                Keyword::Exists if may_be_empty => Value::Varying,
                Keyword::Exists if is_query => true.into(),
                _ => value,
            };
        }
        let function = sql.name_part(open - 1).unwrap_or_default();
        let mut arguments = Vec::new();
        let mut start = inside.start;
        for index in sql.outermost(inside.clone()).chain([close]) {
            // As in `substring(a FROM b FOR c)`.
            let worded = matches!(sql.keyword(index), Keyword::From | Keyword::For)
                && sql.keyword_before(index) != Keyword::Distinct;
            if index > start && (index == close || worded || sql.kind(index) == TokenKind::Comma) {
                arguments.push(self.expression(start..index).flattened());
                start = index + 1;
            }
        }
        if function == "cast" {
            let to = sql.find(inside, &["as"]).and_then(|word| sql.name_part(word + 1));
            return arguments
                .pop()
                .unwrap_or_default()
                .cast(&to.unwrap_or_default(), sql.is_postgres);
        }
        Value::call(&function, arguments, sql.is_postgres)
    }

    fn case(&mut self, open: usize, close: usize) -> Value<'a> {
        let (sql, postgres) = (self.sql, self.sql.is_postgres);
        let is_divider = |&index: &usize| {
            matches!(sql.keyword(index), Keyword::When | Keyword::Then | Keyword::Else)
        };
        let (mut subject, mut test) = (None, Value::Varying);
        // `result` is the value shared by all the arms that may be taken, or `Varying` if they
        // differ. `settled` is true once an arm is certain to be taken.
        let (mut result, mut settled) = (None, false);
        let mut add_arm = |value: Value<'a>| {
            result = Some(match result.take() {
                Some(earlier) if !value.is_known_equal(&earlier) => Value::Varying,
                _ => value,
            });
        };
        let mut word = open;
        for end in sql.outermost(open + 1..close).filter(is_divider).chain([close]) {
            let value = self.expression(word + 1..end).flattened();
            match (sql.keyword(word), &subject) {
                (Keyword::Case, _) => subject = (end > word + 1).then_some(value),
                (Keyword::When, Some(subject)) => {
                    test = subject.compare(&value, Ordering::is_eq, postgres)
                }
                (Keyword::When, None) => test = value.truth(postgres),
                (Keyword::Then, _) if matches!(test, Value::Null | Value::Number(0.0)) => {}
                (key, _) if !settled => {
                    settled = key == Keyword::Else || test.always_holds();
                    add_arm(value);
                }
                _ => {}
            }
            word = end;
        }
        if !settled {
            add_arm(Value::Null);
        }
        result.unwrap_or_default()
    }
}

/// Whether the token at `name` names a function, given that a parenthesis follows it.
fn is_call(sql: &Outline<'_>, name: usize) -> bool {
    #[rustfmt::skip]
    const OPERATORS: &[&str] = &[
        "any", "some", "all", "row", "array", "binary", "div", "ilike", "regexp", "rlike", "symmetric",
    ];
    sql.is_name(name)
        && matches!(sql.keyword(name), Keyword::None | Keyword::Replace)
        && !sql.is(name, OPERATORS)
}
