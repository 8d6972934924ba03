//! Behind a PgBouncer that the URL does not mention.

use pool_postgres::prelude::*;
use pool_postgres::{Config, ErrorKind, Pool};
use pool_testkit::{Flavor, TestDb, on_postgres};

fn config(url: &str) -> Config {
    Config::new(url).filters("").max_active(1)
}

async fn a_direct_connection_is_not_probed(flavor: Flavor) {
    let db = TestDb::new(flavor).await;
    let proxy = db.proxy();
    let pool = Pool::connect(config(&db.url_via(&proxy))).await.unwrap();
    pool.get().await.unwrap().batch_execute("SET app.tenant = 'a'").await.unwrap();
    assert_eq!(proxy.accepted(), 1);
}

on_postgres!(a_direct_connection_is_not_probed);

mod pgbouncer {
    use futures_util::future::join_all;
    use pool_testkit::{PgBouncer, Proxy, eventually};

    use super::*;

    async fn refuses_set(pool: &Pool) -> bool {
        let set = pool.get().await.unwrap().batch_execute("SET app.tenant = 'a'").await;
        set.map_err(|error| assert_eq!(error.kind(), ErrorKind::Refused, "{error}")).is_err()
    }

    async fn show(pool: &Pool, setting: &str) -> String {
        pool.query_one_scalar(&format!("SHOW {setting}"), &[]).await.unwrap()
    }

    fn through(proxy: &Proxy, bouncer: &PgBouncer) -> String {
        bouncer.plain_url().replace(&bouncer.addr().to_string(), &proxy.addr().to_string())
    }

    async fn transaction_mode_is_noticed_however_backends_are_chosen(flavor: Flavor) {
        for (round_robin, backends) in [(0, 1), (0, 3), (1, 1), (1, 2), (1, 3)] {
            let db = TestDb::new(flavor).await;
            let settings =
                format!("server_round_robin = {round_robin}\ndefault_pool_size = {backends}");
            let bouncer = PgBouncer::with_settings(&db, &settings).await;
            let others = Pool::connect(config(bouncer.url()).max_active(4)).await.unwrap();
            let traffic =
                || join_all((0..4).map(|_| others.batch_execute("SELECT pg_sleep(0.01)")));
            let is_noticed = async || {
                let pool = Pool::connect(config(bouncer.plain_url())).await.unwrap();
                assert!(refuses_set(&pool).await, "{settings}");
            };
            traffic().await;
            is_noticed().await;
            tokio::select! {
                () = is_noticed() => {}
                _ = async { loop { traffic().await; } } => {}
            }
        }
    }

    async fn a_noticed_proxy_is_treated_as_with_the_flag(flavor: Flavor) {
        let db = TestDb::new(flavor).await;
        let bouncer = PgBouncer::start(&db, 1).await;
        let proxy = Proxy::start(bouncer.addr());
        let pool = Pool::connect(config(&through(&proxy, &bouncer)).max_active(2)).await.unwrap();
        let (first, before) = (pool.get().await.unwrap(), proxy.accepted());
        drop((pool.get().await.unwrap(), first));
        assert!(proxy.accepted() <= before + 1, "the finding is remembered");

        assert_eq!(pool.listener().await.unwrap_err().kind(), ErrorKind::Refused);
        pool.pipelined().query_one("SELECT $1::int4", &[&1]).await.unwrap();
        let other = Pool::connect(config(bouncer.url())).await.unwrap();
        assert_eq!(show(&other, "default_transaction_read_only").await, "off");
        let left = "SELECT count(*) FROM pg_prepared_statements";
        assert_eq!(other.query_one_scalar::<i64, _>(left, &[]).await.unwrap(), 0);

        let unfit = config(bouncer.plain_url()).init_sql(["SET work_mem = 77"]);
        let error = Pool::connect(unfit).await.unwrap_err().to_string();
        assert!(error.contains("transaction mode, statement 1 of init_sql"), "{error}");
        assert_ne!(show(&other, "work_mem").await, "77kB");
    }

    async fn session_mode_allows_state_and_a_reset_keeps_the_login(flavor: Flavor) {
        for backends in [1, 2] {
            let db = TestDb::new(flavor).await;
            db.execute(&format!("ALTER ROLE {} SET client_encoding = 'LATIN1'", db.user())).await;
            let settings = format!("pool_mode = session\ndefault_pool_size = {backends}");
            let bouncer = PgBouncer::with_settings(&db, &settings).await;
            let url = format!("{}?application_name=it%27s", bouncer.plain_url());
            let pool = Pool::connect(config(&url)).await.unwrap();
            let change =
                "SET application_name = 'a'; SET work_mem = 77; SET client_encoding = 'LATIN2'";
            pool.get().await.unwrap().batch_execute(change).await.unwrap();
            assert_eq!(show(&pool, "client_encoding").await, "UTF8");
            assert_eq!(show(&pool, "application_name").await, "it's");
            assert_ne!(show(&pool, "work_mem").await, "77kB");
            assert_eq!(pool.report().counters.opened, 1);
        }
    }

    async fn without_a_second_connection_the_mode_is_the_safe_one(flavor: Flavor) {
        let db = TestDb::new(flavor).await;
        let bouncer =
            PgBouncer::with_settings(&db, "pool_mode = session\nmax_client_conn = 1").await;
        assert!(refuses_set(&Pool::connect(config(bouncer.plain_url())).await.unwrap()).await);
    }

    async fn a_reset_on_another_backend_overrules_the_url(flavor: Flavor) {
        let db = TestDb::new(flavor).await;
        let bouncer = PgBouncer::start(&db, 3).await;
        let others = Pool::connect(config(bouncer.url()).max_active(3)).await.unwrap();
        eventually("all backends are open", || async {
            join_all((0..3).map(|_| others.batch_execute("SELECT pg_sleep(0.1)"))).await;
            db.sessions().await.len() == 3
        })
        .await;
        let url = format!("{}?pgbouncer=false", bouncer.plain_url());
        let pool = Pool::connect(config(&url)).await.unwrap();
        assert!(!refuses_set(&pool).await);
        eventually("the pool changes its mode", || refuses_set(&pool)).await;
    }

    async fn an_option_for_the_proxy_itself_is_no_setting(flavor: Flavor) {
        let db = TestDb::new(flavor).await;
        let bouncer = PgBouncer::with_settings(&db, "ignore_startup_parameters = options").await;
        let with = |options| config(&format!("{}?options={options}", bouncer.plain_url()));
        assert!(refuses_set(&Pool::connect(with("endpoint%3Dep-a-1")).await.unwrap()).await);
        let error = Pool::connect(with("-c%20work_mem%3D77")).await.unwrap_err().to_string();
        assert!(error.contains("start-up options"), "{error}");
    }

    on_postgres!(
        an_option_for_the_proxy_itself_is_no_setting,
        transaction_mode_is_noticed_however_backends_are_chosen,
        a_noticed_proxy_is_treated_as_with_the_flag,
        session_mode_allows_state_and_a_reset_keeps_the_login,
        without_a_second_connection_the_mode_is_the_safe_one,
        a_reset_on_another_backend_overrules_the_url,
    );
}
