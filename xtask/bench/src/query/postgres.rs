use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use futures_util::{SinkExt, StreamExt, stream};
use pool_postgres::Pool;
use pool_postgres::prelude::*;
use sqlx::Row as _;
use tokio_postgres::{Client, NoTls, Statement};

use super::*;
use crate::harness::{Contender, Unit, contender};

const POINT: &str = "SELECT name, balance FROM accounts WHERE id = $1";
const DEBIT: &str = "UPDATE accounts SET balance = balance - 1 WHERE id = $1";
const RECORD: &str = "INSERT INTO history VALUES ($1, 'a transfer')";
const COPY_IN: &str = "COPY history FROM STDIN";
const COPY_ROWS: u32 = 100_000;
const NO_PARAMS: [i32; 0] = [];

pub(super) fn run(bench: &mut Bench<'_>, db: &Database) -> Result<()> {
    for tasks in [8, 128] {
        let name = format!("query: postgres, point select, {tasks} tasks");
        bench.case(&name, Unit::Calls, &point_select_targets(1.75), point_select(db, tasks))?;
    }
    let name = "query: postgres, pipelined reads, 128 tasks";
    bench.case(name, Unit::Calls, &[target(Role::Tuned, 2.0, 3.0)], pipelined(db, 128, None))?;
    let (name, delay) = (format!("{name}, 1 ms each way"), Some(Duration::from_millis(1)));
    bench.case(&name, Unit::Calls, &[target(Role::Tuned, 5.0, 14.0)], pipelined(db, 128, delay))?;
    for tasks in [1, 8, 1280] {
        let name = format!("wide: postgres, pipelined reads, {tasks} tasks");
        bench.case(&name, Unit::Calls, &only_compared(), pipelined(db, tasks, None))?;
    }
    bench.case(
        "query: postgres, transaction of 3 statements",
        Unit::Calls,
        &level_with_bare(),
        transaction(db),
    )?;
    bench.case(
        "query: postgres, stream of 1 million rows",
        Unit::Rows(STREAMED_ROWS),
        &level_with_bare(),
        big_stream(db),
    )?;
    bench.case(
        "query: postgres, COPY in",
        Unit::Rows(COPY_ROWS),
        &level_with_bare(),
        copy_in(db),
    )?;
    bench.case("query: postgres, batch", Unit::Rows(BATCH_ROWS), &level_with_bare(), batch(db))?;

    bench.case(
        "wide: postgres, point select, 1 task",
        Unit::Calls,
        &only_compared(),
        point_select(db, 1),
    )?;
    bench.case(
        "wide: postgres, literal SQL that never repeats",
        Unit::Calls,
        &only_compared(),
        literal_sql(db),
    )?;
    bench.case(
        "wide: postgres, a session reset after each use",
        Unit::Calls,
        &only_compared(),
        dirty_session(db),
    )?;
    bench.case(
        "wide: postgres, COPY out",
        Unit::Rows(STREAMED_ROWS),
        &only_compared(),
        copy_out(db),
    )?;
    for rows in [100, 10_000] {
        bench.case(
            &format!("wide: postgres, collect {rows} rows"),
            Unit::Rows(rows),
            &only_compared(),
            collect(db, rows),
        )?;
    }
    Ok(())
}

/// Clients of the bare driver, each with `statements` prepared.
async fn bare<const N: usize>(
    db: &Database,
    count: usize,
    statements: [&str; N],
) -> Result<Vec<(Client, Vec<Statement>)>> {
    bare_at(&db.url().await, count, statements).await
}

async fn bare_at<const N: usize>(
    url: &str,
    count: usize,
    statements: [&str; N],
) -> Result<Vec<(Client, Vec<Statement>)>> {
    let open = async || {
        let (client, connection) = tokio_postgres::connect(url, NoTls).await?;
        tokio::spawn(connection);
        let prepared =
            futures_util::future::try_join_all(statements.map(|sql| client.prepare(sql))).await?;
        Ok((client, prepared))
    };
    several(count, open).await
}

async fn ours(db: &Database) -> Result<Pool> {
    Ok(Pool::connect(db.config(CONNECTIONS).await).await?)
}

pub(super) fn deadpool(
    url: &str,
    size: usize,
    recycling_method: deadpool_postgres::RecyclingMethod,
) -> Result<deadpool_postgres::Pool> {
    let manager = deadpool_postgres::Manager::from_config(
        url.parse()?,
        NoTls,
        deadpool_postgres::ManagerConfig { recycling_method },
    );
    Ok(deadpool_postgres::Pool::builder(manager).max_size(size).build()?)
}

async fn sqlx(url: &str, test_before_acquire: bool) -> Result<sqlx::PgPool> {
    Ok(sqlx::postgres::PgPoolOptions::new()
        .max_connections(CONNECTIONS as u32)
        .test_before_acquire(test_before_acquire)
        .connect(url)
        .await?)
}

async fn point_select(db: &Database, tasks: usize) -> Result<Vec<Contender>> {
    let url = db.url().await;
    let deadpool = || deadpool(&url, CONNECTIONS, Default::default());
    let bb8 = bb8::Pool::builder()
        .max_size(CONNECTIONS as u32)
        .build(bb8_postgres::PostgresConnectionManager::new(url.parse()?, NoTls))
        .await?;
    let mut all = vec![
        contender!("ours", Role::Ours, vec![ours(db).await?; tasks], |pool, key| pool
            .query_one(POINT, &[&account(key)])
            .await?
            .get::<_, i32>(1)),
        contender!(
            "ours, through get()",
            Role::Aside,
            vec![ours(db).await?; tasks],
            |pool, key| {
                pool.get().await?.query_one(POINT, &[&account(key)]).await?.get::<_, i32>(1)
            }
        ),
        contender!("bb8-postgres", Role::Peer, vec![bb8; tasks], |pool, key| pool
            .get()
            .await?
            .query_one(POINT, &[&account(key)])
            .await?
            .get::<_, i32>(1)),
        contender!("deadpool-postgres", Role::Peer, vec![deadpool()?; tasks], |pool, key| {
            pool.get().await?.query_one(POINT, &[&account(key)]).await?.get::<_, i32>(1)
        }),
        contender!(
            "deadpool-postgres, prepare_cached",
            Role::Tuned,
            vec![deadpool()?; tasks],
            |pool, key| {
                let client = pool.get().await?;
                client
                    .query_one(&client.prepare_cached(POINT).await?, &[&account(key)])
                    .await?
                    .get::<_, i32>(1)
            }
        ),
    ];
    for (name, role, tests) in
        [("sqlx", Role::Peer, true), ("sqlx, no test before acquire", Role::Tuned, false)]
    {
        all.push(contender!(name, role, vec![sqlx(&url, tests).await?; tasks], |pool, key| {
            sqlx::query(POINT).bind(account(key)).fetch_one(&*pool).await?.get::<i32, _>(1)
        }));
    }
    all.push(contender!(
        "bare connections",
        Role::Bare,
        bare(db, tasks.min(CONNECTIONS), [POINT]).await?,
        |bare, key| { bare.0.query_one(&bare.1[0], &[&account(key)]).await?.get::<_, i32>(1) }
    ));
    Ok(all)
}

async fn pipelined(db: &Database, tasks: usize, delay: Option<Duration>) -> Result<Vec<Contender>> {
    let test_db = db.db().await;
    // Every contender keeps the proxy, so that it lives for as long as they do.
    let proxy = delay.map(|delay| {
        let proxy = test_db.proxy();
        proxy.set_latency(delay);
        Arc::new(proxy)
    });
    let url = proxy.as_ref().map_or_else(|| test_db.url(), |proxy| test_db.url_via(proxy));
    let ours = Pool::connect(db.config(CONNECTIONS).await.url(&url)).await?.pipelined();
    let deadpool = deadpool(&url, CONNECTIONS, Default::default())?;
    let bare: Vec<_> = bare_at(&url, 2, [POINT]).await?.into_iter().map(Arc::new).collect();
    let bare = bare.into_iter().cycle().take(tasks).map(|bare| (bare, proxy.clone())).collect();
    Ok(vec![
        contender!(
            "ours, pipelined()",
            Role::Ours,
            vec![(ours, proxy.clone()); tasks],
            |reads, key| { reads.0.query_one(POINT, &[&account(key)]).await?.get::<_, i32>(1) }
        ),
        contender!(
            "deadpool-postgres, prepare_cached",
            Role::Tuned,
            vec![(deadpool, proxy.clone()); tasks],
            |pool, key| {
                let client = pool.0.get().await?;
                client
                    .query_one(&client.prepare_cached(POINT).await?, &[&account(key)])
                    .await?
                    .get::<_, i32>(1)
            }
        ),
        contender!(
            "sqlx, no test before acquire",
            Role::Tuned,
            vec![(sqlx(&url, false).await?, proxy.clone()); tasks],
            |pool, key| {
                sqlx::query(POINT).bind(account(key)).fetch_one(&pool.0).await?.get::<i32, _>(1)
            }
        ),
        contender!("2 bare connections, shared", Role::Bare, bare, |bare, key| {
            let (client, statements): &(Client, Vec<Statement>) = &bare.0;
            client.query_one(&statements[0], &[&account(key)]).await?.get::<_, i32>(1)
        }),
    ])
}

async fn transaction(db: &Database) -> Result<Vec<Contender>> {
    Ok(vec![
        contender!("ours", Role::Ours, vec![ours(db).await?; CONNECTIONS], |pool, key| {
            let mut conn = pool.get().await?;
            let tx = conn.transaction().await?;
            tx.execute(DEBIT, &[&account(key)]).await?;
            tx.query_one(POINT, &[&account(key)]).await?;
            tx.execute(RECORD, &[&account(key)]).await?;
            tx.commit().await?
        }),
        contender!(
            "bare connections",
            Role::Bare,
            bare(db, CONNECTIONS, [DEBIT, POINT, RECORD]).await?,
            |bare, key| {
                let tx = bare.0.transaction().await?;
                tx.execute(&bare.1[0], &[&account(key)]).await?;
                tx.query_one(&bare.1[1], &[&account(key)]).await?;
                tx.execute(&bare.1[2], &[&account(key)]).await?;
                tx.commit().await?
            }
        ),
    ])
}

async fn big_stream(db: &Database) -> Result<Vec<Contender>> {
    Ok(vec![
        contender!("ours", Role::Ours, vec![ours(db).await?], |pool, _| {
            read_all(pool.get().await?.query_raw(BIG_SCAN, NO_PARAMS).await?, |row| row.get(0))
                .await?
        }),
        contender!("bare connection", Role::Bare, bare(db, 1, [BIG_SCAN]).await?, |bare, _| {
            read_all(bare.0.query_raw(&bare.1[0], NO_PARAMS).await?, |row| row.get(0)).await?
        }),
    ])
}

async fn copy_out(db: &Database) -> Result<Vec<Contender>> {
    let sql = format!("COPY ({BIG_SCAN}) TO STDOUT");
    Ok(vec![
        contender!("ours", Role::Ours, vec![(ours(db).await?, sql.clone())], |ours, _| {
            read_all(ours.0.get().await?.copy_out(&ours.1).await?, |row| row.len() as i32).await?
        }),
        contender!("bare connection", Role::Bare, bare(db, 1, [&sql]).await?, |bare, _| {
            read_all(bare.0.copy_out(&bare.1[0]).await?, |row| row.len() as i32).await?
        }),
    ])
}

async fn copy_in(db: &Database) -> Result<Vec<Contender>> {
    fn lines<E>() -> impl futures_util::Stream<Item = Result<Bytes, E>> {
        stream::iter(0..COPY_ROWS)
            .map(|_| Ok(Bytes::from_static(b"4711\ta transfer between accounts\n")))
    }
    Ok(vec![
        contender!("ours", Role::Ours, vec![ours(db).await?], |pool, _| {
            let conn = pool.get().await?;
            conn.batch_execute("TRUNCATE history").await?;
            let mut sink = conn.copy_in(COPY_IN).await?;
            sink.send_all(&mut lines()).await?;
            sink.finish().await?
        }),
        contender!("bare connection", Role::Bare, bare(db, 1, [COPY_IN]).await?, |bare, _| {
            bare.0.batch_execute("TRUNCATE history").await?;
            let mut sink = pin!(bare.0.copy_in(&bare.1[0]).await?);
            sink.send_all(&mut lines()).await?;
            sink.finish().await?
        }),
    ])
}

async fn batch(db: &Database) -> Result<Vec<Contender>> {
    Ok(vec![
        contender!("ours", Role::Ours, vec![ours(db).await?], |pool, _| pool
            .execute_batch(RECORD, (0..BATCH_ROWS).map(|key| [account(key)]))
            .await?),
        contender!(
            "bare connection, pipelined",
            Role::Bare,
            bare(db, 1, [RECORD]).await?,
            |bare, _| {
                let tx = bare.0.transaction().await?;
                futures_util::future::try_join_all(
                    (0..BATCH_ROWS).map(|key| tx.execute_raw(&bare.1[0], [account(key)])),
                )
                .await?;
                tx.commit().await?
            }
        ),
    ])
}

async fn literal_sql(db: &Database) -> Result<Vec<Contender>> {
    let url = db.url().await;
    Ok(vec![
        contender!("ours", Role::Ours, vec![ours(db).await?; CONNECTIONS], |pool, key| pool
            .query_one(&literal(key), &[])
            .await?),
        contender!(
            "deadpool-postgres",
            Role::Peer,
            vec![deadpool(&url, CONNECTIONS, Default::default())?; CONNECTIONS],
            |pool, key| { pool.get().await?.query_one(&literal(key), &[]).await? }
        ),
        contender!("sqlx", Role::Peer, vec![sqlx(&url, true).await?; CONNECTIONS], |pool, key| {
            sqlx::query(sqlx::AssertSqlSafe(literal(key))).fetch_one(&*pool).await?
        }),
        contender!(
            "deadpool-postgres, query_typed",
            Role::Tuned,
            vec![deadpool(&url, CONNECTIONS, Default::default())?; CONNECTIONS],
            |pool, key| { pool.get().await?.query_typed_one(&literal(key), &[]).await? }
        ),
    ])
}

async fn dirty_session(db: &Database) -> Result<Vec<Contender>> {
    const SET: &str = "SET work_mem = '8MB'";
    let deadpool =
        deadpool(&db.url().await, CONNECTIONS, deadpool_postgres::RecyclingMethod::Clean)?;
    Ok(vec![
        contender!("ours", Role::Ours, vec![ours(db).await?; CONNECTIONS], |pool, key| {
            let conn = pool.get().await?;
            conn.batch_execute(SET).await?;
            conn.query_one(POINT, &[&account(key)]).await?
        }),
        contender!(
            "deadpool-postgres, Clean and prepare_cached",
            Role::Tuned,
            vec![deadpool; CONNECTIONS],
            |pool, key| {
                let client = pool.get().await?;
                client.batch_execute(SET).await?;
                client.query_one(&client.prepare_cached(POINT).await?, &[&account(key)]).await?
            }
        ),
    ])
}

async fn collect(db: &Database, rows: u32) -> Result<Vec<Contender>> {
    const RANGE: &str = "SELECT id, name, balance FROM accounts WHERE id < $1";
    let bare = bare(db, 2, [RANGE]).await?.into_iter().map(|bare| (bare, rows as i32)).collect();
    Ok(vec![
        contender!("ours", Role::Ours, vec![(ours(db).await?, rows as i32); 2], |ours, _| ours
            .0
            .query(RANGE, &[&ours.1])
            .await?),
        contender!("bare connections", Role::Bare, bare, |state, _| {
            let ((client, statements), rows): &((Client, Vec<Statement>), i32) = state;
            client.query(&statements[0], &[rows]).await?
        }),
    ])
}
