//! A TCP proxy that stages network faults.

mod link;
mod state;

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::oneshot;

use self::state::{Admission, Faults, State};
use crate::harness::{OrFail, small_runtime};

/// A loopback proxy to a test server, whose faults are switched at run time.
///
/// A switch applies to all that the proxy accepts or reads after the call. The proxy has its own
/// thread, so it outlasts a test's runtime and works while that is blocked. Dropping it cuts every
/// connection.
///
/// A *silent* connection swallows what either side sends, and passes on neither side's close.
/// Having lost bytes, it never speaks again.
#[derive(Debug)]
pub struct Proxy {
    addr: SocketAddr,
    state: Arc<Mutex<State>>,
    thread: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

/// What [`Proxy::silence_on`] loses first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lose {
    /// The server never gets the request.
    Request,
    /// The server gets the request, and the client never gets the reply.
    Reply,
}

impl Proxy {
    /// Starts a proxy to `server` on a free port.
    pub fn start(server: SocketAddr) -> Self {
        let state = Arc::new(Mutex::new(State::new(loopback(server))));
        let runtime = small_runtime().or_fail();
        let listener = {
            let _context = runtime.enter();
            let socket = tokio::net::TcpSocket::new_v4().or_fail();
            socket.bind((Ipv4Addr::LOCALHOST, 0).into()).or_fail();
            socket.listen(1024).or_fail()
        };
        let addr = listener.local_addr().or_fail();
        runtime.spawn(accept(listener, state.clone()));
        let (stop, stopped) = oneshot::channel();
        let thread = thread::spawn(move || runtime.block_on(stopped).unwrap_or_default());
        Self { addr, state, thread: Some((stop, thread)) }
    }

    /// Where clients connect.
    pub fn addr(&self) -> SocketAddr {
        self.addr
    }

    /// Silences the open connections. New ones work.
    pub fn silence_open(&self) {
        self.state.lock().silence_links();
    }

    /// Silences the open connections and all new ones.
    pub fn silence_all(&self) {
        let mut state = self.state.lock();
        state.faults.admission = Admission::Silence;
        state.silence_links();
    }

    /// Silences every connection whose client sends `bytes`, until [`restore`](Self::restore).
    /// A prepared statement's text travels only when it is prepared, so match a parameter instead.
    pub fn silence_on(&self, bytes: impl AsRef<[u8]>, lose: Lose) {
        let bytes = bytes.as_ref().to_vec();
        assert!(!bytes.is_empty(), "silence_on needs bytes to look for");
        self.state.lock().faults.trigger = Some((bytes, lose));
    }

    /// Accepts new connections and says nothing.
    pub fn silence_new(&self) {
        self.state.lock().faults.admission = Admission::Silence;
    }

    /// Accepts the next `count` connections and says nothing.
    pub fn silence_next(&self, count: usize) {
        self.state.lock().faults.admission = Admission::SilenceNext(count);
    }

    /// Closes both sides of every connection, silent or not.
    pub fn cut_open(&self) {
        self.state.lock().cut_links(|_| true);
    }

    /// Closes both sides of the silent connections, which lets the server end their sessions.
    pub fn cut_silent(&self) {
        self.state.lock().cut_links(|link| link.silent);
    }

    /// Cuts each connection that is open now, once the server has sent it `bytes` more bytes.
    pub fn cut_after(&self, bytes: usize) {
        self.state.lock().limit_links(Some(bytes));
    }

    /// Resets new connections at once. They are accepted first, so that they can be counted, and
    /// the client sees "connection reset". For "connection refused", stop a private server.
    pub fn refuse_new(&self) {
        self.state.lock().faults.admission = Admission::Refuse;
    }

    /// Makes new connections wait before they reach the server. What the client sends meanwhile
    /// is delivered, even if it has closed.
    pub fn delay_new(&self, delay: Duration) {
        self.state.lock().faults.connect_delay = delay;
    }

    /// Delays all bytes by `each_way`. Bytes sent together arrive together.
    pub fn set_latency(&self, each_way: Duration) {
        self.state.lock().faults.latency = each_way;
    }

    /// Closes the socket of each PostgreSQL cancel request at once and keeps the request, as Neon's
    /// proxy and CockroachDB do for a moment. Only for URLs with `sslmode=disable`, or servers
    /// without TLS.
    pub fn hold_cancels(&self) {
        self.state.lock().faults.holds_cancels = true;
    }

    /// Cancel requests that are being held.
    pub fn held_cancels(&self) -> usize {
        self.state.lock().held_cancels.len()
    }

    /// Passes on the cancel requests that are being held, and waits until the server has acted.
    pub async fn release_cancels(&self) {
        let held = std::mem::take(&mut self.state.lock().held_cancels);
        for (server, request) in held {
            let mut socket = TcpStream::connect(server).await.or_fail();
            socket.write_all(&request).await.or_fail();
            let _closed_either_way = socket.read(&mut [0]).await;
        }
    }

    /// Leads new connections to another server. Open ones stay where they are.
    pub fn point_to(&self, server: SocketAddr) {
        self.state.lock().server = loopback(server);
    }

    /// Switches every fault off. Silent connections stay silent, and [`point_to`](Self::point_to)
    /// stays in force.
    pub fn restore(&self) {
        let mut state = self.state.lock();
        state.faults = Faults::default();
        state.limit_links(None);
    }

    /// Connection attempts so far, with the refused and silent ones.
    pub fn accepted(&self) -> usize {
        self.state.lock().accepted
    }

    /// Connections that have not been closed by their client, or cut.
    pub fn open(&self) -> usize {
        self.state.lock().open()
    }

    /// Connections that have gone silent so far.
    pub fn silenced(&self) -> usize {
        self.state.lock().silenced
    }

    /// How often so far a client spoke first, or after the server had, over all connections.
    pub fn round_trips(&self) -> usize {
        self.state.lock().round_trips
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.thread.take() {
            drop(stop);
            thread.join().ok();
        }
    }
}

fn loopback(server: SocketAddr) -> SocketAddr {
    assert!(server.ip().is_loopback(), "{server} is not a loopback address");
    server
}

async fn accept(listener: TcpListener, state: Arc<Mutex<State>>) {
    loop {
        match listener.accept().await {
            Ok((client, _)) => link::start(client, &state),
            Err(error) => {
                eprintln!("the fault proxy cannot accept a connection: {error}");
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }
}
