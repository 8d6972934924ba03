//! The pools, their connections, settings and filters.

use axum::extract::Query;
use axum::response::Response;
use pool_core::report::Report;
use pool_core::{Config, Pool};
use pool_filters::stat::{Figures, PoolFigures};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{InPool, View, Viewer, json_list};
use crate::findings::{Evidence, Finding};
use crate::monitor::PoolReading;
use crate::problem::Result;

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

fn summary<'a>(view: &View<'_>, pool: &Pool, reading: &'a PoolReading) -> Summary<'a> {
    let mut report = reading.report.clone();
    report.status = pool.status();
    // Only the names: the reports have routes of their own.
    report.filters = reading.filter_names().map(|name| (name.to_owned(), true.into())).collect();
    let holders: Vec<_> = pool.connections().into_iter().filter_map(|open| open.holder).collect();
    let evidence = Evidence {
        reading,
        status: report.status,
        holders: &holders,
        trend: view.app.monitor.trend(pool.id()),
        leak_threshold: pool.config().leak_threshold,
    };
    let stat = reading.stat.as_ref().map(|stat| StatSummary {
        since_ms: stat.since_ms,
        slow_threshold_ms: stat.slow_threshold_ms,
        shapes: stat.statements.len(),
        evicted: stat.evicted,
        pool: &stat.pool,
        totals: &stat.totals,
    });
    Summary { report, stat, findings: evidence.findings() }
}

pub(super) async fn list(viewer: Viewer) -> Result<Response> {
    let list = |view: &View<'_>| {
        json_list(view.read().into_iter().map(|(pool, reading)| summary(view, pool, reading)))
    };
    viewer.answer(list).await
}

#[derive(Deserialize)]
pub(super) struct After {
    #[serde(default)]
    after_ms: u64,
}

pub(super) async fn history(viewer: Viewer, Query(query): Query<After>) -> Result<Response> {
    let samples = move |view: &View<'_>| {
        json_list(view.pools().map(Pool::id).flat_map(|pool| {
            let samples = view.app.monitor.samples_after(pool, query.after_ms);
            samples.into_iter().map(move |item| InPool { pool, item })
        }))
    };
    viewer.answer(samples).await
}

pub(super) async fn connections(viewer: Viewer) -> Result<Response> {
    let connections = |view: &View<'_>| {
        json_list(view.pools().flat_map(|pool| {
            pool.connections().into_iter().map(|item| InPool { pool: pool.id(), item })
        }))
    };
    viewer.answer(connections).await
}

/// A serialized `Config` has no URL, password, SQL or filter's settings.
pub(super) async fn settings(viewer: Viewer) -> Result<Response> {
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
    viewer.answer(settings).await
}

/// The reports that have no route of their own.
pub(super) async fn filters(viewer: Viewer) -> Result<Response> {
    let reports = |view: &View<'_>| {
        json_list(view.read().into_iter().flat_map(|(pool, reading)| {
            let others = reading.filters.iter().filter(|(name, _)| *name != "wall");
            others
                .map(|(name, report)| json!({ "pool": pool.id(), "name": name, "report": report }))
        }))
    };
    viewer.answer(reports).await
}

pub(super) async fn wall(viewer: Viewer) -> Result<Response> {
    let reports = |view: &View<'_>| {
        json_list(view.read().into_iter().filter_map(|(pool, reading)| {
            Some(InPool { pool: pool.id(), item: reading.filters.get("wall")?.as_object()? })
        }))
    };
    viewer.answer(reports).await
}
