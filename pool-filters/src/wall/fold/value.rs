//! What an expression is known to be, and the operators and functions on that.

use std::borrow::Cow;
use std::cmp::Ordering;

/// Texts are cut to this, so that no operation takes long.
const LONGEST_TEXT: usize = 256;
/// Above this, different whole numbers can be the same `f64`.
const LARGEST_EXACT: f64 = 9e15;

#[derive(Debug, Clone, Default, PartialEq)]
pub(super) enum Value<'a> {
    /// It depends on a row, a parameter, or something else outside the text.
    #[default]
    Varying,
    /// A constant whose value is not computed. As a condition it counts as true. Otherwise an
    /// attacker could disguise `1 = 1` with any function that is not evaluated here.
    Constant,
    Null,
    /// A number, or a boolean as 0 or 1.
    Number(f64),
    Text(Cow<'a, str>),
    /// A row, an array or the items of `IN`. It holds no lists.
    List(Vec<Value<'a>>),
}

use Value::{Constant, List, Null, Number, Text, Varying};

impl From<bool> for Value<'_> {
    fn from(truth: bool) -> Self {
        Number(f64::from(u8::from(truth)))
    }
}

impl<'a> Value<'a> {
    pub(super) fn of_text(text: Cow<'a, str>) -> Self {
        let end = text.ceil_char_boundary(LONGEST_TEXT);
        Text(if end < text.len() { text[..end].to_owned().into() } else { text })
    }

    pub(super) fn of_number(token: &str) -> Self {
        if let Ok(number) = token.parse() {
            return Number(number);
        }
        // MySQL treats `0x31` as a number or as a text, depending on the other operand, so its
        // value is left unknown.
        if token == "\\N" { Null } else { Constant }
    }

    pub(super) fn varies(&self) -> bool {
        matches!(self, Varying) || matches!(self, List(items) if items.contains(&Varying))
    }

    pub(super) fn flattened(self) -> Self {
        if matches!(self, List(_)) { Self::unknown([&self]) } else { self }
    }

    /// The result of an operation that is not evaluated: constant if all its operands are.
    pub(super) fn unknown<'v>(operands: impl IntoIterator<Item = &'v Self>) -> Self
    where
        'a: 'v,
    {
        if operands.into_iter().any(Self::varies) { Varying } else { Constant }
    }

    /// Converts to a number. MySQL uses a text's numeric prefix. PostgreSQL also accepts boolean
    /// words such as `yes` and `off`.
    fn number(&self, postgres: bool) -> Option<f64> {
        let text = match self {
            Number(number) => return Some(*number),
            Text(text) => text.trim(),
            _ => return None,
        };
        if postgres {
            let is = |words: &[&str]| words.iter().any(|word| text.eq_ignore_ascii_case(word));
            return text
                .parse()
                .ok()
                .or(is(&["t", "true", "y", "yes", "on"]).then_some(1.0))
                .or(is(&["f", "false", "n", "no", "off"]).then_some(0.0));
        }
        let length = text.bytes().take(40).take_while(|b| b"0123456789+-.eE".contains(b)).count();
        Some((1..=length).rev().find_map(|end| text[..end].parse().ok()).unwrap_or(0.0))
    }

    /// Converts to a boolean. The result is 0, 1, `Null`, `Constant` or `Varying`.
    pub(super) fn truth(self, postgres: bool) -> Self {
        match self {
            Varying | Constant | Null => self,
            _ => self.number(postgres).map_or(Self::unknown([&self]), |n| (n != 0.0).into()),
        }
    }

    /// Whether this result of [`truth`](Self::truth) counts as always true.
    pub(super) fn always_holds(&self) -> bool {
        matches!(self, Constant | Number(1.0))
    }

    /// Applies `NOT` to a result of [`truth`](Self::truth), if `negated` is true.
    pub(super) fn negated_if(self, negated: bool) -> Self {
        match self {
            Number(number) if negated => (number == 0.0).into(),
            other => other,
        }
    }

    /// Combines two booleans: with `OR` if `decisive` is true, and with `AND` if it is false.
    pub(super) fn join(self, other: Self, decisive: bool) -> Self {
        let order = if decisive { [Constant, Varying, Null] } else { [Varying, Null, Constant] };
        let mut ranked = std::iter::once(decisive.into()).chain(order);
        ranked.find(|value| *value == self || *value == other).unwrap_or(self)
    }

    pub(super) fn compare(
        &self,
        other: &Self,
        holds: fn(Ordering) -> bool,
        postgres: bool,
    ) -> Self {
        let order = match (self, other) {
            (Varying, _) | (_, Varying) => return Varying,
            (Null, _) | (_, Null) => return Null,
            (List(left), List(right)) => return Self::compare_lists(left, right, holds, postgres),
            (List(_), Text(_)) | (Text(_), List(_)) => {
                return self.clone().array().compare(&other.clone().array(), holds, postgres);
            }
            (Text(left), Text(right)) if left.is_empty() || right.is_empty() => {
                let is_empty =
                    |text: &str| text.is_empty() || !postgres && text.bytes().all(|b| b == b' ');
                Some(is_empty(right).cmp(&is_empty(left)))
            }
            (Text(left), Text(right)) if left.len().min(right.len()) < LONGEST_TEXT => {
                // Ignore case and trailing spaces, as the usual collations do. MySQL's also ignore
                // accents, so texts that may differ only in accents are left undecided.
                let key = |text: &str| text.trim_end_matches(' ').to_lowercase();
                let tie = if postgres { right.cmp(left) } else { Ordering::Equal };
                let may_match = |(a, b): (char, char)| {
                    a.eq_ignore_ascii_case(&b) || [a, b].iter().any(|c| matches!(c, 'À'..='ɏ'))
                };
                let accented = !postgres
                    && (!left.is_ascii() || !right.is_ascii())
                    && left.chars().count() == right.chars().count()
                    && left.chars().zip(right.chars()).all(may_match);
                (!accented).then(|| key(left).cmp(&key(right)).then(tie))
            }
            (Text(_), Text(_)) => None,
            _ => self
                .number(postgres)
                .zip(other.number(postgres))
                .filter(|(a, b)| a != b || a.abs() < LARGEST_EXACT)
                .and_then(|(a, b)| a.partial_cmp(&b)),
        };
        order.map_or_else(|| Self::unknown([self, other]), |order| holds(order).into())
    }

    /// Rows and arrays are ordered by the first items that differ.
    fn compare_lists(
        left: &[Self],
        right: &[Self],
        holds: fn(Ordering) -> bool,
        postgres: bool,
    ) -> Self {
        for (a, b) in left.iter().zip(right) {
            match a.compare(b, Ordering::is_eq, postgres) {
                Number(1.0) => {}
                Number(_) => return a.compare(b, holds, postgres),
                _ => return Self::unknown(left.iter().chain(right)),
            }
        }
        holds(left.len().cmp(&right.len())).into()
    }

    /// Whether the two are known to be equal. Two `Constant`s are not, since their values are
    /// unknown.
    pub(super) fn is_known_equal(&self, other: &Self) -> bool {
        self == other && *self != Constant
    }

    /// `<=>`, or `IS NOT DISTINCT FROM`.
    pub(super) fn is_same(&self, other: &Self, postgres: bool) -> Self {
        match self.compare(other, Ordering::is_eq, postgres) {
            // A row that holds columns was compared with NULL, so the result depends on the data.
            Null if self.varies() || other.varies() => Varying,
            Null => (self == other).into(),
            result => result,
        }
    }

    /// Whether the comparison holds for any of `items` if `any` is true, or for all of them if not.
    pub(super) fn compare_each(
        self,
        items: Self,
        holds: fn(Ordering) -> bool,
        any: bool,
        postgres: bool,
    ) -> Self {
        match (self.flattened(), items) {
            (Varying, _) => Varying,
            (left, List(items)) => items.iter().fold((!any).into(), |result: Self, item| {
                result.join(left.compare(item, holds, postgres), any)
            }),
            (left, item) => left.compare(&item, holds, postgres),
        }
    }

    /// The items of a PostgreSQL array that is written as text.
    pub(super) fn array(self) -> Self {
        let Text(text) = &self else { return self };
        let items = text.trim_matches(['{', '}']).split(',').filter(|item| !item.is_empty());
        List(items.map(|item| Text(item.trim().trim_matches('"').to_owned().into())).collect())
    }

    pub(super) fn like(&self, pattern: &Self, keeps_case: bool) -> Self {
        let (Text(text), Text(pattern)) = (self, pattern) else {
            return Self::unknown([self, pattern]);
        };
        let folded = |text: &str| if keeps_case { text.to_owned() } else { text.to_lowercase() };
        let (text, pattern) = (folded(text), folded(pattern));
        if pattern.contains(['_', '\\']) {
            // Only what comes before the first wildcard is looked at.
            let start = pattern.split(['_', '\\', '%']).next().unwrap_or_default();
            return if text.starts_with(start) { Constant } else { false.into() };
        }
        let Some((first, rest)) = pattern.split_once('%') else { return (text == pattern).into() };
        let (middle, last) = rest.rsplit_once('%').unwrap_or(("", rest));
        let between = text.strip_prefix(first).and_then(|text| text.strip_suffix(last));
        let left = middle.split('%').fold(between, |text, part| Some(text?.split_once(part)?.1));
        left.is_some().into()
    }

    pub(super) fn calculate(self, operator: &str, other: Self, postgres: bool) -> Self {
        match (self, operator, other) {
            (_, ":=", right) => right,
            (left, _, right) if left.varies() || right.varies() => Varying,
            (Null, ..) | (.., Null) => Null,
            (Text(left), "||", Text(right)) => Self::of_text(left + right),
            (left, _, right) => match (left.number(postgres), operator, right.number(postgres)) {
                (Some(a), "+", Some(b)) => Self::decimal(a + b),
                (Some(a), "-", Some(b)) => Self::decimal(a - b),
                (Some(a), "*", Some(b)) => Self::decimal(a * b),
                (Some(a), "/", Some(b)) => Self::decimal(a / b),
                (Some(a), "div", Some(b)) => Self::decimal((a / b).trunc()),
                // Integer and decimal division differ only if both operands are whole and there is
                // a remainder.
                (Some(a), "untyped /", Some(b)) if a.fract() != 0.0 || a % b == 0.0 => {
                    Self::decimal(a / b)
                }
                (Some(a), "%", Some(b)) => Self::decimal(a % b),
                (Some(a), "&", Some(b)) => Self::decimal((a as i64 & b as i64) as f64),
                (Some(a), "|", Some(b)) => Self::decimal((a as i64 | b as i64) as f64),
                _ => Constant,
            },
        }
    }

    /// Rounds away floating-point error, because servers calculate in decimal, where 0.1 + 0.2 is
    /// 0.3.
    fn decimal(number: f64) -> Self {
        match number.abs() {
            ..1e5 => Number((number * 1e10).round() / 1e10),
            1e5..LARGEST_EXACT => Number(number),
            _ => Constant,
        }
    }

    pub(super) fn cast(self, to: &str, postgres: bool) -> Self {
        let is_array = matches!(&self, Text(text) if text.starts_with('{'));
        let is_whole =
            to.contains("int") && !matches!(to, "interval" | "point") || to.ends_with("signed");
        match self {
            _ if is_array => self,
            Number(_) | Text(_) if to.starts_with("bool") => self.truth(postgres),
            Number(_) | Text(_) if is_whole => {
                self.number(postgres).map_or(Constant, |n| Number(n.round()))
            }
            Text(_) if matches!(to, "numeric" | "decimal" | "real" | "double" | "float8") => {
                self.number(postgres).map_or(Constant, Number)
            }
            // Cast to a date or a time, these give the current one.
            Text(text) if matches!(&*text, "now" | "today") => Varying,
            other => other,
        }
    }

    /// A call of a function that depends only on its arguments. Any other is `Varying`.
    pub(super) fn call(function: &str, mut arguments: Vec<Self>, postgres: bool) -> Self {
        #[rustfmt::skip]
        const PURE: &[&str] = &[
            "abs", "ascii", "bin", "bit_count", "bit_length", "btrim", "ceil", "ceiling", "char",
            "char_length", "character_length", "chr", "concat", "concat_ws", "conv", "cos", "crc32",
            "decode", "elt", "encode", "exp", "field", "find_in_set", "floor", "greatest", "hex",
            "initcap", "instr", "lcase", "least", "left", "length", "ln", "locate", "log", "lower",
            "lpad", "ltrim", "md5", "mid", "mod", "oct", "octet_length", "ord", "pi", "position", "pow",
            "power", "repeat", "replace", "reverse", "right", "round", "rpad", "rtrim", "sha1", "sha2",
            "sign", "sin", "soundex", "space", "split_part", "sqrt", "starts_with", "strcmp", "strpos",
            "substr", "substring", "to_hex", "translate", "trim", "trunc", "truncate", "ucase", "unhex",
            "upper",
        ];
        match (function, &mut arguments[..]) {
            ("coalesce" | "ifnull" | "nvl", _) => {
                arguments.into_iter().find(|a| *a != Null).unwrap_or(Null)
            }
            ("abs", [Number(number)]) => Number(number.abs()),
            ("concat", parts) if parts.iter().all(|part| matches!(part, Text(_))) => arguments
                .into_iter()
                .reduce(|all, part| all.calculate("||", part, postgres))
                .unwrap_or_default(),
            ("mod", [a, b]) => std::mem::take(a).calculate("%", std::mem::take(b), postgres),
            ("convert", [value, ..]) => std::mem::take(value),
            ("isnull", [value]) => value.is_same(&Null, postgres),
            ("nullif", [left, right]) => match left.compare(right, Ordering::is_eq, postgres) {
                Number(1.0) => Null,
                Varying => Varying,
                _ => std::mem::take(left),
            },
            ("if", [test, yes, no]) => match std::mem::take(test).truth(postgres) {
                Number(0.0) | Null => std::mem::take(no),
                Number(_) => std::mem::take(yes),
                _ if yes.is_known_equal(no) => std::mem::take(yes),
                test => Self::unknown([&test, yes, no]),
            },
            (_, [Text(text)]) if PURE.contains(&function) => match function {
                "lower" => Text(text.to_lowercase().into()),
                "upper" => Text(text.to_uppercase().into()),
                "trim" | "btrim" => Text(text.trim_matches(' ').to_owned().into()),
                "ltrim" => Text(text.trim_start_matches(' ').to_owned().into()),
                "rtrim" => Text(text.trim_end_matches(' ').to_owned().into()),
                "length" | "char_length" if text.len() >= LONGEST_TEXT => Constant,
                "length" if !postgres => Number(text.len() as f64),
                "length" | "char_length" => Number(text.chars().count() as f64),
                _ => Constant,
            },
            _ if PURE.contains(&function) => Self::unknown(&arguments),
            _ => Varying,
        }
    }
}
