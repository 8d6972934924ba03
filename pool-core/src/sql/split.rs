//! Finding where statements end.
//!
//! A semicolon taken for part of a routine's body would hide the statement after it. So bodies are
//! followed by their grammar, not by counting `BEGIN` and `END`, which can also be names.

use super::token::Tokens;
use super::{Dialect, Token, TokenKind};

/// Splits a text's [significant](super::Lexer::significant) tokens into its non-empty statements,
/// without their closing semicolons. A routine's body stays within its statement.
pub fn split_statements<'t, 'a>(
    mut tokens: &'t [Token<'a>],
    dialect: Dialect,
) -> impl Iterator<Item = &'t [Token<'a>]> {
    std::iter::from_fn(move || {
        tokens = &tokens[tokens.iter().position(|token| token.kind != TokenKind::Semicolon)?..];
        let end = match dialect {
            Dialect::Postgres => postgres_end(tokens),
            Dialect::MySql => mysql_end(tokens),
        };
        let (statement, rest) = tokens.split_at(end);
        tokens = rest;
        Some(statement)
    })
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

fn next_semicolon(tokens: &[Token<'_>], from: usize) -> usize {
    let found = tokens.from(from).iter().position(|token| token.kind == TokenKind::Semicolon);
    found.map_or(tokens.len(), |at| from + at)
}

fn postgres_end(tokens: &[Token<'_>]) -> usize {
    if !tokens.at(0).is_word("create") {
        return next_semicolon(tokens, 0);
    }
    let kind = tokens.at(object_kind(tokens));
    let (rule, routine) = (kind.is_word("rule"), kind.is_any_word(&["function", "procedure"]));
    let (mut depth, mut in_body) = (0_usize, false);
    for (index, token) in tokens.iter().enumerate() {
        match token.kind {
            TokenKind::OpenParen => depth += 1,
            TokenKind::CloseParen => depth = depth.saturating_sub(1),
            TokenKind::Semicolon if in_body => in_body = !tokens.at(index + 1).is_word("end"),
            TokenKind::Semicolon if !(rule && depth > 0) => return index,
            TokenKind::Word if routine && depth == 0 && !in_body => {
                in_body = token.is_word("atomic")
                    && tokens.before(index, 1).is_word("begin")
                    && !tokens.at(index + 1).is_word("end");
            }
            _ => {}
        }
    }
    tokens.len()
}

fn mysql_end(tokens: &[Token<'_>]) -> usize {
    match body_start(tokens, Dialect::MySql) {
        Some(start) => mysql_body_end(tokens, start),
        None => next_semicolon(tokens, 0),
    }
}

/// Where the body starts, if `tokens` begin with a routine, trigger, event or compound statement
/// whose body is not in a string.
pub fn body_start(tokens: &[Token<'_>], dialect: Dialect) -> Option<usize> {
    let first = tokens.at(0);
    if first.is_any_word(&["create", "alter"]) {
        let head = &tokens[..next_semicolon(tokens, 0)];
        match dialect {
            Dialect::MySql => mysql_body_start(head),
            Dialect::Postgres => head
                .windows(2)
                .position(|pair| pair[0].is_word("begin") && pair[1].is_word("atomic"))
                .filter(|_| head.at(object_kind(head)).is_any_word(&["function", "procedure"])),
        }
    } else if dialect == Dialect::Postgres {
        None
    } else if first.is_word("begin") {
        tokens.at(1).is_word("not").then_some(0)
    } else {
        // MariaDB runs compound statements outside routines too.
        first.is_any_word(MYSQL_BLOCKS).then_some(0)
    }
}

const MYSQL_BLOCKS: &[&str] = &["begin", "if", "case", "loop", "while", "repeat", "for"];

fn mysql_body_start(head: &[Token<'_>]) -> Option<usize> {
    #[rustfmt::skip]
    const CHARACTERISTICS: &[&str] = &[
        "comment", "language", "sql", "not", "deterministic", "contains", "no", "reads", "modifies",
        "data", "security", "definer", "invoker",
    ];
    let kind = object_kind(head);
    let find = |from, accept: &dyn Fn(usize) -> bool| (from..head.len()).find(|&at| accept(at));
    if head.at(kind).is_word("event") {
        let is_name = |at| {
            let previous = head.before(at, 1);
            previous.kind == TokenKind::Dot || previous.is_any_word(&["event", "exists", "to"])
        };
        return Some(find(kind, &|at| head[at].is_word("do") && !is_name(at))? + 1);
    }
    if head.at(kind).is_word("trigger") {
        let body =
            find(kind, &|at| head[at].is_word("each") && head.at(at + 1).is_word("row"))? + 2;
        let ordered = head.at(body).is_any_word(&["follows", "precedes"]);
        return Some(if ordered { body + 2 } else { body });
    }
    if !head.at(kind).is_any_word(&["procedure", "function"]) {
        return None;
    }
    let mut depth = 0_usize;
    let after_parameters = 1
        + (kind..head.len()).find(|&at| {
            depth += usize::from(head[at].kind == TokenKind::OpenParen);
            let closes = head[at].kind == TokenKind::CloseParen;
            depth = depth.saturating_sub(usize::from(closes));
            closes && depth == 0
        })?;
    if head.at(kind).is_word("function") {
        // The body must return a value, so it is a RETURN or a block.
        let starts = |at| head.at(at).is_word("return") || head.at(at).is_any_word(MYSQL_BLOCKS);
        return find(after_parameters, &starts);
    }
    find(after_parameters, &|at| {
        head[at].kind != TokenKind::String && !head[at].is_any_word(CHARACTERISTICS)
    })
}

/// Walks from the start of one statement in the body to the next until every block is closed.
fn mysql_body_end(tokens: &[Token<'_>], mut index: usize) -> usize {
    let mut depth = 0_usize;
    while let Some(token) = tokens.get(index) {
        if token.kind == TokenKind::Semicolon {
            if depth == 0 {
                return index;
            }
            index += 1;
        } else if tokens.at(index + 1).text == ":" {
            index += 2;
        } else if token.is_any_word(&["begin", "loop", "repeat"]) {
            depth += 1;
            index += if tokens.at(index + 1).is_word("not") { 3 } else { 1 };
        } else if token.is_any_word(&["if", "case", "while", "for"]) {
            depth += 1;
            let keyword = if token.is_any_word(&["if", "case"]) { "then" } else { "do" };
            index = after_condition(tokens, index + 1, keyword);
        } else if token.is_any_word(&["elseif", "when"]) {
            index = after_condition(tokens, index + 1, "then");
        } else if token.is_word("else") {
            index += 1;
        } else if token.is_word("declare")
            && tokens.at(index + 1).is_any_word(&["continue", "exit", "undo"])
        {
            index = after_handler_conditions(tokens, index + 4);
        } else {
            // `UNTIL ... END REPEAT` closes its block as `END` does.
            depth = depth.saturating_sub(usize::from(token.is_any_word(&["end", "until"])));
            index = next_semicolon(tokens, index);
        }
    }
    tokens.len()
}

/// The index after the `keyword` that ends a condition, passing over `CASE` expressions.
fn after_condition(tokens: &[Token<'_>], from: usize, keyword: &str) -> usize {
    let mut cases = 0_usize;
    for (index, token) in tokens.iter().enumerate().skip(from) {
        if token.kind == TokenKind::Semicolon {
            return index;
        } else if tokens.before(index, 1).kind == TokenKind::Dot {
            continue;
        } else if token.is_word("case") {
            cases += 1;
        } else if token.is_word("end") {
            cases = cases.saturating_sub(1);
        } else if cases == 0 && token.is_word(keyword) {
            return index + 1;
        }
    }
    tokens.len()
}

/// Passes a list such as `NOT FOUND, SQLSTATE VALUE '23000', 1062`.
fn after_handler_conditions(tokens: &[Token<'_>], mut index: usize) -> usize {
    loop {
        index += usize::from(tokens.at(index).is_any_word(&["not", "sqlstate"]));
        index += if tokens.at(index + 1).kind == TokenKind::String { 2 } else { 1 };
        if tokens.at(index).kind != TokenKind::Comma {
            return index;
        }
        index += 1;
    }
}
