//! Behind a proxy that numbers its clients and answers pings itself.

use std::time::Duration;

use pool_mysql::prelude::*;
use pool_mysql::{ErrorKind, Limits, Pool};
use pool_testkit::{Flavor, MySqlProxy, eventually, on_mysql_family};

use crate::{fresh, ids, one_connection, setup};

on_mysql_family!(a_timeout_kills_no_other_client, a_commit_after_a_deadlock_fails);

async fn a_timeout_kills_no_other_client(flavor: Flavor) {
    use pool_mysql::mysql_async::prelude::Queryable as _;

    let (db, direct) = setup(flavor).await;
    direct.query_drop("INSERT INTO items (id) VALUES (1)").await.unwrap();
    let mut holder = direct.get().await.unwrap();
    holder.query_drop("BEGIN; UPDATE items SET name = 'held'").await.unwrap();

    // Both instances get clients with the same numbers as the pool's connection.
    let proxy = MySqlProxy::start(&db, 2).await;
    let pool = Pool::connect(one_connection(proxy.url())).await.unwrap();
    let mut bystanders = Vec::new();
    for _ in 0..2 {
        let mut other = fresh(proxy.url()).await;
        let update = async move { other.query_drop("UPDATE items SET name = 'other'").await };
        bystanders.push(tokio::spawn(update));
    }
    eventually("the other clients wait for the lock", || async {
        db.sessions().await.iter().filter(|session| session.running).count() == 2
    })
    .await;

    let hasty = pool.with_limits(Limits::default().query_timeout(Duration::from_millis(100)));
    let error = hasty.query_drop("SELECT * FROM items FOR UPDATE").await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::QueryTimeout);
    assert_eq!(pool.query_first("SELECT 7").await.unwrap(), Some(7));
    assert_eq!((proxy.kills(), pool.report().counters.opened), (0, 2));
    holder.query_drop("ROLLBACK").await.unwrap();
    for bystander in bystanders {
        bystander.await.unwrap().unwrap();
    }
}

async fn a_commit_after_a_deadlock_fails(flavor: Flavor) {
    let (db, direct) = setup(flavor).await;
    direct.query_drop("INSERT INTO items (id) VALUES (1), (2)").await.unwrap();
    let proxy = MySqlProxy::start(&db, 1).await;
    let pool = Pool::connect(one_connection(proxy.url())).await.unwrap();

    let mut conn = pool.get().await.unwrap();
    let mut tx = conn.transaction().await.unwrap();
    tx.query_drop("INSERT INTO items (id) VALUES (3)").await.unwrap();
    // An error that ends nothing must leave the transaction alone.
    tx.query_drop("INSERT INTO items (id) VALUES (3)").await.unwrap_err();
    tx.query_drop("UPDATE items SET name = 'a' WHERE id = 1").await.unwrap();
    // The server rolls back the transaction that has changed fewer rows.
    let mut rival = direct.get().await.unwrap();
    rival.query_drop("BEGIN; UPDATE items SET name = 'b' WHERE id = 2").await.unwrap();
    rival.exec_batch("INSERT INTO items (id) VALUES (?)", (10..50).map(|id| (id,))).await.unwrap();
    let (lost, won) = tokio::join!(
        tx.query_drop("UPDATE items SET name = 'c' WHERE id = 2"),
        rival.query_drop("UPDATE items SET name = 'd' WHERE id = 1; ROLLBACK"),
    );
    won.unwrap();
    assert_eq!(lost.unwrap_err().sqlstate(), Some("40001"));
    assert_eq!(tx.commit().await.unwrap_err().kind(), ErrorKind::TransactionAborted);
    drop(rival);
    assert_eq!(ids(&direct).await, [1, 2]);
}
