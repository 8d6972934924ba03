//! What a URL says reaches the server.

use std::net::TcpListener;

use pool_mysql::prelude::*;
use pool_mysql::{Config, Pool};
use pool_testkit::{Flavor, Server, TestDb, on_mysql_family};

async fn connect(url: String) -> Pool {
    Pool::connect(Config::new(url).max_active(1).filters("")).await.unwrap()
}

async fn text(pool: &Pool, expression: &str) -> String {
    pool.query_first(format!("SELECT {expression}")).await.unwrap().unwrap()
}

fn jdbc(db: &TestDb, parameters: &str) -> String {
    let (address, name, user, password) = (db.server().addr(), db.name(), db.user(), db.password());
    format!("jdbc:mysql://{address}/{name}?user={user}&password={password}&{parameters}")
}

async fn session_variables_hold_again_after_a_reset(flavor: Flavor) {
    let db = TestDb::new(flavor).await;
    let parameters = "useSSL=false&sessionVariables=sql_mode='ANSI_QUOTES',group_concat_max_len=777\
        &connectionTimeZone=GMT%2B8&forceConnectionTimeZoneToSession=true&connectionCollation=utf8mb4_bin";
    let pool = connect(jdbc(&db, parameters)).await;
    let shown =
        "CONCAT_WS('|', @@sql_mode, @@group_concat_max_len, @@time_zone, @@collation_connection)";
    let session = text(&pool, "CONNECTION_ID()").await;
    for _ in 0..2 {
        assert_eq!(text(&pool, shown).await, "ANSI_QUOTES|777|+08:00|utf8mb4_bin");
        let changes =
            "SET sql_mode = '', group_concat_max_len = 5, time_zone = '+01:00'; SET NAMES latin1";
        pool.get().await.unwrap().query_drop(changes).await.unwrap();
    }
    assert_eq!(text(&pool, "CONNECTION_ID()").await, session);
}

async fn an_update_counts_matched_rows_only_where_the_url_says_so(flavor: Flavor) {
    let db = TestDb::new(flavor).await;
    db.execute("CREATE TABLE t (n int); INSERT INTO t VALUES (1)").await;
    for (url, rows) in [
        (db.url(), 0),
        (format!("{}?client_found_rows=true", db.url()), 1),
        (jdbc(&db, "useUnicode=true"), 1),
        (jdbc(&db, "useAffectedRows=true"), 0),
    ] {
        let done = connect(url).await.execute("UPDATE t SET n = 1", ()).await.unwrap();
        assert_eq!(done.affected_rows, rows);
    }
}

async fn compression_and_the_packet_limit_are_applied(flavor: Flavor) {
    let db = TestDb::new(flavor).await;
    for (parameters, expected) in [("useCompression=true", "ON"), ("useCompression=false", "OFF")] {
        let pool = connect(jdbc(&db, parameters)).await;
        let status =
            pool.query_first::<(String, String), _>("SHOW STATUS LIKE 'Compression'").await;
        assert_eq!(status.unwrap().unwrap().1, expected);
        assert_eq!(text(&pool, "REPEAT('x', 100000)").await.len(), 100_000);
    }
    let pool = connect(jdbc(&db, "maxAllowedPacket=4096")).await;
    pool.query_drop("SELECT REPEAT('x', 100000)").await.unwrap_err();
}

async fn a_unix_socket_is_used_only_when_it_is_named(flavor: Flavor) {
    let db = TestDb::new(flavor).await;
    let socket = format!("{}?socket={}", db.url(), db.server().socket_path().display());
    assert!(text(&connect(socket).await, "USER()").await.ends_with("@localhost"));
    assert!(text(&connect(db.url()).await, "USER()").await.ends_with("@127.0.0.1"));
}

async fn ipv6_is_reached_and_a_missing_user_is_the_systems(flavor: Flavor) {
    let has_ipv6 = TcpListener::bind("[::1]:0").is_ok();
    let (address, host) = if has_ipv6 { ("::1", "[::1]") } else { ("127.0.0.1", "127.0.0.1") };
    let server = Server::builder(flavor).setting("bind-address", address).start().await;
    let id = std::process::Command::new("id").arg("-un").output().unwrap();
    let user = String::from_utf8(id.stdout).unwrap().trim().to_owned();
    server.execute(&format!("CREATE USER '{user}' IDENTIFIED BY 'pw'")).await;
    let pool = connect(format!("mysql://{host}:{}?password=pw", server.addr().port())).await;
    assert_eq!(text(&pool, "USER()").await, format!("{user}@{address}"));
}

#[test]
fn socket_settings_that_cannot_be_applied_are_reported() {
    for (parameters, note) in [
        ("tcp_user_timeout=5000", "without TLS"),
        ("socket=/run/mysql.sock&keepalives_idle=5", "on a Unix socket"),
        ("keepalives=0&keepalives_idle=5", "keepalives off"),
    ] {
        let target = pool_mysql::url::parse(&format!("mysql://localhost/db?{parameters}"));
        assert!(target.unwrap().0.notes.concat().contains(note), "{parameters}");
    }
}

on_mysql_family!(
    session_variables_hold_again_after_a_reset,
    an_update_counts_matched_rows_only_where_the_url_says_so,
    compression_and_the_packet_limit_are_applied,
    a_unix_socket_is_used_only_when_it_is_named,
    ipv6_is_reached_and_a_missing_user_is_the_systems,
);
