//! The PostgreSQL example's shop on MySQL or MariaDB, with its settings from the environment:
//!
//! ```sh
//! SHOP__DB__URL=mysql://app@localhost/shop cargo run -p example-mysql-service --features filters
//! ```

use std::time::Duration;

use axum::body::Body;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::get;
use axum::{Json, Router};
use futures_util::TryStreamExt;
use pool_console::{Console, RouteLayer};
use pool_mysql::prelude::*;
use pool_mysql::{Error, Limits, Pool};
use serde::{Deserialize, Serialize};
use tokio::signal::unix::{SignalKind, signal};

#[allow(unreachable_pub, reason = "refinery writes this code")]
mod embedded {
    refinery::embed_migrations!("migrations");
}

#[derive(Serialize, Deserialize, FromRow)]
#[mysql(crate_name = "pool_mysql")]
struct Order {
    #[serde(skip_deserializing)]
    id: u64,
    product: String,
    quantity: u16,
    shipping: String,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    tracing_subscriber::fmt().init();
    let settings = config::Config::builder()
        .set_default("listen", "127.0.0.1:3000")?
        .add_source(config::Environment::with_prefix("SHOP").separator("__"))
        .build()?;
    let pool = Pool::connect(settings.get("db")?).await?;
    let report =
        embedded::migrations::runner().run_async(&mut pool.get().await?.raw().await?).await?;
    tracing::info!("applied {} migrations", report.applied_migrations().len());

    let mut app = Router::new()
        .route("/orders", get(export).post(place))
        .route("/orders/{id}", get(show))
        .route("/health", get(health))
        .layer(RouteLayer::new());
    if let Ok(token) = settings.get_string("console_token") {
        app = app.nest("/admin/pools", Console::new().token(token).router());
    }

    let mut terminate = signal(SignalKind::terminate())?;
    let stop = async move {
        terminate.recv().await;
        tracing::info!("finishing the open requests");
    };
    let listener = tokio::net::TcpListener::bind(settings.get_string("listen")?).await?;
    tracing::info!("listening on {}", listener.local_addr()?);
    axum::serve(listener, app.with_state(pool.clone())).with_graceful_shutdown(stop).await?;
    pool.close().await;
    Ok(())
}

async fn place(
    State(pool): State<Pool>,
    Json(mut order): Json<Order>,
) -> Result<(StatusCode, Json<Order>), StatusCode> {
    if order.quantity == 0 || !["standard", "express"].contains(&order.shipping.as_str()) {
        return Err(StatusCode::UNPROCESSABLE_ENTITY);
    }
    let mut conn = pool.get().await.map_err(status)?;
    let mut tx = conn.transaction().await.map_err(status)?;
    let take = "UPDATE products SET stock = stock - ? WHERE name = ?";
    // Pass a signed number. With an unsigned one, the server fails if the difference is negative.
    tx.exec_drop(take, (i32::from(order.quantity), &order.product)).await.map_err(status)?;
    let left = "SELECT stock FROM products WHERE name = ?";
    // Returning early drops the transaction, which rolls it back.
    match tx.exec_first::<i32, _, _>(left, (&order.product,)).await.map_err(status)? {
        None => return Err(StatusCode::NOT_FOUND),
        Some(..0) => return Err(StatusCode::CONFLICT),
        Some(_) => {}
    }
    let insert = "INSERT INTO orders (product, quantity, shipping) VALUES (?, ?, ?)";
    let values = (&order.product, order.quantity, &order.shipping);
    let inserted = tx.execute(insert, values).await.map_err(status)?;
    order.id = inserted.last_insert_id.ok_or(StatusCode::INTERNAL_SERVER_ERROR)?;
    tx.commit().await.map_err(status)?;
    Ok((StatusCode::CREATED, Json(order)))
}

async fn show(State(pool): State<Pool>, Path(id): Path<u64>) -> Result<Json<Order>, StatusCode> {
    let order = pool.exec_first("SELECT * FROM orders WHERE id = ?", (id,)).await;
    order.map_err(status)?.map(Json).ok_or(StatusCode::NOT_FOUND)
}

async fn export(State(pool): State<Pool>) -> Result<Body, StatusCode> {
    // `read_timeout` includes the time that a slow client takes.
    let pool = pool.with_limits(Limits::new().read_timeout(Duration::from_secs(300)));
    let mut conn = pool.get().await.map_err(status)?;
    let orders = conn.query_stream("SELECT * FROM orders ORDER BY id").await.map_err(status)?;
    let line = |order: Order| format!("{}\n", serde_json::json!(order));
    Ok(Body::from_stream(orders.map_ok(line)))
}

async fn health(State(pool): State<Pool>) -> Result<(), StatusCode> {
    pool.health_check(Duration::from_secs(2)).await.map_err(|_| StatusCode::SERVICE_UNAVAILABLE)
}

fn status(error: Error) -> StatusCode {
    // `Display` has the server's text, which may echo a customer's data.
    tracing::error!("{}", error.redacted());
    match error.is_unavailable() {
        true => StatusCode::SERVICE_UNAVAILABLE,
        false => StatusCode::INTERNAL_SERVER_ERROR,
    }
}
