//! Logs the connections that preferred TLS and got plain text, without a line for each.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::Error;
use crate::session::Endpoint;
use crate::target::Host;

const WARN_AGAIN_AFTER: Duration = Duration::from_secs(600);

#[derive(Debug, Default)]
pub(super) struct Downgrades(Mutex<HashMap<Host, History>>);

#[derive(Debug, Default)]
struct History {
    had_tls: bool,
    had_plain_text: bool,
    warned_at: Option<Instant>,
}

impl Downgrades {
    pub(super) fn note_tls(&self, host: &Host) {
        self.0.lock().entry(host.clone()).or_default().had_tls = true;
    }

    /// `failure` is what became of the attempt with TLS, if the server offered it.
    pub(super) fn note_plain_text(&self, endpoint: &Endpoint, failure: Option<&Error>) {
        let (mut hosts, host) = (self.0.lock(), endpoint.host());
        let history = hosts.entry(host.clone()).or_default();
        let is_first = !std::mem::replace(&mut history.had_plain_text, true);
        // A server on this machine that never had TLS is the usual set-up for development.
        let is_local = endpoint.address().is_some_and(|address| address.ip().is_loopback());
        let is_expected = is_local && failure.is_none() && !history.had_tls;
        let warns =
            !is_expected && history.warned_at.is_none_or(|at| at.elapsed() >= WARN_AGAIN_AFTER);
        if warns {
            history.warned_at = Some(Instant::now());
        }
        drop(hosts);

        let reason = failure.map_or("the server offers no TLS", |error| error.redacted());
        let message = "connected in plain text, without TLS; sslmode=require would refuse to";
        if warns {
            tracing::warn!(%host, reason, "{message}");
        } else if is_first {
            tracing::info!(%host, reason, "{message}");
        }
    }
}
