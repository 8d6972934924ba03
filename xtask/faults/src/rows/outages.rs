//! Servers that restart, refuse, are slow to admit, or fail over.

use std::cell::Cell;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_util::future::{join_all, try_join_all};
use pool_core::ErrorKind::{Connect, Database, QueueFull};
use pool_either::Pool;
use pool_testkit::{Authority, Server, TestDb};
use tokio::time::{sleep, timeout};

use crate::expect::{drop_at, fails, ms, same, secs, timed, until};
use crate::scenario::row;
use crate::stage::{Stage, borrow_all, kept_its_sessions, until_at_rest};
use crate::{MAX_ACTIVE, Row};

pub(super) const ROWS: &[Row] = &[
    row!(11, "The server ends idle sessions, or restarts":
        ended_sessions_fail_no_call,
        a_restart_or_a_crash_fails_no_call,
    ),
    row!(15, "The login is refused":
        a_refused_login_is_named_at_once,
        a_bad_certificate_is_named_at_once,
        waiters_hear_of_a_changed_password_at_once,
    ),
    row!(16, "Connects are refused for 3 s while 200 callers retry":
        an_outage_costs_few_attempts_and_names_its_cause,
        fail_fast_and_max_waiters_refuse_at_once,
    ),
    row!(17, "Connects take longer than callers wait": the_pool_fills_for_callers_that_gave_up),
    row!(18, "The primary turns read-only":
        a_demoted_primary_fails_one_write_for_each_lent_connection,
        being_read_only_on_purpose_causes_no_churn,
    ),
];

/// In tests it is long enough for validation to make up for a close that has not been read yet.
async fn pause_after_the_fault(stage: &Stage) {
    sleep(stage.by_pace(ms(200), ms(1200))).await;
}

async fn no_call_fails(stage: &Stage, pool: &Pool, callers: i64) -> Result<()> {
    pause_after_the_fault(stage).await;
    let call = async |number| pool.value("SELECT ?", &[number]).await;
    let (answers, took) = timed(try_join_all((0..callers).map(call))).await;
    answers?;
    stage.time("no call failed; all served in", took, ms(500));
    borrow_all(pool).await.map(drop)
}

async fn ended_sessions_fail_no_call(stage: &Stage) -> Result<()> {
    let pool = stage.full_pool(stage.config()).await?;
    for callers in [1, 20] {
        stage.db.kill_sessions().await;
        no_call_fails(stage, &pool, callers).await?;
    }
    Ok(())
}

async fn a_restart_or_a_crash_fails_no_call(stage: &Stage) -> Result<()> {
    let server = Server::start(stage.db.flavor()).await;
    let own = Stage::on(TestDb::on(&server).await, stage.pace).await;
    let pool = own.full_pool(own.config()).await?;
    for crashes in [false, true] {
        if crashes {
            server.kill().await;
        }
        server.restart().await;
        no_call_fails(stage, &pool, 20).await?;
    }
    own.check_pools().await
}

/// Calls for a while, each failing at once with the cause, and counts the logins that this costs.
async fn is_refused(
    stage: &Stage,
    pool: &Pool,
    attempts: impl Fn() -> usize,
    cause: &str,
) -> Result<()> {
    let (began, before) = (Instant::now(), attempts());
    while began.elapsed() < secs(1) {
        let (results, took) = timed(join_all((0..20).map(|_| pool.get()))).await;
        stage.time("cause given in", took, ms(250));
        for result in results {
            fails(result, Connect, cause)?;
        }
        sleep(ms(50)).await;
    }
    let (made, took) = (attempts() - before, began.elapsed());
    ensure!(made as u64 <= 1 + took.as_secs() / 5, "{made} logins in {took:?}");
    Ok(())
}

fn wrong_password(stage: &Stage) -> &'static str {
    stage.sql.pick("password authentication failed", "Access denied")
}

async fn a_refused_login_is_named_at_once(stage: &Stage) -> Result<()> {
    let (config, proxy) = stage.proxied();
    // Without the right to it, MySQL would not say whether the database exists.
    if !stage.sql.is_postgres() {
        stage.db.execute(&format!("GRANT ALL ON missing.* TO {}", stage.db.user())).await;
    }
    let unknown_database = config.url.replace(stage.db.name(), "missing");
    let mistakes = [
        (config.clone().password("not the password"), wrong_password(stage)),
        (config.url(unknown_database), stage.sql.pick("does not exist", "Unknown database")),
    ];
    for (config, cause) in mistakes {
        let (result, took) = timed(Pool::connect(config.clone())).await;
        let error = fails(result, Connect, cause)?;
        ensure!(!format!("{error:?}").contains("not the password"), "the password is shown");
        stage.time("cause given in", took, ms(250));
        is_refused(stage, &Pool::lazy(config)?, || proxy.accepted(), cause).await?;
    }
    stage.pool(stage.config()).await.map(drop)
}

async fn a_bad_certificate_is_named_at_once(stage: &Stage) -> Result<()> {
    let (issuer, stranger) = (Authority::generate(), Authority::generate());
    let server = Server::builder(stage.db.flavor()).tls(&issuer.issue("db.test", &[]), &issuer);
    let db = TestDb::on(&server.start().await).await;
    let proxy = db.proxy();
    let trusting = |authority: &Authority| {
        let verify = stage.sql.pick("sslmode=verify-ca&sslrootcert", "ssl-mode=VERIFY_CA&ssl-ca");
        stage.config().url(format!("{}?{verify}={}", db.url_via(&proxy), authority.root_file()))
    };
    fails(Pool::connect(trusting(&stranger)).await, Connect, "trusted CA")?;
    is_refused(stage, &Pool::lazy(trusting(&stranger))?, || proxy.accepted(), "trusted CA").await?;
    borrow_all(&Pool::connect(trusting(&issuer)).await?).await.map(drop)
}

async fn waiters_hear_of_a_changed_password_at_once(stage: &Stage) -> Result<()> {
    let (config, proxy) = stage.proxied();
    let pool = stage.pool(config).await?;
    let set_password = async |password: &str| {
        let (user, words) = (stage.db.user(), stage.sql.pick("PASSWORD", "IDENTIFIED BY"));
        stage.db.execute(&format!("ALTER USER {user} {words} '{password}'")).await;
    };
    set_password("changed").await;
    pool.retire_all();
    until_at_rest(&pool).await?;
    is_refused(stage, &pool, || proxy.accepted(), wrong_password(stage)).await?;
    set_password(stage.db.password()).await;
    until("the pool has tried again", async || pool.get().await.is_ok()).await.map(drop)
}

async fn an_outage_costs_few_attempts_and_names_its_cause(stage: &Stage) -> Result<()> {
    let (config, proxy) = stage.proxied();
    let pool = stage.full_pool(config).await?;
    pool.set_max_wait(crate::MAX_WAIT)?;
    proxy.refuse_new();
    proxy.cut_open();
    pause_after_the_fault(stage).await;

    let (before, errors, back) = (proxy.accepted(), Cell::new(0), Cell::new(None));
    let caller = async |_| {
        while let Err(error) = pool.run("SELECT 1").await {
            errors.set(errors.get() + 1);
            let names_cause = error.to_string().contains(&format!("connect to {}", proxy.addr()));
            ensure!(names_cause || back.get().is_some(), "the cause is hidden: {error}");
            sleep(ms(10)).await;
        }
        let back: Instant = back.get().context("a call succeeded during the outage")?;
        stage.time("all served in", back.elapsed(), ms(500));
        Ok(())
    };
    let outage = async {
        let began = Instant::now();
        sleep(secs(3)).await;
        until("a caller has had an error", async || errors.get() > 0).await?;
        let (attempts, lasted) = (proxy.accepted() - before, began.elapsed());
        proxy.restore();
        back.set(Some(Instant::now()));
        stage.note(format_args!("{attempts} attempts"));
        ensure!(attempts as u64 <= 10 * lasted.as_secs(), "{attempts} attempts in {lasted:?}");
        Ok(())
    };
    tokio::try_join!(try_join_all((0..200).map(caller)), outage).map(drop)
}

async fn fail_fast_and_max_waiters_refuse_at_once(stage: &Stage) -> Result<()> {
    let (config, proxy) = stage.proxied();
    let pool = stage.full_pool(config.fail_fast(true).max_waiters(2).max_wait(secs(120))).await?;
    let held = borrow_all(&pool).await?;
    let third = async {
        let (result, took) = timed(pool.get()).await;
        stage.time("refused in", took, ms(250));
        fails(result, QueueFull, "max_waiters = 2")
    };
    drop_at(third, join_all([pool.get(), pool.get()])).await?;
    drop(held);

    proxy.refuse_new();
    pool.retire_all();
    until_at_rest(&pool).await?;
    let (result, took) = timed(pool.get()).await;
    stage.time("refused in", took, ms(250));
    fails(result, Connect, "cannot connect")?;
    proxy.restore();
    until("the pool has tried again", async || pool.get().await.is_ok()).await.map(drop)
}

async fn the_pool_fills_for_callers_that_gave_up(stage: &Stage) -> Result<()> {
    const PATIENCE: Duration = ms(100);
    for by_max_wait in [false, true] {
        let (config, proxy) = stage.proxied();
        proxy.delay_new(ms(300));
        let pool =
            stage.adopt(Pool::lazy(if by_max_wait { config.max_wait(PATIENCE) } else { config })?);
        let mut held = Vec::new();
        let took = until("four connections are lent", async || {
            let patience = if by_max_wait { secs(60) } else { PATIENCE };
            let callers = (held.len()..MAX_ACTIVE).map(|_| timeout(patience, pool.get()));
            held.extend(join_all(callers).await.into_iter().flatten().flatten());
            held.len() == MAX_ACTIVE
        });
        stage.time("full in", took.await?, ms(1250));
        same("connects made", proxy.accepted(), MAX_ACTIVE)?;
    }
    Ok(())
}

async fn a_demoted_primary_fails_one_write_for_each_lent_connection(stage: &Stage) -> Result<()> {
    const WRITE: &str = "INSERT INTO items VALUES (?)";
    let old = Server::start(stage.db.flavor()).await;
    let old_db = stage.db.twin_on(&old).await;
    old_db.execute_as_user(&stage.sql.schema()).await;

    for lent in [0, 2, MAX_ACTIVE] {
        old.set_read_only(false).await;
        let (config, proxy) = stage.proxied();
        proxy.point_to(old.addr());
        let pool = stage.full_pool(config).await?;
        let held = try_join_all((0..lent).map(|_| pool.get())).await?;
        old.set_read_only(true).await;
        proxy.point_to(stage.db.server().addr());

        let mut failed = 0;
        for mut connection in held {
            fails(connection.execute(WRITE, &[0]).await, Database, "read")?;
            failed += 1;
        }
        for id in 1..=50 {
            failed += usize::from(pool.execute(WRITE, &[id]).await.is_err());
        }
        stage.note(format_args!("{failed} failed with {lent} lent"));
        ensure!(failed <= lent.max(1), "{failed} writes failed with {lent} connections lent");
        let stored = stage.db.scalar("SELECT COUNT(*) FROM items; DELETE FROM items").await;
        same("writes on the new primary", stored, Some((50 + lent - failed).to_string()))?;
    }
    until("the old primary has no session", async || old_db.sessions().await.is_empty()).await?;
    Ok(())
}

async fn being_read_only_on_purpose_causes_no_churn(stage: &Stage) -> Result<()> {
    const WRITE: &str = "INSERT INTO items VALUES (1)";
    let for_the_session = stage
        .sql
        .pick("SET default_transaction_read_only = on", "SET SESSION TRANSACTION READ ONLY");
    let pool = stage.full_pool(stage.config()).await?;
    let read_only_pool = stage.full_pool(stage.config().init_sql([for_the_session])).await?;
    for _ in 0..5 {
        for sql in ["START TRANSACTION READ ONLY", for_the_session] {
            let mut connection = pool.get().await?;
            connection.run(sql).await?;
            fails(connection.run(WRITE).await, Database, "25006")?;
        }
        fails(read_only_pool.run(WRITE).await, Database, "25006")?;
    }
    kept_its_sessions(&pool).await?;
    kept_its_sessions(&read_only_pool).await
}
