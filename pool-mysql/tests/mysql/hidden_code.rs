//! An account that may not read triggers, views or routines; and MariaDB's sequences.

use pool_mysql::prelude::*;
use pool_mysql::{Connection, Pool};
use pool_testkit::{Flavor, TestDb, on_mysql_family};

use crate::one_connection;

on_mysql_family!(
    nobody_reads_an_earlier_borrower_s_variable,
    a_borrower_reads_what_its_own_trigger_set,
    plain_statements_take_one_round_trip,
    a_hidden_trigger_s_lasting_write_is_reported,
    a_hidden_function_s_lasting_write_is_reported,
    visible_code_may_use_a_schema_that_is_not,
);
pool_testkit::tests_for!(raw_use_after_a_write_reads_no_earlier_variable: mariadb MariaDb);
pool_testkit::tests_for!(a_sequence_s_last_value_is_the_borrower_s_own: mariadb MariaDb);

const AUDITED: &str = "INSERT INTO audited VALUES (?)";
const PLAIN: &str = "INSERT INTO plain VALUES (?)";

async fn restricted(flavor: Flavor) -> TestDb {
    let db = TestDb::new(flavor).await;
    let (name, user) = (db.name(), db.user());
    db.execute(&format!(
        "CREATE TABLE audited (n int);
         CREATE TABLE plain (n int);
         CREATE TRIGGER audits AFTER INSERT ON audited FOR EACH ROW SET @last = NEW.n;
         CREATE FUNCTION last_one() RETURNS int NO SQL RETURN @last;
         CREATE FUNCTION marks() RETURNS int NO SQL RETURN @last := 5;
         CREATE VIEW marking AS SELECT marks() AS n;
         CREATE PROCEDURE answers() SET @last = 42;
         REVOKE ALL ON {name}.* FROM {user};
         GRANT SELECT, INSERT, UPDATE, DELETE, EXECUTE ON {name}.* TO {user}"
    ))
    .await;
    db
}

async fn read(conn: &mut Connection, sql: &str) -> Option<i32> {
    conn.query_first(sql).await.unwrap().unwrap()
}

async fn nobody_reads_an_earlier_borrower_s_variable(flavor: Flavor) {
    let db = restricted(flavor).await;
    let openings: [&[&str]; 6] = [
        &[],
        &["SELECT * FROM plain"],
        &["BEGIN"],
        &["BEGIN", "INSERT INTO plain VALUES (1)"],
        &["INSERT INTO plain VALUES (1)"],
        &["SET @other = 1"],
    ];
    for earlier in ["INSERT INTO audited VALUES (7)", "SELECT * FROM marking"] {
        for opening in openings {
            for reader in ["SELECT @last", "SELECT last_one()"] {
                let config = one_connection(db.url()).init_sql(["SET @app = 3"]);
                let pool = Pool::connect(config).await.unwrap();
                pool.query_drop(earlier).await.unwrap();
                let mut conn = pool.get().await.unwrap();
                for sql in opening {
                    conn.query_drop(sql).await.unwrap();
                }
                assert_eq!(read(&mut conn, reader).await, None, "{earlier}; {opening:?}; {reader}");
                assert_eq!(read(&mut conn, "SELECT @app").await, Some(3));
                // The transaction has survived.
                let saved = conn.query_drop("SAVEPOINT s; RELEASE SAVEPOINT s").await;
                assert_eq!(saved.is_ok(), opening.first() == Some(&"BEGIN"));
            }
        }
    }

    // No borrow that began with this write has read a variable before.
    let pool = Pool::connect(one_connection(db.url())).await.unwrap();
    pool.get().await.unwrap().exec_drop(PLAIN, (1,)).await.unwrap();
    pool.exec_drop(AUDITED, (7,)).await.unwrap();
    let mut conn = pool.get().await.unwrap();
    conn.exec_drop(PLAIN, (2,)).await.unwrap();
    assert_eq!(
        conn.query_first("SELECT @last, ROW_COUNT()").await.unwrap(),
        Some((None::<i32>, 1))
    );
}

async fn a_borrower_reads_what_its_own_trigger_set(flavor: Flavor) {
    let db = restricted(flavor).await;
    let pool = Pool::connect(one_connection(db.url())).await.unwrap();
    for n in 1..=4 {
        pool.exec_drop(AUDITED, (99,)).await.unwrap();
        let mut conn = pool.get().await.unwrap();
        let mut tx = conn.transaction().await.unwrap();
        tx.exec_drop(AUDITED, (n,)).await.unwrap();
        assert_eq!(tx.query_first("SELECT @last").await.unwrap(), Some(n));
        tx.rollback().await.unwrap();
        drop(conn);

        pool.exec_drop(AUDITED, (99,)).await.unwrap();
        let mut conn = pool.get().await.unwrap();
        conn.exec_drop(PLAIN, (n,)).await.unwrap();
        conn.query_drop("CALL answers()").await.unwrap();
        assert_eq!(read(&mut conn, "SELECT @last").await, Some(42));
        drop(conn);

        pool.exec_drop(AUDITED, (99,)).await.unwrap();
        let mut conn = pool.get().await.unwrap();
        conn.query_drop("SELECT * FROM marking").await.unwrap();
        assert_eq!(read(&mut conn, "SELECT @last").await, Some(5));
    }
    assert_eq!(db.scalar("SELECT MIN(n) FROM audited").await.as_deref(), Some("99"));
}

async fn plain_statements_take_one_round_trip(flavor: Flavor) {
    let db = restricted(flavor).await;
    let proxy = db.proxy();
    let pool = Pool::connect(one_connection(db.url_via(&proxy))).await.unwrap();
    // The least of several rounds, since the catalog is refreshed now and then.
    let mut round_trips = Vec::new();
    for _ in 0..6 {
        let before = proxy.round_trips();
        pool.exec_drop(AUDITED, (1,)).await.unwrap();
        pool.get().await.unwrap().exec_drop(AUDITED, (2,)).await.unwrap();
        pool.get().await.unwrap().exec_drop(PLAIN, (3,)).await.unwrap();
        pool.get().await.unwrap().exec_drop("SELECT * FROM marking", ()).await.unwrap();
        round_trips.push(proxy.round_trips() - before);
    }
    assert_eq!((round_trips.iter().min(), pool.report().counters.resets), (Some(&4), 0));
}

async fn a_hidden_trigger_s_lasting_write_is_reported(flavor: Flavor) {
    let db = restricted(flavor).await;
    db.execute(
        "ALTER TABLE audited ADD PRIMARY KEY (n);
         CREATE TABLE logged (n int PRIMARY KEY);
         CREATE TABLE log (n int) ENGINE MyISAM;
         CREATE TRIGGER logs BEFORE INSERT ON logged FOR EACH ROW INSERT INTO log VALUES (NEW.n)",
    )
    .await;
    let pool = Pool::connect(one_connection(db.url())).await.unwrap();
    for opening in ["DO 0", "BEGIN"] {
        for (table, stays) in [("audited", false), ("logged", true)] {
            let mut conn = pool.get().await.unwrap();
            conn.query_drop(opening).await.unwrap();
            let error =
                conn.query_drop(format!("INSERT INTO {table} VALUES (1), (1)")).await.unwrap_err();
            assert_eq!((error.vendor_code(), error.may_have_committed()), (Some(1062), stays));
        }
    }
}

async fn a_hidden_function_s_lasting_write_is_reported(flavor: Flavor) {
    let db = restricted(flavor).await;
    db.execute(
        "CREATE TABLE one (n int PRIMARY KEY); INSERT INTO one VALUES (1);
         CREATE TABLE log (n int) ENGINE MyISAM;
         CREATE FUNCTION records() RETURNS int DETERMINISTIC BEGIN INSERT INTO log VALUES (1); RETURN 1; END;
         CREATE TRIGGER refuses BEFORE INSERT ON plain FOR EACH ROW
         BEGIN INSERT INTO log VALUES (2); SIGNAL SQLSTATE '42000'; END",
    )
    .await;
    let pool = Pool::connect(one_connection(db.url())).await.unwrap();
    for (sql, stays) in [
        ("INSERT INTO one VALUES (records())", true),
        ("SELECT records() + 18446744073709551615", true),
        ("INSERT INTO plain VALUES (1)", true),
        ("INSERT INTO one VALUES (IFNULL(last_one(), 1))", false),
        ("SELECT missing()", false),
    ] {
        let before = db.scalar("SELECT COUNT(*) FROM log").await;
        let error = pool.query_drop(sql).await.unwrap_err();
        let has_stayed = db.scalar("SELECT COUNT(*) FROM log").await != before;
        assert_eq!((error.may_have_committed(), has_stayed), (stays, stays), "{sql}");
    }
}

async fn visible_code_may_use_a_schema_that_is_not(flavor: Flavor) {
    let (db, unseen) = (TestDb::new(flavor).await, restricted(flavor).await);
    let other = unseen.name();
    db.execute(&format!(
        "CREATE TABLE {other}.log (n int) ENGINE MyISAM;
         CREATE TABLE t (n int PRIMARY KEY);
         CREATE TRIGGER passes_on BEFORE INSERT ON t FOR EACH ROW
         BEGIN INSERT INTO {other}.audited VALUES (NEW.n); INSERT INTO {other}.log VALUES (1); END;
         CREATE VIEW v AS SELECT * FROM {other}.marking"
    ))
    .await;
    for earlier in ["INSERT INTO t VALUES (7)", "SELECT * FROM v"] {
        let pool = Pool::connect(one_connection(db.url())).await.unwrap();
        pool.query_drop(earlier).await.unwrap();
        assert_eq!(read(&mut pool.get().await.unwrap(), "SELECT @last").await, None, "{earlier}");
        let error = pool.query_drop("INSERT INTO t VALUES (7)").await.unwrap_err();
        assert!(error.may_have_committed());
    }
}

async fn raw_use_after_a_write_reads_no_earlier_variable(flavor: Flavor) {
    use pool_mysql::mysql_async::prelude::Queryable as _;

    let db = restricted(flavor).await;
    let pool = Pool::connect(one_connection(db.url())).await.unwrap();
    pool.exec_drop(AUDITED, (7,)).await.unwrap();
    pool.get().await.unwrap().exec_drop(PLAIN, (1,)).await.unwrap();
    pool.exec_drop(AUDITED, (7,)).await.unwrap();
    let mut conn = pool.get().await.unwrap();
    conn.exec_drop(PLAIN, (2,)).await.unwrap();
    let last = conn.raw().await.unwrap().query_first("SELECT @last").await.unwrap();
    assert_eq!(last, Some(None::<i32>));
}

async fn a_sequence_s_last_value_is_the_borrower_s_own(flavor: Flavor) {
    let db = TestDb::new(flavor).await;
    db.execute_as_user(
        "CREATE SEQUENCE s; CREATE TABLE t (id int DEFAULT NEXTVAL(s)); CREATE TABLE u (n int)",
    )
    .await;
    for earlier in ["SELECT NEXTVAL(s)", "INSERT INTO t () VALUES ()"] {
        for opening in ["DO 0", "BEGIN", "INSERT INTO u VALUES (1)"] {
            let pool = Pool::connect(one_connection(db.url())).await.unwrap();
            // After this the pool does not expect a read to follow the opening.
            pool.query_drop(earlier).await.unwrap();
            pool.get().await.unwrap().query_drop(opening).await.unwrap();
            pool.query_drop(earlier).await.unwrap();
            let mut conn = pool.get().await.unwrap();
            conn.query_drop(opening).await.unwrap();
            assert_eq!(read(&mut conn, "SELECT PREVIOUS VALUE FOR s").await, None);
            assert_eq!(read(&mut conn, "SELECT LASTVAL(s)").await, None, "{earlier}; {opening}");
            let next = read(&mut conn, "SELECT NEXT VALUE FOR s").await;
            assert_eq!(read(&mut conn, "SELECT PREVIOUS VALUE FOR s").await, next);
        }
    }
}
