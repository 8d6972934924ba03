//! Telling function calls from the other names that a parenthesis follows.
//!
//! A call starts an operand, and two operands never stand side by side. That rules out most
//! look-alikes at once: `FROM f() t(a, b)`, `count(*) FILTER (..)`, `price numeric(9, 2)`. The rest
//! are known by their clause. Whatever is not recognised counts as a call.

use smallvec::SmallVec;

use super::token::Tokens;
use super::window::AHEAD;
use super::words::Class;
use super::{Dialect, Token, TokenKind};

/// What the tokens are part of.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Place {
    /// A query or a write, from its verb on.
    Query,
    /// An expression, whose very first token can be a function's name.
    Expression,
    /// `CREATE INDEX`, from the word `INDEX` on.
    Index,
    /// Other `CREATE` statements, from the kind of object on.
    Definition,
    /// `ALTER` statements, likewise.
    Alteration,
    /// PostgreSQL's `COPY`.
    Copy,
    /// Any whole statement, procedural code included.
    Unknown,
}

/// Where we are within one pair of parentheses, as far as that matters.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Clause {
    Other,
    /// Among common table expressions, whose names take column lists.
    With,
    /// Where `ROLLUP` and `CUBE` are keywords.
    GroupBy,
    /// In `DISTINCT ON (..)` or `OPERATOR(..)`, which an operand follows directly.
    Prefix,
    /// In an XML or JSON form, where words such as `VALUE` and `PASSING` lead expressions.
    WordedArguments,
    /// In PostgreSQL's `CAST(..)`, where a type follows `AS`.
    Cast,
}

/// Follows a statement's or an expression's tokens, to tell which parentheses open calls.
pub(super) struct Calls {
    dialect: Dialect,
    pub(super) place: Place,
    /// The offset of the first token.
    pub(super) start: usize,
    pub(super) clause: Clause,
    outer: SmallVec<[Clause; 16]>,
    /// The offset of the parenthesis that closed the last [`Clause::Prefix`].
    prefix_end: Option<usize>,
}

impl Calls {
    pub(super) fn new(dialect: Dialect, place: Place, start: usize) -> Self {
        Self {
            dialect,
            place,
            start,
            clause: Clause::Other,
            outer: SmallVec::new(),
            prefix_end: None,
        }
    }

    /// Takes in the token at `index`, and says whether it opens the arguments of a call. Keyword
    /// forms such as `CAST(..)` are no calls.
    #[inline]
    pub(super) fn note(&mut self, tokens: &[Token<'_>], index: usize) -> bool {
        let token = &tokens[index];
        match token.kind {
            TokenKind::OpenParen => {
                let site = self.site(tokens);
                let is_call = site.is_call(index.wrapping_sub(1), self.outer.is_empty());
                self.outer.push(self.clause);
                self.clause = site.clause_opened_at(index);
                return is_call;
            }
            TokenKind::CloseParen => {
                if self.clause == Clause::Prefix {
                    self.prefix_end = Some(token.offset);
                }
                self.clause = self.outer.pop().unwrap_or(Clause::Other);
            }
            TokenKind::Word
                if self.clause != Clause::Other || token.is_any_word(&["with", "group"]) =>
            {
                self.clause = self.site(tokens).clause_after(index);
            }
            _ => {}
        }
        false
    }

    fn site<'t, 'a>(&self, tokens: &'t [Token<'a>]) -> Site<'t, 'a> {
        let Self { dialect, place, clause, start, prefix_end, .. } = *self;
        Site { tokens, dialect, place, clause, start, prefix_end }
    }
}

/// The tokens around a possible call, and what [`Calls`] knows of where they stand.
struct Site<'t, 'a> {
    tokens: &'t [Token<'a>],
    dialect: Dialect,
    place: Place,
    clause: Clause,
    start: usize,
    prefix_end: Option<usize>,
}

impl Site<'_, '_> {
    /// The clause within the parenthesis at `open`.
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
        } else if name.is_any_word(&["cast", "treat"]) {
            Clause::Cast
        } else if starts("xml") || starts("json") {
            Clause::WordedArguments
        } else {
            Clause::Other
        }
    }

    /// The clause after the word at `index`.
    fn clause_after(&self, index: usize) -> Clause {
        #[rustfmt::skip]
        const ENDS_CLAUSE: &[&str] = &[
            "select", "insert", "update", "delete", "merge", "values", "table", "order", "having",
            "returning", "on",
        ];
        let (token, next) = (&self.tokens[index], self.tokens.at(index + 1));
        match self.clause {
            Clause::Prefix | Clause::WordedArguments | Clause::Cast => {}
            _ if token.is_word("with") => {
                let after_name = self.tokens.at(index + 2);
                let defines = after_name.kind == TokenKind::OpenParen || after_name.is_word("as");
                if (defines || next.is_word("recursive"))
                    && !next.is_word("ordinality")
                    && !self.is_label(index)
                {
                    return Clause::With;
                }
            }
            _ if token.is_word("group") && next.is_word("by") => return Clause::GroupBy,
            Clause::With | Clause::GroupBy if token.is_any_word(ENDS_CLAUSE) => {
                return Clause::Other;
            }
            _ => {}
        }
        self.clause
    }

    /// Whether the token at `name`, which a parenthesis follows, names a function that is called.
    fn is_call(&self, name: usize, outermost: bool) -> bool {
        let tokens = self.tokens;
        if !tokens.at(name).is_identifier() || tokens[name].offset < self.start {
            return false;
        }
        // A subquery as an argument needs parentheses of its own.
        if tokens.at(name + 2).is_word("select") {
            return false;
        }
        let mut start = name;
        while tokens.before(start, 1).kind == TokenKind::Dot
            && tokens.before(start, 2).is_identifier()
        {
            start -= 2;
        }
        if start == name && self.is_keyword_form(name, outermost) {
            return false;
        }
        if start == 0 || tokens[start].offset <= self.start {
            return matches!(self.place, Place::Expression | Place::Unknown)
                || tokens[start].offset != self.start;
        }
        self.leads_operand(start - 1) && !self.names_a_table(start, outermost)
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
            let next = self.ahead(name + 1).find(|t| t.is_any_word(&["do", "conflict"]));
            previous.is_word("on") && next.is_some_and(|t| t.is_word("do"))
        } else if token.is_word("insert") {
            // MERGE's `THEN INSERT (columns) VALUES`.
            let mut rest = self.ahead(name + 2);
            match rest.find(|t| {
                !t.is_identifier() && !matches!(t.kind, TokenKind::Comma | TokenKind::Dot)
            }) {
                Some(close) => {
                    close.kind == TokenKind::CloseParen
                        && rest.next().is_some_and(|t| t.is_any_word(&["values", "overriding"]))
                }
                // No function takes so many arguments.
                None => previous.is_word("then"),
            }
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
                        Place::Copy | Place::Unknown => {
                            previous.is_any_word(&["from", "to"])
                                && token.is_any_word(&["stdin", "stdout"])
                        }
                        Place::Query | Place::Expression | Place::Index => false,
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

    /// The statement's tokens from `index` on, as far as they can be looked at.
    fn ahead(&self, index: usize) -> impl Iterator<Item = &Token<'_>> {
        self.tokens
            .from(index)
            .iter()
            .take(AHEAD - 2)
            .take_while(|token| token.kind != TokenKind::Semicolon)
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
            "low_priority", "delayed", "current_timestamp", "current_date", "key", "index",
            "fulltext", "spatial", "exists",
        ];
        /// Words of procedural code and of commands. The analysis starts reading after them.
        #[rustfmt::skip]
        const LEAD_OUTSIDE_QUERIES: &[&str] = &[
            "perform", "assert", "if", "elsif", "while", "until", "reverse", "absolute", "relative",
            "forward", "backward", "begin", "loop", "execute", "immediate", "function", "procedure",
            "query", "connection", "at", "every", "starts", "ends",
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
                        || self.place == Place::Unknown && token.is_any_word(LEAD_OUTSIDE_QUERIES)
                }
            }
            TokenKind::CloseParen => self.prefix_end == Some(token.offset),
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

/// The class of the built-in function that a call of the name at `name` surely means, if any.
pub(super) fn built_in(tokens: &[Token<'_>], name: usize, dialect: Dialect) -> Class {
    /// Forms of the grammar. Most are not in PostgreSQL's catalog, so `"coalesce"(x)` is a user's.
    const KEYWORD_FORMS: Class = Class::RESERVED.or(Class::CONSTRUCT);
    let (token, schema) = (&tokens[name], schema_of(tokens, name));
    let is_catalog =
        |schema: &Token<'_>| schema.is_word("pg_catalog") || schema.text == "\"pg_catalog\"";
    let class = match (dialect, token.name()) {
        (Dialect::Postgres, Some(text))
            if (token.kind == TokenKind::Word || !text.bytes().any(|b| b.is_ascii_uppercase()))
                && schema.is_none_or(is_catalog) =>
        {
            Class::of(&text, dialect)
        }
        // Quoted, the name of a function that is a keyword means a stored function.
        (Dialect::MySql | Dialect::Standard, _) if schema.is_none() => {
            Class::of_token(token, dialect)
        }
        _ => Class::default(),
    };
    let respelled = class.is(Class::UNSPACED) && !token.touches(tokens.at(name + 1))
        || token.kind == TokenKind::QuotedName && class.is(KEYWORD_FORMS);
    if respelled { Class::default() } else { class }
}

/// The name that qualifies the one at `name`.
pub(super) fn schema_of<'t, 'a>(tokens: &'t [Token<'a>], name: usize) -> Option<&'t Token<'a>> {
    let schema = tokens.before(name, 2);
    (tokens.before(name, 1).kind == TokenKind::Dot && schema.is_identifier()).then_some(schema)
}

/// The index of the last part of the dotted name that starts at `start`.
pub(super) fn last_part(tokens: &[Token<'_>], start: usize) -> usize {
    let continues = |part: &usize| {
        tokens.at(part + 1).kind == TokenKind::Dot && tokens.at(part + 2).is_identifier()
    };
    // The longest is `database.schema.name`.
    [start, start + 2].into_iter().find(|part| !continues(part)).unwrap_or(start + 4)
}
