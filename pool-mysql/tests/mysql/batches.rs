//! A batch does what one execution for each set does, on both servers.

use pool_mysql::prelude::*;
use pool_mysql::{Pool, Value};
use pool_testkit::{Flavor, TestDb, on_mysql_family};

use crate::{ids, one_connection, setup};

on_mysql_family!(
    a_batch_equals_its_single_executions,
    a_batch_may_be_larger_than_a_packet,
    only_a_plain_insert_goes_in_bulk,
);
pool_testkit::tests_for!(a_failed_batch_wastes_no_values_of_a_sequence: mariadb MariaDb);

/// Runs the sets in one way or the other on a new table, and gives all that can be seen afterwards.
async fn outcome(pool: &Pool, case: &Case, in_transaction: bool, as_batch: bool) -> String {
    let mut conn = pool.get().await.unwrap();
    conn.query_drop(format!("DROP TABLE IF EXISTS t; {}", case.setup)).await.unwrap();
    if in_transaction {
        conn.query_drop("BEGIN").await.unwrap();
    }
    let mut result = Ok(());
    if as_batch {
        result = conn.exec_batch(case.sql, &case.sets).await;
    }
    for set in case.sets.iter().filter(|_| !as_batch) {
        if result.is_ok() {
            result = conn.exec_drop(case.sql, set).await;
        }
    }
    let summary = (conn.affected_rows(), conn.last_insert_id(), conn.get_warnings());
    let left: Option<(i64, u64)> =
        conn.query_first("SELECT ROW_COUNT(), LAST_INSERT_ID()").await.unwrap();
    conn.query_drop("COMMIT").await.unwrap();
    let rows: Vec<(i32, Option<String>)> = conn.query("SELECT * FROM t ORDER BY id").await.unwrap();
    format!("{:?} {summary:?} {left:?} {rows:?}", result.map_err(|error| error.vendor_code()))
}

struct Case {
    setup: String,
    sql: &'static str,
    sets: Vec<Vec<Value>>,
}

async fn a_batch_equals_its_single_executions(flavor: Flavor) {
    let (_db, pool) = setup(flavor).await;
    pool.query_drop("INSERT INTO items VALUES (1, 'a'), (2, 'b'), (3, 'c')").await.unwrap();
    let table = "CREATE TABLE t (id int PRIMARY KEY, name varchar(3))";
    let pairs = |ids: [i32; 6], names: [Option<&str>; 6]| {
        ids.into_iter()
            .zip(names)
            .map(|(id, name)| vec![id.into(), name.into()])
            .collect::<Vec<_>>()
    };
    let (distinct, repeated) = ([1, 2, 3, 4, 5, 6], [1, 2, 3, 2, 5, 6]);
    let names = [None, Some("1"), Some("2"), None, Some("3"), Some("4")];
    let too_long = ["a", "b", "c", "long", "e", "f"].map(Some);
    let one_null = [Some("a"), Some("b"), None, Some("d"), Some("e"), Some("f")];
    let plain = "INSERT INTO t VALUES (?, ?)";
    let not_null = "CREATE TABLE t (id int PRIMARY KEY, name varchar(3) NOT NULL)";
    let generating = "CREATE TABLE t (id int PRIMARY KEY AUTO_INCREMENT, name varchar(3))";
    let trigger = "CREATE TRIGGER counts BEFORE INSERT ON t FOR EACH ROW \
        SET NEW.name = (@count := IFNULL(@count, 0) + 1)";
    let cases = [
        (
            table.into(),
            "INSERT INTO t VALUES (?, (SELECT name FROM items WHERE id = ?))",
            pairs(distinct, names),
        ),
        (table.into(), "INSERT INTO t VALUES (?, ? IS NULL)", pairs(distinct, names)),
        (table.into(), "INSERT INTO t SELECT ?, ?", pairs(distinct, names)),
        (table.into(), plain, pairs(distinct, names)),
        (table.into(), plain, pairs(repeated, names)),
        (table.into(), plain, pairs(distinct, too_long)),
        (table.into(), "INSERT IGNORE INTO t VALUES (?, ?)", pairs(repeated, too_long)),
        (table.into(), "REPLACE INTO t (id, name) VALUES (?, ?);", pairs(repeated, names)),
        (
            table.into(),
            "INSERT INTO t VALUES (?, ?) ON DUPLICATE KEY UPDATE name = VALUES(id) + name",
            pairs(repeated, names),
        ),
        (format!("{table} ENGINE MyISAM"), plain, pairs(repeated, names)),
        (format!("{table} ENGINE MyISAM"), plain, pairs(distinct, too_long)),
        (
            format!("{table}; {} ENGINE MEMORY", table.replace("TABLE", "TEMPORARY TABLE")),
            plain,
            pairs(distinct, too_long),
        ),
        (format!("{table}; {trigger}; SET @count = 0"), plain, pairs(repeated, names)),
        (format!("{not_null}; SET sql_mode = ''"), plain, pairs(distinct, one_null)),
        (not_null.into(), plain, pairs(distinct, one_null)),
        (generating.into(), plain, pairs([0; 6], names)),
        (generating.into(), plain, pairs([0; 6], too_long)),
        (
            generating.into(),
            "INSERT INTO t (name) VALUES (?)",
            (0..99).map(|n| vec![n.into()]).collect(),
        ),
    ];
    for (setup, sql, sets) in cases {
        let case = Case { setup, sql, sets };
        for in_transaction in [false, true] {
            assert_eq!(
                outcome(&pool, &case, in_transaction, true).await,
                outcome(&pool, &case, in_transaction, false).await,
                "{}; {sql}",
                case.setup
            );
        }
    }
}

async fn a_batch_may_be_larger_than_a_packet(flavor: Flavor) {
    let db = TestDb::new(flavor).await;
    db.execute("CREATE TABLE items (id int PRIMARY KEY, filler text, late int)").await;
    let url = format!("{}?max_allowed_packet=16384", db.url());
    let pool = Pool::connect(one_connection(url)).await.unwrap();
    let sets = (1..=100).map(|id| (id, "x".repeat(1000), (id > 50).then_some(id)));
    pool.exec_batch("INSERT INTO items VALUES (?, ?, ?)", sets).await.unwrap();
    let sums = pool.query_first("SELECT COUNT(*), SUM(late) FROM items").await.unwrap();
    assert_eq!(sums, Some((100, (51..=100).sum::<i32>())));
}

async fn only_a_plain_insert_goes_in_bulk(flavor: Flavor) {
    let (db, _) = setup(flavor).await;
    let proxy = db.proxy();
    let pool = Pool::connect(one_connection(db.url_via(&proxy))).await.unwrap();
    let round_trips = async |sql: &str| {
        let before = proxy.round_trips();
        pool.exec_batch(sql, (0..200).map(|_| (0,))).await.unwrap();
        proxy.round_trips() - before
    };
    let plain = round_trips("INSERT INTO items (id, name) VALUES (?, NULL)").await;
    assert_eq!(plain < 20, flavor == Flavor::MariaDb, "{plain}");
    assert!(round_trips("INSERT INTO items (id) VALUES (? * 2)").await >= 200);
    assert_eq!(ids(&pool).await.len(), 400);
}

async fn a_failed_batch_wastes_no_values_of_a_sequence(flavor: Flavor) {
    let db = TestDb::new(flavor).await;
    db.execute("CREATE SEQUENCE s; CREATE TABLE items (id int DEFAULT NEXTVAL(s), n int UNIQUE)")
        .await;
    let pool = Pool::connect(one_connection(db.url())).await.unwrap();
    let sets = [1, 2, 3, 1, 5, 6].map(|n| (n,));
    pool.exec_batch("INSERT INTO items (n) VALUES (?)", sets).await.unwrap_err();
    assert_eq!(ids(&pool).await, [1, 2, 3]);
}
