//! A driver for a simulated server, to test the pool's logic under tokio's paused time.
//!
//! Every [`Step`] can be scripted to succeed, fail, take time or hang. The server notices when the
//! pool breaks a lending rule, and fails the test when it is dropped. No socket is opened.
//!
//! ```
//! use pool_testkit::fake::{Act, Pool, Server, Step};
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)] async fn main() {
//! let server = Server::new();
//! let pool = Pool::connect(server.config()).await.unwrap();
//! server.once(Step::Statement, Act::HANG);
//! let error = pool.execute("SELECT 1").await.unwrap_err();
//! assert_eq!(error.kind(), pool_core::ErrorKind::QueryTimeout);
//! # }
//! ```

mod client;
mod driver;
mod script;
mod server;
mod session;

pub use self::client::{Connection, Pool, Rows};
pub use self::script::{Act, Step, sqlstate};
pub use self::server::{Request, Server};
