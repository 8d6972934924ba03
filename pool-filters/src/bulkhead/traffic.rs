//! What is running on a pool, and what each line of code has run.

use std::panic::Location;
use std::sync::Arc;
use std::time::Instant;

use crossbeam_utils::CachePadded;
use foldhash::{HashMap, HashSet};
use parking_lot::{Mutex, MutexGuard};
use pool_core::filter::{CancelHandle, Statement};
use pool_core::{ConnectionId, StatementId};

use super::Shape;
use crate::shape_id::ShapeId;

/// Connections are spread over this many locks, to reduce contention between their borrowers.
const SHARDS: usize = 16;

/// A line of code that borrows, by the address of its [`Location`].
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Site(usize);

impl From<&'static Location<'static>> for Site {
    fn from(site: &'static Location<'static>) -> Self {
        Self(std::ptr::from_ref(site).addr())
    }
}

/// A statement that is running now.
#[derive(Clone)]
pub(super) struct RunningStatement {
    id: StatementId,
    pub(super) shape: ShapeId,
    pub(super) sql: Arc<str>,
    pub(super) connection: ConnectionId,
    pub(super) began: Instant,
    /// `None` if stopping it could undo a write.
    pub(super) cancel: Option<CancelHandle>,
}

/// The last two different shapes that a call site ran, and when each last began. Two are enough to
/// tell, for any given shape, when the site last began a different one.
#[derive(Default)]
struct RecentShapes([Option<(ShapeId, Instant)>; 2]);

impl RecentShapes {
    fn record(&mut self, shape: ShapeId, now: Instant) {
        if self.0[0].is_some_and(|(last, _)| last != shape) {
            self.0[1] = self.0[0];
        }
        self.0[0] = Some((shape, now));
    }

    fn other_than(&self, shape: ShapeId) -> Option<Instant> {
        self.0.iter().flatten().find(|(other, _)| *other != shape).map(|&(_, began)| began)
    }
}

#[derive(Default)]
struct Shard {
    runs: Vec<RunningStatement>,
    /// Needs no eviction, because a program has a fixed number of call sites.
    sites: HashMap<Site, RecentShapes>,
    /// The connections that have written since they were last seen outside a transaction.
    writers: HashSet<ConnectionId>,
}

#[derive(Default)]
pub(super) struct Traffic([CachePadded<Mutex<Shard>>; SHARDS]);

impl Traffic {
    fn shard(&self, connection: ConnectionId) -> MutexGuard<'_, Shard> {
        self.0[connection.get() as usize % SHARDS].lock()
    }

    /// Records the start of a statement. `shape` is `None` for transaction control.
    pub(super) fn begin(&self, statement: &Statement<'_>, shape: Option<&Shape>) {
        let (connection, began) = (statement.connection(), Instant::now());
        let mut shard = self.shard(connection);
        if !statement.sql().effects().read_only {
            shard.writers.insert(connection);
        } else if statement.transaction().is_none() {
            shard.writers.remove(&connection);
        }
        let Some(Shape { id: shape, sql }) = shape.cloned() else { return };
        let cancel = (!shard.writers.contains(&connection)).then(|| statement.cancel_handle());
        shard.runs.push(RunningStatement {
            id: statement.id(),
            shape,
            sql,
            connection,
            began,
            cancel,
        });
        shard.sites.entry(statement.borrow_site().into()).or_default().record(shape, began);
    }

    pub(super) fn end(&self, statement: &Statement<'_>) {
        self.shard(statement.connection()).runs.retain(|run| run.id != statement.id());
    }

    pub(super) fn forget(&self, connection: ConnectionId) {
        self.shard(connection).writers.remove(&connection);
    }

    /// For each `wanted` shape, its oldest run on each connection, sorted by shape.
    pub(super) fn running(&self, wanted: impl Fn(ShapeId) -> bool) -> Vec<RunningStatement> {
        let mut runs = Vec::new();
        for shard in &self.0 {
            runs.extend(shard.lock().runs.iter().filter(|run| wanted(run.shape)).cloned());
        }
        runs.sort_by_key(|run| (run.shape, run.connection, run.began));
        runs.dedup_by_key(|run| (run.shape, run.connection));
        runs
    }

    /// When any other shape last began.
    pub(super) fn last_other_than(&self, shape: ShapeId) -> Option<Instant> {
        let last = |shard: &Shard| shard.sites.values().filter_map(|it| it.other_than(shape)).max();
        self.0.iter().filter_map(|shard| last(&shard.lock())).max()
    }

    /// Whether `site` has run this shape and never another. A waiting caller has not sent its SQL
    /// yet, so its call site's history is the only way to tell a batch job's own workers from other
    /// callers that the job is blocking.
    pub(super) fn only_runs(&self, site: Site, shape: ShapeId) -> bool {
        let verdict = |shard: &Shard| Some(shard.sites.get(&site)?.other_than(shape).is_none());
        self.0.iter().filter_map(|shard| verdict(&shard.lock())).reduce(|a, b| a && b) == Some(true)
    }
}
