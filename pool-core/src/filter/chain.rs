//! Calls one pool's filters in order, and contains their panics.

use std::borrow::Cow;
use std::panic::{AssertUnwindSafe, Location, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;

use super::{Filter, FilterList, Outcome, Setup, Sql, Statement};
use crate::clock::{AtomicMoment, Moment};
use crate::{Config, Error, ErrorKind, Result, Status};

/// Some of a chain's filters, by their places in it.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct FilterSet(u64);

impl FilterSet {
    pub(crate) const ALL: Self = Self(u64::MAX);
    const CAPACITY: usize = u64::BITS as usize;

    #[inline]
    pub(crate) fn insert(&mut self, place: usize) {
        self.0 |= 1 << place;
    }

    #[inline]
    fn contains(self, place: usize) -> bool {
        self.0 & (1 << place) != 0
    }
}

struct Link {
    name: String,
    filter: Arc<dyn Filter>,
    has_gate: bool,
    tick_interval: Duration,
    next_tick: AtomicMoment,
}

#[derive(Default)]
pub(crate) struct Chain {
    links: Vec<Link>,
    has_gates: bool,
}

fn panicked(name: &str) -> Error {
    tracing::error!(filter = name, "a filter panicked");
    Error::new(ErrorKind::Filter, format!("the filter `{name}` panicked"))
}

fn blame(name: &str, error: Error) -> Error {
    let kind = error.kind();
    error.context(kind, format_args!("filter `{name}`"))
}

#[inline]
fn contain<T>(name: &str, hook: impl FnOnce() -> T) -> Result<T> {
    catch_unwind(AssertUnwindSafe(hook)).map_err(|_| panicked(name))
}

async fn contain_async<T>(name: &str, hook: impl Future<Output = T>) -> Result<T> {
    AssertUnwindSafe(hook).catch_unwind().await.map_err(|_| panicked(name))
}

impl Chain {
    /// Creates all the filters and then initialises each. If one fails, the earlier ones are closed.
    pub(crate) async fn start(mut setup: Setup<'_>) -> Result<Self> {
        let created = Self::create(setup.config)?;
        let mut chain = Self::default();
        for (name, filter) in created {
            let init = async {
                filter.init(&mut setup).await?;
                Ok((filter.has_gate(), filter.tick_interval().max(Duration::from_millis(1))))
            };
            match contain_async(&name, init).await.flatten() {
                Ok((has_gate, tick_interval)) => {
                    let next_tick = AtomicMoment::new(Moment::default() + tick_interval);
                    chain.has_gates |= has_gate;
                    chain.links.push(Link { name, filter, has_gate, tick_interval, next_tick });
                }
                Err(error) => {
                    chain.close().await;
                    return Err(blame(&name, error));
                }
            }
        }
        Ok(chain)
    }

    fn create(config: &Config) -> Result<Vec<(String, Arc<dyn Filter>)>> {
        let choices = FilterList::choose(config)?;
        if choices.len() > FilterSet::CAPACITY {
            return Err(Error::config(format!(
                "{} filters are more than the {} allowed",
                choices.len(),
                FilterSet::CAPACITY
            )));
        }
        let create = |choice: &super::registry::Choice| {
            let name = choice.name();
            let filter = contain(name, || choice.create(config))?;
            Ok((name.to_owned(), filter.map_err(|error| blame(name, error))?))
        };
        choices.iter().map(create).collect()
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.links.is_empty()
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.links.iter().map(|link| link.name.as_str())
    }

    /// Tells every filter of something, the outermost first.
    #[inline]
    pub(crate) fn tell(&self, hook: impl Fn(&dyn Filter)) {
        for link in &self.links {
            let _logged = contain(&link.name, || hook(&*link.filter));
        }
    }

    /// Tells every filter that something has ended, the innermost first.
    #[inline]
    pub(crate) fn tell_in_reverse(&self, hook: impl Fn(&dyn Filter)) {
        for link in self.links.iter().rev() {
            let _logged = contain(&link.name, || hook(&*link.filter));
        }
    }

    #[inline]
    fn except(&self, skipped: FilterSet) -> impl Iterator<Item = (usize, &Link)> {
        self.links.iter().enumerate().filter(move |&(place, _)| !skipped.contains(place))
    }

    pub(crate) async fn before_connect(&self) -> Result<()> {
        for link in &self.links {
            contain_async(&link.name, async { link.filter.before_connect().await }).await??;
        }
        Ok(())
    }

    #[inline]
    pub(crate) fn rewrite<'a>(&self, sql: &'a str, skipped: FilterSet) -> Result<Cow<'a, str>> {
        let mut sql = Cow::Borrowed(sql);
        for (_, link) in self.except(skipped) {
            if let Some(rewritten) = contain(&link.name, || link.filter.rewrite(&sql))? {
                sql = Cow::Owned(rewritten);
            }
        }
        Ok(sql)
    }

    #[inline]
    pub(crate) fn has_gates(&self) -> bool {
        self.has_gates
    }

    pub(crate) async fn gate(&self, sql: &Sql, skipped: FilterSet) -> Result<()> {
        for (_, link) in self.except(skipped) {
            if link.has_gate {
                contain_async(&link.name, async { link.filter.gate(sql).await }).await??;
            }
        }
        Ok(())
    }

    /// Adds to `passed` each filter that lets the statement pass, and so must hear of its end.
    #[inline]
    pub(crate) fn before_statement(
        &self,
        mut statement: Statement<'_>,
        skipped: FilterSet,
        passed: &mut FilterSet,
    ) -> Result<()> {
        for (place, link) in self.except(skipped) {
            statement.filter = place;
            contain(&link.name, || link.filter.before_statement(&mut statement))??;
            passed.insert(place);
        }
        Ok(())
    }

    #[inline]
    pub(crate) fn after_statement(
        &self,
        mut statement: Statement<'_>,
        outcome: &Outcome<'_>,
        passed: FilterSet,
    ) {
        for (place, link) in
            self.links.iter().enumerate().rev().filter(|&(place, _)| passed.contains(place))
        {
            statement.filter = place;
            let _logged =
                contain(&link.name, || link.filter.after_statement(&mut statement, outcome));
        }
    }

    /// Ticks the filters that are due, and tells when the next one is.
    pub(crate) fn tick(
        &self,
        now: Moment,
        status: impl Fn() -> Status,
        waiters: impl Fn() -> Vec<&'static Location<'static>>,
    ) -> Moment {
        for link in self.links.iter().filter(|link| link.next_tick.get() <= now) {
            link.next_tick.set(now + link.tick_interval);
            let mut sites = waiters();
            sites.sort_unstable_by_key(|&site| std::ptr::from_ref(site));
            sites.dedup_by_key(|site| std::ptr::from_ref(*site));
            if !sites.is_empty() {
                let _logged = contain(&link.name, || link.filter.on_queue(&sites));
            }
            let _logged = contain(&link.name, || link.filter.on_tick(&status()));
        }
        self.links.iter().map(|link| link.next_tick.get()).min().unwrap_or(Moment::NEVER)
    }

    pub(crate) fn reports(&self) -> serde_json::Map<String, serde_json::Value> {
        let report = |link: &Link| contain(&link.name, || link.filter.report()).unwrap_or_default();
        self.links.iter().map(|link| (link.name.clone(), report(link))).collect()
    }

    pub(crate) async fn close(&self) {
        for link in self.links.iter().rev() {
            let _logged = contain_async(&link.name, async { link.filter.close().await }).await;
        }
    }
}
