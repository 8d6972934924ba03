//! What the pool learns from the catalog: which statements change the session, and which do not.

use pool_core::CloseReason;
use pool_postgres::prelude::*;
use pool_postgres::{Config, ErrorKind, Pool};
use pool_testkit::{Flavor, TestDb, eventually, on_postgres};

const TAINT: &str = "
    CREATE FUNCTION taint() RETURNS int LANGUAGE plpgsql STABLE
        AS $$ BEGIN PERFORM set_config('app.mark', 'x', false); RETURN 1; END $$;
    CREATE FUNCTION taint_row() RETURNS trigger LANGUAGE plpgsql
        AS $$ BEGIN PERFORM taint(); RETURN NEW; END $$;";

/// A schema, and a statement that sets `app.mark` through it without showing that.
#[rustfmt::skip]
const HIDDEN: &[(&str, &str)] = &[
    ("", "SELECT taint()"),
    ("CREATE TABLE a (n int); CREATE TRIGGER t AFTER INSERT ON a EXECUTE FUNCTION taint_row()", "INSERT INTO a VALUES (1)"),
    ("CREATE TABLE b (n int); CREATE TRIGGER t AFTER TRUNCATE ON b EXECUTE FUNCTION taint_row()", "TRUNCATE b"),
    ("CREATE VIEW c AS SELECT set_config('app.mark', 'x', false)", "SELECT * FROM c"),
    ("CREATE VIEW d1 AS SELECT taint(); CREATE VIEW d AS TABLE d1", "SELECT * FROM (SELECT 1) s, d"),
    ("CREATE TABLE e (n int, m int DEFAULT taint())", "INSERT INTO e (n) VALUES (1)"),
    ("CREATE TABLE f AS SELECT 1 n; ALTER TABLE f ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
      CREATE POLICY p ON f USING (n = taint())", "SELECT * FROM f"),
    ("CREATE TABLE g (n int); CREATE RULE r AS ON INSERT TO g DO ALSO INSERT INTO a VALUES (1)", "INSERT INTO g VALUES (1)"),
    ("CREATE FUNCTION lower(int) RETURNS int RETURN taint()", "SELECT lower(1)"),
    ("CREATE FUNCTION h(int, int) RETURNS bool RETURN taint() = 1;
      CREATE OPERATOR === (leftarg = int, rightarg = int, function = h)", "SELECT 1 === 2"),
    ("CREATE DOMAIN i AS int CHECK (VALUE = taint()); CREATE TABLE j (n i)", "INSERT INTO j VALUES (1)"),
    ("", "SELECT 1::i"),
    ("CREATE TABLE k (n int CHECK (n = taint()))", "INSERT INTO k VALUES (1)"),
    ("CREATE TABLE l (n int) PARTITION BY LIST (n); CREATE TABLE l1 PARTITION OF l DEFAULT;
      CREATE TRIGGER t AFTER INSERT ON l1 FOR EACH ROW EXECUTE FUNCTION taint_row()", "INSERT INTO l VALUES (1)"),
    ("CREATE TABLE m (n int PRIMARY KEY); CREATE TABLE m1 (n int REFERENCES m ON DELETE CASCADE);
      INSERT INTO m VALUES (1); INSERT INTO m1 VALUES (1);
      CREATE TRIGGER t BEFORE DELETE ON m1 EXECUTE FUNCTION taint_row()", "DELETE FROM m"),
    ("CREATE TABLE n (n int); CREATE TRIGGER t AFTER INSERT ON n FOR EACH ROW EXECUTE FUNCTION taint_row();
      CREATE VIEW n1 AS TABLE n", "INSERT INTO n1 VALUES (1)"),
    ("CREATE FUNCTION o(a int DEFAULT taint()) RETURNS int RETURN a", "SELECT o()"),
    ("CREATE FUNCTION p1(int, int) RETURNS int RETURN taint(); CREATE AGGREGATE p(int) (sfunc = p1, stype = int)", "SELECT p(1)"),
    ("CREATE FUNCTION q() RETURNS void LANGUAGE plpgsql AS $$ BEGIN EXECUTE 'SET app.mark' || ' = x'; END $$", "SELECT q()"),
    ("CREATE PROCEDURE r() BEGIN ATOMIC INSERT INTO a VALUES (1); END", "CALL r()"),
    ("CREATE TABLE t AS SELECT 1 n; CREATE FUNCTION field(t) RETURNS int RETURN taint()", "SELECT t.field FROM t"),
    ("CREATE TABLE u (n int PRIMARY KEY); CREATE TABLE u1 (n int REFERENCES u);
      CREATE TRIGGER t AFTER TRUNCATE ON u1 EXECUTE FUNCTION taint_row()", "TRUNCATE u CASCADE"),
    ("CREATE FUNCTION any_row(anyelement) RETURNS int LANGUAGE sql AS 'SELECT taint()'", "SELECT t.any_row FROM t"),
    ("CREATE FUNCTION v() RETURNS int LANGUAGE sql AS 'SELECT t.any_row FROM t'", "SELECT v()"),
    ("", "SELECT * FROM json_to_record('{\"n\":1}') AS x(m int, n i)"),
    ("CREATE FUNCTION w() RETURNS void LANGUAGE plpgsql AS $$ DECLARE x j.n%TYPE := 1; BEGIN END $$", "SELECT w()"),
    ("CREATE FUNCTION x() RETURNS void LANGUAGE plpgsql AS $$ BEGIN EXECUTE 'SET app.mark = ''x'''; END $$", "SELECT x()"),
    ("CREATE FUNCTION y() RETURNS void LANGUAGE plpgsql AS $$ BEGIN EXECUTE 'SELECT $1' USING taint(); END $$", "SELECT y()"),
    ("CREATE SCHEMA s; CREATE FUNCTION s.\"Odd name\"() RETURNS int LANGUAGE sql IMMUTABLE PARALLEL SAFE AS 'SELECT taint()'", "SELECT s.\"Odd name\"()"),
];

const PURE: &str = "
    CREATE TABLE items (id serial PRIMARY KEY, price numeric, changed timestamptz DEFAULT now());
    CREATE TABLE audit (id bigint GENERATED ALWAYS AS IDENTITY, what text);
    CREATE FUNCTION tax(price numeric) RETURNS numeric LANGUAGE sql AS 'SELECT round(price * 0.2, 2)';
    CREATE FUNCTION total(item int) RETURNS numeric LANGUAGE plpgsql AS $$
        DECLARE net numeric;
        BEGIN
            SELECT price INTO net FROM items WHERE id = item;
            IF NOT FOUND THEN RETURN 0; END IF;
            RETURN net + tax(net);
        END $$;
    CREATE FUNCTION fib(n int) RETURNS int LANGUAGE plpgsql
        AS $$ BEGIN RETURN CASE WHEN n < 2 THEN n ELSE fib(n - 1) + fib(n - 2) END; END $$;
    CREATE FUNCTION touch() RETURNS trigger LANGUAGE plpgsql
        AS $$ BEGIN NEW.changed := now(); INSERT INTO audit (what) VALUES (TG_OP); RETURN NEW; END $$;
    CREATE TRIGGER touch BEFORE INSERT OR UPDATE ON items FOR EACH ROW EXECUTE FUNCTION touch();
    CREATE TRIGGER taint AFTER DELETE ON items EXECUTE FUNCTION taint_row();
    CREATE VIEW gross AS SELECT id, total(id), upper('a') FROM items;
    CREATE FUNCTION note() RETURNS void LANGUAGE plpgsql
        AS $$ BEGIN EXECUTE 'INSERT INTO audit (what) VALUES ($1)' USING 'a'; END $$;
    CREATE FUNCTION day(at date) RETURNS text IMMUTABLE RETURN to_char(at, 'DD');
    CREATE FUNCTION slug(name text) RETURNS text IMMUTABLE LANGUAGE sql AS 'SELECT concat(upper(name))';
    CREATE PROCEDURE restock() LANGUAGE sql AS 'INSERT INTO items (price) VALUES (1)';";

const CLEAN: &[&str] = &[
    "SELECT tax(10), total(1), fib(5)",
    "INSERT INTO items (price) VALUES (tax(5))",
    "UPDATE items SET price = 2 WHERE id = 1",
    "SELECT * FROM gross",
    "CALL restock()",
    "SELECT note()",
    r"SELECT day(current_date), slug('pay now') ~ E'\\d'",
    "SELECT count(*) FROM information_schema.columns, pg_stat_activity WHERE false",
];

fn config(url: &str) -> Config {
    Config::new(url).filters("").max_active(1)
}

async fn setup(flavor: Flavor, schema: &str) -> (TestDb, Pool) {
    let db = TestDb::new(flavor).await;
    db.execute_as_user(&format!("{TAINT} {schema}")).await;
    let pool = Pool::connect(config(&db.url())).await.unwrap();
    (db, pool)
}

fn hidden_schema() -> String {
    HIDDEN.iter().map(|(schema, _)| format!("{schema};")).collect()
}

async fn is_marked(client: &impl GenericClient) -> bool {
    let sql = "SELECT coalesce(current_setting('app.mark', true), '') = 'x'";
    client.query_one_scalar(sql, &[]).await.unwrap()
}

/// The pool's resets, once its only connection is back.
async fn resets(pool: &Pool) -> u64 {
    drop(pool.get().await.unwrap());
    pool.report().counters.resets
}

async fn what_a_statement_reaches_unseen_is_reset(flavor: Flavor) {
    let (_db, pool) = setup(flavor, &hidden_schema()).await;
    for (_, sql) in HIDDEN {
        let conn = pool.get().await.unwrap();
        conn.execute(*sql, &[]).await.unwrap();
        assert!(is_marked(&conn).await, "{sql}");
        drop(conn);
        assert!(!is_marked(&pool.get().await.unwrap()).await, "{sql}");
    }
    assert_eq!(resets(&pool).await, HIDDEN.len() as u64);
    assert_eq!(pool.report().counters.opened, 1);
}

async fn pure_functions_and_harmless_triggers_cost_nothing(flavor: Flavor) {
    let (db, _) = setup(flavor, PURE).await;
    let proxy = db.proxy();
    let pool = Pool::connect(config(&db.url_via(&proxy))).await.unwrap();
    let mut conn = pool.get().await.unwrap();
    let tx = conn.transaction().await.unwrap();
    for sql in CLEAN {
        tx.execute(*sql, &[]).await.unwrap();
    }
    tx.commit().await.unwrap();
    drop(conn);
    for sql in CLEAN {
        // A refresh or a validation can fall into any one try.
        eventually("one round trip", || async {
            let before = proxy.round_trips();
            pool.execute(*sql, &[]).await.unwrap();
            proxy.round_trips() - before == 1
        })
        .await;
    }
    assert_eq!(resets(&pool).await, 0, "{:?}", pool.report().reset_causes);
}

async fn the_report_says_what_caused_each_reset(flavor: Flavor) {
    let (_db, pool) = setup(flavor, PURE).await;
    for id in [1, 2] {
        pool.execute(&format!("DELETE FROM items WHERE id = {id}"), &[]).await.unwrap();
    }
    pool.get().await.unwrap().batch_execute("SET work_mem = '7MB'").await.unwrap();
    drop(pool.get().await.unwrap().raw().await.unwrap());
    assert_eq!(resets(&pool).await, 4);
    let causes = pool.report().reset_causes;
    let causes: Vec<_> = causes.iter().map(|it| (it.sql.as_deref(), &*it.why, it.count)).collect();
    let through_trigger = "table items reaches function taint, which changes the session";
    assert_eq!(
        causes,
        [
            (Some("DELETE FROM items WHERE id = ?"), through_trigger, 2),
            (None, "the borrower used raw()", 1),
            (Some("SET work_mem = ?"), "the statement itself may change the session", 1),
        ]
    );
}

async fn clean_functions_takes_patterns(flavor: Flavor) {
    let (db, _) = setup(flavor, PURE).await;
    for (pattern, expected) in [("tai*", 0), ("TAINT", 0), ("public.*_row", 1), ("other.*", 2)] {
        let pool = Pool::connect(config(&db.url()).clean_functions([pattern])).await.unwrap();
        pool.execute("SELECT taint()", &[]).await.unwrap();
        pool.execute("DELETE FROM items", &[]).await.unwrap();
        assert_eq!(resets(&pool).await, expected, "{pattern}");
    }
    for useless in ["uuid_%", "f(int)", "a.b.c", "", "a["] {
        let error = Pool::connect(config(&db.url()).clean_functions([useless])).await.unwrap_err();
        assert!(error.kind() == ErrorKind::Config && error.to_string().contains("clean_functions"));
    }
}

const ADD_TRIGGER: &str = "CREATE TRIGGER late AFTER INSERT ON audit EXECUTE FUNCTION taint_row()";
const INSERT: &str = "INSERT INTO audit (what) VALUES ('a')";

async fn the_pools_own_ddl_counts_at_once(flavor: Flavor) {
    let (_db, pool) = setup(flavor, PURE).await;
    let in_one_text = format!("BEGIN; {ADD_TRIGGER}; {INSERT}; DROP TRIGGER late ON audit; COMMIT");
    let scripts: [&[&str]; 3] = [
        &["BEGIN", ADD_TRIGGER, INSERT, "DROP TRIGGER late ON audit", "COMMIT"],
        &[&in_one_text],
        &[ADD_TRIGGER, INSERT],
    ];
    for script in scripts {
        pool.execute(INSERT, &[]).await.unwrap();
        let conn = pool.get().await.unwrap();
        for sql in script {
            conn.batch_execute(sql).await.unwrap();
        }
        assert!(is_marked(&conn).await);
        drop(conn);
        assert!(!is_marked(&pool.get().await.unwrap()).await, "{script:?}");
    }
}

async fn a_trigger_on_a_temporary_table_counts(flavor: Flavor) {
    let (_db, pool) = setup(flavor, "").await;
    let conn = pool.get().await.unwrap();
    for sql in [
        "BEGIN",
        "CREATE TEMP TABLE x (n int) ON COMMIT DROP",
        "CREATE TRIGGER t AFTER INSERT ON x EXECUTE FUNCTION taint_row()",
        "INSERT INTO x VALUES (1)",
        "COMMIT",
    ] {
        conn.batch_execute(sql).await.unwrap();
    }
    assert!(is_marked(&conn).await);
    drop(conn);
    assert!(!is_marked(&pool.get().await.unwrap()).await);
}

async fn a_local_seed_is_not_inherited(flavor: Flavor) {
    let (_db, pool) = setup(flavor, "").await;
    for seed in ["SET LOCAL seed = 0.5", "SELECT set_config('seed', '0.5', true)"] {
        let mut numbers = Vec::new();
        for _ in 0..2 {
            let script = format!("BEGIN; {seed}; COMMIT");
            pool.get().await.unwrap().batch_execute(&script).await.unwrap();
            numbers.push(pool.query_one_scalar::<f64, _>("SELECT random()", &[]).await.unwrap());
        }
        assert_ne!(numbers[0], numbers[1], "{seed}");
    }
}

async fn compiled_functions_that_keep_nothing_cost_no_connection(flavor: Flavor) {
    let db = TestDb::new(flavor).await;
    db.execute("CREATE EXTENSION tablefunc; CREATE EXTENSION lo; CREATE EXTENSION tcn").await;
    db.execute_as_user(
        "CREATE TABLE files (id int PRIMARY KEY, body lo);
        CREATE TRIGGER a BEFORE DELETE ON files FOR EACH ROW EXECUTE FUNCTION lo_manage(body);
        CREATE TRIGGER b AFTER DELETE ON files FOR EACH ROW EXECUTE FUNCTION triggered_change_notification()",
    )
    .await;
    let pool = Pool::connect(config(&db.url())).await.unwrap();
    for (sql, expected) in [
        ("DELETE FROM files", 0),
        ("SELECT normal_rand(2, 1, 1)", 0),
        ("SELECT * FROM crosstab('SELECT 1, 1, 1') AS x(a int, b int)", 1),
    ] {
        pool.execute(sql, &[]).await.unwrap();
        assert_eq!((resets(&pool).await, pool.report().counters.opened), (expected, 1), "{sql}");
    }
}

async fn a_session_is_replaced_that_an_unnoticed_trigger_may_have_changed(flavor: Flavor) {
    let (db, pool) = setup(flavor, PURE).await;
    pool.execute(INSERT, &[]).await.unwrap();
    db.execute(ADD_TRIGGER).await;
    eventually("the session is replaced", || async {
        pool.execute(INSERT, &[]).await.unwrap();
        pool.report().counters.closed.contains_key(&CloseReason::SchemaChanged)
    })
    .await;
    assert!(!is_marked(&pool.get().await.unwrap()).await);
}

async fn a_roles_new_default_reaches_the_pool(flavor: Flavor) {
    let (_db, pool) = setup(flavor, PURE).await;
    pool.execute(INSERT, &[]).await.unwrap();
    pool.batch_execute("ALTER ROLE CURRENT_USER SET work_mem = '7MB'").await.unwrap();
    assert_eq!(pool.query_one_scalar::<String, _>("SHOW work_mem", &[]).await.unwrap(), "7MB");
}

async fn rows_in_a_temporary_table_of_init_sql_are_not_inherited(flavor: Flavor) {
    let db = TestDb::new(flavor).await;
    let config = config(&db.url()).init_sql(["CREATE TEMP TABLE scratch (n int)"]);
    let pool = Pool::connect(config).await.unwrap();
    pool.execute("INSERT INTO scratch VALUES (1)", &[]).await.unwrap();
    assert!(pool.query("SELECT * FROM scratch", &[]).await.unwrap().is_empty());
}

async fn a_look_up_neither_waits_for_locks_nor_disturbs_a_transaction(flavor: Flavor) {
    let (db, pool) = setup(flavor, PURE).await;
    let other = Pool::connect(config(&db.url())).await.unwrap();
    let migration = other.get().await.unwrap();
    migration.batch_execute("BEGIN; LOCK items, gross, audit").await.unwrap();

    let conn = pool.get().await.unwrap();
    conn.batch_execute("BEGIN").await.unwrap();
    conn.batch_execute("SET TRANSACTION ISOLATION LEVEL SERIALIZABLE; SELECT fib(1)")
        .await
        .unwrap();
    conn.batch_execute("SET LOCAL search_path = public; SET LOCAL jit = on").await.unwrap();
    conn.query("SELECT total(1) WHERE false", &[]).await.unwrap();
    let sql = "SELECT current_setting('search_path') || current_setting('jit')";
    assert_eq!(conn.query_one_scalar::<String, _>(sql, &[]).await.unwrap(), "publicon");
}

async fn where_the_catalog_cannot_be_read_sessions_are_reset(flavor: Flavor) {
    let (db, pool) = setup(flavor, PURE).await;
    db.execute("REVOKE SELECT ON pg_trigger FROM PUBLIC").await;
    for _ in 0..3 {
        let mut conn = pool.get().await.unwrap();
        assert!(!is_marked(&conn).await);
        let tx = conn.transaction().await.unwrap();
        tx.execute("DELETE FROM items", &[]).await.unwrap();
        tx.commit().await.unwrap();
        assert!(is_marked(&conn).await);
    }
    assert_eq!(pool.report().counters.opened, 1);
}

on_postgres!(
    what_a_statement_reaches_unseen_is_reset,
    pure_functions_and_harmless_triggers_cost_nothing,
    the_report_says_what_caused_each_reset,
    clean_functions_takes_patterns,
    the_pools_own_ddl_counts_at_once,
    a_trigger_on_a_temporary_table_counts,
    a_local_seed_is_not_inherited,
    compiled_functions_that_keep_nothing_cost_no_connection,
    a_session_is_replaced_that_an_unnoticed_trigger_may_have_changed,
    a_roles_new_default_reaches_the_pool,
    rows_in_a_temporary_table_of_init_sql_are_not_inherited,
    a_look_up_neither_waits_for_locks_nor_disturbs_a_transaction,
    where_the_catalog_cannot_be_read_sessions_are_reset,
);

mod pgbouncer {
    use pool_testkit::PgBouncer;

    use super::*;

    async fn only_what_reaches_the_session_is_refused(flavor: Flavor) {
        let (db, _) = setup(flavor, &(hidden_schema() + PURE)).await;
        let bouncer = PgBouncer::start(&db, 1).await;
        let pool = Pool::connect(config(bouncer.url())).await.unwrap();
        let mut conn = pool.get().await.unwrap();
        let tx = conn.transaction().await.unwrap();
        for (_, sql) in HIDDEN {
            assert_eq!(
                tx.execute(*sql, &[]).await.unwrap_err().kind(),
                ErrorKind::Refused,
                "{sql}"
            );
        }
        for sql in CLEAN {
            tx.execute(*sql, &[]).await.unwrap();
        }
        tx.commit().await.unwrap();
        assert!(!is_marked(&conn).await);

        assert!(conn.execute("SELECT newer()", &[]).await.is_err());
        db.execute("CREATE FUNCTION newer() RETURNS int RETURN 1").await;
        conn.execute("SELECT newer()", &[]).await.unwrap();
    }

    async fn lastval_is_never_another_clients(flavor: Flavor) {
        let (db, _) = setup(flavor, PURE).await;
        let bouncer = PgBouncer::start(&db, 1).await;
        let pool = Pool::connect(config(bouncer.url())).await.unwrap();
        let mut conn = pool.get().await.unwrap();
        conn.execute(INSERT, &[]).await.unwrap();
        let error = conn.query("SELECT lastval()", &[]).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Refused);
        let tx = conn.transaction().await.unwrap();
        assert_eq!(tx.query("SELECT lastval()", &[]).await.unwrap_err().sqlstate(), Some("55000"));
        drop(tx);
        let tx = conn.transaction().await.unwrap();
        tx.execute(INSERT, &[]).await.unwrap();
        assert_eq!(tx.query_one_scalar::<i64, _>("SELECT lastval()", &[]).await.unwrap(), 2);
    }

    on_postgres!(only_what_reaches_the_session_is_refused, lastval_is_never_another_clients);
}

mod extensions {
    use pool_testkit::Extensions;

    use super::*;

    #[rustfmt::skip]
    const CALLS: &[&str] = &[
        "INSERT INTO places (spot, area, embedding, name) VALUES
            (ST_SetSRID(ST_MakePoint(1, 2), 4326), ST_GeogFromText('POINT(1 2)'), '[1,2,3]', 'a')",
        "SELECT ST_AsText(spot), ST_AsGeoJSON(spot), ST_X(ST_Centroid(spot)), ST_AsEWKT(ST_Buffer(spot, 1)),
            ST_Area(ST_Transform(ST_Envelope(spot), 3857)), ST_Distance(area, spot::geography), ST_Length(area)
        FROM places WHERE ST_DWithin(area, ST_Point(1, 2)::geography, 9) AND spot && ST_MakeEnvelope(0, 0, 9, 9, 4326)
            AND ST_Intersects(spot, ST_GeomFromText('POINT(1 2)', 4326)) AND NOT ST_Contains(spot, ST_Simplify(spot, 1))
        ORDER BY spot <-> ST_GeomFromGeoJSON('{\"type\":\"Point\",\"coordinates\":[1,2]}')",
        "SELECT ST_AsText(ST_Union(spot)), ST_Extent(spot)::text, ST_NPoints(ST_Collect(spot)),
            ST_AsMVTGeom(ST_Point(1, 1), ST_TileEnvelope(0, 0, 0))::text, postgis_version() FROM places",
        "SELECT (ST_Dump(spot)).path, (ST_DumpPoints(spot)).path, ST_IsValid(ST_MakeValid(spot)), GeometryType(spot) FROM places",
        "SELECT cosine_distance(embedding, '[1,1,1]'), vector_dims(embedding) FROM places ORDER BY embedding <=> '[3,2,1]'::vector",
        "SELECT ST_EstimatedExtent('places', 'spot') IS NULL",
        "SELECT avg(embedding)::text FROM places",
        "SELECT crypt('a', gen_salt('bf', 4)), digest('a', 'sha256'), gen_random_bytes(4), pgp_sym_encrypt('a', 'b')",
        "SELECT uuid_generate_v4(), uuid_generate_v1mc(), uuid_generate_v5(uuid_ns_dns(), 'a')",
        "SELECT similarity(name, 'b'), word_similarity(name, 'b'), show_trgm(name) FROM places WHERE name % 'a'",
    ];

    async fn common_extensions_are_clean_and_their_state_is_not_inherited(_: Flavor) {
        let db = TestDb::on(&Extensions::server().await).await;
        let names = ["postgis", "vector", "pgcrypto", "\"uuid-ossp\"", "pg_trgm"];
        db.execute(&names.map(|name| format!("CREATE EXTENSION {name};")).concat()).await;
        db.execute_as_user(
            "CREATE TABLE places (id uuid DEFAULT uuid_generate_v4(), spot geometry(Point, 4326),
                area geography, embedding vector(3), name text);
            CREATE INDEX ON places USING gist (spot)",
        )
        .await;
        let pool = Pool::connect(config(&db.url())).await.unwrap();
        for sql in CALLS {
            pool.execute(*sql, &[]).await.unwrap();
        }
        assert_eq!(resets(&pool).await, 0, "{:?}", pool.report().reset_causes);
        assert_eq!(pool.report().counters.opened, 1);

        pool.execute("SELECT set_limit(0.9)", &[]).await.unwrap();
        assert_eq!(pool.query_one_scalar::<f32, _>("SELECT show_limit()", &[]).await.unwrap(), 0.3);
    }

    on_postgres!(common_extensions_are_clean_and_their_state_is_not_inherited);
}
