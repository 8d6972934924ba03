//! The table of faults, one module for each family of rows.

mod caches;
mod failover;
mod holders;
mod lifecycle;
mod outages;
mod pipelined;
mod results;
mod runaways;
mod sessions;
mod silence;
mod streams;
mod timeouts;
mod transactions;

use crate::Row;

/// Every row, in order.
pub fn rows() -> Vec<&'static Row> {
    let families = [
        caches::ROWS,
        failover::ROWS,
        holders::ROWS,
        lifecycle::ROWS,
        outages::ROWS,
        pipelined::ROWS,
        results::ROWS,
        runaways::ROWS,
        sessions::ROWS,
        silence::ROWS,
        streams::ROWS,
        timeouts::ROWS,
        transactions::ROWS,
    ];
    let mut rows: Vec<_> = families.into_iter().flatten().collect();
    rows.sort_by_key(|row| row.number);
    rows
}
