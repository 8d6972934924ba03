//! Authentication, and the checks on requests that change something.

mod cross_site;
mod sessions;

use std::pin::Pin;
use std::sync::Arc;
use std::{fmt, io};

use axum::extract::{DefaultBodyLimit, Request, State};
use axum::http::header::{AUTHORIZATION, SET_COOKIE, WWW_AUTHENTICATE};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Json, Router};
use serde::Deserialize;
use subtle::ConstantTimeEq;

use self::sessions::Sessions;
use crate::App;
use crate::error::{ApiError, Result};

const LONGEST_LOGIN: usize = 8 << 10;
const EMPTY_TOKEN: &str = "the console's token is empty, so it admits nobody";

type AdmitFuture = Pin<Box<dyn Future<Output = bool> + Send>>;

/// The state of a [`Console`](crate::Console) that has a token or the application's own guard.
#[derive(Clone)]
pub struct Guard(Arc<Method>);

enum Method {
    Token { token: String, sessions: Sessions },
    Custom(Box<dyn Fn(Parts) -> AdmitFuture + Send + Sync>),
}

/// How a request was admitted.
#[derive(PartialEq)]
enum Credential {
    /// By a header that no browser adds on its own.
    Bearer,
    /// By a cookie, or by whatever the application's guard looks at.
    Ambient,
}

impl Guard {
    pub(crate) fn token(token: &str) -> Self {
        let token = token.trim().to_owned();
        if token.is_empty() {
            tracing::error!(target: "pool::console", "{EMPTY_TOKEN}");
        }
        Self(Arc::new(Method::Token { token, sessions: Sessions::default() }))
    }

    pub(crate) fn custom<F>(admits: impl Fn(Parts) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = bool> + Send + 'static,
    {
        Self(Arc::new(Method::Custom(Box::new(move |request| Box::pin(admits(request))))))
    }

    pub(crate) fn has_login(&self) -> bool {
        matches!(*self.0, Method::Token { .. })
    }

    async fn admit(&self, request: &Parts) -> Option<Credential> {
        match &*self.0 {
            Method::Custom(admits) => admits(request.clone()).await.then_some(Credential::Ambient),
            Method::Token { token, sessions } => {
                if bearer(&request.headers).is_some_and(|given| is_secret(given, token)) {
                    return Some(Credential::Bearer);
                }
                sessions.admits(&request.headers).then_some(Credential::Ambient)
            }
        }
    }

    /// The page shows its login form only if the refusal asks for a token.
    fn refuse(&self, message: &str) -> Response {
        let problem = |message| ApiError::new(StatusCode::UNAUTHORIZED, message);
        match &*self.0 {
            Method::Custom(_) => {
                problem("the application does not admit this request").into_response()
            }
            Method::Token { token, .. } => {
                let message = if token.is_empty() { EMPTY_TOKEN } else { message };
                ([(WWW_AUTHENTICATE, "Bearer")], problem(message)).into_response()
            }
        }
    }
}

impl fmt::Debug for Guard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Guard").finish_non_exhaustive()
    }
}

/// 128 random bits, in hexadecimal.
pub(crate) fn random_secret() -> io::Result<String> {
    Ok(format!("{:016x}{:016x}", getrandom::u64()?, getrandom::u64()?))
}

/// Compares in constant time, so that timing reveals at most the secret's length.
fn is_secret(given: &[u8], secret: &str) -> bool {
    !secret.is_empty() && given.trim_ascii().ct_eq(secret.as_bytes()).into()
}

fn bearer(headers: &HeaderMap) -> Option<&[u8]> {
    let (scheme, token) = headers.get(AUTHORIZATION)?.as_bytes().split_at_checked(7)?;
    scheme.eq_ignore_ascii_case(b"bearer ").then_some(token)
}

/// Puts all of `routes` behind the guard. Those that are not for reading also need `allow_actions`.
pub(crate) fn protect(routes: Router<Arc<App>>, app: &Arc<App>) -> Router<Arc<App>> {
    routes.route_layer(from_fn_with_state(app.clone(), check))
}

async fn check(State(app): State<Arc<App>>, request: Request, next: Next) -> Result<Response> {
    let (request, body) = request.into_parts();
    let Some(credential) = app.guard.admit(&request).await else {
        return Ok(app.guard.refuse("log in, or send the token as Authorization: Bearer"));
    };
    if !request.method.is_safe() {
        cross_site::check_origin(&request.headers)?;
        if credential == Credential::Ambient {
            cross_site::check_custom_header(&request.headers)?;
        }
        if !app.actions {
            return Err(ApiError::forbidden("actions are off: see Console::allow_actions"));
        }
    }
    Ok(next.run(Request::from_parts(request, body)).await)
}

/// The login and logout routes. They are at the console's root and not under `/api`, because a
/// browser scopes a cookie to the folder of the URL that set it. The cookie then covers exactly the
/// console, under whatever path a router or a proxy has put it.
pub(crate) fn routes() -> Router<Arc<App>> {
    Router::new()
        .route("/login", post(log_in))
        .route("/logout", post(log_out))
        .layer(DefaultBodyLimit::max(LONGEST_LOGIN))
}

#[derive(Deserialize)]
struct Login {
    token: String,
}

async fn log_in(
    State(app): State<Arc<App>>,
    headers: HeaderMap,
    Json(login): Json<Login>,
) -> Result<Response> {
    cross_site::check_origin(&headers)?;
    match &*app.guard.0 {
        Method::Token { token, sessions } if is_secret(login.token.trim().as_bytes(), token) => {
            let cookie = sessions.begin(&headers).map_err(ApiError::internal)?;
            Ok((StatusCode::NO_CONTENT, [(SET_COOKIE, cookie)]).into_response())
        }
        _ => Ok(app.guard.refuse("that is not the console's token")),
    }
}

async fn log_out(State(app): State<Arc<App>>, headers: HeaderMap) -> Result<Response> {
    cross_site::check_origin(&headers)?;
    let Method::Token { sessions, .. } = &*app.guard.0 else {
        return Err(ApiError::not_found("this console has no login of its own"));
    };
    Ok((StatusCode::NO_CONTENT, [(SET_COOKIE, sessions.end(&headers))]).into_response())
}
