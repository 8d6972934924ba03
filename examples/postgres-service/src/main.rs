//! A shop's orders on PostgreSQL. In this folder:
//!
//! ```sh
//! SHOP__DB__URL=postgres://app@localhost/shop cargo run --features filters
//! curl localhost:3000/orders --json '{"product": "tea", "quantity": 2, "shipping": "express"}'
//! curl localhost:3000/orders
//! ```

mod error;
mod orders;

use std::net::SocketAddr;
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::get;
use pool_console::{Console, RouteLayer};
use pool_postgres::{Config, Pool};
use serde::Deserialize;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

#[allow(unreachable_pub, reason = "refinery writes this code")]
mod embedded {
    refinery::embed_migrations!("migrations");
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Settings {
    listen: SocketAddr,
    console_token: Option<String>,
    db: Config,
}

impl Settings {
    fn read() -> Result<Self, config::ConfigError> {
        config::Config::builder()
            .add_source(config::File::with_name("service.toml"))
            .add_source(config::Environment::with_prefix("SHOP").separator("__"))
            .build()?
            .try_deserialize()
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    tracing_subscriber::fmt().init();
    let settings = Settings::read()?;
    let pool = Pool::connect(settings.db).await?;
    migrate(&pool).await?;

    let mut app = Router::new()
        .route("/orders", get(orders::export).post(orders::place))
        .route("/orders/{id}", get(orders::show))
        .route("/health", get(health))
        .layer(RouteLayer::new());
    if let Some(token) = settings.console_token {
        app = app.nest("/admin/pools", Console::new().token(token).router());
    }

    let stop = stop_signal()?;
    let listener = TcpListener::bind(settings.listen).await?;
    tracing::info!("listening on {}", listener.local_addr()?);
    axum::serve(listener, app.with_state(pool.clone())).with_graceful_shutdown(stop).await?;
    pool.close().await;
    Ok(())
}

/// `raw` bypasses the firewall and the statement limits, as a migration needs.
async fn migrate(pool: &Pool) -> anyhow::Result<()> {
    let mut conn = pool.get().await?;
    let mut client = conn.raw().await?;
    // The lock makes instances that start together migrate one at a time. The pool releases it when
    // it resets the session.
    client.batch_execute("SELECT pg_advisory_lock(1)").await?;
    let report = embedded::migrations::runner().run_async(&mut *client).await?;
    tracing::info!("applied {} migrations", report.applied_migrations().len());
    Ok(())
}

async fn health(State(pool): State<Pool>) -> StatusCode {
    match pool.health_check(Duration::from_secs(2)).await {
        Ok(()) => StatusCode::OK,
        Err(error) => {
            tracing::warn!("unhealthy: {}", error.redacted());
            StatusCode::SERVICE_UNAVAILABLE
        }
    }
}

fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
        tracing::info!("finishing the open requests");
    })
}
