//! A statement without its values, written out tidily.

use std::ops::Range;

use smallvec::SmallVec;

use super::token::Tokens;
use super::words::Class;
use super::{Dialect, Lexer, Syntax, Token, TokenKind};

/// The text with its values, comments and spelling taken out, so that runs of one statement merge.
///
/// Literals and placeholders become `?`. Repeated items of an `IN` list, an `ARRAY[..]` or the rows
/// of `VALUES` are written once. Different tables, columns and operators stay different.
///
/// ```
/// use pool_core::sql::{Dialect, Syntax, shape};
///
/// let text = "select name from Users where id in (1,2,-3) -- admin";
/// let shape = shape(text, Syntax::new(Dialect::Postgres));
/// assert_eq!(shape, "SELECT name FROM users WHERE id IN (?)");
/// ```
pub fn shape(text: &str, syntax: Syntax) -> String {
    let tokens = Lexer::new(text, syntax).significant();
    let mut writer = Writer {
        tokens: &tokens,
        dialect: syntax.dialect,
        out: String::with_capacity(text.len().min(1024) + 16),
        glued: true,
        called: false,
        level: Level::default(),
        outer: SmallVec::new(),
        items: SmallVec::new(),
    };
    for index in 0..tokens.len() {
        writer.write(index);
    }
    let length = writer.out.trim_end_matches(';').len();
    writer.out.truncate(length);
    writer.out
}

/// An item is compared with this many distinct ones before it, which keeps long lists linear.
const ITEMS_COMPARED: usize = 16;

const CAPITALS: Class = Class::RESERVED.or(Class::CAPITALS);

/// What is known within one pair of parentheses or brackets.
#[derive(Clone, Copy, Default)]
struct Level {
    list: List,
    /// It is one of the rows of `VALUES`.
    is_row: bool,
    /// MySQL: a comma here is followed by a table.
    lists_tables: bool,
    /// Where the current item starts in the output, its comma included.
    item_start: usize,
    /// Where this list's earlier items start in [`Writer::items`].
    first_item: usize,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum List {
    #[default]
    None,
    /// Of `IN (..)` or `ARRAY[..]`.
    Items,
    /// Of `VALUES`.
    Rows,
}

struct Writer<'t, 'a> {
    tokens: &'t [Token<'a>],
    dialect: Dialect,
    out: String,
    /// No space goes before the next token.
    glued: bool,
    /// No space goes before the next token if it is `(`.
    called: bool,
    level: Level,
    outer: SmallVec<[Level; 8]>,
    /// The distinct items written so far, of every open list.
    items: SmallVec<[Range<usize>; 8]>,
}

impl Writer<'_, '_> {
    fn write(&mut self, index: usize) {
        let tokens = self.tokens;
        let (token, previous) = (&tokens[index], tokens.before(index, 1));
        match token.kind {
            // MySQL joins adjacent strings.
            TokenKind::String if previous.kind == TokenKind::String => {}
            TokenKind::String | TokenKind::Number | TokenKind::Placeholder => self.push("?"),
            TokenKind::Word if self.is_value_word(index) => self.push("?"),
            TokenKind::Word if self.is_introducer(index) => {}
            TokenKind::Word => self.word(index),
            TokenKind::QuotedName => self.quoted_name(index),
            TokenKind::UserVariable | TokenKind::SystemVariable => self.variable(index),
            TokenKind::Operator => self.operator(index),
            TokenKind::OpenParen | TokenKind::OpenBracket => self.open(index),
            TokenKind::CloseParen | TokenKind::CloseBracket => self.close(index),
            TokenKind::Comma => {
                if self.level.list == List::Items {
                    self.end_item();
                }
                self.attach(",");
            }
            TokenKind::Dot => {
                self.attach(".");
                self.glued = true;
            }
            TokenKind::Semicolon if index == 0 || previous.kind == TokenKind::Semicolon => {}
            TokenKind::Semicolon => {
                self.level = Level { first_item: self.items.len(), ..Level::default() };
                self.attach(";");
            }
            _ => self.push(token.text),
        }
    }

    fn push(&mut self, text: &str) {
        if !self.glued {
            self.out.push(' ');
        }
        self.attach(text);
    }

    fn attach(&mut self, text: &str) {
        self.out.push_str(text);
        (self.glued, self.called) = (false, false);
    }

    /// Pushes `text` and returns the copy, for a change of case.
    fn push_mut(&mut self, text: &str) -> &mut str {
        self.push(text);
        let start = self.out.len() - text.len();
        &mut self.out[start..]
    }

    /// `NULL`, `TRUE` and `FALSE` as values, unlike in `IS NULL`; `DEFAULT` in a row.
    fn is_value_word(&self, index: usize) -> bool {
        let (token, previous) = (&self.tokens[index], self.tokens.before(index, 1));
        let value = token.is_any_word(&["null", "true", "false"])
            || self.level.is_row && token.is_word("default");
        value && previous.kind != TokenKind::Dot && !previous.is_any_word(&["is", "not"])
    }

    /// MySQL's `_utf8mb4'..'` is one literal.
    fn is_introducer(&self, index: usize) -> bool {
        self.dialect == Dialect::MySql
            && matches!(self.tokens.at(index + 1).kind, TokenKind::String | TokenKind::Number)
            && self.tokens[index]
                .is_any_word(&["_binary", "_utf8", "_utf8mb3", "_utf8mb4", "_latin1", "_ascii"])
    }

    fn word(&mut self, index: usize) {
        let tokens = self.tokens;
        let (token, previous) = (&tokens[index], tokens.before(index, 1));
        let class = Class::of(token.text, self.dialect);
        if !class.is(CAPITALS) || self.is_surely_a_name(index, class) {
            return self.name(index, token.text, class);
        }
        self.push_mut(token.text).make_ascii_uppercase();
        self.called = class.is(Class::FUNCTION);
        if token.is_word("select") {
            self.level.list = List::None;
        } else if token.is_any_word(&["values", "value"]) && previous.kind != TokenKind::Operator {
            self.start_rows(index);
        }
        if self.dialect == Dialect::MySql {
            if token.is_any_word(&["from", "update", "delete", "table", "tables"]) {
                self.level.lists_tables = !previous.is_any_word(&["key", "for"]);
            } else if token.is_any_word(&["select", "set", "where", "group", "order", "returning"])
            {
                self.level.lists_tables = false;
            }
        }
    }

    fn is_surely_a_name(&self, index: usize, class: Class) -> bool {
        self.tokens.before(index, 1).kind == TokenKind::Dot
            || !class.is(Class::RESERVED) && self.may_be_mysql_table(index)
    }

    /// MySQL's tables are case-sensitive, even those called `User` or `Session`.
    fn may_be_mysql_table(&self, index: usize) -> bool {
        #[rustfmt::skip]
        const BEFORE_TABLE: &[&str] = &[
            "from", "join", "straight_join", "into", "table", "tables", "exists", "references",
            "truncate", "insert", "replace", "ignore", "use", "database", "schema", "view", "describe",
        ];
        if self.dialect != Dialect::MySql {
            return false;
        }
        let tokens = self.tokens;
        let (token, previous) = (&tokens[index], tokens.before(index, 1));
        match previous.kind {
            _ if tokens.at(index + 1).kind == TokenKind::Dot => true,
            TokenKind::Dot => {
                self.level.lists_tables || tokens.before(index, 3).is_any_word(BEFORE_TABLE)
            }
            TokenKind::Comma | TokenKind::OpenParen => self.level.lists_tables,
            _ if token.is_any_word(&["lateral", "duplicate", "savepoint"]) => false,
            _ => {
                previous.is_any_word(BEFORE_TABLE)
                    || previous.is_word("update") && self.level.lists_tables
                    || previous.is_word("desc") && index == 1
                    || previous.is_any_word(&["on", "to", "like"])
                        && tokens[0]
                            .is_any_word(&["create", "alter", "drop", "rename", "grant", "revoke"])
            }
        }
    }

    fn name(&mut self, index: usize, text: &str, class: Class) {
        let tokens = self.tokens;
        let called = tokens.at(index + 1).kind == TokenKind::OpenParen;
        let folds = self.dialect == Dialect::Postgres
            || (class.is(CAPITALS.or(Class::KEYWORD)) || called && class.is(Class::FUNCTION))
                && !self.may_be_mysql_table(index);
        let copy = self.push_mut(text);
        if folds {
            copy.make_ascii_lowercase();
        }
        if called {
            let qualified = tokens.before(index, 1).kind == TokenKind::Dot;
            let previous = tokens.before(index, if qualified { 3 } else { 1 });
            self.called = !previous.is_any_word(&["into", "table", "exists", "references", "copy"]);
        }
    }

    /// Drops the quotes where the name means the same without them.
    fn quoted_name(&mut self, index: usize) {
        let token = &self.tokens[index];
        // An unclosed quote has swallowed the rest of the text, literals and all.
        let Some(name) = token.name() else {
            return self.push("?");
        };
        let plain = |byte: u8| match byte {
            b'A'..=b'Z' => self.dialect == Dialect::MySql,
            _ => matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_' | 0x80..),
        };
        let class = Class::of(&name, self.dialect);
        if name.bytes().all(plain)
            && name.starts_with(|first: char| !first.is_ascii_digit())
            && (!class.is(CAPITALS) || self.is_surely_a_name(index, class))
        {
            self.name(index, &name, class);
        } else {
            self.push(&super::quote_identifier(&name, self.dialect));
        }
    }

    /// Quoted text after `@` is a string to the server, and may be the host of an account.
    fn variable(&mut self, index: usize) {
        let token = &self.tokens[index];
        self.glued |= self.tokens.before(index, 1).kind == TokenKind::String;
        match token.text.find(['\'', '"', '`']) {
            Some(quote) => {
                self.push_mut(&token.text[..quote]).make_ascii_lowercase();
                let rest =
                    Token { kind: TokenKind::QuotedName, text: &token.text[quote..], ..*token };
                let name = rest.name().filter(|_| rest.text.starts_with('`'));
                self.attach(if name.is_some() { rest.text } else { "?" });
            }
            None => self.push_mut(token.text).make_ascii_lowercase(),
        }
    }

    fn operator(&mut self, index: usize) {
        let (token, next) = (&self.tokens[index], self.tokens.at(index + 1));
        if token.text == "::" {
            self.attach("::");
            self.glued = true;
        } else if !matches!(token.text, "-" | "+") || !self.starts_operand(index) {
            self.push(token.text);
        } else if next.kind != TokenKind::Number {
            self.push(token.text);
            // `--` would read as a comment.
            self.glued = next.kind != TokenKind::Operator;
        }
    }

    /// Whether a `+` or `-` at `index` is a sign.
    fn starts_operand(&self, index: usize) -> bool {
        #[rustfmt::skip]
        const BEFORE_OPERAND: &[&str] = &[
            "select", "where", "and", "or", "not", "on", "when", "then", "else", "case", "having", "by",
            "between", "limit", "default", "return", "returning", "like", "from", "for", "to",
            "distinct", "all", "with",
        ];
        let previous = self.tokens.before(index, 1);
        let own: &[&str] = match self.dialect {
            Dialect::Postgres => &["offset"],
            Dialect::MySql => &["interval", "div", "mod", "xor"],
        };
        match previous.kind {
            TokenKind::Word => {
                (previous.is_any_word(BEFORE_OPERAND) || previous.is_any_word(own))
                    && self.tokens.before(index, 2).kind != TokenKind::Dot
            }
            TokenKind::Operator | TokenKind::Comma => true,
            kind => matches!(kind, TokenKind::OpenParen | TokenKind::OpenBracket),
        }
    }

    fn starts_row(&self, index: usize) -> bool {
        let token = self.tokens.at(index);
        token.kind == TokenKind::OpenParen || token.is_word("row")
    }

    fn start_rows(&mut self, values: usize) {
        if self.starts_row(values + 1) {
            self.items.truncate(self.level.first_item);
            self.level.list = List::Rows;
            self.level.item_start = self.out.len();
        }
    }

    fn open(&mut self, index: usize) {
        let (token, previous) = (&self.tokens[index], self.tokens.before(index, 1));
        let is_list = if token.kind == TokenKind::OpenParen {
            self.glued |= self.called;
            previous.is_word("in")
        } else {
            let nested = matches!(previous.kind, TokenKind::OpenBracket | TokenKind::Comma);
            self.glued |= !nested;
            nested || previous.is_word("array")
        };
        self.push(token.text);
        self.glued = true;
        let level = Level {
            list: if is_list { List::Items } else { List::None },
            is_row: self.level.list == List::Rows,
            lists_tables: self.level.lists_tables
                && (previous.kind == TokenKind::Comma || previous.is_any_word(&["from", "join"])),
            item_start: self.out.len(),
            first_item: self.items.len(),
        };
        self.outer.push(std::mem::replace(&mut self.level, level));
    }

    fn close(&mut self, index: usize) {
        if self.level.list == List::Items {
            if self.tokens.before(index, 1).kind == TokenKind::OpenBracket {
                self.push("?");
            }
            self.end_item();
        }
        self.attach(self.tokens[index].text);
        self.items.truncate(self.level.first_item);
        self.level = self.outer.pop().unwrap_or_default();
        if self.level.list == List::Rows {
            self.end_item();
            if self.tokens.at(index + 1).kind != TokenKind::Comma || !self.starts_row(index + 2) {
                self.level.list = List::None;
            }
        }
    }

    /// Takes the item just written back out if its list already has the like.
    fn end_item(&mut self) {
        let written = &self.out[self.level.item_start..];
        let item = written.trim_start_matches([',', ' ']);
        let earlier = &self.items[self.level.first_item..];
        if earlier.iter().any(|range| self.out[range.clone()] == *item) {
            self.out.truncate(self.level.item_start);
        } else if earlier.len() < ITEMS_COMPARED {
            self.items.push(self.out.len() - item.len()..self.out.len());
        }
        self.level.item_start = self.out.len();
    }
}
