//! Protection against cross-site request forgery (CSRF).

use axum::http::HeaderMap;

use crate::error::{ApiError, Result};

/// Refuses what a browser says comes from another origin. `SameSite` is not enough: another port
/// or a sibling subdomain is the same site.
pub(super) fn check_origin(headers: &HeaderMap) -> Result<()> {
    let header = |name| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    let is_ours = match (header("sec-fetch-site"), header("origin")) {
        (Some(site), _) => site == "same-origin",
        // Browsers send Sec-Fetch-Site only over HTTPS and to loopback addresses.
        (None, Some(origin)) => origin.split_once("://").is_some_and(|(_, host)| {
            [header("host"), header("x-forwarded-host")].contains(&Some(host))
        }),
        (None, None) => true,
    };
    is_ours.then_some(()).ok_or_else(|| {
        ApiError::forbidden(
            "the request comes from another origin, or a proxy passes on neither Host nor \
             X-Forwarded-Host",
        )
    })
}

/// Requires a custom header, which an HTML form on another site cannot send.
pub(super) fn check_custom_header(headers: &HeaderMap) -> Result<()> {
    headers.contains_key("x-pool-console").then_some(()).ok_or_else(|| {
        ApiError::forbidden("an action without a bearer token needs the header X-Pool-Console")
    })
}
