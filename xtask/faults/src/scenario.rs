//! Rows, their scenarios, and how one is run.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use futures_util::future::LocalBoxFuture;
use pool_testkit::Flavor;
use serde::Serialize;

use crate::stage::{Pace, Stage};

const SCENARIO_LIMIT: Duration = Duration::from_secs(300);

/// One kind of fault.
#[derive(Debug)]
pub struct Row {
    /// Its number in the table.
    pub number: u32,
    /// The fault, in a few words.
    pub title: &'static str,
    /// Its forms.
    pub scenarios: &'static [Scenario],
}

/// One form of a fault.
#[derive(Debug)]
pub struct Scenario {
    /// The right outcome, as a sentence in snake case.
    pub name: &'static str,
    /// The servers that it applies to.
    pub flavors: &'static [Flavor],
    pub(crate) play: fn(&Stage) -> LocalBoxFuture<'_, Result<()>>,
}

/// `row!(1, "Title": a_scenario, another on POSTGRES)`
macro_rules! row {
    ($number:literal, $title:literal: $($scenario:ident $(on $flavors:ident)?),+ $(,)?) => {
        $crate::Row {
            number: $number,
            title: $title,
            scenarios: &[$($crate::Scenario {
                name: stringify!($scenario),
                flavors: $crate::scenario::row!(@flavors $($flavors)?),
                play: |stage| Box::pin($scenario(stage)),
            }),+],
        }
    };
    (@flavors) => { &pool_testkit::Flavor::ALL };
    (@flavors POSTGRES) => { &[pool_testkit::Flavor::Postgres] };
    (@flavors MYSQL_FAMILY) => { &[pool_testkit::Flavor::MySql, pool_testkit::Flavor::MariaDb] };
}
pub(crate) use row;

/// How a scenario went.
#[derive(Debug, Default, Serialize)]
pub struct Outcome {
    /// What it measured.
    pub figures: Vec<String>,
    /// What was wrong. Empty if the scenario passed.
    pub problems: Vec<String>,
}

impl Scenario {
    /// Plays the scenario on the shared server, and then checks its pools.
    pub fn run(&'static self, flavor: Flavor, pace: Pace) -> Outcome {
        let played = run_isolated(SCENARIO_LIMIT, move || async move {
            let stage = Stage::new(flavor, pace).await;
            let result = match (self.play)(&stage).await {
                Ok(()) => stage.check_pools().await.context("afterwards"),
                failed => failed,
            };
            stage.outcome(result)
        });
        played.unwrap_or_else(|error| Outcome {
            figures: Vec::new(),
            problems: vec![format!("{error:#}")],
        })
    }
}

/// Runs `work` on a thread and a two-worker runtime of its own, so that neither a panic nor a
/// deadlock in it stops the caller.
pub fn run_isolated<T: Send + 'static, F: Future<Output = T>>(
    limit: Duration,
    work: impl FnOnce() -> F + Send + 'static,
) -> Result<T> {
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    let (done, result) = mpsc::channel();
    // Unoptimised futures are large.
    thread::Builder::new().stack_size(16 << 20).spawn(move || {
        let output = runtime.block_on(work());
        drop(runtime);
        done.send(output).ok();
    })?;
    result.recv_timeout(limit).map_err(|error| match error {
        RecvTimeoutError::Timeout => anyhow!("still running after {limit:?}"),
        RecvTimeoutError::Disconnected => anyhow!("it panicked"),
    })
}
