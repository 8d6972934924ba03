//! The sorter's verdicts, on errors that the server really gives.

use pool_core::CloseReason;
use pool_mysql::ErrorKind;
use pool_mysql::prelude::*;
use pool_testkit::{Flavor, eventually, on_mysql_family};

use crate::setup;

on_mysql_family!(
    a_killed_session_is_broken,
    a_refused_privilege_retires_the_connection_after_this_borrow,
    ordinary_errors_keep_it_whatever_they_say
);

async fn a_killed_session_is_broken(flavor: Flavor) {
    let (db, pool) = setup(flavor).await;
    for (closed, sql) in (1..).zip(["KILL CONNECTION_ID()", "SET wait_timeout = 1"]) {
        let mut conn = pool.get().await.unwrap();
        let _may_report_its_own_end = conn.query_drop(sql).await;
        eventually("the session to end", || async { db.sessions().await.is_empty() }).await;
        assert_eq!(conn.ping().await.unwrap_err().kind(), ErrorKind::ConnectionLost);
        assert_eq!(pool.report().counters.closed[&CloseReason::Broken], closed);
    }
}

async fn a_refused_privilege_retires_the_connection_after_this_borrow(flavor: Flavor) {
    let (_db, pool) = setup(flavor).await;
    for (sql, code) in
        [("SELECT * FROM mysql.user", 1142), ("SET GLOBAL max_connections = 5000", 1227)]
    {
        let mut conn = pool.get().await.unwrap();
        assert_eq!(conn.query_drop(sql).await.unwrap_err().vendor_code(), Some(code));
        conn.ping().await.unwrap();
        let id = conn.id();
        drop(conn);
        assert_ne!(pool.get().await.unwrap().id(), id);
    }
    assert_eq!(pool.report().counters.closed[&CloseReason::Sorted], 2);
}

async fn ordinary_errors_keep_it_whatever_they_say(flavor: Flavor) {
    let (_db, pool) = setup(flavor).await;
    let echo = "INSERT INTO items (name) VALUES ('Communications link failure'), ('Communications link failure')";
    let cases = [
        (echo, 1062),
        ("SELECT * FROM nowhere", 1146),
        ("START TRANSACTION READ ONLY; DELETE FROM items", 1792),
    ];
    for (sql, code) in cases {
        assert_eq!(
            pool.get().await.unwrap().query_drop(sql).await.unwrap_err().vendor_code(),
            Some(code)
        );
    }
    pool.query_drop("DELETE FROM items").await.unwrap();
    assert_eq!(pool.report().counters.opened, 1);
}
