//! From the text that the server gives for a routine, a trigger or a view, to its code.

use pool_core::catalog::{Code, Name};
use pool_core::sql::{Analysis, Dialect, Lexer, ObjectKind, Syntax, TokenKind, body_start};

use crate::session::wire::syntax_of;

/// The code in a `CREATE` statement that was run under `sql_mode`. `None` if it cannot be read.
pub(super) fn stored(statement: &str, sql_mode: &str, schema: &str) -> Option<Code> {
    // That is another language.
    if sql_mode.contains("ORACLE") {
        return None;
    }
    let syntax = syntax_of(sql_mode);
    let tokens = Lexer::new(statement, syntax).significant();
    let (header, body) = tokens.split_at_checked(body_start(&tokens, Dialect::MySql)?)?;
    let (mut parameters, mut depth, mut is_expected) = (Vec::new(), 0, false);
    for token in header {
        match token.kind {
            TokenKind::OpenParen => (depth, is_expected) = (depth + 1, depth == 0),
            TokenKind::CloseParen if depth == 1 => break,
            TokenKind::CloseParen => depth -= 1,
            TokenKind::Comma => is_expected = depth == 1,
            _ if token.is_any_word(&["in", "out", "inout"]) => {}
            _ if std::mem::take(&mut is_expected) => parameters.push(token.name()?.into_owned()),
            _ => {}
        }
    }
    let text = statement.get(body.first()?.offset..)?;
    Some(Code { parameters, syntax, ..printed(text, schema) })
}

/// A view's query or a column's default, which the server prints in its usual syntax.
pub(super) fn printed(text: &str, schema: &str) -> Code {
    Code {
        text: text.to_owned(),
        parameters: Vec::new(),
        syntax: Syntax::new(Dialect::MySql),
        schema: Some(schema.into()),
        is_immutable: false,
    }
}

/// The tables that a view's query reads, any of which a write through it may change.
pub(super) fn tables(query: &Code) -> Vec<Name> {
    let analysis = Analysis::of(&query.text, query.syntax);
    let tables = analysis.references().iter().filter(|it| it.kind == ObjectKind::Table);
    tables
        .map(|table| Name {
            kind: table.kind,
            schema: table.schema.clone().or_else(|| query.schema.clone()),
            name: table.name.clone(),
        })
        .collect()
}
