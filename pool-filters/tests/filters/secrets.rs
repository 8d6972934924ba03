use pool_filters::stat::Scope;
use pool_testkit::{Flavor, on_each_server};

use crate::{capture, config, connect, database, recorder, stats};

async fn no_password_literal_or_parameter_reaches_any_output(flavor: Flavor) {
    const PARAMETER: i64 = 7_301_946_285_117;
    let db = database(flavor).await;
    let config = config(&db, "log,trace,metrics,stat,bulkhead,wall").filter_setting(
        "bulkhead",
        "slow_threshold",
        "1ns",
    );
    let pool = connect(config.filter_setting("stat", "slow_threshold", "1ns")).await;
    let scope = Scope::with_repeat_threshold(db.name(), 1);
    let work = async {
        let by_parameter = "INSERT INTO items VALUES (?, 'planted-literal') -- planted-comment";
        pool.execute(by_parameter, &[PARAMETER]).await.unwrap();
        let mut echoes = vec![
            pool.execute("INSERT INTO items (id) VALUES (?)", &[PARAMETER]).await.unwrap_err(),
            pool.run("INSERT INTO items VALUES ('planted-literal', 'x')").await.unwrap_err(),
            pool.run("SELECT FROM FROM 'planted-literal").await.unwrap_err(),
            pool.run("'planted-literal'").await.unwrap_err(),
            pool.run("INSERT INTO items VALUES ('O'Brien', 'planted@example.com')")
                .await
                .unwrap_err(),
            pool.run("SELECT 'O'Brien', 'sent from planted, with love', 'D'Arcy'")
                .await
                .unwrap_err(),
        ];
        if flavor == Flavor::Postgres {
            let cast = pool.rows("SELECT (? || 'x')::int", &[PARAMETER]);
            echoes.push(cast.await.unwrap_err());
        }
        echoes.iter().map(ToString::to_string).collect::<String>()
    };
    let echoed = scope.run(work).await;
    assert!(echoed.contains("planted") && echoed.contains(&PARAMETER.to_string()), "{echoed}");

    let scope_report = format!("{:?}", scope.report());
    drop(scope);
    assert!(stats(&pool).failed.len() >= 4 && stats(&pool).slow.len() >= 5);
    for target in ["pool::trace", "pool::error", "pool::slow", "pool::repeat"] {
        assert!(!capture::lines(&db, target).is_empty(), "{target}");
    }
    // tokio-postgres has a debug log of its own, which is captured when another package turns the
    // bridge from `log` on. It shows every client's SQL text, the test kit's too, but must not get
    // a parameter from us.
    let captured = capture::everything();
    let (drivers, ours): (Vec<_>, Vec<_>) =
        captured.lines().partition(|line| line.contains(" tokio_postgres::"));
    assert_eq!(drivers.iter().find(|line| line.contains(&PARAMETER.to_string())), None);
    let outputs = [
        ("events and spans", ours.join("\n")),
        ("metrics", format!("{:?}", recorder::series(&db, &[]).keys())),
        ("the report", serde_json::to_string(&pool.report()).unwrap()),
        ("the scope", scope_report),
    ];
    for (what, output) in outputs {
        assert!(output.contains("INSERT"), "{what} is empty");
        for secret in [db.password(), "planted", &PARAMETER.to_string()] {
            assert_eq!(output.lines().find(|line| line.contains(secret)), None, "in {what}");
        }
    }
}

on_each_server!(no_password_literal_or_parameter_reaches_any_output);
