use anyhow::Result;
use mysql_async::prelude::Queryable as _;
use mysql_async::{Conn, OptsBuilder, PoolConstraints, PoolOpts, TxOpts};
use pool_mysql::{Pool, Queryable as _};
use sqlx::Row as _;

use super::*;
use crate::harness::{Contender, Unit, contender};

const POINT: &str = "SELECT name, balance FROM accounts WHERE id = ?";
const DEBIT: &str = "UPDATE accounts SET balance = balance - 1 WHERE id = ?";
const RECORD: &str = "INSERT INTO history VALUES (?, 'a transfer')";

type Account = (String, i32);

pub(super) fn run(bench: &mut Bench<'_>, db: &Database) -> Result<()> {
    let name = |group: &str, case: &str| format!("{group}: {}, {case}", db.flavor);
    for tasks in [8, 128] {
        let name = name("query", &format!("point select, {tasks} tasks"));
        bench.case(&name, Unit::Calls, &point_select_targets(2.0), point_select(db, tasks))?;
    }
    bench.case(
        &name("query", "transaction of 3 statements"),
        Unit::Calls,
        &level_with_bare(),
        transaction(db),
    )?;
    bench.case(
        &name("query", "stream of 1 million rows"),
        Unit::Rows(STREAMED_ROWS),
        &level_with_bare(),
        big_stream(db),
    )?;
    bench.case(&name("query", "batch"), Unit::Rows(BATCH_ROWS), &level_with_bare(), batch(db))?;

    bench.case(
        &name("wide", "point select, 1 task"),
        Unit::Calls,
        &only_compared(),
        point_select(db, 1),
    )?;
    bench.case(
        &name("wide", "literal SQL that never repeats"),
        Unit::Calls,
        &only_compared(),
        literal_sql(db),
    )?;
    bench.case(
        &name("wide", "a session reset after each use"),
        Unit::Calls,
        &only_compared(),
        dirty_session(db),
    )?;
    for rows in [100, 10_000] {
        bench.case(
            &name("wide", &format!("collect {rows} rows")),
            Unit::Rows(rows),
            &only_compared(),
            collect(db, rows),
        )?;
    }
    Ok(())
}

/// Over TCP like everyone else: by default the driver would move to the server's Unix socket.
async fn options(db: &Database) -> Result<OptsBuilder> {
    Ok(OptsBuilder::from_opts(mysql_async::Opts::from_url(&db.url().await)?).prefer_socket(false))
}

async fn bare(db: &Database, count: usize) -> Result<Vec<Conn>> {
    several(count, async || Ok(Conn::new(options(db).await?).await?)).await
}

async fn ours(db: &Database) -> Result<Pool> {
    Ok(Pool::connect(db.config(CONNECTIONS).await).await?)
}

pub(super) async fn drivers_own(db: &Database, resets: bool) -> Result<mysql_async::Pool> {
    let size = PoolConstraints::new(CONNECTIONS, CONNECTIONS).unwrap_or_default();
    Ok(mysql_async::Pool::new(
        options(db)
            .await?
            .pool_opts(PoolOpts::new().with_constraints(size).with_reset_connection(resets)),
    ))
}

async fn sqlx(db: &Database, test_before_acquire: bool) -> Result<sqlx::MySqlPool> {
    let options = sqlx::mysql::MySqlPoolOptions::new()
        .max_connections(CONNECTIONS as u32)
        .test_before_acquire(test_before_acquire);
    Ok(options.connect(&db.url().await).await?)
}

async fn point_select(db: &Database, tasks: usize) -> Result<Vec<Contender>> {
    let mut all = vec![
        contender!("ours", Role::Ours, vec![ours(db).await?; tasks], |pool, key| pool
            .exec_first::<Account, _, _>(POINT, (account(key),))
            .await?),
        contender!(
            "ours, through get()",
            Role::Aside,
            vec![ours(db).await?; tasks],
            |pool, key| {
                pool.get().await?.exec_first::<Account, _, _>(POINT, (account(key),)).await?
            }
        ),
    ];
    for (name, role, resets) in
        [("mysql_async", Role::Peer, true), ("mysql_async, no reset", Role::Tuned, false)]
    {
        all.push(contender!(
            name,
            role,
            vec![drivers_own(db, resets).await?; tasks],
            |pool, key| {
                pool.get_conn().await?.exec_first::<Account, _, _>(POINT, (account(key),)).await?
            }
        ));
    }
    for (name, role, tests) in
        [("sqlx", Role::Peer, true), ("sqlx, no test before acquire", Role::Tuned, false)]
    {
        all.push(contender!(name, role, vec![sqlx(db, tests).await?; tasks], |pool, key| {
            let row = sqlx::query(POINT).bind(account(key)).fetch_one(&*pool).await?;
            (row.get::<String, _>(0), row.get::<i32, _>(1))
        }));
    }
    all.push(contender!(
        "bare connections",
        Role::Bare,
        bare(db, tasks.min(CONNECTIONS)).await?,
        |conn, key| { conn.exec_first::<Account, _, _>(POINT, (account(key),)).await? }
    ));
    Ok(all)
}

async fn transaction(db: &Database) -> Result<Vec<Contender>> {
    macro_rules! transfer {
        ($conn:expr, $key:expr) => {{
            let mut tx = $conn.start_transaction(TxOpts::new()).await?;
            tx.exec_drop(DEBIT, (account($key),)).await?;
            tx.exec_first::<Account, _, _>(POINT, (account($key),)).await?;
            tx.exec_drop(RECORD, (account($key),)).await?;
            tx.commit().await?
        }};
    }
    Ok(vec![
        contender!("ours", Role::Ours, vec![ours(db).await?; CONNECTIONS], |pool, key| {
            let mut conn = pool.get().await?;
            transfer!(conn, key)
        }),
        contender!(
            "bare connections",
            Role::Bare,
            bare(db, CONNECTIONS).await?,
            |conn, key| transfer!(conn, key)
        ),
    ])
}

async fn big_stream(db: &Database) -> Result<Vec<Contender>> {
    Ok(vec![
        contender!("ours", Role::Ours, vec![ours(db).await?], |pool, _| {
            read_all(pool.get().await?.exec_stream(BIG_SCAN, ()).await?, |row: (i32, String)| row.0)
                .await?
        }),
        contender!("bare connection", Role::Bare, bare(db, 1).await?, |conn, _| {
            read_all(conn.exec_stream(BIG_SCAN, ()).await?, |row: (i32, String)| row.0).await?
        }),
    ])
}

async fn batch(db: &Database) -> Result<Vec<Contender>> {
    fn sets() -> impl Iterator<Item = (i32,)> {
        (0..BATCH_ROWS).map(|key| (account(key),))
    }
    Ok(vec![
        contender!("ours", Role::Ours, vec![ours(db).await?], |pool, _| pool
            .exec_batch(RECORD, sets())
            .await?),
        contender!("bare connection", Role::Bare, bare(db, 1).await?, |conn, _| conn
            .exec_batch(RECORD, sets())
            .await?),
    ])
}

async fn literal_sql(db: &Database) -> Result<Vec<Contender>> {
    let mut all =
        vec![contender!("ours", Role::Ours, vec![ours(db).await?; CONNECTIONS], |pool, key| pool
            .query_first::<Account, _>(literal(key))
            .await?)];
    for (name, role, resets) in
        [("mysql_async", Role::Peer, true), ("mysql_async, no reset", Role::Tuned, false)]
    {
        all.push(contender!(
            name,
            role,
            vec![drivers_own(db, resets).await?; CONNECTIONS],
            |pool, key| { pool.get_conn().await?.query_first::<Account, _>(literal(key)).await? }
        ));
    }
    Ok(all)
}

async fn dirty_session(db: &Database) -> Result<Vec<Contender>> {
    macro_rules! set_and_select {
        ($conn:expr, $key:expr) => {{
            let mut conn = $conn;
            conn.query_drop("SET @tenant = 7").await?;
            conn.exec_first::<Account, _, _>(POINT, (account($key),)).await?
        }};
    }
    Ok(vec![
        contender!(
            "ours",
            Role::Ours,
            vec![ours(db).await?; CONNECTIONS],
            |pool, key| set_and_select!(pool.get().await?, key)
        ),
        contender!(
            "mysql_async",
            Role::Peer,
            vec![drivers_own(db, true).await?; CONNECTIONS],
            |pool, key| set_and_select!(pool.get_conn().await?, key)
        ),
    ])
}

async fn collect(db: &Database, rows: u32) -> Result<Vec<Contender>> {
    const RANGE: &str = "SELECT name, balance FROM accounts WHERE id < ?";
    let bare: Vec<_> = bare(db, 2).await?.into_iter().map(|conn| (conn, rows)).collect();
    Ok(vec![
        contender!("ours", Role::Ours, vec![(ours(db).await?, rows); 2], |ours, _| ours
            .0
            .exec::<Account, _, _>(RANGE, (ours.1,))
            .await?),
        contender!("bare connections", Role::Bare, bare, |bare, _| bare
            .0
            .exec::<Account, _, _>(RANGE, (bare.1,))
            .await?),
    ])
}
