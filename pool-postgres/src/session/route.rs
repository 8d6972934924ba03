//! The way to a server: its socket, and PostgreSQL's ways of asking for TLS.

use std::convert::Infallible;
use std::future::{Ready, ready};
use std::sync::Arc;

use pool_core::driver::{ConnectError, Endpoint};
use pool_core::tls::{AttemptError, Encryption, Socket, Tls, open_socket};
use pool_core::{Error, ErrorKind};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_postgres::tls::{ChannelBinding, TlsConnect, TlsStream};

use super::proxy::Mode;
use super::tap::{ServerState, Tap};
use crate::error::lost;
use crate::url::Settings;

/// Its length, and the code of an SSLRequest.
const SSL_REQUEST: [u8; 8] = [0, 0, 0, 8, 0x04, 0xd2, 0x16, 0x2f];

#[derive(Clone)]
pub(super) struct Route {
    pub(super) endpoint: Endpoint,
    pub(super) settings: Arc<Settings>,
    pub(super) tls: Arc<Tls>,
    /// The encryption that the open socket got. The session's side connections use the same without negotiating.
    pub(super) encryption: Encryption,
    pub(super) mode: Mode,
}

impl Route {
    /// Gives the socket, and its channel binding.
    pub(super) async fn open(
        &mut self,
    ) -> Result<(Box<dyn Socket>, Option<Vec<u8>>), AttemptError> {
        let mut socket = open_socket(&self.endpoint).await?;
        let is_direct = self.settings.direct_negotiation;
        if self.encryption != Encryption::Never && !is_direct {
            socket.write_all(&SSL_REQUEST).await?;
            // One byte and no more, so that nothing sent before the handshake passes for encrypted.
            match (socket.read_u8().await?, self.encryption) {
                (b'S', _) => self.encryption = Encryption::Always,
                (b'N', Encryption::IfOffered) => self.encryption = Encryption::Never,
                (b'N', _) => return Err(AttemptError::NotOffered),
                _ => {
                    let error = lost("the server's answer to the request for TLS is no yes or no");
                    return Err(AttemptError::ThisWay(ConnectError::Unavailable(error)));
                }
            }
        }
        if self.encryption == Encryption::Never {
            return Ok((socket, None));
        }
        match self.tls.secure(&self.endpoint, socket).await {
            Ok(secured) => Ok((secured.socket, secured.end_point)),
            Err(AttemptError::ThisWay(ConnectError::Unavailable(error))) if is_direct => {
                let hint = "sslnegotiation=direct, which needs PostgreSQL 17, failed";
                let error = Error::context(error, ErrorKind::Connect, hint);
                Err(AttemptError::ThisWay(ConnectError::Unavailable(error)))
            }
            Err(failure) => Err(failure),
        }
    }
}

/// Poses as the driver's TLS connector, and puts the tap on a socket that is ready. The driver is
/// set to direct negotiation, and so sends nothing of its own before it calls this.
pub(super) struct Tapper {
    pub(super) server: Arc<ServerState>,
    pub(super) end_point: Option<Vec<u8>>,
}

impl<S: Socket> TlsConnect<S> for Tapper {
    type Stream = Tap<S>;
    type Error = Infallible;
    type Future = Ready<Result<Self::Stream, Infallible>>;

    fn connect(self, socket: S) -> Self::Future {
        ready(Ok(Tap::new(socket, self.server, self.end_point)))
    }
}

impl<S: Socket> TlsStream for Tap<S> {
    fn channel_binding(&self) -> ChannelBinding {
        self.end_point
            .clone()
            .map_or_else(ChannelBinding::none, ChannelBinding::tls_server_end_point)
    }
}
