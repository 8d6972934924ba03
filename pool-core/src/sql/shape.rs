//! A statement without its values, written out tidily.

use std::ops::Range;

use smallvec::SmallVec;

use super::token::Tokens;
use super::window::{DEEPEST, Walk, Window};
use super::words::Class;
use super::{Analysis, Command, Dialect, Lexer, Syntax, Token, TokenKind};

/// The text with its values, comments and spelling taken out, so that runs of one statement merge.
///
/// Literals and placeholders become `?`. Repeated items of an `IN` list, an `ARRAY[..]` or the rows
/// of `VALUES` are written once. Different tables, columns and operators stay different.
///
/// A shape of over 256 KiB has a hash in place of its middle. A shape ends after 10,000 open
/// parentheses, and after the first string of a text whose
/// [quoting may be broken](Analysis::may_have_broken_quoting). All these are [cut short](is_cut_short).
///
/// ```
/// use pool_core::sql::{Dialect, Syntax, shape};
///
/// let text = "select name from Users where id in (1,2,-3) -- admin";
/// let shape = shape(text, Syntax::new(Dialect::Postgres));
/// assert_eq!(shape, "SELECT name FROM users WHERE id IN (?)");
/// ```
pub fn shape(text: &str, syntax: Syntax) -> String {
    Analysis::of(text, syntax).shape(text).to_owned()
}

/// Whether a shape leaves out a part of its text, and so could be that of quite another statement.
pub fn is_cut_short(shape: &str) -> bool {
    shape.contains(CUT)
}

/// Writes the shape of `text`, of which only `safe_length` bytes may be shown.
pub(super) fn write(text: &str, syntax: Syntax, safe_length: Option<usize>) -> String {
    let shown = &text[..safe_length.unwrap_or(text.len())];
    let mut window = Window::new(Lexer::new(shown, syntax));
    let mut writer = Writer {
        dialect: syntax.dialect,
        command: Command::of(&window.peek(0)),
        out: String::with_capacity(text.len().min(1024) + 16),
        glued: true,
        called: false,
        level: Level::default(),
        outer: SmallVec::new(),
        items: SmallVec::new(),
        left_out: None,
    };
    while !window.rest().is_empty() && writer.outer.len() <= DEEPEST {
        let (tokens, index) = window.view();
        let token = &tokens[index];
        if token.text.len() > LONGEST
            && !matches!(token.kind, TokenKind::String | TokenKind::Number)
        {
            writer.left_out = Some(hash(writer.left_out, token.text));
        } else {
            writer.write(tokens, index);
        }
        if writer.out.len() > LONGEST {
            writer.drop_middle();
        }
        window.advance(1);
    }
    let mut shape = writer.out;
    shape.truncate(shape.trim_end_matches(';').len());
    if let Some(hash) = writer.left_out {
        shape.insert_str(shape.floor_char_boundary(KEPT), &format!("{CUT} {hash:016x}{CUT} "));
    }
    if shown.len() < text.len() || !window.rest().is_empty() {
        shape += CUT;
    }
    shape
}

const LONGEST: usize = 256 << 10;
/// How much of each end a longer shape keeps at least.
const KEPT: usize = 64 << 10;
const CUT: &str = " …";

/// Adds `text` to an FNV-1a hash, which is the same in every process.
fn hash(so_far: Option<u64>, text: &str) -> u64 {
    let start = so_far.unwrap_or(0xcbf2_9ce4_8422_2325);
    text.bytes().fold(start, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3))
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

struct Writer {
    dialect: Dialect,
    /// The text's first word.
    command: Command,
    out: String,
    /// No space goes before the next token.
    glued: bool,
    /// No space goes before the next token if it is `(`.
    called: bool,
    level: Level,
    outer: SmallVec<[Level; 8]>,
    /// The distinct items written so far, of every open list.
    items: SmallVec<[Range<usize>; 8]>,
    /// The hash of what has been left out for its length.
    left_out: Option<u64>,
}

impl Writer {
    fn write(&mut self, tokens: &[Token<'_>], index: usize) {
        let (token, previous) = (&tokens[index], tokens.before(index, 1));
        match token.kind {
            // MySQL joins adjacent strings.
            TokenKind::String if previous.kind == TokenKind::String => {}
            TokenKind::String | TokenKind::Number | TokenKind::Placeholder => self.push("?"),
            TokenKind::Word if self.is_value_word(tokens, index) => self.push("?"),
            TokenKind::Word if self.is_introducer(tokens, index) => {}
            TokenKind::Word => self.word(tokens, index),
            TokenKind::QuotedName => self.quoted_name(tokens, index),
            TokenKind::UserVariable | TokenKind::SystemVariable => self.variable(tokens, index),
            TokenKind::Operator => self.operator(tokens, index),
            TokenKind::OpenParen | TokenKind::OpenBracket => self.open(tokens, index),
            TokenKind::CloseParen | TokenKind::CloseBracket => self.close(tokens, index),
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

    /// Makes room in the output. The open lists start afresh, since their items have moved.
    fn drop_middle(&mut self) {
        let middle =
            self.out.floor_char_boundary(KEPT)..self.out.floor_char_boundary(self.out.len() - KEPT);
        self.left_out = Some(hash(self.left_out, &self.out[middle.clone()]));
        self.out.drain(middle);
        self.items.clear();
        for level in self.outer.iter_mut().chain([&mut self.level]) {
            (level.item_start, level.first_item) = (self.out.len(), 0);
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
    fn is_value_word(&self, tokens: &[Token<'_>], index: usize) -> bool {
        let (token, previous) = (&tokens[index], tokens.before(index, 1));
        let value = token.is_any_word(&["null", "true", "false"])
            || self.level.is_row && token.is_word("default");
        value && previous.kind != TokenKind::Dot && !previous.is_any_word(&["is", "not"])
    }

    /// MySQL's `_utf8mb4'..'` is one literal.
    fn is_introducer(&self, tokens: &[Token<'_>], index: usize) -> bool {
        self.dialect == Dialect::MySql
            && matches!(tokens.at(index + 1).kind, TokenKind::String | TokenKind::Number)
            && tokens[index]
                .is_any_word(&["_binary", "_utf8", "_utf8mb3", "_utf8mb4", "_latin1", "_ascii"])
    }

    fn word(&mut self, tokens: &[Token<'_>], index: usize) {
        let (token, previous) = (&tokens[index], tokens.before(index, 1));
        let class = Class::of(token.text, self.dialect);
        if !class.is(CAPITALS) || self.is_surely_a_name(tokens, index, class) {
            return self.name(tokens, index, token.text, class);
        }
        self.push_mut(token.text).make_ascii_uppercase();
        self.called = class.is(Class::FUNCTION);
        if token.is_word("select") {
            self.level.list = List::None;
        } else if token.is_any_word(&["values", "value"]) && previous.kind != TokenKind::Operator {
            self.start_rows(tokens, index);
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

    fn is_surely_a_name(&self, tokens: &[Token<'_>], index: usize, class: Class) -> bool {
        tokens.before(index, 1).kind == TokenKind::Dot
            || !class.is(Class::RESERVED) && self.may_be_mysql_table(tokens, index)
    }

    /// MySQL's tables are case-sensitive, even those called `User` or `Session`.
    fn may_be_mysql_table(&self, tokens: &[Token<'_>], index: usize) -> bool {
        #[rustfmt::skip]
        const BEFORE_TABLE: &[&str] = &[
            "from", "join", "straight_join", "into", "table", "tables", "exists", "references",
            "truncate", "insert", "replace", "ignore", "use", "database", "schema", "view", "describe",
        ];
        if self.dialect != Dialect::MySql {
            return false;
        }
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
                        && matches!(
                            self.command,
                            Command::Create
                                | Command::Alter
                                | Command::Drop
                                | Command::Rename
                                | Command::Grant
                                | Command::Revoke
                        )
            }
        }
    }

    fn name(&mut self, tokens: &[Token<'_>], index: usize, text: &str, class: Class) {
        let called = tokens.at(index + 1).kind == TokenKind::OpenParen;
        let folds = self.dialect != Dialect::MySql
            || (class.is(CAPITALS.or(Class::KEYWORD)) || called && class.is(Class::FUNCTION))
                && !self.may_be_mysql_table(tokens, index);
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
    fn quoted_name(&mut self, tokens: &[Token<'_>], index: usize) {
        let token = &tokens[index];
        // An unclosed quote has swallowed the rest of the text, literals and all.
        let Some(name) = token.name() else {
            return self.push("?");
        };
        // In some databases brackets hold an array's values, not a name.
        if token.text.starts_with('[')
            && !(name.starts_with(|first: char| !first.is_ascii_digit())
                && name.chars().all(|letter| letter.is_alphanumeric() || letter == '_'))
        {
            return self.push("?");
        }
        let plain = |byte: u8| match byte {
            b'A'..=b'Z' => self.dialect == Dialect::MySql,
            _ => matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_' | 0x80..),
        };
        let class = Class::of(&name, self.dialect);
        if name.bytes().all(plain)
            && name.starts_with(|first: char| !first.is_ascii_digit())
            && (!class.is(CAPITALS) || self.is_surely_a_name(tokens, index, class))
        {
            self.name(tokens, index, &name, class);
        } else {
            self.push(&super::quote_identifier(&name, self.dialect));
        }
    }

    /// Quoted text after `@` is a string to the server, and may be the host of an account.
    fn variable(&mut self, tokens: &[Token<'_>], index: usize) {
        let token = &tokens[index];
        self.glued |= tokens.before(index, 1).kind == TokenKind::String;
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

    fn operator(&mut self, tokens: &[Token<'_>], index: usize) {
        let (token, next) = (&tokens[index], tokens.at(index + 1));
        if token.text == "::" {
            self.attach("::");
            self.glued = true;
        } else if !matches!(token.text, "-" | "+") || !self.starts_operand(tokens, index) {
            self.push(token.text);
        } else if next.kind != TokenKind::Number {
            self.push(token.text);
            // `--` would read as a comment.
            self.glued = next.kind != TokenKind::Operator;
        }
    }

    /// Whether a `+` or `-` at `index` is a sign.
    fn starts_operand(&self, tokens: &[Token<'_>], index: usize) -> bool {
        #[rustfmt::skip]
        const BEFORE_OPERAND: &[&str] = &[
            "select", "where", "and", "or", "not", "on", "when", "then", "else", "case", "having", "by",
            "between", "limit", "default", "return", "returning", "like", "from", "for", "to",
            "distinct", "all", "with",
        ];
        let previous = tokens.before(index, 1);
        let own: &[&str] = match self.dialect {
            Dialect::Postgres | Dialect::Standard => &["offset"],
            Dialect::MySql => &["interval", "div", "mod", "xor"],
        };
        match previous.kind {
            TokenKind::Word => {
                (previous.is_any_word(BEFORE_OPERAND) || previous.is_any_word(own))
                    && tokens.before(index, 2).kind != TokenKind::Dot
            }
            TokenKind::Operator | TokenKind::Comma => true,
            kind => matches!(kind, TokenKind::OpenParen | TokenKind::OpenBracket),
        }
    }

    fn starts_row(&self, tokens: &[Token<'_>], index: usize) -> bool {
        let token = tokens.at(index);
        token.kind == TokenKind::OpenParen || token.is_word("row")
    }

    fn start_rows(&mut self, tokens: &[Token<'_>], values: usize) {
        if self.starts_row(tokens, values + 1) {
            self.items.truncate(self.level.first_item);
            self.level.list = List::Rows;
            self.level.item_start = self.out.len();
        }
    }

    fn open(&mut self, tokens: &[Token<'_>], index: usize) {
        let (token, previous) = (&tokens[index], tokens.before(index, 1));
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

    fn close(&mut self, tokens: &[Token<'_>], index: usize) {
        if self.level.list == List::Items {
            if tokens.before(index, 1).kind == TokenKind::OpenBracket {
                self.push("?");
            }
            self.end_item();
        }
        self.attach(tokens[index].text);
        self.items.truncate(self.level.first_item);
        self.level = self.outer.pop().unwrap_or_default();
        if self.level.list == List::Rows {
            self.end_item();
            if tokens.at(index + 1).kind != TokenKind::Comma || !self.starts_row(tokens, index + 2)
            {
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
