//! What depends only on a statement's text, worked out once for each text.

use std::any::Any;
use std::fmt;
use std::hash::BuildHasher;
use std::sync::{Arc, OnceLock};

use crossbeam_utils::atomic::AtomicCell;
use foldhash::fast::{FixedState, RandomState};
use quick_cache::sync::{Cache, DefaultLifecycle};
use quick_cache::{OptionsBuilder, Weighter};

use crate::definition::Assessment;
use crate::sql::{Analysis, Effects, Syntax};

/// The cache's budget. It is scan-resistant, so a flood of one-off texts does not push out hot ones.
const BUDGET_BYTES: u64 = 8 << 20;

/// Each shard gets an equal part of the budget, and keeps no text that outweighs its part. So their
/// number is fixed, where by default it grows with the cores. Texts of up to 480 KiB are kept.
const SHARDS: usize = 8;

/// A statement's text, with what is known about it. `Debug` shows only its shape.
pub struct Sql {
    text: Box<str>,
    hash: u64,
    syntax: Syntax,
    analysis: Analysis,
    /// What the catalog last said about it. That holds while the catalog has the same version.
    pub(crate) assessment: AtomicCell<Assessment>,
    memos: OnceLock<Box<Memo>>,
}

/// One link of a list that only grows, and so is read without a lock.
struct Memo {
    owner: usize,
    value: Box<dyn Any + Send + Sync>,
    next: OnceLock<Box<Memo>>,
}

impl Sql {
    /// The exact text, literals and all. Keep it out of logs.
    #[inline]
    pub fn text(&self) -> &str {
        &self.text
    }

    /// The text with literals replaced and lists folded: fit for logs, and the same for all runs of
    /// one statement.
    pub fn shape(&self) -> &str {
        self.analysis.shape(&self.text)
    }

    /// Its kind, the objects that it names, and what the text alone shows of its effects.
    #[inline]
    pub fn analysis(&self) -> &Analysis {
        &self.analysis
    }

    /// The session's quoting rules, under which the server reads the text.
    #[inline]
    pub fn syntax(&self) -> Syntax {
        self.syntax
    }

    /// What running it may do, as far as the text shows.
    #[inline]
    pub fn effects(&self) -> &Effects {
        self.analysis.effects()
    }

    #[inline]
    pub(crate) fn hash(&self) -> u64 {
        self.hash
    }

    /// The shape, cut to fit a log line.
    pub(crate) fn summary(&self) -> String {
        const LONGEST: usize = 200;
        let mut letters =
            self.shape().chars().map(|letter| if letter.is_control() { ' ' } else { letter });
        let mut summary: String = letters.by_ref().take(LONGEST).collect();
        summary.extend(letters.next().map(|_| '…'));
        summary
    }

    #[inline]
    pub(crate) fn memo<T: Any + Send + Sync>(
        &self,
        owner: usize,
        work_out: impl FnOnce(&Self) -> T,
    ) -> &T {
        let find = || {
            let memos = std::iter::successors(self.memos.get(), |memo| memo.next.get());
            memos.filter(|memo| memo.owner == owner).find_map(|memo| memo.value.downcast_ref())
        };
        find().unwrap_or_else(|| {
            // If two threads race here both are added, and both then use the first.
            let mut memo =
                Box::new(Memo { owner, value: Box::new(work_out(self)), next: OnceLock::new() });
            let mut link = &self.memos;
            while let Err(refused) = link.set(memo) {
                memo = refused;
                link = &link.wait().next;
            }
            find().expect("it was just added")
        })
    }
}

impl fmt::Debug for Sql {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Sql").field(&self.summary()).finish()
    }
}

#[derive(Clone)]
struct ByBytes;

impl Weighter<u64, Arc<Sql>> for ByBytes {
    /// The text, its shape, its references, and an allowance for the filters' memos.
    fn weight(&self, _: &u64, sql: &Arc<Sql>) -> u64 {
        (2 * sql.text.len() + size_of_val(sql.analysis.references()) + 1024) as u64
    }
}

pub(crate) struct TextCache {
    texts: Cache<u64, Arc<Sql>, ByBytes, FixedState>,
    hasher: RandomState,
}

impl TextCache {
    pub(crate) fn new() -> Self {
        let usual_texts = 4096;
        let options = OptionsBuilder::new()
            .shards(SHARDS)
            .estimated_items_capacity(usual_texts)
            .weight_capacity(BUDGET_BYTES)
            .build();
        let texts = Cache::with_options(
            options.expect("the options are complete"),
            ByBytes,
            FixedState::default(),
            DefaultLifecycle::default(),
        );
        Self { texts, hasher: RandomState::default() }
    }

    #[inline]
    pub(crate) fn get(&self, text: &str, syntax: Syntax) -> Arc<Sql> {
        let hash = self.hasher.hash_one((text, syntax));
        match self.texts.get(&hash) {
            Some(sql) if *sql.text == *text && sql.syntax == syntax => sql,
            _ => {
                let analysis = Analysis::of(text, syntax);
                let sql = Arc::new(Sql {
                    text: text.into(),
                    hash,
                    syntax,
                    assessment: AtomicCell::new(Assessment::of_text(*analysis.effects())),
                    analysis,
                    memos: OnceLock::new(),
                });
                self.texts.insert(hash, sql.clone());
                sql
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sql::Dialect;

    #[test]
    fn a_long_text_is_kept_on_any_machine() {
        let (cache, syntax) = (TextCache::new(), Syntax::new(Dialect::Postgres));
        let text = format!("SELECT '{}'", "a".repeat(480 << 10));
        assert!(Arc::ptr_eq(&cache.get(&text, syntax), &cache.get(&text, syntax)));
        assert_eq!(cache.texts.num_shards(), SHARDS);
    }
}
