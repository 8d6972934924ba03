//! The program behind `cargo xtask compare`.

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use pool_compare::{Plan, Report};
use pool_testkit::{Flavor, ensure_installed};

/// Runs generated borrows through a pool and through fresh connections, and compares the answers
#[derive(Parser)]
#[command(bin_name = "cargo xtask compare")]
struct Options {
    /// The servers, separated by commas
    #[arg(long, value_delimiter = ',', default_values_t = Flavor::ALL)]
    db: Vec<Flavor>,
    /// How many borrows to run on each server
    #[arg(long, default_value_t = 10_000)]
    borrows: usize,
    /// Chooses the scripts; random by default
    #[arg(long)]
    seed: Option<u64>,
    /// Run only the script of this number, as a failure names it
    #[arg(long)]
    script: Option<usize>,
    /// Use only these topics, separated by commas
    #[arg(long, value_delimiter = ',')]
    topic: Vec<String>,
    /// The borrows in each script
    #[arg(long, default_value_t = 200, value_parser = clap::value_parser!(u16).range(1..))]
    length: u16,
    /// How many distinct failures to shrink and show, for each server configuration
    #[arg(long, default_value_t = 12)]
    failures: usize,
    /// List the statements that never succeeded on a fresh connection, to check a new topic
    #[arg(long)]
    never_succeeded: bool,
    /// Use fresh connections on both sides, to check that a new topic's answers never vary
    #[arg(long)]
    no_pool: bool,
}

fn main() -> ExitCode {
    let options = Options::parse();
    let plan = Plan {
        seed: options.seed.unwrap_or(fastrand::u32(..).into()),
        borrows: options.borrows,
        length: options.length.into(),
        only_script: options.script,
        topics: options.topic,
        failure_limit: options.failures,
        outside_change_every: 4,
        concurrency: 8,
        uses_pool: !options.no_pool,
        show_progress: true,
    };
    let mut code = ExitCode::SUCCESS;
    for flavor in options.db {
        let report = compare(flavor, &plan);
        match &report {
            Ok(report) if options.never_succeeded => {
                println!("{}\n{}", report.never_succeeded().join("\n"), report.totals());
            }
            Ok(report) => println!("{}", report.totals()),
            Err(error) => println!("{flavor}: cannot compare with --seed {}: {error:#}", plan.seed),
        }
        if !report.is_ok_and(|report| report.is_clean()) {
            code = ExitCode::FAILURE;
        }
    }
    code
}

fn compare(flavor: Flavor, plan: &Plan) -> Result<Report> {
    ensure_installed(flavor)?;
    // The servers do nearly all the work, so more threads here would only take their time.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(pool_compare::run(flavor, plan))
}
