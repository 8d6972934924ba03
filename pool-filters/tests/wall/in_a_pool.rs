use std::sync::Arc;

use pool_core::filter::Filter;
use pool_core::{Config, ErrorKind, Result};
use pool_either::{Client, Connection, Pool};
use pool_filters::wall::{Mode, Rule, WallReport};
use pool_mysql::Queryable;
use pool_postgres::GenericClient;
use pool_testkit::{Flavor, TestDb, on_each_server, on_mysql_family};

use crate::cases;

async fn start(flavor: Flavor, configure: impl FnOnce(Config) -> Config) -> (TestDb, Pool) {
    let db = TestDb::new(flavor).await;
    db.execute_as_user(cases::SCHEMA).await;
    let config = configure(Config::new(db.url()).max_active(1).filters("wall"));
    (db, Pool::connect(config).await.unwrap())
}

fn report(pool: &Pool) -> WallReport {
    serde_json::from_value(serde_json::to_value(pool.report()).unwrap()["filters"]["wall"].take())
        .unwrap()
}

async fn prepare(conn: &mut Connection, sql: &str) -> Result<()> {
    match conn {
        Client::Postgres(conn) => conn.prepare(sql).await.map(drop),
        Client::MySql(conn) => conn.prep(sql).await.map(drop),
    }
}

async fn the_server_accepts_every_ordinary_statement(flavor: Flavor) {
    let (_db, pool) = start(flavor, |config| config).await;
    let mut conn = pool.get().await.unwrap();
    let mut failures = Vec::new();
    for case in cases::ordinary().iter().filter(|case| case.is_for(flavor)) {
        let sql = &case.sql;
        let has_parameters = !sql.starts_with("DO")
            && sql.contains(if flavor == Flavor::Postgres { "$1" } else { "?" });
        let result =
            if has_parameters { prepare(&mut conn, sql).await } else { conn.run(sql).await };
        failures.extend(result.err().map(|error| format!("{sql}\n  {error}")));
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

async fn the_server_can_parse_every_refused_statement(flavor: Flavor) {
    let (_db, pool) = start(flavor, |config| config).await;
    let mut conn = pool.get().await.unwrap();
    conn.skip_filter("wall");
    let mut failures = Vec::new();
    for case in cases::refused()
        .iter()
        .filter(|case| case.is_for(flavor) && case.verdict != "multi_statement")
    {
        let error = prepare(&mut conn, &case.sql).await.err();
        let error = error
            .filter(|error| error.sqlstate() == Some("42601") || error.vendor_code() == Some(1064));
        failures.extend(error.map(|error| format!("{}\n  {error}", case.sql)));
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

async fn a_refusal_sends_nothing_and_leaves_the_transaction_usable(flavor: Flavor) {
    let (db, pool) = start(flavor, |config| config).await;
    let mut conn = pool.get().await.unwrap();
    let mut tx = conn.transaction().await.unwrap();
    tx.run("INSERT INTO stock VALUES ('a', 1)").await.unwrap();
    let error = tx.run("UPDATE stock SET sku = 'secret'").await.unwrap_err();
    tx.commit().await.unwrap();

    assert_eq!(error.kind(), ErrorKind::Refused);
    let message = error.to_string();
    assert!(
        message.contains("`unconditional_write`")
            && message.contains("filter.wall.allow_unconditional_write"),
        "{message}"
    );
    assert!(!message.contains("secret"), "{message}");
    assert_eq!(db.scalar("SELECT sku FROM stock").await.as_deref(), Some("a"));
}

async fn the_report_counts_executions_violations_and_tables(flavor: Flavor) {
    let (_db, pool) = start(flavor, |config| config).await;
    let mut conn = pool.get().await.unwrap();
    let copy = "INSERT INTO stock SELECT a.sku, 1 FROM parcels a, parcels b";
    prepare(&mut conn, copy).await.unwrap();
    for qty in [1, 2] {
        conn.execute(copy, &[]).await.unwrap();
        conn.run(&format!("UPDATE stock SET qty = {qty}")).await.unwrap_err();
    }
    let refused = prepare(&mut conn, "DELETE FROM depots").await.unwrap_err();
    assert_eq!(refused.kind(), ErrorKind::Refused);

    let report = report(&pool);
    assert_eq!((report.checks, report.refused), (5, 3));
    let samples = &report.violations[&Rule::UnconditionalWrite].samples;
    let samples: Vec<_> = samples.iter().map(|sample| (&*sample.sql, sample.count)).collect();
    assert_eq!(samples, [("UPDATE stock SET qty = ?", 2), ("DELETE FROM depots", 1)]);
    let tables: Vec<_> =
        report.tables.iter().map(|(name, used)| (&**name, used.reads, used.writes)).collect();
    assert_eq!(tables, [("parcels", 2, 0), ("stock", 0, 2)]);
}

async fn the_report_stays_bounded(flavor: Flavor) {
    let (_db, pool) = start(flavor, |config| config).await;
    let tables: Vec<_> = (0..1100).map(|number| format!("t{number}")).collect();
    let missing = pool.run(&format!("SELECT 1 FROM {}", tables.join(", "))).await.unwrap_err();
    assert_eq!(missing.kind(), ErrorKind::Database);
    for table in &tables[..50] {
        pool.run(&format!("DELETE FROM {table}")).await.unwrap_err();
    }
    let report = report(&pool);
    assert_eq!((report.tables.len(), report.other_tables.reads), (1000, 1));
    let rule = &report.violations[&Rule::UnconditionalWrite];
    assert_eq!((rule.count, rule.samples.len()), (50, 32));
}

async fn an_audit_records_a_violation_and_sends_the_statement(flavor: Flavor) {
    let (db, pool) = start(flavor, |config| config.filter_setting("wall", "mode", "audit")).await;
    db.execute("INSERT INTO stock VALUES ('a', 1)").await;
    prepare(&mut pool.get().await.unwrap(), "DELETE FROM stock").await.unwrap();
    assert_eq!(pool.execute("DELETE FROM stock", &[]).await.unwrap(), 1);
    let report = report(&pool);
    assert_eq!((report.mode, report.checks, report.refused), (Mode::Audit, 1, 0));
    assert_eq!(report.violations[&Rule::UnconditionalWrite].count, 1);
}

async fn a_bypass_lasts_for_one_borrow(flavor: Flavor) {
    let (_db, pool) = start(flavor, |config| config).await;
    let mut conn = pool.get().await.unwrap();
    conn.skip_filter("wall");
    conn.run("DELETE FROM stock; DELETE FROM depots").await.unwrap();
    drop(conn);
    assert_eq!(pool.run("DELETE FROM stock").await.unwrap_err().kind(), ErrorKind::Refused);
}

struct Replace(&'static str, &'static str);

impl Filter for Replace {
    fn rewrite(&self, sql: &str) -> Option<String> {
        Some(sql.replace(self.0, self.1))
    }
}

async fn the_pools_transaction_control_passes_unless_a_rewrite_adds_to_it(flavor: Flavor) {
    let (_db, pool) = start(flavor, |config| {
        let rewrite = Replace("COMMIT", "DELETE FROM stock WHERE qty = 1; COMMIT");
        config
            .filter_setting("wall", "deny_statements", "transaction")
            .filter("replace", Arc::new(rewrite))
    })
    .await;
    let mut conn = pool.get().await.unwrap();
    assert_eq!(conn.run("BEGIN").await.unwrap_err().kind(), ErrorKind::Refused);
    conn.transaction().await.unwrap().rollback().await.unwrap();
    let error = conn.transaction().await.unwrap().commit().await.unwrap_err();
    assert!(error.to_string().contains("multi_statement"), "{error}");
}

async fn a_transaction_that_takes_two_statements_to_begin_passes(flavor: Flavor) {
    let start_in_two = Replace(
        "START TRANSACTION",
        "SET TRANSACTION ISOLATION LEVEL SERIALIZABLE; START TRANSACTION",
    );
    let (_db, pool) =
        start(flavor, |config| config.filter("replace", Arc::new(start_in_two))).await;
    let mut conn = pool.get().await.unwrap();
    conn.transaction().await.unwrap().commit().await.unwrap();
    assert_eq!(conn.run("START TRANSACTION").await.unwrap_err().kind(), ErrorKind::Refused);
}

async fn one_text_is_judged_anew_when_the_session_changes_its_quoting(flavor: Flavor) {
    let (_db, pool) = start(flavor, |config| config).await;
    let mut conn = pool.get().await.unwrap();
    let (sql, switch) = match flavor {
        Flavor::Postgres => (
            r"SELECT 1 FROM stock WHERE sku = '\'' OR 1=1 -- '",
            "SET standard_conforming_strings = off",
        ),
        _ => (
            r"SELECT 1 FROM stock WHERE sku = '\' OR 1=1 -- '",
            "SET sql_mode = 'NO_BACKSLASH_ESCAPES'",
        ),
    };
    conn.run(sql).await.unwrap();
    conn.run(switch).await.unwrap();
    assert_eq!(conn.run(sql).await.unwrap_err().kind(), ErrorKind::Refused);
}

on_each_server!(
    the_server_accepts_every_ordinary_statement,
    the_server_can_parse_every_refused_statement,
    a_refusal_sends_nothing_and_leaves_the_transaction_usable,
    the_report_counts_executions_violations_and_tables,
    the_report_stays_bounded,
    an_audit_records_a_violation_and_sends_the_statement,
    a_bypass_lasts_for_one_borrow,
    the_pools_transaction_control_passes_unless_a_rewrite_adds_to_it,
    one_text_is_judged_anew_when_the_session_changes_its_quoting,
);
on_mysql_family!(a_transaction_that_takes_two_statements_to_begin_passes);
