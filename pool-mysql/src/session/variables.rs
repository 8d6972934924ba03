//! Keeps from a borrower the user variables that other borrowers' hidden triggers and views have
//! set, and the last values of MariaDB's sequences.
//!
//! Only a reset removes these, and one after every write would triple its round trips. So the session
//! is reset within a borrow, before a statement that may read them. That is possible only until the
//! borrow's *first change*: its first write, setting, hidden view or statement in a transaction. So the reset is
//! also made before a first change, unless the pool has seen borrows begin with that shape and none
//! of them went on to read. If one then does, the variables are removed by name.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::RwLock;
use pool_core::filter::Sql;
use pool_core::sql::{Control, Dialect, Effects, Lexer, Syntax, TokenKind, quote_identifier};
use pool_core::{Config, Error, ErrorKind, Result, SessionReset};

use super::exchange::Circumstances;
use super::leftovers::has_word;
use super::wire::{Wire, text};

/// With more shapes than this, a new one is presumed not to be followed by a read.
const MAX_SHAPES: usize = 10_000;

/// What a pool has learnt about its account and its borrowers.
pub(super) struct Habits {
    init_sql: Vec<String>,
    /// `init_sql` may set variables that it does not name.
    is_init_sql_opaque: bool,
    may_reset: bool,
    pub(super) hides_triggers: AtomicBool,
    hides_views: AtomicBool,
    /// The names of those views, in lower case.
    hidden_views: RwLock<HashSet<String>>,
    uses_sequences: AtomicBool,
    /// A borrower has been refused in a session that cannot be reset.
    closes_instead: AtomicBool,
    /// For the shape of each first change, whether a read has ever followed it.
    first_changes: RwLock<HashMap<u64, bool>>,
}

impl Habits {
    pub(super) fn new(config: &Config) -> Self {
        let is_opaque = |sql: &String| Effects::of(sql, Syntax::new(Dialect::MySql)).is_opaque;
        Self {
            init_sql: config.init_sql.clone(),
            is_init_sql_opaque: config.init_sql.iter().any(is_opaque),
            may_reset: config.session_reset != SessionReset::Never,
            hides_triggers: AtomicBool::new(false),
            hides_views: AtomicBool::new(false),
            hidden_views: RwLock::default(),
            uses_sequences: AtomicBool::new(false),
            closes_instead: AtomicBool::new(false),
            first_changes: RwLock::default(),
        }
    }

    pub(super) fn note_hidden_view(&self, name: &str) {
        self.hidden_views.write().insert(name.to_lowercase());
        self.hides_views.store(true, Relaxed);
    }

    #[inline]
    fn is_hidden_view_in(&self, sql: &Sql) -> bool {
        let is_hidden = |name: &str| self.hidden_views.read().contains(&name.to_lowercase());
        self.hides_views.load(Relaxed)
            && sql.analysis().references().iter().any(|it| is_hidden(&it.name))
    }

    #[inline]
    fn is_on_guard(&self) -> bool {
        self.may_reset && (self.hides_code() || self.uses_sequences.load(Relaxed))
    }

    fn hides_code(&self) -> bool {
        self.hides_triggers.load(Relaxed) || self.hides_views.load(Relaxed)
    }

    fn may_have_set_variables(&self, uses: Uses) -> bool {
        uses.writes && self.hides_triggers.load(Relaxed)
            || uses.tables && self.hides_views.load(Relaxed)
    }

    fn may_lead_to_read(&self, shape: u64) -> bool {
        let known = self.first_changes.read();
        known.get(&shape).copied().unwrap_or(known.len() < MAX_SHAPES)
    }

    fn note(&self, shape: u64, leads_to_read: bool) {
        let known = self.first_changes.read();
        let is_news = match known.get(&shape) {
            Some(&known) => leads_to_read && !known,
            None => known.len() < MAX_SHAPES * (1 + usize::from(leads_to_read)),
        };
        drop(known);
        if is_news {
            *self.first_changes.write().entry(shape).or_default() |= leads_to_read;
        }
    }
}

/// What some statements have done that may have left something.
#[derive(Clone, Copy, Default)]
struct Uses {
    writes: bool,
    tables: bool,
    sequences: bool,
}

/// How far a borrow has come.
#[derive(Default)]
enum Stage {
    #[default]
    Unchanged,
    /// It has only begun a transaction, with a statement that can be sent again.
    Begun(Arc<Sql>),
    /// It has made its first change, of this shape if the pool was on guard then.
    Changed(Option<u64>),
}

#[derive(Default)]
pub(super) struct Variables {
    /// By earlier borrows since the last reset.
    earlier: Uses,
    own: Uses,
    stage: Stage,
    /// This borrow has run code that may have set variables which no text of its own names.
    has_run_code: bool,
    /// The variables that are known not to be an earlier borrow's.
    cleared: Vec<String>,
}

impl Variables {
    #[inline]
    pub(super) fn begin_borrow(&mut self, habits: &Habits) {
        if let Stage::Changed(Some(shape)) = std::mem::take(&mut self.stage) {
            habits.note(shape, false);
        }
        let own = std::mem::take(&mut self.own);
        self.earlier.writes |= own.writes;
        self.earlier.tables |= own.tables;
        self.earlier.sequences |= own.sequences;
        self.has_run_code = false;
        self.cleared.clear();
    }

    pub(super) fn note_reset(&mut self) {
        (self.earlier, self.own) = Default::default();
    }
}

pub(super) fn shape_of(sql: &Sql) -> u64 {
    let mut hasher = DefaultHasher::new();
    sql.shape().hash(&mut hasher);
    hasher.finish()
}

fn reads_sequence(sql: &Sql, effects: &Effects) -> bool {
    effects.reads_leftovers
        && ["lastval", "previous", "currval"].iter().any(|word| has_word(sql, word))
}

impl Wire {
    /// Whether [`guard_variables`](Self::guard_variables) must be awaited before the statement.
    #[inline]
    pub(super) fn must_guard_variables(&self) -> bool {
        self.habits.is_on_guard()
    }

    /// Whether any last value of a sequence that the session has is an earlier borrower's.
    #[inline]
    pub(super) fn has_only_foreign_sequence_values(&self) -> bool {
        self.variables.earlier.sequences && !self.variables.own.sequences && self.habits.may_reset
    }

    /// Whether the statement would be undone by a reset, or would begin something that is.
    #[inline]
    fn is_change(&self, sql: &Sql, effects: &Effects) -> bool {
        !effects.read_only
            || effects.dirties_session
            || effects.last_control.is_some()
            || self.in_transaction()
            || !self.autocommits()
            || self.habits.is_hidden_view_in(sql)
    }

    /// Notes a statement that is about to be sent.
    #[inline]
    pub(super) fn note_uses(&mut self, sql: &Arc<Sql>, circumstances: &Circumstances) {
        let effects = &circumstances.effects;
        let (is_change, habits) = (self.is_change(sql, effects), &self.habits);
        let Variables { own, stage, has_run_code, .. } = &mut self.variables;
        let names_objects = !sql.analysis().references().is_empty();
        own.tables |= names_objects;
        own.writes |= names_objects && !effects.read_only;
        if effects.uses_sequence && self.is_mariadb {
            own.sequences = true;
            if circumstances.is_certain && !effects.is_opaque {
                habits.uses_sequences.store(true, Relaxed);
            }
        }
        *has_run_code |= effects.is_opaque
            || effects.dirties_session && !sql.analysis().own_effects().dirties_session;
        if habits.closes_instead.load(Relaxed)
            && (own.sequences || habits.may_have_set_variables(*own))
        {
            self.flags.must_be_closed.store(true, Relaxed);
        }
        if is_change && !matches!(stage, Stage::Changed(_)) {
            let is_on_guard = habits.is_on_guard() && !circumstances.is_one_call;
            *stage = match stage {
                Stage::Unchanged if is_on_guard && only_begins(sql, effects) => {
                    Stage::Begun(sql.clone())
                }
                _ => Stage::Changed(is_on_guard.then(|| shape_of(sql))),
            };
        }
    }

    /// Sees to it that the statement, and if need be the rest of its borrow, reads nothing of an
    /// earlier borrow's. Tells whether that took a reset.
    pub(super) async fn guard_variables(
        &mut self,
        sql: &Sql,
        circumstances: &Circumstances,
    ) -> Result<bool> {
        let (effects, habits) = (&circumstances.effects, self.habits.clone());
        let reads_variables = effects.reads_variables || effects.is_opaque;
        let reads_in_code =
            effects.is_opaque || effects.reads_leftovers && !sql.effects().reads_leftovers;
        let reads_sequences = self.is_mariadb && (reads_in_code || reads_sequence(sql, effects));
        let has_variables = habits.may_have_set_variables(self.variables.earlier);
        let has_sequences = self.variables.earlier.sequences;

        if let Stage::Changed(shape) = self.variables.stage {
            let is_read = reads_variables && habits.hides_code()
                || reads_sequences && habits.uses_sequences.load(Relaxed);
            if let Some(shape) = shape.filter(|_| is_read) {
                habits.note(shape, true);
            }
        } else if (has_variables || has_sequences) && self.baseline.can_be_restored() {
            let is_first_change = !circumstances.is_one_call
                && self.is_change(sql, effects)
                && !(matches!(self.variables.stage, Stage::Unchanged) && only_begins(sql, effects));
            let must_reset = has_variables && reads_variables
                || has_sequences && reads_sequences
                || is_first_change && habits.may_lead_to_read(shape_of(sql));
            if must_reset {
                return self.start_over().await.map(|()| true);
            }
        }

        if has_variables && (reads_variables || effects.dirties_session) {
            let names = variables_in(sql.text(), sql.syntax());
            self.clear_variables(names, effects.reads_variables).await?;
        }
        Ok(false)
    }

    /// Readies the session for statements that the pool does not see.
    pub(super) async fn guard_variables_from_raw_use(&mut self) -> Result<()> {
        let earlier = self.variables.earlier;
        let has_any = earlier.sequences || self.habits.may_have_set_variables(earlier);
        match self.variables.stage {
            Stage::Changed(Some(shape)) => self.habits.note(shape, true),
            Stage::Changed(None) => {}
            _ if has_any && self.habits.may_reset && self.baseline.can_be_restored() => {
                self.start_over().await?
            }
            _ => {}
        }
        if self.habits.may_reset && self.habits.may_have_set_variables(self.variables.earlier) {
            self.clear_variables(Vec::new(), false).await?;
        }
        (self.variables.stage, self.variables.has_run_code) = (Stage::Changed(None), true);
        self.variables.own.sequences = self.is_mariadb;
        Ok(())
    }

    /// Resets the session, and brings it back to where this borrow has it.
    async fn start_over(&mut self) -> Result<()> {
        let begin = match &self.variables.stage {
            Stage::Begun(sql) if self.in_transaction() => Some(sql.clone()),
            _ => None,
        };
        let habits = self.habits.clone();
        let steps = async {
            let counts = self.own_counts().await?;
            self.reset().await?;
            for sql in &habits.init_sql {
                self.ask(sql).await?;
            }
            if !habits.init_sql.is_empty() {
                self.note_init_sql().await?;
            }
            if let Some(begin) = begin {
                self.ask(begin.text()).await?;
            }
            self.leftovers.resume(counts);
            Ok(())
        };
        steps.await.map_err(|error: Error| {
            let error = error.context(ErrorKind::ConnectionLost, "the session could not be reset");
            self.flags.closed.get_or_init(|| error).clone()
        })
    }

    /// Sets to NULL the variables that may be an earlier borrow's: on MariaDB all of them, and on
    /// MySQL, which lists them only for administrators, those of these `names`.
    async fn clear_variables(&mut self, mut names: Vec<String>, is_read: bool) -> Result<()> {
        if self.is_mariadb {
            let all = "SELECT variable_name FROM information_schema.user_variables LIMIT 1000000";
            names = self
                .ask_unnoticed(all)
                .await?
                .iter()
                .map(|row| text(row, 0).to_lowercase())
                .collect();
        }
        let scripts = self.habits.init_sql.iter().chain([&self.baseline.init_connect]);
        let from_login: Vec<_> = scripts.flat_map(|sql| variables_in(sql, self.syntax())).collect();
        names.retain(|name| !self.variables.cleared.contains(name) && !from_login.contains(name));
        let each = |pattern: &str, separator| {
            let one =
                |name: &String| format!("@{} {pattern}", quote_identifier(name, Dialect::MySql));
            names.iter().map(one).collect::<Vec<_>>().join(separator)
        };
        let question = format!("SELECT {} LIMIT 1", each("IS NULL", " AND "));
        if !names.is_empty()
            && self.ask_unnoticed(&question).await?.iter().any(|row| text(row, 0) == "0")
        {
            let may_be_from_login =
                self.habits.is_init_sql_opaque || !self.baseline.can_be_restored();
            if may_be_from_login && !is_read {
                return Ok(());
            }
            if may_be_from_login || self.variables.has_run_code && is_read {
                return Err(self.refuse());
            }
            if self.habits.may_have_set_variables(self.variables.own) {
                tracing::warn!(
                    "a variable that a hidden trigger or view has set was cleared, since it may have been an earlier borrower's: grant the account TRIGGER and SHOW VIEW"
                );
            }
            self.ask_unnoticed(&format!("SET {}", each("= NULL", ", "))).await?;
        }
        self.variables.cleared.append(&mut names);
        if self.is_mariadb {
            self.variables.earlier =
                Uses { writes: false, tables: false, ..self.variables.earlier };
        }
        Ok(())
    }

    fn refuse(&self) -> Error {
        if !self.baseline.can_be_restored() {
            self.habits.closes_instead.store(true, Relaxed);
            self.flags.must_be_closed.store(true, Relaxed);
        }
        Error::refused(
            "the statement reads a variable that may be an earlier borrower's, and the session can no longer be reset: borrow again, and it will be reset in time",
        )
    }
}

fn only_begins(sql: &Sql, effects: &Effects) -> bool {
    effects.last_control == Some(Control::Begin)
        && effects.only_session
        && !sql.text().contains('@')
        && !has_word(sql, "snapshot")
}

/// In lower case, and without `@` or quotes.
fn variables_in(text: &str, syntax: Syntax) -> Vec<String> {
    let variables = Lexer::new(text, syntax).filter(|token| token.kind == TokenKind::UserVariable);
    let names =
        variables.map(|token| token.text.trim_matches(['@', '`', '\'', '"']).to_lowercase());
    Vec::from_iter(names.filter(|name| !name.is_empty()).collect::<BTreeSet<_>>())
}
