//! A new user's program, which `cargo xtask package` runs with a PostgreSQL and a MySQL URL.

use std::env;

use anyhow::Result;
use chrono::NaiveDate;
use example_filter as _;
use pool_mysql::prelude::{FromRow, FromValue};
use pool_postgres::{Config, ErrorKind};
use postgres_types::{FromSql, ToSql};
use rust_decimal::Decimal;
use serde_json::{Value, json};
use uuid::Uuid;

const DAY: NaiveDate = NaiveDate::from_ymd_opt(2024, 2, 29).unwrap();
/// Two by Cargo feature, and one from another crate.
const FILTERS: [&str; 3] = ["house-rules", "stat", "wall"];

#[derive(Debug, PartialEq, ToSql, FromSql, FromValue)]
#[postgres(transparent)]
#[mysql(crate_name = "pool_mysql")]
struct Id(i64);

#[derive(Debug, PartialEq, FromRow)]
#[mysql(crate_name = "pool_mysql")]
struct Sale {
    id: Id,
    day: NaiveDate,
    price: Decimal,
    #[mysql(json)]
    tags: Vec<String>,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    pool_console::Console::new().token("a token for this run alone").serve(0).await?;
    postgres(&env::var("POSTGRES_URL")?).await?;
    mysql(&env::var("MYSQL_URL")?).await?;
    println!("queries, conversions and filters work on both drivers");
    Ok(())
}

async fn postgres(url: &str) -> Result<()> {
    let pool = pool_postgres::Pool::connect(Config::new(url)).await?;
    let sent = (Id(7), DAY, Uuid::from_u128(7), json!({ "a": 1 }));
    let sql = "SELECT $1::bigint, $2::date, $3::uuid, $4::jsonb";
    let row = pool.query_one(sql, &[&sent.0, &sent.1, &sent.2, &sent.3]).await?;
    let received: (Id, NaiveDate, Uuid, Value) = (row.get(0), row.get(1), row.get(2), row.get(3));
    assert_eq!(received, sent);

    let injected = pool.query("SELECT * FROM users WHERE id = 1 OR 1 = 1", &[]).await;
    assert_eq!(injected.unwrap_err().kind(), ErrorKind::Refused);
    assert_filters(pool.report().filters.keys());
    pool.close().await;
    Ok(())
}

async fn mysql(url: &str) -> Result<()> {
    let pool = pool_mysql::Pool::connect(Config::new(url)).await?;
    let price = Decimal::new(1999, 2);
    let sql = r#"SELECT 7 id, CAST(? AS date) day, CAST(? AS decimal(6, 2)) price, '["a"]' tags"#;
    let sale = pool.exec_first(sql, (DAY, price)).await?;
    assert_eq!(sale, Some(Sale { id: Id(7), day: DAY, price, tags: vec!["a".into()] }));

    let mut conn = pool.get().await?;
    conn.skip_filter("wall");
    let error = pool_mysql::Queryable::query_drop(&mut conn, "TRUNCATE sales").await.unwrap_err();
    assert!(error.to_string().contains("house-rules.allow_truncate"), "{error}");
    drop(conn);
    assert_filters(pool.report().filters.keys());
    pool.close().await;
    Ok(())
}

fn assert_filters<'a>(names: impl Iterator<Item = &'a (impl ToString + 'a)>) {
    let mut names: Vec<_> = names.map(ToString::to_string).collect();
    names.sort();
    assert_eq!(names, FILTERS);
}
