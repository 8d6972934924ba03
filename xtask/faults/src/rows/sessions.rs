//! Session state that a borrower leaves behind.

use anyhow::{Context, Result, ensure};
use pool_core::{Config, SessionReset};
use pool_either::{Client, Connection, Pool};
use pool_mysql::mysql_async::prelude::Queryable as _;

use crate::Row;
use crate::expect::{drop_at, ms, same, until};
use crate::scenario::row;
use crate::stage::{Stage, borrow_all, kept_its_sessions, until_at_rest};

pub(super) const ROWS: &[Row] = &[row!(10, "A borrower leaves session state behind":
    no_kind_of_state_is_inherited,
    state_is_reset_however_it_was_set,
    locks_are_freed_without_a_next_borrower,
    always_resets_what_a_trigger_set,
    only_a_function_that_is_vouched_for_needs_no_reset,
)];

/// Each is a statement that leaves state, and a query that shows it. `$role` is the test's own.
const POSTGRES: &[(&str, &str)] = &[
    ("SET TIME ZONE 'Asia/Tokyo'", "SHOW timezone"),
    ("RESET ALL", "SHOW timezone"),
    ("SELECT set_config('TimeZone', 'Asia/Tokyo', false)", "SHOW timezone"),
    ("SELECT leaves_state()", "SHOW timezone"),
    ("DO $$ BEGIN PERFORM leaves_state(); END $$", "SHOW timezone"),
    ("BEGIN; SET work_mem = '9MB'; COMMIT", "SHOW work_mem"),
    ("SET search_path = pg_catalog", "SHOW search_path"),
    ("SET ROLE $role", "SELECT current_user::text"),
    ("SET client_encoding = 'LATIN1'", "SHOW client_encoding"),
    ("SET app.tenant = '7'", "SELECT coalesce(current_setting('app.tenant', true), '')"),
    ("SET SESSION CHARACTERISTICS AS TRANSACTION READ ONLY", "SHOW transaction_read_only"),
    ("CREATE TEMP TABLE scratch (i int)", "SELECT to_regclass('scratch')::text"),
    ("SELECT 1 AS i INTO TEMP scratch", "SELECT to_regclass('scratch')::text"),
    ("LISTEN news", "SELECT count(*) FROM pg_listening_channels()"),
    ("PREPARE mine AS SELECT 1", "SELECT count(*) FROM pg_prepared_statements WHERE from_sql"),
    (
        "DECLARE mine CURSOR WITH HOLD FOR SELECT 1",
        "SELECT count(*) FROM pg_cursors WHERE is_holdable",
    ),
];

const MYSQL: &[(&str, &str)] = &[
    ("SET time_zone = '+09:00'", "SELECT @@time_zone"),
    ("/*!40101 SET time_zone = '+09:00' */", "SELECT @@time_zone"),
    ("SELECT leaves_state()", "SELECT @tenant"),
    ("SET @tenant = 7", "SELECT @tenant"),
    ("SELECT @tenant := 7", "SELECT @tenant"),
    ("SELECT 7 INTO @other", "SELECT @other"),
    ("SET ROLE $role", "SELECT CURRENT_ROLE()"),
    ("USE information_schema", "SELECT DATABASE()"),
    (
        "SET NAMES latin1",
        "SELECT @@character_set_client, @@character_set_results, @@collation_connection",
    ),
    ("SET sql_mode = 'ANSI_QUOTES,NO_BACKSLASH_ESCAPES'", "SELECT @@sql_mode"),
    ("SET foreign_key_checks = 0", "SELECT @@foreign_key_checks"),
    ("SET SESSION TRANSACTION READ ONLY", "INSERT INTO items SELECT 1 FROM numbers WHERE i < 0"),
    ("SET TRANSACTION READ ONLY", "INSERT INTO items SELECT 1 FROM numbers WHERE i < 0"),
    ("CREATE TEMPORARY TABLE scratch (i INT)", "SELECT COUNT(*) FROM scratch"),
    ("LOCK TABLES items READ", "SELECT COUNT(*) FROM numbers"),
];

/// Has `init_sql` set the state that `leaves_state()` changes.
async fn prepare(stage: &Stage) -> Config {
    let function = stage.sql.pick(
        "CREATE FUNCTION leaves_state() RETURNS int LANGUAGE plpgsql \
         AS $$ BEGIN SET TIME ZONE 'Asia/Tokyo'; RETURN 1; END $$",
        "CREATE FUNCTION leaves_state() RETURNS INT BEGIN SET @tenant = 7; RETURN 1; END",
    );
    stage.db.execute(function).await;
    let init =
        stage.sql.pick("SET TIME ZONE 'Europe/Oslo'", "SET time_zone = '+01:00', @tenant = 1");
    stage.config().init_sql([init])
}

fn shows_state(stage: &Stage) -> &'static str {
    stage.sql.pick("SHOW timezone", "SELECT @tenant")
}

/// The rows or the error, since for some state the error is what shows it.
async fn look(connection: &mut Connection, probe: &str) -> String {
    let rows = connection.rows(probe, &[]).await;
    format!("{:?}", rows.map_err(|error| error.redacted().to_owned()))
}

async fn look_at_all(pool: &Pool, probe: &str) -> Result<Vec<String>> {
    let mut seen = Vec::new();
    for connection in &mut borrow_all(pool).await? {
        seen.push(look(connection, probe).await);
    }
    Ok(seen)
}

/// Checks that `leave` changes what `probe` shows, and that no later borrower sees the change.
async fn is_not_inherited(
    pool: &Pool,
    probe: &str,
    leave: impl AsyncFn(&mut Connection) -> Result<()>,
) -> Result<()> {
    let before = look_at_all(pool, probe).await?;
    // The probe may itself call for a reset, so the borrow that counts runs only `leave`.
    leave(&mut pool.get().await?).await?;
    same("the next borrowers' state", &look_at_all(pool, probe).await?, &before)?;

    let mut connection = pool.get().await?;
    leave(&mut connection).await?;
    ensure!(look(&mut connection, probe).await != before[0], "`{probe}` shows no change");
    Ok(())
}

async fn no_kind_of_state_is_inherited(stage: &Stage) -> Result<()> {
    let (user, role) = (stage.db.user(), format!("role_{}", stage.db.name()));
    stage.db.execute(&format!("CREATE ROLE {role}; GRANT {role} TO {user}")).await;
    let pool = stage.full_pool(prepare(stage).await).await?;
    let kinds = stage.sql.pick(POSTGRES, MYSQL);
    for (leave, probe) in kinds {
        let sql = leave.replace("$role", &role);
        let run = async |connection: &mut Connection| Ok(connection.run(&sql).await?);
        is_not_inherited(&pool, probe, run).await.context(*leave)?;
    }
    stage.note(format_args!("0 of {} kinds inherited", kinds.len()));
    kept_its_sessions(&pool).await
}

async fn state_is_reset_however_it_was_set(stage: &Stage) -> Result<()> {
    let pool = stage.full_pool(prepare(stage).await).await?;
    let call = "SELECT leaves_state()";
    for way in ["prepared", "streamed", "raw", "before an error", "before a dropped sleep"] {
        let leave = async |connection: &mut Connection| {
            let committed = format!("BEGIN; {call}; COMMIT");
            match (way, &mut *connection) {
                ("prepared", _) => _ = connection.rows(call, &[]).await?,
                ("streamed", _) => drop(connection.stream(call, &[]).await?),
                ("raw", Client::Postgres(client)) => {
                    client.raw().await?.batch_execute(call).await?
                }
                ("raw", Client::MySql(client)) => client.raw().await?.query_drop(call).await?,
                ("before an error", _) => {
                    let text = format!("{committed}; SELECT * FROM missing");
                    ensure!(connection.run(&text).await.is_err(), "a missing table was read");
                }
                _ => {
                    let text = format!("{committed}; {}", stage.long_sleep());
                    let asleep = until("the sleep has begun", async || {
                        stage.db.scalar(&count_sleepers(stage)).await.as_deref() == Some("1")
                    });
                    drop_at(asleep, connection.run(&text)).await?;
                }
            }
            Ok(())
        };
        is_not_inherited(&pool, shows_state(stage), leave).await.context(way)?;
    }
    Ok(())
}

fn count_sleepers(stage: &Stage) -> String {
    let user = stage.db.user();
    stage.sql.pick(
        format!("SELECT count(*) FROM pg_stat_activity WHERE usename = '{user}' AND wait_event = 'PgSleep'"),
        format!("SELECT COUNT(*) FROM information_schema.processlist WHERE user = '{user}' AND state = 'User sleep'"),
    )
}

async fn locks_are_freed_without_a_next_borrower(stage: &Stage) -> Result<()> {
    let name = stage.db.name();
    let (take, function, is_free) = stage.sql.pick(
        (
            "pg_advisory_lock(1)".to_owned(),
            "CREATE FUNCTION takes_lock() RETURNS void LANGUAGE sql AS 'SELECT pg_advisory_lock(1)'".to_owned(),
            "SELECT pg_try_advisory_xact_lock(1)::int".to_owned(),
        ),
        (
            format!("GET_LOCK('{name}', 0)"),
            format!("CREATE FUNCTION takes_lock() RETURNS INT RETURN GET_LOCK('{name}', 0)"),
            format!("SELECT IS_FREE_LOCK('{name}')"),
        ),
    );
    stage.db.execute(&function).await;
    let pool = stage.pool(stage.config()).await?;
    let is_free = async || stage.db.scalar(&is_free).await.as_deref() == Some("1");
    for call in [take.as_str(), "takes_lock()"] {
        let mut connection = pool.get().await?;
        connection.run(&format!("SELECT {call}")).await?;
        ensure!(!is_free().await, "{call} took no lock");
        drop(connection);
        stage.time("lock freed in", until("the lock is free", &is_free).await?, ms(250));
    }
    Ok(())
}

async fn always_resets_what_a_trigger_set(stage: &Stage) -> Result<()> {
    let config = prepare(stage).await.session_reset(SessionReset::Always);
    let trigger = stage.sql.pick(
        "CREATE FUNCTION on_insert() RETURNS trigger LANGUAGE plpgsql \
         AS $$ BEGIN PERFORM leaves_state(); RETURN NEW; END $$; \
         CREATE TRIGGER marks BEFORE INSERT ON items FOR EACH ROW EXECUTE FUNCTION on_insert()",
        "CREATE TRIGGER marks BEFORE INSERT ON items FOR EACH ROW SET @tenant = 7",
    );
    stage.db.execute(trigger).await;
    is_not_inherited(&stage.pool(config).await?, shows_state(stage), async |connection| {
        Ok(connection.run("INSERT INTO items VALUES (1); DELETE FROM items").await?)
    })
    .await
}

async fn only_a_function_that_is_vouched_for_needs_no_reset(stage: &Stage) -> Result<()> {
    let body = stage.sql.pick("LANGUAGE sql AS 'SELECT 1'", "RETURN 1");
    stage.db.execute(&format!("CREATE FUNCTION harmless() RETURNS int {body}")).await;
    let pool = stage.pool(prepare(stage).await.clean_functions(["harmless"])).await?;
    for (sql, resets) in [("SELECT harmless(), abs(1)", 0), ("SELECT leaves_state()", 1)] {
        pool.get().await?.run(sql).await?;
        until_at_rest(&pool).await?;
        same(&format!("resets after `{sql}`"), pool.report().counters.resets, resets)?;
    }
    Ok(())
}
