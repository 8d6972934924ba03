//! What a reset removes beyond settings, and what it must not.

use pool_postgres::prelude::*;
use pool_postgres::{Config, Pool};
use pool_testkit::{Flavor, TestDb, on_postgres};

use crate::setup;

async fn process(pool: &Pool) -> i32 {
    pool.query_one_scalar("SELECT pg_backend_pid()", &[]).await.unwrap()
}

async fn a_seed_does_not_outlast_its_borrower(flavor: Flavor) {
    let (_db, pool) = setup(flavor).await;
    let (before, mut drawn) = (process(&pool).await, Vec::new());
    for _ in 0..2 {
        pool.get().await.unwrap().batch_execute("SELECT setseed(0.5)").await.unwrap();
        drawn.push(pool.query_one_scalar::<f64, _>("SELECT random()", &[]).await.unwrap());
    }
    assert_ne!(drawn[0], drawn[1]);
    assert_eq!(process(&pool).await, before);
}

async fn a_reset_takes_one_round_trip(flavor: Flavor) {
    let db = TestDb::new(flavor).await;
    let proxy = db.proxy();
    let config = Config::new(db.url_via(&proxy)).filters("").max_active(1);
    let pool = Pool::connect(config).await.unwrap();
    let conn = pool.get().await.unwrap();
    conn.batch_execute("SET work_mem = 77").await.unwrap();
    let before = proxy.round_trips();
    drop(conn);
    let _next = pool.get().await.unwrap();
    assert_eq!(proxy.round_trips() - before, 1);
}

async fn dblink_connections_do_not_outlast_their_borrower(flavor: Flavor) {
    let (db, pool) = setup(flavor).await;
    db.execute_as_user(r#"CREATE SCHEMA "it's""#).await;
    db.execute(r#"CREATE EXTENSION dblink SCHEMA "it's""#).await;
    let (before, url) = (process(&pool).await, db.url());
    for arguments in [format!("'named', '{url}'"), format!("'{url}'")].iter().cycle().take(4) {
        let connect = format!(r#"SELECT "it's".dblink_connect({arguments})"#);
        pool.get().await.unwrap().batch_execute(&connect).await.unwrap();
        let named = r#"SELECT "it's".dblink_get_connections() IS NOT NULL"#;
        assert!(!pool.query_one_scalar::<bool, _>(named, &[]).await.unwrap());
        // The error is caught there, since a sorter would take it for a broken connection.
        let unnamed = r#"DO $$ BEGIN PERFORM "it's".dblink_exec('SET work_mem = 77'); RAISE 'still open';
            EXCEPTION WHEN connection_does_not_exist THEN NULL; END $$"#;
        pool.batch_execute(unnamed).await.unwrap();
    }
    assert_eq!(process(&pool).await, before);
}

/// The kit's servers have no PL/Perl, so another extension takes its name and a `SET` its loading.
async fn a_session_that_has_loaded_an_interpreter_is_replaced(flavor: Flavor) {
    let (db, pool) = setup(flavor).await;
    db.execute("UPDATE pg_extension SET extname = 'plperl' WHERE extname = 'plpgsql'").await;
    for (sql, is_kept) in [("SET work_mem = 77", true), ("SET plperl.use_strict = off", false)] {
        let before = process(&pool).await;
        pool.get().await.unwrap().batch_execute(sql).await.unwrap();
        assert_eq!(process(&pool).await == before, is_kept, "{sql}");
    }
}

on_postgres!(
    a_session_that_has_loaded_an_interpreter_is_replaced,
    a_seed_does_not_outlast_its_borrower,
    a_reset_takes_one_round_trip,
    dblink_connections_do_not_outlast_their_borrower,
);

mod extensions {
    use pool_testkit::Extensions;

    use super::*;

    async fn each_borrower_has_the_login_triggers_settings(_: Flavor) {
        let db = TestDb::on(&Extensions::server().await).await;
        db.execute(
            "CREATE FUNCTION greet() RETURNS event_trigger LANGUAGE plpgsql AS
                $$ BEGIN PERFORM set_config('app.region', 'eu', false); END $$;
            CREATE EVENT TRIGGER greeting ON login EXECUTE FUNCTION greet()",
        )
        .await;
        let pool = Pool::connect(Config::new(db.url()).filters("").max_active(1)).await.unwrap();
        for change in ["SET app.region = 'us'", "SET work_mem = 77"] {
            pool.get().await.unwrap().batch_execute(change).await.unwrap();
            let region = pool.query_one_scalar::<String, _>("SHOW app.region", &[]).await;
            assert_eq!(region.unwrap(), "eu");
        }
    }

    on_postgres!(each_borrower_has_the_login_triggers_settings);
}
