//! From tokio-postgres's errors to the pool's, and back.

use std::error::Error as _;

use pool_core::{Error, ErrorKind, ServerError};
use tokio_postgres::error::{DbError, SqlState};

/// PostgreSQL's own details of an [`Error`], under tokio-postgres's names.
pub trait ErrorExt {
    /// The server's whole report: constraint, table, position and the rest.
    fn as_db_error(&self) -> Option<&DbError>;

    /// The SQLSTATE, to compare with [`SqlState`]'s constants.
    fn code(&self) -> Option<&SqlState> {
        self.as_db_error().map(DbError::code)
    }
}

impl ErrorExt for Error {
    fn as_db_error(&self) -> Option<&DbError> {
        self.driver_error()
    }
}

/// The first words of those errors that leave the connection usable. The driver keeps its
/// error kinds private, and an I/O source does not tell them apart.
const OUR_SIDE: [&str; 4] = [
    "error serializing parameter",
    "error deserializing column",
    "error encoding message",
    "expected ",
];

pub(crate) fn convert(error: tokio_postgres::Error) -> Error {
    let converted = match error.as_db_error() {
        Some(report) => {
            let mut server = ServerError::new(Some(report.code().code().into()), report.message());
            let untranslated = report.parsed_severity().map(|severity| severity.to_string());
            server.severity = untranslated.or_else(|| Some(report.severity().to_owned()));
            let parts: Vec<_> = [Some(report.message()), report.detail(), report.hint()]
                .into_iter()
                .flatten()
                .collect();
            Error::database(server).with_detail(parts.join("; "))
        }
        None => {
            let message = error.to_string();
            let is_ours = OUR_SIDE.iter().any(|start| message.starts_with(start));
            match (is_ours, error.source()) {
                // A `ToSql` of the user's may quote the value.
                (true, Some(source)) => {
                    Error::new(ErrorKind::Mismatch, message).with_detail(source)
                }
                (true, None) => Error::new(ErrorKind::Mismatch, message),
                (false, Some(source)) => lost(format!("{message}: {source}")),
                (false, None) => lost(message),
            }
        }
    };
    converted.with_source(error)
}

pub(crate) fn lost(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::ConnectionLost, message)
}
