use std::time::Duration;

use pool_mysql::prelude::*;
use pool_mysql::{Config, ErrorKind, IsolationLevel, Limits, Pool, TxOpts};
use pool_testkit::{Flavor, eventually, on_mysql_family};

use crate::{ids, setup};

on_mysql_family!(
    only_what_is_committed_stays,
    the_options_reach_the_server_and_end_with_the_transaction,
    savepoints_nest,
    nothing_runs_unnoticed_after_an_implicit_commit,
    a_procedure_that_rolled_back_does_not_pass_for_a_commit,
    a_failed_statement_that_committed_does_not_pass_for_a_rollback,
    a_timed_out_statement_that_committed_does_not_pass_for_a_rollback,
    a_transaction_refuses_to_be_swapped_for_another,
    a_write_after_a_rollback_in_the_same_text_may_have_committed,
    a_call_that_leaves_a_transaction_open_may_have_committed,
    a_deadlock_in_a_prepare_dooms_the_transaction,
);

async fn insert(client: &mut impl Queryable, id: i32) -> pool_mysql::Result<()> {
    client.exec_drop("INSERT INTO items (id) VALUES (?)", (id,)).await
}

async fn only_what_is_committed_stays(flavor: Flavor) {
    let (db, pool) = setup(flavor).await;
    let mut conn = pool.get().await.unwrap();
    let mut tx = conn.transaction().await.unwrap();
    insert(&mut tx, 1).await.unwrap();
    insert(&mut tx, 1).await.unwrap_err();
    // The driver misreads the answer to a prepare as "no transaction".
    tx.prep("SELECT 1").await.unwrap();
    insert(&mut tx, 5).await.unwrap();
    tx.commit().await.unwrap();
    let mut tx = conn.transaction().await.unwrap();
    insert(&mut tx, 2).await.unwrap();
    tx.rollback().await.unwrap();
    let mut tx = conn.transaction().await.unwrap();
    insert(&mut tx, 3).await.unwrap();
    drop(tx);
    eventually("the rollback, with the connection still held", || async {
        !db.sessions().await[0].in_transaction
    })
    .await;
    insert(&mut conn, 4).await.unwrap();
    drop(conn);
    assert_eq!(ids(&pool).await, [1, 4, 5]);
    assert_eq!((pool.report().counters.opened, pool.report().counters.resets), (1, 0));
}

async fn the_options_reach_the_server_and_end_with_the_transaction(flavor: Flavor) {
    let (db, pool) = setup(flavor).await;
    let mut conn = pool.get().await.unwrap();
    let mut read_committed = TxOpts::new();
    read_committed
        .with_isolation_level(IsolationLevel::ReadCommitted)
        .with_readonly(true)
        .with_consistent_snapshot(true);
    for (options, sees_new_rows) in [(read_committed, true), (TxOpts::new(), false)] {
        let mut tx = conn.start_transaction(options).await.unwrap();
        let before: Vec<i32> = tx.query("SELECT id FROM items").await.unwrap();
        db.execute("INSERT INTO items () VALUES ()").await;
        assert_eq!(
            tx.query::<i32, _>("SELECT id FROM items").await.unwrap() != before,
            sees_new_rows
        );
        assert_eq!(
            insert(&mut tx, 99).await.err().and_then(|error| error.vendor_code()),
            sees_new_rows.then_some(1792)
        );
        tx.commit().await.unwrap();
    }
}

async fn savepoints_nest(flavor: Flavor) {
    let (_db, pool) = setup(flavor).await;
    let mut conn = pool.get().await.unwrap();
    let mut tx = conn.transaction().await.unwrap();
    insert(&mut tx, 1).await.unwrap();
    let mut outer = tx.savepoint("odd `name`; --").await.unwrap();
    insert(&mut outer, 2).await.unwrap();
    let mut inner = outer.transaction().await.unwrap();
    insert(&mut inner, 3).await.unwrap();
    drop(inner);
    outer.commit().await.unwrap();
    let mut rolled_back = tx.transaction().await.unwrap();
    insert(&mut rolled_back, 4).await.unwrap();
    rolled_back.rollback().await.unwrap();
    tx.commit().await.unwrap();
    drop(conn);
    assert_eq!(ids(&pool).await, [1, 2]);
}

async fn nothing_runs_unnoticed_after_an_implicit_commit(flavor: Flavor) {
    let (_db, pool) = setup(flavor).await;
    let mut conn = pool.get().await.unwrap();
    let mut tx = conn.transaction().await.unwrap();
    insert(&mut tx, 1).await.unwrap();
    tx.query_drop("CREATE TABLE other (id int)").await.unwrap();
    assert_eq!(insert(&mut tx, 2).await.unwrap_err().kind(), ErrorKind::Refused);
    tx.rollback().await.unwrap_err();

    let mut tx = conn.transaction().await.unwrap();
    tx.query_drop("DROP TABLE other").await.unwrap();
    tx.commit().await.unwrap();
    drop(conn);
    assert_eq!(ids(&pool).await, [1]);
}

async fn a_procedure_that_rolled_back_does_not_pass_for_a_commit(flavor: Flavor) {
    let (_db, pool) = setup(flavor).await;
    let create = "CREATE PROCEDURE add_item(item int) BEGIN \
        DECLARE EXIT HANDLER FOR SQLEXCEPTION ROLLBACK; INSERT INTO items (id) VALUES (item); END";
    pool.query_drop(create).await.unwrap();
    let mut conn = pool.get().await.unwrap();
    let mut tx = conn.transaction().await.unwrap();
    insert(&mut tx, 1).await.unwrap();
    tx.query_drop("CALL add_item(1)").await.unwrap();
    // The server does not say which way the procedure ended it.
    assert!(tx.commit().await.unwrap_err().may_have_committed());

    let mut tx = conn.transaction().await.unwrap();
    tx.query_drop("CALL add_item(2)").await.unwrap();
    tx.commit().await.unwrap();
    drop(conn);
    assert_eq!(ids(&pool).await, [2]);
}

async fn a_failed_statement_that_committed_does_not_pass_for_a_rollback(flavor: Flavor) {
    let (_db, pool) = setup(flavor).await;
    let mut conn = pool.get().await.unwrap();
    let texts =
        ["CREATE TABLE items (id int)", "COMMIT; SELECT missing", "LOCK TABLES missing READ"];
    for (id, sql) in (1..).zip(texts) {
        let mut tx = conn.transaction().await.unwrap();
        insert(&mut tx, id).await.unwrap();
        assert!(tx.query_drop(sql).await.unwrap_err().may_have_committed(), "{sql}");
        assert!(tx.rollback().await.expect_err(sql).may_have_committed(), "{sql}");
    }
    insert(&mut conn, 4).await.unwrap();
    drop(conn);
    assert_eq!(ids(&pool).await, [1, 2, 3, 4]);
}

async fn a_timed_out_statement_that_committed_does_not_pass_for_a_rollback(flavor: Flavor) {
    let (_db, pool) = setup(flavor).await;
    let mut conn = pool.get().await.unwrap();
    let mut tx = conn.transaction().await.unwrap();
    insert(&mut tx, 1).await.unwrap();
    let brief = Limits::new().query_timeout(Duration::from_secs(2));
    let slow = "CREATE TABLE other AS SELECT SLEEP(60) AS slept";
    assert!(tx.with_limits(brief).query_drop(slow).await.unwrap_err().may_have_committed());
    assert!(tx.rollback().await.unwrap_err().may_have_committed());
    drop(conn);
    assert_eq!(ids(&pool).await, [1]);
}

async fn a_transaction_refuses_to_be_swapped_for_another(flavor: Flavor) {
    let (_db, pool) = setup(flavor).await;
    let mut conn = pool.get().await.unwrap();
    let mut tx = conn.transaction().await.unwrap();
    insert(&mut tx, 1).await.unwrap();
    for sql in ["START TRANSACTION", "COMMIT AND CHAIN", "BEGIN; DO 1; ROLLBACK"] {
        assert_eq!(tx.query_drop(sql).await.expect_err(sql).kind(), ErrorKind::Refused);
    }
    tx.rollback().await.unwrap();
    drop(conn);
    assert_eq!(ids(&pool).await, [0; 0]);
}

async fn a_write_after_a_rollback_in_the_same_text_may_have_committed(flavor: Flavor) {
    let (_db, pool) = setup(flavor).await;
    let mut conn = pool.get().await.unwrap();
    conn.query_drop("BEGIN").await.unwrap();
    let sql = "ROLLBACK; INSERT INTO items (id) VALUES (1); SELECT missing";
    assert!(conn.query_drop(sql).await.unwrap_err().may_have_committed());
    drop(conn);
    assert_eq!(ids(&pool).await, [1]);
}

async fn a_call_that_leaves_a_transaction_open_may_have_committed(flavor: Flavor) {
    let (_db, pool) = setup(flavor).await;
    let create =
        "CREATE PROCEDURE sloppy() BEGIN INSERT INTO items (id) VALUES (1); START TRANSACTION; END";
    pool.query_drop(create).await.unwrap();
    let error = pool.query_drop("CALL sloppy()").await.unwrap_err();
    assert_eq!((error.kind(), error.may_have_committed()), (ErrorKind::Refused, true));
    assert_eq!(ids(&pool).await, [1]);
}

async fn a_deadlock_in_a_prepare_dooms_the_transaction(flavor: Flavor) {
    let (db, pool) = setup(flavor).await;
    db.execute_as_user("CREATE TABLE aisles (id int)").await;
    let other = Pool::connect(Config::new(db.url()).filters("")).await.unwrap();
    let mut conn = pool.get().await.unwrap();
    let mut tx = conn.transaction().await.unwrap();
    insert(&mut tx, 1).await.unwrap();
    // Tables are locked in the order of their names, so this holds `aisles` and waits for `items`.
    let migration = other.query_drop("RENAME TABLE aisles TO rows_, items TO old, old TO items");
    let work = async {
        let waiting = "SELECT id FROM information_schema.processlist \
            WHERE db = DATABASE() AND state = 'Waiting for table metadata lock'";
        eventually("the migration waits", || async {
            other.query_first::<u64, _>(waiting).await.unwrap().is_some()
        })
        .await;
        let error = tx.prep("SELECT id FROM aisles").await.unwrap_err();
        assert_eq!(error.vendor_code(), Some(1213));
        tx.commit().await
    };
    let (migrated, committed) = tokio::join!(migration, work);
    migrated.unwrap();
    drop(conn);
    assert_eq!((committed.is_ok(), ids(&pool).await), (false, vec![]));
}
