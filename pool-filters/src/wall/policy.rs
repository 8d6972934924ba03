//! The rules. `read` finds what a text contains and reports it to a [`Checker`], which applies the
//! settings.

use std::fmt::Display;

use pool_core::Result;
use pool_core::sql::{Dialect, is_writing_function};
use smallvec::SmallVec;

use super::names::{Name, NameList, is_credential_table, is_dangerous_function, is_variable_table};
use super::{Rule, Verb, Violation, WallSettings};

/// The settings, with their lists ready for look-up.
#[derive(Debug)]
pub(super) struct Policy {
    pub(super) settings: WallSettings,
    tables: Lists,
    schemas: Lists,
    functions: Lists,
    variables: Lists,
    read_only_tables: NameList,
    large_tables: NameList,
}

#[derive(Debug)]
struct Lists {
    denied: NameList,
    permitted: NameList,
}

impl Lists {
    /// Returns whether `name` is on the deny list, and whether it is missing from the permit list.
    /// `None` is an unknown name, which fails any list that is not empty.
    fn check(&self, name: Option<&str>) -> (bool, bool) {
        (
            name.map_or(!self.denied.is_empty(), |name| self.denied.has(name)),
            !self.permitted.is_empty() && name.is_none_or(|name| !self.permitted.has(name)),
        )
    }
}

impl Policy {
    pub(super) fn new(settings: WallSettings) -> Result<Self> {
        macro_rules! list {
            ($form:ident $setting:ident) => {
                NameList::$form(stringify!($setting), &settings.$setting)?
            };
            ($form:ident $denied:ident $permitted:ident) => {
                Lists { denied: list!($form $denied), permitted: list!($form $permitted) }
            };
        }
        Ok(Self {
            tables: list!(qualified deny_tables permit_tables),
            schemas: list!(plain deny_schemas permit_schemas),
            functions: list!(qualified deny_functions permit_functions),
            variables: list!(plain deny_variables permit_variables),
            read_only_tables: list!(qualified read_only_tables),
            large_tables: list!(qualified large_tables),
            settings,
        })
    }

    fn is_disabled(&self, rule: Rule) -> bool {
        let settings = &self.settings;
        match rule {
            Rule::MultiStatement => settings.allow_multi_statement,
            Rule::AlwaysTrueOr => settings.allow_always_true_or,
            Rule::UnconditionalWrite => settings.allow_unconditional_write,
            Rule::DangerousFunction => settings.allow_dangerous_functions,
            Rule::ServerFile => settings.allow_server_files,
            Rule::CredentialTable => settings.allow_credential_tables,
            Rule::UncheckedSql => settings.allow_unchecked_sql,
            Rule::ReadOnly => !settings.read_only,
            Rule::LiteralInCondition => !settings.deny_literals_in_conditions,
            Rule::SelectStar => !settings.deny_select_star,
            _ => false,
        }
    }
}

/// What a statement does with a table.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Access {
    Read,
    /// It changes the rows or the definition.
    Write,
    /// It only names it, as `GRANT` and `REFERENCES` do.
    Mention,
}

/// Gathers the violations of one text.
pub(super) struct Checker<'p> {
    pub(super) policy: &'p Policy,
    dialect: Dialect,
    /// Where a name without a schema is taken to be.
    default_schema: &'p str,
    on_table: &'p mut dyn FnMut(Option<&Name<'_>>, Access),
    /// One for each rule that is broken.
    pub(super) violations: SmallVec<[Violation; 1]>,
    /// Whether the text being read is absent from the statement's shape, as SQL inside a string is.
    /// `allow_shapes` cannot excuse a violation there by shape.
    pub(super) is_hidden: bool,
    pub(super) has_hidden_violation: bool,
    /// Whether to keep names out of errors and reports. It is set if the quoting may be broken,
    /// because what looks like a name may then be part of a value.
    pub(super) hides_names: bool,
    pub(super) only_controls_transaction: bool,
}

impl<'p> Checker<'p> {
    pub(super) fn new(
        policy: &'p Policy,
        dialect: Dialect,
        database: &'p str,
        on_table: &'p mut dyn FnMut(Option<&Name<'_>>, Access),
    ) -> Self {
        Self {
            policy,
            dialect,
            default_schema: if dialect == Dialect::Postgres { "public" } else { database },
            on_table,
            violations: SmallVec::new(),
            is_hidden: false,
            has_hidden_violation: false,
            hides_names: false,
            only_controls_transaction: true,
        }
    }

    /// Records a violation of `rule`, unless the settings turn the rule off.
    pub(super) fn found(&mut self, rule: Rule, subject: impl Display) {
        const LONGEST_SUBJECT: usize = 130;
        if self.policy.is_disabled(rule) {
            return;
        }
        self.has_hidden_violation |= self.is_hidden;
        if self.violations.iter().all(|violation| violation.rule != rule) {
            let is_shown = !self.hides_names
                || matches!(rule, Rule::TooLong | Rule::TooDeep | Rule::DeniedStatement);
            let subject = if is_shown {
                format!("{:.LONGEST_SUBJECT$}", subject.to_string())
            } else {
                String::new()
            };
            self.violations.push(Violation { rule, subject });
        }
    }

    fn found_if(&mut self, holds: bool, rule: Rule, subject: impl Display) {
        if holds {
            self.found(rule, subject);
        }
    }

    pub(super) fn verb(&mut self, verb: Verb) {
        self.only_controls_transaction &= verb == Verb::Transaction;
        let denied = &self.policy.settings.deny_statements;
        let is_denied = denied.contains(&verb) || verb.is_ddl() && denied.contains(&Verb::Ddl);
        self.found_if(is_denied, Rule::DeniedStatement, format_args!("{verb:?}"));
        self.found_if(!verb.only_reads(), Rule::ReadOnly, format_args!("{verb:?}"));
    }

    pub(super) fn table(&mut self, name: &Name<'_>, access: Access) {
        let Policy { tables, read_only_tables, .. } = self.policy;
        // PostgreSQL searches `pg_catalog` first, so assume that a bare `pg_` name is there.
        let in_catalogue = self.dialect == Dialect::Postgres && name.object.starts_with("pg_");
        let written = name.schema.as_deref().or(in_catalogue.then_some("pg_catalog"));
        let schema = written.unwrap_or(self.default_schema);
        if written.is_some() {
            self.schema(Some(schema));
        }
        let permitted = tables.permitted.matches_in(name, schema);
        let credentials = is_credential_table(schema, &name.object, self.dialect);
        self.found_if(credentials && !permitted, Rule::CredentialTable, name);
        self.found_if(tables.denied.may_match(name), Rule::DeniedTable, name);
        self.found_if(!permitted && !tables.permitted.is_empty(), Rule::UnlistedTable, name);
        let changed = access == Access::Write && read_only_tables.may_match(name);
        self.found_if(changed, Rule::ReadOnlyTable, name);
        if is_variable_table(schema, &name.object) {
            self.variable(None);
        }
        (self.on_table)(Some(name).filter(|_| !self.hides_names), access);
    }

    /// A statement empties or drops tables that it does not name.
    pub(super) fn unnamed_tables(&mut self, how: &str) {
        self.found_if(!self.policy.read_only_tables.is_empty(), Rule::ReadOnlyTable, how);
        self.found_if(!self.policy.tables.denied.is_empty(), Rule::DeniedTable, how);
    }

    pub(super) fn is_large(&self, table: &Name<'_>) -> bool {
        self.policy.large_tables.may_match(table)
    }

    /// `None` is a schema that the text does not show.
    pub(super) fn schema(&mut self, schema: Option<&str>) {
        let (denied, unlisted) = self.policy.schemas.check(schema);
        self.found_if(denied, Rule::DeniedSchema, schema.unwrap_or_default());
        self.found_if(unlisted, Rule::UnlistedSchema, schema.unwrap_or_default());
    }

    pub(super) fn denies_variable(&self, variable: &str) -> bool {
        self.policy.variables.denied.has(variable)
    }

    /// `None` is any variable, or all of them.
    pub(super) fn variable(&mut self, variable: Option<&str>) {
        let (denied, unlisted) = self.policy.variables.check(variable);
        self.found_if(denied, Rule::DeniedVariable, variable.unwrap_or_default());
        // Do not report the name, because it may have come from a literal.
        self.found_if(unlisted, Rule::UnlistedVariable, "");
    }

    /// Checks a call. `is_grammar` tells whether the name is only a keyword or type that looks like
    /// one.
    pub(super) fn function(&mut self, name: &Name<'_>, is_grammar: impl FnOnce() -> bool) {
        let Lists { denied, permitted } = &self.policy.functions;
        let is_permitted = permitted.matches_in(name, self.default_schema);
        // MySQL's built-in functions are in no schema.
        let may_be_built_in = self.dialect != Dialect::MySql || name.schema.is_none();
        let dangerous = may_be_built_in && is_dangerous_function(&name.object, self.dialect);
        self.found_if(dangerous && !is_permitted, Rule::DangerousFunction, name);
        self.found_if(denied.may_match(name), Rule::DeniedFunction, name);
        let unlisted = !is_permitted && !permitted.is_empty() && !is_grammar();
        self.found_if(unlisted, Rule::UnlistedFunction, name);
        let writes =
            self.policy.settings.read_only && is_writing_function(&name.object, self.dialect);
        self.found_if(writes, Rule::ReadOnly, name);
        if let Some(schema) = &name.schema {
            self.schema(Some(schema));
        }
    }
}
