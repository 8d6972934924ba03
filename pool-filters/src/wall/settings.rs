use pool_core::config::units;
use serde::de::IntoDeserializer;
use serde::{Deserialize, Deserializer, Serialize};

/// The settings under `filter.wall`. A flag is off and a list empty unless it says otherwise.
///
/// Lists of names ignore case. A table or function is written `name` or `schema.name`.
#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct WallSettings {
    /// Whether a violation is refused or only recorded.
    pub mode: Mode,
    /// Statements that pass whatever rule they break, each given as an example or as its shape.
    #[serde(deserialize_with = "units::one_or_many")]
    pub allow_shapes: Vec<String>,

    /// Allow more than one statement in a call.
    pub allow_multi_statement: bool,
    /// Allow an `OR` with a branch that is always true.
    pub allow_always_true_or: bool,
    /// Allow `UPDATE` and `DELETE` with no condition, or one that is always true.
    pub allow_unconditional_write: bool,
    /// Allow the functions that sleep, use the server's files or reach its operating system.
    pub allow_dangerous_functions: bool,
    /// Allow `INTO OUTFILE`, `COPY` with a file or program, and the like.
    pub allow_server_files: bool,
    /// Allow the tables that hold credentials.
    pub allow_credential_tables: bool,
    /// Allow SQL that cannot be checked, such as a statement that the server puts together.
    pub allow_unchecked_sql: bool,
    /// The longest text, in bytes. 16 MiB by default.
    #[serde(with = "units::size_limit")]
    pub max_length: Option<u64>,
    /// The deepest nesting of parentheses, brackets and `CASE`. 2,000 by default.
    #[serde(with = "units::count_limit")]
    pub max_nesting: Option<u64>,

    /// Refuse everything but queries, `SHOW`, session settings and transaction control.
    pub read_only: bool,
    /// Kinds of statement to refuse.
    #[serde(deserialize_with = "verbs")]
    pub deny_statements: Vec<Verb>,
    /// Tables that no statement may name.
    #[serde(deserialize_with = "units::names")]
    pub deny_tables: Vec<String>,
    /// If not empty, the only tables that a statement may name.
    #[serde(deserialize_with = "units::names")]
    pub permit_tables: Vec<String>,
    /// Schemas (in MySQL, databases) that no statement may name.
    #[serde(deserialize_with = "units::names")]
    pub deny_schemas: Vec<String>,
    /// If not empty, the only schemas that a statement may name.
    #[serde(deserialize_with = "units::names")]
    pub permit_schemas: Vec<String>,
    /// Functions and procedures that no statement may call.
    #[serde(deserialize_with = "units::names")]
    pub deny_functions: Vec<String>,
    /// If not empty, the only functions and procedures that a statement may call.
    #[serde(deserialize_with = "units::names")]
    pub permit_functions: Vec<String>,
    /// Server variables that no statement may read or set.
    #[serde(deserialize_with = "units::names")]
    pub deny_variables: Vec<String>,
    /// If not empty, the only server variables that a statement may read or set.
    #[serde(deserialize_with = "units::names")]
    pub permit_variables: Vec<String>,
    /// Tables whose rows and definition no statement may change.
    #[serde(deserialize_with = "units::names")]
    pub read_only_tables: Vec<String>,
    /// Tables that a `SELECT` may read only with a `WHERE` or a `LIMIT`.
    #[serde(deserialize_with = "units::names")]
    pub large_tables: Vec<String>,
    /// Refuse strings and numbers in conditions.
    pub deny_literals_in_conditions: bool,
    /// Refuse `SELECT *`.
    pub deny_select_star: bool,
}

impl Default for WallSettings {
    fn default() -> Self {
        Self {
            mode: Mode::Enforce,
            allow_shapes: Vec::new(),
            allow_multi_statement: false,
            allow_always_true_or: false,
            allow_unconditional_write: false,
            allow_dangerous_functions: false,
            allow_server_files: false,
            allow_credential_tables: false,
            allow_unchecked_sql: false,
            max_length: Some(16 << 20),
            max_nesting: Some(2000),
            read_only: false,
            deny_statements: Vec::new(),
            deny_tables: Vec::new(),
            permit_tables: Vec::new(),
            deny_schemas: Vec::new(),
            permit_schemas: Vec::new(),
            deny_functions: Vec::new(),
            permit_functions: Vec::new(),
            deny_variables: Vec::new(),
            permit_variables: Vec::new(),
            read_only_tables: Vec::new(),
            large_tables: Vec::new(),
            deny_literals_in_conditions: false,
            deny_select_star: false,
        }
    }
}

/// What becomes of a statement that breaks a rule.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Mode {
    /// It is recorded and refused.
    #[default]
    Enforce,
    /// It is recorded and sent.
    Audit,
}

/// A kind of statement, for `deny_statements`. One statement can be of several: an upsert is an
/// insert and an update.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Verb {
    /// A query, also within another statement.
    Select,
    /// `INSERT`, `COPY FROM`, `LOAD DATA`.
    Insert,
    /// `UPDATE`.
    Update,
    /// `DELETE`.
    Delete,
    /// `MERGE`.
    Merge,
    /// `REPLACE`, which is also an insert and a delete.
    Replace,
    /// `TRUNCATE`.
    Truncate,
    /// `CREATE`, and PostgreSQL's `SELECT INTO`.
    Create,
    /// `ALTER`, `RENAME`, `COMMENT`.
    Alter,
    /// `DROP`.
    Drop,
    /// Stands for create, alter, drop and truncate.
    Ddl,
    /// `GRANT`, `REVOKE`.
    Grant,
    /// `CALL`, and blocks of procedural code.
    Call,
    /// `LOCK`.
    Lock,
    /// `SET`, `RESET`, `USE`.
    Set,
    /// `SHOW`, `DESCRIBE`.
    Show,
    /// Transaction control in SQL text. The pool's own always passes.
    Transaction,
    /// Cursors, prepared statements, `LISTEN`, `DISCARD` and `UNLOCK`.
    Session,
    /// Anything else, such as `VACUUM`, `KILL` or `SET GLOBAL`.
    Other,
}

impl Verb {
    pub(super) fn is_ddl(self) -> bool {
        matches!(self, Self::Create | Self::Alter | Self::Drop | Self::Truncate)
    }

    pub(super) fn only_reads(self) -> bool {
        matches!(self, Self::Select | Self::Set | Self::Show | Self::Transaction | Self::Session)
    }
}

fn verbs<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Verb>, D::Error> {
    let names = units::names(deserializer)?;
    names.iter().map(|name| Verb::deserialize(name.to_lowercase().into_deserializer())).collect()
}
