//! `bulkhead`: one slow statement cannot take all of a pool's connections from the others.
//!
//! A run is *late* once it has taken `slow_threshold`. A shape becomes *slow* when one of its runs
//! ends late, or when late runs fill its share of the connections. It stops being slow when a run
//! completes in time.
//!
//! A slow shape is *limited* while there is other demand for the pool: another shape is running, or
//! a caller is waiting that may want to run another shape. A limited shape that already has its
//! share is refused. If it took more than its share before it was known to be slow, and such a
//! caller is waiting, its newest reads are cancelled.

mod report;
mod settings;
mod traffic;

use std::collections::BTreeMap;
use std::fmt;
use std::panic::Location;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use foldhash::HashSet;
use parking_lot::Mutex;
use pool_core::filter::{
    Borrowed, Discarded, Ending, Filter, FilterRegistration, Outcome, PoolInfo, Sql, Statement,
    StatementKind,
};
use pool_core::{Error, ErrorKind, Result, Status};

pub use self::report::{BulkheadReport, SlowShape};
pub use self::settings::BulkheadSettings;
use self::traffic::{RunningStatement, Site, Traffic};
pub use crate::shape_id::ShapeId;
use crate::text::{BRIEF, abridge};

/// A slow shape stays limited for this long after other demand was last seen.
const LIMITED_FOR: Duration = Duration::from_secs(10);
/// A slow shape is forgotten when none of its runs has been late for this long.
const FORGET_AFTER: Duration = Duration::from_secs(60);
const MAX_SLOW_SHAPES: usize = 256;

pool_core::submit! {
    FilterRegistration::new("bulkhead", |settings| Ok(Box::new(Bulkhead::new(settings.parse()?)?)))
        .by_default()
        .order(60)
}

/// The `bulkhead` filter.
pub struct Bulkhead {
    settings: BulkheadSettings,
    pool: OnceLock<String>,
    /// The number of connections that a slow shape may use. Each tick recomputes it from
    /// `max_active`.
    share: AtomicUsize,
    traffic: Traffic,
    /// The call sites that have queued for a connection, or failed to get one, since the last tick.
    waiters: Mutex<HashSet<Site>>,
    /// The slow shapes. To avoid a deadlock, take this lock before any lock in `traffic`.
    slow: Mutex<BTreeMap<ShapeId, Slow>>,
    /// A Bloom filter over `slow`, with the [`Shape::bit`] of each shape set. It lets most
    /// statements that are not slow skip that lock.
    slow_bits: AtomicU64,
    refused: AtomicU64,
    cancelled: AtomicU64,
}

/// A statement's shape, computed once for each SQL text and cached with it.
#[derive(Clone)]
struct Shape {
    id: ShapeId,
    sql: Arc<str>,
}

impl Shape {
    /// `None` for transaction control, such as `COMMIT`. That is never refused, and does not count
    /// as other demand.
    fn of(sql: &Sql) -> Option<Self> {
        let is_control = sql.effects().statements == 1 && sql.effects().first_control.is_some();
        (!is_control)
            .then(|| Self { id: ShapeId::of(sql), sql: abridge(sql.shape(), BRIEF).into() })
    }

    fn bit(id: ShapeId) -> u64 {
        1 << (id.0 % 64)
    }
}

struct Slow {
    sql: Arc<str>,
    since: Instant,
    last_late: Instant,
    last_other_demand: Option<Instant>,
}

impl Slow {
    fn is_limited(&self) -> bool {
        self.last_other_demand.is_some_and(|seen| seen.elapsed() < LIMITED_FOR)
    }
}

impl Bulkhead {
    /// Creates the filter for one pool.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Config`] if `share` is not above 0 and at most 1, or if `slow_threshold` is
    /// zero.
    pub fn new(settings: BulkheadSettings) -> Result<Self> {
        settings.check()?;
        Ok(Self {
            settings,
            pool: OnceLock::new(),
            share: AtomicUsize::new(usize::MAX),
            traffic: Traffic::default(),
            waiters: Mutex::default(),
            slow: Mutex::default(),
            slow_bits: AtomicU64::new(0),
            refused: AtomicU64::new(0),
            cancelled: AtomicU64::new(0),
        })
    }

    fn is_late(&self, time: Duration) -> bool {
        self.settings.slow_threshold.is_some_and(|least| time >= least)
    }

    /// Whether enough of these runs are late to fill a share. A single late run among a busy
    /// shape's quick ones is therefore not enough, unless the share is one connection.
    fn is_stuck(&self, running: &[RunningStatement]) -> bool {
        let late = running.iter().filter(|run| self.is_late(run.began.elapsed()));
        late.count() >= self.share.load(Relaxed)
    }

    fn may_be_slow(&self, id: ShapeId) -> bool {
        self.slow_bits.load(Relaxed) & Shape::bit(id) != 0
    }

    fn change_slow(&self, change: impl FnOnce(&mut BTreeMap<ShapeId, Slow>)) {
        let mut slow = self.slow.lock();
        change(&mut slow);
        self.slow_bits.store(slow.keys().fold(0, |bits, &id| bits | Shape::bit(id)), Relaxed);
    }

    fn mark_slow(&self, id: ShapeId, sql: &Arc<str>) {
        let now = Instant::now();
        self.change_slow(|slow| {
            let new =
                || Slow { sql: sql.clone(), since: now, last_late: now, last_other_demand: None };
            slow.entry(id).or_insert_with(new).last_late = now;
            if slow.len() > MAX_SLOW_SHAPES
                && let Some((&stalest, _)) = slow.iter().min_by_key(|(_, shape)| shape.last_late)
            {
                slow.remove(&stalest);
            }
        });
    }

    #[cold]
    fn admit_or_refuse(&self, statement: &Statement<'_>, shape: &Shape) -> Result<()> {
        // Keep the lock until the run is recorded in `traffic`. Otherwise two callers could both
        // see one free connection in the share, and both take it.
        let slow = self.slow.lock();
        if slow.get(&shape.id).is_some_and(Slow::is_limited) {
            let running = self.traffic.running(|id| id == shape.id);
            let share = self.share.load(Relaxed);
            if running.len() >= share
                && running.iter().all(|run| run.connection != statement.connection())
            {
                self.refused.fetch_add(1, Relaxed);
                return Err(Error::refused(format!(
                    "this statement has turned slow and already has its {share} connections \
                     (filter.bulkhead.share = {}): `{}`",
                    self.settings.share, shape.sql
                )));
            }
        }
        self.traffic.begin(statement, Some(shape));
        Ok(())
    }

    /// Updates when each slow shape last saw other demand. Returns the slow shapes that are
    /// blocking a waiting caller which may want to run something else.
    fn update_demand(&self) -> Vec<ShapeId> {
        let waiters = std::mem::take(&mut *self.waiters.lock());
        let (mut blocking, mut newly_limited) = (Vec::new(), Vec::new());
        self.change_slow(|slow| {
            slow.retain(|_, shape| shape.last_late.elapsed() < FORGET_AFTER);
            for (&id, shape) in slow {
                let was_limited = shape.is_limited();
                let other = self.traffic.last_other_than(id).filter(|&began| began >= shape.since);
                shape.last_other_demand = shape.last_other_demand.max(other);
                if waiters.iter().any(|&site| !self.traffic.only_runs(site, id)) {
                    shape.last_other_demand = Some(Instant::now());
                    blocking.push(id);
                }
                newly_limited
                    .extend((shape.is_limited() && !was_limited).then(|| shape.sql.clone()));
            }
        });
        for sql in newly_limited {
            let (pool, share) = (self.pool.get(), self.share.load(Relaxed));
            tracing::info!(target: "pool::bulkhead", pool, sql = &*sql, share, "a slow statement is held to its share of the connections");
        }
        blocking
    }

    fn cancel_over_share(&self, running: &mut [RunningStatement]) {
        running.sort_by_key(|run| (run.cancel.is_some(), run.began));
        let over = running.iter().skip(self.share.load(Relaxed));
        let reason = "it is slow, is over filter.bulkhead.share, and other callers are waiting";
        let cancelled =
            over.filter(|run| run.cancel.as_ref().is_some_and(|it| it.cancel(reason))).count();
        if cancelled > 0 {
            self.cancelled.fetch_add(cancelled as u64, Relaxed);
            let (pool, sql) = (self.pool.get(), &*running[0].sql);
            tracing::warn!(target: "pool::bulkhead", pool, sql, cancelled, "cancelled a slow statement's newest runs");
        }
    }
}

fn shape_of<'a>(statement: &Statement<'a>) -> Option<&'a Shape> {
    // The pool's own `BEGIN` is two statements when it sets MySQL's isolation level, so `Shape::of`
    // does not recognise it as transaction control. Its kind does.
    statement.memo(Shape::of).as_ref().filter(|_| statement.kind() != StatementKind::Control)
}

impl Filter for Bulkhead {
    fn on_start(&self, pool: &PoolInfo) {
        self.pool.get_or_init(|| pool.name.clone());
        self.share.store(self.settings.connections(pool.config.max_active), Relaxed);
    }

    fn on_borrow(&self, event: &Borrowed<'_>) {
        // With `max_waiters` or a short `max_wait`, a caller can fail between two ticks, so that
        // `on_queue` never sees it. Count it as a waiter here.
        if event.outcome.is_err_and(|error| {
            matches!(error.kind(), ErrorKind::QueueFull | ErrorKind::PoolTimeout)
        }) {
            self.waiters.lock().insert(event.site.into());
        }
    }

    fn on_discard(&self, event: &Discarded) {
        self.traffic.forget(event.connection);
    }

    fn before_statement(&self, statement: &mut Statement<'_>) -> Result<()> {
        match shape_of(statement) {
            _ if statement.kind() == StatementKind::Prepare => {}
            Some(shape) if self.may_be_slow(shape.id) => self.admit_or_refuse(statement, shape)?,
            shape => self.traffic.begin(statement, shape),
        }
        Ok(())
    }

    fn after_statement(&self, statement: &mut Statement<'_>, outcome: &Outcome<'_>) {
        let runs = statement.kind() != StatementKind::Prepare;
        let Some(&Shape { id, ref sql }) = shape_of(statement).filter(|_| runs) else { return };
        self.traffic.end(statement);
        if self.is_late(outcome.server_time + outcome.reading_time) {
            self.mark_slow(id, sql);
        } else if matches!(outcome.ending, Ending::Completed)
            && self.may_be_slow(id)
            && self.slow.lock().contains_key(&id)
            && !self.is_stuck(&self.traffic.running(|other| other == id))
        {
            self.change_slow(|slow| drop(slow.remove(&id)));
        }
    }

    fn tick_interval(&self) -> Duration {
        Duration::from_millis(100)
    }

    fn on_queue(&self, sites: &[&'static Location<'static>]) {
        self.waiters.lock().extend(sites.iter().map(|&site| Site::from(site)));
    }

    fn on_tick(&self, status: &Status) {
        self.share.store(self.settings.connections(status.max_active), Relaxed);
        // If the pool is not full, its waiters are waiting for a new connection to open. No slow
        // statement is blocking them, so ignore them.
        if status.idle > 0 || status.total < status.max_active {
            self.waiters.lock().clear();
        }
        let mut running = self.traffic.running(|_| true);
        let shapes = running.chunk_by_mut(|a, b| a.shape == b.shape);
        let stuck: Vec<_> = shapes.filter(|runs| self.is_stuck(runs)).collect();
        stuck.iter().for_each(|runs| self.mark_slow(runs[0].shape, &runs[0].sql));
        let blocking = self.update_demand();
        for runs in stuck.into_iter().filter(|runs| blocking.contains(&runs[0].shape)) {
            self.cancel_over_share(runs);
        }
    }

    fn report(&self) -> serde_json::Value {
        let running = self.traffic.running(|id| self.may_be_slow(id));
        let describe = |(&id, shape): (&ShapeId, &Slow)| SlowShape {
            id,
            sql: shape.sql.to_string(),
            connections: running.iter().filter(|run| run.shape == id).count(),
            limited: shape.is_limited(),
        };
        let report = BulkheadReport {
            share: self.share.load(Relaxed),
            refused: self.refused.load(Relaxed),
            cancelled: self.cancelled.load(Relaxed),
            slow: self.slow.lock().iter().map(describe).collect(),
        };
        serde_json::to_value(report).unwrap_or_default()
    }

    fn reset_report(&self) {
        self.refused.store(0, Relaxed);
        self.cancelled.store(0, Relaxed);
    }
}

impl fmt::Debug for Bulkhead {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Bulkhead").field("settings", &self.settings).finish_non_exhaustive()
    }
}
