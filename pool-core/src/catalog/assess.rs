//! Follows a statement's names through their definitions, and sums up what they do.

use std::fmt;

use foldhash::HashSet;

use super::entry::{Does, Entries, Fields, Use, fields};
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
    /// A routine with settings of its own leads here.
    is_altered: bool,
}

impl<'a> Step<'a> {
    fn first(name: &'a Name, access: Access, is_built_in: bool) -> Self {
        Self { name, access, is_built_in, is_folded: false, is_altered: false }
    }
}

struct Walk<'a> {
    entries: &'a Entries,
    policy: &'a Policy,
    seen: HashSet<Step<'a>>,
    /// The functions that `x.f` can call on any table's row.
    row_functions: Vec<&'a Name>,
    /// An immutable function reads something that can change, and a plan may keep its result.
    folds_state: bool,
    findings: Findings,
}

/// What `sql` does, as far as `entries` tell.
pub(super) fn assess(sql: &Sql, entries: &Entries, policy: &Policy) -> Findings {
    let analysis = sql.analysis();
    let (text, own) = (analysis.effects(), analysis.own_effects());
    let mut roots = Use::all_of(analysis, None);
    if !roots.is_empty() || own.changes_schema {
        let access = if own.changes_schema { Access::READ | Access::DEFINE } else { Access::READ };
        roots.push(Use::of_database(access));
    }
    let mut walk = Walk::new(*own, entries, policy);
    if own.statements > 1 && own.changes_schema && uses_what_it_may_define(sql) {
        walk.presume_the_worst(|| Cause::DefinesAndUses);
    }
    for root in &roots {
        walk.follow(&root.name, root.access.unwrap_or(Access::ALL), root.is_built_in);
    }
    if !walk.row_functions.is_empty() {
        for function in walk.called_as(&fields(sql.text(), sql.syntax())) {
            walk.follow(function, Access::READ, true);
        }
    }
    let mut findings = walk.findings;
    findings.assessment.needs_own_plans |= walk.folds_state && findings.assessment.runs_routine;
    let effects = &mut findings.assessment.effects;
    effects.depends_on_clock |= walk.folds_state;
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
            assessment: Assessment { runs_routine: own.is_opaque, ..Assessment::of_text(own) },
            cause: own.dirties_session.then_some(Cause::Text),
            missing: HashSet::default(),
        };
        let parts = entries.get(&Name::database()).into_iter().flat_map(|entry| &entry.parts);
        let uses = parts.filter(|part| part.does == Does::RowFunction).flat_map(|part| &part.uses);
        let row_functions = uses.map(|used| &used.name).collect();
        Self {
            entries,
            policy,
            seen: HashSet::default(),
            row_functions,
            folds_state: false,
            findings,
        }
    }

    fn called_as(&self, fields: &Fields) -> Vec<&'a Name> {
        let functions = self.row_functions.iter().copied();
        functions.filter(|it| fields.contains(&*it.name.to_ascii_lowercase())).collect()
    }

    fn effects(&mut self) -> &mut Effects {
        &mut self.findings.assessment.effects
    }

    fn follow(&mut self, root: &'a Name, access: Access, is_built_in: bool) {
        let mut steps = vec![Step::first(root, access, is_built_in)];
        while let Some(step) = steps.pop() {
            if self.seen.insert(step) {
                self.visit(root, step, &mut steps);
            }
        }
    }

    fn visit(&mut self, root: &Name, step: Step<'a>, next: &mut Vec<Step<'a>>) {
        let Step { name, access, is_built_in, is_folded, is_altered } = step;
        let reaches =
            |problem| move || Cause::Reaches { root: root.clone(), source: name.clone(), problem };
        let is_users_function = name.kind == ObjectKind::Function && !is_built_in;
        if self.policy.is_session_table(name) && access.intersects(WRITES) {
            self.dirty(reaches("is a temporary table of init_sql"));
        }
        self.folds_state |= is_folded && depends_on_state(name);
        if self.policy.vouches_for(name) {
            self.effects().read_only &= is_built_in;
            self.effects().uses_sequence |= !is_built_in;
            self.findings.assessment.runs_routine |= !is_built_in;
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
        // A body that the server has parsed comes as many parts, so this holds for them all.
        let is_folded = is_folded
            || entry
                .parts
                .iter()
                .any(|it| matches!(it.does, Does::Code { is_immutable: true, .. }));
        let may_be_inlined = entry.has(&Does::Routine { is_procedural: false });
        let alters = is_altered || entry.has(&Does::OwnSettings);
        let next_step = |name, access, is_built_in| Step {
            is_folded,
            is_altered: alters,
            ..Step::first(name, access, is_built_in)
        };
        for part in entry.parts.iter().filter(|part| part.when.intersects(access)) {
            match &part.does {
                Does::Routine { .. } => {
                    self.findings.assessment.runs_routine = true;
                    self.findings.assessment.needs_own_plans |= is_altered;
                }
                Does::RowFunction => continue,
                Does::Code { effects, fields, .. } => {
                    self.add_code(effects);
                    self.folds_state |=
                        is_folded && (effects.depends_on_clock || effects.reads_context);
                    self.effects().depends_on_clock |= may_be_inlined && effects.depends_on_clock;
                    let called = self.called_as(fields).into_iter();
                    next.extend(called.map(|function| next_step(function, Access::READ, true)));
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
                Does::Nothing
                | Does::Version(_)
                | Does::OwnSettings
                | Does::LoginSettings(_)
                | Does::BuiltIn { .. } => {}
            }
            next.extend(part.uses.iter().map(|used| {
                next_step(&used.name, used.access.unwrap_or(access), used.is_built_in)
            }));
        }
    }

    fn add_code(&mut self, code: &Effects) {
        let assessment = &mut self.findings.assessment;
        assessment.needs_own_plans |= code.depends_on_clock;
        let effects = &mut assessment.effects;
        effects.read_only &= code.read_only;
        effects.drops_prepared |= code.drops_prepared;
        effects.changes_parsing |= code.changes_parsing;
        effects.changes_schema |= code.changes_schema && !code.is_opaque;
        effects.reads_leftovers |= code.reads_leftovers;
        effects.reads_variables |= code.reads_variables;
        effects.uses_sequence |= code.uses_sequence;
        effects.outlasts_reset |= code.outlasts_reset;
        effects.creates_temporary |= code.creates_temporary && !code.is_opaque;
    }

    fn dirty(&mut self, cause: impl FnOnce() -> Cause) {
        self.effects().dirties_session = true;
        self.findings.cause.get_or_insert_with(cause);
    }

    fn presume_the_worst(&mut self, cause: impl FnOnce() -> Cause) {
        self.dirty(cause);
        self.findings.assessment.runs_routine = true;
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
        "timeofday", "age", "random", "gen_random_uuid", "nextval", "currval", "lastval",
        "current_schema", "current_schemas", "current_query", "pg_has_role", "has_table_privilege",
        "txid_current", "pg_current_xact_id", "uuidv4", "uuidv7",
    ];
    match name.kind {
        ObjectKind::Table => true,
        ObjectKind::Function => CHANGING.contains(&&*name.name),
        ObjectKind::Type | ObjectKind::Operator => false,
    }
}
