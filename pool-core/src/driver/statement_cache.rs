//! Which prepared statements a connection keeps.

use std::fmt;
use std::hash::{BuildHasher, Hash};
use std::sync::Arc;

use foldhash::fast::FixedState;
use lru::LruCache;

use crate::filter::Sql;

/// The most text that one connection's statements may have together. The server's memory for a
/// prepared statement is many times its text.
const BUDGET_BYTES: usize = 1 << 20;

/// One connection's prepared statements `S`, least recently used out first. They are found by
/// their text and by their declared parameter types `T`.
pub struct StatementCache<S, T = ()> {
    entries: LruCache<u64, Entry<S, T>, FixedState>,
    capacity: usize,
    bytes: usize,
}

struct Entry<S, T> {
    sql: Arc<Sql>,
    types: Box<[T]>,
    statement: S,
}

impl<S, T: Clone + Eq + Hash> StatementCache<S, T> {
    /// A cache for up to `capacity` statements, which may be 0.
    pub fn new(capacity: usize) -> Self {
        Self { entries: LruCache::unbounded_with_hasher(FixedState::default()), capacity, bytes: 0 }
    }

    /// How many statements it keeps at most.
    pub fn capacity(&self) -> usize {
        self.capacity
    }

    #[inline]
    fn key(sql: &Sql, types: &[T]) -> u64 {
        if types.is_empty() {
            sql.hash()
        } else {
            sql.hash() ^ FixedState::default().hash_one(types)
        }
    }

    /// The statement, if it is kept.
    #[inline]
    pub fn get(&mut self, sql: &Arc<Sql>, types: &[T]) -> Option<&S> {
        let entry = self.entries.get(&Self::key(sql, types))?;
        let same = (Arc::ptr_eq(&entry.sql, sql) || entry.sql.text() == sql.text())
            && *entry.types == *types;
        same.then_some(&entry.statement)
    }

    /// Keeps a statement, and gives back those that must now be closed on the server: perhaps the
    /// new one itself.
    #[must_use]
    pub fn insert(&mut self, sql: &Arc<Sql>, types: &[T], statement: S) -> Vec<S> {
        if sql.text().len() > BUDGET_BYTES / 4 {
            return vec![statement];
        }
        let mut evicted = Vec::from_iter(self.remove(sql, types));
        self.bytes += sql.text().len();
        self.entries
            .put(Self::key(sql, types), Entry { sql: sql.clone(), types: types.into(), statement });
        while (self.entries.len() > self.capacity || self.bytes > BUDGET_BYTES)
            && let Some((_, entry)) = self.entries.pop_lru()
        {
            self.bytes -= entry.sql.text().len();
            evicted.push(entry.statement);
        }
        evicted
    }

    /// Forgets a statement, and gives it back to be closed.
    pub fn remove(&mut self, sql: &Sql, types: &[T]) -> Option<S> {
        let entry = self.entries.pop(&Self::key(sql, types))?;
        self.bytes -= entry.sql.text().len();
        Some(entry.statement)
    }

    /// Forgets all statements, and gives them back to be closed.
    pub fn clear(&mut self) -> Vec<S> {
        self.bytes = 0;
        std::iter::from_fn(|| self.entries.pop_lru()).map(|(_, entry)| entry.statement).collect()
    }
}

impl<S, T> fmt::Debug for StatementCache<S, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StatementCache").field("len", &self.entries.len()).finish_non_exhaustive()
    }
}
