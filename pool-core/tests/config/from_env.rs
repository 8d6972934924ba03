use std::process::Command;

use pool_core::Config;
use pool_mysql as _;
use pool_postgres as _;

/// A process cannot safely change its own environment, so this runs in a child.
#[test]
#[ignore = "run by the test below"]
fn print_url() {
    println!("{:?}", Config::from_env().map(|config| config.url));
}

#[test]
fn from_env_reads_the_url_and_libpqs_variables() {
    for (variables, expected) in [
        (
            &[("DATABASE_URL", "mysql://localhost/a"), ("PGUSER", "b")][..],
            "Ok(\"mysql://localhost/a\")",
        ),
        (
            &[("DATABASE_URL", "postgres://localhost/a"), ("PGPASSWORD", "007")],
            "/a?password=007\")",
        ),
        (&[("PGHOST", "localhost"), ("PGDATABASE", "a")], "?host=localhost&dbname=a\")"),
        (&[], "neither DATABASE_URL nor"),
    ] {
        let child = Command::new(std::env::current_exe().unwrap())
            .args(["--ignored", "--nocapture", "--exact", "from_env::print_url"])
            .env_clear()
            .envs(variables.iter().copied())
            .output()
            .unwrap();
        let printed = String::from_utf8_lossy(&child.stdout);
        assert!(printed.contains(expected), "{printed}");
    }
}
