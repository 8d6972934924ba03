//! What `stat` has gathered: statements, slow and failed runs, and routes.

use std::cmp::{Ordering, Reverse};

use axum::Json;
use axum::extract::{Path, Query};
use axum::response::{IntoResponse, Response};
use pool_filters::stat::{RunReport, ShapeId, StatReport, StatementReport};
use serde::{Deserialize, Serialize};

use super::{DataRequest, InPool, View, json_list};
use crate::error::{ApiError, Result};

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Listing {
    search: String,
    sort: Sort,
    order: Order,
    limit: Option<usize>,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Sort {
    Sql,
    Running,
    Count,
    Errors,
    RowsRead,
    RowsChanged,
    #[default]
    TotalMs,
    P50Ms,
    P99Ms,
    MaxMs,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Order {
    Asc,
    #[default]
    Desc,
}

/// A statement without its buckets and latest runs, which would make the list several times as long.
#[derive(Serialize)]
struct Row<'a> {
    id: ShapeId,
    sql: &'a str,
    running: u64,
    count: u64,
    errors: u64,
    rows_read: u64,
    rows_changed: u64,
    total_ms: f64,
    p50_ms: f64,
    p99_ms: f64,
    max_ms: f64,
}

impl<'a> Row<'a> {
    fn of(statement: &'a StatementReport) -> Self {
        let (figures, latency) = (&statement.figures, &statement.figures.latency);
        Self {
            id: statement.id,
            sql: &statement.sql,
            running: statement.running.now,
            count: figures.count,
            errors: figures.errors,
            rows_read: figures.rows_read,
            rows_changed: figures.rows_changed,
            total_ms: latency.total_ms,
            p50_ms: latency.p50_ms,
            p99_ms: latency.p99_ms,
            max_ms: latency.max_ms,
        }
    }

    fn compare(&self, other: &Self, by: Sort) -> Ordering {
        match by {
            Sort::Sql => self.sql.cmp(other.sql),
            Sort::Running => self.running.cmp(&other.running),
            Sort::Count => self.count.cmp(&other.count),
            Sort::Errors => self.errors.cmp(&other.errors),
            Sort::RowsRead => self.rows_read.cmp(&other.rows_read),
            Sort::RowsChanged => self.rows_changed.cmp(&other.rows_changed),
            Sort::TotalMs => self.total_ms.total_cmp(&other.total_ms),
            Sort::P50Ms => self.p50_ms.total_cmp(&other.p50_ms),
            Sort::P99Ms => self.p99_ms.total_cmp(&other.p99_ms),
            Sort::MaxMs => self.max_ms.total_cmp(&other.max_ms),
        }
    }
}

/// The statements of all the requested pools. A table that is shared through `global_stats` is
/// listed once, under the first pool that shares it.
fn statements<'a>(view: &'a View<'_>) -> impl Iterator<Item = InPool<&'a StatementReport>> {
    let mut seen_global = false;
    let stats = view.read().into_iter();
    stats
        .filter_map(|(pool, snapshot)| Some((pool.id(), snapshot.stat.as_ref()?)))
        .filter(move |(_, stat)| !stat.global || !std::mem::replace(&mut seen_global, true))
        .flat_map(|(pool, stat)| stat.statements.iter().map(move |item| InPool { pool, item }))
}

pub(super) async fn list(request: DataRequest, Query(listing): Query<Listing>) -> Result<Response> {
    let list = move |view: &View<'_>| {
        let search = listing.search.trim().to_lowercase();
        let mut rows: Vec<_> = statements(view)
            .filter(|row| search.is_empty() || row.item.sql.to_lowercase().contains(&search))
            .map(|InPool { pool, item }| InPool { pool, item: Row::of(item) })
            .collect();
        rows.sort_by(|a, b| match listing.order {
            Order::Asc => a.item.compare(&b.item, listing.sort),
            Order::Desc => b.item.compare(&a.item, listing.sort),
        });
        json_list(rows.into_iter().take(listing.limit.unwrap_or(usize::MAX)))
    };
    request.answer(list).await
}

pub(super) async fn detail(request: DataRequest, Path(id): Path<ShapeId>) -> Result<Response> {
    let detail = move |view: &View<'_>| {
        let found = statements(view).find(|statement| statement.item.id == id);
        let missing = || {
            ApiError::not_found(
                "that statement has not run since the last reset, or has been evicted",
            )
        };
        found.map(Json).ok_or_else(missing).into_response()
    };
    request.answer(detail).await
}

fn runs(view: &View<'_>, of: fn(&StatReport) -> &[RunReport]) -> Response {
    let mut runs = Vec::new();
    for (pool, snapshot) in view.read() {
        let own = snapshot.stat.iter().flat_map(of);
        runs.extend(own.map(|item| InPool { pool: pool.id(), item }));
    }
    runs.sort_by_key(|run| Reverse(run.item.at_ms));
    json_list(runs)
}

pub(super) async fn slow(request: DataRequest) -> Result<Response> {
    request.answer(|view| runs(view, |stat| &stat.slow)).await
}

pub(super) async fn failed(request: DataRequest) -> Result<Response> {
    request.answer(|view| runs(view, |stat| &stat.failed)).await
}

pub(super) async fn routes(request: DataRequest) -> Result<Response> {
    request.answer(|view| json_list(&view.snapshot().scopes)).await
}
