//! Prepared statements that go stale, or pile up.

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use pool_either::{Connection, Pool};

use crate::expect::same;
use crate::scenario::row;
use crate::stage::{Stage, borrow_all};
use crate::{MAX_ACTIVE, Row};

pub(super) const ROWS: &[Row] = &[
    row!(23, "Cached statements go stale":
        a_changed_table_fails_nothing_outside_a_transaction,
        a_changed_table_fails_at_most_one_transaction,
        discarded_statements_are_prepared_again on POSTGRES,
        rows_never_come_from_the_wrong_database,
    ),
    row!(24, "100,000 distinct statements": the_server_holds_a_bounded_number_of_statements),
];

const QUERY: &str = "SELECT * FROM items WHERE id = ?";

/// Runs [`QUERY`] on every connection, and checks its number of columns.
async fn query_on_all(pool: &Pool, columns: usize) -> Result<()> {
    for connection in &mut borrow_all(pool).await? {
        let rows = connection.rows(QUERY, &[1]).await?;
        same("columns", rows.first().map(Vec::len), Some(columns))?;
    }
    Ok(())
}

async fn warm_pool(stage: &Stage) -> Result<Pool> {
    let pool = stage.full_pool(stage.config()).await?;
    pool.run("INSERT INTO items VALUES (1)").await?;
    query_on_all(&pool, 1).await?;
    Ok(pool)
}

async fn a_changed_table_fails_nothing_outside_a_transaction(stage: &Stage) -> Result<()> {
    let pool = warm_pool(stage).await?;
    let changes = [
        ("ALTER TABLE items ADD COLUMN extra INT", 2),
        (
            stage.sql.pick(
                "ALTER TABLE items ALTER extra TYPE TEXT",
                "ALTER TABLE items MODIFY extra TEXT",
            ),
            2,
        ),
        ("ALTER TABLE items DROP COLUMN extra", 1),
        (
            "DROP TABLE items; CREATE TABLE items (a TEXT, b TEXT, id INT); INSERT INTO items VALUES ('a', 'b', 1)",
            3,
        ),
    ];
    for (change, columns) in changes {
        stage.db.execute(change).await;
        query_on_all(&pool, columns).await.context(change)?;
    }
    stage.note("0 errors outside a transaction");
    Ok(())
}

async fn a_changed_table_fails_at_most_one_transaction(stage: &Stage) -> Result<()> {
    let pool = warm_pool(stage).await?;
    stage.db.execute("ALTER TABLE items ADD COLUMN extra INT").await;
    let (mut connections, mut errors) = (borrow_all(&pool).await?, 0);
    for turn in 0..3 * MAX_ACTIVE {
        let mut transaction = connections[turn % MAX_ACTIVE].transaction().await?;
        match transaction.rows(QUERY, &[1]).await {
            Ok(rows) => same("columns", rows.first().map(Vec::len), Some(2))?,
            Err(_) => errors += 1,
        }
    }
    stage.note(format_args!("{errors} inside"));
    ensure!(errors <= 1, "{errors} transactions failed");
    Ok(())
}

async fn discarded_statements_are_prepared_again(stage: &Stage) -> Result<()> {
    let pool = warm_pool(stage).await?;
    let hidden = "DO $$ BEGIN EXECUTE 'DEALLOCATE ALL'; END $$";
    for (place, sql) in ["DISCARD ALL", "DEALLOCATE ALL", hidden].into_iter().enumerate() {
        // The driver looks a new type up with prepared statements of its own, which go too.
        let types = [format!("before_{place}"), format!("after_{place}")];
        for name in &types {
            stage.db.execute(&format!("CREATE TYPE {name} AS ENUM ('a')")).await;
        }
        let use_type = async |name: &str| {
            for connection in &mut borrow_all(&pool).await? {
                connection.rows(&format!("SELECT 'a'::{name}"), &[]).await?;
            }
            anyhow::Ok(())
        };
        use_type(&types[0]).await?;
        let mut connection = pool.get().await?;
        connection.run(sql).await?;
        connection.rows(QUERY, &[1]).await.context(sql)?;
        drop(connection);
        query_on_all(&pool, 1).await.context(sql)?;
        use_type(&types[1]).await.context(sql)?;
    }
    Ok(())
}

async fn rows_never_come_from_the_wrong_database(stage: &Stage) -> Result<()> {
    let (user, other) = (stage.db.user(), format!("other_{}", stage.db.name()));
    let fill =
        format!("CREATE TABLE {other}.items (id BIGINT); INSERT INTO {other}.items VALUES (2)");
    let grant = stage.sql.pick(String::new(), format!("; GRANT ALL ON {other}.* TO {user}"));
    stage.db.execute(&format!("CREATE SCHEMA {other}; {fill}{grant}")).await;
    let pool = warm_pool(stage).await?;
    let reads = async |connection: &mut Connection, id| {
        same("the row", connection.value("SELECT id FROM items", &[]).await?.as_deref(), Some(id))
    };
    let switch = format!("{} {other}", stage.sql.pick("SET search_path =", "USE"));
    for sql in [switch.clone(), format!("SELECT 1; {switch}")] {
        for connection in &mut borrow_all(&pool).await? {
            reads(connection, "1").await?;
            connection.run(&sql).await?;
            reads(connection, "2").await.context(sql.clone())?;
        }
    }
    for connection in &mut borrow_all(&pool).await? {
        reads(connection, "1").await?;
    }
    Ok(())
}

/// The statements that the server holds for this session.
async fn prepared_on_server(stage: &Stage, connection: &mut Connection) -> Result<usize> {
    let mut count = async |sql: &str| {
        let mut row = connection.rows(sql, &[]).await?.pop().context("no row")?;
        anyhow::Ok(row.pop().flatten().context("no value")?.parse::<usize>()?)
    };
    if stage.sql.is_postgres() {
        return count("SELECT count(*) FROM pg_prepared_statements").await;
    }
    let closed = count("SHOW SESSION STATUS LIKE 'Com_stmt_close'").await?;
    Ok(count("SHOW SESSION STATUS LIKE 'Com_stmt_prepare'").await? - closed)
}

async fn the_server_holds_a_bounded_number_of_statements(stage: &Stage) -> Result<()> {
    /// Those that do the counting.
    const OWN: usize = 2;
    let each = stage.by_pace(100_000 / MAX_ACTIVE, 400);
    for size in [None, Some(0)] {
        let mut config = stage.config();
        config.statement_cache_size = size;
        let pool = stage.full_pool(config).await?;
        let size = pool.config().statement_cache_size.context("the size is not settled")?;
        let borrowers = borrow_all(&pool).await?.into_iter().zip(0..);
        let counts = borrowers.map(async |(mut connection, borrower)| {
            for number in borrower * each..(borrower + 1) * each {
                connection.rows(&format!("SELECT ? + {number}"), &[1]).await?;
            }
            prepared_on_server(stage, &mut connection).await
        });
        let most = try_join_all(counts).await?.into_iter().max().unwrap_or_default();
        stage.note(format_args!("{most} a session with a cache of {size}"));
        ensure!(most <= size + OWN, "a session holds {most} statements");
    }
    Ok(())
}
