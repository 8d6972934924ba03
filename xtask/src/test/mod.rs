//! `cargo xtask test`

mod loom;
mod summary;

use anyhow::Result;
use pool_testkit::{Extensions, Flavor, PgBouncer, Server, Tool, ensure_installed};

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
    let mut absent_tools = Vec::new();
    let mut provide = |name: &str, installed: Result<()>| {
        absent_tools.extend(installed.is_err().then(|| name.to_owned()));
        match installed {
            Err(error) if !in_ci => {
                summary.skip(name, &format!("its tests did not run: {error:#}"))
            }
            installed => summary.step(name, || installed),
        }
    };
    provide("pgbouncer", PgBouncer::ensure_installed());
    provide("extensions", Extensions::ensure_installed());
    for tool in Tool::ALL {
        provide(&tool.to_string(), tool.ensure_installed());
    }
    summary.step("tests", || run_tests(&servers, &absent, &absent_tools));
    summary.finish()
}

fn run_tests(servers: &[Server], absent: &[Flavor], absent_tools: &[String]) -> Result<()> {
    let mut command = cargo(ALL_TESTS);
    command.envs(servers.iter().map(Server::env_var));
    if !absent.is_empty() || !absent_tools.is_empty() {
        let list = cargo::output(cargo(ALL_TESTS).args(["--tests", "--", "--list"]))?;
        command.args(["--", "--exact"]);
        for test in [tests_needing(absent, &list), tests_using(absent_tools, &list)].concat() {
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

/// A test that needs a tool is in a module of the tool's name.
fn tests_using<'a>(tools: &[String], list: &'a str) -> Vec<&'a str> {
    let uses = |test: &str, tool| format!("::{test}").contains(&format!("::{tool}::"));
    listed_tests(list).filter(|test| tools.iter().any(|tool| uses(test, tool))).collect()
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

    #[test]
    fn only_the_absent_tools_tests_are_skipped() {
        let list = "chromium::a::postgres: test\nb::promtool::c: test\nno_chromium::d: test\n";
        assert_eq!(tests_using(&["chromium".to_owned()], list), ["chromium::a::postgres"]);
    }
}
