//! `trace`: a `tracing` span for each statement, with OpenTelemetry's database attributes.
//!
//! The span is `db.query`, at info level under the target `pool::trace`. It is a child of the
//! caller's current span, and lasts from sending the statement to reading its last row.

mod settings;
mod summary;

use std::sync::Arc;

use pool_core::Result;
use pool_core::filter::{Filter, FilterRegistration, Outcome, Sql, Statement, StatementKind};
use tracing::field::Empty;
use tracing::{Span, info_span};

pub use self::settings::TraceSettings;
use crate::telemetry::{ErrorAttributes, VERBS, server, verb};
use crate::text::{BRIEF, abridge};

const LONGEST_TEXT: usize = 4096;

pool_core::submit! {
    FilterRegistration::new("trace", |settings| Ok(Box::new(Trace::new(settings.parse()?))))
        .by_default()
        .order(20)
}

/// The `trace` filter.
#[derive(Debug)]
pub struct Trace {
    settings: TraceSettings,
}

impl Trace {
    /// A filter for one pool.
    pub fn new(settings: TraceSettings) -> Self {
        Self { settings }
    }
}

fn summary_of<'a>(statement: &Statement<'a>) -> Option<&'a str> {
    let compute = |sql: &Sql| {
        Some(summary::summary(VERBS[verb(sql)].word()?, sql.analysis(), sql.syntax().dialect))
    };
    statement.memo(compute).as_deref()
}

impl Filter for Trace {
    fn before_statement(&self, statement: &mut Statement<'_>) -> Result<()> {
        let batch_size = match statement.kind() {
            StatementKind::Prepare => return Ok(()),
            StatementKind::Batch(size @ 2..) => Some(size as i64),
            _ => None,
        };
        let pool = statement.pool();
        // The fields are computed only if a subscriber wants the span. Numbers are cast to `i64`,
        // because OpenTelemetry has no unsigned integers.
        let span = info_span!(
            target: "pool::trace",
            "db.query",
            otel.name = summary_of(statement).unwrap_or(pool.db_type.name()),
            otel.kind = "client",
            otel.status_code = Empty,
            otel.status_description = Empty,
            db.system.name = pool.db_type.name(),
            db.namespace = pool.target.database,
            db.client.connection.pool.name = pool.name,
            db.query.summary = summary_of(statement),
            db.query.text =
                self.settings.query_text.then(|| abridge(statement.sql().shape(), LONGEST_TEXT)),
            db.operation.batch.size = batch_size,
            db.response.returned_rows = Empty,
            db.response.status_code = Empty,
            "error.type" = Empty,
            server.address = server(pool).0,
            server.port = server(pool).1.map(i64::from),
        );
        if !span.is_disabled() {
            statement.keep(Arc::new(span));
        }
        Ok(())
    }

    fn after_statement(&self, statement: &mut Statement<'_>, outcome: &Outcome<'_>) {
        let Some(span) = statement.take::<Span>() else { return };
        span.record("db.response.returned_rows", outcome.rows_read as i64);
        if let Some(ErrorAttributes { code, from_server }) = ErrorAttributes::of(outcome.ending) {
            span.record("error.type", &code);
            span.record("db.response.status_code", from_server.then_some(&code));
        }
        if let Some(error) = outcome.error() {
            span.record("otel.status_code", "ERROR");
            span.record("otel.status_description", abridge(error.redacted(), BRIEF));
        }
    }
}
