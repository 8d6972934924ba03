//! What depends only on a statement's text, worked out once for each text.

use std::any::Any;
use std::fmt;
use std::hash::BuildHasher;
use std::sync::{Arc, OnceLock};

use foldhash::fast::{FixedState, RandomState};
use quick_cache::Weighter;
use quick_cache::sync::{Cache, DefaultLifecycle};

use crate::sql::{self, Effects, Syntax};

/// The cache's budget. It is scan-resistant, so a flood of one-off texts does not push out hot ones.
const BUDGET_BYTES: u64 = 4 << 20;

/// A statement's text, with what is known about it. `Debug` shows only its shape.
pub struct Sql {
    text: Box<str>,
    hash: u64,
    syntax: Syntax,
    effects: Effects,
    shape: OnceLock<Box<str>>,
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
        self.shape.get_or_init(|| sql::shape(&self.text, self.syntax).into())
    }

    /// The session's quoting rules, under which the server reads the text.
    #[inline]
    pub fn syntax(&self) -> Syntax {
        self.syntax
    }

    /// What running it does to the session and the transaction.
    #[inline]
    pub fn effects(&self) -> &Effects {
        &self.effects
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
    /// The text, its shape, and an allowance for the filters' memos.
    fn weight(&self, _: &u64, sql: &Arc<Sql>) -> u64 {
        2 * sql.text.len() as u64 + 512
    }
}

pub(crate) struct TextCache {
    texts: Cache<u64, Arc<Sql>, ByBytes, FixedState>,
    hasher: RandomState,
    clean_functions: Vec<String>,
}

impl TextCache {
    pub(crate) fn new(clean_functions: Vec<String>) -> Self {
        let usual_texts = 4096;
        let texts = Cache::with(
            usual_texts,
            BUDGET_BYTES,
            ByBytes,
            FixedState::default(),
            DefaultLifecycle::default(),
        );
        Self { texts, hasher: RandomState::default(), clean_functions }
    }

    #[inline]
    pub(crate) fn get(&self, text: &str, syntax: Syntax) -> Arc<Sql> {
        let hash = self.hasher.hash_one((text, syntax));
        match self.texts.get(&hash) {
            Some(sql) if *sql.text == *text && sql.syntax == syntax => sql,
            _ => {
                let sql = Arc::new(Sql {
                    text: text.into(),
                    hash,
                    syntax,
                    effects: Effects::of(text, syntax, &self.clean_functions),
                    shape: OnceLock::new(),
                    memos: OnceLock::new(),
                });
                self.texts.insert(hash, sql.clone());
                sql
            }
        }
    }
}
