//! What the timing program and the memory program share.

pub mod null;

use serde::{Deserialize, Serialize};

// Named so that they are linked.
use pool_filters as _;
use pool_sorters as _;

/// An ordinary statement of about 200 bytes. Each `number` gives a text and a shape of its own.
pub fn statement(number: u64) -> String {
    format!(
        "SELECT o.id, o.total AS t{number:012}, c.name FROM orders o JOIN customers c ON c.id = o.customer_id \
         WHERE o.status = 'open' AND o.placed_at > $1 AND c.region IN (1, 2, 3) ORDER BY o.id LIMIT 50"
    )
}

/// What the memory program prints, with `stat` and `wall` on.
#[derive(Debug, Serialize, Deserialize)]
pub struct Memory {
    /// Allocations for each run of a statement that has been seen before.
    pub allocations_per_run: f64,
    /// The live heap after each quarter of a million distinct statements, in MiB.
    pub live_mib: Vec<f64>,
}
