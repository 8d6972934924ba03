//! A statement is described, run and reported as it would be on a new connection.

use pool_mysql::prelude::*;
use pool_testkit::{Flavor, on_mysql_family};

use crate::setup;

on_mysql_family!(
    a_description_does_not_depend_on_earlier_executions,
    a_trigger_s_setting_holds_for_a_cached_statement,
    a_drop_that_fails_in_part_says_so,
);

async fn a_description_does_not_depend_on_earlier_executions(flavor: Flavor) {
    let (db, pool) = setup(flavor).await;
    db.execute_as_user(
        "CREATE PROCEDURE lists() SELECT id FROM items;
         CREATE TRIGGER notes AFTER INSERT ON items FOR EACH ROW SET @last = NEW.id",
    )
    .await;
    let mut conn = pool.get().await.unwrap();
    conn.exec_drop("CALL lists()", ()).await.unwrap();
    assert_eq!(conn.prep("CALL lists()").await.unwrap().columns().len(), 0);

    conn.prep("SELECT @last").await.unwrap();
    conn.query_drop("INSERT INTO items () VALUES ()").await.unwrap();
    let statement = conn.prep("SELECT @last").await.unwrap();
    assert!(statement.columns()[0].column_type().is_numeric_type());
}

async fn a_trigger_s_setting_holds_for_a_cached_statement(flavor: Flavor) {
    let (db, pool) = setup(flavor).await;
    db.execute_as_user(
        "CREATE TRIGGER widens AFTER INSERT ON items FOR EACH ROW SET div_precision_increment = 6",
    )
    .await;
    let third = async |conn: &mut pool_mysql::Connection| {
        conn.exec_first::<String, _, _>("SELECT 1 / 3", ()).await.unwrap().unwrap()
    };
    let mut conn = pool.get().await.unwrap();
    assert_eq!(third(&mut conn).await, "0.3333");
    // MySQL's catalog is not asked inside a transaction.
    conn.query_drop("BEGIN").await.unwrap();
    conn.exec_drop("INSERT INTO items () VALUES ()", ()).await.unwrap();
    assert_eq!(third(&mut conn).await, "0.333333");
    drop(conn);
    assert_eq!(third(&mut pool.get().await.unwrap()).await, "0.3333");
}

async fn a_drop_that_fails_in_part_says_so(flavor: Flavor) {
    let (db, pool) = setup(flavor).await;
    for sql in ["DROP TABLE items, missing", "CREATE OR REPLACE TABLE items (a int, a int)"] {
        pool.query_drop("CREATE TABLE IF NOT EXISTS items (id int)").await.unwrap();
        let error = pool.query_drop(sql).await.unwrap_err();
        let is_dropped = db.try_rows("SELECT * FROM items").await.is_err();
        assert_eq!(error.may_have_committed(), is_dropped, "{sql}");
    }
}
