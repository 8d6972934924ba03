//! The program behind `cargo xtask soak`.

use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use pool_faults::{run_isolated, soak};
use pool_testkit::{Flavor, ensure_installed};

/// Time for the last round and the audit.
const OVERTIME: Duration = Duration::from_secs(300);

/// Transfers money under killed sessions, restarts, silent networks and dropped futures, and audits it
#[derive(Parser)]
#[command(bin_name = "cargo xtask soak")]
struct Options {
    /// How long to run on each server; two rounds of faults at least
    #[arg(long, default_value_t = 60)]
    seconds: u32,
    /// The servers, separated by commas
    #[arg(long, value_delimiter = ',', default_values_t = Flavor::ALL)]
    db: Vec<Flavor>,
    /// Chooses the order of the faults and the transfers; random by default
    #[arg(long)]
    seed: Option<u64>,
}

fn main() -> ExitCode {
    let Options { seconds, db, seed } = Options::parse();
    let (length, seed) = (Duration::from_secs(seconds.into()), seed.unwrap_or(fastrand::u64(..)));
    let mut code = ExitCode::SUCCESS;
    for flavor in db {
        let soaked = ensure_installed(flavor).and_then(|()| {
            run_isolated(length + OVERTIME, move || soak::run(flavor, length, seed))?
        });
        match soaked {
            Ok(summary) => println!("{flavor}: clean: {summary}"),
            Err(error) => {
                println!("{flavor}: WRONG with --seed {seed}: {error:#}");
                code = ExitCode::FAILURE;
            }
        }
    }
    code
}
