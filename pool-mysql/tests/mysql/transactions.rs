use pool_mysql::prelude::*;
use pool_mysql::{ErrorKind, IsolationLevel, TxOpts};
use pool_testkit::{Flavor, eventually, on_mysql_family};

use crate::{ids, setup};

on_mysql_family!(
    only_what_is_committed_stays,
    the_options_reach_the_server_and_end_with_the_transaction,
    savepoints_nest,
    nothing_runs_unnoticed_after_an_implicit_commit,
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
