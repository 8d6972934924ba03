//! `--serve`: the shop stays open and its incident repeats, for the console to show.

use std::time::Duration;

use anyhow::Result;
use futures_util::future::join_all;
use pool_console::Console;
use pool_core::Config;
use pool_filters::stat::Scope;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::incident::{export_pairs, find_bundles, pay_slowly};
use crate::shop::{CUSTOMERS, PRODUCTS, Shop};
use crate::traffic::SHOPPERS;

const CALM: Duration = Duration::from_secs(30);
/// Long enough for a person to find the cause and cancel it.
const INCIDENT: Duration = Duration::from_secs(25);

pub(crate) fn for_watching(config: Config) -> Config {
    config
        .filters("stat,wall")
        .max_wait(Duration::from_secs(5))
        .query_timeout(INCIDENT)
        .read_timeout(INCIDENT)
        .filter_setting("stat", "slow_threshold", "1s")
}

/// Runs until it is dropped.
pub(crate) async fn run(shop: &Shop, port: u16) -> Result<()> {
    Console::new().allow_actions().serve(port).await?;
    println!("Open the link above. Ctrl-C closes the shop.");
    let _shoppers: JoinSet<_> = (0..SHOPPERS).map(|_| shopper(shop.clone())).collect();
    loop {
        println!("Ordinary traffic for {CALM:?}.");
        sleep(CALM).await;
        println!("The incident, for up to {INCIDENT:?}: find it in the console, and cancel it.");
        tokio::join!(
            requests(1, 0, "POST /payments", || pay_slowly(shop, INCIDENT)),
            requests(2, 2, "GET /exports/pairs", || export_pairs(shop)),
            requests(5, 0, "GET /bundles", || find_bundles(shop)),
        );
    }
}

/// Makes `count` requests at once, after `delay` seconds.
async fn requests<F>(count: usize, delay: u64, route: &str, handle: impl Fn() -> F)
where
    F: Future<Output = pool_core::Result<()>>,
{
    sleep(Duration::from_secs(delay)).await;
    join_all((0..count).map(|_| request(route, handle()))).await;
}

/// What `RouteLayer` does in a web service. Failures are for the console to show.
async fn request(route: &str, handler: impl Future<Output = pool_core::Result<()>>) {
    let _shown_in_the_console = Scope::new(route).run(handler).await;
}

async fn shopper(shop: Shop) {
    loop {
        let (customer, product) = (fastrand::i64(0..CUSTOMERS), fastrand::i64(0..PRODUCTS));
        match fastrand::u16(0..1000) {
            0 => request("GET /search", search(&shop, "' OR 'a' = 'a")).await,
            1 => request("POST /products", add_again(&shop, product)).await,
            2..20 => request("GET /basket", show_basket(&shop)).await,
            20..60 => request("GET /search", search(&shop, "Tea no. 7")).await,
            60..160 => request("POST /orders", shop.order(customer, product)).await,
            160..300 => request("GET /customers/{id}/orders", shop.list_orders(customer)).await,
            _ => request("GET /products/{id}", shop.show_product(product)).await,
        }
        sleep(Duration::from_millis(fastrand::u64(20..60))).await;
    }
}

/// An N+1.
async fn show_basket(shop: &Shop) -> pool_core::Result<()> {
    for _ in 0..fastrand::u8(3..25) {
        shop.show_product(fastrand::i64(0..PRODUCTS)).await?;
    }
    Ok(())
}

/// Pastes its input into the SQL, which gives the firewall something to refuse.
async fn search(shop: &Shop, name: &str) -> pool_core::Result<()> {
    let sql = format!("SELECT id, price FROM {} WHERE name = '{name}' LIMIT 10", shop.products);
    shop.pool.run(&sql).await
}

/// A duplicate key.
async fn add_again(shop: &Shop, product: i64) -> pool_core::Result<()> {
    let sql = format!("INSERT INTO {} VALUES (?, 'Tea', 100, 0)", shop.products);
    shop.pool.get().await?.execute(&sql, &[product]).await.map(drop)
}
