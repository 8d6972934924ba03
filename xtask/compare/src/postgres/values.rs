//! Parameters and rows of any PostgreSQL type, and the calls that both sides make alike.

use std::error::Error;

use bytes::{Buf, Bytes, BytesMut};
use tokio_postgres::types::{Format, FromSql, IsNull, Kind, ToSql, Type, to_sql_checked};
use tokio_postgres::{Column, Row, SimpleQueryMessage};

use crate::client::Context;
use crate::outcome::{ErrorSummary, Outcome, ResultSet, readable};
use crate::script::{Call, Value};

type BoxError = Box<dyn Error + Sync + Send>;

/// Makes a `Query`, `Execute`, `Prepare`, `Typed` or `Text` call. It is a macro because the pool,
/// its connections and the bare client share these methods' names, but no trait.
macro_rules! plain_call {
    ($client:expr, $call:expr, $context:expr) => {{
        use $crate::outcome::Outcome;
        use $crate::postgres::values;
        use $crate::script::Method;

        let sql = $context.names.fill(&$call.sql);
        let params = values::params($call.params(), $context);
        let (sql, params) = (sql.as_str(), values::by_reference(&params));
        Outcome::from(match $call.method {
            Method::Query => $client.query(sql, &params).await.map(|rows| values::rows(&rows)),
            Method::Typed => $client.query_typed(sql, &[]).await.map(|rows| values::rows(&rows)),
            Method::Execute => $client.execute(sql, &params).await.map(values::affected),
            Method::Prepare => {
                $client.prepare(sql).await.map(|it| values::prepared(it.params(), it.columns()))
            }
            _ => $client.simple_query(sql).await.map(values::messages),
        })
    }};
}
pub(super) use plain_call;

/// Sent as text, which the server reads as whatever type the statement expects.
#[derive(Debug)]
pub(super) struct Param(Option<String>);

impl ToSql for Param {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Result<IsNull, BoxError> {
        let Some(text) = &self.0 else { return Ok(IsNull::Yes) };
        out.extend_from_slice(text.as_bytes());
        Ok(IsNull::No)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    fn encode_format(&self, _: &Type) -> Format {
        Format::Text
    }

    to_sql_checked!();
}

pub(super) fn params(values: &[Value], context: Context<'_>) -> Vec<Param> {
    let text = |value: &Value| match value {
        Value::Null => None,
        Value::Int(number) => Some(number.to_string()),
        Value::Text(text) => Some(text.clone()),
        Value::Long(length) => Some("x".repeat(*length)),
        Value::Began => Some(context.began.to_string()),
    };
    values.iter().map(text).map(Param).collect()
}

/// The call's sets of parameters as the rows of a `COPY`, in its text format.
pub(super) fn copy_data(call: &Call, context: Context<'_>) -> Bytes {
    let line = |set: &Vec<Value>| {
        let values = params(set, context).into_iter().map(|param| param.0.unwrap_or("\\N".into()));
        values.collect::<Vec<_>>().join("\t") + "\n"
    };
    call.sets.iter().map(line).collect::<String>().into()
}

pub(super) fn by_reference(params: &[Param]) -> Vec<&(dyn ToSql + Sync)> {
    params.iter().map(|param| param as _).collect()
}

/// A value as text, without the type ids that arrays and composites carry: the twins' ids differ.
struct Cell(String);

impl FromSql<'_> for Cell {
    fn from_sql(ty: &Type, raw: &[u8]) -> Result<Self, BoxError> {
        let list = |cells: Vec<Option<Self>>| {
            let texts: Vec<_> = cells.into_iter().map(|cell| cell.map(|cell| cell.0)).collect();
            format!("{texts:?}")
        };
        Ok(Self(match (ty, ty.kind()) {
            (&Type::BOOL, _) => bool::from_sql(ty, raw)?.to_string(),
            (&Type::INT4 | &Type::DATE, _) => i32::from_sql(ty, raw)?.to_string(),
            (&Type::INT8 | &Type::TIMESTAMP | &Type::TIMESTAMPTZ, _) => {
                i64::from_sql(ty, raw)?.to_string()
            }
            (_, Kind::Array(_)) => list(FromSql::from_sql(ty, raw)?),
            (&Type::RECORD, _) | (_, Kind::Composite(_)) => list(fields(raw)?),
            _ => readable(raw),
        }))
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}

fn fields(mut raw: &[u8]) -> Result<Vec<Option<Cell>>, BoxError> {
    let mut cells = Vec::new();
    for _ in 0..raw.try_get_i32()? {
        let ty = Type::from_oid(raw.try_get_u32()?).unwrap_or(Type::TEXT);
        cells.push(match usize::try_from(raw.try_get_i32()?) {
            Ok(length) => Some(Cell::from_sql(&ty, raw.split_off(..length).ok_or("too short")?)?),
            Err(_) => None,
        });
    }
    Ok(cells)
}

/// All that the driver knows of a type, since derived conversions check labels and fields.
fn describe(ty: &Type) -> String {
    let inner = match ty.kind() {
        Kind::Enum(labels) => labels.clone(),
        Kind::Array(inner) | Kind::Domain(inner) => vec![describe(inner)],
        Kind::Composite(fields) => {
            fields.iter().map(|it| format!("{} {}", it.name(), describe(it.type_()))).collect()
        }
        _ => return ty.name().to_owned(),
    };
    format!("{}<{}>", ty.name(), inner.join(", "))
}

fn columns(columns: &[Column]) -> Vec<String> {
    columns.iter().map(|it| format!("{} {}", it.name(), describe(it.type_()))).collect()
}

pub(super) fn rows(rows: &[Row]) -> Outcome {
    let cell = |row: &Row, place| match row.try_get::<_, Option<Cell>>(place) {
        Ok(cell) => cell.map(|cell| cell.0),
        Err(error) => Some(error.to_string()),
    };
    Outcome::from(ResultSet {
        columns: rows.first().map(|row| columns(row.columns())).unwrap_or_default(),
        rows: rows.iter().map(|row| (0..row.len()).map(|at| cell(row, at)).collect()).collect(),
        summary: String::new(),
    })
}

pub(super) fn affected(count: u64) -> Outcome {
    Outcome::summary(format!("{count} affected"))
}

pub(super) fn prepared(params: &[Type], result: &[Column]) -> Outcome {
    let params: Vec<_> = params.iter().map(describe).collect();
    let summary = format!("takes ({})", params.join(", "));
    ResultSet { columns: columns(result), rows: Vec::new(), summary }.into()
}

pub(super) fn messages(messages: Vec<SimpleQueryMessage>) -> Outcome {
    let (mut sets, mut set) = (Vec::new(), ResultSet::default());
    for message in messages {
        match message {
            SimpleQueryMessage::RowDescription(columns) => {
                set.columns = columns.iter().map(|column| column.name().to_owned()).collect();
            }
            SimpleQueryMessage::Row(row) => {
                let cell = |at| row.try_get(at).unwrap_or(Some("not UTF-8")).map(str::to_owned);
                set.rows.push((0..row.len()).map(cell).collect());
            }
            SimpleQueryMessage::CommandComplete(count) => {
                set.summary = format!("{count} affected");
                sets.push(std::mem::take(&mut set));
            }
            _ => {}
        }
    }
    Outcome::Done(sets)
}

impl From<tokio_postgres::Error> for ErrorSummary {
    fn from(error: tokio_postgres::Error) -> Self {
        Self {
            code: error.code().map(|code| code.code().to_owned()),
            message: error.as_db_error().map_or(error.to_string(), |it| it.message().to_owned()),
            ..Self::default()
        }
    }
}
