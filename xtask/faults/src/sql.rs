//! The statements that scenarios share, in each server's dialect.

use pool_testkit::Flavor;

/// Writes SQL for one kind of server.
#[derive(Debug, Clone, Copy)]
pub struct Sql(pub Flavor);

impl Sql {
    /// Whether the server is PostgreSQL.
    pub fn is_postgres(self) -> bool {
        self.0 == Flavor::Postgres
    }

    /// The first for PostgreSQL, the second for MySQL and MariaDB.
    pub fn pick<T>(self, postgres: T, mysql: T) -> T {
        if self.is_postgres() { postgres } else { mysql }
    }

    /// `url` with TLS off, since the proxy must read what is sent and count one socket for a login.
    pub fn unencrypted(self, url: &str) -> String {
        format!("{url}?{}", self.pick("sslmode=disable", "ssl-mode=DISABLED"))
    }

    /// Makes the empty table `items`, and what [`scan`](Self::scan) needs.
    pub fn schema(self) -> String {
        let numbers = "; CREATE TABLE numbers (i INT) ENGINE = MEMORY; INSERT INTO numbers \
            WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 370) SELECT i FROM n";
        format!("CREATE TABLE items (id BIGINT PRIMARY KEY){}", self.pick("", numbers))
    }

    /// Sleeps, and gives the text `0` if nothing cut that short.
    pub fn sleep(self, seconds: f64) -> String {
        self.pick(
            format!("SELECT '0' FROM pg_sleep({seconds})"),
            format!("SELECT CONCAT(SLEEP({seconds}))"),
        )
    }

    /// Gives 50 million rows, each a text of `width` bytes, as fast as they are read.
    pub fn scan(self, width: usize) -> String {
        self.rows(50_000_000, width)
    }

    /// The first `count` rows of [`scan`](Self::scan).
    pub fn rows(self, count: u64, width: usize) -> String {
        self.pick(
            format!(
                "SELECT repeat('x', {width}) FROM (SELECT generate_series(1, {count})) numbers"
            ),
            format!(
                "SELECT REPEAT('x', {width}) FROM numbers a, numbers b, numbers c LIMIT {count}"
            ),
        )
    }
}
