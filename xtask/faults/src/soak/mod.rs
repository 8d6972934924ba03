//! Money transfers under every kind of fault, and an audit afterwards.
//!
//! The run goes in rounds. Each stages every fault once while the tellers work, lets the pool come
//! to rest, and then counts its memory and tasks.

mod books;
mod reader;
mod teller;

use std::cell::{Cell, RefCell};
use std::fmt;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_util::future::{join_all, try_join_all};
use pool_testkit::{Flavor, Lose, Proxy, Server, TestDb};
use tokio::runtime::Handle;
use tokio::time::sleep;

use self::books::{Books, Outcome};
use crate::expect::{ms, secs, until};
use crate::stage::{Stage, pipelined};
use crate::{HEAP, MAX_ACTIVE, Pace};

const TELLERS: usize = 2 * MAX_ACTIVE;
/// On PostgreSQL.
const READERS: usize = 8;
/// Buffers and caches differ by this much between two moments of rest.
const HEAP_NOISE: usize = 256 << 10;

#[derive(Debug, Clone, Copy)]
enum Fault {
    KillSessions,
    CutSockets,
    Silence,
    LoseCommit(Lose),
    Restart,
}

/// What a clean soak did.
#[derive(Debug)]
pub struct Summary {
    rounds: usize,
    acknowledged: usize,
    failed: usize,
    unknown: usize,
    reads: usize,
    /// At rest after the first round, and after the last.
    heap: [usize; 2],
    tasks: [usize; 2],
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { rounds, acknowledged, failed, unknown, reads, heap, tasks } = self;
        write!(
            f,
            "{rounds} rounds; {acknowledged} transfers acknowledged, {failed} failed, \
             {unknown} of unknown outcome; {reads} pipelined reads; \
             heap {} to {} KiB; tasks {} to {}",
            heap[0] >> 10,
            heap[1] >> 10,
            tasks[0],
            tasks[1],
        )
    }
}

/// Soaks a private server for `length`, and for two rounds at least. Nothing else may run in the
/// process meanwhile, since its heap is measured.
pub async fn run(flavor: Flavor, length: Duration, seed: u64) -> Result<Summary> {
    let server = Server::start(flavor).await;
    let stage = Stage::on(TestDb::on(&server).await, Pace::Generous).await;
    let books = RefCell::new(Books::open(&stage.db).await);
    let (config, proxy) = stage.proxied_for_silence();
    let pool = stage.pool(config.query_timeout(ms(500))).await?;
    let mut random = fastrand::Rng::with_seed(seed);

    let (began, mut rounds, mut first) = (Instant::now(), 0, None);
    let (handle, mut reads) = (pipelined(&pool), 0);
    loop {
        pool.set_max_wait(crate::MAX_WAIT)?;
        let is_over = Cell::new(false);
        let tellers = (0..TELLERS).map(|_| teller::work(&pool, &books, &is_over, random.fork()));
        let tellers = join_all(tellers);
        let readers = handle.iter().cycle().take(READERS);
        let readers = try_join_all(readers.map(|it| reader::work(it, &is_over, random.fork())));
        let faults = async {
            let staged = stage_faults(&stage, &proxy, &books, rounds % 2 == 1, &mut random).await;
            is_over.set(true);
            staged
        };
        let (_, answered, staged) = tokio::join!(tellers, readers, faults);
        staged?;
        let answered = answered?;
        ensure!(!answered.contains(&0), "a reader got no answer in a whole round");
        reads += answered.iter().sum::<usize>();
        rounds += 1;

        // A connection that was just cut may fail one more call before the pool knows.
        proxy.restore();
        proxy.cut_silent();
        sleep(ms(1100)).await;
        stage.check_pools().await.with_context(|| format!("after round {rounds}"))?;
        let metrics = Handle::current().metrics();
        // The maintenance task, and on PostgreSQL one for each connection.
        let tasks = 1 + stage.sql.pick(MAX_ACTIVE, 0);
        let settled = until("the tasks have ended", async || metrics.num_alive_tasks() <= tasks);
        settled.await.with_context(|| format!("{} tasks", metrics.num_alive_tasks()))?;
        let now = (HEAP.current_usage() - books.borrow().size(), metrics.num_alive_tasks());
        let first = *first.get_or_insert(now);
        if rounds < 2 || began.elapsed() < length {
            continue;
        }

        let books = books.into_inner();
        books.audit(&stage.db).await?;
        ensure!(now.0 <= first.0 + HEAP_NOISE, "the heap grew from {} to {} bytes", first.0, now.0);
        return Ok(Summary {
            rounds,
            acknowledged: books.count(Outcome::Acknowledged),
            failed: books.count(Outcome::Failed),
            unknown: books.count(Outcome::Unknown),
            reads,
            heap: [first.0, now.0],
            tasks: [first.1, now.1],
        });
    }
}

/// Stages each fault once. After each, transfers must succeed again.
async fn stage_faults(
    stage: &Stage,
    proxy: &Proxy,
    books: &RefCell<Books>,
    crashes: bool,
    random: &mut fastrand::Rng,
) -> Result<()> {
    let mut faults = [
        Fault::KillSessions,
        Fault::CutSockets,
        Fault::Silence,
        Fault::LoseCommit(Lose::Request),
        Fault::LoseCommit(Lose::Reply),
        Fault::Restart,
    ];
    random.shuffle(&mut faults);
    for fault in faults {
        sleep(ms(random.u64(20..200))).await;
        match fault {
            Fault::KillSessions => stage.db.kill_sessions().await,
            Fault::CutSockets => proxy.cut_open(),
            Fault::Silence => {
                proxy.silence_all();
                sleep(secs(1).mul_f64(random.f64())).await;
            }
            Fault::LoseCommit(lose) => {
                let before = proxy.silenced();
                proxy.silence_on("COMMIT", lose);
                until("a COMMIT is lost", async || proxy.silenced() > before).await?;
                sleep(ms(600)).await;
            }
            Fault::Restart => {
                if crashes {
                    stage.db.server().kill().await;
                }
                stage.db.server().restart().await;
            }
        }
        // As the server's TCP keepalive would, this ends the sessions that nobody can reach.
        proxy.restore();
        proxy.cut_silent();
        let acknowledged = || books.borrow().count(Outcome::Acknowledged);
        let before = acknowledged();
        let recovered = until("transfers succeed again", async || acknowledged() > before + 10);
        recovered.await.with_context(|| format!("after {fault:?}"))?;
    }
    Ok(())
}
