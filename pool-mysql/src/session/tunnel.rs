//! TLS for a driver that takes neither a socket nor a TLS configuration from its caller.
//!
//! mysql_async's own TLS takes rustls's process-wide provider, and panics if there is none or two.
//! Nor can it check a chain without the name. So the driver logs in over a Unix socket of ours, and a
//! task carries its bytes over the pool's TLS. On a Unix socket it authenticates as it would over TLS.

use std::future::pending;
use std::io;

use mysql_async::{Conn, OptsBuilder, ServerError};
use mysql_common::constants::CapabilityFlags;
use mysql_common::io::ParseBuf;
use mysql_common::packets::HandshakePacket;
use pool_core::driver::Endpoint;
use pool_core::tls::{AttemptError, Socket, Tls, open_socket};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, copy, split};
use tokio::net::{UnixListener, UnixStream};
use tokio::task::JoinHandle;

use super::login::failure;

/// Far more than any packet of a login.
const LARGEST_LOGIN_PACKET: usize = 1 << 20;
/// The start of the client's answer to the greeting, which sent alone asks for TLS.
const SSL_REQUEST_BYTES: usize = 32;
const OK: u8 = 0x00;
const ERROR: u8 = 0xff;

/// The task that carries a connection's bytes. Dropping this closes the socket to the server.
pub(super) struct Tunnel(JoinHandle<io::Result<()>>);

impl Tunnel {
    /// Waits until one side has closed and all that it sent is passed on.
    pub(super) async fn end(mut self) -> io::Result<()> {
        (&mut self.0).await?
    }
}

impl Drop for Tunnel {
    fn drop(&mut self) {
        self.0.abort();
    }
}

pub(super) async fn log_in(
    endpoint: &Endpoint,
    tls: &Tls,
    options: OptsBuilder,
) -> Result<(Conn, Tunnel), AttemptError> {
    let mut server = open_socket(endpoint).await?;
    let greeting = read_greeting(&mut server).await?;
    let local = LocalListener::open()?;
    let mut login = Conn::new(options.socket(Some(local.path.clone())));
    let dig = async {
        let mut driver = local.admit_this_process().await?;
        write_packet(&mut driver, 0, &greeting).await?;
        let (_, mut answer) = read_packet(&mut driver).await?;
        let request = answer.first_chunk_mut::<SSL_REQUEST_BYTES>().ok_or_else(malformed)?;
        request[1] |= CapabilityFlags::CLIENT_SSL.bits().to_le_bytes()[1];
        write_packet(&mut server, 1, request).await?;
        let server = tls.secure(endpoint, server).await?.socket;
        Ok::<_, AttemptError>(Tunnel(tokio::spawn(carry(driver, server, answer))))
    };
    let tunnel = tokio::select! {
        biased;
        tunnel = dig => tunnel?,
        // It cannot have logged in: nothing but the greeting has reached it.
        early = &mut login => {
            let error = early.err().unwrap_or_else(|| malformed().into());
            return Err(AttemptError::EitherWay(failure(error)));
        }
    };
    match login.await {
        Ok(conn) => Ok((conn, tunnel)),
        // The driver has seen only its own socket close.
        Err(error @ mysql_async::Error::Io(_)) => Err(match tunnel.end().await {
            Err(cause) => cause.into(),
            Ok(()) => AttemptError::EitherWay(failure(error)),
        }),
        Err(error) => Err(AttemptError::EitherWay(failure(error))),
    }
}

/// The server's first packet, if it offers TLS.
async fn read_greeting(server: &mut Box<dyn Socket>) -> Result<Vec<u8>, AttemptError> {
    let (_, greeting) = read_packet(server).await?;
    if let [ERROR, low, high, message @ ..] = &greeting[..] {
        let report = ServerError {
            code: u16::from_le_bytes([*low, *high]),
            message: String::from_utf8_lossy(message).into_owned(),
            state: "HY000".to_owned(),
        };
        return Err(AttemptError::EitherWay(failure(report.into())));
    }
    let offers = ParseBuf(&greeting).parse::<HandshakePacket<'_>>(())?.capabilities();
    if offers.contains(CapabilityFlags::CLIENT_SSL) {
        Ok(greeting)
    } else {
        Err(AttemptError::NotOffered)
    }
}

/// Until the login ends, the server's sequence numbers are one ahead of the driver's, which never
/// sent the request for TLS. Each command starts again from 0.
async fn carry(mut driver: UnixStream, server: Box<dyn Socket>, answer: Vec<u8>) -> io::Result<()> {
    let (mut from_driver, mut to_driver) = driver.split();
    let (mut from_server, mut to_server) = split(server);
    let upward = async {
        write_packet(&mut to_server, 2, &answer).await?;
        loop {
            match read_packet(&mut from_driver).await? {
                // If it is compressed, its header is longer and the copy brings its last bytes.
                (0, command) => break write_packet(&mut to_server, 0, &command).await?,
                (number, body) => {
                    write_packet(&mut to_server, number.wrapping_add(1), &body).await?
                }
            }
        }
        copy(&mut from_driver, &mut to_server).await
    };
    let downward = async {
        loop {
            let (number, body) = read_packet(&mut from_server).await?;
            write_packet(&mut to_driver, number.wrapping_sub(1), &body).await?;
            if matches!(body.first(), Some(&(OK | ERROR))) {
                break;
            }
        }
        copy(&mut from_server, &mut to_driver).await
    };
    let until_driver_closes = async {
        // A server that takes no more may still have said why.
        if upward.await.is_err_and(|error| error.kind() != io::ErrorKind::UnexpectedEof) {
            pending().await
        }
    };
    tokio::select! {
        biased;
        result = downward => result.map(drop),
        () = until_driver_closes => Ok(()),
    }
}

fn malformed() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "the login does not follow MySQL's protocol")
}

/// A packet's sequence number and body.
async fn read_packet(from: &mut (impl AsyncRead + Unpin)) -> io::Result<(u8, Vec<u8>)> {
    let header = from.read_u32_le().await?;
    let length = (header & 0xff_ffff) as usize;
    if length > LARGEST_LOGIN_PACKET {
        return Err(malformed());
    }
    let mut body = vec![0; length];
    from.read_exact(&mut body).await?;
    Ok((header.to_le_bytes()[3], body))
}

async fn write_packet(
    to: &mut (impl AsyncWrite + Unpin),
    number: u8,
    body: &[u8],
) -> io::Result<()> {
    let [low, middle, high, ..] = body.len().to_le_bytes();
    to.write_all(&[&[low, middle, high, number], body].concat()).await?;
    to.flush().await
}

/// Where the driver connects. It exists only during one login.
struct LocalListener {
    listener: UnixListener,
    path: String,
    #[cfg(not(target_os = "linux"))]
    _folder: tempfile::TempDir,
}

impl LocalListener {
    /// An abstract name needs no file system that can be written.
    #[cfg(target_os = "linux")]
    fn open() -> io::Result<Self> {
        let path = format!("\0pool-mysql-{:032x}", fastrand::u128(..));
        Ok(Self { listener: UnixListener::bind(&path)?, path })
    }

    #[cfg(not(target_os = "linux"))]
    fn open() -> io::Result<Self> {
        use std::os::unix::fs::PermissionsExt;

        let private = std::fs::Permissions::from_mode(0o700);
        let folder = tempfile::Builder::new().permissions(private).tempdir()?;
        let path = folder.path().join("s").to_string_lossy().into_owned();
        Ok(Self { listener: UnixListener::bind(&path)?, path, _folder: folder })
    }

    /// Anyone can reach an abstract name, and would then talk under our client certificate.
    async fn admit_this_process(self) -> io::Result<UnixStream> {
        loop {
            let (stream, _) = self.listener.accept().await?;
            if !cfg!(target_os = "linux")
                || stream.peer_cred()?.pid() == std::process::id().try_into().ok()
            {
                return Ok(stream);
            }
        }
    }
}
