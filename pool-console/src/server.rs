//! The console on a port of its own.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};

use tokio::net::TcpListener;
use tokio::task::AbortHandle;

use crate::{Console, Guard};

/// A console that is being served. Dropping this leaves it running.
pub struct Server {
    address: SocketAddr,
    link: String,
    task: AbortHandle,
}

impl Server {
    pub(crate) async fn start(
        console: Console<Guard>,
        port: u16,
        generated_token: Option<&str>,
    ) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await.map_err(|error| {
            let message = format!("the pool console cannot listen on 127.0.0.1:{port}: {error}");
            io::Error::new(error.kind(), message)
        })?;
        let address = listener.local_addr()?;
        // A browser sends no fragment, so the token reaches no access log and no Referer.
        let fragment = generated_token.map(|token| format!("#token={token}")).unwrap_or_default();
        let link = format!("http://{address}/{fragment}");
        let task = tokio::spawn(axum::serve(listener, console.router::<()>()).into_future());
        eprintln!("Pool console: {link}");
        Ok(Self { address, link, task: task.abort_handle() })
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The link that was printed. It holds the token, if the console generated one.
    pub fn link(&self) -> &str {
        &self.link
    }

    /// Stops accepting connections.
    pub fn stop(self) {
        self.task.abort();
    }
}

impl std::fmt::Debug for Server {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Server").field("address", &self.address).finish_non_exhaustive()
    }
}
