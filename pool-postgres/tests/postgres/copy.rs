use std::time::Duration;

use bytes::Bytes;
use futures_util::{SinkExt, TryStreamExt};
use pool_postgres::prelude::*;
use pool_postgres::types::Type;
use pool_postgres::{Config, ErrorKind, Limits, Pool};
use pool_testkit::{Flavor, on_postgres};

use crate::{ids, setup};

on_postgres!(
    text_goes_in_and_out,
    binary_rows_go_in_and_out,
    a_copy_that_fails_or_is_dropped_stores_nothing,
    a_copy_that_cannot_start_harms_no_later_statement,
    only_limits_that_are_asked_for_apply,
    another_statements_error_fails_no_copy,
);

const COPY_IN: &str = "COPY items FROM STDIN";

async fn text_goes_in_and_out(flavor: Flavor) {
    let (_db, pool) = setup(flavor).await;
    let conn = pool.get().await.unwrap();
    let mut sink = conn.copy_in(COPY_IN).await.unwrap();
    sink.send(Bytes::from("1\ttea\n2\t")).await.unwrap();
    sink.send(Bytes::from("cup\n")).await.unwrap();
    assert_eq!(sink.finish().await.unwrap(), 2);
    let rows: Vec<Bytes> =
        conn.copy_out("COPY items TO STDOUT").await.unwrap().try_collect().await.unwrap();
    assert_eq!(rows.concat(), b"1\ttea\n2\tcup\n");
    drop(conn);
    assert_eq!((pool.status().active, pool.status().total), (0, 1));
}

async fn binary_rows_go_in_and_out(flavor: Flavor) {
    let (_db, pool) = setup(flavor).await;
    let (conn, types) = (pool.get().await.unwrap(), [Type::INT4, Type::TEXT]);
    let copy_in = "COPY items FROM STDIN (FORMAT binary)";
    for misfit in [&[&1 as _][..], &[&"one" as _, &"tea" as _]] {
        let mut writer = conn.copy_in_binary(copy_in, &types).await.unwrap();
        writer.write(&[&-1, &"tea"]).await.unwrap();
        assert_eq!(writer.write(misfit).await.unwrap_err().kind(), ErrorKind::Mismatch);
        assert_eq!(writer.finish().await.unwrap_err().kind(), ErrorKind::Mismatch);
    }
    let mut writer = conn.copy_in_binary(copy_in, &types).await.unwrap();
    for id in 0..5000 {
        writer.write(&[&id, &"tea"]).await.unwrap();
    }
    assert_eq!(writer.finish().await.unwrap(), 5000);
    let rows = conn.copy_out_binary("COPY items TO STDOUT (FORMAT binary)", &types).await.unwrap();
    assert_eq!(
        rows.map_ok(|row| row.get::<i32>(0)).try_collect::<Vec<i32>>().await.unwrap(),
        (0..5000).collect::<Vec<_>>()
    );
}

async fn a_copy_that_fails_or_is_dropped_stores_nothing(flavor: Flavor) {
    let (db, pool) = setup(flavor).await;
    db.execute_as_user(
        "CREATE TABLE parts (item int REFERENCES items DEFERRABLE INITIALLY DEFERRED)",
    )
    .await;
    let conn = pool.get().await.unwrap();
    // The second fails only at its commit, after the driver has reported success.
    for (sql, data, state) in
        [(COPY_IN, "1\ttea\nx\ty\n", "22P02"), ("COPY parts FROM STDIN", "9\n", "23503")]
    {
        let mut sink = conn.copy_in(sql).await.unwrap();
        sink.send(Bytes::from(data)).await.unwrap();
        assert_eq!(sink.finish().await.unwrap_err().sqlstate(), Some(state));
    }
    let mut sink = conn.copy_in(COPY_IN).await.unwrap();
    sink.send(Bytes::from("1\ttea\n")).await.unwrap();
    drop((sink, conn));
    assert_eq!(ids(&pool).await, [0; 0]);
    assert_eq!(pool.report().counters.opened, 1);
}

async fn a_copy_that_cannot_start_harms_no_later_statement(flavor: Flavor) {
    let (_db, pool) = setup(flavor).await;
    for round in 0..10 {
        let error = pool
            .get()
            .await
            .unwrap()
            .copy_in::<_, Bytes>("COPY nowhere FROM STDIN")
            .await
            .unwrap_err();
        assert_eq!(error.sqlstate(), Some("42P01"), "{error}");
        assert_eq!(
            pool.query_one_scalar::<i32, _>("SELECT $1::int", &[&round]).await.unwrap(),
            round
        );
    }
}

async fn only_limits_that_are_asked_for_apply(flavor: Flavor) {
    let (db, _) = setup(flavor).await;
    let pool = Pool::connect(
        Config::new(db.url()).filters("").query_timeout(Duration::from_millis(50)).max_rows(1),
    )
    .await
    .unwrap();
    let conn = pool.get().await.unwrap();
    let slow = "COPY (SELECT pg_sleep(0.1) FROM generate_series(1, 3)) TO STDOUT";
    assert_eq!(conn.copy_out(slow).await.unwrap().try_collect::<Vec<_>>().await.unwrap().len(), 3);
    let limited = conn.with_limits(Limits::new().max_rows(2));
    let error = limited.copy_out(slow).await.unwrap().try_collect::<Vec<_>>().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::ResultTooLarge);
}

async fn another_statements_error_fails_no_copy(flavor: Flavor) {
    let (_db, pool) = setup(flavor).await;
    let conn = pool.get().await.unwrap();
    let mut sink = conn.copy_in(COPY_IN).await.unwrap();
    sink.send(Bytes::from("1\ttea\n")).await.unwrap();
    let (stored, failed) = tokio::join!(sink.finish(), conn.batch_execute("SELEKT"));
    assert_eq!((stored.unwrap(), failed.unwrap_err().sqlstate()), (1, Some("42601")));

    let rows = conn.copy_out("COPY items TO STDOUT").await.unwrap();
    let (rows, failed) = tokio::join!(rows.try_collect::<Vec<_>>(), conn.batch_execute("SELEKT"));
    assert_eq!((rows.unwrap().concat(), failed.is_err()), (b"1\ttea\n".to_vec(), true));
}
