//! The pages, in a browser.

use std::sync::Arc;

use pool_console::Console;
use pool_core::ErrorKind;
use pool_filters::stat::Scope;
use pool_testkit::{Flavor, TestDb, eventually, on_postgres};
use serde_json::json;

use crate::api::Reporting;
use crate::webdriver::{Browser, ENTER};
use crate::{TOKEN, connect, nap, operator};

const FIRST_ROW: &str = "tbody tr";

async fn an_operator_logs_in_sorts_opens_a_statement_and_cancels_one(flavor: Flavor) {
    let (db, console) = (TestDb::new(flavor).await, operator().await);
    let pool = connect(&db, |config| config).await;
    pool.run("SELECT pg_sleep(0.2) AS rare").await.unwrap();
    for _ in 0..3 {
        pool.run("SELECT 1 AS frequent").await.unwrap();
    }
    let browser = Browser::open(&format!("{}#/statements?pool={}", console.base, pool.id())).await;
    browser.type_into("#token", &format!("wrong{ENTER}")).await;
    browser.sees("[role=alert]", "not the console's token").await;
    browser.type_into("#token", &format!("{TOKEN}{ENTER}")).await;

    browser.click("[data-sort=count]").await;
    browser.sees("[aria-sort=descending]", "Runs").await;
    browser.sees(FIRST_ROW, "AS frequent").await;
    browser.click("[data-sort=count]").await;
    browser.sees("[aria-sort=ascending]", "Runs").await;
    browser.sees(FIRST_ROW, "AS rare").await;
    browser.type_into("#search", "FREQ").await;
    browser.sees(FIRST_ROW, "AS frequent").await;
    assert_eq!(browser.evaluate("document.activeElement.value").await, "FREQ");

    browser.click("a.statement").await;
    browser.sees(".tiles", "Runs\n3").await;
    browser.sees(".chart:has(canvas)", "Latency distribution").await;
    browser.sees(".page", "Reading rows").await;

    let nap = nap(&pool, flavor);
    browser.click("nav a[href^='#/connections']").await;
    browser.sees("tr:has(.cancel)", "console/main.rs:").await;
    browser.click(".cancel").await;
    browser.sees("dialog", "AS nap").await;
    assert!(!nap.is_finished());
    browser.click("dialog .danger").await;
    assert_eq!(nap.await.unwrap().unwrap_err().kind(), ErrorKind::Cancelled);
    eventually("the server stops", || async { db.sessions().await.iter().all(|one| !one.running) })
        .await;

    browser.click(".log-out").await;
    browser.sees("form", "Log in").await;
    browser.assert_no_errors().await;
}

async fn markup_stays_text_on_every_page(flavor: Flavor) {
    const MARKUP: &str = "<img src=x id=planted>";
    let db = TestDb::new(flavor).await;
    let report = Reporting(json!({ MARKUP: [{ MARKUP: MARKUP }] }));
    let pool = connect(&db, |config| {
        let config = config.name(MARKUP).filters("wall").filter("own", Arc::new(report));
        config.filter_setting("stat", "slow_threshold", "1ns")
    })
    .await;
    let mut held = pool.get().await.unwrap();
    held.run(&format!(r#"DELETE FROM "{MARKUP}""#)).await.unwrap_err();
    let missing = format!(r#"SELECT 1 FROM "{MARKUP}""#);
    Scope::with_repeat_threshold(MARKUP, 1).run(held.run(&missing)).await.unwrap_err();

    let server = Console::new().serve(0).await.unwrap();
    let browser = Browser::open(server.link()).await;
    browser.sees("h1", "Overview").await;
    assert_eq!(browser.evaluate("location.hash").await, "#/");
    let visit = async |page: &str, pool: &pool_core::Pool| {
        let (address, id) = (server.address(), pool.id());
        browser.visit(&format!("http://{address}/#/{page}?pool={id}")).await;
    };
    let shows_markup = async |selector: &str| {
        browser.sees(selector, MARKUP).await;
        assert_eq!(browser.evaluate("document.querySelectorAll('#planted').length").await, 0);
    };
    visit("overview", &pool).await;
    shows_markup("header").await;
    for page in
        ["connections", "slow", "failed", "firewall", "routes", "filters", "settings", "statements"]
    {
        visit(page, &pool).await;
        shows_markup(&format!(".page[data-key^={page}]")).await;
        // This console allows no actions, so the only button is the one that pauses.
        assert_eq!(browser.evaluate("document.querySelectorAll('button.button').length").await, 1);
    }
    browser.click("a.statement").await;
    shows_markup(".text").await;

    let bare = connect(&db, |config| config.filters("!")).await;
    for (page, filter) in [("statements", "stat"), ("firewall", "wall"), ("overview", "stat")] {
        visit(page, &bare).await;
        browser
            .sees(&format!(".page[data-key^={page}]"), &format!(r#"features = ["{filter}"]"#))
            .await;
    }
    browser.assert_no_errors().await;
}

on_postgres!(
    an_operator_logs_in_sorts_opens_a_statement_and_cancels_one,
    markup_stays_text_on_every_page,
);
