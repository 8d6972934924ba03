//! `wall`: a SQL firewall. It is a second line of defence, behind parameters and grants.
//!
//! ```
//! use pool_core::sql::{Dialect, Syntax};
//! use pool_filters::wall::{Rule, Wall, WallSettings};
//!
//! let wall = Wall::new(WallSettings::default())?;
//! let syntax = Syntax::new(Dialect::Postgres);
//! assert!(wall.check("DELETE FROM stock WHERE sku = $1", syntax, None).is_empty());
//! assert_eq!(wall.check("DELETE FROM stock", syntax, None)[0].rule, Rule::UnconditionalWrite);
//! # Ok::<(), pool_core::Error>(())
//! ```

// `outline` holds one statement and pairs its parentheses, and `lists` keeps it short. `read` walks
// it for verbs, tables, calls and conditions, `fold` works out which conditions are constant, and
// `policy` applies the settings to what they find. None of them needs to understand a whole
// statement, so unknown syntax is passed over.
mod fold;
mod keywords;
mod lists;
mod literal;
mod names;
mod outline;
mod policy;
mod read;
mod report;
mod rule;
mod settings;

use foldhash::HashSet;
use pool_core::filter::{Filter, Statement, StatementKind};
use pool_core::sql::{Analysis, Dialect, Syntax, is_cut_short, shape};
use pool_core::{Error, Result};
use smallvec::SmallVec;

use self::names::{Name, lower};
use self::policy::{Access, Checker, Policy};
use self::report::{Counters, TableUse};
pub use self::report::{RuleReport, Sample, TableReport, WallReport};
pub use self::rule::{Rule, Violation};
pub use self::settings::{Mode, Verb, WallSettings};

pool_core::submit! {
    pool_core::filter::FilterRegistration::new("wall", |settings| {
        Ok(Box::new(Wall::new(settings.parse()?)?))
    })
    .by_default()
    .order(50)
}

/// The `wall` filter.
pub struct Wall {
    policy: Policy,
    /// The entries of `allow_shapes`: each as it was given, and its shape in each dialect.
    allowed: HashSet<String>,
    counters: Counters,
}

/// The result of checking one SQL text, which is cached with the text.
struct Verdict {
    violations: Box<[Violation]>,
    only_controls_transaction: bool,
    tables: SmallVec<[TableUse; 8]>,
}

impl Wall {
    /// Creates the filter for one pool.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Config`](pool_core::ErrorKind::Config) if a list of names has an entry that
    /// could match nothing, such as one with a wildcard, or if an entry of `allow_shapes` is a
    /// shape that was cut short with `…`.
    pub fn new(settings: WallSettings) -> Result<Self> {
        if settings.allow_shapes.iter().any(|text| is_cut_short(text)) {
            return Err(Error::config(
                "filter.wall.allow_shapes: a shape that the report has cut short with `…` can match nothing: give the whole statement",
            ));
        }
        let forms = |text: &String| {
            let shaped = |dialect| shape(text, Syntax::new(dialect));
            [
                text.trim().to_owned(),
                shaped(Dialect::Postgres),
                shaped(Dialect::MySql),
                shaped(Dialect::Standard),
            ]
        };
        // Drop the shapes that are cut short, because they would match any statement with the same
        // beginning. Such a statement is allowed only by its exact text.
        let allowed = settings
            .allow_shapes
            .iter()
            .flat_map(forms)
            .filter(|form| !is_cut_short(form))
            .collect();
        Ok(Self { policy: Policy::new(settings)?, allowed, counters: Counters::new() })
    }

    /// The rules that `text` breaks, in either mode. It needs no pool and records nothing.
    /// `database` is the one that the pool's URL would name.
    pub fn check(&self, text: &str, syntax: Syntax, database: Option<&str>) -> Vec<Violation> {
        self.evaluate(text, &Analysis::of(text, syntax), syntax, database, &mut |_, _| {})
            .violations
            .into()
    }

    fn evaluate(
        &self,
        text: &str,
        analysis: &Analysis,
        syntax: Syntax,
        database: Option<&str>,
        on_table: &mut dyn FnMut(Option<&Name<'_>>, Access),
    ) -> Verdict {
        let database = lower(database.unwrap_or_default().into());
        let mut checker = Checker::new(&self.policy, syntax.dialect, &database, on_table);
        checker.hides_names = analysis.may_have_broken_quoting();
        read::text(text, syntax, &mut checker);
        let is_allowed = !checker.violations.is_empty()
            && !self.allowed.is_empty()
            && (self.allowed.contains(text.trim())
                || !checker.has_hidden_violation && self.allowed.contains(&shape(text, syntax)));
        if is_allowed {
            checker.violations.clear();
        }
        Verdict {
            violations: checker.violations.into_boxed_slice(),
            only_controls_transaction: checker.only_controls_transaction,
            tables: SmallVec::new(),
        }
    }

    #[cold]
    fn compute_verdict(&self, statement: &Statement<'_>) -> Verdict {
        let (sql, database) = (statement.sql(), statement.pool().target.database.as_deref());
        let mut tables = SmallVec::<[TableUse; 8]>::new();
        let verdict = self.evaluate(
            sql.text(),
            sql.analysis(),
            sql.syntax(),
            database,
            &mut |name, access| {
                if let Some(used) = self.counters.table_use(name, access)
                    && let Err(place) = tables.binary_search(&used)
                {
                    tables.insert(place, used);
                }
            },
        );
        Verdict { tables, ..verdict }
    }

    #[cold]
    fn handle_violations(&self, statement: &Statement<'_>, verdict: &Verdict) -> Result<()> {
        let pools_own =
            statement.kind() == StatementKind::Control && verdict.only_controls_transaction;
        let excused =
            |rule| pools_own && matches!(rule, Rule::MultiStatement | Rule::DeniedStatement);
        let mut violations = verdict.violations.iter().filter(|broken| !excused(broken.rule));
        let enforced = self.policy.settings.mode == Mode::Enforce;
        // In audit mode the statement will go on to run, and is recorded then. Do not count it
        // twice.
        if !enforced && statement.kind() == StatementKind::Prepare {
            return Ok(());
        }
        for violation in violations.clone() {
            // Do not compute the shape of a text that is too long: the limit exists to avoid that
            // work.
            let shape = if violation.rule == Rule::TooLong { "" } else { statement.sql().shape() };
            if let Some(sql) = self.counters.record_violation(violation.rule, shape) {
                let (pool, rule) = (&statement.pool().name, violation.rule.as_str());
                tracing::warn!(target: "pool::wall", pool, rule, sql, enforced, "a statement breaks a rule");
            }
        }
        match violations.next() {
            Some(violation) if enforced => {
                self.counters.record_refusal();
                Err(Error::refused(violation.to_string()))
            }
            _ => Ok(()),
        }
    }
}

impl Filter for Wall {
    fn before_statement(&self, statement: &mut Statement<'_>) -> Result<()> {
        let verdict = statement.memo(|_| self.compute_verdict(statement));
        if !verdict.violations.is_empty() {
            self.handle_violations(statement, verdict)?;
        }
        if statement.kind() != StatementKind::Prepare {
            self.counters.record_pass(&verdict.tables);
        }
        Ok(())
    }

    fn report(&self) -> serde_json::Value {
        serde_json::to_value(self.counters.report(self.policy.settings.mode)).unwrap_or_default()
    }

    fn reset_report(&self) {
        self.counters.reset();
    }
}

// Not derived, because the statements in `allow_shapes` may hold literals, which must not be
// logged.
impl std::fmt::Debug for Wall {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Wall").field("mode", &self.policy.settings.mode).finish_non_exhaustive()
    }
}
