//! Runs many scripts on one server, several at a time, and gathers the failures.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display, Formatter};
use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::future::join_all;
use pool_testkit::{Flavor, Server};

use crate::generate::generate;
use crate::script::{Event, Globals, Script};
use crate::shrink::shrink;
use crate::topics::Topics;
use crate::twins::{Comparison, Twins};
use crate::{mysql, postgres};

const SHRINK_LIMIT: Duration = Duration::from_secs(120);
const PROGRESS_INTERVAL: Duration = Duration::from_secs(10);

/// What to run.
#[derive(Clone, Debug)]
pub struct Plan {
    /// Chooses the scripts.
    pub seed: u64,
    /// The borrows in all, rounded up to whole scripts.
    pub borrows: usize,
    /// The borrows in each script.
    pub length: usize,
    /// Run only the script of this number.
    pub only_script: Option<usize>,
    /// The topics to use. All of them if this is empty.
    pub topics: Vec<String>,
    /// How many distinct failures to shrink and show, for each server configuration.
    pub failure_limit: usize,
    /// One script in this many has a schema change by another program, which takes 5 s.
    pub outside_change_every: usize,
    /// How many scripts run at a time, each on two databases of its own.
    pub concurrency: usize,
    /// False to put fresh connections on both sides, which checks the topics and not the pool.
    pub uses_pool: bool,
    /// Whether to print the totals now and then, and each failure once it is shrunk.
    pub show_progress: bool,
}

/// What a run found. `Display` gives each shrunk script, and then the totals.
#[derive(Debug)]
pub struct Report {
    flavor: Flavor,
    seed: u64,
    borrows: usize,
    elapsed: Duration,
    failed_scripts: usize,
    failures: Vec<String>,
    errors: BTreeMap<String, Option<String>>,
}

impl Report {
    /// Whether no script showed a difference.
    pub fn is_clean(&self) -> bool {
        self.failed_scripts == 0
    }

    /// The borrows that ran on both sides, those of shrinking aside.
    pub fn borrows(&self) -> usize {
        self.borrows
    }

    /// The statements that always failed on a fresh connection, each with its first error.
    pub fn never_succeeded(&self) -> Vec<String> {
        let line = |(sql, error): (_, &Option<_>)| Some(format!("{sql}\n    {}", error.as_ref()?));
        self.errors.iter().filter_map(line).collect()
    }

    fn add(&mut self, script: &Script, comparison: &Comparison) {
        let events = script.events.iter().take(comparison.events);
        self.borrows += events.filter(|event| matches!(event, Event::Borrow(_))).count();
        self.failed_scripts += usize::from(comparison.difference.is_some());
        for (sql, error) in &comparison.errors {
            if error.is_none() || !self.errors.contains_key(sql) {
                self.errors.insert(sql.clone(), error.clone());
            }
        }
    }

    /// One line: the borrows, the time and the verdict.
    pub fn totals(&self) -> String {
        let Self { flavor, seed, borrows, elapsed, failed_scripts, .. } = self;
        let verdict = match failed_scripts {
            0 => "no difference".to_owned(),
            _ => format!("{failed_scripts} scripts DIFFER, {} shrunk", self.failures.len()),
        };
        format!("{flavor}: {borrows} borrows in {elapsed:.0?} with --seed {seed}: {verdict}")
    }
}

impl Display for Report {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.failures.iter().try_for_each(|failure| writeln!(f, "{failure}"))?;
        f.write_str(&self.totals())
    }
}

/// Starts a private server, and runs the plan on it.
///
/// # Errors
///
/// If the databases cannot be made, or no topic is left. A difference is no error: see [`Report::is_clean`].
pub async fn run(flavor: Flavor, plan: &Plan) -> Result<Report> {
    let started = Instant::now();
    let server = match flavor {
        Flavor::Postgres => postgres::start_server().await,
        Flavor::MySql | Flavor::MariaDb => mysql::start_server(flavor).await,
    };
    let topics = Topics::of(flavor)?.usable_on(&server, &plan.topics).await?;
    let numbers = match plan.only_script {
        Some(number) => number..number + 1,
        None => 0..plan.borrows.div_ceil(plan.length),
    };
    let mut all_twins = Vec::new();
    for _ in 0..plan.concurrency.min(numbers.len()) {
        all_twins.push(Twins::on(&server, plan.uses_pool).await?);
    }
    let run = Runner {
        plan,
        topics,
        started,
        kinds: RefCell::default(),
        last_progress: RefCell::new(started),
        report: RefCell::new(Report {
            flavor,
            seed: plan.seed,
            borrows: 0,
            elapsed: Duration::ZERO,
            failed_scripts: 0,
            failures: Vec::new(),
            errors: BTreeMap::new(),
        }),
    };
    // Global variables hold for the whole server, so scripts that differ in them run apart.
    let mut groups: BTreeMap<Globals, Vec<usize>> = BTreeMap::new();
    for number in numbers {
        groups.entry(run.script(number).globals).or_default().push(number);
    }
    for (globals, numbers) in groups {
        run.group(&server, globals, numbers, &mut all_twins).await;
    }
    Ok(Report { elapsed: started.elapsed(), ..run.report.into_inner() })
}

struct Runner<'a> {
    plan: &'a Plan,
    topics: Topics,
    started: Instant,
    /// The kinds of difference that were taken up for shrinking. One script for each is enough.
    kinds: RefCell<BTreeSet<String>>,
    last_progress: RefCell<Instant>,
    report: RefCell<Report>,
}

impl Runner<'_> {
    fn script(&self, number: usize) -> Script {
        let outside_change = number.is_multiple_of(self.plan.outside_change_every);
        generate(&self.topics, self.plan.seed, number, self.plan.length, outside_change)
    }

    async fn group(
        &self,
        server: &Server,
        globals: Globals,
        numbers: Vec<usize>,
        all_twins: &mut [Twins],
    ) {
        let undo = mysql::set_globals(server, globals).await;
        let kind_limit = self.kinds.borrow().len() + self.plan.failure_limit;
        let numbers = RefCell::new(numbers.into_iter());
        let next = || numbers.borrow_mut().next();
        join_all(all_twins.iter_mut().map(async |twins| {
            while let Some(number) = next() {
                self.check(twins, number, kind_limit).await;
                self.show_progress();
            }
        }))
        .await;
        for sql in undo {
            server.execute(&sql).await;
        }
    }

    async fn check(&self, twins: &mut Twins, number: usize, kind_limit: usize) {
        let mut script = self.script(number);
        let comparison = twins.compare(&script).await;
        self.report.borrow_mut().add(&script, &comparison);
        let Some(mut difference) = comparison.difference else { return };
        let kind = difference.kind.clone();
        if self.kinds.borrow().len() >= kind_limit || !self.kinds.borrow_mut().insert(kind.clone())
        {
            return;
        }
        script.events.truncate(comparison.events);
        let deadline = Instant::now() + SHRINK_LIMIT;
        let script = shrink(script, async |smaller| {
            if Instant::now() > deadline {
                return None;
            }
            let found = twins.compare(smaller).await.difference;
            let same = found.filter(|found| found.kind == kind);
            Some(same.map(|same| difference = same).is_some())
        })
        .await;
        let (flavor, seed, length) = (self.topics.flavor, self.plan.seed, self.plan.length);
        let failure = format!(
            "--- --db {flavor} --seed {seed} --length {length} --script {number}\n{script}{difference}\n"
        );
        if self.plan.show_progress {
            println!("{failure}");
        }
        self.report.borrow_mut().failures.push(failure);
    }

    fn show_progress(&self) {
        if self.plan.show_progress && self.last_progress.borrow().elapsed() > PROGRESS_INTERVAL {
            self.last_progress.replace(Instant::now());
            let mut report = self.report.borrow_mut();
            report.elapsed = self.started.elapsed();
            eprintln!("{} so far", report.totals());
        }
    }
}
