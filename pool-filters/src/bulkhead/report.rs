//! What `bulkhead` reports.

use pool_core::report::Report;
use serde::{Deserialize, Serialize};

use crate::shape_id::ShapeId;

/// `"filters"` > `"bulkhead"` in a pool's report.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct BulkheadReport {
    /// The connections that one slow shape may occupy.
    pub share: usize,
    /// Calls refused.
    pub refused: u64,
    /// Runs cancelled.
    pub cancelled: u64,
    /// The shapes that count as slow now.
    pub slow: Vec<SlowShape>,
}

impl BulkheadReport {
    /// The bulkhead's part of a pool's report. `None` if the pool has not started or has none.
    pub fn of(report: &Report) -> Option<Self> {
        Self::deserialize(report.filters.get("bulkhead")?).ok()
    }
}

/// A shape whose runs have become slow.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SlowShape {
    /// Its id, as in `stat`.
    pub id: ShapeId,
    /// The shape, in at most 400 bytes.
    pub sql: String,
    /// The connections that it occupies.
    pub connections: usize,
    /// Whether it is limited to its share. It is not limited while nothing else wants the pool.
    pub limited: bool,
}
