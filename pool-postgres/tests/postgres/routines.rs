//! What a session keeps of the routines that it has run never shows in a later borrow.

use pool_postgres::prelude::*;
use pool_postgres::{Config, Pool};
use pool_testkit::{Flavor, PgBouncer, TestDb, eventually, on_postgres};

use crate::freshness::{borrow_after, text};

fn config(url: &str) -> Config {
    Config::new(url).filters("").max_active(1)
}

/// The user's own schema is empty, and comes first in the search path.
async fn setup(flavor: Flavor, schema: &str) -> (TestDb, Pool) {
    let db = TestDb::new(flavor).await;
    db.execute_as_user(&format!("{schema}; CREATE SCHEMA {}", db.user())).await;
    let pool = Pool::connect(config(&db.url())).await.unwrap();
    (db, pool)
}

async fn answer(pool: &Pool, script: &[&str], sql: &str) -> String {
    text(&borrow_after(pool, script).await, sql).await
}

async fn a_routine_uses_the_table_that_shadows_another(flavor: Flavor) {
    const READ: &str = "SELECT first()";
    const TEMPORARY: &str = "CREATE TEMP TABLE items AS SELECT 2 n";
    let schema = "CREATE TABLE items AS SELECT 1 n;
        CREATE FUNCTION first() RETURNS text LANGUAGE plpgsql AS $$ BEGIN RETURN n FROM items; END $$";
    let (db, pool) = setup(flavor, schema).await;
    let scripts: [(&[&str], &str); 7] = [
        (&["CREATE TEMP TABLE earlier (n int)"], "1"),
        (&[TEMPORARY], "2"),
        (&[], "1"),
        (&["SET timezone = 'UTC'", READ, TEMPORARY], "2"),
        (&[], "1"),
        (&["CREATE TABLE items AS SELECT 3 n"], "3"),
        (&["DROP TABLE items"], "1"),
    ];
    for (script, expected) in scripts {
        assert_eq!(answer(&pool, script, READ).await, expected, "{script:?}");
    }
    assert_eq!(answer(&pool, &[], READ).await, "1");
    assert_eq!(answer(&pool, &[], READ).await, "1");
    db.execute_as_user("CREATE TABLE items AS SELECT 4 n").await;
    eventually("the new table is read", || async { answer(&pool, &[], READ).await == "4" }).await;
}

async fn plans_that_were_made_under_other_settings_are_not_inherited(flavor: Flavor) {
    const READ: &str = "SELECT midnight()";
    let schema = "CREATE TABLE events (n int); CREATE TABLE log (at text);
        CREATE FUNCTION midnight() RETURNS text LANGUAGE plpgsql
            AS $$ BEGIN RETURN extract(epoch FROM '1970-01-01'::timestamptz)::int; END $$;
        CREATE FUNCTION in_tokyo() RETURNS text LANGUAGE plpgsql SET timezone = 'Asia/Tokyo'
            AS $$ BEGIN RETURN midnight(); END $$;
        CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql
            AS $$ BEGIN INSERT INTO log VALUES (midnight()); RETURN NEW; END $$;
        CREATE CONSTRAINT TRIGGER note AFTER INSERT ON events INITIALLY DEFERRED
            FOR EACH ROW EXECUTE FUNCTION note()";
    let (_db, pool) = setup(flavor, schema).await;
    let home = answer(&pool, &[], READ).await;
    assert_eq!(answer(&pool, &[], "SELECT in_tokyo()").await, "-32400");
    assert_eq!(answer(&pool, &[], READ).await, home);
    let deferred =
        ["BEGIN", "INSERT INTO events VALUES (1)", "SET LOCAL timezone = 'Asia/Tokyo'", "COMMIT"];
    assert_eq!(answer(&pool, &deferred, "TABLE log").await, "-32400");
    assert_eq!(answer(&pool, &[], READ).await, home);
}

async fn routines_follow_a_changed_column_or_type(flavor: Flavor) {
    let schema = "CREATE TABLE a (n int); CREATE TABLE b AS SELECT 1 n; CREATE TABLE other (n int);
        CREATE TYPE mood AS ENUM ('ok');
        CREATE FUNCTION check_row() RETURNS trigger LANGUAGE plpgsql
            AS $$ BEGIN ASSERT NEW.n > 0; RETURN NEW; END $$;
        CREATE TRIGGER t BEFORE INSERT ON a FOR EACH ROW EXECUTE FUNCTION check_row();
        CREATE FUNCTION like_b() RETURNS text LANGUAGE plpgsql
            AS $$ DECLARE v b.n%TYPE := 1.75; BEGIN RETURN v; END $$;
        CREATE FUNCTION feel() RETURNS text LANGUAGE plpgsql
            AS $$ DECLARE v mood := 'ok'; BEGIN RETURN v; END $$";
    let (_db, pool) = setup(flavor, schema).await;
    for (sql, ddl, expected) in [
        ("INSERT INTO a VALUES (1) RETURNING n::text", "ALTER TABLE a ALTER n TYPE bigint", "1"),
        ("SELECT like_b()", "ALTER TABLE b ALTER n TYPE numeric", "1.75"),
        ("SELECT feel()", "DROP TYPE mood; CREATE TYPE mood AS ENUM ('ok')", "ok"),
        ("SELECT count(n)::text FROM other", "ALTER TABLE other ALTER n TYPE bigint", "0"),
    ] {
        answer(&pool, &[], sql).await;
        pool.batch_execute(ddl).await.unwrap();
        assert_eq!(answer(&pool, &[], sql).await, expected, "{ddl}");
    }
    // No routine uses the last table.
    assert_eq!(pool.report().counters.opened, 4);
}

async fn a_function_that_is_wrongly_immutable_is_not_frozen(flavor: Flavor) {
    let schema = "CREATE TABLE rates AS SELECT 'none' AS rate;
        CREATE FUNCTION tenant() RETURNS text IMMUTABLE RETURN current_setting('app.tenant');
        CREATE FUNCTION rate() RETURNS text IMMUTABLE BEGIN ATOMIC SELECT rate FROM rates; END;
        CREATE FUNCTION parsed() RETURNS timestamptz IMMUTABLE RETURN CURRENT_TIMESTAMP;
        CREATE FUNCTION quoted() RETURNS timestamptz IMMUTABLE LANGUAGE sql AS 'SELECT CURRENT_TIMESTAMP';
        CREATE FUNCTION inlined() RETURNS timestamptz STABLE LANGUAGE sql AS $$ SELECT 'now'::timestamptz $$;
        CREATE TABLE docs AS SELECT unnest('{a,b}'::text[]) AS owner;
        ALTER TABLE docs ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
        CREATE POLICY own ON docs USING (owner = tenant());
        CREATE FUNCTION mine() RETURNS text LANGUAGE plpgsql AS $$ BEGIN RETURN (TABLE docs); END $$";
    let (db, pool) = setup(flavor, schema).await;
    let bouncer = PgBouncer::start(&db, 1).await;
    let shared = Pool::connect(config(bouncer.url())).await.unwrap();
    for (pool, tenant) in [(&pool, "a"), (&pool, "b"), (&shared, "a"), (&shared, "b")] {
        let script = [
            "BEGIN",
            &format!("SET LOCAL app.tenant = '{tenant}'"),
            &format!("UPDATE rates SET rate = '{tenant}'"),
        ];
        for sql in ["SELECT tenant()", "SELECT rate()", "TABLE docs", "SELECT mine()"] {
            assert_eq!(answer(pool, &script, sql).await, tenant, "{sql}");
        }
    }
    for function in ["parsed", "quoted", "inlined"] {
        let (conn, sql) =
            (pool.get().await.unwrap(), format!("SELECT ({function}() = now())::text"));
        for _ in 0..3 {
            conn.batch_execute("BEGIN").await.unwrap();
            assert_eq!(text(&conn, &sql).await, "true", "{function}");
            conn.batch_execute("COMMIT").await.unwrap();
        }
    }
}

on_postgres!(
    a_routine_uses_the_table_that_shadows_another,
    plans_that_were_made_under_other_settings_are_not_inherited,
    routines_follow_a_changed_column_or_type,
    a_function_that_is_wrongly_immutable_is_not_frozen,
);
