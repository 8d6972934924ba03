//! A session starts as the manual says on any server, and a reset brings that state back.

use pool_mysql::mysql_async::ChangeUserOpts;
use pool_mysql::prelude::*;
use pool_mysql::{Pool, Row, Value};
use pool_testkit::{Flavor, Server, TestDb, on_mysql_family};

use crate::{one_connection, setup};

on_mysql_family!(
    odd_server_settings_change_nothing_between_borrows,
    another_login_is_not_lent_again,
    a_reset_takes_two_round_trips,
);

/// The row of `sql` in a new session, which must be the same after each of two resets.
async fn before_and_after_resets(pool: &Pool, sql: &str) -> Vec<Value> {
    let mut rows = Vec::new();
    for _ in 0..3 {
        let mut conn = pool.get().await.unwrap();
        rows.push(conn.query_first::<Row, _>(sql).await.unwrap().unwrap().unwrap());
        conn.query_drop("SET time_zone = '-01:00', @app = 'changed', NAMES ascii").await.unwrap();
    }
    assert!(rows.iter().all(|row| *row == rows[0]), "{rows:?}");
    rows.remove(0)
}

/// Writes with and without a transaction, before and after a reset.
async fn stores_what_it_acknowledges(db: &TestDb) {
    db.execute("CREATE TABLE notes (note varchar(9)) CHARSET utf8mb4").await;
    let pool = Pool::connect(one_connection(db.url())).await.unwrap();
    for _ in 0..2 {
        let mut conn = pool.get().await.unwrap();
        let mut tx = conn.transaction().await.unwrap();
        tx.query_drop("INSERT INTO notes VALUES ('Zoë🍵')").await.unwrap();
        tx.commit().await.unwrap();
        conn.exec_drop("INSERT INTO notes VALUES (?)", ("Zoë🍵",)).await.unwrap();
        conn.query_drop("SET @dirty = 1").await.unwrap();
    }
    pool.close().await;
    let stored = db.rows("SELECT HEX(note) FROM notes").await;
    assert_eq!(stored, vec![[Some("5A6FC3ABF09F8DB5".to_owned())]; 4]);
    assert_eq!(pool.report().counters.opened, 1);
    db.execute("DROP TABLE notes").await;
}

/// One test, since a server of its own takes seconds to start.
async fn odd_server_settings_change_nothing_between_borrows(flavor: Flavor) {
    let server = Server::builder(flavor)
        .setting("character-set-server", "latin1")
        .setting("collation-server", "latin1_swedish_ci")
        .setting("loose-character-set-client-handshake", "0")
        .start()
        .await;
    let db = TestDb::on(&server).await;
    let connect = async |url: String| Pool::connect(one_connection(url)).await.unwrap();
    let init_connect = async |sql: &str| {
        server.execute(&format!("SET GLOBAL init_connect = \"{sql}\"")).await;
    };

    stores_what_it_acknowledges(&db).await;
    for completion in ["CHAIN", "RELEASE"] {
        server
            .execute(&format!("SET GLOBAL autocommit = 0, GLOBAL completion_type = '{completion}'"))
            .await;
        stores_what_it_acknowledges(&db).await;
    }
    server.execute("SET GLOBAL autocommit = 1, GLOBAL completion_type = 0").await;
    init_connect("SET NAMES latin1; SET autocommit = 0, completion_type = 1").await;
    stores_what_it_acknowledges(&db).await;

    // The user's own word stands.
    let by_url = connect(format!("{}?sessionVariables=autocommit=0", db.url())).await;
    let by_init_sql = one_connection(db.url()).init_sql(["SET autocommit = 0"]);
    for pool in [by_url, Pool::connect(by_init_sql).await.unwrap()] {
        assert_eq!(before_and_after_resets(&pool, "SELECT @@autocommit").await, ["0".into()]);
    }

    let state = "SELECT @@time_zone, @app, @@div_precision_increment";
    let set = "SET time_zone = '+09:00', @app := CONCAT('sh', 'op'); SET SESSION div_precision_increment = 9";
    init_connect(&format!("{set}; SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED")).await;
    let pool = connect(db.url()).await;
    let as_set = ["+09:00", "shop", "9"].map(Value::from);
    assert_eq!(before_and_after_resets(&pool, state).await, as_set);
    assert_eq!(pool.report().counters.opened, 1);

    // The server does not run it for an administrator.
    let admin = connect(server.admin_url()).await;
    let unset = ["SYSTEM".into(), Value::NULL, "4".into()];
    assert_eq!(before_and_after_resets(&admin, state).await, unset);
    assert_eq!(admin.report().counters.opened, 1);

    // What a procedure does cannot be checked, so the connection is replaced.
    db.execute(&format!("CREATE PROCEDURE on_login() BEGIN {set}; END")).await;
    init_connect(&format!("CALL {}.on_login()", db.name())).await;
    assert_eq!(before_and_after_resets(&connect(db.url()).await, state).await, as_set);

    // A connection from before the change is not reset to the old script's state.
    init_connect("SET @app = 'new'").await;
    pool.get().await.unwrap().query_drop("SET @dirty = 1").await.unwrap();
    assert_eq!(pool.query_first("SELECT @app").await.unwrap(), Some("new".to_owned()));
}

async fn another_login_is_not_lent_again(flavor: Flavor) {
    let (db, pool) = setup(flavor).await;
    let other = TestDb::new(flavor).await;
    let who = "SELECT CURRENT_USER(), DATABASE()";
    let expected = Some((format!("{}@%", db.user()), db.name().to_owned()));
    let as_other = ChangeUserOpts::new()
        .with_user(Some(other.user().into()))
        .with_pass(Some(other.password().into()));
    let logins = [
        (as_other.clone().with_db_name(Some(other.name().into())), 2),
        (as_other.with_db_name(None), 3),
        (ChangeUserOpts::new().with_db_name(Some("information_schema".into())), 4),
        (ChangeUserOpts::new(), 4),
    ];
    // With a right to the pool's database, the reset's `USE` would not show the difference.
    db.execute(&format!("GRANT ALL ON {}.* TO {}", db.name(), other.user())).await;
    for (login, opened) in logins {
        pool.get().await.unwrap().raw().await.unwrap().change_user(login).await.unwrap();
        assert_eq!(pool.query_first(who).await.unwrap(), expected);
        assert_eq!(pool.report().counters.opened, opened);
    }
}

async fn a_reset_takes_two_round_trips(flavor: Flavor) {
    let db = TestDb::new(flavor).await;
    let proxy = db.proxy();
    let pool = Pool::connect(one_connection(db.url_via(&proxy))).await.unwrap();
    let before = proxy.round_trips();
    pool.get().await.unwrap().query_drop("SET time_zone = '+01:00'").await.unwrap();
    drop(pool.get().await.unwrap());
    assert_eq!((proxy.round_trips() - before, pool.report().counters.resets), (1 + 2, 1));
}
