//! What the figures and the log say about connects.

use futures_util::future::try_join_all;
use pool_core::Config;
use pool_either::Pool;
use pool_testkit::{Authority, Flavor, Proxy, Server, TestDb, on_each_server, on_postgres};

use crate::{capture, config, connect, database, stats};

async fn a_listener_is_not_counted_as_open(flavor: Flavor) {
    let db = database(flavor).await;
    let pool = connect(config(&db, "stat").max_active(1)).await;
    let Pool::Postgres(postgres) = &pool else { unreachable!() };
    for _ in 0..2 {
        postgres.listener().await.unwrap();
    }
    let open = stats(&pool).pool.open;
    assert_eq!((open.now, open.peak), (1, 1));
}

/// Opens three connections, and gives the levels of the lines that tell of plain text at `proxy`.
async fn plain_text_lines(pool: &Pool, proxy: &Proxy) -> Vec<&'static str> {
    pool.retire_all();
    try_join_all((0..3).map(|_| pool.get())).await.unwrap();
    let (log, host) = (capture::everything(), format!("host={} ", proxy.addr()));
    let lines = log.lines().filter(|line| line.contains("without TLS") && line.contains(&host));
    lines.map(|line| if line.contains("WARN") { "warn" } else { "info" }).collect()
}

async fn a_fallback_to_plain_text_is_logged_once(flavor: Flavor) {
    let (plain, ca) = (database(flavor).await, Authority::generate());
    let with_tls = Server::builder(flavor).tls(&ca.issue("db", &["db"]), &ca).start().await;
    let twin = plain.twin_on(&with_tls).await;
    let proxy = twin.proxy();
    let pool = connect(Config::new(plain.url_via(&proxy)).filters("")).await;
    assert_eq!(plain_text_lines(&pool, &proxy).await, [""; 0]);
    proxy.point_to(plain.server().addr());
    assert_eq!(plain_text_lines(&pool, &proxy).await, ["warn"]);

    let proxy = plain.proxy();
    let pool = connect(Config::new(plain.url_via(&proxy)).filters("")).await;
    assert_eq!(plain_text_lines(&pool, &proxy).await, ["info"]);
}

async fn a_refusal_of_tls_is_a_warning(flavor: Flavor) {
    capture::install();
    let ca = Authority::generate();
    let rules = "local all all trust\nhostnossl all all 127.0.0.1/32 scram-sha-256\n";
    let server = Server::builder(flavor).tls(&ca.issue("db", &["db"]), &ca);
    let db = TestDb::on(&server.file("pg_hba.conf", rules).start().await).await;
    let proxy = db.proxy();
    let pool = connect(Config::new(db.url_via(&proxy)).filters("")).await;
    assert_eq!(plain_text_lines(&pool, &proxy).await, ["warn"]);
}

on_each_server!(a_fallback_to_plain_text_is_logged_once);
on_postgres!(a_listener_is_not_counted_as_open, a_refusal_of_tls_is_a_warning);
