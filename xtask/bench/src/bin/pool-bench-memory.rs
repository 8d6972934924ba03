//! Counts allocations. A program of its own, because its allocator would slow whatever is timed.

use anyhow::Result;
use pool_bench::{Memory, null, statement};

const RUNS: u64 = 250_000;

fn main() -> Result<()> {
    // One thread, since the counter sees only its own.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let pool = runtime.block_on(null::Pool::connect(null::config("stat,wall")))?;
    let connection = runtime.block_on(pool.get())?;
    let measure = |runs: &mut dyn Iterator<Item = std::borrow::Cow<'_, str>>| {
        let mut outcome = Ok(());
        let run_all = async {
            for sql in runs {
                connection.query(&sql).await?;
            }
            anyhow::Ok(())
        };
        let counts = allocation_counter::measure(|| outcome = runtime.block_on(run_all));
        outcome.map(|()| counts)
    };

    let seen = statement(u64::MAX);
    let repeat = || std::iter::repeat_n(seen.as_str().into(), RUNS as usize);
    let mut live = measure(&mut repeat())?.bytes_current;
    let allocations_per_run = measure(&mut repeat())?.count_total as f64 / RUNS as f64;
    let mut live_mib = Vec::new();
    for quarter in 0..4 {
        live += measure(
            &mut (quarter * RUNS..(quarter + 1) * RUNS).map(|number| statement(number).into()),
        )?
        .bytes_current;
        live_mib.push(live as f64 / f64::from(1 << 20));
    }
    println!("{}", serde_json::to_string(&Memory { allocations_per_run, live_mib })?);
    Ok(())
}
