use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use pool_core::{Config, ErrorKind, Login};
use pool_either::Pool;
use pool_testkit::{Flavor, TestDb, eventually, on_each_server};
use tempfile::NamedTempFile;
use tokio::time::sleep;

use crate::{be_refused, config, millis, sleep_sql};

/// Settings whose URL has no password.
fn without_password(db: &TestDb, url: String) -> Config {
    config(url.replace(&format!(":{}@", db.password()), "@"))
}

async fn change_password(db: &TestDb, password: &str) {
    let how = if db.flavor() == Flavor::Postgres { "PASSWORD" } else { "IDENTIFIED BY" };
    db.execute(&format!("ALTER USER {} {how} '{password}'", db.user())).await;
}

fn file_with(password: &str) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, password).unwrap();
    file
}

/// A vault behind a cache that only `refresh` renews.
#[derive(Clone)]
struct Vault(Arc<Mutex<(String, String)>>);

impl Vault {
    fn new(password: &str) -> Self {
        Self(Arc::new(Mutex::new((password.to_owned(), password.to_owned()))))
    }

    fn store(&self, password: &str) {
        self.0.lock().unwrap().0 = password.to_owned();
    }

    fn serve(&self, config: Config) -> Config {
        let vault = self.clone();
        config.credentials(move |request| {
            let (stored, cached) = &mut *vault.0.lock().unwrap();
            if request.refresh {
                cached.clone_from(stored);
            }
            std::future::ready(Ok(Login::password(cached.as_str())))
        })
    }
}

/// Runs `change` while eight callers query a pool that keeps replacing its connections.
async fn under_load(config: Config, change: impl AsyncFn(usize)) {
    let pool = Pool::connect(config.max_uses(3)).await.unwrap();
    let is_over = AtomicBool::new(false);
    let callers = join_all((0..8).map(|_| async {
        while !is_over.load(SeqCst) {
            pool.run("SELECT 1").await.unwrap();
        }
    }));
    tokio::join!(callers, async {
        for round in 0..2 {
            change(round).await;
            let opened = pool.report().counters.opened;
            eventually("new connections are opened", || async {
                pool.report().counters.opened > opened + 8
            })
            .await;
        }
        is_over.store(true, SeqCst);
    });
}

async fn no_call_fails_when_the_server_changes_before_the_provider(flavor: Flavor) {
    let db = TestDb::new(flavor).await;
    let vault = Vault::new(db.password());
    under_load(vault.serve(without_password(&db, db.url())), async |round| {
        change_password(&db, &format!("next{round}")).await;
        sleep(millis(300)).await;
        vault.store(&format!("next{round}"));
    })
    .await;
}

async fn no_call_fails_when_the_file_changes_before_the_server(flavor: Flavor) {
    let db = TestDb::new(flavor).await;
    let file = file_with(&format!("\u{feff}{}\r\n", db.password()));
    under_load(without_password(&db, db.url()).password_file(file.path()), async |round| {
        std::fs::write(&file, format!("next{round}\n")).unwrap();
        sleep(millis(300)).await;
        change_password(&db, &format!("next{round}")).await;
    })
    .await;
}

async fn a_stale_cached_password_costs_one_retry(flavor: Flavor) {
    let db = TestDb::new(flavor).await;
    let (proxy, vault) = (db.proxy(), Vault::new("stale"));
    vault.store(db.password());
    Pool::connect(vault.serve(without_password(&db, db.url_via(&proxy)))).await.unwrap();
    assert_eq!(proxy.accepted(), 2);
}

async fn a_refused_password_is_held_back_and_a_changed_one_is_not(flavor: Flavor) {
    let db = TestDb::new(flavor).await;
    let (proxy, file) = (db.proxy(), file_with("wrong-hunter2"));
    let config = without_password(&db, db.url_via(&proxy)).password_file(file.path());
    let (pool, began) = (Pool::lazy(config).unwrap(), Instant::now());
    be_refused(&pool).await;
    let before = proxy.accepted();
    for _ in 0..6 {
        let error = pool.get().await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Connect);
        assert!(error.sqlstate().is_some_and(|state| state.starts_with("28")), "{error}");
        let shown = format!("{error} {error:?} {:?} {:?}", pool.config(), pool.report());
        assert!(!shown.contains("hunter2"), "{shown}");
    }
    assert!((proxy.accepted() - before) as u64 <= began.elapsed().as_secs() / 5);

    std::fs::write(&file, db.password()).unwrap();
    pool.run("SELECT 1").await.unwrap();
}

async fn a_start_that_keeps_failing_sends_a_refused_password_once(flavor: Flavor) {
    let db = TestDb::new(flavor).await;
    let (proxy, vault) = (db.proxy(), Vault::new("wrong"));
    let config = vault.serve(without_password(&db, db.url_via(&proxy))).initial_size(1);
    let (pool, began) = (Pool::lazy(config).unwrap(), Instant::now());
    for _ in 0..4 {
        assert_eq!(pool.get().await.unwrap_err().kind(), ErrorKind::Connect);
    }
    assert!(proxy.accepted() as u64 <= 1 + began.elapsed().as_secs() / 5);

    vault.store(db.password());
    pool.run("SELECT 1").await.unwrap();
}

async fn tokens_that_are_all_refused_are_soon_held_back_too(flavor: Flavor) {
    let db = TestDb::new(flavor).await;
    let proxy = db.proxy();
    let minted = AtomicUsize::new(0);
    let config = without_password(&db, db.url_via(&proxy)).credentials(move |_| {
        std::future::ready(Ok(Login::password(format!("token{}", minted.fetch_add(1, SeqCst)))))
    });
    let (pool, began) = (Pool::lazy(config).unwrap(), Instant::now());
    // Each costs two tokens, and the sixth is the last to be tried at once.
    for _ in 0..3 {
        be_refused(&pool).await;
    }
    let before = proxy.accepted();
    for _ in 0..5 {
        assert_eq!(pool.get().await.unwrap_err().kind(), ErrorKind::Connect);
    }
    assert!((proxy.accepted() - before) as u64 <= began.elapsed().as_secs() / 5);
}

async fn a_timeout_stops_the_statement_after_the_password_has_changed(flavor: Flavor) {
    let db = TestDb::new(flavor).await;
    let vault = Vault::new(db.password());
    let config = vault.serve(without_password(&db, db.url()));
    let pool = Pool::connect(config.query_timeout(millis(300))).await.unwrap();
    let mut connection = pool.get().await.unwrap();
    change_password(&db, "next").await;
    vault.store("next");

    let error = connection.run(sleep_sql(flavor)).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::QueryTimeout);
    eventually("the statement has stopped", || async {
        let sessions = db.sessions().await;
        !sessions.iter().any(|session| session.running)
    })
    .await;
}

async fn a_source_that_fails_is_named_and_no_login_is_tried(flavor: Flavor) {
    let db = TestDb::new(flavor).await;
    let proxy = db.proxy();
    let base = || without_password(&db, db.url_via(&proxy));
    let (empty, lines, long) = (file_with("\n"), file_with("a\nb"), file_with(&"x".repeat(70_000)));
    let cases = [
        (
            base().connect_timeout(millis(200)).credentials(|_| std::future::pending()),
            "no answer from the source of credentials within connect_timeout = 200ms",
        ),
        (base().credentials(|_| async { Err("sealed".into()) }), "provider failed: sealed"),
        (base().credentials(|_| async { panic!("on purpose") }), "provider panicked"),
        (base().password_file(empty.path().with_extension("absent")), "No such file"),
        (base().password_file(empty.path()), "it is empty"),
        (base().password_file(lines.path()), "more than one line"),
        (base().password_file(long.path()), "over 64 KiB"),
        (base().password_file(empty.path()).password("x"), "choose one"),
    ];
    for (config, cause) in cases {
        let error = Pool::connect(config.max_wait(Duration::from_secs(20))).await.unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
        assert!(!error.redacted().contains("sealed"));
    }
    assert_eq!(proxy.accepted(), 0);
}

on_each_server!(
    no_call_fails_when_the_server_changes_before_the_provider,
    no_call_fails_when_the_file_changes_before_the_server,
    a_stale_cached_password_costs_one_retry,
    a_refused_password_is_held_back_and_a_changed_one_is_not,
    a_start_that_keeps_failing_sends_a_refused_password_once,
    tokens_that_are_all_refused_are_soon_held_back_too,
    a_timeout_stops_the_statement_after_the_password_has_changed,
    a_source_that_fails_is_named_and_no_login_is_tried,
);
