//! The one error type of the pool and its drivers.

use std::error::Error as StdError;
use std::fmt;
use std::sync::Arc;

use serde::Serialize;

use crate::report::Diagnosis;

/// A result with the pool's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, as far as a caller would act on it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ErrorKind {
    /// The settings are impossible, or name something that is not linked.
    Config,
    /// No connection could be opened.
    Connect,
    /// No connection came free within `max_wait`. See [`Error::diagnosis`].
    PoolTimeout,
    /// `max_waiters` callers were waiting already.
    QueueFull,
    /// A statement gave no first row within `query_timeout`.
    QueryTimeout,
    /// A result was not read to its end within `read_timeout`.
    ReadTimeout,
    /// A result passed `max_rows` or `max_result_size`.
    ResultTooLarge,
    /// A filter or an operator stopped the statement.
    Cancelled,
    /// The pool or a filter would not run the statement.
    Refused,
    /// The server reported an error. See [`Error::sqlstate`] and [`Error::vendor_code`].
    Database,
    /// The connection to the server broke.
    ConnectionLost,
    /// The transaction did not commit, and can only be rolled back.
    TransactionAborted,
    /// The pool took the connection back under `remove_abandoned`.
    Abandoned,
    /// The parameters do not fit the statement, or the rows do not fit what was asked for.
    Mismatch,
    /// A filter panicked.
    Filter,
    /// The pool is closed.
    Closed,
}

impl ErrorKind {
    /// The kind's name in snake case, as reports and telemetry spell it.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Config => "config",
            Self::Connect => "connect",
            Self::PoolTimeout => "pool_timeout",
            Self::QueueFull => "queue_full",
            Self::QueryTimeout => "query_timeout",
            Self::ReadTimeout => "read_timeout",
            Self::ResultTooLarge => "result_too_large",
            Self::Cancelled => "cancelled",
            Self::Refused => "refused",
            Self::Database => "database",
            Self::ConnectionLost => "connection_lost",
            Self::TransactionAborted => "transaction_aborted",
            Self::Abandoned => "abandoned",
            Self::Mismatch => "mismatch",
            Self::Filter => "filter",
            Self::Closed => "closed",
        }
    }
}

/// The parts of a server's error report that all drivers have.
#[derive(Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ServerError {
    /// The five-character SQLSTATE.
    pub sqlstate: Option<String>,
    /// MySQL's error number. Signed, since OceanBase has negative ones.
    pub vendor_code: Option<i32>,
    /// PostgreSQL's severity, never translated: `ERROR`, `FATAL` or `PANIC`.
    pub severity: Option<String>,
    /// The server's text. It may echo literals and parameter values.
    pub message: String,
}

impl ServerError {
    /// A report with a SQLSTATE, if the server gave one. Set the other fields afterwards.
    pub fn new(sqlstate: Option<String>, message: impl Into<String>) -> Self {
        Self { sqlstate, message: message.into(), ..Self::default() }
    }
}

impl fmt::Debug for ServerError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ServerError")
            .field("sqlstate", &self.sqlstate)
            .field("vendor_code", &self.vendor_code)
            .field("severity", &self.severity)
            .finish_non_exhaustive()
    }
}

/// An error from the pool, a filter, the driver or the server.
///
/// `Display` gives the real cause, with the server's own text, which may echo your data.
/// [`redacted`](Self::redacted) leaves that text out.
#[derive(Clone)]
pub struct Error(Arc<Inner>);

#[derive(Clone)]
struct Inner {
    kind: ErrorKind,
    /// The pool's own text, which holds no user data.
    message: String,
    /// Text from the server or the driver, which may hold user data.
    detail: Option<String>,
    server: Option<ServerError>,
    source: Option<Arc<dyn StdError + Send + Sync>>,
    diagnosis: Option<Arc<Diagnosis>>,
    may_have_committed: bool,
}

impl Error {
    /// An error in your own words. They reach logs and reports, so keep values out of them.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Arc::new(Inner {
            kind,
            message: message.into(),
            detail: None,
            server: None,
            source: None,
            diagnosis: None,
            may_have_committed: false,
        }))
    }

    /// An [`ErrorKind::Config`] error.
    pub fn config(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Config, message)
    }

    /// An [`ErrorKind::Refused`] error, which is how a filter turns a statement down.
    pub fn refused(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Refused, message)
    }

    /// An [`ErrorKind::Database`] error from a server's report.
    pub fn database(server: ServerError) -> Self {
        let message = match (server.vendor_code, &server.sqlstate) {
            (Some(code), Some(state)) => format!("server error {code} ({state})"),
            (Some(code), None) => format!("server error {code}"),
            (None, Some(state)) => format!("server error {state}"),
            (None, None) => "server error".to_owned(),
        };
        Self::new(ErrorKind::Database, message).edit(|inner| {
            inner.detail = Some(server.message.clone());
            inner.server = Some(server);
        })
    }

    /// Sets the text that `Display` adds and [`redacted`](Self::redacted) leaves out.
    #[must_use]
    pub fn with_detail(self, detail: impl fmt::Display) -> Self {
        self.edit(|inner| inner.detail = Some(detail.to_string()))
    }

    /// Sets the underlying error, such as the driver's own.
    #[must_use]
    pub fn with_source(self, source: impl Into<Box<dyn StdError + Send + Sync>>) -> Self {
        self.edit(|inner| inner.source = Some(source.into().into()))
    }

    /// Gives this error another kind and puts `context` before its text. The codes stay.
    #[must_use]
    pub fn context(self, kind: ErrorKind, context: impl fmt::Display) -> Self {
        self.edit(|inner| {
            inner.kind = kind;
            inner.message = format!("{context}: {}", inner.message);
            inner.may_have_committed = false;
        })
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// Whether a write's outcome is unknown, or a part of it is committed. Sending it again could
    /// apply it twice.
    pub fn may_have_committed(&self) -> bool {
        self.0.may_have_committed
    }

    /// Whether the call failed for want of a connection and changed nothing: a service's 503.
    pub fn is_unavailable(&self) -> bool {
        use ErrorKind::{Closed, Connect, PoolTimeout, QueueFull};
        matches!(self.kind(), PoolTimeout | QueueFull | Connect | Closed)
            && !self.may_have_committed()
    }

    /// The server's report, if the server gave one.
    pub fn server_error(&self) -> Option<&ServerError> {
        self.0.server.as_ref()
    }

    /// The server's SQLSTATE, such as `23505`.
    pub fn sqlstate(&self) -> Option<&str> {
        self.server_error()?.sqlstate.as_deref()
    }

    /// MySQL's error number, such as 1062.
    pub fn vendor_code(&self) -> Option<i32> {
        self.server_error()?.vendor_code
    }

    /// The driver's own error: a `tokio_postgres::Error` or a `mysql_async::Error`.
    pub fn driver_error<E: StdError + 'static>(&self) -> Option<&E> {
        self.causes().find_map(|cause| cause.downcast_ref())
    }

    /// Who held the connections when a borrow timed out.
    pub fn diagnosis(&self) -> Option<&Diagnosis> {
        self.0.diagnosis.as_deref()
    }

    /// The error without any text that could echo a literal or a parameter: for logs and reports.
    pub fn redacted(&self) -> &str {
        &self.0.message
    }

    pub(crate) fn causes(&self) -> impl Iterator<Item = &(dyn StdError + 'static)> {
        std::iter::successors(self.source(), |&cause| cause.source())
    }

    pub(crate) fn with_diagnosis(self, diagnosis: Arc<Diagnosis>) -> Self {
        self.edit(|inner| inner.diagnosis = Some(diagnosis))
    }

    pub(crate) fn with_unknown_outcome(self, unknown: bool) -> Self {
        if unknown == self.may_have_committed() {
            return self;
        }
        self.edit(|inner| inner.may_have_committed = unknown)
    }

    /// Declares the detail fit for logs, as it is when no statement of the user's has run.
    pub(crate) fn disclosed(self) -> Self {
        self.edit(|inner| {
            if let Some(detail) = inner.detail.take() {
                inner.message =
                    format!("{}: {}", inner.message, detail.replace(char::is_control, " "));
            }
        })
    }

    fn edit(mut self, change: impl FnOnce(&mut Inner)) -> Self {
        change(Arc::make_mut(&mut self.0));
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)?;
        if let Some(detail) = &self.0.detail {
            write!(f, ": {detail}")?;
        }
        if self.0.may_have_committed {
            f.write_str(" (the write may have committed)")?;
        }
        Ok(())
    }
}

// By hand, because a driver's error may print rows and parameters through `Debug`.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Error")
            .field("kind", &self.0.kind)
            .field("message", &self.to_string())
            .finish()
    }
}

impl StdError for Error {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        self.0.source.as_deref().map(|source| source as _)
    }
}
