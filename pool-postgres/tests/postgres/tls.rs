//! Every `sslmode`, against servers with good and bad certificates.

use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use pool_postgres::prelude::*;
use pool_postgres::{Config, Error, ErrorKind, Pool};
use pool_testkit::{Authority, Flavor, Identity, Server, TestDb, eventually, on_postgres};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::net::{TcpListener, TcpStream};

const IS_ENCRYPTED: &str = "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()";
const ANY: &str = "host all all 127.0.0.1/32 scram-sha-256";
const ONLY_TLS: &str = "hostssl all all 127.0.0.1/32 scram-sha-256";

async fn serve(identity: &Identity, authority: &Authority, rule: &str) -> TestDb {
    let server = Server::builder(Flavor::Postgres)
        .tls(identity, authority)
        .file("pg_hba.conf", format!("local all all trust\n{rule}\n"));
    TestDb::on(&server.start().await).await
}

fn config(url: &str, parameters: &str) -> Config {
    Config::new(format!("{url}?{parameters}")).max_active(1).filters("")
}

async fn encrypts(db: &TestDb, parameters: &str) -> bool {
    let pool = Pool::connect(config(&db.url(), parameters)).await.expect(parameters);
    pool.query_one_scalar(IS_ENCRYPTED, &[]).await.unwrap()
}

async fn fails(db: &TestDb, parameters: &str, cause: &str) -> Error {
    let error = Pool::connect(config(&db.url(), parameters)).await.expect_err(parameters);
    assert!(error.to_string().contains(cause), "{parameters}: {error}");
    error
}

async fn each_mode_checks_what_it_promises(_: Flavor) {
    let (ca, other) = (Authority::generate(), Authority::generate());
    let db = serve(&ca.issue("db.test", &["db.test"]), &ca, ANY).await;
    let (root, wrong) = (ca.root_file(), other.root_file());
    assert!(!encrypts(&db, "sslmode=disable").await);
    assert!(!encrypts(&db, "sslmode=allow").await);
    assert!(encrypts(&db, "").await);
    assert!(encrypts(&db, "sslmode=require").await);
    assert!(encrypts(&db, "channel_binding=require").await);
    assert!(encrypts(&db, &format!("sslmode=verify-ca&sslrootcert={root}")).await);
    let full = format!("sslmode=verify-full&sslrootcert={root}");
    assert!(encrypts(&db, &format!("{full}&host=db.test&hostaddr=127.0.0.1")).await);

    assert_eq!(fails(&db, &full, "not valid for name").await.kind(), ErrorKind::Connect);
    fails(&db, &format!("sslmode=verify-ca&sslrootcert={wrong}"), "trusted CA").await;
    fails(&db, &format!("sslmode=require&sslrootcert={wrong}"), "trusted CA").await;

    let folder = db.server().socket_path().with_file_name("");
    assert!(!encrypts(&db, &format!("sslmode=require&host={}", folder.display())).await);

    // As a rejection it reaches a borrower at once, and not after `max_wait`.
    let lazy = Pool::lazy(config(&db.url(), &full).max_wait(None)).unwrap();
    assert_eq!(lazy.get().await.unwrap_err().kind(), ErrorKind::Connect);
}

async fn an_expired_certificate_passes_only_unchecked(_: Flavor) {
    let ca = Authority::generate();
    let expired = ca.issue_expired("127.0.0.1");
    let db = serve(&expired, &ca, ANY).await;
    assert!(encrypts(&db, "sslmode=require").await);
    for root in [ca.root_file(), ca.save("itself.pem", &expired.certificate)] {
        fails(&db, &format!("sslmode=verify-ca&sslrootcert={root}"), "expired").await;
    }
}

async fn a_self_signed_certificate_is_its_own_root(_: Flavor) {
    let ca = Authority::generate();
    let db = serve(&ca.identity(), &ca, ANY).await;
    let full = format!("sslmode=verify-full&sslrootcert={}", ca.root_file());
    assert!(encrypts(&db, &format!("{full}&host=localhost&hostaddr=127.0.0.1")).await);
    fails(&db, &full, "not valid for name").await;
}

async fn a_common_name_counts_where_there_are_no_other_names(_: Flavor) {
    let ca = Authority::generate();
    let full = format!("sslmode=verify-full&sslrootcert={}", ca.root_file());
    let named = format!("{full}&host=db.test&hostaddr=127.0.0.1");
    let db = serve(&ca.issue("DB.test", &[]), &ca, ANY).await;
    assert!(encrypts(&db, &named).await);
    fails(&db, &full, "not valid for name").await;
    let db = serve(&ca.issue("db.test", &["other.test"]), &ca, ANY).await;
    fails(&db, &named, "not valid for name").await;
}

async fn a_version_1_certificate_serves_where_none_is_checked(_: Flavor) {
    let ca = Authority::generate();
    let pem = include_str!("version_1.pem").to_owned();
    let db = serve(&Identity { certificate: pem.clone(), key: pem }, &ca, ANY).await;
    assert!(encrypts(&db, "sslmode=require&channel_binding=require").await);
    db.server().execute("ALTER SYSTEM SET ssl_max_protocol_version = 'TLSv1.2'").await;
    db.server().restart().await;
    assert!(encrypts(&db, "sslmode=require&channel_binding=require").await);
}

async fn allow_and_prefer_take_the_way_that_the_server_permits(_: Flavor) {
    let ca = Authority::generate();
    let identity = ca.issue("db", &[]);
    let db = serve(&identity, &ca, ONLY_TLS).await;
    assert!(encrypts(&db, "sslmode=allow").await);
    fails(&db, "sslmode=disable", "pg_hba.conf").await;
    let wrong = fails(&db, "password=wrong", "password authentication failed").await;
    assert!(!wrong.to_string().contains("without TLS"), "{wrong}");

    let db = serve(&identity, &ca, "hostnossl all all 127.0.0.1/32 scram-sha-256").await;
    assert!(!encrypts(&db, "sslmode=prefer").await);
    fails(&db, "sslmode=require", "pg_hba.conf").await;
}

async fn a_server_without_tls_costs_one_connect_or_is_refused(flavor: Flavor) {
    let db = TestDb::new(flavor).await;
    let proxy = db.proxy();
    let pool = Pool::connect(config(&db.url_via(&proxy), "")).await.unwrap();
    assert!(!pool.query_one_scalar::<bool, _>(IS_ENCRYPTED, &[]).await.unwrap());
    assert_eq!(proxy.accepted(), 1);
    fails(&db, "sslmode=require", "offers no TLS").await;
    fails(&db, "channel_binding=require", "offers no TLS").await;
    fails(&db, "sslmode=allow&password=wrong", "password authentication failed").await;
}

async fn a_client_certificate_logs_in_and_is_read_anew(_: Flavor) {
    let (ca, other) = (Authority::generate(), Authority::generate());
    let db = serve(&ca.issue("db", &[]), &ca, "hostssl all all 127.0.0.1/32 cert").await;
    let present = |identity: Identity| {
        let (chain, key) =
            (ca.save("me.crt", identity.certificate), ca.save("me.key", identity.key));
        format!("sslmode=require&sslcert={chain}&sslkey={key}")
    };
    fails(&db, "sslmode=require", "client certificate").await;
    fails(&db, &present(other.issue(db.user(), &[])), "UnknownCA").await;

    let pool = Pool::connect(config(&db.url(), &present(ca.issue(db.user(), &[])))).await.unwrap();
    let serial = async || -> String {
        let sql = "SELECT client_serial::text FROM pg_stat_ssl WHERE pid = pg_backend_pid()";
        pool.query_one_scalar(sql, &[]).await.unwrap()
    };
    let first = serial().await;
    present(ca.issue(db.user(), &[]));
    pool.retire_all();
    assert_ne!(serial().await, first);
}

async fn pem_files_work_as_people_save_them(_: Flavor) {
    let (ca, other) = (Authority::generate(), Authority::generate());
    let db = serve(&ca.issue("db", &["127.0.0.1"]), &ca, ANY).await;
    let (root, unrelated) = (ca.identity().certificate, other.identity().certificate);
    for text in [
        format!("\u{feff}{}", root.replace('\n', "\r\n")),
        format!("subject=CN = a\n{unrelated}\n# ours\n{root}"),
        format!("{}{}", unrelated.trim_end(), root.trim_end()),
        format!("  {}", root.replace('\n', " \n  ")),
    ] {
        let path = ca.save("saved.pem", &text);
        assert!(encrypts(&db, &format!("sslmode=verify-full&sslrootcert={path}")).await);
    }
}

#[tokio::test]
async fn an_unusable_file_is_a_config_error_that_names_it() {
    let ca = Authority::generate();
    let (me, someone) = (ca.issue("me", &[]), ca.issue("someone", &[]));
    let (chain, key) = (ca.save("me.crt", &me.certificate), ca.save("me.key", &me.key));
    let locked = ca.save("locked.key", me.key.replace("PRIVATE", "ENCRYPTED PRIVATE"));
    let short = ca.save("short.pem", &me.certificate[..200]);
    for (parameters, cause) in [
        (format!("sslrootcert={chain}.gone"), "me.crt.gone"),
        (format!("sslrootcert={key}"), "no PEM certificate"),
        (format!("sslrootcert={short}"), "cut short"),
        (format!("sslcert={chain}&sslkey={chain}"), "no whole PEM private key"),
        (format!("sslcert={chain}&sslkey={locked}"), "encrypted"),
        (format!("sslcert={chain}&sslkey={}", ca.save("other.key", someone.key)), "no usable pair"),
    ] {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("postgres://app@{}/shop", listener.local_addr().unwrap());
        let config = config(&url, &format!("sslmode=require&{parameters}"));
        let error = Pool::connect(config).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Config, "{error}");
        assert!(error.to_string().contains(cause), "{error}");
    }
}

/// Runs itself again in a process whose `SSL_CERT_FILE` stands for the system's roots.
async fn the_systems_roots_are_trusted(_: Flavor) {
    if let Ok(url) = std::env::var("POOL_TEST_TLS_URL") {
        Pool::connect(config(&url, "sslrootcert=system")).await.unwrap();
        return;
    }
    let (ca, other) = (Authority::generate(), Authority::generate());
    let db = serve(&ca.issue("db", &["127.0.0.1"]), &ca, ANY).await;
    for (roots, expected) in [(ca.root_file(), "1 passed"), (other.root_file(), "trusted CA")] {
        let output = Command::new(std::env::current_exe().unwrap())
            .arg("the_systems_roots_are_trusted")
            .envs([("POOL_TEST_TLS_URL", db.url()), ("SSL_CERT_FILE", roots)])
            .output();
        let output = String::from_utf8(output.unwrap().stdout).unwrap();
        assert!(output.contains(expected), "{output}");
    }
}

async fn transactions_are_followed_and_silent_sessions_ended_over_tls(_: Flavor) {
    let ca = Authority::generate();
    let db = serve(&ca.issue("db", &[]), &ca, ONLY_TLS).await;
    let proxy = db.proxy();
    let config = config(&db.url_via(&proxy), "").query_timeout(Duration::from_secs(2));
    let pool = Pool::connect(config).await.unwrap();
    let mut conn = pool.get().await.unwrap();
    let tx = conn.transaction().await.unwrap();
    tx.execute("SELECT 1 / 0", &[]).await.unwrap_err();
    assert_eq!(tx.commit().await.unwrap_err().kind(), ErrorKind::TransactionAborted);

    let backend = db.sessions().await[0].id;
    proxy.silence_open();
    conn.execute("SELECT 1", &[]).await.unwrap_err();
    eventually("a side connection has ended the backend", || async {
        db.sessions().await.iter().all(|session| session.id != backend)
    })
    .await;
}

/// A front end that takes only direct TLS, as PostgreSQL 17 can, before a server in plain text.
async fn direct_front_end(db: &TestDb, identity: &Identity) -> String {
    let chain = vec![CertificateDer::from_pem_slice(identity.certificate.as_bytes()).unwrap()];
    let key = PrivateKeyDer::from_pem_slice(identity.key.as_bytes()).unwrap();
    #[allow(deprecated)]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let builder = rustls::ServerConfig::builder_with_provider(provider);
    let builder = builder.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let mut settings = builder.with_single_cert(chain, key).unwrap();
    settings.alpn_protocols = vec![b"postgresql".to_vec()];
    let acceptor = tokio_rustls::TlsAcceptor::from(Arc::new(settings));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (server, front) = (db.server().addr(), listener.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            let client = acceptor.accept(client);
            tokio::spawn(async move {
                let (mut client, mut server) = (client.await?, TcpStream::connect(server).await?);
                tokio::io::copy_bidirectional(&mut client, &mut server).await
            });
        }
    });
    db.url().replace(&server.to_string(), &front.to_string())
}

async fn direct_negotiation_carries_sessions_and_cancels(flavor: Flavor) {
    let db = TestDb::new(flavor).await;
    let url = direct_front_end(&db, &Authority::generate().identity()).await;
    let direct = "sslmode=require&sslnegotiation=direct&channel_binding=disable";
    let pool = Pool::connect(config(&url, direct).query_timeout(Duration::from_secs(1))).await;
    let conn = pool.as_ref().unwrap().get().await.unwrap();
    let error = conn.execute("SELECT pg_sleep(100)", &[]).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::QueryTimeout);
    conn.execute("SELECT 1", &[]).await.unwrap();
    fails(&db, direct, "needs PostgreSQL 17").await;
}

on_postgres!(
    each_mode_checks_what_it_promises,
    an_expired_certificate_passes_only_unchecked,
    a_self_signed_certificate_is_its_own_root,
    a_common_name_counts_where_there_are_no_other_names,
    a_version_1_certificate_serves_where_none_is_checked,
    allow_and_prefer_take_the_way_that_the_server_permits,
    a_server_without_tls_costs_one_connect_or_is_refused,
    a_client_certificate_logs_in_and_is_read_anew,
    pem_files_work_as_people_save_them,
    the_systems_roots_are_trusted,
    transactions_are_followed_and_silent_sessions_ended_over_tls,
    direct_negotiation_carries_sessions_and_cancels,
);
