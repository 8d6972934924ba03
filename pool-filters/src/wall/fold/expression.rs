//! Evaluates an expression whose groups are already evaluated. There is one function for each level
//! of operator precedence, from the lowest to the highest.

use std::cmp::Ordering;
use std::ops::Range;

use pool_core::sql::TokenKind;

use super::Folder;
use super::value::Value;
use crate::wall::outline::Keyword;

/// Words that can follow a whole expression. After any other, the expression was not understood.
#[rustfmt::skip]
const FOLLOWERS: &[&str] = &[
    "as", "using", "for", "lock", "with", "procedure", "left", "right", "inner", "cross", "full",
    "natural", "limit", "offset", "fetch", "into", "from", "order", "group", "window", "end",
];

impl<'a> Folder<'_, 'a> {
    pub(super) fn expression(&mut self, range: Range<usize>) -> Value<'a> {
        (self.at, self.end) = (range.start, range.end);
        let mut value = self.exclusive_or();
        let mut branch = range.start..self.at;
        while self.eat(Keyword::Or) {
            let (start, postgres) = (self.at, self.sql.is_postgres);
            value = value.truth(postgres).join(self.exclusive_or().truth(postgres), true);
            if self.are_opposites(std::mem::replace(&mut branch, start..self.at), start..self.at) {
                value = true.into();
            }
            self.has_always_true_branch |=
                value.always_holds() && !self.is_empty_not_in(range.start..start - 1);
        }
        value
    }

    /// Whether the `OR` after `first` is SQLAlchemy's `(a NOT IN (NULL) OR (1 = 1))` for an empty
    /// list. It has its own parentheses, so it cannot override another test, and is treated as a
    /// plain `TRUE`.
    fn is_empty_not_in(&self, first: Range<usize>) -> bool {
        use TokenKind::{CloseParen, Comma, Dot, OpenParen};
        let (sql, open) = (self.sql, first.start.wrapping_sub(1));
        let mut backwards = first
            .rev()
            .filter(|&at| !matches!(sql.kind(at), OpenParen | CloseParen | Comma | Dot))
            .skip_while(|&at| sql.is(at, &["null"]));
        sql.kind(open) == OpenParen
            && sql.partner(open) == self.at
            && backwards.by_ref().take(2).map(|at| sql.keyword(at)).eq([Keyword::In, Keyword::Not])
            && backwards
                .all(|at| sql.is_name(at) && matches!(sql.keyword(at), Keyword::None | Keyword::As))
    }

    fn eat_if(&mut self, matches: bool) -> bool {
        let eats = matches && self.at < self.end;
        self.at += usize::from(eats);
        eats
    }

    fn eat(&mut self, key: Keyword) -> bool {
        self.eat_if(self.sql.keyword(self.at) == key)
    }

    fn eat_word(&mut self, words: &[&str]) -> bool {
        self.eat_if(self.sql.is(self.at, words))
    }

    fn exclusive_or(&mut self) -> Value<'a> {
        let postgres = self.sql.is_postgres;
        let mut value = self.and();
        while self.eat(Keyword::Xor) {
            let other = self.and().truth(postgres);
            value = value.truth(postgres).compare(&other, Ordering::is_ne, postgres);
        }
        value
    }

    fn and(&mut self) -> Value<'a> {
        let postgres = self.sql.is_postgres;
        let mut value = self.not();
        while self.eat(Keyword::And) {
            value = value.truth(postgres).join(self.not().truth(postgres), false);
        }
        value
    }

    fn not(&mut self) -> Value<'a> {
        let sql = self.sql;
        let mut nots = 0;
        while self.eat(Keyword::Not) {
            nots += 1;
        }
        let value = self.predicate();
        let rest = self.at;
        while self.at < self.end
            && !matches!(sql.keyword(self.at), Keyword::And | Keyword::Or | Keyword::Xor)
        {
            self.at = sql.after(self.at);
        }
        let is_alias = self.at == rest + 1 && sql.is_name(rest);
        if self.at > rest && !is_alias && !sql.is(rest, FOLLOWERS) {
            Value::Varying
        } else if nots > 0 {
            value.truth(sql.is_postgres).negated_if(nots % 2 == 1)
        } else {
            value
        }
    }

    fn predicate(&mut self) -> Value<'a> {
        let (sql, postgres) = (self.sql, self.sql.is_postgres);
        let start = self.at;
        let mut value = self.sum();
        while self.at < self.end {
            let left = start..self.at;
            if let Some(holds) = comparison(sql.at(self.at).text) {
                let null_safe = sql.at(self.at).text == "<=>";
                self.at += 1;
                let any = self.eat_word(&["any", "some"]);
                value = if any || self.eat_word(&["all"]) {
                    value.compare_each(self.operand().array(), holds, any, postgres)
                } else {
                    match self.sum_unless_repeated(left) {
                        None => holds(Ordering::Equal).into(),
                        Some(right) if null_safe => value.is_same(&right, postgres),
                        Some(right) => value.compare(&right, holds, postgres),
                    }
                };
                continue;
            }
            let mut negated = self.eat(Keyword::Not);
            let result = if self.eat(Keyword::Is) {
                negated = self.eat(Keyword::Not);
                self.is(value, left)
            } else if self.eat_word(&["isnull", "notnull"]) {
                negated = sql.before(self.at).is_word("notnull");
                value.is_same(&Value::Null, postgres)
            } else if self.eat(Keyword::In) {
                match self.sum_unless_repeated(left) {
                    Some(items) => value.compare_each(items, Ordering::is_eq, true, postgres),
                    None => true.into(),
                }
            } else if self.eat(Keyword::Between) {
                self.between(&value, left)
            } else if self.eat(Keyword::Like) || self.eat_word(&["ilike"]) {
                let keeps_case = postgres && sql.keyword_before(self.at) == Keyword::Like;
                let pattern = self.sum_unless_repeated(left);
                pattern.map_or(true.into(), |pattern| value.like(&pattern, keeps_case))
            } else if self.eat_word(&["regexp", "rlike", "similar", "sounds", "escape"]) {
                self.eat_word(&["to", "like"]);
                Value::unknown([&value, &self.sum()])
            } else {
                break;
            };
            value = result.negated_if(negated);
        }
        value
    }

    fn is(&mut self, value: Value<'a>, left: Range<usize>) -> Value<'a> {
        let postgres = self.sql.is_postgres;
        if self.eat(Keyword::Distinct) && self.eat(Keyword::From) {
            let right = self.sum_unless_repeated(left);
            right.map_or(true.into(), |right| value.is_same(&right, postgres)).negated_if(true)
        } else if self.eat_word(&["null", "unknown"]) {
            value.is_same(&Value::Null, postgres)
        } else if self.eat_word(&["true", "false"]) {
            let wanted = self.sql.before(self.at).is_word("true");
            value.truth(postgres).is_same(&wanted.into(), postgres)
        } else {
            Value::Varying
        }
    }

    fn between(&mut self, value: &Value<'a>, left: Range<usize>) -> Value<'a> {
        let postgres = self.sql.is_postgres;
        let symmetric = self.eat_word(&["symmetric"]);
        let bound = |folder: &mut Self, holds| match folder.sum_unless_repeated(left.clone()) {
            Some(bound) if symmetric => Value::unknown([value, &bound]),
            Some(bound) => value.compare(&bound, holds, postgres),
            None => true.into(),
        };
        let above = bound(self, Ordering::is_ge);
        if self.eat(Keyword::And) {
            above.join(bound(self, Ordering::is_le), false)
        } else {
            Value::Varying
        }
    }

    /// The next operand, or `None` if it repeats `left`, as in `id = id`.
    fn sum_unless_repeated(&mut self, left: Range<usize>) -> Option<Value<'a>> {
        let sql = self.sql;
        let start = self.at;
        let value = self.sum();
        let bare = |mut range: Range<usize>| {
            while range.len() > 2
                && sql.kind(range.start) == TokenKind::OpenParen
                && sql.after(range.start) == range.end
            {
                range = range.start + 1..range.end - 1;
            }
            range
        };
        let (left, right) = (bare(left), bare(start..self.at));
        let repeats = value.varies()
            && !left.is_empty()
            && left.len() == right.len()
            && left.zip(right).all(|pair| self.are_alike(pair));
        (!repeats).then_some(value)
    }

    /// Whether two tokens surely stand for the same thing.
    fn are_alike(&self, (left, right): (usize, usize)) -> bool {
        let sql = self.sql;
        let token = sql.at(left);
        match token.kind {
            _ if token.text == "?" || token.is_any_word(&["rand", "random", "uuid", "nextval"]) => {
                false
            }
            // PostgreSQL's "a" and "A" are two columns.
            TokenKind::Word | TokenKind::QuotedName if sql.is_postgres => {
                sql.is_name(right) && sql.exact_name(left) == sql.exact_name(right)
            }
            TokenKind::Word | TokenKind::QuotedName => {
                sql.is_name(right) && sql.name_part(left) == sql.name_part(right)
            }
            _ => token.text == sql.at(right).text,
        }
    }

    /// Whether two short branches differ only by a negation, as in `a IS NULL OR a IS NOT NULL`.
    fn are_opposites(&self, left: Range<usize>, right: Range<usize>) -> bool {
        const LONGEST: usize = 16;
        let sql = self.sql;
        let is_unequal = |index: usize| matches!(sql.at(index).text, "<>" | "!=");
        let negations = |range: Range<usize>| {
            range.filter(|&at| sql.keyword(at) == Keyword::Not || is_unequal(at)).count()
        };
        if left.len().max(right.len()) > LONGEST
            || negations(left.clone()) + negations(right.clone()) != 1
        {
            return false;
        }
        let bare = |range: Range<usize>| {
            range.filter(|&at| {
                sql.keyword(at) != Keyword::Not
                    && !matches!(sql.kind(at), TokenKind::OpenParen | TokenKind::CloseParen)
            })
        };
        let is_equality = |index| is_unequal(index) || sql.at(index).text == "=";
        bare(left.clone()).count() == bare(right.clone()).count()
            && bare(left).zip(bare(right)).all(|(left, right)| {
                !matches!(
                    sql.keyword(left),
                    Keyword::And | Keyword::Or | Keyword::Select | Keyword::Case
                ) && (self.are_alike((left, right)) || is_equality(left) && is_equality(right))
            })
    }

    fn sum(&mut self) -> Value<'a> {
        let postgres = self.sql.is_postgres;
        let mut value = self.product();
        let mut first = None;
        while let Some(operator) = self.operator(|text| comparison(text).is_none()) {
            // Precedence among these operators is not modelled. If they are mixed, pass an unknown
            // operator, so that the result is not computed.
            let is_additive = |operator| matches!(operator, "+" | "-");
            let first = *first.get_or_insert(operator);
            let same_rank = first == operator || is_additive(first) && is_additive(operator);
            value =
                value.calculate(if same_rank { operator } else { "" }, self.product(), postgres);
        }
        value
    }

    fn product(&mut self) -> Value<'a> {
        let (sql, start) = (self.sql, self.at);
        let mut value = self.signed();
        loop {
            let operator = match self.operator(|text| matches!(text, "*" | "/" | "%")) {
                Some(operator) => operator,
                None if self.eat_word(&["div"]) => "div",
                None if self.eat_word(&["mod"]) => "%",
                None if self.eat_word(&["operator"]) => {
                    self.at = sql.after(self.at);
                    ""
                }
                None => return value,
            };
            let right = self.signed();
            let operator = match operator {
                "/" if sql.is_postgres => self.postgres_division(start..self.at),
                other => other,
            };
            value = value.calculate(operator, right, sql.is_postgres);
        }
    }

    /// Picks the operator that PostgreSQL's `/` stands for. It truncates for integers but not for
    /// decimals, and the operands' types can be told only in short arithmetic on plain numbers.
    fn postgres_division(&self, operands: Range<usize>) -> &'static str {
        const LONGEST: usize = 32;
        let mut tokens = operands.map(|at| self.sql.at(at).text);
        let is_plain =
            |text: &str| text.bytes().all(|b| b.is_ascii_digit() || b"+-*/%().".contains(&b));
        if tokens.len() > LONGEST || !tokens.clone().all(is_plain) {
            "untyped /"
        } else if tokens.any(|text| text.contains('.')) {
            "/"
        } else {
            "div"
        }
    }

    fn operator(&mut self, accept: impl Fn(&str) -> bool) -> Option<&'a str> {
        let token = self.sql.at(self.at);
        let is_plain =
            token.kind == TokenKind::Operator && self.sql.keyword(self.at) == Keyword::None;
        self.eat_if(is_plain && accept(token.text)).then_some(token.text)
    }

    fn signed(&mut self) -> Value<'a> {
        let (sql, postgres) = (self.sql, self.sql.is_postgres);
        let start = self.at;
        while self.operator(|text| text != "*").is_some()
            || self.eat_if(!postgres && sql.is(self.at, &["binary"]))
        {}
        let signs = start..self.at;
        let mut value = self.operand();
        while self.at < self.end {
            if self.operator(|text| text == "::").is_some() {
                let Some((to, end)) = sql.name(self.at) else { break };
                value = value.cast(&to.object, postgres);
                self.at = sql.skip(end, &["precision", "varying"]);
                if sql.kind(self.at) == TokenKind::OpenParen {
                    self.at = sql.after(self.at);
                }
                if sql.is(self.at + 1, &["time"]) && sql.is(self.at + 2, &["zone"]) {
                    self.at += 3;
                }
            } else if self.eat_word(&["collate"]) {
                self.at = sql.name(self.at).map_or(self.at + 1, |(_, end)| end);
            } else if sql.kind(self.at) == TokenKind::OpenBracket {
                let subscript = self.operand();
                if subscript != Value::List(Vec::new()) {
                    value = Value::unknown([&value, &subscript]);
                }
            } else {
                break;
            }
        }
        signs.rev().fold(value, |value, sign| match sql.at(sign).text {
            "-" => Value::Number(0.0).calculate("-", value, postgres),
            "!" => value.truth(postgres).negated_if(true),
            "+" => value,
            _ => Value::unknown([&value]),
        })
    }

    fn operand(&mut self) -> Value<'a> {
        let (sql, start) = (self.sql, self.at);
        if start >= self.end
            || matches!(sql.keyword(start), Keyword::And | Keyword::Or | Keyword::Xor)
        {
            return Value::Varying;
        }
        self.at = sql.after(start);
        let token = sql.at(start);
        match token.kind {
            _ if self.at > start + 1 => self.take_group(start),
            TokenKind::Number => Value::of_number(token.text),
            TokenKind::String => self.string(start),
            TokenKind::Word if token.is_word("null") => Value::Null,
            TokenKind::Word if token.is_any_word(&["true", "false"]) => {
                token.is_word("true").into()
            }
            // `DATE '..'` or `_utf8'..'`.
            TokenKind::Word
                if sql.kind(self.at) == TokenKind::String && !token.is_word("interval") =>
            {
                let to = sql.name_part(start).unwrap_or_default();
                self.string(self.at).cast(&to, sql.is_postgres)
            }
            TokenKind::Word | TokenKind::QuotedName => {
                while sql.kind(self.at) == TokenKind::Dot {
                    self.at += 2;
                }
                let open = self.at;
                let is_array = token.is_word("array");
                if !is_array && sql.kind(open) != TokenKind::OpenParen {
                    return Value::Varying;
                }
                self.at = sql.after(open);
                let is_built_in = open == start + 1 || token.is_word("pg_catalog");
                if is_built_in { self.take_group(open) } else { Value::Varying }
            }
            _ => Value::Varying,
        }
    }

    fn string(&mut self, start: usize) -> Value<'a> {
        self.at = start + 1;
        while self.eat_if(self.sql.kind(self.at) == TokenKind::String) {}
        self.sql.sole_string(start..self.at).map_or(Value::Constant, Value::of_text)
    }
}

fn comparison(operator: &str) -> Option<fn(Ordering) -> bool> {
    Some(match operator {
        "=" | "==" | "<=>" => Ordering::is_eq,
        "<>" | "!=" => Ordering::is_ne,
        "<" => Ordering::is_lt,
        "<=" => Ordering::is_le,
        ">" => Ordering::is_gt,
        ">=" => Ordering::is_ge,
        _ => return None,
    })
}
