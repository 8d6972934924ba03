//! Runs a script on two databases, and finds the first difference.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display, Formatter};
use std::time::Duration;

use anyhow::{Context, Result};
use pool_testkit::{Flavor, Server};
use tokio::time::{Instant, sleep, timeout};
use tokio::{join, try_join};

use crate::client::Answer;
use crate::database::{Database, Pool, Stored};
use crate::outcome::{ErrorSummary, Outcome};
use crate::script::{Borrow, Call, Event, Method, Script, Step};
use crate::{known, mysql, postgres};

/// Longer than any of the pool's own limits, so only a hang reaches it.
const EVENT_LIMIT: Duration = Duration::from_secs(100);

#[derive(Clone, Debug)]
pub(crate) struct Difference {
    /// The statement that answered differently, or the table whose rows differ.
    pub(crate) place: String,
    /// The same for two differences that probably have one cause.
    pub(crate) kind: String,
    pub(crate) fresh: String,
    pub(crate) pooled: String,
}

impl Difference {
    fn new(place: impl Display, fresh: impl Display, pooled: impl Display) -> Self {
        let place = place.to_string();
        Self { kind: place.clone(), place, fresh: fresh.to_string(), pooled: pooled.to_string() }
    }
}

impl Display for Difference {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self { place, fresh, pooled, .. } = self;
        write!(f, "differs at: {place}\n     fresh: {fresh:.600}\n    pooled: {pooled:.600}")
    }
}

/// What came of one run of a script.
#[derive(Default)]
pub(crate) struct Comparison {
    /// How many events ran. A run ends at its first difference.
    pub(crate) events: usize,
    pub(crate) difference: Option<Difference>,
    /// For each text, its error on a fresh connection, or `None` if it succeeded at least once.
    pub(crate) errors: BTreeMap<String, Option<String>>,
}

pub(crate) struct Twins {
    fresh: Box<dyn Database>,
    pooled: Box<dyn Database>,
    /// Without it both sides are fresh, and a difference is a fault of the script's statements.
    uses_pool: bool,
}

impl Twins {
    pub(crate) async fn on(server: &Server, uses_pool: bool) -> Result<Self> {
        Ok(Self { fresh: create(server).await?, pooled: create(server).await?, uses_pool })
    }

    /// A script that cannot be run to its end, as when its setup fails, counts as a difference.
    pub(crate) async fn compare(&mut self, script: &Script) -> Comparison {
        let mut comparison = Comparison::default();
        if let Err(error) = self.run(script, &mut comparison).await {
            let place = format!("nothing, but the script cannot run: {error:#}");
            comparison.difference = Some(Difference::new(place, "unknown", "unknown"));
        }
        comparison
    }

    async fn run(&mut self, script: &Script, comparison: &mut Comparison) -> Result<()> {
        let (fresh, pooled) =
            join!(self.fresh.rebuild(&script.setup), self.pooled.rebuild(&script.setup));
        fresh.and(pooled)?;
        let pool = self.pooled.pool(script).await.context("the pool does not start")?;
        let ran = self.run_events(script, &*pool, comparison).await;
        pool.close().await;
        ran?;
        if comparison.difference.is_none() {
            let (fresh, pooled) = try_join!(self.fresh.stored(), self.pooled.stored())?;
            comparison.difference = stored_difference(&fresh, &pooled);
        }
        Ok(())
    }

    async fn run_events(
        &mut self,
        script: &Script,
        pool: &dyn Pool,
        comparison: &mut Comparison,
    ) -> Result<()> {
        for event in &script.events {
            comparison.events += 1;
            comparison.difference = match event {
                Event::Borrow(borrow) => {
                    let pooled = async {
                        match self.uses_pool {
                            true => Ok(run_pooled(pool, script, borrow).await),
                            false => self.pooled.run_fresh(script, borrow).await,
                        }
                    };
                    let (fresh, pooled) = join!(
                        timeout(EVENT_LIMIT, self.fresh.run_fresh(script, borrow)),
                        timeout(EVENT_LIMIT, pooled)
                    );
                    let fresh = fresh.context("a fresh connection hangs")??;
                    note_errors(&mut comparison.errors, &fresh);
                    match pooled {
                        Ok(pooled) => answers_difference(script, &fresh, &pooled?),
                        Err(_) => Some(Difference::new("the last borrow", "ends", "hangs")),
                    }
                }
                Event::Outside(changes) => self.change_from_outside(changes, pool).await,
            };
            if comparison.difference.is_some() {
                break;
            }
        }
        Ok(())
    }

    async fn change_from_outside(
        &mut self,
        changes: &[String],
        pool: &dyn Pool,
    ) -> Option<Difference> {
        let trivial = Borrow::OneCall(Call::new(Method::Query, "SELECT 1"));
        // The last borrow is cleaned up in the background, and a change must not race with that.
        pool.run(&trivial).await;
        for sql in changes {
            let (fresh, pooled) = join!(self.fresh.change(sql), self.pooled.change(sql));
            if !fresh.is_matched_by(&pooled) {
                return Some(Difference::new(format!("another program's {sql}"), fresh, pooled));
            }
        }
        let noticed = Instant::now() + known::SCHEMA_CHANGE_NOTICED_WITHIN;
        while Instant::now() < noticed {
            pool.run(&trivial).await;
            sleep(Duration::from_millis(250)).await;
        }
        None
    }
}

async fn create(server: &Server) -> Result<Box<dyn Database>> {
    if server.flavor() == Flavor::Postgres {
        return Ok(Box::new(postgres::Twin::on(server).await?));
    }
    Ok(Box::new(mysql::Twin::on(server).await?))
}

/// Runs a borrow, between the resets that its known differences need.
async fn run_pooled(pool: &dyn Pool, script: &Script, borrow: &Borrow) -> Vec<Answer> {
    let calls = borrow.calls();
    let dirtying = |sql| Borrow::Get(vec![Step::Call(Call::new(Method::Text, sql))]);
    if known::continues_cached_sequence(script, &calls) {
        pool.run(&dirtying("RESET work_mem")).await;
    }
    if known::needs_reset_before(&calls, script.dml_only) {
        pool.run(&dirtying("SET @unused = 1")).await;
    }
    let answers = pool.run(borrow).await;
    if known::needs_reset_after(&calls, script.dml_only) {
        pool.run(&dirtying("SET @unused = 1")).await;
    }
    answers
}

fn note_errors(errors: &mut BTreeMap<String, Option<String>>, answers: &[Answer]) {
    for Answer { call, outcome, .. } in answers {
        if outcome.is_failure() {
            errors.entry(call.sql.clone()).or_insert_with(|| Some(outcome.to_string()));
        } else {
            errors.insert(call.sql.clone(), None);
        }
    }
}

fn answers_difference(script: &Script, fresh: &[Answer], pooled: &[Answer]) -> Option<Difference> {
    for (place, pair) in fresh.iter().zip(pooled).enumerate() {
        let (earlier, (fresh, pooled)) = (&fresh[..place], pair);
        let agree = fresh.outcome.is_matched_by(&pooled.outcome)
            || known::explains(fresh, pooled)
            || known::raw_use_explains(earlier, pooled)
            || script.dml_only && known::hidden_code_explains(earlier, fresh, pooled);
        if !agree || fresh.call != pooled.call {
            let mut difference = Difference::new(&pooled.call.sql, &fresh.outcome, &pooled.outcome);
            match &pooled.outcome {
                Outcome::Failed(ErrorSummary { code: Some(code), .. }) => difference.kind += code,
                // An error in the pool's own words is one failure, whichever statement meets it.
                Outcome::Failed(ErrorSummary { message, .. }) => {
                    difference.kind = message.rsplit('`').next().unwrap_or(message).to_owned();
                }
                _ => {}
            }
            return Some(difference);
        }
    }
    (fresh.len() != pooled.len())
        .then(|| Difference::new("the number of answers", fresh.len(), pooled.len()))
}

fn stored_difference(fresh: &Stored, pooled: &Stored) -> Option<Difference> {
    let tables: BTreeSet<_> = fresh.keys().chain(pooled.keys()).collect();
    let table = tables.into_iter().find(|&table| fresh.get(table) != pooled.get(table))?;
    let describe = |this: &Stored, other: &Stored| {
        let Some(rows) = this.get(table) else { return "no such table".to_owned() };
        let is_shared = |row| other.get(table).is_some_and(|rows| rows.contains(row));
        let own: Vec<_> = rows.iter().filter(|&row| !is_shared(row)).cloned().collect();
        format!("{} rows; only here: [{}]", rows.len(), own.join(", "))
    };
    let place = format!("what is stored in {table}");
    Some(Difference::new(place, describe(fresh, pooled), describe(pooled, fresh)))
}
