//! The faults that any pool can be put to. A probe measures and does not judge, and it is the same
//! code for our pool as for the others.

use std::cell::Cell;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use futures_util::future::{LocalBoxFuture, join_all, try_join_all};
use pool_faults::{MAX_ACTIVE, Sql, run_isolated};
use pool_testkit::{Flavor, Proxy, Server, TestDb};
use tokio::time::{sleep, timeout};

use crate::contender::{Borrowed, Contender, Kind};

const PROBE_LIMIT: Duration = Duration::from_secs(60);
/// How long a probe waits for a pool to recover.
const PATIENCE: Duration = Duration::from_secs(5);

pub(crate) struct Probe {
    pub(crate) row: u32,
    pub(crate) measure: &'static str,
    play: fn(&Rig) -> LocalBoxFuture<'_, Result<String>>,
}

macro_rules! probes {
    ($($row:literal $probe:ident $measure:literal,)+) => {
        &[$(Probe { row: $row, measure: $measure, play: |rig| Box::pin($probe(rig)) }),+]
    };
}

pub(crate) const PROBES: &[Probe] = probes! {
    1 dropped_sleeps "The fifth's wait; sleeps running after 1 s",
    3 dropped_streams "The fifth's wait",
    7 late_cancels "Next statements hit",
    8 open_transactions "Next borrowers' writes lost",
    9 ignored_error "COMMIT after an error that ended the transaction",
    10 leftover_state "State inherited",
    11 ended_sessions "Calls failed",
    12 silent_connections "Calls failed or stuck",
    15 wrong_password "The error",
    16 refused_connects "Attempts; errors with the cause; recovery",
    18 demoted_primary "Writes failed",
    19 dropped_queries "Reconnects; wrong answers",
    20 exhaustion "The error",
    23 changed_table "Calls failed after ALTER TABLE",
};

impl Probe {
    pub(crate) fn run(&'static self, kind: Kind, flavor: Flavor) -> String {
        let figure = run_isolated(PROBE_LIMIT, move || async move {
            let (db, sql) = (TestDb::new(flavor).await, Sql(flavor));
            db.execute_as_user(&sql.schema()).await;
            let proxy = db.proxy();
            let rig = Rig { pool: kind.pool(flavor, &db.url_via(&proxy))?, kind, db, sql, proxy };
            let figure = (self.play)(&rig).await;
            rig.proxy.cut_open();
            rig.db.kill_sessions().await;
            figure
        });
        figure.flatten().unwrap_or_else(|error| format!("not measured: {error:#}"))
    }
}

struct Rig {
    pool: Box<dyn Contender>,
    kind: Kind,
    db: TestDb,
    sql: Sql,
    proxy: Proxy,
}

const fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

impl Rig {
    async fn borrow_all(&self) -> Result<Vec<Box<dyn Borrowed + '_>>> {
        try_join_all((0..MAX_ACTIVE).map(|_| self.pool.borrow())).await
    }

    /// Opens all connections, and leaves them idle.
    async fn fill(&self) -> Result<()> {
        self.borrow_all().await?;
        sleep(ms(100)).await;
        Ok(())
    }

    async fn call(&self, sql: &str) -> Result<()> {
        self.pool.borrow().await?.run(sql).await
    }

    async fn time_until_served(&self) -> String {
        let began = Instant::now();
        let served = async {
            while self.call("SELECT 1").await.is_err() {
                sleep(ms(10)).await;
            }
        };
        match timeout(PATIENCE, served).await {
            Ok(()) => format!("{} ms", began.elapsed().as_millis()),
            Err(_) => format!("over {PATIENCE:?}"),
        }
    }
}

async fn failures(calls: usize, call: impl AsyncFn(usize) -> Result<()>) -> String {
    let mut failed = 0;
    for number in 0..calls {
        failed += usize::from(call(number).await.is_err());
    }
    format!("{failed} of {calls}")
}

async fn dropped_sleeps(rig: &Rig) -> Result<String> {
    let sql = rig.sql.sleep(20.0);
    let callers = rig.borrow_all().await?.into_iter();
    join_all(callers.map(async |mut own| timeout(ms(300), own.run(&sql)).await)).await;
    let running = async {
        sleep(ms(1000)).await;
        rig.db.sessions().await.iter().filter(|session| session.running).count()
    };
    let (wait, running) = tokio::join!(rig.time_until_served(), running);
    Ok(format!("{wait}; {running}"))
}

async fn dropped_streams(rig: &Rig) -> Result<String> {
    let (sql, mut callers) = (rig.sql.scan(100), rig.borrow_all().await?);
    try_join_all(callers.iter_mut().map(|own| own.read_ten(&sql))).await?;
    drop(callers);
    Ok(rig.time_until_served().await)
}

async fn late_cancels(rig: &Rig) -> Result<String> {
    if matches!(rig.kind, Kind::Sqlx | Kind::MysqlAsync) {
        return Ok("has no cancel".to_owned());
    }
    rig.fill().await?;
    rig.proxy.delay_new(ms(100));
    let (first, second) = (rig.sql.sleep(0.1), rig.sql.sleep(0.15));
    let round = async |_| {
        let mut own = rig.pool.borrow().await?;
        timeout(ms(20), own.run(&first)).await.ok();
        if let Some(token) = own.cancel_token() {
            token.cancel_query(tokio_postgres::NoTls).await?;
        }
        ensure!(own.text(&second).await? == "0");
        Ok(())
    };
    Ok(failures(20, round).await)
}

async fn open_transactions(rig: &Rig) -> Result<String> {
    for own in &mut rig.borrow_all().await? {
        own.run("BEGIN").await?;
    }
    for (id, own) in rig.borrow_all().await?.iter_mut().enumerate() {
        own.run(&format!("INSERT INTO items VALUES ({id})")).await?;
    }
    let stored = rig.db.rows("SELECT id FROM items").await.len();
    Ok(format!("{} of {MAX_ACTIVE}", MAX_ACTIVE - stored))
}

async fn ignored_error(rig: &Rig) -> Result<String> {
    const INSERT: &str = "INSERT INTO items VALUES (1)";
    let (mut victim, mut other) = (rig.pool.borrow().await?, rig.pool.borrow().await?);
    victim.run(&format!("BEGIN; {INSERT}")).await?;
    let error = if rig.sql.is_postgres() {
        victim.run(INSERT).await
    } else {
        // A deadlock, of which the transaction that has written less is the victim.
        other.run("BEGIN; INSERT INTO items SELECT i + 100 FROM numbers").await?;
        tokio::join!(victim.run("INSERT INTO items VALUES (101)"), other.run(INSERT)).0
    };
    ensure!(error.is_err(), "the error did not happen");
    Ok(if victim.run("COMMIT").await.is_ok() { "says OK" } else { "fails" }.to_owned())
}

async fn leftover_state(rig: &Rig) -> Result<String> {
    let (user, role) = (rig.db.user(), format!("role_{}", rig.db.name()));
    rig.db.execute(&format!("CREATE ROLE {role}; GRANT {role} TO {user}")).await;
    let set_role = format!("SET ROLE {role}");
    let kinds = rig.sql.pick(
        [
            ("time zone", "SET TIME ZONE 'Asia/Tokyo'", "SHOW timezone"),
            ("temporary table", "CREATE TEMP TABLE t (i int)", "SELECT count(*)::text FROM t"),
            ("search path", "SET search_path = pg_catalog", "SHOW search_path"),
            ("role", &set_role, "SELECT current_user::text"),
        ],
        [
            ("time zone", "SET time_zone = '+09:00'", "SELECT CONCAT(@@time_zone)"),
            (
                "temporary table",
                "CREATE TEMPORARY TABLE t (i INT)",
                "SELECT CONCAT(COUNT(*)) FROM t",
            ),
            ("role", &set_role, "SELECT CONCAT_WS('', CURRENT_ROLE())"),
            ("database", "USE information_schema", "SELECT CONCAT(DATABASE()) FROM DUAL"),
        ],
    );
    let mut inherited = Vec::new();
    for (name, leave, look) in kinds {
        let before = rig.pool.borrow().await?.text(look).await.ok();
        for own in &mut rig.borrow_all().await? {
            own.run(leave).await?;
        }
        // Another text, since a statement that was cached before may still show the old state.
        if rig.pool.borrow().await?.text(&format!("{look} /* after */")).await.ok() != before {
            inherited.push(name);
        }
    }
    Ok(if inherited.is_empty() { "none".to_owned() } else { inherited.join(", ") })
}

async fn ended_sessions(rig: &Rig) -> Result<String> {
    rig.fill().await?;
    rig.db.kill_sessions().await;
    sleep(ms(200)).await;
    Ok(failures(20, async |_| rig.call("SELECT 1").await).await)
}

async fn silent_connections(rig: &Rig) -> Result<String> {
    rig.fill().await?;
    rig.proxy.silence_open();
    sleep(ms(1500)).await;
    Ok(failures(6, async |_| timeout(ms(2500), rig.call("SELECT 1")).await?).await)
}

async fn error_of_borrow(pool: &dyn Contender) -> Result<(String, Duration)> {
    let began = Instant::now();
    let Err(error) = pool.borrow().await else { bail!("the borrow succeeded") };
    Ok((format!("{error:#}"), began.elapsed()))
}

async fn wrong_password(rig: &Rig) -> Result<String> {
    let pool = rig.kind.pool(rig.sql.0, &rig.db.url().replace(rig.db.password(), "wrong"))?;
    let (error, took) = error_of_borrow(&*pool).await?;
    let is_named = error.contains(rig.sql.pick("password authentication", "Access denied"));
    let what = if is_named { "the cause".to_owned() } else { format!("\"{error}\"") };
    Ok(format!("{what} in {} ms", took.as_millis()))
}

async fn refused_connects(rig: &Rig) -> Result<String> {
    rig.fill().await?;
    rig.proxy.refuse_new();
    rig.proxy.cut_open();
    sleep(ms(200)).await;
    let (before, errors, with_cause) = (rig.proxy.accepted(), Cell::new(0), Cell::new(0));
    let caller = async |_| {
        while let Err(error) = rig.call("SELECT 1").await {
            let text = format!("{error:#}").to_lowercase();
            let causes = ["reset", "closed", "broken pipe", "eof", "not connected"];
            errors.set(errors.get() + 1);
            with_cause
                .update(|count| count + usize::from(causes.iter().any(|own| text.contains(own))));
            sleep(ms(10)).await;
        }
    };
    timeout(ms(3000), join_all((0..200).map(caller))).await.ok();
    let attempts = rig.proxy.accepted() - before;
    rig.proxy.restore();
    let share = (100 * with_cause.get()).checked_div(errors.get()).context("no call failed")?;
    Ok(format!("{attempts}; {share}%; {}", rig.time_until_served().await))
}

async fn demoted_primary(rig: &Rig) -> Result<String> {
    let old = Server::start(rig.sql.0).await;
    rig.db.twin_on(&old).await.execute_as_user(&rig.sql.schema()).await;
    rig.proxy.point_to(old.addr());
    rig.fill().await?;
    old.set_read_only(true).await;
    rig.proxy.point_to(rig.db.server().addr());
    sleep(ms(100)).await;
    Ok(failures(50, async |id| rig.call(&format!("INSERT INTO items VALUES ({id})")).await).await)
}

async fn dropped_queries(rig: &Rig) -> Result<String> {
    rig.fill().await?;
    let (before, mut random) = (rig.proxy.accepted(), fastrand::Rng::with_seed(0));
    let (mut dropped, mut wrong, mut round_trip) = (0, 0, ms(1));
    let began = Instant::now();
    while dropped < 2000 && began.elapsed() < PROBE_LIMIT / 3 {
        let moment = Instant::now() + round_trip.mul_f64(random.f64());
        let moment = async {
            while Instant::now() < moment {
                tokio::task::yield_now().await;
            }
        };
        tokio::select! {
            biased;
            _ = async { rig.pool.borrow().await?.text("SELECT 'dropped'").await } => {}
            () = moment => dropped += 1,
        }
        let asked = Instant::now();
        let answer = async { rig.pool.borrow().await?.text("SELECT 'next'").await };
        let answer = timeout(PATIENCE, answer).await;
        wrong += usize::from(!matches!(answer, Ok(Ok(text)) if text == "next"));
        round_trip = asked.elapsed().min(ms(1));
    }
    Ok(format!("{} in {dropped} drops; {wrong}", rig.proxy.accepted() - before))
}

async fn exhaustion(rig: &Rig) -> Result<String> {
    let _held = rig.borrow_all().await?;
    let (error, _) = error_of_borrow(&*rig.pool).await?;
    Ok(if error.contains(".rs:") { "names the holders".to_owned() } else { format!("\"{error}\"") })
}

async fn changed_table(rig: &Rig) -> Result<String> {
    const QUERY: &str = "SELECT 'row', items.* FROM items";
    rig.db.execute("INSERT INTO items VALUES (1)").await;
    for own in &mut rig.borrow_all().await? {
        own.text(QUERY).await?;
    }
    rig.db.execute("ALTER TABLE items ADD COLUMN extra INT").await;
    Ok(failures(20, async |_| rig.pool.borrow().await?.text(QUERY).await.map(drop)).await)
}
