//! The program behind `cargo xtask faults`: our scenarios at their tight figures, and the same
//! faults put to other pools.

mod contender;
mod probes;
mod report;

use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::Parser;
use pool_faults::{Pace, Row, rows};
use pool_testkit::{Flavor, ensure_installed};

use self::contender::Kind;
use self::probes::PROBES;
use self::report::{Comparison, Report, Verdict};

/// Runs the fault scenarios, prints what they measured, and fails if a row is wrong
#[derive(Parser)]
#[command(bin_name = "cargo xtask faults")]
struct Options {
    /// The rows to run; all by default
    #[arg(value_name = "ROW")]
    rows: Vec<u32>,
    /// The servers, separated by commas
    #[arg(long, value_delimiter = ',', default_values_t = Flavor::ALL)]
    db: Vec<Flavor>,
    /// Leave out the comparison with other pools, which takes most of the time
    #[arg(long)]
    no_peers: bool,
    /// Print JSON in place of the tables
    #[arg(long)]
    json: bool,
}

fn main() -> ExitCode {
    if let Err(error) = run(&Options::parse()) {
        eprintln!("error: {error:#}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

fn run(options: &Options) -> Result<()> {
    let mut rows = rows();
    for number in &options.rows {
        let known = rows.iter().any(|row| row.number == *number);
        ensure!(known, "there is no row {number}: they go from 1 to {}", rows.len());
    }
    rows.retain(|row| options.rows.is_empty() || options.rows.contains(&row.number));
    options.db.iter().try_for_each(|&flavor| ensure_installed(flavor))?;

    let mut report = Report::default();
    for &row in &rows {
        report.rows.extend(options.db.iter().map(|&flavor| judge(row, flavor)));
    }
    // Afterwards, so that nothing that another pool leaves running can disturb our figures.
    let is_chosen = |number| !options.no_peers && rows.iter().any(|row| row.number == number);
    for probe in PROBES.iter().filter(|probe| is_chosen(probe.row)) {
        for &flavor in &options.db {
            for kind in Kind::ALL.into_iter().filter(|kind| kind.speaks(flavor)) {
                let (row, server, pool) = (probe.row, flavor.to_string(), kind.name());
                let figure = probe.run(kind, flavor);
                eprintln!("row {row} on {server}, {pool}: {figure}");
                report.peers.push(Comparison { row, measure: probe.measure, server, pool, figure });
            }
        }
    }

    match options.json {
        true => println!("{}", serde_json::to_string_pretty(&report)?),
        false => print!("{report}"),
    }
    let wrong = report.rows.iter().filter(|verdict| !verdict.right).count();
    ensure!(wrong == 0, "{wrong} of {} results are wrong", report.rows.len());
    Ok(())
}

fn judge(row: &'static Row, flavor: Flavor) -> Verdict {
    let scenarios = row.scenarios.iter().filter(|scenario| scenario.flavors.contains(&flavor));
    let outcomes = scenarios.map(|scenario| (scenario.name, scenario.run(flavor, Pace::Tight)));
    let verdict = Verdict::new(row, flavor, outcomes.collect());
    eprintln!("row {} on {flavor}: {}", row.number, verdict.cell());
    verdict
}
