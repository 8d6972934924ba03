//! The server's `init_connect`, which it runs at login and not after a reset.

use pool_core::sql::{Effects, Lexer, Syntax, Token, TokenKind};

/// The variables that `script` sets, as expressions that read them. `None` if it does anything else,
/// so that running it again could not be shown to bring back a session's state at login.
pub(super) fn variables(script: &str, syntax: Syntax, is_mariadb: bool) -> Option<Vec<String>> {
    let effects = Effects::of(script, syntax);
    // That rules out stored functions and global variables. Turning autocommit on is no write.
    if !effects.read_only {
        return None;
    }
    let tokens: Vec<_> = Lexer::new(script, syntax).filter(|token| !token.is_trivia()).collect();
    let mut variables = Vec::new();
    for statement in tokens.split(|token| token.kind == TokenKind::Semicolon) {
        match statement {
            [] => {}
            [set, _, what, ..] if set.is_word("set") && what.is_word("transaction") => {
                let prefix = if is_mariadb { "tx" } else { "transaction" };
                variables.extend(["isolation", "read_only"].map(|it| format!("@@{prefix}_{it}")));
            }
            [set, assignments @ ..] if set.is_word("set") => {
                let mut depth = 0;
                let is_separator = |token: &Token<'_>| {
                    depth += i32::from(token.kind == TokenKind::OpenParen);
                    depth -= i32::from(token.kind == TokenKind::CloseParen);
                    depth == 0 && token.kind == TokenKind::Comma
                };
                for assignment in assignments.split(is_separator) {
                    variables.push(target(assignment)?);
                }
            }
            _ => return None,
        }
    }
    Some(variables)
}

fn target(assignment: &[Token<'_>]) -> Option<String> {
    let assigns = |token: &Token<'_>| token.text.starts_with('=') || token.text.starts_with(":=");
    match assignment {
        [scope, rest @ ..] if scope.is_any_word(&["session", "local"]) => target(rest),
        [first, ..] if first.is_any_word(&["names", "character", "charset"]) => {
            Some("@@collation_connection".to_owned())
        }
        [name, sign, ..] if assigns(sign) => match name.kind {
            TokenKind::UserVariable | TokenKind::SystemVariable => Some(name.text.to_owned()),
            TokenKind::Word => Some(format!("@@{}", name.text)),
            _ => None,
        },
        _ => None,
    }
}
