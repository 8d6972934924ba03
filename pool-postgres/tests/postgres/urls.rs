//! What a URL says reaches the server.

use std::net::TcpListener;

use pool_postgres::prelude::*;
use pool_postgres::{Config, Pool};
use pool_testkit::{Flavor, Server, TestDb, on_postgres};

async fn connect(url: String) -> Pool {
    Pool::connect(Config::new(url).max_active(1).filters("")).await.unwrap()
}

async fn text(pool: &Pool, expression: &str) -> Option<String> {
    pool.query_one_scalar(&format!("SELECT ({expression})::text"), &[]).await.unwrap()
}

async fn start_up_options_hold_again_after_a_reset(flavor: Flavor) {
    let db = TestDb::new(flavor).await;
    let (address, name, user, password) = (db.server().addr(), db.name(), db.user(), db.password());
    let pool = connect(format!(
        "jdbc:postgresql://{address}/{name}?user={user}&password={password}&ApplicationName=my%20app\
         &currentSchema=a,%20b&options=-c%20work_mem%3D7MB&timezone=Asia/Tokyo&lock_timeout=1500\
         &keepalives_idle=30&keepalives_interval=5&keepalives_count=3&tcp_user_timeout=20000"
    ))
    .await;
    let settings = ["application_name", "search_path", "work_mem", "TimeZone", "lock_timeout"];
    let shown = settings.map(|name| format!("current_setting('{name}')")).join(" || '|' || ");
    let backend = text(&pool, "pg_backend_pid()").await;
    for _ in 0..2 {
        assert_eq!(text(&pool, &shown).await.unwrap(), "my app|a, b|7MB|Asia/Tokyo|1500ms");
        let changes =
            "SET application_name = x; SET search_path = x; SET work_mem = 64; SET TimeZone = 0";
        pool.get().await.unwrap().batch_execute(changes).await.unwrap();
    }
    assert_eq!(text(&pool, "pg_backend_pid()").await, backend);
}

async fn a_unix_socket_is_reached_in_each_spelling(flavor: Flavor) {
    let db = TestDb::new(flavor).await;
    let (port, name, user, password) =
        (db.server().addr().port(), db.name(), db.user(), db.password());
    let folder = db.server().socket_path().parent().unwrap().display().to_string();
    for url in [
        format!("postgres://{user}:{password}@/{name}?host={folder}&port={port}"),
        format!("postgres://{user}:{password}@{}:{port}/{name}", folder.replace('/', "%2F")),
        format!("host={folder} port={port} dbname={name} user={user} password='{password}'"),
    ] {
        assert_eq!(text(&connect(url).await, "inet_client_addr()").await, None);
    }
}

async fn ipv6_is_reached_and_a_missing_user_is_the_systems(flavor: Flavor) {
    let has_ipv6 = TcpListener::bind("[::1]:0").is_ok();
    let (address, host) = if has_ipv6 { ("::1", "[::1]") } else { ("127.0.0.1", "127.0.0.1") };
    let server = Server::builder(flavor)
        .setting("listen_addresses", address)
        .file("pg_hba.conf", "local all all trust\nhost all all all password\n");
    let server = server.start().await;
    let id = std::process::Command::new("id").arg("-un").output().unwrap();
    let user = String::from_utf8(id.stdout).unwrap().trim().to_owned();
    server.execute(&format!("CREATE USER \"{user}\" PASSWORD 'pw'")).await;
    let port = server.addr().port();
    let pool = connect(format!("postgres://{host}:{port}/postgres?password=pw")).await;
    assert_eq!(text(&pool, "host(inet_client_addr())").await.unwrap(), address);
    assert_eq!(text(&pool, "current_user").await.unwrap(), user);
}

async fn read_only_false_does_not_lift_the_servers_default(flavor: Flavor) {
    let db = TestDb::new(flavor).await;
    let write = async |parameter: &str| {
        let pool = connect(format!("{}?{parameter}", db.url())).await;
        let written = pool.batch_execute("CREATE TABLE t (); DROP TABLE t").await;
        written.map_err(|error| assert_eq!(error.sqlstate(), Some("25006"))).is_ok()
    };
    assert!(write("readOnly=false").await && !write("readOnly=true").await);
    db.execute(&format!("ALTER ROLE {} SET default_transaction_read_only = on", db.user())).await;
    assert!(!write("readOnly=false").await);
    assert!(write("default_transaction_read_only=off").await);
}

on_postgres!(
    read_only_false_does_not_lift_the_servers_default,
    start_up_options_hold_again_after_a_reset,
    a_unix_socket_is_reached_in_each_spelling,
    ipv6_is_reached_and_a_missing_user_is_the_systems,
);
