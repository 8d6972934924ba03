//! Follows a statement's names through their definitions, and sums up what they do.

use std::fmt;

use foldhash::HashSet;

use super::entry::{Does, Entries, Use};
use super::{Assessment, Name, Policy};
use crate::sql::{Access, Analysis, Dialect, Effects, Lexer, ObjectKind, Syntax};
use crate::text_cache::Sql;

const WRITES: Access = Access::INSERT.union(Access::UPDATE).union(Access::DELETE);

/// Why a session is dirty. It shows only names that the catalog has, so it is fit for logs.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) enum Cause {
    Text,
    DefinesAndUses,
    NotLookedUp,
    NoSuchFunction,
    /// The statement names `root`, through which it reaches `source`.
    Reaches {
        root: Name,
        source: Name,
        problem: &'static str,
    },
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text => f.write_str("the statement itself may change the session"),
            Self::DefinesAndUses => f.write_str(
                "one text both defines database code and runs statements that may reach it",
            ),
            Self::NotLookedUp => f.write_str("its functions and tables could not be looked up"),
            Self::NoSuchFunction => {
                f.write_str("it reaches a function that the catalog does not show")
            }
            Self::Reaches { root, source, problem } if root == source => {
                write!(f, "{} {problem}", Shown(source))
            }
            Self::Reaches { root, source, problem } => {
                write!(f, "{} reaches {}, which {problem}", Shown(root), Shown(source))
            }
        }
    }
}

struct Shown<'a>(&'a Name);

impl fmt::Display for Shown<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = match self.0.kind {
            _ if self.0.is_database() => return f.write_str("a cast, comparison or event trigger"),
            ObjectKind::Function => "function",
            ObjectKind::Table => "table",
            ObjectKind::Type => "type",
            ObjectKind::Operator => "operator",
        };
        write!(f, "{kind} {}", self.0.name.escape_debug())
    }
}

/// What a walk has found.
pub(super) struct Findings {
    pub(super) assessment: Assessment,
    /// The first reason why the session is dirty.
    pub(super) cause: Option<Cause>,
    /// Names that have no entry yet.
    pub(super) missing: HashSet<Name>,
}

/// One use of a name, and how the walk came to it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Step<'a> {
    name: &'a Name,
    access: Access,
    is_built_in: bool,
    /// An immutable function leads here, so the result may be kept in a prepared statement.
    is_folded: bool,
}

struct Walk<'a> {
    entries: &'a Entries,
    policy: &'a Policy,
    seen: HashSet<Step<'a>>,
    findings: Findings,
}

/// What `sql` does, as far as `entries` tell.
pub(super) fn assess(sql: &Sql, entries: &Entries, policy: &Policy) -> Findings {
    let analysis = sql.analysis();
    let (text, own) = (analysis.effects(), analysis.own_effects());
    let mut roots: Vec<_> = analysis.references().iter().map(|it| Use::of(it, None)).collect();
    if !roots.is_empty() || own.changes_schema {
        let access = if own.changes_schema { Access::ALL } else { Access::READ };
        roots.push(Use { name: Name::database(), access: Some(access), is_built_in: false });
    }
    let mut walk = Walk::new(*own, entries, policy);
    if own.statements > 1 && own.changes_schema && uses_what_it_may_define(sql) {
        walk.presume_the_worst(|| Cause::DefinesAndUses);
    }
    for root in &roots {
        walk.follow(&root.name, root.access.unwrap_or(Access::ALL), root.is_built_in);
    }
    let mut findings = walk.findings;
    let effects = &mut findings.assessment.effects;
    // Only a procedure can end a transaction, and on MySQL only a procedure can run DDL.
    effects.may_commit = text.may_commit;
    effects.read_only &= text.may_commit == own.may_commit;
    effects.changes_schema &= policy.dialect == Dialect::Postgres || text.may_commit;
    findings
}

/// Whether using `name` in this way changes the session.
pub(super) fn dirties(name: &Name, access: Access, entries: &Entries, policy: &Policy) -> bool {
    let nothing = *Analysis::of("", Syntax::new(policy.dialect)).effects();
    let mut walk = Walk::new(nothing, entries, policy);
    walk.follow(name, access, true);
    walk.findings.cause.is_some()
}

/// The catalog is asked before a text runs, so it cannot show code that the text itself attaches.
fn uses_what_it_may_define(sql: &Sql) -> bool {
    #[rustfmt::skip]
    const ATTACHES_CODE: &[&str] = &[
        "function", "procedure", "trigger", "rule", "policy", "view", "domain", "operator", "rename",
        "inherit", "attach",
    ];
    let mut references = sql.analysis().references().iter();
    references.any(|reference| !reference.built_in && reference.access != Access::DEFINE)
        && Lexer::new(sql.text(), sql.syntax()).any(|token| token.is_any_word(ATTACHES_CODE))
}

impl<'a> Walk<'a> {
    fn new(own: Effects, entries: &'a Entries, policy: &'a Policy) -> Self {
        let findings = Findings {
            assessment: Assessment { runs_literals: own.is_opaque, ..Assessment::of_text(own) },
            cause: own.dirties_session.then_some(Cause::Text),
            missing: HashSet::default(),
        };
        Self { entries, policy, seen: HashSet::default(), findings }
    }

    fn effects(&mut self) -> &mut Effects {
        &mut self.findings.assessment.effects
    }

    fn follow(&mut self, root: &'a Name, access: Access, is_built_in: bool) {
        let mut steps = vec![Step { name: root, access, is_built_in, is_folded: false }];
        while let Some(step) = steps.pop() {
            if self.seen.insert(step) {
                self.visit(root, step, &mut steps);
            }
        }
    }

    fn visit(&mut self, root: &Name, step: Step<'a>, next: &mut Vec<Step<'a>>) {
        let Step { name, access, is_built_in, is_folded } = step;
        let reaches =
            |problem| move || Cause::Reaches { root: root.clone(), source: name.clone(), problem };
        let is_users_function = name.kind == ObjectKind::Function && !is_built_in;
        if self.policy.is_session_table(name) && access.intersects(WRITES) {
            self.dirty(reaches("is a temporary table of init_sql"));
        }
        if is_folded && depends_on_state(name) {
            self.effects().depends_on_clock = true;
        }
        if self.policy.vouches_for(name) {
            self.effects().read_only &= is_built_in;
            self.effects().uses_sequence |= !is_built_in;
            return;
        }
        let Some(entry) = self.entries.get(name) else {
            if self.policy.has_catalog() {
                self.findings.missing.insert(name.clone());
            }
            self.effects().uses_sequence |= access.intersects(WRITES);
            if is_users_function {
                self.presume_the_worst(|| Cause::NotLookedUp);
            }
            return;
        };
        if is_users_function && entry.parts.is_empty() {
            self.presume_the_worst(|| Cause::NoSuchFunction);
        }
        for part in entry.parts.iter().filter(|part| part.when.intersects(access)) {
            let mut is_folded = is_folded;
            match &part.does {
                Does::Code { effects, is_immutable } => {
                    is_folded |= is_immutable;
                    self.add_code(effects, is_folded);
                    if effects.is_opaque {
                        self.presume_the_worst(reaches("runs dynamic SQL"));
                    } else if effects.dirties_session {
                        self.dirty(reaches("changes the session"));
                    }
                }
                Does::BuiltIn { is_harmless: false } if !is_built_in => {
                    self.presume_the_worst(reaches("is not known to be harmless"));
                }
                Does::Hidden => {
                    self.presume_the_worst(reaches("has code that the account may not read"))
                }
                Does::Foreign => {
                    self.effects().outlasts_reset = true;
                    self.presume_the_worst(reaches("may keep state that no reset reaches"));
                }
                Does::Write => self.effects().read_only = false,
                Does::Sequence => self.effects().uses_sequence = true,
                Does::NotAtomic => self.findings.assessment.is_not_atomic = true,
                Does::Nothing | Does::LoginSettings(_) | Does::BuiltIn { .. } => {}
            }
            next.extend(part.uses.iter().map(|used| Step {
                name: &used.name,
                access: used.access.unwrap_or(access),
                is_built_in: used.is_built_in,
                is_folded,
            }));
        }
    }

    fn add_code(&mut self, code: &Effects, is_folded: bool) {
        let assessment = &mut self.findings.assessment;
        assessment.runs_literals |= code.has_string_literal;
        assessment.runs_clock_literals |= code.depends_on_clock;
        let effects = &mut assessment.effects;
        effects.read_only &= code.read_only;
        effects.changes_parsing |= code.changes_parsing;
        effects.changes_schema |= code.changes_schema && !code.is_opaque;
        effects.reads_leftovers |= code.reads_leftovers;
        effects.reads_variables |= code.reads_variables;
        effects.uses_sequence |= code.uses_sequence;
        effects.outlasts_reset |= code.outlasts_reset;
        effects.depends_on_clock |= code.depends_on_clock && is_folded;
    }

    fn dirty(&mut self, cause: impl FnOnce() -> Cause) {
        self.effects().dirties_session = true;
        self.findings.cause.get_or_insert_with(cause);
    }

    fn presume_the_worst(&mut self, cause: impl FnOnce() -> Cause) {
        self.dirty(cause);
        self.findings.assessment.runs_literals = true;
        let effects = self.effects();
        effects.read_only = false;
        effects.is_opaque = true;
        effects.changes_parsing = true;
        effects.reads_leftovers = true;
        effects.reads_variables = true;
        effects.uses_sequence = true;
    }
}

/// Whether a function that is declared immutable, and uses `name`, can give another result later.
fn depends_on_state(name: &Name) -> bool {
    #[rustfmt::skip]
    const CHANGING: &[&str] = &[
        "current_setting", "now", "clock_timestamp", "statement_timestamp", "transaction_timestamp",
        "timeofday", "age", "random", "gen_random_uuid", "nextval",
    ];
    match name.kind {
        ObjectKind::Table => true,
        ObjectKind::Function => CHANGING.contains(&&*name.name),
        ObjectKind::Type | ObjectKind::Operator => false,
    }
}
