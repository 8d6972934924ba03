//! The socket to one server.

use std::io;

use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

use crate::session::Endpoint;
use crate::target::{Host, TcpSettings};

/// A byte stream to a server.
pub trait Socket: AsyncRead + AsyncWrite + Unpin + Send {}

impl<S: AsyncRead + AsyncWrite + Unpin + Send> Socket for S {}

/// Connects to `endpoint`, with the URL's TCP settings.
///
/// # Errors
/// If the connect fails, or the host is of a kind that has no socket here.
pub async fn open_socket(endpoint: &Endpoint) -> io::Result<Box<dyn Socket>> {
    match (endpoint.address(), endpoint.host()) {
        (Some(address), _) => {
            let socket = TcpStream::connect(address).await?;
            configure(&socket, &endpoint.target().tcp)?;
            Ok(Box::new(socket))
        }
        #[cfg(unix)]
        (None, Host::Unix(path)) => Ok(Box::new(tokio::net::UnixStream::connect(path).await?)),
        (None, _) => Err(io::Error::new(
            io::ErrorKind::Unsupported,
            "this system has no socket for such a host",
        )),
    }
}

fn configure(socket: &TcpStream, settings: &TcpSettings) -> io::Result<()> {
    socket.set_nodelay(settings.nodelay)?;
    let socket = SockRef::from(socket);
    if settings.keepalive {
        let mut keepalive = TcpKeepalive::new();
        if let Some(idle) = settings.keepalive_idle {
            keepalive = keepalive.with_time(idle);
        }
        if let Some(interval) = settings.keepalive_interval {
            keepalive = keepalive.with_interval(interval);
        }
        if let Some(retries) = settings.keepalive_retries {
            keepalive = keepalive.with_retries(retries);
        }
        socket.set_tcp_keepalive(&keepalive)?;
    }
    #[cfg(target_os = "linux")]
    socket.set_tcp_user_timeout(settings.user_timeout)?;
    Ok(())
}
