//! Parameters and rows of any MySQL type, and the calls that both sides make alike.

use mysql_async::prelude::Queryable;
use mysql_async::{Column, Conn, Params, Row};

use crate::outcome::{ErrorSummary, Outcome, ResultSet, readable};
use crate::script::Value;

/// Reads every result set. It is a macro because the pool's `QueryResult` and the driver's share
/// these methods' names, but no trait.
macro_rules! all_sets {
    ($query:expr) => {
        async {
            let mut result = $query.await?;
            let mut sets = Vec::new();
            while !result.is_empty() {
                let rows: Vec<mysql_async::Row> = result.collect().await?;
                sets.extend((!rows.is_empty()).then(|| $crate::mysql::values::rows(rows)));
            }
            // The driver keeps a later statement's error until the result is read once more.
            result.drop_result().await.map(|()| $crate::outcome::Outcome::Done(sets))
        }
    };
}
pub(super) use all_sets;

/// Sends text on a bare connection, and gives the first result set.
pub(super) async fn text(conn: &mut Conn, sql: &str) -> Outcome {
    conn.query(sql).await.map(rows).into()
}

pub(super) fn params(values: &[Value]) -> Params {
    let convert = |value: &Value| match value {
        Value::Null | Value::Began => mysql_async::Value::NULL,
        Value::Int(number) => number.into(),
        Value::Text(text) => text.into(),
        Value::Long(length) => "x".repeat(*length).into(),
    };
    match values {
        [] => Params::Empty,
        _ => Params::Positional(values.iter().map(convert).collect()),
    }
}

pub(super) fn cells(row: &Row) -> Vec<Option<String>> {
    let cell = |place| match row.as_ref(place)? {
        mysql_async::Value::NULL => None,
        mysql_async::Value::Bytes(bytes) => Some(readable(bytes)),
        other => Some(other.as_sql(true).replace('\'', "")),
    };
    (0..row.len()).map(cell).collect()
}

fn columns(columns: &[Column]) -> Vec<String> {
    let describe = |it: &Column| format!("{} {:?}", readable(it.name_ref()), it.column_type());
    columns.iter().map(describe).collect()
}

pub(super) fn rows(rows: Vec<Row>) -> ResultSet {
    ResultSet {
        columns: rows.first().map(|row| columns(row.columns_ref())).unwrap_or_default(),
        rows: rows.iter().map(cells).collect(),
        summary: String::new(),
    }
}

pub(super) fn summary(affected: u64, insert_id: Option<u64>, warnings: u16) -> Outcome {
    Outcome::summary(format!("{affected} affected, insert id {insert_id:?}, {warnings} warnings"))
}

pub(super) fn prepared(params: usize, result: &[Column]) -> ResultSet {
    ResultSet { columns: columns(result), rows: Vec::new(), summary: format!("takes {params}") }
}

impl From<mysql_async::Error> for ErrorSummary {
    fn from(error: mysql_async::Error) -> Self {
        let (code, message) = match error {
            mysql_async::Error::Server(report) => (Some(report.code.to_string()), report.message),
            other => (None, other.to_string()),
        };
        Self { code, message, ..Self::default() }
    }
}
