//! Authentication, and protection against cross-site requests.

use axum::Router;
use pool_console::Console;
use serde_json::json;

use crate::http::Client;
use crate::{TOKEN, nested, serve};

pub(crate) const VIEWS: [&str; 12] = [
    "/api/session",
    "/api/pools",
    "/api/history",
    "/api/connections",
    "/api/settings",
    "/api/filters",
    "/api/wall",
    "/api/statements",
    "/api/slow",
    "/api/failed",
    "/api/routes",
    "/metrics",
];

/// No pool has the id 0, so an action that gets through finds nothing.
const ACTIONS: [&str; 4] = [
    "/api/pools/0/statements/1/cancel",
    "/api/pools/0/connections/1/retire",
    "/api/pools/0/retire",
    "/api/pools/0/reset",
];

async fn assert_shut_out(client: &Client) {
    for path in VIEWS.into_iter().chain(["/api/statements/0123456789abcdef"]) {
        assert_eq!(client.get(path).await.status, 401, "{path}");
    }
    for path in ACTIONS.into_iter().chain(["/api/routes/reset"]) {
        assert_eq!(client.header("x-pool-console", "1").post(path).await.status, 401, "{path}");
    }
}

async fn assert_admitted(client: &Client) {
    for path in VIEWS {
        assert_eq!(client.get(path).await.status, 200, "{path}");
    }
}

async fn log_in(client: &Client, token: &str) -> Option<String> {
    let reply = client.send("POST", "/login", Some(json!({ "token": token }))).await;
    let cookie = reply.headers.get("set-cookie").map(|cookie| cookie.to_str().unwrap().to_owned());
    assert_eq!(reply.status, if cookie.is_some() { 204 } else { 401 });
    cookie
}

fn with_cookie(client: &Client, cookie: &str) -> Client {
    client.header("cookie", &format!("theme=café; {}", cookie.split(';').next().unwrap()))
}

#[tokio::test]
async fn every_data_route_needs_the_token() {
    let client = nested(Console::new().token(format!("{TOKEN}\n")).allow_actions()).await;
    assert_shut_out(&client).await;
    for wrong in ["", &TOKEN[1..], &TOKEN[..5], &format!("{TOKEN}x"), &TOKEN.to_uppercase()] {
        assert_shut_out(&client.bearer(wrong)).await;
        assert_eq!(log_in(&client, wrong).await, None);
    }
    assert_eq!(client.get(&format!("/api/pools?token={TOKEN}")).await.status, 401);
    assert_admitted(&client.bearer(TOKEN)).await;
    assert_admitted(&client.header("authorization", &format!("bearer  {TOKEN}"))).await;
}

#[tokio::test]
async fn an_empty_token_admits_nobody_and_says_so() {
    let client = nested(Console::new().token(" ")).await;
    assert_shut_out(&client.bearer("")).await;
    assert_eq!(log_in(&client, "").await, None);
    assert!(client.get("/api/pools").await.text.contains("token is empty"));
}

#[tokio::test]
async fn a_login_gives_a_cookie_that_holds_no_token_and_ends_at_logout() {
    let client = nested(Console::new().token(TOKEN)).await;
    let cookie = log_in(&client, TOKEN).await.unwrap();
    assert!(cookie.contains("HttpOnly") && cookie.contains("SameSite=Strict"), "{cookie}");
    assert!(!cookie.contains(TOKEN) && !cookie.contains("Secure"), "{cookie}");
    let visitor = with_cookie(&client, &cookie);
    assert_admitted(&visitor).await;
    assert_eq!(visitor.post("/logout").await.status, 204);
    assert_shut_out(&visitor).await;

    let over_https = client.header("origin", "https://a.test").header("x-forwarded-host", "a.test");
    assert!(log_in(&over_https, TOKEN).await.unwrap().contains("Secure"));
}

#[tokio::test]
async fn actions_are_off_unless_allowed() {
    let client = nested(Console::new().token(TOKEN)).await.bearer(TOKEN);
    for path in ACTIONS.into_iter().chain(["/api/routes/reset"]) {
        let reply = client.post(path).await;
        assert!(reply.status == 403 && reply.text.contains("allow_actions"), "{path}: {reply:?}");
    }
}

#[tokio::test]
async fn an_action_must_be_a_post_from_the_consoles_own_page() {
    let client = nested(Console::new().token(TOKEN).allow_actions()).await;
    let visitor = with_cookie(&client, &log_in(&client, TOKEN).await.unwrap());
    let page = visitor.header("x-pool-console", "1");
    for path in ACTIONS {
        assert_eq!(page.get(path).await.status, 405);
        assert_eq!(visitor.post(path).await.status, 403);
        assert_eq!(page.header("sec-fetch-site", "same-site").post(path).await.status, 403);
        assert_eq!(page.header("origin", "http://other.test").post(path).await.status, 403);
        assert_eq!(page.header("origin", "null").post(path).await.status, 403);
        assert_eq!(page.header("sec-fetch-site", "same-origin").post(path).await.status, 404);
    }
}

#[tokio::test]
async fn the_applications_guard_takes_the_place_of_the_token() {
    let console =
        Console::new().guard(|request| async move { request.headers.contains_key("x-admin") });
    let client = nested(console.allow_actions()).await;
    assert_shut_out(&client).await;
    assert_eq!(log_in(&client, "").await, None);
    let admin = client.header("x-admin", "1");
    assert_admitted(&admin).await;
    assert_eq!(admin.post(ACTIONS[0]).await.status, 403);
    assert_eq!(admin.header("x-pool-console", "1").post(ACTIONS[0]).await.status, 404);
}

#[tokio::test]
async fn the_standalone_server_generates_a_token_and_stays_on_loopback() {
    let (server, other) =
        (pool_console::serve(0).await.unwrap(), pool_console::serve(0).await.unwrap());
    let (url, token) = server.link().split_once("/#token=").unwrap();
    assert!(server.address().ip().is_loopback() && token.len() == 32);
    assert!(!other.link().contains(token) && !format!("{server:?}").contains(token));
    assert_shut_out(&Client::new(url.to_owned())).await;
    assert_admitted(&Client::new(url.to_owned()).bearer(token)).await;

    let port = server.address().port();
    let taken = pool_console::serve(port).await.unwrap_err().to_string();
    assert!(taken.contains(&format!("cannot listen on 127.0.0.1:{port}")), "{taken}");
}

#[tokio::test]
async fn the_page_finds_its_files_under_any_path() {
    for (nest, page, root) in
        [("/a/b", "/a/b", "./b"), ("/a/b/", "/a/b/", "."), ("/{tenant}", "/x'y&z", "./x%27y%26z")]
    {
        let app = Router::new().nest(nest, Console::new().token(TOKEN).router());
        let client = Client::new(serve(app).await);
        let reply = client.get(page).await;
        assert!(reply.text.contains(&format!("\"{root}/assets/app.js\"")), "{reply:?}");
        let policy = reply.headers["content-security-policy"].to_str().unwrap();
        assert!(policy.starts_with("default-src 'none'") && !policy.contains("unsafe"));
        let file = format!("{}/assets/app.js", page.trim_end_matches('/'));
        assert_eq!(client.get(&file).await.status, 200);
    }
}
