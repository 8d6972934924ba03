//! What the catalog tells about functions, triggers, views and engines.

use pool_mysql::prelude::*;
use pool_mysql::{Pool, Row, Value};
use pool_testkit::{Flavor, TestDb, eventually, on_mysql_family};

use crate::{one_connection, setup};

on_mysql_family!(
    pure_routines_cost_no_reset,
    code_that_changes_the_session_is_found,
    a_look_up_does_not_show_in_a_transaction,
    a_failed_write_tells_whether_rows_may_have_stayed,
    a_trigger_reads_no_earlier_borrower_s_id,
    a_cached_statement_equals_a_new_one,
    a_change_by_another_program_is_noticed,
);

async fn pure_routines_cost_no_reset(flavor: Flavor) {
    let (db, _) = setup(flavor).await;
    db.execute_as_user(
        r"CREATE FUNCTION tax(amount decimal(9, 2), rate int) RETURNS varchar(20) DETERMINISTIC
          COMMENT 'it''s pure' BEGIN SET rate = rate + 1; RETURN CONCAT('\'', amount * rate); END;
          CREATE PROCEDURE total(IN low int) SELECT COUNT(*) FROM items WHERE id > low;
          CREATE VIEW taxed AS SELECT tax(id, 1) AS due FROM items;
          CREATE TRIGGER named BEFORE INSERT ON items FOR EACH ROW SET NEW.name = UUID()",
    )
    .await;
    let proxy = db.proxy();
    let pool = Pool::connect(one_connection(db.url_via(&proxy))).await.unwrap();
    let texts = [
        "SELECT TAX(2, 1)",
        "SELECT * FROM taxed",
        "INSERT INTO items () VALUES ()",
        "CALL total(0)",
    ];
    // The least of several rounds, since the catalog is refreshed now and then.
    let mut round_trips = Vec::new();
    for _ in 0..5 {
        let before = proxy.round_trips();
        for sql in texts {
            pool.exec_drop(sql, ()).await.unwrap();
        }
        round_trips.push(proxy.round_trips() - before);
    }
    assert_eq!((round_trips.iter().min(), pool.report().counters.resets), (Some(&texts.len()), 0));
}

async fn code_that_changes_the_session_is_found(flavor: Flavor) {
    let (db, pool) = setup(flavor).await;
    // Without its escapes, the string would hide the assignment.
    db.execute_as_user(
        r"CREATE FUNCTION sly() RETURNS text NO SQL RETURN CONCAT('\'', @seen := 1, '\'');
          CREATE FUNCTION outer_one() RETURNS text NO SQL RETURN sly();
          CREATE VIEW shown AS SELECT outer_one() AS x;
          CREATE VIEW writable AS SELECT id FROM items;
          CREATE TRIGGER notes AFTER INSERT ON items FOR EACH ROW SET @seen = NEW.id",
    )
    .await;
    for sql in [
        "SELECT sly()",
        "SELECT * FROM shown",
        "INSERT INTO items () VALUES ()",
        "INSERT INTO writable (id) VALUES (9)",
    ] {
        let mut conn = pool.get().await.unwrap();
        conn.query_drop(sql).await.unwrap();
        assert_ne!(conn.query_first("SELECT @seen").await.unwrap(), Some(Value::NULL), "{sql}");
        drop(conn);
        assert_eq!(pool.query_first("SELECT @seen").await.unwrap(), Some(Value::NULL), "{sql}");
    }
    let resets = pool.report().counters.resets;
    pool.query_drop("DELETE FROM items").await.unwrap();
    drop(pool.get().await.unwrap());
    assert_eq!(pool.report().counters.resets, resets);
}

async fn a_look_up_does_not_show_in_a_transaction(flavor: Flavor) {
    let db = TestDb::new(flavor).await;
    db.execute("CREATE TABLE a (n int); CREATE TABLE b (n int); CREATE TABLE c (n int)").await;
    for init_sql in ["DO 0", "SET autocommit = 0"] {
        let pool = Pool::connect(one_connection(db.url()).init_sql([init_sql])).await.unwrap();
        let mut conn = pool.get().await.unwrap();
        let mut tx = conn.transaction().await.unwrap();
        tx.query_drop("INSERT INTO a VALUES (1)").await.unwrap();
        // The snapshot starts with the first read.
        db.execute("DELETE FROM b; INSERT INTO b VALUES (7)").await;
        assert_eq!(tx.query::<i32, _>("SELECT n FROM b").await.unwrap(), [7]);
        tx.commit().await.unwrap();
        drop(conn);
        db.execute("DELETE FROM b").await;

        let mut conn = pool.get().await.unwrap();
        assert_eq!(pool.report().counters.resets, 0);
        conn.query_drop("SET TRANSACTION READ ONLY").await.unwrap();
        let error = conn.query_drop("INSERT INTO c VALUES (1)").await.unwrap_err();
        assert_eq!(error.vendor_code(), Some(1792));
    }
}

async fn a_failed_write_tells_whether_rows_may_have_stayed(flavor: Flavor) {
    let (db, other) = (TestDb::new(flavor).await, TestDb::new(flavor).await);
    db.execute_as_user(
        "CREATE TABLE safe (id int PRIMARY KEY);
         CREATE TABLE plain (id int PRIMARY KEY) ENGINE MyISAM;
         CREATE TABLE heap (id int PRIMARY KEY) ENGINE MEMORY;
         CREATE TABLE logged (id int PRIMARY KEY);
         CREATE TABLE log (id int) ENGINE MyISAM;
         CREATE TRIGGER logs AFTER INSERT ON logged FOR EACH ROW INSERT INTO log VALUES (NEW.id);
         CREATE VIEW over_plain AS SELECT * FROM plain;
         CREATE VIEW over_safe AS SELECT * FROM safe",
    )
    .await;
    let tables = [
        ("safe", false),
        ("over_safe", false),
        ("plain", true),
        ("heap", true),
        ("logged", true),
        ("over_plain", true),
    ];
    let mut id = 0;
    for (table, stays) in tables {
        // The first time in a transaction, MySQL's catalog cannot be asked.
        let pool = Pool::connect(one_connection(db.url())).await.unwrap();
        for opening in ["BEGIN", "DO 0", "BEGIN"] {
            let mut conn = pool.get().await.unwrap();
            conn.query_drop(opening).await.unwrap();
            id += 1;
            let sql = format!("INSERT INTO {table} (id) VALUES ({id}), ({id})");
            let error = conn.query_drop(sql).await.unwrap_err();
            assert_eq!(
                (error.vendor_code(), error.may_have_committed()),
                (Some(1062), stays),
                "{opening} {table}"
            );
            let errors: Vec<(String, i32, String)> = conn.query("SHOW ERRORS").await.unwrap();
            assert_eq!(errors[0].2, error.server_error().unwrap().message);
        }
    }

    let grant = format!("GRANT ALL ON {}.* TO {}", other.name(), db.user());
    other.execute(&format!("CREATE TABLE safe (id int PRIMARY KEY) ENGINE MyISAM; {grant}")).await;
    let pool = Pool::connect(one_connection(db.url())).await.unwrap();
    let mut conn = pool.get().await.unwrap();
    conn.query_drop(format!("USE {}", other.name())).await.unwrap();
    assert!(
        conn.query_drop("INSERT INTO safe VALUES (1), (1)").await.unwrap_err().may_have_committed()
    );
}

async fn a_trigger_reads_no_earlier_borrower_s_id(flavor: Flavor) {
    let (db, pool) = setup(flavor).await;
    db.execute_as_user(
        "CREATE TABLE notes (item bigint);
         CREATE TRIGGER links BEFORE INSERT ON notes FOR EACH ROW SET NEW.item = LAST_INSERT_ID()",
    )
    .await;
    for opening in ["BEGIN", "DO 0"] {
        pool.query_drop("INSERT INTO items () VALUES ()").await.unwrap();
        let mut conn = pool.get().await.unwrap();
        for sql in [opening, "INSERT INTO notes () VALUES ()", "COMMIT"] {
            conn.query_drop(sql).await.unwrap();
        }
    }
    assert_eq!(pool.query::<i32, _>("SELECT item FROM notes").await.unwrap(), [0, 0]);
}

async fn a_cached_statement_equals_a_new_one(flavor: Flavor) {
    let (_db, pool) = setup(flavor).await;
    pool.query_drop("INSERT INTO items VALUES (1, 'real')").await.unwrap();
    let columns = pool.prep("SELECT ?").await.unwrap().columns();
    pool.exec_drop("SELECT ?", (1,)).await.unwrap();
    assert_eq!(pool.prep("SELECT ?").await.unwrap().columns(), columns);
    for value in [Value::from(1), "abc".into(), 1.5.into(), "2.5x".into(), 2.into()] {
        assert_eq!(pool.exec_first("SELECT ?", (&value,)).await.unwrap(), Some(value));
    }
    for (number, value) in [Some("1.5"), None, Some("7")].into_iter().enumerate() {
        let cached: Vec<Row> = pool.exec("SELECT ? + 1 AS n", (value,)).await.unwrap();
        let anew = format!("SELECT ? + 1 AS n -- {number}");
        assert_eq!(cached, pool.exec::<Row, _, _>(anew, (value,)).await.unwrap());
    }
    let changes = [
        ("SELECT 1 / 3", "SET div_precision_increment = 9"),
        ("SELECT @v", "SELECT @v := 'abc'"),
        ("SELECT COLLATION('a'), 'a' = 'A'", "SET NAMES utf8mb4 COLLATE utf8mb4_bin"),
        ("SELECT MONTHNAME('2024-03-01')", "SET lc_time_names = 'de_DE'"),
        ("SELECT * FROM items", "CREATE TEMPORARY TABLE items AS SELECT 'temporary' AS id"),
        ("SELECT * FROM items", "ALTER TABLE items ADD extra int"),
    ];
    for (sql, change) in changes {
        let mut conn = pool.get().await.unwrap();
        conn.query_drop("SET @v = 1").await.unwrap();
        let before: Vec<Row> = conn.exec(sql, ()).await.unwrap();
        conn.query_drop(change).await.unwrap();
        let cached: Vec<Row> = conn.exec(sql, ()).await.unwrap();
        assert_eq!(cached, conn.exec::<Row, _, _>(format!("{sql} -- anew"), ()).await.unwrap());
        assert_ne!(cached, before, "{change}");
    }
}

async fn a_change_by_another_program_is_noticed(flavor: Flavor) {
    let (db, pool) = setup(flavor).await;
    let (read, write) = ("SELECT * FROM items WHERE id = ?", "INSERT INTO items () VALUES ()");
    assert_eq!(pool.prep(read).await.unwrap().num_columns(), 2);
    pool.query_drop(write).await.unwrap();
    db.execute(
        "CREATE TRIGGER notes AFTER INSERT ON items FOR EACH ROW SET @seen = 1;
         ALTER TABLE items ADD extra int",
    )
    .await;
    eventually("the new column is noticed", || async {
        pool.prep(read).await.unwrap().num_columns() == 3
    })
    .await;
    pool.query_drop(write).await.unwrap();
    assert_eq!(pool.query_first("SELECT @seen").await.unwrap(), Some(Value::NULL));
}
