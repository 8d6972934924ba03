use futures_util::TryStreamExt;
use pool_filters::stat::{Scope, ScopeReport, scopes};
use pool_testkit::{Flavor, TestDb, on_each_server, on_postgres};

use crate::capture::assert_line;
use crate::{config, connect, database, stats};

fn ended(db: &TestDb) -> Option<ScopeReport> {
    scopes().into_iter().find(|scope| scope.name == db.name())
}

async fn a_route_adds_up_its_requests_and_flags_their_repeats_once(flavor: Flavor) {
    let db = database(flavor).await;
    let pool = connect(config(&db, "stat")).await;
    for lookups in [12, 9, 10] {
        let request = async {
            pool.rows("SELECT id FROM items", &[]).await.unwrap();
            let mut connection = pool.get().await.unwrap();
            for id in 0..lookups {
                let mut transaction = connection.transaction().await.unwrap();
                transaction.run(&format!("DELETE FROM items WHERE id = -{id}")).await.unwrap();
                transaction.commit().await.unwrap();
            }
        };
        let outside = pool.rows("SELECT name FROM items", &[]);
        tokio::join!(Scope::new(db.name()).run(request), outside).1.unwrap();
    }

    let route = ended(&db).unwrap();
    assert_eq!((route.latency.count, route.work.statements, route.statements_max), (3, 96, 37));
    assert_eq!(route.work.rows_read, 9);
    assert!(route.work.server_ms > 0.0 && route.work.server_ms < route.latency.total_ms);
    let [repeat] = &route.repeats[..] else { panic!("{route:#?}") };
    assert_eq!(
        (&*repeat.sql, repeat.runs, repeat.scopes),
        ("DELETE FROM items WHERE id = ?", 12, 2)
    );
    assert_line(&db, "pool::repeat", &["runs=12", file!()]);
}

async fn a_scope_follows_its_streams_and_spawned_tasks(flavor: Flavor) {
    let db = database(flavor).await;
    let pool = connect(config(&db, "stat")).await;
    let scope = Scope::new(db.name());
    let request = async {
        let task_pool = pool.clone();
        let task = async move { task_pool.run("INSERT INTO items VALUES (1, 'z')").await };
        tokio::spawn(Scope::current().unwrap().run(task)).await.unwrap().unwrap_err();
        pool.get().await.unwrap().stream("SELECT id FROM items", &[]).await.unwrap()
    };
    let rows = scope.run(request).await;
    assert_eq!((scope.report().work.statements, scope.report().work.errors), (1, 1));
    assert_eq!(stats(&pool).failed[0].scope.as_deref(), Some(db.name()));
    drop(scope);
    assert_eq!(ended(&db), None);

    rows.try_collect::<Vec<_>>().await.unwrap();
    let work = ended(&db).unwrap().work;
    assert_eq!((work.statements, work.rows_read), (2, 3));
}

async fn a_repeat_is_found_after_many_other_shapes(flavor: Flavor) {
    let db = database(flavor).await;
    let pool = connect(config(&db, "stat")).await;
    let scope = Scope::with_repeat_threshold(db.name(), 3);
    for number in (0..300).chain([1000; 3]) {
        scope.run(pool.run(&format!("SELECT 1 AS c{number}"))).await.unwrap();
    }
    let repeats: Vec<_> = scope.report().repeats.into_iter().map(|repeat| repeat.sql).collect();
    assert_eq!(repeats, ["SELECT ? AS c1000"]);
}

on_each_server!(
    a_route_adds_up_its_requests_and_flags_their_repeats_once,
    a_scope_follows_its_streams_and_spawned_tasks,
);
on_postgres!(a_repeat_is_found_after_many_other_shapes);
