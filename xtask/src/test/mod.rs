//! `cargo xtask test`

mod loom;
mod summary;

use anyhow::Result;
use pool_testkit::{Flavor, PgBouncer, Server, ensure_installed};

use self::summary::Summary;
use crate::cargo::{self, cargo};

const ALL_TESTS: &str = "test --workspace --all-features --no-fail-fast";

pub(crate) fn run() -> Result<()> {
    let mut summary = Summary::default();
    summary.step("rustfmt", || cargo::run(&mut cargo("fmt --all --check")));
    summary.step("clippy", || {
        cargo::run(&mut cargo("clippy --workspace --all-targets --all-features -- -D warnings"))
    });
    summary.step("docs", || {
        let mut command = cargo("doc --workspace --all-features --no-deps");
        cargo::run(command.env("RUSTDOCFLAGS", "-D warnings"))
    });
    match loom::is_used() {
        Ok(false) => summary.skip("loom", "pool-core does not depend on loom"),
        used => summary.step("loom", || used.and_then(|_| loom::run())),
    }

    let in_ci = std::env::var("CI").is_ok_and(|value| value == "true" || value == "1");
    let (mut servers, mut absent) = (Vec::new(), Vec::new());
    for flavor in Flavor::ALL {
        let name = flavor.to_string();
        match ensure_installed(flavor) {
            Err(error) if !in_ci => {
                summary.skip(&name, &format!("its tests did not run: {error:#}"))
            }
            installed => summary.step(&name, || {
                installed?;
                servers.push(Server::builder(flavor).start_blocking()?);
                Ok(())
            }),
        }
        if !servers.iter().any(|server| server.flavor() == flavor) {
            absent.push(flavor);
        }
    }
    let installed = PgBouncer::ensure_installed();
    let has_pgbouncer = installed.is_ok();
    match installed {
        Err(error) if !in_ci => {
            summary.skip("pgbouncer", &format!("its tests did not run: {error:#}"))
        }
        installed => summary.step("pgbouncer", || installed),
    }
    summary.step("tests", || run_tests(&servers, &absent, has_pgbouncer));
    summary.finish()
}

fn run_tests(servers: &[Server], absent: &[Flavor], has_pgbouncer: bool) -> Result<()> {
    let mut command = cargo(ALL_TESTS);
    command.envs(servers.iter().map(Server::env_var));
    if !absent.is_empty() || !has_pgbouncer {
        let list = cargo::output(cargo(ALL_TESTS).args(["--tests", "--", "--list"]))?;
        command.args(["--", "--exact"]);
        let needs_pgbouncer = |test: &&str| !has_pgbouncer && test.starts_with("pgbouncer::");
        let behind_pgbouncer = listed_tests(&list).filter(needs_pgbouncer);
        for test in tests_needing(absent, &list).into_iter().chain(behind_pgbouncer) {
            command.args(["--skip", test]);
        }
    }
    cargo::run(&mut command)
}

/// The test names in the output of a test program's `--list`.
fn listed_tests(list: &str) -> impl Iterator<Item = &str> {
    list.lines().filter_map(|line| line.strip_suffix(": test"))
}

/// The kit's macros end each test's name with its flavor.
fn tests_needing<'a>(flavors: &[Flavor], list: &'a str) -> Vec<&'a str> {
    let needs = |test: &str, flavor| test.ends_with(&format!("::{flavor}"));
    listed_tests(list).filter(|test| flavors.iter().any(|flavor| needs(test, flavor))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_absent_servers_tests_are_skipped() {
        let list = "a::mysql: test\na::mariadb: test\nurl::mysql_scheme: test\n\
                    lexer::mysql::quotes: test\n\n4 tests, 0 benchmarks\n";
        assert_eq!(tests_needing(&[Flavor::MySql], list), ["a::mysql"]);
    }
}
