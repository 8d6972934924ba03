//! Fault scenarios and a soak, on real servers.
//!
//! A [`Row`] is one kind of fault, and each of its [`Scenario`]s is one form of it. The same code
//! runs as tests and behind `cargo xtask faults`; only the [`Pace`] differs.
//!
//! To add a scenario, write an `async fn(&Stage) -> anyhow::Result<()>` in a module under `rows`, and
//! name it in that module's `ROWS`. The runner gives it a database of its own, and afterwards checks
//! that each pool made with `Stage::pool` can lend four connections and agrees with the server.

mod bystanders;
mod expect;
mod rows;
mod scenario;
pub mod soak;
mod sql;
mod stage;
mod ways;

pub use self::rows::rows;
pub use self::scenario::{Outcome, Row, Scenario, run_isolated};
pub use self::sql::Sql;
pub use self::stage::{MAX_ACTIVE, MAX_WAIT, Pace};

/// Counts the process's heap, for the scenarios that bound memory.
#[global_allocator]
static HEAP: peak_alloc::PeakAlloc = peak_alloc::PeakAlloc;
