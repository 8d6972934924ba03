use std::time::Duration;

use pool_testkit::{Flavor, on_each_server, on_postgres};
use tracing::Instrument;

use crate::capture::{assert_line, lines};
use crate::{config, connect, database, duplicate_key, sleep};

async fn each_statement_has_a_span_under_the_callers(flavor: Flavor) {
    let db = database(flavor).await;
    let pool = connect(config(&db, "trace")).await;
    let select = pool.rows("select name from items where id > ?", &[1]);
    select.instrument(tracing::info_span!("request")).await.unwrap();
    pool.run("INSERT INTO items VALUES (1, 'z')").await.unwrap_err();

    let system = if flavor == Flavor::Postgres { "postgresql" } else { "m" };
    let fields = [
        "request:db.query{",
        r#"otel.kind="client""#,
        &format!(r#"db.system.name="{system}"#),
        &format!(r#"db.namespace="{}""#, db.name()),
        r#"db.query.text="SELECT name FROM items WHERE id > ?""#,
        r#"server.address="127.0.0.1" server.port="#,
        "db.response.returned_rows=2}",
    ];
    assert_line(&db, r#"otel.name="SELECT items""#, &fields);
    let code = duplicate_key(flavor);
    let failure = format!(r#"error.type="{code}" db.response.status_code="{code}""#);
    assert_line(&db, r#"otel.status_code="ERROR""#, &[r#"summary="INSERT items""#, &failure]);
}

async fn a_dropped_statement_closes_its_span_and_the_text_can_be_left_out(flavor: Flavor) {
    let db = database(flavor).await;
    let pool = connect(config(&db, "trace").filter_setting("trace", "query_text", false)).await;
    let mut connection = pool.get().await.unwrap();
    let nap = sleep(flavor, 100.0);
    tokio::time::timeout(Duration::from_millis(50), connection.run(&nap)).await.unwrap_err();
    assert_line(&db, "pool::trace: close", &[r#"error.type="dropped""#]);
    assert_eq!([lines(&db, "db.query.text"), lines(&db, "otel.status_code")].concat(), [""; 0]);
}

on_each_server!(each_statement_has_a_span_under_the_callers);
on_postgres!(a_dropped_statement_closes_its_span_and_the_text_can_be_left_out);
