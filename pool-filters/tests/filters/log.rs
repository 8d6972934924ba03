use pool_core::Config;
use pool_testkit::{Flavor, on_each_server, on_postgres};

use crate::capture::{assert_line, lines};
use crate::{config, connect, database, duplicate_key};

const SWITCHES: [(&str, &str); 4] = [
    ("connections", "pool::connection:"),
    ("statements", "pool::statement:"),
    ("results", "pool::result:"),
    ("errors", "pool::error:"),
];

async fn work(config: Config) {
    let pool = connect(config).await;
    let mut connection = pool.get().await.unwrap();
    let mut transaction = connection.transaction().await.unwrap();
    transaction.rows("SELECT name FROM items WHERE id < ?", &[987_654_321]).await.unwrap();
    transaction.commit().await.unwrap();
    let duplicate = "INSERT INTO items VALUES (4, 'twice-over'), (5, 'twice-over')";
    connection.run(duplicate).await.unwrap_err();
    drop(connection);
    pool.close().await;
}

async fn everything_is_logged_by_default_but_no_value(flavor: Flavor) {
    let db = database(flavor).await;
    work(config(&db, "slf4j")).await;
    for step in ["connected", "borrowed", "returned", "closed"] {
        assert_line(&db, &format!("pool::connection: {step}"), &[]);
    }
    assert_line(&db, "SELECT name FROM items WHERE id < ?", &["DEBUG", "pool::statement"]);
    assert_line(&db, "rows_read=3", &["pool::result"]);
    assert_line(&db, "step=Committed", &[]);
    assert_line(&db, "pool::error", &["WARN", "INSERT INTO items", duplicate_key(flavor)]);
    assert_eq!([lines(&db, "987654321"), lines(&db, "twice-over")].concat(), [""; 0]);
}

async fn values_adds_the_text_the_parameters_and_the_servers_message(flavor: Flavor) {
    let db = database(flavor).await;
    work(config(&db, "log").filter_setting("log", "values", true)).await;
    assert_line(&db, "987654321", &["parameters="]);
    let words = if flavor == Flavor::Postgres { "duplicate key" } else { "Duplicate entry" };
    assert_line(&db, "pool::error", &["(5, 'twice-over')", words]);
}

async fn each_switch_silences_its_own_target_alone(flavor: Flavor) {
    for (switch, silenced) in SWITCHES {
        let db = database(flavor).await;
        work(config(&db, "log").filter_setting("log", switch, false)).await;
        for (_, target) in SWITCHES {
            assert_eq!(lines(&db, target).is_empty(), target == silenced, "{switch}: {target}");
        }
    }
}

async fn failed_borrows_and_connects_are_warned_of(flavor: Flavor) {
    let db = database(flavor).await;
    let pool = pool_either::Pool::lazy(config(&db, "log").password("wrong").fail_fast(true));
    pool.unwrap().get().await.unwrap_err();
    assert!(!lines(&db, "pool::error: connect failed").is_empty());
    assert_line(&db, "pool::error: borrow failed", &[file!()]);
}

async fn a_long_shape_is_cut_short(flavor: Flavor) {
    let db = database(flavor).await;
    let sql = format!("SELEKT {} FROM nowhere", "a, ".repeat(10_000));
    connect(config(&db, "log")).await.run(&sql).await.unwrap_err();
    let lines = lines(&db, "statement failed");
    assert!(lines[0].len() < 5000 && lines[0].contains("nowhere"), "{lines:?}");
}

on_each_server!(
    a_long_shape_is_cut_short,
    everything_is_logged_by_default_but_no_value,
    values_adds_the_text_the_parameters_and_the_servers_message,
);
on_postgres!(each_switch_silences_its_own_target_alone, failed_borrows_and_connects_are_warned_of);
