use pool_postgres::prelude::*;
use pool_postgres::{ErrorKind, IsolationLevel};
use pool_testkit::{Flavor, eventually, on_postgres};

use crate::{ids, setup};

on_postgres!(
    only_what_is_committed_stays,
    the_options_reach_the_server,
    savepoints_nest_and_recover_from_errors,
    a_commit_that_did_not_commit_is_an_error,
    a_transaction_ended_by_its_own_statement_runs_nothing_more,
    a_transaction_refuses_to_be_swapped_for_another,
    a_later_commit_in_the_same_text_does_not_hide_one_that_rolled_back,
);

async fn insert(client: &impl GenericClient, id: i32) -> pool_postgres::Result<u64> {
    client.execute("INSERT INTO items (id) VALUES ($1)", &[&id]).await
}

async fn only_what_is_committed_stays(flavor: Flavor) {
    let (db, pool) = setup(flavor).await;
    let mut conn = pool.get().await.unwrap();
    let tx = conn.transaction().await.unwrap();
    insert(&tx, 1).await.unwrap();
    tx.commit().await.unwrap();
    let tx = conn.transaction().await.unwrap();
    insert(&tx, 2).await.unwrap();
    tx.rollback().await.unwrap();
    let tx = conn.transaction().await.unwrap();
    insert(&tx, 3).await.unwrap();
    drop(tx);
    eventually("the rollback, with the connection still held", || async {
        !db.sessions().await[0].in_transaction
    })
    .await;
    insert(&conn, 4).await.unwrap();
    drop(conn);
    assert_eq!(ids(&pool).await, [1, 4]);
    assert_eq!((pool.report().counters.opened, pool.report().counters.resets), (1, 0));
}

async fn the_options_reach_the_server(flavor: Flavor) {
    let (_db, pool) = setup(flavor).await;
    let mut conn = pool.get().await.unwrap();
    let builder = conn
        .build_transaction()
        .isolation_level(IsolationLevel::Serializable)
        .read_only(true)
        .deferrable(true);
    let tx = builder.start().await.unwrap();
    for (setting, value) in
        [("isolation", "serializable"), ("read_only", "on"), ("deferrable", "on")]
    {
        assert_eq!(
            tx.query_one_scalar::<String, _>(&format!("SHOW transaction_{setting}"), &[])
                .await
                .unwrap(),
            value
        );
    }
}

async fn savepoints_nest_and_recover_from_errors(flavor: Flavor) {
    let (_db, pool) = setup(flavor).await;
    let mut conn = pool.get().await.unwrap();
    let mut tx = conn.transaction().await.unwrap();
    insert(&tx, 1).await.unwrap();
    {
        let mut outer = tx.savepoint("odd \"name\"; --").await.unwrap();
        insert(&outer, 2).await.unwrap();
        let inner = outer.transaction().await.unwrap();
        insert(&inner, 1).await.unwrap_err();
        inner.commit().await.unwrap_err();
        outer.commit().await.unwrap();
    }
    let rolled_back = tx.transaction().await.unwrap();
    insert(&rolled_back, 3).await.unwrap();
    rolled_back.rollback().await.unwrap();
    // An abandoned stream aborts only its savepoint.
    let dropped = tx.transaction().await.unwrap();
    insert(&dropped, 4).await.unwrap();
    drop(dropped.query_raw("SELECT generate_series(1, $1)", [500_000_000]).await.unwrap());
    drop(dropped);
    tx.commit().await.unwrap();
    drop(conn);
    assert_eq!(ids(&pool).await, [1, 2]);
}

async fn a_commit_that_did_not_commit_is_an_error(flavor: Flavor) {
    let (db, pool) = setup(flavor).await;
    db.execute_as_user(
        "CREATE TABLE parts (item int REFERENCES items DEFERRABLE INITIALLY DEFERRED)",
    )
    .await;
    let mut conn = pool.get().await.unwrap();
    let tx = conn.transaction().await.unwrap();
    tx.batch_execute("INSERT INTO parts VALUES (9)").await.unwrap();
    let error = tx.commit().await.unwrap_err();
    assert_eq!((error.sqlstate(), error.may_have_committed()), (Some("23503"), false));

    conn.batch_execute("BEGIN; INSERT INTO items VALUES (1)").await.unwrap();
    insert(&conn, 1).await.unwrap_err();
    assert_eq!(
        conn.execute("COMMIT", &[]).await.unwrap_err().kind(),
        ErrorKind::TransactionAborted
    );
    insert(&conn, 2).await.unwrap();
    drop(conn);
    assert_eq!(ids(&pool).await, [2]);
}

async fn a_transaction_ended_by_its_own_statement_runs_nothing_more(flavor: Flavor) {
    let (_db, pool) = setup(flavor).await;
    let mut conn = pool.get().await.unwrap();
    let tx = conn.transaction().await.unwrap();
    insert(&tx, 1).await.unwrap();
    tx.batch_execute("ROLLBACK").await.unwrap();
    insert(&tx, 2).await.unwrap_err();
    assert_eq!(tx.commit().await.unwrap_err().kind(), ErrorKind::TransactionAborted);

    conn.batch_execute("BEGIN").await.unwrap();
    assert_eq!(conn.transaction().await.unwrap_err().kind(), ErrorKind::Refused);
    drop(conn);
    assert_eq!(ids(&pool).await, [0; 0]);
}

async fn a_transaction_refuses_to_be_swapped_for_another(flavor: Flavor) {
    let (_db, pool) = setup(flavor).await;
    let mut conn = pool.get().await.unwrap();
    let tx = conn.transaction().await.unwrap();
    insert(&tx, 1).await.unwrap();
    for sql in ["ROLLBACK AND CHAIN", "SELECT 1; ROLLBACK; BEGIN", "COMMIT AND CHAIN"] {
        assert_eq!(tx.batch_execute(sql).await.expect_err(sql).kind(), ErrorKind::Refused);
    }
    tx.commit().await.unwrap();

    let tx = conn.transaction().await.unwrap();
    insert(&tx, 2).await.unwrap();
    tx.batch_execute("ROLLBACK; BEGIN; COMMIT").await.unwrap();
    tx.commit().await.unwrap_err();

    conn.batch_execute("BEGIN; INSERT INTO items VALUES (3); COMMIT AND CHAIN").await.unwrap();
    drop(conn);
    assert_eq!(ids(&pool).await, [1, 3]);
}

async fn a_later_commit_in_the_same_text_does_not_hide_one_that_rolled_back(flavor: Flavor) {
    let (_db, pool) = setup(flavor).await;
    let conn = pool.get().await.unwrap();
    conn.batch_execute("BEGIN; INSERT INTO items VALUES (1)").await.unwrap();
    insert(&conn, 1).await.unwrap_err();
    let sql = "COMMIT; BEGIN; INSERT INTO items VALUES (2); COMMIT";
    let error = conn.batch_execute(sql).await.unwrap_err();
    assert_eq!((error.kind(), error.may_have_committed()), (ErrorKind::TransactionAborted, true));

    conn.batch_execute("ROLLBACK; BEGIN; INSERT INTO items VALUES (3)").await.unwrap();
    conn.batch_execute("COMMIT; BEGIN; ROLLBACK; BEGIN").await.unwrap();
    drop(conn);
    assert_eq!(ids(&pool).await, [2, 3]);
}
