use std::time::Duration;

use pool_testkit::{Flavor, eventually, on_each_server, on_postgres};

use crate::recorder::{series, values};
use crate::{config, connect, database, duplicate_key, sleep};

const DURATION: &str = "db.client.operation.duration ";

async fn statements_are_timed_by_verb_and_error(flavor: Flavor) {
    let db = database(flavor).await;
    let pool =
        connect(config(&db, "metrics").filter_setting("metrics", "connections", false)).await;
    pool.rows("/* all */ select id FROM items", &[]).await.unwrap();
    pool.run(&sleep(flavor, 0.1)).await.unwrap();
    pool.run("INSERT INTO items VALUES (1, 'z')").await.unwrap_err();

    let namespace = format!("db.namespace={} server.address=127.0.0.1", db.name());
    let selects = values(&db, &[DURATION, "db.query.summary=SELECT ", &namespace]);
    assert!(selects.len() == 2 && (0.1..100.0).contains(&selects[1]), "{selects:?}");
    assert_eq!(values(&db, &["db.client.response.returned_rows "]), [3.0, 1.0]);
    let code = duplicate_key(flavor);
    let failed = format!("summary=INSERT db.response.status_code={code} error.type={code} ");
    assert_eq!(values(&db, &[DURATION, &failed]).len(), 1);
    assert_eq!(series(&db, &[]).len(), 3);
}

async fn connections_are_counted_until_the_pool_closes(flavor: Flavor) {
    let db = database(flavor).await;
    let config =
        config(&db, "metrics").max_active(1).filter_setting("metrics", "statements", false);
    let pool = connect(config).await;
    let latest = |name: &str| values(&db, &[name]).last().copied();
    let mut held = pool.get().await.unwrap();
    held.run("SELECT 1").await.unwrap();
    tokio::select! {
        _ = pool.get() => unreachable!(),
        () = eventually("one waits", || async { latest("pending_requests ") == Some(1.0) }) => {}
    }
    pool.set_max_wait(Duration::from_millis(10)).unwrap();
    pool.get().await.unwrap_err();
    let gauges = ["state=used ", "state=idle ", "db.client.connection.max "];
    eventually("all is set", || async { gauges.map(latest) == [1.0, 0.0, 1.0].map(Some) }).await;
    drop(held);
    pool.close().await;

    assert_eq!(gauges.map(latest), [Some(0.0); 3]);
    assert_eq!(values(&db, &["db.client.connection.timeouts "]).iter().sum::<f64>(), 1.0);
    for time in ["create_time ", "wait_time ", "use_time "] {
        assert_eq!(values(&db, &[&format!("db.client.connection.{time}")]).len(), 1, "{time}");
    }
    assert!(series(&db, &[DURATION]).is_empty());
}

async fn endless_tables_and_error_codes_make_a_bounded_number_of_series(flavor: Flavor) {
    let db = database(flavor).await;
    let pool = connect(config(&db, "metrics,stat")).await;
    let mut connection = pool.get().await.unwrap();
    for number in 100..200 {
        connection.run(&format!("SELECT 1 FROM items AS t{number}")).await.unwrap();
        let raise = format!("DO $$ BEGIN RAISE SQLSTATE 'ZZ{number}'; END $$");
        connection.run(&raise).await.unwrap_err();
    }
    assert_eq!(series(&db, &[DURATION]).len(), 1 + 32 + 1);
    assert_eq!(values(&db, &["error.type=_OTHER "]).len(), 100 - 32);
    let codes = crate::statement(&pool, "DO").figures.errors_by_code;
    assert!(codes.len() == 17 && codes.values().sum::<u64>() == 100, "{codes:?}");
}

on_each_server!(statements_are_timed_by_verb_and_error);
on_postgres!(
    connections_are_counted_until_the_pool_closes,
    endless_tables_and_error_codes_make_a_bounded_number_of_series,
);
