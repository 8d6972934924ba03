//! Cases that are the same on every server, and compare the pool with itself.

use anyhow::Result;
use pool_either::Pool;

use super::*;
use crate::harness::{Contender, Unit, contender};

const POINT: &str = "SELECT name, balance FROM accounts WHERE id = ?";

pub(super) fn run(bench: &mut Bench<'_>, db: &Database) -> Result<()> {
    let name = |case: &str| format!("wide: {}, {case}", db.flavor);
    bench.case(&name("a TPC-B-like mix"), Unit::Calls, &only_compared(), tpc_b(db))?;
    bench.case(
        &name("1000 tasks on pools of 1 to 1000 connections"),
        Unit::Calls,
        &[],
        sizes(db),
    )?;
    bench.case(&name("point select, 10000 tasks"), Unit::Calls, &only_compared(), waiters(db))?;
    let with_tls = Database { offers_tls: true, ..Database::new(db.flavor, &db.filters) };
    bench.case(&name("point select over TLS"), Unit::Calls, &only_compared(), tls(&with_tls))
}

async fn point_select(name: &str, role: Role, config: Config, tasks: usize) -> Result<Contender> {
    Ok(contender!(name, role, vec![Pool::connect(config).await?; tasks], |pool, key| {
        pool.rows(POINT, &[account(key).into()]).await?
    }))
}

async fn sizes(db: &Database) -> Result<Vec<Contender>> {
    let mut all = Vec::new();
    for size in [1, 8, 100, 1000] {
        let config = db.config(size).await.initial_size(size);
        all.push(
            point_select(&format!("ours, {size} connections"), Role::Aside, config, 1000).await?,
        );
    }
    Ok(all)
}

async fn waiters(db: &Database) -> Result<Vec<Contender>> {
    Ok(vec![
        point_select("ours", Role::Ours, db.config(CONNECTIONS).await, 10_000).await?,
        point_select("ours with 128 tasks", Role::Bare, db.config(CONNECTIONS).await, 128).await?,
    ])
}

async fn tls(db: &Database) -> Result<Vec<Contender>> {
    let (config, url) = (db.config(CONNECTIONS).await, db.url().await);
    let with_mode = |mode| config.clone().url(format!("{url}?sslmode={mode}"));
    Ok(vec![
        point_select("ours", Role::Ours, with_mode("require"), CONNECTIONS).await?,
        point_select("ours without TLS", Role::Bare, with_mode("disable"), CONNECTIONS).await?,
    ])
}

/// pgbench's five statements, with accounts standing in for its tellers and branches too. They are
/// locked in rising order, so that no two transactions deadlock.
async fn tpc_b(db: &Database) -> Result<Vec<Contender>> {
    const CREDIT: &str = "UPDATE accounts SET balance = balance + 1 WHERE id = ?";
    let mut all = Vec::new();
    for (name, role, filters) in
        [("ours", Role::Ours, "stat,wall"), ("ours without filters", Role::Bare, "!")]
    {
        let pool = Pool::connect(db.config(CONNECTIONS).await.filters(filters)).await?;
        all.push(contender!(name, role, vec![pool; 4 * CONNECTIONS], |pool, key| {
            let account = i64::from(key % 9000);
            let mut conn = pool.get().await?;
            let mut tx = conn.transaction().await?;
            tx.execute(CREDIT, &[account]).await?;
            tx.rows(POINT, &[account]).await?;
            tx.execute(CREDIT, &[9000 + account % 100]).await?;
            tx.execute(CREDIT, &[9100 + account % 10]).await?;
            tx.execute("INSERT INTO history VALUES (?, 'a deposit')", &[account]).await?;
            tx.commit().await?
        }));
    }
    Ok(all)
}
