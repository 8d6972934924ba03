//! Parameters and rows, between each driver's types and ours.

use std::borrow::Cow;

use pool_core::sql::{Dialect, Lexer, Syntax};
use pool_mysql::Value;
use pool_postgres::types::{FromSql, ToSql, Type};

/// A row's values as text. NULL is `None`, and so is a PostgreSQL value that is not a number, a
/// boolean or text.
pub type Row = Vec<Option<String>>;

pub(crate) fn first(rows: Vec<Row>) -> Option<String> {
    rows.into_iter().next()?.into_iter().next()?
}

/// Numbers the placeholders, and declares each parameter a `bigint`.
pub(crate) fn for_postgres<'a>(
    sql: &'a str,
    params: &'a [i64],
) -> (Cow<'a, str>, Vec<(&'a (dyn ToSql + Sync), Type)>) {
    if params.is_empty() {
        return (sql.into(), Vec::new());
    }
    let mut numbers = 1..;
    let tokens = Lexer::new(sql, Syntax::new(Dialect::MySql)).map(|token| match token.text {
        "?" => Cow::Owned(format!("${}", numbers.next().unwrap_or_default())),
        text => Cow::Borrowed(text),
    });
    (
        tokens.collect::<String>().into(),
        params.iter().map(|param| (param as _, Type::INT8)).collect(),
    )
}

pub(crate) fn from_postgres(row: pool_postgres::Row) -> Row {
    fn text<'a, T: FromSql<'a> + ToString>(
        row: &'a pool_postgres::Row,
        column: usize,
    ) -> Option<String> {
        row.try_get::<_, Option<T>>(column).ok()?.map(|value| value.to_string())
    }
    let value = |column: usize| match *row.columns()[column].type_() {
        Type::INT2 => text::<i16>(&row, column),
        Type::INT4 => text::<i32>(&row, column),
        Type::INT8 => text::<i64>(&row, column),
        Type::FLOAT8 => text::<f64>(&row, column),
        Type::BOOL => text::<bool>(&row, column),
        _ => text::<&str>(&row, column),
    };
    (0..row.len()).map(value).collect()
}

pub(crate) fn from_mysql(row: pool_mysql::Row) -> Row {
    let text = |value| match value {
        Value::NULL => None,
        Value::Bytes(bytes) => Some(String::from_utf8_lossy(&bytes).into_owned()),
        other => Some(other.as_sql(true)),
    };
    row.unwrap().into_iter().map(text).collect()
}
