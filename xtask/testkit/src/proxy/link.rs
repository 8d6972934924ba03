//! Carries one connection's bytes. Each direction is a reader, a queue and a writer, so that
//! latency delays bytes without holding up those behind them.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use socket2::SockRef;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::sync::mpsc::{self, Receiver, Sender};
use tokio::time::{Instant, sleep, sleep_until};

use super::state::{LinkId, Side, State, Verdict};

const READ_SIZE: usize = 16 << 10;
/// Bounded, so that a client that stops reading holds the server up, as on a real network.
const QUEUE_LENGTH: usize = 128;

/// The length and the code with which PostgreSQL's CancelRequest begins.
const CANCEL_REQUEST: [u8; 8] = [0, 0, 0, 16, 0x04, 0xd2, 0x16, 0x2e];

enum Event {
    Bytes(Vec<u8>),
    Close,
    Cut,
}

/// An event, and when it arrives.
type InFlight = (Event, Instant);

struct Link {
    id: LinkId,
    state: Arc<Mutex<State>>,
}

pub(super) fn start(client: TcpStream, state: &Arc<Mutex<State>>) {
    let Some(route) = state.lock().admit() else {
        // With no time to linger, closing sends a reset.
        SockRef::from(&client).set_linger(Some(Duration::ZERO)).ok();
        return;
    };
    let link = Link { id: route.id, state: state.clone() };
    tokio::spawn(async move {
        tokio::select! {
            biased;
            _ = route.cut => {}
            () = link.carry(client, route.server, route.delay) => link.cut(),
        }
    });
}

impl Link {
    /// Ends when both sides have closed, and holds the client's socket until then.
    async fn carry(&self, mut client: TcpStream, server: Option<SocketAddr>, delay: Duration) {
        client.set_nodelay(true).ok();
        if let Some(server) = server
            && let Some(request) = self.take_cancel(&mut client).await
        {
            return self.state.lock().held_cancels.push((server, request));
        }
        let (from_client, to_client) = client.split();
        let (requests, queued_requests) = mpsc::channel(QUEUE_LENGTH);
        let (replies, queued_replies) = mpsc::channel(QUEUE_LENGTH);
        let server_side = async move {
            let Some(server) = server else { return };
            if !delay.is_zero() {
                sleep(delay).await;
            }
            let Ok(mut server) = TcpStream::connect(server).await else {
                return self.pass_on_close(&replies).await;
            };
            server.set_nodelay(true).ok();
            let (from_server, to_server) = server.split();
            tokio::join!(
                self.read(Side::Server, from_server, replies),
                self.write(queued_requests, to_server),
            );
        };
        let client_side = async {
            self.read(Side::Client, from_client, requests).await;
            self.state.lock().note_client_closed(self.id);
        };
        tokio::join!(client_side, server_side, self.write(queued_replies, to_client));
    }

    /// The client's first message, if it is a cancel request and those are being held.
    async fn take_cancel(&self, client: &mut TcpStream) -> Option<Vec<u8>> {
        if !self.state.lock().faults.holds_cancels {
            return None;
        }
        let mut request = vec![0; 16];
        client.peek(&mut request).await.ok().filter(|_| request.starts_with(&CANCEL_REQUEST))?;
        client.read_exact(&mut request).await.ok().map(|_| request)
    }

    async fn read(&self, side: Side, mut socket: ReadHalf<'_>, queue: Sender<InFlight>) {
        let mut buffer = vec![0; READ_SIZE];
        while let Ok(length @ 1..) = socket.read(&mut buffer).await {
            let bytes = &buffer[..length];
            let verdict = self.state.lock().judge(self.id, side, bytes);
            match verdict {
                Verdict::Swallow => {}
                Verdict::Forward => {
                    let receiver_is_gone = !self.send(&queue, Event::Bytes(bytes.to_vec())).await;
                    if receiver_is_gone && !self.is_silent() {
                        return;
                    }
                }
                Verdict::CutAfter(last) => {
                    self.send(&queue, Event::Bytes(bytes[..last].to_vec())).await;
                    self.send(&queue, Event::Cut).await;
                    return;
                }
            }
        }
        self.pass_on_close(&queue).await;
    }

    async fn write(&self, mut queue: Receiver<InFlight>, mut socket: WriteHalf<'_>) {
        while let Some((event, arrival)) = queue.recv().await {
            // Even an expired timer would cost up to a millisecond.
            if arrival > Instant::now() {
                sleep_until(arrival).await;
            }
            let written = match event {
                Event::Bytes(bytes) => socket.write_all(&bytes).await,
                Event::Close => socket.shutdown().await,
                Event::Cut => return self.cut(),
            };
            if written.is_err() {
                return;
            }
        }
    }

    async fn pass_on_close(&self, queue: &Sender<InFlight>) {
        if !self.is_silent() {
            self.send(queue, Event::Close).await;
        }
    }

    /// False if the other side can no longer be written to.
    async fn send(&self, queue: &Sender<InFlight>, event: Event) -> bool {
        let arrival = Instant::now() + self.state.lock().faults.latency;
        queue.send((event, arrival)).await.is_ok()
    }

    fn is_silent(&self) -> bool {
        self.state.lock().is_silent(self.id)
    }

    fn cut(&self) {
        self.state.lock().cut_link(self.id);
    }
}
