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
mod keys;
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
use self::policy::{Access, Judge, Policy};
pub use self::report::{RuleReport, Sample, TableReport, WallReport};
use self::report::{TableUse, Tally};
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
    /// `allow_shapes`, as given and as each dialect shapes them.
    allowed: HashSet<String>,
    tally: Tally,
}

/// What is remembered of one exact text.
struct Verdict {
    violations: Box<[Violation]>,
    only_controls_transaction: bool,
    tables: SmallVec<[TableUse; 8]>,
}

impl Wall {
    /// A filter for one pool. Fails if a list holds something that is not a name.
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
        // A shape that is cut short would stand for any ending, so such a statement passes only by its text.
        let allowed = settings
            .allow_shapes
            .iter()
            .flat_map(forms)
            .filter(|form| !is_cut_short(form))
            .collect();
        Ok(Self { policy: Policy::new(settings)?, allowed, tally: Tally::new() })
    }

    /// The rules that `text` breaks, in either mode. It needs no pool and records nothing.
    /// `database` is the one that the pool's URL would name.
    pub fn check(&self, text: &str, syntax: Syntax, database: Option<&str>) -> Vec<Violation> {
        self.judge(text, &Analysis::of(text, syntax), syntax, database, &mut |_, _| {})
            .violations
            .into()
    }

    fn judge(
        &self,
        text: &str,
        analysis: &Analysis,
        syntax: Syntax,
        database: Option<&str>,
        on_table: &mut dyn FnMut(Option<&Name<'_>>, Access),
    ) -> Verdict {
        let database = lower(database.unwrap_or_default().into());
        let mut judge = Judge::new(&self.policy, syntax.dialect, &database, on_table);
        judge.hides_names = analysis.may_have_broken_quoting();
        read::text(text, syntax, &mut judge);
        let is_allowed = !judge.violations.is_empty()
            && !self.allowed.is_empty()
            && (self.allowed.contains(text.trim())
                || !judge.has_hidden_violation && self.allowed.contains(&shape(text, syntax)));
        if is_allowed {
            judge.violations.clear();
        }
        Verdict {
            violations: judge.violations.into_boxed_slice(),
            only_controls_transaction: judge.only_controls_transaction,
            tables: SmallVec::new(),
        }
    }

    #[cold]
    fn work_out(&self, statement: &Statement<'_>) -> Verdict {
        let (sql, database) = (statement.sql(), statement.pool().target.database.as_deref());
        let mut tables = SmallVec::<[TableUse; 8]>::new();
        let verdict =
            self.judge(sql.text(), sql.analysis(), sql.syntax(), database, &mut |name, access| {
                if let Some(used) = self.tally.table_use(name, access)
                    && let Err(place) = tables.binary_search(&used)
                {
                    tables.insert(place, used);
                }
            });
        Verdict { tables, ..verdict }
    }

    #[cold]
    fn object(&self, statement: &Statement<'_>, verdict: &Verdict) -> Result<()> {
        let pools_own =
            statement.kind() == StatementKind::Control && verdict.only_controls_transaction;
        let excused =
            |rule| pools_own && matches!(rule, Rule::MultiStatement | Rule::DeniedStatement);
        let mut violations = verdict.violations.iter().filter(|broken| !excused(broken.rule));
        let enforced = self.policy.settings.mode == Mode::Enforce;
        // An audited statement is recorded when it runs.
        if !enforced && statement.kind() == StatementKind::Prepare {
            return Ok(());
        }
        for violation in violations.clone() {
            // Shaping a text that is past the limit would undo the quick refusal.
            let shape = if violation.rule == Rule::TooLong { "" } else { statement.sql().shape() };
            if let Some(sql) = self.tally.violation(violation.rule, shape) {
                let (pool, rule) = (&statement.pool().name, violation.rule.as_str());
                tracing::warn!(target: "pool::wall", pool, rule, sql, enforced, "a statement breaks a rule");
            }
        }
        match violations.next() {
            Some(violation) if enforced => {
                self.tally.refusal();
                Err(Error::refused(violation.to_string()))
            }
            _ => Ok(()),
        }
    }
}

impl Filter for Wall {
    fn before_statement(&self, statement: &mut Statement<'_>) -> Result<()> {
        let verdict = statement.memo(|_| self.work_out(statement));
        if !verdict.violations.is_empty() {
            self.object(statement, verdict)?;
        }
        if statement.kind() != StatementKind::Prepare {
            self.tally.pass(&verdict.tables);
        }
        Ok(())
    }

    fn report(&self) -> serde_json::Value {
        serde_json::to_value(self.tally.report(self.policy.settings.mode)).unwrap_or_default()
    }

    fn reset_report(&self) {
        self.tally.reset();
    }
}

// The examples in `allow_shapes` may hold literals.
impl std::fmt::Debug for Wall {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Wall").field("mode", &self.policy.settings.mode).finish_non_exhaustive()
    }
}
