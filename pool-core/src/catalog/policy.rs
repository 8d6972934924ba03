//! What the settings add to the catalog.

use glob::{MatchOptions, Pattern};

use super::Name;
use super::entry::Use;
use crate::sql::{Access, Analysis, Dialect, ObjectKind, Syntax};
use crate::{Config, Error, Result};

pub(crate) struct Policy {
    pub(super) dialect: Dialect,
    /// `clean_functions`: a pattern for the schema, if any, and one for the name.
    clean_functions: Vec<(Option<Pattern>, Pattern)>,
    /// The temporary tables of `init_sql`, whose rows are state of the session.
    session_tables: Vec<Box<str>>,
}

fn parse(listed: &str) -> Result<(Option<Pattern>, Pattern)> {
    let refuse = |problem: &str| {
        Error::config(format!(
            "clean_functions: {listed:?} {problem}; write name or schema.name, with * for any run of characters"
        ))
    };
    let pattern = |part: &str| match part.trim().trim_matches(['"', '`']) {
        "" => Err(refuse("has an empty part")),
        part if part.contains(['(', ')', '%', '.']) => Err(refuse("is not a function's name")),
        part => {
            Pattern::new(part).map_err(|error| refuse(&format!("is no pattern ({})", error.msg)))
        }
    };
    match listed.split_once('.') {
        Some((schema, name)) => Ok((Some(pattern(schema)?), pattern(name)?)),
        None => Ok((None, pattern(listed)?)),
    }
}

/// Refuses an entry of `clean_functions` that could match nothing.
pub(crate) fn check_patterns(clean_functions: &[String]) -> Result<()> {
    clean_functions.iter().try_for_each(|listed| parse(listed).map(drop))
}

/// The place of the first statement of `init_sql` that may change the session, by its text and
/// `clean_functions`. No catalog can be asked before there is a session.
pub fn first_dirty_init_sql(config: &Config, dialect: Dialect) -> Option<usize> {
    let policy = Policy::new(config, dialect);
    config.init_sql.iter().position(|sql| {
        let analysis = Analysis::of(sql, Syntax::new(dialect));
        let mut functions = analysis.references().iter().map(|it| Use::of(it, None));
        analysis.own_effects().dirties_session
            || functions.any(|Use { name, is_built_in, .. }| {
                name.kind == ObjectKind::Function && !is_built_in && !policy.vouches_for(&name)
            })
    })
}

impl Policy {
    /// `config` must have passed [`check_patterns`].
    pub(crate) fn new(config: &Config, dialect: Dialect) -> Self {
        let analyses = config.init_sql.iter().map(|sql| Analysis::of(sql, Syntax::new(dialect)));
        let mut session_tables = Vec::new();
        for analysis in analyses.filter(|analysis| analysis.own_effects().dirties_session) {
            let tables = analysis.references().iter().filter(|table| {
                table.kind == ObjectKind::Table && table.access.intersects(Access::DEFINE)
            });
            session_tables.extend(tables.map(|table| table.name.clone()));
        }
        let clean_functions = config.clean_functions.iter().flat_map(|it| parse(it)).collect();
        Self { dialect, clean_functions, session_tables }
    }

    /// Whether there is a catalog to ask. Without one, a statement is judged by its text alone.
    pub(super) fn has_catalog(&self) -> bool {
        self.dialect != Dialect::Standard
    }

    /// Whether `clean_functions` says that the function leaves the session as it was.
    pub(super) fn vouches_for(&self, function: &Name) -> bool {
        // An unquoted name ignores case in both dialects, and the catalog has it in lower case.
        let options = MatchOptions { case_sensitive: false, ..MatchOptions::new() };
        let is_foldable = self.dialect != Dialect::Postgres
            || !function.name.bytes().any(|byte| byte.is_ascii_uppercase());
        let matches = |pattern: &Pattern, text: &str| match is_foldable {
            true => pattern.matches_with(text, options),
            false => pattern.matches(text),
        };
        function.kind == ObjectKind::Function
            && self.clean_functions.iter().any(|(schema, name)| {
                matches(name, &function.name)
                    && schema.as_ref().is_none_or(|schema| {
                        function.schema.as_deref().is_some_and(|own| matches(schema, own))
                    })
            })
    }

    pub(super) fn is_session_table(&self, table: &Name) -> bool {
        table.kind == ObjectKind::Table && self.session_tables.contains(&table.name)
    }
}
