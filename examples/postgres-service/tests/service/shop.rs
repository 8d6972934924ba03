//! Runs a service's program, and checks it over HTTP. The MySQL example shares this file.

use std::io::{BufRead, BufReader, Lines};
use std::process::{Child, ChildStdout, Command, Stdio};

use pool_testkit::{Flavor, TestDb, eventually};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use ureq::http::Request;

use crate::{PROGRAM, lock_products};

pub(crate) struct Service {
    child: Child,
    log: Lines<BufReader<ChildStdout>>,
    client: Client,
    pub(crate) migrations_applied: String,
}

impl Service {
    pub(crate) fn command(db: &TestDb) -> Command {
        let mut command = Command::new(PROGRAM);
        command.env("SHOP__DB__URL", db.url()).env("SHOP__LISTEN", "127.0.0.1:0");
        command.env("SHOP__DB__MAX_WAIT", "30s");
        command
    }

    pub(crate) fn start(command: &mut Command) -> Self {
        let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
        let log = BufReader::new(child.stdout.take().unwrap()).lines();
        let client = Client { address: String::new() };
        let mut service = Self { child, log, client, migrations_applied: String::new() };
        service.migrations_applied = service.word_logged_after("applied ");
        service.client.address = service.word_logged_after("listening on ");
        service
    }

    fn word_logged_after(&mut self, words: &str) -> String {
        let word = |line: String| Some(line.split_once(words)?.1.split(' ').next()?.to_owned());
        let found = self.log.by_ref().map(Result::unwrap).find_map(word);
        found.unwrap_or_else(|| panic!("the service ended without logging {words:?}"))
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        let _already_ended = self.child.kill();
        self.child.wait().unwrap();
    }
}

#[derive(Clone)]
struct Client {
    address: String,
}

impl Client {
    fn send(&self, method: &str, path: &str, header: (&str, &str), body: &str) -> (u16, String) {
        let settings = ureq::Agent::config_builder().http_status_as_error(false).proxy(None);
        let url = format!("http://{}{path}", self.address);
        let request = Request::builder().method(method).uri(url).header(header.0, header.1);
        let mut response = settings.build().new_agent().run(request.body(body).unwrap()).unwrap();
        (response.status().as_u16(), response.body_mut().read_to_string().unwrap())
    }

    fn get(&self, path: &str) -> (u16, String) {
        self.send("GET", path, ("accept", "*/*"), "")
    }

    fn order(&self, product: &str, quantity: i32) -> (u16, String) {
        let order = json!({ "product": product, "quantity": quantity, "shipping": "express" });
        self.send("POST", "/orders", ("content-type", "application/json"), &order.to_string())
    }
}

fn parse(text: &str) -> Value {
    serde_json::from_str(text).unwrap()
}

pub(crate) async fn orders_are_placed_or_rolled_back_and_exported(flavor: Flavor) {
    let db = TestDb::new(flavor).await;
    let service = Service::start(&mut Service::command(&db));
    let shop = &service.client;
    assert_eq!(shop.get("/health").0, 200);
    assert_eq!(shop.get("/orders"), (200, String::new()));

    let (status, first) = shop.order("tea", 4);
    let expected = json!({ "id": 1, "product": "tea", "quantity": 4, "shipping": "express" });
    assert_eq!((status, parse(&first)), (201, expected.clone()));
    assert_eq!(shop.order("tea", 7).0, 409);
    assert_eq!(shop.order("milk", 1).0, 404);
    assert_eq!(shop.order("tea", -1).0, 422);
    let (status, last) = shop.order("tea", 6);
    assert_eq!(status, 201, "the refused order must leave the stock as it was");

    assert_eq!(parse(&shop.get("/orders/1").1), expected);
    assert_eq!(shop.get("/orders/99").0, 404);
    let exported: Vec<_> = shop.get("/orders").1.lines().map(parse).collect();
    assert_eq!(exported, [expected, parse(&last)]);
}

pub(crate) async fn the_console_shows_the_pool_to_those_with_the_token(flavor: Flavor) {
    let db = TestDb::new(flavor).await;
    let token = "a-token-for-this-test-alone";
    let service = Service::start(
        Service::command(&db).env("SHOP__CONSOLE_TOKEN", token).env("SHOP__DB__NAME", "tea-shop"),
    );
    let (shop, bearer) = (&service.client, format!("Bearer {token}"));
    let console = |page| {
        shop.send("GET", &format!("/admin/pools/api/{page}"), ("authorization", &bearer), "").1
    };
    assert_eq!(shop.get("/admin/pools/api/pools").0, 401);
    assert!(console("pools").contains("tea-shop"));
    if cfg!(feature = "filters") {
        assert_eq!(shop.order("tea", 1).0, 201);
        eventually("the route shows", || async { console("routes").contains("POST /orders") })
            .await;
    }
}

pub(crate) async fn a_second_instance_finds_the_migrations_applied(flavor: Flavor) {
    let db = TestDb::new(flavor).await;
    let first = Service::start(&mut Service::command(&db));
    let second = Service::start(&mut Service::command(&db));
    assert_eq!([&first.migrations_applied, &second.migrations_applied], ["1", "0"]);
}

pub(crate) async fn a_full_pool_answers_503_and_shutdown_finishes_the_open_request(flavor: Flavor) {
    let db = TestDb::new(flavor).await;
    let mut service = Service::start(
        Service::command(&db)
            .env("SHOP__DB__MAX_ACTIVE", "1")
            .env("SHOP__DB__MAX_WAIT", "5s")
            .env("SHOP__DB__QUERY_TIMEOUT", "2m"),
    );
    let shop = service.client.clone();
    let lock = lock_products(&db).await;
    let blocked = std::thread::spawn(move || shop.order("tea", 1).0);
    eventually("the order waits for the lock", || async {
        let mut statements = db.sessions().await.into_iter().filter_map(|it| it.statement);
        statements.any(|sql| sql.contains("UPDATE products"))
    })
    .await;
    assert_eq!(service.client.get("/orders/1").0, 503);
    assert_eq!(service.client.get("/health").0, 503);

    kill_process(Pid::from_child(&service.child), Signal::TERM).unwrap();
    service.word_logged_after("finishing the open ");
    drop(lock);
    assert_eq!(blocked.join().unwrap(), 201);
    assert!(service.child.wait().unwrap().success());
}
