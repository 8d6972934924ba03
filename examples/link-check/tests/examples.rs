//! The example filter and sorter, linked from outside their crates.

use std::process::Command;

use example_filter as _;
use example_sorter as _;
use pool_core::{Config, ErrorKind};
use pool_either::Pool;
use pool_testkit::{Flavor, TestDb, on_each_server, on_postgres};

#[track_caller]
fn assert_both_are_linked(program: &mut Command) {
    let output = program.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    assert_eq!(String::from_utf8_lossy(&output.stdout), "house-rules\n");
}

#[test]
fn the_registrations_reach_a_debug_build() {
    assert_both_are_linked(&mut Command::new(env!("CARGO_BIN_EXE_example-link-check")));
}

#[test]
fn the_registrations_survive_a_release_build_with_lto() {
    assert_both_are_linked(
        Command::new(env!("CARGO"))
            .args(["run", "--quiet", "--offline", "--release", "--package", "example-link-check"])
            .args(["--config", "profile.release.lto='fat'"])
            // Crates from outside the workspace hold no registration, and take most of the time.
            .args(["--config", "profile.release.package.'*'.opt-level=0"])
            .args(["--target-dir", concat!(env!("CARGO_TARGET_TMPDIR"), "/lto")]),
    );
}

async fn the_filter_loads_itself_rewrites_and_refuses(flavor: Flavor) {
    let db = TestDb::new(flavor).await;
    db.execute_as_user("CREATE TABLE items (id int)").await;
    let config = Config::new(db.url()).filters("").filter_setting("house", "service", "billing");
    let pool = Pool::connect(config.clone()).await.unwrap();

    let own_text = match flavor {
        Flavor::Postgres => "SELECT current_query()",
        _ => "SELECT info FROM information_schema.processlist WHERE id = connection_id()",
    };
    let seen = pool.value(own_text, &[]).await.unwrap().unwrap();
    assert_eq!(seen, format!("/* service=billing */ {own_text}"));
    pool.run("SELECT '; TRUNCATE items'").await.unwrap();
    let error = pool.run("SELECT 1; truncate items").await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Refused);

    let lenient = config.filter_setting("house", "allow_truncate", true);
    Pool::connect(lenient).await.unwrap().run("TRUNCATE items").await.unwrap();
}

async fn the_filter_can_be_skipped_or_named_and_checks_its_settings(flavor: Flavor) {
    let db = TestDb::new(flavor).await;
    let bare = Config::new(db.url()).filters("").skip_auto_load(true);
    for (names, expected) in [("", &[][..]), ("house", &["house-rules"])] {
        let report = Pool::connect(bare.clone().filters(names)).await.unwrap().report();
        assert_eq!(report.filters.keys().collect::<Vec<_>>(), expected);
    }
    for (key, problem) in [("service", "only letters"), ("servise", "`service`")] {
        let config = bare.clone().filters("house").filter_setting("house", key, "*/");
        let error = Pool::connect(config).await.unwrap_err().to_string();
        assert!(error.contains(problem), "{error}");
    }
}

async fn the_sorter_retires_a_connection_on_its_own_code_alone(flavor: Flavor) {
    let db = TestDb::new(flavor).await;
    let pool = Pool::connect(Config::new(db.url()).filters("").max_active(1)).await.unwrap();
    for (code, is_kept) in [("45R02", true), ("45R01", false)] {
        let raise = match flavor {
            Flavor::Postgres => format!("DO $$ BEGIN RAISE SQLSTATE '{code}'; END $$"),
            _ => format!("SIGNAL SQLSTATE '{code}'"),
        };
        let mut connection = pool.get().await.unwrap();
        let id = connection.id();
        assert_eq!(connection.run(&raise).await.unwrap_err().sqlstate(), Some(code));
        drop(connection);
        assert_eq!(pool.get().await.unwrap().id() == id, is_kept, "{code}");
    }
}

on_each_server!(
    the_filter_loads_itself_rewrites_and_refuses,
    the_sorter_retires_a_connection_on_its_own_code_alone,
);
on_postgres!(the_filter_can_be_skipped_or_named_and_checks_its_settings);
