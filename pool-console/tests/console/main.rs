//! The console over HTTP and in a browser, with pools on real servers.
//!
//! All tests' pools are in one process, so each test asks about its own by id.

mod api;
mod chromium;
mod guard;
mod http;
mod metrics;
mod webdriver;

use std::net::Ipv4Addr;

use axum::Router;
use pool_console::Console;
use pool_core::Config;
use pool_either::Pool;
use pool_testkit::{Flavor, TestDb};
use tokio::net::TcpListener;
use tokio::task::JoinHandle;

use self::http::Client;

const TOKEN: &str = "correct-horse-battery-staple";
const NEST: &str = "/admin/pools";

/// Serves `app`, and gives its URL.
async fn serve(app: Router) -> String {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, app).into_future());
    url
}

/// A client without credentials, for `console` nested in an application.
async fn nested(console: Console<pool_console::Guard>) -> Client {
    Client::new(serve(Router::new().nest(NEST, console.router())).await + NEST)
}

/// A client with the token, for a console that allows actions.
async fn operator() -> Client {
    nested(Console::new().token(TOKEN).allow_actions()).await.bearer(TOKEN)
}

async fn connect(db: &TestDb, change: impl FnOnce(Config) -> Config) -> Pool {
    let config = Config::new(db.url()).name(db.name()).filters("stat").query_timeout(None);
    Pool::connect(change(config)).await.unwrap()
}

/// Runs a statement that outlasts the test. Its shape holds `AS nap`.
fn nap(pool: &Pool, flavor: Flavor) -> JoinHandle<pool_core::Result<()>> {
    let function = if flavor == Flavor::Postgres { "pg_sleep" } else { "SLEEP" };
    let (pool, sql) = (pool.clone(), format!("SELECT {function}(170) AS nap"));
    tokio::spawn(async move { pool.run(&sql).await })
}
