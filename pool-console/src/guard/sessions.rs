//! Browsers that have logged in. A cookie holds a random id, never the token.

use std::collections::VecDeque;
use std::io;
use std::time::{Duration, Instant};

use axum::http::HeaderMap;
use axum::http::header::{COOKIE, HOST, ORIGIN};
use axum::http::uri::Authority;
use cookie::{Cookie, SameSite};
use parking_lot::Mutex;

use super::{is_secret, random_secret};

const LIFETIME: Duration = Duration::from_secs(12 * 60 * 60);
const MAX_SESSIONS: usize = 256;

/// The oldest first.
#[derive(Default)]
pub(super) struct Sessions(Mutex<VecDeque<Session>>);

struct Session {
    id: String,
    began: Instant,
}

impl Session {
    fn is_among(&self, ids: &[String]) -> bool {
        ids.iter().any(|id| is_secret(id.as_bytes(), &self.id))
    }
}

impl Sessions {
    /// Gives the value for `Set-Cookie`.
    pub(super) fn begin(&self, request: &HeaderMap) -> io::Result<String> {
        let id = random_secret()?;
        let cookie = cookie(request, &id).to_string();
        let mut sessions = self.0.lock();
        if sessions.len() == MAX_SESSIONS {
            sessions.pop_front();
        }
        sessions.push_back(Session { id, began: Instant::now() });
        Ok(cookie)
    }

    pub(super) fn admits(&self, request: &HeaderMap) -> bool {
        let ids = ids_in(request);
        let sessions = self.0.lock();
        sessions.iter().any(|session| session.is_among(&ids) && session.began.elapsed() < LIFETIME)
    }

    /// Gives the value for `Set-Cookie`.
    pub(super) fn end(&self, request: &HeaderMap) -> String {
        let ids = ids_in(request);
        self.0.lock().retain(|session| !session.is_among(&ids));
        let mut cookie = cookie(request, "");
        cookie.make_removal();
        cookie.to_string()
    }
}

/// The name includes the port. Browsers share cookies between the ports of a host, so two consoles
/// on one host would otherwise overwrite each other's.
fn cookie_name(request: &HeaderMap) -> String {
    let host = request.get(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    let port = host.and_then(|host| host.port_u16());
    port.map_or_else(|| "pool_console".to_owned(), |port| format!("pool_console_{port}"))
}

fn cookie<'a>(request: &HeaderMap, id: &'a str) -> Cookie<'a> {
    let is_https = request.get(ORIGIN).is_some_and(|url| url.as_bytes().starts_with(b"https:"));
    let cookie = Cookie::build((cookie_name(request), id));
    cookie.http_only(true).same_site(SameSite::Strict).secure(is_https).build()
}

/// The session ids in the request. There can be several, because a browser sends one cookie for
/// each enclosing path that has a console.
fn ids_in(request: &HeaderMap) -> Vec<String> {
    const MAX_IDS: usize = 8;
    let name = cookie_name(request);
    let headers = request.get_all(COOKIE).iter();
    headers
        // The application's other cookies need not be ASCII.
        .flat_map(|header| Cookie::split_parse(String::from_utf8_lossy(header.as_bytes())))
        .filter_map(|cookie| cookie.ok().filter(|cookie| cookie.name() == name))
        .map(|cookie| cookie.value().to_owned())
        .take(MAX_IDS)
        .collect()
}
