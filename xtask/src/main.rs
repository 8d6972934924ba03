//! The project's commands, run as `cargo xtask <command>`.

mod cargo;
mod package;
mod servers;
mod test;

use std::process::ExitCode;

use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask", about)]
enum Command {
    /// Run a small shop on the pool, and an incident that it survives
    #[command(disable_help_flag = true)]
    Demo(cargo::Forwarded),
    /// Check formatting, lints and docs, and run every test against real servers
    Test,
    /// Keep the test servers running until Ctrl-C, for `cargo test` to use
    Servers,
    /// Use the packaged crates from outside the checkout, and build each feature alone
    Package,
    /// Measure the pool beside its peers
    #[command(disable_help_flag = true)]
    Bench(cargo::Forwarded),
    /// Run the fault scenarios beside other pools, and print the table
    #[command(disable_help_flag = true)]
    Faults(cargo::Forwarded),
    /// Transfer money under faults for a while, and audit the result
    #[command(disable_help_flag = true)]
    Soak(cargo::Forwarded),
    /// Check on generated borrows that a pooled connection answers as a fresh one does
    #[command(disable_help_flag = true)]
    Compare(cargo::Forwarded),
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Demo(args) => args.pass_to("--package pool-demo"),
        Command::Test => test::run(),
        Command::Servers => servers::run(),
        Command::Package => package::run(),
        // The memory figures come from a second program, which `cargo run` alone would not build.
        Command::Bench(args) => {
            cargo::run(&mut cargo::cargo("build --release --package pool-bench"))
                .and_then(|()| args.pass_to("--release --package pool-bench"))
        }
        Command::Faults(args) => args.pass_to("--release --package pool-faults-peers"),
        Command::Soak(args) => args.pass_to("--release --package pool-faults"),
        Command::Compare(args) => args.pass_to("--release --package pool-compare"),
    };
    // Returning the error would bury the summary under a backtrace when RUST_BACKTRACE is set.
    if let Err(error) = outcome {
        eprintln!("error: {error:#}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
