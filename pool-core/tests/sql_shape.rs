//! Shapes merge runs of one statement, and nothing else.

use pool_core::sql::{Analysis, Dialect, Syntax, is_cut_short, shape};

const POSTGRES: &[Dialect] = &[Dialect::Postgres];
const MYSQL: &[Dialect] = &[Dialect::MySql];
const BOTH: &[Dialect] = &[Dialect::Postgres, Dialect::MySql];

#[test]
fn shapes_read_like_tidy_sql() {
    #[rustfmt::skip]
    let cases = [
        (BOTH, ";select  name\nfrom users/* c */where id=-7;;", "SELECT name FROM users WHERE id = ?"),
        (BOTH, "select COUNT(*),t.*,-a,a-1,cast(b as date) from t", "SELECT count(*), t.*, -a, a - ?, CAST(b AS date) FROM t"),
        (BOTH, "insert into s.t(a,b)values(1,'x'),(null,default),(+2,true)", "INSERT INTO s.t (a, b) VALUES (?, ?)"),
        (BOTH, "insert into t values(1,now()),(2,3),(4,now()),(5,6)", "INSERT INTO t VALUES (?, now()), (?, ?)"),
        (BOTH, "select 1 where(a,b)in((1,2),(3,4))and c is not null", "SELECT ? WHERE (a, b) IN ((?, ?)) AND c IS NOT NULL"),
        (BOTH, "select 1 where a in(select b,c,c,d from t)", "SELECT ? WHERE a IN (SELECT b, c, c, d FROM t)"),
        (BOTH, "begin;commit", "BEGIN; COMMIT"),
        (BOTH, "select 'open", "SELECT ?"),
        (POSTGRES, r#"select "id","Id","order",a [1] from "public".Users"#, r#"SELECT id, "Id", "order", a[?] FROM public.users"#),
        (POSTGRES, "select array[[1,2],[3,4]],array[]::int[],$1 :: text,$$a$$", "SELECT ARRAY[[?]], ARRAY[?]::int[], ?::text, ?"),
        (POSTGRES, "select 1 where a in($1::uuid,$2::uuid)", "SELECT ? WHERE a IN (?::uuid)"),
        (POSTGRES, "select \"open = 'secret'", "SELECT ?"),
        (MYSQL, "select `a`,`order`,_utf8mb4'x' \"y\",0x1F,:b,@V from `Users`", "SELECT a, `order`, ?, ?, ?, @v FROM Users"),
        (MYSQL, "select /*!40001 sql_no_cache */ Status from Status", "SELECT SQL_NO_CACHE status FROM Status"),
        (MYSQL, "insert into t values row(1),row(2) on duplicate key update a=values(a)", "INSERT INTO t VALUES ROW (?) ON DUPLICATE KEY UPDATE a = VALUES (a)"),
        (MYSQL, "create user 'u'@'h' identified by 'p'", "CREATE user ?@? identified BY ?"),
    ];
    for (dialects, text, expected) in cases {
        for &dialect in dialects {
            assert_eq!(shape(text, Syntax::new(dialect)), expected, "{dialect:?}");
        }
    }
}

#[test]
fn different_tables_columns_and_operators_stay_apart() {
    #[rustfmt::skip]
    let cases = [
        (BOTH, "SELECT a FROM t1", "SELECT a FROM t2"),
        (BOTH, "SELECT value - 1", "SELECT value + 1"),
        (BOTH, "SELECT current_date - 1", "SELECT current_date + 1"),
        (BOTH, "SELECT t.from - 1", "SELECT t.from + 1"),
        (BOTH, "SELECT a IS TRUE", "SELECT a IS NULL"),
        (BOTH, "SELECT a IN (b, c)", "SELECT a IN (b)"),
        (BOTH, "SELECT f(1, 2)", "SELECT f(1)"),
        (BOTH, "VALUES (1, 2)", "VALUES (1)"),
        (POSTGRES, "SELECT \"user\"", "SELECT user"),
        (POSTGRES, "TABLE \"Users\"", "TABLE Users"),
        (MYSQL, "SELECT a FROM Users", "SELECT a FROM users"),
        (MYSQL, "SELECT a FROM t, Session", "SELECT a FROM t, session"),
        (MYSQL, "SELECT a FROM db.User", "SELECT a FROM db.user"),
        (MYSQL, "UPDATE Event SET a = 1", "UPDATE event SET a = 1"),
        (MYSQL, "DROP TABLE IF EXISTS a, Role", "DROP TABLE IF EXISTS a, role"),
        (MYSQL, "SELECT @a", "SELECT @b"),
    ];
    for (dialects, one, other) in cases {
        for syntax in dialects.iter().copied().map(Syntax::new) {
            assert_ne!(shape(one, syntax), shape(other, syntax));
        }
    }
}

#[test]
fn a_text_whose_quoting_may_be_broken_shows_no_value() {
    let rows = [
        "'O'Brien', 'alice@example.com'",
        "'O'Brien', 'alice@example.com', 'D'Arcy'",
        "'O'Day', 'alice', 'O'Day'",
        "'Chris'', '%alice%', 'James''",
        "'dogs' alice', 1, 'cats' dish'",
        "'5'10', '/alice/', '6'1'",
        "'he said ' alice ' twice'",
        "'he said ' alice was here ' twice'",
        "'l'or', '-alice-'",
        "'a', 'b' FROM alice WHERE alice(1) ', 'c'",
        "'a, 'alice'",
    ];
    for syntax in BOTH.iter().copied().map(Syntax::new) {
        let escaped = if syntax.backslash_escapes {
            r"'c:\', 'alice', 'd:\'"
        } else {
            r"'O\'Brien', 'alice'"
        };
        let double =
            if syntax.ansi_quotes { r#"'a"b', alice"c"# } else { r#""{"name": "alice"}""# };
        for row in rows.into_iter().chain([escaped, double]) {
            let text = format!("INSERT INTO t VALUES ({row})");
            assert_eq!(shape(&text, syntax), "INSERT INTO t VALUES (? …", "{syntax:?} {text}");
            let analysis = Analysis::of(&text, syntax);
            let names: Vec<_> = analysis.references().iter().map(|object| &*object.name).collect();
            assert_eq!(names, ["t"], "{text}");
        }
    }
}

#[test]
fn a_name_that_lacks_its_closing_quote_shows_no_value() {
    for (dialect, quote) in [(Dialect::Postgres, "\""), (Dialect::MySql, "`")] {
        for rest in ["", " AND ~c = 2"] {
            let text = format!("SELECT 1 WHERE ~a = 'alice' AND ~b~ = 1{rest}").replace('~', quote);
            assert_eq!(shape(&text, Syntax::new(dialect)), "SELECT ? WHERE …");
        }
    }
}

#[test]
fn a_valid_text_that_looks_broken_is_not_taken_for_clean() {
    let analysis = Analysis::of("SELECT 'a'b FROM v", Syntax::new(Dialect::MySql));
    assert!(analysis.own_effects().is_opaque && analysis.own_effects().dirties_session);
}

#[test]
fn valid_strings_in_tight_places_keep_the_whole_shape() {
    #[rustfmt::skip]
    let cases = [
        (BOTH, "SELECT'a'AS b,'c' d FROM t WHERE e LIKE'f'AND g=date'2020-01-01'+INTERVAL'1'day"),
        (BOTH, "SELECT 'O''Brien', '''', ''"),
        (BOTH, "SELECT 'a' WHERE a = 'it''s'''"),
        (POSTGRES, r"SELECT mood 'happy', 'a'::mood, 'b' COLLATE c, U&'d' UESCAPE '!', E'\\\''"),
        (POSTGRES, r"SELECT 'a', 'c:\'"),
        (POSTGRES, "SELECT 'a', $q$'$q$"),
        (POSTGRES, "SELECT 'a', json_object('b' VALUE 'c'), \"d\"\"\""),
        (POSTGRES, "CREATE DATABASE d ENCODING 'UTF8' LC_COLLATE 'C'"),
        (POSTGRES, "COPY t FROM STDIN DELIMITER ',' CSV HEADER"),
        (MYSQL, r"SELECT _utf8mb4'a', x'41', {d '2020-01-01'}, j->>'$.a', 'b' 'c', '\\', '\''"),
        (MYSQL, "GRANT ALL ON d.* TO 'u'@localhost, 'v'@'%'"),
    ];
    for (dialects, text) in cases {
        for syntax in dialects.iter().copied().map(Syntax::new) {
            assert!(!is_cut_short(&shape(text, syntax)), "{text}");
        }
    }
}

#[test]
fn a_long_shape_is_of_bounded_length_and_still_told_apart() {
    let around = |middle| format!("{0}{middle};{0}", "SELECT a IN (b, c, c);".repeat(20_000));
    let [one, other] =
        ["TABLE t", "TABLE u"].map(|middle| shape(&around(middle), Syntax::new(Dialect::Postgres)));
    assert_ne!(one, other);
    for unit in ["SELECT 1;", "(", "a"] {
        let shape = shape(&unit.repeat(300_000), Syntax::new(Dialect::Postgres));
        assert!(is_cut_short(&shape) && shape.len() < 257 << 10, "{unit}");
    }
}
