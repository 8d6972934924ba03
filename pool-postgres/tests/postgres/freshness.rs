//! A cached statement, on a used connection, gives what a new one on a fresh connection would.

use std::time::{Duration, SystemTime};

use futures_util::future::try_join_all;
use pool_core::sql::{Dialect, Effects, Syntax};
use pool_postgres::prelude::*;
use pool_postgres::types::{Kind, Type};
use pool_postgres::{Connection, ErrorKind, Pool};
use pool_testkit::{Flavor, eventually, on_postgres};

use crate::{ids, setup};

pub(crate) async fn text(client: &impl GenericClient, sql: &str) -> String {
    client.query_one_scalar(sql, &[]).await.unwrap()
}

pub(crate) async fn borrow_after(pool: &Pool, script: &[&str]) -> Connection {
    let conn = pool.get().await.unwrap();
    for sql in script {
        conn.batch_execute(sql).await.unwrap();
    }
    conn
}

async fn literals_follow_the_settings_in_force(flavor: Flavor) {
    const EPOCH: &str = "SELECT extract(epoch FROM '1970-01-01'::timestamptz)::int::text";
    const IN_ROUTINE: &str = "SELECT midnight()::text";
    const TOKYO: &str = "-32400";
    let (db, pool) = setup(flavor).await;
    db.execute(
        "CREATE FUNCTION go_east() RETURNS void LANGUAGE plpgsql
            AS $$ BEGIN SET LOCAL TIME ZONE 'Asia/Tokyo'; END $$;
        CREATE FUNCTION midnight() RETURNS int LANGUAGE plpgsql
            AS $$ BEGIN RETURN extract(epoch FROM '1970-01-01'::timestamptz); END $$",
    )
    .await;
    let home = text(&pool.get().await.unwrap(), EPOCH).await;
    let scripts: [(&[&str], &str); 7] = [
        (&["SET TIME ZONE 'Asia/Tokyo'"], TOKYO),
        (&[], &home),
        (&["BEGIN", "SET LOCAL timezone = 'Asia/Tokyo'"], TOKYO),
        (&["BEGIN", "SELECT set_config('Time' || 'Zone', 'Asia/Tokyo', true)"], TOKYO),
        (&["BEGIN", "SET LOCAL timezone = 'Asia/Tokyo'", "COMMIT"], &home),
        (&["BEGIN", "SELECT go_east()"], TOKYO),
        (&[], &home),
    ];
    for (script, expected) in scripts {
        let conn = borrow_after(&pool, script).await;
        assert_eq!(text(&conn, EPOCH).await, expected, "{script:?}");
        assert_eq!(text(&conn, IN_ROUTINE).await, expected, "{script:?}");
    }

    // No report of the server's tells of this setting, nor of its end with a savepoint.
    const IS_NULL: &str = "SELECT (('{NULL}'::text[])[1] IS NULL)::text";
    let mut conn = pool.get().await.unwrap();
    let mut tx = conn.transaction().await.unwrap();
    assert_eq!(text(&tx, IS_NULL).await, "true");
    let inner = tx.transaction().await.unwrap();
    inner.batch_execute("SET array_nulls = off").await.unwrap();
    assert_eq!(text(&inner, IS_NULL).await, "false");
    drop(inner);
    assert_eq!(text(&tx, IS_NULL).await, "true");
}

async fn a_session_with_settings_of_its_own_still_caches(flavor: Flavor) {
    let (db, _) = setup(flavor).await;
    let proxy = db.proxy();
    let pool = Pool::connect(pool_postgres::Config::new(db.url_via(&proxy))).await.unwrap();
    let conn = borrow_after(&pool, &["SET TIME ZONE 'Asia/Tokyo'"]).await;
    eventually("one round trip", || async {
        let before = proxy.round_trips();
        conn.query("SELECT * FROM items", &[]).await.unwrap();
        proxy.round_trips() - before == 1
    })
    .await;
}

async fn now_is_never_frozen(flavor: Flavor) {
    let (db, pool) = setup(flavor).await;
    db.execute(
        "CREATE FUNCTION is_now() RETURNS bool LANGUAGE plpgsql
            AS $$ BEGIN RETURN 'now'::timestamptz = now(); END $$;
        CREATE FUNCTION how_many() RETURNS bigint LANGUAGE plpgsql IMMUTABLE
            AS $$ BEGIN RETURN (SELECT count(*) FROM items); END $$",
    )
    .await;
    for round in 0..3 {
        for sql in ["SELECT 'now' = now()", "SELECT now() = ANY ('{NOW}')", "SELECT is_now()"] {
            let mut conn = pool.get().await.unwrap();
            let tx = conn.transaction().await.unwrap();
            assert!(tx.query_one_scalar::<bool, _>(sql, &[]).await.unwrap(), "{sql}");
        }
        let count: i64 = pool.query_one_scalar("SELECT how_many()", &[]).await.unwrap();
        assert_eq!(count, i64::from(round));
        pool.execute("INSERT INTO items VALUES ($1)", &[&round]).await.unwrap();
    }
}

async fn a_table_that_shadows_another_is_the_one_written(flavor: Flavor) {
    const DELETE: &str = "DELETE FROM items";
    let (db, pool) = setup(flavor).await;
    drop(borrow_after(&pool, &["CREATE TEMP TABLE earlier (n int)"]).await);
    let own_schema = format!("CREATE SCHEMA {}", db.user());
    pool.batch_execute(&own_schema).await.unwrap();
    let scripts: [&[&str]; 3] = [
        &["CREATE TEMP TABLE items AS TABLE public.items"],
        &["BEGIN", "CREATE TEMP TABLE items ON COMMIT DROP AS TABLE public.items"],
        &["CREATE TABLE items AS TABLE public.items"],
    ];
    for script in scripts {
        pool.execute(DELETE, &[]).await.unwrap();
        pool.execute("INSERT INTO public.items VALUES (1)", &[]).await.unwrap();
        let conn = borrow_after(&pool, script).await;
        assert_eq!(conn.execute(DELETE, &[]).await.unwrap(), 1);
        assert_eq!(conn.query("TABLE public.items", &[]).await.unwrap().len(), 1, "{script:?}");
    }
}

async fn every_time_zone_may_stand_beside_a_moment(flavor: Flavor) {
    const ZONES: &str =
        "SELECT name FROM pg_timezone_names UNION SELECT abbrev FROM pg_timezone_abbrevs";
    let (_db, pool) = setup(flavor).await;
    let mut zones = pool.query_scalar::<String, _>(ZONES, &[]).await.unwrap();
    assert!(zones.len() > 100);
    let syntax = Syntax::new(Dialect::Postgres);
    zones.retain(|zone| !Effects::of(&format!("SELECT 'today {zone}'"), syntax).depends_on_clock);
    assert_eq!(zones, [""; 0]);
}

async fn an_object_that_a_literal_names_is_the_present_one(flavor: Flavor) {
    const NEXT: &str = "SELECT nextval('s')::text";
    const WORDS: &str = "SELECT to_tsvector('c', 'cats')::text";
    let (db, _) = setup(flavor).await;
    let user = db.user();
    db.execute_as_user(&format!(
        "CREATE SEQUENCE s START 100; CREATE TEXT SEARCH CONFIGURATION c (COPY = english);
        CREATE FUNCTION public.f() RETURNS int RETURN 1; CREATE SCHEMA {user}"
    ))
    .await;
    let pool = Pool::connect(pool_postgres::Config::new(db.url()).max_active(1)).await.unwrap();
    for (sql, ddl, expected) in [
        (NEXT, "CREATE SEQUENCE s", "1"),
        (WORDS, "CREATE TEXT SEARCH CONFIGURATION c (COPY = simple)", "'cats':1"),
    ] {
        assert_ne!(text(&pool.get().await.unwrap(), sql).await, expected);
        db.execute_as_user(ddl).await;
        eventually(ddl, || async { text(&pool.get().await.unwrap(), sql).await == expected }).await;
    }

    // No entry of the catalog shows this one.
    const SCHEMA: &str =
        "SELECT (pronamespace::regnamespace)::text FROM pg_proc WHERE oid = 'f()'::regprocedure";
    assert_eq!(text(&pool.get().await.unwrap(), SCHEMA).await, "public");
    pool.batch_execute("CREATE FUNCTION f() RETURNS int RETURN 2").await.unwrap();
    assert_eq!(text(&pool.get().await.unwrap(), SCHEMA).await, user);
}

async fn fetch_and_execute_give_the_present_columns(flavor: Flavor) {
    let (_db, pool) = setup(flavor).await;
    for (definition, sql) in [("DECLARE c CURSOR FOR", "FETCH c"), ("PREPARE p AS", "EXECUTE p")] {
        for (query, columns) in [("SELECT 1", 1), ("SELECT 'a', 'b'", 2)] {
            let conn = borrow_after(&pool, &["BEGIN", &format!("{definition} {query}")]).await;
            assert_eq!(conn.query_one(sql, &[]).await.unwrap().len(), columns, "{sql}");
        }
    }
}

async fn statements_run_in_the_order_of_their_first_polls(flavor: Flavor) {
    const COUNT: &str = "SELECT count(*) FROM items";
    let (_db, pool) = setup(flavor).await;
    let mut conn = pool.get().await.unwrap();
    conn.query(COUNT, &[]).await.unwrap();
    let tx = conn.transaction().await.unwrap();
    let (_, count, ()) = tokio::try_join!(
        tx.execute("INSERT INTO items VALUES ($1)", &[&0]),
        tx.query_one_scalar::<i64, _>(COUNT, &[]),
        tx.batch_execute("DELETE FROM items"),
    )
    .unwrap();
    assert_eq!(count, 1);

    // More than a task's budget of polls, cached and not in turn.
    let texts: Vec<_> = (1..=300).map(|n| format!("INSERT INTO items VALUES ({n})")).collect();
    let tx = &tx;
    let steps = texts.iter().flat_map(|insert| [insert.as_str(), COUNT]);
    let results = try_join_all(steps.map(|sql| tx.query_scalar::<i64, _>(sql, &[]))).await.unwrap();
    assert_eq!(results.concat(), Vec::from_iter(1..=300));
}

async fn types_follow_the_pools_own_ddl(flavor: Flavor) {
    const SELECT: &str = "SELECT 'ok'::mood";
    let (_db, pool) = setup(flavor).await;
    let values =
        async || match pool.query_one(SELECT, &[]).await.unwrap().columns()[0].type_().kind() {
            Kind::Enum(values) => values.join(" "),
            other => panic!("{other:?}"),
        };
    for (ddl, expected) in [
        ("CREATE TYPE mood AS ENUM ('ok')", "ok"),
        ("ALTER TYPE mood ADD VALUE 'sad'", "ok sad"),
        ("DROP TYPE mood; CREATE TYPE mood AS ENUM ('new', 'ok')", "new ok"),
    ] {
        pool.batch_execute(ddl).await.unwrap();
        assert_eq!(values().await, expected);
    }
}

async fn another_programs_change_is_noticed_within_five_seconds(flavor: Flavor) {
    const INSERT: &str = "INSERT INTO events (at) VALUES ($1)";
    const PROMISE: Duration = Duration::from_secs(5);
    let (db, _) = setup(flavor).await;
    db.execute("CREATE TABLE events (at timestamp)").await;
    let url = format!("{}?timezone=Asia/Tokyo", db.url());
    let connect = || Pool::connect(pool_postgres::Config::new(&url).max_active(1));
    let (idle, held, busy) = tokio::try_join!(connect(), connect(), connect()).unwrap();
    let (held, mut busy) = (held.get().await.unwrap(), busy.get().await.unwrap());
    let moment = SystemTime::UNIX_EPOCH;
    idle.execute(INSERT, &[&moment]).await.unwrap();
    held.execute(INSERT, &[&moment]).await.unwrap();
    busy.execute(INSERT, &[&moment]).await.unwrap();
    let in_transaction = busy.transaction().await.unwrap();

    db.execute("TRUNCATE events; ALTER TABLE events ALTER at TYPE timestamptz").await;
    tokio::time::sleep(PROMISE).await;
    in_transaction.execute(INSERT, &[&moment]).await.unwrap();
    in_transaction.commit().await.unwrap();
    held.execute(INSERT, &[&moment]).await.unwrap();
    idle.execute(INSERT, &[&moment]).await.unwrap();
    assert_eq!(idle.prepare(INSERT).await.unwrap().params(), [Type::TIMESTAMPTZ]);
    let stored = db.scalar("SELECT count(*) FROM events WHERE at = 'epoch'").await;
    assert_eq!(stored.as_deref(), Some("3"));
}

async fn sequences_values_are_not_inherited(flavor: Flavor) {
    const INSERT: &str = "INSERT INTO orders DEFAULT VALUES";
    let (db, pool) = setup(flavor).await;
    db.execute(
        "CREATE TABLE orders (id serial);
        CREATE FUNCTION newest() RETURNS bigint LANGUAGE sql AS 'SELECT lastval()'",
    )
    .await;
    let scripts: [(&[&str], &str); 3] = [
        (&["INSERT INTO orders VALUES (0)"], "SELECT lastval()"),
        (&[], "SELECT currval('orders_id_seq')"),
        (&["BEGIN"], "SELECT newest()"),
    ];
    for (script, read) in scripts {
        pool.execute(INSERT, &[]).await.unwrap();
        let error = borrow_after(&pool, script).await.query(read, &[]).await.unwrap_err();
        assert_eq!(error.sqlstate(), Some("55000"), "{read}");
    }
    pool.execute(INSERT, &[]).await.unwrap();
    let mut conn = pool.get().await.unwrap();
    assert!(conn.raw().await.unwrap().query("SELECT lastval()", &[]).await.is_err());
    drop(conn);
    let conn = borrow_after(&pool, &[INSERT, "INSERT INTO orders VALUES (0)"]).await;
    assert_eq!(text(&conn, "SELECT lastval()::text").await, "5");
}

async fn a_sequences_cached_values_are_not_wasted(flavor: Flavor) {
    let (db, pool) = setup(flavor).await;
    db.execute("CREATE SEQUENCE next CACHE 1000").await;
    for _ in 0..3 {
        borrow_after(&pool, &["INSERT INTO items VALUES (nextval('next'))"]).await;
    }
    assert_eq!(ids(&pool).await, [1, 2, 3]);
}

async fn the_servers_own_doubt_is_an_unknown_outcome(flavor: Flavor) {
    let (db, pool) = setup(flavor).await;
    db.execute(
        "CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql
            AS $$ BEGIN RAISE 'no' USING ERRCODE = NEW.name; END $$;
        CREATE CONSTRAINT TRIGGER fail AFTER INSERT ON items INITIALLY DEFERRED
            FOR EACH ROW EXECUTE FUNCTION fail()",
    )
    .await;
    for (state, is_unknown) in [("40003", true), ("08007", true), ("XXA00", true), ("40001", false)]
    {
        let insert = format!("INSERT INTO items VALUES (1, '{state}')");
        let alone = pool.execute(&insert, &[]).await.unwrap_err();
        let conn = borrow_after(&pool, &["BEGIN", &insert]).await;
        for error in [alone, conn.batch_execute("COMMIT").await.unwrap_err()] {
            assert_eq!((error.sqlstate(), error.may_have_committed()), (Some(state), is_unknown));
        }
    }
}

async fn a_commit_that_fails_keeps_the_first_error(flavor: Flavor) {
    let (_db, pool) = setup(flavor).await;
    let mut conn = pool.get().await.unwrap();
    let mut tx = conn.transaction().await.unwrap();
    tx.prepare("SELECT 1").await.unwrap();
    tx.transaction().await.unwrap().query("SELECT 1 / 0", &[]).await.unwrap_err();
    tx.batch_execute("DO $$ BEGIN RAISE serialization_failure; END $$").await.unwrap_err();
    assert_eq!(tx.prepare("SELECT 1").await.unwrap_err().sqlstate(), Some("25P02"));
    let error = tx.commit().await.unwrap_err();
    assert_eq!((error.kind(), error.sqlstate()), (ErrorKind::TransactionAborted, Some("40001")));
}

on_postgres!(
    literals_follow_the_settings_in_force,
    a_session_with_settings_of_its_own_still_caches,
    now_is_never_frozen,
    a_table_that_shadows_another_is_the_one_written,
    every_time_zone_may_stand_beside_a_moment,
    an_object_that_a_literal_names_is_the_present_one,
    fetch_and_execute_give_the_present_columns,
    statements_run_in_the_order_of_their_first_polls,
    types_follow_the_pools_own_ddl,
    another_programs_change_is_noticed_within_five_seconds,
    sequences_values_are_not_inherited,
    a_sequences_cached_values_are_not_wasted,
    the_servers_own_doubt_is_an_unknown_outcome,
    a_commit_that_fails_keeps_the_first_error,
);
