//! From the pool's errors to HTTP statuses.

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use pool_postgres::Error;

pub(crate) enum AppError {
    Request(StatusCode, &'static str),
    Database(Error),
}

impl From<Error> for AppError {
    fn from(error: Error) -> Self {
        Self::Database(error)
    }
}

impl IntoResponse for AppError {
    fn into_response(self) -> Response {
        let error = match self {
            Self::Request(status, reason) => return (status, reason).into_response(),
            Self::Database(error) => error,
        };
        // `Display` has the server's text, which may echo a customer's data.
        tracing::error!("{}", error.redacted());
        if error.may_have_committed() {
            (StatusCode::INTERNAL_SERVER_ERROR, "check for the order before you try again")
        } else if error.is_unavailable() {
            (StatusCode::SERVICE_UNAVAILABLE, "try again later")
        } else {
            (StatusCode::INTERNAL_SERVER_ERROR, "database error")
        }
        .into_response()
    }
}
