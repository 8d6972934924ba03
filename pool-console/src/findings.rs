//! What is wrong with a pool, in plain words.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use pool_core::report::{Holder, Phase};
use pool_core::{StatementId, Status};
use serde::Serialize;

use crate::monitor::{PoolSnapshot, Trend};

/// While callers are waiting, a borrower that has held a connection for this long is reported as
/// the cause.
const BLOCKING: Duration = Duration::from_secs(1);
/// A statement or idle transaction that lasts this long gets a warning, even if no caller is
/// waiting.
const LONG_RUNNING: Duration = Duration::from_secs(5);
/// Callers must have been waiting for this many samples in a row before the pool is reported as
/// overloaded, so that a short burst is not.
const OVERLOAD_SAMPLES: usize = 3;
const MAX_LONG_RUNNING_FINDINGS: usize = 3;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
enum Severity {
    Critical,
    Warning,
}

#[derive(Serialize)]
pub(crate) struct Finding {
    severity: Severity,
    kind: &'static str,
    title: String,
    detail: String,
    /// The statement that causes the problem.
    sql: Option<String>,
    /// The line that borrowed the connections.
    site: Option<String>,
    /// The runs whose cancelling would help.
    statements: Vec<StatementId>,
}

impl Finding {
    fn new(severity: Severity, kind: &'static str, title: String, detail: String) -> Self {
        Self { severity, kind, title, detail, sql: None, site: None, statements: Vec::new() }
    }

    fn caused_by(self, group: &Group<'_>) -> Self {
        Self {
            sql: group.first.sql.clone(),
            site: Some(group.first.site.to_string()),
            statements: group.statements.clone(),
            ..self
        }
    }
}

/// Borrowers that have the same call site, phase and running statement.
struct Group<'a> {
    first: &'a Holder,
    count: u64,
    longest: Duration,
    total: Duration,
    statements: Vec<StatementId>,
}

impl Group<'_> {
    /// A sentence that says what the group is doing with `connections`, and for how long.
    fn describe(&self, connections: &str) -> String {
        let up_to = if self.count > 1 { "up to " } else { "" };
        let time = format!("{up_to}{:.1} s", self.longest.as_secs_f64());
        let (who, state) = match self.first.phase {
            Phase::InServer => ("statement", "waiting for the server"),
            Phase::ReadingRows => ("statement", "while its caller reads rows"),
            Phase::IdleInTransaction => ("line", "in a transaction with nothing running"),
            Phase::Raw => ("line", "through raw()"),
            _ => ("line", "with nothing running"),
        };
        format!("This {who} holds {connections} (borrowed {time} ago), {state}.")
    }

    /// Whether the group deserves a warning. A running statement is judged by its own time and not
    /// by the borrow's, because a job may rightly keep a connection for hours to run quick
    /// statements.
    fn is_long_running(&self, leak_threshold: Option<Duration>) -> bool {
        match self.first.phase {
            Phase::InServer | Phase::ReadingRows => self.first.running >= LONG_RUNNING,
            Phase::IdleInTransaction => self.longest >= LONG_RUNNING,
            _ => leak_threshold.is_some_and(|threshold| self.longest >= threshold),
        }
    }
}

/// Groups the holders, and sorts the groups by their total hold time, the longest first.
fn groups(holders: &[Holder]) -> Vec<Group<'_>> {
    let mut groups = BTreeMap::new();
    for holder in holders {
        // Group idle holders by call site alone, whatever each ran last, so that one leak gives one
        // finding.
        let running = holder.statement.and(holder.sql.as_deref());
        let (zero, statements) = (Duration::ZERO, Vec::new());
        let empty = Group { first: holder, count: 0, longest: zero, total: zero, statements };
        let group = groups.entry((holder.site, holder.phase as u8, running)).or_insert(empty);
        if holder.running > group.first.running {
            group.first = holder;
        }
        group.count += 1;
        group.longest = group.longest.max(holder.held);
        group.total += holder.held;
        group.statements.extend(holder.statement);
    }
    let mut groups: Vec<_> = groups.into_values().collect();
    groups.sort_by_key(|group| Reverse(group.total));
    groups
}

fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// The data from which the findings are computed.
pub(crate) struct Inputs<'a> {
    pub(crate) snapshot: &'a PoolSnapshot,
    pub(crate) status: Status,
    pub(crate) holders: &'a [Holder],
    pub(crate) trend: Trend,
    pub(crate) leak_threshold: Option<Duration>,
}

impl Inputs<'_> {
    /// The findings, the most severe first.
    pub(crate) fn findings(&self) -> Vec<Finding> {
        let mut findings = Vec::from_iter(self.outage());
        findings.extend(self.holding());
        findings.extend(self.bulkhead());
        findings.extend(self.failures());
        findings.sort_by_key(|finding| finding.severity);
        findings
    }

    fn outage(&self) -> Option<Finding> {
        let report = &self.snapshot.report;
        let (kind, title, detail) = match &report.connect_error {
            _ if report.suspended => {
                ("suspended", "The pool is suspended", "It lends nothing until resume() is called.")
            }
            Some(error) => ("cannot_connect", "New connections are failing", error.as_str()),
            None => return None,
        };
        Some(Finding::new(Severity::Critical, kind, title.to_owned(), detail.to_owned()))
    }

    fn holding(&self) -> Vec<Finding> {
        let Status { active, waiting, maintaining, max_active, .. } = self.status;
        let groups = groups(self.holders);
        let mut groups = groups.iter().peekable();
        let mut findings = Vec::new();
        if waiting > 0 && active + maintaining >= max_active {
            let title =
                format!("The pool is exhausted: {} waiting", counted(waiting as u64, "caller"));
            if let Some(group) = groups.next_if(|group| group.longest >= BLOCKING) {
                let all = counted(max_active as u64, "connection");
                let detail = group.describe(&format!("{} of {all}", group.count));
                let finding = Finding::new(Severity::Critical, "exhausted", title, detail);
                findings.push(finding.caused_by(group));
            } else if self.trend.waiting_samples >= OVERLOAD_SAMPLES {
                let detail = format!(
                    "No borrower holds on for long: there is more work than max_active = \
                     {max_active} can serve."
                );
                findings.push(Finding::new(Severity::Warning, "overloaded", title, detail));
            }
        }
        let long_running = groups.filter(|group| group.is_long_running(self.leak_threshold));
        findings.extend(long_running.take(MAX_LONG_RUNNING_FINDINGS).map(|group| {
            let (kind, title) = match group.first.phase {
                Phase::InServer | Phase::ReadingRows => {
                    ("long_statement", "A statement is taking long")
                }
                Phase::IdleInTransaction => ("open_transaction", "A transaction is staying open"),
                _ => ("long_hold", "A connection has not come back"),
            };
            let detail = group.describe(&counted(group.count, "connection"));
            Finding::new(Severity::Warning, kind, title.to_owned(), detail).caused_by(group)
        }));
        findings
    }

    fn bulkhead(&self) -> Option<Finding> {
        let report = self.snapshot.filters.get("bulkhead")?;
        let shape = report["slow"].as_array()?.iter().find(|shape| shape["limited"] == true)?;
        let title = "The bulkhead is holding back a slow statement".to_owned();
        let share = counted(report["share"].as_u64()?, "connection");
        let detail = format!("It may occupy {share}. Further calls of it are refused.");
        let sql = shape["sql"].as_str().map(str::to_owned);
        Some(Finding { sql, ..Finding::new(Severity::Warning, "bulkhead", title, detail) })
    }

    fn failures(&self) -> Vec<Finding> {
        let Trend { seconds, failed_borrows, statements, errors, .. } = self.trend;
        let mut findings = Vec::new();
        if failed_borrows > 0 {
            let title = "Callers are getting no connection".to_owned();
            let borrows = counted(failed_borrows, "borrow");
            let detail = format!("{borrows} failed in the last {seconds:.0} s.");
            findings.push(Finding::new(Severity::Warning, "failed_borrows", title, detail));
        }
        // Occasional errors, such as duplicate keys, are normal. Warn only from 5 errors and 5% of
        // statements.
        if errors >= 5 && errors * 20 >= statements {
            let latest = self.snapshot.stat.as_ref().and_then(|stat| stat.failed.first());
            let mut detail = format!("{errors} of {statements} failed in the last {seconds:.0} s.");
            if let Some(error) = latest.and_then(|run| run.error.as_ref()) {
                detail = format!("{detail} The latest: {}", error.message);
            }
            let title = "Statements are failing".to_owned();
            findings.push(Finding {
                sql: latest.map(|run| run.sql.clone()),
                site: latest.map(|run| run.site.clone()),
                ..Finding::new(Severity::Warning, "errors", title, detail)
            });
        }
        findings
    }
}
