//! The definitions that a pool knows, and how they are kept up to date.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use foldhash::HashSet;
use foldhash::fast::FixedState;
use parking_lot::RwLock;

use super::assess::assess;
use super::entry::{Entries, fetch};
use super::outdated::{compiled_in_sessions, outdates_sessions};
use super::{Assessment, Cause, Name, Policy};
use crate::Result;
use crate::clock::{AtomicMoment, Clock, Moment};
use crate::session::Session;
use crate::text_cache::Sql;

/// After this long a returned connection refreshes the definitions, so that no caller has to.
const REFRESH_AFTER: Duration = Duration::from_millis(2500);
/// After this long they are not used without a refresh. The manual promises 5 s.
const TRUSTED_FOR: Duration = Duration::from_millis(4500);
/// How long one connection's claim to refresh keeps others from doing the same.
const CLAIMED_FOR: Duration = Duration::from_secs(1);
/// A refresh that took this long is skipped from then on while the server's fingerprint is the same.
const SLOW_REFRESH: Duration = Duration::from_millis(50);
/// With more names than this, the pool forgets all that it can.
const MAX_NAMES: usize = 50_000;
/// The same after the pool's own DDL, or a program that creates table after table would have all
/// of them looked up again for each.
const MAX_NAMES_AFTER_DDL: usize = 256;

/// Unique across catalogs, since each text remembers just one assessment.
fn next_version() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Relaxed)
}

/// What a refresh has found.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Change {
    /// Nothing that concerns the open sessions.
    Harmless,
    /// A statement that passed for clean may have changed them, or new ones would be different.
    OutdatesSessions,
}

pub(crate) struct Catalog {
    policy: Arc<Policy>,
    known: RwLock<Known>,
    /// Written under the lock, whenever an entry changes or goes.
    version: AtomicU64,
    /// Counts the calls of [`expire`](Self::expire). Written under the lock.
    expirations: AtomicU64,
    trusted_until: AtomicMoment,
    refresh_at: AtomicMoment,
    /// Held during a refresh, so that callers who come together share one.
    refreshing: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct Known {
    entries: Entries,
    /// When the last refresh began, and the number of expirations then.
    refreshed: (Moment, u64),
    /// How long it took to look up all names.
    refresh_time: Duration,
    /// The server's fingerprint, taken before all entries were looked up.
    fingerprint: Option<String>,
    /// The server has refused a look-up, and is not asked again before this.
    retry_at: Moment,
}

impl Catalog {
    pub(crate) fn new(policy: Policy) -> Self {
        let trusted_until = if policy.has_catalog() { Moment::default() } else { Moment::NEVER };
        Self::with(Arc::new(policy), trusted_until)
    }

    /// An empty catalog for one session, which sees schema changes that it has not committed.
    pub(crate) fn private(&self, now: Moment) -> Self {
        Self::with(self.policy.clone(), now + TRUSTED_FOR)
    }

    fn with(policy: Arc<Policy>, trusted_until: Moment) -> Self {
        Self {
            policy,
            known: RwLock::default(),
            version: AtomicU64::new(next_version()),
            expirations: AtomicU64::new(0),
            trusted_until: AtomicMoment::new(trusted_until),
            refresh_at: AtomicMoment::new(Moment::NEVER),
            refreshing: Default::default(),
        }
    }

    #[inline]
    pub(crate) fn is_stale(&self, now: Moment) -> bool {
        now >= self.trusted_until.get()
    }

    /// What is known of `sql` without asking the server.
    #[inline]
    pub(crate) fn assess(&self, sql: &Sql, now: Moment) -> Assessment {
        let remembered = sql.assessment.load();
        let mut assessment = match remembered.schema_version == self.version.load(Relaxed) {
            true => remembered,
            false => self.assess_anew(sql),
        };
        if self.is_stale(now) && !sql.analysis().references().is_empty() {
            assessment.is_certain = false;
            assessment.schema_version = self.stale_version(now);
        }
        assessment
    }

    fn assess_anew(&self, sql: &Sql) -> Assessment {
        let known = self.known.read();
        let findings = assess(sql, &known.entries, &self.policy);
        let is_certain = findings.missing.is_empty();
        let schema_version = self.version.load(Relaxed);
        let assessment = Assessment { is_certain, schema_version, ..findings.assessment };
        if is_certain {
            sql.assessment.store(assessment);
        }
        assessment
    }

    /// Where no refresh is possible, as in a long transaction, the version changes by the clock. So
    /// no statement stays prepared for longer than a change may go unnoticed.
    #[cold]
    fn stale_version(&self, now: Moment) -> u64 {
        let period = (now - Moment::default()).as_nanos() / TRUSTED_FOR.as_nanos();
        let state = (self.version.load(Relaxed), self.expirations.load(Relaxed), period);
        FixedState::default().hash_one(state)
    }

    /// Why `sql` leaves the session dirty, or may, if it does.
    pub(crate) fn cause(&self, sql: &Sql) -> Option<Cause> {
        let findings = assess(sql, &self.known.read().entries, &self.policy);
        findings.cause.or((!findings.missing.is_empty()).then_some(Cause::NotLookedUp))
    }

    /// The pool has changed the schema, so nothing is trusted until the next refresh.
    pub(crate) fn expire(&self) {
        if !self.policy.has_catalog() {
            return;
        }
        let mut known = self.known.write();
        known.fingerprint = None;
        self.expirations.fetch_add(1, Relaxed);
        self.trusted_until.set(Moment::default());
        self.refresh_at.set(Moment::default());
    }

    #[inline]
    pub(crate) fn is_refresh_due(&self, now: Moment) -> bool {
        now >= self.refresh_at.get()
    }

    /// True if a refresh is due, which the caller must then see to.
    #[inline]
    pub(crate) fn claim_refresh(&self, now: Moment) -> bool {
        let is_due = self.is_refresh_due(now);
        if is_due {
            self.refresh_at.set(now + CLAIMED_FOR);
        }
        is_due
    }

    /// How long the last full refresh took.
    pub(crate) fn refresh_time(&self) -> Duration {
        self.known.read().refresh_time
    }

    /// Whether the server may be asked, which it may not soon after it has refused.
    pub(crate) fn may_ask(&self, now: Moment) -> bool {
        now >= self.known.read().retry_at
    }

    /// Notes that the server does not answer look-ups, as one that only shares the protocol may not.
    /// Gives true if that was not known before.
    pub(crate) fn back_off(&self, now: Moment) -> bool {
        std::mem::replace(&mut self.known.write().retry_at, now + REFRESH_AFTER)
            == Moment::default()
    }

    /// Looks up the names of `texts` that are not known yet.
    pub(crate) async fn learn(&self, session: &dyn Session, texts: &[Arc<Sql>]) -> Result<()> {
        let stamp = || (self.version.load(Relaxed), self.expirations.load(Relaxed));
        let (before, missing) = (stamp(), self.missing(texts));
        let is_known = |name: &Name| self.known.read().entries.contains_key(name);
        let fetched = fetch(session, missing, is_known).await?;
        let mut known = self.known.write();
        // What was fetched before a schema change must not be added after it.
        if !fetched.is_empty() && stamp() == before {
            known.fingerprint = None;
            for (name, entry) in fetched {
                known.entries.entry(name).or_insert(entry);
            }
        }
        Ok(())
    }

    fn missing(&self, texts: &[Arc<Sql>]) -> HashSet<Name> {
        let known = self.known.read();
        texts.iter().flat_map(|sql| assess(sql, &known.entries, &self.policy).missing).collect()
    }

    /// Learns the names of `texts`, and looks at all others again unless that has been begun `since`
    /// and is still trusted. The session must be outside any transaction, whose snapshot could show
    /// an old catalog.
    pub(crate) async fn refresh(
        &self,
        session: &dyn Session,
        clock: &Clock,
        texts: &[Arc<Sql>],
        since: Moment,
    ) -> Result<Change> {
        // Not for long, since whoever is refreshing may never be polled again.
        let patience = SLOW_REFRESH + self.refresh_time();
        let refreshing = tokio::time::timeout(patience, self.refreshing.lock()).await;
        if self.known.read().refreshed.0 >= since && !self.is_stale(clock.now()) {
            drop(refreshing);
            return self.learn(session, texts).await.map(|()| Change::Harmless);
        }
        self.look_up_all(session, clock, texts).await
    }

    async fn look_up_all(
        &self,
        session: &dyn Session,
        clock: &Clock,
        texts: &[Arc<Sql>],
    ) -> Result<Change> {
        let stamp = (clock.now(), self.expirations.load(Relaxed));
        let fingerprint = match self.refresh_time() >= SLOW_REFRESH {
            true => session.schema_fingerprint().await?,
            false => None,
        };
        if fingerprint.is_some() && fingerprint == self.known.read().fingerprint {
            self.trust(&mut self.known.write(), stamp);
            return self.learn(session, texts).await.map(|()| Change::Harmless);
        }
        let mut names = self.missing(texts);
        names.extend(self.known.read().entries.keys().cloned());
        let began = clock.now();
        let mut fresh = fetch(session, names, |_| false).await?;

        let mut known = self.known.write();
        known.refresh_time = clock.now() - began;
        // Another connection has begun later and ended sooner.
        if stamp.0 < known.refreshed.0 {
            return Ok(Change::Harmless);
        }
        let differs = |(name, entry): (&Name, &super::entry::Entry)| {
            known.entries.get(name).is_some_and(|old| old.digest != entry.digest)
        };
        let has_changed = fresh.iter().any(differs);
        let change = match has_changed && outdates_sessions(&known.entries, &fresh, &self.policy) {
            true => Change::OutdatesSessions,
            false => Change::Harmless,
        };
        // It may have changed an object that no entry shows, such as one that a literal names.
        let follows_own_ddl = stamp.1 != known.refreshed.1;
        let most = if follows_own_ddl { MAX_NAMES_AFTER_DDL } else { MAX_NAMES };
        let is_too_large = fresh.len() > most;
        if is_too_large {
            // The open sessions have compiled these, so a later change to one must still be seen.
            let kept: HashSet<_> = compiled_in_sessions(&fresh).into_iter().cloned().collect();
            fresh.retain(|name, _| name.is_database() || kept.contains(name));
        }
        if has_changed || is_too_large || follows_own_ddl {
            known.entries.clear();
            self.version.store(next_version(), Relaxed);
        }
        // Names that were learnt meanwhile may be older than the fingerprint.
        let is_all = known.entries.keys().all(|name| fresh.contains_key(name));
        known.fingerprint = fingerprint.filter(|_| is_all);
        known.entries.extend(fresh);
        self.trust(&mut known, stamp);
        Ok(change)
    }

    fn trust(&self, known: &mut Known, stamp @ (began, expirations): (Moment, u64)) {
        known.refreshed = stamp;
        if expirations == self.expirations.load(Relaxed) {
            self.trusted_until.set(began + TRUSTED_FOR);
            self.refresh_at.set(began + REFRESH_AFTER);
        }
    }
}
