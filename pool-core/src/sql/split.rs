//! Finding where statements end.
//!
//! A semicolon taken for part of a routine's body would hide the statement after it. So bodies are
//! followed by their grammar, not by counting `BEGIN` and `END`, which can also be names.

use super::token::Tokens;
use super::window::Walk;
use super::{Dialect, Token, TokenKind};

/// Where the body starts among the [significant](super::Lexer::significant) `tokens`, if they begin
/// with a routine, trigger, event or compound statement whose body is not in a string.
pub fn body_start(tokens: &[Token<'_>], dialect: Dialect) -> Option<usize> {
    let offset = pass_statement(&mut &*tokens, dialect)?;
    Some(tokens.partition_point(|token| token.offset < offset))
}

/// In a `CREATE`, `ALTER` or `DROP`, the index of the word that says what kind of thing it concerns.
pub fn object_kind(tokens: &[Token<'_>]) -> usize {
    #[rustfmt::skip]
    const MODIFIERS: &[&str] = &[
        "or", "replace", "global", "local", "temp", "temporary", "unlogged", "unique", "fulltext",
        "spatial", "materialized", "recursive", "foreign", "constraint", "algorithm", "definer",
        "sql", "security", "invoker", "aggregate", "online", "ignore",
    ];
    let mut index = 1;
    loop {
        let token = tokens.at(index);
        index += match token.kind {
            TokenKind::Word if token.is_any_word(MODIFIERS) => 1,
            // The rest of `DEFINER = user@host` or `DEFINER = CURRENT_USER()`.
            TokenKind::Operator if tokens.at(index + 1).kind != TokenKind::Semicolon => 2,
            TokenKind::UserVariable | TokenKind::OpenParen | TokenKind::CloseParen => 1,
            _ => return index,
        };
    }
}

/// Moves from a statement's start to its end. Gives the offset of its body, if it has one.
pub(super) fn pass_statement<'a>(walk: &mut impl Walk<'a>, dialect: Dialect) -> Option<usize> {
    match dialect {
        Dialect::Postgres if walk.peek(0).is_word("create") => pass_postgres_create(walk),
        Dialect::MySql if seek_mysql_body(walk) => {
            let body = walk.rest().first().map(|token| token.offset);
            pass_mysql_body(walk);
            body
        }
        _ => {
            walk.seek(|_| false);
            None
        }
    }
}

fn pass_postgres_create<'a>(walk: &mut impl Walk<'a>) -> Option<usize> {
    let kind = walk.peek(object_kind(walk.rest()));
    let (rule, routine) = (kind.is_word("rule"), kind.is_any_word(&["function", "procedure"]));
    let (mut depth, mut in_body, mut body) = (0_usize, false, None);
    while let Some(token) = walk.rest().first() {
        match token.kind {
            TokenKind::OpenParen => depth += 1,
            TokenKind::CloseParen => depth = depth.saturating_sub(1),
            TokenKind::Semicolon if in_body => in_body = !walk.peek(1).is_word("end"),
            TokenKind::Semicolon if !(rule && depth > 0) => break,
            TokenKind::Word if routine && depth == 0 && !in_body => {
                in_body = token.is_word("begin")
                    && walk.peek(1).is_word("atomic")
                    && !walk.peek(2).is_word("end");
                body = body.or(in_body.then_some(token.offset));
            }
            _ => {}
        }
        walk.advance(1);
    }
    body
}

const MYSQL_BLOCKS: &[&str] = &["begin", "if", "case", "loop", "while", "repeat", "for"];

/// Whether `tokens` begin with one of the compound statements that MariaDB runs outside routines too.
pub(super) fn is_mysql_compound(tokens: &[Token<'_>]) -> bool {
    let first = tokens.at(0);
    first.is_any_word(MYSQL_BLOCKS) && (!first.is_word("begin") || tokens.at(1).is_word("not"))
}

/// Moves to the start of the statement's body. Without one, it stays within the statement.
fn seek_mysql_body<'a>(walk: &mut impl Walk<'a>) -> bool {
    #[rustfmt::skip]
    const CHARACTERISTICS: &[&str] = &[
        "comment", "language", "sql", "not", "deterministic", "contains", "no", "reads", "modifies",
        "data", "security", "definer", "invoker",
    ];
    if !walk.peek(0).is_any_word(&["create", "alter"]) {
        return is_mysql_compound(walk.rest());
    }
    walk.advance(object_kind(walk.rest()));
    let kind = walk.peek(0);
    if kind.is_word("event") {
        let found = walk.seek(|rest| {
            let before_name = rest.at(0).kind == TokenKind::Dot
                || rest.at(0).is_any_word(&["event", "exists", "to"]);
            rest.at(1).is_word("do") && !before_name
        });
        walk.advance(if found { 2 } else { 0 });
        return found;
    }
    if kind.is_word("trigger") {
        let found = walk.seek(|rest| rest.at(0).is_word("each") && rest.at(1).is_word("row"));
        if found {
            let ordered = walk.peek(2).is_any_word(&["follows", "precedes"])
                && walk.peek(3).kind != TokenKind::Semicolon;
            walk.advance(if ordered { 4 } else { 2 });
        }
        return found;
    }
    let mut depth = 0_usize;
    let closes_parameters = |rest: &[Token<'_>]| {
        depth += usize::from(rest.at(0).kind == TokenKind::OpenParen);
        let closes = rest.at(0).kind == TokenKind::CloseParen;
        depth = depth.saturating_sub(usize::from(closes));
        closes && depth == 0
    };
    if !kind.is_any_word(&["procedure", "function"]) || !walk.seek(closes_parameters) {
        return false;
    }
    walk.advance(1);
    if kind.is_word("function") {
        // The body must return a value, so it is a RETURN or a block.
        return walk.seek(|rest| rest[0].is_word("return") || rest[0].is_any_word(MYSQL_BLOCKS));
    }
    walk.seek(|rest| rest[0].kind != TokenKind::String && !rest[0].is_any_word(CHARACTERISTICS))
}

/// Walks from the start of one statement in the body to the next until every block is closed.
fn pass_mysql_body<'a>(walk: &mut impl Walk<'a>) {
    let mut depth = 0_usize;
    while let Some(&token) = walk.rest().first() {
        let next = walk.peek(1);
        if token.kind == TokenKind::Semicolon {
            if depth == 0 {
                return;
            }
            walk.advance(1);
        } else if next.text == ":" {
            walk.advance(2);
        } else if token.is_any_word(&["begin", "loop", "repeat"]) {
            depth += 1;
            walk.advance(if next.is_word("not") { 3 } else { 1 });
        } else if token.is_any_word(&["if", "case", "while", "for"]) {
            depth += 1;
            pass_condition(walk, if token.is_any_word(&["if", "case"]) { "then" } else { "do" });
        } else if token.is_any_word(&["elseif", "when"]) {
            pass_condition(walk, "then");
        } else if token.is_word("else") {
            walk.advance(1);
        } else if !pass_handler(walk) {
            // `UNTIL ... END REPEAT` closes its block as `END` does.
            depth = depth.saturating_sub(usize::from(token.is_any_word(&["end", "until"])));
            walk.seek(|_| false);
        }
    }
}

/// Moves from the word that leads a condition past the `keyword` that ends it.
fn pass_condition<'a>(walk: &mut impl Walk<'a>, keyword: &str) {
    let mut cases = OpenCases::default();
    if walk.seek(|rest| cases.is_outside(rest.at(0), rest.at(1)) && rest.at(1).is_word(keyword)) {
        walk.advance(2);
    }
}

/// Counts the open `CASE` expressions, whose `THEN` does not end a condition.
#[derive(Default)]
pub(super) struct OpenCases(usize);

impl OpenCases {
    /// Takes in the next token, and says whether it could be a keyword outside any `CASE`.
    pub(super) fn is_outside(&mut self, previous: &Token<'_>, token: &Token<'_>) -> bool {
        if previous.kind == TokenKind::Dot {
            return false;
        }
        self.0 += usize::from(token.is_word("case"));
        self.0 = self.0.saturating_sub(usize::from(token.is_word("end")));
        self.0 == 0
    }
}

/// If MySQL's `DECLARE EXIT HANDLER FOR NOT FOUND, SQLSTATE VALUE '23000', 1062` or the like starts
/// here, moves to the handler's statement.
pub(super) fn pass_handler<'a>(walk: &mut impl Walk<'a>) -> bool {
    if !walk.peek(0).is_word("declare") || !walk.peek(1).is_any_word(&["continue", "exit", "undo"])
    {
        return false;
    }
    walk.advance(4);
    loop {
        walk.advance(usize::from(walk.peek(0).is_any_word(&["not", "sqlstate"])));
        walk.advance(if walk.peek(1).kind == TokenKind::String { 2 } else { 1 });
        if walk.peek(0).kind != TokenKind::Comma {
            return true;
        }
        walk.advance(1);
    }
}
