//! Working out whether a condition, or a branch of an `OR` in it, is always true.
//!
//! Groups are worked out as they close, the innermost first, so each is read as a flat expression
//! and nothing recurses with the nesting. Whatever is not understood is taken to vary.

mod expression;
mod value;

use std::cmp::Ordering;
use std::ops::Range;

use pool_core::sql::TokenKind;
use smallvec::SmallVec;

use self::value::Value;
use super::outline::{Key, Outline};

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
            // Its conditions are folded when the walk reaches them.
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
    let is_query = matches!(sql.key(open + 1), Key::Select | Key::With);
    sql.outermost(open + 1..sql.partner(open)).any(|index| match sql.key(index) {
        Key::From => is_query && !sql.is(index + 1, &["dual"]),
        key => matches!(
            key,
            Key::Where
                | Key::Having
                | Key::On
                | Key::Table
                | Key::Union
                | Key::Except
                | Key::Intersect
        ),
    })
}

/// Whether a short subquery with clauses names nothing, as in `(SELECT 1 UNION SELECT 2)`.
fn is_constant_query(sql: &Outline<'_>, open: usize) -> bool {
    const LONGEST: usize = 64;
    let mut inside = open + 1..sql.partner(open);
    // `EXISTS (SELECT 1 WHERE 1 = 0)` is how some builders say "nothing".
    let may_be_empty =
        sql.key_before(open) == Key::Exists && sql.find(inside.clone(), &["where"]).is_some();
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
    /// The values of closed groups that no other closed group holds, by where they open.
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
        if sql.key(open) == Key::Case {
            return self.case(open, close);
        }
        let is_query = matches!(sql.key(open + 1), Key::Select | Key::Values);
        let inside = open + 1 + usize::from(is_query)..close;
        if is_query || !is_call(sql, open.wrapping_sub(1)) || sql.kind(open) != TokenKind::OpenParen
        {
            // The constants that were left out of a list are not worked out. They go first, so
            // that no order is read from the others.
            let lost = sql.has_lost_constants(open).then_some(Value::Constant);
            let mut items =
                lost.into_iter().chain(sql.items(inside).map(|item| self.expression(item)));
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
            return match sql.key_before(open) {
                Key::Exists if may_be_empty => Value::Varying,
                Key::Exists if is_query => true.into(),
                _ => value,
            };
        }
        let function = sql.name_part(open - 1).unwrap_or_default();
        let mut arguments = Vec::new();
        let mut start = inside.start;
        for index in sql.outermost(inside.clone()).chain([close]) {
            // As in `substring(a FROM b FOR c)`.
            let worded = matches!(sql.key(index), Key::From | Key::For)
                && sql.key_before(index) != Key::Distinct;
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
        let is_divider =
            |&index: &usize| matches!(sql.key(index), Key::When | Key::Then | Key::Else);
        let (mut subject, mut test) = (None, Value::Varying);
        // What the arms that may be taken agree on, and whether one of them surely is.
        let (mut result, mut settled) = (None, false);
        let mut offer = |value: Value<'a>| {
            result = Some(match result.take() {
                Some(earlier) if !value.is_surely(&earlier) => Value::Varying,
                _ => value,
            });
        };
        let mut word = open;
        for end in sql.outermost(open + 1..close).filter(is_divider).chain([close]) {
            let value = self.expression(word + 1..end).flattened();
            match (sql.key(word), &subject) {
                (Key::Case, _) => subject = (end > word + 1).then_some(value),
                (Key::When, Some(subject)) => {
                    test = subject.compare(&value, Ordering::is_eq, postgres)
                }
                (Key::When, None) => test = value.truth(postgres),
                (Key::Then, _) if matches!(test, Value::Null | Value::Number(0.0)) => {}
                (key, _) if !settled => {
                    settled = key == Key::Else || test.always_holds();
                    offer(value);
                }
                _ => {}
            }
            word = end;
        }
        if !settled {
            offer(Value::Null);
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
        && matches!(sql.key(name), Key::None | Key::Replace)
        && !sql.is(name, OPERATORS)
}
