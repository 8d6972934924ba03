//! From mysql_async's errors to the pool's.

use mysql_async::Row;
use mysql_async::prelude::FromRow;
use pool_core::{Error, ErrorKind, Result, ServerError};

/// Any error but the server's means a lost connection: the driver closes its socket after each.
pub(crate) fn convert(error: mysql_async::Error) -> Error {
    let converted = match &error {
        mysql_async::Error::Server(report) => {
            let mut server = ServerError::new(Some(report.state.clone()), &report.message);
            server.vendor_code = Some(report.code.into());
            Error::database(server)
        }
        mysql_async::Error::Io(cause) => lost(cause.to_string()),
        // Its text may show a packet, and so a row.
        other => lost("the driver gave the connection up").with_detail(other),
    };
    converted.with_source(error)
}

pub(crate) fn lost(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::ConnectionLost, message)
}

pub(crate) fn mismatch(message: impl ToString) -> Error {
    Error::new(ErrorKind::Mismatch, message.to_string())
}

/// Where mysql_async would panic, and print the row's values, this names its columns.
#[inline]
pub(crate) fn from_row<T: FromRow>(row: Row) -> Result<T> {
    T::from_row_opt(row).map_err(|error| {
        let row = error.0;
        let describe = |(place, column): (usize, &mysql_async::Column)| {
            let null =
                if row.as_ref(place) == Some(&mysql_async::Value::NULL) { ", NULL" } else { "" };
            format!("{} ({:?}{null})", column.name_str(), column.column_type())
        };
        let columns: Vec<_> = row.columns_ref().iter().enumerate().map(describe).collect();
        // An unnamed column is called by its expression, literals and all.
        mismatch(format!("a row does not convert to {}", std::any::type_name::<T>()))
            .with_detail(format!("its columns are {}", columns.join(", ")))
    })
}
