//! The project's commands, run as `cargo xtask <command>`.

mod bench;
mod cargo;
mod servers;
mod test;

use std::process::ExitCode;

use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask", about)]
enum Command {
    /// Check formatting, lints and docs, and run every test against real servers
    Test,
    /// Keep the test servers running until Ctrl-C, for `cargo test` to use
    Servers,
    /// Measure the pool beside its peers
    #[command(disable_help_flag = true)]
    Bench(cargo::Forwarded),
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Test => test::run(),
        Command::Servers => servers::run(),
        Command::Bench(args) => bench::run(&args),
    };
    // Returning the error would bury the summary under a backtrace when RUST_BACKTRACE is set.
    if let Err(error) = outcome {
        eprintln!("error: {error:#}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
