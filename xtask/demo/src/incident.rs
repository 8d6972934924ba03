//! The requests that would take a pool down.

use std::cell::RefCell;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures_util::TryStreamExt;
use futures_util::future::join_all;
use pool_core::ErrorKind;
use pool_filters::bulkhead::BulkheadReport;
use tokio::time::{sleep, timeout};

use crate::shop::Shop;

/// The bulkhead's. It leaves [`exhaust`] alone: the payments are over by then, and the scans and the
/// exports each stay within their share.
pub(crate) const SLOW_THRESHOLD: &str = "700ms";
pub(crate) const STAMPEDE: usize = 50;

/// Meant to find a few bundles; with a budget of 0 it tries eight billion.
pub(crate) async fn find_bundles(shop: &Shop) -> pool_core::Result<()> {
    let products = &shop.products;
    let sql = format!(
        "SELECT count(*) FROM {products} a, {products} b, {products} c WHERE a.price + b.price + c.price > ?"
    );
    shop.pool.get().await?.rows(&sql, &[0]).await.map(drop)
}

/// Four million rows, and a call to another service for each.
pub(crate) async fn export_pairs(shop: &Shop) -> pool_core::Result<()> {
    let sql = format!("SELECT a.name, b.name FROM {0} a, {0} b", shop.products);
    let mut rows = shop.pool.get().await?.stream(&sql, &[]).await?;
    while rows.try_next().await?.is_some() {
        sleep(Duration::from_millis(5)).await;
    }
    Ok(())
}

/// Waits for a payment provider in the middle of a transaction.
pub(crate) async fn pay_slowly(shop: &Shop, provider: Duration) -> pool_core::Result<()> {
    let mut conn = shop.pool.get().await?;
    let mut tx = conn.transaction().await?;
    tx.rows(&format!("SELECT price FROM {} WHERE id = ?", shop.products), &[7]).await?;
    sleep(provider).await;
    tx.commit().await
}

/// Takes every connection for a moment, shows the diagnosis, and lets the limits end it.
pub(crate) async fn exhaust(shop: &Shop) -> Result<()> {
    let scans = join_all((0..2).map(|_| find_bundles(shop)));
    let exports = join_all((0..2).map(|_| export_pairs(shop)));
    let payments = join_all((0..4).map(|_| pay_slowly(shop, Duration::from_millis(600))));
    let check = async {
        sleep(Duration::from_millis(200)).await;
        if let Err(error) = shop.pool.health_check(Duration::from_millis(100)).await {
            println!(
                "\n   A health check cannot get a connection, and its error says who has them:"
            );
            println!("     {}\n", error.to_string().replace("; ", "\n       "));
        }
    };
    let (scans, exports, payments, ()) = tokio::join!(scans, exports, payments, check);
    payments.into_iter().collect::<Result<(), _>>()?;

    println!();
    for (what, outcomes) in [
        ("scans were stopped in the server", scans),
        ("exports were stopped while reading", exports),
    ] {
        let Some(Err(error)) = outcomes.last() else { bail!("the incident ran to its end") };
        println!("   The {what}:\n     {error}");
    }
    Ok(())
}

/// Has many callers repeat a scan that the pool has not seen yet, and shows what the bulkhead did.
pub(crate) async fn stampede(shop: &Shop) -> Result<()> {
    let sql = format!(
        "SELECT max(a.price) FROM {0} a, {0} b, {0} c WHERE a.id + b.id + c.id > ?",
        shop.products
    );
    let refusal = RefCell::new(None);
    let caller = async |_| {
        loop {
            if let Err(error) = shop.pool.rows(&sql, &[0]).await
                && error.kind() == ErrorKind::Refused
            {
                refusal.replace(Some(error));
            }
            sleep(Duration::from_millis(50)).await;
        }
    };
    let _never_ends =
        timeout(Duration::from_millis(3100), join_all((0..STAMPEDE).map(caller))).await;

    let refusal = refusal.take().context("the bulkhead refused no scan")?;
    let BulkheadReport { cancelled, refused, .. } =
        BulkheadReport::of(&shop.pool.report()).context("the bulkhead filter is off")?;
    println!("\n   The bulkhead cancelled {cancelled} scans to make room, and refused {refused}:");
    println!("     {refusal}");
    Ok(())
}
