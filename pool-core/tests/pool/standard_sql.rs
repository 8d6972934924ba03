//! What the pool makes of statements on a database that it knows nothing about.

use pool_core::sql::{Dialect, Syntax, shape};

use crate::support::*;

async fn resets_after(statements: &[&str]) -> usize {
    let (server, pool) = start(|config| config.clean_functions(["tax"])).await;
    let connection = pool.get().await.unwrap();
    for sql in statements {
        connection.execute(sql).await.unwrap();
    }
    drop(connection);
    settle().await;
    server.count(Step::Reset)
}

#[tokio::test(start_paused = true)]
async fn plain_reads_writes_and_transactions_need_no_reset() {
    let statements = [
        "SELECT count(*), upper(name), CAST(a AS text), TAX(b) FROM items WHERE id IN (?, :id)",
        "WITH a (n) AS (VALUES (1)) SELECT n FROM a",
        "BEGIN",
        "INSERT INTO items (id) VALUES (?) ON CONFLICT (id) DO NOTHING RETURNING id",
        "INSERT OR REPLACE INTO items (id) VALUES (?)",
        "INSERT INTO [order items] VALUES (?) ON CONFLICT (id) DO UPDATE SET n = 1 -- a note\r\n",
        "SAVEPOINT a",
        "UPDATE items SET name = 'it''s' WHERE id = ?1",
        "DELETE FROM items WHERE id = @id",
        "COMMIT",
    ];
    for sql in statements {
        assert_eq!(resets_after(&[sql]).await, 0, "{sql}");
    }
}

#[tokio::test(start_paused = true)]
async fn anything_else_has_the_session_reset() {
    for sql in [
        "PRAGMA foreign_keys = off",
        "ATTACH 'other.db' AS other",
        "CREATE TEMP TABLE t (a)",
        "CREATE TABLE t (a)",
        "SET ROLE admin",
        "CALL p()",
        "BEGIN p",
        "SHOW x",
        "SELECT unheard_of(1)",
        "SELECT a INTO b FROM t",
        "UPDATE t SET a = set_config('a', 'b', true)",
        "SELECT 1; PRAGMA query_only = on",
        "SELECT ARRAY[pg_advisory_lock(1)]",
        "SELECT * FROM t CROSS APPLY f(1)",
        "SELECT x:f(2) FROM t",
        "SELECT @x := 1",
        "UPDATE t SET @x = a",
        "INSERT INTO t VALUES (1) RETURNING a INTO :x",
        "SELECT NEXT VALUE FOR s",
        "SELECT s.nextval FROM dual",
        "REPLACE VIEW v AS SELECT 1",
        "UPDATE STATISTICS t",
        "INSERT INTO t EXEC p",
        "RELEASE CONNECTION c",
        "WITH a AS (SELECT 1) CALL p",
        "(SET x = 1)",
        "SELECT 1 USE other",
        "COMMIT SET NOCOUNT ON",
        "SELECT $$'$$; SET x = 1; --'",
        "SELECT $a$'$a$; SET x = 1; --'",
        r"SELECT E'\''; SET x = 1; --'",
        "SELECT 1 --x\r; SET x = 1",
        "SELECT 1 /*! , get_lock('a', 1) */",
    ] {
        assert_eq!(resets_after(&[sql]).await, 1, "{sql}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_schema_change_does_not_make_later_reads_dirty() {
    let (server, pool) = start(|config| config.max_active(1)).await;
    for sql in ["CREATE TABLE t (a)", "SELECT a FROM t", "SELECT a FROM t"] {
        pool.execute(sql).await.unwrap();
        sleep(secs(10)).await;
    }
    assert_eq!(server.count(Step::Reset), 1);
}

#[test]
fn a_shape_shows_no_value() {
    for sql in [
        "SELECT ARRAY['zqx', 7919], ARRAY[7919], a[i + 7919] FROM t",
        "SELECT ARRAY['a]zqx'] FROM t",
        "SELECT [a FROM t WHERE b = 'zqx'",
        "SELECT N'zqx', x'7919', $a(zqx) /* zqx */ FROM t WHERE a = 'a\\' AND b = 'zqx'",
    ] {
        let shape = shape(sql, Syntax::new(Dialect::Standard));
        assert!(!shape.contains("zqx") && !shape.contains("7919"), "{shape}");
    }
}
