//! The handlers: a transaction, a single query and a stream.

use std::num::NonZeroU16;
use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use futures_util::TryStreamExt;
use pool_postgres::prelude::*;
use pool_postgres::{Limits, Pool, Row};
use postgres_types::{FromSql, ToSql};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::error::AppError;

#[derive(Debug, Serialize, Deserialize, ToSql, FromSql)]
#[serde(rename_all = "snake_case")]
#[postgres(name = "shipping", rename_all = "snake_case")]
enum Shipping {
    Standard,
    Express,
}

#[derive(Deserialize)]
pub(crate) struct NewOrder {
    product: String,
    quantity: NonZeroU16,
    shipping: Shipping,
}

#[derive(Serialize)]
pub(crate) struct Order {
    id: i64,
    product: String,
    quantity: i32,
    shipping: Shipping,
}

impl From<Row> for Order {
    fn from(row: Row) -> Self {
        Self {
            id: row.get("id"),
            product: row.get("product"),
            quantity: row.get("quantity"),
            shipping: row.get("shipping"),
        }
    }
}

pub(crate) async fn place(
    State(pool): State<Pool>,
    Json(order): Json<NewOrder>,
) -> Result<(StatusCode, Json<Order>), AppError> {
    let quantity = i32::from(order.quantity.get());
    let mut conn = pool.get().await?;
    let tx = conn.transaction().await?;
    let take = "UPDATE products SET stock = stock - $2 WHERE name = $1 RETURNING stock";
    // Returning early drops the transaction, which rolls it back.
    match tx.query_opt_scalar::<i32, _>(take, &[&order.product, &quantity]).await? {
        None => return Err(AppError::Request(StatusCode::NOT_FOUND, "no such product")),
        Some(..0) => return Err(AppError::Request(StatusCode::CONFLICT, "out of stock")),
        Some(_) => {}
    }
    let insert = "INSERT INTO orders (product, quantity, shipping) VALUES ($1, $2, $3) RETURNING *";
    let row = tx.query_one(insert, &[&order.product, &quantity, &order.shipping]).await?;
    tx.commit().await?;
    Ok((StatusCode::CREATED, Json(row.into())))
}

pub(crate) async fn show(
    State(pool): State<Pool>,
    Path(id): Path<i64>,
) -> Result<Json<Order>, AppError> {
    let row = pool.query_opt("SELECT * FROM orders WHERE id = $1", &[&id]).await?;
    let row = row.ok_or(AppError::Request(StatusCode::NOT_FOUND, "no such order"))?;
    Ok(Json(row.into()))
}

/// One line of JSON for each order. The stream keeps the connection borrowed, and a client that
/// hangs up stops the query.
pub(crate) async fn export(State(pool): State<Pool>) -> Result<impl IntoResponse, AppError> {
    // `read_timeout` includes the time that a slow client takes.
    let pool = pool.with_limits(Limits::new().read_timeout(Duration::from_secs(300)));
    let conn = pool.get().await?;
    let rows = conn.query_raw("SELECT * FROM orders ORDER BY id", [0_i32; 0]).await?;
    let lines = rows
        .map_ok(|row| format!("{}\n", json!(Order::from(row))))
        .inspect_err(|error| tracing::error!("the export broke off: {}", error.redacted()));
    Ok(([(CONTENT_TYPE, "application/x-ndjson")], Body::from_stream(lines)))
}
