use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{StreamExt, TryStreamExt};
use pool_core::filter::{Filter, Statement};
use pool_core::{Error, ErrorKind, Limits};
use pool_either::{Client, Pool};
use pool_mysql::Queryable;
use pool_postgres::GenericClient;
use pool_testkit::{Flavor, TestDb, eventually, on_each_server, on_mysql_family, on_postgres};
use tokio::task::JoinHandle;

use crate::capture::assert_line;
use crate::{config, connect, database, duplicate_key, running, sleep, statement, stats};

/// Starts a statement that runs until its task is aborted.
async fn start_sleeper(pool: &Pool, flavor: Flavor) -> JoinHandle<()> {
    let (before, own) = (running(pool), pool.clone());
    let task = tokio::spawn(async move { own.run(&sleep(flavor, 100.0)).await.unwrap() });
    eventually("it runs", || async { running(pool) > before }).await;
    task
}

async fn stop(task: JoinHandle<()>) {
    task.abort();
    assert!(task.await.unwrap_err().is_cancelled());
}

async fn spellings_merge_and_different_statements_do_not(flavor: Flavor) {
    let db = database(flavor).await;
    let pool = connect(config(&db, "mergeStat,default,counter")).await;
    pool.run("SELECT name FROM items WHERE id IN (1)").await.unwrap();
    pool.run("select  name /* why */ from items where id in (1, 2, 3)").await.unwrap();
    pool.rows("SELECT name FROM items WHERE id IN (?, ?)", &[1, 2]).await.unwrap();
    pool.run("SELECT id FROM items WHERE id IN (1)").await.unwrap();

    let report = serde_json::to_value(pool.report()).unwrap();
    let listed = report["filters"]["stat"]["statements"].as_array().unwrap();
    let merged = listed.iter().find(|item| item["sql"] == "SELECT name FROM items WHERE id IN (?)");
    assert_eq!((listed.len(), &merged.unwrap()["count"]), (2, &3.into()));
    assert_eq!(merged.unwrap()["errors"], 0);
    // Users keep links that hold a shape's id, so the id must be the same in every release.
    assert_eq!(merged.unwrap()["id"], "474b6c02d6a1bb48");
}

/// The server's calls and rows for this database's statements that start with `verb`.
async fn servers_count(db: &TestDb, verb: &str) -> (u64, u64) {
    let sql = match db.flavor() {
        Flavor::Postgres => format!(
            "SELECT sum(calls), sum(rows) FROM pg_stat_statements WHERE query LIKE '{verb}%items%' \
             AND dbid = (SELECT oid FROM pg_database WHERE datname = current_database())"
        ),
        // Do not use the digest tables: sessions update them without a lock, and sometimes lose a
        // count.
        _ => format!(
            "SELECT sum(count_star), sum(sum_rows_sent + sum_rows_affected) \
             FROM performance_schema.events_statements_summary_by_thread_by_event_name \
             JOIN performance_schema.threads USING (thread_id) \
             WHERE processlist_user = '{}' AND event_name = 'statement/{}'",
            db.user(),
            // Only the workload's SELECT is prepared, which tells it from the pool's look-ups.
            match verb {
                "SELECT" => "com/Execute".to_owned(),
                _ => format!("sql/{}", verb.to_lowercase()),
            }
        ),
    };
    let row = db.rows(&sql).await.remove(0);
    let number = |column: usize| row[column].as_deref().map_or(0, |text| text.parse().unwrap());
    (number(0), number(1))
}

async fn counts_equal_the_servers_own_on_a_concurrent_workload(flavor: Flavor) {
    let db = database(flavor).await;
    if flavor == Flavor::Postgres {
        db.execute("CREATE EXTENSION pg_stat_statements").await;
    }
    eventually("the set-up's sessions end", || async { db.sessions().await.is_empty() }).await;
    let pool = connect(config(&db, "stat").max_active(4)).await;
    // A server counts a statement only after its reply, so each login must be followed by another.
    for connection in join_all([(); 4].map(|()| pool.get())).await {
        connection.unwrap().transaction().await.unwrap().commit().await.unwrap();
    }
    pool.reset_filter_reports();
    let verbs = ["SELECT", "INSERT", "UPDATE", "DELETE"];
    let before = join_all(verbs.map(|verb| servers_count(&db, verb))).await;
    let worker = |worker: i64| {
        let pool = pool.clone();
        tokio::spawn(async move {
            for id in (1..=25).map(|step| worker * 100 + step) {
                let mut connection = pool.get().await.unwrap();
                let select = "SELECT name FROM items WHERE id <= ?";
                connection.rows(select, &[id % 4]).await.unwrap();
                let mut transaction = connection.transaction().await.unwrap();
                transaction.run(&format!("INSERT INTO items VALUES ({id}, '{id}')")).await.unwrap();
                let update = format!("UPDATE items SET name = 'n{id}' WHERE id = {id}");
                transaction.run(&update).await.unwrap();
                transaction.commit().await.unwrap();
                if id % 3 == 0 {
                    connection.run(&format!("DELETE FROM items WHERE id = {id}")).await.unwrap();
                }
            }
        })
    };
    join_all((1..=12).map(worker)).await.into_iter().for_each(Result::unwrap);

    for (verb, before) in verbs.into_iter().zip(before) {
        let ours = statement(&pool, verb).figures;
        let ours = (before.0 + ours.count, before.1 + ours.rows_read + ours.rows_changed);
        let agree = || async { servers_count(&db, verb).await == ours };
        eventually(&format!("the server has {ours:?} for {verb}"), agree).await;
    }
    let update = statement(&pool, "UPDATE");
    assert_eq!((update.figures.count, update.figures.in_transaction), (300, 300));
    assert!(update.running.now == 0 && update.running.peak <= 4);
    let report = stats(&pool);
    assert_eq!((report.totals.count, report.totals.latency.count), (1600, 1600));
    assert_eq!((report.pool.commits, report.pool.transaction_time.count), (300, 300));
    assert_eq!((report.pool.wait_time.count, report.pool.hold_time.count), (300, 300));
}

async fn errors_and_timeouts_are_counted_listed_and_logged_when_slow(flavor: Flavor) {
    let db = database(flavor).await;
    let pool = connect(config(&db, "stat").filter_setting("stat", "slow_threshold", "200ms")).await;
    pool.run("INSERT INTO items VALUES (4, 'd'), (5, 'e')").await.unwrap();
    pool.run("INSERT INTO items VALUES (1, 'z')").await.unwrap_err();
    let hasty = pool.with_limits(Limits::new().query_timeout(Duration::from_millis(300)));
    hasty.run(&sleep(flavor, 100.0)).await.unwrap_err();

    let insert = statement(&pool, "INSERT");
    assert_eq!((insert.figures.count, insert.figures.errors, insert.figures.timeouts), (2, 1, 0));
    assert_eq!((insert.figures.rows_changed, insert.figures.rows_changed_max), (2, 2));
    assert_eq!(insert.figures.errors_by_code[duplicate_key(flavor)], 1);
    let nap = statement(&pool, "nap");
    assert_eq!((nap.figures.errors, nap.figures.timeouts, nap.figures.slow), (1, 1, 1));
    assert!(nap.figures.server_ms >= 300.0 && nap.figures.reading_ms == 0.0);

    let report = stats(&pool);
    assert_eq!(report.failed, [nap.last_error.unwrap(), insert.last_error.unwrap()]);
    assert_eq!(report.slow[0], nap.last_slow.unwrap());
    assert!(report.slow[0].site.starts_with(file!()));
    assert_line(&db, "AS nap", &["WARN", "pool::slow", "query_timeout", file!()]);
}

async fn a_slow_reader_shows_as_reading_time(flavor: Flavor) {
    let db = database(flavor).await;
    let pool = connect(config(&db, "stat").filter_setting("stat", "slow_threshold", "300ms")).await;
    let mut connection = pool.get().await.unwrap();
    let mut rows = connection.stream("SELECT id FROM items", &[]).await.unwrap();
    rows.next().await.unwrap().unwrap();
    tokio::time::sleep(Duration::from_millis(300)).await;
    rows.try_collect::<Vec<_>>().await.unwrap();

    let figures = statement(&pool, "SELECT").figures;
    assert!(figures.reading_ms >= 300.0, "{figures:?}");
    assert!((figures.server_ms + figures.reading_ms - figures.latency.max_ms).abs() < 0.001);
    assert_eq!((figures.slow, figures.rows_read, figures.rows_read_max), (1, 3, 3));
}

async fn dropped_runs_are_counted_even_across_a_reset(flavor: Flavor) {
    let db = database(flavor).await;
    let pool = connect(config(&db, "stat")).await;
    pool.run("SELECT missing FROM items").await.unwrap_err();
    let (first, second) = (start_sleeper(&pool, flavor).await, start_sleeper(&pool, flavor).await);
    stop(first).await;
    let nap = statement(&pool, "nap");
    assert_eq!((nap.running.now, nap.running.peak, nap.figures.dropped), (1, 2, 1));

    pool.reset_filter_reports();
    let report = stats(&pool);
    assert_eq!((report.statements.len(), report.totals.count, report.failed.len()), (1, 0, 0));
    assert_eq!((report.pool.active.peak, report.pool.wait_time.count), (1, 0));
    stop(second).await;
    let nap = statement(&pool, "nap");
    assert_eq!((nap.running.now, nap.running.peak), (0, 1));
    assert_eq!((nap.figures.count, nap.figures.dropped, nap.figures.errors), (1, 1, 0));
}

async fn a_flood_spares_hot_and_running_shapes_and_loses_no_count(flavor: Flavor) {
    let db = database(flavor).await;
    let pool = connect(config(&db, "stat").filter_setting("stat", "max_statements", 10)).await;
    let sleeper = start_sleeper(&pool, flavor).await;
    for _ in 0..5 {
        pool.run("SELECT 1 AS hot").await.unwrap();
    }
    let flood = |worker| {
        let pool = pool.clone();
        tokio::spawn(async move {
            for number in 0..100 {
                pool.run(&format!("SELECT 1 AS c{worker}_{number}")).await.unwrap();
            }
        })
    };
    join_all((0..4).map(flood)).await.into_iter().for_each(Result::unwrap);

    let report = stats(&pool);
    assert_eq!((report.statements.len(), report.totals.count), (10, 405));
    assert_eq!((report.evicted, report.evicted_count), (392, 392));
    assert_eq!(statement(&pool, "hot").figures.count, 5);
    assert_eq!(statement(&pool, "nap").running.now, 1);
    // This text's cached slot now belongs to another shape.
    pool.run("SELECT 1 AS c0_0").await.unwrap();
    assert_eq!(statement(&pool, "c0_0").figures.count, 1);
    stop(sleeper).await;
}

async fn a_run_that_finds_no_slot_still_counts_in_the_totals(flavor: Flavor) {
    let db = database(flavor).await;
    let pool = connect(config(&db, "stat").filter_setting("stat", "max_statements", 1)).await;
    pool.run("SELECT 1").await.unwrap();
    let sleeper = start_sleeper(&pool, flavor).await;
    pool.run("SELECT 1").await.unwrap();
    let report = stats(&pool);
    assert_eq!((report.totals.count, report.evicted_count, running(&pool)), (2, 2, 1));
    stop(sleeper).await;
}

async fn huge_shapes_and_lists_of_runs_are_kept_within_bounds(flavor: Flavor) {
    let db = database(flavor).await;
    let pool = connect(config(&db, "stat").filter_setting("stat", "recent_runs", 1)).await;
    let filler = "id, ".repeat(100_000);
    for middle in ["one", "two"] {
        pool.run(&format!("SELECT {filler}{middle}, {filler}id FROM nowhere")).await.unwrap_err();
    }
    let report = stats(&pool);
    assert_eq!((report.statements.len(), report.failed.len()), (2, 1));
    assert!(report.statements[0].sql.ends_with("FROM nowhere"));
    assert!(serde_json::to_string(&report).unwrap().len() < 16_000);
}

struct NoDeletes;

impl Filter for NoDeletes {
    fn before_statement(&self, statement: &mut Statement<'_>) -> pool_core::Result<()> {
        match statement.sql().text().starts_with("DELETE") {
            true => Err(Error::refused("no deletes")),
            false => Ok(()),
        }
    }
}

async fn prepares_and_refusals_are_not_executions(flavor: Flavor) {
    let db = database(flavor).await;
    let pool = connect(config(&db, "stat").filter("no-deletes", Arc::new(NoDeletes))).await;
    match pool.get().await.unwrap() {
        Client::Postgres(connection) => drop(connection.prepare("SELECT 1").await.unwrap()),
        Client::MySql(mut connection) => drop(connection.prep("SELECT 1").await.unwrap()),
    }
    pool.run("DELETE FROM items").await.unwrap_err();
    let report = stats(&pool);
    assert_eq!((report.statements.len(), report.failed.len(), running(&pool)), (1, 0, 0));
    assert_eq!((report.totals.count, report.totals.errors, report.totals.refused), (0, 0, 1));
}

async fn a_batch_counts_each_parameter_set(flavor: Flavor) {
    let db = database(flavor).await;
    let pool = connect(config(&db, "stat")).await;
    let Client::MySql(mut connection) = pool.get().await.unwrap() else { unreachable!() };
    connection.exec_batch("DELETE FROM items WHERE id = ?", [(1,), (2,), (9,)]).await.unwrap();
    let figures = statement(&pool, "DELETE").figures;
    assert_eq!((figures.count, figures.latency.count, figures.rows_changed), (3, 1, 2));
}

async fn the_pools_gauges_times_and_closes_are_kept(flavor: Flavor) {
    let db = database(flavor).await;
    let pool = connect(config(&db, "stat").max_active(2)).await;
    let (mut first, second) = (pool.get().await.unwrap(), pool.get().await.unwrap());
    for _ in 0..3 {
        first.rows("SELECT id FROM items", &[]).await.unwrap();
    }
    first.transaction().await.unwrap().rollback().await.unwrap();
    let free = async {
        eventually("a waiter is seen", || async { stats(&pool).pool.waiting.now == 1 }).await;
        drop(second);
    };
    tokio::join!(pool.get(), free).0.unwrap().retire();
    eventually("it is closed", || async { !stats(&pool).pool.closed.is_empty() }).await;

    let (totals, pool) = (stats(&pool).totals, stats(&pool).pool);
    assert_eq!((totals.cache_hits, totals.cache_misses), (2, 1));
    assert_eq!((pool.active.now, pool.active.peak, pool.open.now, pool.open.peak), (1, 2, 1, 2));
    assert_eq!((pool.connect_time.count, pool.wait_time.count, pool.hold_time.count), (2, 3, 2));
    assert_eq!((pool.commits, pool.rollbacks, pool.closed["requested"]), (0, 1, 1));
}

async fn pools_that_ask_for_it_share_a_table_and_keep_their_own_totals(flavor: Flavor) {
    let db = database(flavor).await;
    let pools = [true, true, false].map(|on| connect(config(&db, "stat").global_stats(on)));
    let pools = join_all(pools).await;
    for pool in &pools {
        pool.run("SELECT 1").await.unwrap();
    }
    let counts = |pool| (statement(pool, "SELECT").figures.count, stats(pool).totals.count);
    assert_eq!(pools.iter().map(counts).collect::<Vec<_>>(), [(2, 1), (2, 1), (1, 1)]);
}

async fn a_setting_out_of_range_fails_the_start(flavor: Flavor) {
    let db = database(flavor).await;
    let config = config(&db, "stat").filter_setting("stat", "max_statements", 0);
    let error = Pool::connect(config).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Config);
    assert!(error.to_string().contains("filter.stat.max_statements: expected 1 to"), "{error}");
}

async fn a_query_that_calls_a_users_function_changes_no_rows(flavor: Flavor) {
    let db = database(flavor).await;
    db.execute(match flavor {
        Flavor::Postgres => "CREATE FUNCTION mine() RETURNS int LANGUAGE plpgsql AS $$ BEGIN EXECUTE 'SELECT ' || 1; RETURN 1; END $$",
        _ => "CREATE FUNCTION mine() RETURNS int DETERMINISTIC RETURN 1",
    }).await;
    let pool = connect(config(&db, "stat")).await;
    pool.rows("SELECT mine() FROM items", &[]).await.unwrap();
    let figures = statement(&pool, "mine").figures;
    assert_eq!((figures.rows_read, figures.rows_changed), (3, 0));
}

on_each_server!(
    a_query_that_calls_a_users_function_changes_no_rows,
    spellings_merge_and_different_statements_do_not,
    counts_equal_the_servers_own_on_a_concurrent_workload,
    errors_and_timeouts_are_counted_listed_and_logged_when_slow,
    a_slow_reader_shows_as_reading_time,
    dropped_runs_are_counted_even_across_a_reset,
    prepares_and_refusals_are_not_executions,
    the_pools_gauges_times_and_closes_are_kept,
);
on_mysql_family!(a_batch_counts_each_parameter_set);
on_postgres!(
    a_setting_out_of_range_fails_the_start,
    a_flood_spares_hot_and_running_shapes_and_loses_no_count,
    a_run_that_finds_no_slot_still_counts_in_the_totals,
    huge_shapes_and_lists_of_runs_are_kept_within_bounds,
    pools_that_ask_for_it_share_a_table_and_keep_their_own_totals,
);

#[tokio::test]
async fn the_filters_work_on_a_driver_that_speaks_standard_sql() {
    let server = pool_testkit::fake::Server::new();
    let pool =
        pool_testkit::fake::Pool::connect(server.config().filters("stat,wall")).await.unwrap();
    for sql in [
        "SELECT name FROM items WHERE id IN (1, 2) AND tag = 'a'",
        "select [name] from `items` where ID in (?1, :b, $c) and \"tag\" = x'00' -- why",
    ] {
        pool.execute(sql).await.unwrap();
    }
    let report = serde_json::to_value(pool.report()).unwrap();
    let listed = &report["filters"]["stat"]["statements"][0];
    assert_eq!(listed["sql"], "SELECT name FROM items WHERE id IN (?) AND tag = ?");
    assert_eq!(listed["count"], 2);
    assert_eq!(pool.execute("DELETE FROM items").await.unwrap_err().kind(), ErrorKind::Refused);
}
