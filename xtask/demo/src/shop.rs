//! The shop's tables and its ordinary requests.

use anyhow::Result;
use pool_either::Pool;

pub(crate) const PRODUCTS: i64 = 2000;
pub(crate) const CUSTOMERS: i64 = 500;

#[derive(Clone)]
pub(crate) struct Shop {
    pub(crate) pool: Pool,
    pub(crate) products: String,
    orders: String,
}

impl Shop {
    /// The tables' names are made up, so that they can be no one else's.
    pub(crate) fn new(pool: Pool) -> Self {
        let table = |name| format!("demo{}_{name}", std::process::id());
        Self { pool, products: table("products"), orders: table("orders") }
    }

    pub(crate) async fn create_tables(&self) -> Result<()> {
        let Self { pool, products, orders } = self;
        let rows =
            (0..PRODUCTS).map(|id| format!("({id}, 'Tea no. {id}', {}, 1000000)", 100 + id % 900));
        for sql in [
            format!(
                "CREATE TABLE {products} (id int PRIMARY KEY, name varchar(40), price int, stock int)"
            ),
            format!("CREATE TABLE {orders} (customer int, product int, quantity int)"),
            format!("CREATE INDEX {orders}_by_customer ON {orders} (customer)"),
            format!("INSERT INTO {products} VALUES {}", rows.collect::<Vec<_>>().join(", ")),
        ] {
            pool.run(&sql).await?;
        }
        Ok(())
    }

    pub(crate) async fn drop_tables(&self) -> Result<()> {
        let pool = self.pool.with_limits(
            pool_core::Limits::new().query_timeout(std::time::Duration::from_secs(30)),
        );
        Ok(pool.run(&format!("DROP TABLE IF EXISTS {}, {}", self.orders, self.products)).await?)
    }

    /// One request of a shopper's.
    pub(crate) async fn serve(&self) -> pool_core::Result<()> {
        let (customer, product) = (fastrand::i64(0..CUSTOMERS), fastrand::i64(0..PRODUCTS));
        match fastrand::u8(0..10) {
            0 => self.order(customer, product).await,
            1 => self.list_orders(customer).await,
            _ => self.show_product(product).await,
        }
    }

    pub(crate) async fn show_product(&self, product: i64) -> pool_core::Result<()> {
        let sql = format!("SELECT name, price FROM {} WHERE id = ?", self.products);
        self.pool.get().await?.rows(&sql, &[product]).await.map(drop)
    }

    pub(crate) async fn list_orders(&self, customer: i64) -> pool_core::Result<()> {
        let sql =
            format!("SELECT product, quantity FROM {} WHERE customer = ? LIMIT 20", self.orders);
        self.pool.get().await?.rows(&sql, &[customer]).await.map(drop)
    }

    pub(crate) async fn order(&self, customer: i64, product: i64) -> pool_core::Result<()> {
        let mut conn = self.pool.get().await?;
        let mut tx = conn.transaction().await?;
        tx.execute(
            &format!("UPDATE {} SET stock = stock - 1 WHERE id = ?", self.products),
            &[product],
        )
        .await?;
        tx.execute(&format!("INSERT INTO {} VALUES (?, ?, 1)", self.orders), &[customer, product])
            .await?;
        tx.commit().await
    }
}
