//! Shapes merge runs of one statement, and nothing else.

use pool_core::sql::{Dialect, Syntax, shape};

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
