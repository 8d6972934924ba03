//! A proxy that speaks MySQL's protocol, and takes the liberties that ProxySQL and Vitess take.

use std::collections::HashMap;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{JoinHandle, JoinSet};

use crate::TestDb;
use crate::harness::OrFail;

const COM_QUERY: u8 = 3;
const COM_PING: u8 = 14;
const COM_STMT_PREPARE: u8 = 22;
/// Above any id that a test server gives.
const FIRST_ID: u32 = 1_000_001;

/// Several instances of such a proxy behind one address, as behind a load balancer. It runs on the
/// test's runtime until it is dropped.
///
/// - New clients go to the instances in turn.
/// - Each instance numbers its own clients, and resolves the id in a `KILL` among them.
/// - `SELECT CONNECTION_ID()` gives that number if it stands alone.
/// - A ping gets the status of the client's last OK packet, which an error has not updated.
#[derive(Debug)]
pub struct MySqlProxy {
    url: String,
    state: Arc<Mutex<State>>,
    task: JoinHandle<()>,
}

#[derive(Debug, Default)]
struct State {
    /// The server's id for each instance's and number's session.
    sessions: HashMap<(u32, u32), u32>,
    kills: usize,
}

/// One client, as its instance knows it.
struct Client {
    instance: u32,
    id: u32,
    status: [u8; 2],
    /// The server's next packet answers a prepare, and only looks like an OK packet.
    is_preparing: bool,
}

impl MySqlProxy {
    /// Starts `instances` proxies to the server of `db`.
    pub async fn start(db: &TestDb, instances: u32) -> Self {
        let server = db.server().addr();
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.or_fail();
        let url =
            db.url().replace(&server.to_string(), &listener.local_addr().or_fail().to_string());
        let state = Arc::<Mutex<State>>::default();
        let shared = state.clone();
        let task = tokio::spawn(async move {
            let mut links = JoinSet::new();
            for count in 0.. {
                let (socket, _) = listener.accept().await.or_fail();
                let (instance, id) = (count % instances, FIRST_ID + count / instances);
                let client = Client { instance, id, status: [0; 2], is_preparing: false };
                links.spawn(serve(socket, server, client, shared.clone()));
            }
        });
        Self { url, state, task }
    }

    /// The database's URL through the proxy.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// The `KILL`s that clients have sent.
    pub fn kills(&self) -> usize {
        self.state.lock().kills
    }
}

impl Drop for MySqlProxy {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn serve(
    socket: TcpStream,
    server: SocketAddr,
    client: Client,
    state: Arc<Mutex<State>>,
) -> io::Result<()> {
    let backend = TcpStream::connect(server).await?;
    socket.set_nodelay(true)?;
    backend.set_nodelay(true)?;
    let (mut from_client, mut to_client) = socket.into_split();
    let (mut from_server, mut to_server) = backend.into_split();

    // The id follows the protocol's version and the server's, which ends in a zero.
    let (_, mut greeting) = read(&mut from_server).await?;
    let at = greeting.iter().position(|&byte| byte == 0).ok_or(io::ErrorKind::InvalidData)? + 1;
    let id = greeting.get_mut(at..).and_then(|rest| rest.first_chunk_mut());
    let servers_id =
        std::mem::replace(id.ok_or(io::ErrorKind::InvalidData)?, client.id.to_le_bytes());
    state.lock().sessions.insert((client.instance, client.id), u32::from_le_bytes(servers_id));
    write(&mut to_client, 0, &greeting).await?;

    let (client, to_client) = (Mutex::new(client), tokio::sync::Mutex::new(to_client));
    let requests = async {
        loop {
            let (sequence, mut packet) = read(&mut from_client).await?;
            match (sequence, packet.first()) {
                (0, Some(&COM_PING)) => {
                    let [low, high] = client.lock().status;
                    write(&mut *to_client.lock().await, 1, &[0, 0, 0, low, high, 0, 0]).await?;
                    continue;
                }
                (0, Some(&COM_STMT_PREPARE)) => client.lock().is_preparing = true,
                (0, Some(&COM_QUERY)) => {
                    if let Some(sql) = intercept(&packet[1..], &client.lock(), &mut state.lock()) {
                        packet.splice(1.., sql.into_bytes());
                    }
                }
                _ => {}
            }
            write(&mut to_server, sequence, &packet).await?;
        }
    };
    let replies = async {
        loop {
            let (sequence, packet) = read(&mut from_server).await?;
            {
                let mut client = client.lock();
                // An OK packet whose row count and id take one byte each.
                if !std::mem::take(&mut client.is_preparing)
                    && let (1, &[0, ..251, ..251, low, high, ..]) = (sequence, &packet[..])
                {
                    client.status = [low, high];
                }
            }
            write(&mut *to_client.lock().await, sequence, &packet).await?;
        }
    };
    tokio::select! {
        ended = requests => ended,
        ended = replies => ended,
    }
}

/// What is sent in place of `sql`, if the proxy deals with that itself.
fn intercept(sql: &[u8], client: &Client, state: &mut State) -> Option<String> {
    let sql = str::from_utf8(sql).ok()?.to_ascii_uppercase();
    if sql == "SELECT CONNECTION_ID()" {
        return Some(format!("SELECT {}", client.id));
    }
    let (what, id) = sql.strip_prefix("KILL")?.rsplit_once(' ')?;
    state.kills += 1;
    Some(match state.sessions.get(&(client.instance, id.parse().ok()?)) {
        Some(id) => format!("KILL{what} {id}"),
        None => "DO 0".to_owned(),
    })
}

async fn read(from: &mut OwnedReadHalf) -> io::Result<(u8, Vec<u8>)> {
    let header = from.read_u32_le().await?;
    let mut packet = vec![0; (header & 0xff_ffff) as usize];
    from.read_exact(&mut packet).await?;
    Ok(((header >> 24) as u8, packet))
}

async fn write(to: &mut OwnedWriteHalf, sequence: u8, packet: &[u8]) -> io::Result<()> {
    let header = packet.len() as u32 | u32::from(sequence) << 24;
    to.write_all(&[&header.to_le_bytes(), packet].concat()).await
}
