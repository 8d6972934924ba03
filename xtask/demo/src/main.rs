//! Runs a small shop on the pool, stages the classic outage, and prints what the pool did.

mod incident;
mod serve;
mod shop;
mod summary;
mod traffic;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::Parser;
use pool_core::Config;
use pool_either::Pool;
use pool_testkit::{Flavor, Server, TestDb};

use self::shop::Shop;
use self::traffic::Traffic;

#[derive(Parser)]
#[command(bin_name = "cargo xtask demo")]
struct Options {
    /// The throwaway server to start: postgres, mysql or mariadb
    #[arg(long, default_value = "postgres")]
    db: Flavor,
    /// Use this server instead. The demo makes two tables there and drops them afterwards
    #[arg(long, conflicts_with = "db")]
    url: Option<String>,
    /// Keep the shop running, repeat the incident, and serve the console on this loopback port
    #[arg(long, value_name = "PORT", num_args = 0..=1, default_missing_value = "0")]
    serve: Option<u16>,
}

#[tokio::main]
async fn main() -> ExitCode {
    match run(Options::parse()).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

async fn run(options: Options) -> Result<()> {
    let (url, _throwaway) = match &options.url {
        Some(url) => (url.clone(), None),
        None => {
            let flavor = options.db;
            tokio::task::spawn_blocking(move || pool_testkit::ensure_installed(flavor)).await??;
            println!("Starting a throwaway {flavor} server...");
            let db = TestDb::on(&Server::start(flavor).await).await;
            (db.url(), Some(db))
        }
    };
    // Far shorter than the defaults, so that the story fits in a few seconds.
    let config = Config::new(url)
        .name("shop")
        .max_active(8)
        .query_timeout(Duration::from_secs(2))
        .read_timeout(Duration::from_millis(1500));
    let config = match options.serve {
        Some(_) => serve::for_watching(config),
        None => config.filter_setting("bulkhead", "slow_threshold", incident::SLOW_THRESHOLD),
    };
    let pool = Pool::connect(config).await?;
    let shop = Shop::new(pool.clone());

    let outcome = tokio::select! {
        outcome = play(&shop, options.serve) => outcome,
        _ = tokio::signal::ctrl_c() => {
            println!("\nInterrupted.");
            Ok(())
        }
    };
    // A throwaway server takes its tables with it.
    let cleaned = if options.url.is_some() { shop.drop_tables().await } else { Ok(()) };
    pool.close().await;
    outcome.and(cleaned)
}

async fn play(shop: &Shop, console_port: Option<u16>) -> Result<()> {
    shop.create_tables().await?;
    if let Some(port) = console_port {
        return serve::run(shop, port).await;
    }
    let traffic = Traffic::start(shop);

    println!("\n1. Ordinary traffic: {} shoppers on 8 connections.", traffic::SHOPPERS);
    traffic.show_during(tokio::time::sleep(Duration::from_secs(2))).await;

    println!(
        "\n2. The incident: a wrong parameter starts a full scan, an export maps its rows slowly,"
    );
    println!("   and a handler sits on open transactions.");
    traffic.show_during(incident::exhaust(shop)).await?;

    println!("\n3. A stampede: {} callers hammer one runaway scan.", incident::STAMPEDE);
    traffic.show_during(incident::stampede(shop)).await?;

    let (served, failed) = traffic.stop().await?;
    summary::print(&shop.pool)?;
    println!("\nThe shoppers were served {served} times, and {failed} of their calls failed.");
    Ok(())
}
