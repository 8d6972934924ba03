//! What the pool did, from its report.

use anyhow::{Context, Result};
use pool_filters::stat::StatReport;

const TOP: usize = 8;
const SQL_WIDTH: usize = 60;

pub(crate) fn print(pool: &pool_core::Pool) -> Result<()> {
    let report = pool.report();
    let counters = &report.counters;
    println!("\nWhat the pool did");
    println!(
        "   borrows      {}, of which {} waited and {} timed out",
        counters.borrows, counters.waits, counters.borrow_timeouts
    );
    println!(
        "   connections  {} opened, {} closed",
        counters.opened,
        counters.closed.values().sum::<u64>()
    );
    println!(
        "   statements   {} timed out, {} cancels sent to the server",
        counters.statement_timeouts, counters.cancels
    );

    let mut statements = StatReport::of(&report).context("the stat filter is off")?.statements;
    statements.sort_by(|a, b| b.figures.latency.total_ms.total_cmp(&a.figures.latency.total_ms));
    println!("\nTop statements by time");
    println!(
        "   {:>6} {:>6} {:>9} {:>10} {:>8} {:>8}  statement",
        "runs", "errors", "server ms", "reading ms", "p99 ms", "rows"
    );
    for statement in statements.iter().take(TOP) {
        let figures = &statement.figures;
        println!(
            "   {:>6} {:>6} {:>9.0} {:>10.0} {:>8.1} {:>8}  {:.SQL_WIDTH$}",
            figures.count,
            figures.errors,
            figures.server_ms,
            figures.reading_ms,
            figures.latency.p99_ms,
            figures.rows_read + figures.rows_changed,
            statement.sql,
        );
    }
    Ok(())
}
