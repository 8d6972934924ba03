//! The project's commands, run as `cargo xtask <command>`.

mod cargo;
mod servers;
mod test;

use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask", about)]
enum Command {
    /// Check formatting, lints and docs, and run every test against real servers
    Test,
    /// Keep the test servers running until Ctrl-C, for `cargo test` to use
    Servers,
}

fn main() -> anyhow::Result<()> {
    match Command::parse() {
        Command::Test => test::run(),
        Command::Servers => servers::run(),
    }
}
