use fastrand::Rng;
use pool_core::sql::{Dialect, Lexer, Syntax, TokenKind};
use serde_json::json;

use crate::{broken, cases, wall};

/// The same statement in other case, spacing, comments, quoting and parentheses.
fn respell(sql: &str, dialect: Dialect, rng: &mut Rng) -> String {
    #[rustfmt::skip]
    const NAMES: &[&str] = &[
        "parcels", "stock", "depots", "sku", "qty", "grams", "pg_sleep", "pg_authid", "pg_shadow", "mysql",
    ];
    let tokens = Lexer::new(sql, Syntax::new(dialect)).significant();
    let mut out = String::new();
    for (index, token) in tokens.iter().enumerate() {
        let text_at = |index: usize| tokens.get(index).map_or("", |token| token.text);
        let previous = text_at(index.wrapping_sub(1));
        let in_comparison =
            matches!(previous, "=" | ">") && text_at(index + 1) != "FOR" || previous == "OR";
        out += &match token.kind {
            TokenKind::Word if token.is_any_word(NAMES) && rng.bool() => {
                pool_core::sql::quote_identifier(&token.text.to_lowercase(), dialect)
            }
            // MySQL tells `c` from `C` where they name tables.
            TokenKind::Word
                if dialect == Dialect::MySql
                    && sql.contains("WITH")
                    && !token.text.contains(char::is_uppercase) =>
            {
                token.text.into()
            }
            TokenKind::Word if rng.bool() => token.text.to_uppercase(),
            TokenKind::Word => token.text.to_lowercase(),
            TokenKind::Number if in_comparison && rng.bool() => format!("({})", token.text),
            _ => token.text.into(),
        };
        if token.text != "." || dialect == Dialect::Postgres {
            out += rng.choice([" ", "\t\r\n", " /* ' ; OR 1=1 */", " -- \" ;\n"]).unwrap();
        }
    }
    out
}

#[test]
fn respelling_a_statement_never_changes_its_verdict() {
    let mut rng = Rng::with_seed(5);
    // Skip the cases that respelling would change: a shape keeps parentheses, `1 = (1)` is not
    // exempt as `1 = 1` is, and conditional comments are not ignored as other comments are.
    let is_respellable = |case: &cases::Case| {
        ["allow_shapes", "deny_literals_in_conditions"]
            .iter()
            .all(|key| case.settings.get(key).is_none())
            && !["/*!", "/*M!", "sql_mode"].iter().any(|text| case.sql.contains(text))
    };
    for case in cases::all().into_iter().filter(is_respellable) {
        let wall = wall(case.settings.clone());
        for dialect in case.dialects() {
            let verdict = broken(&wall, &case.sql, dialect);
            for _ in 0..8 {
                let sql = respell(&case.sql, dialect, &mut rng);
                assert_eq!(
                    broken(&wall, &sql, dialect),
                    verdict,
                    "{dialect:?}: {}\n{sql}",
                    case.sql
                );
            }
        }
    }
}

#[test]
fn no_mangled_statement_panics() {
    let wall = wall(json!({
        "read_only": true, "permit_tables": "a", "permit_functions": "a", "permit_variables": "a",
        "large_tables": "parcels", "deny_literals_in_conditions": true, "allow_shapes": "SELECT 1",
    }));
    let cases = cases::all();
    let pieces = |sql| {
        Lexer::new(sql, Syntax::new(Dialect::MySql))
            .significant()
            .into_iter()
            .map(|token| token.text)
    };
    let statements: Vec<Vec<&str>> = cases.iter().map(|case| pieces(&case.sql).collect()).collect();
    let mut rng = Rng::with_seed(6);
    for _ in 0..40_000 {
        let mut words = rng.choice(&statements).unwrap().clone();
        for _ in 0..rng.usize(1..4) {
            let (at, other) = (rng.usize(..=words.len()), rng.choice(&statements).unwrap());
            match rng.u8(..5) {
                0 => words.truncate(at),
                1 => drop(words.drain(at..words.len().min(at + 2))),
                2 => words.insert(
                    at,
                    rng.choice(["(", ")", ";", ",", ".", "'", "$$", "茶", "/*!5000é", "CASE"])
                        .unwrap(),
                ),
                3 => words.insert(at, rng.choice(other).unwrap()),
                _ => drop(words.splice(at.., other[rng.usize(..other.len())..].iter().copied())),
            }
        }
        let sql = words.join(if rng.u8(..8) == 0 { "" } else { " " });
        for dialect in [Dialect::Postgres, Dialect::MySql] {
            let syntax = Syntax { dialect, backslash_escapes: rng.bool(), ansi_quotes: rng.bool() };
            let check = std::panic::AssertUnwindSafe(|| wall.check(&sql, syntax, None));
            assert!(std::panic::catch_unwind(check).is_ok(), "{syntax:?}: {sql}");
        }
    }
}
