//! One server, and whom to log in as.

use std::fmt;
use std::net::SocketAddr;
use std::sync::{Arc, Weak};

use super::ConnectError;
use super::credentials::{Credentials, Login};
use crate::Result;
use crate::target::{Host, Target};

/// The one server that a session talks to. A session keeps it, so that its cancel requests reach
/// the same server whatever DNS says by then.
#[derive(Clone)]
pub struct Endpoint {
    target: Arc<Target>,
    credentials: Arc<Credentials>,
    host: Host,
    address: Option<SocketAddr>,
    /// The login that [`connect`](Self::connect) is trying. It lapses with that attempt.
    on_trial: Weak<Login>,
}

impl Endpoint {
    pub(crate) fn new(
        target: Arc<Target>,
        credentials: Arc<Credentials>,
        host: Host,
        address: Option<SocketAddr>,
    ) -> Self {
        Self { target, credentials, host, address, on_trial: Weak::new() }
    }

    /// What the URL says.
    pub fn target(&self) -> &Target {
        &self.target
    }

    /// This server, as the URL names it.
    pub fn host(&self) -> &Host {
        &self.host
    }

    /// This server's address; `None` unless the host is a [`Host::Tcp`].
    pub fn address(&self) -> Option<SocketAddr> {
        self.address
    }

    /// Whom to log in as now. Ask for each new connection, cancel connections too.
    ///
    /// # Errors
    /// If the password file or the credentials provider fails.
    pub async fn login(&self) -> Result<Login> {
        match self.on_trial.upgrade() {
            Some(login) => Ok(Login::clone(&login)),
            None => self.credentials.current(&self.host).await,
        }
    }

    /// Runs `attempt`, which logs in to the endpoint that it is given, under the pool's rules for a
    /// refused login: one retry if fresh credentials differ, and a pause before the same are sent
    /// again. The pool opens sessions through this; a driver opens its side connections so.
    ///
    /// # Errors
    /// If there are no credentials to be had, or `attempt` fails.
    pub async fn connect<T, F: Future<Output = Result<T, ConnectError>>>(
        &self,
        attempt: impl Fn(Self) -> F,
    ) -> Result<T, ConnectError> {
        let with_login = |login| {
            let login = Arc::new(login);
            let attempt = attempt(Self { on_trial: Arc::downgrade(&login), ..self.clone() });
            async move {
                let _on_trial = login;
                // No statement of the user's has run yet, so the server's words can echo none.
                attempt.await.map_err(|failure| failure.map(crate::Error::disclosed))
            }
        };
        self.credentials.log_in(&self.host, self.address, with_login).await
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Endpoint")
            .field("host", &self.host)
            .field("address", &self.address)
            .finish_non_exhaustive()
    }
}
