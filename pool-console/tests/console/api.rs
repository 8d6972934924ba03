//! What the API says about real pools, and what its actions do to them.

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::routing::get;
use pool_console::RouteLayer;
use pool_core::ErrorKind;
use pool_core::filter::Filter;
use pool_either::Pool;
use pool_testkit::{Flavor, TestDb, eventually, on_each_server, on_postgres};
use serde_json::{Value, json};

use crate::guard::VIEWS;
use crate::http::Client;
use crate::{connect, nap, operator, serve};

fn items(list: &Value) -> &[Value] {
    list.as_array().unwrap()
}

async fn finding(console: &Client, pool: &Pool, kind: &str) -> Value {
    let find = |pools: &Value| {
        items(&pools[0]["findings"]).iter().find(|finding| finding["kind"] == kind).cloned()
    };
    let path = format!("/api/pools?pool={}", pool.id());
    find(&console.json_once(&path, |pools| find(pools).is_some()).await).unwrap()
}

async fn an_exhausted_pool_names_the_statement_and_cancelling_it_helps(flavor: Flavor) {
    let (db, console) = (TestDb::new(flavor).await, operator().await);
    let pool = connect(&db, |config| config.max_active(2).max_wait(None)).await;
    let id = pool.id();
    assert_eq!(console.json(&format!("/api/pools?pool={id}")).await[0]["findings"], json!([]));

    let naps = [nap(&pool, flavor), nap(&pool, flavor)];
    let running = || async { db.sessions().await.iter().filter(|one| one.running).count() == 2 };
    eventually("both run", running).await;
    let waiter = tokio::spawn({
        let pool = pool.clone();
        async move { pool.run("SELECT 1").await }
    });
    let finding = finding(&console, &pool, "exhausted").await;
    assert_eq!(finding["title"], "The pool is exhausted: 1 caller waiting");
    assert!(finding["detail"].as_str().unwrap().contains("holds 2 of 2 connections"), "{finding}");
    assert!(finding["sql"].as_str().unwrap().ends_with("(?) AS nap"), "{finding}");
    assert!(finding["site"].as_str().unwrap().contains("console/main.rs:"), "{finding}");

    let cancel = |statement| format!("/api/pools/{id}/statements/{statement}/cancel");
    for statement in items(&finding["statements"]) {
        assert_eq!(console.post(&cancel(statement)).await.status, 204);
    }
    for nap in naps {
        assert_eq!(nap.await.unwrap().unwrap_err().kind(), ErrorKind::Cancelled);
    }
    waiter.await.unwrap().unwrap();
    assert_eq!(console.post(&cancel(&finding["statements"][0])).await.status, 409);
}

async fn no_route_shows_a_password_a_literal_or_a_parameter(flavor: Flavor) {
    let (db, console) = (TestDb::new(flavor).await, operator().await);
    db.execute_as_user("CREATE TABLE cards (number varchar(30) PRIMARY KEY)").await;
    let pool = connect(&db, |config| {
        let config = config.filter_setting("stat", "slow_threshold", "1ns");
        config.init_sql(["SELECT 'hush-init'"]).validation_query("SELECT 'hush-check'")
    })
    .await;
    let mut held = pool.get().await.unwrap();
    held.rows("SELECT ? + 1", &[424_242_424_242]).await.unwrap();
    let insert = "INSERT INTO cards VALUES ('hush-card') /* hush-note */";
    held.run(insert).await.unwrap();
    assert!(held.run(insert).await.unwrap_err().to_string().contains("uplicate"));

    let failed = format!("/api/failed?pool={}", pool.id());
    let failed = console.json_once(&failed, |runs| !items(runs).is_empty()).await;
    let detail = format!("/api/statements/{}", failed[0]["id"].as_str().unwrap());
    let mut all = String::new();
    for path in VIEWS.into_iter().chain([detail.as_str()]) {
        all += &console.get(&format!("{path}?pool={}", pool.id())).await.text;
    }
    assert!(all.contains("INSERT INTO cards") && all.contains("last_error"));
    for secret in ["hush", "424242424242", db.password(), crate::TOKEN] {
        assert!(!all.contains(secret), "{secret} is in {all}");
    }
}

on_each_server!(
    an_exhausted_pool_names_the_statement_and_cancelling_it_helps,
    no_route_shows_a_password_a_literal_or_a_parameter,
);

async fn statements_are_sorted_searched_and_reset(flavor: Flavor) {
    let (db, console) = (TestDb::new(flavor).await, operator().await);
    let pool = connect(&db, |config| config).await;
    for name in ["pear", "apple", "pear", "plum", "pear", "plum"] {
        pool.run(&format!("SELECT 1 AS {name}")).await.unwrap();
    }
    let path = format!("/api/statements?pool={}", pool.id());
    let runs =
        |rows: &Value| items(rows).iter().filter_map(|row| row["count"].as_u64()).sum::<u64>();
    console.json_once(&path, |rows| runs(rows) == 6).await;
    for (query, expected) in [
        ("sort=count", &["pear", "plum", "apple"][..]),
        ("sort=sql&order=asc&limit=2", &["apple", "pear"]),
        ("sort=count&search=as%20P", &["pear", "plum"]),
    ] {
        let rows = console.json(&format!("{path}&{query}")).await;
        let names =
            items(&rows).iter().map(|row| row["sql"].as_str()?.strip_prefix("SELECT ? AS "));
        assert_eq!(names.flatten().collect::<Vec<_>>(), expected, "{query}");
    }
    let unknown = console.get(&format!("{path}&sort=colour")).await;
    assert!(unknown.status == 400 && unknown.text.contains("total_ms"), "{unknown:?}");

    assert_eq!(console.post(&format!("/api/pools/{}/reset", pool.id())).await.status, 204);
    assert_eq!(console.json(&path).await, json!([]));
}

async fn retired_connections_are_closed(flavor: Flavor) {
    let (db, console) = (TestDb::new(flavor).await, operator().await);
    let pool = connect(&db, |config| config.initial_size(3)).await;
    let id = pool.id();
    let connections = console.json(&format!("/api/connections?pool={id}")).await;
    assert_eq!(items(&connections).len(), 3);
    let one = format!("/api/pools/{id}/connections/{}/retire", connections[0]["id"]);
    for (path, left) in [(one, 2), (format!("/api/pools/{id}/retire"), 0)] {
        assert_eq!(console.post(&path).await.status, 204);
        eventually("the sessions end", || async { db.sessions().await.len() == left }).await;
    }
}

async fn the_console_keeps_no_pool_alive(flavor: Flavor) {
    let (db, console) = (TestDb::new(flavor).await, operator().await);
    let pool = connect(&db, |config| config.initial_size(1)).await;
    let history = format!("/api/history?pool={}", pool.id());
    console.json_once(&history, |samples| !items(samples).is_empty()).await;
    assert_eq!(db.sessions().await.len(), 1);
    drop(pool);
    eventually("the session ends", || async { db.sessions().await.is_empty() }).await;
    assert_eq!(console.get(&history).await.status, 404);
}

async fn an_open_transaction_and_an_outage_are_found(flavor: Flavor) {
    let (db, console) = (TestDb::new(flavor).await, operator().await);
    let proxy = db.proxy();
    let pool = connect(&db, |config| config.url(db.url_via(&proxy))).await;
    let (mut connection, line) = (pool.get().await.unwrap(), line!());
    let _transaction = connection.transaction().await.unwrap();
    let found = finding(&console, &pool, "open_transaction").await;
    assert!(found["site"].as_str().unwrap().contains(&format!("api.rs:{line}:")), "{found}");

    proxy.refuse_new();
    let _borrower = nap(&pool, flavor);
    assert_eq!(finding(&console, &pool, "cannot_connect").await["severity"], "critical");
}

async fn statements_count_under_their_route_and_never_its_path(flavor: Flavor) {
    async fn order(State(pool): State<Pool>) {
        for line in 0..12 {
            pool.run(&format!("SELECT {line} AS line")).await.unwrap();
        }
    }
    let (db, console) = (TestDb::new(flavor).await, operator().await);
    let app = Router::new().route("/orders/{id}", get(order)).layer(RouteLayer::new());
    let app = Client::new(serve(app.with_state(connect(&db, |config| config).await)).await);
    assert_eq!(app.get("/hush-missing").await.status, 404);
    assert_eq!(app.send("HUSH", "/orders/1", None).await.status, 405);
    for path in ["/orders/hush-1", "/orders/hush-2"] {
        assert_eq!(app.get(path).await.status, 200);
    }

    let is_it = |route: &Value| route["name"] == "GET /orders/{id}" && route["statements"] == 24;
    let routes = console.json_once("/api/routes", |routes| items(routes).iter().any(is_it)).await;
    let repeat = &items(&routes).iter().find(|route| is_it(route)).unwrap()["repeats"][0];
    assert_eq!((&repeat["sql"], &repeat["runs"]), (&json!("SELECT ? AS line"), &json!(12)));
    assert!(!routes.to_string().to_lowercase().contains("hush"), "{routes}");
}

pub(crate) struct Reporting(pub(crate) Value);

impl Filter for Reporting {
    fn report(&self) -> Value {
        self.0.clone()
    }
}

async fn a_third_partys_report_and_the_settings_in_force_are_shown(flavor: Flavor) {
    let (db, console) = (TestDb::new(flavor).await, operator().await);
    let audit = Arc::new(Reporting(json!({ "seen": 7 })));
    let pool = connect(&db, |config| config.filter("audit", audit)).await;
    pool.resize(5).unwrap();
    let id = pool.id();
    let expected = json!([{ "pool": id, "name": "audit", "report": { "seen": 7 } }]);
    console.json_once(&format!("/api/filters?pool={id}"), |reports| *reports == expected).await;
    let settings = &console.json(&format!("/api/settings?pool={id}")).await[0];
    assert_eq!(settings["settings"]["max_active"], 5);
    assert_eq!(settings["defaults"]["max_active"], 8);
}

on_postgres!(
    statements_are_sorted_searched_and_reset,
    retired_connections_are_closed,
    the_console_keeps_no_pool_alive,
    an_open_transaction_and_an_outage_are_found,
    statements_count_under_their_route_and_never_its_path,
    a_third_partys_report_and_the_settings_in_force_are_shown,
);
