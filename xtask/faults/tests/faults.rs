//! Every scenario on every server, and a short soak.

use std::process::{Command, ExitCode};

use libtest_mimic::{Arguments, Failed, Trial};
use pool_faults::{Outcome, Pace, rows};
use pool_testkit::Flavor;

/// Scenarios mostly sleep, so more run at once than there are cores.
const AT_ONCE: usize = 8;

/// In a process of its own, since it measures the heap.
fn soak(flavor: Flavor) -> Result<(), Failed> {
    let options = ["--seconds", "3", "--seed", "1", "--db", &flavor.to_string()];
    let output = Command::new(env!("CARGO_BIN_EXE_soak")).args(options).output()?;
    match output.status.success() {
        true => Ok(()),
        false => Err(String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into()),
    }
}

fn main() -> ExitCode {
    let mut arguments = Arguments::from_args();
    let shows_figures = arguments.nocapture;
    // As with the kit's macros, each name ends with its server, by which it can be skipped.
    let mut trials = Vec::from(Flavor::ALL.map(|flavor| {
        Trial::test(format!("soak::the_books_balance::{flavor}"), move || soak(flavor))
    }));
    for row in rows() {
        for scenario in row.scenarios {
            trials.extend(scenario.flavors.iter().map(|&flavor| {
                let name = format!("row_{:02}::{}::{flavor}", row.number, scenario.name);
                Trial::test(name, move || {
                    let Outcome { figures, problems } = scenario.run(flavor, Pace::Generous);
                    if shows_figures {
                        println!("{} on {flavor}: {}", scenario.name, figures.join("; "));
                    }
                    if problems.is_empty() { Ok(()) } else { Err(problems.join("\n").into()) }
                })
            }));
        }
    }
    arguments.test_threads.get_or_insert(AT_ONCE);
    libtest_mimic::run(&arguments, trials).exit_code()
}
