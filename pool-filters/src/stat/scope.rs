//! Attributes statements to the request or job that ran them.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::Mutex;
use pool_core::filter::{Outcome, Statement};

use super::histogram::millis;
use super::report::{Repeat, ScopeReport, Work};
use super::scope_table::{self, ScopeTotals};
use crate::shape_id::ShapeId;
use crate::text::{BRIEF, abridge};

const LONGEST_NAME: usize = 200;
/// One scope looks for repeats among this many shapes at a time.
const MAX_SHAPES: usize = 256;

tokio::task_local! {
    static CURRENT: Arc<ScopeInner>;
}

/// A request or a job, to which the statements run inside it are attributed, in every pool that has
/// `stat`. It ends when its last clone, future and statement are gone, and is then added to
/// [`scopes`](super::scopes) under its name.
///
/// ```
/// # async fn handle_request() {}
/// # async fn example() {
/// use pool_filters::stat::Scope;
///
/// let scope = Scope::new("GET /orders/{id}");
/// scope.run(handle_request()).await;
/// for repeat in scope.report().repeats {
///     println!("{} ran {} times", repeat.sql, repeat.runs);
/// }
/// # }
/// ```
#[derive(Clone)]
pub struct Scope(Arc<ScopeInner>);

pub(super) struct ScopeInner {
    pub(super) name: String,
    repeat_threshold: u64,
    began: Instant,
    activity: Mutex<Activity>,
}

#[derive(Default)]
struct Activity {
    work: Work,
    runs: HashMap<ShapeId, u64>,
    repeats: HashMap<ShapeId, Repeat>,
}

impl Scope {
    /// Begins a scope in which 10 runs of one shape are an N+1. The name reaches logs and reports:
    /// give a route's pattern, never a path with values in it.
    pub fn new(name: &str) -> Self {
        Self::with_repeat_threshold(name, 10)
    }

    /// Begins a scope in which this many runs of one shape are an N+1.
    pub fn with_repeat_threshold(name: &str, runs: u64) -> Self {
        Self(Arc::new(ScopeInner {
            name: abridge(name, LONGEST_NAME),
            repeat_threshold: runs,
            began: Instant::now(),
            activity: Mutex::default(),
        }))
    }

    /// The innermost scope around the caller. A spawned task is in none until it is [`run`](Self::run)
    /// in one.
    pub fn current() -> Option<Self> {
        ScopeInner::current().map(Self)
    }

    /// Runs `future` inside this scope, and outside any other.
    pub fn run<F: Future>(&self, future: F) -> impl Future<Output = F::Output> + use<F> {
        CURRENT.scope(self.0.clone(), future)
    }

    /// What has run in it so far.
    pub fn report(&self) -> ScopeReport {
        let mut totals = ScopeTotals::default();
        self.0.add_to(&mut totals);
        totals.report(&self.0.name)
    }
}

impl fmt::Debug for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Scope").field(&self.0.name).finish()
    }
}

impl ScopeInner {
    #[inline]
    pub(super) fn current() -> Option<Arc<Self>> {
        CURRENT.try_with(Arc::clone).ok()
    }

    #[inline]
    pub(super) fn waited(time: Duration) {
        if !time.is_zero() {
            let _outside_any_scope = CURRENT
                .try_with(|scope| scope.activity.lock().work.wait_ms += millis(time.as_nanos()));
        }
    }

    pub(super) fn record(&self, id: ShapeId, statement: &Statement<'_>, outcome: &Outcome<'_>) {
        let Activity { work, runs, repeats } = &mut *self.activity.lock();
        work.add(&Work {
            statements: 1,
            errors: u64::from(outcome.error().is_some()),
            wait_ms: 0.0,
            server_ms: millis(outcome.server_time.as_nanos()),
            reading_ms: millis(outcome.reading_time.as_nanos()),
            rows_read: outcome.rows_read,
            rows_changed: outcome.rows_changed,
        });
        if statement.sql().effects().first_control.is_some() {
            return;
        }
        if let Some(repeat) = repeats.get_mut(&id) {
            repeat.runs += 1;
            return;
        }
        if runs.len() >= MAX_SHAPES && !runs.contains_key(&id) {
            let fewest = runs.values().copied().min();
            runs.retain(|_, runs| Some(*runs) > fewest);
        }
        let runs = runs.entry(id).or_default();
        *runs += 1;
        if *runs >= self.repeat_threshold && repeats.len() < MAX_SHAPES {
            let sql = abridge(statement.sql().shape(), BRIEF);
            let site = statement.borrow_site().to_string();
            repeats.insert(id, Repeat { id, sql, site, runs: *runs, scopes: 1 });
        }
    }

    /// Adds this scope to `totals`, and returns the repeats that were not listed there before.
    fn add_to(&self, totals: &mut ScopeTotals) -> Vec<Repeat> {
        let activity = self.activity.lock();
        totals.add(self.began.elapsed(), &activity.work, activity.repeats.values())
    }
}

impl Drop for ScopeInner {
    fn drop(&mut self) {
        let found = scope_table::with_totals(&self.name, |totals| self.add_to(totals));
        for Repeat { sql, site, runs, .. } in found {
            tracing::warn!(target: "pool::repeat", scope = self.name, sql, site, runs, "one statement ran many times in one scope (N+1)");
        }
    }
}
