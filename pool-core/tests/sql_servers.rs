//! The word lists and quoting rules, checked against real servers.

use pool_core::sql::{Dialect, Effects, Syntax, quote_identifier, quote_literal};
use pool_testkit::{Flavor, TestDb, on_each_server};

fn dialect(flavor: Flavor) -> Dialect {
    if flavor == Flavor::Postgres { Dialect::Postgres } else { Dialect::MySql }
}

async fn column(db: &TestDb, sql: &str) -> Vec<String> {
    db.rows(sql).await.into_iter().flatten().flatten().collect()
}

/// A user's function is given each keyword's name, and in MySQL each built-in's too.
async fn no_clean_text_reaches_a_function_named_like_a_keyword(flavor: Flavor) {
    let db = TestDb::new(flavor).await;
    let dialect = dialect(flavor);
    let (keywords, body) = match dialect {
        Dialect::Postgres => (
            "SELECT word FROM pg_get_keywords() WHERE word NOT IN (SELECT proname FROM pg_proc)",
            "RETURNS int",
        ),
        _ => ("SELECT lower(word) FROM information_schema.keywords", "RETURNS int DETERMINISTIC"),
    };
    let mut names = column(&db, keywords).await;
    if dialect == Dialect::MySql {
        let list = include_str!("../src/sql/words/mysql_functions.txt");
        let words =
            list.lines().filter(|l| !l.starts_with(['#', '['])).flat_map(str::split_whitespace);
        for word in words {
            // The text cannot tell a built-in of another make or version from a user's stand-in.
            let call = db.try_rows(&format!("SELECT {word}(1)")).await;
            if call.is_err_and(|error| format!("{error:#}").contains("does not exist")) {
                names.retain(|name| name != word);
            } else {
                names.push(word.into());
            }
        }
    }
    names.push("mine".into());
    names.sort();
    names.dedup();
    let create = |name: &str| {
        format!("CREATE FUNCTION {}(a int) {body} RETURN 7391;", quote_identifier(name, dialect))
    };
    db.execute(&names.iter().map(|name| create(name)).collect::<String>()).await;
    assert_eq!(column(&db, "SELECT mine(1)").await, ["7391"]);

    let mut missed = Vec::new();
    for name in &names {
        let quoted = quote_identifier(name, dialect);
        for text in [
            format!("SELECT {name}(1)"),
            format!("SELECT {name} (1)"),
            format!("SELECT {quoted}(1)"),
            // MySQL passes over this number.
            format!("SELECT {quoted} 1.e(1)"),
            // The keyword must not make a call pass for an alias either.
            format!("SELECT {name} mine(1)"),
            format!("SELECT 1 {name} mine(1)"),
        ] {
            if !Effects::of(&text, Syntax::new(dialect)).dirties_session
                && db.try_rows(&text).await.is_ok_and(|rows| {
                    text.contains(" mine(") || rows == [[Some("7391".to_owned())]]
                })
            {
                missed.push(text);
            }
        }
    }
    assert!(missed.is_empty(), "{missed:?}");
}

async fn quoted_text_comes_back_unchanged_under_every_mode(flavor: Flavor) {
    let db = TestDb::new(flavor).await;
    let dialect = dialect(flavor);
    let modes = match dialect {
        Dialect::Postgres => {
            ["standard_conforming_strings = on", "standard_conforming_strings = off"]
        }
        _ => ["sql_mode = ''", "sql_mode = 'NO_BACKSLASH_ESCAPES,ANSI_QUOTES'"],
    };
    let texts = ["", "it's", "\\", "\\'; --", "\"`\n茶😀\\n"];
    let literals = texts.map(|text| quote_literal(text, dialect)).join(", ");
    for mode in modes {
        // PostgreSQL reads a whole text before it runs any of it, so the mode must come first.
        let select = format!("SELECT {literals}");
        let found = if dialect == Dialect::Postgres {
            db.execute(&format!("ALTER DATABASE {} SET {mode}", db.name())).await;
            column(&db, &select).await
        } else {
            column(&db, &format!("SET {mode}; {select}")).await
        };
        assert_eq!(found, texts, "{mode}");
    }
}

on_each_server!(
    no_clean_text_reaches_a_function_named_like_a_keyword,
    quoted_text_comes_back_unchanged_under_every_mode
);
