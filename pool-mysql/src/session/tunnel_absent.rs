//! Stands in for the TLS tunnel on a system without Unix sockets.

use mysql_async::{Conn, OptsBuilder};
use pool_core::Error;
use pool_core::driver::{ConnectError, Endpoint};
use pool_core::tls::{AttemptError, Tls};

pub(super) enum Tunnel {}

impl Tunnel {
    pub(super) async fn end(self) -> std::io::Result<()> {
        match self {}
    }
}

pub(super) async fn log_in(
    _: &Endpoint,
    _: &Tls,
    _: OptsBuilder,
) -> Result<(Conn, Tunnel), AttemptError> {
    let error = Error::config("TLS to MySQL needs a Unix system");
    Err(AttemptError::ThisWay(ConnectError::Rejected(error)))
}
