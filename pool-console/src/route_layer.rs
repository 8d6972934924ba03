//! Attributes statements to the route whose handler ran them.

use std::pin::Pin;
use std::task::{Context, Poll};

use axum::extract::MatchedPath;
use axum::http::Request;
use pool_filters::stat::Scope;
use tower_layer::Layer;
use tower_service::Service;

/// Other methods are grouped as `OTHER`. A client can send any method name, and each would
/// otherwise take a row in the table of scopes.
const METHODS: [&str; 9] =
    ["GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS", "CONNECT", "TRACE"];

/// Runs each request in a [`Scope`] named after its method and matched route, such as
/// `GET /orders/{id}`. The raw path is never used.
///
/// Add it with `Router::layer`, after the routes. It counts the statements of the pools that have
/// the `stat` filter.
#[derive(Debug, Clone, Copy, Default)]
pub struct RouteLayer {
    repeat_threshold: Option<u64>,
}

impl RouteLayer {
    /// A layer for which 10 runs of one statement in a request are an N+1.
    pub fn new() -> Self {
        Self::default()
    }

    /// Counts this many runs of one statement in a request as an N+1.
    #[must_use]
    pub fn repeat_threshold(self, runs: u64) -> Self {
        Self { repeat_threshold: Some(runs) }
    }
}

impl<S> Layer<S> for RouteLayer {
    type Service = RouteService<S>;

    fn layer(&self, inner: S) -> Self::Service {
        RouteService { inner, settings: *self }
    }
}

/// The service that [`RouteLayer`] makes.
#[derive(Debug, Clone)]
pub struct RouteService<S> {
    inner: S,
    settings: RouteLayer,
}

impl<S, B> Service<Request<B>> for RouteService<S>
where
    S: Service<Request<B>, Future: Send + 'static>,
{
    type Response = S::Response;
    type Error = S::Error;
    type Future = Pin<Box<dyn Future<Output = Result<S::Response, S::Error>> + Send>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let method = METHODS.into_iter().find(|known| request.method() == *known);
        let route = request.extensions().get().map_or("(no route)", MatchedPath::as_str);
        let name = format!("{} {route}", method.unwrap_or("OTHER"));
        let scope = match self.settings.repeat_threshold {
            Some(runs) => Scope::with_repeat_threshold(&name, runs),
            None => Scope::new(&name),
        };
        Box::pin(scope.run(self.inner.call(request)))
    }
}
