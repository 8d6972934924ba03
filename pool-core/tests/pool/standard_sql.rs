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
