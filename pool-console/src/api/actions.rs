//! The routes that change something. Each is logged, and answers 204.

use std::sync::Arc;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use pool_core::{ConnectionId, PoolId, StatementId};
use tracing::info;

use super::find_pool;
use crate::App;
use crate::error::{ApiError, Result};

pub(super) async fn cancel(Path((pool, id)): Path<(PoolId, StatementId)>) -> Result<StatusCode> {
    let pool = find_pool(pool)?;
    if !pool.cancel(id, "an operator cancelled it in the console") {
        let message = "the statement has ended already, or is a COMMIT, which is never cancelled";
        return Err(ApiError::new(StatusCode::CONFLICT, message));
    }
    info!(target: "pool::console", pool = pool.name(), statement = id.get(), "statement cancelled");
    Ok(StatusCode::NO_CONTENT)
}

pub(super) async fn retire(Path((pool, id)): Path<(PoolId, ConnectionId)>) -> Result<StatusCode> {
    let pool = find_pool(pool)?;
    if !pool.retire(id) {
        return Err(ApiError::not_found(format!("the pool has no connection with the id {id}")));
    }
    info!(target: "pool::console", pool = pool.name(), connection = id.get(), "connection retired");
    Ok(StatusCode::NO_CONTENT)
}

pub(super) async fn retire_all(Path(pool): Path<PoolId>) -> Result<StatusCode> {
    let pool = find_pool(pool)?;
    pool.retire_all();
    info!(target: "pool::console", pool = pool.name(), "all connections retired");
    Ok(StatusCode::NO_CONTENT)
}

pub(super) async fn reset(
    State(app): State<Arc<App>>,
    Path(pool): Path<PoolId>,
) -> Result<StatusCode> {
    let pool = find_pool(pool)?;
    info!(target: "pool::console", pool = pool.name(), "statistics reset");
    clear(app, move || pool.reset_filter_reports()).await
}

pub(super) async fn reset_routes(State(app): State<Arc<App>>) -> Result<StatusCode> {
    info!(target: "pool::console", "route statistics reset");
    clear(app, pool_filters::stat::reset_scopes).await
}

/// Runs `reset` on a blocking thread, because it may have to wait for a snapshot that is being
/// taken.
async fn clear(app: Arc<App>, reset: impl FnOnce() + Send + 'static) -> Result<StatusCode> {
    let work = move || {
        reset();
        app.monitor.discard_snapshot();
        StatusCode::NO_CONTENT
    };
    tokio::task::spawn_blocking(work).await.map_err(ApiError::internal)
}
