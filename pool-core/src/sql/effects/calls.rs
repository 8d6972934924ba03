//! Telling function calls from the other names that a parenthesis follows.
//!
//! A call starts an operand, and two operands never stand side by side. That rules out most
//! look-alikes at once: `FROM f() t(a, b)`, `count(*) FILTER (..)`, `price numeric(9, 2)`. The rest
//! are known by their clause. Whatever is not recognised counts as a call.

use smallvec::SmallVec;

use crate::sql::token::Tokens;
use crate::sql::words::Class;
use crate::sql::{Dialect, Token, TokenKind};

/// What kind of statement the tokens come from.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Place {
    Query,
    /// PostgreSQL's `CREATE INDEX`.
    Index,
    /// Its other `CREATE` statements.
    Definition,
    /// Its `ALTER` statements.
    Alteration,
    /// Its `COPY`.
    Copy,
}

/// Where we are within one pair of parentheses, as far as that matters.
#[derive(Clone, Copy, PartialEq)]
enum Clause {
    Other,
    /// Among common table expressions, whose names take column lists.
    With,
    /// Where `ROLLUP` and `CUBE` are keywords.
    GroupBy,
    /// In `DISTINCT ON (..)` or `OPERATOR(..)`, which an operand follows directly.
    Prefix,
    /// In an XML or JSON form, where words such as `VALUE` and `PASSING` lead expressions.
    WordedArguments,
}

/// Reports the index of the name in each call, keyword forms such as `CAST(..)` aside.
pub(super) fn calls(
    tokens: &[Token<'_>],
    dialect: Dialect,
    place: Place,
    mut report: impl FnMut(usize),
) {
    let mut walk = Walk { tokens, dialect, place, clause: Clause::Other, prefix_end: None };
    let mut outer = SmallVec::<[Clause; 16]>::new();
    for (index, token) in tokens.iter().enumerate() {
        match token.kind {
            TokenKind::OpenParen => {
                if index > 0 && walk.is_call(index - 1, outer.is_empty()) {
                    report(index - 1);
                }
                outer.push(walk.clause);
                walk.clause = walk.clause_opened_at(index);
            }
            TokenKind::CloseParen => {
                if walk.clause == Clause::Prefix {
                    walk.prefix_end = Some(index);
                }
                walk.clause = outer.pop().unwrap_or(Clause::Other);
            }
            // A name with an escape character of its own could be anything.
            TokenKind::QuotedName if tokens.at(index + 1).is_word("uescape") => report(index + 1),
            TokenKind::Word => walk.note_clause(index),
            _ => {}
        }
    }
}

struct Walk<'t, 'a> {
    tokens: &'t [Token<'a>],
    dialect: Dialect,
    place: Place,
    clause: Clause,
    /// The parenthesis that closed the last [`Clause::Prefix`].
    prefix_end: Option<usize>,
}

impl Walk<'_, '_> {
    fn clause_opened_at(&self, open: usize) -> Clause {
        let name = self.tokens.before(open, 1);
        let starts =
            |with: &str| name.text.get(..with.len()).is_some_and(|s| s.eq_ignore_ascii_case(with));
        if self.dialect == Dialect::MySql {
            Clause::Other
        } else if name.is_word("operator")
            || name.is_word("on") && self.tokens.before(open, 2).is_word("distinct")
        {
            Clause::Prefix
        } else if name.is_word("sets") && self.tokens.before(open, 2).is_word("grouping") {
            Clause::GroupBy
        } else if starts("xml") || starts("json") {
            Clause::WordedArguments
        } else {
            Clause::Other
        }
    }

    fn note_clause(&mut self, index: usize) {
        #[rustfmt::skip]
        const ENDS_CLAUSE: &[&str] = &[
            "select", "insert", "update", "delete", "merge", "values", "table", "order", "having",
            "returning", "on",
        ];
        let (token, next) = (&self.tokens[index], self.tokens.at(index + 1));
        match self.clause {
            Clause::Prefix | Clause::WordedArguments => {}
            _ if token.is_word("with") => {
                let after_name = self.tokens.at(index + 2);
                let defines = after_name.kind == TokenKind::OpenParen || after_name.is_word("as");
                if (defines || next.is_word("recursive"))
                    && !next.is_word("ordinality")
                    && !self.is_label(index)
                {
                    self.clause = Clause::With;
                }
            }
            _ if token.is_word("group") && next.is_word("by") => self.clause = Clause::GroupBy,
            Clause::With | Clause::GroupBy if token.is_any_word(ENDS_CLAUSE) => {
                self.clause = Clause::Other;
            }
            _ => {}
        }
    }

    /// Whether the token at `name`, which a parenthesis follows, names a function that is called.
    fn is_call(&self, name: usize, outermost: bool) -> bool {
        let tokens = self.tokens;
        if !matches!(tokens[name].kind, TokenKind::Word | TokenKind::QuotedName) {
            return false;
        }
        // A subquery as an argument needs parentheses of its own.
        if tokens.at(name + 2).is_word("select") {
            return false;
        }
        let mut start = name;
        while start >= 2 && tokens[start - 1].kind == TokenKind::Dot {
            start -= 2;
        }
        if start == name && self.is_keyword_form(name, outermost) {
            return false;
        }
        start > 0 && self.leads_operand(start - 1) && !self.names_a_table(start, outermost)
    }

    fn is_keyword_form(&self, name: usize, outermost: bool) -> bool {
        let tokens = self.tokens;
        let (token, previous) = (&tokens[name], tokens.before(name, 1));
        if Class::of_token(token, self.dialect).is(Class::RESERVED.or(Class::CONSTRUCT)) {
            return true;
        }
        if token.is_any_word(&["rollup", "cube"]) {
            return self.clause == Clause::GroupBy
                && (matches!(previous.kind, TokenKind::Comma | TokenKind::OpenParen)
                    || previous.is_any_word(&["by", "distinct", "all"]));
        }
        if self.dialect == Dialect::MySql {
            return token.is_word("lateral") && tokens.at(name + 2).is_word("with");
        }
        if token.is_word("conflict") {
            // Not a join on a function of that name, if its DO comes before any other CONFLICT.
            let next = tokens.from(name + 1).iter().find(|t| t.is_any_word(&["do", "conflict"]));
            previous.is_word("on") && next.is_some_and(|t| t.is_word("do"))
        } else if token.is_word("insert") {
            // MERGE's `THEN INSERT (columns) VALUES`.
            let mut rest = tokens.from(name + 2).iter();
            rest.find(|t| matches!(t.kind, TokenKind::OpenParen | TokenKind::CloseParen))
                .is_some_and(|t| t.kind == TokenKind::CloseParen)
                && rest.next().is_some_and(|t| t.is_any_word(&["values", "overriding"]))
        } else if previous.is_word("not") {
            token.is_any_word(&["ilike", "materialized"])
                && (tokens.before(name, 2).is_word("as")
                    || name >= 2 && !self.leads_operand(name - 2))
        } else if previous.is_word("using") {
            // An index method.
            self.place == Place::Index && outermost || tokens.before(name, 2).is_word("exclude")
        } else {
            token.is_word("operator")
                || outermost
                    && match self.place {
                        Place::Definition => {
                            previous.is_word("by") && tokens.before(name, 2).is_word("partition")
                        }
                        // The next action, such as `SET (..)`.
                        Place::Alteration => previous.kind == TokenKind::Comma,
                        Place::Copy => {
                            previous.is_any_word(&["from", "to"])
                                && token.is_any_word(&["stdin", "stdout"])
                        }
                        Place::Query | Place::Index => false,
                    }
        }
    }

    /// Whether the name at `start` is a table's, with a list of columns, where an operand could stand.
    fn names_a_table(&self, start: usize, outermost: bool) -> bool {
        let previous = self.tokens.before(start, 1);
        self.clause == Clause::With
            && (previous.kind == TokenKind::Comma || previous.is_any_word(&["with", "recursive"]))
            || self.place == Place::Index && outermost && previous.is_any_word(&["on", "only"])
    }

    /// Whether the word at `index` is a name whatever it spells, as in `t.from`.
    fn is_label(&self, index: usize) -> bool {
        self.tokens.before(index, 1).kind == TokenKind::Dot
    }

    /// Whether an operand can start after the token at `index`.
    fn leads_operand(&self, index: usize) -> bool {
        /// Reserved words that end an operand, or that only a name or a keyword follows.
        #[rustfmt::skip]
        const NEVER_LEAD: &[&str] = &[
            "as", "into", "order", "group", "end", "null", "true", "false", "fetch", "table",
            "references", "primary", "foreign", "insert", "replace", "ignore",
            "low_priority", "delayed", "current_timestamp", "current_date",
        ];
        let (token, previous) = (&self.tokens[index], self.tokens.before(index, 1));
        match token.kind {
            TokenKind::Word if self.is_label(index) => false,
            // ODBC's `{fn f()}`, where any name will do for `fn`.
            TokenKind::Word | TokenKind::QuotedName if previous.text == "{" => true,
            TokenKind::Word => {
                let class = Class::of(token.text, self.dialect);
                if class.is(Class::RESERVED) {
                    !token.is_any_word(NEVER_LEAD)
                } else if class.is(Class::LEADING) {
                    // `FROM groups g(a)`: here the keyword is a table's name.
                    !previous.is_any_word(&["from", "join", "into"])
                        || token.is_any_word(&["timestamp", "transaction"])
                } else {
                    self.clause == Clause::WordedArguments
                }
            }
            TokenKind::CloseParen => self.prefix_end == Some(index),
            // After `::` comes a type.
            TokenKind::Operator => token.text != "::",
            TokenKind::String
            | TokenKind::QuotedName
            | TokenKind::Number
            | TokenKind::Placeholder
            | TokenKind::UserVariable
            | TokenKind::SystemVariable
            | TokenKind::CloseBracket => false,
            _ => true,
        }
    }
}
