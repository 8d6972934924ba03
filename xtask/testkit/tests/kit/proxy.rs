//! Most of these tests play both the client and the server, on blocking sockets.

use std::io::{ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::{Duration, Instant};

use pool_testkit::{Flavor, Lose, Proxy, Server, TestDb, eventually, on_each_server};

use crate::bare::Bare;

const PATIENCE: Duration = Duration::from_secs(30);
/// How long "nothing arrives" is watched for. A busy machine cannot make that fail.
const QUIET: Duration = Duration::from_millis(100);

struct Rig {
    listener: TcpListener,
    proxy: Proxy,
}

struct Peer(TcpStream);

impl Rig {
    fn new() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Proxy::start(listener.local_addr().unwrap());
        Self { listener, proxy }
    }

    fn connect(&self) -> Peer {
        Peer::new(TcpStream::connect(self.proxy.addr()).unwrap())
    }

    fn accept(&self) -> Peer {
        Peer::new(self.listener.accept().unwrap().0)
    }

    /// A client and a server that have been seen to reach each other.
    fn pair(&self) -> (Peer, Peer) {
        let (mut client, mut server) = (self.connect(), self.accept());
        exchange(&mut client, &mut server);
        (client, server)
    }

    async fn counts(&self, counter: fn(&Proxy) -> usize, expected: usize) {
        let what = format!("the counter is {expected}");
        eventually(&what, || async { counter(&self.proxy) == expected }).await;
    }
}

impl Peer {
    fn new(socket: TcpStream) -> Self {
        socket.set_nodelay(true).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        Self(socket)
    }

    fn send(&mut self, text: &str) {
        self.0.write_all(text.as_bytes()).unwrap();
    }

    #[track_caller]
    fn hears(&mut self, text: &str) {
        let mut heard = vec![0; text.len()];
        self.0.read_exact(&mut heard).unwrap();
        assert_eq!(heard, text.as_bytes());
    }

    #[track_caller]
    fn hears_nothing(&mut self) {
        self.0.set_read_timeout(Some(QUIET)).unwrap();
        assert_eq!(self.0.read(&mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock);
        self.0.set_read_timeout(Some(PATIENCE)).unwrap();
    }

    #[track_caller]
    fn hears_the_end(&mut self) {
        let read = self.0.read(&mut [0]).map_err(|error| error.kind());
        assert!(matches!(read, Ok(0) | Err(ErrorKind::ConnectionReset)), "{read:?}");
    }
}

fn exchange(client: &mut Peer, server: &mut Peer) {
    client.send("ping");
    server.hears("ping");
    server.send("pong");
    client.hears("pong");
}

#[tokio::test]
async fn bytes_and_closes_pass_and_are_counted() {
    let rig = Rig::new();
    let (mut client, mut server) = rig.pair();
    for part in ["one request", "in two parts"] {
        client.send(part);
        server.hears(part);
    }
    let proxy = &rig.proxy;
    assert_eq!((proxy.accepted(), proxy.open(), proxy.round_trips()), (1, 1, 2));
    drop(client);
    server.hears_the_end();
    rig.counts(Proxy::open, 0).await;

    let (mut client, mut server) = rig.pair();
    server.send("bye");
    drop(server);
    client.hears("bye");
    client.hears_the_end();
}

#[tokio::test]
async fn a_silent_connection_passes_neither_bytes_nor_closes() {
    let rig = Rig::new();
    let (mut client, mut server) = rig.pair();
    let (mut other_client, other_server) = rig.pair();
    rig.proxy.silence_open();
    let (mut new_client, mut new_server) = rig.pair();
    rig.proxy.restore();

    client.send("lost");
    server.send("lost");
    client.hears_nothing();
    drop((client, other_server));
    server.hears_nothing();
    other_client.hears_nothing();
    rig.counts(Proxy::open, 2).await;

    rig.proxy.cut_silent();
    server.hears_the_end();
    other_client.hears_the_end();
    exchange(&mut new_client, &mut new_server);
}

#[tokio::test]
async fn silencing_all_covers_new_connections_until_restored() {
    let rig = Rig::new();
    let (mut client, mut server) = rig.pair();
    rig.proxy.silence_all();
    client.send("lost");
    server.hears_nothing();
    let mut late = rig.connect();
    late.send("lost");
    late.hears_nothing();
    rig.counts(Proxy::accepted, 2).await;
    rig.proxy.restore();
    rig.pair();
    assert_eq!(rig.proxy.silenced(), 2);
}

#[tokio::test]
async fn a_trigger_loses_the_request_or_the_reply_even_when_split() {
    for lose in [Lose::Request, Lose::Reply] {
        let rig = Rig::new();
        rig.proxy.silence_on("COMMIT", lose);
        let (mut client, mut server) = rig.pair();
        client.send("COM");
        server.hears("COM");
        client.send("MIT");
        rig.counts(Proxy::silenced, 1).await;
        match lose {
            Lose::Request => server.hears_nothing(),
            Lose::Reply => server.hears("MIT"),
        }
        server.send("done");
        client.hears_nothing();
        rig.pair();
    }
}

#[test]
fn cutting_or_dropping_the_proxy_closes_both_sides() {
    let rig = Rig::new();
    let (mut client, mut server) = rig.pair();
    rig.proxy.cut_open();
    assert_eq!(rig.proxy.open(), 0);
    client.hears_the_end();
    server.hears_the_end();

    let (mut client, mut server) = rig.pair();
    drop(rig);
    client.hears_the_end();
    server.hears_the_end();
}

#[test]
fn a_reply_is_cut_after_exactly_the_given_bytes() {
    let rig = Rig::new();
    let (mut client, mut server) = rig.pair();
    rig.proxy.cut_after(5);
    server.send("abc");
    client.hears("abc");
    server.send("defgh");
    client.hears("de");
    client.hears_the_end();
    server.hears_the_end();
}

#[test]
fn refused_attempts_are_counted() {
    let rig = Rig::new();
    let (mut client, mut server) = rig.pair();
    rig.proxy.refuse_new();
    for _ in 0..3 {
        let attempt = TcpStream::connect(rig.proxy.addr()).and_then(|mut s| s.read(&mut [0]));
        assert_eq!(attempt.unwrap_err().kind(), ErrorKind::ConnectionReset);
    }
    assert_eq!((rig.proxy.accepted(), rig.proxy.open()), (4, 1));
    exchange(&mut client, &mut server);
    rig.proxy.restore();
    rig.pair();
}

#[tokio::test]
async fn only_the_next_connections_are_left_unanswered() {
    let rig = Rig::new();
    rig.proxy.silence_next(2);
    let mut stuck = [rig.connect(), rig.connect()];
    rig.counts(Proxy::accepted, 2).await;
    let _working = rig.pair();
    stuck.iter_mut().for_each(Peer::hears_nothing);
    drop(stuck);
    rig.counts(Proxy::open, 1).await;
}

#[test]
fn a_delayed_connection_delivers_what_a_departed_client_sent() {
    let (rig, delay) = (Rig::new(), Duration::from_millis(200));
    rig.proxy.delay_new(delay);
    let started = Instant::now();
    rig.connect().send("cancel");
    let mut server = rig.accept();
    assert!(started.elapsed() >= delay);
    server.hears("cancel");
    server.hears_the_end();
}

#[test]
fn latency_applies_each_way_and_does_not_add_up() {
    let (rig, latency) = (Rig::new(), Duration::from_millis(200));
    let (mut client, mut server) = rig.pair();
    rig.proxy.set_latency(latency);
    let started = Instant::now();
    exchange(&mut client, &mut server);
    assert!(started.elapsed() >= 2 * latency);

    // This takes the proxy 64 reads or more.
    let (long, started) = ("x".repeat(1 << 20), Instant::now());
    std::thread::scope(|scope| {
        scope.spawn(|| client.send(&long));
        server.hears(&long);
    });
    assert!(started.elapsed() < 32 * latency);
}

#[test]
fn a_client_that_stops_reading_holds_the_server_up_and_its_close_gets_through() {
    let rig = Rig::new();
    let (client, Peer(mut server)) = rig.pair();
    let mut flood = |patience| {
        server.set_write_timeout(Some(patience)).unwrap();
        let sent = (0..256).try_for_each(|_| server.write_all(&vec![0; 1 << 20]));
        sent.unwrap_err().kind()
    };
    assert_eq!(flood(QUIET), ErrorKind::WouldBlock);
    drop(client);
    assert!(matches!(flood(PATIENCE), ErrorKind::ConnectionReset | ErrorKind::BrokenPipe));
}

on_each_server!(a_write_runs_although_its_reply_is_lost, new_connections_follow_a_failover);

async fn a_write_runs_although_its_reply_is_lost(flavor: Flavor) {
    let db = TestDb::new(flavor).await;
    let proxy = db.proxy();
    let mut conn = Bare::connect(&db.url_via(&proxy)).await.unwrap();
    let before = proxy.round_trips();
    conn.run("CREATE TABLE t (n INT)").await.unwrap();
    assert_eq!(proxy.round_trips(), before + 1);

    proxy.silence_on("INSERT", Lose::Reply);
    let write = tokio::spawn(async move { conn.run("INSERT INTO t VALUES (1)").await });
    eventually("the row is there", || async { db.scalar("SELECT n FROM t").await.is_some() }).await;
    assert!(!write.is_finished());
    proxy.cut_silent();
    assert!(write.await.unwrap().is_err());
    eventually("the session ends", || async { db.sessions().await.is_empty() }).await;
}

async fn new_connections_follow_a_failover(flavor: Flavor) {
    let old = TestDb::new(flavor).await;
    let new = old.twin_on(&Server::start(flavor).await).await;
    new.execute("CREATE TABLE only_new (n INT)").await;
    let proxy = old.proxy();
    let url = old.url_via(&proxy);
    let mut before = Bare::connect(&url).await.unwrap();

    proxy.point_to(new.server().addr());
    let mut after = Bare::connect(&url).await.unwrap();
    after.run("SELECT n FROM only_new").await.unwrap();
    before.run("CREATE TABLE only_new (n INT)").await.unwrap();

    new.server().kill().await;
    assert!(Bare::connect(&url).await.is_err());
}
