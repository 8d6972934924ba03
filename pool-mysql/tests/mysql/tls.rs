//! Every `ssl-mode`, against servers with good and bad certificates.

use std::time::Duration;

use pool_mysql::prelude::*;
use pool_mysql::{Config, ErrorKind, Pool};
use pool_testkit::{Authority, Flavor, Identity, Server, TestDb, eventually, on_mysql_family};

const CIPHER: &str = "SHOW STATUS LIKE 'Ssl_cipher'";

async fn serve(flavor: Flavor, identity: &Identity, authority: &Authority) -> TestDb {
    TestDb::on(&Server::builder(flavor).tls(identity, authority).start().await).await
}

fn config(url: &str, parameters: &str) -> Config {
    Config::new(format!("{url}?{parameters}")).max_active(1).filters("")
}

async fn is_encrypted(pool: &Pool) -> bool {
    !pool.query_first::<(String, String), _>(CIPHER).await.unwrap().unwrap().1.is_empty()
}

async fn encrypts(db: &TestDb, parameters: &str) -> bool {
    is_encrypted(&Pool::connect(config(&db.url(), parameters)).await.expect(parameters)).await
}

async fn fails(db: &TestDb, parameters: &str, cause: &str) {
    let error = Pool::connect(config(&db.url(), parameters)).await.expect_err(parameters);
    assert!(error.to_string().contains(cause), "{parameters}: {error}");
}

async fn each_mode_checks_what_it_promises(flavor: Flavor) {
    let (ca, other) = (Authority::generate(), Authority::generate());
    let db = serve(flavor, &ca.issue("db", &["localhost"]), &ca).await;
    let (root, wrong) = (ca.root_file(), other.root_file());
    // MySQL sends the whole password on an account's first login, and a hash after that.
    for parameters in ["ssl-mode=REQUIRED", "ssl-mode=PREFERRED", ""] {
        assert!(encrypts(&db, parameters).await);
    }
    db.execute("FLUSH PRIVILEGES").await;
    for parameters in ["ssl-mode=DISABLED", "sslmode=allow"] {
        assert!(!encrypts(&db, parameters).await);
    }
    assert!(encrypts(&db, &format!("ssl-mode=VERIFY_CA&ssl-ca={root}")).await);
    let identity = format!("ssl-mode=VERIFY_IDENTITY&ssl-ca={root}");
    assert!(encrypts(&db, &format!("{identity}&host=localhost")).await);
    fails(&db, &identity, "not valid for name").await;
    fails(&db, &format!("ssl-ca={wrong}"), "trusted CA").await;
    fails(&db, "password=wrong", "Access denied").await;

    let socket = format!("socket={}", db.server().socket_path().display());
    assert!(!encrypts(&db, &socket).await);
    assert!(encrypts(&db, &format!("{socket}&ssl-mode=REQUIRED")).await);
}

async fn an_expired_certificate_passes_only_unchecked(flavor: Flavor) {
    let ca = Authority::generate();
    let db = serve(flavor, &ca.issue_expired("127.0.0.1"), &ca).await;
    assert!(encrypts(&db, "ssl-mode=REQUIRED").await);
    fails(&db, &format!("ssl-ca={}", ca.root_file()), "expired").await;
}

async fn a_client_certificate_logs_in(flavor: Flavor) {
    let (ca, other) = (Authority::generate(), Authority::generate());
    let db = serve(flavor, &ca.issue("db", &[]), &ca).await;
    db.execute(&format!("ALTER USER {} REQUIRE X509", db.user())).await;
    let present = |identity: Identity| {
        let both = ca.save("me.pem", identity.key + &identity.certificate);
        format!("ssl-mode=REQUIRED&ssl-cert={both}&ssl-key={both}")
    };
    assert!(encrypts(&db, &present(ca.issue("me", &[]))).await);
    fails(&db, "ssl-mode=REQUIRED", "Access denied").await;
    fails(&db, &present(other.issue("me", &[])), "UnknownCA").await;
}

async fn statements_resets_and_kills_work_for_an_account_that_requires_tls(flavor: Flavor) {
    let ca = Authority::generate();
    let db = serve(flavor, &ca.issue("db", &[]), &ca).await;
    db.execute(&format!("ALTER USER {} REQUIRE SSL", db.user())).await;
    fails(&db, "ssl-mode=DISABLED", "Access denied").await;
    for parameters in ["sslmode=allow", "compression=fast"] {
        let pool = Pool::connect(config(&db.url(), parameters)).await.unwrap();
        let large = "ab".repeat(2 << 20);
        assert!(pool.exec_first("SELECT ?", (&large,)).await.unwrap() == Some(large));

        let mut conn = pool.get().await.unwrap();
        let id = conn.id();
        conn.query_drop("SET @dirty = 1").await.unwrap();
        let limits = pool_mysql::Limits::default().query_timeout(Duration::from_millis(300));
        let error = conn.with_limits(limits).query_drop("SELECT SLEEP(100)").await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::QueryTimeout);
        drop(conn);
        assert_eq!(pool.get().await.unwrap().id(), id);
        assert_eq!(pool.query_first("SELECT @dirty IS NULL").await.unwrap(), Some(true));

        let mut conn = pool.get().await.unwrap();
        db.kill_sessions().await;
        conn.query_drop("SELECT 1").await.unwrap_err();
        drop(conn);
        assert!(is_encrypted(&pool).await);
        pool.close().await;
        eventually("no session is left", || async { db.sessions().await.is_empty() }).await;
    }
}

async fn a_server_without_tls_is_asked_once_or_refused(flavor: Flavor) {
    let db = TestDb::new(flavor).await;
    let proxy = db.proxy();
    let config = config(&db.url_via(&proxy), "").max_active(4).initial_size(4);
    assert!(!is_encrypted(&Pool::connect(config).await.unwrap()).await);
    assert_eq!(proxy.accepted(), 4 + 1);
    fails(&db, "ssl-mode=REQUIRED", "offers no TLS").await;
    fails(&db, "sslmode=allow&password=wrong", "Access denied").await;
}

on_mysql_family!(
    each_mode_checks_what_it_promises,
    an_expired_certificate_passes_only_unchecked,
    a_client_certificate_logs_in,
    statements_resets_and_kills_work_for_an_account_that_requires_tls,
    a_server_without_tls_is_asked_once_or_refused,
);
