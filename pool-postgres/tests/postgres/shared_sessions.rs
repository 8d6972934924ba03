//! Behind PgBouncer a statement is checked before it runs, even where the pool's catalog cannot help.

mod pgbouncer {
    use std::time::Duration;

    use futures_util::future::try_join_all;
    use pool_postgres::prelude::*;
    use pool_postgres::{Config, ErrorKind, Pool};
    use pool_testkit::{Flavor, PgBouncer, TestDb, on_postgres};

    const INSERT: &str = "INSERT INTO orders DEFAULT VALUES";

    async fn setup(flavor: Flavor) -> (TestDb, PgBouncer, Pool) {
        let db = TestDb::new(flavor).await;
        db.execute_as_user(
            "CREATE TABLE orders (id serial); CREATE TABLE lines (id serial, of int);
            CREATE FUNCTION taint() RETURNS trigger LANGUAGE plpgsql
                AS $$ BEGIN SET app.mark = x; RETURN NULL; END $$;
            CREATE TRIGGER taint AFTER DELETE ON lines EXECUTE FUNCTION taint()",
        )
        .await;
        let bouncer = PgBouncer::start(&db, 4).await;
        let config = Config::new(bouncer.url()).filters("").max_active(4);
        (db, bouncer, Pool::connect(config).await.unwrap())
    }

    async fn the_pools_own_ddl_gets_no_other_statement_refused(flavor: Flavor) {
        let (_db, _bouncer, pool) = setup(flavor).await;
        let work = async |task| {
            for round in 0..8 {
                pool.execute(&format!("CREATE TABLE t{task}_{round} (n int)"), &[]).await?;
                pool.query(&format!("SELECT * FROM t{task}_{round}, orders"), &[]).await?;
            }
            Ok::<_, pool_postgres::Error>(())
        };
        try_join_all((0..6).map(work)).await.unwrap();
    }

    async fn a_long_transaction_notices_a_new_trigger(flavor: Flavor) {
        let (db, _bouncer, pool) = setup(flavor).await;
        pool.execute(INSERT, &[]).await.unwrap();
        let mut conn = pool.get().await.unwrap();
        let tx = conn.transaction().await.unwrap();
        db.execute("CREATE TRIGGER taint AFTER INSERT ON orders EXECUTE FUNCTION taint()").await;
        tokio::time::sleep(Duration::from_secs(5)).await;
        assert_eq!(tx.execute(INSERT, &[]).await.unwrap_err().kind(), ErrorKind::Refused);
        tx.query("SELECT * FROM orders", &[]).await.unwrap();
        tx.commit().await.unwrap();
    }

    async fn what_cannot_be_checked_or_would_read_anothers_id_is_refused(flavor: Flavor) {
        let (_db, _bouncer, pool) = setup(flavor).await;
        pool.execute(INSERT, &[]).await.unwrap();
        let scripts: [(&[&str], &str); 4] = [
            (&["BEGIN", "SELECT 1 / 0"], "ROLLBACK; DELETE FROM lines"),
            (&["BEGIN"], "SET TRANSACTION ISOLATION LEVEL SERIALIZABLE; DELETE FROM lines"),
            (&[], "INSERT INTO lines (of) VALUES (currval('orders_id_seq'))"),
            (&["BEGIN"], "SET TRANSACTION READ WRITE; SELECT lastval()"),
        ];
        for (before, sql) in scripts {
            let conn = pool.get().await.unwrap();
            for sql in before {
                let _may_fail = conn.batch_execute(sql).await;
            }
            assert_eq!(
                conn.batch_execute(sql).await.unwrap_err().kind(),
                ErrorKind::Refused,
                "{sql}"
            );
        }
        let conn = pool.get().await.unwrap();
        conn.batch_execute("BEGIN").await.unwrap();
        let error = conn.batch_execute("SET LOCAL work_mem = '8MB'; SELECT lastval()").await;
        assert_eq!(error.unwrap_err().sqlstate(), Some("55000"));
    }

    on_postgres!(
        the_pools_own_ddl_gets_no_other_statement_refused,
        a_long_transaction_notices_a_new_trigger,
        what_cannot_be_checked_or_would_read_anothers_id_is_refused,
    );
}
