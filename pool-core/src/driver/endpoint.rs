//! One server, and whom to log in as.

use std::net::SocketAddr;
use std::sync::Arc;

use crate::Result;
use crate::target::{Host, Secret, Target};

/// The one server that a session talks to. A session keeps it, so that its cancel requests reach
/// the same server whatever DNS says by then.
#[derive(Debug, Clone)]
pub struct Endpoint {
    target: Arc<Target>,
    host: Host,
    address: Option<SocketAddr>,
}

/// A name and a password.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Login {
    /// The account's name. `None` leaves it to the driver.
    pub user: Option<String>,
    /// Its password.
    pub password: Option<Secret>,
}

impl Endpoint {
    pub(crate) fn new(target: Arc<Target>, host: Host, address: Option<SocketAddr>) -> Self {
        Self { target, host, address }
    }

    /// All that the URL says.
    pub fn target(&self) -> &Target {
        &self.target
    }

    /// This server, as the URL names it.
    pub fn host(&self) -> &Host {
        &self.host
    }

    /// This server's address; `None` for a Unix socket.
    pub fn address(&self) -> Option<SocketAddr> {
        self.address
    }

    /// Whom to log in as now. Ask for each new connection, cancel connections too.
    pub async fn login(&self) -> Result<Login> {
        Ok(Login { user: self.target.user.clone(), password: self.target.password.clone() })
    }
}
