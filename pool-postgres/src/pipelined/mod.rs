//! Short reads from many callers, pipelined over a few shared connections.
//!
//! A caller encodes its parameters and hands a self-contained `job` to a `lane`: a task with one
//! borrowed connection, which sends every job at once and reads the replies in order. So what a
//! caller does with its future touches nobody else. If a lane's oldest job is slow, or anything goes
//! wrong, the lane drops all its jobs and their callers send them again, which reads allow. What the
//! lanes cannot or should not run takes a detour over an ordinary connection.

mod detour;
mod job;
mod lane;
mod lanes;
mod shapes;

use std::panic::Location;
use std::sync::Arc;

use pool_core::driver::{Call, Session};
use pool_core::filter::StatementKind;
use pool_core::{Error, ErrorKind, Limits, Result};
use tokio_postgres::Row;
use tokio_postgres::types::ToSql;

use self::detour::Reason;
use self::job::{Done, Encoded};
use self::lane::Lane;
use self::lanes::Lanes;
use crate::ToStatement;
use crate::exchange::{Params, more_than_one_row, required};
use crate::statement::Text;

type Site = &'static Location<'static>;

/// A read that lanes have dropped this often takes the detour, where nothing else can disturb it.
const LANE_ATTEMPTS: usize = 3;

/// Runs short reads, outside transactions, on connections that all its callers share.
///
/// A call does not wait for the replies to those before it, so under load it is several times as
/// fast as one on the [`Pool`](crate::Pool). The server refuses writes. A read may be sent more than
/// once. Filters, sorters and limits apply as everywhere, and slow or large statements move to
/// ordinary connections by themselves.
///
/// ```no_run
/// # async fn example(pool: pool_postgres::Pool) -> pool_core::Result<()> {
/// let row = pool.pipelined().query_one("SELECT name FROM users WHERE id = $1", &[&7]).await?;
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
pub struct Pipelined {
    /// Without overrides, which would otherwise hold for everyone on a lane that this handle opens.
    pool: pool_core::Pool,
    limits: Option<Limits>,
}

/// What came of one attempt.
enum Attempt {
    Rows(Vec<Row>),
    /// A lane has dropped it unanswered.
    Dropped,
    /// It has not been sent, and can now go to a lane.
    Ready,
    Detour(Reason),
}

/// Whether the connection has died, which is no fault of the read's.
fn is_death(error: &Error) -> bool {
    let severity = error.server_error().and_then(|report| report.severity.as_deref());
    error.kind() == ErrorKind::ConnectionLost
        || error.kind() == ErrorKind::Database && severity == Some("FATAL")
}

impl Pipelined {
    pub(crate) fn new(pool: &pool_core::Pool) -> Self {
        let (pool, limits) = pool.unlimited();
        Self { pool, limits }
    }

    /// A handle whose calls have these statement limits.
    #[must_use]
    pub fn with_limits(&self, limits: Limits) -> Self {
        Self { pool: self.pool.clone(), limits: Some(limits.over(self.limits.unwrap_or_default())) }
    }

    /// Runs a read and collects its rows.
    #[track_caller]
    pub fn query<T: ToStatement + ?Sized>(
        &self,
        statement: &T,
        params: &[&(dyn ToSql + Sync)],
    ) -> impl Future<Output = Result<Vec<Row>>> + Send {
        self.read(Text::of(statement), params, false, Location::caller())
    }

    /// Runs a read that gives exactly one row.
    #[track_caller]
    pub fn query_one<T: ToStatement + ?Sized>(
        &self,
        statement: &T,
        params: &[&(dyn ToSql + Sync)],
    ) -> impl Future<Output = Result<Row>> + Send {
        let site = Location::caller();
        async move { required(self.read(Text::of(statement), params, true, site).await?.pop()) }
    }

    /// Runs a read that gives at most one row.
    #[track_caller]
    pub fn query_opt<T: ToStatement + ?Sized>(
        &self,
        statement: &T,
        params: &[&(dyn ToSql + Sync)],
    ) -> impl Future<Output = Result<Option<Row>>> + Send {
        let site = Location::caller();
        async move { Ok(self.read(Text::of(statement), params, true, site).await?.pop()) }
    }

    fn lanes(&self) -> &Lanes {
        self.pool.driver_state()
    }

    async fn read(
        &self,
        text: Text<'_>,
        params: Params<'_>,
        single: bool,
        site: Site,
    ) -> Result<Vec<Row>> {
        let mut failures = 0;
        loop {
            let mut attempt = match self.lanes().pick() {
                _ if failures >= LANE_ATTEMPTS => Ok(Attempt::Detour(Reason::OftenDropped)),
                Some(lane) => self.try_lane(lane, text, params).await,
                None => Box::pin(Lanes::wait_for_one(&self.pool, site)).await,
            };
            if let Ok(Attempt::Detour(reason)) = attempt {
                attempt = Box::pin(self.detour(text, params, single, site, reason)).await;
            }
            match attempt {
                Ok(Attempt::Rows(rows)) if single && rows.len() > 1 => {
                    return Err(more_than_one_row());
                }
                Ok(Attempt::Rows(rows)) => return Ok(rows),
                Ok(Attempt::Dropped) => failures += 1,
                Ok(_) => {}
                Err(error) if is_death(&error) && failures <= LANE_ATTEMPTS => failures += 1,
                Err(error) => return Err(error),
            }
        }
    }

    /// Lets go of the lane while the server works, so that a future that nobody polls cannot keep it open.
    async fn try_lane(
        &self,
        mut lane: Arc<Lane>,
        text: Text<'_>,
        params: Params<'_>,
    ) -> Result<Attempt> {
        if lane.session().closed().is_some() {
            self.lanes().remove(&lane.lease);
            return Ok(Attempt::Dropped);
        }
        let sql = lane.lease.resolve(text.sql, StatementKind::Query)?;
        let effects = sql.effects();
        let slow_shape = self.lanes().shapes.if_slow(&sql);
        if !effects.read_only
            || effects.dirties_session
            || effects.changes_parsing
            || slow_shape.is_some()
        {
            return Ok(Attempt::Detour(slow_shape.map_or(Reason::Unfit, Reason::Slow)));
        }
        lane.lease.gate(&sql).await?;

        let call =
            Call { kind: StatementKind::Prepare, limits: self.limits.as_ref(), parameters: None };
        let cached = lane.session().cached(&sql, text.types);
        let was_cached = cached.is_some();
        let statement = match cached {
            Some(statement) => statement,
            None => {
                let Some(run) = lane.lease.try_start(&sql, call)? else {
                    return Ok(Attempt::Dropped);
                };
                let (reply, same_lane) = (lane.prepare(run, text.types), Arc::downgrade(&lane));
                drop(lane);
                match (reply.await.ok().transpose()?, same_lane.upgrade()) {
                    (Some(Done::Prepared(statement)), Some(same_lane)) => {
                        lane = same_lane;
                        statement
                    }
                    _ => return Ok(Attempt::Dropped),
                }
            }
        };
        let Some(encoded) = Encoded::new(params, statement.params()) else {
            // The detour gives the real error, or finds that the parameters' types have changed.
            lane.session().forget_if_stale(&sql, text.types, &Error::new(ErrorKind::Mismatch, ""));
            return Ok(Attempt::Detour(Reason::Unfit));
        };
        let call = Call { kind: StatementKind::Query, parameters: Some(&params), ..call };
        let Some(mut run) = lane.lease.try_start(&sql, call)? else { return Ok(Attempt::Dropped) };
        run.set_cache_hit(was_cached);
        let reply = lane.query(run, statement, text.types, encoded, was_cached);
        drop(lane);
        Ok(match reply.await.ok().transpose()? {
            Some(Done::Rows(rows)) => Attempt::Rows(rows),
            _ => Attempt::Dropped,
        })
    }
}
