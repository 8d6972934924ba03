//! A web console for every pool in the process, with a JSON API and Prometheus metrics.
//!
//! On a loopback port of its own, it generates a token and prints its link:
//!
//! ```no_run
//! # async fn example() -> std::io::Result<()> {
//! pool_console::serve(9090).await?;
//! # Ok(()) }
//! ```
//!
//! Or inside an application's router, under any path:
//!
//! ```
//! # use axum::{Router, routing::get};
//! # let token = "a long random text";
//! use pool_console::{Console, RouteLayer};
//!
//! let app: Router = Router::new()
//!     .route("/orders/{id}", get(|| async { "an order" }))
//!     .layer(RouteLayer::new())
//!     .nest("/admin/pools", Console::new().token(token).allow_actions().router());
//! ```
//!
//! There is no router without a token or a guard:
//!
//! ```compile_fail,E0599
//! let app: axum::Router = pool_console::Console::new().router();
//! ```

mod api;
mod assets;
mod error;
mod findings;
mod guard;
mod monitor;
mod prometheus;
mod route_layer;
mod server;

use std::io;
use std::sync::Arc;

use axum::Router;
use axum::http::request::Parts;
use axum::middleware::map_response;

pub use self::guard::Guard;
use self::monitor::Monitor;
pub use self::route_layer::{RouteLayer, RouteService};
pub use self::server::Server;

/// Builds the console. It needs a [`token`](Self::token) or a [`guard`](Self::guard) before it
/// gives a [`router`](Self::router).
#[derive(Debug, Clone)]
#[must_use]
pub struct Console<G = NoGuard> {
    guard: G,
    actions: bool,
}

/// The state of a [`Console`] that has neither a token nor a guard yet.
#[derive(Debug, Clone, Copy)]
pub struct NoGuard;

/// Serves a read-only console on this loopback port: [`Console::serve`] with the defaults.
///
/// # Errors
///
/// Fails if the port cannot be bound, as when it is in use, or if the operating system gives no
/// random bytes for the token.
///
/// # Panics
///
/// Panics outside a tokio runtime that has I/O enabled.
pub async fn serve(port: u16) -> io::Result<Server> {
    Console::new().serve(port).await
}

impl Default for Console {
    fn default() -> Self {
        Self::new()
    }
}

impl<G> Console<G> {
    /// Lets visitors cancel statements, retire connections and reset statistics.
    pub fn allow_actions(mut self) -> Self {
        self.actions = true;
        self
    }
}

impl Console {
    /// A console that allows no actions.
    pub fn new() -> Self {
        Self { guard: NoGuard, actions: false }
    }

    /// Admits those who know `token`, which should be long and random. White space around it is
    /// ignored. An empty one admits nobody, and is logged as an error.
    pub fn token(self, token: impl AsRef<str>) -> Console<Guard> {
        Console { guard: Guard::token(token.as_ref()), actions: self.actions }
    }

    /// Admits the requests for which `admits` returns true. It sees the headers, and the extensions
    /// that the application's own layers have added.
    ///
    /// ```
    /// # #[derive(Clone)] struct User { is_admin: bool }
    /// let console = pool_console::Console::new().guard(|request| async move {
    ///     request.extensions.get::<User>().is_some_and(|user| user.is_admin)
    /// });
    /// ```
    pub fn guard<F>(self, admits: impl Fn(Parts) -> F + Send + Sync + 'static) -> Console<Guard>
    where
        F: Future<Output = bool> + Send + 'static,
    {
        Console { guard: Guard::custom(admits), actions: self.actions }
    }

    /// Generates a token, serves on this loopback port (any free one for 0) in a background task,
    /// and prints the link, which holds the token, on standard error.
    ///
    /// # Errors
    ///
    /// Fails if the port cannot be bound, as when it is in use, or if the operating system gives no
    /// random bytes for the token.
    ///
    /// # Panics
    ///
    /// Panics outside a tokio runtime that has I/O enabled.
    pub async fn serve(self, port: u16) -> io::Result<Server> {
        let token = guard::random_secret()?;
        Server::start(self.token(&token), port, Some(&token)).await
    }
}

impl Console<Guard> {
    /// The pages, the API and `/metrics`. A thread samples the pools for the charts until the
    /// router and its clones are dropped.
    pub fn router<S: Clone + Send + Sync + 'static>(self) -> Router<S> {
        let app =
            Arc::new(App { guard: self.guard, actions: self.actions, monitor: Monitor::start() });
        assets::routes()
            .merge(guard::routes())
            .merge(guard::protect(api::routes(), &app))
            .layer(map_response(assets::with_security_headers))
            .with_state(app)
    }

    /// Serves on this loopback port (any free one for 0) in a background task, and prints the link,
    /// without the token, on standard error.
    ///
    /// # Errors
    ///
    /// Fails if the port cannot be bound, as when it is in use.
    ///
    /// # Panics
    ///
    /// Panics outside a tokio runtime that has I/O enabled.
    pub async fn serve(self, port: u16) -> io::Result<Server> {
        Server::start(self, port, None).await
    }
}

/// What the handlers share.
struct App {
    guard: Guard,
    actions: bool,
    monitor: Arc<Monitor>,
}
