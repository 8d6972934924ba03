//! The pools, their connections, settings and filters.

use axum::extract::Query;
use axum::response::Response;
use pool_core::report::Report;
use pool_core::{Config, Pool};
use pool_filters::stat::{Figures, PoolFigures};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{DataRequest, InPool, View, json_list};
use crate::error::Result;
use crate::findings::{Finding, Inputs};
use crate::monitor::PoolSnapshot;

#[derive(Serialize)]
struct Summary<'a> {
    #[serde(flatten)]
    report: Report,
    stat: Option<StatSummary<'a>>,
    findings: Vec<Finding>,
}

#[derive(Serialize)]
struct StatSummary<'a> {
    since_ms: u64,
    slow_threshold_ms: Option<f64>,
    shapes: usize,
    evicted: u64,
    pool: &'a PoolFigures,
    totals: &'a Figures,
}

fn summary<'a>(view: &View<'_>, pool: &Pool, snapshot: &'a PoolSnapshot) -> Summary<'a> {
    let mut report = snapshot.report.clone();
    report.status = pool.status();
    // Only the names: the reports have routes of their own.
    report.filters = snapshot.filter_names().map(|name| (name.to_owned(), true.into())).collect();
    let holders: Vec<_> = pool.connections().into_iter().filter_map(|open| open.holder).collect();
    let inputs = Inputs {
        snapshot,
        status: report.status,
        holders: &holders,
        trend: view.app.monitor.trend(pool.id()),
        leak_threshold: pool.config().leak_threshold,
    };
    let stat = snapshot.stat.as_ref().map(|stat| StatSummary {
        since_ms: stat.since_ms,
        slow_threshold_ms: stat.slow_threshold_ms,
        shapes: stat.statements.len(),
        evicted: stat.evicted,
        pool: &stat.pool,
        totals: &stat.totals,
    });
    Summary { report, stat, findings: inputs.findings() }
}

pub(super) async fn list(request: DataRequest) -> Result<Response> {
    let list = |view: &View<'_>| {
        json_list(view.read().into_iter().map(|(pool, snapshot)| summary(view, pool, snapshot)))
    };
    request.answer(list).await
}

#[derive(Deserialize)]
pub(super) struct After {
    #[serde(default)]
    after_ms: u64,
}

pub(super) async fn history(request: DataRequest, Query(query): Query<After>) -> Result<Response> {
    let samples = move |view: &View<'_>| {
        json_list(view.pools().map(Pool::id).flat_map(|pool| {
            let samples = view.app.monitor.samples_after(pool, query.after_ms);
            samples.into_iter().map(move |item| InPool { pool, item })
        }))
    };
    request.answer(samples).await
}

pub(super) async fn connections(request: DataRequest) -> Result<Response> {
    let connections = |view: &View<'_>| {
        json_list(view.pools().flat_map(|pool| {
            pool.connections().into_iter().map(|item| InPool { pool: pool.id(), item })
        }))
    };
    request.answer(connections).await
}

/// A serialized `Config` has no URL, password, SQL or filter's settings.
pub(super) async fn settings(request: DataRequest) -> Result<Response> {
    #[derive(Serialize)]
    struct Settings {
        settings: Config,
        defaults: Config,
    }
    let settings = |view: &View<'_>| {
        json_list(view.pools().map(|pool| {
            let item = Settings { settings: pool.config(), defaults: Config::default() };
            InPool { pool: pool.id(), item }
        }))
    };
    request.answer(settings).await
}

/// The reports that have no route of their own.
pub(super) async fn filters(request: DataRequest) -> Result<Response> {
    let reports = |view: &View<'_>| {
        json_list(view.read().into_iter().flat_map(|(pool, snapshot)| {
            let others = snapshot.filters.iter().filter(|(name, _)| *name != "wall");
            others
                .map(|(name, report)| json!({ "pool": pool.id(), "name": name, "report": report }))
        }))
    };
    request.answer(reports).await
}

pub(super) async fn wall(request: DataRequest) -> Result<Response> {
    let reports = |view: &View<'_>| {
        json_list(view.read().into_iter().filter_map(|(pool, snapshot)| {
            Some(InPool { pool: pool.id(), item: snapshot.filters.get("wall")?.as_object()? })
        }))
    };
    request.answer(reports).await
}
