//! `db.query.summary`: a statement's operation and its first target.

use pool_core::sql::{Lexer, Syntax, Token, TokenKind};

use crate::text::abridge;

const LONGEST: usize = 255;
const MODIFIERS: &[&str] = &["ONLY", "LATERAL", "IGNORE", "LOW_PRIORITY"];

/// Reads the shape and not the text, so that no literal can be taken for a name.
pub(super) fn summary(verb: &str, shape: &str, syntax: Syntax) -> String {
    let before_target = match verb {
        "SELECT" | "DELETE" => "FROM",
        "INSERT" | "REPLACE" | "MERGE" => "INTO",
        "UPDATE" | "CALL" | "COPY" => verb,
        _ => return verb.to_owned(),
    };
    let mut tokens = Lexer::new(shape, syntax);
    let (mut depth, mut compares) = (0_usize, false);
    for token in tokens.by_ref().filter(|token| !token.is_trivia()) {
        match token.kind {
            TokenKind::OpenParen => depth += 1,
            TokenKind::CloseParen => depth = depth.saturating_sub(1),
            TokenKind::Semicolon => return verb.to_owned(),
            _ if depth == 0 && !compares && token.is_word(before_target) => break,
            _ => {}
        }
        // As in `a IS DISTINCT FROM b`.
        compares = token.is_word("DISTINCT");
    }
    let is_in_name = |token: &Token<'_>| {
        matches!(token.kind, TokenKind::Word | TokenKind::QuotedName | TokenKind::Dot)
    };
    let name = tokens.skip_while(|token| token.is_trivia() || token.is_any_word(MODIFIERS));
    let target: String = name.take_while(is_in_name).map(|token| token.text).collect();
    abridge(format!("{verb} {target}").trim_end(), LONGEST)
}

#[cfg(test)]
mod tests {
    use pool_core::sql::{Dialect, shape};

    use super::*;

    #[test]
    fn the_target_is_the_outer_statements_first_table() {
        let syntax = Syntax::new(Dialect::Postgres);
        for (text, expected) in [
            ("select extract(day from d), (select 1 from b) from shop.a, c", "SELECT shop.a"),
            ("select a is distinct from b from only \"T t\"", "SELECT \"T t\""),
            ("select * from (select 1) s", "SELECT"),
            ("select 1; delete from t", "SELECT"),
            ("insert into t(a) select a from u", "INSERT t"),
            ("update t set a = 'from x'", "UPDATE t"),
            ("call refresh(1)", "CALL refresh"),
            ("drop table t", "DROP"),
        ] {
            let verb = expected.split(' ').next().unwrap();
            assert_eq!(summary(verb, &shape(text, syntax), syntax), expected);
        }
    }
}
