use pool_testkit::{Flavor, TestDb, eventually, on_each_server, on_mysql_family, on_postgres};

use crate::bare::Bare;

on_each_server!(
    the_login_needs_its_password_and_is_no_superuser,
    tables_made_by_either_account_serve_the_login,
    an_error_in_a_later_statement_is_reported,
    sessions_show_transactions_and_statements,
    unusual_transactions_show_too,
    killing_sessions_spares_other_logins,
    a_dropped_database_is_removed,
);
on_postgres!(statement_statistics_are_preloaded);
on_mysql_family!(statement_digests_are_collected);

async fn the_login_needs_its_password_and_is_no_superuser(flavor: Flavor) {
    let db = TestDb::new(flavor).await;
    assert!(Bare::connect(&db.url().replace(db.password(), "wrong")).await.is_err());
    let sql = format!("CREATE USER {}_friend", db.user());
    assert!(Bare::connect(&db.url()).await.unwrap().run(&sql).await.is_err());
    let mut admin = Bare::connect(&db.server().admin_url()).await.unwrap();
    admin.run(&sql).await.unwrap();
}

async fn tables_made_by_either_account_serve_the_login(flavor: Flavor) {
    let db = TestDb::new(flavor).await;
    db.execute("CREATE TABLE a (id SERIAL, word TEXT)").await;
    db.execute_as_user(
        "CREATE TABLE b (n INT); INSERT INTO b VALUES (7); ALTER TABLE b ADD m INT;
         INSERT INTO a (word) VALUES ('crab 🦀')",
    )
    .await;
    assert_eq!(db.sessions().await, []);
    assert_eq!(db.rows("SELECT * FROM b").await, [[Some("7".to_owned()), None]]);
    assert_eq!(db.scalar("SELECT word FROM a").await.unwrap(), "crab 🦀");
    assert_eq!(db.scalar("SELECT id FROM a WHERE id < 0").await, None);
}

async fn an_error_in_a_later_statement_is_reported(flavor: Flavor) {
    let db = TestDb::new(flavor).await;
    for first in ["SELECT 1", "CREATE TABLE t (n INT)"] {
        let error = db.try_rows(&format!("{first}; SELECT * FROM absent")).await.unwrap_err();
        assert!(error.root_cause().to_string().contains("absent"), "{error:#}");
    }
}

async fn sessions_show_transactions_and_statements(flavor: Flavor) {
    let db = TestDb::new(flavor).await;
    db.execute("CREATE TABLE t (n INT)").await;
    let mut conn = Bare::connect(&db.url()).await.unwrap();
    for (sql, in_transaction) in [
        ("INSERT INTO t VALUES (1)", false),
        ("BEGIN", true),
        ("INSERT INTO t VALUES (2)", true),
        ("ROLLBACK", false),
        ("BEGIN; SELECT * FROM t", true),
        ("COMMIT", false),
        ("SELECT * FROM t", false),
    ] {
        conn.run(sql).await.unwrap();
        eventually(&format!("the session is idle as it should be after {sql}"), || async {
            matches!(&db.sessions().await[..], [session] if !session.running
                && session.statement.is_none() && session.in_transaction == in_transaction)
        })
        .await;
    }
    let sleep = match flavor {
        Flavor::Postgres => "SELECT pg_sleep(60)",
        _ => "SELECT SLEEP(60)",
    };
    tokio::spawn(async move { conn.run(sleep).await });
    eventually("the sleep shows", || async {
        let session = db.sessions().await.remove(0);
        session.running && session.statement.as_deref() == Some(sleep)
    })
    .await;
}

async fn unusual_transactions_show_too(flavor: Flavor) {
    let db = TestDb::new(flavor).await;
    db.execute("CREATE TABLE t (n INT NOT NULL)").await;
    let starts: &[&str] = match flavor {
        Flavor::Postgres => &["BEGIN"],
        _ => &["BEGIN", "SET autocommit = 0", "XA START 'unusual'"],
    };
    for start in starts {
        let mut conn = Bare::connect(&db.url()).await.unwrap();
        conn.run(start).await.unwrap();
        conn.run("INSERT INTO t VALUES (1)").await.unwrap();
        conn.run("INSERT INTO t VALUES (NULL)").await.unwrap_err();
        eventually(&format!("the transaction shows after {start}"), || async {
            matches!(&db.sessions().await[..], [session] if !session.running && session.in_transaction)
        })
        .await;
        db.kill_sessions().await;
    }
}

async fn killing_sessions_spares_other_logins(flavor: Flavor) {
    let (db, other) = tokio::join!(TestDb::new(flavor), TestDb::new(flavor));
    let mut killed = Bare::connect(&db.url()).await.unwrap();
    let mut spared = Bare::connect(&other.url()).await.unwrap();
    killed.run("SELECT 1").await.unwrap();
    db.kill_sessions().await;
    assert_eq!(db.sessions().await, []);
    assert!(killed.run("SELECT 1").await.is_err());
    spared.run("SELECT 1").await.unwrap();
}

async fn a_dropped_database_is_removed(flavor: Flavor) {
    let db = TestDb::new(flavor).await;
    let (server, name) = (db.server().clone(), Some(db.name().to_owned()));
    let list = match flavor {
        Flavor::Postgres => "SELECT datname FROM pg_database",
        _ => "SHOW DATABASES",
    };
    let exists = || async { server.rows(list).await.concat().contains(&name) };
    let _open = Bare::connect(&db.url()).await.unwrap();
    assert!(exists().await);
    drop(db);
    eventually("the database is gone", || async { !exists().await }).await;
}

async fn statement_statistics_are_preloaded(flavor: Flavor) {
    let db = TestDb::new(flavor).await;
    db.execute("CREATE EXTENSION pg_stat_statements; CREATE TABLE counted (n INT)").await;
    db.execute_as_user("SELECT n FROM counted").await;
    let sql = "SELECT calls FROM pg_stat_statements WHERE query = 'SELECT n FROM counted'
               AND dbid = (SELECT oid FROM pg_database WHERE datname = current_database())";
    assert_eq!(db.scalar(sql).await.unwrap(), "1");
}

async fn statement_digests_are_collected(flavor: Flavor) {
    let db = TestDb::new(flavor).await;
    db.execute_as_user("CREATE TABLE counted (n INT)").await;
    db.execute_as_user("SELECT n FROM counted").await;
    let sql = "SELECT count_star FROM performance_schema.events_statements_summary_by_digest
               WHERE schema_name = DATABASE() AND digest_text LIKE 'SELECT `n` FROM%'";
    assert_eq!(db.scalar(sql).await.unwrap(), "1");
}
