//! Throwaway database servers and the means to make them misbehave.
//!
//! ```no_run
//! use pool_testkit::{Flavor, TestDb, on_each_server};
//!
//! async fn a_new_login_has_no_sessions(flavor: Flavor) {
//!     let db = TestDb::new(flavor).await;
//!     assert!(db.sessions().await.is_empty());
//! }
//!
//! on_each_server!(a_new_login_has_no_sessions);
//! # fn main() {}
//! ```
//!
//! What a test calls panics with the cause when it fails, which fails that test. What `xtask`
//! calls returns a `Result`.

mod client;
pub mod fake;
mod flavor;
mod harness;
mod install;
mod mysql_proxy;
mod programs;
mod proxy;
mod replication;
mod server;
mod test_db;
mod tool;

pub use client::Rows;
pub use flavor::Flavor;
pub use harness::eventually;
#[doc(hidden)]
pub use harness::run_test;
pub use install::ensure_installed;
pub use mysql_proxy::MySqlProxy;
pub use proxy::{Lose, Proxy};
pub use replication::Pair;
pub use server::certificates::{Authority, Identity};
pub use server::extensions::Extensions;
pub use server::pgbouncer::PgBouncer;
pub use server::{Server, ServerBuilder};
pub use test_db::{Session, TestDb};
pub use tool::Tool;
