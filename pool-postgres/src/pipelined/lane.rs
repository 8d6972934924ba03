//! One shared connection, and the task that drives it.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::FutureExt;
use pool_core::ErrorKind::{QueryTimeout, ReadTimeout, ResultTooLarge};
use pool_core::driver::{DriverPool, Lease, Session};
use pool_core::sql::{Dialect, quote_literal};
use pool_core::{ErrorKind, Result};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};

use super::Site;
use super::job::{Done, Job};
use super::lanes::Lanes;
use crate::session::PgSession;

/// How often a lane takes stock, beside two round trips. A job that is the oldest at two looks in a
/// row is holding up the others.
const LOOK_EVERY: Duration = Duration::from_millis(25);
/// Fewer, fuller connections are faster, so another is opened only when jobs wait for each other
/// for this long on average, times the lanes that there are. One goes at half of what called for it.
const GROW_AT: Duration = Duration::from_micros(200);
/// A server that has this many jobs before it is in no hurry for more.
const DEEP: usize = 16;
/// For so long a lane must be idle, or needless beside others, before its connection goes back.
const LINGER: Duration = Duration::from_millis(500);

const QUERY_CANCELED: &str = "57014";

/// Gives the value before, if that was the session's own.
const READ_ONLY: &str = "SELECT setting FROM pg_catalog.pg_settings \
    WHERE name = 'default_transaction_read_only' AND source = 'session'; \
    SET default_transaction_read_only = on";

/// The callers' end of a lane. When the last one is dropped, the task finishes its jobs and ends.
pub(super) struct Lane {
    pub(super) lease: Arc<Lease>,
    jobs: mpsc::UnboundedSender<Job>,
    load: Arc<AtomicUsize>,
}

impl Lane {
    pub(super) fn new(lease: Arc<Lease>) -> (Self, mpsc::UnboundedReceiver<Job>) {
        let (jobs, receiver) = mpsc::unbounded_channel();
        (Self { lease, jobs, load: Arc::default() }, receiver)
    }

    #[inline]
    pub(super) fn session(&self) -> &PgSession {
        self.lease.session()
    }

    /// The jobs that are not done yet.
    #[inline]
    pub(super) fn load(&self) -> usize {
        self.load.load(Relaxed)
    }

    pub(super) fn push(&self, job: Job) {
        self.load.fetch_add(1, Relaxed);
        let _dropped_means_again = self.jobs.send(job);
    }
}

/// The lane cannot go on, and its jobs must be sent again.
struct Jammed;

/// What has happened since the last look.
#[derive(Default)]
struct Period {
    finished: u32,
    /// The time that they spent behind other jobs.
    delay: Duration,
}

pub(super) struct Driver {
    pool: DriverPool,
    site: Site,
    lease: Arc<Lease>,
    jobs: mpsc::UnboundedReceiver<Job>,
    load: Arc<AtomicUsize>,
    sent: VecDeque<Job>,
    last_finished: Instant,
    /// The shortest seen.
    round_trip: Duration,
    period: Period,
    was_busy: bool,
    /// Jobs have waited longer for each other than for the network.
    is_backlogged: bool,
    last_needed: Instant,
    /// Undoes [`READ_ONLY`]. While it has not run, no ordinary borrower may get the connection.
    restore: Option<String>,
}

impl Driver {
    pub(super) async fn start(pool: DriverPool, lease: Lease, site: Site) -> Result<Self> {
        let (lane, jobs) = Lane::new(Arc::new(lease));
        let began = Instant::now();
        let mut driver = Self {
            pool,
            site,
            lease: lane.lease.clone(),
            jobs,
            load: lane.load.clone(),
            sent: VecDeque::new(),
            last_finished: began,
            round_trip: Duration::ZERO,
            period: Period::default(),
            was_busy: false,
            is_backlogged: false,
            last_needed: began,
            restore: Some(String::new()),
        };
        driver.restore = Some(match driver.lease.run_own(READ_ONLY).await? {
            Some(own) => {
                let own = quote_literal(&own, Dialect::Postgres);
                format!("SET default_transaction_read_only = {own}")
            }
            // A value that is set would outrank the server's, with which a primary is demoted.
            None => "RESET default_transaction_read_only".to_owned(),
        });
        driver.round_trip = began.elapsed();
        driver.lanes().add(lane);
        Ok(driver)
    }

    fn lanes(&self) -> &Lanes {
        self.pool.driver_state()
    }

    pub(super) async fn run(mut self) {
        if self.serve().await.is_err() {
            self.lanes().remove(&self.lease);
            for mut job in std::mem::take(&mut self.sent) {
                // One last poll, so that a job that has timed out or been cancelled is not sent again.
                let Some(result) = job.work.as_mut().now_or_never() else { continue };
                // The cancel that stops one job can reach any other.
                if !result.as_ref().is_err_and(|error| error.sqlstate() == Some(QUERY_CANCELED)) {
                    self.answer(job, result);
                }
            }
            while self.jobs.recv().await.is_some() {}
        }
        if let Some(restore) = &self.restore
            && self.lease.run_own(restore).await.is_ok()
        {
            self.restore = None;
        }
    }

    async fn serve(&mut self) -> Result<(), Jammed> {
        let mut next_look = pin!(sleep(LOOK_EVERY + 2 * self.round_trip));
        let mut takes_jobs = true;
        while takes_jobs || !self.sent.is_empty() {
            let may_send = takes_jobs && !self.is_gathering();
            let answered = poll_fn(|cx| poll_oldest(&mut self.sent, cx));
            let is_time_to_look = tokio::select! {
                biased;
                (place, result) = answered => {
                    let job = self.sent.remove(place).ok_or(Jammed)?;
                    self.finish(job, result)?;
                    // A lane that always has work would never get to its timer.
                    self.last_finished >= next_look.deadline()
                }
                job = self.jobs.recv(), if may_send => {
                    takes_jobs = job.is_some();
                    // Callers that are ready to run add their jobs meanwhile, and all go in one write.
                    if !self.sent.is_empty() {
                        tokio::task::yield_now().await;
                    }
                    let mut next = job;
                    while let Some(job) = next {
                        self.send(job).await?;
                        next = self.jobs.try_recv().ok();
                    }
                    false
                }
                () = &mut next_look => true,
            };
            if is_time_to_look {
                self.look()?;
                next_look.as_mut().reset(Instant::now() + LOOK_EVERY + 2 * self.round_trip);
            }
        }
        Ok(())
    }

    /// Whether new jobs should wait for company. They would wait in the server just as long, and a
    /// write for each costs as much as all else that is done here.
    fn is_gathering(&self) -> bool {
        let sent = self.sent.len();
        self.is_backlogged && sent >= DEEP && self.load.load(Relaxed) < sent + sent / 2
    }

    async fn send(&mut self, mut job: Job) -> Result<(), Jammed> {
        match poll_fn(|cx| Poll::Ready(job.work.poll_unpin(cx))).await {
            Poll::Ready(result) => return self.finish(job, result),
            Poll::Pending => self.sent.push_back(job),
        }
        Ok(())
    }

    fn finish(&mut self, job: Job, result: Result<Done>) -> Result<(), Jammed> {
        self.load.fetch_sub(1, Relaxed);
        let now = Instant::now();
        self.round_trip = self.round_trip.min(now - job.submitted);
        let earliest = job.submitted + self.round_trip;
        let ahead_until = std::mem::replace(&mut self.last_finished, now);
        self.period.finished += 1;
        self.period.delay += ahead_until.saturating_duration_since(earliest);

        let is_jammed = match &result {
            Ok(Done::Rows(rows)) => {
                let own_time = now.saturating_duration_since(ahead_until.max(earliest));
                let is_slow = self.lanes().shapes.ran_on_lane(&job.sql, own_time, rows);
                is_slow && self.sent.iter().any(|other| other.sql.shape() == job.sql.shape())
            }
            Ok(_) => false,
            // An error of ours has abandoned its statement, and the cancel could hit somebody else's.
            Err(error) => error.kind() != ErrorKind::Database || self.lease.is_closed(),
        };
        if is_jammed {
            self.lanes().remove(&self.lease);
        }
        self.answer(job, result);
        if is_jammed { Err(Jammed) } else { Ok(()) }
    }

    fn answer(&self, job: Job, result: Result<Done>) {
        if let Err(error) = &result {
            // What has ended the session is told to all its jobs, and may be any one's.
            if self.lease.is_closed() {
                return;
            }
            // Or a caller with tight limits would jam one lane after another.
            if matches!(error.kind(), QueryTimeout | ReadTimeout | ResultTooLarge) {
                self.lanes().shapes.stalled(&job.sql);
            }
        }
        let _caller_has_gone = job.reply.send(result);
    }

    fn look(&mut self) -> Result<(), Jammed> {
        // A job further back has been stopped, and would not be polled in time.
        if self.lease.is_interrupted() {
            return Err(Jammed);
        }
        let Period { finished, delay } = std::mem::take(&mut self.period);
        let was_busy = std::mem::replace(&mut self.was_busy, !self.sent.is_empty());
        if let Some(oldest) = self.sent.front().filter(|_| was_busy && finished == 0) {
            if self.lease.session::<PgSession>().closed().is_none() {
                self.lanes().shapes.stalled(&oldest.sql);
            }
            return Err(Jammed);
        }

        let (now, status) = (Instant::now(), self.pool.status());
        let (lanes, is_newest) = self.lanes().standing(&self.lease);
        let delay = delay.checked_div(finished).unwrap_or_default();
        self.is_backlogged = delay > self.round_trip;
        if finished > 0 && (lanes <= 1 || !is_newest || delay > GROW_AT * (lanes as u32 - 1) / 2) {
            self.last_needed = now;
        }
        let is_full = status.idle == 0 && status.total + status.opening >= status.max_active;
        let others_wait = is_full && status.waiting > 0;
        if others_wait || self.lease.is_due() || now - self.last_needed > LINGER {
            self.lanes().remove(&self.lease);
        } else if delay > GROW_AT * lanes as u32
            && is_newest
            && !is_full
            && lanes + 1 < status.max_active
        {
            Lanes::open_one(&self.pool, self.site);
        }
        Ok(())
    }
}

/// Replies come in order, so only the first job needs polling. But a prepare may look up types, which
/// it asks for behind the later jobs.
#[inline]
fn poll_oldest(sent: &mut VecDeque<Job>, cx: &mut Context<'_>) -> Poll<(usize, Result<Done>)> {
    for (place, job) in sent.iter_mut().enumerate() {
        match job.work.poll_unpin(cx) {
            Poll::Ready(result) => return Poll::Ready((place, result)),
            Poll::Pending if job.is_prepare => {}
            Poll::Pending => break,
        }
    }
    Poll::Pending
}

impl Drop for Driver {
    fn drop(&mut self) {
        self.lanes().remove(&self.lease);
        if self.restore.is_some() {
            self.lease.retire();
        }
    }
}
