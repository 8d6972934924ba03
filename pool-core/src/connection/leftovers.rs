//! What a borrower's statements leave for the pool to deal with after the return.

use std::sync::Arc;

use crate::definition::Assessment;
use crate::sql::Dialect;
use crate::text_cache::Sql;

/// With more texts than this that could not be looked up, the session just counts as dirty.
const MAX_UNCERTAIN: usize = 256;

/// Why a session is reset.
#[derive(Clone)]
pub(super) enum ResetReason {
    Statement(Arc<Sql>),
    RawUse,
    /// `session_reset = "always"`.
    Setting,
    /// `ROLLBACK` did not end its transaction.
    Transaction,
}

#[derive(Default)]
pub(super) struct Leftovers {
    /// The first thing that made the session dirty.
    pub(super) reset: Option<ResetReason>,
    /// Statements that ran when the catalog could not be asked. Any may turn out to be dirty.
    pub(super) uncertain: Vec<Arc<Sql>>,
    /// The catalog must be refreshed before the connection is lent again.
    pub(super) needs_refresh: bool,
}

impl Leftovers {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.reset.is_none() && self.uncertain.is_empty() && !self.needs_refresh
    }

    /// Notes a statement that has run, or may have.
    #[inline]
    pub(super) fn add(&mut self, sql: &Arc<Sql>, assessment: &Assessment) {
        if assessment.effects.dirties_session || !assessment.is_certain {
            self.add_unclean(sql, assessment);
        }
    }

    fn add_unclean(&mut self, sql: &Arc<Sql>, assessment: &Assessment) {
        let effects = &assessment.effects;
        // Dynamic SQL may be DDL. On MySQL that cannot run where a commit cannot.
        self.needs_refresh |= assessment.is_certain
            && effects.is_opaque
            && (effects.may_commit || sql.syntax().dialect == Dialect::Postgres);
        let is_listed = || self.uncertain.iter().any(|listed| Arc::ptr_eq(listed, sql));
        let is_full = self.uncertain.len() == MAX_UNCERTAIN;
        if !assessment.is_certain && !is_full && !is_listed() {
            self.uncertain.push(sql.clone());
        }
        if assessment.is_certain || is_full || sql.analysis().own_effects().dirties_session {
            self.reset.get_or_insert_with(|| ResetReason::Statement(sql.clone()));
        }
    }
}
