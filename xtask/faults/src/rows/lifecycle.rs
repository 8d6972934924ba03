//! Connections that age, pools that close or outlive their runtime, and spikes in demand.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_util::TryStreamExt;
use futures_util::future::{ready, try_join_all};
use parking_lot::Mutex;
use pool_core::CloseReason;
use pool_core::ErrorKind::Closed;
use pool_core::filter::{Discarded, Filter};
use pool_either::Pool;
use tokio::runtime::Handle;

use crate::expect::{fails, ms, same, secs, timed, until};
use crate::scenario::row;
use crate::stage::{Stage, borrow_all, until_at_rest};
use crate::{MAX_ACTIVE, Row, run_isolated};

pub(super) const ROWS: &[Row] = &[
    row!(25, "Connections opened together reach max_lifetime":
        connections_retire_at_spread_times_unnoticed,
    ),
    row!(26, "The pool is closed or dropped while borrowers hold on":
        close_ends_by_its_deadline_and_leaves_nothing,
        dropping_the_last_handle_leaves_nothing,
    ),
    row!(27, "A pool outlives its runtime": a_pool_works_from_the_next_runtime),
    row!(28, "50 callers at once, with 5 idle and slow connects":
        a_spike_is_served_by_returning_connections,
    ),
];

/// The ages at which connections retired.
#[derive(Default)]
struct Ages(Mutex<Vec<Duration>>);

impl Filter for Ages {
    fn on_discard(&self, event: &Discarded) {
        if event.reason == CloseReason::Lifetime {
            self.0.lock().push(event.age);
        }
    }
}

async fn connections_retire_at_spread_times_unnoticed(stage: &Stage) -> Result<()> {
    const LIFETIME: Duration = secs(1);
    let ages = Arc::new(Ages::default());
    let config = stage.config().max_lifetime(LIFETIME).filter("ages", ages.clone());
    let pool = stage.full_pool(config).await?;
    let load = async |_| {
        // Delays only add to an age, so one well under the limit can come only from jitter.
        let is_spread = |ages: &[Duration]| {
            ages.len() >= 3 * MAX_ACTIVE && ages.iter().any(|&age| age < LIFETIME.mul_f64(0.95))
        };
        let began = Instant::now();
        while !is_spread(&ages.0.lock()) {
            ensure!(began.elapsed() < secs(40), "they retired at {:?}", ages.0.lock());
            pool.run(&stage.sql.sleep(0.005)).await?;
        }
        Ok(())
    };
    try_join_all((0..2 * MAX_ACTIVE).map(load)).await?;
    let mut ages: Vec<_> = ages.0.lock().iter().map(Duration::as_millis).collect();
    ages.sort_unstable();
    let (first, last) = (ages[0], ages[ages.len() - 1]);
    stage.note(format_args!("0 errors; retired at {first} to {last} ms of 1000"));
    ensure!(first >= 790, "one retired after only {first} ms");
    Ok(())
}

async fn nothing_remains(stage: &Stage) -> Result<()> {
    let sessions = until("no session is left", async || stage.db.sessions().await.is_empty());
    let sessions = sessions.await?;
    let metrics = Handle::current().metrics();
    let tasks = until("no task is left", async || metrics.num_alive_tasks() == 0).await?;
    stage.time("sessions and tasks gone in", sessions + tasks, secs(1));
    Ok(())
}

async fn close_ends_by_its_deadline_and_leaves_nothing(stage: &Stage) -> Result<()> {
    let config = stage.config().close_timeout(ms(500)).read_timeout(None).query_timeout(None);
    let pool = Pool::connect(config).await?;
    let (mut idler, mut writer) = (pool.get().await?, pool.get().await?);
    let (mut sleeper, mut reader) = (pool.get().await?, pool.get().await?);
    writer.run("BEGIN; INSERT INTO items VALUES (1)").await?;
    let rows = reader.stream(&stage.sql.scan(10_000), &[]).await?;

    let waiter = async { (pool.get().await, Instant::now()) };
    let close = async {
        stage.until_running(2).await?;
        anyhow::Ok((Instant::now(), timed(pool.close()).await))
    };
    pool.set_max_wait(None)?;
    let long_sleep = stage.long_sleep();
    let (slept, (waited, refused_at), closed) =
        tokio::join!(sleeper.run(&long_sleep), waiter, close);
    let (began, (closed, took)) = closed?;
    fails(waited, Closed, "closed")?;
    stage.time("waiter failed in", refused_at - began, ms(50));
    stage.time("500 ms close ended at", took, ms(750));
    same("borrowers reported", closed.left.len(), MAX_ACTIVE)?;
    ensure!(closed.left.iter().all(|left| left.site.file() == file!()), "wrong sites: {closed:?}");
    nothing_remains(stage).await?;

    fails(slept, Closed, "closed")?;
    fails(pool.get().await, Closed, "closed")?;
    fails(idler.run("SELECT 1").await, Closed, "closed")?;
    fails(writer.run("COMMIT").await, Closed, "closed")?;
    fails(rows.try_for_each(|_| ready(Ok(()))).await, Closed, "closed")?;
    ensure!(!stage.has_item(1).await, "the open transaction committed");
    Ok(())
}

async fn dropping_the_last_handle_leaves_nothing(stage: &Stage) -> Result<()> {
    let config = stage.config().initial_size(MAX_ACTIVE).min_idle(2);
    drop(Pool::connect(config.clone()).await?);
    nothing_remains(stage).await?;

    let mut last = Pool::connect(config).await?.get().await?;
    until("one session is left", async || stage.db.sessions().await.len() == 1).await?;
    last.run("BEGIN; INSERT INTO items VALUES (1)").await.context("the last borrower")?;
    drop(last);
    nothing_remains(stage).await
}

async fn a_pool_works_from_the_next_runtime(stage: &Stage) -> Result<()> {
    let pool = stage.adopt(Pool::lazy(stage.config())?);
    let endings = [
        "SELECT 1",
        "BEGIN; INSERT INTO items VALUES (1)",
        stage.sql.pick("LISTEN a", "SET @a = 1"),
    ];
    // Each runtime ends right after a return, with the pool's cleaning still to be done.
    for ending in endings.into_iter().cycle().take(6) {
        let pool = pool.clone();
        let on_its_own_runtime = move || {
            run_isolated(secs(60), move || async move {
                let (connections, took) = timed(borrow_all(&pool)).await;
                let mut connections = connections?;
                for connection in &mut connections {
                    let items = connection.value("SELECT COUNT(*) FROM items", &[]).await?;
                    same("items", items.as_deref(), Some("0"))?;
                }
                connections[0].run(ending).await?;
                anyhow::Ok(took)
            })
        };
        let took = tokio::task::spawn_blocking(on_its_own_runtime).await??.context(ending)?;
        stage.time("four lent on a new runtime in", took, ms(500));
    }
    Ok(())
}

async fn a_spike_is_served_by_returning_connections(stage: &Stage) -> Result<()> {
    const CONNECT: Duration = ms(150);
    let (config, proxy) = stage.proxied();
    let pool = stage.pool(config.initial_size(5).max_active(50)).await?;
    proxy.delay_new(CONNECT);
    let query = stage.sql.sleep(0.002);
    let (served, took) = timed(try_join_all((0..50).map(|_| pool.run(&query)))).await;
    served?;
    until_at_rest(&pool).await?;
    let open = pool.status().total;
    stage.note(format_args!("{open} open"));
    stage.time("all served in", took, CONNECT);
    // Three more for each further connect's time that a busy machine made the spike last.
    let most = 8 + stage.by_pace(0, 3 * took.div_duration_f64(CONNECT) as usize);
    ensure!(open <= most, "{open} connections are open");
    Ok(())
}
