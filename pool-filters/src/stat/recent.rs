//! The latest slow and failed runs.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use pool_core::filter::{Ending, Outcome, Statement};

use super::histogram::millis;
use super::report::{ErrorReport, RunReport, now_ms};
use crate::shape_id::ShapeId;
use crate::text::{BRIEF, abridge, error_code};

pub(super) struct Recent {
    most: usize,
    runs: Mutex<VecDeque<Arc<RunReport>>>,
}

impl Recent {
    pub(super) fn new(most: usize) -> Self {
        Self { most, runs: Mutex::default() }
    }

    pub(super) fn push(&self, run: &Arc<RunReport>) {
        let mut runs = self.runs.lock();
        runs.push_front(run.clone());
        runs.truncate(self.most);
    }

    pub(super) fn list(&self) -> Vec<RunReport> {
        self.runs.lock().iter().map(|run| RunReport::clone(run)).collect()
    }

    pub(super) fn clear(&self) {
        self.runs.lock().clear();
    }
}

impl RunReport {
    pub(super) fn new(
        id: ShapeId,
        statement: &Statement<'_>,
        outcome: &Outcome<'_>,
        scope: Option<&str>,
    ) -> Self {
        Self {
            id,
            sql: abridge(statement.sql().shape(), BRIEF),
            at_ms: now_ms(),
            site: statement.borrow_site().to_string(),
            scope: scope.map(str::to_owned),
            server_ms: millis(outcome.server_time.as_nanos()),
            reading_ms: millis(outcome.reading_time.as_nanos()),
            rows_read: outcome.rows_read,
            rows_changed: outcome.rows_changed,
            dropped: matches!(outcome.ending, Ending::Dropped),
            error: outcome.error().map(|error| ErrorReport {
                kind: error.kind().as_str().to_owned(),
                code: error_code(error),
                message: abridge(error.redacted(), BRIEF),
            }),
        }
    }
}
