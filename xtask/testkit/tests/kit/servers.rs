use std::io::{BufRead, BufReader, Read};
use std::net::{SocketAddr, TcpStream};
use std::os::unix::fs::FileTypeExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use pool_testkit::{Flavor, Server, TestDb, eventually, on_each_server};
use rustix::process::{Pid, Signal, kill_process_group};

use crate::bare::Bare;

on_each_server!(
    commits_survive_a_crash_and_a_restart,
    a_private_server_takes_settings_and_turns_read_only,
    a_bad_setting_is_named,
    a_server_ends_with_the_process_that_started_it,
);

async fn commits_survive_a_crash_and_a_restart(flavor: Flavor) {
    let server = Server::start(flavor).await;
    assert!(server.socket_path().metadata().unwrap().file_type().is_socket());
    let db = TestDb::on(&server).await;
    let mut conn = Bare::connect(&db.url()).await.unwrap();
    conn.run("CREATE TABLE t (n INT); INSERT INTO t VALUES (1)").await.unwrap();

    server.kill().await;
    assert!(conn.run("SELECT 1").await.is_err());
    server.restart().await;
    let mut conn = Bare::connect(&db.url()).await.unwrap();
    conn.run("INSERT INTO t VALUES (2)").await.unwrap();

    server.stop().await;
    assert!(Bare::connect(&db.url()).await.is_err());
    server.restart().await;
    assert_eq!(db.scalar("SELECT sum(n) FROM t").await.unwrap(), "3");

    let data_dir = server.data_dir();
    drop((server, db));
    assert!(!data_dir.parent().unwrap().exists());
}

async fn a_private_server_takes_settings_and_turns_read_only(flavor: Flavor) {
    let builder = Server::builder(flavor).setting("max_connections", 33);
    let server = builder.file("note", "hello").start().await;
    let show = match flavor {
        Flavor::Postgres => "SHOW max_connections",
        _ => "SELECT @@max_connections",
    };
    assert_eq!(server.scalar(show).await.unwrap(), "33");
    assert_eq!(std::fs::read(server.data_dir().join("note")).unwrap(), b"hello");

    let db = TestDb::on(&server).await;
    let mut conn = Bare::connect(&db.url()).await.unwrap();
    conn.run("CREATE TABLE t (n INT)").await.unwrap();
    for read_only in [true, false] {
        server.set_read_only(read_only).await;
        assert_eq!(conn.run("INSERT INTO t VALUES (1)").await.is_err(), read_only);
    }
}

async fn a_bad_setting_is_named(flavor: Flavor) {
    let start = move || Server::builder(flavor).setting("no_such_thing", 1).start_blocking();
    let error = tokio::task::spawn_blocking(start).await.unwrap().unwrap_err();
    assert!(error.to_string().contains("no_such_thing"), "{error}");
}

/// Runs itself again as the owner of a server, and kills that owner's whole process group.
async fn a_server_ends_with_the_process_that_started_it(flavor: Flavor) {
    const OWNER: &str = "POOL_TESTKIT_OWNER";
    if std::env::var_os(OWNER).is_some() {
        let server = Server::start(flavor).await;
        eprintln!("{} {}", server.addr(), server.data_dir().display());
        std::io::stdin().read_to_end(&mut Vec::new()).unwrap();
        return;
    }
    let test = format!("servers::a_server_ends_with_the_process_that_started_it::{flavor}");
    let mut owner = Command::new(std::env::current_exe().unwrap())
        .args(["--exact", &test, "--nocapture"])
        .env(OWNER, "1")
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .process_group(0)
        .spawn()
        .unwrap();
    let mut line = String::new();
    BufReader::new(owner.stderr.take().unwrap()).read_line(&mut line).unwrap();
    let (addr, data_dir) = line.trim().split_once(' ').unwrap();
    let addr: SocketAddr = addr.parse().unwrap();
    let mut client = TcpStream::connect(addr).unwrap();

    kill_process_group(Pid::from_child(&owner), Signal::KILL).unwrap();
    owner.wait().unwrap();
    let folder = Path::new(data_dir).parent().unwrap();
    eventually("the server's folder is gone", || async { !folder.exists() }).await;
    // A live server would wait for this client's login.
    client.set_nonblocking(true).unwrap();
    let end = client.read_to_end(&mut Vec::new()).map_err(|error| error.kind());
    assert_ne!(end, Err(std::io::ErrorKind::WouldBlock));
}

#[test]
fn flavors_parse_from_their_names() {
    for flavor in Flavor::ALL {
        assert_eq!(flavor.to_string().parse::<Flavor>().unwrap(), flavor);
    }
    assert!("oracle".parse::<Flavor>().unwrap_err().to_string().contains("oracle"));
}
