//! The page and its files, compiled in. They hold no data, so they need no token.

use axum::Router;
use axum::extract::OriginalUri;
use axum::http::HeaderValue;
use axum::http::header::CONTENT_TYPE;
use axum::response::{Html, Response};
use axum::routing::get;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

/// Trusted Types make the browser refuse `innerHTML` and its like, so no text can become markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

macro_rules! files {
    ($($content_type:literal: $($name:literal),+;)+) => {
        &[$($((concat!("/assets/", $name), $content_type, include_str!(concat!("../assets/", $name))),)+)+]
    };
}

const FILES: &[(&str, &str, &str)] = files! {
    "text/javascript; charset=utf-8":
        "api.js", "app.js", "charts.js", "dom.js", "format.js", "widgets.js",
        "pages/connections.js", "pages/filters.js", "pages/firewall.js", "pages/overview.js",
        "pages/routes.js", "pages/runs.js", "pages/settings.js", "pages/statement.js",
        "pages/statements.js", "vendor/uPlot.iife.min.js";
    "text/css; charset=utf-8": "console.css", "vendor/uPlot.min.css";
    "image/svg+xml": "icon.svg";
    "text/plain; charset=utf-8": "vendor/uPlot.LICENSE";
};

pub(crate) fn routes<S: Clone + Send + Sync + 'static>() -> Router<S> {
    FILES.iter().fold(Router::new().route("/", get(page)), |router, &(path, content_type, text)| {
        router.route(path, get(async move || ([(CONTENT_TYPE, content_type)], text)))
    })
}

/// Serves the page, with its links adjusted to where it is nested. At `/admin/pools` a browser
/// resolves links against `/admin/`, so they must begin with `pools/`. They stay relative, because
/// a proxy may have removed a prefix from the path.
async fn page(OriginalUri(uri): OriginalUri) -> Html<String> {
    const NOT_PLAIN: &AsciiSet =
        &NON_ALPHANUMERIC.remove(b'%').remove(b'-').remove(b'_').remove(b'.').remove(b'~');
    let root = match uri.path().rsplit('/').next().unwrap_or_default() {
        "" => ".".to_owned(),
        segment => format!("./{}", utf8_percent_encode(segment, NOT_PLAIN)),
    };
    Html(include_str!("../assets/index.html").replace("{root}", &root))
}

pub(crate) async fn with_security_headers(mut response: Response) -> Response {
    for (name, value) in [
        ("content-security-policy", POLICY),
        ("cache-control", "no-store"),
        ("cross-origin-resource-policy", "same-origin"),
        ("referrer-policy", "same-origin"),
        ("x-content-type-options", "nosniff"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}
