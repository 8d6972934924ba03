//! The caller's side of one read: it tries lanes until one answers.
//!
//! It holds no lane, connection or place in a queue across an await, since nobody may poll it again.

use std::sync::{Arc, Weak};

use pool_core::catalog::Assessment;
use pool_core::driver::{Call, Session};
use pool_core::filter::{Sql, StatementKind};
use pool_core::{Error, ErrorKind, Limits, Result};
use tokio::time::Instant;
use tokio_postgres::Row;

use super::detour::{Detour, Offer, Reason};
use super::encoded::encode;
use super::job::{Done, Query};
use super::lane::Lane;
use super::lanes::Lanes;
use super::{Pipelined, Site};
use crate::exchange::{Params, more_than_one_row};
use crate::statement::Text;

/// A read that lanes have dropped this often takes the detour, where nothing else can disturb it.
const LANE_ATTEMPTS: u32 = 3;

/// What came of one attempt.
pub(super) enum Attempt {
    Rows(Vec<Row>),
    /// A lane has dropped it unanswered.
    Dropped,
    /// It has not been sent, and can now go to a lane.
    Ready,
    Detour(Reason),
}

/// Whose lane a read is on.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Way {
    Shared,
    /// Only here can it give up at a second row, which may cost a cancel.
    Own {
        single: bool,
    },
}

pub(super) struct Read<'a> {
    handle: &'a Pipelined,
    text: Text<'a>,
    params: Params<'a>,
    site: Site,
    /// The text as it was last sent, which the filters' async hooks have passed.
    passed: Option<Arc<Sql>>,
    /// Until a cached statement has let it down.
    trusts_cache: bool,
    failures: u32,
}

/// Whether the connection has died, which is no fault of the read's.
fn is_death(error: &Error) -> bool {
    let severity = error.server_error().and_then(|report| report.severity.as_deref());
    error.kind() == ErrorKind::ConnectionLost
        || error.kind() == ErrorKind::Database && severity == Some("FATAL")
}

/// Lets go of the lane until `work` is done. `None` if the lane has ended meanwhile.
async fn without<T>(lane: Arc<Lane>, work: impl Future<Output = T>) -> (T, Option<Arc<Lane>>) {
    let same_lane = Arc::downgrade(&lane);
    drop(lane);
    (work.await, same_lane.upgrade())
}

impl<'a> Read<'a> {
    #[inline]
    pub(super) fn new(
        handle: &'a Pipelined,
        text: Text<'a>,
        params: Params<'a>,
        site: Site,
    ) -> Self {
        Self { handle, text, params, site, passed: None, trusts_cache: true, failures: 0 }
    }

    fn lanes(&self) -> &'a Lanes {
        self.handle.pool.driver_state()
    }

    /// The rows, of which a `single` read may have at most one.
    pub(super) async fn rows(&mut self, single: bool) -> Result<Vec<Row>> {
        loop {
            let lane = (self.failures < LANE_ATTEMPTS).then(|| self.lanes().pick());
            let mut attempt = match lane {
                Some(Some(lane)) => self.try_lane(lane, Way::Shared).await,
                Some(None) => Box::pin(Lanes::wait_for_one(&self.handle.pool, self.site)).await,
                None => Ok(Attempt::Detour(Reason::OftenDropped)),
            };
            if let Ok(Attempt::Detour(reason)) = attempt {
                attempt = Box::pin(self.take_detour(reason, single)).await;
            }
            match attempt {
                Ok(Attempt::Rows(rows)) if single && rows.len() > 1 => {
                    return Err(more_than_one_row());
                }
                Ok(Attempt::Rows(rows)) => return Ok(rows),
                Ok(Attempt::Dropped) => self.failures += 1,
                Ok(Attempt::Ready | Attempt::Detour(_)) => {}
                Err(error) if is_death(&error) && self.failures <= LANE_ATTEMPTS => {
                    self.failures += 1;
                }
                Err(error) => return Err(error),
            }
        }
    }

    async fn take_detour(&mut self, mut reason: Reason, single: bool) -> Result<Attempt> {
        let began = Instant::now();
        loop {
            let detour = Detour {
                handle: self.handle.clone(),
                site: self.site,
                reason,
                began,
                sql: self.passed.clone(),
                failures: self.failures,
            };
            // Dropping this ends the detour.
            let mut offers = detour.start();
            let attempt = match offers.recv().await.transpose()? {
                Some(Offer::Lane(lane)) => match Weak::upgrade(&lane) {
                    Some(lane) => self.try_lane(lane, Way::Own { single }).await?,
                    None => Attempt::Dropped,
                },
                Some(Offer::Instead(attempt)) => attempt,
                None => Attempt::Dropped,
            };
            match attempt {
                Attempt::Detour(next) => reason = next,
                attempt => return Ok(attempt),
            }
        }
    }

    /// Why a shared lane must not run this.
    #[inline]
    fn objection(&self, sql: &Sql, assessment: &Assessment) -> Option<Reason> {
        let effects = &assessment.effects;
        let is_unfit = !effects.read_only
            || effects.dirties_session
            || effects.changes_parsing
            || effects.reads_leftovers
            || assessment.needs_own_plans;
        self.lanes().shapes.if_slow(sql).map(Reason::Slow).or(is_unfit.then_some(Reason::Unfit))
    }

    #[inline]
    fn limits(&self, way: Way) -> Option<Limits> {
        let Pipelined { pool, limits } = self.handle;
        match way {
            Way::Shared => *limits,
            // The detour's transaction is not the caller's, so the pool's limit for those must not hold.
            Way::Own { .. } => {
                let outside = Limits::new().query_timeout(pool.config().query_timeout);
                Some(limits.unwrap_or_default().over(outside))
            }
        }
    }

    async fn try_lane(&mut self, mut lane: Arc<Lane>, way: Way) -> Result<Attempt> {
        if way == Way::Shared && lane.session().closed().is_some() {
            self.lanes().remove(&lane.lease);
            return Ok(Attempt::Dropped);
        }
        let sql = lane.lease.resolve(self.text.sql, StatementKind::Query)?;
        let mut assessment = lane.lease.assess(&sql);
        if way == Way::Shared
            && let Some(reason) = self.objection(&sql, &assessment)
        {
            return Ok(Attempt::Detour(reason));
        }
        let has_passed = self.passed.take().is_some_and(|passed| passed.text() == sql.text());
        if !has_passed && let Some(gate) = lane.lease.gate(&sql) {
            let (verdict, same_lane) = without(lane, gate).await;
            verdict?;
            let Some(same_lane) = same_lane else {
                self.passed = Some(sql);
                return Ok(Attempt::Dropped);
            };
            lane = same_lane;
        }
        let limits = self.limits(way);
        self.passed = Some(sql.clone());
        let (sql, types) = (&sql, self.text.types);

        let limits = limits.as_ref();
        let call = Call::new(StatementKind::Prepare, limits, None);
        // The prepare asks the catalog, and refuses what a proxy's sessions must not run.
        let is_clean = assessment.is_certain && !assessment.effects.dirties_session;
        let cached = lane.session().cached(sql, types, &assessment, || false);
        let cached = cached.filter(|_| self.trusts_cache && is_clean);
        let was_cached = cached.is_some();
        let statement = match cached {
            Some(statement) => statement,
            None => {
                let Some(run) = lane.lease.try_start(sql, call)? else {
                    return Ok(Attempt::Dropped);
                };
                let reply = lane.prepare(run, types, self.trusts_cache);
                match without(lane, reply).await {
                    (Ok(Ok(Done::Prepared(statement))), Some(same_lane)) => {
                        lane = same_lane;
                        statement
                    }
                    (reply, _) => return attempt_of(reply.ok()),
                }
            }
        };
        if !was_cached && way == Way::Shared {
            assessment = lane.lease.assess(sql);
            let unknown = (!assessment.is_certain).then_some(Reason::Unfit);
            if let Some(reason) = self.objection(sql, &assessment).or(unknown) {
                return Ok(Attempt::Detour(reason));
            }
        }
        let params = encode(self.params, statement.params());
        if params.is_err() && was_cached {
            // A parameter's type may have changed with its column's.
            self.trusts_cache = false;
            return Ok(Attempt::Ready);
        }
        let call = Call::new(StatementKind::Query, limits, Some(&self.params));
        let Some(mut run) = lane.lease.try_start(sql, call)? else { return Ok(Attempt::Dropped) };
        run.set_cache_hit(was_cached);
        let params = params.map_err(|error| run.fail(error))?;
        let single = way == Way::Own { single: true };
        let types = types.to_vec();
        let reply = lane.query(Query { run, statement, types, params, was_cached, single });
        drop(lane);
        let reply = reply.await.ok();
        self.trusts_cache &= !matches!(reply, Some(Ok(Done::Stale)));
        attempt_of(reply)
    }
}

#[inline]
fn attempt_of(reply: Option<Result<Done>>) -> Result<Attempt> {
    Ok(match reply.transpose()? {
        Some(Done::Rows(rows)) => Attempt::Rows(rows),
        Some(Done::Overstayed(shape)) => Attempt::Detour(Reason::Overstayed(shape)),
        Some(Done::Prepared(_) | Done::Stale) | None => Attempt::Dropped,
    })
}
