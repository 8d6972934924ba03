//! The data routes. All of them are behind the guard.

mod actions;
mod pools;
mod statements;

use std::cell::OnceCell;
use std::sync::Arc;

use axum::extract::{FromRequestParts, Query, State};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use pool_core::{Pool, PoolId};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::error::{ApiError, Result};
use crate::monitor::{PoolSnapshot, Snapshot};
use crate::{App, prometheus};

pub(crate) fn routes() -> Router<Arc<App>> {
    Router::new()
        .route("/api/session", get(session))
        .route("/api/pools", get(pools::list))
        .route("/api/history", get(pools::history))
        .route("/api/connections", get(pools::connections))
        .route("/api/settings", get(pools::settings))
        .route("/api/filters", get(pools::filters))
        .route("/api/wall", get(pools::wall))
        .route("/api/statements", get(statements::list))
        .route("/api/statements/{id}", get(statements::detail))
        .route("/api/slow", get(statements::slow))
        .route("/api/failed", get(statements::failed))
        .route("/api/routes", get(statements::routes))
        .route("/metrics", get(metrics))
        .route("/api/pools/{pool}/statements/{id}/cancel", post(actions::cancel))
        .route("/api/pools/{pool}/connections/{id}/retire", post(actions::retire))
        .route("/api/pools/{pool}/retire", post(actions::retire_all))
        .route("/api/pools/{pool}/reset", post(actions::reset))
        .route("/api/routes/reset", post(actions::reset_routes))
}

async fn session(State(app): State<Arc<App>>) -> Response {
    Json(json!({ "actions": app.actions, "login": app.guard.has_login() })).into_response()
}

async fn metrics(request: DataRequest) -> Result<Response> {
    let content_type = [(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")];
    request.answer(move |view| (content_type, prometheus::text(&view.read())).into_response()).await
}

/// A request for data, about one pool (`?pool=ID`) or all.
struct DataRequest {
    app: Arc<App>,
    only: Option<PoolId>,
}

impl FromRequestParts<Arc<App>> for DataRequest {
    type Rejection = ApiError;

    async fn from_request_parts(request: &mut Parts, app: &Arc<App>) -> Result<Self> {
        #[derive(Deserialize)]
        struct Choice {
            pool: Option<PoolId>,
        }
        let Query(Choice { pool }) = Query::try_from_uri(&request.uri)
            .map_err(|error| ApiError::new(StatusCode::BAD_REQUEST, error.body_text()))?;
        Ok(Self { app: app.clone(), only: pool })
    }
}

impl DataRequest {
    /// Builds the response on a blocking thread, so that it does not hold up the application's
    /// tasks.
    async fn answer(
        self,
        build: impl FnOnce(&View<'_>) -> Response + Send + 'static,
    ) -> Result<Response> {
        if let Some(id) = self.only {
            find_pool(id)?;
        }
        let work = move || {
            let (app, only, pools) = (&*self.app, self.only, pool_core::pools());
            build(&View { app, only, pools, snapshot: OnceCell::new() })
        };
        tokio::task::spawn_blocking(work).await.map_err(ApiError::internal)
    }
}

/// The pools that a request asks about.
struct View<'a> {
    app: &'a App,
    only: Option<PoolId>,
    pools: Vec<Pool>,
    snapshot: OnceCell<Arc<Snapshot>>,
}

impl View<'_> {
    fn includes(&self, pool: &Pool) -> bool {
        self.only.is_none_or(|id| id == pool.id())
    }

    fn pools(&self) -> impl Iterator<Item = &Pool> {
        self.pools.iter().filter(|pool| self.includes(pool))
    }

    fn snapshot(&self) -> &Snapshot {
        self.snapshot.get_or_init(|| self.app.monitor.read(&self.pools))
    }

    /// Each pool with its reports.
    fn read(&self) -> Vec<(&Pool, &PoolSnapshot)> {
        let all = self.pools.iter().zip(&self.snapshot().pools);
        all.filter(|(pool, _)| self.includes(pool)).collect()
    }
}

/// An item of a list, with the id of its pool.
#[derive(Serialize)]
struct InPool<T> {
    pool: PoolId,
    #[serde(flatten)]
    item: T,
}

fn json_list(items: impl IntoIterator<Item: Serialize>) -> Response {
    Json(Vec::from_iter(items)).into_response()
}

fn find_pool(id: PoolId) -> Result<Pool> {
    let pool = pool_core::pools().into_iter().find(|pool| pool.id() == id);
    pool.ok_or_else(|| ApiError::not_found(format!("there is no open pool with the id {id}")))
}
