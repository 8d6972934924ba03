//! What knowing the schema saves, and what it costs.

use anyhow::Result;
use mysql_async::prelude::Queryable as _;
use pool_either::{Client, Pool};

use super::*;
use crate::harness::{Contender, Unit, contender};

const TABLES: usize = 10_000;

const POSTGRES_ROUTINES: &str = "CREATE EXTENSION pg_trgm;
    CREATE TABLE stamped (id serial, account int, at timestamptz);
    CREATE FUNCTION stamp() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN NEW.at := now(); RETURN NEW; END $$;
    CREATE TRIGGER stamp BEFORE INSERT ON stamped FOR EACH ROW EXECUTE FUNCTION stamp()";
const MYSQL_ROUTINES: &str = "CREATE TABLE stamped (id serial, account int, at datetime);
    CREATE FUNCTION taxed(amount int) RETURNS int DETERMINISTIC RETURN amount * 2;
    CREATE TRIGGER stamp BEFORE INSERT ON stamped FOR EACH ROW SET NEW.at = NOW()";

pub(super) fn run(bench: &mut Bench<'_>, db: &Database) -> Result<()> {
    let routines = OnceCell::new();
    let (schema, call, write) = match db.flavor {
        Flavor::Postgres => (
            POSTGRES_ROUTINES,
            "SELECT similarity(name, 'customer') FROM accounts WHERE id = $1",
            "INSERT INTO stamped (account) VALUES ($1)",
        ),
        Flavor::MySql | Flavor::MariaDb => (
            MYSQL_ROUTINES,
            "SELECT taxed(balance) FROM accounts WHERE id = ?",
            "INSERT INTO stamped (account) VALUES (?)",
        ),
    };
    for (case, sql) in
        [("a function that is not built in", call), ("a write with a trigger", write)]
    {
        let contenders = async {
            routines.get_or_init(|| async { db.db().await.execute_as_user(schema).await }).await;
            match db.flavor {
                Flavor::Postgres => on_postgres(db, sql).await,
                Flavor::MySql | Flavor::MariaDb => on_mysql(db, sql).await,
            }
        };
        let name = format!("query: {}, {case}", db.flavor);
        bench.case(&name, Unit::Calls, &[target(Role::Tuned, 0.95, 1.0)], contenders)?;
    }
    let large = Database::new(db.flavor, &db.filters);
    let name = format!("wide: {}, the catalog with {TABLES} tables", db.flavor);
    bench.case(&name, Unit::Calls, &[], large_schema(db, &large))
}

async fn on_postgres(db: &Database, sql: &'static str) -> Result<Vec<Contender>> {
    use pool_postgres::GenericClient;
    let ours = pool_postgres::Pool::connect(db.config(CONNECTIONS).await).await?;
    let peer = postgres::deadpool(&db.url().await, CONNECTIONS, Default::default())?;
    Ok(vec![
        contender!("ours", Role::Ours, vec![(ours, sql); CONNECTIONS], |it, key| {
            it.0.get().await?.execute(it.1, &[&account(key)]).await?
        }),
        contender!(
            "deadpool-postgres, prepare_cached",
            Role::Tuned,
            vec![(peer, sql); CONNECTIONS],
            |it, key| {
                let client = it.0.get().await?;
                client.execute(&client.prepare_cached(it.1).await?, &[&account(key)]).await?
            }
        ),
    ])
}

async fn on_mysql(db: &Database, sql: &'static str) -> Result<Vec<Contender>> {
    use pool_mysql::Queryable;
    let ours = pool_mysql::Pool::connect(db.config(CONNECTIONS).await).await?;
    let peer = mysql::drivers_own(db, false).await?;
    Ok(vec![
        contender!("ours", Role::Ours, vec![(ours, sql); CONNECTIONS], |it, key| {
            it.0.get().await?.exec_drop(it.1, (account(key),)).await?
        }),
        contender!(
            "mysql_async, no reset",
            Role::Tuned,
            vec![(peer, sql); CONNECTIONS],
            |it, key| { it.0.get_conn().await?.exec_drop(it.1, (account(key),)).await? }
        ),
    ])
}

async fn large_schema(small: &Database, large: &Database) -> Result<Vec<Contender>> {
    let tables: Vec<_> = (0..TABLES).map(|number| format!("t{number}")).collect();
    for some in tables.chunks(100) {
        let columns = "id serial PRIMARY KEY, name varchar(40) DEFAULT '', a int, b int, c int";
        let create: String =
            some.iter().map(|it| format!("CREATE TABLE {it} ({columns});")).collect();
        large.db().await.execute_as_user(&create).await;
    }
    let mut all = Vec::new();
    for (db, size) in [(small, 2), (large, TABLES)] {
        let name = format!("start, one statement and close; {size} tables");
        all.push(contender!(name, Role::Aside, vec![db.config(1).await], |config, _| {
            let pool = Pool::connect(config.clone()).await?;
            pool.rows("SELECT name FROM accounts WHERE id = 1", &[]).await?;
            pool.close().await
        }));
    }
    for used in [1, 100, TABLES] {
        let pool = Pool::connect(large.config(1).await).await?;
        for some in tables[..used].chunks(50) {
            let each: Vec<_> = some.iter().map(|it| format!("SELECT id FROM {it}")).collect();
            pool.rows(&each.join(" UNION ALL "), &[]).await?;
        }
        let name = format!("a reset and a refresh; {used} tables in use");
        // After `raw()` the catalog is refreshed at once, and the second borrow waits for that.
        all.push(contender!(name, Role::Aside, vec![pool], |pool, _| {
            match &mut pool.get().await? {
                Client::Postgres(conn) => drop(conn.raw().await?),
                Client::MySql(conn) => drop(conn.raw().await?),
            }
            drop(pool.get().await?)
        }));
    }
    Ok(all)
}
