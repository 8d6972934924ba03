//! The last id, the row counts and the warnings are those of a new connection.

use pool_mysql::mysql_async::prelude::Queryable as _;
use pool_mysql::prelude::*;
use pool_mysql::{Pool, Row};
use pool_testkit::{Flavor, TestDb, on_mysql_family};

use crate::{fresh, one_connection, setup};

on_mysql_family!(
    each_borrow_reads_what_a_new_connection_would,
    raw_use_sees_no_earlier_borrower_s_id,
    quoting_follows_the_sql_mode,
    no_other_way_leads_to_an_earlier_borrower_s_id,
    warnings_and_errors_outlast_raw_use,
    plain_statements_take_one_round_trip,
);

const SCHEMA: &str = "
    CREATE TABLE t (id int PRIMARY KEY AUTO_INCREMENT, name varchar(3) UNIQUE, n int DEFAULT 0);
    CREATE TABLE u (id int PRIMARY KEY AUTO_INCREMENT, n bigint);
    INSERT INTO t (name) VALUES ('a'), ('b'), ('c');
    CREATE FUNCTION last_id() RETURNS bigint NO SQL RETURN LAST_INSERT_ID();
    CREATE PROCEDURE touch() UPDATE IGNORE t SET n = CONCAT(n + 1, 'x');
    CREATE PROCEDURE add_row() INSERT INTO t () VALUES ()";

/// Leaves an id, both counts and warnings.
const EARLIER: &[&str] = &[
    "INSERT INTO t () VALUES ()",
    "SELECT id FROM t",
    "UPDATE IGNORE t SET n = CONCAT(n + 1, 'x')",
];

const OWN: &[&[&str]] = &[
    &[],
    &["SELECT 1 UNION SELECT 2"],
    &["SELECT SQL_CALC_FOUND_ROWS id FROM t ORDER BY id LIMIT 1"],
    &["INSERT INTO t () VALUES (), (), ()"],
    &["INSERT INTO t () VALUES ()", "INSERT INTO u (id) SELECT IFNULL(MAX(id), 0) + 1000 FROM u"],
    &["INSERT IGNORE INTO t (name) VALUES ('a')"],
    &["INSERT INTO t (name) VALUES ('a') ON DUPLICATE KEY UPDATE n = n + 1"],
    &["INSERT INTO u (id) SELECT IFNULL(MAX(id), 0) + 1000 FROM u"],
    &["UPDATE t SET n = n + 1 WHERE id < 3"],
    &["INSERT INTO t (name) VALUES ('a')"],
    &["BEGIN", "INSERT INTO t (name) VALUES ('a')"],
    &["CALL touch()"],
    &["CALL add_row()"],
    &["SELECT id FROM t WHERE id < 3", "CALL add_row()"],
    &["SELECT id FROM t WHERE id < 3", "CALL touch()"],
    &[
        "SELECT id FROM t WHERE id < 3",
        "SET sql_mode = 'NO_ZERO_DATE', div_precision_increment = 99",
    ],
    &["SELECT LAST_INSERT_ID(2)"],
];

const READERS: &[&str] = &[
    "SELECT LAST_INSERT_ID()",
    "SELECT ROW_COUNT()",
    "SELECT FOUND_ROWS()",
    "SELECT LAST_INSERT_ID(), row_count(), FOUND_ROWS() AS found, ROW_COUNT() + 1 AS more",
    "SELECT @@identity",
    "SELECT last_id()",
    "SELECT @@warning_count, @@error_count",
    "SHOW WARNINGS",
    "SHOW ERRORS",
];

fn shown<E>(rows: Result<Vec<Row>, E>) -> Option<Vec<String>> {
    let show = |row: Row| {
        let names: Vec<_> = row.columns_ref().iter().map(|it| it.name_str().into_owned()).collect();
        format!("{names:?} {:?}", row.unwrap())
    };
    rows.ok().map(|rows| rows.into_iter().map(show).collect())
}

async fn each_borrow_reads_what_a_new_connection_would(flavor: Flavor) {
    let (db, twin) = (TestDb::new(flavor).await, TestDb::new(flavor).await);
    db.execute_as_user(SCHEMA).await;
    twin.execute_as_user(SCHEMA).await;
    let pool = Pool::connect(one_connection(db.url())).await.unwrap();
    let mut differences = Vec::new();
    for (own, reader) in OWN.iter().flat_map(|own| READERS.iter().map(move |it| (own, *it))) {
        for is_prepared in [false, true] {
            for statements in [EARLIER, own] {
                let (mut conn, mut bare) = (pool.get().await.unwrap(), fresh(&twin.url()).await);
                for sql in statements {
                    assert_eq!(
                        conn.query_drop(sql).await.is_ok(),
                        bare.query_drop(*sql).await.is_ok()
                    );
                }
                if statements != EARLIER {
                    let (got, expected) = match is_prepared {
                        true => (conn.exec(reader, ()).await, bare.exec(reader, ()).await),
                        false => (conn.query(reader).await, bare.query(reader).await),
                    };
                    let (got, expected) = (shown(got), shown(expected));
                    if got != expected {
                        differences.push(format!(
                            "{own:?} {reader} {is_prepared}: {got:?}, not {expected:?}"
                        ));
                    }
                }
                bare.disconnect().await.unwrap();
            }
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

async fn raw_use_sees_no_earlier_borrower_s_id(flavor: Flavor) {
    let (_db, pool) = setup(flavor).await;
    pool.query_drop("INSERT INTO items () VALUES ()").await.unwrap();
    let mut conn = pool.get().await.unwrap();
    let mut raw = conn.raw().await.unwrap();
    assert_eq!(raw.query_first("SELECT LAST_INSERT_ID()").await.unwrap(), Some(0));
    raw.query_drop("INSERT INTO items () VALUES (), ()").await.unwrap();
    drop(raw);
    let own = conn.query_first("SELECT LAST_INSERT_ID(), ROW_COUNT()").await.unwrap();
    assert_eq!(own, Some((2, 2)));
}

async fn no_other_way_leads_to_an_earlier_borrower_s_id(flavor: Flavor) {
    let (_db, pool) = setup(flavor).await;
    pool.query_drop("INSERT INTO items () VALUES ()").await.unwrap();
    let listed = pool.query_first("SHOW VARIABLES LIKE 'last_insert_id'").await.unwrap();
    assert_eq!(listed, Some(("last_insert_id".to_owned(), 0)));

    // MySQL's catalog is not asked inside a transaction.
    let earlier = "CREATE VIEW reads_id AS SELECT LAST_INSERT_ID() AS id";
    pool.query_drop(earlier).await.unwrap();
    pool.query_drop("INSERT INTO items () VALUES ()").await.unwrap();
    let mut conn = pool.get().await.unwrap();
    conn.query_drop("BEGIN").await.unwrap();
    assert_eq!(conn.query_first("SELECT id FROM reads_id").await.unwrap(), Some(0));
    drop(conn);

    pool.query_drop("CREATE VIEW sets_id AS SELECT LAST_INSERT_ID(78) AS id").await.unwrap();
    for earlier in ["DELETE FROM items WHERE id = LAST_INSERT_ID(77)", "SELECT * FROM sets_id"] {
        pool.query_drop(earlier).await.unwrap();
        let id = pool.get().await.unwrap().query_first("SELECT LAST_INSERT_ID()").await.unwrap();
        assert_eq!(id, Some(0), "{earlier}");
    }

    pool.query_drop("INSERT INTO items () VALUES ()").await.unwrap();
    let mut conn = pool.get().await.unwrap();
    conn.query_drop("SET sql_auto_is_null = 1").await.unwrap();
    let found = conn.query_first("SELECT id FROM items WHERE id IS NULL").await.unwrap();
    assert_eq!(found, None::<i32>);
}

async fn warnings_and_errors_outlast_raw_use(flavor: Flavor) {
    let (_db, pool) = setup(flavor).await;
    let mut conn = pool.get().await.unwrap();
    for (sql, code) in [("INSERT IGNORE INTO items (id) VALUES (1), (1)", 1062), ("DO nope", 1054)]
    {
        _ = conn.raw().await.unwrap().query_drop(sql).await;
        let codes = conn.query_map("SHOW WARNINGS", |(_, code, _): (String, u32, String)| code);
        assert_eq!(codes.await.unwrap(), [code]);
    }
    let warns = "BEGIN; INSERT IGNORE INTO items (id) VALUES (1), (2), (3)";
    conn.raw().await.unwrap().query_drop(warns).await.unwrap();
    assert_eq!(conn.query_first("SELECT ROW_COUNT()").await.unwrap(), Some(2));
    drop(conn);
    assert_eq!(crate::ids(&pool).await, [1]);
}

async fn quoting_follows_the_sql_mode(flavor: Flavor) {
    let (_db, pool) = setup(flavor).await;
    let mut conn = pool.get().await.unwrap();
    conn.query_drop("SET sql_mode = 'NO_BACKSLASH_ESCAPES'").await.unwrap();
    let mut tx = conn.transaction().await.unwrap();
    // Read in the old way, the `BEGIN` would be part of a string.
    let error = tx.query_drop(r"SELECT '\'; BEGIN; -- '").await.unwrap_err();
    assert_eq!(error.kind(), pool_mysql::ErrorKind::Refused);
}

async fn plain_statements_take_one_round_trip(flavor: Flavor) {
    let (db, _) = setup(flavor).await;
    let proxy = db.proxy();
    let pool = Pool::connect(one_connection(db.url_via(&proxy))).await.unwrap();
    let borrow = async || {
        let mut conn = pool.get().await.unwrap();
        conn.exec_drop("INSERT INTO items () VALUES ()", ()).await.unwrap();
        conn.exec_drop("SELECT CAST('x' AS SIGNED) FROM items", ()).await.unwrap();
    };
    borrow().await;
    let id = pool.get().await.unwrap().query_first("SELECT LAST_INSERT_ID()").await.unwrap();
    assert_eq!(id, Some(0));
    let before = proxy.round_trips();
    for _ in 0..10 {
        borrow().await;
    }
    assert_eq!((proxy.round_trips() - before, pool.report().counters.resets), (20, 0));
}
