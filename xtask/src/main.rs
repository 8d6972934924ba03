//! The project's commands, run as `cargo xtask <command>`.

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
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Test => test::run(),
        Command::Servers => servers::run(),
    };
    // Returning the error would bury the summary under a backtrace when RUST_BACKTRACE is set.
    if let Err(error) = outcome {
        eprintln!("error: {error:#}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
